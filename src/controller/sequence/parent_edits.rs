//! Finds the pools of earlier stages whose MachinePool, control plane, EKSConfig or Secret has an unreconciled edit.
//!
//! Such an edit does not change the pool's generation. The pool may be behind in the queue, or in a shard that is down.

use crate::{
    api::{kind::Kind, object::Pool},
    controller::context::Context,
    model::sequence::StageId,
    resolve::has_unobserved_parent_edit,
};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use std::{sync::Arc, time::Duration};

/// The parents of another shard's pool are read from the API server.
const MAX_CONCURRENT_CHECKS: usize = 16;
const RECHECK_INTERVAL: Duration = Duration::from_secs(5);

/// Makes `pool`'s gate account for every edit that was made before its settle period ended. One check of a stage serves
/// all pools whose settle period ended before it.
pub async fn check_earlier_stages(context: &Context, pool: &Pool) -> kube::Result<()> {
    let now = Timestamp::now();
    let settled_at = (pool.status.pending.as_ref())
        .and_then(|pending| pending.since.checked_add(context.config.policy.settle).ok())
        .map_or(now, |settled_at| settled_at.min(now));
    let list_unchecked_stages = || {
        let store = &context.cache.sequences;
        store.read(|index| index.list_unchecked_stages(&index.find_stages(&pool.key, &pool.meta.labels), settled_at))
    };
    if list_unchecked_stages().is_empty() {
        return Ok(());
    }
    let _lock = context.sequences.parent_check_lock.lock().await;
    for id in list_unchecked_stages() {
        check_stage(context, &id).await?;
    }
    Ok(())
}

/// An edit that is reverted, or that has no effect, never changes its pool's status.
pub(super) async fn recheck_unobserved_edits(context: &Context) {
    loop {
        tokio::time::sleep(RECHECK_INTERVAL).await;
        for id in context.cache.sequences.read(|index| index.list_stages_with_unobserved_edits()) {
            let _lock = context.sequences.parent_check_lock.lock().await;
            if let Err(error) = check_stage(context, &id).await {
                tracing::warn!(sequence = id.sequence, %error, "cannot read the parents of a stage's pools");
            }
        }
    }
}

async fn check_stage(context: &Context, id: &StageId) -> kube::Result<()> {
    let checked_at = Timestamp::now();
    let pools: Vec<_> = context.cache.sequences.read(|index| {
        index.list_stage_pools(id).filter(|entry| has_parents(&entry.pool)).map(|entry| entry.pool.clone()).collect()
    });
    let checks: Vec<_> = pools.into_iter().map(|pool| keep_if_edited(context, id, pool).boxed()).collect();
    let results: Vec<_> = stream::iter(checks).buffer_unordered(MAX_CONCURRENT_CHECKS).try_collect().await?;
    let edited_pools: Vec<_> = results.into_iter().flatten().collect();
    context.cache.sequences.edit(|index| index.record_parent_check(id, checked_at, &edited_pools));
    Ok(())
}

fn has_parents(pool: &Pool) -> bool {
    let template = pool.spec.aws_launch_template.as_ref();
    !pool.spec.is_standalone() || template.is_some_and(|template| template.user_data_secret().is_some())
}

async fn keep_if_edited(context: &Context, id: &StageId, pool: Arc<Pool>) -> kube::Result<Option<Arc<Pool>>> {
    let objects = context.cache.reader_for(&Kind::RolloutSequence.key("", &id.sequence));
    match has_unobserved_parent_edit(&pool, &objects).await {
        Ok(is_edited) => Ok(is_edited.then_some(pool)),
        // A shard may be limited to the Secrets of its own namespace. The pool's own shard then reports the edit.
        Err(kube::Error::Api(status)) if status.code == 403 => Ok(None),
        Err(error) => Err(error),
    }
}
