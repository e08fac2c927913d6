//! Chooses the Nodes that are drained at the same time.
//!
//! The batch is a sliding window: a Node leaves it when its pods have terminated, and the next one joins at once. The
//! budgets limit the throughput, so the next Node is the one that uses most of what they allow.

use super::{
    evictions::{Decision, EvictionPlanner, Reservations},
    node_state::{NodeState, PodState},
    view::DrainView,
    workloads::Workloads,
};
use crate::model::workload::DrainPurpose;
use std::{cmp::Reverse, collections::HashSet};

/// Plans the evictions of the started Nodes, and returns the names of the Nodes to start.
pub fn plan_batch<'a>(
    view: &DrainView,
    nodes: &'a [NodeState<'a>],
    workloads: &Workloads,
    planner: &mut EvictionPlanner<'a>,
) -> HashSet<&'a str> {
    let (mut started, mut waiting): (Vec<_>, Vec<_>) = nodes.iter().partition(|node| node.is_started);
    // The Node that is closest to empty goes first, because it makes room for the next one.
    started.sort_by_key(|node| node.pods.len());
    for node in &started {
        planner.plan_node(node);
    }
    plan_unready_pods(view, &waiting, planner);

    let mut active_count = started.iter().filter(|node| node.is_active()).count();
    let limit = get_concurrency_limit(view, &started, workloads);
    let mut starting = HashSet::new();
    waiting.retain(|node| node.pending_patch.is_none());
    while active_count < limit {
        let ranks = waiting.iter().map(|node| rank_node(node, planner)).enumerate();
        let Some((index, rank)) = ranks.min_by_key(|(_, rank)| Reverse(*rank)) else { break };
        // A blocked Node would only occupy the window while a recovering workload is about to unblock a better one.
        let is_blocked = rank.evictable_count == 0 && rank.blocked_count.0 > 0;
        if is_blocked && active_count > 0 && workloads.is_any_recovering() {
            break;
        }
        let node = waiting.remove(index);
        planner.plan_node(node);
        starting.insert(&*node.node.name);
        active_count += 1;
    }
    starting
}

/// The first batch is one Node. It ends when the pods that left that Node are Ready elsewhere.
fn get_concurrency_limit(view: &DrainView, started: &[&NodeState], workloads: &Workloads) -> usize {
    let mut with_evictions = started.iter().filter(|node| view.history.evicted_counts.contains_key(&*node.node.name));
    let limit = view.input.task.max_concurrent_nodes.max(1);
    match (with_evictions.next(), with_evictions.next()) {
        (None, _) => 1,
        (Some(first), None) if first.is_active() || workloads.is_any_recovering() => 0,
        _ => limit,
    }
}

/// An unready pod outside the batch can exhaust the budget that a pod inside it waits for. Evicting it disrupts nothing.
/// A rollback evicts all unready pods at once, because they are what it repairs.
fn plan_unready_pods<'a>(view: &DrainView, waiting: &[&'a NodeState<'a>], planner: &mut EvictionPlanner<'a>) {
    let blocked: Vec<&PodState> =
        planner.blocked.iter().map(|(state, _)| *state).filter(|state| !state.is_awaited()).collect();
    let blocks_batch = |state: &PodState| {
        blocked.iter().any(|other| {
            let shares_budget = state.budgets.first().zip(other.budgets.first()).is_some_and(|(a, b)| a.key == b.key);
            shares_budget || other.workload == state.workload
        })
    };
    for node in waiting {
        for state in node.pods.iter().filter(|state| !state.pod.is_ready) {
            if view.input.task.purpose == DrainPurpose::Rollback || (!state.is_awaited() && blocks_batch(state)) {
                planner.plan_pod(node, state);
            }
        }
    }
}

/// Compared field by field. The greatest is started first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct NodeRank {
    has_evictable_pod: bool,
    blocked_count: Reverse<usize>,
    evictable_count: usize,
}

fn rank_node<'a>(node: &'a NodeState<'a>, planner: &EvictionPlanner<'a>) -> NodeRank {
    let (mut tentative, mut evictable_count, mut blocked_count) = (Reservations::new(), 0, 0);
    for state in node.pods.iter().filter(|state| !state.is_awaited()) {
        match planner.decide_eviction(node, state, &tentative) {
            Decision::Evict { allowance, .. } => {
                evictable_count += 1;
                if let Some(key) = allowance {
                    *tentative.entry(key).or_default() += 1;
                }
            }
            Decision::Blocked(_) => blocked_count += 1,
            Decision::Wait => {}
        }
    }
    NodeRank { has_evictable_pod: evictable_count > 0, blocked_count: Reverse(blocked_count), evictable_count }
}
