//! A node group that another actor deletes or recreates.

use super::{assert_no_mutations_since, build_managed_template_spec, list_mutation_actions_since};
use crate::environment::{
    ExpectedRollouts, POOL, TestEnvironment, assert_contains_all, aws_cli::AwsCli, merge_json, wait_until_equal,
};
use serde_json::{Value, json};

fn delete_nodegroup_out_of_band(env: &TestEnvironment, name: &str) {
    env.call_aws_out_of_band("eks", "DeleteNodegroup", json!({"clusterName": "demo", "nodegroupName": name}));
}

#[tokio::test]
async fn delete_failed_node_group_of_a_live_pool_is_deleted_only_on_retry() {
    let env = TestEnvironment::start().await;
    env.create_standalone_pool("web", json!({"deletionPolicy": "Retain"})).await;
    let original_arn = env.wait_until_up_to_date("web").await["status"]["nodegroup"]["arn"].take();
    env.close_predictions();
    // Faults apply only to calls over HTTP.
    env.inject_fault("DeleteNodegroup", "Ec2SecurityGroupDeletionFailure", 1);
    let args = ["eks", "delete-nodegroup", "--cluster-name", "demo", "--nodegroup-name", "web"];
    AwsCli::Endpoint(env.aws.endpoint()).run(&args).await.unwrap();

    let message = env.wait_until_stalled("web", "DeleteFailed").await;
    assert_contains_all(&message, &["Ec2SecurityGroupDeletionFailure", "ekspool retry"]);
    env.wait_for_reconciles(4).await;
    assert_eq!(env.get_nodegroup("web")["status"], "DELETE_FAILED");
    assert_eq!(env.list_mutation_actions(), ["CreateNodegroup", "DeleteNodegroup"]);

    let call_index = env.aws.call_count();
    env.run_cli(&["retry", "web"], "").await.assert_exit_code(0);
    env.wait_until_up_to_date_with("web", |status| status["nodegroup"]["arn"] != original_arn).await;
    assert_eq!(list_mutation_actions_since(&env, call_index), ["DeleteNodegroup", "CreateNodegroup"]);
    env.assert_invariants(ExpectedRollouts(0)).await;
}

/// Creates an autoscaled pool, scales it to 4, deletes its node group, and asserts that an identical one replaces it.
async fn assert_recreated_unchanged(env: &TestEnvironment, spec: Value, change_defaults: impl FnOnce()) {
    let spec = TestEnvironment::build_standalone_spec("web", spec);
    env.create(POOL, "web", json!({"spec": merge_json(spec, json!({"scaling": {"desiredSize": null}}))})).await;
    env.wait_until_up_to_date("web").await;
    env.set_desired_capacity("web", 4);
    env.wait_until_up_to_date_with("web", |status| status["nodegroup"]["desiredSize"] == 4).await;
    let original = env.get_nodegroup("web");
    env.aws.get_default_scope().publish_amis();
    change_defaults();
    let call_index = env.aws.call_count();

    delete_nodegroup_out_of_band(env, "web");
    env.wait_until_up_to_date_with("web", |status| status["nodegroup"]["arn"] != original["nodegroupArn"]).await;
    let recreated = env.get_nodegroup("web");
    for field in ["scalingConfig", "launchTemplate", "releaseVersion", "version"] {
        assert_eq!(recreated[field], original[field], "{field}");
    }
    assert_eq!(list_mutation_actions_since(env, call_index), ["CreateNodegroup"]);
    env.wait_for_event("web", "DeletedOutside", "node group web").await;
    assert_eq!(env.list_events("web", "DeletedOutside").await[0]["type"], "Warning");
}

#[tokio::test]
async fn deleted_node_group_returns_with_its_size_template_version_and_release() {
    let env = TestEnvironment::start().await;
    let template_id = env.create_byo_template("unpinned", &[json!({"InstanceType": "m5.large"})]);
    let change_default_version = || {
        env.create_template_version(&template_id, json!({"InstanceType": "m5.xlarge"}));
        let request = json!({"LaunchTemplateId": template_id, "DefaultVersion": "2"});
        env.call_aws_out_of_band("ec2", "ModifyLaunchTemplate", request);
    };
    assert_recreated_unchanged(&env, json!({"awsLaunchTemplate": {"id": template_id}}), change_default_version).await;
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn deleted_node_group_returns_on_the_ami_of_its_managed_template() {
    let env = TestEnvironment::start().await;
    assert_recreated_unchanged(&env, build_managed_template_spec(), || ()).await;
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn node_group_recreated_by_another_actor_is_not_reported_as_ready() {
    let mut env = TestEnvironment::start().await;
    env.create_pool_with_machine_pool("web", json!({}), json!({})).await;
    env.wait_until_up_to_date("web").await;
    env.operator.stop().await;
    delete_nodegroup_out_of_band(&env, "web");
    wait_until_equal("node group web", Value::Null, async || env.get_nodegroup("web")).await;
    env.create_unowned_nodegroup("web", json!({})).await;
    let call_index = env.aws.call_count();

    env.operator.restart().await.unwrap();
    env.wait_until_stalled("web", "NodegroupNotOwned").await;
    let pool = env.get(POOL, "web").await;
    assert_eq!(pool["status"]["ready"], false);
    assert_eq!(pool["status"]["replicas"].as_i64().unwrap_or_default(), 0);
    assert!(pool["spec"]["providerIDList"].as_array().is_none_or(Vec::is_empty), "{}", pool["spec"]);

    env.delete(POOL, "web").await;
    env.wait_until_deleted(POOL, "web").await;
    assert_no_mutations_since(&env, call_index);
    env.assert_invariants(ExpectedRollouts(0)).await;
}
