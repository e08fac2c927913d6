//! Orders the sub-plans of a replacement that is in progress.

use super::{
    config,
    pair::{self, Member, Pair},
    phases, rollback,
};
use crate::{
    api::{binding::ReplacementRecord, diagnostic::Reason, replacement::ReplacementPhase},
    model::{
        desired::DesiredNodegroup,
        nodegroup::Nodegroup,
        observed::{ObservedState, PlanResult},
    },
    plan::{
        binding_change::BindingChange,
        iam_role,
        launch_template::ownership::plan_template_deletion,
        lifecycle_hooks,
        merged_plan::{MergedPlan, Side},
        nodegroup::{config::plan_config_update, ownership},
        report::ReportChange,
        sub_plan::SubPlan,
        tags,
    },
};

/// Reads and reports both node groups. One that the pool does not own counts as absent.
pub fn read_pair<'a>(plan: &mut MergedPlan, observed: &'a ObservedState) -> PlanResult<Pair<'a>> {
    let input = &plan.input();
    let read_member = |id| {
        let nodegroup = observed.nodegroup(id)?.as_ref();
        // A node group that moved to another management cluster is still listed, since its Nodes still exist.
        Member::read(input, nodegroup.filter(|nodegroup| ownership::is_tagged_for_pool(input, nodegroup)))
    };
    let pair = Pair { blue: read_member(input.nodegroup_id())?, green: read_member(input.standby_id())? };
    plan.merge_prerequisite(pair::plan_report(&pair))?;
    Ok(pair)
}

pub fn plan_replacement(
    plan: &mut MergedPlan,
    observed: &ObservedState,
    desired: &DesiredNodegroup,
    record: &ReplacementRecord,
) -> PlanResult {
    let pair = read_pair(plan, observed)?;
    let status = pair::build_status(&plan.input(), record, &pair);
    plan.merge(SubPlan::from_report_change(ReportChange::Replacement(Some(status))))?;
    for (side, member) in [(Side::Blue, &pair.blue), (Side::Green, &pair.green)] {
        if let Some(nodegroup) = member.nodegroup {
            plan.with_side(side, |plan| claim_nodegroup(plan, nodegroup))?;
        }
    }
    plan.merge_prerequisite(phases::plan_transition(&plan.input(), desired, &pair))?;
    if plan.needs_replanning() {
        return Ok(());
    }
    match record.phase {
        ReplacementPhase::RollingBack => plan_rollback(plan, desired, record, &pair),
        ReplacementPhase::Deleting => plan_completion(plan, desired, record, &pair),
        _ => plan_migration(plan, desired, record, &pair),
    }
}

fn claim_nodegroup(plan: &mut MergedPlan, nodegroup: &Nodegroup) -> PlanResult {
    plan.merge_prerequisite(ownership::plan_management_cluster_check(&plan.input(), nodegroup))?;
    plan.merge_prerequisite(ownership::plan_claim(&plan.input(), nodegroup))
}

/// Sizes, labels, taints and tags. Returns whether the node group has no update left to run.
fn plan_member(plan: &mut MergedPlan, side: Side, desired: &DesiredNodegroup, member: &Member) -> PlanResult<bool> {
    let Some(nodegroup) = member.in_service() else { return Ok(false) };
    plan.with_side(side, |plan| {
        let config_plan = plan_config_update(&plan.input(), desired, nodegroup, nodegroup);
        let is_converged = config_plan.is_idle();
        plan.merge(config_plan)?;
        plan.merge(tags::plan_nodegroup_tags(&plan.input(), desired, nodegroup))?;
        Ok(is_converged)
    })
}

/// The concerns of the node group that is to remain, which do not affect the replacement's progress.
fn plan_survivor(plan: &mut MergedPlan, side: Side, desired: &DesiredNodegroup, member: &Member) -> PlanResult {
    let Some(nodegroup) = member.in_service() else { return Ok(()) };
    plan.with_side(side, |plan| {
        plan.merge(tags::plan_auto_scaling_group_tags(&plan.input(), desired, nodegroup))?;
        plan.merge(lifecycle_hooks::plan_lifecycle_hooks(&plan.input(), desired, nodegroup))
    })
}

/// `Provisioning`, `Draining` and `Soaking`.
fn plan_migration(
    plan: &mut MergedPlan,
    desired: &DesiredNodegroup,
    record: &ReplacementRecord,
    pair: &Pair,
) -> PlanResult {
    let Some(blue) = pair.blue.nodegroup else { return Ok(()) };
    let is_provisioning = record.phase == ReplacementPhase::Provisioning;
    let green_desired = config::protect_green(desired, record);
    plan_member(plan, Side::Green, &green_desired, &pair.green)?;
    let blue_desired =
        if is_provisioning { config::keep_sizes(desired, blue) } else { config::pin_blue(desired, record, blue) };
    plan_member(plan, Side::Blue, &blue_desired, &pair.blue)?;
    plan_survivor(plan, Side::Green, desired, &pair.green)?;
    if is_provisioning && pair.green.nodegroup.is_none() {
        let blue_input = plan.input();
        let prepared = phases::prepare_green(&blue_input, desired, blue)?;
        return plan.with_side(Side::Green, |plan| {
            plan.merge_prerequisite(phases::plan_green_creation(&plan.input(), record, prepared, blue))
        });
    }
    plan.merge_prerequisite(phases::plan_phase(&plan.input(), record, pair))
}

fn plan_completion(
    plan: &mut MergedPlan,
    desired: &DesiredNodegroup,
    record: &ReplacementRecord,
    pair: &Pair,
) -> PlanResult {
    let is_converged = plan_member(plan, Side::Green, &config::restore_bounds(desired, record), &pair.green)?;
    plan_survivor(plan, Side::Green, desired, &pair.green)?;
    plan.merge_prerequisite(phases::plan_blue_deletion(&plan.input(), record, pair))?;
    plan_cleanup(plan, Side::Blue)?;
    if !plan.input().has_mutation && (is_converged || pair.green.in_service().is_none()) {
        plan.merge(SubPlan::from_final_change(BindingChange::CompleteReplacement))?;
    }
    Ok(())
}

fn plan_rollback(
    plan: &mut MergedPlan,
    desired: &DesiredNodegroup,
    record: &ReplacementRecord,
    pair: &Pair,
) -> PlanResult {
    let mut blue_desired = config::restore_bounds(desired, record);
    if let Some(blue) = pair.blue.nodegroup {
        blue_desired = config::prevent_scale_in(&blue_desired, blue);
    }
    let is_blue_restored = plan_member(plan, Side::Blue, &blue_desired, &pair.blue)?;
    plan_survivor(plan, Side::Blue, desired, &pair.blue)?;
    plan.with_side(Side::Green, |plan| {
        plan.merge_prerequisite(rollback::plan_green_removal(&plan.input(), record, pair, is_blue_restored))
    })?;
    plan_cleanup(plan, Side::Green)?;
    if plan.input().has_mutation {
        return Ok(());
    }
    if !is_blue_restored && pair.blue.in_service().is_some() {
        return Err(Reason::RollingBack.with_message("restoring the sizes and taints of the old node group").into());
    }
    plan.merge(SubPlan::from_final_change(BindingChange::AbandonReplacement))
}

/// Deletes the launch template and the role of a deleted node group, unless the other node group shares them.
pub fn plan_cleanup(plan: &mut MergedPlan, side: Side) -> PlanResult {
    plan.with_side(side, |plan| {
        let binding = plan.input().binding;
        let Some(other) = binding.replacement.as_ref().map(|record| &record.green) else { return Ok(()) };
        let shares_template = binding.template.id().is_some() && binding.template.id() == other.template.id();
        let shares_role = binding.role == other.role;
        if !shares_template {
            plan.merge_prerequisite(plan_template_deletion(&plan.input(), None))?;
        }
        if !shares_role {
            plan.merge_prerequisite(iam_role::plan_role_deletion(&plan.input()))?;
        }
        Ok(())
    })
}
