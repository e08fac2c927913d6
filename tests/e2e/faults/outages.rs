//! Temporary outages of AWS, of one AWS account and of the API server.

use super::TemplateMode;
use crate::environment::{
    CONTROL_PLANE, ControlPlaneMode, EnvironmentOptions, ExpectedRollouts, POOL, TestEnvironment, get_condition,
    merge_json, wait_until, wait_until_equal,
};
use sandbox::{
    Crds,
    aws::{Fault, REGION},
};
use serde_json::json;
use std::collections::BTreeSet;

/// Regression test for report R41.
#[tokio::test]
async fn throttling_reported_as_invalid_request_is_retried_with_the_same_token() {
    let env = TestEnvironment::start().await;
    for action in ["CreateNodegroup", "UpdateNodegroupVersion"] {
        env.inject_fault(action, "ThrottleAsInvalidRequest", u32::MAX);
        match action {
            "CreateNodegroup" => env.create_standalone_pool("web", TemplateMode::Byo.build_spec()).await,
            _ => env.patch_pool_spec("web", TemplateMode::Byo.build_rollout_edit(&env, 0)).await,
        }
        let list_calls = || env.list_mutations().into_iter().filter(|call| call.action == action);
        wait_until_equal("five attempts", true, async || list_calls().count() >= 5).await;
        env.wait_for_up_to_date_reason("web", "AwsUnavailable").await;
        env.aws.clear_faults();
        env.wait_until_up_to_date("web").await;
        let tokens: BTreeSet<_> = list_calls().map(|call| call.request["clientRequestToken"].to_string()).collect();
        assert_eq!(tokens.len(), 1, "{action}");
    }
    assert_eq!(env.wait_until_up_to_date("web").await["status"]["update"]["attempts"], 1);
    env.assert_invariants(ExpectedRollouts(1)).await;
}

#[tokio::test]
async fn rollout_waits_for_throttled_scaling() {
    let env = TestEnvironment::start().await;
    env.create_standalone_pool("web", TemplateMode::Byo.build_spec()).await;
    env.wait_until_up_to_date("web").await;
    env.inject_fault("UpdateNodegroupConfig", "Throttle", u32::MAX);
    env.patch_pool_spec(
        "web",
        merge_json(TemplateMode::Byo.build_rollout_edit(&env, 0), json!({"scaling": {"desiredSize": 4}})),
    )
    .await;
    env.wait_until_pool_matches("web", "a pending rollout", |pool| {
        pool["status"]["pending"]["reason"] == "AwsUnavailable"
    })
    .await;
    assert_eq!(env.list_rollout_requests().len(), 0);
    env.aws.clear_faults();
    assert_eq!(env.wait_until_up_to_date("web").await["status"]["update"]["nodes"], 4);
    env.assert_invariants(ExpectedRollouts(1)).await;
}

/// Regression test for report R39.
#[tokio::test]
async fn pool_keeps_its_nodes_during_an_aws_outage_and_recovers() {
    let env = TestEnvironment::start().await;
    env.create_pool_with_machine_pool("web", TemplateMode::Managed.build_spec(), json!({})).await;
    let before = env.wait_until_up_to_date("web").await;

    env.aws.set_outage(true);
    env.patch_pool_spec("web", TemplateMode::Managed.build_rollout_edit(&env, 0)).await;
    env.wait_for_up_to_date_reason("web", "AwsUnavailable").await;
    env.wait_for_reconciles(3).await;
    let during = env.get(POOL, "web").await;
    assert_eq!(during["spec"]["providerIDList"], before["spec"]["providerIDList"]);
    assert_eq!(during["status"]["ready"], true);
    assert_eq!(get_condition(&during, "UpToDate")["status"], "Unknown");
    assert_eq!(get_condition(&during, "Stalled")["status"], "False");

    env.aws.set_outage(false);
    env.wait_until_up_to_date("web").await;
    assert_eq!(env.aws.get_default_scope().get_mutation_counts().template_versions_created, 1);
    env.assert_invariants(ExpectedRollouts(1)).await;
}

/// Regression test for report R42.
#[tokio::test]
async fn throttled_or_denied_account_does_not_block_another() {
    const OTHER_ACCOUNT: &str = "210987654321";
    let env = TestEnvironment::start().await;
    move_cluster_to_account(&env, OTHER_ACCOUNT).await;
    env.create_pool_with_machine_pool("impaired", TemplateMode::Byo.build_spec(), json!({})).await;
    env.create_standalone_pool("healthy", TemplateMode::Byo.build_spec()).await;
    env.wait_until_up_to_date("impaired").await;
    env.wait_until_up_to_date("healthy").await;

    for (round, (outcome, reason)) in
        [("Throttle", "AwsUnavailable"), ("AccessDenied", "AccessDenied")].into_iter().enumerate()
    {
        let (action, outcome, account) = ("*".into(), outcome.into(), Some(OTHER_ACCOUNT.into()));
        env.aws.add_fault(Fault { action, outcome, account, count: Some(u32::MAX), ..Fault::default() });
        env.patch_pool_spec("impaired", TemplateMode::Byo.build_rollout_edit(&env, round)).await;
        env.wait_for_up_to_date_reason("impaired", reason).await;
        env.patch_pool_spec("healthy", TemplateMode::Byo.build_rollout_edit(&env, round)).await;
        env.wait_until_up_to_date("healthy").await;
        assert_eq!(env.aws.get_scope(OTHER_ACCOUNT, REGION).get_mutation_counts().version_updates, round);
        env.aws.clear_faults();
        env.wait_until_up_to_date("impaired").await;
    }
    assert_eq!(env.aws.get_scope(OTHER_ACCOUNT, REGION).get_mutation_counts().version_updates, 2);
    env.assert_invariants(ExpectedRollouts(4)).await;
}

async fn move_cluster_to_account(env: &TestEnvironment, account: &str) {
    let (name, scope) = (&env.namespace, env.aws.get_scope(account, REGION));
    scope.add_cluster("demo", "1.34");
    env.aws.add_access_key("AKIAOTHER", account);
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "namespace": "capa-system"},
        "stringData": {"AccessKeyID": "AKIAOTHER", "SecretAccessKey": "sandbox"},
    });
    let identity = json!({
        "apiVersion": "infrastructure.cluster.x-k8s.io/v1beta2",
        "kind": "AWSClusterStaticIdentity",
        "metadata": {"name": name},
        "spec": {"secretRef": name, "allowedNamespaces": {"list": [name]}},
    });
    for object in [secret, identity] {
        let created =
            env.control_plane.run_kubectl(&["create", "--validate=false", "--filename=-"], &object.to_string()).await;
        created.unwrap().into_stdout().unwrap();
    }
    env.control_plane.add_cluster(name, "demo", "demo", REGION, &scope.get_network()).await.unwrap();
    let reference = json!({"identityRef": {"kind": "AWSClusterStaticIdentity", "name": name}});
    env.patch(CONTROL_PLANE, "demo-control-plane", json!({"spec": reference})).await;
}

#[tokio::test]
async fn rollout_survives_an_api_server_restart() {
    let env = TestEnvironment::start_with(
        EnvironmentOptions::for_control_plane(ControlPlaneMode::Private(Crds::None)).with_slow_rollouts(),
    )
    .await;
    env.create_standalone_pool("web", TemplateMode::Managed.build_spec()).await;
    env.wait_until_up_to_date("web").await;
    env.patch_pool_spec("web", TemplateMode::Managed.build_rollout_edit(&env, 0)).await;
    wait_until_equal("the rollout count", 1, async || env.list_rollout_requests().len()).await;

    let control_plane = env.control_plane.clone();
    tokio::task::spawn_blocking(move || control_plane.restart_api_server()).await.unwrap().unwrap();
    wait_until("the API server to accept an edit", async || {
        env.try_patch_pool_spec("web", json!({"scaling": {"desiredSize": 4}})).await
    })
    .await;
    let pool = env.wait_until_up_to_date_with("web", |status| status["replicas"] == 4).await;
    assert_eq!(pool["status"]["update"]["state"], "Successful");
    assert_eq!(env.aws.get_default_scope().get_mutation_counts().template_versions_created, 1);
    env.assert_invariants(ExpectedRollouts(1)).await;
}
