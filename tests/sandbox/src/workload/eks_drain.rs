//! What EKS does to the Nodes during a node group's version update or deletion: DR-1 to DR-4 in `aws/RULES.md`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use kube::api::{Api, EvictParams, Patch, PatchParams};
use serde_json::json;
use tokio::time::sleep;

use super::node_manifest::format_node_name;
use super::pod::PodSummary;
use super::simulation::{REQUEST_CONCURRENCY, Simulation, ignore_not_found};
use crate::aws::{
    DrainKind, DrainRequest, InstanceSnapshot, NODE_CREATION_FAILURE, NodegroupSnapshot, POD_EVICTION_FAILURE,
};

// AWS's times, which `WorkloadOptions::eks_speedup` divides.
const NODE_BOOT_TIME: Duration = Duration::from_secs(70);
const NODE_JOIN_TIMEOUT: Duration = Duration::from_secs(15 * 60);
const EVICTION_TIMEOUT: Duration = Duration::from_secs(15 * 60);
const TERMINATION_DELAY: Duration = Duration::from_secs(60);
const DELETION_DRAIN_TIMEOUT: Duration = Duration::from_secs(5 * 60);
/// AWS does not document its interval. This is kubectl's.
const EVICTION_RETRY_INTERVAL: Duration = Duration::from_secs(5);

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const LOAD_BALANCER_EXCLUSION_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// An update's error code, and the ids of the resources involved.
type Failure = (&'static str, Vec<String>);

pub async fn run(simulation: Arc<Simulation>) {
    loop {
        for DrainRequest { nodegroup, kind } in simulation.attachment.take_drain_requests() {
            tokio::spawn(NodegroupDrain { simulation: simulation.clone(), nodegroup }.run(kind));
        }
        sleep(POLL_INTERVAL).await;
    }
}

struct NodegroupDrain {
    simulation: Arc<Simulation>,
    nodegroup: String,
}

impl NodegroupDrain {
    async fn run(self, kind: DrainKind) {
        let result = match kind {
            DrainKind::Update { force, max_unavailable } => self.update_nodes(force, max_unavailable).await,
            DrainKind::Deletion => self.drain_all_nodes().await,
        };
        self.simulation.attachment.finish_drain(&self.nodegroup, result.err());
    }

    /// DR-4: a deletion drains all Nodes at once, and proceeds after the timeout.
    async fn drain_all_nodes(&self) -> Result<(), Failure> {
        let node_names = self.list_node_names(&self.get_snapshot()?.instances);
        self.set_cordoned(&node_names, true).await;
        self.evict_pods(&node_names, DELETION_DRAIN_TIMEOUT).await;
        Ok(())
    }

    async fn update_nodes(&self, force: bool, max_unavailable: usize) -> Result<(), Failure> {
        let result = self.replace_outdated_nodes(force, max_unavailable).await;
        if result.is_err() {
            self.set_cordoned(&self.list_node_names(&self.list_outdated_instances()?), false).await;
        }
        let scale_down_result = self.remove_surge_nodes(force).await;
        result.and(scale_down_result)
    }

    /// DR-1, DR-2: once the new Nodes are Ready, all old ones are cordoned, then drained and terminated in batches.
    async fn replace_outdated_nodes(&self, force: bool, max_unavailable: usize) -> Result<(), Failure> {
        self.wait_for_new_nodes().await?;
        self.set_cordoned(&self.list_node_names(&self.list_outdated_instances()?), true).await;
        loop {
            let mut batch = self.list_outdated_instances()?;
            if batch.is_empty() {
                return Ok(());
            }
            fastrand::shuffle(&mut batch);
            batch.truncate(max_unavailable);
            self.drain_nodes(&self.list_node_names(&batch), force).await?;
            sleep(self.scale_duration(TERMINATION_DELAY)).await;
            for instance in &batch {
                self.terminate_outdated_instance(&instance.id)?;
            }
            self.wait_for_new_nodes().await?;
        }
    }

    /// Launches a replacement only while the group has fewer up-to-date instances than its size before the update.
    fn terminate_outdated_instance(&self, instance_id: &str) -> Result<(), Failure> {
        let snapshot = self.get_snapshot()?;
        let up_to_date_count = snapshot.instances.iter().filter(|instance| !instance.is_outdated).count();
        if up_to_date_count + snapshot.surge < snapshot.desired_size {
            self.simulation.attachment.replace_instance(&self.nodegroup, instance_id);
        } else {
            self.simulation.attachment.remove_surge_instance(&self.nodegroup, instance_id);
        }
        Ok(())
    }

    /// DR-3: the newest instances are drained and terminated until the group has its size before the update.
    async fn remove_surge_nodes(&self, force: bool) -> Result<(), Failure> {
        let snapshot = self.get_snapshot()?;
        let surge_instances = &snapshot.instances[snapshot.instances.len().saturating_sub(snapshot.surge)..];
        let node_names = self.list_node_names(surge_instances);
        self.set_cordoned(&node_names, true).await;
        let result = self.drain_nodes(&node_names, force).await;
        for instance in surge_instances {
            self.simulation.attachment.remove_surge_instance(&self.nodegroup, &instance.id);
        }
        result
    }

    async fn wait_for_new_nodes(&self) -> Result<(), Failure> {
        let deadline = Instant::now() + self.scale_duration(NODE_JOIN_TIMEOUT);
        loop {
            let mut instances = self.get_snapshot()?.instances;
            if instances.iter().any(|instance| instance.is_pending) {
                sleep(self.scale_duration(NODE_BOOT_TIME)).await;
                self.simulation.attachment.complete_launches(&self.nodegroup);
            }
            instances.retain(|instance| {
                !instance.is_outdated && !self.simulation.is_node_ready(&self.get_node_name(instance))
            });
            if instances.is_empty() {
                return Ok(());
            }
            if Instant::now() >= deadline {
                return Err((NODE_CREATION_FAILURE, instances.into_iter().map(|instance| instance.id).collect()));
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// DR-2: pods that remain after the timeout fail the update or, with `force`, are deleted.
    async fn drain_nodes(&self, node_names: &[String], force: bool) -> Result<(), Failure> {
        let remaining_pods = self.evict_pods(node_names, EVICTION_TIMEOUT).await;
        if !remaining_pods.is_empty() && !force {
            let has_pods = |name: &&String| remaining_pods.iter().any(|pod| pod.spec.node_name == **name);
            return Err((POD_EVICTION_FAILURE, node_names.iter().filter(has_pods).cloned().collect()));
        }
        for pod in remaining_pods {
            if let Err(error) = pod.force_delete(&self.simulation.client).await {
                self.simulation.log_error(&format!("deleting pod {}", pod.name_any()), error);
            }
        }
        Ok(())
    }

    /// Returns the pods that are still on the Nodes after `aws_timeout`, scaled.
    async fn evict_pods(&self, node_names: &[String], aws_timeout: Duration) -> Vec<Arc<PodSummary>> {
        let deadline = Instant::now() + self.scale_duration(aws_timeout);
        let mut next_attempt = Instant::now();
        loop {
            let pods =
                self.simulation.pods.state_filter(|pod| node_names.contains(&pod.spec.node_name) && is_evictable(pod));
            if pods.is_empty() || Instant::now() >= deadline {
                return pods;
            }
            if Instant::now() >= next_attempt {
                let evictions = stream::iter(pods);
                evictions.for_each_concurrent(usize::from(REQUEST_CONCURRENCY), |pod| self.evict_pod(pod)).await;
                next_attempt = Instant::now() + self.scale_duration(EVICTION_RETRY_INTERVAL);
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn evict_pod(&self, pod: Arc<PodSummary>) {
        if pod.is_terminating() {
            return;
        }
        let params = EvictParams { delete_options: Some(pod.build_delete_params()), ..EvictParams::default() };
        let pods = Api::<Pod>::namespaced(self.simulation.client.clone(), &pod.namespace().unwrap_or_default());
        match ignore_not_found(pods.evict(&pod.name_any(), &params).await) {
            // A budget allows no disruption yet.
            Err(kube::Error::Api(status)) if status.code == 429 => {}
            Err(error) => self.simulation.log_error(&format!("evicting pod {}", pod.name_any()), error),
            Ok(()) => {}
        }
    }

    async fn set_cordoned(&self, node_names: &[String], is_cordoned: bool) {
        let nodes = Api::<Node>::all(self.simulation.client.clone());
        let patch = Patch::Merge(json!({
            "metadata": {"labels": {LOAD_BALANCER_EXCLUSION_LABEL: is_cordoned.then_some("true")}},
            "spec": {"unschedulable": is_cordoned},
        }));
        for name in node_names {
            if let Err(error) = ignore_not_found(nodes.patch(name, &PatchParams::default(), &patch).await) {
                self.simulation.log_error(&format!("setting spec.unschedulable={is_cordoned} on Node {name}"), error);
            }
        }
    }

    fn get_snapshot(&self) -> Result<NodegroupSnapshot, Failure> {
        let snapshot = self.simulation.attachment.get_nodegroup(&self.nodegroup);
        snapshot.ok_or_else(|| ("InternalFailure", vec![self.nodegroup.clone()]))
    }

    fn list_outdated_instances(&self) -> Result<Vec<InstanceSnapshot>, Failure> {
        Ok(self.get_snapshot()?.instances.into_iter().filter(|instance| instance.is_outdated).collect())
    }

    fn list_node_names(&self, instances: &[InstanceSnapshot]) -> Vec<String> {
        instances.iter().map(|instance| self.get_node_name(instance)).collect()
    }

    fn get_node_name(&self, instance: &InstanceSnapshot) -> String {
        format_node_name(&instance.id, &self.simulation.attachment.region)
    }

    fn scale_duration(&self, aws_duration: Duration) -> Duration {
        aws_duration / self.simulation.options.eks_speedup
    }
}

/// A drain skips finished pods, mirror pods and the pods of DaemonSets.
fn is_evictable(pod: &PodSummary) -> bool {
    !pod.is_finished()
        && pod.get_annotation("kubernetes.io/config.mirror").is_none()
        && !pod.owner_references().iter().any(|owner| owner.kind == "DaemonSet")
}
