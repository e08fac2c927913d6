//! `ekspool run`.

use crate::{
    cli::connection::ConnectionArgs,
    operator::{self, config::OperatorConfig, logging::init_logging},
};
use std::process::ExitCode;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    connection: ConnectionArgs,
    #[command(flatten)]
    config: OperatorConfig,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    init_logging(args.config.log_format);
    operator::run_operator(args.config, args.connection.load_config().await?).await?;
    Ok(ExitCode::SUCCESS)
}
