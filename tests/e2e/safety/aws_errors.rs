//! Transient AWS errors are waited out, and permanent ones stall the pool.

use crate::environment::{
    EnvironmentOptions, ExpectedRollouts, POOL, TestEnvironment, assert_contains_all, get_condition,
};
use sandbox::aws::ACCOUNT;
use serde_json::{Value, json};

async fn assert_sts_fault_is_transient(outcome: &str) {
    let flag = format!("--standalone-namespace={{namespace}}=arn:aws:iam::{ACCOUNT}:role/team");
    let env = TestEnvironment::start_with(EnvironmentOptions::from_operator_args(&[&flag])).await;
    let trust = json!({"Statement": [{"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"AWS": "*"}}]});
    let request = json!({"RoleName": "team", "AssumeRolePolicyDocument": trust.to_string()});
    env.call_aws_out_of_band("iam", "CreateRole", request);
    env.inject_fault("AssumeRole", outcome, 10_000);

    env.create_standalone_pool("web", json!({})).await;
    env.wait_for_up_to_date_reason("web", "AwsUnavailable").await;
    assert_eq!(get_condition(&env.get(POOL, "web").await, "Stalled")["status"], "False");

    env.aws.clear_faults();
    env.wait_until_up_to_date("web").await;
    assert_eq!(env.list_events("web", "AccessDenied").await, [Value::Null; 0]);
    assert_eq!(env.list_mutation_actions(), ["CreateNodegroup"]);
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn sts_throttling_is_transient() {
    assert_sts_fault_is_transient("Throttle").await;
}

#[tokio::test]
async fn sts_timeout_is_transient() {
    assert_sts_fault_is_transient("Hang").await;
}

#[tokio::test]
async fn mutation_that_keeps_failing_with_not_found_stalls_the_pool() {
    let env = TestEnvironment::start().await;
    env.create_standalone_pool("web", json!({})).await;
    env.wait_until_up_to_date("web").await;
    env.inject_fault("UpdateNodegroupConfig", "NotFound", 10_000);
    env.patch_pool_spec("web", json!({"labels": {"tier": "front"}})).await;
    assert_contains_all(&env.wait_until_stalled("web", "AwsRefused").await, &["eks:UpdateNodegroupConfig", "NotFound"]);

    env.aws.clear_faults();
    env.wait_until_up_to_date("web").await;
    let counts = env.aws.get_default_scope().get_mutation_counts();
    assert_eq!((counts.groups_created, counts.groups_deleted, counts.config_updates), (1, 0, 1));
    env.assert_invariants(ExpectedRollouts(0)).await;
}
