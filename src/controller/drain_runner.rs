//! The task that each user of a workload cluster gets: it plans on every watch event, and sends the planned requests.

use crate::{
    api::kind::ObjectKey,
    model::{
        drain::{DrainAction, NodeChange, RequestState},
        workload::DrainProgress,
    },
    observe::workload::{PoolSession, Urgency, WorkloadClusters},
};
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use jiff::Timestamp;
use prometheus_client::{
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};
use std::{collections::HashMap, sync::Arc, time::Duration};
use tokio::{
    sync::mpsc,
    task::{AbortHandle, JoinSet},
    time::Instant,
};
use tracing::Instrument;

/// The resolution of the timeouts, and the debounce interval of enqueues.
const TICK_INTERVAL: Duration = Duration::from_secs(1);
const MAX_CONCURRENT_REQUESTS: usize = 32;
/// Watch events are coalesced for this many times the duration of a plan, which limits a task to a fifth of a core.
const COALESCING_FACTOR: u32 = 4;

#[derive(Clone, Default)]
pub struct DrainMetrics {
    evictions: Family<[(&'static str, &'static str); 1], Counter>,
}

impl DrainMetrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        registry.register("evictions", "Pod evictions and forced pod deletions, by outcome", metrics.evictions.clone());
        metrics
    }

    /// `outcome` is `evicted`, `deleted`, `gone`, `rejected` or `error`.
    pub fn get_eviction_count(&self, outcome: &'static str) -> u64 {
        self.evictions.get_or_create(&[("outcome", outcome)]).get()
    }
}

struct ReleaseOnDrop<'a>(&'a WorkloadClusters);

impl Drop for ReleaseOnDrop<'_> {
    fn drop(&mut self) {
        self.0.release_all();
    }
}

/// Keeps one task running for each session of `workloads`. Never returns, and releases every pool when it is dropped.
pub async fn run_drain_tasks(workloads: &WorkloadClusters, metrics: &DrainMetrics, enqueue_pool: impl Fn(&ObjectKey)) {
    let _release_on_drop = ReleaseOnDrop(workloads);
    let mut sessions = workloads.subscribe();
    let (enqueue_sender, mut enqueue_requests) = mpsc::unbounded_channel();
    let mut tasks = JoinSet::new();
    let mut running: HashMap<ObjectKey, (Arc<PoolSession>, AbortHandle)> = HashMap::new();
    sessions.mark_changed();
    loop {
        tokio::select! {
            Ok(()) = sessions.changed() => {
                let current = sessions.borrow_and_update().clone();
                let is_released = |pool: &ObjectKey, session: &Arc<PoolSession>| {
                    !current.get(pool).is_some_and(|current| Arc::ptr_eq(current, session))
                };
                running.extract_if(|pool, (session, _)| is_released(pool, session)).for_each(|(_, (_, task))| task.abort());
                for (pool, session) in current {
                    running.entry(pool).or_insert_with_key(|pool| {
                        let notifier = PoolNotifier::new(pool.clone(), enqueue_sender.clone());
                        let task = run_session(session.clone(), metrics.clone(), notifier);
                        (session, tasks.spawn(task.instrument(tracing::info_span!("drain", %pool))))
                    });
                }
            }
            Some(pool) = enqueue_requests.recv() => enqueue_pool(&pool),
            Some(Err(error)) = tasks.join_next() => {
                // An aborted task is not in `running`. After a panic, the pool's next reconcile opens a new session.
                if let Some((pool, _)) = running.iter().find(|(_, (_, task))| task.id() == error.id()) {
                    tracing::error!(%pool, %error, "the drain task failed");
                    workloads.release(pool);
                    enqueue_pool(pool);
                }
            }
        }
    }
}

/// Never returns.
async fn run_session(session: Arc<PoolSession>, metrics: DrainMetrics, mut notifier: PoolNotifier) {
    let (mut changes, mut tasks) = (session.connection.subscribe(), session.subscribe_to_task());
    let mut requests = FuturesUnordered::new();
    let (mut last_progress, mut was_cache_current) = (None, false);
    loop {
        let started_at = Instant::now();
        changes.mark_unchanged();
        let task = tasks.borrow_and_update().clone();
        if task.is_none() {
            requests.clear();
            last_progress = None;
        }
        let node_changes = session.detect_node_changes();
        if std::mem::replace(&mut was_cache_current, node_changes.is_ok()) != was_cache_current {
            notifier.report_change(Some(Urgency::Debounced));
        }
        notifier.report_change(node_changes.ok().flatten());
        if let Some(task) = &task
            && let Ok((actions, progress)) = session.start_actions(task, MAX_CONCURRENT_REQUESTS - requests.len())
        {
            requests.extend(actions.into_iter().map(|action| execute_action(&session, action, &metrics).boxed()));
            notifier.report_change(compare_progress(last_progress.as_ref(), &progress));
            last_progress = Some(progress);
        }
        notifier.flush_if_due();

        let coalescing_delay = (started_at.elapsed() * COALESCING_FACTOR).min(TICK_INTERVAL);
        let wait_for_change = async {
            tokio::time::sleep(coalescing_delay).await;
            tokio::time::timeout_at(started_at + TICK_INTERVAL, changes.changed()).await.ok();
        };
        let send_requests = async {
            while requests.next().await.is_some() {}
            std::future::pending().await
        };
        // A new task is checked first, so that no request is sent after the task has been stopped.
        tokio::select! {
            biased;
            _ = tasks.changed() => {}
            () = send_requests => {}
            () = wait_for_change => {}
        }
    }
}

async fn execute_action(session: &PoolSession, action: DrainAction, metrics: &DrainMetrics) {
    let state = session.connection.get_client().execute_action(&action).await;
    match &action {
        DrainAction::RemovePod(removal) => {
            let outcome = match &state {
                RequestState::Accepted if removal.is_forced => "deleted",
                RequestState::Accepted => "evicted",
                RequestState::Stale => "gone",
                RequestState::Rejected(_) => "rejected",
                RequestState::Failed(_) | RequestState::InFlight => "error",
            };
            metrics.evictions.get_or_create(&[("outcome", outcome)]).inc();
            if state == RequestState::Accepted {
                tracing::info!(pod = &*removal.pod, "{outcome} a pod");
            } else {
                tracing::debug!(pod = &*removal.pod, ?state, "did not remove a pod");
            }
        }
        DrainAction::PatchNode(patch) => {
            let node = &*patch.name;
            match (&state, &patch.change) {
                (RequestState::Accepted, NodeChange::Record { cordon: true, .. }) => {
                    tracing::info!(node, "cordoned a Node")
                }
                (RequestState::Accepted, NodeChange::Restore { uncordon: true, .. }) => {
                    tracing::info!(node, "uncordoned a Node")
                }
                _ => tracing::debug!(node, ?state, "sent a Node patch"),
            }
        }
    }
    session.connection.update_requests(|requests| requests.record_response(&action, state, Timestamp::now()));
}

/// A change on which the planner takes a decision is immediate. One that only appears in the status is debounced.
fn compare_progress(previous: Option<&DrainProgress>, current: &DrainProgress) -> Option<Urgency> {
    let get_outcome = |progress: &DrainProgress| {
        let is_available = progress.is_drained && progress.unavailable_workloads.is_empty();
        [progress.is_uncordoned, progress.is_drained, is_available, progress.is_timed_out, progress.failure.is_some()]
    };
    match previous {
        Some(previous) if previous == current => None,
        Some(previous) if get_outcome(previous) != get_outcome(current) => Some(Urgency::Immediate),
        _ => Some(Urgency::Debounced),
    }
}

struct PoolNotifier {
    pool: ObjectKey,
    sender: mpsc::UnboundedSender<ObjectKey>,
    pending: Option<Urgency>,
    debounced_until: Instant,
}

impl PoolNotifier {
    fn new(pool: ObjectKey, sender: mpsc::UnboundedSender<ObjectKey>) -> Self {
        Self { pool, sender, pending: None, debounced_until: Instant::now() }
    }

    fn report_change(&mut self, urgency: Option<Urgency>) {
        self.pending = self.pending.max(urgency);
    }

    fn flush_if_due(&mut self) {
        let now = Instant::now();
        if self.pending.take_if(|urgency| *urgency == Urgency::Immediate || now >= self.debounced_until).is_some() {
            self.debounced_until = now + TICK_INTERVAL;
            // The receiver is dropped only together with this task.
            self.sender.send(self.pool.clone()).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::kind::Kind;

    #[test]
    fn only_decisive_changes_bypass_the_debounce() {
        let (sender, receiver) = mpsc::unbounded_channel();
        let mut notifier = PoolNotifier::new(Kind::Pool.key("default", "pool"), sender);
        let initial = DrainProgress::default();
        for (current, expected_count) in [
            (initial.clone(), 0),
            (DrainProgress { evicted_pods: 1, ..initial.clone() }, 0),
            (DrainProgress { is_drained: true, ..initial.clone() }, 1),
            (DrainProgress { failure: Some("not Ready".into()), ..initial.clone() }, 2),
        ] {
            notifier.debounced_until = Instant::now() + Duration::from_secs(3600);
            notifier.report_change(compare_progress(Some(&initial), &current));
            notifier.flush_if_due();
            assert_eq!(receiver.len(), expected_count, "{current:?}");
        }
        notifier.debounced_until = Instant::now();
        notifier.report_change(Some(Urgency::Debounced));
        notifier.flush_if_due();
        assert_eq!(receiver.len(), 3);
    }
}
