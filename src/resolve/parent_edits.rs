//! Detects edits of a pool's MachinePool, control plane, EKSConfig or Secrets that the operator has not reconciled yet.
//! Such edits do not increment the pool's generation.

use super::{AccessSettings, Resolution, parents::Parents, resolve_pool};
use crate::{
    api::{
        kind::Kind,
        object::{EksConfig, Pool},
    },
    k8s::client::ObjectReader,
};

pub async fn has_unobserved_parent_edit(pool: &Pool, objects: &impl ObjectReader) -> kube::Result<bool> {
    let Some(observed_digest) = &pool.status.observed_parents else { return Ok(false) };
    let parents = Parents::resolve_for_pool(pool, objects).await?;
    // The operator writes the bootstrap Secret before the EKSConfig's status, so the status must be read first.
    if let Ok(owner) = parents.require_owner()
        && let Some(config_name) = &owner.eksconfig_name
        && let Some(config) = objects.get::<EksConfig>(&pool.key.sibling(Kind::EksConfig, config_name)).await?
        && config.meta.is_paused_for_capa()
        && config.status.observed_generation < Some(config.meta.generation)
    {
        return Ok(true);
    }
    let resolution = resolve_pool(pool, &parents, objects, &AccessSettings::default()).await?;
    let Resolution::Resolved(resolved) = resolution else { return Ok(false) };
    Ok(resolved.desired().is_some_and(|desired| desired.parents_digest != *observed_digest))
}
