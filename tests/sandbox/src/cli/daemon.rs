//! Starting and stopping the background process.
//!
//! That process locks `.sandbox/lock` until it exits, so a stale pid is never signalled.

use std::fs::{self, File, TryLockError};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::get_state_path;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

pub fn up() -> Result<()> {
    if let Some(lock) = try_lock()? {
        clear_state()?;
        println!("Starting the management cluster, the workload cluster, the AWS simulator and the operator");
        let log = File::create(get_state_path("sandbox.log"))?;
        let mut serve = Command::new(std::env::current_exe()?);
        // The child inherits the lock as its standard input.
        let pid = serve.arg("serve").stdin(lock).stdout(log.try_clone()?).stderr(log).spawn()?.id();
        fs::write(get_state_path("pid"), pid.to_string())?;
    }
    while !get_state_path("env").exists() {
        if try_lock()?.is_some() {
            bail!(
                "the sandbox did not start\n{}",
                fs::read_to_string(get_state_path("sandbox.log")).unwrap_or_default()
            );
        }
        sleep(POLL_INTERVAL);
    }
    println!("The sandbox is up. To use it:\n  source {}", get_state_path("env").display());
    Ok(())
}

pub fn down() -> Result<()> {
    for signal in [Signal::TERM, Signal::KILL] {
        if try_lock()?.is_none() {
            let pid = fs::read_to_string(get_state_path("pid"))?.parse()?;
            kill_process(Pid::from_raw(pid).context(".sandbox/pid does not contain a valid pid")?, signal)?;
            let deadline = Instant::now() + STOP_TIMEOUT;
            while try_lock()?.is_none() && Instant::now() < deadline {
                sleep(POLL_INTERVAL);
            }
        }
    }
    let lock = try_lock()?;
    ensure!(lock.is_some(), "the sandbox did not exit within {STOP_TIMEOUT:?} of SIGKILL");
    clear_state()?;
    println!("The sandbox is down.");
    Ok(())
}

/// `None` while a sandbox runs.
fn try_lock() -> Result<Option<File>> {
    fs::create_dir_all(get_state_path(""))?;
    let file = File::create(get_state_path("lock"))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

fn clear_state() -> Result<()> {
    for entry in fs::read_dir(get_state_path(""))? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            fs::remove_dir_all(entry.path())?;
        } else if entry.file_name() != "lock" {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}
