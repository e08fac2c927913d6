//! The per-pool metrics, and the alerts and the dashboard that query them.

use crate::{
    byo::build_byo_template_spec,
    environment::{EnvironmentOptions, POOL, TestEnvironment, assert_contains_all, wait_until},
};
use sandbox::{CommandOutput, aws::DEMO_TEMPLATE, find_tool, get_repository_root, host::TempDirectory};
use serde_json::{Value, json};
use std::{path::Path, process::Command};

const ALERTS: &str = include_str!("../../../config/chart/files/alerts.yaml");
const DASHBOARD: &str = include_str!("../../../config/chart/files/dashboard.json");

async fn assert_promtool_accepts(verb: &str, file: &Path) {
    let mut command = Command::new(find_tool("promtool").unwrap());
    command.env_clear().args([verb, "rules"]).arg(file);
    let output = CommandOutput::run_command(command, "").await.unwrap();
    assert!(output.success, "{}{}", output.stdout, output.stderr);
}

async fn wait_until_metrics_match(
    env: &TestEnvironment,
    description: &str,
    predicate: impl Fn(&str) -> bool,
) -> String {
    wait_until(description, async || {
        let metrics = env.operator.fetch_metrics().await.unwrap();
        if predicate(&metrics) { Ok(metrics) } else { Err(metrics) }
    })
    .await
}

#[tokio::test]
async fn alerting_rules_pass_their_unit_tests() {
    assert_promtool_accepts("test", &get_repository_root().join("tests/e2e/monitoring/alerts.test.yaml")).await;
}

#[tokio::test]
async fn dashboard_queries_are_valid_promql() {
    let dashboard: Value = serde_json::from_str(&DASHBOARD.replace("$__rate_interval", "5m")).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let to_rule =
        |(index, target): (usize, &Value)| json!({"record": format!("query_{index}"), "expr": target["expr"]});
    let rules = Value::from_iter(targets.enumerate().map(to_rule));
    let directory = TempDirectory::create().unwrap();
    let file = directory.path().join("rules.json");
    std::fs::write(&file, json!({"groups": [{"name": "dashboard", "rules": rules}]}).to_string()).unwrap();
    assert_promtool_accepts("check", &file).await;
}

#[tokio::test]
async fn pool_series_follow_the_pool_and_disappear_with_it() {
    let env = TestEnvironment::start_with(EnvironmentOptions::default().with_blocked_rollouts()).await;
    let format_sample =
        |metric: &str, rest: &str| format!(r#"ekspool_pool_{metric}{{namespace="{}",name="web"{rest}"#, env.namespace);
    env.create_standalone_pool("web", build_byo_template_spec(DEMO_TEMPLATE, 1)).await;
    env.wait_until_up_to_date("web").await;
    env.aws.get_default_scope().set_health_issue("demo", "web", Some("InsufficientFreeAddresses"));
    let degraded = format_sample("state", r#",state="Degraded",reason="Degraded"} 1"#);
    let metrics = wait_until_metrics_match(&env, "a degraded pool", |metrics| metrics.contains(&degraded)).await;
    for (metric, value) in [("degraded", 1), ("ready", 0), ("nodes", 2), ("desired_nodes", 2)] {
        assert_contains_all(&metrics, &[&format_sample(metric, &format!("}} {value}\n"))]);
    }
    assert!(!metrics.contains(r#"state="UpToDate""#), "{metrics}");

    // During a rollout, the pool has every series that the alerts and the dashboard query.
    env.patch_pool_spec("web", build_byo_template_spec(DEMO_TEMPLATE, 2)).await;
    let metrics = wait_until_metrics_match(&env, "a rollout", |metrics| metrics.contains(r#"reason="Rolling""#)).await;
    let metric_name = regex::Regex::new(r"ekspool_pool_(\w+)").unwrap();
    for captures in [ALERTS, DASHBOARD].into_iter().flat_map(|text| metric_name.captures_iter(text)) {
        assert_contains_all(&metrics, &[&format_sample(&captures[1], "")]);
    }

    env.aws.get_default_scope().complete_operations();
    env.delete(POOL, "web").await;
    wait_until_metrics_match(&env, "no series of the pool", |metrics| !metrics.contains(r#"name="web""#)).await;
}

#[tokio::test]
async fn age_of_a_custom_ami_is_its_creation_date() {
    let env = TestEnvironment::start().await;
    let image_id = env.get_al2023_image_id();
    env.create_standalone_pool("web", json!({"awsLaunchTemplate": {"ami": {"id": image_id}}})).await;
    let images = env.call_aws_out_of_band("ec2", "DescribeImages", json!({"ImageIds": [image_id]}));
    let created_at: jiff::Timestamp = images["Images"][0]["CreationDate"].as_str().unwrap().parse().unwrap();
    let labels = format!(r#"namespace="{}",name="web""#, env.namespace);
    let sample = format!("ekspool_pool_ami_creation_timestamp_seconds{{{labels}}} {}\n", created_at.as_second());
    wait_until_metrics_match(&env, "the AMI's creation time", |metrics| metrics.contains(&sample)).await;
}

#[tokio::test]
async fn no_pool_metrics_keeps_only_the_counts() {
    let env = TestEnvironment::start_with(EnvironmentOptions::from_operator_args(&["--no-pool-metrics"])).await;
    env.create_standalone_pool("web", json!({})).await;
    let is_counted = |metrics: &str| metrics.contains(r#"ekspool_pools{state="ready"} 1"#);
    let metrics = wait_until_metrics_match(&env, "a ready pool", is_counted).await;
    assert!(!metrics.contains("ekspool_pool_"), "{metrics}");
}
