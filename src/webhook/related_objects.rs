//! The uncached reads that admission needs. During a restore or a move, the cache lags behind the objects that matter.

use crate::{
    admission::deletion::DeletionContext,
    api::{
        kind::Kind,
        object::{Meta, OwnerReference, Pool},
        parents::Cluster,
    },
    k8s::client::{ApiClient, ObjectReader},
};
use anyhow::Context as _;

/// The owner kinds that the operator's RBAC lets it read. References to other kinds are left as they are.
const OWNER_KINDS: [Kind; 3] = [Kind::MachinePool, Kind::Machine, Kind::Cluster];

/// Returns each owner reference in `meta` with its owner's metadata, which is `None` if no object has that UID.
async fn read_owners<'a>(
    client: &ApiClient,
    namespace: &str,
    meta: &'a Meta,
) -> anyhow::Result<Vec<(&'a OwnerReference, Option<Meta>)>> {
    let mut owners = Vec::new();
    for reference in &meta.owner_references {
        let Some(kind) = OWNER_KINDS.into_iter().find(|kind| reference.is_kind(*kind)) else { continue };
        let key = kind.key(namespace, &reference.name);
        let owner = client.read_metadata(&key).await.with_context(|| format!("cannot read owner {kind} {key}"))?;
        owners.push((reference, owner.filter(|owner| owner.uid == reference.uid)));
    }
    Ok(owners)
}

pub async fn find_stale_owner_uids(client: &ApiClient, namespace: &str, meta: &Meta) -> anyhow::Result<Vec<String>> {
    let owners = read_owners(client, namespace, meta).await?;
    Ok(owners.into_iter().filter(|(_, owner)| owner.is_none()).map(|(reference, _)| reference.uid.clone()).collect())
}

/// Whether the binding of `pool` names a Cluster that exists and is paused.
pub async fn is_bound_cluster_paused(client: &ApiClient, pool: &Pool) -> anyhow::Result<bool> {
    let Some(name) = pool.binding().and_then(|binding| binding.location.capi_cluster.as_ref()) else {
        return Ok(false);
    };
    let key = pool.key.sibling(Kind::Cluster, name);
    let cluster = client.get::<Cluster>(&key).await.with_context(|| format!("cannot read Cluster {key}"))?;
    Ok(cluster.is_some_and(|cluster| cluster.paused))
}

pub async fn read_deletion_context(client: &ApiClient, pool: &Pool) -> anyhow::Result<DeletionContext> {
    let namespace_name = &pool.key.namespace;
    let namespace = client
        .read_metadata(&Kind::Namespace.key("", namespace_name))
        .await
        .with_context(|| format!("cannot read namespace {namespace_name}"))?;
    let owners = read_owners(client, namespace_name, &pool.meta).await?;
    Ok(DeletionContext {
        is_namespace_terminating: namespace.as_ref().is_none_or(Meta::is_deleting),
        is_owner_terminating: owners.iter().any(|(_, owner)| owner.as_ref().is_none_or(Meta::is_deleting)),
    })
}
