use std::fs::{self, File};
use std::io::{self, PipeWriter};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

/// Execs the program, after forking a watchdog that kills the process group when standard input closes.
const WATCHDOG_SCRIPT: &str = r#"exec 3<&0; { read -r _ <&3; kill -KILL 0; } & exec "$@" </dev/null 3<&-"#;
/// Removes the directory when standard input closes. The delay lets the processes that write to it exit first.
const CLEANUP_SCRIPT: &str = r#"read -r _; sleep 1; rm -rf "$1""#;

const START_TIMEOUT: Duration = Duration::from_secs(180);
const STOP_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Returns a command with only `HOME` set, so that it inherits no credentials, kubeconfig or proxy settings.
pub fn build_isolated_command(program: &Path, home: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("HOME", home);
    command
}

pub fn read_log(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// Returns a shell that runs `script`, and the write end of its standard input. The pipe closes when it is dropped
/// or when this process exits, even by SIGKILL.
fn build_shell_with_liveness_pipe(script: &str) -> Result<(Command, PipeWriter)> {
    let (reader, liveness_pipe) = io::pipe()?;
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", script, "sh"]).stdin(reader).process_group(0);
    Ok((shell, liveness_pipe))
}

/// A child process that cannot outlive its parent.
pub struct Process {
    child: Child,
    log: PathBuf,
    _liveness_pipe: PipeWriter,
}

impl Process {
    /// Runs `command` with only the environment that is set on it, and appends its output to `log`.
    pub fn spawn(command: &Command, log: &Path) -> Result<Self> {
        let output = File::options().create(true).append(true).open(log)?;
        let (mut shell, liveness_pipe) = build_shell_with_liveness_pipe(WATCHDOG_SCRIPT)?;
        let child = shell
            .arg(command.get_program())
            .args(command.get_args())
            .env_clear()
            .envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))))
            .stdout(output.try_clone()?)
            .stderr(output)
            .spawn()
            .with_context(|| format!("starting {}", command.get_program().display()))?;
        Ok(Self { child, log: log.to_owned(), _liveness_pipe: liveness_pipe })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("the process is our child")
    }

    /// Waits until `probe` gets a success status. Fails with the log if the process exits or `START_TIMEOUT` passes.
    pub async fn wait_until_ready(&mut self, probe: impl Fn() -> reqwest::RequestBuilder) -> Result<()> {
        let deadline = Instant::now() + START_TIMEOUT;
        loop {
            let response = probe().timeout(Duration::from_secs(5)).send().await;
            if let Some(status) = self.exit_status() {
                bail!("the process exited with {status}\n{}", self.read_log_tail());
            }
            match response.and_then(reqwest::Response::error_for_status) {
                Ok(_) => return Ok(()),
                Err(error) if Instant::now() > deadline => {
                    bail!("the process was not ready after {START_TIMEOUT:?}: {error}\n{}", self.read_log_tail())
                }
                Err(_) => tokio::time::sleep(POLL_INTERVAL).await,
            }
        }
    }

    /// Sends SIGTERM, then SIGKILL if the process still runs after `STOP_TIMEOUT`.
    pub async fn stop(&mut self) -> ExitStatus {
        if self.exit_status().is_none() {
            let _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
        }
        let deadline = Instant::now() + STOP_TIMEOUT;
        while self.exit_status().is_none() && Instant::now() < deadline {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        self.kill()
    }

    pub fn kill(&mut self) -> ExitStatus {
        let _ = self.child.kill();
        self.child.wait().expect("the process is our child")
    }

    pub fn read_log_tail(&self) -> String {
        let log = read_log(&self.log);
        let lines: Vec<_> = log.lines().collect();
        format!("--- end of {} ---\n{}", self.log.display(), lines[lines.len().saturating_sub(60)..].join("\n"))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A private temporary directory that is removed even if it is never dropped, as in a static.
pub struct TempDirectory {
    directory: TempDir,
    cleanup_process: Child,
    _liveness_pipe: PipeWriter,
}

impl TempDirectory {
    pub fn create() -> Result<Self> {
        let owner_only = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let directory = tempfile::Builder::new().prefix("ekspool-sandbox-").permissions(owner_only).tempdir()?;
        let (mut shell, liveness_pipe) = build_shell_with_liveness_pipe(CLEANUP_SCRIPT)?;
        let cleanup_process = shell.arg(directory.path()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        Ok(Self { directory, cleanup_process, _liveness_pipe: liveness_pipe })
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// Creates a file with a unique name in the directory.
    pub fn create_unique_file(&self, prefix: &str, suffix: &str) -> Result<PathBuf> {
        Ok(tempfile::Builder::new().prefix(prefix).suffix(suffix).tempfile_in(self.path())?.keep()?.1)
    }
}

impl Drop for TempDirectory {
    fn drop(&mut self) {
        let _ = self.cleanup_process.kill();
        let _ = self.cleanup_process.wait();
    }
}
