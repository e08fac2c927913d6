//! What a replacement, a rollback and a deletion share when they drain nodes.

use super::workload;
use crate::{
    api::diagnostic::Reason,
    model::{
        observed::PlanResult,
        workload::{BlockingPod, DrainProgress, DrainPurpose, DrainTask, ProviderIds},
    },
    plan::{input::PlanInput, report::ReportChange, sub_plan::SubPlan},
    util::text::{format_count, join_items},
};
use jiff::Timestamp;

/// The number of pods that a message names.
const MAX_NAMED_PODS: usize = 5;

/// A task that does nothing yet, with the pool's drain settings.
pub fn build_task(input: &PlanInput, purpose: DrainPurpose, started_at: Timestamp, drain: &ProviderIds) -> DrainTask {
    let settings = input.pool.replacement_settings.drain;
    DrainTask {
        purpose,
        uncordon: ProviderIds::new(),
        drain: drain.clone(),
        destination: ProviderIds::new(),
        is_paused: false,
        started_at,
        max_concurrent_nodes: settings.concurrency.compute_node_count(drain.len()),
        node_timeout: settings.node_timeout,
        pod_ready_timeout: settings.pod_ready_timeout,
        force: settings.force,
    }
}

/// Keeps `task` running until the next reconcile, and reports its progress.
pub fn run_task(plan: &mut SubPlan, input: &PlanInput, task: DrainTask) -> PlanResult<DrainProgress> {
    if task.drain.is_empty() && task.uncordon.is_empty() {
        return Ok(DrainProgress { is_drained: true, is_uncordoned: true, ..DrainProgress::default() });
    }
    let progress = workload::read_drain_progress(input, &task)?;
    if progress.is_timed_out && !progress.is_drained {
        let pods = progress.blocking_pods.iter().take(MAX_NAMED_PODS).map(describe_blocking_pod);
        plan.add_diagnostic(Reason::DrainBlocked.with_message(format!(
            "the drain has been blocked for {:#} by {}; remove the cause, or set spec.rollout.force to delete the pods",
            task.node_timeout,
            join_items(pods, ", ")
        )));
    }
    plan.change_report(ReportChange::DrainTask(Box::new(task), Box::new(progress.clone())));
    Ok(progress.clone())
}

fn describe_blocking_pod(blocking: &BlockingPod) -> String {
    match &blocking.budget {
        Some(budget) => format!("pod {} (PodDisruptionBudget {budget})", blocking.pod),
        None => format!("pod {} ({})", blocking.pod, blocking.reason),
    }
}

/// The last check before a node group is deleted. It does not trust the watch.
pub fn require_no_remaining_pods(input: &PlanInput, ids: &ProviderIds, reason: Reason) -> PlanResult {
    if ids.is_empty() {
        return Ok(());
    }
    let pods = workload::list_remaining_pods(input, ids)?;
    if pods.is_empty() {
        return Ok(());
    }
    let names = join_items(pods.iter().take(MAX_NAMED_PODS), ", ");
    Err(reason.with_message(format!("waiting for {} to leave: {names}", format_count(pods.len(), "pod"))).into())
}
