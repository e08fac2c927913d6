//! `ekspool status` for many pools.

use crate::{
    byo::build_byo_template_spec,
    environment::{
        EnvironmentOptions, ExpectedRollouts, POOL, TestEnvironment, assert_contains_all, cli::run_command, wait_until,
    },
};
use sandbox::aws::DEMO_TEMPLATE;
use serde_json::json;

/// Returns the rows of the table, with single spaces between the columns.
async fn list_rows(env: &TestEnvironment, flags: &[&str]) -> Vec<String> {
    let table = env.run_cli(&[&["status", "--no-retained"], flags].concat(), "").await.assert_exit_code(0).stdout;
    table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

#[tokio::test]
async fn table_is_filtered_and_shows_a_degraded_pool() {
    let env = TestEnvironment::start().await;
    let spec = TestEnvironment::build_standalone_spec("web", build_byo_template_spec(DEMO_TEMPLATE, 2));
    env.create(POOL, "web", json!({"metadata": {"labels": {"tier": "web"}}, "spec": spec})).await;
    env.create_standalone_pool("batch", json!({"scaling": {"desiredSize": null}})).await;
    env.create_standalone_pool("lost", json!({"eksClusterName": "absent"})).await;
    env.wait_until_up_to_date("web").await;
    env.wait_until_up_to_date("batch").await;
    env.wait_until_stalled("lost", "ClusterNotFound").await;
    for (flags, expected) in [
        (&["-l", "tier=web"][..], &["web"][..]),
        (&["-l", "tier notin (web)"], &["batch", "lost"]),
        (&["--cluster", "absent"], &["lost"]),
        (&["--cluster", "demo", "-l", "!tier"], &["batch"]),
        (&["--cluster", "other"], &[]),
    ] {
        let rows = list_rows(&env, flags).await;
        let names: Vec<_> = rows.iter().skip(1).filter_map(|row| row.split(' ').next()).collect();
        assert_eq!(names, expected, "{flags:?}");
    }
    let output = env.run_cli(&["status", "-l", "tier: web"], "").await.assert_exit_code(1);
    assert_contains_all(&output.stderr, &["--selector", r#""tier: web" is not a label key"#]);

    env.aws.get_default_scope().set_health_issue("demo", "web", Some("InsufficientFreeAddresses"));
    env.wait_for_condition_reason("web", "Ready", "Degraded").await;
    let release = env.get_nodegroup("web")["releaseVersion"].take();
    let rows = list_rows(&env, &["-o", "wide"]).await;
    assert!(rows[0].ends_with("STATE REGION AMI-RELEASE AVAILABLE SIZE-CONTROL WARNINGS"), "{rows:?}");
    assert!(rows[1].ends_with(" - Autoscaler -"), "{rows:?}");
    let expected = format!(
        "web demo false 2/2 1.34 {DEMO_TEMPLATE}:2 Degraded us-east-1 {} template=4 DesiredSize Degraded",
        release.as_str().unwrap()
    );
    assert_eq!(rows[3], expected);
    let details = env.run_cli(&["status", "web"], "").await.assert_exit_code(0).stdout;
    assert!(details.contains("InsufficientFreeAddresses") && !details.contains("Nothing to do"), "{details}");
    for args in [&["status", "web", "--watch"][..], &["status", "-l", "tier=web", "--watch"]] {
        assert_contains_all(&env.run_cli(args, "").await.assert_exit_code(2).stdout, &["/web: Degraded"]);
    }
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn watch_of_many_pools_reports_the_one_that_fails() {
    let env = TestEnvironment::start_with(EnvironmentOptions::from_operator_args(&["--retry-backoff=50ms"])).await;
    // Other scenarios share the API server, so a label limits `-A` to the pools of this one.
    let selector = format!("scenario={}", env.namespace);
    let run_watch =
        async |timeout| env.run_cli(&["status", "-A", "-l", &selector, "--watch", "--timeout", timeout], "").await;
    assert_contains_all(&run_watch("90s").await.assert_exit_code(1).stderr, &["No pools found with labels scenario="]);
    for name in ["failing", "held", "idle"] {
        let spec = TestEnvironment::build_standalone_spec(name, build_byo_template_spec(DEMO_TEMPLATE, 2));
        env.create(POOL, name, json!({"metadata": {"labels": {"scenario": env.namespace}}, "spec": spec})).await;
    }
    assert_contains_all(&run_watch("90s").await.assert_exit_code(0).stdout, &["Pools: 3 up to date"]);

    env.patch_pool_spec("held", json!({"rollout": {"hold": true}, "awsLaunchTemplate": {"versionNumber": 3}})).await;
    env.wait_for_up_to_date_reason("held", "Held").await;
    assert_contains_all(&run_watch("1s").await.assert_exit_code(1).stderr, &["timed out after 1s"]);
    env.inject_fault("UpdateNodegroupVersion", "PodEvictionFailure", 3);
    env.patch_pool_spec("failing", build_byo_template_spec(DEMO_TEMPLATE, 3)).await;
    let output = run_watch("90s").await.assert_exit_code(2).stdout;
    let expected =
        ["/failing: Stalled:UpdateFailed", "/held: Held", "1 up to date, 1 stalled or degraded", "1 not started"];
    assert_contains_all(&output, &expected);
    assert!(!output.contains("/idle"), "{output}");
    env.assert_invariants(ExpectedRollouts(3)).await;
}

#[tokio::test]
async fn status_and_doctor_list_retained_nodegroups() {
    let env = TestEnvironment::start().await;
    env.create_standalone_pool("old", json!({"deletionPolicy": "Retain"})).await;
    env.wait_until_up_to_date("old").await;
    let list_retained =
        async || env.run_cli(&["status", "--retained", "-o", "json"], "").await.assert_exit_code(0).parse_json();
    env.create_unowned_nodegroup("unowned", json!({})).await;
    let foreign_tags =
        json!({"ekspool.dev/owner": format!("{}/far", env.namespace), "ekspool.dev/management-cluster": "other"});
    env.create_unowned_nodegroup("foreign", json!({"tags": foreign_tags})).await;
    assert_eq!(list_retained().await, json!([]));

    env.delete(POOL, "old").await;
    env.wait_until_deleted(POOL, "old").await;
    let former_pool = format!("{}/old", env.namespace);
    let expected = json!([
        {"region": "us-east-1", "cluster": "demo", "name": "old", "state": "ACTIVE", "nodes": 2, "formerPool": former_pool}
    ]);
    assert_eq!(list_retained().await, expected);
    env.create_standalone_pool("old", json!({"eksNodegroupName": "other"})).await;
    env.wait_until_up_to_date("old").await;
    assert_eq!(list_retained().await, expected, "a new pool of the same name has another node group");
    // The search below the table has a timeout, which a loaded machine can exceed.
    wait_until("the retained node group in the table", async || {
        let output = env.run_cli(&["status"], "").await.assert_exit_code(0);
        if output.stdout.contains("RETAINED-NODEGROUP") && output.stdout.contains(&former_pool) {
            Ok(())
        } else {
            Err(output)
        }
    })
    .await;
    let report = env.run_cli(&["doctor"], "").await.stdout;
    assert_contains_all(&report, &["warning Retained node groups: demo/old in us-east-1 (2 nodes, from pool"]);

    let run_without_credentials = async |args: &[&str]| {
        run_command(env.build_cli_command(args).env_remove("AWS_ACCESS_KEY_ID").env_remove("AWS_SECRET_ACCESS_KEY"), "")
            .await
    };
    let output = run_without_credentials(&["status"]).await.assert_exit_code(0);
    assert!(output.stdout.contains("UpToDate") && output.stderr.contains("--no-retained"), "{output:?}");
    assert_eq!(run_without_credentials(&["status", "--no-retained"]).await.assert_exit_code(0).stderr, "");
    run_without_credentials(&["status", "--retained"]).await.assert_exit_code(1);
    env.assert_invariants(ExpectedRollouts(0)).await;
}
