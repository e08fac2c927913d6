//! Operations that must never delete or replace nodes by accident.
//!
//! The operator reads the pools of all namespaces to find adopters and role users. A scenario on a shared control
//! plane therefore gives unique names to the node groups that it adopts and to its roles.

mod aws_errors;
mod deletion_intent;
mod deletion_protection;
mod https_proxy;
mod management_clusters;
mod out_of_band;
mod pause;
mod pool_state;
mod restore;
mod shared_resources;
mod user_input;

use crate::environment::{ControlPlaneMode, EnvironmentOptions, Kind, POOL, TestEnvironment, merge_json};
use sandbox::aws::Call;
use serde_json::{Value, json};

const TAG_ACTIONS: [&str; 7] =
    ["TagResource", "UntagResource", "CreateTags", "CreateOrUpdateTags", "DeleteTags", "TagRole", "UntagRole"];
const DELETE_FOR_MOVE: &str = "clusterctl.cluster.x-k8s.io/delete-for-move";
/// The access key of the operator in the second management cluster. Its prefix binds it to the shipped IAM policy.
const SECOND_OPERATOR_KEY: &str = "AKIAOPERATORSECOND";

/// Starts an operator on another control plane, with the same namespace name and AWS account as `first`.
async fn start_second_management_cluster(first: &TestEnvironment, operator_args: &[&str]) -> TestEnvironment {
    let options = EnvironmentOptions {
        shared_aws: Some(first.aws.clone()),
        namespace: Some(first.namespace.clone()),
        env_vars: vec![("AWS_ACCESS_KEY_ID".into(), SECOND_OPERATOR_KEY.into())],
        ..EnvironmentOptions::for_control_plane(ControlPlaneMode::BesideCapa)
    };
    TestEnvironment::start_with(options.with_operator_args(operator_args)).await
}

/// A managed template whose AMI is looked up, so that rendering it again after `publish_amis` would replace the nodes.
fn build_managed_template_spec() -> Value {
    json!({"awsLaunchTemplate": {"ami": {"eksLookupType": "AmazonLinux2023"}, "sshKeyName": "first"}})
}

fn build_annotation_patch(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

fn build_owner_reference(owner: &Value) -> Value {
    let metadata = &owner["metadata"];
    json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"]})
}

/// Lists the mutating calls from `call_index` on, including failed ones.
fn list_mutations_since(env: &TestEnvironment, call_index: usize) -> Vec<Call> {
    env.aws.list_calls_since(call_index).into_iter().filter(|call| call.mutating).collect()
}

fn list_mutation_actions_since(env: &TestEnvironment, call_index: usize) -> Vec<String> {
    list_mutations_since(env, call_index).into_iter().map(|call| call.action).collect()
}

#[track_caller]
fn assert_no_mutations_since(env: &TestEnvironment, call_index: usize) {
    let mutations = list_mutations_since(env, call_index);
    assert!(mutations.is_empty(), "expected no AWS mutation: {mutations:#?}");
}

#[track_caller]
fn assert_only_tag_mutations_since(env: &TestEnvironment, call_index: usize) {
    let mut mutations = list_mutations_since(env, call_index);
    mutations.retain(|call| !TAG_ACTIONS.contains(&call.action.as_str()));
    assert!(mutations.is_empty(), "expected only tag mutations: {mutations:#?}");
}

/// Asserts that the node group and the instances that `pool` reported earlier are still in service.
#[track_caller]
fn assert_nodes_kept(env: &TestEnvironment, pool: &Value) {
    let name = pool["status"]["nodegroup"]["name"].as_str().unwrap();
    let nodegroup = env.get_nodegroup(name);
    assert_eq!(nodegroup["status"], "ACTIVE", "node group {name}");
    assert_eq!(nodegroup["nodegroupArn"], pool["status"]["nodegroup"]["arn"]);
    let provider_ids = pool["spec"]["providerIDList"].as_array().unwrap();
    let instances = env.get_auto_scaling_group(name)["Instances"].to_string();
    assert!(!provider_ids.is_empty(), "node group {name} had no instances");
    for provider_id in provider_ids {
        let instance_id = provider_id.as_str().unwrap().rsplit('/').next().unwrap();
        assert!(instances.contains(instance_id), "instance {instance_id} has left node group {name}");
    }
}

/// Waits until pool `name` is released, with a `Retained` Event of `event_type` that contains `cause`.
async fn wait_until_retained(env: &TestEnvironment, name: &str, event_type: &str, cause: &str) {
    env.wait_until_deleted(POOL, name).await;
    env.wait_for_event(name, "Retained", cause).await;
    assert_eq!(env.list_events(name, "Retained").await[0]["type"], event_type);
    assert!(env.operator.read_log().contains(cause), "the operator's log does not contain {cause:?}");
}

/// Removes pool `name` without finalizing it, as `clusterctl move` does in the source cluster.
async fn remove_pool_without_finalizing(env: &TestEnvironment, name: &str) {
    let annotation = build_annotation_patch(DELETE_FOR_MOVE, "").to_string();
    let finalizers = json!({"metadata": {"finalizers": null}}).to_string();
    let apply_patch = async |patch: &str| {
        let args = ["--namespace", &env.namespace, "patch", POOL.name, name, "--type=merge", "--patch", patch];
        env.control_plane.run_kubectl(&args, "").await.unwrap().into_stdout().unwrap();
    };
    env.close_predictions();
    apply_patch(&annotation).await;
    env.try_delete(POOL, name).await.into_stdout().unwrap();
    apply_patch(&finalizers).await;
    env.wait_until_deleted(POOL, name).await;
}

/// Applies `export`, which is an object as `kubectl get` returned it, including its UID and owner references.
async fn apply_export(env: &TestEnvironment, export: &Value) {
    let export = merge_json(export.clone(), json!({"metadata": {"managedFields": null}}));
    env.run_kubectl(&["apply", "-f", "-"], &export.to_string()).await.into_stdout().unwrap();
}

/// Applies an object outside the scenario's namespace, where `ekspool plan` does not apply.
async fn apply_external_object(env: &TestEnvironment, object: Value) {
    env.close_predictions();
    env.control_plane.run_kubectl(&["apply", "-f", "-"], &object.to_string()).await.unwrap().into_stdout().unwrap();
}

async fn get_uid(env: &TestEnvironment, kind: Kind, name: &str) -> Value {
    env.get(kind, name).await["metadata"]["uid"].take()
}

/// Returns null if the launch template does not exist.
fn get_launch_template(env: &TestEnvironment, template_id: &Value) -> Value {
    let response =
        env.aws.get_default_scope().call("ec2", "DescribeLaunchTemplates", json!({"LaunchTemplateIds": [template_id]}));
    response.map_or(Value::Null, |mut response| response["LaunchTemplates"][0].take())
}

/// Returns null if the role does not exist.
fn get_role(env: &TestEnvironment, name: &str) -> Value {
    let response = env.aws.get_default_scope().call("iam", "GetRole", json!({"RoleName": name}));
    response.map_or(Value::Null, |mut response| response["Role"].take())
}

/// Returns the value of tag `key` on a launch template or a role, or null.
fn get_tag(resource: &Value, key: &str) -> Value {
    let tag = resource["Tags"].as_array().into_iter().flatten().find(|tag| tag["Key"] == key);
    tag.map_or(Value::Null, |tag| tag["Value"].clone())
}
