//! Detects that the cluster has a certificate authority that the generated user data lacks.
//!
//! CL-6: a rotation appends a successor to the cluster's trust bundle, activates it, and removes the outgoing one. Only
//! the first step requires new user data.

use crate::{
    api::diagnostic::Reason,
    model::{
        nodegroup::Nodegroup,
        observed::{PlanResult, ignore_blocked},
        trust_bundle::lacks_certificate_authority,
    },
    plan::{binding_change::BindingChange, input::PlanInput, sub_plan::SubPlan},
    userdata::UserData,
};

/// Returns whether `user_data` is known to lack a certificate authority. A match is recorded in the binding.
pub(super) fn compare_with_cluster(plan: &mut SubPlan, input: &PlanInput, user_data: &UserData) -> PlanResult<bool> {
    let cluster = ignore_blocked(input.require_cluster())?;
    let Some(trust_bundle) = cluster.and_then(|cluster| cluster.certificate_authority.as_deref()) else {
        return Ok(false);
    };
    let is_outdated = lacks_certificate_authority(user_data, trust_bundle);
    if !is_outdated {
        plan.change_binding(BindingChange::TrackCertificateAuthority);
    }
    Ok(is_outdated)
}

/// `nodegroup` is unset for a node group that is yet to be created.
pub(super) fn needs_new_user_data(
    plan: &mut SubPlan,
    input: &PlanInput,
    user_data: &UserData,
    nodegroup: Option<&Nodegroup>,
) -> PlanResult<bool> {
    if !compare_with_cluster(plan, input, user_data)? {
        return Ok(false);
    }
    let Some(nodegroup) = nodegroup else { return Ok(true) };
    let is_tracked = input.binding.tracks_certificate_authority;
    let remedy = match is_tracked {
        true => "the pending rollout adds it".to_owned(),
        false => format!("run `ekspool rollout restart {}`, or edit spec.awsLaunchTemplate", input.pool.key.name),
    };
    plan.add_diagnostic(Reason::CertificateAuthorityRotated.with_message(format!(
        "EKS cluster {} has a certificate authority that the user data of node group {} lacks, so new nodes cannot \
         join once it is active: {remedy}",
        input.binding.location.cluster, nodegroup.name
    )));
    Ok(is_tracked)
}
