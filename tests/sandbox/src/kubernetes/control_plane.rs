use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::sync::Mutex;

use super::access::Access;
use super::cluster::{self, ReadyCluster};
use super::crds::{self, CrdCatalog, Crds};
use super::servers::Servers;
use super::{DEFAULT_NAME, OPERATOR_NAMESPACE, machine_pools, objects};
use crate::aws::Network;
use crate::host::{BackgroundRuntime, TempDirectory, build_isolated_command};
use crate::{find_tool, get_repository_root};

#[derive(Clone, Debug)]
pub struct ControlPlaneOptions {
    pub crds: Crds,
    /// The operator's binary.
    pub ekspool: PathBuf,
    /// Whether to simulate Cluster API's MachinePool controller.
    pub simulate_machine_pool_controller: bool,
}

/// The result and the output of a command.
#[derive(Clone, Debug)]
pub struct CommandOutput {
    pub success: bool,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    /// Runs `command` until it exits.
    pub async fn run_command(command: Command, stdin: &str) -> Result<Self> {
        let program = command.get_program().display().to_string();
        let mut command = tokio::process::Command::from(command);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().with_context(|| format!("starting {program}"))?;
        let mut input = child.stdin.take().context("the child process has no stdin pipe")?;
        // A command that fails early closes stdin. Its output has the cause, so the write error is ignored.
        let feed = async move { input.write_all(stdin.as_bytes()).await };
        let output = tokio::join!(feed, child.wait_with_output()).1?;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ok(Self { success: output.status.success(), stdout: text(&output.stdout), stderr: text(&output.stderr) })
    }

    /// The standard output of a command that succeeded.
    pub fn into_stdout(self) -> Result<String> {
        ensure!(self.success, "{}{}", self.stdout, self.stderr);
        Ok(self.stdout)
    }
}

/// A Kubernetes control plane with the operator's RBAC and CRDs. Tests on different runtimes may share one.
pub struct ControlPlane {
    background: Arc<BackgroundRuntime>,
    servers: Mutex<Servers>,
    crd_catalog: CrdCatalog,
    admin_kubeconfig: PathBuf,
    operator_kubeconfig: PathBuf,
    pub(super) options: ControlPlaneOptions,
    pub(super) admin: Access,
    pub(super) service_account: Access,
    pub(super) scratch: Arc<TempDirectory>,
}

impl ControlPlane {
    /// Blocks until everything is ready. May be called from inside a runtime.
    pub fn start(options: ControlPlaneOptions) -> Result<Self> {
        let mut plane = Self::start_without_crds(options)?;
        plane.background.clone().block_on(async {
            plane.install_upstream_crds().await?;
            plane.install_operator_crds().await?;
            plane.start_controllers().await
        })?;
        Ok(plane)
    }

    /// Starts the servers and installs only the RBAC, for a caller that installs real providers.
    pub fn start_without_crds(options: ControlPlaneOptions) -> Result<Self> {
        let mut plane = Self::start_servers(options)?;
        plane.background.clone().block_on(plane.install_rbac()).context("installing the shipped RBAC")?;
        Ok(plane)
    }

    /// Installs nothing of ekspool's, not even its namespace, for a caller that installs the chart.
    pub fn start_without_operator(options: ControlPlaneOptions) -> Result<Self> {
        let mut plane = Self::start_servers(options)?;
        plane.background.clone().block_on(async {
            plane.install_upstream_crds().await?;
            plane.start_controllers().await
        })?;
        Ok(plane)
    }

    fn start_servers(options: ControlPlaneOptions) -> Result<Self> {
        let background = Arc::new(BackgroundRuntime::start("control-plane")?);
        background.clone().block_on(async {
            let scratch = Arc::new(TempDirectory::create()?);
            let (servers, admin) = Servers::start(scratch.path(), &[]).await?;
            let plane = Self {
                background,
                servers: Mutex::new(servers),
                crd_catalog: CrdCatalog::load()?,
                admin_kubeconfig: scratch.path().join("admin.kubeconfig"),
                operator_kubeconfig: scratch.path().join("operator.kubeconfig"),
                options,
                service_account: Access { token: String::new(), ..admin.clone() },
                admin,
                scratch,
            };
            plane.admin.write_kubeconfig(&plane.admin_kubeconfig)?;
            Ok(plane)
        })
    }

    /// A new administrator's client, which belongs to the caller's runtime.
    pub async fn create_client(&self) -> Result<kube::Client> {
        self.admin.create_client().await
    }

    pub fn admin_kubeconfig(&self) -> &Path {
        &self.admin_kubeconfig
    }

    /// The kubeconfig of the shipped ServiceAccount.
    pub fn operator_kubeconfig(&self) -> &Path {
        &self.operator_kubeconfig
    }

    /// Contains the logs of every process.
    pub fn directory(&self) -> &Path {
        self.scratch.path()
    }

    /// Kills the API server, and blocks until a new one is ready on the same port.
    pub fn restart_api_server(&self) -> Result<()> {
        self.background.block_on(async { self.servers.lock().await.restart_api_server(&self.admin).await })
    }

    /// CAPA's own CRDs for the pool, EKSConfig and EKSConfigTemplate.
    pub fn capa_crds(&self) -> Vec<Value> {
        self.crd_catalog.shared.clone()
    }

    pub async fn run_kubectl(&self, args: &[&str], stdin: &str) -> Result<CommandOutput> {
        self.run_tool("kubectl", args, stdin).await
    }

    pub async fn run_helm(&self, args: &[&str]) -> Result<CommandOutput> {
        self.run_tool("helm", args, "").await
    }

    /// Adds a ready Cluster and its ready control plane `<name>-control-plane`, and the namespace if it is missing.
    pub async fn add_cluster(
        &self,
        namespace: &str,
        name: &str,
        eks_name: &str,
        region: &str,
        network: &Network,
    ) -> Result<()> {
        let version = self.options.crds.capi_version().context("this control plane has no Cluster API CRDs")?;
        let cluster = ReadyCluster { namespace, name, eks_name, region, network };
        let client = self.create_client().await?;
        for object in
            [objects::build_namespace(namespace), cluster.build_control_plane(), cluster.build_cluster(version)]
        {
            objects::apply(&client, object).await?;
        }
        Ok(())
    }

    async fn run_tool(&self, program: &str, args: &[&str], stdin: &str) -> Result<CommandOutput> {
        let mut command = build_isolated_command(&find_tool(program)?, self.directory());
        command.env("KUBECONFIG", &self.admin_kubeconfig).args(args);
        CommandOutput::run_command(command, stdin).await
    }

    async fn install_rbac(&mut self) -> Result<()> {
        let client = self.create_client().await?;
        for name in ["default", OPERATOR_NAMESPACE, "capa-system"] {
            objects::apply(&client, objects::build_namespace(name)).await?;
        }
        let rbac = std::fs::read_to_string(get_repository_root().join("config/base/rbac.yaml"))?;
        self.run_kubectl(&["apply", "--validate=false", "--filename=-"], &rbac).await?.into_stdout()?;
        let request = ["create", "token", DEFAULT_NAME, "--namespace", OPERATOR_NAMESPACE, "--duration=8760h"];
        self.service_account.token = self.run_kubectl(&request, "").await?.into_stdout()?.trim().to_owned();
        self.service_account.write_kubeconfig(&self.operator_kubeconfig)
    }

    pub async fn install_upstream_crds(&self) -> Result<()> {
        let client = self.create_client().await?;
        self.crd_catalog.install(&client, self.options.crds).await?;
        if self.options.crds != Crds::None {
            objects::apply(&client, cluster::build_default_identity()).await?;
        }
        Ok(())
    }

    pub async fn install_operator_crds(&self) -> Result<()> {
        let mut install = build_isolated_command(&self.options.ekspool, self.directory());
        install.env("KUBECONFIG", &self.operator_kubeconfig).args(["crds", "install"]);
        CommandOutput::run_command(install, "").await?.into_stdout().context("ekspool crds install")?;
        crds::wait_until_established(&self.create_client().await?).await
    }

    pub async fn start_controllers(&mut self) -> Result<()> {
        // The garbage collector discovers new kinds only every 30 s, so the CRDs are installed first.
        let controllers = "--controllers=garbage-collector-controller,namespace-controller";
        self.servers.get_mut().start_component("kube-controller-manager", &self.admin_kubeconfig, &[controllers])?;
        if self.options.simulate_machine_pool_controller
            && let Some(version) = self.options.crds.capi_version()
        {
            self.background.spawn(machine_pools::run(self.create_client().await?, version));
        }
        Ok(())
    }
}
