//! Blue/green replacements. Blue is the old node group, and green the new one.

mod blocked;
mod completion;
mod crashes;
mod history;
mod rollback;
mod validation;
mod workload;

use crate::environment::{TestEnvironment, merge_json};
use ekspool::api::names::derive_second_nodegroup_name;
use serde_json::{Value, json};

const BLUE_INSTANCE_TYPE: &str = "t3.medium";
const GREEN_INSTANCE_TYPE: &str = "m5.large";

/// The spec of a pool that allows replacements. `blue_green` is merged into `spec.rollout.blueGreen`.
fn build_replaceable_spec(blue_green: Value) -> Value {
    let blue_green = merge_json(json!({"soak": "1s"}), blue_green);
    json!({"instanceType": BLUE_INSTANCE_TYPE, "rollout": {"replacementPolicy": "IfRequired", "blueGreen": blue_green}})
}

async fn set_instance_type(env: &TestEnvironment, pool_name: &str, instance_type: &str) {
    env.patch_pool_spec(pool_name, json!({"instanceType": instance_type})).await;
}

async fn wait_for_phase(env: &TestEnvironment, pool_name: &str, phase: &str) -> Value {
    let is_in_phase = |pool: &Value| pool["status"]["replacement"]["phase"] == phase;
    env.wait_until_pool_matches(pool_name, &format!("phase {phase}"), is_in_phase).await
}

/// Waits until the pool is up to date with `nodegroup_name`, and asserts that it is the only node group.
async fn wait_for_only_nodegroup(env: &TestEnvironment, pool_name: &str, nodegroup_name: &str) -> Value {
    let pool = env.wait_until_up_to_date_with(pool_name, |status| status["nodegroup"]["name"] == nodegroup_name).await;
    assert_eq!(pool["status"]["replacement"], Value::Null);
    assert_eq!(list_nodegroup_names(env), json!([nodegroup_name]));
    pool
}

fn list_nodegroup_names(env: &TestEnvironment) -> Value {
    env.call_aws_out_of_band("eks", "ListNodegroups", json!({"clusterName": "demo"}))["nodegroups"].take()
}

/// Lists the node group name of each successful call of `action`, in order.
fn list_requested_names(env: &TestEnvironment, action: &str) -> Value {
    env.list_successful_requests(action).into_iter().map(|mut request| request["nodegroupName"].take()).collect()
}
