//! `ekspool takeover`. It sets an annotation, and the operator then rewrites the ownership tags once.

use crate::{
    api::{diagnostic::Reason, names, object::Pool, status::ConditionType},
    cli::pool_request::{PoolRequest, PoolRequestArgs, format_watch_hint},
};
use anyhow::{bail, ensure};
use std::process::ExitCode;

pub async fn run(args: PoolRequestArgs) -> anyhow::Result<ExitCode> {
    args.annotate_pools(names::TAKE_OVER_FROM, build_takeover_request).await
}

fn build_takeover_request(pool: &Pool) -> anyhow::Result<PoolRequest> {
    let previous_owner = get_foreign_owner(pool)?;
    let tag = names::MANAGEMENT_CLUSTER_TAG;
    Ok(PoolRequest {
        annotation_value: previous_owner.to_owned(),
        summary: format!("takeover from management cluster {previous_owner} requested"),
        details: vec![
            format!("The operator will rewrite the tag {tag} and then reconcile this pool's spec."),
            format!("The previous owner, if it still exists, will be Stalled with {}.", Reason::NodegroupNotOwned),
            format_watch_hint(pool),
        ],
    })
}

/// The UID of the other management cluster that owns the pool's node group.
fn get_foreign_owner(pool: &Pool) -> anyhow::Result<&str> {
    let key = &pool.key;
    ensure!(!pool.meta.is_deleting(), "pool {key} is being deleted, so it cannot take over a node group");
    if let Some(owner) = &pool.status.foreign_management_cluster {
        return Ok(owner);
    }
    let detail = match pool.status.find_true_condition(ConditionType::Stalled) {
        Some(stalled) => format!(
            "The pool is Stalled for another cause, {}: {}",
            stalled.reason.as_deref().unwrap_or_default(),
            stalled.message.as_deref().unwrap_or_default()
        ),
        None => format!("If the pool was just restored, wait until it is Stalled with {}", Reason::NodegroupNotOwned),
    };
    bail!(
        "pool {key} has nothing to take over: status.foreignManagementCluster is not set, so no other management \
         cluster is known to own its node group. {detail}"
    )
}
