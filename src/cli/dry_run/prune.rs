//! Finds the pools that `kubectl apply --prune`, or a GitOps tool's pruning, would delete.

use super::{
    Overlay,
    merge::{ApplyMethod, was_applied_from_manifest},
    overlay::ALL_NAMESPACES,
};
use crate::api::{
    kind::{Kind, ObjectKey},
    names,
    object::{Meta, Pool},
};
use anyhow::Context;
use kube::core::Selector;
use serde_json::Value;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

/// Cluster API applies the objects with this label from a ClusterClass, so they are in no manifest.
const TOPOLOGY_LABEL: &str = "topology.cluster.x-k8s.io/owned";

/// The live objects that are deleted unless the manifests contain them.
pub struct PruneScope {
    /// The namespaces to prune, in addition to those of the overlay's edits.
    pub extra_namespaces: BTreeSet<String>,
    pub has_all_namespaces: bool,
    pub selector: Selector,
}

pub struct PrunedPool {
    pub pool: Arc<Pool>,
    /// The pruned MachinePool or Cluster that deletes the pool, if the pool is not pruned itself.
    pub owner: Option<ObjectKey>,
}

pub async fn find_pruned_pools(
    overlay: &Overlay,
    scope: &PruneScope,
    method: ApplyMethod,
) -> anyhow::Result<BTreeMap<ObjectKey, PrunedPool>> {
    let mut pruned_pools = BTreeMap::new();
    let namespaces: BTreeSet<_> = match scope.has_all_namespaces {
        true => [ALL_NAMESPACES].into(),
        false => {
            overlay.edits.keys().map(|key| &key.namespace).chain(&scope.extra_namespaces).map(String::as_str).collect()
        }
    };
    for namespace in namespaces {
        let mut pruned_keys = BTreeSet::new();
        for kind in [Kind::Pool, Kind::MachinePool, Kind::Cluster] {
            let to_pruned_key = |object: Value| {
                let meta = Meta::from_json(&object);
                let key = kind.key(&meta.namespace, &meta.name);
                // `kubectl replace` and Helm 3 leave no record of an apply.
                let is_from_manifest = method == ApplyMethod::Replace || was_applied_from_manifest(&object);
                let is_prunable = is_from_manifest && meta.label(TOPOLOGY_LABEL).is_none();
                (is_prunable && !overlay.edits.contains_key(&key)).then_some(key)
            };
            let keys = overlay.client.list_selected(kind, namespace, &scope.selector, to_pruned_key).await;
            pruned_keys.extend(keys.with_context(|| format!("cannot list the {kind} objects for --prune"))?);
        }
        if pruned_keys.is_empty() {
            continue;
        }
        let live_pools = overlay.list_live_pools(namespace).await.context("cannot list pools")?;
        for pool in live_pools.iter().filter(|pool| !pool.meta.is_deleting()) {
            let pruned_key = list_deletion_causes(pool).find(|key| pruned_keys.contains(key));
            if let Some(key) = pruned_key {
                let owner = (key != pool.key).then_some(key);
                pruned_pools.insert(pool.key.clone(), PrunedPool { pool: pool.clone(), owner });
            }
        }
    }
    Ok(pruned_pools)
}

/// The objects whose deletion deletes `pool`, starting with the pool itself.
fn list_deletion_causes(pool: &Pool) -> impl Iterator<Item = ObjectKey> {
    let bound_cluster = pool.binding().and_then(|binding| binding.location.capi_cluster.as_deref());
    let cluster_name = bound_cluster.or(pool.meta.label(names::CLUSTER_LABEL));
    let machine_pool = pool.meta.find_owner(Kind::MachinePool);
    // A Cluster deletes a pool only through its MachinePool.
    let cluster = machine_pool.as_ref().and(cluster_name).map(|name| pool.key.sibling(Kind::Cluster, name));
    [Some(pool.key.clone()), machine_pool, cluster].into_iter().flatten()
}
