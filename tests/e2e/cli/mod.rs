//! Tests of the CLI, run through the binary.

mod conventions;
mod doctor;
mod import;
mod plan;
mod plan_permissions;
mod plan_review;
mod rollout;
mod sso;
mod status;
mod status_fleet;
mod takeover;
mod userdata;
mod validate;

use crate::environment::{
    EKSPOOL, POOL, TestEnvironment,
    cli::{CommandOutput, build_isolated_command, run_command},
};
use serde_json::{Value, json};
use std::{net::TcpListener, sync::LazyLock};
use tokio::process::Command;

/// Returns a command with no kubeconfig, whose AWS endpoint is a loopback listener that never responds.
fn build_offline_command(program: &str) -> Command {
    static UNRESPONSIVE_LISTENER: LazyLock<TcpListener> = LazyLock::new(|| TcpListener::bind("127.0.0.1:0").unwrap());
    build_isolated_command(program, &format!("http://{}", UNRESPONSIVE_LISTENER.local_addr().unwrap()))
}

async fn run_offline(args: &[&str], stdin: impl AsRef<[u8]>) -> CommandOutput {
    run_command(build_offline_command(EKSPOOL).args(args), stdin).await
}

fn build_standalone_pool(name: &str, spec: Value) -> Value {
    POOL.build_object(name, json!({"spec": TestEnvironment::build_standalone_spec(name, spec)}))
}

fn to_yaml_stream(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("---\n{}", serde_yaml::to_string(object).unwrap())).collect()
}

async fn apply_manifests(env: &TestEnvironment, manifests: &str) {
    env.run_kubectl(&["apply", "-f", "-"], manifests).await.into_stdout().unwrap();
}
