//! Deletions that say nothing about the nodes release the pool and keep its node group.

use super::{
    assert_nodes_kept, assert_only_tag_mutations_since, build_managed_template_spec, get_launch_template, get_role,
    get_tag, list_mutation_actions_since, wait_until_retained,
};
use crate::environment::{
    CLUSTER, ControlPlaneMode, EnvironmentOptions, ExpectedRollouts, MACHINE_POOL, MANAGEMENT_CLUSTER_TAG, OWNER_TAG,
    POOL, TestEnvironment, assert_contains_all, merge_json, wait_until, wait_until_equal,
};
use sandbox::Crds;
use serde_json::{Value, json};
use std::time::Duration;

/// Starts a private control plane with pool `web` under a MachinePool, and returns that pool.
async fn start_private_environment() -> (TestEnvironment, Value) {
    let options = EnvironmentOptions::for_control_plane(ControlPlaneMode::Private(Crds::Parents));
    let env = TestEnvironment::start_with(options).await;
    env.create_pool_with_machine_pool("web", build_managed_template_spec(), json!({})).await;
    let pool = env.wait_until_up_to_date("web").await;
    (env, pool)
}

async fn start_deletion(env: &TestEnvironment, resource: &str, name: &str) {
    env.run_kubectl(&["delete", resource, name, "--wait=false"], "").await.into_stdout().unwrap();
}

#[tokio::test]
async fn deleting_the_pool_crd_keeps_every_node_group() {
    let crd = "awsmanagedmachinepools.infrastructure.cluster.x-k8s.io";
    let (env, owned_pool) = start_private_environment().await;
    env.create_standalone_pool("standalone", json!({})).await;
    let standalone_pool = env.wait_until_up_to_date("standalone").await;
    let get_crd_uid = async || {
        let args = ["get", "crd", crd, "--ignore-not-found", "--output=jsonpath={.metadata.uid}"];
        env.run_kubectl(&args, "").await.into_stdout().unwrap()
    };
    let (crd_uid, call_index) = (get_crd_uid().await, env.aws.call_count());

    start_deletion(&env, "crd", crd).await;
    wait_until_equal("the CRD's deletion", true, async || get_crd_uid().await != crd_uid).await;
    for (name, pool) in [("web", owned_pool), ("standalone", standalone_pool)] {
        env.wait_for_event(name, "Retained", crd).await;
        assert_nodes_kept(&env, &pool);
        assert_eq!(env.get_nodegroup(name)["tags"][MANAGEMENT_CLUSTER_TAG], Value::Null);
    }
    // `assert_invariants` lists pools, which needs the CRD.
    assert_only_tag_mutations_since(&env, call_index);
}

#[tokio::test]
async fn deleting_the_machine_pool_crd_keeps_the_node_group() {
    let crd = "machinepools.cluster.x-k8s.io";
    let (env, pool) = start_private_environment().await;
    let call_index = env.aws.call_count();

    start_deletion(&env, "crd", crd).await;
    wait_until_retained(&env, "web", "Warning", crd).await;
    assert_only_tag_mutations_since(&env, call_index);
    assert_nodes_kept(&env, &pool);
}

#[tokio::test]
async fn deleting_the_cluster_crd_keeps_the_node_group() {
    let crd = "clusters.cluster.x-k8s.io";
    let (env, pool) = start_private_environment().await;
    env.patch(CLUSTER, "demo", json!({"metadata": {"finalizers": ["cluster.cluster.x-k8s.io"]}})).await;
    let call_index = env.aws.call_count();

    start_deletion(&env, "crd", crd).await;
    let is_terminating = async || env.get(CLUSTER, "demo").await["metadata"]["deletionTimestamp"].is_string();
    wait_until_equal("the Cluster's termination", true, is_terminating).await;
    // Cluster API deletes the MachinePools of a terminating Cluster.
    env.delete(MACHINE_POOL, "web").await;
    wait_until_retained(&env, "web", "Warning", crd).await;
    assert_only_tag_mutations_since(&env, call_index);
    assert_nodes_kept(&env, &pool);
}

#[tokio::test]
async fn deleting_the_namespace_keeps_the_node_groups_of_standalone_and_protected_pools() {
    let env = TestEnvironment::start().await;
    env.create_standalone_pool("standalone", build_managed_template_spec()).await;
    env.create_standalone_pool("protected", json!({"deletionProtection": true})).await;
    env.create_pool_with_machine_pool("protected-owned", json!({"deletionProtection": true}), json!({})).await;
    let mut pools = Vec::new();
    for name in ["standalone", "protected", "protected-owned"] {
        pools.push((name, env.wait_until_up_to_date(name).await));
    }
    let call_index = env.aws.call_count();

    start_deletion(&env, "namespace", &env.namespace).await;
    for (name, pool) in pools {
        env.wait_until_deleted(POOL, name).await;
        assert_nodes_kept(&env, &pool);
    }
    assert_only_tag_mutations_since(&env, call_index);
    // A terminating namespace accepts no Events.
    let cause = format!("namespace {} is terminating", env.namespace);
    wait_until_equal("a log line with the cause", true, async || env.operator.read_log().contains(&cause)).await;
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn deleting_a_pool_hands_its_node_group_to_a_waiting_adopter() {
    let env = TestEnvironment::start().await;
    let spec = merge_json(build_managed_template_spec(), json!({"eksNodegroupName": "renamed-pool-nodes"}));
    env.create_standalone_pool("old", spec.clone()).await;
    let old_pool = env.wait_until_up_to_date("old").await;
    env.aws.get_default_scope().publish_amis();
    let call_index = env.aws.call_count();
    env.create_standalone_pool("new", merge_json(spec, json!({"adopt": true}))).await;
    env.wait_until_stalled("new", "NodegroupNotOwned").await;

    env.delete(POOL, "old").await;
    let adopter = format!("{}/new", env.namespace);
    wait_until_retained(&env, "old", "Warning", &adopter).await;
    env.wait_until_up_to_date("new").await;
    assert_only_tag_mutations_since(&env, call_index);
    assert_nodes_kept(&env, &old_pool);
    assert_eq!(env.get_nodegroup("renamed-pool-nodes")["tags"][OWNER_TAG], adopter);
    assert_eq!(get_tag(&get_launch_template(&env, &old_pool["status"]["launchTemplateID"]), OWNER_TAG), adopter);
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn retain_after_eks_accepted_the_deletion_finishes_the_cleanup() {
    let role_name = "late-retain-nodes";
    let mut options = EnvironmentOptions::from_operator_args(&["--create-roles"]);
    options.aws.delete_duration = Duration::from_secs(3600);
    let env = TestEnvironment::start_with(options).await;
    env.create_standalone_pool("late", merge_json(build_managed_template_spec(), json!({"roleName": role_name}))).await;
    let template_id = env.wait_until_up_to_date("late").await["status"]["launchTemplateID"].take();
    let call_index = env.aws.call_count();
    env.delete(POOL, "late").await;
    wait_until_equal("the node group's status", json!("DELETING"), async || env.get_nodegroup("late")["status"].take())
        .await;

    env.patch_pool_spec("late", json!({"deletionPolicy": "Retain"})).await;
    env.close_predictions();
    env.wait_for_up_to_date_reason("late", "Deleting").await;
    env.aws.get_default_scope().complete_operations();
    env.wait_until_deleted(POOL, "late").await;
    let event = wait_until("a DeletionInProgress Event", async || {
        env.list_events("late", "DeletionInProgress").await.pop().ok_or("no such Event")
    })
    .await;
    assert_eq!(event["type"], "Warning");
    assert_contains_all(event["note"].as_str().unwrap(), &["node group late"]);
    assert_eq!(env.list_events("late", "Retained").await, [Value::Null; 0]);
    assert_eq!(get_launch_template(&env, &template_id), Value::Null);
    assert_eq!(get_role(&env, role_name), Value::Null);
    assert_eq!(list_mutation_actions_since(&env, call_index)[..2], ["DeleteNodegroup", "DeleteLaunchTemplate"]);
    env.assert_invariants(ExpectedRollouts(0)).await;
}
