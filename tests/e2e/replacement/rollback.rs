//! Replacements that end with blue as it was.

use super::{history::Histories, workload::Workload, *};
use crate::environment::{ExpectedRollouts, assert_contains_all};

#[tokio::test]
async fn reverted_spec_and_unready_nodes_roll_back() {
    let mut env = TestEnvironment::start().await;
    let workload = Workload::start(&env).await;
    let green_name = derive_second_nodegroup_name("reverted");
    env.create_standalone_pool("reverted", build_replaceable_spec(json!({"promotion": "Manual"}))).await;
    env.wait_until_up_to_date("reverted").await;
    workload.deploy_with_budget("web", 3).await;
    let blue = env.get_nodegroup("reverted");
    let histories = Histories::record(&env, &workload).await;

    set_instance_type(&env, "reverted", GREEN_INSTANCE_TYPE).await;
    env.wait_for_up_to_date_reason("reverted", "WaitingForPromotion").await;
    assert_eq!(wait_for_phase(&env, "reverted", "Soaking").await["status"]["replacement"]["readyNodes"], 2);
    assert_eq!(histories.count_terminated_pods("web"), 3);
    set_instance_type(&env, "reverted", BLUE_INSTANCE_TYPE).await;
    wait_for_phase(&env, "reverted", "RollingBack").await;
    env.operator.kill();
    env.operator.restart().await.unwrap();
    wait_for_only_nodegroup(&env, "reverted", "reverted").await;
    let restored = env.get_nodegroup("reverted");
    for field in ["nodegroupArn", "scalingConfig"] {
        assert_eq!(restored[field], blue[field], "{field}");
    }
    workload.wait_for_schedulable_nodes("reverted", 2).await;
    workload.wait_for_available_pods("web", 3).await;
    assert_eq!((histories.count_terminated_pods("web"), histories.get_min_available("web")), (6, 2));

    workload.cluster.set_new_nodes_ready(&green_name, false);
    let edit = json!({"instanceType": GREEN_INSTANCE_TYPE, "rollout": {"blueGreen": {"nodeReadyTimeout": "3s"}}});
    env.patch_pool_spec("reverted", edit).await;
    let message = env.wait_until_stalled("reverted", "ReplacementFailed").await;
    assert_contains_all(&message, &["0 of 2 Nodes", &green_name, "ekspool retry"]);
    assert_eq!(list_nodegroup_names(&env), json!(["reverted"]));
    assert_eq!(list_requested_names(&env, "DeleteNodegroup"), json!([green_name, green_name]));
    workload.wait_for_schedulable_nodes("reverted", 2).await;
    assert_eq!(histories.count_terminated_pods("web"), 6);
    histories.assert_pool_stayed_in_service("reverted");
    env.assert_invariants(ExpectedRollouts(0)).await;
}
