//! The real manager of CAPA or of Cluster API, with its CRDs and webhooks.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use sandbox::aws::Simulator;
use sandbox::host::{Process, ReservedPort, build_isolated_command, read_log};
use sandbox::{ControlPlane, wait_until_established};

use crate::{ObjectClient, ProviderComponents, build_aws_env};

/// The access key that identifies CAPA's calls in the simulator's call log.
pub const CAPA_KEY: &str = "AKIACAPAMANAGER";

#[derive(Clone, Copy)]
pub struct Provider<'a> {
    pub name: &'static str,
    pub binary: &'a Path,
    pub manifest: &'a Path,
}

pub struct Manager {
    pub components: ProviderComponents,
    process: Process,
    config: LaunchConfig,
}

struct LaunchConfig {
    binary: PathBuf,
    /// Contains the certificate and the log.
    home: PathBuf,
    kubeconfig: PathBuf,
    aws_endpoint: String,
    webhook: ReservedPort,
    health: ReservedPort,
}

impl Manager {
    pub async fn install(provider: Provider<'_>, control_plane: &ControlPlane, aws: &Simulator) -> Result<Self> {
        ensure_only_loopback()?;
        ensure!(provider.binary.is_file(), "{} is not a file", provider.binary.display());
        let config = LaunchConfig {
            binary: std::path::absolute(provider.binary)?,
            home: control_plane.directory().join(provider.name),
            kubeconfig: control_plane.admin_kubeconfig().to_owned(),
            aws_endpoint: aws.endpoint(),
            webhook: ReservedPort::reserve()?,
            health: ReservedPort::reserve()?,
        };
        let certificate = rcgen::generate_simple_self_signed([config.webhook.address.ip().to_string()])?;
        fs::create_dir(&config.home)?;
        fs::write(config.home.join("tls.crt"), certificate.cert.pem())?;
        fs::write(config.home.join("tls.key"), certificate.signing_key.serialize_pem())?;

        let url = format!("https://{}", config.webhook.address);
        let components = ProviderComponents::read(provider.manifest, &url, &certificate.cert.pem())?;
        let objects = ObjectClient(control_plane.create_client().await?);
        for object in components.crds.iter().chain(&components.webhooks) {
            objects.apply(object.clone()).await?;
        }
        wait_until_established(&objects.0).await?;
        Ok(Self { process: config.spawn_process(&[]).await.context(provider.name)?, components, config })
    }

    pub fn stop(&mut self) {
        // SIGKILL, because on SIGTERM the manager first finishes its blocking waits for EKS.
        self.process.kill();
    }

    /// Restarts the manager with its defaults and `flags`. It then reconciles every object.
    pub async fn restart(&mut self, flags: &[String]) -> Result<()> {
        self.stop();
        self.process = self.config.spawn_process(flags).await?;
        Ok(())
    }

    pub fn ensure_running(&mut self) -> Result<()> {
        match self.process.exit_status() {
            None => Ok(()),
            Some(status) => bail!("the manager exited with {status}\n{}", self.process.read_log_tail()),
        }
    }

    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    /// Returns the last 10 error lines of the manager's log.
    pub fn read_last_errors(&self) -> String {
        let log = read_log(&self.config.log_path());
        let errors: Vec<_> = log.lines().filter(|line| line.starts_with('E')).collect();
        format!("--- {} ---\n{}", self.config.binary.display(), errors[errors.len().saturating_sub(10)..].join("\n"))
    }
}

impl LaunchConfig {
    async fn spawn_process(&self, flags: &[String]) -> Result<Process> {
        let mut process = Process::spawn(self.build_command().args(flags), &self.log_path())?;
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
        process.wait_until_ready(|| http.get(format!("http://{}/readyz", self.health.address))).await?;
        Ok(process)
    }

    fn log_path(&self) -> PathBuf {
        self.home.join("manager.log")
    }

    fn build_command(&self) -> Command {
        let mut command = build_isolated_command(&self.binary, &self.home);
        command.env("KUBECONFIG", &self.kubeconfig).envs(build_aws_env(&self.aws_endpoint, CAPA_KEY));
        command.arg("--webhook-cert-dir").arg(&self.home).args([
            &format!("--webhook-port={}", self.webhook.address.port()),
            &format!("--health-addr={}", self.health.address),
            "--diagnostics-address=0",
            "--feature-gates=MachinePool=true",
        ]);
        command
    }
}

/// Neither manager has a flag that binds its webhook server to loopback only.
fn ensure_only_loopback() -> Result<()> {
    let devices = fs::read_to_string("/proc/net/dev").context("running a real manager needs Linux")?;
    let mut names = devices.lines().filter_map(|line| Some(line.split_once(':')?.0.trim()));
    ensure!(
        names.all(|name| name == "lo"),
        "the managers bind every interface: run this through make, which creates a loopback-only network namespace"
    );
    Ok(())
}
