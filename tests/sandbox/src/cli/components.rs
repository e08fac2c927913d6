//! The simulator and an empty cluster as separate foreground processes, for `hack/install-test.sh`.

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::Result;
use sandbox::aws::{SimConfig, Simulator};
use sandbox::host::ReservedPort;
use sandbox::{
    ControlPlane, ControlPlaneOptions, Crds, DeploymentController, find_operator_binary, load_shipped_policy,
};
use tokio::signal::unix::{SignalKind, signal};

#[tokio::main]
pub async fn run_simulator(address: Ipv4Addr, url_file: &Path) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let config = SimConfig { address, policy: Some(load_shipped_policy()), ..SimConfig::default() };
    let simulator = Simulator::start(config).await?;
    write_atomically(url_file, simulator.endpoint().as_bytes())?;
    terminate.recv().await;
    Ok(())
}

#[tokio::main]
pub async fn run_cluster(kubeconfig: &Path) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let options = ControlPlaneOptions {
        crds: Crds::None,
        ekspool: find_operator_binary()?,
        simulate_machine_pool_controller: false,
    };
    let plane = ControlPlane::start_without_operator(options)?;
    // It refuses connections, so the pods reach AWS only if the chart's values give them an endpoint.
    let closed_port = ReservedPort::reserve()?;
    let deployments = DeploymentController::start(&plane, format!("http://{}", closed_port.address))?;
    write_atomically(kubeconfig, &fs::read(plane.admin_kubeconfig())?)?;
    terminate.recv().await;
    print!("{}", deployments.read_log());
    Ok(())
}

/// The caller treats the file's existence as the readiness signal.
fn write_atomically(path: &Path, content: &[u8]) -> Result<()> {
    let temporary_path = path.with_added_extension("new");
    fs::write(&temporary_path, content)?;
    Ok(fs::rename(temporary_path, path)?)
}
