//! The simulated kubelet and volume attachment.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::ResourceExt;
use kube::api::{Api, DeleteParams, ListParams};
use sandbox::workload::{ARCHITECTURE_ANNOTATION, READY_ANNOTATION, START_DELAY_ANNOTATION, STOP_DELAY_ANNOTATION};
use serde_json::{Value, json};

use crate::fixture::{TestCluster, build_pod_template, build_workload, merge, wait_until_equal};

fn build_pod(name: &str, annotations: Value) -> Value {
    let metadata = json!({"namespace": "default", "name": name, "annotations": annotations});
    let spec = json!({"terminationGracePeriodSeconds": 3600});
    merge(build_pod_template(name), json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}))
}

#[tokio::test]
async fn annotations_control_readiness_and_delays() {
    let cluster = TestCluster::start().await;
    cluster.create_nodegroup("pool", 1, json!({})).await;
    let cases = [
        ("slow-start", json!({START_DELAY_ANNOTATION: "1h"}), "Pending", Value::Null),
        ("arm", json!({ARCHITECTURE_ANNOTATION: "arm64"}), "Running", json!(false)),
        ("unready", json!({READY_ANNOTATION: "false"}), "Running", json!(false)),
        ("amd", json!({ARCHITECTURE_ANNOTATION: "amd64"}), "Running", json!(true)),
        ("slow-stop", json!({STOP_DELAY_ANNOTATION: "1h"}), "Running", json!(true)),
    ];
    for (name, annotations, ..) in &cases {
        cluster.workload.apply(build_pod(name, annotations.clone())).await.unwrap();
    }
    let pods = cluster.create_pod_api();
    // In reverse, so that the first pod is checked after the later ones have started.
    for (name, _, phase, ready) in cases.iter().rev() {
        wait_until_equal(json!([name, phase, ready]), async || {
            let status = json!(pods.get(name).await.unwrap().status);
            json!([name, status["phase"], status["containerStatuses"][0]["ready"]])
        })
        .await;
    }

    cluster.workload.apply(build_pod("unready", json!({READY_ANNOTATION: "true"}))).await.unwrap();
    cluster.wait_for_ready_pods("unready", 1).await;

    for name in ["slow-stop", "amd"] {
        pods.delete(name, &DeleteParams::default()).await.unwrap();
    }
    cluster.wait_for_ready_pods("amd", 0).await;
    assert!(pods.get("slow-stop").await.unwrap().metadata.deletion_timestamp.is_some());
}

#[tokio::test]
async fn a_job_succeeds_when_its_pod_completes() {
    let cluster = TestCluster::start().await;
    cluster.create_nodegroup("pool", 1, json!({})).await;
    let job = json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"namespace": "default", "name": "batch"},
        "spec": {"template": merge(build_pod_template("batch"), json!({"spec": {"restartPolicy": "Never"}}))},
    });
    cluster.workload.apply(job).await.unwrap();
    cluster.wait_for_ready_pods("batch", 1).await;
    cluster.workload.complete_pod("default", &cluster.list_pods("batch").await[0].name_any()).await.unwrap();
    let jobs = Api::<Job>::namespaced(cluster.client.clone(), "default");
    wait_until_equal(Some(1), async || jobs.get("batch").await.unwrap().status?.succeeded).await;
}

#[tokio::test]
async fn a_volume_attachment_follows_its_pod_to_another_node() {
    let cluster = TestCluster::start().await;
    cluster.create_nodegroup("pool", 2, json!({})).await;
    let volume = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": "data"},
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "1Gi"},
            "csi": {"driver": "ebs.csi.aws.com", "volumeHandle": "vol-1"},
        },
    });
    let claim = json!({
        "metadata": {"name": "data"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    });
    cluster.workload.apply(volume).await.unwrap();
    cluster
        .workload
        .apply(build_workload("StatefulSet", "db", json!({"volumeClaimTemplates": [claim]})))
        .await
        .unwrap();
    cluster.wait_for_ready_pods("db", 1).await;

    let attachments = Api::<VolumeAttachment>::all(cluster.client.clone());
    let list_attached_nodes = async || {
        let attachments = attachments.list(&ListParams::default()).await.unwrap();
        attachments.into_iter().map(|attachment| attachment.spec.node_name).collect::<Vec<_>>()
    };
    let get_pod_node = async || cluster.list_pods("db").await.remove(0).spec.unwrap().node_name.unwrap();
    let first_node = get_pod_node().await;
    assert_eq!(list_attached_nodes().await, [first_node.as_str()]);

    Api::<Node>::all(cluster.client.clone()).cordon(&first_node).await.unwrap();
    cluster.create_pod_api().delete("db-0", &DeleteParams::default()).await.unwrap();
    wait_until_equal(false, async || list_attached_nodes().await.contains(&first_node)).await;
    cluster.wait_for_ready_pods("db", 1).await;
    assert_eq!(list_attached_nodes().await, [get_pod_node().await]);
}
