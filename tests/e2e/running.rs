//! The operator process: leader election, shards, certificates, metrics and start-up errors.

use crate::{
    byo::build_byo_template_spec,
    environment::{
        ControlPlaneMode, EnvironmentOptions, ExpectedRollouts, POOL, TestEnvironment, assert_contains_all,
        wait_until_equal,
    },
};
use sandbox::{Crds, OPERATOR_NAMESPACE, Operator, OperatorOptions, aws::DEMO_TEMPLATE};
use serde_json::{Value, json};

async fn is_leader(operator: &Operator) -> bool {
    operator.fetch_metrics().await.unwrap().lines().any(|line| line == "ekspool_leader 1")
}

#[tokio::test]
async fn leader_partition_or_crash_during_a_rollout_does_not_repeat_it() {
    let mut env = TestEnvironment::start_with(
        EnvironmentOptions::from_operator_args(&["--lease-duration=6s"]).with_slow_rollouts(),
    )
    .await;
    env.create_standalone_pool("web", build_byo_template_spec(DEMO_TEMPLATE, 1)).await;
    env.wait_until_up_to_date("web").await;
    let mut second_replica = env.operator.start_replica().await.unwrap();
    assert!(!is_leader(&second_replica).await);

    env.patch_pool_spec("web", build_byo_template_spec(DEMO_TEMPLATE, 2)).await;
    wait_until_equal("the rollout count", 1, async || env.list_rollout_requests().len()).await;
    env.proxy.disconnect();
    wait_until_equal("a new leader", true, async || is_leader(&second_replica).await).await;
    assert!(!is_leader(&env.operator).await);
    env.proxy.reconnect();
    env.wait_until_up_to_date("web").await;

    env.patch_pool_spec("web", build_byo_template_spec(DEMO_TEMPLATE, 3)).await;
    wait_until_equal("the rollout count", 2, async || env.list_rollout_requests().len()).await;
    second_replica.kill();
    env.wait_until_up_to_date("web").await;
    assert!(env.operator.stop().await.success());
    env.operator.restart().await.unwrap();
    env.assert_invariants(ExpectedRollouts(2)).await;
}

#[tokio::test]
async fn shard_reconciles_and_counts_only_its_own_pools() {
    let env = TestEnvironment::start_with(EnvironmentOptions::from_operator_args(&["--watch-filter=mine"])).await;
    let build_spec = |name| TestEnvironment::build_standalone_spec(name, json!({}));
    env.create(POOL, "other-shard", json!({"spec": build_spec("other-shard")})).await;
    env.create(
        POOL,
        "mine",
        json!({"metadata": {"labels": {"cluster.x-k8s.io/watch-filter": "mine"}}, "spec": build_spec("mine")}),
    )
    .await;
    env.wait_until_up_to_date("mine").await;
    assert!(env.get(POOL, "other-shard").await["status"].is_null());
    env.run_cli(&["doctor"], "").await.assert_exit_code(0);
    let metrics = env.operator.fetch_metrics().await.unwrap();
    assert_contains_all(
        &metrics,
        &[
            r#"ekspool_pools{state="ready"} 1"#,
            r#"ekspool_aws_calls_total{service="eks",action="CreateNodegroup",outcome="ok"} 1"#,
        ],
    );
    assert!(metrics.contains(r#"name="mine""#) && !metrics.contains("other-shard"), "{metrics}");
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn json_log_format_writes_one_object_per_line() {
    let env = TestEnvironment::start_with(EnvironmentOptions::from_operator_args(&["--log-format=json"])).await;
    env.create_standalone_pool("web", json!({})).await;
    env.wait_until_up_to_date("web").await;
    assert_ne!(env.operator.read_log(), "");
    assert!(
        env.operator.read_log().lines().all(|line| serde_json::from_str::<Value>(line).unwrap()["level"].is_string())
    );
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn webhook_certificates_are_renewed_and_reloaded_without_a_restart() {
    let directory = tempfile::tempdir().unwrap();
    let write_new_certificate = || {
        let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        for (name, text) in [
            ("ca.crt", issued.cert.pem()),
            ("tls.crt", issued.cert.pem()),
            ("tls.key", issued.signing_key.serialize_pem()),
        ] {
            std::fs::write(directory.path().join(name), text).unwrap();
        }
    };
    write_new_certificate();
    let from_files = TestEnvironment::start_with(EnvironmentOptions::from_operator_args(&[
        "--webhook-cert-dir",
        directory.path().to_str().unwrap(),
    ]))
    .await;
    write_new_certificate();
    let self_signed = TestEnvironment::start().await;
    let secret = format!("ekspool-{}-webhook-tls", self_signed.namespace);
    let expire_args = [
        "-n",
        OPERATOR_NAMESPACE,
        "annotate",
        "secret",
        &secret,
        "--overwrite",
        "ekspool.dev/renew-at=2020-01-01T00:00:00Z",
    ];
    self_signed.control_plane.run_kubectl(&expire_args, "").await.unwrap().into_stdout().unwrap();
    for env in [from_files, self_signed] {
        wait_until_equal("a certificate reload", true, async || {
            env.operator.read_log().contains("new webhook certificate")
        })
        .await;
        // The restart in `assert_invariants` forces a new TLS handshake with the API server.
        env.create_standalone_pool("web", json!({})).await;
        env.wait_until_up_to_date("web").await;
        env.assert_invariants(ExpectedRollouts(0)).await;
    }
}

#[tokio::test]
async fn standalone_pool_works_without_cluster_api() {
    let env =
        TestEnvironment::start_with(EnvironmentOptions::for_control_plane(ControlPlaneMode::Private(Crds::None))).await;
    env.create_standalone_pool("web", build_byo_template_spec(DEMO_TEMPLATE, 3)).await;
    env.wait_until_up_to_date("web").await;
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn invalid_configuration_fails_start_up_and_names_the_cause() {
    let env =
        TestEnvironment::start_with(EnvironmentOptions::for_control_plane(ControlPlaneMode::Private(Crds::None))).await;
    for (args, cause) in [
        (["--resync", "soon"], "--resync"),
        (["--standalone-namespace", "team=nodes"], "ARN"),
        (["--namespace", "Team_A"], "--namespace"),
        (["--watch-filter", "a,b"], "--watch-filter"),
        (["--operator-namespace", "default"], "RBAC"),
        (["--webhook-cert-dir", "/nonexistent"], "--webhook-cert-dir"),
    ] {
        let mut options = OperatorOptions::new(env.aws.endpoint());
        (options.name, options.args) = ("misconfigured".into(), args.map(String::from).to_vec());
        let Err(error) = Operator::start(&env.control_plane, options).await else {
            panic!("the operator started with {args:?}")
        };
        assert_contains_all(&format!("{error:#}"), &[cause]);
    }
    env.assert_invariants(ExpectedRollouts(0)).await;
}

/// Regression test for report R42. The bound is an upper limit on the call rate, so a slow machine cannot make this
/// test fail.
#[tokio::test]
async fn creating_many_pools_respects_the_aws_rate_limit() {
    let (rate, burst) = (3.0, 15.0);
    let env =
        TestEnvironment::start_with(EnvironmentOptions::from_operator_args(&["--aws-rate=3", "--resync=8s"])).await;
    let names: Vec<_> = (0..10).map(|index| format!("pool-{index}")).collect();
    futures::future::join_all(names.iter().map(|name| env.create_standalone_pool(name, json!({})))).await;
    for name in &names {
        env.wait_until_up_to_date(name).await;
    }
    let call_times: Vec<_> =
        env.aws.list_calls().iter().filter(|call| call.service == "eks").map(|call| call.at).collect();
    let started = env.aws.list_calls()[0].at;
    assert!(call_times.len() >= 30);
    for (count, at) in (1..).zip(call_times) {
        assert!(
            f64::from(count) <= 1.0 + burst + rate * at.duration_since(started).as_secs_f64(),
            "call {count} at {at}"
        );
    }
    env.assert_invariants(ExpectedRollouts(0)).await;
}
