//! Maps changes of the cache to reconcile requests.

use super::{context::Context, owner, sequence};
use crate::{
    api::{
        diagnostic::Reason,
        kind::{Kind, ObjectKey},
        object::Pool,
        parents::MachineOwner,
        view::View,
    },
    k8s::cache::CacheEvent,
    runtime::{QueuePriority, Trigger},
};
use std::sync::Arc;
use tokio::sync::mpsc;

/// Runs for the lifetime of the cache. While this process is not the leader, the work queues drop the requests.
pub async fn handle_cache_events(context: Arc<Context>, mut events: mpsc::UnboundedReceiver<CacheEvent>) {
    while let Some(event) = events.recv().await {
        match event {
            CacheEvent::Applied { key, old, new } => handle_applied(&context, &key, old.as_ref(), &new),
            CacheEvent::Deleted { key, old } => handle_deleted(&context, &key, &old),
            CacheEvent::SecretChanged(key) => enqueue_readers(&context, &key, QueuePriority::Edit),
            CacheEvent::SecretInvalidated(key) => enqueue_readers(&context, &key, QueuePriority::Resync),
            CacheEvent::CrdRestored => {
                context.queues.pools.enqueue_all(Trigger::CrdRestored);
                context.queues.eks_configs.enqueue_all(Trigger::CrdRestored);
            }
        }
    }
}

fn handle_applied(context: &Context, key: &ObjectKey, old: Option<&View>, new: &View) {
    if let (Some(View::MachineOwner(old)), View::MachineOwner(new)) = (old, new)
        && is_result_of_notification(old, new)
    {
        return;
    }
    if let (Some(View::Pool(old)), View::Pool(new)) = (old, new)
        && sequence::is_wait_message_change(old, new)
    {
        return;
    }
    if let (Some(View::Pool(old)), View::Pool(new)) = (old, new)
        && !new.is_changing_nodes()
    {
        enqueue_pools_waiting_for_rollout(context, old);
    }
    if let Some(queue) = context.queues.get(key.kind) {
        // Only a spec change escalates: the reconciles that create a pool also change it, and must stay behind edits.
        let metas = old.and_then(View::meta).zip(new.meta());
        if metas.is_some_and(|(old, new)| old.generation < new.generation) {
            queue.escalate(key);
        }
        if let Some(priority) = get_change_priority(new) {
            queue.enqueue(key, priority, Trigger::ObjectChanged);
        }
    }
    let is_edit = old.is_some() && key.kind != Kind::Pool;
    enqueue_readers(context, key, if is_edit { QueuePriority::Edit } else { QueuePriority::Progress });
}

/// Whether the only changes are ekspool's notification and the pool state that Cluster API copies in response.
fn is_result_of_notification(old: &MachineOwner, new: &MachineOwner) -> bool {
    *new == MachineOwner { pool_state: new.pool_state.clone(), was_notified: new.was_notified, ..old.clone() }
}

/// The priority at which a changed object is reconciled, or `None` if it needs no reconcile.
fn get_change_priority(view: &View) -> Option<QueuePriority> {
    match view {
        // A batch of new pools must not delay edits of existing ones.
        View::Pool(pool) if pool.binding().is_none() => Some(QueuePriority::Progress),
        View::Pool(_) | View::EksConfig(_) => Some(QueuePriority::Edit),
        View::Cluster(cluster) => cluster.is_deleting.then_some(QueuePriority::Progress),
        View::MachineOwner(_)
        | View::ControlPlane(_)
        | View::Identity(_)
        | View::Secret(_)
        | View::RolloutSequence(_)
        | View::NativeFields(_)
        | View::Meta(_) => None,
    }
}

fn handle_deleted(context: &Context, key: &ObjectKey, old: &View) {
    if let View::Pool(pool) = old {
        enqueue_pools_waiting_for_rollout(context, pool);
    }
    if let Some(meta) = old.meta() {
        context.queues.enqueue(key, QueuePriority::Progress, Trigger::ObjectDeleted);
        owner::notify_owner_of_deletion(context, meta);
    }
    enqueue_readers(context, key, QueuePriority::Progress);
}

fn enqueue_readers(context: &Context, key: &ObjectKey, priority: QueuePriority) {
    for reader_key in context.cache.take_readers(key) {
        context.queues.enqueue(&reader_key, priority, Trigger::DependencyChanged);
    }
}

/// If `previous` had a running rollout, enqueues the pools that waited for its rollout slot or for its canary result.
fn enqueue_pools_waiting_for_rollout(context: &Context, previous: &Pool) {
    let (true, Some(binding)) = (previous.is_changing_nodes(), previous.binding()) else { return };
    let is_waiting = |pool: &Pool| match pool.status.pending.as_ref().and_then(|pending| pending.reason.parse().ok()) {
        Some(Reason::RollLimit) => pool.binding().is_some_and(|other| {
            other.location.region == binding.location.region && other.location.cluster == binding.location.cluster
        }),
        Some(Reason::WaitingForCanary | Reason::VersionFailedElsewhere) => {
            pool.status.launch_template_id == previous.status.launch_template_id
        }
        _ => false,
    };
    for pool in context.cache.list_pools(is_waiting) {
        context.queues.enqueue(&pool.key, QueuePriority::Progress, Trigger::RolloutEnded);
    }
}
