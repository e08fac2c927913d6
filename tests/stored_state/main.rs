//! Runs this build on state that the released version (commit 2253b88) stored, and pins what it stores itself.
//!
//! These tests use only the API server and the AWS wire. A failure means that an upgrade would replace nodes or lose
//! state: keep the serialized form or migrate it, and do not change the fixture or the expected values.

mod environment;
mod fixture;
mod invariants;
mod load;
mod tokens;

use base64::{Engine, prelude::BASE64_STANDARD};
use environment::{CURRENT_BINARY, UpgradeEnvironment, find_condition, get_name};
use invariants::{StoredState, assert_only_tag_added, finish_rollouts, wait_for_reconciles};
use sandbox::Crds;
use serde_json::{Value, json};

#[tokio::test]
async fn recorded_state_causes_no_mutation_but_the_management_cluster_tag() {
    let environment = UpgradeEnvironment::start(Crds::WithCapa, CURRENT_BINARY.as_ref()).await;
    load::load_fixture(&environment).await;
    environment.publish_newer_images();
    let recorded = StoredState::read(&environment).await;
    let first_call_index = environment.aws.call_count();

    let _operator = environment.start_operator().await;
    wait_for_reconciles(&environment).await;
    assert_only_tag_added(&environment, first_call_index).await;
    recorded.assert_preserved(&environment).await;

    finish_rollouts(&environment).await;
    wait_for_reconciles(&environment).await;
    assert_only_tag_added(&environment, first_call_index).await;

    // A later adoption reads the description, and a later reconcile finds the labels and taints by the comment.
    let version = create_template_version(&environment, "managed-template").await;
    assert_eq!(version["VersionDescription"], "ekspool");
    let user_data = BASE64_STANDARD.decode(version["LaunchTemplateData"]["UserData"].as_str().unwrap()).unwrap();
    let marker = "# The labels and taints that the node registers with.\n";
    assert!(String::from_utf8(user_data).unwrap().contains(marker));
    let version = create_template_version(&environment, "takeover-template").await;
    assert_eq!(version["VersionDescription"], "ekspool, inherited defaults");
}

#[tokio::test]
async fn certificate_authority_that_was_rotated_before_the_upgrade_starts_no_rollout() {
    let environment = UpgradeEnvironment::start(Crds::WithCapa, CURRENT_BINARY.as_ref()).await;
    load::load_fixture(&environment).await;
    let successor = "-----BEGIN CERTIFICATE-----\nc3VjY2Vzc29y\n-----END CERTIFICATE-----\n";
    environment.aws.get_default_scope().set_cluster_endpoint("demo", "https://demo.invalid", successor);

    let _operator = environment.start_operator().await;
    wait_for_reconciles(&environment).await;
    let pools = environment.list_objects(sandbox::POOL).await;
    let status = &pools.iter().find(|pool| get_name(pool) == "image-search-x86").unwrap()["status"];
    assert!(find_condition(status, "Warning")["message"].to_string().contains("ekspool rollout restart"), "{status}");
    assert_eq!([&status["pending"], &status["update"]], [&Value::Null; 2]);
}

/// Edits the pool, and returns the resulting CreateLaunchTemplateVersion request.
async fn create_template_version(environment: &UpgradeEnvironment, pool_name: &str) -> Value {
    environment.patch_pool(pool_name, json!({"spec": {"awsLaunchTemplate": {"sshKeyName": "edited"}}})).await.unwrap();
    environment.wait_for_status(pool_name, "a rollout", |status| status["update"]["state"] == "InProgress").await;
    environment.aws.list_calls().into_iter().rfind(|call| call.action == "CreateLaunchTemplateVersion").unwrap().request
}

#[tokio::test]
async fn idempotency_tokens_are_unchanged() {
    tokens::assert_token_inputs(CURRENT_BINARY.as_ref()).await;
}
