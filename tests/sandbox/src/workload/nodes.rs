//! Registers a Node for each simulated instance, updates it, and deletes it when the instance terminates.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::{FutureExt, StreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::api::{Api, DeleteParams, Patch, PatchParams, PostParams};
use serde_json::json;

use super::node_manifest::{NodeState, build_node, format_node_name};
use super::simulation::{REQUEST_CONCURRENCY, Simulation, ignore_not_found};
use crate::aws::{InstanceSnapshot, NodegroupSnapshot};

/// The simulator's clock advances only when it is read, so there is nothing to watch.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The state last written to each Node, by name. As with a real kubelet, a deleted Node is not registered again.
type AppliedStates = HashMap<String, NodeState>;

struct NodeChange<'a> {
    name: String,
    nodegroup: &'a NodegroupSnapshot,
    instance: &'a InstanceSnapshot,
    previous: Option<NodeState>,
    desired: NodeState,
}

pub async fn run(simulation: Arc<Simulation>) {
    let mut applied_states = AppliedStates::new();
    loop {
        let nodegroups = simulation.attachment.list_nodegroups();
        let (changes, terminated_names) = plan_changes(&simulation, &nodegroups, &applied_states);
        if !terminated_names.is_empty() {
            simulation.mark_nodes_terminated(&terminated_names);
        }
        let api = &Api::<Node>::all(simulation.client.clone());
        let mut requests = Vec::new();
        for name in terminated_names {
            requests.push(async move { (delete_node(api, &name).await, name, None) }.boxed());
        }
        for change in changes {
            let region = &simulation.attachment.region;
            requests.push(async move { (change.apply(api, region).await, change.name, Some(change.desired)) }.boxed());
        }
        let mut results = stream::iter(requests).buffer_unordered(REQUEST_CONCURRENCY.into());
        while let Some((result, name, state)) = results.next().await {
            match (result, state) {
                (Ok(()), Some(state)) => drop(applied_states.insert(name, state)),
                (Ok(()), None) => drop(applied_states.remove(&name)),
                // The next iteration plans the same change again.
                (Err(error), _) => simulation.log_error(&format!("writing Node {name}"), error),
            }
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// Returns the Nodes to create or update, and the names of those whose instance has terminated.
fn plan_changes<'a>(
    simulation: &Simulation,
    nodegroups: &'a [NodegroupSnapshot],
    applied_states: &AppliedStates,
) -> (Vec<NodeChange<'a>>, HashSet<String>) {
    let mut changes = Vec::new();
    let mut terminated_names: HashSet<_> = applied_states.keys().cloned().collect();
    for nodegroup in nodegroups {
        let can_become_ready = !simulation.not_ready_nodegroups.lock().contains(&nodegroup.name);
        for instance in nodegroup.instances.iter().filter(|instance| instance.launch_config.can_join) {
            let name = format_node_name(&instance.id, &simulation.attachment.region);
            terminated_names.remove(&name);
            let previous = applied_states.get(&name);
            let is_ready = previous.is_some_and(|state| state.is_ready) || (can_become_ready && !instance.is_pending);
            let is_cordoned =
                simulation.get_node(&name).and_then(|node| node.spec.as_ref()?.unschedulable) == Some(true);
            let desired = NodeState::new(nodegroup, is_ready, is_cordoned);
            if previous != Some(&desired) {
                changes.push(NodeChange { name, nodegroup, instance, previous: previous.cloned(), desired });
            }
        }
    }
    (changes, terminated_names)
}

async fn delete_node(api: &Api<Node>, name: &str) -> Result<()> {
    Ok(ignore_not_found(api.delete(name, &DeleteParams::default()).await)?)
}

impl NodeChange<'_> {
    async fn apply(&self, api: &Api<Node>, region: &str) -> Result<()> {
        let Self { name, desired, .. } = self;
        let Some(previous) = &self.previous else {
            api.create(&PostParams::default(), &build_node(self.nodegroup, self.instance, region, desired)?).await?;
            return Ok(());
        };
        let Some(mut node) = api.get_opt(name).await? else { return Ok(()) };
        if previous.is_ready != desired.is_ready {
            let patch = Patch::Merge(json!({"status": {"conditions": desired.build_conditions()}}));
            node = api.patch_status(name, &PatchParams::default(), &patch).await?;
        }

        // Labels and taints that others have added are kept.
        let removed_labels = previous.nodegroup_labels.keys().map(|key| (key, None));
        let desired_labels = desired.nodegroup_labels.iter().map(|(key, value)| (key, Some(value)));
        let labels: BTreeMap<_, _> = removed_labels.chain(desired_labels).collect();
        let mut taints = node.spec.take().and_then(|spec| spec.taints).unwrap_or_default();
        taints.retain(|taint| {
            let mut managed_taints = previous.taints.iter().chain(&desired.taints);
            !managed_taints.any(|managed| managed.key == taint.key && managed.effect == taint.effect)
        });
        taints.extend_from_slice(&desired.taints);
        let patch = json!({
            "metadata": {"resourceVersion": node.resource_version(), "labels": labels},
            "spec": {"taints": taints},
        });
        api.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await?;
        Ok(())
    }
}
