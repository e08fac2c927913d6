//! Empty Secrets, and input that must not reach status, Events or the log.

use super::{assert_no_mutations_since, assert_nodes_kept, build_managed_template_spec};
use crate::environment::{
    EVENT, ExpectedRollouts, POOL, TestEnvironment, assert_contains_all, build_machine_template_patch, get_condition,
    merge_json,
};
use serde_json::{Value, json};

fn build_secret_ref_spec() -> Value {
    json!({"awsLaunchTemplate": {"userData": {"secretRef": {"name": "data"}}}})
}

/// Empties Secret `data`, which pool `web` uses and which contains `value`, and then restores it.
async fn assert_empty_secret_replaces_no_node(env: &TestEnvironment, value: &str) {
    let pool = env.wait_until_up_to_date("web").await;
    let call_index = env.aws.call_count();
    for empty_value in ["", " \n\t\n"] {
        env.apply_secret("data", empty_value).await;
        assert_contains_all(&env.wait_for_up_to_date_reason("web", "WaitingForSecret").await, &["Secret data"]);
        env.wait_for_reconciles(1).await;
        assert_eq!(env.get(POOL, "web").await["status"]["ready"], true);
        env.apply_secret("data", value).await;
        env.wait_until_up_to_date("web").await;
    }
    assert_no_mutations_since(env, call_index);
    assert_nodes_kept(env, &pool);
}

#[tokio::test]
async fn empty_user_data_secret_replaces_no_node() {
    let env = TestEnvironment::start().await;
    env.apply_secret("data", &env.build_node_config()).await;
    let spec = json!({"awsLaunchTemplate": {"ami": {"id": env.get_al2023_image_id()}}});
    env.create_standalone_pool("web", merge_json(spec, build_secret_ref_spec())).await;
    assert_empty_secret_replaces_no_node(&env, &env.build_node_config()).await;
    env.assert_invariants(ExpectedRollouts(0)).await;
}

/// With an AMI that EKS chooses, empty user data is valid, so no preflight check catches it.
#[tokio::test]
async fn empty_user_data_secret_replaces_no_node_on_an_eks_chosen_ami() {
    let env = TestEnvironment::start().await;
    let user_data = "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"B\"\n\n\
        --B\nContent-Type: text/x-shellscript\n\n#!/bin/bash\necho ready\n\n--B--\n";
    env.apply_secret("data", user_data).await;
    env.create_standalone_pool("web", build_secret_ref_spec()).await;
    assert_empty_secret_replaces_no_node(&env, user_data).await;
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn empty_bootstrap_secret_replaces_no_node() {
    let env = TestEnvironment::start().await;
    env.apply_secret("data", &env.build_node_config()).await;
    let bootstrap = build_machine_template_patch(json!({"bootstrap": {"dataSecretName": "data"}}));
    env.create_pool_with_machine_pool("web", build_managed_template_spec(), bootstrap).await;
    assert_empty_secret_replaces_no_node(&env, &env.build_node_config()).await;
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn node_config_keys_from_a_secret_are_not_disclosed() {
    let env = TestEnvironment::start().await;
    let node_config: Value = serde_yaml::from_str(&env.build_node_config()).unwrap();
    let cases = [
        ("unknown-key", json!({"hunter2": 1, "spec": {"hunter2": 1, "kubelet": {"hunter2": 1}}}), "UpToDate"),
        ("invalid-value", json!({"spec": {"instance": {"environment": {"hunter2": "not a mapping"}}}}), "Stalled"),
    ];
    for (name, extra_keys, expected_condition) in cases {
        let user_data = serde_yaml::to_string(&merge_json(node_config.clone(), extra_keys)).unwrap();
        env.apply_secret(name, &user_data).await;
        let template = json!({"ami": {"id": env.get_al2023_image_id()}, "userData": {"secretRef": {"name": name}}});
        env.create_standalone_pool(name, json!({"awsLaunchTemplate": template})).await;
        env.wait_until_pool_matches(name, expected_condition, |pool| {
            get_condition(pool, expected_condition)["status"] == "True"
        })
        .await;
    }
    env.wait_for_event("invalid-value", "UserDataInvalid", "").await;
    let output = env.collect_operator_output().await;
    assert!(!output.contains("hunter2"), "{output}");
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn control_characters_in_ami_version_are_rejected_or_escaped() {
    let env = TestEnvironment::start().await;
    env.create_standalone_pool("web", json!({})).await;
    env.wait_until_up_to_date("web").await;
    let call_index = env.aws.call_count();

    let message = match env.try_patch_pool_spec("web", json!({"amiVersion": "1.34.0\u{1b}[2J\nforged line"})).await {
        Err(rejection) => rejection,
        Ok(_) => {
            let is_stalled = |pool: &Value| get_condition(pool, "Stalled")["status"] == "True";
            let pool = env.wait_until_pool_matches("web", "Stalled", is_stalled).await;
            let stalled = get_condition(&pool, "Stalled");
            env.wait_for_event("web", stalled["reason"].as_str().unwrap(), "").await;
            stalled["message"].as_str().unwrap().to_owned()
        }
    };
    assert_contains_all(&message, &["spec.amiVersion"]);
    let notes = env.list(EVENT).await.into_iter().map(|event| event["note"].as_str().unwrap().to_owned());
    for text in notes.chain([message]) {
        assert!(!text.contains(char::is_control), "{text:?}");
    }
    let log = env.operator.read_log();
    assert!(!log.contains('\u{1b}') && !log.contains("\nforged line"), "{log:?}");
    assert_no_mutations_since(&env, call_index);
    env.assert_invariants(ExpectedRollouts(0)).await;
}
