//! Records every version of the watched objects, so that a scenario can check the states between its own reads.

use super::workload::{Workload, is_pod_available};
use crate::environment::{POOL, TestEnvironment};
use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{
    Api, Resource,
    runtime::{
        WatchStreamExt,
        watcher::{self, Event},
    },
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Debug,
    sync::{Arc, Mutex},
    time::Duration,
};
use tokio_util::task::AbortOnDropHandle;

const POLL_INTERVAL: Duration = Duration::from_millis(25);

#[derive(Clone)]
struct Version {
    object: Value,
    /// The object is from the initial list.
    is_initial: bool,
    is_deleted: bool,
    /// The Auto Scaling groups, as JSON, when the watch event arrived.
    auto_scaling_groups: String,
}

#[derive(Clone)]
struct History {
    versions: Arc<Mutex<Vec<Version>>>,
    _task: Arc<AbortOnDropHandle<()>>,
}

impl History {
    /// Returns after the initial list.
    async fn record<K>(env: &TestEnvironment, api: Api<K>) -> Self
    where
        K: Resource + Clone + Debug + DeserializeOwned + Serialize + Send + 'static,
    {
        let versions = Arc::<Mutex<Vec<Version>>>::default();
        let (recorded, aws) = (versions.clone(), env.aws.clone());
        let record_event = move |event: Event<K>| {
            let (object, is_initial, is_deleted) = match event {
                Event::InitApply(object) => (json!(object), true, false),
                Event::Apply(object) => (json!(object), false, false),
                Event::Delete(object) => (json!(object), false, true),
                Event::Init | Event::InitDone => return,
            };
            let groups = aws.get_default_scope().call("autoscaling", "DescribeAutoScalingGroups", json!({})).unwrap();
            let auto_scaling_groups = groups.to_string();
            recorded.lock().unwrap().push(Version { object, is_initial, is_deleted, auto_scaling_groups });
        };
        let mut events = watcher::watcher(api, watcher::Config::default()).default_backoff().boxed();
        loop {
            match events.next().await.unwrap().unwrap() {
                Event::InitDone => break,
                event => record_event(event),
            }
        }
        let task = tokio::spawn(async move {
            // The watcher resumes from the last resource version after an error.
            while let Some(result) = events.next().await {
                result.into_iter().for_each(&record_event);
            }
        });
        Self { versions, _task: Arc::new(AbortOnDropHandle::new(task)) }
    }

    fn list_versions(&self) -> Vec<Version> {
        self.versions.lock().unwrap().clone()
    }
}

#[derive(Clone)]
pub struct Histories {
    pods: History,
    nodes: History,
    pools: History,
}

impl Histories {
    pub async fn record(env: &TestEnvironment, workload: &Workload) -> Self {
        Self {
            pods: History::record(env, Api::<Pod>::all(workload.client.clone())).await,
            nodes: History::record(env, Api::<Node>::all(workload.client.clone())).await,
            pools: History::record(env, env.get_api(POOL)).await,
        }
    }

    fn list_pod_versions(&self, app: &str) -> Vec<Version> {
        let versions = self.pods.versions.lock().unwrap();
        versions.iter().filter(|version| version.object["metadata"]["labels"]["app"] == app).cloned().collect()
    }

    /// The lowest number of available pods of `app` at any time.
    pub fn get_min_available(&self, app: &str) -> usize {
        let mut availability = BTreeMap::new();
        let mut min_count = usize::MAX;
        for version in self.list_pod_versions(app) {
            let is_available = !version.is_deleted && is_pod_available(&version.object);
            availability.insert(version.object["metadata"]["uid"].to_string(), is_available);
            if !version.is_initial {
                min_count = min_count.min(availability.values().filter(|is_available| **is_available).count());
            }
        }
        min_count
    }

    pub fn count_terminated_pods(&self, app: &str) -> usize {
        let is_terminated =
            |version: &Version| version.is_deleted || !version.object["metadata"]["deletionTimestamp"].is_null();
        let terminated = self.list_pod_versions(app).into_iter().filter(is_terminated);
        terminated.map(|version| version.object["metadata"]["uid"].to_string()).collect::<BTreeSet<_>>().len()
    }

    /// Resolves once a drain has written to a Node, or evicted a pod of `app`, after this call.
    pub fn wait_for_drain_write(&self, app: &'static str) -> impl Future<Output = ()> + Send + use<> {
        let (histories, initial_count) = (self.clone(), self.count_drain_writes(app));
        async move {
            while histories.count_drain_writes(app) == initial_count {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        }
    }

    fn count_drain_writes(&self, app: &str) -> usize {
        let mut records = BTreeMap::new();
        let mut count = self.count_terminated_pods(app);
        for Version { object: node, .. } in self.nodes.versions.lock().unwrap().iter() {
            let record = &node["metadata"]["annotations"]["ekspool.dev/drain"];
            let previous = records.insert(node["metadata"]["name"].to_string(), record.clone()).unwrap_or_default();
            count += usize::from(previous != *record);
        }
        count
    }

    pub fn assert_no_cordon(&self) {
        for Version { object: node, .. } in self.nodes.list_versions() {
            assert_ne!(node["spec"]["unschedulable"], true, "Node {} was cordoned", node["metadata"]["name"]);
        }
    }

    /// Asserts that pool `name` stayed ready, and that no provider ID left `providerIDList` before its instance.
    pub fn assert_pool_stayed_in_service(&self, name: &str) {
        let mut listed_ids = BTreeSet::new();
        for Version { object: pool, auto_scaling_groups, .. } in self.pools.list_versions() {
            if pool["metadata"]["name"] != name {
                continue;
            }
            assert_eq!(pool["status"]["ready"], true, "{}", pool["status"]);
            let ids: BTreeSet<String> = serde_json::from_value(pool["spec"]["providerIDList"].clone()).unwrap();
            for removed_id in listed_ids.difference(&ids) {
                let instance_id = removed_id.rsplit('/').next().unwrap();
                let is_running = auto_scaling_groups.contains(instance_id);
                assert!(!is_running, "{removed_id} left providerIDList before its instance: {}", pool["status"]);
            }
            listed_ids = ids;
        }
    }
}
