//! A node group's launch template and AMI, and the validation that creation and version updates share.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    cluster::parse_minor_version,
    lifecycle::POD_EVICTION_FAILURE,
    nodegroup::{CapacityType, ImmutableConfig, Issue, NODE_CREATION_FAILURE, Nodegroup},
    user_data,
};
use crate::aws::{
    amis::{AmiType, Family, Image},
    autoscaling::group::LaunchConfig,
    ec2::{
        instance_types::{self, InstanceType},
        template::{self, Template, TemplateReference, Version},
    },
    error::{Result, SimError, require},
    fields::Fields,
    region::Region,
    state::Context,
    table::ReadView,
    tags,
};

/// The user's launch template.
#[derive(Clone)]
pub struct SourceTemplate {
    pub id: String,
    pub name: String,
    pub version: Arc<Version>,
}

impl SourceTemplate {
    /// The template that the request names, if any. EC-8: EKS's read of it is eventually consistent.
    pub fn from_request(cx: &Context, request: &Value) -> Result<Option<Self>> {
        let Some(specification) = request.get_field("launchTemplate") else { return Ok(None) };
        // LT-12: an unknown template or version is rejected with 400, not 404.
        let not_found = |error: SimError| {
            SimError::invalid_parameter(format!("Launch template could not be found : {}", error.message))
        };
        let reference = TemplateReference::parse(specification, ["id", "name"])?;
        let template = cx.region.templates.read(reference, cx.view).map_err(not_found)?;
        // LT-2, LT-3: the version defaults to `$Default`, and an alias is resolved at the time of the call.
        let selector = specification.get_field("version").map_or(Some("$Default"), Value::as_str);
        let selector =
            selector.ok_or_else(|| SimError::invalid_parameter("The launch template version must be a string."))?;
        let version = template.find_version(selector).map_err(not_found)?.clone();
        // IAM-1: the caller needs `ec2:RunInstances`, and `ec2:CreateTags` if the template has tags.
        if !cx.is_allowed("ec2:RunInstances")
            || (version.data.has_field("TagSpecifications") && !cx.is_allowed("ec2:CreateTags"))
        {
            return Err(SimError::invalid_request(
                "You are not authorized to launch instances with this launch template. \
                 Encoded authorization failure message: c2FuZGJveA",
            ));
        }
        Ok(Some(Self { id: template.id.clone(), name: template.name.clone(), version }))
    }

    /// AMI-1: any `ImageId` makes the AMI custom.
    pub fn image_id(&self) -> Option<&str> {
        self.version.data.get_str("ImageId")
    }
}

#[derive(Clone)]
pub struct LaunchSpec {
    pub source: Option<SourceTemplate>,
    /// `None` for a custom AMI.
    pub ami_type: Option<AmiType>,
    pub version: String,
    /// For a custom AMI, its id (AMI-6).
    pub release: String,
}

impl LaunchSpec {
    pub fn with_custom_ami(source: &SourceTemplate, image_id: &str, version: &str) -> Self {
        Self { source: Some(source.clone()), ami_type: None, version: version.into(), release: image_id.into() }
    }

    /// CR-4, UV-2: `release` defaults to the newest.
    pub fn with_managed_ami(
        region: &Region,
        source: Option<SourceTemplate>,
        ami_type: AmiType,
        version: &str,
        release: Option<&str>,
    ) -> Result<Self> {
        // AMI-8: AL2 is not available after Kubernetes 1.32.
        let supported = if ami_type.family == Family::Al2 { "1.32 or earlier" } else { "1.35 or later" };
        require!(
            ami_type.supports(parse_minor_version(version)),
            "AMI Type {} is only supported for kubernetes versions {supported}",
            ami_type.name
        );
        let release = release.map_or_else(|| region.images.get_newest_release(ami_type, version), String::from);
        // UV-8, AMI-11: a release version starts with its Kubernetes version, except for Bottlerocket.
        let fits = release.strip_prefix(version).is_some_and(|rest| rest.starts_with(['.', '-']));
        require!(
            release.contains('-') && (fits || ami_type.family == Family::Bottlerocket),
            "Requested release version {release} is not valid for kubernetes version {version}."
        );
        Ok(Self { source, ami_type: Some(ami_type), version: version.into(), release })
    }

    pub fn family(&self) -> Option<Family> {
        self.ami_type.map(|ami_type| ami_type.family)
    }

    fn data(&self) -> &Value {
        self.source.as_ref().map_or(&Value::Null, |source| &source.version.data)
    }

    pub fn get_template_instance_type(&self) -> Option<&str> {
        self.data().get_str("InstanceType")
    }

    /// CR-4, LT-7: the request's types, else the template's, else `t3.medium`. Never empty.
    pub fn list_instance_types<'a>(&'a self, immutable: &'a ImmutableConfig) -> Vec<&'a str> {
        match immutable.instance_types.as_slice() {
            [] => vec![self.get_template_instance_type().unwrap_or("t3.medium")],
            listed => listed.iter().map(String::as_str).collect(),
        }
    }

    fn find_custom_image<'a>(&self, region: &'a Region) -> Option<&'a Image> {
        region.images.by_id.get(&self.release)
    }

    fn get_effective_family(&self, region: &Region) -> Option<Family> {
        self.family().or_else(|| self.find_custom_image(region)?.family())
    }

    /// The instance types that cannot run an image of this architecture.
    fn list_incompatible_types<'a>(&'a self, immutable: &'a ImmutableConfig, architecture: &str) -> Vec<&'a str> {
        let is_incompatible = |name: &&str| {
            InstanceType::parse(name).is_some_and(|instance_type| instance_type.architecture != architecture)
        };
        self.list_instance_types(immutable).into_iter().filter(is_incompatible).collect()
    }

    /// Returns the errors with which EKS rejects the call synchronously.
    pub fn validate(&self, region: &Region, immutable: &ImmutableConfig) -> Result<()> {
        // LT-7: instance types are in the template or in the request, not in both.
        if self.get_template_instance_type().is_some() && !immutable.instance_types.is_empty() {
            return Err(SimError::invalid_request("Cannot specify instance types in launch template and API request"));
        }
        check_template_data(self.data(), immutable.capacity_type)?;
        // EC-12: the key pair must exist.
        let key_name = self.data().get_str("KeyName").or(immutable.remote_access.get_str("ec2SshKey"));
        if let Some(name) = key_name.filter(|name| region.removed_resources.contains(name)) {
            return Err(SimError::invalid_parameter(format!("The key pair '{name}' does not exist")));
        }
        check_volumes(self.data(), self.get_effective_family(region))?;
        instance_types::parse_all(&self.list_instance_types(immutable))?;
        let Some(ami_type) = self.ami_type else {
            // EC-9: an unresolved SSM alias is rejected here too.
            require!(self.find_custom_image(region).is_some(), "The image id '[{}]' does not exist", self.release);
            return Ok(());
        };
        // CR-5: each instance type must have the AMI type's architecture.
        let incompatible_types = self.list_incompatible_types(immutable, ami_type.architecture()).join(", ");
        require!(
            incompatible_types.is_empty(),
            "[{incompatible_types}] is not a valid instance type for requested amiType {}",
            ami_type.name
        );
        Ok(())
    }

    /// The failure of an operation that EKS accepts: invalid user data, or nodes that do not join (CR-7, UD-5, UV-12).
    pub fn predict_failure(&self, cx: &Context, group: &Nodegroup) -> Option<Issue> {
        let user_data = template::decode_user_data(self.data()).unwrap_or_default();
        if let Some(problem) = self.family().and_then(|family| user_data::find_merge_error(family, &user_data)) {
            return Some(Issue::new("Ec2LaunchTemplateInvalidConfiguration", problem));
        }
        if let Some(id) = list_security_groups(self.data()).find(|id| !cx.region.vpc.security_groups.contains_key(*id))
        {
            return Some(Issue::new("Ec2SecurityGroupNotFound", format!("The security group '{id}' does not exist")));
        }
        // The remaining failures occur only when an instance is launched.
        if group.asg.size.desired == 0 {
            return None;
        }
        let image = self.find_custom_image(cx.region);
        if image.is_some_and(|image| !self.list_incompatible_types(&group.immutable, &image.architecture).is_empty()) {
            let message = "The architecture of the specified instance type does not match that of the specified AMI.";
            return Some(Issue::new("AsgInstanceLaunchFailures", message));
        }
        // EC-15: some zone of the group must offer one of its instance types.
        let (zones, instance_types) = (group.asg.list_zones(), self.list_instance_types(&group.immutable));
        let is_offered = |name: &&str| zones.iter().any(|zone| cx.region.removed_resources.is_offered(name, zone));
        if !instance_types.iter().any(is_offered) {
            let message = "Your requested instance type is not supported in your requested Availability Zone.";
            return Some(Issue::new("AsgInstanceLaunchFailures", message));
        }
        // CR-10: EKS does not check that a capacity block's nodes join.
        let is_checked = group.immutable.capacity_type != CapacityType::CapacityBlock;
        (is_checked && !self.can_nodes_join(cx, group)).then(|| Issue::from_code(NODE_CREATION_FAILURE))
    }

    /// Whether the user data, the labels and the node role let a kubelet register its Node.
    fn can_nodes_join(&self, cx: &Context, group: &Nodegroup) -> bool {
        let user_data = template::decode_user_data(self.data()).unwrap_or_default();
        let image = self.find_custom_image(cx.region);
        let is_bootstrapped = match image {
            Some(image) => {
                let cluster = cx.region.clusters.get(&group.cluster).map(|cluster| cluster.describe(cx.region));
                user_data::is_complete_bootstrap(image.family(), &user_data, &cluster.unwrap_or_default())
            }
            // UC-6: EKS passes the labels to kubelet only in its own bootstrap.
            None => !group.settings.has_forbidden_kubelet_label(),
        };
        let is_al2023 = self.get_effective_family(cx.region) == Some(Family::Al2023);
        is_bootstrapped
            && (!is_al2023 || user_data::can_start_al2023_kubelet(&user_data))
            && cx.roles.find_by_arn(&group.immutable.node_role).is_some_and(|role| role.allows_node_join())
    }

    /// LT-13: copies this configuration into a new version of the group's EKS-owned template.
    pub fn create_launch_config(&self, cx: &mut Context, group: &Nodegroup) -> Arc<LaunchConfig> {
        let injected_join_failure = cx.call.async_failure.is_some_and(|code| code != POD_EVICTION_FAILURE);
        let can_join =
            !injected_join_failure && self.predict_failure(cx, group).is_none() && self.can_nodes_join(cx, group);
        let family = self.get_effective_family(cx.region);
        let (region, now, asg) = (&mut *cx.region, cx.view.now, &group.asg);
        let mut data = self.data().clone();
        if let Some(ami_type) = self.ami_type {
            data["ImageId"] = region.images.image_id(ami_type, &self.version, &self.release).into();
        }
        data["IamInstanceProfile"] = json!({"Name": asg.template_name});
        // LT-11: EKS adds the cluster's security group only if the template names none.
        if list_security_groups(self.data()).next().is_none() {
            data["SecurityGroupIds"] = json!([region.vpc.network.cluster_security_group]);
        }
        let mut template = region.templates.by_id.current(&asg.template_id).cloned().unwrap_or_else(|| {
            let mut template = Template::new(asg.template_id.clone(), asg.template_name.clone(), now);
            template.tags =
                tags::from_pairs(&[("eks:cluster-name", &group.cluster), ("eks:nodegroup-name", &group.name)]);
            template.owner_nodegroup_key = Some(group.key());
            template
        });
        let image_id = data.get_str("ImageId").unwrap_or_default().to_owned();
        let version = template.add_version(data, None, now).number;
        region.templates.insert(template, ReadView::consistent(now));
        Arc::new(LaunchConfig {
            version,
            instance_type: self.list_instance_types(&group.immutable)[0].into(),
            image_id,
            kubernetes_version: self.version.clone(),
            is_windows: family == Some(Family::Windows),
            source_template: self.source.as_ref().map(|source| (source.id.clone(), source.version.number)),
            can_join,
        })
    }
}

fn list_security_groups(data: &Value) -> impl Iterator<Item = &str> {
    let on_interfaces = data.get_list("NetworkInterfaces").iter().flat_map(|interface| interface.get_strings("Groups"));
    data.get_strings("SecurityGroupIds").into_iter().chain(on_interfaces)
}

fn check_volumes(data: &Value, family: Option<Family>) -> Result<()> {
    for mapping in data.get_list("BlockDeviceMappings") {
        let volume = &mapping["Ebs"];
        // EC-13: only gp3 and gp3a have a throughput.
        let volume_type = volume.get_str("VolumeType").unwrap_or("gp3");
        require!(
            volume_type.starts_with("gp3") || !volume.has_field("Throughput"),
            "The throughput parameter is not supported for {volume_type} volumes."
        );
        // EC-14: a volume is at least as large as its snapshot, which for AL2 is smaller than the default volume.
        let snapshot_size = match (family, mapping.get_str("DeviceName")) {
            (Some(Family::Al2023), Some("/dev/xvda")) => 20,
            (Some(Family::Al2), Some("/dev/xvda")) => 4,
            _ => 0,
        };
        let size = volume["VolumeSize"].as_u64().unwrap_or(snapshot_size);
        require!(
            size >= snapshot_size,
            "Volume of size {size}GB is smaller than snapshot, expect size >= {snapshot_size}GB"
        );
    }
    Ok(())
}

fn check_template_data(data: &Value, capacity_type: CapacityType) -> Result<()> {
    // LT-9: EKS does not support these fields, or a subnet, in a template.
    for field in ["IamInstanceProfile", "InstanceInitiatedShutdownBehavior", "HibernationOptions"] {
        require!(!data.has_field(field), "{field} is not supported with the launch template.");
    }
    let interfaces = data.get_list("NetworkInterfaces");
    require!(
        !interfaces.iter().any(|interface| interface.has_field("SubnetId")),
        "SubnetId is not supported with the launch template."
    );
    // LT-11: security groups are on the instance or on its network interfaces, not on both.
    require!(
        !(data.has_field("SecurityGroupIds") || data.has_field("SecurityGroups"))
            || !interfaces.iter().any(|interface| interface.has_field("Groups")),
        "Security groups cannot be specified both for the instance and on a network interface."
    );
    // LT-17: with `InstanceMetadataTags`, an instance tag's key has no slash or space.
    let for_instances =
        data.get_list("TagSpecifications").iter().filter(|specification| specification["ResourceType"] == "instance");
    let mut keys =
        for_instances.flat_map(|specification| specification.get_list("Tags")).filter_map(|tag| tag.get_str("Key"));
    let shows_tags = data["MetadataOptions"]["InstanceMetadataTags"] == "enabled";
    if let Some(key) = keys.find(|key| shows_tags && key.contains(['/', ' '])) {
        return Err(SimError::invalid_request(format!("'{key}' is not a valid tag key.")));
    }
    if capacity_type == CapacityType::CapacityBlock {
        // CR-10: a capacity block's template has a market type, a reservation and an instance type.
        require!(
            data["InstanceMarketOptions"]["MarketType"] == "capacity-block"
                && data["CapacityReservationSpecification"]["CapacityReservationTarget"]
                    .has_field("CapacityReservationId")
                && data.has_field("InstanceType"),
            "CAPACITY_BLOCK needs a launch template with that market type, a reservation id and an instance type."
        );
    } else {
        // LT-10: any other template has no market options.
        require!(
            !data.has_field("InstanceMarketOptions"),
            "Instance market options are not supported with the launch template."
        );
    }
    Ok(())
}
