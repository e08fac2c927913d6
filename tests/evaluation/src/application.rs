//! The applications that run in a workload cluster.

use k8s_openapi::api::core::v1::Pod;
use sandbox::{Kind, merge_json};
use serde_json::{Value, json};

const DEPLOYMENT: Kind = Kind { group: "apps", version: "v1", name: "Deployment" };
const BUDGET: Kind = Kind { group: "policy", version: "v1", name: "PodDisruptionBudget" };

/// Returns a Deployment whose pods have the label `app`, and its PodDisruptionBudget. `pod_spec` is merged into theirs.
pub fn build_application(name: &str, replicas: usize, max_unavailable: usize, pod_spec: Value) -> [Value; 2] {
    let selector = json!({"matchLabels": {"app": name}});
    let resources = json!({"requests": {"cpu": "100m", "memory": "128Mi"}});
    let pod_spec =
        merge_json(json!({"containers": [{"name": "main", "image": "app", "resources": resources}]}), pod_spec);
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod_spec});
    [
        (DEPLOYMENT, json!({"replicas": replicas, "selector": selector, "template": template})),
        (BUDGET, json!({"maxUnavailable": max_unavailable, "selector": selector})),
    ]
    .map(|(kind, spec)| kind.build_namespaced_object("default", name, json!({"spec": spec})))
}

pub fn is_pod_available(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| &status.conditions).flatten();
    pod.metadata.deletion_timestamp.is_none()
        && conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}
