//! IAM-5: EKS creates an instance profile for each node group, and deletes it with the group.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    error::Result,
    iam::Role,
    ids::{generate_iam_id, seed_rng},
    paging::Pager,
    region::Region,
};

pub struct InstanceProfile {
    name: String,
    arn: String,
    pub role_arn: String,
    created: Timestamp,
}

/// The instance profiles of the node groups in `region`.
pub fn list_in_region(region: &Region) -> impl Iterator<Item = InstanceProfile> {
    region.groups.current_values().map(|group| InstanceProfile {
        // The profile and the EKS-owned launch template have the same name, `eks-<uuid>`.
        name: group.asg.template_name.clone(),
        arn: region.location.global_arn("iam", &format!("instance-profile/{}", group.asg.template_name)),
        role_arn: group.immutable.node_role.clone(),
        created: group.created,
    })
}

pub fn list_for_role(profiles: &[InstanceProfile], role: &Role, request: &Value) -> Result {
    let mut profiles: Vec<_> = profiles.iter().filter(|profile| profile.role_arn == role.arn).collect();
    profiles.sort_by_key(|profile| &profile.name);
    let items = profiles.into_iter().map(|profile| {
        let item = json!({
            "InstanceProfileName": profile.name,
            "InstanceProfileId": generate_iam_id("AIPA", &mut seed_rng(&profile.arn)),
            "Arn": profile.arn,
            "Path": "/",
            "CreateDate": format!("{:.0}", profile.created),
            "Roles": [role.describe()["Role"]],
        });
        (&profile.name, item)
    });
    let (page, marker) = Pager::new(request, ["MaxItems", "Marker"], 1..=1000)?.take_page(items);
    Ok(json!({"InstanceProfiles": page, "IsTruncated": marker.is_some(), "Marker": marker}))
}
