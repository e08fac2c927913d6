//! RolloutSequences. A sequence is cluster-scoped, so each scenario has a private control plane.

mod gates;
mod shards;

use crate::environment::{ControlPlaneMode, EnvironmentOptions, Kind, TestEnvironment, get_condition, wait_until};
use kube::{Api, api::DynamicObject};
use sandbox::{Crds, SEQUENCE, aws::Call};
use serde_json::{Value, json};

const SEQUENCE_NAME: &str = "fleet";

fn build_options(operator_args: &[&str]) -> EnvironmentOptions {
    EnvironmentOptions::for_control_plane(ControlPlaneMode::Private(Crds::Parents)).with_operator_args(operator_args)
}

fn build_stage(name: &str, fields: Value) -> Value {
    sandbox::merge_json(json!({"name": name, "poolSelector": {"matchLabels": {"environment": name}}}), fields)
}

fn build_sequence(stages: &[Value]) -> Value {
    SEQUENCE.build_object(SEQUENCE_NAME, json!({"spec": {"stages": stages}}))
}

/// A pool's name starts with that of its stage.
fn get_stage_name(pool_name: &str) -> &str {
    pool_name.split('-').next().unwrap()
}

/// Runs kubectl without a prediction, which for one pool would depend on the progress of the others.
async fn run_kubectl(env: &TestEnvironment, args: &[&str], stdin: &str) -> anyhow::Result<String> {
    env.control_plane.run_kubectl(&[&["--namespace", &env.namespace], args].concat(), stdin).await?.into_stdout()
}

async fn apply_object(env: &TestEnvironment, object: &Value) {
    run_kubectl(env, &["apply", "-f", "-"], &object.to_string()).await.unwrap();
}

async fn patch_object(env: &TestEnvironment, kind: Kind, name: &str, patch: Value) {
    run_kubectl(env, &["patch", kind.name, name, "--type=merge", "--patch", &patch.to_string()], "").await.unwrap();
}

async fn wait_until_sequence_matches(
    env: &TestEnvironment,
    description: &str,
    predicate: impl Fn(&Value) -> bool,
) -> Value {
    let api = Api::<DynamicObject>::all_with(env.client.clone(), &SEQUENCE.to_api_resource());
    wait_until(&format!("the sequence: {description}"), async || {
        let sequence = json!(api.get(SEQUENCE_NAME).await.unwrap());
        let is_observed = sequence["status"]["observedGeneration"] == sequence["metadata"]["generation"];
        if is_observed && predicate(&sequence) { Ok(sequence) } else { Err(sequence["status"].to_string()) }
    })
    .await
}

async fn wait_for_phase(env: &TestEnvironment, phase: &str) -> Value {
    wait_until_sequence_matches(env, phase, |sequence| sequence["status"]["phase"] == phase).await
}

/// Waits until the pool's UpToDate condition has `reason` and a message that contains `text`.
async fn wait_for_gate(env: &TestEnvironment, pool_name: &str, reason: &str, text: &str) {
    let has_message = |pool: &Value| {
        let condition = get_condition(pool, "UpToDate");
        condition["reason"] == reason && condition["message"].as_str().is_some_and(|message| message.contains(text))
    };
    env.wait_until_pool_matches(pool_name, &format!("{reason} with {text:?}"), has_message).await;
}

fn list_rollout_calls(env: &TestEnvironment) -> Vec<Call> {
    let mut calls = env.list_mutations();
    calls.retain(|call| call.action == "UpdateNodegroupVersion" && call.error.is_none() && !call.replay);
    calls
}

fn get_nodegroup_name(call: &Call) -> &str {
    call.request["nodegroupName"].as_str().unwrap_or_default()
}

/// The node groups of all rollouts, in the order in which they started.
fn list_rolled_nodegroups(env: &TestEnvironment) -> Vec<String> {
    list_rollout_calls(env).iter().map(|call| get_nodegroup_name(call).to_owned()).collect()
}
