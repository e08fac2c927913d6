//! Differences between the spec and the values that EKS fixes when it creates a node group (CR-6, LT-4).

use super::network;
use crate::{
    api::{
        binding::{BoundTemplate, Origin},
        diagnostic::{Diagnostic, Reason},
        pool::AmiType,
        replacement::ReplacementPolicy,
    },
    model::{desired::DesiredNodegroup, mutation::FieldChange, nodegroup::Nodegroup, observed::PlanResult},
    plan::{input::PlanInput, launch_template::ownership::bind_desired_template, sub_plan::SubPlan},
    util::{json::get_non_empty, text::join_items},
    validation::impact::SpecField,
};
use serde::Serialize;
use std::collections::BTreeSet;

pub struct Mismatch {
    pub field: SpecField,
    pub change: FieldChange,
}

impl Mismatch {
    fn between<T: Serialize + PartialEq>(field: SpecField, actual: T, desired: T) -> Option<Self> {
        Some(Self { field, change: FieldChange::between(field.path(), actual, desired)? })
    }

    /// A field that the spec omits matches any value.
    fn if_specified<T: Serialize + PartialEq>(field: SpecField, actual: Option<T>, desired: Option<T>) -> Option<Self> {
        Self::between(field, actual, Some(desired?))
    }
}

/// Also returns the diagnostic for the mismatches that are not marked unapplied.
pub fn plan_immutable_check(
    input: &PlanInput,
    desired: &DesiredNodegroup,
    nodegroup: &Nodegroup,
) -> (SubPlan, Option<Diagnostic>) {
    let mut mismatches = Vec::new();
    let plan = SubPlan::build(|plan| {
        mismatches = find_mismatches(input, desired, nodegroup)?;
        mismatches.retain(|mismatch| !plan.check_unapplied(input, mismatch.field.path(), &mismatch.change.to));
        Ok(())
    });
    let diagnostic = (!mismatches.is_empty()).then(|| {
        Reason::ImmutableField.with_message(format!(
            "EKS cannot change {} on node group {}; restore the value, or set spec.rollout.replacementPolicy to IfRequired to replace the node group",
            join_items(mismatches.iter().map(|mismatch| &mismatch.change), ", "),
            nodegroup.name
        ))
    });
    (plan, diagnostic)
}

/// The mismatches that are not marked unapplied.
pub fn list_requested_mismatches(
    input: &PlanInput,
    desired: &DesiredNodegroup,
    nodegroup: &Nodegroup,
) -> PlanResult<Vec<Mismatch>> {
    let mut mismatches = find_mismatches(input, desired, nodegroup)?;
    mismatches.retain(|mismatch| !input.is_unapplied(mismatch.field.path(), &mismatch.change.to));
    Ok(mismatches)
}

/// Whether the spec requests no change to the node group's SSH access.
pub fn keeps_ssh_access(input: &PlanInput, desired: &DesiredNodegroup, nodegroup: &Nodegroup) -> PlanResult<bool> {
    let is_ssh_field = |mismatch: &Mismatch| mismatch.change.field.is_within(SpecField::RemoteAccess.path());
    Ok(!list_requested_mismatches(input, desired, nodegroup)?.iter().any(is_ssh_field))
}

pub fn find_mismatches(
    input: &PlanInput,
    desired: &DesiredNodegroup,
    nodegroup: &Nodegroup,
) -> PlanResult<Vec<Mismatch>> {
    let config = &nodegroup.immutable_config;
    let network = &desired.network;
    let template = match (&input.binding.template, desired.managed_template()) {
        // Another name is a mismatch of its own.
        (bound @ BoundTemplate::Managed { .. }, Some(_)) => bound.clone(),
        (bound, _) => bind_desired_template(bound, desired),
    };
    let (bound_template, bound_name) = match &template {
        BoundTemplate::None => (None, None),
        BoundTemplate::Byo { id } => (Some(id.as_str()), None),
        BoundTemplate::Managed { id, name, .. } => {
            (Some(id.as_deref().unwrap_or("a managed launch template")), Some(name.as_str()))
        }
    };
    let running_template = nodegroup.template.as_ref().map(|template| template.id.as_str());
    let desired_name = desired.managed_template().and_then(|managed| get_non_empty(&managed.spec.name));
    let desired_ami_type = match desired.ami_type.and_then(AmiType::unless_capa_default) {
        Some(ami_type) if !nodegroup.has_custom_ami() => Some(ami_type.to_string()),
        _ => None,
    };
    let actual_zones = if network.subnet_ids.is_empty() && !network.zones.is_empty() {
        network::find_zones(input, desired, &config.subnets)?
    } else {
        None
    };
    let actual_key = config.ssh.as_ref().map(|ssh| ssh.key.as_str());
    let desired_key =
        network.ssh.as_ref().map(|ssh| get_non_empty(&ssh.ssh_key_name).or(actual_key).unwrap_or("SSH access"));
    let desired_subnets = (!network.subnet_ids.is_empty()).then_some(&network.subnet_ids);
    // A pool that created its node group can lack the group's SSH access only through an edit.
    let removal_is_edit =
        input.binding.origin == Origin::Created && input.pool.replacement_settings.policy != ReplacementPolicy::Never;
    let mismatches = [
        find_ssh_source_mismatch(desired, nodegroup),
        Mismatch::between(SpecField::AwsLaunchTemplate, running_template, bound_template),
        Mismatch::if_specified(SpecField::AwsLaunchTemplateName, bound_name, desired_name),
        // ST-7: EKS may omit the instance types of a node group that has a launch template.
        to_non_empty_set(&config.instance_types).and_then(|actual| {
            Mismatch::if_specified(SpecField::InstanceTypes, Some(actual), to_non_empty_set(&desired.instance_types))
        }),
        Mismatch::between(SpecField::CapacityType, config.capacity_type, desired.capacity_type),
        Mismatch::if_specified(SpecField::DiskSize, config.disk_size, desired.disk_size),
        Mismatch::if_specified(SpecField::AmiType, nodegroup.ami_type.clone(), desired_ami_type),
        Mismatch::if_specified(SpecField::SubnetIds, Some(&config.subnets), desired_subnets),
        actual_zones.and_then(|zones| Mismatch::between(SpecField::AvailabilityZones, &zones, &network.zones)),
        Mismatch::if_specified(SpecField::RoleName, Some(nodegroup.role_name()), desired.role.name.as_deref()),
        if removal_is_edit {
            Mismatch::between(SpecField::RemoteAccess, actual_key, desired_key)
        } else {
            Mismatch::if_specified(SpecField::RemoteAccess, actual_key, desired_key)
        },
    ];
    Ok(mismatches.into_iter().flatten().collect())
}

/// The control plane adds source groups of its own, and no source group at all means the whole internet.
fn find_ssh_source_mismatch(desired: &DesiredNodegroup, nodegroup: &Nodegroup) -> Option<Mismatch> {
    let (desired, actual) = desired.network.ssh.as_ref().zip(nodegroup.immutable_config.ssh.as_ref())?;
    if desired.source_security_groups.iter().all(|id| actual.sources.contains(id)) {
        return Mismatch::if_specified(SpecField::RemoteAccessPublic, Some(actual.sources.is_empty()), desired.public);
    }
    let field = SpecField::RemoteAccessSourceSecurityGroups;
    Some(Mismatch { field, change: FieldChange::new(field.path(), &actual.sources, &desired.source_security_groups) })
}

fn to_non_empty_set(items: &[String]) -> Option<BTreeSet<&String>> {
    (!items.is_empty()).then(|| items.iter().collect())
}
