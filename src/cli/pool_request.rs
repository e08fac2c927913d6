//! The common part of the commands that send a request to the operator by annotating pools.

use super::{connection::NamespaceArgs, output::LineBuffer};
use crate::api::object::Pool;
use jiff::Timestamp;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct PoolRequestArgs {
    /// Names of the pools
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,
    #[command(flatten)]
    namespace_args: NamespaceArgs,
}

pub struct PoolRequest {
    pub annotation_value: String,
    /// Printed after the pool's name.
    pub summary: String,
    /// Printed below the summary, one on each line.
    pub details: Vec<String>,
}

impl PoolRequest {
    /// A request whose annotation value is the current time.
    pub fn with_timestamp(summary: String, details: Vec<String>) -> Self {
        Self { annotation_value: Timestamp::now().to_string(), summary, details }
    }
}

impl PoolRequestArgs {
    /// Builds all requests first, so that one mistyped name or rejected pool modifies none of the pools.
    pub async fn annotate_pools(
        &self,
        annotation: &str,
        build_request: impl Fn(&Pool) -> anyhow::Result<PoolRequest>,
    ) -> anyhow::Result<ExitCode> {
        let session = self.namespace_args.connect().await?;
        let mut requests = Vec::new();
        for name in &self.names {
            let pool = session.get_managed_pool(name).await?;
            requests.push((pool.key.clone(), build_request(&pool)?));
        }
        for (key, request) in requests {
            session.annotate_pool(&key, annotation, &request.annotation_value).await?;
            let mut lines = LineBuffer::default();
            lines.push_line(format_args!("{key}: {}", request.summary));
            for detail in &request.details {
                lines.push_line(format_args!("  {detail}"));
            }
            lines.print()?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

pub fn format_watch_hint(pool: &Pool) -> String {
    format!("To wait: ekspool status {} -n {} --watch", pool.key.name, pool.key.namespace)
}
