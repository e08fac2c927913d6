//! Runs the `ekspool` CLI as a subprocess.

use super::{EKSPOOL, TestEnvironment};
use sandbox::aws::REGION;
use serde_json::Value;
use std::{ffi::OsStr, process::Stdio};
use tokio::{io::AsyncWriteExt, process::Command};

pub const USER_ACCESS_KEY: &str = "AKIAUSER";

#[derive(Debug)]
pub struct CommandOutput {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    #[track_caller]
    pub fn assert_exit_code(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn parse_json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

/// Builds a command that inherits no environment variable and sends every AWS call to `endpoint`.
pub fn build_isolated_command(program: impl AsRef<OsStr>, endpoint: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().kill_on_drop(true).envs([
        ("HOME", "/nonexistent"),
        ("AWS_ENDPOINT_URL", endpoint),
        ("AWS_REGION", REGION),
        ("AWS_DEFAULT_REGION", REGION),
        ("AWS_ACCESS_KEY_ID", USER_ACCESS_KEY),
        ("AWS_SECRET_ACCESS_KEY", "sandbox"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ]);
    command
}

pub async fn run_command(command: &mut Command, stdin: impl AsRef<[u8]>) -> CommandOutput {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    // A command that exits early closes its stdin, so a write error is expected.
    let write_stdin = async move { input.write_all(stdin.as_ref()).await.ok() };
    let output = tokio::join!(write_stdin, child.wait_with_output()).1.unwrap();
    let decode = |bytes| String::from_utf8(bytes).unwrap();
    CommandOutput { code: output.status.code().unwrap(), stdout: decode(output.stdout), stderr: decode(output.stderr) }
}

impl TestEnvironment {
    /// Builds an `ekspool` command with `args`, for the scenario's namespace.
    pub fn build_cli_command(&self, args: &[&str]) -> Command {
        let mut command = build_isolated_command(EKSPOOL, &self.aws.endpoint());
        command.env("KUBECONFIG", self.control_plane.admin_kubeconfig()).args(args).args(["-n", &self.namespace]);
        command
    }

    pub async fn run_cli(&self, args: &[&str], stdin: &str) -> CommandOutput {
        run_command(&mut self.build_cli_command(args), stdin).await
    }
}
