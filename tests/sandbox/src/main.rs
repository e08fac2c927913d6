mod cli;

use std::net::Ipv4Addr;
use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;

/// A real Kubernetes API server, a simulated AWS and the operator, all on loopback.
#[derive(Parser)]
#[command(name = "sandbox")]
enum Command {
    /// Start in the background, and return when ready. SANDBOX_BESIDE_CAPA=1 installs CAPA's pool CRDs first
    Up,
    /// Stop the sandbox and delete its state
    Down,
    /// Run only the AWS simulator, until SIGTERM
    Aws {
        /// The address to listen on. The simulator authenticates no caller
        #[arg(long, default_value_t = Ipv4Addr::LOCALHOST)]
        address: Ipv4Addr,
        /// Receives the simulator's URL once it is ready
        url_file: PathBuf,
    },
    /// Run an empty cluster that runs the chart's pods as processes, until SIGTERM; then print their log
    Cluster {
        /// Receives an administrator's kubeconfig once the cluster is ready
        kubeconfig: PathBuf,
    },
    /// Run the sandbox in the foreground; `up` starts this as a daemon
    #[command(hide = true)]
    Serve,
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Up => cli::daemon::up(),
        Command::Down => cli::daemon::down(),
        Command::Aws { address, url_file } => cli::components::run_simulator(address, &url_file),
        Command::Cluster { kubeconfig } => cli::components::run_cluster(&kubeconfig),
        Command::Serve => cli::serve::run(),
    }
}
