//! Replacements that end with green as the pool's only node group.

use super::{history::Histories, workload::Workload, *};
use crate::environment::{ExpectedRollouts, POOL, wait_until_equal};

#[tokio::test]
async fn instance_type_edit_moves_each_pod_once_and_deletion_drains_first() {
    let env = TestEnvironment::start().await;
    let workload = Workload::start(&env).await;
    let green_name = derive_second_nodegroup_name("moved");
    env.create_standalone_pool("moved", build_replaceable_spec(json!({}))).await;
    env.wait_until_up_to_date("moved").await;
    workload.deploy("DaemonSet", "agent", 2, json!({})).await;
    workload.deploy_with_budget("web", 4).await;
    let blue_nodes = workload.list_nodes("moved").await;
    workload.deploy_with_zonal_volume("db", &blue_nodes[0]["metadata"]["labels"]["topology.kubernetes.io/zone"]).await;
    let histories = Histories::record(&env, &workload).await;

    set_instance_type(&env, "moved", GREEN_INSTANCE_TYPE).await;
    wait_for_phase(&env, "moved", "Draining").await;
    wait_for_only_nodegroup(&env, "moved", &green_name).await;
    assert_eq!(env.get_nodegroup(&green_name)["instanceTypes"], json!([GREEN_INSTANCE_TYPE]));
    workload.wait_for_schedulable_nodes(&green_name, 2).await;
    for (app, pod_count) in [("web", 4), ("db", 1), ("agent", 2)] {
        workload.wait_for_available_pods(app, pod_count).await;
        assert_eq!(histories.count_terminated_pods(app), pod_count, "terminated pods of {app}");
    }
    assert_eq!(histories.get_min_available("web"), 3);
    histories.assert_pool_stayed_in_service("moved");

    env.create_standalone_pool("remaining", json!({})).await;
    env.wait_until_up_to_date("remaining").await;
    workload.wait_for_schedulable_nodes("remaining", 2).await;
    // While DeleteNodegroup fails, only the operator can have moved the pods.
    env.inject_fault("DeleteNodegroup", "ServerError", u32::MAX);
    let call_index = env.aws.call_count();
    env.delete(POOL, "moved").await;
    wait_until_equal("whether DeleteNodegroup was called", true, async || {
        env.aws.list_calls_since(call_index).iter().any(|call| call.action == "DeleteNodegroup")
    })
    .await;
    assert_eq!((histories.count_terminated_pods("web"), histories.count_terminated_pods("db")), (8, 2));
    env.aws.clear_faults();
    env.wait_until_deleted(POOL, "moved").await;
    assert_eq!(histories.get_min_available("web"), 3);
    assert_eq!(list_nodegroup_names(&env), json!(["remaining"]));
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn replacement_under_a_machine_pool_survives_a_kill_in_each_phase() {
    let mut env = TestEnvironment::start().await;
    let workload = Workload::start(&env).await;
    let green_name = derive_second_nodegroup_name("killed");
    env.create_pool_with_machine_pool("killed", build_replaceable_spec(json!({"promotion": "Manual"})), json!({}))
        .await;
    env.wait_until_up_to_date("killed").await;
    workload.deploy_with_budget("web", 3).await;
    let histories = Histories::record(&env, &workload).await;

    workload.cluster.set_new_nodes_ready(&green_name, false);
    set_instance_type(&env, "killed", GREEN_INSTANCE_TYPE).await;
    kill_in_phase(&mut env, "Provisioning").await;
    workload.cluster.set_new_nodes_ready(&green_name, true);
    kill_in_phase(&mut env, "Draining").await;
    kill_in_phase(&mut env, "Soaking").await;
    env.wait_for_up_to_date_reason("killed", "WaitingForPromotion").await;
    env.patch(POOL, "killed", json!({"metadata": {"annotations": {"ekspool.dev/promote": "1"}}})).await;
    kill_in_phase(&mut env, "Deleting").await;

    wait_for_only_nodegroup(&env, "killed", &green_name).await;
    assert_eq!(list_requested_names(&env, "CreateNodegroup"), json!(["killed", green_name]));
    assert_eq!((histories.count_terminated_pods("web"), histories.get_min_available("web")), (3, 2));
    histories.assert_pool_stayed_in_service("killed");
    env.assert_invariants(ExpectedRollouts(0)).await;
}

async fn kill_in_phase(env: &mut TestEnvironment, phase: &str) {
    wait_for_phase(env, "killed", phase).await;
    env.operator.kill();
    env.operator.restart().await.unwrap();
}

#[tokio::test]
async fn empty_pool_alternates_between_its_names_without_cluster_access() {
    let env = TestEnvironment::start().await;
    let second_name = derive_second_nodegroup_name("empty");
    let scaling = json!({"scaling": {"minSize": 0, "desiredSize": 0}});
    env.create_standalone_pool("empty", merge_json(build_replaceable_spec(json!({})), scaling)).await;
    env.wait_until_up_to_date("empty").await;

    set_instance_type(&env, "empty", GREEN_INSTANCE_TYPE).await;
    wait_for_only_nodegroup(&env, "empty", &second_name).await;

    let template_id = env.create_byo_template("provided", &[json!({"KeyName": "first"})]);
    env.patch_pool_spec("empty", json!({"awsLaunchTemplate": {"id": template_id, "versionNumber": 1}})).await;
    wait_for_only_nodegroup(&env, "empty", "empty").await;
    let nodegroup = env.get_nodegroup("empty");
    assert_eq!(nodegroup["launchTemplate"]["id"], template_id);
    assert_eq!(nodegroup["instanceTypes"], json!([GREEN_INSTANCE_TYPE]));
    assert_eq!(list_requested_names(&env, "DeleteNodegroup"), json!(["empty", second_name]));
    assert_eq!(env.list_events("empty", "ConfigUpdateFailed").await, Vec::<Value>::new());
    env.assert_invariants(ExpectedRollouts(0)).await;
}
