//! Evaluates the Flux health check of `docs/gitops.md` with the API server's CEL interpreter, which Flux also uses.

use super::environment::ChartEnvironment;
use crate::environment::wait_until_equal;
use sandbox::{Crds, get_repository_root};
use serde_json::{Value, json};

fn read_documented_health_check() -> Value {
    let page = std::fs::read_to_string(get_repository_root().join("docs/gitops.md")).unwrap();
    let block = page.split("```").find_map(|block| block.strip_prefix("yaml\nhealthCheckExprs:")).unwrap();
    serde_yaml::from_str::<Value>(block).unwrap()[0].take()
}

#[tokio::test]
async fn flux_health_check_classifies_the_pools_of_both_controllers() {
    let env = ChartEnvironment::start(Crds::None).await;
    env.install_schemaless_crd("example.com", "Sample").await;
    let check = read_documented_health_check();
    let [failed, current] = ["failed", "current"].map(|name| check[name].as_str().unwrap());
    // Flux evaluates `failed` first, and declares the object's top-level fields as variables.
    let health = format!("({failed}) ? 'Failed' : ({current}) ? 'Current' : 'InProgress'");
    let build_object = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "flux"}, "spec": spec});
    let rule = json!({"apiGroups": ["example.com"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["samples"]});
    let validation = json!({"expression": format!("[object.status].all(status, ({health}) == object.expected)")});
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]});
    env.apply(&build_object("ValidatingAdmissionPolicy", policy)).await;
    let binding = json!({"policyName": "flux", "validationActions": ["Deny"]});
    env.apply(&build_object("ValidatingAdmissionPolicyBinding", binding)).await;
    let evaluate = async |status: &Value, expected: &str| {
        let sample = json!({"apiVersion": "example.com/v1", "kind": "Sample", "metadata": {"name": "pool"}, "status": status, "expected": expected});
        env.try_kubectl("create --dry-run=server -f -", &sample.to_string()).await
    };
    let is_enforced = async || evaluate(&json!({}), "Other").await.stderr.contains("denied request");
    wait_until_equal("the policy's enforcement", true, is_enforced).await;

    let build_status = |is_ready: bool, conditions: &[(&str, &str)]| {
        let conditions = conditions.iter().map(|(kind, status)| json!({"type": kind, "status": status}));
        json!({"ready": is_ready, "conditions": Value::from_iter(conditions)})
    };
    for (status, expected) in [
        (build_status(true, &[("UpToDate", "True"), ("Stalled", "False")]), "Current"),
        (build_status(true, &[("UpToDate", "False"), ("Stalled", "False")]), "InProgress"),
        (build_status(true, &[("UpToDate", "False"), ("Stalled", "True")]), "Failed"),
        (build_status(true, &[("Ready", "True"), ("EKSNodegroupReady", "True")]), "Current"),
        (build_status(false, &[("Ready", "False")]), "InProgress"),
        (json!({"ready": true}), "Current"),
        (json!({}), "InProgress"),
    ] {
        let output = evaluate(&status, expected).await;
        assert!(output.success, "{status} is not {expected}: {}", output.stderr);
    }
}
