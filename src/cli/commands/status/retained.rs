//! The retained node groups in `ekspool status`. This is its only use of AWS.

use super::{selection::SelectionArgs, table::render_retained_table};
use crate::{
    api::object::Pool,
    cli::{
        aws_session::AwsArgs,
        connection::KubeSession,
        output::{self, Format},
        retained::{RetainedReport, RetainedSearch},
    },
};
use std::{process::ExitCode, time::Duration};

/// The pool table does not wait longer than this for AWS, which may be unreachable.
const IMPLICIT_SEARCH_TIMEOUT: Duration = Duration::from_secs(5);
/// EKS lists 100 node groups per call, so above this the search takes longer than the table.
const MAX_POOLS_FOR_IMPLICIT_SEARCH: usize = 1000;

pub struct RetainedQuery<'a> {
    pub session: &'a KubeSession,
    pub selection: &'a SelectionArgs,
    pub aws: &'a AwsArgs,
    pub pools: &'a [Pool],
}

impl RetainedQuery<'_> {
    /// `ekspool status --retained`.
    pub async fn print_all(&self, format: Option<Format>) -> anyhow::Result<ExitCode> {
        let RetainedReport { nodegroups, errors } = self.search().await?;
        match format {
            Some(format) => output::print_serialized(format, &nodegroups)?,
            None if !nodegroups.is_empty() => output::print(&render_retained_table(&nodegroups))?,
            None if errors.is_empty() => output::print_to_stderr("No retained node groups found."),
            None => {}
        }
        errors.iter().for_each(|error| output::print_error(format_args!("cannot search {error}")));
        Ok(if errors.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    /// Follows the pool table. A failed search is not an error, because a user needs no AWS credentials.
    pub async fn print_below_pools(&self) -> anyhow::Result<()> {
        const HINT: &str = "`ekspool status --retained` lists them";
        if self.pools.len() > MAX_POOLS_FOR_IMPLICIT_SEARCH {
            output::print_to_stderr(format_args!("Retained node groups were not checked for this many pools: {HINT}."));
            return Ok(());
        }
        let result = tokio::time::timeout(IMPLICIT_SEARCH_TIMEOUT, self.search()).await;
        let report = result.ok().and_then(Result::ok);
        if let Some(report) = report.as_ref().filter(|report| !report.nodegroups.is_empty()) {
            let separator = if self.pools.is_empty() { "" } else { "\n" };
            output::print(&format!("{separator}{}", render_retained_table(&report.nodegroups)))?;
        }
        if report.is_none_or(|report| !report.errors.is_empty()) {
            output::print_to_stderr(format_args!(
                "AWS could not be searched for retained node groups: {HINT}, and --no-retained skips the search."
            ));
        }
        Ok(())
    }

    async fn search(&self) -> anyhow::Result<RetainedReport> {
        let search = RetainedSearch {
            client: &self.session.client,
            aws: &self.aws.open_session().await,
            pools: self.pools,
            namespace: self.selection.get_namespace(self.session),
            cluster: self.selection.cluster.as_deref(),
        };
        search.run().await
    }
}
