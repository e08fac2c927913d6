use super::{ONE_HOUR, WAIT_TIMEOUT, create_metrics, wait_for};
use crate::runtime::{Lease, LeaseSettings, LeaseThread, LeaseTimings, lease::AttemptResult};
use axum::{
    Json, Router,
    body::Bytes,
    http::{Method, StatusCode},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::{sync::Arc, time::Duration};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

const TIMINGS: LeaseTimings = LeaseTimings {
    duration: ONE_HOUR,
    renew_deadline: ONE_HOUR,
    renew_interval: Duration::from_millis(5),
    retry_interval: Duration::from_millis(5),
    request_timeout: WAIT_TIMEOUT,
};

/// An in-process API server that stores one Lease and checks resource versions.
#[derive(Default)]
struct LeaseStore {
    lease: Value,
    version: u64,
    is_unavailable: bool,
    /// Stored after the next read, as by a candidate that wins a race.
    concurrent_holder: Option<&'static str>,
}

impl LeaseStore {
    fn store(&mut self, lease: Value) {
        self.version += 1;
        self.lease = lease;
        self.lease["metadata"]["resourceVersion"] = json!(self.version.to_string());
    }

    fn set_holder(&mut self, identity: &str, duration_seconds: u32) {
        let spec = json!({"holderIdentity": identity, "leaseDurationSeconds": duration_seconds});
        self.store(json!({"metadata": {"name": "ekspool"}, "spec": spec}));
    }

    fn handle_request(&mut self, method: &Method, body: &[u8]) -> (StatusCode, Json<Value>) {
        let build_failure = |code: StatusCode, reason: &str| {
            (code, Json(json!({"status": "Failure", "reason": reason, "code": code.as_u16()})))
        };
        if self.is_unavailable {
            return build_failure(StatusCode::INTERNAL_SERVER_ERROR, "InternalError");
        }
        if method == Method::GET {
            let lease = self.lease.clone();
            if let Some(identity) = self.concurrent_holder.take() {
                self.set_holder(identity, 3600);
            }
            return match lease {
                Value::Null => build_failure(StatusCode::NOT_FOUND, "NotFound"),
                lease => (StatusCode::OK, Json(lease)),
            };
        }
        let lease: Value = serde_json::from_slice(body).unwrap();
        let precondition = &lease["metadata"]["resourceVersion"];
        let is_unconditional_update = method == Method::PUT && precondition.is_null();
        if !is_unconditional_update && *precondition != self.lease["metadata"]["resourceVersion"] {
            return build_failure(StatusCode::CONFLICT, "Conflict");
        }
        self.store(lease);
        (StatusCode::OK, Json(self.lease.clone()))
    }
}

type SharedStore = Arc<Mutex<LeaseStore>>;

fn create_candidate(store: &SharedStore, identity: &str, timings: LeaseTimings) -> Lease {
    let store = store.clone();
    let service = Router::new()
        .fallback(move |method: Method, body: Bytes| std::future::ready(store.lock().handle_request(&method, &body)));
    let settings = LeaseSettings {
        namespace: "default".into(),
        name: "ekspool".into(),
        legacy_name: None,
        identity: identity.into(),
        timings,
    };
    Lease::new(kube::Client::new(service, "default"), settings, create_metrics())
}

fn get_holder(store: &SharedStore) -> Value {
    store.lock().lease["spec"]["holderIdentity"].clone()
}

/// Runs `on_elected` as the leader, and returns once the leader's work has been dropped.
async fn wait_until_work_is_aborted(lease: &Lease, on_elected: impl Fn()) {
    let (sender, receiver) = oneshot::channel::<()>();
    let sender = Mutex::new(Some(sender));
    let lead = || async {
        let _dropped_on_abort = sender.lock().take();
        on_elected();
        std::future::pending::<()>().await;
    };
    let shutdown = CancellationToken::new();
    tokio::select! {
        () = lease.run_as_leader(&shutdown, lead) => panic!("run_as_leader returned without a shutdown"),
        _ = wait_for("the work to be aborted", receiver) => {}
    }
}

#[tokio::test]
async fn second_candidate_acquires_only_after_the_release() {
    let store = SharedStore::default();
    let [first, second] = ["first", "second"].map(|identity| create_candidate(&store, identity, TIMINGS));
    assert_eq!(first.try_acquire_or_renew().await, AttemptResult::Held);
    assert_eq!(first.try_acquire_or_renew().await, AttemptResult::Held);
    assert_eq!(second.try_acquire_or_renew().await, AttemptResult::HeldByOther);
    second.release().await;
    assert_eq!((first.is_held(), second.is_held(), get_holder(&store)), (true, false, json!("first")));

    first.release().await;
    assert_eq!(second.try_acquire_or_renew().await, AttemptResult::Held);
    assert_eq!((first.is_held(), second.is_held(), get_holder(&store)), (false, true, json!("second")));
    assert_eq!(store.lock().lease["spec"]["leaseTransitions"], 2);
}

#[tokio::test]
async fn candidate_that_loses_a_race_does_not_lead() {
    let store = SharedStore::default();
    store.lock().set_holder("", 3600);
    store.lock().concurrent_holder = Some("winner");
    let loser = create_candidate(&store, "loser", TIMINGS);
    assert_eq!(loser.try_acquire_or_renew().await, AttemptResult::Unknown);
    assert_eq!((loser.is_held(), get_holder(&store)), (false, json!("winner")));
}

#[tokio::test]
async fn lease_expires_by_its_holders_duration_from_the_first_observation() {
    let store = SharedStore::default();
    store.lock().set_holder("crashed", 1);
    store.lock().lease["spec"]["renewTime"] = json!("2000-01-01T00:00:00.000000Z");
    let candidate = create_candidate(&store, "candidate", TIMINGS);
    assert_eq!(candidate.try_acquire_or_renew().await, AttemptResult::HeldByOther);
    wait_for("the Lease to expire", candidate.wait_until_acquired()).await;
    assert_eq!(get_holder(&store), "candidate");
}

#[tokio::test]
async fn leader_stops_when_renewals_fail_until_the_deadline() {
    let store = SharedStore::default();
    let timings = LeaseTimings { renew_deadline: Duration::from_millis(200), ..TIMINGS };
    let leader = create_candidate(&store, "leader", timings);
    wait_until_work_is_aborted(&leader, || store.lock().is_unavailable = true).await;
    assert!(!leader.is_held());
}

#[tokio::test]
async fn leader_stops_when_another_candidate_holds_the_lease() {
    let store = SharedStore::default();
    let leader = create_candidate(&store, "leader", TIMINGS);
    wait_until_work_is_aborted(&leader, || store.lock().set_holder("other", 3600)).await;
    assert_eq!((leader.is_held(), get_holder(&store)), (false, json!("other")));
}

#[tokio::test]
async fn shutdown_releases_the_lease() {
    let (store, shutdown) = (SharedStore::default(), CancellationToken::new());
    let leader = create_candidate(&store, "leader", TIMINGS);
    let lead = || async {
        assert_eq!(get_holder(&store), "leader");
        shutdown.cancel();
    };
    wait_for("the shutdown", leader.run_as_leader(&shutdown, lead)).await;
    assert_eq!((leader.is_held(), get_holder(&store)), (false, Value::Null));
}

#[tokio::test]
async fn lease_is_renewed_while_the_leaders_runtime_is_blocked() {
    let (store, shutdown, thread) = (SharedStore::default(), CancellationToken::new(), LeaseThread::start().unwrap());
    let candidate_store = store.clone();
    let leader = thread.run(async move { Arc::new(create_candidate(&candidate_store, "leader", TIMINGS)) }).await;
    let (work_store, work_shutdown) = (store.clone(), shutdown.clone());
    let lead = move || {
        let (store, shutdown) = (work_store.clone(), work_shutdown.clone());
        async move {
            let (expected_version, started_at) = (store.lock().version + 3, std::time::Instant::now());
            while store.lock().version < expected_version {
                assert!(started_at.elapsed() < WAIT_TIMEOUT, "the Lease was not renewed");
                std::thread::yield_now();
            }
            shutdown.cancel();
        }
    };
    thread.run_as_leader(leader, shutdown, lead).await;
    assert_eq!(get_holder(&store), Value::Null);
}

#[test]
fn timings_are_scaled_down_only_for_a_short_duration() {
    let build_timings = |seconds: [u64; 5]| {
        let [duration, renew_deadline, renew_interval, retry_interval, request_timeout] =
            seconds.map(Duration::from_secs);
        LeaseTimings { duration, renew_deadline, renew_interval, retry_interval, request_timeout }
    };
    assert_eq!(build_timings([60, 20, 4, 2, 6]).fit_to_duration(), build_timings([60, 20, 4, 2, 6]));
    assert_eq!(build_timings([15, 20, 4, 2, 6]).fit_to_duration(), build_timings([15, 10, 2, 1, 3]));
}
