//! Runs each pool's drain task between its reconciles, and enqueues the pool when the workload cluster changes.

use super::{context::Context, drain_runner::run_drain_tasks};
use crate::{
    api::kind::ObjectKey,
    model::workload::DrainTask,
    runtime::{QueuePriority, Trigger},
};

/// Replaces the pool's task. `None` stops it. A task needs a successful `context.workloads.read` for the pool first.
pub fn set_drain_task(context: &Context, pool: &ObjectKey, task: Option<DrainTask>) {
    match context.workloads.get_session(pool) {
        Some(session) => session.set_task(task),
        None if task.is_some() => {
            tracing::warn!(%pool, "cannot start the drain: the pool has no workload cluster connection")
        }
        None => {}
    }
}

/// Never returns. Dropping the future, as when the Lease is lost, stops every task and closes every connection.
pub(super) async fn run_drains(context: &Context) {
    let enqueue_pool =
        |pool: &ObjectKey| context.queues.enqueue(pool, QueuePriority::Progress, Trigger::WorkloadChanged);
    run_drain_tasks(&context.workloads, &context.metrics.drain, enqueue_pool).await;
}
