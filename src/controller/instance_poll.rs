//! Polls for launched and terminated instances, which cause no Kubernetes watch event.

use super::{context::Context, instances::PoolsByGroup};
use crate::{
    aws::Priority,
    model::account::AwsAccess,
    runtime::{QueuePriority, Trigger},
};
use futures::{StreamExt, stream::FuturesUnordered};
use std::collections::HashSet;
use tokio::time::MissedTickBehavior;

/// DescribeAutoScalingGroups accepts at most 100 names (AS-1).
const BATCH_SIZE: usize = 100;

/// Never returns. An account whose previous poll is still running skips the interval, and delays no other account.
pub async fn poll_instances(context: &Context) {
    let mut interval = tokio::time::interval(context.config.instance_poll_interval);
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut running_polls = FuturesUnordered::new();
    let mut busy_accounts = HashSet::new();
    loop {
        tokio::select! {
            Some(access) = running_polls.next() => {
                busy_accounts.remove(&access);
            }
            _ = interval.tick() => {
                for (access, pools) in context.instances.group_by_access() {
                    if busy_accounts.insert(access.clone()) {
                        running_polls.push(poll_account(context, access, pools));
                    }
                }
            }
        }
    }
}

/// Enqueues the pools whose Auto Scaling group has changed, and returns `access`.
async fn poll_account(context: &Context, access: AwsAccess, pools: PoolsByGroup) -> AwsAccess {
    let account = context.aws.get_account_client(&access, Priority::default()).await;
    let group_names: Vec<_> = pools.keys().cloned().collect();
    for batch in group_names.chunks(BATCH_SIZE) {
        match account.poll_auto_scaling_groups(batch).await {
            Ok(changed_names) => {
                for pool in changed_names.iter().filter_map(|name| pools.get(name)) {
                    context.queues.enqueue(pool, QueuePriority::Progress, Trigger::InstancesChanged);
                }
            }
            Err(error) => tracing::warn!(region = access.region, %error, "cannot poll the Auto Scaling groups"),
        }
    }
    access
}
