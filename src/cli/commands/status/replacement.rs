//! The parts of `ekspool status` that concern a replacement, or the drain before a deletion.

use crate::{
    api::replacement::{BlockingPodStatus, ReplacementPhase, ReplacementStatus},
    util::text::format_count,
};

/// The number of Ready or drained nodes, and the total that the phase requires.
pub fn get_phase_progress(status: &ReplacementStatus) -> Option<(i32, i32)> {
    match status.phase {
        ReplacementPhase::Provisioning => Some((status.ready_nodes.unwrap_or_default(), status.new_nodes?)),
        ReplacementPhase::Draining => Some((status.drained_nodes.unwrap_or_default(), status.old_nodes?)),
        _ => None,
    }
}

pub fn format_replacement(status: &ReplacementStatus) -> String {
    let mut parts = vec![match &status.to {
        Some(to) => format!("{}, node group {} -> {to}", status.phase, status.from),
        None => format!("{}, node group {} before its deletion", status.phase, status.from),
    }];
    let is_provisioning = status.phase == ReplacementPhase::Provisioning;
    if let Some((completed, total)) = get_phase_progress(status) {
        let state = if is_provisioning { "Ready" } else { "drained" };
        parts.push(format!("{completed} of {} {state}", format_count(total, "node")));
    }
    parts.extend(status.evicted_pods.map(|count| format!("{} evicted", format_count(count, "pod"))));
    parts.join(", ")
}

pub fn format_blocking_pod(BlockingPodStatus { pod, budget, reason }: &BlockingPodStatus) -> String {
    match budget {
        Some(budget) => format!("{pod} (PodDisruptionBudget {budget}): {reason}"),
        None => format!("{pod}: {reason}"),
    }
}
