//! The order in which a pool's concerns are planned. The first mutation of any of them is the next action.

use super::{
    binding_change::BindingChange,
    deleted_pool::plan_deleted_pool,
    deletion, hand_back, iam_role,
    launch_template::{ownership as template_ownership, windows},
    lifecycle_hooks,
    merged_plan::{MergedPlan, NextAction, Plan},
    nodegroup::{adoption, attempts, config, creation, immutable, instances, ownership, restore, rollout},
    replacement::{discovery::read_active_nodegroup, progress, start},
    report::ReportChange,
    request::{PlanRequest, PlanScope},
    sequence,
    sub_plan::SubPlan,
    tags,
};
use crate::{
    api::{
        diagnostic::{Diagnostic, Severity},
        replacement::ReplacementPolicy,
    },
    model::{
        desired::{DesiredNodegroup, ReconcileMode},
        nodegroup::{Nodegroup, NodegroupState},
        observed::{ObservedState, PlanError, PlanResult, Query},
    },
};
use jiff::Timestamp;

/// Returns the plan, or the query whose result is needed to complete it.
pub fn plan_pool(request: PlanRequest, observed: &ObservedState, now: Timestamp) -> Result<Plan, Query> {
    let mut plan = MergedPlan::new(request, observed, now);
    let result = match &request.pool.mode {
        ReconcileMode::Apply(desired) => plan_live_pool(&mut plan, observed, desired),
        ReconcileMode::ObserveOnly(cause) => {
            plan.merge(SubPlan::build(|_| Err(cause.clone().into()))).and_then(|()| observe_pool(&mut plan, observed))
        }
        ReconcileMode::Delete => plan_deleted_pool(&mut plan, observed, None),
        ReconcileMode::Release(cause) => plan_deleted_pool(&mut plan, observed, Some(cause)),
    };
    let is_live = matches!(request.pool.mode, ReconcileMode::Apply(_) | ReconcileMode::ObserveOnly(_));
    let result = if is_live && !matches!(result, Err(PlanError::MissingData(_))) {
        plan.merge(sequence::plan_membership(&plan.input())).and(result)
    } else {
        result
    };
    match result {
        Ok(final_action) => Ok(plan.finish(final_action)),
        Err(error) => match plan.continue_if_blocked(Err(error)) {
            Err(PlanError::MissingData(query))
                if request.scope == PlanScope::Everything || !plan.input().has_mutation =>
            {
                Err(query)
            }
            _ => Ok(plan.finish(NextAction::Idle)),
        },
    }
}

fn observe_pool(plan: &mut MergedPlan, observed: &ObservedState) -> PlanResult<NextAction> {
    let nodegroup = read_active_nodegroup(plan, observed)?;
    plan.merge_prerequisite(ownership::plan_capa_wait(&plan.input(), nodegroup))?;
    if plan.input().binding.replacement.is_some() {
        progress::read_pair(plan, observed)?;
    } else {
        plan.merge(instances::plan_observation(&plan.input(), nodegroup))?;
    }
    Ok(NextAction::Idle)
}

fn plan_live_pool(
    plan: &mut MergedPlan,
    observed: &ObservedState,
    desired: &DesiredNodegroup,
) -> PlanResult<NextAction> {
    let nodegroup = read_active_nodegroup(plan, observed)?;
    plan.merge_prerequisite(ownership::plan_capa_wait(&plan.input(), nodegroup))?;
    plan.merge(SubPlan::build(|sub_plan| sub_plan.require_no_errors(desired.warnings.clone())))?;
    let mut version_plan = SubPlan::default();
    let followed = sequence::follow_control_plane(&mut version_plan, &plan.input(), desired, nodegroup)?;
    plan.merge(version_plan)?;
    let desired = followed.as_ref().unwrap_or(desired);
    let replacement = plan.input().binding.replacement.clone();
    if replacement.is_none() {
        plan.merge(SubPlan::from_report_change(ReportChange::Replacement(None)))?;
    }
    let result = match (replacement, nodegroup) {
        (Some(record), _) => progress::plan_replacement(plan, observed, desired, &record),
        (None, Some(nodegroup)) => plan_existing_nodegroup(plan, desired, nodegroup),
        (None, None) => plan_absent_nodegroup(plan, desired),
    };
    plan.continue_if_blocked(result)?;
    if desired.hand_back.is_none() {
        return Ok(NextAction::Idle);
    }
    plan.merge(hand_back::plan_hand_back_check(&plan.input(), desired, nodegroup))?;
    Ok(if plan.input().report.is_up_to_date() { NextAction::HandBack } else { NextAction::Idle })
}

fn plan_absent_nodegroup(plan: &mut MergedPlan, desired: &DesiredNodegroup) -> PlanResult {
    plan.merge_prerequisite(instances::plan_absence(&plan.input()))?;
    if desired.hand_back.is_some() {
        return Ok(());
    }
    plan.merge_prerequisite(adoption::plan_empty_takeover(&plan.input()))?;
    plan.merge_prerequisite(template_ownership::plan_template_rebinding(&plan.input(), desired))?;
    plan.merge_prerequisite(template_ownership::plan_template_name(&plan.input(), desired))?;
    plan.merge_prerequisite(creation::plan_creation(&plan.input(), desired))
}

fn plan_existing_nodegroup(plan: &mut MergedPlan, desired: &DesiredNodegroup, nodegroup: &Nodegroup) -> PlanResult {
    plan.merge_prerequisite(ownership::plan_ownership_check(&plan.input(), desired, nodegroup))?;
    let is_adopting = !plan.input().is_bound || !ownership::is_owned(&plan.input(), nodegroup);
    plan.merge_prerequisite(adoption::plan_adoption(&plan.input(), desired, nodegroup))?;
    plan.merge_prerequisite(restore::plan_restored_template(&plan.input(), nodegroup))?;
    let (immutable_plan, mismatch) = immutable::plan_immutable_check(&plan.input(), desired, nodegroup);
    plan.merge_prerequisite(immutable_plan)?;
    if is_adopting && let Some(mismatch) = mismatch {
        return Err(mismatch.into());
    }
    plan.merge(SubPlan::from_report_change(ReportChange::present(nodegroup)))?;
    plan.merge_prerequisite(ownership::plan_claim(&plan.input(), nodegroup))?;
    plan.merge_prerequisite(deletion::plan_failed_deletion(&plan.input(), nodegroup))?;
    plan.merge(creation::plan_creation_warnings(&plan.input(), desired, nodegroup))?;
    match nodegroup.state {
        NodegroupState::Creating | NodegroupState::Deleting => {
            return Err(attempts::report_transition(nodegroup).into());
        }
        NodegroupState::CreateFailed => {
            return plan.merge_prerequisite(creation::plan_failed_creation(&plan.input(), desired, nodegroup));
        }
        NodegroupState::DeleteFailed => return Ok(()),
        _ => {}
    }

    // EKS cannot stop a rollout, so the remaining work is measured from the state in which that ends.
    let projected = plan.input().report.running_rollout().map(|rollout| nodegroup.project_after_rollout(rollout));
    let projected = projected.as_ref().unwrap_or(nodegroup);
    let blue_config = start::find_blue_config(&plan.input(), desired, projected)?;
    let config = blue_config.as_ref().unwrap_or(desired);
    let config_plan = config::plan_config_update(&plan.input(), config, nodegroup, projected);
    let config_wait = match &config_plan.error {
        Some(PlanError::Blocked(cause)) if cause.severity() == Severity::Waiting => Some(cause.clone()),
        _ => None,
    };
    plan.merge(config_plan)?;
    plan.merge(tags::plan_nodegroup_tags(&plan.input(), desired, nodegroup))?;
    let rollout_result = plan_node_changes(plan, desired, projected, mismatch, config_wait);
    plan.continue_if_blocked(rollout_result)?;
    plan.merge(tags::plan_auto_scaling_group_tags(&plan.input(), desired, nodegroup))?;
    plan.merge(lifecycle_hooks::plan_lifecycle_hooks(&plan.input(), desired, nodegroup))?;
    plan.merge(iam_role::plan_role(&plan.input(), desired, nodegroup))?;
    plan.merge(windows::plan_ami_warnings(&plan.input(), nodegroup))?;
    plan.merge(instances::plan_instances(&plan.input(), nodegroup))?;
    plan.merge(tags::plan_tag_key_cleanup(&plan.input(), desired))
}

/// What replaces nodes: a rollout of the node group, or its replacement.
fn plan_node_changes(
    plan: &mut MergedPlan,
    desired: &DesiredNodegroup,
    nodegroup: &Nodegroup,
    mismatch: Option<Diagnostic>,
    config_wait: Option<Diagnostic>,
) -> PlanResult {
    if plan.input().pool.replacement_settings.policy == ReplacementPolicy::Never
        && let Some(mismatch) = mismatch
    {
        return Err(mismatch.into());
    }
    plan.merge_prerequisite(restore::plan_restore(&plan.input(), desired, nodegroup))?;
    let changes = start::find_replacement_changes(&plan.input(), desired, nodegroup)?;
    if !changes.is_empty() {
        return plan.merge_prerequisite(start::plan_start(&plan.input(), desired, nodegroup, changes, config_wait));
    }
    plan.merge_prerequisite(restore::plan_restore_completion(&plan.input(), nodegroup))?;
    let rollout_plan = rollout::plan_rollout(&plan.input(), desired, nodegroup, config_wait);
    plan.merge_prerequisite(rollout_plan)?;
    // The spec no longer asks for the replacement that failed.
    plan.merge(SubPlan { binding_changes: vec![BindingChange::FailedReplacement(None)], ..SubPlan::default() })
}
