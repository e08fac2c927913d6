//! How a drain treats each pod.

use super::owners::{get_fixed_node_name, get_replicas, get_workload_name};
use crate::model::{
    cluster_snapshot::{ClusterSnapshot, DrainDirective, Node, Pod, PodPhase},
    drain::NodeDrainRecord,
    workload::ProviderIds,
};
use jiff::{SignedDuration, Timestamp};
use std::collections::{HashMap, HashSet};

/// The scheduler may bind a pod for this long after the cordon, from its cached copy of the Node.
pub const LATE_POD_DELAY: SignedDuration = SignedDuration::from_secs(5);
/// A pod that still exists this long after its grace period is not waited for.
const STUCK_POD_DELAY: SignedDuration = SignedDuration::from_mins(1);
/// The priority of `system-cluster-critical`.
const CRITICAL_PRIORITY: i32 = 2_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PodClass {
    /// Neither evicted nor waited for.
    Skipped,
    Terminating,
    Evictable,
    /// Waited for until the Node's timeout and then evicted, because an eviction counts towards a Job's `backoffLimit`.
    RunsToCompletion,
    /// It has no controller, so an eviction loses it. Only `force` removes it.
    Bare,
    /// This label or annotation forbids its eviction. Only `force` removes it.
    Protected(&'static str),
}

/// The order of evictions on one Node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum EvictionOrder {
    Ordinary,
    Critical,
    /// Its successor can be bound to a cordoned Node.
    MayReturn,
}

pub fn get_eviction_order(snapshot: &ClusterSnapshot, pod: &Pod) -> EvictionOrder {
    if pod.template.constraints.tolerates_cordon() || get_fixed_node_name(snapshot, pod).is_some() {
        EvictionOrder::MayReturn
    } else if pod.template.priority >= CRITICAL_PRIORITY {
        EvictionOrder::Critical
    } else {
        EvictionOrder::Ordinary
    }
}

pub fn is_stuck_terminating(pod: &Pod, now: Timestamp) -> bool {
    pod.deletion_timestamp.is_some_and(|deadline| now.duration_since(deadline) >= STUCK_POD_DELAY)
}

pub fn is_daemon_set_pod(pod: &Pod) -> bool {
    let controller = pod.template.controller.as_ref();
    controller.is_some_and(|controller| controller.kind.split('.').next() == Some("DaemonSet"))
}

/// The class that follows from the pod alone.
pub fn classify_pod(pod: &Pod, now: Timestamp) -> PodClass {
    let template = &pod.template;
    if pod.phase == PodPhase::Finished || is_daemon_set_pod(pod) || is_stuck_terminating(pod, now) {
        return PodClass::Skipped;
    }
    match template.drain_directive {
        Some(DrainDirective::Skip) => PodClass::Skipped,
        _ if pod.deletion_timestamp.is_some() => PodClass::Terminating,
        Some(DrainDirective::Wait(directive)) => PodClass::Protected(directive),
        None if template.controller.is_none() => PodClass::Bare,
        None if template.runs_to_completion => PodClass::RunsToCompletion,
        None => PodClass::Evictable,
    }
}

/// What the Nodes' records say about the evictions so far.
pub struct EvictionHistory<'a> {
    snapshot: &'a ClusterSnapshot,
    /// Ready pods before the drain, by workload.
    pub baselines: HashMap<&'a str, i32>,
    /// The workloads that have had a pod evicted.
    pub moved_workloads: HashSet<&'a str>,
    /// By Node name.
    pub evicted_counts: HashMap<&'a str, usize>,
}

impl<'a> EvictionHistory<'a> {
    pub fn read(snapshot: &'a ClusterSnapshot, ids: &'a ProviderIds) -> Self {
        let live_pods = snapshot.pods.values().filter(|pod| pod.deletion_timestamp.is_none());
        let live_uids: HashSet<&str> = live_pods.map(|pod| pod.uid.as_str()).collect();
        let (baselines, moved_workloads, evicted_counts) = Default::default();
        let mut history = Self { snapshot, baselines, moved_workloads, evicted_counts };
        for node in snapshot.select_nodes(ids) {
            for (workload, record) in node.record.iter().flat_map(|record| &record.workloads) {
                let baseline = history.baselines.entry(workload).or_default();
                *baseline = record.ready_before.max(*baseline);
                let evicted_count = record.pods.iter().filter(|uid| !live_uids.contains(uid.as_str())).count();
                if evicted_count > 0 {
                    history.moved_workloads.insert(workload);
                    *history.evicted_counts.entry(&node.name).or_default() += evicted_count;
                }
            }
        }
        history
    }

    /// Like [`classify_pod`], but skips the successor of an evicted pod that came back to a cordoned Node. It would come
    /// back after every eviction.
    pub fn classify_pod(&self, pod: &Pod, workload: &str, node: &Node, now: Timestamp) -> PodClass {
        let class = classify_pod(pod, now);
        let has_returned = |record: &NodeDrainRecord| {
            // The pod template of an unwatched kind is not known, so only the creation time shows that it sets `nodeName`.
            let is_bound_by_controller = || {
                record.workloads.contains_key(workload)
                    && get_replicas(self.snapshot, workload).is_none()
                    && pod.created_at.duration_since(record.cordoned_at) > LATE_POD_DELAY
            };
            let bypasses_cordon =
                get_eviction_order(self.snapshot, pod) == EvictionOrder::MayReturn || is_bound_by_controller();
            bypasses_cordon && self.moved_workloads.contains(workload) && !is_pod_recorded(node, workload, pod)
        };
        if class == PodClass::Evictable && node.is_cordoned && node.record.as_ref().is_some_and(has_returned) {
            PodClass::Skipped
        } else {
            class
        }
    }
}

pub fn is_pod_recorded(node: &Node, workload: &str, pod: &Pod) -> bool {
    let workload_record = node.record.as_ref().and_then(|record| record.workloads.get(workload));
    workload_record.is_some_and(|record| record.pods.contains(&pod.uid))
}

/// The pods that a drain of the Nodes `ids` evicts or waits for, as `<namespace>/<name>`.
pub fn list_remaining_pods(snapshot: &ClusterSnapshot, ids: &ProviderIds, now: Timestamp) -> Vec<String> {
    let history = EvictionHistory::read(snapshot, ids);
    let is_remaining = |pod: &&Pod| {
        let node = pod.node_name.as_ref().and_then(|name| snapshot.nodes.get(name));
        node.is_some_and(|node| {
            ids.contains(&node.provider_id)
                && history.classify_pod(pod, &get_workload_name(snapshot, pod), node, now) != PodClass::Skipped
        })
    };
    snapshot.pods.values().filter(is_remaining).map(|pod| pod.key.to_string()).collect()
}
