//! What a pool's metadata and status mean for the stages after its own.

use crate::api::{
    diagnostic::Reason,
    object::Pool,
    status::{ConditionType, UpdateState},
};
use jiff::Timestamp;

/// Every state but `UpToDate` delays the later stages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MemberState {
    /// It is not reconciled, so it is unknown whether it needs a rollout.
    Paused,
    /// Its rollout is `SequenceBlocked`.
    Blocked,
    Failed,
    Stalled,
    Unhealthy,
    Held,
    Pending,
    Rolling,
    /// An edit has not been reconciled, or the pool waits for something that may lead to a rollout.
    Outdated,
    UpToDate,
}

impl MemberState {
    /// `has_reported_stages` is false until the pool's status lists the stages that select it.
    pub(super) fn classify(pool: &Pool, has_reported_stages: bool) -> Self {
        let status = &pool.status;
        let up_to_date = status.find_condition(ConditionType::UpToDate);
        let reason = up_to_date.and_then(|condition| condition.parse_reason());
        let is_observed = status.observed_generation == Some(pool.meta.generation) && has_reported_stages;
        if pool.meta.is_paused() || reason == Some(Reason::Paused) {
            Self::Paused
        } else if pool.is_changing_nodes() {
            Self::Rolling
        } else if has_failed_rollout(pool) {
            Self::Failed
        } else if reason == Some(Reason::SequenceBlocked) {
            Self::Blocked
        } else if status.find_true_condition(ConditionType::Stalled).is_some() {
            Self::Stalled
        } else if status.pending.is_some() {
            if reason == Some(Reason::Held) { Self::Held } else { Self::Pending }
        } else if status.nodegroup.is_some() && !is_healthy(pool) {
            Self::Unhealthy
        } else if is_observed && up_to_date.is_some_and(|condition| condition.is_true()) {
            Self::UpToDate
        } else {
            Self::Outdated
        }
    }

    /// Completes the sentence "pool NAME ...".
    pub(super) fn describe(self) -> &'static str {
        match self {
            Self::Paused => "is paused",
            Self::Blocked => "is itself blocked by a sequence",
            Self::Failed => "has a failed rollout",
            Self::Stalled => "is stalled",
            Self::Unhealthy => "is not healthy",
            Self::Held => "has a rollout that spec.rollout.hold pauses",
            // One text for both, so that the start of a rollout changes no message.
            Self::Pending | Self::Rolling => "has a rollout pending or in progress",
            Self::Outdated => "is not up to date",
            Self::UpToDate => "is up to date",
        }
    }
}

fn has_failed_rollout(pool: &Pool) -> bool {
    let update = pool.status.update.as_deref();
    update.is_some_and(|update| update.state == UpdateState::Failed && update.closed.is_none())
        || pool.binding().is_some_and(|binding| binding.failed_replacement.is_some())
}

fn is_healthy(pool: &Pool) -> bool {
    pool.status.ready && pool.status.nodegroup.as_ref().is_some_and(|nodegroup| nodegroup.health_issues.is_empty())
}

/// Whether a node is Ready on the versions that the pool reports as running. EKS completes a creation or a rollout only
/// after its nodes are Ready, and the pool itself verifies nodes that it gains after having had none.
pub(super) fn has_ready_node(pool: &Pool) -> bool {
    let is_verified = pool.status.sequence.as_ref().is_some_and(|membership| membership.unverified_since.is_none());
    is_verified && is_healthy(pool) && pool.status.replicas > Some(0) && !pool.is_changing_nodes()
}

/// When the pool's last rollout or replacement ended.
pub(super) fn find_finish_time(pool: &Pool) -> Option<Timestamp> {
    let binding = pool.binding();
    let update = pool.status.update.as_deref().or(binding.and_then(|binding| binding.last_rollout.as_deref()));
    update.and_then(|update| update.finished_at).max(binding.and_then(|binding| binding.replaced_at))
}
