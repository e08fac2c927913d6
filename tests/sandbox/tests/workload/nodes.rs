//! Nodes follow the simulated instances.

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::api::{Api, Patch, PatchParams};
use serde_json::{Value, json};

use crate::fixture::{TestCluster, build_workload, wait_until_equal};

async fn get_first_node(cluster: &TestCluster, nodegroup: &str) -> Value {
    json!(cluster.list_nodes(nodegroup).await[0])
}

#[tokio::test]
async fn a_node_has_the_properties_of_its_instance_and_nodegroup() {
    let cluster = TestCluster::start().await;
    let overrides = json!({
        "amiType": "AL2023_ARM_64_STANDARD",
        "instanceTypes": ["m7g.large"],
        "capacityType": "SPOT",
        "labels": {"team": "web"},
        "taints": [{"key": "old", "value": "1", "effect": "NO_SCHEDULE"}],
    });
    cluster.create_nodegroup("pool", 1, overrides).await;
    let node = get_first_node(&cluster, "pool").await;
    let groups =
        cluster.simulator.get_default_scope().call("autoscaling", "DescribeAutoScalingGroups", json!({})).unwrap();
    let instance_id = groups["AutoScalingGroups"][0]["Instances"][0]["InstanceId"].as_str().unwrap();
    assert_eq!(node["spec"]["providerID"], format!("aws:///us-east-1a/{instance_id}"));
    assert_eq!(node["spec"]["taints"], json!([{"key": "old", "value": "1", "effect": "NoSchedule"}]));
    assert_eq!([&node["status"]["allocatable"]["cpu"], &node["status"]["capacity"]["pods"]], ["1930m", "29"]);
    for (key, expected) in [
        ("kubernetes.io/arch", "arm64"),
        ("node.kubernetes.io/instance-type", "m7g.large"),
        ("topology.kubernetes.io/zone", "us-east-1a"),
        ("eks.amazonaws.com/capacityType", "SPOT"),
        ("team", "web"),
    ] {
        assert_eq!(node["metadata"]["labels"][key], expected, "{key}");
    }

    let user_taint = json!({"key": "user", "effect": "NoSchedule"});
    let patch = Patch::Merge(json!({"spec": {"taints": [node["spec"]["taints"][0], user_taint]}}));
    let name = node["metadata"]["name"].as_str().unwrap();
    Api::<Node>::all(cluster.client.clone()).patch(name, &PatchParams::default(), &patch).await.unwrap();
    let update = json!({
        "labels": {"addOrUpdateLabels": {"tier": "1"}, "removeLabels": ["team"]},
        "taints": {
            "addOrUpdateTaints": [{"key": "new", "effect": "NO_EXECUTE"}],
            "removeTaints": [{"key": "old", "effect": "NO_SCHEDULE"}],
        },
    });
    cluster.call_eks("UpdateNodegroupConfig", "pool", update);
    let expected_taints = json!([user_taint, {"key": "new", "effect": "NoExecute"}]);
    wait_until_equal(expected_taints, async || get_first_node(&cluster, "pool").await["spec"]["taints"].take()).await;
    let labels = get_first_node(&cluster, "pool").await["metadata"]["labels"].take();
    assert_eq!([&labels["tier"], &labels["team"]], [&json!("1"), &Value::Null]);
}

#[tokio::test]
async fn a_terminated_instance_loses_its_node_and_pods() {
    let cluster = TestCluster::start().await;
    cluster.create_nodegroup("pool", 2, json!({})).await;
    cluster.workload.apply(build_workload("DaemonSet", "agent", json!({}))).await.unwrap();
    cluster.wait_for_ready_pods("agent", 2).await;
    cluster.call_eks("UpdateNodegroupConfig", "pool", json!({"scalingConfig": {"desiredSize": 1}}));
    wait_until_equal(1, async || cluster.list_nodes("pool").await.len()).await;
    cluster.wait_for_ready_pods("agent", 1).await;
    let pod = cluster.list_pods("agent").await.remove(0);
    assert_eq!(pod.spec.unwrap().node_name, Some(cluster.list_nodes("pool").await[0].name_any()));
}

#[tokio::test]
async fn new_nodes_stay_not_ready_until_released() {
    let cluster = TestCluster::start().await;
    cluster.workload.set_new_nodes_ready("pool", false);
    cluster.create_nodegroup("pool", 1, json!({})).await;
    assert_eq!(get_first_node(&cluster, "pool").await["status"]["conditions"][0]["status"], "False");
    cluster.workload.apply(build_workload("Deployment", "web", json!({}))).await.unwrap();
    let get_reason = async || json!(cluster.list_pods("web").await)[0]["status"]["conditions"][0]["reason"].clone();
    wait_until_equal(json!("Unschedulable"), get_reason).await;
    cluster.workload.set_new_nodes_ready("pool", true);
    cluster.wait_for_ready_pods("web", 1).await;
}
