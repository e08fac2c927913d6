//! `ekspool retry`.

use crate::{
    api::{
        names,
        object::Pool,
        retry::format_retry_request,
        status::{ConditionType, UpdateState},
    },
    cli::pool_request::{PoolRequest, PoolRequestArgs},
    model::{nodegroup::NodegroupState, pool_state::find_replacement_failure},
};
use anyhow::{Context, ensure};
use jiff::Timestamp;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    /// Ignore PodDisruptionBudgets in the next attempt of the failed rollout, and in no later one
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    pools: PoolRequestArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let build_request = |pool: &Pool| {
        let summary = if args.force { describe_forced_retry(pool)? } else { describe_retry(pool) };
        let annotation_value = format_retry_request(Timestamp::now(), args.force);
        Ok(PoolRequest { annotation_value, summary, details: Vec::new() })
    };
    args.pools.annotate_pools(names::RETRY, build_request).await
}

/// Fails unless a rollout has failed, so that the request cannot apply to another one than the user has seen.
fn describe_forced_retry(pool: &Pool) -> anyhow::Result<String> {
    let key = &pool.key;
    ensure!(
        pool.status.replacement.is_none(),
        "--force does not apply to the replacement or drain of pool {key}: set spec.rollout.force instead"
    );
    let rollout = pool.status.update.as_deref().filter(|rollout| rollout.closed.is_none());
    // While a later attempt runs, the request applies to the one after it.
    let failed = rollout.filter(|rollout| rollout.state == UpdateState::Failed || rollout.attempts > 1);
    let failed = failed.with_context(|| format!("--force requires a failed rollout, and pool {key} has none"))?;
    Ok(format!("the next attempt of the rollout to {} will ignore PodDisruptionBudgets", failed.target))
}

fn describe_retry(pool: &Pool) -> String {
    if pool.meta.is_deleting() {
        return "the pool is being deleted; a failed deletion is retried automatically".into();
    }
    if let Some(nodegroup) = &pool.status.nodegroup
        && let Ok(state @ (NodegroupState::CreateFailed | NodegroupState::DeleteFailed)) = nodegroup.state.parse()
    {
        return format!(
            "node group {} is in state {state}: it will be deleted, with any remaining nodes, and created again",
            nodegroup.name
        );
    }
    if pool.status.find_true_condition(ConditionType::UpToDate).is_some() {
        return "nothing has failed".into();
    }
    if find_replacement_failure(pool).is_some() {
        return "the failed replacement will be retried".into();
    }
    "any failed update will be retried".into()
}
