//! The worker task of one object: acquire a permit, reconcile, wait for the next request.

use super::{
    metrics::RuntimeMetrics,
    pending::{PendingRequests, Request},
    reconciler::{QueuePriority, ReconcileRequest, ReconcileResult, Reconciler, Requeue, Trigger, add_jitter},
};
use crate::api::kind::ObjectKey;
use futures::FutureExt;
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use std::{
    collections::HashMap,
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

/// From this number of consecutive failures on, retries do not use the permits of edits.
const DEMOTION_FAILURE_COUNT: u32 = 3;

#[derive(Clone, Copy, Debug)]
pub struct QueueSettings {
    /// Aborts a reconcile, such as one whose Kubernetes request is never answered.
    pub reconcile_timeout: Duration,
    /// How long running reconciles may continue after shutdown is requested.
    pub shutdown_timeout: Duration,
    /// The delay after a first failure.
    pub min_backoff: Duration,
    pub max_backoff: Duration,
}

impl QueueSettings {
    pub(super) fn compute_backoff(&self, failure_count: u32) -> Duration {
        let factor = 2_u32.saturating_pow(failure_count.saturating_sub(1));
        self.min_backoff.saturating_mul(factor).min(self.max_backoff)
    }
}

/// The state that the workers of one queue share.
pub struct Executor<R> {
    pub reconciler: R,
    settings: QueueSettings,
    metrics: RuntimeMetrics,
    shutdown: CancellationToken,
    semaphores: Mutex<HashMap<(String, QueuePriority), Arc<Semaphore>>>,
}

impl<R: Reconciler> Executor<R> {
    pub fn new(reconciler: R, settings: QueueSettings, metrics: RuntimeMetrics, shutdown: CancellationToken) -> Self {
        Self { reconciler, settings, metrics, shutdown, semaphores: Mutex::default() }
    }

    /// Returns on shutdown, or after a reconcile that requests no requeue.
    pub async fn run_worker(&self, key: &ObjectKey, pending: &PendingRequests) {
        let mut failure_count = 0_u32;
        // The futures are boxed so that an idle worker does not reserve their memory.
        while let Some(acquired) = self.shutdown.run_until_cancelled(self.acquire_permit(key, pending).boxed()).await {
            let Some((Request { priority, trigger }, permit)) = acquired else { return };
            let span = tracing::info_span!("reconcile", kind = %key.kind, name = %key, %trigger);
            let (escalation, permit_release) = (pending.start_reconcile(), CancellationToken::new());
            let request = ReconcileRequest { key: key.clone(), trigger, escalation, permit_release };
            let result = self.run_with_permit(request, permit).instrument(span.clone()).boxed().await;

            failure_count = if result.requeue == Requeue::WithBackoff { failure_count.saturating_add(1) } else { 0 };
            let Some((delay, requeue)) = self.schedule_requeue(result.requeue, priority, failure_count) else {
                return tracing::debug!(parent: &span, "not requeued");
            };
            tracing::debug!(parent: &span, ?delay, priority = ?requeue.priority, failure_count, "requeued");
            drop(span);

            let processed_version = result.resource_version;
            let is_own_write =
                || processed_version.is_some() && self.reconciler.get_resource_version(key) == processed_version;
            match self.shutdown.run_until_cancelled(timeout(delay, pending.wait_for_request(is_own_write))).await {
                Some(Ok(())) => {}
                Some(Err(_elapsed)) => pending.add(requeue),
                None => return,
            }
        }
    }

    fn schedule_requeue(
        &self,
        requeue: Requeue,
        previous_priority: QueuePriority,
        failure_count: u32,
    ) -> Option<(Duration, Request)> {
        match requeue {
            Requeue::Never => None,
            Requeue::After(delay, priority) => Some((delay, Request { priority, trigger: Trigger::Requeue })),
            Requeue::WithBackoff => {
                let is_demoted = failure_count >= DEMOTION_FAILURE_COUNT;
                let priority =
                    if is_demoted { previous_priority.min(QueuePriority::Progress) } else { previous_priority };
                let delay = add_jitter(self.settings.compute_backoff(failure_count));
                Some((delay, Request { priority, trigger: Trigger::Retry }))
            }
        }
    }

    /// A request of a higher priority moves the waiting object to that priority's semaphore. `None` if none is pending.
    async fn acquire_permit(
        &self,
        key: &ObjectKey,
        pending: &PendingRequests,
    ) -> Option<(Request, OwnedSemaphorePermit)> {
        let group = self.reconciler.get_concurrency_group(key);
        loop {
            let priority = pending.get_highest()?.priority;
            let semaphore = self.get_semaphore(&group, priority);
            let _depth = QueueDepthGuard::new(&self.metrics, priority);
            tokio::select! {
                permit = semaphore.acquire_owned() => return pending.get_highest().zip(permit.ok()),
                () = pending.wait_for_priority_above(priority) => {}
            }
        }
    }

    fn get_semaphore(&self, group: &str, priority: QueuePriority) -> Arc<Semaphore> {
        let create_semaphore = || Arc::new(Semaphore::new(priority.permit_count()));
        self.semaphores.lock().entry((group.to_owned(), priority)).or_insert_with(create_semaphore).clone()
    }

    async fn run_with_permit(&self, request: ReconcileRequest, permit: OwnedSemaphorePermit) -> ReconcileResult {
        let permit_release = request.permit_release.clone();
        let mut reconcile = self.run_reconcile(request).boxed();
        if let Some(result) = permit_release.run_until_cancelled(&mut reconcile).await {
            return result;
        }
        drop(permit);
        reconcile.await
    }

    /// Turns an error, a panic or a timeout into a requeue, so that it affects no other object.
    async fn run_reconcile(&self, request: ReconcileRequest) -> ReconcileResult {
        let started_at = Instant::now();
        let reconcile_timeout = self.settings.reconcile_timeout;
        let reconcile = AssertUnwindSafe(self.reconciler.reconcile(request)).catch_unwind();
        let result = match timeout(reconcile_timeout, reconcile).await {
            Ok(Ok(Ok(result))) => Ok(result),
            Ok(Ok(Err(kube::Error::Api(status)))) if status.is_conflict() || status.is_not_found() => {
                tracing::debug!(error = status.message, "an object changed during the reconcile");
                Ok(Requeue::WithBackoff.into())
            }
            Ok(Ok(Err(error))) => Err(error.to_string()),
            Ok(Err(_panic)) => Err("reconcile panicked".to_owned()),
            Err(_elapsed) => Err(format!("reconcile timed out after {reconcile_timeout:?}")),
        };
        let outcome = if result.is_ok() { "ok" } else { "error" };
        self.metrics.reconciles.get_or_create(&[("kind", R::KIND_LABEL), ("outcome", outcome)]).inc();
        self.metrics.reconcile_duration.observe(started_at.elapsed().as_secs_f64());
        result.unwrap_or_else(|error| {
            tracing::warn!(%error, "reconcile failed");
            Requeue::WithBackoff.into()
        })
    }
}

/// Counts one waiting reconcile until it is dropped, which also covers an aborted task.
struct QueueDepthGuard(Gauge);

impl QueueDepthGuard {
    fn new(metrics: &RuntimeMetrics, priority: QueuePriority) -> Self {
        let gauge = metrics.queue_depth.get_or_create(&[("lane", priority.into())]).clone();
        gauge.inc();
        Self(gauge)
    }
}

impl Drop for QueueDepthGuard {
    fn drop(&mut self) {
        self.0.dec();
    }
}
