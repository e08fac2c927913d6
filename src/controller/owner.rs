//! Notifies the MachinePool or Machine that owns an object with the CAPA pause annotation.
//!
//! Cluster API reads such an object but ignores its watch events, so it would see a change only at its next resync.
//! Changing an annotation on the owner triggers a reconcile immediately.

pub use super::owner_expectations::Expectation;

use super::{context::Context, owner_expectations::Notification};
use crate::{
    api::{
        kind::{Kind, ObjectKey},
        names,
        object::Meta,
        parents::MachineOwner,
    },
    k8s::client::ObjectReader,
};
use futures::{StreamExt, stream::FuturesUnordered};
use jiff::Timestamp;
use serde_json::json;

const MAX_ATTEMPTS: u32 = 5;

/// Notifies `owner` if `has_changed`, or if it does not meet `expectation`, as after a crash before the notification.
pub fn notify_owner(context: &Context, owner: &ObjectKey, expectation: Expectation, has_changed: bool) {
    let is_behind = context.cache.get::<MachineOwner>(owner).is_some_and(|cached| expectation.is_unmet_by(&cached));
    if has_changed || is_behind {
        context.owner_expectations.submit(Notification { owner: owner.clone(), expectation }, has_changed);
    }
}

pub fn notify_owner_of_deletion(context: &Context, meta: &Meta) {
    if meta.is_paused_for_capa()
        && context.lease.is_held()
        && let Some(owner) = meta.find_owner(Kind::MachinePool).or_else(|| meta.find_owner(Kind::Machine))
    {
        notify_owner(context, &owner, Expectation::Deleted, true);
    }
}

/// Sends the queued notifications. Never returns.
pub async fn run_notifier(context: &Context) {
    let mut notifications = context.owner_expectations.open_channel();
    notify_owners_of_missed_deletions(context);
    let mut running = FuturesUnordered::new();
    loop {
        tokio::select! {
            Some(notification) = notifications.recv() => running.push(send_notification(context, notification)),
            Some(()) = running.next() => {}
        }
    }
}

/// Notifies each terminating MachinePool whose pool was removed while no replica was the leader.
fn notify_owners_of_missed_deletions(context: &Context) {
    for key in context.cache.list_keys(Kind::MachinePool) {
        if let Some(owner) = context.cache.get::<MachineOwner>(&key)
            && owner.is_deleting
            && owner.was_notified
            && let Some(pool_name) = &owner.pool_name
            && context.cache.view(&key.sibling(Kind::Pool, pool_name)).is_none()
        {
            notify_owner(context, &key, Expectation::Deleted, true);
        }
    }
}

/// Patches the owner until it meets the expectation, a later notification replaces this one, or the attempts run out.
async fn send_notification(context: &Context, notification: Notification) {
    let Notification { owner: key, expectation } = &notification;
    for attempt in 0..MAX_ATTEMPTS {
        let patch = json!({"metadata": {"annotations": {names::CHANGED: Timestamp::now()}}});
        if let Err(error) = context.client.merge_patch(key, patch).await {
            tracing::warn!(kind = %key.kind, object = %key, %error, "cannot set the annotation {}", names::CHANGED);
        }
        tokio::time::sleep(context.config.owner_notify_interval * 2_u32.pow(attempt)).await;
        if !context.owner_expectations.is_latest(&notification) {
            return;
        }
        // Machines are not cached.
        let owner = if key.kind == Kind::MachinePool {
            Ok(context.cache.get::<MachineOwner>(key))
        } else {
            context.client.get(key).await
        };
        if let Ok(owner) = owner
            && !owner.is_some_and(|owner| expectation.is_unmet_by(&owner))
        {
            return context.owner_expectations.remove(&notification);
        }
    }
}
