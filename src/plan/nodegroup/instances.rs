//! Reports the node group and its instances, for status and `providerIDList`.

use super::ownership;
use crate::{
    api::{
        diagnostic::{Diagnostic, Reason},
        status::{UpdateRecord, UpdateState},
    },
    model::{
        nodegroup::{Nodegroup, NodegroupState},
        observed::{PlanResult, ignore_blocked},
    },
    plan::{
        binding_change::BindingChange,
        input::PlanInput,
        report::{ObservedNodegroup, ReportChange},
        sub_plan::SubPlan,
    },
    util::text::{format_count, join_items},
};

const MAX_NAMED_INSTANCES: usize = 20;

pub fn plan_instances(input: &PlanInput, nodegroup: &Nodegroup) -> SubPlan {
    SubPlan::build(|plan| {
        report_instances(plan, input, nodegroup)?;
        report_custom_ami_age(plan, input, nodegroup)
    })
}

/// Keeps the status of a pool accurate while no mutation is allowed.
pub fn plan_observation(input: &PlanInput, nodegroup: Option<&Nodegroup>) -> SubPlan {
    match nodegroup {
        Some(nodegroup) if ownership::is_owned(input, nodegroup) => plan_instances(input, nodegroup),
        Some(nodegroup) => SubPlan::build(|plan| observe_unowned_nodegroup(plan, input, nodegroup)),
        None => plan_absence(input),
    }
}

pub fn plan_absence(input: &PlanInput) -> SubPlan {
    SubPlan::build(|plan| {
        wait_for_created_nodegroup(plan, input)?;
        report_absence(plan);
        plan.change_binding(BindingChange::RestoreChecked);
        Ok(())
    })
}

pub fn report_absence(plan: &mut SubPlan) {
    plan.change_report(ReportChange::Nodegroup(ObservedNodegroup::Absent));
    plan.change_report(ReportChange::ForeignManagementCluster(None));
}

/// A node group that EKS has just accepted may be reported as not found for a while.
pub fn wait_for_created_nodegroup(plan: &mut SubPlan, input: &PlanInput) -> PlanResult {
    let creating = input.status.nodegroup.as_ref().filter(|known| known.state.parse() == Ok(NodegroupState::Creating));
    plan.wait_for_consistency(input, creating.and_then(|known| known.created_at), Reason::Creating)
}

/// Whether status describes this very node group, and not an earlier one of the same name.
pub fn is_in_status(input: &PlanInput, nodegroup: &Nodegroup) -> bool {
    input.status.nodegroup.as_ref().is_some_and(|known| known.arn == nodegroup.arn)
}

pub fn observe_unowned_nodegroup(plan: &mut SubPlan, input: &PlanInput, nodegroup: &Nodegroup) -> PlanResult {
    if is_in_status(input, nodegroup) {
        // Only its owner changed. Cluster API would delete every Node whose ID left the list.
        return report_instances(plan, input, nodegroup);
    }
    if input.status.nodegroup.is_some() {
        plan.change_report(ReportChange::Nodegroup(ObservedNodegroup::Absent));
    }
    Ok(())
}

/// A failed read leaves the instance list as it was, so the list is never partial.
fn report_instances(plan: &mut SubPlan, input: &PlanInput, nodegroup: &Nodegroup) -> PlanResult {
    plan.change_report(ReportChange::present(nodegroup));
    if !nodegroup.state.is_in_service() {
        return Ok(());
    }
    plan.diagnostics.extend(report_health(nodegroup));
    let groups = input.require_auto_scaling_groups(nodegroup)?;
    let outdated_ids: Vec<_> = groups.iter().flat_map(|(_, group)| &group.outdated_ids).collect();
    match &input.report.rollout {
        Some(rollout) if rollout.state.is_open() => report_rollout_progress(plan, rollout, outdated_ids.len()),
        Some(rollout) if is_abandoned_on(rollout, nodegroup) => report_mixed_nodes(plan, input, rollout, &outdated_ids),
        _ => {}
    }
    let mut provider_ids: Vec<_> = groups.iter().flat_map(|(_, group)| group.provider_ids.iter().cloned()).collect();
    provider_ids.sort();
    plan.change_report(ReportChange::ProviderIds(provider_ids));
    Ok(())
}

pub fn report_health(nodegroup: &Nodegroup) -> Option<Diagnostic> {
    let message = match nodegroup.issues.as_slice() {
        _ if !nodegroup.state.is_in_service() => return None,
        [] if nodegroup.state != NodegroupState::Degraded => return None,
        [] => format!("node group {} is {}, and EKS names no health issue", nodegroup.name, nodegroup.state),
        issues => join_items(issues, "; "),
    };
    Some(Reason::Degraded.with_message(message))
}

fn report_rollout_progress(plan: &mut SubPlan, rollout: &UpdateRecord, outdated_count: usize) {
    // The count is also zero at the start of a rollout, before EKS has switched the launch template.
    if let Ok(outdated_count @ 1..) = i32::try_from(outdated_count) {
        let replaced = rollout.replaced.max(rollout.nodes.map(|node_count| (node_count - outdated_count).max(0)));
        plan.change_report(ReportChange::Rollout(UpdateRecord { replaced, ..rollout.clone() }));
    }
}

/// Whether `rollout` failed on this very node group, was then abandoned, and may have left nodes behind.
fn is_abandoned_on(rollout: &UpdateRecord, nodegroup: &Nodegroup) -> bool {
    let is_abandoned = rollout.state == UpdateState::Failed && rollout.closed.is_some();
    let is_newer_nodegroup = rollout.finished_at.is_some() && nodegroup.created_at > rollout.finished_at;
    is_abandoned && rollout.reverted.is_none() && !is_newer_nodegroup
}

/// UV-14: a failed update restores the node group's settings, but not the nodes that it replaced.
fn report_mixed_nodes(plan: &mut SubPlan, input: &PlanInput, rollout: &UpdateRecord, outdated_ids: &[&String]) {
    if outdated_ids.is_empty() {
        // An in-place update may change EKS's own launch template, after which every instance counts as outdated.
        let update = input.report.config_update.as_ref().filter(|update| update.state.is_open());
        if update.is_some_and(|update| update.started_at > rollout.finished_at) {
            plan.change_report(ReportChange::Rollout(UpdateRecord { reverted: Some(true), ..rollout.clone() }));
        }
        return;
    }
    let ellipsis = if outdated_ids.len() > MAX_NAMED_INSTANCES { ", ..." } else { "" };
    plan.add_diagnostic(Reason::MixedNodes.with_message(format!(
        "{} ({}{ellipsis}) may still run {}, from the failed rollout: run `ekspool rollout restart {}`, or drain and \
         terminate these instances",
        format_count(outdated_ids.len(), "node"),
        join_items(outdated_ids.iter().take(MAX_NAMED_INSTANCES), ", "),
        rollout.target,
        input.pool.key.name
    )));
}

/// The age of an EKS-optimized AMI is in its release, which needs no read.
fn report_custom_ami_age(plan: &mut SubPlan, input: &PlanInput, nodegroup: &Nodegroup) -> PlanResult {
    if nodegroup.has_custom_ami()
        && let Some(id) = &nodegroup.release
        && let Some(Some(image)) = ignore_blocked(input.observed.image(id.clone()))?
        && let Ok(created_at) = image.created.parse()
    {
        plan.change_report(ReportChange::CustomAmiCreatedAt(created_at));
    }
    Ok(())
}
