//! Scenarios with mocks of CAPA's webhooks, and with the CRD changes that CAPA has announced.

mod exemption;
mod mock_webhooks;
mod native_fields;
mod newer_version;

use crate::environment::TestEnvironment;
use serde_json::{Value, json};

/// Replaces the spec of an installed CRD, as an upgrade of CAPA does.
pub async fn patch_crd(env: &TestEnvironment, crd: &Value) {
    let args = ["patch", "crd", crd["metadata"]["name"].as_str().unwrap(), "--type=merge", "--patch-file=/dev/stdin"];
    let patch = json!({"spec": {"versions": crd["spec"]["versions"], "conversion": crd["spec"]["conversion"]}});
    env.run_kubectl(&args, &patch.to_string()).await.into_stdout().unwrap();
}
