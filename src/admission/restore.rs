//! Mutations on CREATE for an object that was restored from a backup or moved from another management cluster.

use super::set_annotation;
use crate::api::{kind::Kind, names, object::Pool};
use serde_json::Value;

/// Removes the owner references with one of `stale_uids`, for which the garbage collector would delete the object.
pub fn remove_stale_owner_references(object: &mut Value, stale_uids: &[String]) {
    let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) else { return };
    let Some(references) = metadata.get_mut("ownerReferences").and_then(Value::as_array_mut) else { return };
    let original_count = references.len();
    references.retain(|reference| !stale_uids.iter().any(|uid| reference["uid"] == **uid));
    if original_count > 0 && references.is_empty() {
        metadata.remove("ownerReferences");
    }
}

/// Sets `ekspool.dev/take-over-from` on a pool that is created with its own binding under a paused Cluster, as by
/// `clusterctl move`. Removes it from any other pool, so that a backup cannot replay an earlier takeover.
pub fn set_take_over_annotation(object: &mut Value, is_cluster_paused: bool) {
    let pool = Pool::from_json(Kind::Pool, object);
    let previous_owner = match pool.binding() {
        Some(binding) if is_cluster_paused => binding.management_cluster.as_deref(),
        _ => None,
    };
    set_annotation(object, names::TAKE_OVER_FROM, previous_owner);
}
