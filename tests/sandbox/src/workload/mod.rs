//! The Kubernetes cluster behind one simulated EKS cluster.
//!
//! etcd, kube-apiserver, kube-scheduler and kube-controller-manager are real. The Nodes, the kubelet, volume
//! attachment and EKS's own drains are simulated.

mod authenticator;
mod eks_drain;
mod endpoint;
mod kubelet;
mod node_manifest;
mod nodes;
mod pod;
mod simulation;
mod volumes;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, ServiceAccount};
use kube::api::{Api, Patch, PatchParams};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::aws::{ACCOUNT, ADMIN_KEY, ClusterAttachment, OPERATOR_KEY, REGION, Simulator};
use crate::get_repository_root;
use crate::host::{BackgroundRuntime, TempDirectory};
use crate::kubernetes::access::Access;
use crate::kubernetes::objects::{self, CLUSTER_LABEL};
use crate::kubernetes::servers::Servers;
pub use endpoint::Connectivity;
use endpoint::Endpoint;
use simulation::Simulation;

/// Pod annotation: `amd64` or `arm64`. On a Node of another architecture the pod runs and never becomes Ready.
pub const ARCHITECTURE_ANNOTATION: &str = "sandbox.ekspool.dev/architecture";
/// Pod annotation: a duration such as `6s` that overrides [`PodDelays::start`].
pub const START_DELAY_ANNOTATION: &str = "sandbox.ekspool.dev/start-delay";
/// Pod annotation: a duration such as `500ms` that overrides [`PodDelays::stop`].
pub const STOP_DELAY_ANNOTATION: &str = "sandbox.ekspool.dev/stop-delay";
/// Pod annotation: while it is `false`, the pod is not Ready.
pub const READY_ANNOTATION: &str = "sandbox.ekspool.dev/ready";
/// Pod annotation: the pod exits, in phase `Succeeded` for `0` and `Failed` for any other value.
pub const EXIT_CODE_ANNOTATION: &str = "sandbox.ekspool.dev/exit-code";

/// The Kubernetes group that `config/workload/rbac.yaml` binds to the shipped ClusterRole.
pub const OPERATOR_GROUP: &str = "ekspool";
/// A Kubernetes group that is bound to `cluster-admin`.
pub const ADMIN_GROUP: &str = "sandbox-admins";

const CONTROLLERS: &str = "--controllers=deployment-controller,replicaset-controller,statefulset-controller,\
    daemonset-controller,job-controller,disruption-controller,garbage-collector-controller,\
    pod-garbage-collector-controller,namespace-controller,serviceaccount-controller,\
    persistentvolume-binder-controller,persistentvolume-protection-controller,\
    persistentvolumeclaim-protection-controller";
const CONTROLLER_START_TIMEOUT: Duration = Duration::from_secs(180);
const CONTROLLER_POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, Default)]
pub struct PodDelays {
    /// From binding until the pod is Ready.
    pub start: Duration,
    /// From the deletion request until the pod is removed. The pod's grace period limits it.
    pub stop: Duration,
}

#[derive(Clone, Debug)]
pub struct WorkloadOptions {
    pub account: String,
    pub region: String,
    /// An EKS cluster that exists in the simulator.
    pub cluster_name: String,
    pub pod_delays: PodDelays,
    /// From the removal of a volume's last pod until its VolumeAttachment is deleted.
    pub detach_delay: Duration,
    /// Divides the times of EKS's own update and deletion. At 60, an update fails with `PodEvictionFailure` after 15 s.
    pub eks_speedup: u32,
}

impl Default for WorkloadOptions {
    fn default() -> Self {
        Self {
            account: ACCOUNT.into(),
            region: REGION.into(),
            cluster_name: "demo".into(),
            pod_delays: PodDelays::default(),
            detach_delay: Duration::from_millis(300),
            eks_speedup: 60,
        }
    }
}

/// A running workload cluster. Dropping it stops its processes, and closes the EKS cluster's endpoint.
pub struct WorkloadCluster {
    // Fields are dropped in this order: the simulation stops before its API server does.
    _background: BackgroundRuntime,
    simulation: Arc<Simulation>,
    endpoint: Endpoint,
    _servers: Servers,
    /// Connects to the API server directly, so [`Connectivity`] does not affect it.
    direct_access: Access,
    /// Connects through the endpoint that `DescribeCluster` returns.
    endpoint_access: Access,
    admin_kubeconfig: PathBuf,
    scratch: TempDirectory,
}

impl WorkloadCluster {
    /// Starts the cluster, and adds access entries for [`OPERATOR_KEY`] in [`OPERATOR_GROUP`] and for [`ADMIN_KEY`] in
    /// [`ADMIN_GROUP`]. Call it before user data is rendered, because it changes the cluster's endpoint and CA.
    pub async fn start(simulator: &Simulator, options: WorkloadOptions) -> Result<Self> {
        ensure!(options.eks_speedup > 0, "WorkloadOptions.eks_speedup is 0, expected at least 1");
        let attachment = ClusterAttachment::new(simulator, &options.account, &options.region, &options.cluster_name);
        let (background, scratch) = (BackgroundRuntime::start("workload")?, TempDirectory::create()?);
        let (mut servers, direct_access) = start_servers(&background, &attachment, scratch.path()).await?;

        let client = direct_access.create_client().await?;
        install_rbac(&client).await.context("installing config/workload/rbac.yaml")?;
        wait_for_controllers(&client, &mut servers).await?;
        let log_path = scratch.path().join("simulation.log");
        let simulation = background.block_on(Simulation::start(&direct_access, attachment, options, log_path))?;

        let endpoint = Endpoint::start(direct_access.url.trim_start_matches("https://").parse()?)?;
        let endpoint_access = Access { url: format!("https://{}", endpoint.address), ..direct_access.clone() };
        let admin_kubeconfig = scratch.path().join("admin.kubeconfig");
        endpoint_access.write_kubeconfig(&admin_kubeconfig)?;

        let attachment = &simulation.attachment;
        attachment.register_api_server(&endpoint_access.url, &endpoint_access.certificate_pem)?;
        attachment.grant_access(OPERATOR_KEY, OPERATOR_GROUP);
        attachment.grant_access(ADMIN_KEY, ADMIN_GROUP);
        Ok(Self {
            _background: background,
            simulation,
            endpoint,
            _servers: servers,
            direct_access,
            endpoint_access,
            admin_kubeconfig,
            scratch,
        })
    }

    /// An administrator's client on the caller's runtime. It keeps working while the cluster is unreachable.
    pub async fn create_client(&self) -> Result<kube::Client> {
        self.direct_access.create_client().await
    }

    /// A client that sends `token` to the endpoint that `DescribeCluster` returns.
    pub async fn create_client_with_token(&self, token: &str) -> Result<kube::Client> {
        Access { token: token.into(), ..self.endpoint_access.clone() }.create_client().await
    }

    /// An administrator's kubeconfig for the endpoint that `DescribeCluster` returns.
    pub fn admin_kubeconfig(&self) -> &Path {
        &self.admin_kubeconfig
    }

    /// An administrator's bearer token, which does not expire.
    pub fn admin_token(&self) -> &str {
        &self.direct_access.token
    }

    /// Contains the logs of every process, and `simulation.log`.
    pub fn directory(&self) -> &Path {
        self.scratch.path()
    }

    /// An EKS bearer token for `access_key`, which expires 15 minutes after `signed_at`.
    pub fn create_eks_token(&self, access_key: &str, signed_at: Timestamp) -> String {
        self.simulation.attachment.create_token(access_key, signed_at)
    }

    /// The Secret `<capi_cluster_name>-kubeconfig` with `token`, as CAPA writes it to the management cluster.
    pub fn build_kubeconfig_secret(&self, namespace: &str, capi_cluster_name: &str, token: &str) -> Result<Value> {
        let kubeconfig = Access { token: token.into(), ..self.endpoint_access.clone() }.render_kubeconfig()?;
        Ok(json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "type": "cluster.x-k8s.io/secret",
            "metadata": {
                "namespace": namespace,
                "name": format!("{capi_cluster_name}-kubeconfig"),
                "labels": {CLUSTER_LABEL: capi_cluster_name},
            },
            "stringData": {"value": kubeconfig},
        }))
    }

    /// Applies a manifest on the server side. A namespaced object must name its namespace.
    pub async fn apply(&self, manifest: Value) -> Result<()> {
        objects::apply(&self.create_client().await?, manifest).await
    }

    /// Changes how the endpoint treats connections, and closes the open ones.
    pub fn set_connectivity(&self, connectivity: Connectivity) {
        self.endpoint.set_connectivity(connectivity);
    }

    pub fn set_pod_delays(&self, delays: PodDelays) {
        *self.simulation.pod_delays.lock() = delays;
    }

    /// With `false`, the Nodes of `nodegroup` that are not Ready yet stay NotReady. With `true`, they become Ready.
    pub fn set_new_nodes_ready(&self, nodegroup: &str, ready: bool) {
        let mut nodegroups = self.simulation.not_ready_nodegroups.lock();
        if ready {
            nodegroups.remove(nodegroup);
        } else {
            nodegroups.insert(nodegroup.into());
        }
    }

    /// Makes a pod exit with code 0, as a Job's pod does when its work is done.
    pub async fn complete_pod(&self, namespace: &str, name: &str) -> Result<()> {
        let pods = Api::<Pod>::namespaced(self.create_client().await?, namespace);
        let patch = Patch::Merge(json!({"metadata": {"annotations": {EXIT_CODE_ANNOTATION: "0"}}}));
        pods.patch(name, &PatchParams::default(), &patch).await?;
        Ok(())
    }
}

impl Drop for WorkloadCluster {
    fn drop(&mut self) {
        self.simulation.attachment.deregister_api_server();
    }
}

async fn start_servers(
    background: &BackgroundRuntime,
    attachment: &ClusterAttachment,
    directory: &Path,
) -> Result<(Servers, Access)> {
    let webhook_kubeconfig = directory.join("authenticator.kubeconfig");
    authenticator::start_webhook(background, attachment.clone(), &webhook_kubeconfig)?;
    let api_server_args = [
        format!("--authentication-token-webhook-config-file={}", webhook_kubeconfig.display()),
        "--authentication-token-webhook-version=v1".into(),
        "--authentication-token-webhook-cache-ttl=0s".into(),
        // This plugin taints new Nodes, and only the node lifecycle controller would remove the taint.
        "--disable-admission-plugins=TaintNodesByCondition".into(),
        "--enable-priority-and-fairness=false".into(),
    ];
    let (mut servers, access) = Servers::start(directory, &api_server_args).await?;
    let kubeconfig = directory.join("components.kubeconfig");
    access.write_kubeconfig(&kubeconfig)?;
    servers.start_component(
        "kube-controller-manager",
        &kubeconfig,
        &[CONTROLLERS, "--pvclaimbinder-sync-period=2s"],
    )?;
    servers.start_component("kube-scheduler", &kubeconfig, &["--contention-profiling=false"])?;
    Ok((servers, access))
}

async fn install_rbac(client: &kube::Client) -> Result<()> {
    let shipped = fs::read_to_string(get_repository_root().join("config/workload/rbac.yaml"))?;
    let documents = serde_yaml::Deserializer::from_str(&shipped).map(Value::deserialize);
    let mut manifests = documents.collect::<Result<Vec<_>, _>>()?;
    let api_group = "rbac.authorization.k8s.io";
    manifests.push(json!({
        "apiVersion": format!("{api_group}/v1"),
        "kind": "ClusterRoleBinding",
        "metadata": {"name": ADMIN_GROUP},
        "roleRef": {"apiGroup": api_group, "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"apiGroup": api_group, "kind": "Group", "name": ADMIN_GROUP}],
    }));
    for manifest in manifests {
        objects::apply(client, manifest).await?;
    }
    Ok(())
}

/// Admission rejects pods until kube-controller-manager has created their namespace's default ServiceAccount.
async fn wait_for_controllers(client: &kube::Client, servers: &mut Servers) -> Result<()> {
    let service_accounts = Api::<ServiceAccount>::namespaced(client.clone(), "default");
    let deadline = Instant::now() + CONTROLLER_START_TIMEOUT;
    loop {
        servers.check_components()?;
        if service_accounts.get_opt("default").await?.is_some() {
            return Ok(());
        }
        ensure!(
            Instant::now() < deadline,
            "kube-controller-manager did not create ServiceAccount default/default within {CONTROLLER_START_TIMEOUT:?}"
        );
        tokio::time::sleep(CONTROLLER_POLL_INTERVAL).await;
    }
}
