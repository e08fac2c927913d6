//! Code shared by the `bench` and `interop` binaries: real provider managers, manifests and polling.

mod application;
mod components;
mod manager;
mod manifests;
mod object_client;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use sandbox::aws::{Call, REGION, SimConfig};
use serde_json::{Value, json};

pub use application::{build_application, is_pod_available};
pub use components::ProviderComponents;
pub use manager::{CAPA_KEY, Manager, Provider};
pub use manifests::{ClusterFixture, KUBERNETES_VERSION, build_managed_template_spec, get_recommended_ami};
pub use object_client::ObjectClient;

pub const MANAGED_LABEL: &str = "ekspool.dev/managed";
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Returns the simulator configuration that is most favourable to CAPA. CAPA sleeps for 30 s whenever a node group is
/// in transition, and updates a pool whenever its instances are listed in a different order.
pub fn build_zero_delay_config() -> SimConfig {
    SimConfig {
        create_duration: Duration::ZERO,
        config_update_duration: Duration::ZERO,
        shuffle_lists: false,
        ..SimConfig::default()
    }
}

/// Returns the environment variables that point an AWS SDK at the simulator's `endpoint`, signing with `access_key`.
pub fn build_aws_env<'a>(endpoint: &'a str, access_key: &'a str) -> [(&'static str, &'a str); 5] {
    [
        ("AWS_ENDPOINT_URL", endpoint),
        ("AWS_REGION", REGION),
        ("AWS_ACCESS_KEY_ID", access_key),
        ("AWS_SECRET_ACCESS_KEY", "sandbox"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ]
}

/// Polls until `probe` succeeds. After `timeout`, returns its last error.
pub async fn wait_until<T>(
    description: &str,
    timeout: Duration,
    mut probe: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let started = Instant::now();
    loop {
        match probe().await {
            Err(_) if started.elapsed() < timeout => tokio::time::sleep(POLL_INTERVAL).await,
            result => return result.with_context(|| format!("timed out after {timeout:?} waiting for {description}")),
        }
    }
}

/// Waits until the API server calls the operator's mutating webhook: it loads new configurations asynchronously.
pub async fn wait_for_admission(objects: &ObjectClient) -> Result<()> {
    let probe = ClusterFixture { namespace: "default", name: "probe" }.build_standalone_pool("probe", json!({}));
    wait_until("the operator's webhook", Duration::from_secs(60), async || {
        let admitted = objects.create_dry_run(&probe).await?;
        ensure!(admitted["metadata"]["labels"][MANAGED_LABEL] == "true", "admission did not set {MANAGED_LABEL}=true");
        Ok(())
    })
    .await
}

/// Returns the `nodegroupName` parameter of an EKS call.
pub fn get_nodegroup_name(call: &Call) -> Option<&str> {
    call.request["nodegroupName"].as_str()
}

/// Returns null if the object has no such condition.
pub fn get_condition<'a>(object: &'a Value, condition_type: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == condition_type).unwrap_or(&Value::Null)
}

pub fn is_condition_true(object: &Value, condition_type: &str) -> bool {
    get_condition(object, condition_type)["status"] == "True"
}
