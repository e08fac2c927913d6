//! Orders the steps of a drain, and reports its progress.

use super::{
    batches::plan_batch,
    evictions::EvictionPlanner,
    node_state::{NodeState, find_pending_patch, plan_restore, read_node_states},
    view::{DrainInput, DrainView},
    workloads::Workloads,
};
use crate::model::{
    drain::{DrainAction, MissingPodTimes, RETRY_DELAY},
    workload::{BlockingPod, DrainProgress, DrainPurpose},
};
use std::collections::HashSet;

const MAX_BLOCKING_PODS: usize = 20;

#[derive(Debug)]
pub struct DrainPlan {
    /// Independent of each other, so they can be sent concurrently.
    pub actions: Vec<DrainAction>,
    pub progress: DrainProgress,
    /// The input of the next plan.
    pub missing_pod_times: MissingPodTimes,
}

/// Something that keeps a Node from being drained.
struct BlockingEntry {
    is_past_timeout: bool,
    entry: BlockingPod,
}

/// Uncordons first, so that the pods have somewhere to go. Then cordons every Node, so that no pod moves twice.
pub fn plan_drain(input: DrainInput) -> DrainPlan {
    let DrainInput { task, snapshot, now, .. } = input;
    let (mut patches, mut is_uncordoned) = (Vec::new(), true);
    for node in snapshot.select_nodes(&task.uncordon).filter(|node| !task.drain.contains(&node.provider_id)) {
        let is_pending = find_pending_patch(input, node).is_some();
        let patch = if is_pending { None } else { plan_restore(node) };
        is_uncordoned &= !is_pending && patch.is_none();
        patches.extend(patch);
    }

    let view = DrainView::new(input);
    let nodes = read_node_states(&view);
    let first_cordon = nodes.iter().filter_map(|state| Some(state.node.record.as_ref()?.cordoned_at)).min();
    let workload_names = nodes.iter().flat_map(|node| &node.pods).map(|pod| pod.workload.as_str());
    let workloads = Workloads::from_view(&view, workload_names, first_cordon.unwrap_or(now));
    let failure = workloads.find_failure().cloned();
    let has_failed = failure.is_some() && task.purpose == DrainPurpose::Replacement;

    let mut planner = EvictionPlanner::new(&view, &workloads);
    let mut starting = HashSet::new();
    if is_uncordoned && nodes.iter().all(NodeState::is_cordoned) && !task.is_paused && !has_failed {
        starting = plan_batch(&view, &nodes, &workloads, &mut planner);
    }
    if is_uncordoned {
        patches.extend(nodes.iter().filter_map(|node| {
            let is_starting = starting.contains(&*node.node.name);
            node.plan_patch(input, &workloads, is_starting, &planner.unrecorded_uids)
        }));
    }

    let blocking_entries = list_blocking_entries(input, &nodes, &planner);
    let undrained_count = nodes.iter().filter(|node| !node.is_drained(input)).count();
    let unavailable = workloads.by_name.iter().filter(|(_, workload)| workload.is_unavailable);
    let progress = DrainProgress {
        is_uncordoned,
        is_drained: undrained_count == 0,
        drained_nodes: to_i32(task.drain.len().saturating_sub(undrained_count)),
        evicted_pods: to_i32(view.history.evicted_counts.values().sum()),
        is_timed_out: blocking_entries.iter().any(|blocking| blocking.is_past_timeout),
        blocking_pods: select_blocking_pods(blocking_entries),
        unavailable_workloads: unavailable.map(|(name, _)| name.clone()).collect(),
        failure,
    };
    let removals = planner.removals.into_iter().map(DrainAction::RemovePod);
    let actions = patches.into_iter().map(DrainAction::PatchNode).chain(removals).collect();
    DrainPlan { actions, progress, missing_pod_times: workloads.missing_pod_times.clone() }
}

fn list_blocking_entries<'a>(
    input: DrainInput,
    nodes: &[NodeState],
    planner: &EvictionPlanner<'a>,
) -> Vec<BlockingEntry> {
    let DrainInput { task, snapshot, requests, now, .. } = input;
    let mut blocking_entries = Vec::new();
    for &(state, blocker) in &planner.blocked {
        blocking_entries.push(BlockingEntry {
            is_past_timeout: state.is_past_timeout,
            entry: planner.describe_blocker(state, blocker),
        });
    }
    for state in nodes.iter().filter(|state| state.is_past_timeout && state.pods.is_empty()) {
        for volume in &state.attached_volumes {
            let reason = format!("it is still attached to Node {}", state.node.name);
            let entry = BlockingPod { pod: format!("persistentvolume/{volume}"), budget: None, reason };
            blocking_entries.push(BlockingEntry { is_past_timeout: true, entry });
        }
    }
    let is_past_timeout = !task.is_paused && now.duration_since(task.started_at) >= task.node_timeout;
    for node in snapshot.select_nodes(&task.drain).chain(snapshot.select_nodes(&task.uncordon)) {
        // A patch that has not been retried is not needed any more.
        if let Some(tracked) = requests.node_patches.get(&node.name)
            && now.duration_since(tracked.retry_at) < RETRY_DELAY
            && let Some(reason) = tracked.error.clone()
        {
            let entry = BlockingPod { pod: format!("node/{}", node.name), budget: None, reason };
            blocking_entries.push(BlockingEntry { is_past_timeout, entry });
        }
    }
    blocking_entries
}

/// The entries that have timed out are kept in preference to the others.
fn select_blocking_pods(mut blocking_entries: Vec<BlockingEntry>) -> Vec<BlockingPod> {
    blocking_entries.sort_by(|a, b| b.is_past_timeout.cmp(&a.is_past_timeout).then_with(|| a.entry.cmp(&b.entry)));
    let mut entries: Vec<_> = blocking_entries.into_iter().map(|blocking| blocking.entry).collect();
    entries.dedup();
    entries.truncate(MAX_BLOCKING_PODS);
    entries.sort();
    entries
}

fn to_i32(count: usize) -> i32 {
    i32::try_from(count).unwrap_or(i32::MAX)
}
