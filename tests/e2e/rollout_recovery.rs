//! Forcing a rollout that a PodDisruptionBudget blocked, and a rollout of an unhealthy node group.

use crate::{
    byo::build_byo_template_spec,
    environment::{EnvironmentOptions, ExpectedRollouts, POOL, TestEnvironment, assert_contains_all},
};
use sandbox::aws::DEMO_TEMPLATE;
use serde_json::json;

fn list_force_flags(env: &TestEnvironment) -> Vec<bool> {
    env.list_rollout_requests().iter().map(|request| request["force"] == true).collect()
}

#[tokio::test]
async fn forced_retry_forces_one_attempt_and_adding_force_needs_no_retry() {
    let env = TestEnvironment::start_with(EnvironmentOptions::from_operator_args(&["--retry-backoff=50ms"])).await;
    env.create_standalone_pool("web", build_byo_template_spec(DEMO_TEMPLATE, 1)).await;
    env.wait_until_up_to_date("web").await;
    let output = env.run_cli(&["retry", "web", "--force"], "").await.assert_exit_code(1);
    assert_contains_all(&output.stderr, &["--force requires a failed rollout"]);

    env.inject_fault("UpdateNodegroupVersion", "PodEvictionFailure", 3);
    env.patch_pool_spec("web", build_byo_template_spec(DEMO_TEMPLATE, 2)).await;
    let message = env.wait_until_stalled("web", "UpdateFailed").await;
    assert_contains_all(&message, &["PodDisruptionBudget", "ekspool retry --force"]);
    env.close_predictions();
    env.run_cli(&["retry", "web", "--force"], "").await.assert_exit_code(0);
    let entry = env.wait_until_up_to_date("web").await["status"]["history"][0].take();
    assert_eq!(json!([entry["result"], entry["attempts"], entry["forced"]]), json!(["Succeeded", 4, true]));

    // The annotation is still there, and does not force the next rollout.
    env.inject_fault("UpdateNodegroupVersion", "PodEvictionFailure", 3);
    env.patch_pool_spec("web", build_byo_template_spec(DEMO_TEMPLATE, 3)).await;
    env.wait_until_stalled("web", "UpdateFailed").await;
    let warnings = env.patch_and_get_warnings(POOL, "web", json!({"spec": {"rollout": {"force": true}}})).await;
    assert_contains_all(&warnings, &["this change replaces", "launchTemplate.version: 2 -> 3"]);
    env.wait_until_up_to_date("web").await;
    assert_eq!(list_force_flags(&env), [false, false, false, true].repeat(2));
    env.assert_invariants(ExpectedRollouts(8)).await;
}

/// ST-3: EKS rejects a version update for most health issues. Its answer for `AmiIdNotFound` is not documented, and the
/// simulator rejects it.
#[tokio::test]
async fn rollout_is_sent_despite_a_missing_ami_and_waits_for_other_health_issues() {
    let env = TestEnvironment::start().await;
    let set_health_issue = |code| env.aws.get_default_scope().set_health_issue("demo", "web", code);
    env.create_standalone_pool("web", build_byo_template_spec(DEMO_TEMPLATE, 1)).await;
    env.wait_until_up_to_date("web").await;
    set_health_issue(Some("IamNodeRoleNotFound"));
    env.patch_pool_spec("web", build_byo_template_spec(DEMO_TEMPLATE, 2)).await;
    env.wait_for_up_to_date_reason("web", "Unhealthy").await;
    assert_eq!(env.list_mutation_actions(), ["CreateNodegroup"]);

    env.close_predictions();
    set_health_issue(Some("AmiIdNotFound"));
    assert_contains_all(&env.wait_until_stalled("web", "AwsRefused").await, &["health issue other than"]);
    set_health_issue(None);
    assert_eq!(env.wait_until_up_to_date("web").await["status"]["history"][0]["attempts"], 1);
    env.assert_invariants(ExpectedRollouts(1)).await;
}
