//! Times a drain from the workload cluster's own watch events, in the same way for every method.

use std::collections::{HashMap, HashSet};
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use evaluation::is_pod_available;
use futures::{TryStreamExt, future};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};

use super::cluster::{DrainCluster, SETUP_TIMEOUT, format_application_name};

/// A slower drain is extrapolated from the pods that it has moved by then.
const MAX_DURATION: Duration = Duration::from_secs(300);

pub struct DrainTime {
    elapsed: Duration,
    moved_count: usize,
    pod_count: usize,
}

impl std::fmt::Display for DrainTime {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { elapsed, moved_count, pod_count } = *self;
        let seconds = elapsed.as_secs_f64();
        if moved_count == pod_count {
            return write!(formatter, "{seconds:.1} s");
        }
        let extrapolated = seconds * pod_count as f64 / moved_count as f64;
        write!(formatter, "{moved_count} pods in {seconds:.0} s, so {extrapolated:.0} s extrapolated")
    }
}

/// Calls `start_drain`, and measures from the first cordon until every pod is Ready on a Node outside `old_nodes`.
/// Fails if a budget is exceeded. The result of `start_drain` is kept until the end.
pub async fn measure_drain<T>(
    cluster: &DrainCluster<'_>,
    old_nodes: &HashSet<String>,
    start_drain: impl AsyncFnOnce() -> Result<T>,
) -> Result<DrainTime> {
    let mut pods = pin!(watcher(Api::<Pod>::all(cluster.client.clone()), watcher::Config::default()));
    let mut tracker = PodTracker { old_nodes, available: HashMap::new(), moved_uids: HashSet::new() };
    while let Some(event @ (watcher::Event::Init | watcher::Event::InitApply(_))) = pods.try_next().await? {
        tracker.record_event(&event);
    }

    let pod_count = cluster.shape.count_pods();
    let minimums: HashMap<_, _> = (cluster.shape.applications.iter().enumerate())
        .map(|(index, app)| (format_application_name(index), app.replicas - app.max_unavailable))
        .collect();
    let wait_for_cordon = tokio::time::timeout(SETUP_TIMEOUT, wait_for_first_cordon(cluster));
    let (cordoned_at, _drain) =
        future::try_join(async { wait_for_cordon.await.context("no Node was cordoned")? }, start_drain()).await?;

    let follow_pods = async {
        while tracker.moved_uids.len() < pod_count {
            let event = pods.try_next().await?.context("the pod watch ended")?;
            if let Some((app, available_count)) = tracker.record_event(&event) {
                ensure!(available_count >= minimums[&app], "{app} had only {available_count} available pods");
            }
        }
        Ok(())
    };
    // A timeout is a valid result: the moved count reports it.
    tokio::time::timeout_at((cordoned_at + MAX_DURATION).into(), follow_pods).await.unwrap_or(Ok(()))?;
    Ok(DrainTime { elapsed: cordoned_at.elapsed() * cluster.speedup, moved_count: tracker.moved_uids.len(), pod_count })
}

async fn wait_for_first_cordon(cluster: &DrainCluster<'_>) -> Result<Instant> {
    let nodes = watcher(Api::<Node>::all(cluster.client.clone()), watcher::Config::default()).applied_objects();
    let is_cordoned = |node: &Node| node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true));
    pin!(nodes.try_filter(|node| future::ready(is_cordoned(node)))).try_next().await?;
    Ok(Instant::now())
}

struct PodTracker<'a> {
    old_nodes: &'a HashSet<String>,
    /// The UIDs of the available pods, by application.
    available: HashMap<String, HashSet<String>>,
    /// The available pods on new Nodes.
    moved_uids: HashSet<String>,
}

impl PodTracker<'_> {
    /// Returns the pod's application, and its number of available pods.
    fn record_event(&mut self, event: &watcher::Event<Pod>) -> Option<(String, usize)> {
        let (pod, is_available) = match event {
            watcher::Event::InitApply(pod) | watcher::Event::Apply(pod) => (pod, is_pod_available(pod)),
            watcher::Event::Delete(pod) => (pod, false),
            watcher::Event::Init | watcher::Event::InitDone => return None,
        };
        let (app, uid) = (pod.labels().get("app")?, pod.uid()?);
        let available = self.available.entry(app.clone()).or_default();
        if is_available {
            if !self.old_nodes.contains(pod.spec.as_ref()?.node_name.as_ref()?) {
                self.moved_uids.insert(uid.clone());
            }
            available.insert(uid);
        } else {
            self.moved_uids.remove(&uid);
            available.remove(&uid);
        }
        Some((app.clone(), available.len()))
    }
}
