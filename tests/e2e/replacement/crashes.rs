//! The operator is killed after each write to AWS, the management cluster and the workload cluster.

use super::{history::Histories, workload::Workload, *};
use crate::environment::{CrashLoop, EnvironmentOptions, ExpectedRollouts, POOL};
use futures::FutureExt;

#[tokio::test]
async fn rollback_replacement_and_draining_deletion_survive_a_kill_after_every_write() {
    let mut env =
        TestEnvironment::start_with(EnvironmentOptions::from_operator_args(&[CrashLoop::OPERATOR_FLAG])).await;
    let workload = Workload::start(&env).await;
    let green_name = derive_second_nodegroup_name("crashed");
    env.create_standalone_pool("crashed", build_replaceable_spec(json!({"promotion": "Manual"}))).await;
    env.wait_until_up_to_date("crashed").await;
    // The budget is implicit: an interrupted eviction counts against a PodDisruptionBudget for two minutes.
    workload.deploy("Deployment", "web", 2, json!({"replicas": 2})).await;
    let blue = env.get_nodegroup("crashed");
    let histories = Histories::record(&env, &workload).await;
    let detector_histories = histories.clone();
    let mut crash_loop = CrashLoop::start(&env)
        .with_detector(&env, Box::new(move |_| detector_histories.wait_for_drain_write("web").boxed()));

    set_instance_type(&env, "crashed", GREEN_INSTANCE_TYPE).await;
    crash_loop.run_until(&mut env, async |env| wait_for_phase(env, "crashed", "Soaking").await).await;
    env.patch_pool_spec("crashed", json!({"instanceType": BLUE_INSTANCE_TYPE})).await;
    crash_loop.run_until(&mut env, async |env| wait_for_only_nodegroup(env, "crashed", "crashed").await).await;
    let restored = env.get_nodegroup("crashed");
    for field in ["nodegroupArn", "scalingConfig"] {
        assert_eq!(restored[field], blue[field], "{field}");
    }
    workload.wait_for_schedulable_nodes("crashed", 2).await;
    workload.wait_for_available_pods("web", 2).await;
    assert_eq!(histories.count_terminated_pods("web"), 4);

    let edit = json!({"instanceType": GREEN_INSTANCE_TYPE, "rollout": {"blueGreen": {"promotion": "Automatic"}}});
    env.patch_pool_spec("crashed", edit).await;
    crash_loop.run_until(&mut env, async |env| wait_for_only_nodegroup(env, "crashed", &green_name).await).await;
    assert_eq!(histories.count_terminated_pods("web"), 6);
    histories.assert_pool_stayed_in_service("crashed");

    env.create_unowned_nodegroup("remaining", json!({})).await;
    workload.wait_for_available_pods("web", 2).await;
    env.delete(POOL, "crashed").await;
    crash_loop.run_until(&mut env, async |env| env.wait_until_deleted(POOL, "crashed").await).await;
    workload.wait_for_available_pods("web", 2).await;
    assert_eq!((histories.count_terminated_pods("web"), histories.get_min_available("web")), (8, 1));
    assert_eq!(list_nodegroup_names(&env), json!(["remaining"]));
    assert_eq!(env.aws.get_default_scope().get_mutation_counts().groups_created, 4);

    assert!(crash_loop.kill_count > env.list_mutations().len());
    crash_loop.stop(&mut env).await;
    env.assert_invariants(ExpectedRollouts(0)).await;
}
