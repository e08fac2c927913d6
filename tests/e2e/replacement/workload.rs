//! The applications and Nodes of a scenario's workload cluster.

use crate::environment::{TestEnvironment, merge_json, wait_until_equal};
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{Node, Pod},
    policy::v1::PodDisruptionBudget,
};
use kube::{Api, api::ListParams};
use sandbox::workload::{PodDelays, WorkloadCluster, WorkloadOptions};
use serde_json::{Value, json};
use std::time::Duration;

pub struct Workload {
    pub cluster: WorkloadCluster,
    pub client: kube::Client,
}

impl Workload {
    pub async fn start(env: &TestEnvironment) -> Self {
        let pod_delays = PodDelays { start: Duration::from_millis(300), stop: Duration::from_millis(100) };
        let options = WorkloadOptions { pod_delays, ..WorkloadOptions::default() };
        let cluster = WorkloadCluster::start(&env.aws, options).await.unwrap();
        Self { client: cluster.create_client().await.unwrap(), cluster }
    }

    /// Applies a controller whose pods have the label `app`. `spec` is merged into its spec.
    pub async fn apply_controller(&self, api_version: &str, kind: &str, app: &str, spec: Value) {
        let spec = merge_json(json!({"template": build_pod(app)}), spec);
        let metadata = json!({"namespace": "default", "name": app});
        let manifest = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec});
        self.cluster.apply(manifest).await.unwrap();
    }

    /// Applies an object of `apps/v1`, and waits for `pod_count` available pods.
    pub async fn deploy(&self, kind: &str, app: &str, pod_count: usize, spec: Value) {
        let spec = merge_json(json!({"selector": {"matchLabels": {"app": app}}}), spec);
        self.apply_controller("apps/v1", kind, app, spec).await;
        self.wait_for_available_pods(app, pod_count).await;
    }

    /// Returns the name of the Job's pod, which runs until the scenario completes it.
    pub async fn start_job(&self, app: &str) -> String {
        self.apply_controller("batch/v1", "Job", app, json!({"template": {"spec": {"restartPolicy": "Never"}}})).await;
        self.wait_for_available_pods(app, 1).await;
        self.list_pods(app).await[0]["metadata"]["name"].as_str().unwrap().to_owned()
    }

    pub async fn assert_job_succeeded_at_first_attempt(&self, app: &str) {
        let status = Api::<Job>::namespaced(self.client.clone(), "default").get(app).await.unwrap().status.unwrap();
        assert_eq!((status.succeeded, status.failed), (Some(1), None));
    }

    /// Creates a pod that has no controller, and whose name is `app`.
    pub async fn create_bare_pod(&self, app: &str, spec: Value) {
        let fields =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "default", "name": app}, "spec": spec});
        self.cluster.apply(merge_json(build_pod(app), fields)).await.unwrap();
        self.wait_for_available_pods(app, 1).await;
    }

    /// Waits until the budget of `app` has healthy pods, and allows no disruption because another pod is not healthy.
    pub async fn wait_for_exhausted_budget(&self, app: &str) {
        let budgets = Api::<PodDisruptionBudget>::namespaced(self.client.clone(), "default");
        wait_until_equal(&format!("whether the budget of {app} is exhausted"), true, async || {
            let status = budgets.get(app).await.unwrap().status.unwrap_or_default();
            status.disruptions_allowed == 0 && (1..status.expected_pods).contains(&status.current_healthy)
        })
        .await;
    }

    /// Creates a Deployment with a PodDisruptionBudget that allows one unavailable pod.
    pub async fn deploy_with_budget(&self, app: &str, replicas: usize) {
        let budget = json!({
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": {"namespace": "default", "name": app},
            "spec": {"maxUnavailable": 1, "selector": {"matchLabels": {"app": app}}},
        });
        self.cluster.apply(budget).await.unwrap();
        self.deploy("Deployment", app, replicas, json!({"replicas": replicas})).await;
    }

    /// Creates a StatefulSet with one pod, whose volume exists only in `zone`.
    pub async fn deploy_with_zonal_volume(&self, app: &str, zone: &Value) {
        let requirement = json!({"key": "topology.kubernetes.io/zone", "operator": "In", "values": [zone]});
        let volume = json!({
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": app},
            "spec": {
                "accessModes": ["ReadWriteOnce"],
                "capacity": {"storage": "1Gi"},
                "csi": {"driver": "ebs.csi.aws.com", "volumeHandle": "vol-1"},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [requirement]}]}},
            },
        });
        self.cluster.apply(volume).await.unwrap();
        let claim = json!({
            "metadata": {"name": "data"},
            "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
        });
        self.deploy("StatefulSet", app, 1, json!({"volumeClaimTemplates": [claim]})).await;
    }

    pub async fn list_pods(&self, app: &str) -> Vec<Value> {
        let params = ListParams::default().labels(&format!("app={app}"));
        Api::<Pod>::all(self.client.clone()).list(&params).await.unwrap().iter().map(|pod| json!(pod)).collect()
    }

    pub async fn wait_for_available_pods(&self, app: &str, pod_count: usize) {
        wait_until_equal(&format!("the availability of the pods of {app}"), vec![true; pod_count], async || {
            self.list_pods(app).await.iter().map(is_pod_available).collect()
        })
        .await;
    }

    pub async fn list_nodes(&self, nodegroup_name: &str) -> Vec<Value> {
        let params = ListParams::default().labels(&format!("eks.amazonaws.com/nodegroup={nodegroup_name}"));
        Api::<Node>::all(self.client.clone()).list(&params).await.unwrap().iter().map(|node| json!(node)).collect()
    }

    /// Waits for `node_count` Nodes without a cordon, a taint, or one of the drain's labels and annotations.
    pub async fn wait_for_schedulable_nodes(&self, nodegroup_name: &str, node_count: usize) {
        let list_restrictions = |node: &Value| {
            let (spec, metadata) = (&node["spec"], &node["metadata"]);
            let restrictions = [
                &spec["unschedulable"],
                &spec["taints"][0],
                &metadata["annotations"]["ekspool.dev/cordoned-by"],
                &metadata["annotations"]["ekspool.dev/drain"],
                &metadata["labels"]["node.kubernetes.io/exclude-from-external-load-balancers"],
            ];
            restrictions.into_iter().filter(|value| !value.is_null()).cloned().collect::<Vec<_>>()
        };
        let description = format!("the restrictions on the Nodes of {nodegroup_name}");
        wait_until_equal(&description, vec![Vec::new(); node_count], async || {
            self.list_nodes(nodegroup_name).await.iter().map(list_restrictions).collect()
        })
        .await;
    }
}

fn build_pod(app: &str) -> Value {
    json!({"metadata": {"labels": {"app": app}}, "spec": {"containers": [{"name": "main", "image": "app"}]}})
}

pub fn is_pod_available(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_null()
        && crate::environment::get_condition(pod, "Ready")["status"] == "True"
}
