//! The pool planner's queries about a workload cluster, and their results.

use crate::api::diagnostic::Diagnostic;
use jiff::{SignedDuration, Timestamp};
use std::collections::{BTreeMap, BTreeSet};

/// Nodes are identified by `providerID`, since a label can name another node group.
pub type ProviderIds = BTreeSet<String>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum WorkloadQuery {
    /// Whether the cluster answers and grants every permission that a drain needs. Always sends a request.
    Access,
    Nodes(ProviderIds),
    Placement(PlacementRequest),
    /// The progress of this task, whether or not it is running.
    Drain(DrainTask),
    /// The evictable pods on these Nodes, listed without the cache.
    RemainingPods(ProviderIds),
}

#[derive(Clone, Debug, PartialEq)]
pub enum WorkloadResult {
    Access,
    Nodes(NodeSummary),
    /// Errors have the reason `PlacementFailed`. Warnings say what was not evaluated.
    Placement(Vec<Diagnostic>),
    Drain(DrainProgress),
    /// Each as `<namespace>/<name>`.
    RemainingPods(Vec<String>),
}

/// The cluster denied access or did not answer. No result is ever served from a cache whose watch is broken.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum WorkloadError {
    #[error("{0}")]
    Denied(String),
    #[error("{0}")]
    Unreachable(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeSummary {
    /// Nodes that are Ready and whose DaemonSet pods are Ready.
    pub ready_count: i32,
    /// Nodes that ekspool has cordoned for this pool.
    pub cordoned_count: i32,
    /// The other Nodes of the cluster that are Ready and schedulable, by `providerID` or else by name.
    pub other_schedulable: ProviderIds,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PlacementRequest {
    pub source: ProviderIds,
    pub destination: Destination,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Destination {
    /// A node group that is yet to be created.
    Predicted(PredictedNodes),
    Existing(ProviderIds),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PredictedNodes {
    pub count: i32,
    /// The labels that are known before a node boots, each with the values that it may have: the spec's labels, the node
    /// group name, capacity type, instance type, architecture, operating system and zone.
    pub labels: BTreeMap<String, BTreeSet<String>>,
    /// Keys of spec labels that only the source has. Any other label of a source Node is assumed to reappear.
    pub removed_label_keys: BTreeSet<String>,
    pub taints: BTreeSet<super::nodegroup::Taint>,
    /// Of the largest instance type, so an upper bound for a node's allocatable resources.
    pub cpu_millis: i64,
    pub memory_mib: i64,
    pub gpu_count: i64,
}

/// The desired state of a pool's Nodes. It is in effect from one reconcile of the pool to the next.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DrainTask {
    pub purpose: DrainPurpose,
    /// Removed first: the cordons, labels and annotations that ekspool set on these Nodes, and no others.
    pub uncordon: ProviderIds,
    /// All are cordoned, then drained in batches. Empty if the task only uncordons.
    pub drain: ProviderIds,
    /// Where the pods are expected to go. Empty for a deletion.
    pub destination: ProviderIds,
    /// Keeps the cordons and evicts nothing. Timeouts do not run.
    pub is_paused: bool,
    /// When the task began or was last resumed or retried. No timeout counts time before it.
    pub started_at: Timestamp,
    pub max_concurrent_nodes: usize,
    pub node_timeout: SignedDuration,
    pub pod_ready_timeout: SignedDuration,
    /// Deletes a pod whose eviction is still blocked after `node_timeout`.
    pub force: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DrainPurpose {
    Replacement,
    /// Timeouts apply at once to pods that are not Ready.
    Rollback,
    /// Implicit budgets do not wait for pods that can run nowhere else.
    Deletion,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DrainProgress {
    /// No Node of `uncordon` has a cordon of ekspool's.
    pub is_uncordoned: bool,
    /// Every Node of `drain` is cordoned and has no evictable pod, and its volumes are detached.
    pub is_drained: bool,
    pub drained_nodes: i32,
    pub evicted_pods: i32,
    /// Sorted, and at most 20.
    pub blocking_pods: Vec<BlockingPod>,
    /// A Node has been blocked for longer than `node_timeout`.
    pub is_timed_out: bool,
    /// Moved workloads that have fewer Ready pods than before the drain. Pods that were not Ready then do not count.
    pub unavailable_workloads: Vec<String>,
    /// Names a moved workload whose new pods were not Ready within `pod_ready_timeout`, and why.
    pub failure: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BlockingPod {
    /// `<namespace>/<name>`.
    pub pod: String,
    /// The PodDisruptionBudget, if one blocks it.
    pub budget: Option<String>,
    pub reason: String,
}
