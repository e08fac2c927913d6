//! The gate and the commands, with an operator that only watch events can prompt.

use super::*;
use crate::environment::{
    EKSPOOL, POOL, assert_contains_all,
    cli::{build_isolated_command, run_command},
};
use sandbox::{CRD, get_repository_root, merge_json};

const POOLS: [&str; 3] = ["production-a", "staging-a", "unlabelled-a"];

fn build_stages(production_fields: Value) -> [Value; 2] {
    [build_stage("staging", json!({})), build_stage("production", production_fields)]
}

fn build_pool(name: &str, spec: Value) -> Value {
    let (labels, spec) =
        (json!({"environment": get_stage_name(name)}), TestEnvironment::build_standalone_spec(name, spec));
    POOL.build_object(name, json!({"metadata": {"labels": labels}, "spec": spec}))
}

async fn set_annotation(env: &TestEnvironment, pool_name: &str, name: &str, value: Option<&str>) {
    patch_object(env, POOL, pool_name, json!({"metadata": {"annotations": {name: value}}})).await;
}

async fn wait_for_template_version(env: &TestEnvironment, pool_name: &str, version: &str) {
    env.wait_until_up_to_date_with(pool_name, |status| status["launchTemplateVersion"] == version).await;
}

#[tokio::test]
async fn gate_opens_and_closes_without_a_resync() {
    let mut env = TestEnvironment::start_with(build_options(&["--resync=1h"])).await;
    let template = env.create_byo_template("nodes", &[json!({"InstanceType": "t3.large"})]);
    let follower_spec = json!({"awsLaunchTemplate": {"id": template, "follow": "Latest"}});

    // As after an upgrade of the image alone.
    run_kubectl(&env, &["delete", CRD.name, "rolloutsequences.ekspool.dev"], "").await.unwrap();
    env.operator.restart().await.unwrap();
    for name in POOLS {
        apply_object(&env, &build_pool(name, if name == "unlabelled-a" { json!({}) } else { follower_spec.clone() }))
            .await;
    }
    for name in POOLS {
        env.wait_until_up_to_date(name).await;
    }
    env.control_plane.install_operator_crds().await.unwrap();
    apply_object(&env, &build_sequence(&build_stages(json!({})))).await;
    let sequence = wait_for_phase(&env, "Complete").await;
    assert_eq!(sequence["status"]["unselectedPools"], json!([format!("{}/unlabelled-a", env.namespace)]));
    assert_eq!(get_condition(&sequence, "Warning")["reason"], "PoolsNotSelected");

    // Only production is prompted to look for the new version, and it still is not the first to try it.
    env.aws.update_config(|config| config.version_update_duration = std::time::Duration::from_secs(3600));
    env.create_template_version(&template, json!({"InstanceType": "t3.xlarge"}));
    let mut prompt_count = 0;
    wait_until("production-a to see the new version", async || {
        prompt_count += 1;
        set_annotation(&env, "production-a", "example.com/prompt", Some(&prompt_count.to_string())).await;
        let status = env.get(POOL, "production-a").await["status"].take();
        if status["pending"].is_null() { Err(status) } else { Ok(()) }
    })
    .await;
    env.wait_for_condition_reason("staging-a", "UpToDate", "Rolling").await;
    wait_for_gate(&env, "production-a", "WaitingForStage", "staging-a has a rollout pending or in progress").await;

    assert_wait_costs_no_aws_call(&env).await;
    assert_plan_shows_the_wait(&env, &follower_spec).await;
    set_annotation(&env, "staging-a", "cluster.x-k8s.io/paused", Some("true")).await;
    assert_contains_all(&env.wait_until_stalled("production-a", "SequenceBlocked").await, &["staging-a is paused"]);
    wait_for_gate(&env, "staging-a", "Paused", "").await;
    env.aws.update_config(|config| config.version_update_duration = std::time::Duration::from_millis(700));
    env.aws.get_default_scope().complete_operations();
    assert_invalid_sequence_fails_safe(&env).await;
    assert_eq!(list_rolled_nodegroups(&env), ["staging-a"]);

    apply_object(&env, &build_sequence(&build_stages(json!({})))).await;
    wait_for_template_version(&env, "production-a", "2").await;
    assert_eq!(list_rolled_nodegroups(&env), ["staging-a", "production-a"]);
    assert_restart_waits_for_approval(&env).await;
}

/// Also, the wait delays no scaling.
async fn assert_wait_costs_no_aws_call(env: &TestEnvironment) {
    patch_object(env, POOL, "production-a", json!({"spec": {"scaling": {"desiredSize": 3}}})).await;
    let is_scaled = |pool: &Value| {
        pool["status"]["replicas"] == 3 && get_condition(pool, "UpToDate")["reason"] == "WaitingForStage"
    };
    env.wait_until_pool_matches("production-a", "scaled while it waits", is_scaled).await;
    let set_paused = async |is_paused: bool, expected_text: &str| {
        patch_object(env, SEQUENCE, SEQUENCE_NAME, json!({"spec": {"paused": is_paused}})).await;
        wait_for_gate(env, "production-a", "WaitingForStage", expected_text).await;
    };
    set_paused(true, "spec.paused of sequence fleet").await;
    let call_index = env.aws.call_count();
    set_paused(false, "staging-a").await;
    let mut calls = env.aws.list_calls_since(call_index);
    calls.retain(|call| get_nodegroup_name(call) == "production-a");
    assert!(calls.is_empty(), "a waiting pool called AWS: {calls:?}");
}

async fn assert_plan_shows_the_wait(env: &TestEnvironment, follower_spec: &Value) {
    let pool = build_pool("production-a", merge_json(follower_spec.clone(), json!({"scaling": {"desiredSize": 3}})));
    let output = env.run_cli(&["plan", "-f", "-"], &pool.to_string()).await;
    assert_contains_all(&output.stdout, &["waits for stage staging of sequence fleet"]);

    // An edit of the sequence alone lists the pools whose rollouts it affects.
    let reordered = build_sequence(&[build_stage("production", json!({"approval": "Manual"}))]);
    let output = env.run_cli(&["plan", "-f", "-"], &reordered.to_string()).await;
    assert_contains_all(&output.stdout, &["production-a", "waits for the approval of stage production"]);
}

/// The first stage is finished and resumed meanwhile, so only the invalid selector stops the second.
async fn assert_invalid_sequence_fails_safe(env: &TestEnvironment) {
    let duplicate = build_sequence(&[build_stage("staging", json!({})), build_stage("staging", json!({}))]).to_string();
    let error = run_kubectl(env, &["replace", "-f", "-"], &duplicate).await.unwrap_err();
    assert_contains_all(&format!("{error:#}"), &["Duplicate value", "staging"]);

    let selector = json!({"matchExpressions": [{"key": "tier", "operator": "Equals", "values": ["web"]}]});
    let invalid = build_sequence(&build_stages(json!({"poolSelector": selector})));
    let expected_message = r#"spec.stages[1].poolSelector.matchExpressions[0]: stage "production": operator "Equals""#;
    let output = env.run_cli(&["plan", "-f", "-"], &invalid.to_string()).await.assert_exit_code(1);
    assert_contains_all(&output.stderr, &[expected_message]);
    apply_object(env, &invalid).await;
    let sequence = wait_for_phase(env, "Blocked").await;
    assert_contains_all(get_condition(&sequence, "Stalled")["message"].as_str().unwrap(), &[expected_message]);
    set_annotation(env, "staging-a", "cluster.x-k8s.io/paused", None).await;
    wait_for_template_version(env, "staging-a", "2").await;
    wait_for_gate(env, "production-a", "SequenceBlocked", expected_message).await;
}

/// The pool has no nodes, so that its replacement needs no workload cluster.
async fn assert_restart_waits_for_approval(env: &TestEnvironment) {
    apply_object(env, &build_sequence(&build_stages(json!({"approval": "Manual"})))).await;
    let rollout = json!({"blueGreen": {"soak": "0s"}});
    let spec = json!({"scaling": {"minSize": 0, "desiredSize": 0}, "rollout": rollout});
    apply_object(env, &build_pool("production-empty", spec)).await;
    env.wait_until_up_to_date("production-empty").await;
    for (stage, expected) in [
        ("production", "has a pending rollout"),
        ("staging", "needs no approval"),
        ("prod", "its stages are staging, production"),
    ] {
        let output = env.run_cli(&["rollout", "approve", SEQUENCE_NAME, stage], "").await.assert_exit_code(1);
        assert_contains_all(&output.stderr, &[expected]);
    }

    env.run_cli(&["rollout", "restart", "production-empty"], "").await.assert_exit_code(0);
    wait_for_gate(env, "production-empty", "WaitingForStage", "the approval of stage production").await;
    env.run_cli(&["rollout", "approve", SEQUENCE_NAME, "production"], "").await.assert_exit_code(0);
    env.wait_until_up_to_date_with("production-empty", |status| status["nodegroup"]["name"] != "production-empty")
        .await;
    let binding = env.get(POOL, "production-empty").await["metadata"]["annotations"]["ekspool.dev/binding"].take();
    assert_contains_all(binding.as_str().unwrap(), &["replacedAt"]);
}

#[tokio::test]
async fn validate_names_invalid_stages_and_unselected_pools() {
    let validate = async |manifests: &str| {
        run_command(build_isolated_command(EKSPOOL, "http://127.0.0.1:1").args(["validate", "-f", "-"]), manifests)
            .await
    };
    let example = std::fs::read_to_string(get_repository_root().join("examples/sequence/fleet.yaml")).unwrap();
    assert_contains_all(&validate(&example).await.assert_exit_code(0).stdout, &["4 valid objects, 0 warnings"]);
    for (original, replacement, exit_code, expected) in [
        (
            "- name: dev\n",
            "- name: staging\n",
            1,
            r#"spec.stages[1].name: stage "staging": the name occurs more than once"#,
        ),
        ("{environment: dev}", "{environment: a b}", 1, r#"stage "dev": "a b" is not a valid label value"#),
        ("soak: 1h", "soke: 1h", 1, "spec.stages[0].soke"),
        ("{environment: dev}", "{environment: test}", 0, "warning: metadata.labels: no stage selects pool dev-web"),
    ] {
        let output = validate(&example.replace(original, replacement)).await.assert_exit_code(exit_code);
        assert_contains_all(&output.stderr, &[expected]);
    }
}
