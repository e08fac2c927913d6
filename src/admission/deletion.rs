//! Admission of a pool's deletion: `spec.deletionProtection`, and the warning with the node count.

use crate::{
    api::{
        diagnostic::{Diagnostic, Reason},
        object::Pool,
    },
    util::text::format_count,
    validation::impact::SpecField,
};

/// What the webhook reads from the API server for a DELETE request.
#[derive(Clone, Copy, Debug, Default)]
pub struct DeletionContext {
    pub is_namespace_terminating: bool,
    /// The pool has an owner reference, and that owner is terminating or absent.
    pub is_owner_terminating: bool,
}

pub fn validate_deletion(pool: &Pool, context: &DeletionContext) -> Vec<Diagnostic> {
    if !pool.meta.is_claimed() || pool.meta.is_moving() || pool.meta.is_deleting() {
        return Vec::new();
    }
    if pool.spec.deletion_protection == Some(true) {
        // A rejection would block the namespace controller or the garbage collector. The node group is retained
        // instead.
        if context.is_namespace_terminating || context.is_owner_terminating {
            return Vec::new();
        }
        let message = format!("is true, so pool {} cannot be deleted: set it to false first", pool.key);
        return Reason::DeletionProtected.with_message(message).with_field(SpecField::DeletionProtection).into();
    }
    let node_count = pool.status.replicas.unwrap_or_default();
    if node_count == 0 || is_nodegroup_kept(pool, context) {
        return Vec::new();
    }
    let message = format!(
        "deleting pool {} terminates {}; to keep the nodes of a pool, set spec.deletionPolicy: Retain before you \
         delete it",
        pool.key,
        format_count(node_count, "node")
    );
    Reason::TerminatesNodes.with_message(message).into()
}

/// Whether the controller is certain to release the pool without deleting its node group.
fn is_nodegroup_kept(pool: &Pool, context: &DeletionContext) -> bool {
    let is_copy = pool.binding().is_some() && !pool.is_original();
    pool.spec.is_retained()
        || is_copy
        || pool.status.foreign_management_cluster.is_some()
        || (pool.spec.is_standalone() && context.is_namespace_terminating)
}
