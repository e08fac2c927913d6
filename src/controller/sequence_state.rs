//! The state that the pool reconciler shares with the RolloutSequence loops.

use crate::api::kind::ObjectKey;
use parking_lot::Mutex;
use std::collections::HashSet;

#[derive(Default)]
pub struct SequenceState {
    /// The waiting pools that were enqueued and have not been reconciled since.
    pub(super) notified_pools: Mutex<HashSet<ObjectKey>>,
    /// Held while a stage's parents are checked, so that the pools that start together share one check.
    pub(super) parent_check_lock: tokio::sync::Mutex<()>,
}
