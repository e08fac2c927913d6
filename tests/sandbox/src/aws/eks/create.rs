//! CreateNodegroup.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    cluster::{Cluster, parse_minor_version},
    find_cluster, get_injected_failure,
    launch::{LaunchSpec, SourceTemplate},
    launch_failures,
    lifecycle::{self, Operation},
    nodegroup::{CapacityType, ImmutableConfig, Issue, Nodegroup, NodegroupStatus, format_nodegroup_key},
    resource_in_use,
    settings::{SIZE_FIELDS, Settings, apply_scaling},
};
use crate::aws::{
    Subnet,
    amis::AmiType,
    autoscaling::group::{Asg, ScalingConfig},
    ec2::network,
    error::{Result, SimError, require},
    fields::{Fields, is_valid_name},
    iam::SERVICE_LINKED_ROLE,
    ids::generate_uuid,
    region::Region,
    state::Context,
    tags,
};

pub fn create(cx: &mut Context, request: &Value) -> Result {
    check_permissions(cx, request)?;
    let mut group = build_nodegroup(cx, request)?;
    group.asg.launch_config = group.launch.create_launch_config(cx, &group);
    group.asg.start_resize();
    let failure = get_injected_failure(cx)
        .or_else(|| group.launch.predict_failure(cx, &group))
        .or_else(|| launch_failures::predict_failure(cx.region, &group, &group.launch))
        .or_else(|| check_free_addresses(cx.region, &group));
    let response = json!({"nodegroup": group.describe(cx.region)});
    cx.region.asg_owners.insert(group.asg.name.clone(), group.key());
    cx.region.counts.groups_created += 1;
    lifecycle::start_operation(cx, group, Operation::Create, failure);
    Ok(response)
}

/// EC-10: creation fails asynchronously if a subnet has fewer free addresses than new instances.
fn check_free_addresses(region: &Region, group: &Nodegroup) -> Option<Issue> {
    let subnet_id = network::find_exhausted_subnet(region, &group.asg)?;
    let message = format!("Subnet {subnet_id} does not have enough free addresses for the requested instances.");
    Some(Issue::new("InsufficientFreeAddresses", message))
}

/// ER-7: node groups in every state count toward the cluster's quota.
fn check_nodegroup_quota(region: &Region, cluster: &Cluster) -> Result<()> {
    if let Some(quota) = cluster.nodegroup_quota
        && region.groups.current_values().filter(|group| group.cluster == cluster.name).count() >= quota
    {
        let message = format!("Cluster {} has reached its quota of {quota} managed node groups.", cluster.name);
        return Err(SimError::new(400, "ResourceLimitExceededException", message));
    }
    Ok(())
}

fn check_permissions(cx: &Context, request: &Value) -> Result<()> {
    // IAM-3: EKS reads its service-linked role with the caller's `iam:GetRole`.
    if !cx.is_allowed("iam:GetRole") {
        return Err(SimError::invalid_request(format!(
            "Failed to validate if SLR: {SERVICE_LINKED_ROLE} already exists \
             due to missing permissions for 'iam:GetRole'"
        )));
    }
    // IAM-2: EKS reads the node role and the subnets with the caller's permissions.
    let for_tags = (!request.get_string_map("tags").is_empty()).then_some("eks:TagResource");
    let implied = ["iam:PassRole", "iam:ListAttachedRolePolicies", "ec2:DescribeSubnets"];
    // IAM-7: it reads the key pair in the same way.
    let for_key = request["remoteAccess"].has_field("ec2SshKey").then_some("ec2:DescribeKeyPairs");
    implied.into_iter().chain(for_tags).chain(for_key).try_for_each(|permission| cx.require_permission(permission))
}

fn build_nodegroup(cx: &mut Context, request: &Value) -> Result<Nodegroup> {
    let (mut rng, now) = (cx.region.rng.fork(), cx.view.now);
    let (cluster, name) = (find_cluster(cx.region, request)?, request.require_str("nodegroupName")?);
    // CR-1: a name has at most 63 letters, digits, `-` and `_`, and starts with a letter or digit.
    require!(
        is_valid_name(name, 1..=63, "-_") && !name.starts_with(['-', '_']),
        "The nodegroup name '{name}' must start with a letter or digit, and have at most 63 of those, '-' and '_'."
    );
    // CR-2: a name is unique in its cluster.
    let key = format_nodegroup_key(&cluster.name, name);
    if cx.region.groups.current(&key).is_some() {
        return Err(resource_in_use(format!(
            "NodeGroup already exists with name {name} and cluster name {}",
            cluster.name
        )));
    }
    cluster.check_accepts_nodegroups()?;
    check_nodegroup_quota(cx.region, cluster)?;
    let (immutable, launch) = (parse_immutable_config(cx, request)?, parse_launch_spec(cx, cluster, request)?);
    launch.validate(cx.region, &immutable)?;
    let mut settings = Settings::new();
    settings.add_labels(request.get_string_map("labels"))?;
    settings.add_taints(request.get_list("taints"))?;
    settings.replace_configs(request, &launch)?;
    let size = parse_scaling_config(request)?;
    // UC-14: at creation, `maxUnavailable` is at most the maximum size.
    require!(
        settings.update_config["maxUnavailable"].as_u64().is_none_or(|count| count as usize <= size.max),
        "max-unavailable must be within the range 1 and max size of the node group"
    );
    Ok(Nodegroup {
        cluster: cluster.name.clone(),
        name: name.into(),
        // ST-8: the ARN ends in a UUID.
        arn: cx.region.location.arn("eks", &format!("nodegroup/{key}/{}", generate_uuid(&mut rng))),
        status: NodegroupStatus::Creating,
        immutable,
        launch,
        settings,
        asg: Asg::new(&cluster.name, name, parse_subnets(cx.region, request)?, size, rng, now),
        tags: tags::validate_tags(request.get_string_map("tags"))?,
        issues: Vec::new(),
        updates: BTreeMap::new(),
        running: None,
        created: now,
        modified: now,
    })
}

fn parse_immutable_config(cx: &Context, request: &Value) -> Result<ImmutableConfig> {
    let node_role = request.require_str("nodeRole")?;
    require!(cx.roles.find_by_arn(node_role).is_some(), "The role with ARN {node_role} cannot be found.");
    let instance_types: Vec<_> = request.get_strings("instanceTypes").into_iter().map(String::from).collect();
    // LT-7: a node group has at most 20 instance types.
    require!(instance_types.len() <= 20, "A node group may have at most 20 instance types.");
    if request.has_field("launchTemplate") {
        // LT-5: `diskSize` cannot be combined with a launch template.
        require!(!request.has_field("diskSize"), "Disk size must be specified within the launch template.");
        // LT-6: `remoteAccess` cannot be combined with a launch template.
        require!(
            !request.has_field("remoteAccess"),
            "Remote access configuration cannot be specified with a launch template."
        );
    }
    let capacity_type = request.get_field("capacityType").map_or(Ok(CapacityType::OnDemand), CapacityType::deserialize);
    Ok(ImmutableConfig {
        node_role: node_role.into(),
        capacity_type: capacity_type
            .map_err(|error| SimError::invalid_parameter(format!("Invalid capacityType: {error}")))?,
        instance_types,
        disk_size: request.get_number_in_range("diskSize", 1..=65_536)?,
        remote_access: request["remoteAccess"].clone(),
    })
}

fn parse_launch_spec(cx: &Context, cluster: &Cluster, request: &Value) -> Result<LaunchSpec> {
    let source = SourceTemplate::from_request(cx, request)?;
    if let Some((source, image_id)) = source.as_ref().and_then(|source| Some((source, source.image_id()?))) {
        // AMI-2: with an image id in the template, `amiType` must be `CUSTOM` or absent.
        require!(
            request.get_str("amiType").is_none_or(|ami_type| ami_type == "CUSTOM"),
            "You cannot specify an AMI Type other than CUSTOM, when specifying an image id in your launch template."
        );
        // AMI-3: a custom AMI accepts neither a Kubernetes version nor a release version.
        for (field, description) in [("version", "kubernetes version"), ("releaseVersion", "release version")] {
            require!(
                !request.has_field(field),
                "You cannot specify a {description} to use when specifying an image id to use within the launch template."
            );
        }
        return Ok(LaunchSpec::with_custom_ami(source, image_id, &cluster.version));
    }
    // CR-3: a new node group has the cluster's Kubernetes version.
    let version = request.get_str("version").unwrap_or(&cluster.version);
    require!(
        version == cluster.version,
        "Nodegroup Kubernetes version should be equal to Cluster kubernetes version {}",
        cluster.version
    );
    // CR-4: the default AMI type is AL2023 from Kubernetes 1.30.
    let default_type = if parse_minor_version(version) >= 30 { "AL2023_x86_64_STANDARD" } else { "AL2_x86_64" };
    let name = request.get_str("amiType").unwrap_or(default_type);
    require!(name != "CUSTOM", "AMI Type CUSTOM needs a launch template with an image id.");
    let ami_type =
        AmiType::parse(name).ok_or_else(|| SimError::invalid_parameter(format!("AMI Type {name} is not valid")))?;
    LaunchSpec::with_managed_ami(cx.region, source, ami_type, version, request.get_str("releaseVersion"))
}

fn parse_subnets(region: &Region, request: &Value) -> Result<Vec<Subnet>> {
    let ids = request.get_strings("subnets");
    require!(!ids.is_empty(), "Subnets are required");
    let find = |id: &str| {
        let subnet = region.vpc.network.subnets.iter().find(|subnet| subnet.id == id);
        subnet.cloned().ok_or_else(|| SimError::invalid_parameter(format!("The subnet ID '{id}' does not exist")))
    };
    ids.into_iter().map(find).collect()
}

/// UC-2: creation takes all three sizes or none.
fn parse_scaling_config(request: &Value) -> Result<ScalingConfig> {
    let scaling = &request["scalingConfig"];
    let given = SIZE_FIELDS.iter().filter(|field| scaling.has_field(field)).count();
    require!(given == 0 || given == SIZE_FIELDS.len(), "Specify all of minSize, maxSize and desiredSize, or none.");
    apply_scaling(ScalingConfig { min: 1, desired: 2, max: 2 }, scaling)
}
