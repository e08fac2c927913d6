//! Maps a pod to the workload that it is a replica of.

use crate::model::cluster_snapshot::{ClusterSnapshot, Controller, ControllerRef, Pod};

/// `<kind> <namespace>/<name>`. A pod without a controller is its own workload.
pub fn get_workload_name(snapshot: &ClusterSnapshot, pod: &Pod) -> String {
    let Some(reference) = &pod.template.controller else { return format!("Pod {}", pod.key) };
    let owner = find_controller(snapshot, &reference.kind, &reference.key).and_then(|found| found.owner.as_ref());
    let ControllerRef { kind, key } = owner.filter(|owner| &*owner.kind == "Deployment").unwrap_or(reference);
    format!("{kind} {key}")
}

/// `None` if the workload's kind is not watched, or its controller does not exist.
pub fn get_replicas(snapshot: &ClusterSnapshot, workload_name: &str) -> Option<i32> {
    let (kind, key) = workload_name.split_once(' ')?;
    find_controller(snapshot, kind, key).map(|controller| controller.replicas)
}

/// The Node that the pod's controller puts every pod on.
pub fn get_fixed_node_name<'a>(snapshot: &'a ClusterSnapshot, pod: &Pod) -> Option<&'a str> {
    let reference = pod.template.controller.as_ref()?;
    find_controller(snapshot, &reference.kind, &reference.key)?.fixed_node_name.as_deref()
}

fn find_controller<'a>(snapshot: &'a ClusterSnapshot, kind: &str, key: &str) -> Option<&'a Controller> {
    match kind {
        "Deployment" => snapshot.deployments.get(key),
        "ReplicaSet" => snapshot.replica_sets.get(key),
        "StatefulSet" => snapshot.stateful_sets.get(key),
        _ => None,
    }
}
