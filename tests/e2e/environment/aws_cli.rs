//! The AWS CLI, for scenarios that call AWS over HTTP instead of through the simulator's handle.

use sandbox::{CommandOutput, aws::REGION};
use serde_json::Value;
use std::{path::PathBuf, process::Command};

/// Builds the command for a program in the Python environment that `make tools` installs.
pub fn build_python_command(name: &str) -> Command {
    let python = PathBuf::from(std::env::var_os("SANDBOX_PYTHON").expect("SANDBOX_PYTHON is unset: run `make test`"));
    let mut command = Command::new(python.with_file_name(name));
    command.env("AWS_EC2_METADATA_DISABLED", "true");
    command
}

#[derive(Clone)]
pub enum AwsCli {
    /// Dummy keys and this loopback endpoint.
    Endpoint(String),
    /// The account that the environment variables select.
    FromEnvironment,
}

impl AwsCli {
    /// Sets the environment variables that direct `command`'s AWS SDK to this account.
    pub fn configure(&self, command: &mut Command) {
        command.env("AWS_EC2_METADATA_DISABLED", "true");
        if let Self::Endpoint(endpoint) = self {
            command
                .env_clear()
                .env("AWS_EC2_METADATA_DISABLED", "true")
                .env("AWS_ENDPOINT_URL", endpoint)
                .env("AWS_DEFAULT_REGION", REGION);
            command.envs([
                ("AWS_ACCESS_KEY_ID", "AKIAPERSON"),
                ("AWS_SECRET_ACCESS_KEY", "sandbox"),
                ("HOME", "/nonexistent"),
            ]);
        } else if let Some(region) = std::env::var_os("AWS_REGION") {
            command.env("AWS_DEFAULT_REGION", region);
        }
    }

    pub async fn run(&self, args: &[&str]) -> anyhow::Result<Value> {
        let mut command = build_python_command("aws");
        self.configure(&mut command);
        command.args(["--output", "json"]).args(args);
        Ok(serde_json::from_str(&CommandOutput::run_command(command, "").await?.into_stdout()?).unwrap_or_default())
    }
}
