use crate::{
    bootstrap::build_config_ref_patch,
    byo::build_byo_template_spec,
    environment::{
        EKS_CONFIG, EnvironmentOptions, ExpectedRollouts, MACHINE_POOL, POOL, TestEnvironment, assert_contains_all,
    },
};
use sandbox::aws::DEMO_TEMPLATE;
use serde_json::json;

#[tokio::test]
async fn status_lists_every_pool() {
    let env = TestEnvironment::start().await;
    assert_contains_all(&env.run_cli(&["status"], "").await.assert_exit_code(0).stderr, &["No pools found"]);
    env.create_standalone_pool("web", build_byo_template_spec(DEMO_TEMPLATE, 2)).await;
    env.create_standalone_pool("missing", build_byo_template_spec(DEMO_TEMPLATE, 9)).await;
    env.wait_until_up_to_date("web").await;
    env.wait_until_stalled("missing", "TemplateNotFound").await;
    let table = env.run_cli(&["status"], "").await.assert_exit_code(0).stdout;
    let rows: Vec<_> = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    let expected_row = format!("web demo true 2/2 1.34 {DEMO_TEMPLATE}:2 UpToDate");
    assert_eq!((rows[0].as_str(), &rows[2]), ("NAME CLUSTER READY NODES VERSION TEMPLATE STATE", &expected_row));
    assert_contains_all(&rows[1], &["missing", "Stalled:TemplateNotFound"]);
    assert_contains_all(
        &env.run_cli(&["status", "-A"], "").await.assert_exit_code(0).stdout,
        &["NAMESPACE", &env.namespace],
    );
    assert_eq!(env.run_cli(&["status", "-o", "json"], "").await.parse_json()[0]["phase"], "Stalled");
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn status_of_one_pool_shows_its_pending_rollout() {
    let env = TestEnvironment::start().await;
    env.create_standalone_pool("web", build_byo_template_spec(DEMO_TEMPLATE, 2)).await;
    env.wait_until_up_to_date("web").await;
    env.patch_pool_spec("web", json!({"rollout": {"hold": true}, "awsLaunchTemplate": {"versionNumber": 3}})).await;
    env.wait_for_up_to_date_reason("web", "Held").await;
    let details = env.run_cli(&["status", "awsmmp/web"], "").await.assert_exit_code(0).stdout;
    assert_contains_all(
        &details,
        &["no issues", "version 2 (user-provided)", "launchTemplate.version: 2 -> 3", "Next:", "rollout.hold"],
    );
    let output = env.run_cli(&["status", "web", "--watch", "--timeout", "100ms"], "").await.assert_exit_code(1);
    assert_contains_all(&output.stderr, &["not up to date after"]);
    assert_contains_all(
        &env.run_cli(&["status", "unknown"], "").await.assert_exit_code(1).stderr,
        &["pool unknown was not found"],
    );
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn watch_reports_the_result_of_a_rollout_and_its_retry() {
    let env = TestEnvironment::start_with(EnvironmentOptions::from_operator_args(&["--retry-backoff=50ms"])).await;
    env.create_standalone_pool("web", build_byo_template_spec(DEMO_TEMPLATE, 2)).await;
    let run_watch = async || env.run_cli(&["status", "web", "--watch", "--timeout", "90s"], "").await;
    run_watch().await.assert_exit_code(0);
    env.inject_fault("UpdateNodegroupVersion", "PodEvictionFailure", 3);
    env.patch_pool_spec("web", build_byo_template_spec(DEMO_TEMPLATE, 3)).await;
    let output = run_watch().await.assert_exit_code(2);
    assert_contains_all(&output.stdout, &["Stalled:UpdateFailed", "PodEvictionFailure"]);
    assert!(!output.stdout.contains('\x1b') && output.stderr.is_empty());

    env.run_cli(&["retry", "web", "unknown"], "").await.assert_exit_code(1);
    assert!(env.get(POOL, "web").await["metadata"]["annotations"]["ekspool.dev/retry"].is_null());
    env.run_cli(&["retry", "web"], "").await.assert_exit_code(0);
    assert_contains_all(&run_watch().await.assert_exit_code(0).stdout, &["UpToDate"]);
    assert_eq!(env.get_nodegroup("web")["launchTemplate"]["version"], "3");
    env.assert_invariants(ExpectedRollouts(4)).await;
}

#[tokio::test]
async fn watch_waits_until_a_parent_edit_is_observed() {
    let mut env = TestEnvironment::start().await;
    env.create(EKS_CONFIG, "boot", json!({"spec": {"nodeType": "al2023"}})).await;
    env.create_pool_with_machine_pool("web", json!({"awsLaunchTemplate": {}}), build_config_ref_patch("boot")).await;
    env.apply_secret("data", &env.build_node_config()).await;
    let template = json!({"ami": {"id": env.get_al2023_image_id()}, "userData": {"secretRef": {"name": "data"}}});
    env.create_standalone_pool("with-secret", json!({"awsLaunchTemplate": template})).await;
    env.wait_until_up_to_date("web").await;
    env.wait_until_up_to_date("with-secret").await;
    let get_phase = async |env: &TestEnvironment, pool| {
        env.run_cli(&["status", pool, "-o", "json"], "").await.parse_json()["phase"].take()
    };
    let run_watch =
        async |env: &TestEnvironment, pool| env.run_cli(&["status", pool, "--watch", "--timeout", "90s"], "").await;

    // An invalid replica count, then a valid one. Neither edit may be reported with the previous status.
    for (replicas, exit_code) in [(9, 2), (3, 0)] {
        env.operator.stop().await;
        env.patch(MACHINE_POOL, "web", json!({"spec": {"replicas": replicas}})).await;
        assert_eq!(
            (get_phase(&env, "web").await, get_phase(&env, "with-secret").await),
            (json!("Unobserved"), json!("UpToDate"))
        );
        env.operator.restart().await.unwrap();
        run_watch(&env, "web").await.assert_exit_code(exit_code);
    }
    env.operator.stop().await;
    env.apply_secret("data", &format!("{}# more\n", env.build_node_config())).await;
    assert_eq!(get_phase(&env, "with-secret").await, "Unobserved");
    env.operator.restart().await.unwrap();
    env.patch(EKS_CONFIG, "boot", json!({"spec": {"preBootstrapCommands": ["true"]}})).await;
    for pool in ["web", "with-secret"] {
        run_watch(&env, pool).await.assert_exit_code(0);
        assert_eq!(env.get_nodegroup(pool)["launchTemplate"]["version"], "2");
    }
    env.assert_invariants(ExpectedRollouts(2)).await;
}
