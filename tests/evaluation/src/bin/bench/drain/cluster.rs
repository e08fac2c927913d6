//! A workload cluster, with the node groups and applications of one measurement.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use evaluation::{ObjectClient, build_application, wait_until};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;
use kube::api::{Api, ListParams};
use sandbox::aws::{ACCOUNT, NODE_ROLE, SimConfig, Simulator};
use sandbox::workload::{PodDelays, WorkloadCluster, WorkloadOptions};
use serde_json::json;

use super::shape::{Application, Shape};
use crate::environment::run_concurrently;

pub const CLUSTER_NAME: &str = "demo";
pub const OLD_NODEGROUP: &str = "old";
pub const OLD_INSTANCE_TYPE: &str = "m5.xlarge";
pub const NEW_INSTANCE_TYPE: &str = "m6i.xlarge";
pub const SETUP_TIMEOUT: Duration = Duration::from_secs(600);

pub fn format_application_name(index: usize) -> String {
    format!("app-{index}")
}

pub fn format_node_selector(nodegroup: &str) -> String {
    format!("eks.amazonaws.com/nodegroup={nodegroup}")
}

pub struct DrainCluster<'a> {
    pub shape: &'a Shape,
    pub client: kube::Client,
    pub workload: WorkloadCluster,
    pub aws: Simulator,
    /// Divides the pods' delays and the timers of EKS's own update.
    pub speedup: u32,
}

impl<'a> DrainCluster<'a> {
    pub async fn start(shape: &'a Shape, speedup: u32) -> Result<Self> {
        let config = SimConfig {
            create_duration: Duration::ZERO,
            version_update_duration: Duration::ZERO,
            ..SimConfig::default()
        };
        let aws = Simulator::start(config).await?;
        let workload =
            WorkloadCluster::start(&aws, WorkloadOptions { eks_speedup: speedup, ..WorkloadOptions::default() })
                .await?;
        Ok(Self { shape, client: workload.create_client().await?, workload, aws, speedup })
    }

    /// Returns the names of its Nodes. `max_unavailable` applies to EKS's own update.
    pub async fn create_nodegroup(
        &self,
        name: &str,
        instance_type: &str,
        max_unavailable: usize,
    ) -> Result<HashSet<String>> {
        let (scope, size) = (self.aws.get_default_scope(), self.shape.node_count);
        let private_subnets = scope.get_network().subnets.into_iter().filter(|subnet| !subnet.public);
        let request = json!({
            "clusterName": CLUSTER_NAME,
            "nodegroupName": name,
            "nodeRole": format!("arn:aws:iam::{ACCOUNT}:role/{NODE_ROLE}"),
            "subnets": private_subnets.map(|subnet| subnet.id).collect::<Vec<_>>(),
            "instanceTypes": [instance_type],
            "scalingConfig": {"minSize": size, "desiredSize": size, "maxSize": size},
            "updateConfig": {"maxUnavailable": max_unavailable},
        });
        scope.call("eks", "CreateNodegroup", request)?;
        self.wait_for_nodes(name).await
    }

    pub async fn wait_for_nodes(&self, nodegroup: &str) -> Result<HashSet<String>> {
        let (api, params) =
            (Api::<Node>::all(self.client.clone()), ListParams::default().labels(&format_node_selector(nodegroup)));
        let is_schedulable = |node: &&Node| node.spec.as_ref().is_some_and(|spec| spec.taints.is_none());
        wait_until(&format!("the Nodes of node group {nodegroup}"), SETUP_TIMEOUT, async || {
            let nodes = api.list(&params).await?;
            let names: HashSet<_> = nodes.iter().filter(is_schedulable).map(ResourceExt::name_any).collect();
            ensure!(names.len() == self.shape.node_count, "{} Nodes are schedulable", names.len());
            Ok(names)
        })
        .await
    }

    /// The pods start at once. The shape's delays apply to their successors.
    pub async fn deploy_applications(&self) -> Result<()> {
        let (objects, applications) = (ObjectClient(self.client.clone()), &self.shape.applications);
        run_concurrently(0..applications.len(), async |index| {
            let Application { replicas, max_unavailable } = applications[index];
            for manifest in build_application(&format_application_name(index), replicas, max_unavailable, json!({})) {
                objects.create(&manifest).await?;
            }
            Ok(())
        })
        .await?;
        wait_until("the applications to be available", SETUP_TIMEOUT, async || {
            let deployments = Api::<Deployment>::all(self.client.clone()).list(&ListParams::default()).await?;
            let budgets = Api::<PodDisruptionBudget>::all(self.client.clone()).list(&ListParams::default()).await?;
            let ready_count: i32 = deployments.iter().filter_map(|item| item.status.as_ref()?.ready_replicas).sum();
            let healthy_count: i32 =
                budgets.iter().filter_map(|item| Some(item.status.as_ref()?.current_healthy)).sum();
            let count = usize::try_from(ready_count.min(healthy_count))?;
            ensure!(count == self.shape.count_pods(), "{count} pods are Ready");
            Ok(())
        })
        .await?;
        let PodDelays { start, stop } = self.shape.pod_delays;
        self.workload.set_pod_delays(PodDelays { start: start / self.speedup, stop: stop / self.speedup });
        Ok(())
    }
}
