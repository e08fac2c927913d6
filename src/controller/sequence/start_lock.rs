//! Keeps several shards within a stage's `maxConcurrent`.
//!
//! Before a pool's rollout is recorded, the pool and its resource version are written to the sequence's
//! `status.lastStart`. The next pool waits until its watch shows a later version of that pool, and so counts that rollout.

use super::status::patch_status;
use crate::{
    api::{
        kind::Kind,
        object::{Pool, RolloutSequence},
        sequence::StartRecord,
    },
    controller::context::Context,
    k8s::client::ObjectReader,
    model::sequence::{SequenceIndex, StageId},
};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use std::time::Duration;

/// Releases the lock of a shard that crashed before it recorded the rollout.
const LOCK_LIFETIME: SignedDuration = SignedDuration::from_secs(30);
/// The caller holds up this shard's other rollouts while it waits.
const MAX_WAIT: Duration = Duration::from_secs(2);

/// Returns false if `pool` may not start now. Otherwise the caller's next write of `pool` must record the rollout.
pub async fn acquire_start_locks(context: &Context, pool: &Pool) -> kube::Result<bool> {
    let has_other_shards = context.cache.is_sharded() || !context.overlap.list_overlapping().is_empty();
    if !has_other_shards || pool.is_changing_nodes() {
        return Ok(true);
    }
    let limited_stages = context.cache.sequences.read(|index| {
        let mut stages = index.find_stages(&pool.key, &pool.meta.labels);
        stages.retain(|id| index.count_free_slots(id).is_some());
        stages
    });
    for id in &limited_stages {
        if !tokio::time::timeout(MAX_WAIT, acquire_lock(context, id, pool)).await.unwrap_or(Ok(false))? {
            return Ok(false);
        }
    }
    Ok(true)
}

async fn acquire_lock(context: &Context, id: &StageId, pool: &Pool) -> kube::Result<bool> {
    let (store, key) = (&context.cache.sequences, Kind::RolloutSequence.key("", &id.sequence));
    loop {
        let Some(sequence) = context.client.get::<RolloutSequence>(&key).await? else { return Ok(true) };
        let mut changes = store.subscribe();
        let holder = sequence.status.last_start.as_ref();
        while store.read(|index| holder.is_some_and(|holder| is_held_against(index, holder, pool))) {
            changes.changed().await.ok();
        }
        if !store.read(|index| !index.is_loading() && index.has_free_slot(id, &pool.key)) {
            return Ok(false);
        }
        let record = StartRecord {
            namespace: pool.key.namespace.clone(),
            name: pool.key.name.clone(),
            resource_version: pool.meta.resource_version.clone(),
            acquired_at: Timestamp::now(),
        };
        match patch_status(context, &sequence, json!({"lastStart": record})).await {
            Err(kube::Error::Api(status)) if status.is_conflict() => {}
            result => return result.map(|()| true),
        }
    }
}

fn is_held_against(index: &SequenceIndex, holder: &StartRecord, pool: &Pool) -> bool {
    let key = Kind::Pool.key(&holder.namespace, &holder.name);
    let parse_version = |version: &str| version.parse::<u64>().ok();
    let is_unwritten = index.find_pool(&key).is_some_and(|entry| {
        parse_version(&entry.pool.meta.resource_version) <= parse_version(&holder.resource_version)
    });
    key != pool.key && is_unwritten && Timestamp::now().duration_since(holder.acquired_at) < LOCK_LIFETIME
}
