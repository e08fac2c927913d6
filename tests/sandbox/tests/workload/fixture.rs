//! A simulator with a workload cluster, and manifests to run on it.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{Api, ListParams};
use sandbox::aws::{ACCOUNT, NODE_ROLE, SimConfig, Simulator};
use sandbox::workload::{WorkloadCluster, WorkloadOptions};
use serde_json::{Value, json};

const WAIT_TIMEOUT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct TestCluster {
    pub simulator: Simulator,
    pub workload: WorkloadCluster,
    pub client: kube::Client,
}

impl TestCluster {
    pub async fn start() -> Self {
        Self::start_with(WorkloadOptions::default()).await
    }

    pub async fn start_with(options: WorkloadOptions) -> Self {
        let zero = Duration::ZERO;
        let config = SimConfig {
            create_duration: zero,
            version_update_duration: zero,
            config_update_duration: zero,
            delete_duration: zero,
            ..SimConfig::default()
        };
        let simulator = Simulator::start(config).await.unwrap();
        let workload = WorkloadCluster::start(&simulator, options).await.unwrap();
        Self { client: workload.create_client().await.unwrap(), simulator, workload }
    }

    /// Calls EKS for `nodegroup` in the cluster `demo`.
    pub fn call_eks(&self, action: &str, nodegroup: &str, parameters: Value) -> Value {
        let request = merge(json!({"clusterName": "demo", "nodegroupName": nodegroup}), parameters);
        self.simulator.get_default_scope().call("eks", action, request).unwrap()
    }

    /// Creates a node group in the first private subnet, and waits until its Nodes are registered.
    pub async fn create_nodegroup(&self, name: &str, size: usize, overrides: Value) {
        let defaults = json!({
            "nodeRole": format!("arn:aws:iam::{ACCOUNT}:role/{NODE_ROLE}"),
            "subnets": [self.simulator.get_default_scope().get_network().subnets[0].id],
            "scalingConfig": {"minSize": 0, "desiredSize": size, "maxSize": size},
        });
        self.call_eks("CreateNodegroup", name, merge(defaults, overrides));
        wait_until_equal(size, async || self.list_nodes(name).await.len()).await;
    }

    pub fn create_pod_api(&self) -> Api<Pod> {
        Api::namespaced(self.client.clone(), "default")
    }

    pub async fn list_nodes(&self, nodegroup: &str) -> Vec<Node> {
        let params = ListParams::default().labels(&format!("eks.amazonaws.com/nodegroup={nodegroup}"));
        Api::all(self.client.clone()).list(&params).await.unwrap().items
    }

    pub async fn list_pods(&self, app: &str) -> Vec<Pod> {
        self.create_pod_api().list(&ListParams::default().labels(&format!("app={app}"))).await.unwrap().items
    }

    pub async fn wait_for_ready_pods(&self, app: &str, count: usize) {
        wait_until_equal(vec![true; count], async || self.list_pods(app).await.iter().map(is_pod_ready).collect())
            .await;
    }

    /// Creates a Deployment and its PodDisruptionBudget, and waits until the budget counts every pod as healthy.
    pub async fn deploy_with_budget(&self, app: &str, replicas: i32, max_unavailable: i32) {
        self.workload.apply(build_workload("Deployment", app, json!({"replicas": replicas}))).await.unwrap();
        let budget = json!({
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": {"namespace": "default", "name": app},
            "spec": {"maxUnavailable": max_unavailable, "selector": {"matchLabels": {"app": app}}},
        });
        self.workload.apply(budget).await.unwrap();
        let budgets = Api::<PodDisruptionBudget>::namespaced(self.client.clone(), "default");
        wait_until_equal(json!(replicas), async || {
            json!(budgets.get(app).await.unwrap().status)["currentHealthy"].take()
        })
        .await;
    }
}

pub fn merge(mut base: Value, overrides: Value) -> Value {
    json_patch::merge(&mut base, &overrides);
    base
}

/// An object of `apps/v1` in the namespace `default`, whose pods have the label `app`.
pub fn build_workload(kind: &str, app: &str, spec_overrides: Value) -> Value {
    let spec = json!({"selector": {"matchLabels": {"app": app}}, "template": build_pod_template(app)});
    json!({
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"namespace": "default", "name": app},
        "spec": merge(spec, spec_overrides),
    })
}

pub fn build_pod_template(app: &str) -> Value {
    json!({"metadata": {"labels": {"app": app}}, "spec": {"containers": [{"name": "main", "image": "app"}]}})
}

pub fn is_pod_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| &status.conditions).flatten();
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

pub async fn wait_until_equal<T: PartialEq + Debug>(expected: T, get_actual: impl AsyncFn() -> T) {
    let deadline = Instant::now() + WAIT_TIMEOUT;
    loop {
        let actual = get_actual().await;
        if actual == expected {
            return;
        }
        assert!(Instant::now() < deadline, "timed out after {WAIT_TIMEOUT:?}: expected {expected:?}, got {actual:?}");
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
