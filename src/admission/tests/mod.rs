mod deletion;
mod launch_settings;
mod mutate;
mod recovery;
mod restore;
mod validate;

use crate::api::names;
use serde_json::{Value, json};

fn merge(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}

/// The unlabelled object `default/web`.
fn build_object(spec: Value) -> Value {
    json!({"metadata": {"namespace": "default", "name": "web", "uid": "pool-uid"}, "spec": spec})
}

fn with_label(object: Value, value: &str) -> Value {
    merge(object, json!({"metadata": {"labels": {names::MANAGED_LABEL: value}}}))
}

fn with_annotation(object: Value, name: &str, value: impl Into<Value>) -> Value {
    merge(object, json!({"metadata": {"annotations": {name: value.into()}}}))
}

fn get_annotation<'a>(object: &'a Value, name: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][name].as_str()
}

fn build_machine_pool_reference(uid: &str) -> Value {
    json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "MachinePool", "name": "web", "uid": uid})
}

/// A claimed standalone pool whose node group has 3 nodes. `binding` is merged over a binding without a template.
fn build_running_pool(spec: Value, binding: Value) -> Value {
    let default_binding = json!({
        "format": 1, "pool": "default/web", "region": "us-east-1", "cluster": "demo", "nodegroup": "web",
        "template": {"mode": "none"}, "origin": "created", "uid": "pool-uid", "managementCluster": "cluster-uid",
    });
    let spec = merge(json!({"eksClusterName": "demo", "eksNodegroupName": "web"}), spec);
    let pool = with_label(build_object(spec), "true");
    let status = json!({
        "ready": true, "replicas": 3, "launchTemplateVersion": "1",
        "nodegroup": {"state": "ACTIVE", "version": "1.33", "releaseVersion": "1.33.1-20260101"},
        "conditions": [{"type": "UpToDate", "status": "True", "lastTransitionTime": "2027-01-01T00:00:00Z"}],
    });
    let pool = merge(pool, json!({"metadata": {"finalizers": [names::FINALIZER]}, "status": status}));
    with_annotation(pool, names::BINDING, merge(default_binding, binding).to_string())
}
