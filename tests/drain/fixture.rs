//! A simulator with a workload cluster, and the drain tasks of an operator.

use aws_credential_types::Credentials;
use ekspool::{
    api::kind::Kind,
    aws::sign_eks_token,
    controller::{DrainMetrics, run_drain_tasks},
    model::{
        account::{self, AwsAccess, StaticCredentials},
        workload::{DrainProgress, DrainPurpose, DrainTask, ProviderIds, WorkloadQuery, WorkloadResult},
    },
    observe::workload::{ConnectionKey, PoolSession, WorkloadClusters},
    workload::ClusterEndpoint,
};
use futures::FutureExt;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, api::ListParams};
use sandbox::{
    aws::{ACCOUNT, NODE_ROLE, REGION, SECRET_KEY, SimConfig, Simulator},
    workload::{WorkloadCluster, WorkloadOptions},
};
use serde_json::json;
use std::{fmt::Debug, sync::Arc, time::Duration};
use tokio::{sync::Notify, time::Instant};
use tokio_util::task::AbortOnDropHandle;

const WAIT_TIMEOUT: Duration = Duration::from_secs(180);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct TestEnvironment {
    _drain_tasks: AbortOnDropHandle<()>,
    pub workload: WorkloadCluster,
    pub simulator: Simulator,
    /// An administrator's client.
    pub client: kube::Client,
    pub metrics: DrainMetrics,
    clusters: Arc<WorkloadClusters>,
    pool_enqueued: Arc<Notify>,
}

impl TestEnvironment {
    pub async fn start() -> Self {
        let simulator =
            Simulator::start(SimConfig { create_duration: Duration::ZERO, ..SimConfig::default() }).await.unwrap();
        let workload = WorkloadCluster::start(&simulator, WorkloadOptions::default()).await.unwrap();
        let shared: (Arc<WorkloadClusters>, DrainMetrics, Arc<Notify>) = Default::default();
        let (clusters, metrics, pool_enqueued) = shared.clone();
        let task =
            tokio::spawn(async move { run_drain_tasks(&clusters, &metrics, |_| pool_enqueued.notify_one()).await });
        let (clusters, metrics, pool_enqueued) = shared;
        let client = workload.create_client().await.unwrap();
        Self {
            _drain_tasks: AbortOnDropHandle::new(task),
            workload,
            simulator,
            client,
            metrics,
            clusters,
            pool_enqueued,
        }
    }

    /// Connects to the endpoint that DescribeCluster returns, with tokens that ekspool signs with `access_key`.
    pub async fn connect(&self, pool_name: &str, access_key: &'static str) -> Arc<PoolSession> {
        let described =
            self.simulator.get_default_scope().call("eks", "DescribeCluster", json!({"clusterName": "demo"})).unwrap();
        let endpoint = ClusterEndpoint {
            cluster_name: "demo".into(),
            url: described["cluster"]["endpoint"].as_str().unwrap().into(),
            certificate_authority: described["cluster"]["certificateAuthority"]["data"].as_str().unwrap().into(),
        };
        let keys = StaticCredentials { id: access_key.into(), secret: SECRET_KEY.into(), token: None };
        let access = AwsAccess { region: REGION.into(), credentials: account::Credentials::Static(keys) };
        let signer = Box::new(move || {
            let credentials = Credentials::new(access_key, SECRET_KEY, None, None, "test");
            sign_eks_token(credentials, REGION, "demo", Timestamp::now()).map(|token| Ok(token.unwrap())).boxed()
        });
        let key = ConnectionKey { endpoint, access, capi_cluster: None };
        self.clusters.connect(&Kind::Pool.key("default", pool_name), key, signer).await.unwrap()
    }

    pub fn release(&self, pool_name: &str) {
        self.clusters.release(&Kind::Pool.key("default", pool_name));
    }

    /// Reads the progress only when the pool is enqueued, as its reconciler does.
    pub async fn wait_for_progress(
        &self,
        session: &PoolSession,
        task: &DrainTask,
        is_expected: impl Fn(&DrainProgress) -> bool,
    ) -> DrainProgress {
        let deadline = Instant::now() + WAIT_TIMEOUT;
        loop {
            match session.read(&WorkloadQuery::Drain(task.clone()), false).await.unwrap() {
                WorkloadResult::Drain(progress) if is_expected(&progress) => return progress,
                other => {
                    let wait = tokio::time::timeout_at(deadline, self.pool_enqueued.notified()).await;
                    assert!(wait.is_ok(), "timed out after {WAIT_TIMEOUT:?} with {other:?}");
                }
            }
        }
    }

    pub async fn create_nodegroup(&self, name: &str, size: usize) -> ProviderIds {
        let request = json!({
            "clusterName": "demo",
            "nodegroupName": name,
            "nodeRole": format!("arn:aws:iam::{ACCOUNT}:role/{NODE_ROLE}"),
            "subnets": [self.simulator.get_default_scope().get_network().subnets[0].id],
            "scalingConfig": {"minSize": 0, "desiredSize": size, "maxSize": size},
        });
        self.simulator.get_default_scope().call("eks", "CreateNodegroup", request).unwrap();
        wait_until_equal(size, async || self.list_nodes(name).await.len()).await;
        self.list_nodes(name).await.into_iter().filter_map(|node| node.spec?.provider_id).collect()
    }

    pub async fn list_nodes(&self, nodegroup: &str) -> Vec<Node> {
        let params = ListParams::default().labels(&format!("eks.amazonaws.com/nodegroup={nodegroup}"));
        Api::all(self.client.clone()).list(&params).await.unwrap().items
    }

    /// Waits until its pods are Ready.
    pub async fn create_deployment(&self, app: &str, replicas: usize, max_unavailable: Option<i32>) {
        let (metadata, selector) = (json!({"namespace": "default", "name": app}), json!({"matchLabels": {"app": app}}));
        let template =
            json!({"metadata": {"labels": {"app": app}}, "spec": {"containers": [{"name": "main", "image": "app"}]}});
        let spec = json!({"replicas": replicas, "selector": selector, "template": template});
        let deployment = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec});
        self.workload.apply(deployment).await.unwrap();
        if let Some(max_unavailable) = max_unavailable {
            let spec = json!({"maxUnavailable": max_unavailable, "selector": selector});
            let budget =
                json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": spec});
            self.workload.apply(budget).await.unwrap();
        }
        let (pods, params) =
            (Api::<Pod>::all(self.client.clone()), ListParams::default().labels(&format!("app={app}")));
        wait_until_equal(vec![true; replicas], async || {
            pods.list(&params).await.unwrap().iter().map(is_pod_available).collect()
        })
        .await;
    }
}

/// A replacement without Nodes.
pub fn build_task() -> DrainTask {
    DrainTask {
        purpose: DrainPurpose::Replacement,
        uncordon: ProviderIds::new(),
        drain: ProviderIds::new(),
        destination: ProviderIds::new(),
        is_paused: false,
        started_at: Timestamp::now(),
        max_concurrent_nodes: 2,
        node_timeout: SignedDuration::from_mins(30),
        pod_ready_timeout: SignedDuration::from_mins(10),
        force: false,
    }
}

pub fn is_pod_available(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| &status.conditions).flatten();
    pod.metadata.deletion_timestamp.is_none()
        && conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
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
