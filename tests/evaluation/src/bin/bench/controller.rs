//! The two controllers that are measured, behind one interface.

use std::path::Path;

use anyhow::{Context, Result, bail};
use evaluation::{Manager, ObjectClient, Provider, wait_for_admission};
use sandbox::aws::Simulator;
use sandbox::{CLUSTER, CRD, ControlPlane, ControlPlaneOptions, Crds, Kind, Operator, OperatorOptions, Timers};
use serde_json::{Value, json};

/// The operator's default `--aws-rate`, and the burst that goes with it.
const AWS_RATE: f64 = 20.0;
const AWS_BURST: usize = 100;

/// Returns the minimum time in seconds that the operator's rate limit allows for `call_count` calls to one service.
pub fn compute_rate_limit_seconds(call_count: usize) -> f64 {
    call_count.saturating_sub(AWS_BURST) as f64 / AWS_RATE
}

#[derive(Clone, Copy)]
pub struct ControllerUnderTest<'a> {
    pub ekspool: &'a Path,
    /// If set, CAPA is measured and the operator does not run.
    pub capa: Option<Provider<'a>>,
}

#[derive(Clone, Copy)]
pub enum TimingProfile {
    Default,
    /// No AWS rate limit. For creating a fleet, which is not measured.
    Unlimited,
    /// Every timer that runs in steady state is this many times faster.
    Scaled(u32),
}

pub enum ControllerProcess {
    /// `None` only during a restart.
    Ekspool(Option<Operator>, Vec<String>),
    Capa(Manager),
}

impl ControllerUnderTest<'_> {
    pub fn name(&self) -> &'static str {
        if self.capa.is_some() { "CAPA" } else { "ekspool" }
    }

    pub fn binary(&self) -> &Path {
        self.capa.map_or(self.ekspool, |capa| capa.binary)
    }

    /// Starts a dedicated control plane with the controller's CRDs and webhooks. CAPA ignores `args`.
    pub async fn start(
        &self,
        aws: &Simulator,
        timing: TimingProfile,
        args: Vec<String>,
    ) -> Result<(ControlPlane, ControllerProcess)> {
        let options = ControlPlaneOptions {
            crds: Crds::Parents,
            ekspool: self.ekspool.to_owned(),
            simulate_machine_pool_controller: true,
        };
        let Some(capa) = self.capa else {
            let (control_plane, mut controller) =
                (ControlPlane::start(options)?, ControllerProcess::Ekspool(None, args));
            controller.restart(&control_plane, aws, timing).await?;
            return Ok((control_plane, controller));
        };
        let mut control_plane = ControlPlane::start_without_crds(options)?;
        control_plane.install_upstream_crds().await?;
        // CAPA watches these too, and exits after two minutes without them.
        for kind in ["MachineSet", "MachineDeployment"] {
            ObjectClient(control_plane.create_client().await?)
                .apply(build_empty_crd(Kind { name: kind, ..CLUSTER }))
                .await?;
        }
        let manager = Manager::install(capa, &control_plane, aws).await?;
        control_plane.start_controllers().await?;
        Ok((control_plane, ControllerProcess::Capa(manager)))
    }
}

impl ControllerProcess {
    pub async fn stop(&mut self) {
        match self {
            Self::Capa(manager) => manager.stop(),
            Self::Ekspool(operator, _) => {
                if let Some(mut operator) = operator.take() {
                    operator.stop().await;
                }
            }
        }
    }

    pub async fn restart(
        &mut self,
        control_plane: &ControlPlane,
        aws: &Simulator,
        timing: TimingProfile,
    ) -> Result<()> {
        self.stop().await;
        match self {
            Self::Capa(manager) => manager.restart(&timing.to_capa_flags()).await,
            Self::Ekspool(operator, args) => {
                let mut timing_flags = timing.to_operator_flags();
                // A section's own flag takes precedence.
                timing_flags.retain(|flag| !args.iter().any(|arg| arg.split('=').next() == flag.split('=').next()));
                let args = [args.clone(), timing_flags, vec!["--log-format=json".to_owned()]].concat();
                let options = OperatorOptions { args, timers: Timers::Shipped, ..OperatorOptions::new(aws.endpoint()) };
                *operator = Some(Operator::start(control_plane, options).await?);
                wait_for_admission(&ObjectClient(control_plane.create_client().await?)).await
            }
        }
    }

    pub fn operator(&self) -> Option<&Operator> {
        match self {
            Self::Ekspool(operator, _) => operator.as_ref(),
            Self::Capa(_) => None,
        }
    }

    /// Fails if the process has exited, so that a crash is not reported as high latency or a low call count.
    pub fn ensure_running(&mut self) -> Result<()> {
        match self {
            Self::Capa(manager) => manager.ensure_running(),
            Self::Ekspool(operator, _) => {
                let operator = operator.as_mut().context("the operator is stopped")?;
                match operator.exit_status() {
                    None => Ok(()),
                    Some(status) => bail!("ekspool exited with {status}\n{}", operator.read_log()),
                }
            }
        }
    }

    pub fn pid(&self) -> u32 {
        match self {
            Self::Ekspool(operator, _) => operator.as_ref().expect("the operator runs").pid(),
            Self::Capa(manager) => manager.pid(),
        }
    }
}

impl TimingProfile {
    const RESYNC_SECONDS: u32 = 600;

    fn to_operator_flags(self) -> Vec<String> {
        match self {
            Self::Default => Vec::new(),
            Self::Unlimited => [
                "--aws-rate=100000",
                "--resync=24h",
                "--poll=2s",
                "--max-poll=24s",
                "--creation-poll-delay=8s",
                "--aws-fresh-age=2s",
                "--aws-cache-ttl=24h",
                "--aws-cache-long-ttl=24h",
                "--aws-cache-idle-timeout=24h",
            ]
            .map(String::from)
            .into(),
            Self::Scaled(factor) => vec![
                format_scaled_flag("--resync", Self::RESYNC_SECONDS, factor),
                format_scaled_flag("--instance-poll", 45, factor),
                format_scaled_flag("--aws-cache-ttl", 600, factor),
                format_scaled_flag("--aws-cache-long-ttl", 3600, factor),
                format_scaled_flag("--aws-cache-immutable-ttl", 21_600, factor),
                format_scaled_flag("--aws-cache-instance-ttl", 135, factor),
                format_scaled_flag("--aws-cache-idle-timeout", 1800, factor),
                format_scaled_flag("--cache-eviction-interval", 600, factor),
                format!("--aws-rate={}", AWS_RATE * f64::from(factor)),
            ],
        }
    }

    fn to_capa_flags(self) -> Vec<String> {
        match self {
            Self::Default | Self::Unlimited => Vec::new(),
            Self::Scaled(factor) => vec![format_scaled_flag("--sync-period", Self::RESYNC_SECONDS, factor)],
        }
    }
}

fn build_empty_crd(kind: Kind) -> Value {
    let (plural, schema) = (kind.to_api_resource().plural, json!({"openAPIV3Schema": {"type": "object"}}));
    let spec = json!({
        "group": kind.group,
        "scope": "Namespaced",
        "names": {"kind": kind.name, "plural": plural},
        "versions": [{"name": kind.version, "served": true, "storage": true, "schema": schema}],
    });
    CRD.build_object(&format!("{plural}.{}", kind.group), json!({"spec": spec}))
}

fn format_scaled_flag(flag: &str, seconds: u32, factor: u32) -> String {
    format!("{flag}={}ms", seconds * 1000 / factor)
}
