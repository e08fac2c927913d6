//! `spec.deletionProtection`, and the admission warning on deletion.

use super::{
    assert_no_mutations_since, assert_nodes_kept, assert_only_tag_mutations_since, list_mutation_actions_since,
    remove_pool_without_finalizing, wait_until_retained,
};
use crate::environment::{ExpectedRollouts, MACHINE_POOL, POOL, TestEnvironment, assert_contains_all};
use serde_json::{Value, json};

/// Starts an environment with the protected pool `web` under a MachinePool, and returns that pool.
async fn start_with_protected_pool() -> (TestEnvironment, Value) {
    let env = TestEnvironment::start().await;
    env.create_pool_with_machine_pool("web", json!({"deletionProtection": true}), json!({})).await;
    let pool = env.wait_until_up_to_date("web").await;
    (env, pool)
}

#[tokio::test]
async fn deletion_is_rejected_until_the_protection_is_removed() {
    let (env, pool) = start_with_protected_pool().await;
    let call_index = env.aws.call_count();
    let rejection = env.try_delete(POOL, "web").await;
    assert!(!rejection.success, "{rejection:?}");
    assert_contains_all(&rejection.stderr, &["spec.deletionProtection"]);
    assert_eq!(env.get(POOL, "web").await["metadata"]["deletionTimestamp"], Value::Null);
    assert_nodes_kept(&env, &pool);

    env.patch_pool_spec("web", json!({"deletionProtection": false})).await;
    env.try_delete(POOL, "web").await.into_stdout().unwrap();
    env.wait_until_deleted(POOL, "web").await;
    assert_eq!(list_mutation_actions_since(&env, call_index), ["DeleteNodegroup"]);
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn deletion_while_the_webhook_is_down_releases_the_pool() {
    let (mut env, pool) = start_with_protected_pool().await;
    let call_index = env.aws.call_count();
    env.operator.stop().await;
    env.try_delete(POOL, "web").await.into_stdout().unwrap();
    env.operator.restart().await.unwrap();

    wait_until_retained(&env, "web", "Warning", "spec.deletionProtection").await;
    assert_only_tag_mutations_since(&env, call_index);
    assert_nodes_kept(&env, &pool);
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn deletion_under_a_terminating_owner_is_admitted_and_releases_the_pool() {
    let (env, pool) = start_with_protected_pool().await;
    let call_index = env.aws.call_count();
    env.delete(MACHINE_POOL, "web").await;

    wait_until_retained(&env, "web", "Warning", "spec.deletionProtection").await;
    env.wait_until_deleted(MACHINE_POOL, "web").await;
    assert_only_tag_mutations_since(&env, call_index);
    assert_nodes_kept(&env, &pool);
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn deletion_for_a_move_is_admitted_and_mutates_nothing() {
    let (env, pool) = start_with_protected_pool().await;
    let call_index = env.aws.call_count();
    remove_pool_without_finalizing(&env, "web").await;
    assert_no_mutations_since(&env, call_index);
    assert_nodes_kept(&env, &pool);
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn deletion_warns_with_the_node_count_only_if_nodes_are_terminated() {
    let env = TestEnvironment::start().await;
    env.create_standalone_pool("three", json!({"scaling": {"desiredSize": 3}})).await;
    env.create_standalone_pool("empty", json!({"scaling": {"minSize": 0, "desiredSize": 0}})).await;
    env.create_standalone_pool("retained", json!({"deletionPolicy": "Retain"})).await;
    for (name, node_count) in [("three", 3), ("empty", 0), ("retained", 2)] {
        env.wait_until_up_to_date_with(name, |status| status["replicas"] == node_count).await;
    }

    let output = env.try_delete(POOL, "three").await;
    assert!(output.success, "{output:?}");
    assert_contains_all(&output.stderr, &["Warning:", "3 nodes", "deletionPolicy", "Retain"]);
    for name in ["empty", "retained"] {
        assert_eq!(env.try_delete(POOL, name).await.stderr, "", "pool {name}");
    }
    for (name, is_kept) in [("three", false), ("empty", false), ("retained", true)] {
        env.wait_until_deleted(POOL, name).await;
        assert_eq!(env.get_nodegroup(name).is_object(), is_kept, "node group {name}");
    }
    env.assert_invariants(ExpectedRollouts(0)).await;
}
