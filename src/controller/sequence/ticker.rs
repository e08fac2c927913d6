//! Paces a loop by the changes of the sequence index.

use crate::controller::context::Context;
use jiff::{SignedDuration, Timestamp};
use std::time::Duration;
use tokio::sync::watch;

/// So that a soak has ended when the loop reads the clock.
const DEADLINE_MARGIN: Duration = Duration::from_millis(2);

/// Any number of changes within `min_interval` cause one iteration, which keeps a loop's cost linear in the pools.
pub(super) struct Ticker<'a> {
    context: &'a Context,
    min_interval: Duration,
    changes: watch::Receiver<()>,
    /// Unset before the first iteration.
    deadline: Option<Timestamp>,
}

impl<'a> Ticker<'a> {
    pub fn new(context: &'a Context, min_interval: Duration) -> Self {
        Self { context, min_interval, changes: context.cache.sequences.subscribe(), deadline: None }
    }

    /// Returns once the index has changed, a soak has ended or the resync interval has passed, and the index is complete.
    pub async fn wait_for_change(&mut self) {
        loop {
            if let Some(deadline) = self.deadline {
                tokio::time::sleep(self.min_interval).await;
                let remaining = deadline.duration_since(Timestamp::now()).max(SignedDuration::ZERO).unsigned_abs();
                let timeout = remaining.min(self.context.config.resync) + DEADLINE_MARGIN;
                tokio::time::timeout(timeout, self.changes.changed()).await.ok();
            }
            self.changes.mark_unchanged();
            let now = Timestamp::now();
            let (soak_end, is_loading) =
                self.context.cache.sequences.read(|index| (index.find_next_soak_end(now), index.is_loading()));
            self.deadline = Some(soak_end.unwrap_or(Timestamp::MAX));
            if !is_loading {
                return;
            }
        }
    }

    /// Makes the next wait end without a change, after a failed iteration.
    pub fn request_retry(&mut self) {
        self.changes.mark_changed();
    }
}
