//! The interactive sandbox: a management cluster, a workload cluster, one operator, and a file of shell exports.

use std::os::unix::fs::symlink;
use std::time::Duration;
use std::{env, fs};

use anyhow::Result;
use sandbox::aws::{ADMIN_KEY, REGION, SECRET_KEY, SimConfig, Simulator};
use sandbox::workload::{WorkloadCluster, WorkloadOptions};
use sandbox::{
    ControlPlane, ControlPlaneOptions, Crds, Operator, OperatorOptions, find_operator_binary, find_tool,
    load_shipped_policy,
};
use tokio::signal::unix::{SignalKind, signal};

use super::get_state_path;

const CLUSTER: &str = "demo";

#[tokio::main]
pub async fn run() -> Result<()> {
    // Detach from the terminal, so that its SIGINT and SIGHUP do not reach this process.
    rustix::process::setsid()?;
    let simulator = Simulator::start(SimConfig { policy: Some(load_shipped_policy()), ..SimConfig::default() }).await?;
    // In a task, because `ControlPlane::start` blocks this thread.
    let workload_startup = tokio::spawn({
        let simulator = simulator.clone();
        async move { WorkloadCluster::start(&simulator, WorkloadOptions::default()).await }
    });

    let with_capa = env::var_os("SANDBOX_BESIDE_CAPA").is_some_and(|value| value == "1");
    let crds = if with_capa { Crds::WithCapa } else { Crds::Parents };
    let plane = ControlPlane::start(ControlPlaneOptions {
        crds,
        ekspool: find_operator_binary()?,
        simulate_machine_pool_controller: true,
    })?;
    plane.add_cluster("default", CLUSTER, CLUSTER, REGION, &simulator.get_default_scope().get_network()).await?;
    let workload = workload_startup.await??;

    let extra = env::var("SANDBOX_OPERATOR_ARGS").unwrap_or_default();
    let claim = (!extra.contains("--claim")).then_some("--claim=all");
    let args = claim.into_iter().chain(["--standalone-namespace=default"]).chain(extra.split_whitespace());
    let options = OperatorOptions {
        args: args.map(String::from).collect(),
        env: env::vars().filter(|(name, _)| name == "RUST_LOG").collect(),
        ..OperatorOptions::new(simulator.endpoint())
    };
    let mut operator = Operator::start(&plane, options).await?;

    let mut terminate = signal(SignalKind::terminate())?;
    link_files(&plane, &workload, &operator)?;
    write_env(&simulator.endpoint())?;
    tokio::select! {
        _ = terminate.recv() => {}
        () = restart_on_exit(&mut operator) => {}
    }
    Ok(())
}

/// Restarts the operator when it exits, as a Deployment would, so that a user can kill it and observe the recovery.
async fn restart_on_exit(operator: &mut Operator) {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        if let Some(status) = operator.exit_status() {
            eprintln!("the operator exited with {status}; restarting it");
            if let Err(error) = operator.restart().await {
                eprintln!("{error:#}");
            }
        }
    }
}

fn link_files(plane: &ControlPlane, workload: &WorkloadCluster, operator: &Operator) -> Result<()> {
    symlink(plane.admin_kubeconfig(), get_state_path("kubeconfig"))?;
    symlink(plane.directory(), get_state_path("control-plane"))?;
    symlink(workload.admin_kubeconfig(), get_state_path("workload-kubeconfig"))?;
    symlink(workload.directory(), get_state_path("workload-cluster"))?;
    symlink(operator.log_path(), get_state_path("operator.log"))?;

    let bin = get_state_path("bin");
    fs::create_dir(&bin)?;
    symlink(find_operator_binary()?, bin.join("ekspool"))?;
    for name in ["kubectl", "helm", "kustomize", "aws"] {
        symlink(find_tool(name)?, bin.join(name))?;
    }
    Ok(())
}

/// The file is written atomically and last: `up` treats it as the readiness signal.
fn write_env(aws_endpoint: &str) -> Result<()> {
    let quote = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
    let path = |name| quote(&get_state_path(name).to_string_lossy());
    let (kubeconfig, workload_kubeconfig, bin) = (path("kubeconfig"), path("workload-kubeconfig"), path("bin"));
    let exports = format!(
        "export KUBECONFIG={kubeconfig}
export WORKLOAD_KUBECONFIG={workload_kubeconfig}
export AWS_ENDPOINT_URL={aws_endpoint}
export AWS_REGION={REGION}
export AWS_DEFAULT_REGION={REGION}
export AWS_ACCESS_KEY_ID={ADMIN_KEY}
export AWS_SECRET_ACCESS_KEY={SECRET_KEY}
export AWS_EC2_METADATA_DISABLED=true
export PATH={bin}:\"$PATH\"
unset AWS_PROFILE AWS_SESSION_TOKEN
"
    );
    fs::write(get_state_path("env.new"), exports)?;
    Ok(fs::rename(get_state_path("env.new"), get_state_path("env"))?)
}
