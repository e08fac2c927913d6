//! The readiness of a node group's Nodes.

use super::{fit::Candidate, pod_class::is_daemon_set_pod};
use crate::model::{
    cluster_snapshot::{ClusterSnapshot, DaemonSet, Node, NodeReadiness},
    nodegroup::Taint,
    scheduling::is_startup_taint,
    workload::{NodeSummary, ProviderIds},
};
use std::collections::HashSet;

/// `pool` is `<namespace>/<name>`.
pub fn summarize_nodes(snapshot: &ClusterSnapshot, pool: &str, ids: &ProviderIds) -> NodeSummary {
    let (members, others): (Vec<&Node>, Vec<&Node>) =
        snapshot.nodes.values().partition(|node| ids.contains(&node.provider_id));
    let ready_pods = snapshot.pods.values().filter(|pod| pod.is_ready && is_daemon_set_pod(pod));
    let ready_daemons: HashSet<(&str, &str)> = ready_pods
        .filter_map(|pod| Some((&*pod.template.controller.as_ref()?.key, pod.node_name.as_deref()?)))
        .collect();
    let has_ready_pod = |key: &str, node: &Node| ready_daemons.contains(&(key, &*node.name));

    // A DaemonSet that is Ready on none of the other Nodes that it selects implies nothing about these Nodes.
    let is_broken = |key: &str, daemon_set: &DaemonSet| {
        let is_selected = |node: &&&Node| node.readiness == NodeReadiness::Ready && selects_node(daemon_set, node);
        let mut selected = others.iter().filter(is_selected).peekable();
        selected.peek().is_some() && !selected.any(|node| has_ready_pod(key, node))
    };
    let required: Vec<_> =
        snapshot.daemon_sets.iter().filter(|(key, daemon_set)| !is_broken(key, daemon_set)).collect();
    let is_ready = |node: &Node| {
        node.readiness == NodeReadiness::Ready
            && !node.taints.iter().any(is_startup_taint)
            && required.iter().all(|(key, daemon_set)| has_ready_pod(key, node) || !selects_node(daemon_set, node))
    };
    let is_cordoned_for_pool = |node: &Node| {
        node.cordoned_by.as_deref() == Some(pool) || node.record.as_ref().is_some_and(|record| record.pool == pool)
    };
    let count_members = |predicate: &dyn Fn(&Node) -> bool| members.iter().map(|node| i32::from(predicate(node))).sum();
    let get_id =
        |node: &&Node| if node.provider_id.is_empty() { node.name.to_string() } else { node.provider_id.clone() };
    NodeSummary {
        ready_count: count_members(&is_ready),
        cordoned_count: count_members(&is_cordoned_for_pool),
        other_schedulable: others.iter().filter(|node| node.is_schedulable()).map(get_id).collect(),
    }
}

/// The DaemonSet controller adds tolerations for the taints of node conditions.
fn selects_node(daemon_set: &DaemonSet, node: &Node) -> bool {
    let is_condition_taint = |taint: &Taint| taint.key.starts_with("node.kubernetes.io/");
    Candidate::InService(node).check_constraints(&daemon_set.constraints, is_condition_taint).is_ok()
}
