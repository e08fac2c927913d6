//! Node group ownership, adoption, pausing and deletion.

use crate::environment::{
    CLUSTER, CONTROL_PLANE, ExpectedRollouts, MACHINE_POOL, POOL, TestEnvironment, assert_contains_all, merge_json,
    wait_until_equal,
};
use sandbox::aws::DEMO_TEMPLATE;
use serde_json::{Value, json};

/// Regression test for report R49.
#[tokio::test]
async fn unowned_nodegroup_is_not_modified_until_it_is_adopted() {
    let env = TestEnvironment::start().await;
    env.create_unowned_nodegroup(
        "web",
        json!({"launchTemplate": {"id": DEMO_TEMPLATE, "version": "2"}, "tags": {"made-by": "eksctl"}}),
    )
    .await;
    env.create_standalone_pool("web", json!({})).await;
    assert_contains_all(&env.wait_until_stalled("web", "NodegroupNotOwned").await, &["spec.adopt"]);
    env.patch_pool_spec("web", json!({"adopt": true})).await;
    assert_contains_all(
        &env.wait_until_stalled("web", "ImmutableField").await,
        &["spec.awsLaunchTemplate", DEMO_TEMPLATE],
    );
    assert_eq!(env.list_mutation_actions(), [""; 0]);

    env.patch_pool_spec("web", json!({"awsLaunchTemplate": {"id": DEMO_TEMPLATE}, "amiType": "AL2_x86_64"})).await;
    assert_eq!(env.wait_until_up_to_date("web").await["status"]["launchTemplateVersion"], "2");
    assert_eq!(env.get_nodegroup("web")["tags"]["made-by"], "eksctl");

    env.create_standalone_pool("second", json!({"eksNodegroupName": "web", "adopt": true})).await;
    assert_contains_all(
        &env.wait_until_stalled("second", "NodegroupNotOwned").await,
        &[&format!("{}/web", env.namespace)],
    );
    env.delete(POOL, "second").await;
    env.wait_until_deleted(POOL, "second").await;
    assert_eq!(env.list_mutation_actions(), ["TagResource"]);
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn adopting_spec_may_omit_but_not_contradict_immutable_fields() {
    let env = TestEnvironment::start().await;
    let arm_settings = json!({"amiType": "AL2023_ARM_64_STANDARD", "instanceTypes": ["m7g.large"]});
    env.create_unowned_nodegroup("web", merge_json(arm_settings, json!({"remoteAccess": {"ec2SshKey": "ops"}}))).await;
    let remote_access =
        json!({"sourceSecurityGroups": [env.aws.get_default_scope().get_network().cluster_security_group]});
    env.create_standalone_pool("web", json!({"adopt": true, "remoteAccess": remote_access})).await;
    assert_contains_all(
        &env.wait_until_stalled("web", "ImmutableField").await,
        &["spec.remoteAccess.sourceSecurityGroups"],
    );
    env.patch_pool_spec("web", json!({"remoteAccess": null})).await;
    env.wait_until_up_to_date("web").await;

    env.aws.get_default_scope().publish_amis();
    let release = env.get_recommended_ami_parameter("1.34/amazon-linux-2023/arm64/standard", "release_version");
    for edit in [json!({"amiVersion": release}), json!({"instanceTypes": ["m7g.large"]})] {
        env.patch_pool_spec("web", edit).await;
        env.wait_until_up_to_date("web").await;
    }
    env.assert_invariants(ExpectedRollouts(1)).await;
}

/// Regression test for report R38.
#[tokio::test]
async fn retained_nodegroup_can_be_adopted_again() {
    let env = TestEnvironment::start().await;
    let spec = json!({"deletionPolicy": "Retain", "awsLaunchTemplate": {"ami": {"eksLookupType": "AmazonLinux2023"}, "rootVolume": {"size": 40}}});
    env.create_standalone_pool("web", spec.clone()).await;
    env.wait_until_up_to_date("web").await;
    let actions_before = env.list_mutation_actions();
    env.aws.get_default_scope().publish_amis();
    env.delete(POOL, "web").await;
    env.wait_until_deleted(POOL, "web").await;
    let manifest = POOL
        .build_object("web", json!({"spec": TestEnvironment::build_standalone_spec("web", spec.clone())}))
        .to_string();
    assert_contains_all(
        &env.run_cli(&["plan", "-f", "-"], &manifest).await.assert_exit_code(2).stdout,
        &["adopts the existing"],
    );
    env.create_standalone_pool("web", spec.clone()).await;
    env.wait_for_event("web", "TakenOn", "node group web").await;
    env.wait_until_up_to_date("web").await;
    env.delete(POOL, "web").await;
    env.wait_until_deleted(POOL, "web").await;
    // The management cluster tag is removed at each retention and added at the adoption.
    let (remove_tags, add_tags) = (["UntagResource", "DeleteTags"], ["TagResource", "CreateTags"]);
    assert_eq!(env.list_mutation_actions()[actions_before.len()..], [remove_tags, add_tags, remove_tags].concat());

    let actions_before = env.list_mutation_actions();
    env.create_standalone_pool("renamed", merge_json(spec, json!({"eksNodegroupName": "web", "adopt": true}))).await;
    env.wait_until_up_to_date("renamed").await;
    assert_eq!(env.list_mutation_actions()[actions_before.len()..], add_tags);
    env.assert_invariants(ExpectedRollouts(0)).await;
}

/// Regression test for report R38.
#[tokio::test]
async fn cluster_deletion_reports_the_nodegroup_that_blocks_it() {
    let env = TestEnvironment::start().await;
    env.create_standalone_pool("retained", json!({"eksNodegroupName": "web", "deletionPolicy": "Retain"})).await;
    env.wait_until_up_to_date("retained").await;
    env.patch(CLUSTER, "demo", json!({"metadata": {"finalizers": ["example.com/keep"]}})).await;
    env.delete(CLUSTER, "demo").await;
    env.wait_for_event(
        "demo",
        "BlockedByNodegroup",
        "aws eks delete-nodegroup --region us-east-1 --cluster-name demo --nodegroup-name web",
    )
    .await;
    env.patch(CLUSTER, "demo", json!({"metadata": {"finalizers": null}})).await;
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn pause_annotation_blocks_changes() {
    let env = TestEnvironment::start().await;
    env.create_pool_with_machine_pool("web", json!({}), json!({})).await;
    env.wait_until_up_to_date("web").await;
    let build_pause_patch = |value: Value| json!({"metadata": {"annotations": {"cluster.x-k8s.io/paused": value}}});
    env.patch(POOL, "web", build_pause_patch(json!("true"))).await;
    env.try_patch_pool_spec("web", json!({"labels": {"a": "1"}})).await.unwrap();
    env.wait_for_up_to_date_reason("web", "Paused").await;
    assert_eq!(env.list_mutation_actions(), ["CreateNodegroup"]);
    let resumed = env.patch(POOL, "web", build_pause_patch(Value::Null)).await;
    assert_eq!(resumed["metadata"]["annotations"]["cluster.x-k8s.io/paused"], "ekspool");
    env.wait_until_up_to_date("web").await;
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn paused_cluster_blocks_deletion() {
    let env = TestEnvironment::start().await;
    env.create_pool_with_machine_pool("web", json!({}), json!({})).await;
    env.wait_until_up_to_date("web").await;
    env.patch(CLUSTER, "demo", json!({"spec": {"paused": true}})).await;
    env.wait_for_up_to_date_reason("web", "Paused").await;
    env.delete(POOL, "web").await;
    env.wait_for_up_to_date_reason("web", "Paused").await;
    assert_eq!(env.get_nodegroup("web")["status"], "ACTIVE");
    env.patch(CLUSTER, "demo", json!({"spec": {"paused": false}})).await;
    env.wait_until_deleted(POOL, "web").await;
    assert!(env.get_nodegroup("web").is_null());
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn deleting_a_paused_cluster_deletes_no_nodegroup_without_confirmation() {
    let env = TestEnvironment::start().await;
    for name in ["retained", "deleted"] {
        env.create_pool_with_machine_pool(name, json!({}), json!({})).await;
        env.wait_until_up_to_date(name).await;
    }
    env.patch(CLUSTER, "demo", json!({"spec": {"paused": true}})).await;
    for name in ["retained", "deleted"] {
        env.wait_for_up_to_date_reason(name, "Paused").await;
    }
    env.delete(CLUSTER, "demo").await;
    env.delete(CONTROL_PLANE, "demo-control-plane").await;
    for name in ["retained", "deleted"] {
        env.delete(MACHINE_POOL, name).await;
        env.wait_until_pool_matches(name, "deleting", |pool| pool["metadata"]["deletionTimestamp"].is_string()).await;
        assert_contains_all(
            &env.wait_until_stalled(name, "ClusterVanished").await,
            &["Retain", "ekspool.dev/confirm-delete"],
        );
    }
    env.patch_pool_spec("retained", json!({"deletionPolicy": "Retain"})).await;
    env.patch(POOL, "deleted", json!({"metadata": {"annotations": {"ekspool.dev/confirm-delete": "true"}}})).await;
    for name in ["retained", "deleted"] {
        env.wait_until_deleted(MACHINE_POOL, name).await;
    }
    assert_eq!((env.get_nodegroup("retained").is_null(), env.get_nodegroup("deleted").is_null()), (false, true));
    env.assert_invariants(ExpectedRollouts(0)).await;
}

/// Regression test for reports R26, R37.
#[tokio::test]
async fn failed_creation_is_reported_and_retried_on_request() {
    let env = TestEnvironment::start().await;
    env.inject_fault("CreateNodegroup", "IamThrottling", 2);
    env.create_standalone_pool("web", json!({"instanceType": "m5.large"})).await;
    assert_contains_all(&env.wait_until_stalled("web", "CreateFailed").await, &["IamThrottling", "ekspool retry"]);
    env.wait_for_reconciles(3).await;
    assert_eq!(env.list_mutation_actions(), ["CreateNodegroup"]);

    env.patch(POOL, "web", json!({"metadata": {"annotations": {"ekspool.dev/retry": "1"}}})).await;
    wait_until_equal("the CreateNodegroup count", 2, async || env.list_successful_requests("CreateNodegroup").len())
        .await;
    env.wait_until_pool_matches("web", "a second failure", |pool| {
        pool["status"]["nodegroup"]["state"] == "CREATE_FAILED"
            && pool["status"]["nodegroup"]["arn"] == env.get_nodegroup("web")["nodegroupArn"]
    })
    .await;
    env.patch_pool_spec("web", json!({"instanceType": "m6i.large"})).await;
    env.wait_until_up_to_date("web").await;
    assert_eq!(env.get_nodegroup("web")["instanceTypes"], json!(["m6i.large"]));
    assert_eq!(env.list_successful_requests("DeleteNodegroup").len(), 2);
    env.assert_invariants(ExpectedRollouts(0)).await;
}

/// Regression test for reports R26, R37.
#[tokio::test]
async fn failed_deletion_is_reported_and_retried() {
    let env = TestEnvironment::start().await;
    env.create_standalone_pool("web", json!({})).await;
    env.wait_until_up_to_date("web").await;
    env.inject_fault("DeleteNodegroup", "Ec2SecurityGroupDeletionFailure", 2);
    env.delete(POOL, "web").await;
    env.wait_for_event("web", "DeleteFailed", "Ec2SecurityGroupDeletionFailure").await;
    env.wait_until_deleted(POOL, "web").await;
    assert_eq!(env.list_successful_requests("DeleteNodegroup").len(), 3);
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn pool_waits_for_its_owner_and_control_plane() {
    let env = TestEnvironment::start().await;
    env.patch(CONTROL_PLANE, "demo-control-plane", json!({"status": {"ready": false}})).await;
    env.create(POOL, "web", json!({"spec": {"eksNodegroupName": "web"}})).await;
    env.wait_for_up_to_date_reason("web", "WaitingForOwner").await;
    env.create_machine_pool("web", json!({})).await;
    env.wait_for_up_to_date_reason("web", "WaitingForControlPlane").await;
    env.patch(CONTROL_PLANE, "demo-control-plane", json!({"status": {"ready": true}})).await;
    env.wait_until_up_to_date("web").await;
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn nodegroup_deleted_out_of_band_is_recreated() {
    let env = TestEnvironment::start().await;
    env.create_pool_with_machine_pool("web", json!({}), json!({})).await;
    let first_arn = env.wait_until_up_to_date("web").await["status"]["nodegroup"]["arn"].clone();
    env.call_aws_out_of_band("eks", "DeleteNodegroup", json!({"clusterName": "demo", "nodegroupName": "web"}));
    env.wait_until_up_to_date_with("web", |status| status["nodegroup"]["arn"] != first_arn).await;
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn changing_the_eks_cluster_name_stalls_the_pool() {
    let env = TestEnvironment::start().await;
    env.create_pool_with_machine_pool("web", json!({}), json!({})).await;
    env.wait_until_up_to_date("web").await;
    env.patch(CONTROL_PLANE, "demo-control-plane", json!({"spec": {"eksClusterName": "other"}})).await;
    assert_contains_all(&env.wait_until_stalled("web", "BindingMismatch").await, &["demo", "other"]);
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn machine_pool_is_notified_after_a_crash_following_finalizer_removal() {
    let mut env = TestEnvironment::start().await;
    env.create_pool_with_machine_pool("web", json!({"deletionPolicy": "Retain"}), json!({})).await;
    env.wait_until_up_to_date("web").await;
    wait_until_equal("the MachinePool's status.replicas", json!(2), async || {
        env.get(MACHINE_POOL, "web").await["status"]["replicas"].clone()
    })
    .await;
    let finalizer_removed = env.proxy.block_after_write(1);
    env.delete(MACHINE_POOL, "web").await;
    finalizer_removed.await;
    env.operator.kill();
    env.operator.restart().await.unwrap();
    env.wait_until_deleted(MACHINE_POOL, "web").await;
    env.assert_invariants(ExpectedRollouts(0)).await;
}
