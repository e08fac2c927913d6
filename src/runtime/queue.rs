//! The work queue of one kind.
//!
//! Each object has a worker task that sleeps until a reconcile is due and then waits for a permit. Permits are counted
//! per concurrency group and priority, so an edit never waits behind a resync, nor one AWS account behind another.

use super::{
    metrics::RuntimeMetrics,
    pending::{PendingRequests, Request},
    reconciler::{QueuePriority, Reconciler, Trigger},
    worker::{Executor, QueueSettings},
};
use crate::api::kind::ObjectKey;
use parking_lot::Mutex;
use std::{collections::HashMap, sync::Arc};
use tokio::{sync::mpsc, task::JoinSet};
use tokio_util::sync::CancellationToken;

enum Command {
    Enqueue(ObjectKey, Request),
    EnqueueAll(Trigger),
    Escalate(ObjectKey),
}

/// Requests are dropped unless [`WorkQueue::run`] is running, which starts by enqueueing every object.
pub struct WorkQueue {
    settings: QueueSettings,
    metrics: RuntimeMetrics,
    commands: Mutex<Option<mpsc::UnboundedSender<Command>>>,
}

impl WorkQueue {
    pub fn new(settings: QueueSettings, metrics: RuntimeMetrics) -> Self {
        Self { settings, metrics, commands: Mutex::default() }
    }

    pub fn enqueue(&self, key: &ObjectKey, priority: QueuePriority, trigger: Trigger) {
        // `ObjectChanged` may be the running reconcile's own write, which must not escalate it.
        if priority == QueuePriority::Edit && trigger != Trigger::ObjectChanged {
            self.escalate(key);
        }
        self.send_command(Command::Enqueue(key.clone(), Request { priority, trigger }));
    }

    /// Enqueues the result of [`Reconciler::list_objects`].
    pub fn enqueue_all(&self, trigger: Trigger) {
        self.send_command(Command::EnqueueAll(trigger));
    }

    /// Signals the object's running reconcile, if any, that an edit is waiting for it.
    pub fn escalate(&self, key: &ObjectKey) {
        self.send_command(Command::Escalate(key.clone()));
    }

    fn send_command(&self, command: Command) {
        if let Some(sender) = &*self.commands.lock() {
            sender.send(command).ok();
        }
    }

    /// Returns after `shutdown`, once the running reconciles have finished. Dropping the future aborts them.
    pub async fn run<R: Reconciler>(&self, reconciler: R, shutdown: &CancellationToken) {
        let (sender, mut commands) = mpsc::unbounded_channel();
        *self.commands.lock() = Some(sender);
        let executor = Executor::new(reconciler, self.settings, self.metrics.clone(), shutdown.clone());
        let mut workers = Workers { executor: Arc::new(executor), pending: HashMap::new(), tasks: JoinSet::new() };
        workers.enqueue_all(Trigger::LeaderElected);
        loop {
            tokio::select! {
                () = shutdown.cancelled() => break,
                Some(Ok(key)) = workers.tasks.join_next() => workers.handle_worker_exit(key),
                Some(command) = commands.recv() => workers.handle_command(command),
            }
        }
        let timeout = self.settings.shutdown_timeout;
        if tokio::time::timeout(timeout, workers.tasks.join_all()).await.is_err() {
            tracing::warn!(kind = R::KIND_LABEL, "aborted the reconciles that were running {timeout:?} after shutdown");
        }
    }
}

struct Workers<R> {
    executor: Arc<Executor<R>>,
    /// One entry for each task in `tasks`.
    pending: HashMap<ObjectKey, Arc<PendingRequests>>,
    tasks: JoinSet<ObjectKey>,
}

impl<R: Reconciler> Workers<R> {
    fn handle_command(&mut self, command: Command) {
        match command {
            Command::Enqueue(key, request) => self.enqueue(key, request),
            Command::EnqueueAll(trigger) => self.enqueue_all(trigger),
            Command::Escalate(key) => {
                if let Some(pending) = self.pending.get(&key) {
                    pending.escalate_running_reconcile();
                }
            }
        }
    }

    /// A request that arrived during the worker's last reconcile starts a new worker.
    fn handle_worker_exit(&mut self, key: ObjectKey) {
        if let Some(request) = self.pending.remove(&key).and_then(|pending| pending.get_highest()) {
            self.enqueue(key, request);
        }
    }

    fn enqueue_all(&mut self, trigger: Trigger) {
        for (key, priority) in self.executor.reconciler.list_objects() {
            self.enqueue(key, Request { priority, trigger });
        }
    }

    fn enqueue(&mut self, key: ObjectKey, request: Request) {
        if let Some(pending) = self.pending.get(&key) {
            return pending.add(request);
        }
        let pending = Arc::new(PendingRequests::default());
        pending.add(request);
        self.pending.insert(key.clone(), pending.clone());
        let executor = self.executor.clone();
        self.tasks.spawn(async move {
            executor.run_worker(&key, &pending).await;
            key
        });
    }
}
