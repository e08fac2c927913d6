use super::{ONE_HOUR, create_metrics, wait_for};
use crate::{
    api::kind::{Kind, ObjectKey},
    runtime::{
        QueuePriority::{self, Edit, Progress, Resync},
        QueueSettings, ReconcileRequest, ReconcileResult, Reconciler, Requeue, RuntimeMetrics, Trigger, WorkQueue,
    },
};
use parking_lot::Mutex;
use std::{sync::Arc, time::Duration};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinHandle,
};
use tokio_util::sync::CancellationToken;

const SETTINGS: QueueSettings = QueueSettings {
    reconcile_timeout: ONE_HOUR,
    shutdown_timeout: ONE_HOUR,
    min_backoff: Duration::from_millis(1),
    max_backoff: Duration::from_millis(8),
};

/// A reconcile that runs until the test sends its result. It panics if the test drops `result`.
struct RunningReconcile {
    request: ReconcileRequest,
    result: oneshot::Sender<kube::Result<ReconcileResult>>,
}

impl RunningReconcile {
    fn finish(self, result: impl Into<ReconcileResult>) {
        assert!(self.result.send(Ok(result.into())).is_ok(), "the reconcile was aborted");
    }
}

struct StubReconciler {
    objects: Vec<(ObjectKey, QueuePriority)>,
    resource_version: Arc<Mutex<Option<String>>>,
    started: mpsc::UnboundedSender<RunningReconcile>,
}

impl Reconciler for StubReconciler {
    const KIND_LABEL: &'static str = "pool";

    async fn reconcile(&self, request: ReconcileRequest) -> kube::Result<ReconcileResult> {
        let (result, receiver) = oneshot::channel();
        self.started.send(RunningReconcile { request, result }).ok();
        receiver.await.expect("the test requested a panic")
    }

    fn list_objects(&self) -> Vec<(ObjectKey, QueuePriority)> {
        self.objects.clone()
    }

    fn get_resource_version(&self, _key: &ObjectKey) -> Option<String> {
        self.resource_version.lock().clone()
    }
}

struct Fixture {
    queue: Arc<WorkQueue>,
    metrics: RuntimeMetrics,
    resource_version: Arc<Mutex<Option<String>>>,
    started: mpsc::UnboundedReceiver<RunningReconcile>,
    shutdown: CancellationToken,
    task: JoinHandle<()>,
}

impl Fixture {
    /// Starts a queue whose initial objects are `keys`, at priority `Resync`.
    fn start(settings: QueueSettings, keys: &[ObjectKey]) -> Self {
        let (metrics, shutdown) = (create_metrics(), CancellationToken::new());
        let queue = Arc::new(WorkQueue::new(settings, metrics.clone()));
        let (sender, started) = mpsc::unbounded_channel();
        let resource_version = Arc::<Mutex<_>>::default();
        let reconciler = StubReconciler {
            objects: keys.iter().map(|key| (key.clone(), Resync)).collect(),
            resource_version: resource_version.clone(),
            started: sender,
        };
        let (task_queue, task_shutdown) = (queue.clone(), shutdown.clone());
        let task = tokio::spawn(async move { task_queue.run(reconciler, &task_shutdown).await });
        Self { queue, metrics, resource_version, started, shutdown, task }
    }

    async fn wait_for_reconcile(&mut self) -> RunningReconcile {
        wait_for("a reconcile", self.started.recv()).await.unwrap()
    }

    /// Asserts that an object which is enqueued now is the next one to start, so no earlier request was runnable.
    async fn assert_no_reconcile_starts(&mut self) {
        let marker = Kind::Pool.key("other", "marker");
        self.queue.enqueue(&marker, Resync, Trigger::Requeue);
        let reconcile = self.wait_for_reconcile().await;
        assert_eq!(reconcile.request.key, marker);
        reconcile.finish(Requeue::Never);
    }
}

fn build_key(name: &str) -> ObjectKey {
    Kind::Pool.key("default", name)
}

#[tokio::test]
async fn requests_during_a_reconcile_coalesce_into_one_later_reconcile() {
    let key = build_key("web");
    let mut fixture = Fixture::start(SETTINGS, std::slice::from_ref(&key));
    let first = fixture.wait_for_reconcile().await;
    assert_eq!(first.request.trigger, Trigger::LeaderElected);
    fixture.queue.enqueue(&key, Progress, Trigger::InstancesChanged);
    fixture.queue.enqueue(&key, Resync, Trigger::DependencyChanged);
    fixture.assert_no_reconcile_starts().await;

    first.finish(Requeue::Never);
    let second = fixture.wait_for_reconcile().await;
    assert_eq!((&second.request.key, second.request.trigger), (&key, Trigger::InstancesChanged));
    second.finish(Requeue::After(ONE_HOUR, Resync));
    fixture.assert_no_reconcile_starts().await;
}

#[tokio::test]
async fn own_write_is_dropped_and_a_later_change_is_not() {
    let key = build_key("web");
    let mut fixture = Fixture::start(SETTINGS, std::slice::from_ref(&key));
    let first = fixture.wait_for_reconcile().await;
    *fixture.resource_version.lock() = Some("2".into());
    fixture.queue.enqueue(&key, Edit, Trigger::ObjectChanged);
    fixture.assert_no_reconcile_starts().await;
    assert!(!first.request.escalation.is_cancelled());
    first.finish(ReconcileResult { requeue: Requeue::After(ONE_HOUR, Resync), resource_version: Some("2".into()) });
    fixture.assert_no_reconcile_starts().await;

    *fixture.resource_version.lock() = Some("3".into());
    fixture.queue.enqueue(&key, Edit, Trigger::ObjectChanged);
    assert_eq!(fixture.wait_for_reconcile().await.request.trigger, Trigger::ObjectChanged);
}

#[tokio::test]
async fn exhausted_permits_block_only_their_own_group_and_priority() {
    let keys: Vec<_> = (0..=Resync.permit_count()).map(|index| build_key(&format!("pool-{index}"))).collect();
    let mut fixture = Fixture::start(SETTINGS, &keys);
    let mut running = Vec::new();
    for _ in 0..Resync.permit_count() {
        running.push(fixture.wait_for_reconcile().await);
    }
    fixture.assert_no_reconcile_starts().await;
    let resync_depth = fixture.metrics.queue_depth.get_or_create(&[("lane", "resync")]).clone();
    assert_eq!(resync_depth.get(), 1);

    let waiting = keys.iter().find(|key| running.iter().all(|reconcile| reconcile.request.key != **key)).unwrap();
    fixture.queue.enqueue(waiting, Edit, Trigger::ObjectChanged);
    let edit = fixture.wait_for_reconcile().await;
    assert_eq!(edit.request.key, *waiting);
    assert!(edit.request.escalation.is_cancelled());
    assert_eq!(resync_depth.get(), 0);
}

#[tokio::test]
async fn released_permit_starts_the_next_object_but_not_the_same_one() {
    let keys: Vec<_> = (0..=Resync.permit_count()).map(|index| build_key(&format!("pool-{index}"))).collect();
    let mut fixture = Fixture::start(SETTINGS, &keys);
    let mut running = Vec::new();
    for _ in 0..Resync.permit_count() {
        running.push(fixture.wait_for_reconcile().await);
    }
    fixture.queue.enqueue(&running[0].request.key, Edit, Trigger::DependencyChanged);
    running[0].request.permit_release.cancel();
    let next = fixture.wait_for_reconcile().await;
    assert!(running.iter().all(|reconcile| reconcile.request.key != next.request.key));
    fixture.assert_no_reconcile_starts().await;
}

#[tokio::test]
async fn edit_escalates_the_running_reconcile() {
    let key = build_key("web");
    let mut fixture = Fixture::start(SETTINGS, std::slice::from_ref(&key));
    let running = fixture.wait_for_reconcile().await;
    assert!(!running.request.escalation.is_cancelled());
    fixture.queue.enqueue(&key, Edit, Trigger::DependencyChanged);
    wait_for("the escalation", running.request.escalation.cancelled()).await;
}

#[tokio::test]
async fn error_and_panic_are_counted_and_retried() {
    let mut fixture = Fixture::start(SETTINGS, &[build_key("web")]);
    let error = kube::Error::Api(kube::core::Status::failure("etcd is down", "InternalError").with_code(500).boxed());
    assert!(fixture.wait_for_reconcile().await.result.send(Err(error)).is_ok());
    drop(fixture.wait_for_reconcile().await);

    let retry = fixture.wait_for_reconcile().await;
    assert_eq!(retry.request.trigger, Trigger::Retry);
    assert_eq!(fixture.metrics.reconciles.get_or_create(&[("kind", "pool"), ("outcome", "error")]).get(), 2);
    retry.finish(Requeue::After(Duration::ZERO, Resync));
    assert_eq!(fixture.wait_for_reconcile().await.request.trigger, Trigger::Requeue);
}

#[tokio::test]
async fn reconcile_that_times_out_is_aborted_and_retried() {
    let settings = QueueSettings { reconcile_timeout: Duration::from_millis(10), ..SETTINGS };
    let mut fixture = Fixture::start(settings, &[build_key("web")]);
    let timed_out = fixture.wait_for_reconcile().await;
    assert_eq!(fixture.wait_for_reconcile().await.request.trigger, Trigger::Retry);
    assert!(timed_out.result.is_closed());
}

#[test]
fn backoff_doubles_up_to_the_maximum() {
    let delays = [1, 2, 3, 4, 5, u32::MAX].map(|failure_count| SETTINGS.compute_backoff(failure_count).as_millis());
    assert_eq!(delays, [1, 2, 4, 8, 8, 8]);
}

#[tokio::test]
async fn shutdown_waits_for_the_running_reconcile() {
    let mut fixture = Fixture::start(SETTINGS, &[build_key("web")]);
    let running = fixture.wait_for_reconcile().await;
    fixture.shutdown.cancel();
    tokio::task::yield_now().await;
    assert!(!fixture.task.is_finished());

    running.finish(Requeue::After(Duration::ZERO, Resync));
    wait_for("the queue to stop", fixture.task).await.unwrap();
    assert!(fixture.started.recv().await.is_none());
}

#[tokio::test]
async fn dropping_the_queue_future_aborts_the_running_reconcile() {
    let mut fixture = Fixture::start(SETTINGS, &[build_key("web")]);
    let mut running = fixture.wait_for_reconcile().await;
    fixture.task.abort();
    wait_for("the reconcile to be aborted", running.result.closed()).await;
}
