//! The command line: argument parsing, dispatch and output. Each subcommand has a module in `commands`.

mod aws_session;
mod commands;
mod connection;
mod dry_run;
mod installation;
mod manifest;
mod output;
mod pool_request;
mod retained;
mod selector;

use crate::util::object_name;
use clap::{CommandFactory, FromArgMatches, Parser};
use commands::Command;
use std::{path::Path, process::ExitCode};

/// Manages EKS managed node groups from AWSManagedMachinePool objects
#[derive(Parser)]
#[command(name = "ekspool", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

pub fn main() -> ExitCode {
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
    let cli = match parse_arguments() {
        Ok(cli) => cli,
        Err(error) => {
            error.print().ok();
            // clap's usage exit code is 2, which `plan` uses to report changes.
            return if error.use_stderr() { ExitCode::FAILURE } else { ExitCode::SUCCESS };
        }
    };
    run_command(cli.command).unwrap_or_else(|error| {
        output::print_error(output::format_error_chain(&error));
        ExitCode::FAILURE
    })
}

fn parse_arguments() -> Result<Cli, clap::Error> {
    let program = std::env::args_os().next().unwrap_or_default();
    let is_kubectl_plugin = Path::new(&program).file_stem().is_some_and(|name| name == "kubectl-ekspool");
    let command = if is_kubectl_plugin { Cli::command().bin_name("kubectl ekspool") } else { Cli::command() };
    Cli::from_arg_matches(&command.try_get_matches()?)
}

fn run_command(command: Command) -> anyhow::Result<ExitCode> {
    // The workload is I/O-bound, and each additional worker thread costs memory.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let result = runtime.block_on(command.run());
    runtime.shutdown_background();
    result
}
