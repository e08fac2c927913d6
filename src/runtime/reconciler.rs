//! The contract between a work queue and the reconciler of one kind.

use crate::api::kind::ObjectKey;
use std::time::Duration;
use tokio_util::sync::CancellationToken;

pub trait Reconciler: Send + Sync + 'static {
    /// The value of the `kind` label in metrics.
    const KIND_LABEL: &'static str;

    /// Never runs concurrently for the same key. An error requeues the object with backoff.
    fn reconcile(&self, request: ReconcileRequest) -> impl Future<Output = kube::Result<ReconcileResult>> + Send;

    /// The objects to enqueue when the queue starts, and on [`WorkQueue::enqueue_all`](super::WorkQueue::enqueue_all).
    fn list_objects(&self) -> Vec<(ObjectKey, QueuePriority)>;

    /// The object's current version, which the queue compares with [`ReconcileResult::resource_version`].
    fn get_resource_version(&self, _key: &ObjectKey) -> Option<String> {
        None
    }

    /// Objects compete for permits only within their group.
    fn get_concurrency_group(&self, key: &ObjectKey) -> String {
        key.namespace.clone()
    }
}

pub struct ReconcileRequest {
    pub key: ObjectKey,
    pub trigger: Trigger,
    /// Cancelled once an edit is waiting for this reconcile, whose rate-limited calls then have priority.
    pub escalation: CancellationToken,
    /// Cancelling it gives the reconcile's permit to the next object, so that requests which hang delay no other.
    pub permit_release: CancellationToken,
}

/// The cause of a reconcile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Trigger {
    /// The delay of [`Requeue::After`] elapsed.
    Requeue,
    /// The delay of [`Requeue::WithBackoff`] elapsed.
    Retry,
    LeaderElected,
    CrdRestored,
    InstancesChanged,
    /// The readiness of Nodes, or the progress of a drain, changed in a workload cluster.
    WorkloadChanged,
    /// Another pool's rollout, which this one waited for, ended.
    RolloutEnded,
    /// The pool's stage, its gate, or a version that other pools of its RolloutSequence have seen has changed.
    SequenceChanged,
    /// An object that the previous reconcile read has changed.
    DependencyChanged,
    /// The object itself changed. The request is dropped if the change was the previous reconcile's own write.
    ObjectChanged,
    ObjectDeleted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum QueuePriority {
    /// Periodic drift detection.
    Resync,
    /// New objects, and polling of operations that AWS is running.
    Progress,
    /// A user's change.
    Edit,
}

impl QueuePriority {
    /// The number of concurrent reconciles at this priority in one concurrency group.
    pub(super) fn permit_count(self) -> usize {
        match self {
            Self::Resync => 4,
            Self::Progress => 8,
            Self::Edit => 16,
        }
    }
}

/// When to reconcile the object again if no change triggers it earlier.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Requeue {
    Never,
    After(Duration, QueuePriority),
    /// After a transient failure. The delay doubles with each consecutive one.
    WithBackoff,
}

pub struct ReconcileResult {
    pub requeue: Requeue,
    /// The version of the object that the reconcile has fully processed, including its own writes.
    pub resource_version: Option<String>,
}

impl From<Requeue> for ReconcileResult {
    fn from(requeue: Requeue) -> Self {
        Self { requeue, resource_version: None }
    }
}

/// Varies `interval` by up to 10%, so that objects which were reconciled together spread out.
pub fn add_jitter(interval: Duration) -> Duration {
    interval.mul_f64(0.9 + fastrand::f64() * 0.2)
}
