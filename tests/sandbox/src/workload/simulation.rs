//! The state that the simulated components share, and their start-up.

use std::collections::HashSet;
use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use futures::StreamExt;
use futures::channel::mpsc::{self, UnboundedSender};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::runtime::reflector::{self, ObjectRef, Store};
use kube::runtime::{Controller, WatchStreamExt, watcher};
use kube::{Api, Client};
use parking_lot::Mutex;

use super::pod::PodSummary;
use super::volumes::VolumeAttacher;
use super::{PodDelays, WorkloadOptions, eks_drain, kubelet, nodes};
use crate::aws::ClusterAttachment;
use crate::kubernetes::access::Access;

/// The number of requests that each simulated component has in flight.
pub const REQUEST_CONCURRENCY: u16 = 32;

pub struct Simulation {
    pub client: Client,
    pub attachment: ClusterAttachment,
    pub options: WorkloadOptions,
    pub pod_delays: Mutex<PodDelays>,
    /// The node groups whose new Nodes stay NotReady.
    pub not_ready_nodegroups: Mutex<HashSet<String>>,
    pub nodes: Store<Node>,
    /// The pods that are bound to a Node.
    pub pods: Store<PodSummary>,
    pub volumes: VolumeAttacher,
    terminated_nodes: Mutex<HashSet<String>>,
    kubelet_queue: UnboundedSender<ObjectRef<PodSummary>>,
    log_file: File,
}

impl Simulation {
    /// Spawns every simulated component on the current runtime.
    pub async fn start(
        access: &Access,
        attachment: ClusterAttachment,
        options: WorkloadOptions,
        log_path: PathBuf,
    ) -> Result<Arc<Self>> {
        let mut config = access.build_client_config().await?;
        // The client would retry an eviction that a budget rejects with 429, and so delay a drain's timeout.
        config.default_retry = false;
        let client = Client::try_from(config)?;

        let (nodes, node_writer) = reflector::store();
        let node_events = watcher(Api::<Node>::all(client.clone()), watcher::Config::default()).default_backoff();
        tokio::spawn(node_events.reflect(node_writer).for_each(|_| async {}));

        let (kubelet_queue, kubelet_requests) = mpsc::unbounded();
        let bound_pods = watcher::Config::default().fields("spec.nodeName!=");
        let pod_controller = Controller::new(Api::all(client.clone()), bound_pods).reconcile_on(kubelet_requests);
        let simulation = Arc::new(Self {
            client,
            attachment,
            pod_delays: Mutex::new(options.pod_delays),
            options,
            not_ready_nodegroups: Mutex::default(),
            nodes,
            pods: pod_controller.store(),
            volumes: VolumeAttacher::default(),
            terminated_nodes: Mutex::default(),
            kubelet_queue,
            log_file: File::options().create(true).append(true).open(log_path)?,
        });
        tokio::spawn(kubelet::run(pod_controller, simulation.clone()));
        tokio::spawn(nodes::run(simulation.clone()));
        tokio::spawn(VolumeAttacher::run(simulation.clone()));
        tokio::spawn(eks_drain::run(simulation.clone()));
        Ok(simulation)
    }

    pub fn get_node(&self, name: &str) -> Option<Arc<Node>> {
        self.nodes.get(&ObjectRef::new(name))
    }

    pub fn is_node_ready(&self, name: &str) -> bool {
        self.get_node(name).is_some_and(|node| {
            let mut conditions = node.status.iter().flat_map(|status| &status.conditions).flatten();
            conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
        })
    }

    /// Makes the kubelet remove the pods of these Nodes, including those that are bound later.
    pub fn mark_nodes_terminated(&self, node_names: &HashSet<String>) {
        self.terminated_nodes.lock().extend(node_names.iter().cloned());
        for pod in self.pods.state_filter(|pod| node_names.contains(&pod.spec.node_name)) {
            // The queue is closed only during shutdown.
            let _ = self.kubelet_queue.unbounded_send(ObjectRef::from_obj(&*pod));
        }
    }

    pub fn is_node_terminated(&self, name: &str) -> bool {
        self.terminated_nodes.lock().contains(name)
    }

    /// Appends a failure to `simulation.log`.
    pub fn log_error(&self, operation: &str, error: impl Display) {
        let _ = writeln!(&self.log_file, "{} {operation} failed: {error:#}", Timestamp::now());
    }
}

/// Treats 404 as success, for a request whose object may have been deleted.
pub fn ignore_not_found<T>(result: kube::Result<T>) -> kube::Result<()> {
    match result {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        result => result.map(drop),
    }
}
