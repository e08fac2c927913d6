//! Rules for the node group's own fields.

use super::{DiagnosticList, impact::SpecField, matches_charset};
use crate::{
    api::{
        diagnostic::Diagnostic,
        field_path::FieldPath,
        pool::{AmiType, AmiUpdates, CapacityType, KubernetesUpdates, PoolSpec},
        version::KubernetesVersion,
    },
    model::{nodegroup::Hook, window::MaintenanceWindow},
    userdata::Family,
    util::json::get_non_empty,
};

const MAX_INSTANCE_TYPES: usize = 20;
/// An Auto Scaling group can have 50 lifecycle hooks (AS-5), and EKS adds 2 (AS-4).
const MAX_LIFECYCLE_HOOKS: usize = 48;

pub(super) fn check(spec: &PoolSpec, diagnostics: &mut Vec<Diagnostic>) {
    check_eks_names(spec, diagnostics);
    check_role(spec, diagnostics);
    check_standalone_fields(spec, diagnostics);
    check_scaling(spec, diagnostics);
    check_instances(spec, diagnostics);
    check_network(spec, diagnostics);
    check_counts_and_percentages(spec, diagnostics);
    check_rollout(spec, diagnostics);
    check_lifecycle_hooks(spec, diagnostics);
}

/// EKS limits the length and characters of names (CR-1).
fn check_eks_names(spec: &PoolSpec, diagnostics: &mut Vec<Diagnostic>) {
    for (field, name, max_length) in [
        (SpecField::EksNodegroupName, &spec.eks_nodegroup_name, 63),
        (SpecField::EksClusterName, &spec.eks_cluster_name, 100),
    ] {
        diagnostics.check_format(
            field,
            get_non_empty(name),
            |name| matches_charset(name, 1..=max_length, "-_") && !name.starts_with(['-', '_']),
            &format!("a valid name: use up to {max_length} letters, digits, - and _, starting with a letter or digit"),
        );
    }
}

fn check_role(spec: &PoolSpec, diagnostics: &mut Vec<Diagnostic>) {
    diagnostics.check_format(
        SpecField::RoleName,
        get_non_empty(&spec.role_name),
        |name| matches_charset(name, 1..=64, "_+=,.@-"),
        "an IAM role name: use the name without its ARN or path",
    );
    diagnostics.check_format(
        SpecField::RolePath,
        get_non_empty(&spec.role_path),
        |path| path.starts_with('/') && path.ends_with('/'),
        "an IAM path, which starts and ends with /",
    );
    let is_arn = |text: &str| text.starts_with("arn:");
    let boundary = get_non_empty(&spec.role_permissions_boundary);
    diagnostics.check_format(SpecField::RolePermissionsBoundary, boundary, is_arn, "a policy ARN");
    for (index, policy) in spec.role_additional_policies.iter().enumerate() {
        let field = FieldPath::from(SpecField::RoleAdditionalPolicies).index(index);
        diagnostics.check_format(field, Some(policy), is_arn, "a policy ARN");
    }
}

fn check_standalone_fields(spec: &PoolSpec, diagnostics: &mut Vec<Diagnostic>) {
    let (region, version) = (get_non_empty(&spec.region), get_non_empty(&spec.version));
    let scaling = spec.scaling.unwrap_or_default();
    for (field, is_set, alternative) in [
        (SpecField::Region, region.is_some(), "the control plane determines the region"),
        (SpecField::Version, version.is_some(), "set the version in the MachinePool"),
        (SpecField::ScalingDesiredSize, scaling.desired_size.is_some(), "set replicas in the MachinePool"),
        (SpecField::ScalingInitialSize, scaling.initial_size.is_some(), "set replicas in the MachinePool"),
    ] {
        let message = format!("is only for standalone pools, which set eksClusterName; otherwise {alternative}");
        diagnostics.reject_if(is_set && !spec.is_standalone(), field, message);
    }
    diagnostics.check_format(
        SpecField::Region,
        region,
        |region| matches_charset(region, 5..=32, "-") && region.ends_with(|last: char| last.is_ascii_digit()),
        "an AWS region such as us-east-1",
    );
    if let Some(Err(message)) = version.map(str::parse::<KubernetesVersion>) {
        diagnostics.push(Diagnostic::invalid_spec(SpecField::Version, message));
    }
}

/// EKS requires 0 <= minSize <= desiredSize <= maxSize, and 1 <= maxSize (UC-2).
fn check_scaling(spec: &PoolSpec, diagnostics: &mut Vec<Diagnostic>) {
    let scaling = spec.scaling.unwrap_or_default();
    let (min, max) = (scaling.min_size.unwrap_or(0), scaling.max_size.unwrap_or(i32::MAX));
    diagnostics.reject_if(min < 0, SpecField::ScalingMinSize, format!("must be at least 0, not {min}"));
    diagnostics.reject_if(
        max < 1,
        SpecField::ScalingMaxSize,
        format!("must be at least 1, not {max}: for no nodes, set the desired size to 0"),
    );
    let message = format!("{min} is greater than maxSize {max}");
    diagnostics.reject_if(max >= 1 && min > max, SpecField::ScalingMinSize, message);
    for (field, size) in
        [(SpecField::ScalingDesiredSize, scaling.desired_size), (SpecField::ScalingInitialSize, scaling.initial_size)]
    {
        if let Some(size) = size
            && min <= max
        {
            diagnostics.reject_if(size < min, field, format!("{size} is less than minSize {min}"));
            diagnostics.reject_if(size > max, field, format!("{size} is greater than maxSize {max}"));
        }
    }
    // Not an error, because `kubectl scale` sets `desiredSize` without admission.
    diagnostics.warn_if(
        scaling.initial_size.is_some() && scaling.desired_size.is_some(),
        SpecField::ScalingInitialSize,
        "has no effect while spec.scaling.desiredSize is set",
    );
}

fn check_instances(spec: &PoolSpec, diagnostics: &mut Vec<Diagnostic>) {
    let type_count = spec.instance_types.len();
    diagnostics.reject_if(
        get_non_empty(&spec.instance_type).is_some() && type_count > 0,
        SpecField::InstanceType,
        "cannot be set together with spec.instanceTypes: move the value into that list",
    );
    diagnostics.reject_if(
        type_count > MAX_INSTANCE_TYPES,
        SpecField::InstanceTypes,
        format!("has {type_count} items, and EKS allows at most {MAX_INSTANCE_TYPES}"),
    );
    diagnostics.reject_duplicate(SpecField::InstanceTypes, "instance type", &spec.instance_types);
    if let Some(size) = spec.disk_size {
        diagnostics.reject_if(size < 1, SpecField::DiskSize, format!("must be at least 1 GiB, not {size}"));
        // The snapshots of AL2 and of Bottlerocket's data volume are smaller than their default size.
        let family = spec.ami_type.and_then(AmiType::unless_capa_default).and_then(AmiType::family);
        diagnostics.warn_if(
            (1..20).contains(&size) && !matches!(family, Some(Family::Al2 | Family::Bottlerocket)),
            SpecField::DiskSize,
            format!("{size} GiB is less than the 20 GiB of the AL2023 AMIs, so instances may fail to launch"),
        );
    }
    if spec.aws_launch_template.is_none() {
        diagnostics.reject_if(
            spec.ami_type == Some(AmiType::Custom),
            SpecField::AmiType,
            "CUSTOM requires spec.awsLaunchTemplate with an AMI",
        );
        diagnostics.reject_if(
            spec.capacity_type == Some(CapacityType::CapacityBlock),
            SpecField::CapacityType,
            "capacityBlock requires spec.awsLaunchTemplate with a capacity reservation and an instance type",
        );
    }
}

fn check_network(spec: &PoolSpec, diagnostics: &mut Vec<Diagnostic>) {
    for (index, id) in spec.subnet_ids.iter().enumerate() {
        diagnostics.check_format(
            FieldPath::from(SpecField::SubnetIds).index(index),
            Some(id),
            |id| id.starts_with("subnet-"),
            "a subnet ID such as subnet-0123456789abcdef0",
        );
    }
    let (has_subnets, has_zones) = (!spec.subnet_ids.is_empty(), !spec.availability_zones.is_empty());
    let message = "has no effect, because spec.subnetIDs is set";
    diagnostics.warn_if(has_subnets && has_zones, SpecField::AvailabilityZones, message);
    diagnostics.warn_if(
        spec.availability_zone_subnet_type.is_some() && (has_subnets || !has_zones),
        SpecField::AvailabilityZoneSubnetType,
        "has no effect unless spec.availabilityZones selects the subnets",
    );
    if let Some(access) = &spec.remote_access {
        diagnostics.reject_if(
            access.public == Some(true) && !access.source_security_groups.is_empty(),
            SpecField::RemoteAccessSourceSecurityGroups,
            "cannot be set together with spec.remoteAccess.public: remove one of them",
        );
    }
}

/// EKS accepts each update and repair limit as a count or as a percentage, but not both (UC-8, UC-9).
fn check_counts_and_percentages(spec: &PoolSpec, diagnostics: &mut Vec<Diagnostic>) {
    let update = spec.update_config.unwrap_or_default();
    let repair = spec.node_repair_config.clone().unwrap_or_default();
    for (field, count, percentage) in [
        ("spec.updateConfig.maxUnavailable", update.max_unavailable, update.max_unavailable_percentage),
        (
            "spec.nodeRepairConfig.maxUnhealthyNodeThresholdCount",
            repair.max_unhealthy_node_threshold_count,
            repair.max_unhealthy_node_threshold_percentage,
        ),
        (
            "spec.nodeRepairConfig.maxParallelNodesRepairedCount",
            repair.max_parallel_nodes_repaired_count,
            repair.max_parallel_nodes_repaired_percentage,
        ),
    ] {
        let message = format!("cannot be set together with {}Percentage", field.trim_end_matches("Count"));
        diagnostics.reject_if(count.is_some() && percentage.is_some(), field, message);
    }
}

fn check_rollout(spec: &PoolSpec, diagnostics: &mut Vec<Diagnostic>) {
    let Some(rollout) = &spec.rollout else { return };
    if let Some(Err(errors)) = rollout.window.as_ref().map(MaintenanceWindow::parse) {
        diagnostics.extend(errors);
    }
    if rollout.kubernetes_updates == Some(KubernetesUpdates::Automatic) {
        check_kubernetes_updates(spec, diagnostics);
    }
    if rollout.ami_updates == Some(AmiUpdates::Automatic) {
        let field = "spec.rollout.amiUpdates";
        let has_ami_id = spec.aws_launch_template.as_ref().is_some_and(|template| template.ami_id().is_some());
        diagnostics.reject_if(
            has_ami_id || get_non_empty(&spec.ami_version).is_some(),
            field,
            "Automatic cannot be set together with spec.amiVersion or spec.awsLaunchTemplate.ami.id, which pin the AMI",
        );
    }
}

fn check_kubernetes_updates(spec: &PoolSpec, diagnostics: &mut Vec<Diagnostic>) {
    let field = "spec.rollout.kubernetesUpdates";
    diagnostics.reject_if(
        !spec.is_standalone(),
        field,
        "Automatic is only valid on a standalone pool: set spec.template.spec.version of the MachinePool instead",
    );
    let ami_id = spec.aws_launch_template.as_ref().and_then(|template| template.ami_id());
    for (pin, value) in [
        ("spec.version", get_non_empty(&spec.version)),
        ("spec.amiVersion", get_non_empty(&spec.ami_version)),
        ("spec.awsLaunchTemplate.ami.id", ami_id),
    ] {
        let message = format!("Automatic cannot be set together with {pin}, which pins the Kubernetes version");
        diagnostics.reject_if(value.is_some(), field, message);
    }
}

fn check_lifecycle_hooks(spec: &PoolSpec, diagnostics: &mut Vec<Diagnostic>) {
    let hooks = &spec.lifecycle_hooks;
    diagnostics.reject_duplicate(SpecField::LifecycleHooks, "name", hooks.iter().map(|hook| &hook.name));
    diagnostics.reject_if(
        hooks.len() > MAX_LIFECYCLE_HOOKS,
        SpecField::LifecycleHooks,
        format!("has {} items, and the limit is {MAX_LIFECYCLE_HOOKS} because EKS adds 2 of its own", hooks.len()),
    );
    for (index, hook) in hooks.iter().enumerate() {
        let path = FieldPath::from(SpecField::LifecycleHooks).index(index);
        diagnostics.check_format(
            path.child("name"),
            Some(&hook.name),
            |name| matches_charset(name, 1..=255, "-_/"),
            "a valid name: use up to 255 letters, digits, -, _ and /",
        );
        diagnostics.reject_if(
            Hook::EKS_HOOK_NAMES.contains(&hook.name.as_str()),
            path.child("name"),
            format!("{:?} is the name of a hook that EKS adds: choose another name", hook.name),
        );
        diagnostics.reject_if(
            get_non_empty(&hook.role_arn).is_some() != get_non_empty(&hook.notification_target_arn).is_some(),
            path.child("roleARN"),
            "must be set together with notificationTargetARN: set both or neither",
        );
        // Auto Scaling allows a heartbeat timeout of 30 to 7200 seconds (AS-5).
        diagnostics.reject_if(
            !Hook::heartbeat_seconds(hook).is_some_and(|seconds| (30..=7200).contains(&seconds)),
            path.child("heartbeatTimeout"),
            format!("{:?} is not a duration from 30s to 2h", hook.heartbeat_timeout.as_deref().unwrap_or_default()),
        );
    }
}
