//! What changes in place: sizes, labels, taints, and the update, repair and warm pool settings.

use super::{attempts, target::UpdateTarget};
use crate::{
    api::{
        diagnostic::{Diagnostic, Reason},
        warm_pool::WarmPoolConfig,
    },
    model::{
        desired::{DesiredNodegroup, DesiredScaling, DesiredSize},
        mutation::{AwsMutation, ConfigUpdateRequest, FieldChange},
        nodegroup::{MutableConfig, Nodegroup, ScalingConfig},
        observed::PlanResult,
    },
    plan::{input::PlanInput, mutation::PlannedMutation, report::ReportChange, sub_plan::SubPlan},
    util::text::join_items,
    validation::warm_pool,
};

/// UC-12: an update keeps a `maxGroupPreparedCapacity` that it omits. This value removes it.
const UNSET_PREPARED_CAPACITY: i32 = -1;

/// `projected` is `nodegroup` in the state in which its running rollout, if any, ends.
pub fn plan_config_update(
    input: &PlanInput,
    desired: &DesiredNodegroup,
    nodegroup: &Nodegroup,
    projected: &Nodegroup,
) -> SubPlan {
    SubPlan::build(|plan| {
        let actual = &projected.settings;
        let running_update = attempts::find_running_update(input, nodegroup);
        let is_busy = running_update.is_some();
        plan.diagnostics.extend(running_update);
        let updates = [&input.report.rollout, &input.report.config_update];
        let has_own_update = updates.into_iter().flatten().any(|update| update.state.is_open());
        let scaling = match compute_scaling(desired.size, Some(actual.sizes)) {
            // Someone else's update may be a rollout, which raises the sizes by an unknown amount (UV-10).
            Ok(_) if is_busy && !has_own_update => actual.sizes,
            Ok(scaling) => scaling,
            Err(invalid) => {
                plan.add_diagnostic(invalid);
                actual.sizes
            }
        };
        let warm_pool = choose_warm_pool(plan, desired, nodegroup);
        let config = MutableConfig { warm_pool, ..build_mutable_config(desired, scaling) };
        if is_busy {
            plan.change_report(ReportChange::InPlaceChanges(diff_configs(actual, &config).1));
            return Ok(());
        }
        apply_config(plan, input, nodegroup, &config)
    })
}

/// The node group keeps its warm pool if the spec does not manage it, or requests one that its AMI does not support.
fn choose_warm_pool(plan: &mut SubPlan, desired: &DesiredNodegroup, nodegroup: &Nodegroup) -> Option<WarmPoolConfig> {
    let actual = nodegroup.settings.warm_pool;
    let requested = desired.warm_pool.map_or(actual, WarmPoolConfig::normalize);
    let errors = warm_pool::check_ami_support(requested, nodegroup.known_ami_type());
    if requested == actual || errors.is_empty() {
        return requested;
    }
    plan.diagnostics.extend(errors);
    actual
}

/// Plans the update that gives `config` to a node group that has none running.
pub fn apply_config(
    plan: &mut SubPlan,
    input: &PlanInput,
    nodegroup: &Nodegroup,
    config: &MutableConfig,
) -> PlanResult {
    let (request, changes) = diff_configs(&nodegroup.settings, config);
    plan.change_report(ReportChange::InPlaceChanges(changes.clone()));
    let last = attempts::find_last_config_update(input);
    if changes.is_empty() {
        plan.report_changes.extend(attempts::close_record(last).map(ReportChange::ConfigUpdate));
        return Ok(());
    }
    // The warm pool is updated last and by itself, so that its rejection does not block scaling.
    let other_settings = MutableConfig { warm_pool: nodegroup.settings.warm_pool, ..config.clone() };
    let has_other_changes = other_settings != nodegroup.settings;
    let (request, changes) =
        if has_other_changes { diff_configs(&nodegroup.settings, &other_settings) } else { (request, changes) };
    let mut attempt =
        attempts::start_attempt(input, last, &UpdateTarget::Config(&changes)).map_err(|wait| wait.block(plan))?;
    let token_input = (&request, &nodegroup.arn, nodegroup.modified_at);
    let token = attempts::assign_client_token(input, &mut attempt, input.report.config_update.as_ref(), &token_input);
    let mutation = AwsMutation::UpdateNodegroupConfig(input.nodegroup_id(), Box::new(request));
    plan.add_mutation(input, PlannedMutation { mutation, token, changes, attempt: Some(attempt) })
}

pub fn build_mutable_config(desired: &DesiredNodegroup, scaling: ScalingConfig) -> MutableConfig {
    MutableConfig {
        sizes: scaling,
        labels: desired.labels.clone(),
        taints: desired.taints.clone(),
        update: desired.update,
        repair: desired.repair.clone(),
        warm_pool: desired.warm_pool.and_then(WarmPoolConfig::normalize),
    }
}

/// An autoscaler's size is clamped to the bounds, which EKS does not do (UC-3). An unset bound grows to fit the size.
pub fn compute_scaling(desired: DesiredScaling, current: Option<ScalingConfig>) -> Result<ScalingConfig, Diagnostic> {
    let requested_size = match desired.desired {
        DesiredSize::Fixed(size) => size,
        DesiredSize::Autoscaled { initial } => current.map_or(initial, |current| current.desired),
    };
    let size = requested_size.max(desired.min.unwrap_or(0)).min(desired.max.unwrap_or(i32::MAX));
    if size != requested_size && matches!(desired.desired, DesiredSize::Fixed(_)) {
        let (field, relation) = if size > requested_size { ("minSize", "below") } else { ("maxSize", "above") };
        let message =
            format!("{requested_size} replicas are {relation} spec.scaling.{field}, {size}: change one of the two");
        return Err(Reason::SizeInvalid.with_message(message));
    }
    let current = current.unwrap_or(ScalingConfig { min: size, max: size, desired: size });
    Ok(ScalingConfig {
        min: desired.min.unwrap_or(current.min.min(size)),
        max: desired.max.unwrap_or(current.max.max(size).max(1)),
        desired: size,
    })
}

fn diff_configs(actual: &MutableConfig, desired: &MutableConfig) -> (ConfigUpdateRequest, Vec<FieldChange>) {
    fn take_if_changed<T: PartialEq + Clone>(actual: &T, desired: &T) -> Option<T> {
        (actual != desired).then(|| desired.clone())
    }
    let (from, to) = (actual.sizes, desired.sizes);
    let set_labels = desired.labels.iter().filter(|(key, value)| actual.labels.get(*key) != Some(value));
    // A taint whose value changes is only set, since EKS may reject one that is in both lists.
    let removed_taints =
        actual.taints.iter().filter(|old| !desired.taints.iter().any(|new| new.has_same_key_and_effect(old)));
    let request = ConfigUpdateRequest {
        min: take_if_changed(&from.min, &to.min),
        max: take_if_changed(&from.max, &to.max),
        desired: take_if_changed(&from.desired, &to.desired),
        set_labels: set_labels.map(|(key, value)| (key.clone(), value.clone())).collect(),
        remove_labels: actual.labels.keys().filter(|key| !desired.labels.contains_key(*key)).cloned().collect(),
        set_taints: desired.taints.difference(&actual.taints).cloned().collect(),
        remove_taints: removed_taints.cloned().collect(),
        update: take_if_changed(&actual.update, &desired.update),
        repair: take_if_changed(&actual.repair, &desired.repair),
        warm_pool: build_warm_pool_update(actual.warm_pool, desired.warm_pool),
    };
    let changes = [
        FieldChange::between("minSize", from.min, to.min),
        FieldChange::between("maxSize", from.max, to.max),
        FieldChange::between(FieldChange::DESIRED_SIZE, from.desired, to.desired),
        FieldChange::between("taints", join_items(&actual.taints, " "), join_items(&desired.taints, " ")),
        FieldChange::between("updateConfig", &actual.update, &desired.update),
        FieldChange::between("nodeRepairConfig", &actual.repair, &desired.repair),
        FieldChange::between("warmPoolConfig", actual.warm_pool, desired.warm_pool),
    ];
    let label_changes = FieldChange::between_maps("labels", &actual.labels, &desired.labels);
    (request, changes.into_iter().flatten().chain(label_changes).collect())
}

fn build_warm_pool_update(actual: Option<WarmPoolConfig>, desired: Option<WarmPoolConfig>) -> Option<WarmPoolConfig> {
    if actual == desired {
        return None;
    }
    let mut update = desired.unwrap_or_default();
    if update.enabled && actual.is_some_and(|actual| actual.max_group_prepared_capacity.is_some()) {
        update.max_group_prepared_capacity.get_or_insert(UNSET_PREPARED_CAPACITY);
    }
    Some(update)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_clamped_extended_or_rejected() {
        let to_scaling = |(min, max, desired)| ScalingConfig { min, max, desired };
        let autoscaled = DesiredSize::Autoscaled { initial: 1 };
        for (min, max, desired, current, expected) in [
            (None, None, DesiredSize::Fixed(3), None, Some((3, 3, 3))),
            (None, None, DesiredSize::Fixed(0), None, Some((0, 1, 0))),
            (None, None, DesiredSize::Fixed(5), Some((3, 3, 3)), Some((3, 5, 5))),
            (None, Some(9), DesiredSize::Fixed(1), Some((3, 3, 3)), Some((1, 9, 1))),
            (Some(1), Some(5), DesiredSize::Fixed(6), Some((1, 5, 2)), None),
            (Some(2), Some(5), DesiredSize::Fixed(0), None, None),
            (Some(2), Some(5), autoscaled, Some((0, 5, 0)), Some((2, 5, 2))),
            (Some(0), Some(4), autoscaled, Some((0, 9, 9)), Some((0, 4, 4))),
            (Some(0), Some(20), autoscaled, Some((0, 9, 7)), Some((0, 20, 7))),
        ] {
            let actual = compute_scaling(DesiredScaling { min, max, desired }, current.map(to_scaling));
            assert_eq!(actual.ok(), expected.map(to_scaling));
        }
    }
}
