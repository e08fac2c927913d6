//! Finds the pool's node groups under both of its names, so that a lost or outdated binding leaks neither.

use super::green;
use crate::{
    api::{
        binding::{BoundTemplate, NodegroupRecord, ReplacementRecord, ReplacementTarget, StoredScaling},
        replacement::ReplacementPhase,
    },
    model::{
        desired::{DesiredNodegroup, ReconcileMode},
        nodegroup::{Nodegroup, NodegroupState},
        observed::{ObservedState, PlanResult},
    },
    plan::{
        binding_change::BindingChange,
        input::PlanInput,
        launch_template::ownership::describe_running_template,
        merged_plan::MergedPlan,
        nodegroup::{attempts, immutable, ownership},
        sub_plan::SubPlan,
    },
};

/// The first steps of every plan: checks the account, tracks open updates, and finds the active node group.
pub fn read_active_nodegroup<'a>(
    plan: &mut MergedPlan,
    observed: &'a ObservedState,
) -> PlanResult<Option<&'a Nodegroup>> {
    plan.merge_prerequisite(ownership::plan_account_check(&plan.input()))?;
    // Updates are read first, so that the node group is at least as recent as their result.
    plan.merge(attempts::plan_update_tracking(&plan.input()))?;
    // The second run finds the replacement in which the node group that the first one switched to is blue.
    for _ in 0..2 {
        plan.merge_prerequisite(plan_discovery(&plan.input()))?;
    }
    Ok(observed.nodegroup(plan.input().nodegroup_id())?.as_ref())
}

/// The other name costs a call, so it is read only where the binding may be wrong or a mistake would be costly.
fn needs_discovery(input: &PlanInput, active: Option<&Nodegroup>) -> bool {
    let is_lost =
        active.is_some_and(|active| active.state == NodegroupState::Deleting) && input.pool.desired().is_some();
    let is_deleting = matches!(input.pool.mode, ReconcileMode::Delete | ReconcileMode::Release(_));
    let is_starting = input.status.replacement.is_some();
    active.is_none() || is_lost || !input.is_bound || input.binding.restored || is_deleting || is_starting
}

/// Whether `standby` is the pool's, or may become so. Another management cluster's counts too: the pool then stalls on
/// it, and does not create a second node group.
fn is_candidate(input: &PlanInput, standby: &Nodegroup) -> bool {
    let may_adopt = !input.is_bound && input.pool.desired().is_some_and(|desired| desired.adopt);
    standby.owner().is_some_and(|owner| owner == input.binding.pool || may_adopt)
}

/// Makes the only node group the active one. If both exist, resumes the replacement that the binding does not record.
fn plan_discovery(input: &PlanInput) -> SubPlan {
    SubPlan::build(|plan| {
        let active = input.observed.nodegroup(input.nodegroup_id())?.as_ref();
        if input.binding.replacement.is_some() || !needs_discovery(input, active) {
            return Ok(());
        }
        let Some(standby) = input.observed.nodegroup(input.standby_id())?.as_ref() else { return Ok(()) };
        if !is_candidate(input, standby) {
            return Ok(());
        }
        match active {
            // Its absence may only mean that a new node group is not listed yet.
            None if standby.state == NodegroupState::Deleting && input.pool.desired().is_some() => {}
            None => switch_name(plan, input, standby)?,
            Some(active) if active.owner() != standby.owner() => {}
            // Blue is the older one.
            Some(active) if standby.created_at < active.created_at => switch_name(plan, input, standby)?,
            // The ownership check and the adoption of blue come first.
            Some(active) if !ownership::is_owned(input, active) => {}
            Some(_) if !input.is_bound && input.pool.desired().is_some() => {
                plan.change_binding(BindingChange::MarkRestored);
                plan.needs_replanning = true;
            }
            Some(active) => {
                let record = rebuild_record(input, active, standby)?;
                plan.change_binding(BindingChange::Replacement(Some(Box::new(record))));
                plan.change_binding(BindingChange::MarkRestored);
            }
        }
        Ok(())
    })
}

fn switch_name(plan: &mut SubPlan, input: &PlanInput, standby: &Nodegroup) -> PlanResult {
    let template = if input.is_bound { Some(describe_running_template(input, standby)?) } else { None };
    plan.change_binding(BindingChange::SwitchName);
    if let Some(template) = template {
        plan.change_binding(BindingChange::Template(template));
        plan.change_binding(BindingChange::MarkRestored);
    }
    Ok(())
}

/// The replacement continues only if the spec asks for green and not for blue. Otherwise it is rolled back.
fn rebuild_record(input: &PlanInput, blue: &Nodegroup, green: &Nodegroup) -> PlanResult<ReplacementRecord> {
    let template = describe_running_template(input, green)?;
    let spec_digest = match input.pool.desired() {
        Some(desired) if is_green_desired(input, desired, blue, green, &template)? => {
            green::compute_spec_digest(input, &green::inherit_from_blue(input, desired, blue)?)
        }
        _ => String::new(),
    };
    let role = input.binding.role.clone().filter(|role| role == green.role_name());
    Ok(ReplacementRecord {
        phase: ReplacementPhase::Provisioning,
        started_at: input.now,
        phase_started_at: input.now,
        target: ReplacementTarget { digest: spec_digest.clone(), spec_digest, template_version: None, restart: None },
        green: NodegroupRecord { template, versions: Vec::new(), requested: None, role, arn: Some(green.arn.clone()) },
        green_size: green.settings.sizes.desired,
        blue_scaling: StoredScaling::from(blue.settings.sizes),
        // Either may have been cordoned.
        is_blue_cordoned: true,
        is_green_cordoned: true,
        is_paused: false,
        blue_deletion_requested_at: None,
        failure: None,
        promote: input.pool.promote.clone(),
        cause: None,
    })
}

fn is_green_desired(
    input: &PlanInput,
    desired: &DesiredNodegroup,
    blue: &Nodegroup,
    green: &Nodegroup,
    green_template: &BoundTemplate,
) -> PlanResult<bool> {
    let mut green_binding = input.binding.clone();
    green_binding.template = green_template.clone();
    let green_input = &PlanInput { binding: &green_binding, ..*input };
    Ok(immutable::list_requested_mismatches(green_input, desired, green)?.is_empty()
        && !immutable::list_requested_mismatches(input, desired, blue)?.is_empty())
}
