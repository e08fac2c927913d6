//! Reduces a pool to one state. The CLI and the metrics both use it, so that they agree with the conditions.

use crate::api::{
    binding::{ReplacementFailure, ReplacementRecord},
    diagnostic::Reason,
    names,
    object::Pool,
    replacement::ReplacementPhase,
    retry::parse_retry_time,
    status::{Condition, ConditionType, UpdateRecord},
};
use jiff::Timestamp;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, strum::IntoStaticStr)]
pub enum Phase {
    UpToDate,
    /// A change is in progress, or waits for a precondition.
    Progressing,
    /// The node group is unhealthy or has nodes from a failed rollout, and no change can proceed that may correct it.
    Degraded,
    Stalled,
    /// The operator has not reconciled the latest edit yet.
    Unobserved,
    RunByCapa,
}

#[derive(Clone, Copy, Debug)]
pub struct PoolState<'a> {
    pub phase: Phase,
    /// The condition that explains the phase.
    pub condition: Option<&'a Condition>,
    /// The condition `Ready`, which `kubectl get` shows. `status.ready` only means that the node group is in service.
    pub is_ready: bool,
    /// True in phase `Degraded`, and in any other phase while EKS reports health issues.
    pub is_degraded: bool,
    /// Only `ekspool rollout promote` or an edit continues the replacement.
    pub needs_promotion: bool,
}

impl<'a> PoolState<'a> {
    pub fn from_pool(pool: &'a Pool) -> Self {
        let (phase, condition) = determine_phase(pool);
        Self {
            phase,
            condition,
            is_ready: pool.status.find_true_condition(ConditionType::Ready).is_some(),
            is_degraded: phase == Phase::Degraded || find_health_issues(pool).is_some(),
            needs_promotion: condition.and_then(Condition::parse_reason) == Some(Reason::WaitingForPromotion)
                && pool.status.observed_generation >= Some(pool.meta.generation)
                && is_soaking_without_promotion(pool),
        }
    }

    pub fn reason(&self) -> Option<Reason> {
        self.condition?.parse_reason()
    }
}

fn determine_phase(pool: &Pool) -> (Phase, Option<&Condition>) {
    let status = &pool.status;
    let up_to_date = status.find_condition(ConditionType::UpToDate);
    if !pool.meta.is_claimed() {
        return (Phase::RunByCapa, None);
    }
    if status.observed_generation < Some(pool.meta.generation) {
        // During a rollout, the operator itself increments the generation by updating `spec.providerIDList`.
        return if pool.is_changing_nodes() { (Phase::Progressing, up_to_date) } else { (Phase::Unobserved, None) };
    }
    if let Some(stalled) = status.find_true_condition(ConditionType::Stalled) {
        let is_unobserved = has_unobserved_request(pool, stalled);
        return if is_unobserved { (Phase::Unobserved, None) } else { (Phase::Stalled, Some(stalled)) };
    }
    let is_up_to_date = up_to_date.is_some_and(Condition::is_true);
    match up_to_date.and_then(Condition::parse_reason) {
        Some(Reason::Unhealthy) => (Phase::Degraded, up_to_date),
        reason if !is_up_to_date && reason != Some(Reason::MixedNodes) => (Phase::Progressing, up_to_date),
        _ if find_unfulfilled_restart(pool).is_some() || pool.is_changing_nodes() => (Phase::Unobserved, None),
        _ if let Some(health_issues) = find_health_issues(pool) => (Phase::Degraded, Some(health_issues)),
        Some(Reason::MixedNodes) => (Phase::Degraded, up_to_date),
        _ => (Phase::UpToDate, None),
    }
}

/// `Ready` has the same reason unless the pool is also stalled.
fn find_health_issues(pool: &Pool) -> Option<&Condition> {
    let condition = pool.status.find_condition(ConditionType::NodegroupReady)?;
    (condition.parse_reason() == Some(Reason::Degraded)).then_some(condition)
}

/// The replacement that is in progress. One in phase `Validating` has no record yet.
pub fn find_replacement_record(pool: &Pool) -> Option<&ReplacementRecord> {
    pool.binding()?.replacement.as_deref()
}

/// The failure of the replacement in progress, or else of the one that was last rolled back.
pub fn find_replacement_failure(pool: &Pool) -> Option<&ReplacementFailure> {
    match find_replacement_record(pool) {
        Some(record) => record.failure.as_ref(),
        None => pool.binding()?.failed_replacement.as_deref(),
    }
}

/// True if the soak is in progress and `ekspool rollout promote` has not been run since it began.
fn is_soaking_without_promotion(pool: &Pool) -> bool {
    let promote = pool.meta.annotation(names::PROMOTE);
    find_replacement_record(pool).is_some_and(|record| {
        record.phase == ReplacementPhase::Soaking && (promote.is_none() || promote == record.promote.as_deref())
    })
}

/// The value of the restart annotation, unless a replacement or a newer node group has fulfilled it.
fn find_unfulfilled_restart(pool: &Pool) -> Option<&str> {
    let restart = pool.meta.annotation(names::RESTART)?;
    let created_at = pool.status.nodegroup.as_ref()?.created_at?;
    let is_recorded = pool.binding()?.restart.as_deref() == Some(restart);
    let predates_nodegroup = restart.parse::<Timestamp>().is_ok_and(|requested_at| requested_at < created_at);
    (!is_recorded && !predates_nodegroup).then_some(restart)
}

/// True if `ekspool retry` or `ekspool rollout restart` was run after the replacement failed.
fn has_request_after_failure(pool: &Pool) -> bool {
    // The operator removes the failure from the binding before it updates the status.
    let Some(failure) = find_replacement_failure(pool) else { return find_replacement_record(pool).is_some() };
    let is_new = |request: Option<&str>, recorded: &Option<String>| request.is_some() && request != recorded.as_deref();
    is_new(pool.meta.annotation(names::RETRY), &failure.retry)
        || is_new(find_unfulfilled_restart(pool), &failure.target.restart)
}

/// True if `ekspool retry` or `ekspool takeover` was run after the pool stalled. Both set an annotation, which does not
/// increment the generation, so the annotation is compared with what the operator has recorded.
fn has_unobserved_request(pool: &Pool, stalled: &Condition) -> bool {
    let reason = stalled.parse_reason();
    if reason == Some(Reason::NodegroupNotOwned) {
        let requested_from = pool.meta.annotation(names::TAKE_OVER_FROM);
        return requested_from.is_some() && requested_from == pool.status.foreign_management_cluster.as_deref();
    }
    if reason == Some(Reason::ReplacementFailed) {
        return has_request_after_failure(pool);
    }
    let Some(retry) = pool.meta.annotation(names::RETRY) else { return false };
    match reason {
        Some(Reason::UpdateFailed) => {
            let failed_after_retry = |record: &UpdateRecord| {
                record.closed.is_none() && !record.state.is_open() && record.retry.as_deref() == Some(retry)
            };
            let records = [pool.status.update.as_deref(), pool.status.config_update.as_deref()];
            !records.into_iter().flatten().any(failed_after_retry)
        }
        Some(Reason::CreateFailed) => {
            let creation = pool.binding().and_then(|binding| binding.requested.as_ref());
            let Some(retried_at) = parse_retry_time(retry) else { return false };
            creation.is_some_and(|creation| creation.at < retried_at)
        }
        Some(Reason::DeleteFailed) if !pool.meta.is_deleting() => {
            let recorded = pool.binding().and_then(|binding| binding.retry_at_delete_failure.as_deref());
            recorded.is_some_and(|recorded| recorded != retry)
        }
        _ => false,
    }
}
