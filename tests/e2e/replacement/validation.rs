//! Causes that stop a replacement before it changes anything.

use super::{history::Histories, workload::Workload, *};
use crate::environment::{ExpectedRollouts, assert_contains_all};
use sandbox::{aws::ACCOUNT, workload::Connectivity};

#[tokio::test]
async fn pinned_workload_and_inaccessible_cluster_stall_before_any_change() {
    let env = TestEnvironment::start().await;
    let workload = Workload::start(&env).await;
    env.create_standalone_pool("stalled", build_replaceable_spec(json!({}))).await;
    env.wait_until_up_to_date("stalled").await;
    let pod_spec = json!({"nodeSelector": {"node.kubernetes.io/instance-type": BLUE_INSTANCE_TYPE}});
    workload.deploy("Deployment", "pinned", 1, json!({"template": {"spec": pod_spec}})).await;
    let histories = Histories::record(&env, &workload).await;
    let mutation_actions = env.list_mutation_actions();

    set_instance_type(&env, "stalled", GREEN_INSTANCE_TYPE).await;
    let message = env.wait_until_stalled("stalled", "PlacementFailed").await;
    assert_contains_all(&message, &["default/pinned", "node.kubernetes.io/instance-type"]);

    assert_doctor_checks_a_roles_access(&env).await;

    env.close_predictions();
    workload.cluster.set_connectivity(Connectivity::Disconnected);
    let message = env.wait_until_stalled("stalled", "WorkloadClusterUnreachable").await;
    assert_contains_all(&message, &["EKS cluster demo"]);

    let entry = json!({"clusterName": "demo", "principalArn": format!("arn:aws:iam::{ACCOUNT}:user/ekspool")});
    env.call_aws_out_of_band("eks", "DeleteAccessEntry", entry);
    workload.cluster.set_connectivity(Connectivity::Reachable);
    let message = env.wait_until_stalled("stalled", "WorkloadAccessDenied").await;
    assert_contains_all(&message, &["EKS cluster demo", "ekspool doctor"]);

    set_instance_type(&env, "stalled", BLUE_INSTANCE_TYPE).await;
    wait_for_only_nodegroup(&env, "stalled", "stalled").await;
    assert_eq!(env.list_mutation_actions(), mutation_actions);
    histories.assert_no_cordon();
    env.assert_invariants(ExpectedRollouts(0)).await;
}

async fn assert_doctor_checks_a_roles_access(env: &TestEnvironment) {
    let trust_policy =
        json!({"Statement": [{"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"AWS": "*"}}]});
    let request = json!({"RoleName": "operator", "AssumeRolePolicyDocument": trust_policy.to_string()});
    let role_arn = env.call_aws_out_of_band("iam", "CreateRole", request)["Role"]["Arn"].take();
    let run_doctor = async || env.run_cli(&["doctor", "--role-arn", role_arn.as_str().unwrap()], "").await.stdout;
    assert_contains_all(&run_doctor().await, &["failed  Workload cluster demo", "aws eks create-access-entry"]);
    let entry = json!({"clusterName": "demo", "principalArn": role_arn, "kubernetesGroups": ["ekspool"]});
    env.call_aws_out_of_band("eks", "CreateAccessEntry", entry);
    assert_contains_all(&run_doctor().await, &["ok      Workload cluster demo"]);
}
