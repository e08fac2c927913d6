//! Reads the memory and CPU usage of a process from /proc.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};

/// `USER_HZ`, which is 100 on every architecture that Rust and Kubernetes share.
const TICK: Duration = Duration::from_millis(10);

/// Returns the peak resident set size, which includes the binary's pages, and the current anonymous memory.
pub fn read_memory_usage(pid: u32) -> Result<String> {
    Ok(format!("{:.0} MiB ({:.0} anonymous)", read_peak_mebibytes(pid)?, read_mebibytes(pid, "RssAnon:")?))
}

pub fn read_peak_mebibytes(pid: u32) -> Result<f64> {
    read_mebibytes(pid, "VmHWM:")
}

fn read_mebibytes(pid: u32, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).context("reading memory needs Linux")?;
    let value = status
        .lines()
        .find_map(|line| line.strip_prefix(field))
        .with_context(|| format!("process {pid} has exited"))?;
    Ok(value.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}

pub fn read_cpu_time(pid: u32) -> Result<Duration> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let (_, after_name) = stat.rsplit_once(')').with_context(|| format!("/proc/{pid}/stat has no command name"))?;
    let user_and_system = after_name.split_whitespace().skip(11).take(2).map(str::parse::<u32>);
    Ok(TICK * user_and_system.sum::<Result<u32, _>>()?)
}
