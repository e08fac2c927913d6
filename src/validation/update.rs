//! Rules for an update of a pool: which edits contradict the existing node group.

use super::impact::{Impact, SpecField};
use crate::{
    api::{
        binding::{BoundTemplate, Origin},
        diagnostic::{Diagnostic, Reason},
        object::Pool,
        pool::{AmiType, PoolSpec},
        replacement::ReplacementPolicy,
        status::{Condition, ConditionType},
    },
    model::nodegroup::NodegroupState,
    util::json::{self, get_non_empty},
};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use strum::VariantArray;

const NEW_POOL_ADVICE: &str = "create a new pool, move the workload, and delete this pool";
const REPLACEMENT_ADVICE: &str = "set spec.rollout.replacementPolicy to IfRequired to replace the node group";
const MACHINE_POOL_CLUSTER: &str = "its MachinePool's cluster";

/// Reports each field that contradicts the pool's binding. A pruned `id` can be restored, but only a replacement
/// changes it.
pub fn check_against_binding(pool: &Pool) -> Vec<Diagnostic> {
    let is_replacing = pool.binding().is_some_and(|binding| binding.replacement.is_some());
    let may_replace = is_replacing || allows_replacement(&pool.spec);
    list_binding_differences(pool)
        .into_iter()
        .filter(|(field, ..)| !(may_replace && field.impact() == Impact::Replacement))
        .map(|(field, bound, requested)| {
            let advice = get_advice(field);
            let message =
                format!("the node group has {bound}, and cannot change to {requested}: revert the field, or {advice}");
            Diagnostic::invalid_spec(field, message)
        })
        .collect()
}

pub fn allows_replacement(spec: &PoolSpec) -> bool {
    spec.rollout.as_ref().and_then(|rollout| rollout.replacement_policy).unwrap_or_default() != ReplacementPolicy::Never
}

fn get_advice(field: SpecField) -> &'static str {
    if field.impact() == Impact::Replacement { REPLACEMENT_ADVICE } else { NEW_POOL_ADVICE }
}

/// Each field that differs from the binding, with its bound and its requested value.
fn list_binding_differences(pool: &Pool) -> Vec<(SpecField, String, String)> {
    let (Some(binding), None) = (pool.binding(), &pool.spec_error) else { return Vec::new() };
    let (location, spec) = (&binding.location, &pool.spec);
    let bound_template = match &binding.template {
        BoundTemplate::None => describe_template(None, false),
        BoundTemplate::Byo { id } => describe_template(Some(id), true),
        BoundTemplate::Managed { .. } => describe_template(None, true),
    };
    let involves_id = spec.byo_template_id().is_some() || matches!(binding.template, BoundTemplate::Byo { .. });
    let template_field = if spec.aws_launch_template.is_some() && involves_id {
        SpecField::AwsLaunchTemplateId
    } else {
        SpecField::AwsLaunchTemplate
    };
    let bound_cluster = if location.capi_cluster.is_some() { MACHINE_POOL_CLUSTER } else { &location.cluster };
    let spec_cluster = get_non_empty(&spec.eks_cluster_name).unwrap_or(MACHINE_POOL_CLUSTER);
    let spec_region = get_non_empty(&spec.region).unwrap_or(&location.region);
    let fields = [
        (template_field, bound_template, describe_spec_template(spec)),
        (SpecField::EksNodegroupName, location.nodegroup.clone(), pool.nodegroup_name()),
        (SpecField::EksClusterName, bound_cluster.into(), spec_cluster.into()),
        (SpecField::Region, location.region.clone(), spec_region.into()),
    ];
    fields.into_iter().filter(|(_, bound, requested)| bound != requested).collect()
}

fn describe_spec_template(spec: &PoolSpec) -> String {
    describe_template(spec.byo_template_id(), spec.aws_launch_template.is_some())
}

fn describe_template(byo_id: Option<&str>, has_template: bool) -> String {
    match byo_id {
        Some(id) => format!("template {id}"),
        None if has_template => "a managed template".into(),
        None => "no template".into(),
    }
}

/// An edit of a field that EKS fixes at creation (CR-6).
struct FixedFieldEdit {
    field: SpecField,
    before: Value,
    after: Value,
}

impl FixedFieldEdit {
    /// The planner takes an omitted value from the node group, and does not compare the subnet type with it.
    fn requests_replacement(&self) -> bool {
        let is_omitted = json::is_blank(&self.after) && self.field != SpecField::RemoteAccess;
        self.field.impact() == Impact::Replacement && self.field != SpecField::AvailabilityZoneSubnetType && !is_omitted
    }

    fn reject(&self, advice: &str) -> Diagnostic {
        let message = format!("EKS cannot change it on a node group, from {} to {}: {advice}", self.before, self.after);
        Reason::ImmutableField.with_message(message).with_field(self.field)
    }
}

/// Rejects each edit of a field that EKS fixes at creation, unless a replacement applies it.
pub fn check_immutable_fields(old: &Pool, new: &Pool) -> Vec<Diagnostic> {
    // Reverting the commit that requested a replacement can also remove the policy.
    let is_replacement_pending =
        old.status.replacement.is_some() || old.binding().is_some_and(|binding| binding.replacement.is_some());
    let is_applied = is_replacement_pending || !find_replacement_causes(old, new).is_empty();
    let check_edit = |edit: FixedFieldEdit| match edit.field.impact() {
        Impact::Replacement if is_applied => None,
        Impact::Replacement if allows_replacement(&new.spec) => {
            Some(edit.reject("this edit does not start a replacement, so specify the new value or the subnet IDs"))
        }
        _ => Some(edit.reject(get_advice(edit.field))),
    };
    list_fixed_field_edits(old, new).into_iter().filter_map(check_edit).collect()
}

/// The edited fields for which the node group will be replaced.
pub fn find_replacement_causes(old: &Pool, new: &Pool) -> Vec<SpecField> {
    if !allows_replacement(&new.spec) {
        return Vec::new();
    }
    let edits = list_fixed_field_edits(old, new).into_iter().filter(FixedFieldEdit::requests_replacement);
    let edits_template = describe_spec_template(&old.spec) != describe_spec_template(&new.spec);
    let differences = list_binding_differences(new).into_iter().map(|(field, ..)| field);
    let template_fields = differences.filter(|field| edits_template && field.impact() == Impact::Replacement);
    edits.map(|edit| edit.field).chain(template_fields).collect()
}

/// Empty before the node group exists, and while the pool is stalled with `ImmutableField`, because an edit is then
/// the correction.
fn list_fixed_field_edits(old: &Pool, new: &Pool) -> Vec<FixedFieldEdit> {
    let creating_state = NodegroupState::Creating.to_string();
    let is_creating = old.status.nodegroup.as_ref().is_some_and(|nodegroup| nodegroup.state == creating_state);
    let stalled_reason = old.status.find_true_condition(ConditionType::Stalled).and_then(Condition::parse_reason);
    let are_readable = old.spec_error.is_none() && new.spec_error.is_none();
    if !are_readable || !(old.status.ready || is_creating) || stalled_reason == Some(Reason::ImmutableField) {
        return Vec::new();
    }
    let is_adopted = old.binding().is_some_and(|binding| binding.origin == Origin::Adopted);
    let check_field = |&field: &SpecField| {
        let (before, after) = (get_effective_value(field, old)?, get_effective_value(field, new)?);
        let is_allowed = match field {
            // The operator writes `roleName`, and a manifest without it means the same role.
            SpecField::RoleName => before.is_null() || after.is_null(),
            // An adopting spec may add what it omitted. The planner compares that with the node group.
            SpecField::InstanceTypes => is_adopted && json::is_blank(&before),
            _ => false,
        };
        let uses_singular = field == SpecField::InstanceTypes && old.spec.instance_types.is_empty();
        let reported_field = if uses_singular { SpecField::InstanceType } else { field };
        (before != after && !is_allowed).then_some(FixedFieldEdit { field: reported_field, before, after })
    };
    SpecField::VARIANTS.iter().filter(|field| field.impact().is_fixed_at_creation()).filter_map(check_field).collect()
}

/// The value of `field` in a form that is equal for equivalent specs, or `None` if another check covers the field.
fn get_effective_value(field: SpecField, pool: &Pool) -> Option<Value> {
    let spec = &pool.spec;
    let to_set = |items: &[String]| json!(items.iter().collect::<BTreeSet<_>>());
    let is_bound = pool.binding().is_some();
    Some(match field {
        // `check_against_binding` covers these.
        SpecField::AwsLaunchTemplate | SpecField::EksNodegroupName if is_bound => return None,
        SpecField::AwsLaunchTemplateId | SpecField::EksClusterName | SpecField::Region => return None,
        // These are part of `InstanceTypes`, `CapacityType` or `RemoteAccess`.
        SpecField::InstanceType
        | SpecField::AwsLaunchTemplateMarketType
        | SpecField::AwsLaunchTemplateSpotMarketOptions
        | SpecField::RemoteAccessSshKeyName
        | SpecField::RemoteAccessSourceSecurityGroups
        | SpecField::RemoteAccessPublic => return None,
        // Only the planner can determine whether the pool owns the role.
        SpecField::RolePath => return None,
        // `check_pool` rejects every value.
        SpecField::AwsLaunchTemplateIamInstanceProfile => return None,
        SpecField::AwsLaunchTemplate => json!(describe_spec_template(spec)),
        SpecField::EksNodegroupName => json!(pool.nodegroup_name()),
        SpecField::InstanceTypes => to_set(&spec.all_instance_types()),
        SpecField::SubnetIds => to_set(&spec.subnet_ids),
        SpecField::AvailabilityZones => to_set(&spec.availability_zones),
        SpecField::CapacityType => json!(spec.effective_capacity_type()),
        SpecField::AmiType => {
            // Setting the AMI type that is already in use is not a change.
            let running = pool.status.nodegroup.as_ref().and_then(|group| group.ami_type.as_ref()?.parse().ok());
            json!(spec.ami_type.and_then(AmiType::unless_capa_default).filter(|ami_type| Some(*ami_type) != running))
        }
        // `remoteAccess: {}` enables SSH, so it differs from an absent field.
        SpecField::RemoteAccess => json!(spec.remote_access.as_ref().map(json::to_canonical_json)),
        SpecField::AwsLaunchTemplateName if spec.byo_template_id().is_some() => Value::Null,
        _ => json::get_path(&json::to_canonical_json(spec), field.relative_path()).clone(),
    })
}
