//! A paused pool follows its open update to the end, so that it delays no other pool.

use super::build_annotation_patch;
use crate::environment::{
    EnvironmentOptions, ExpectedRollouts, POOL, TestEnvironment, get_condition, merge_json, wait_until,
    wait_until_equal,
};
use sandbox::aws::DEMO_TEMPLATE;
use serde_json::json;

/// Pauses `rolling_pool`, lets EKS finish its rollout, and asserts that `waiting_pool` then rolls out.
async fn assert_paused_rollout_unblocks(env: &TestEnvironment, rolling_pool: &str, waiting_pool: &str) {
    env.patch(POOL, rolling_pool, build_annotation_patch("cluster.x-k8s.io/paused", "true")).await;
    env.wait_for_up_to_date_reason(rolling_pool, "Paused").await;
    assert_eq!(env.list_rollout_requests().len(), 1);
    let mutation_count = env.list_mutations().len();

    env.aws.get_default_scope().complete_operations();
    let is_finished = |pool: &serde_json::Value| pool["status"]["update"]["state"] == "Successful";
    let paused_pool = env.wait_until_pool_matches(rolling_pool, "a finished update", is_finished).await;
    assert_eq!(get_condition(&paused_pool, "UpToDate")["reason"], "Paused");
    wait_until_equal("the rollout count", 2, async || env.list_rollout_requests().len()).await;
    env.aws.get_default_scope().complete_operations();
    env.wait_until_up_to_date_with(waiting_pool, |status| status["launchTemplateVersion"] == "2").await;
    let mutations = env.list_mutations().split_off(mutation_count);
    assert!(mutations.iter().all(|call| call.request["nodegroupName"] == waiting_pool), "{mutations:#?}");
}

#[tokio::test]
async fn paused_pool_frees_its_rollout_slot_when_the_update_ends() {
    let options = EnvironmentOptions::from_operator_args(&["--max-rolls-per-cluster=1"]).with_blocked_rollouts();
    let env = TestEnvironment::start_with(options).await;
    let build_spec = |version: u32| json!({"awsLaunchTemplate": {"id": DEMO_TEMPLATE, "versionNumber": version}});
    for name in ["first", "second"] {
        env.create_standalone_pool(name, build_spec(1)).await;
        env.wait_until_up_to_date(name).await;
    }
    for (name, reason) in [("first", "Rolling"), ("second", "RollLimit")] {
        env.patch_pool_spec(name, build_spec(2)).await;
        env.wait_for_up_to_date_reason(name, reason).await;
    }
    assert_paused_rollout_unblocks(&env, "first", "second").await;
    env.assert_invariants(ExpectedRollouts(2)).await;
}

#[tokio::test]
async fn paused_canary_unblocks_other_clusters_when_the_update_ends() {
    let env = TestEnvironment::start_with(EnvironmentOptions::default().with_blocked_rollouts()).await;
    env.aws.get_default_scope().add_cluster("other", "1.34");
    let template_id = env.create_byo_template("followed", &[json!({"InstanceType": "m5.large"})]);
    let spec = json!({"awsLaunchTemplate": {"id": template_id, "follow": "Latest"}});
    for (name, cluster) in [("first", "demo"), ("second", "other")] {
        env.create_standalone_pool(name, merge_json(spec.clone(), json!({"eksClusterName": cluster}))).await;
        env.wait_until_up_to_date(name).await;
    }
    env.create_template_version(&template_id, json!({"InstanceType": "m5.xlarge"}));
    let canary_request = wait_until("the canary", async || env.list_rollout_requests().pop().ok_or("no rollout")).await;
    let (canary, follower) =
        if canary_request["nodegroupName"] == "first" { ("first", "second") } else { ("second", "first") };
    env.wait_for_up_to_date_reason(canary, "Rolling").await;
    env.wait_for_up_to_date_reason(follower, "WaitingForCanary").await;
    assert_paused_rollout_unblocks(&env, canary, follower).await;
    env.assert_invariants(ExpectedRollouts(2)).await;
}
