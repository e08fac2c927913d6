//! Enqueues the pools whose status the gates cannot rely on: their stages have changed, or another pool has seen or
//! proven a version that they follow.

use super::ticker::Ticker;
use crate::{
    api::{kind::ObjectKey, object::Pool},
    controller::context::Context,
    model::sequence::{SequenceIndex, StageId, VersionTracker},
    runtime::{QueuePriority, Trigger},
};
use std::{collections::HashMap, sync::Arc, time::Duration};

const MIN_INTERVAL: Duration = Duration::from_millis(500);

pub(super) async fn enqueue_outdated_members(context: &Context) {
    let mut ticker = Ticker::new(context, MIN_INTERVAL);
    let mut version_tracker = VersionTracker::default();
    let mut requested_stages = HashMap::new();
    loop {
        ticker.wait_for_change().await;
        let pools = context.cache.list_pools(|pool| pool.meta.is_claimed() && !pool.meta.is_deleting());
        let (mut outdated, mut followers) = context.cache.sequences.read(|index| {
            let followers = version_tracker.list_outdated_followers(index).into_iter();
            let followers: Vec<_> = followers.map(|entry| (entry.stages.clone(), entry.pool.key.clone())).collect();
            (list_unreported_members(index, &pools, &mut requested_stages), followers)
        });
        followers.retain(|(_, key)| context.cache.view(key).is_some());
        if !followers.is_empty() {
            context.aws.invalidate_followed_versions().await;
        }
        outdated.append(&mut followers);
        // The earlier stages go first, since the later ones wait for them.
        outdated.sort();
        for (_, key) in outdated {
            context.queues.enqueue(&key, QueuePriority::Resync, Trigger::SequenceChanged);
        }
    }
}

/// The pools whose status lists other stages than they are in. `requested_stages` ensures that a pool that cannot
/// report them, such as a paused one, is returned only once.
fn list_unreported_members(
    index: &SequenceIndex,
    pools: &[Arc<Pool>],
    requested_stages: &mut HashMap<ObjectKey, Vec<String>>,
) -> Vec<(Vec<StageId>, ObjectKey)> {
    let previous_requests = std::mem::take(requested_stages);
    let mut members = Vec::new();
    for pool in pools {
        let stages = index.find_stages(&pool.key, &pool.meta.labels);
        if index.has_reported_stages(pool, &stages) {
            continue;
        }
        let names = index.format_stages(&stages);
        if previous_requests.get(&pool.key) != Some(&names) {
            members.push((stages, pool.key.clone()));
        }
        requested_stages.insert(pool.key.clone(), names);
    }
    members
}
