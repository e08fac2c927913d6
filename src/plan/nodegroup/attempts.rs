//! Tracks EKS updates to their result, and limits the attempts at one target: after a failed update the node group
//! has its old settings again (UV-14), so a plain comparison would repeat the update forever.

use super::target::UpdateTarget;
use crate::{
    api::{
        diagnostic::{Diagnostic, Reason},
        retry::is_forced_retry,
        status::{UpdateRecord, UpdateState},
    },
    model::{
        nodegroup::{EksUpdate, Nodegroup, NodegroupState},
        observed::{PlanError, PlanResult},
    },
    plan::{
        input::{PlanInput, add_duration},
        report::ReportChange,
        sub_plan::SubPlan,
    },
    util::text::join_items,
};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

const MAX_ATTEMPTS: i32 = 3;
/// EKS may round an update's creation time down.
const CREATION_TIME_TOLERANCE: SignedDuration = SignedDuration::from_secs(-1);

/// Why an update cannot start yet, and until when if that is known.
pub struct Wait {
    pub cause: Diagnostic,
    pub until: Option<Timestamp>,
}

impl From<Diagnostic> for Wait {
    fn from(cause: Diagnostic) -> Self {
        Self { cause, until: None }
    }
}

impl Wait {
    pub fn block(self, plan: &mut SubPlan) -> PlanError {
        plan.requeue_times.extend(self.until);
        self.cause.into()
    }
}

pub fn plan_update_tracking(input: &PlanInput) -> SubPlan {
    SubPlan::build(|plan| {
        if let Some(record) = input.report.rollout.as_ref().filter(|record| record.state.is_open()) {
            let record = refresh_record(plan, input, record)?;
            plan.change_report(ReportChange::Rollout(record));
        }
        if let Some(record) = input.report.config_update.as_ref().filter(|record| record.state.is_open()) {
            let record = refresh_record(plan, input, record)?;
            plan.change_report(ReportChange::ConfigUpdate(record));
        }
        Ok(())
    })
}

fn refresh_record(plan: &mut SubPlan, input: &PlanInput, record: &UpdateRecord) -> PlanResult<UpdateRecord> {
    let mut record = record.clone();
    let started_at = record.started_at.unwrap_or_default();
    let visible_at = add_duration(started_at, input.policy.consistency_window);
    let name = record.nodegroup.as_ref().unwrap_or(&input.binding.location.nodegroup);
    let update = match &record.id {
        Some(id) => input.observed.update((input.build_nodegroup_id(name.clone()), id.clone()))?.as_ref(),
        None => find_rollout_started_since(input, started_at)?,
    };
    match update {
        Some(update) => {
            record.id = Some(update.id.clone());
            record.state = update.state;
            record.errors.clone_from(&update.errors);
        }
        // It was deleted with its node group, or never reached EKS. Left open, it would keep its rollout slot.
        None if input.now >= visible_at => {
            record.state = UpdateState::Cancelled;
            record.closed = record.id.is_some().then_some(true);
        }
        None => plan.requeue_at(visible_at),
    }
    if !record.state.is_open() && record.id.is_some() {
        record.finished_at = Some(input.now);
    }
    if record.state == UpdateState::Successful {
        record.replaced = record.nodes;
    }
    Ok(record)
}

/// Finds a rollout whose response was lost.
fn find_rollout_started_since<'a>(input: &PlanInput<'a>, started_at: Timestamp) -> PlanResult<Option<&'a EksUpdate>> {
    let earliest = add_duration(started_at, CREATION_TIME_TOLERANCE);
    for id in input.observed.update_ids(input.nodegroup_id())? {
        if let Some(update) = input.observed.update((input.nodegroup_id(), id.clone()))?
            && update.replaces_nodes
            && update.created_at >= Some(earliest)
        {
            return Ok(Some(update));
        }
    }
    Ok(None)
}

/// The update that EKS is running on the node group, which accepts one at a time (ST-2).
pub fn find_running_update(input: &PlanInput, nodegroup: &Nodegroup) -> Option<Diagnostic> {
    if let Some(rollout) = input.report.running_rollout() {
        let message =
            format!("replacing nodes to reach {}; EKS cannot stop a rollout that has started", rollout.target);
        return Some(Reason::Rolling.with_message(message));
    }
    match (&input.report.config_update, &nodegroup.state) {
        (Some(update), _) if update.state == UpdateState::InProgress => {
            Some(Reason::Updating.with_message(format!("applying {}", update.target)))
        }
        (_, NodegroupState::Active | NodegroupState::Degraded) => None,
        _ => Some(report_transition(nodegroup)),
    }
}

/// Describes the state of a live pool's node group that accepts no update.
pub fn report_transition(nodegroup: &Nodegroup) -> Diagnostic {
    let name = &nodegroup.name;
    match &nodegroup.state {
        NodegroupState::Creating => Reason::Creating.with_message(format!("EKS is creating node group {name}")),
        NodegroupState::Deleting => {
            Reason::Deleting.with_message(format!("EKS is deleting node group {name}, which will then be recreated"))
        }
        state => Reason::Updating.with_message(format!("node group {name} is {state}")),
    }
}

/// The record of the next attempt at `target`, if one may start now.
pub fn start_attempt(
    input: &PlanInput,
    last: Option<&UpdateRecord>,
    target: &UpdateTarget,
) -> Result<UpdateRecord, Wait> {
    let last = last.filter(|last| is_attempt_at(last, target));
    let force = matches!(target, UpdateTarget::Rollout { .. }).then(|| is_forced(input, last));
    let first = UpdateRecord {
        target: target.encode(),
        nodegroup: find_recorded_name(input),
        attempts: 1,
        retry: input.pool.retry.clone(),
        started_at: Some(input.now),
        force,
        ..UpdateRecord::default()
    };
    let Some(last) = last else { return Ok(first) };
    let finished_at = last.finished_at.unwrap_or(input.now);
    let visible_at = add_duration(finished_at, input.policy.consistency_window);
    let result = match last.state {
        // EKS has no record of it, so this is the same attempt again.
        UpdateState::Requested => return Ok(UpdateRecord { force, ..last.clone() }),
        UpdateState::Cancelled if last.id.is_none() => {
            return Ok(UpdateRecord { attempts: last.attempts, token: last.token.clone(), ..first });
        }
        UpdateState::Successful if input.now < visible_at => {
            let cause = Reason::Updating.with_message(format!("waiting for EKS to report {}", last.target));
            return Err(Wait { cause, until: Some(visible_at) });
        }
        _ if last.retry != input.pool.retry => return Ok(first),
        _ if force == Some(true) && can_force_unblock(last) => return Ok(first),
        UpdateState::Successful => "ended without effect".to_owned(),
        _ => format!("failed: {}", describe_errors(last)),
    };
    let summary = format!("update {} to {} {result}", last.id.as_deref().unwrap_or_default(), last.target);
    if last.attempts >= MAX_ATTEMPTS {
        let advice = if last.has_eviction_failure() && last.force != Some(true) {
            "let the pods be evicted and run `ekspool retry`, or terminate them with `ekspool retry --force`"
        } else {
            "change the target, or fix the cause and run `ekspool retry`"
        };
        return Err(Reason::UpdateFailed
            .with_message(format!("after {MAX_ATTEMPTS} attempts, {summary}; {advice}"))
            .into());
    }
    let backoff = input.policy.retry_backoff.saturating_mul(1 << (last.attempts - 1).max(0));
    let retry_at = add_duration(finished_at, backoff);
    if input.now < retry_at {
        let message = format!("{summary}; attempt {} of {MAX_ATTEMPTS} follows", last.attempts + 1);
        return Err(Wait { cause: Reason::RetryBackoff.with_message(message), until: Some(retry_at) });
    }
    Ok(UpdateRecord { attempts: last.attempts + 1, ..first })
}

/// `ekspool retry --force` applies to the next attempt at the target of `last`, and to repeats of that request.
fn is_forced(input: &PlanInput, last: Option<&UpdateRecord>) -> bool {
    let is_next_attempt = |last: &UpdateRecord| {
        let is_forced_repeat = last.id.is_none() && last.force == Some(true);
        last.retry != input.pool.retry || is_forced_repeat
    };
    let is_forced_once = input.pool.retry.as_deref().is_some_and(is_forced_retry) && last.is_some_and(is_next_attempt);
    is_forced_once || input.pool.desired().is_some_and(|desired| desired.rollout.force)
}

/// Whether adding `spec.rollout.force` restarts the attempts. A record without `force` may predate that edit, and an
/// upgrade of the operator must not start a rollout.
pub fn can_force_unblock(record: &UpdateRecord) -> bool {
    record.has_eviction_failure() && record.force == Some(false)
}

/// EKS's errors. Its text for a blocked eviction does not name the usual cause.
pub fn describe_errors(record: &UpdateRecord) -> String {
    let errors = join_items(&record.errors, "; ");
    if !record.has_eviction_failure() {
        return errors;
    }
    format!(
        "{errors}; a PodDisruptionBudget probably blocks an eviction: in the workload cluster, look for one with 0 \
         allowed disruptions in `kubectl get poddisruptionbudgets -A`"
    )
}

fn find_recorded_name(input: &PlanInput) -> Option<String> {
    input.binding.uses_second_name.then(|| input.binding.active_name())
}

/// The latest in-place update, if it was of this node group. The two node groups of a replacement share the record.
pub fn find_last_config_update<'a>(input: &PlanInput<'a>) -> Option<&'a UpdateRecord> {
    input.report.config_update.as_ref().filter(|record| record.nodegroup == find_recorded_name(input))
}

pub fn is_attempt_at(record: &UpdateRecord, target: &UpdateTarget) -> bool {
    record.closed.is_none() && target.is_stored_as(&record.target)
}

/// The token is new after every update that EKS accepted, and is kept while a request is repeated.
pub fn assign_client_token(
    input: &PlanInput,
    attempt: &mut UpdateRecord,
    last: Option<&UpdateRecord>,
    request: &impl Serialize,
) -> String {
    let last_identity = last.map(|last| (&last.id, &last.token));
    attempt.token.get_or_insert_with(|| input.compute_client_token(&(request, last_identity))).clone()
}

/// Ends the attempts at a record's target, so that the count restarts if that target is requested again.
pub fn close_record(record: Option<&UpdateRecord>) -> Option<UpdateRecord> {
    let record = record?;
    let state = match record.state {
        UpdateState::InProgress => return None,
        UpdateState::Requested => UpdateState::Cancelled,
        state => state,
    };
    Some(UpdateRecord { state, closed: Some(true), ..record.clone() })
}
