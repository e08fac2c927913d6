//! EKS's own update and deletion drain the Nodes.

use std::collections::HashSet;
use std::pin::pin;
use std::time::Duration;

use futures::TryStreamExt;
use kube::ResourceExt;
use kube::runtime::{reflector, watcher};
use sandbox::workload::{PodDelays, WorkloadOptions};
use serde_json::{Value, json};

use crate::fixture::{TestCluster, is_pod_ready, wait_until_equal};

/// An update's timeouts are 6 s.
fn build_fast_options() -> WorkloadOptions {
    WorkloadOptions { eks_speedup: 150, ..WorkloadOptions::default() }
}

/// Starts a version update of the node group `pool`, and returns the update once it has ended.
async fn run_update(cluster: &TestCluster, force: bool) -> Value {
    let response = cluster.call_eks("UpdateNodegroupVersion", "pool", json!({"force": force}));
    let request = json!({"updateId": response["update"]["id"]});
    let get_update = || cluster.call_eks("DescribeUpdate", "pool", request.clone())["update"].take();
    wait_until_equal(false, async || get_update()["status"] == "InProgress").await;
    get_update()
}

async fn list_schedulable_nodes(cluster: &TestCluster) -> Vec<String> {
    let nodes = cluster.list_nodes("pool").await.into_iter();
    nodes.filter(|node| json!(node.spec)["unschedulable"] != true).map(|node| node.name_any()).collect()
}

#[tokio::test]
async fn an_update_replaces_every_node_within_the_budget() {
    let cluster = TestCluster::start().await;
    let subnet_ids: Vec<_> =
        cluster.simulator.get_default_scope().get_network().subnets.into_iter().map(|subnet| subnet.id).collect();
    cluster.create_nodegroup("pool", 3, json!({"subnets": subnet_ids[..3]})).await;
    cluster.deploy_with_budget("web", 4, 1).await;
    cluster.workload.set_pod_delays(PodDelays { start: Duration::from_millis(300), stop: Duration::ZERO });
    let old_nodes = list_schedulable_nodes(&cluster).await;

    let assert_budget_is_respected = async {
        let mut events = pin!(watcher(cluster.create_pod_api(), watcher::Config::default()));
        let (pods, mut writer) = reflector::store();
        while let Some(event) = events.try_next().await.unwrap() {
            writer.apply_watcher_event(&event);
            let available_pods =
                pods.state_filter(|pod| is_pod_ready(pod) && pod.metadata.deletion_timestamp.is_none());
            assert!(pods.is_empty() || available_pods.len() >= 3, "only {} pods are available", available_pods.len());
        }
    };
    tokio::select! {
        update = run_update(&cluster, false) => assert_eq!(update["status"], "Successful", "{update}"),
        () = assert_budget_is_respected => panic!("the pod watch ended"),
    }
    cluster.wait_for_ready_pods("web", 4).await;
    wait_until_equal(3, async || cluster.list_nodes("pool").await.len()).await;
    let nodes = cluster.list_nodes("pool").await;
    assert!(nodes.iter().all(|node| !old_nodes.contains(&node.name_any())));
    let zones: HashSet<_> = nodes.iter().map(|node| &node.labels()["topology.kubernetes.io/zone"]).collect();
    assert_eq!(zones.len(), 3);
    let scaling = cluster.call_eks("DescribeNodegroup", "pool", json!({}))["nodegroup"]["scalingConfig"].take();
    assert_eq!(scaling, json!({"minSize": 0, "desiredSize": 3, "maxSize": 3}));
}

#[tokio::test]
async fn a_budget_fails_an_update_unless_it_is_forced() {
    let cluster = TestCluster::start_with(build_fast_options()).await;
    cluster.create_nodegroup("pool", 1, json!({})).await;
    cluster.deploy_with_budget("web", 1, 0).await;
    let (old_nodes, old_pod) = (list_schedulable_nodes(&cluster).await, cluster.list_pods("web").await[0].name_any());

    let error = run_update(&cluster, false).await["errors"][0].take();
    assert_eq!([&error["errorCode"], &error["resourceIds"]], [&json!("PodEvictionFailure"), &json!(old_nodes)]);
    assert_eq!(list_schedulable_nodes(&cluster).await, old_nodes);
    assert_eq!(cluster.list_pods("web").await[0].name_any(), old_pod);

    assert_eq!(run_update(&cluster, true).await["status"], "Successful");
    cluster.wait_for_ready_pods("web", 1).await;
    assert_ne!(cluster.list_pods("web").await[0].name_any(), old_pod);
}

#[tokio::test]
async fn an_update_fails_if_new_nodes_are_not_ready() {
    let cluster = TestCluster::start_with(build_fast_options()).await;
    cluster.create_nodegroup("pool", 1, json!({})).await;
    let old_nodes = list_schedulable_nodes(&cluster).await;
    cluster.workload.set_new_nodes_ready("pool", false);
    assert_eq!(run_update(&cluster, false).await["errors"][0]["errorCode"], "NodeCreationFailure");
    assert_eq!(list_schedulable_nodes(&cluster).await, old_nodes);
}

#[tokio::test]
async fn a_deletion_drains_and_then_ignores_the_budget() {
    let cluster = TestCluster::start().await;
    cluster.create_nodegroup("pool", 1, json!({})).await;
    cluster.deploy_with_budget("web", 1, 0).await;
    cluster.create_nodegroup("other", 1, json!({})).await;
    let old_pod = cluster.list_pods("web").await[0].name_any();

    cluster.call_eks("DeleteNodegroup", "pool", json!({}));
    assert_eq!(cluster.call_eks("DescribeNodegroup", "pool", json!({}))["nodegroup"]["status"], "DELETING");
    wait_until_equal(0, async || cluster.list_nodes("pool").await.len()).await;
    wait_until_equal(None, async || cluster.create_pod_api().get_opt(&old_pod).await.unwrap()).await;
    cluster.wait_for_ready_pods("web", 1).await;
    assert_eq!(cluster.call_eks("ListNodegroups", "", json!({}))["nodegroups"], json!(["other"]));
}
