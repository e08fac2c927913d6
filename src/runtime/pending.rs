//! The reconcile requests of one object that have not started yet.

use super::reconciler::{QueuePriority, Trigger};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

/// Ordered by priority first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Request {
    pub priority: QueuePriority,
    pub trigger: Trigger,
}

/// Coalesces requests, so that any number of them cause one reconcile at the highest priority.
#[derive(Default)]
pub struct PendingRequests {
    state: Mutex<State>,
    added: Notify,
}

#[derive(Default)]
struct State {
    /// Separate from `other`, because it is dropped if the change was the reconcile's own write.
    object_change: Option<Request>,
    other: Option<Request>,
    /// The token of the most recent reconcile.
    escalation: CancellationToken,
}

impl State {
    fn get_highest(&self) -> Option<Request> {
        self.object_change.max(self.other)
    }
}

impl PendingRequests {
    pub fn add(&self, request: Request) {
        let mut state = self.state.lock();
        let pending =
            if request.trigger == Trigger::ObjectChanged { &mut state.object_change } else { &mut state.other };
        *pending = Some(request).max(*pending);
        self.added.notify_one();
    }

    pub fn get_highest(&self) -> Option<Request> {
        self.state.lock().get_highest()
    }

    /// Clears the requests, and returns the escalation token of the reconcile that serves them.
    pub fn start_reconcile(&self) -> CancellationToken {
        let mut state = self.state.lock();
        let is_edit = state.get_highest().is_some_and(|request| request.priority == QueuePriority::Edit);
        *state = State::default();
        if is_edit {
            state.escalation.cancel();
        }
        state.escalation.clone()
    }

    pub fn escalate_running_reconcile(&self) {
        self.state.lock().escalation.cancel();
    }

    /// Waits until a request is pending. Changes of the object are dropped while `is_own_write` returns true.
    pub async fn wait_for_request(&self, is_own_write: impl Fn() -> bool) {
        loop {
            {
                // Evaluated under the lock, so that a later change cannot be dropped together with the own write.
                let mut state = self.state.lock();
                if is_own_write() {
                    state.object_change = None;
                }
                if state.get_highest().is_some() {
                    return;
                }
            }
            self.added.notified().await;
        }
    }

    pub async fn wait_for_priority_above(&self, priority: QueuePriority) {
        while self.get_highest().is_none_or(|request| request.priority <= priority) {
            self.added.notified().await;
        }
    }
}
