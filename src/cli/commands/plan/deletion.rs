//! The plan of a pool that `--prune` deletes.

use super::pool_plan::{Action, PlannedChange, PoolPlan};
use crate::{
    admission::deletion::{DeletionContext, validate_deletion},
    api::{
        diagnostic::{Diagnostic, Reason},
        kind::ObjectKey,
        object::Pool,
    },
    cli::dry_run::PrunedPool,
    model::{desired::ReleaseCause, mutation::FieldChange},
};

/// `adopter` is a new pool in the manifests that adopts the pruned pool's node group.
pub fn plan_deletion(PrunedPool { pool, owner }: &PrunedPool, adopter: Option<&ObjectKey>) -> PoolPlan {
    let mut plan = PoolPlan::new(&pool.key, Action::Delete);
    plan.pruned_object = Some(format_object(owner.as_ref().unwrap_or(&pool.key)));
    let context = DeletionContext { is_owner_terminating: owner.is_some(), ..DeletionContext::default() };
    if let Some(rejection) = validate_deletion(pool, &context).into_iter().find(Diagnostic::is_error) {
        plan.reject(rejection);
        return plan;
    }
    if pool.meta.is_claimed() && pool.meta.is_paused() {
        plan.diagnostics.push(Reason::Paused.with_message("the deletion waits until the pause ends"));
    }
    if let Some(cause) = find_release_cause(pool, adopter) {
        plan.action = Action::Release;
        plan.release_cause = Some(cause);
        return plan;
    }
    plan.node_count = pool.status.replicas.unwrap_or_default();
    if let Some(binding) = pool.binding()
        && let Some(nodegroup) = &pool.status.nodegroup
    {
        let name = format!("{}/{}", binding.location.cluster, nodegroup.name);
        plan.changes.push(PlannedChange::in_place(FieldChange::new("nodegroup", name, ())));
    }
    if !pool.meta.is_claimed() {
        plan.diagnostics.push(Reason::PoolRunByCapa.with_message("CAPA manages this pool, and deletes its node group"));
    }
    plan
}

fn format_object(key: &ObjectKey) -> String {
    format!("{} {}", key.kind, key.name)
}

/// Why the operator keeps the node group.
fn find_release_cause(pool: &Pool, adopter: Option<&ObjectKey>) -> Option<String> {
    if !pool.meta.is_claimed() {
        return None;
    }
    if let Some(uid) = &pool.status.foreign_management_cluster {
        return Some(format!("management cluster {uid} owns it"));
    }
    let cause = if pool.spec.is_retained() {
        ReleaseCause::RetainPolicy
    } else if pool.spec.deletion_protection == Some(true) {
        ReleaseCause::DeletionProtection
    } else if pool.binding().is_some() && !pool.is_original() {
        ReleaseCause::Copy
    } else {
        ReleaseCause::WaitingAdopter(adopter?.to_string())
    };
    Some(cause.to_string())
}
