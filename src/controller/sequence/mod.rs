//! Enqueues the pools that RolloutSequences affect, and writes the status of the sequences. It makes no AWS call.
//!
//! The planner decides whether a rollout starts. The loops here only make sure that it is asked at the right time.

mod members;
mod parent_edits;
mod start_lock;
mod status;
mod ticker;
mod waits;

pub(super) use parent_edits::check_earlier_stages;
pub(super) use start_lock::acquire_start_locks;
pub(super) use waits::{finish_reconcile, is_wait_message_change};

use super::context::Context;

/// Never returns.
pub async fn run_sequences(context: &Context) {
    context.sequences.notified_pools.lock().clear();
    tokio::join!(
        waits::enqueue_released_pools(context),
        waits::update_wait_messages(context),
        members::enqueue_outdated_members(context),
        parent_edits::recheck_unobserved_edits(context),
        status::publish_statuses(context),
    );
}
