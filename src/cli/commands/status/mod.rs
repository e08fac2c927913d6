//! `ekspool status`. It needs AWS credentials only to list retained node groups.

#[cfg(test)]
mod agreement_tests;
mod fleet_watch;
mod render;
mod replacement;
mod retained;
mod selection;
mod summary;
mod table;
mod watch;

use crate::{
    cli::{
        aws_session::AwsArgs,
        connection::{KubeSession, NamespaceArgs},
        output::{self, Format},
    },
    operator::intervals::parse_interval,
};
use anyhow::anyhow;
use fleet_watch::FleetWatch;
use jiff::SignedDuration;
use retained::RetainedQuery;
use selection::SelectionArgs;
use std::process::ExitCode;
use summary::Summary;
use table::{TableLayout, render_pool_table};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum StatusFormat {
    Json,
    Yaml,
    Wide,
}

#[derive(clap::Args)]
pub struct Args {
    /// Name of the pool to show in detail [default: list all pools]
    #[arg(conflicts_with_all = ["all_namespaces", "selector", "cluster", "retained"])]
    name: Option<String>,
    #[command(flatten)]
    selection: SelectionArgs,
    /// Wait until the pools are up to date (exit code 0), stalled or degraded (2), or waiting for promotion (3)
    #[arg(short, long, conflicts_with_all = ["output", "retained"])]
    watch: bool,
    /// Maximum time to watch, after which the exit code is 1
    #[arg(long, requires = "watch", value_name = "TIME", value_parser = parse_interval)]
    timeout: Option<SignedDuration>,
    /// Print the status in a machine-readable format, or as a table with more columns
    #[arg(short, long, value_enum, value_name = "FORMAT")]
    output: Option<StatusFormat>,
    /// List only the node groups that were retained and have no pool. Needs AWS credentials
    #[arg(long, conflicts_with = "selector")]
    retained: bool,
    /// Do not search AWS for retained node groups after the table
    #[arg(long, conflicts_with = "retained")]
    no_retained: bool,
    #[command(flatten)]
    aws: AwsArgs,
    #[command(flatten)]
    namespace_args: NamespaceArgs,
}

impl Args {
    fn get_data_format(&self) -> Option<Format> {
        match self.output? {
            StatusFormat::Json => Some(Format::Json),
            StatusFormat::Yaml => Some(Format::Yaml),
            StatusFormat::Wide => None,
        }
    }

    fn get_table_layout(&self) -> TableLayout {
        let is_wide = self.output == Some(StatusFormat::Wide);
        TableLayout { has_namespace: self.selection.scope.all_namespaces, is_wide }
    }
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let session = args.namespace_args.connect().await?;
    match (&args.name, args.watch) {
        (Some(name), true) => {
            let pool = session.get_pool(name).await?;
            let result = run_with_timeout(args.timeout, watch::watch_pool(&session.client, &pool)).await;
            result.map_err(|timeout| anyhow!("timed out: pool {} is not up to date after {timeout:#}", pool.key))?
        }
        (None, true) => {
            let mut watch = FleetWatch::default();
            let result = run_with_timeout(args.timeout, watch.run(&session, &args.selection)).await;
            result.map_err(|timeout| anyhow!("timed out after {timeout:#}: {}", watch.describe_unfinished_pools()))?
        }
        (Some(name), false) => print_pool(&session, name, &args).await.map(|()| ExitCode::SUCCESS),
        (None, false) => print_pool_list(&session, &args).await,
    }
}

/// The error is the timeout that expired.
async fn run_with_timeout<T>(
    timeout: Option<SignedDuration>,
    task: impl Future<Output = T>,
) -> Result<T, SignedDuration> {
    match timeout {
        Some(timeout) => tokio::time::timeout(timeout.unsigned_abs(), task).await.map_err(|_| timeout),
        None => Ok(task.await),
    }
}

async fn print_pool(session: &KubeSession, name: &str, args: &Args) -> anyhow::Result<()> {
    let pool = session.get_pool(name).await?;
    if args.output == Some(StatusFormat::Wide) {
        return Ok(output::print(&render_pool_table(std::slice::from_ref(&pool), args.get_table_layout()))?);
    }
    let summary = Summary::from_pool_and_parents(&pool, &session.client).await;
    match args.get_data_format() {
        Some(format) => output::print_serialized(format, &summary),
        None => Ok(render::render_details(&pool, &summary).print()?),
    }
}

async fn print_pool_list(session: &KubeSession, args: &Args) -> anyhow::Result<ExitCode> {
    let pools = match args.get_data_format() {
        Some(_) => args.selection.list_pools(session).await?,
        None => args.selection.list_pools_for_table(session).await?,
    };
    let retained = RetainedQuery { session, selection: &args.selection, aws: &args.aws, pools: &pools };
    if args.retained {
        return retained.print_all(args.get_data_format()).await;
    }
    if let Some(format) = args.get_data_format() {
        output::print_serialized(format, &pools.iter().map(Summary::from_pool).collect::<Vec<_>>())?;
        return Ok(ExitCode::SUCCESS);
    }
    if pools.is_empty() {
        output::print_to_stderr(args.selection.describe_empty_result(session));
    } else {
        output::print(&render_pool_table(&pools, args.get_table_layout()))?;
    }
    // A retained node group has no labels that a selector could match.
    if !args.no_retained && args.selection.selector.is_none() {
        retained.print_below_pools().await?;
    }
    Ok(ExitCode::SUCCESS)
}
