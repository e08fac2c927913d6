//! UpdateNodegroupVersion and UpdateNodegroupConfig.

use serde_json::{Value, json};

use super::{
    clone_nodegroup, find_cluster, get_injected_failure,
    launch::{LaunchSpec, SourceTemplate},
    launch_failures,
    lifecycle::{self, Operation},
    nodegroup::{CapacityType, Issue, Nodegroup, NodegroupStatus, Update, UpdateKind, UpdateStatus},
    resource_in_use,
    settings::apply_scaling,
};
use crate::aws::{
    attachment::DrainKind,
    error::{Result, SimError, require},
    fields::Fields,
    ids::generate_uuid,
    state::Context,
};

/// ST-3: the health issues that do not block a version update.
const TOLERATED_ISSUES: [&str; 4] =
    ["AsgInstanceLaunchFailures", "InstanceLimitExceeded", "InsufficientFreeAddresses", "ClusterUnreachable"];

/// ST-6: each type of update parameter, with its JSON pointer in the request.
const CONFIG_PARAMS: [(&str, &str); 16] = [
    ("LabelsToAdd", "/labels/addOrUpdateLabels"),
    ("LabelsToRemove", "/labels/removeLabels"),
    ("TaintsToAdd", "/taints/addOrUpdateTaints"),
    ("TaintsToRemove", "/taints/removeTaints"),
    ("MinSize", "/scalingConfig/minSize"),
    ("MaxSize", "/scalingConfig/maxSize"),
    ("DesiredSize", "/scalingConfig/desiredSize"),
    ("MaxUnavailable", "/updateConfig/maxUnavailable"),
    ("MaxUnavailablePercentage", "/updateConfig/maxUnavailablePercentage"),
    ("UpdateStrategy", "/updateConfig/updateStrategy"),
    ("NodeRepairConfig", "/nodeRepairConfig"),
    ("WarmPoolEnabled", "/warmPoolConfig/enabled"),
    ("WarmPoolMinSize", "/warmPoolConfig/minSize"),
    ("WarmPoolMaxGroupPreparedCapacity", "/warmPoolConfig/maxGroupPreparedCapacity"),
    ("WarmPoolState", "/warmPoolConfig/poolState"),
    ("WarmPoolReuseOnScaleIn", "/warmPoolConfig/reuseOnScaleIn"),
];

/// LT-14: every accepted call replaces every node, even one that changes nothing.
pub fn update_version(cx: &mut Context, request: &Value) -> Result {
    let mut group = clone_active_nodegroup(cx, request)?;
    if group.issues.iter().any(|issue| !TOLERATED_ISSUES.contains(&issue.code.as_str())) {
        let message = format!("Nodegroup has health issue other than [ {}]", TOLERATED_ISSUES.join(", "));
        return Err(SimError::invalid_request(message));
    }
    // CR-10: a capacity block's node group is updated only at size 0.
    require!(
        group.immutable.capacity_type != CapacityType::CapacityBlock || group.asg.size.desired == 0,
        "A CAPACITY_BLOCK node group can be updated only at desired size 0."
    );
    let target = parse_update_target(cx, &group, request)?;
    target.validate(cx.region, &group.immutable)?;
    let failure = get_injected_failure(cx)
        .or_else(|| target.predict_failure(cx, &group))
        .or_else(|| launch_failures::predict_failure(cx.region, &group, &target));

    let mut params = vec![("Version", target.version.clone()), ("ReleaseVersion", target.release.clone())];
    if let Some(SourceTemplate { name, version, .. }) = &target.source {
        params.extend([("LaunchTemplateName", name.clone()), ("LaunchTemplateVersion", version.number.to_string())]);
    }
    let (update, response) = record_update(cx, &mut group, UpdateKind::Version, params);
    let launch_config = target.create_launch_config(cx, &group);
    let previous = std::mem::replace(&mut group.asg.launch_config, launch_config);
    let (nodes, asg) = (group.asg.size.desired, &mut group.asg);
    asg.surge = group.settings.compute_surge(asg.list_zones().len(), nodes);
    asg.size.desired += asg.surge;
    asg.size.max += asg.surge;
    asg.start_resize();
    cx.region.counts.version_updates += 1;
    let drain = DrainKind::Update {
        force: request.is_true("force"),
        max_unavailable: group.settings.get_max_unavailable(nodes),
    };
    lifecycle::start_operation(cx, group, Operation::UpdateVersion { update, target, previous, nodes, drain }, failure);
    Ok(response)
}

pub fn update_config(cx: &mut Context, request: &Value) -> Result {
    let mut group = clone_active_nodegroup(cx, request)?;
    let param = |(kind, pointer): &(&'static str, &str)| {
        let value = request.pointer(pointer).filter(|value| ![json!({}), json!([]), Value::Null].contains(value))?;
        Some((*kind, value.as_str().map_or_else(|| value.to_string(), String::from)))
    };
    let params: Vec<_> = CONFIG_PARAMS.iter().filter_map(param).collect();
    require!(!params.is_empty(), "At least one valid update must be provided.");

    let (labels, taints, scaling) = (&request["labels"], &request["taints"], request["scalingConfig"].clone());
    let mut settings = group.settings.clone();
    settings.labels.retain(|key, _| !labels.get_strings("removeLabels").contains(&key.as_str()));
    settings.add_labels(labels.get_string_map("addOrUpdateLabels"))?;
    settings.remove_taints(taints.get_list("removeTaints"));
    settings.add_taints(taints.get_list("addOrUpdateTaints"))?;
    settings.replace_configs(request, &group.launch)?;
    apply_scaling(group.asg.size, &scaling)?;
    // UC-6: a label that the kubelet may not set fails the update asynchronously, unless the AMI is custom.
    let has_invalid_label = group.launch.ami_type.is_some() && settings.has_forbidden_kubelet_label();
    let failure = get_injected_failure(cx).or(has_invalid_label.then(|| Issue::from_code("KubernetesLabelInvalid")));

    let (update, response) = record_update(cx, &mut group, UpdateKind::Config, params);
    cx.region.counts.config_updates += 1;
    lifecycle::start_operation(cx, group, Operation::UpdateConfig { update, settings, scaling }, failure);
    Ok(response)
}

/// ST-2, CR-8: only an `ACTIVE` or `DEGRADED` group accepts an update.
fn clone_active_nodegroup(cx: &Context, request: &Value) -> Result<Nodegroup> {
    let group = Some(clone_nodegroup(cx, request)?).filter(|group| group.status == NodegroupStatus::Active);
    group.ok_or_else(|| resource_in_use("Nodegroup cannot be updated as it is currently not in Active State"))
}

/// Adds an update in progress, and returns its id and the call's response.
fn record_update(
    cx: &mut Context,
    group: &mut Nodegroup,
    kind: UpdateKind,
    params: Vec<(&'static str, String)>,
) -> (String, Value) {
    let id = generate_uuid(&mut cx.region.rng);
    let update = Update { kind, status: UpdateStatus::InProgress, params, created: cx.view.now };
    let response = json!({"update": update.describe(&id)});
    group.updates.insert(id.clone(), update);
    group.status = NodegroupStatus::Updating;
    (id, response)
}

fn parse_update_target(cx: &Context, group: &Nodegroup, request: &Value) -> Result<LaunchSpec> {
    let cluster = find_cluster(cx.region, request)?;
    let (running, cluster_version) = (&group.launch, &cluster.version);
    let source = SourceTemplate::from_request(cx, request)?;
    if let Some(source) = &source {
        check_template_change(running, source)?;
    }
    let Some(ami_type) = running.ami_type else {
        // AMI-3: a custom AMI accepts neither a Kubernetes version nor a release version.
        for (field, name) in [("version", "kubernetesVersion"), ("releaseVersion", "releaseVersion")] {
            require!(!request.has_field(field), "You cannot specify the field {name} when using custom AMIs.");
        }
        // AMI-4: a version update of a group with a custom AMI must name the template.
        let custom = source
            .as_ref()
            .and_then(|source| Some(LaunchSpec::with_custom_ami(source, source.image_id()?, cluster_version)));
        return custom.ok_or_else(|| {
            SimError::invalid_parameter("Launch template details can't be null for Custom ami type node group")
        });
    };
    // UV-1: the version defaults to the cluster's.
    let version = request.get_str("version").unwrap_or(cluster_version);
    // UV-3, UV-4: the version is the cluster's or the group's. UV-7: it can also be the one to roll back to.
    require!(
        version == cluster_version
            || version == running.version
            || cluster.get_rollback_version(cx.view.now) == Some(version),
        "Nodegroup Kubernetes version should be equal to Cluster kubernetes version {cluster_version} \
         or NodeGroup kubernetes version {}",
        running.version
    );
    LaunchSpec::with_managed_ami(
        cx.region,
        source.or(running.source.clone()),
        ami_type,
        version,
        request.get_str("releaseVersion"),
    )
}

/// UV-9: a lower template version is accepted.
fn check_template_change(running: &LaunchSpec, source: &SourceTemplate) -> Result<()> {
    // LT-4: the template is fixed at creation.
    require!(
        running.source.as_ref().is_some_and(|current| current.id == source.id),
        "The launch template of a node group is fixed at creation; only its version can change."
    );
    // AMI-5: a group cannot change between a custom and an EKS-managed AMI.
    require!(
        source.image_id().is_some() == running.ami_type.is_none(),
        "You cannot add an image id to the launch template of a node group, or remove it."
    );
    // LT-8: a version cannot add or remove the instance type.
    let had_type = running.get_template_instance_type().is_some();
    require!(
        source.version.data.has_field("InstanceType") == had_type,
        "You must continue to {}specify an instance type within the launch template",
        if had_type { "" } else { "not " }
    );
    Ok(())
}
