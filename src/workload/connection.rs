//! One connection to a workload cluster: its client, and the cache that its watches maintain.

use super::{
    client::{RequestError, WorkloadClient},
    decode::{self, ApiObject, Interner},
    watch::{Change, list_objects, watch_objects},
};
use crate::model::{
    cluster_snapshot::{ClusterSnapshot, ObjectMap},
    drain::{REQUEST_TIMEOUT, RequestLog},
    workload::{ProviderIds, WorkloadError},
};
use futures::FutureExt;
use http::StatusCode;
use kube::{api::ListParams, core::Request};
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use std::{
    collections::BTreeMap,
    panic::AssertUnwindSafe,
    sync::{Arc, OnceLock},
    time::Duration,
};
use tokio::{
    sync::{Notify, watch},
    task::JoinSet,
    time::Instant,
};

const MIN_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct ClusterState {
    pub snapshot: ClusterSnapshot,
    pub requests: RequestLog,
}

enum WatchFault {
    Listing,
    Broken(WorkloadError),
}

/// Dropping it ends the watches.
pub struct Connection {
    shared: Arc<Shared>,
    /// Started by the first read of the cache.
    watches: OnceLock<JoinSet<()>>,
}

struct Shared {
    client: WorkloadClient,
    /// Locked before `state`. The cache is current if and only if this is empty. By resource name.
    faults: Mutex<BTreeMap<&'static str, WatchFault>>,
    state: Mutex<ClusterState>,
    changes: watch::Sender<()>,
    retry_requested: Notify,
}

impl Connection {
    pub fn new(client: WorkloadClient) -> Self {
        let shared = Shared {
            client,
            faults: Mutex::new([(decode::Node::RESOURCE, WatchFault::Listing)].into()),
            state: Mutex::default(),
            changes: watch::Sender::new(()),
            retry_requested: Notify::new(),
        };
        Self { shared: Arc::new(shared), watches: OnceLock::new() }
    }

    pub fn get_client(&self) -> &WorkloadClient {
        &self.shared.client
    }

    /// Signals every change of the cache, of the request log and of a watch's health.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.shared.changes.subscribe()
    }

    /// Calls `function` with the cache, unless a watch is broken or has not listed its objects yet.
    pub fn with_state<T>(&self, function: impl FnOnce(&mut ClusterState) -> T) -> Result<T, WorkloadError> {
        let faults = self.shared.faults.lock();
        if let Some(error) = find_watch_error(&faults) {
            return Err(error.clone());
        }
        if let Some(resource) = faults.keys().next() {
            let cluster_name = &self.shared.client.endpoint.cluster_name;
            return Err(WorkloadError::Unreachable(format!(
                "the list of {resource} in EKS cluster {cluster_name} has not finished"
            )));
        }
        Ok(function(&mut self.shared.state.lock()))
    }

    /// Also works while a watch is broken, so that no response is lost.
    pub fn update_requests(&self, update: impl FnOnce(&mut RequestLog)) {
        update(&mut self.shared.state.lock().requests);
        self.shared.changes.send_replace(());
    }

    /// Checks that the cluster responds, starts or retries the watches, and waits a limited time for their lists.
    pub async fn synchronize(&self) -> Result<(), WorkloadError> {
        let client = self.get_client();
        let probe = async {
            let request = Request::new(decode::Node::PATH).list(&ListParams::default().limit(1))?;
            client.send_for_json::<IgnoredAny>(request).await
        };
        probe.await.map_err(|error| client.describe_error("list nodes", error))?;

        let mut changes = self.subscribe();
        self.watches.get_or_init(|| start_watches(&self.shared));
        self.shared.faults.lock().values_mut().for_each(|fault| *fault = WatchFault::Listing);
        self.shared.retry_requested.notify_waiters();
        let is_listing = || {
            let faults = self.shared.faults.lock();
            !faults.is_empty() && find_watch_error(&faults).is_none()
        };
        let wait_for_lists = async { while is_listing() && changes.changed().await.is_ok() {} };
        // After a timeout, `with_state` names the list that is missing.
        tokio::time::timeout(REQUEST_TIMEOUT.unsigned_abs(), wait_for_lists).await.ok();
        self.with_state(|_| ())
    }

    /// The Nodes `ids` and their pods from the API server, with the cached controllers. It has no budgets and no volumes.
    pub async fn list_uncached(&self, ids: &ProviderIds) -> Result<ClusterSnapshot, WorkloadError> {
        let nodes = self.list::<decode::Node>(|node| ids.contains(&node.provider_id)).await?;
        let pods =
            self.list::<decode::Pod>(|pod| pod.node_name.as_ref().is_some_and(|name| nodes.contains_key(name))).await?;
        self.with_state(|ClusterState { snapshot, .. }| ClusterSnapshot {
            nodes,
            pods,
            deployments: snapshot.deployments.clone(),
            replica_sets: snapshot.replica_sets.clone(),
            stateful_sets: snapshot.stateful_sets.clone(),
            ..ClusterSnapshot::default()
        })
    }

    async fn list<T: ApiObject>(
        &self,
        predicate: impl Fn(&T::View) -> bool,
    ) -> Result<ObjectMap<T::View>, WorkloadError> {
        let client = self.get_client();
        match list_objects::<T>(client, &mut Interner::default(), predicate).await {
            Ok((objects, _)) => Ok(objects),
            Err(error) => Err(client.describe_error(&format!("list {}", T::RESOURCE), error)),
        }
    }
}

fn find_watch_error<'a>(faults: &'a BTreeMap<&'static str, WatchFault>) -> Option<&'a WorkloadError> {
    faults.values().find_map(|fault| if let WatchFault::Broken(error) = fault { Some(error) } else { None })
}

fn start_watches(shared: &Arc<Shared>) -> JoinSet<()> {
    fn start<T: ApiObject>(shared: &Arc<Shared>, tasks: &mut JoinSet<()>) {
        shared.faults.lock().insert(T::RESOURCE, WatchFault::Listing);
        tasks.spawn(maintain_cache::<T>(shared.clone()));
    }
    let mut tasks = JoinSet::new();
    start::<decode::Pod>(shared, &mut tasks);
    start::<decode::Budget>(shared, &mut tasks);
    start::<decode::Deployment>(shared, &mut tasks);
    start::<decode::ReplicaSet>(shared, &mut tasks);
    start::<decode::StatefulSet>(shared, &mut tasks);
    start::<decode::DaemonSet>(shared, &mut tasks);
    start::<decode::Volume>(shared, &mut tasks);
    start::<decode::VolumeAttachment>(shared, &mut tasks);
    // Last, because its initial fault covers the watches that are not registered yet.
    start::<decode::Node>(shared, &mut tasks);
    tasks
}

/// Never returns. After an error the resource is listed again, so the cache is never current with events missing.
async fn maintain_cache<T: ApiObject>(shared: Arc<Shared>) {
    let apply_change = |change| {
        let mut faults = shared.faults.lock();
        let mut state = shared.state.lock();
        let objects = T::select_map(&mut state.snapshot);
        match change {
            Change::Replace(listed) => {
                *objects = listed;
                faults.remove(T::RESOURCE);
            }
            Change::Apply(key, view) if objects.get(&key) == Some(&view) => return,
            Change::Apply(key, view) => drop(objects.insert(key, view)),
            Change::Delete(key) => drop(objects.remove(&key)),
        }
        shared.changes.send_replace(());
    };
    let mut backoff = MIN_BACKOFF;
    loop {
        let started_at = Instant::now();
        let watch = AssertUnwindSafe(watch_objects::<T>(&shared.client, &apply_change)).catch_unwind();
        let Err(error) = watch.await.unwrap_or_else(|_| Err(RequestError::NoResponse("the watch panicked".into())));
        if started_at.elapsed() > MAX_BACKOFF {
            backoff = MIN_BACKOFF;
        }
        // 410 only means that the resourceVersion has expired.
        let fault = if error.has_code(StatusCode::GONE) {
            WatchFault::Listing
        } else {
            let error = shared.client.describe_error(&format!("watch {}", T::RESOURCE), error);
            tracing::debug!(%error, "a watch of the workload cluster failed");
            WatchFault::Broken(error)
        };
        let retry_requested = shared.retry_requested.notified();
        shared.faults.lock().insert(T::RESOURCE, fault);
        shared.changes.send_replace(());
        tokio::time::timeout(backoff, retry_requested).await.ok();
        backoff = (backoff * 2).min(MAX_BACKOFF);
    }
}
