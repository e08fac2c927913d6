//! The pools that wait for a stage: each is enqueued when its gate opens, and its message is kept up to date.

use super::ticker::Ticker;
use crate::{
    api::{
        diagnostic::Diagnostic,
        kind::ObjectKey,
        object::{Meta, Pool},
        pool::PoolSpec,
        status::PoolStatus,
    },
    controller::context::Context,
    k8s::patcher::ObjectPatcher,
    model::sequence::{MemberState, RolloutRequest, SequenceIndex, StageId},
    runtime::{QueuePriority, Trigger},
};
use jiff::Timestamp;
use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

const MIN_GATE_INTERVAL: Duration = Duration::from_millis(100);
/// A cause of a wait that lasts less than this is not written to the waiting pools.
const MESSAGE_DELAY: Duration = Duration::from_secs(1);

fn get_wait_message(pool: &Pool) -> Option<&str> {
    pool.status.sequence.as_ref()?.wait.as_deref()
}

fn is_waiting(pool: &Pool) -> bool {
    get_wait_message(pool).is_some() && !pool.is_changing_nodes()
}

/// Omits the pools that an overlapping installation manages.
fn list_waiting_pools(context: &Context) -> Vec<Arc<Pool>> {
    let mut pools = context.cache.list_pools(is_waiting);
    pools.retain(|pool| !context.overlap.is_excluded(&pool.meta));
    pools
}

/// What `pool`'s next reconcile would report, if it would still wait.
fn find_wait(index: &SequenceIndex, pool: &Pool, stages: &[StageId]) -> Option<Diagnostic> {
    let request = RolloutRequest::from_status(pool)?;
    Some(index.find_wait(&pool.key, stages, &request, Timestamp::now())?.to_diagnostic(&request.target))
}

fn notify_pool(context: &Context, key: &ObjectKey, priority: QueuePriority) {
    if context.sequences.notified_pools.lock().insert(key.clone()) || priority > QueuePriority::Resync {
        context.queues.enqueue(key, priority, Trigger::SequenceChanged);
    }
}

/// Call after each reconcile that has published a status, since the gate may have changed while it ran.
pub fn finish_reconcile(context: &Context, pool: &Pool) {
    if context.sequences.notified_pools.lock().remove(&pool.key) || is_waiting(pool) {
        context.cache.sequences.notify();
    }
}

pub(super) async fn enqueue_released_pools(context: &Context) {
    let mut ticker = Ticker::new(context, MIN_GATE_INTERVAL);
    let mut previously_released = HashSet::new();
    loop {
        ticker.wait_for_change().await;
        let mut pools = list_waiting_pools(context);
        pools.sort_by(|left, right| left.key.cmp(&right.key));
        let released = context.cache.sequences.read(|index| list_released_pools(index, &pools));
        let waiting_keys: HashSet<_> = pools.iter().map(|pool| &pool.key).collect();
        context.sequences.notified_pools.lock().retain(|key| waiting_keys.contains(key));
        for key in &released {
            // A pool that was notified of another change has a lower priority, which its release raises once.
            if !previously_released.contains(key) || !context.sequences.notified_pools.lock().contains(key) {
                notify_pool(context, key, QueuePriority::Progress);
            }
        }
        previously_released = released.into_iter().collect();
    }
}

/// The pools whose gate is open, but no more of a stage than may start: the others would read AWS and wait again.
fn list_released_pools(index: &SequenceIndex, pools: &[Arc<Pool>]) -> Vec<ObjectKey> {
    let mut released_counts: HashMap<StageId, usize> = HashMap::new();
    let mut released = Vec::new();
    for pool in pools {
        let stages = index.find_stages(&pool.key, &pool.meta.labels);
        let is_full = |id: &StageId| {
            index
                .count_free_slots(id)
                .is_some_and(|free_count| released_counts.get(id).copied().unwrap_or(0) >= free_count)
        };
        let has_slot = index.find_pool(&pool.key).is_some_and(|entry| entry.state == MemberState::Failed);
        if (has_slot || !stages.iter().any(is_full)) && find_wait(index, pool, &stages).is_none() {
            released.push(pool.key.clone());
            stages.into_iter().for_each(|id| *released_counts.entry(id).or_default() += 1);
        }
    }
    released
}

pub(super) async fn update_wait_messages(context: &Context) {
    let mut ticker = Ticker::new(context, MESSAGE_DELAY);
    loop {
        ticker.wait_for_change().await;
        let mut pools = list_waiting_pools(context);
        pools.retain(|pool| find_changed_wait(context, pool).is_some());
        if pools.is_empty() {
            continue;
        }
        tokio::time::sleep(MESSAGE_DELAY).await;
        for pool in pools {
            if let Err(error) = update_wait_message(context, &pool.key).await {
                tracing::debug!(pool = %pool.key, %error, "cannot update the message of a wait for a stage");
                ticker.request_retry();
            }
        }
    }
}

fn find_changed_wait(context: &Context, pool: &Pool) -> Option<Diagnostic> {
    let wait = context.cache.sequences.read(|index| {
        let stages = index.find_stages(&pool.key, &pool.meta.labels);
        if index.is_loading() { None } else { find_wait(index, pool, &stages) }
    })?;
    (is_waiting(pool) && get_wait_message(pool) != Some(wait.to_string().as_str())).then_some(wait)
}

/// Only a change of the reason needs a reconcile. A change of the message is patched, which costs no AWS call.
async fn update_wait_message(context: &Context, key: &ObjectKey) -> kube::Result<()> {
    let Some(mut patcher) = ObjectPatcher::<PoolSpec, PoolStatus>::from_cache(&context.cache, key) else {
        return Ok(());
    };
    let pool = patcher.object.clone();
    let Some(wait) = find_changed_wait(context, &pool) else { return Ok(()) };
    if pool.status.pending.as_ref().is_none_or(|pending| pending.reason != wait.reason.to_string()) {
        notify_pool(context, key, QueuePriority::Resync);
    } else if context.schema.is_intact(key.kind) && pool.meta.is_claimed() && !pool.meta.is_moving() {
        patcher.set_status(&replace_wait_message(&pool, &wait.to_string())).await?;
    }
    Ok(())
}

fn replace_wait_message(pool: &Pool, message: &str) -> PoolStatus {
    let mut status = pool.status.clone();
    let old_message = status.sequence.as_mut().and_then(|membership| membership.wait.replace(message.to_owned()));
    if let Some(old_message) = old_message {
        for text in status.conditions.iter_mut().filter_map(|condition| condition.message.as_mut()) {
            *text = text.replace(&old_message, message);
        }
    }
    status
}

/// Whether the only change is the one that [`update_wait_message`] makes, which needs no reconcile.
pub fn is_wait_message_change(old: &Pool, new: &Pool) -> bool {
    let (Some(old_message), Some(new_message)) = (get_wait_message(old), get_wait_message(new)) else { return false };
    old_message != new_message
        && new.status == replace_wait_message(old, new_message)
        && new.binding == old.binding
        && new.meta == Meta { resource_version: new.meta.resource_version.clone(), ..old.meta.clone() }
}
