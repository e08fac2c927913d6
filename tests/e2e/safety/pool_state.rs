//! The operator's own reads and writes of Kubernetes objects must not lose a user's edit or repeat a mutation.

use super::{build_annotation_patch, build_owner_reference};
use crate::environment::{
    ControlPlaneMode, EnvironmentOptions, ExpectedRollouts, MACHINE_POOL, POOL, TestEnvironment,
    build_machine_template_patch, wait_until_equal,
};
use kube::api::{Patch, PatchParams};
use sandbox::aws::DEMO_TEMPLATE;
use serde_json::{Value, json};
use std::time::Duration;

#[tokio::test]
async fn failed_creation_is_not_repeated_for_the_operators_own_role_name_write() {
    let mut options = EnvironmentOptions::default();
    // The operator writes `spec.roleName` while the node group is CREATING.
    options.aws.create_duration = Duration::from_secs(3600);
    let env = TestEnvironment::start_with(options).await;
    env.inject_fault("CreateNodegroup", "NodeCreationFailure", 1);
    env.create_pool_with_machine_pool("web", json!({}), json!({})).await;
    env.wait_until_pool_matches("web", "spec.roleName", |pool| pool["spec"]["roleName"].is_string()).await;

    env.aws.get_default_scope().complete_operations();
    env.wait_until_stalled("web", "CreateFailed").await;
    env.wait_for_reconciles(3).await;
    assert_eq!(env.list_mutation_actions(), ["CreateNodegroup"]);
    assert_eq!(env.get_nodegroup("web")["status"], "CREATE_FAILED");

    env.patch(POOL, "web", build_annotation_patch("ekspool.dev/retry", "1")).await;
    wait_until_equal("the node group's status", json!("ACTIVE"), async || {
        env.aws.get_default_scope().complete_operations();
        env.get_nodegroup("web")["status"].take()
    })
    .await;
    env.wait_until_up_to_date("web").await;
    assert_eq!(env.list_mutation_actions(), ["CreateNodegroup", "DeleteNodegroup", "CreateNodegroup"]);
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn standalone_pool_is_paused_for_capa_in_the_request_that_adds_an_owner() {
    let env = TestEnvironment::start_with(EnvironmentOptions::for_control_plane(ControlPlaneMode::BesideCapa)).await;
    let get_pause_annotation = |pool: &Value| pool["metadata"]["annotations"]["cluster.x-k8s.io/paused"].clone();
    env.create_standalone_pool("gains-owner", json!({})).await;
    assert_eq!(get_pause_annotation(&env.wait_until_up_to_date("gains-owner").await), Value::Null);
    // The MachinePool names another pool, so that only this scenario adds the owner reference.
    let other_pool = build_machine_template_patch(json!({"infrastructureRef": POOL.build_reference("absent")}));
    env.create_machine_pool("owner", other_pool).await;

    let reference = build_owner_reference(&env.get(MACHINE_POOL, "owner").await);
    let response = env.patch(POOL, "gains-owner", json!({"metadata": {"ownerReferences": [reference]}})).await;
    assert_eq!(get_pause_annotation(&response), "ekspool");
    env.wait_for_reconciles(2).await;
    assert_eq!(env.list_mutation_actions(), ["CreateNodegroup"]);
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn autoscaled_size_does_not_overwrite_a_concurrent_replicas_edit() {
    let annotation = "cluster.x-k8s.io/replicas-managed-by";
    let mut env = TestEnvironment::start().await;
    let spec = json!({"additionalTags": {"cost": "1"}});
    env.create_pool_with_machine_pool("web", spec, build_annotation_patch(annotation, "external-autoscaler")).await;
    let arn = env.wait_until_up_to_date("web").await["status"]["nodegroup"]["arn"].take();
    env.operator.stop().await;
    env.set_desired_capacity("web", 5);
    env.call_aws_out_of_band("eks", "UntagResource", json!({"resourceArn": arn, "tagKeys": ["cost"]}));

    // The tag repair gets no response, which suspends a reconcile that has already read the MachinePool.
    let reconcile_suspended = env.aws.block_after_mutation(1);
    let machine_pools = env.get_api(MACHINE_POOL);
    let disable_autoscaling = async {
        reconcile_suspended.await;
        let patch = json!({"metadata": {"annotations": {annotation: null}}, "spec": {"replicas": 3}});
        machine_pools.patch("web", &PatchParams::default(), &Patch::Merge(patch)).await.unwrap();
    };
    tokio::join!(env.operator.restart(), disable_autoscaling).0.unwrap();

    env.wait_for_reconciles(2).await;
    assert_eq!(env.get(MACHINE_POOL, "web").await["spec"]["replicas"], 3);
    env.wait_until_up_to_date_with("web", |status| status["replicas"] == 3).await;
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn unparsable_status_field_keeps_the_attempt_count() {
    let options = EnvironmentOptions::from_operator_args(&["--retry-backoff=50ms"]);
    let mut env = TestEnvironment::start_with(options).await;
    env.create_standalone_pool("web", json!({"awsLaunchTemplate": {"id": DEMO_TEMPLATE, "versionNumber": 1}})).await;
    env.wait_until_up_to_date("web").await;
    env.inject_fault("UpdateNodegroupVersion", "PodEvictionFailure", 3);
    env.patch_pool_spec("web", json!({"awsLaunchTemplate": {"versionNumber": 2}})).await;
    env.wait_until_stalled("web", "UpdateFailed").await;

    // The API server accepts this date-time, which is outside the range of the operator's timestamp type.
    let unparsable = "9999-12-31T23:59:59Z";
    assert!(unparsable.parse::<jiff::Timestamp>().is_err());
    for status in [json!({"nodegroup": {"modifiedAt": unparsable}}), json!({"update": {"startedAt": unparsable}})] {
        env.patch(POOL, "web", json!({"status": status})).await;
        env.operator.restart().await.unwrap();
        env.wait_for_reconciles(3).await;
        assert_eq!(env.get(POOL, "web").await["status"]["update"]["attempts"], 3, "after {status}");
        env.wait_until_stalled("web", "UpdateFailed").await;
    }
    env.assert_invariants(ExpectedRollouts(3)).await;
}
