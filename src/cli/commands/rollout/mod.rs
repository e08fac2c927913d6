//! The subcommands of `ekspool rollout`.

mod approve;
mod history;

use crate::{
    api::{names, object::Pool, replacement::ReplacementPhase},
    cli::pool_request::{PoolRequest, PoolRequestArgs, format_watch_hint},
    model::pool_state::find_replacement_record,
};
use anyhow::{bail, ensure};
use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Approve the pending rollouts of a RolloutSequence's stage
    ///
    /// The approval covers each pool's current target. A pool whose target changes afterwards needs another one.
    Approve(approve::Args),
    /// List a pool's last 10 rollouts and replacements, with their times, changes, results and editors
    History(history::Args),
    /// Replace a pool's node group without a change to its spec
    ///
    /// It works under any spec.rollout.replacementPolicy, and is rejected while a replacement is in progress.
    Restart(PoolRequestArgs),
    /// End the soak of a replacement, and delete the old node group
    ///
    /// It is rejected unless the replacement is in phase Soaking. The replacement cannot be rolled back afterwards.
    Promote(PoolRequestArgs),
}

pub async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Approve(args) => approve::run(args).await,
        Command::History(args) => history::run(args).await,
        Command::Restart(args) => args.annotate_pools(names::RESTART, build_restart_request).await,
        Command::Promote(args) => args.annotate_pools(names::PROMOTE, build_promote_request).await,
    }
}

fn build_restart_request(pool: &Pool) -> anyhow::Result<PoolRequest> {
    let key = &pool.key;
    ensure!(!pool.meta.is_deleting(), "pool {key} cannot be restarted: it is being deleted");
    if let Some(record) = find_replacement_record(pool) {
        bail!("pool {key} cannot be restarted: a replacement is in progress, in phase {}", record.phase);
    }
    let (Some(binding), true) = (pool.binding(), pool.status.ready) else {
        bail!("pool {key} cannot be restarted: it has no node group in service");
    };
    let summary =
        format!("replacement of node group {} with {} requested", binding.active_name(), binding.standby_name());
    Ok(PoolRequest::with_timestamp(summary, vec![format_watch_hint(pool)]))
}

/// The operator records the annotation's value when the soak begins, so it would ignore an earlier request.
fn build_promote_request(pool: &Pool) -> anyhow::Result<PoolRequest> {
    let key = &pool.key;
    ensure!(!pool.meta.is_deleting(), "pool {key} cannot be promoted: it is being deleted");
    let (Some(binding), Some(record)) = (pool.binding(), find_replacement_record(pool)) else {
        bail!("pool {key} cannot be promoted: no replacement is in progress, and promotion requires phase Soaking");
    };
    ensure!(
        record.phase == ReplacementPhase::Soaking,
        "pool {key} cannot be promoted: its replacement is in phase {}, and promotion requires phase Soaking",
        record.phase
    );
    let summary = format!(
        "promotion of node group {} requested; {} will be deleted",
        binding.standby_name(),
        binding.active_name()
    );
    let mut details = Vec::new();
    if record.is_paused {
        details.push("The replacement is paused. The promotion takes effect when it resumes.".to_owned());
    }
    details.push(format_watch_hint(pool));
    Ok(PoolRequest::with_timestamp(summary, details))
}
