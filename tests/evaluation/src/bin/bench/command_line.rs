//! Measures the wall-clock time of `ekspool validate`, `status` and `plan`.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use evaluation::build_aws_env;
use sandbox::CommandOutput;
use sandbox::host::{TempDirectory, build_isolated_command};

use crate::controller::compute_rate_limit_seconds;
use crate::environment::{BenchmarkEnvironment, NAMESPACE};
use crate::large::{self, GROWTH_FACTOR};
use crate::table::{Column, Table};

const TARGET: &str = "1 s for 1,000; linear";
const RUN_COUNT: usize = 3;
const PLANNED_POOL_COUNT: usize = 100;
/// The access key that identifies the CLI's calls in the simulator's call log.
const USER_KEY: &str = "AKIABENCHUSER";

pub async fn measure_validate(ekspool: &Path, pool_count: usize) -> Result<Table> {
    let temp_directory = TempDirectory::create()?;
    let mut table = Table::new("One file of pools");
    for pool_count in [pool_count, pool_count * GROWTH_FACTOR] {
        let file = write_manifest(temp_directory.path(), pool_count)?;
        let build_command = || {
            let mut command = build_isolated_command(ekspool, temp_directory.path());
            command.args(["validate", "-f"]).arg(&file);
            command
        };
        let mut column = Column::new(&format!("{pool_count} pools"));
        column.add_cell("ekspool validate", TARGET, measure_median_time(build_command).await?.0);
        table.columns.push(column);
    }
    Ok(table)
}

pub async fn measure_status(
    environment: &BenchmarkEnvironment,
    ekspool: &Path,
    pool_count: usize,
    column: &mut Column,
) -> Result<()> {
    let (time, output) =
        measure_median_time(|| build_connected_command(environment, ekspool, &["status", "-A"])).await?;
    let line_count = output.lines().count();
    ensure!(line_count >= pool_count, "ekspool status printed {line_count} lines for {pool_count} pools");
    column.add_cell("ekspool status -A", TARGET, time);
    Ok(())
}

pub async fn measure_plan(environment: &BenchmarkEnvironment, ekspool: &Path, column: &mut Column) -> Result<()> {
    let mut command = build_connected_command(environment, ekspool, &["plan", "-f"]);
    command.arg(write_manifest(environment.control_plane.directory(), PLANNED_POOL_COUNT)?);
    let (call_index, started) = (environment.aws.call_count(), Instant::now());
    let output = CommandOutput::run_command(command, "").await?;
    let seconds = started.elapsed().as_secs_f64();
    // The exit code is not checked: it is also non-zero when there are changes, which earlier edits cause.
    ensure!(output.stderr.is_empty(), "ekspool plan: {}", output.stderr);

    let mut by_service = HashMap::<String, usize>::new();
    for call in environment.aws.list_calls_since(call_index).into_iter().filter(|call| call.access_key == USER_KEY) {
        *by_service.entry(call.service).or_default() += 1;
    }
    let minimum_seconds = compute_rate_limit_seconds(by_service.values().copied().max().unwrap_or_default());
    let call_count: usize = by_service.values().sum();
    let value = format!("{seconds:.2} s; its {call_count} calls need {minimum_seconds:.2} s");
    column.add_cell("ekspool plan, 100 pools", "bounded by the rate limit", value);
    Ok(())
}

fn build_connected_command(environment: &BenchmarkEnvironment, ekspool: &Path, args: &[&str]) -> Command {
    let mut command = build_isolated_command(ekspool, environment.control_plane.directory());
    command
        .args(args)
        .env("KUBECONFIG", environment.control_plane.admin_kubeconfig())
        .envs(build_aws_env(&environment.aws.endpoint(), USER_KEY));
    command
}

fn write_manifest(directory: &Path, pool_count: usize) -> Result<PathBuf> {
    let documents = (0..pool_count).map(|index| serde_yaml::to_string(&large::build_pool(NAMESPACE, index)));
    let file = directory.join("pools.yaml");
    fs::write(&file, documents.collect::<Result<Vec<_>, _>>()?.join("---\n"))?;
    Ok(file)
}

/// Returns the formatted median run time of a command that must succeed, and its standard output.
async fn measure_median_time(build_command: impl Fn() -> Command) -> Result<(String, String)> {
    let (mut times, mut stdout) = (Vec::new(), String::new());
    for _ in 0..RUN_COUNT {
        let started = Instant::now();
        stdout = CommandOutput::run_command(build_command(), "").await?.into_stdout()?;
        times.push(started.elapsed());
    }
    times.sort();
    Ok((format!("{:.2} s", times[RUN_COUNT / 2].as_secs_f64()), stdout))
}
