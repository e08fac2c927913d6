//! Runs one scenario against the real managers of CAPA and Cluster API, including their webhooks.

mod environment;
mod replacement;
mod steps;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use clap::Parser;
use evaluation::Provider;
use sandbox::find_operator_binary;

use environment::InteropEnvironment;

/// Run the operator beside the real managers of CAPA and Cluster API.
#[derive(Parser)]
#[command(name = "interop")]
struct Args {
    /// CAPA's manager
    #[arg(long, env = "CAPA_BIN", value_name = "FILE")]
    capa_bin: PathBuf,
    /// CAPA's infrastructure-components.yaml
    #[arg(long, env = "CAPA_MANIFEST", value_name = "FILE")]
    capa_manifest: PathBuf,
    /// Cluster API's core manager
    #[arg(long, env = "CAPI_BIN", value_name = "FILE")]
    capi_bin: PathBuf,
    /// Cluster API's core-components.yaml
    #[arg(long, env = "CAPI_MANIFEST", value_name = "FILE")]
    capi_manifest: PathBuf,
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    let capa = Provider { name: "capa", binary: &args.capa_bin, manifest: &args.capa_manifest };
    let capi = Provider { name: "capi", binary: &args.capi_bin, manifest: &args.capi_manifest };
    println!("Starting the API server, Cluster API and CAPA");
    let mut environment = InteropEnvironment::start(capi, capa, find_operator_binary()?).await?;
    run_scenario(&mut environment).await.inspect_err(|_| eprintln!("{}", environment.read_logs()))
}

/// Each step starts from the state that the previous step left.
async fn run_scenario(environment: &mut InteropEnvironment) -> Result<()> {
    run_step("CAPA creates five pools", steps::create_capa_pools(environment)).await?;
    run_step("installing ekspool changes none of them", steps::install_operator(environment)).await?;
    run_step("ekspool takes over four pools, and only adds its ownership tag", steps::take_over_pools(environment))
        .await?;
    run_step("one pool is handed back to CAPA with no rollout", steps::hand_back_pool(environment)).await?;
    run_step("a pool that CAPA would update is not handed back", steps::check_hand_back_rejected(environment)).await?;
    run_step(
        "a BYO pool and an al2023 EKSConfig work, and CAPA ignores them",
        steps::create_managed_pools(environment),
    )
    .await?;
    run_step("applying CAPA's CRDs again loses no field", steps::reapply_crds(environment)).await?;
    run_step("deleting a MachinePool removes its node group", steps::delete_machine_pool(environment)).await?;
    run_step(
        "an edit that CAPA rejects is admitted once pools are exempt",
        replacement::exempt_managed_pools(environment),
    )
    .await?;
    run_step("a replacement moves the pods, and Cluster API follows", replacement::replace_nodegroup(environment))
        .await?;
    run_step("CAPA's pools can be edited while ekspool is down", steps::edit_during_outage(environment)).await
}

async fn run_step(description: &str, check: impl Future<Output = Result<()>>) -> Result<()> {
    let started = Instant::now();
    let result = check.await;
    println!("{:6} {description} ({:.0?})", if result.is_ok() { "ok" } else { "FAILED" }, started.elapsed());
    result
}
