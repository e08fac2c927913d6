//! The controller runtime: work queue, the [`Reconciler`] trait and leader election. It imports no reconciler.

mod lease;
mod lease_thread;
mod metrics;
mod pending;
mod queue;
mod reconciler;
#[cfg(test)]
mod tests;
mod worker;

pub use lease::{Lease, LeaseSettings, LeaseTimings};
pub use lease_thread::LeaseThread;
pub use metrics::RuntimeMetrics;
pub use queue::WorkQueue;
pub use reconciler::{QueuePriority, ReconcileRequest, ReconcileResult, Reconciler, Requeue, Trigger, add_jitter};
pub use worker::QueueSettings;
