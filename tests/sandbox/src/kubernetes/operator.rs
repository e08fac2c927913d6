use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::Arc;

use anyhow::{Context, Result};

use super::webhook_service::WebhookService;
use super::{ControlPlane, DEFAULT_NAME, OPERATOR_NAMESPACE};
use crate::aws::{OPERATOR_KEY, REGION};
use crate::host::{Process, ReservedPort, TempDirectory, build_isolated_command, read_log};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Timers {
    /// Seconds instead of the operator's default minutes. A flag in `args` takes precedence.
    #[default]
    Short,
    Shipped,
}

impl Timers {
    pub(super) fn flags(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Short => &[
                ("--resync", "3s"),
                ("--settle", "1s"),
                ("--poll", "250ms"),
                ("--instance-poll", "500ms"),
                ("--retry-backoff", "1s"),
                ("--aws-rate", "200"),
            ],
            Self::Shipped => &[],
        }
    }

    /// The settings that earlier releases, which upgrade tests also start, would reject as flags.
    pub(super) fn list_env_vars(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Short => &[
                ("EKSPOOL_DRAIN_CONNECT_TIMEOUT", "0s"),
                ("EKSPOOL_MAX_POLL", "3s"),
                ("EKSPOOL_CREATION_POLL_DELAY", "1s"),
                ("EKSPOOL_CONSISTENCY_WINDOW", "3s"),
                ("EKSPOOL_MIN_ERROR_BACKOFF", "50ms"),
                ("EKSPOOL_MAX_ERROR_BACKOFF", "1500ms"),
                ("EKSPOOL_AWS_TIMEOUT", "3s"),
                ("EKSPOOL_AWS_FRESH_AGE", "250ms"),
                ("EKSPOOL_AWS_CACHE_TTL", "1500ms"),
                ("EKSPOOL_AWS_CACHE_LONG_TTL", "9s"),
                ("EKSPOOL_AWS_CACHE_IMMUTABLE_TTL", "54s"),
                ("EKSPOOL_AWS_CACHE_INSTANCE_TTL", "1500ms"),
                ("EKSPOOL_AWS_CACHE_IDLE_TIMEOUT", "9s"),
                ("EKSPOOL_OWNER_NOTIFY_INTERVAL", "250ms"),
                ("EKSPOOL_CRD_DISCOVERY_INTERVAL", "1s"),
                ("EKSPOOL_CACHE_EVICTION_INTERVAL", "3s"),
                ("EKSPOOL_WEBHOOK_REFRESH_INTERVAL", "1500ms"),
            ],
            Self::Shipped => &[],
        }
    }
}

#[derive(Clone, Debug)]
pub struct OperatorOptions {
    /// Operators that share a control plane need different names.
    pub name: String,
    pub aws_endpoint: String,
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    pub timers: Timers,
    /// Replaces the shipped ServiceAccount's kubeconfig, for example with a [`Proxy`](super::Proxy)'s.
    pub kubeconfig: Option<PathBuf>,
}

impl OperatorOptions {
    /// The shipped name and short timers. The endpoint has no default, so that nothing reaches the real AWS.
    pub fn new(aws_endpoint: String) -> Self {
        let name = DEFAULT_NAME.to_owned();
        Self { name, aws_endpoint, args: Vec::new(), env: Vec::new(), timers: Timers::Short, kubeconfig: None }
    }

    fn has_flag(&self, flag: &str) -> bool {
        self.args.iter().any(|arg| arg.split('=').next() == Some(flag))
    }
}

/// The state that the replicas of one operator share. Dropping the last replica deletes the webhook configurations.
struct Installation {
    options: OperatorOptions,
    ekspool: PathBuf,
    service_account_kubeconfig: PathBuf,
    service: WebhookService,
    http: reqwest::Client,
    scratch: Arc<TempDirectory>,
}

/// One `ekspool run` process.
pub struct Operator {
    process: Process,
    command: Command,
    log: PathBuf,
    health: ReservedPort,
    webhook: SocketAddr,
    installation: Arc<Installation>,
}

impl Operator {
    /// Returns once the operator is ready. Fails with its log if it exits instead.
    pub async fn start(plane: &ControlPlane, options: OperatorOptions) -> Result<Self> {
        let installation = Arc::new(Installation {
            ekspool: plane.options.ekspool.clone(),
            service_account_kubeconfig: plane.operator_kubeconfig().to_owned(),
            service: WebhookService::start(&plane.admin, &options.name).await?,
            // No idle connections: they would belong to the runtime of the previous caller.
            http: reqwest::Client::builder().no_proxy().tls_certs_only([]).pool_max_idle_per_host(0).build()?,
            scratch: plane.scratch.clone(),
            options,
        });
        let kubeconfig = installation.options.kubeconfig.as_ref().unwrap_or(&installation.service_account_kubeconfig);
        Self::spawn_replica(&installation, kubeconfig).await
    }

    /// Starts another replica. It connects to the API server directly, even if this one uses a proxy.
    pub async fn start_replica(&self) -> Result<Operator> {
        Self::spawn_replica(&self.installation, &self.installation.service_account_kubeconfig).await
    }

    /// SIGKILL.
    pub fn kill(&mut self) {
        self.process.kill();
    }

    /// SIGTERM, and SIGKILL after 30 s.
    pub async fn stop(&mut self) -> ExitStatus {
        self.process.stop().await
    }

    /// Stops the process if it runs, and starts a new one on the same ports and log.
    pub async fn restart(&mut self) -> Result<()> {
        self.stop().await;
        self.process = Process::spawn(&self.command, &self.log)?;
        self.wait_until_ready().await
    }

    /// `None` while the process runs.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.process.exit_status()
    }

    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    pub fn read_log(&self) -> String {
        read_log(&self.log)
    }

    pub fn log_path(&self) -> &Path {
        &self.log
    }

    pub async fn fetch_metrics(&self) -> Result<String> {
        let response = self.installation.http.get(format!("{}/metrics", self.health_url())).send().await?;
        Ok(response.error_for_status()?.text().await?)
    }

    pub fn health_url(&self) -> String {
        format!("http://{}", self.health.address)
    }

    /// This replica's own address, not the one that the replicas share.
    pub fn webhook_url(&self) -> String {
        format!("https://{}", self.webhook)
    }

    async fn spawn_replica(installation: &Arc<Installation>, kubeconfig: &Path) -> Result<Self> {
        let (health, webhook) = (ReservedPort::reserve()?, installation.service.add_replica()?);
        let command = installation.build_command(kubeconfig, health.address, webhook);
        let log = installation.scratch.create_unique_file(&format!("{}-", installation.options.name), ".log")?;
        let process = Process::spawn(&command, &log)?;
        let mut operator = Self { process, command, log, health, webhook, installation: installation.clone() };
        operator.wait_until_ready().await?;
        Ok(operator)
    }

    async fn wait_until_ready(&mut self) -> Result<()> {
        let (url, http) = (format!("{}/readyz", self.health_url()), &self.installation.http);
        self.process.wait_until_ready(|| http.get(&url)).await.context("ekspool run")
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        // The log is deleted with the control plane, so a failed test prints it here.
        if std::thread::panicking() {
            eprintln!("{}", self.process.read_log_tail());
        }
    }
}

impl Installation {
    fn build_command(&self, kubeconfig: &Path, health: SocketAddr, webhook: SocketAddr) -> Command {
        let options = &self.options;
        let mut command = build_isolated_command(&self.ekspool, self.scratch.path());
        command
            .env("KUBECONFIG", kubeconfig)
            .envs([
                ("POD_NAMESPACE", OPERATOR_NAMESPACE),
                ("AWS_ENDPOINT_URL", &options.aws_endpoint),
                ("AWS_REGION", REGION),
                ("AWS_ACCESS_KEY_ID", OPERATOR_KEY),
                ("AWS_SECRET_ACCESS_KEY", "sandbox"),
                ("AWS_EC2_METADATA_DISABLED", "true"),
                ("NO_COLOR", "1"),
            ])
            .envs(options.timers.list_env_vars().iter().copied())
            .envs(options.env.iter().cloned())
            .args(["run", "--name", &options.name, "--webhook-url", &self.service.url()])
            .args(["--webhook-addr", &webhook.to_string(), "--health-addr", &health.to_string()]);
        for (flag, value) in options.timers.flags().iter().chain(&[("--log-format", "text")]) {
            if !options.has_flag(flag) {
                command.args([flag, value]);
            }
        }
        command.args(&options.args);
        command
    }
}
