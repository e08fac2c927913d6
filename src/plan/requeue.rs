//! When a pool is reconciled again if no watch event comes first.

use super::{policy::RequeueIntervals, report::PlanReport};
use crate::api::{
    diagnostic::{Diagnostic, Reason, Severity},
    status::{ConditionType, PoolStatus},
};
use jiff::{SignedDuration, Timestamp};

/// A poll follows after this fraction of the time waited so far, which bounds both the lateness and the call count.
const POLL_DIVISOR: i32 = 5;
/// So that the deadline has passed when the reconcile reads the clock.
const DEADLINE_MARGIN: SignedDuration = SignedDuration::from_millis(2);

const RUNNING_OPERATIONS: [Reason; 7] = [
    Reason::Creating,
    Reason::Updating,
    Reason::Rolling,
    Reason::Deleting,
    Reason::Replacing,
    Reason::Draining,
    Reason::RollingBack,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlannedRequeue {
    /// AWS did not answer. The delay grows with each consecutive failure.
    WithBackoff,
    /// An operation is running, or a timed wait ends.
    Progress(SignedDuration),
    /// The pool is blocked by something that has no watch.
    Blocked(SignedDuration),
    /// The next drift check.
    Resync(SignedDuration),
}

/// EKS publishes no events (EV-1), so its operations are polled. `status` is the one from before `report`.
pub fn compute_requeue(
    report: &PlanReport,
    status: &PoolStatus,
    intervals: &RequeueIntervals,
    now: Timestamp,
) -> PlannedRequeue {
    if report.has_any_reason(&[Reason::AwsUnavailable]) {
        return PlannedRequeue::WithBackoff;
    }
    let compute_poll_delay = |since: Timestamp, max_delay: SignedDuration| {
        (now.duration_since(since) / POLL_DIVISOR).min(max_delay).max(intervals.min_poll)
    };
    let outdated_since = status
        .find_condition(ConditionType::UpToDate)
        .filter(|condition| !condition.is_true())
        .map_or(now, |condition| condition.last_transition_time);

    let requeue = if report.has_any_reason(&RUNNING_OPERATIONS) {
        let update_starts =
            [&report.rollout, &report.config_update].into_iter().flatten().map(|update| update.started_at);
        let created_at = report.present_nodegroup().and_then(|nodegroup| nodegroup.created_at);
        let phase_started_at = report.replacement.as_ref().and_then(|replacement| replacement.since);
        let started_at =
            update_starts.chain([created_at, phase_started_at]).flatten().fold(outdated_since, Timestamp::max);
        let mut delay = compute_poll_delay(started_at, intervals.max_poll);
        if report.has_any_reason(&[Reason::Creating]) {
            // No node boots this quickly, and an early poll would use the rate limit of other new pools.
            delay = delay.max(intervals.creation_poll_delay - now.duration_since(started_at).max(SignedDuration::ZERO));
        }
        PlannedRequeue::Progress(delay)
    } else if report.diagnostics.iter().any(needs_stall_poll) {
        let stalled = status.find_true_condition(ConditionType::Stalled);
        let since = stalled.map_or(now, |condition| condition.last_transition_time);
        PlannedRequeue::Blocked(compute_poll_delay(since, intervals.resync))
    } else if report.has_any_reason(&[Reason::WaitingForControlPlane, Reason::Unhealthy, Reason::WaitingForCapa]) {
        PlannedRequeue::Blocked(compute_poll_delay(outdated_since, intervals.resync))
    } else {
        PlannedRequeue::Resync(intervals.resync)
    };

    match (requeue, report.recheck_at.map(|deadline| deadline.duration_since(now))) {
        (
            PlannedRequeue::Progress(delay) | PlannedRequeue::Blocked(delay) | PlannedRequeue::Resync(delay),
            Some(until_deadline),
        ) if until_deadline < delay => PlannedRequeue::Progress(until_deadline + DEADLINE_MARGIN),
        _ => requeue,
    }
}

/// The controller enqueues a pool that a sequence blocks as soon as the cause is gone.
fn needs_stall_poll(diagnostic: &Diagnostic) -> bool {
    diagnostic.severity() == Severity::Stalled && diagnostic.reason != Reason::SequenceBlocked
}
