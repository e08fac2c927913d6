//! Pods that a drain must not evict.

use super::{history::Histories, workload::Workload, *};
use crate::environment::{ExpectedRollouts, SECRET, assert_contains_all, get_condition};
use sandbox::aws::ACCOUNT;

/// The operator has no access entry, so it can use only the token in CAPA's kubeconfig Secret.
#[tokio::test]
async fn jobs_are_awaited_and_only_force_deletes_bare_pods_and_overrides_a_budget() {
    let env = TestEnvironment::start().await;
    let workload = Workload::start(&env).await;
    let entry = json!({"clusterName": "demo", "principalArn": format!("arn:aws:iam::{ACCOUNT}:user/ekspool")});
    env.call_aws_out_of_band("eks", "DeleteAccessEntry", entry);
    let secret = workload.cluster.build_kubeconfig_secret(&env.namespace, "demo", workload.cluster.admin_token());
    env.create(SECRET, "demo-kubeconfig", secret.unwrap()).await;
    let spec = merge_json(build_replaceable_spec(json!({})), json!({"drain": {"maxConcurrentNodes": "100%"}}));
    env.create_pool_with_machine_pool("blocked", spec, json!({})).await;
    env.wait_until_up_to_date("blocked").await;
    workload.deploy_with_budget("web", 2).await;
    let job_pod = workload.start_job("report").await;
    workload.create_bare_pod("debug", json!({})).await;
    let histories = Histories::record(&env, &workload).await;

    set_instance_type(&env, "blocked", GREEN_INSTANCE_TYPE).await;
    assert_contains_all(
        &env.wait_until_stalled("blocked", "PlacementFailed").await,
        &["default/debug", "no controller"],
    );
    histories.assert_no_cordon();

    // The Job's pod delays the drain until it completes.
    env.close_predictions();
    workload.cluster.complete_pod("default", "debug").await.unwrap();
    env.wait_until_pool_matches("blocked", "blocked by the Job's pod", |pool| {
        pool["status"]["replacement"]["blockingPods"].to_string().contains(&job_pod)
    })
    .await;
    workload.cluster.complete_pod("default", &job_pod).await.unwrap();
    let green_name = derive_second_nodegroup_name("blocked");
    wait_for_only_nodegroup(&env, "blocked", &green_name).await;
    workload.assert_job_succeeded_at_first_attempt("report").await;
    assert_eq!((histories.count_terminated_pods("web"), histories.get_min_available("web")), (2, 1));

    // A pod that is never scheduled keeps the budget exhausted, which no placement check can foresee.
    workload.deploy_with_budget("queue", 1).await;
    let pending_pod = json!({"metadata": {"labels": {"app": "queue"}}, "spec": {"nodeSelector": {"absent": "true"}}});
    let selector = json!({"matchLabels": {"app": "queue"}});
    workload
        .apply_controller("apps/v1", "StatefulSet", "pending", json!({"selector": selector, "template": pending_pod}))
        .await;
    workload.wait_for_exhausted_budget("queue").await;
    env.patch_pool_spec("blocked", json!({"instanceType": BLUE_INSTANCE_TYPE, "drain": {"timeout": "2s"}})).await;
    env.close_predictions();
    let pool = env
        .wait_until_pool_matches("blocked", "blocked by the budget of queue", |pool| {
            let stalled = get_condition(pool, "Stalled");
            stalled["reason"] == "DrainBlocked"
                && stalled["message"].to_string().contains("PodDisruptionBudget default/queue")
        })
        .await;
    assert_contains_all(&pool["status"].to_string(), &["pod default/queue-", "spec.rollout.force"]);
    assert_eq!(histories.count_terminated_pods("queue"), 0);

    let old_node = workload.list_nodes(&green_name).await[0]["metadata"]["name"].take();
    workload.create_bare_pod("late", json!({"nodeName": old_node})).await;
    env.patch_pool_spec("blocked", json!({"rollout": {"force": true}})).await;
    wait_for_only_nodegroup(&env, "blocked", "blocked").await;
    assert_eq!((histories.count_terminated_pods("queue"), histories.count_terminated_pods("late")), (1, 1));
    histories.assert_pool_stayed_in_service("blocked");
    env.assert_invariants(ExpectedRollouts(0)).await;
}
