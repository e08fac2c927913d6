//! Runs the chart's Deployments as processes, with rolling updates and the status that `helm --wait` reads.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::apps::v1::Deployment;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::ControlPlane;
use super::pod::{Pod, PodHost, PodRequest};
use super::webhook_service::{self, Replicas};
use crate::host::{BackgroundRuntime, ReservedPort, read_log};

const SELECTOR: &str = "app.kubernetes.io/name=ekspool";
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// The health addresses of the ready pods of each Deployment, by its name.
type HealthAddresses = Arc<Mutex<BTreeMap<String, Vec<SocketAddr>>>>;

/// Dropping it kills the pods.
pub struct DeploymentController {
    health_addresses: HealthAddresses,
    log: PathBuf,
    _background: BackgroundRuntime,
}

impl DeploymentController {
    pub fn start(plane: &ControlPlane, aws_endpoint: String) -> Result<Self> {
        let background = BackgroundRuntime::start("deployment-controller")?;
        let host = PodHost {
            client: background.block_on(plane.create_client())?,
            admin: plane.admin.clone(),
            ekspool: plane.options.ekspool.clone(),
            aws_endpoint,
        };
        let (health_addresses, log) = (HealthAddresses::default(), plane.directory().join("pods.log"));
        let reconciler = Reconciler {
            host,
            log: log.clone(),
            workloads: BTreeMap::new(),
            health_addresses: health_addresses.clone(),
        };
        background.spawn(reconciler.run());
        Ok(Self { health_addresses, log, _background: background })
    }

    /// The base URL of `/readyz` and `/metrics` for each pod of Deployment `name`, oldest first.
    pub fn list_health_urls(&self, name: &str) -> Vec<String> {
        let addresses = self.health_addresses.lock();
        addresses.get(name).into_iter().flatten().map(|address| format!("http://{address}")).collect()
    }

    /// The output of every pod so far.
    pub fn read_log(&self) -> String {
        read_log(&self.log)
    }
}

/// The pods of one Deployment, and their webhook Service.
struct Workload {
    name: String,
    pods: Vec<Pod>,
    service_address: SocketAddr,
    service_ports: Replicas,
    _service_task: JoinSet<()>,
}

struct Reconciler {
    host: PodHost,
    log: PathBuf,
    /// By the Deployment's UID.
    workloads: BTreeMap<String, Workload>,
    health_addresses: HealthAddresses,
}

impl Reconciler {
    async fn run(mut self) {
        loop {
            if let Err(error) = self.reconcile_all().await {
                eprintln!("cannot reconcile the Deployments: {error:#}");
            }
            let list_addresses = |workload: &Workload| {
                (workload.name.clone(), workload.pods.iter().map(|pod| pod.health.address).collect())
            };
            *self.health_addresses.lock() = self.workloads.values().map(list_addresses).collect();
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    async fn reconcile_all(&mut self) -> Result<()> {
        let api = Api::<Deployment>::all(self.host.client.clone());
        let deployments = api.list(&ListParams::default().labels(SELECTOR)).await?.items;
        let exists = |uid: &String| deployments.iter().any(|deployment| deployment.uid().as_ref() == Some(uid));
        let deleted: Vec<_> = self.workloads.extract_if(.., |uid, _| !exists(uid)).collect();
        for (_, workload) in deleted {
            for mut pod in workload.pods {
                pod.process.stop().await;
            }
        }
        for deployment in &deployments {
            self.reconcile_deployment(deployment).await?;
        }
        Ok(())
    }

    /// One step of a rolling update with a surge of one pod and no unavailable pod.
    async fn reconcile_deployment(&mut self, deployment: &Deployment) -> Result<()> {
        let (name, namespace) = (deployment.name_any(), deployment.namespace().unwrap_or_default());
        let spec = deployment.spec.as_ref().context("the Deployment has no spec")?;
        let uid = deployment.uid().unwrap_or_default();
        if !self.workloads.contains_key(&uid) {
            self.workloads.insert(uid.clone(), Workload::create(name.clone()).await?);
        }
        let workload = self.workloads.get_mut(&uid).context("the workload was inserted above")?;
        workload.pods.retain_mut(|pod| pod.process.exit_status().is_none());

        let desired_count = usize::try_from(spec.replicas.unwrap_or(1))?;
        let min_ready = Duration::from_secs(spec.min_ready_seconds.unwrap_or(0).try_into()?);
        let count_updated = |pods: &[Pod]| pods.iter().filter(|pod| pod.template == spec.template).count();
        let mut failure = None;
        if workload.pods.len() > desired_count {
            if workload.pods.last().is_some_and(|newest| newest.ready_at.elapsed() >= min_ready) {
                let outdated_index = workload.pods.iter().position(|pod| pod.template != spec.template);
                let mut pod = workload.pods.remove(outdated_index.unwrap_or(0));
                pod.process.stop().await;
            }
        } else if count_updated(&workload.pods) < desired_count {
            let port = Arc::new(ReservedPort::reserve()?);
            workload.service_ports.lock().push(port.clone());
            let request = PodRequest {
                namespace: &namespace,
                template: &spec.template,
                service_address: workload.service_address,
                webhook_address: port.address,
                log: &self.log,
            };
            match self.host.start_pod(request).await {
                Ok(pod) => workload.pods.push(pod),
                Err(error) => failure = Some(format!("{error:#}")),
            }
        }

        let (pod_count, updated_count) = (workload.pods.len(), count_updated(&workload.pods));
        let is_complete = pod_count == desired_count && updated_count == desired_count;
        let progress_reason = if is_complete { "NewReplicaSetAvailable" } else { "ReplicaSetUpdated" };
        let availability = if pod_count >= desired_count { "True" } else { "False" };
        let status = json!({
            "observedGeneration": deployment.metadata.generation,
            "replicas": pod_count,
            "readyReplicas": pod_count,
            "availableReplicas": pod_count,
            "updatedReplicas": updated_count,
            "conditions": [
                {"type": "Available", "status": availability},
                {"type": "Progressing", "status": "True", "reason": progress_reason, "message": failure},
            ],
        });
        let api = Api::<Deployment>::namespaced(self.host.client.clone(), &namespace);
        api.patch_status(&name, &PatchParams::default(), &Patch::Merge(json!({"status": status}))).await?;
        Ok(())
    }
}

impl Workload {
    async fn create(name: String) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (service_address, service_ports) = (listener.local_addr()?, Replicas::default());
        let mut service_task = JoinSet::new();
        service_task.spawn(webhook_service::serve(listener, service_ports.clone()));
        Ok(Self { name, pods: Vec::new(), service_address, service_ports, _service_task: service_task })
    }
}
