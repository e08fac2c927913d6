//! The stage gate, and the state that the gates of other pools read from this pool's status and binding.

use crate::{
    api::{
        diagnostic::Diagnostic,
        sequence_membership::{MembershipStatus, SourceStatus},
        status::{Issue, PendingRollout, UpdateRecord, UpdateState},
    },
    model::{
        observed::{PlanResult, ignore_blocked},
        sequence::RolloutRequest,
    },
    plan::{
        binding_change::BindingChange,
        conditions::truncate,
        input::{PlanInput, add_duration},
        replacement::workload,
        report::ReportChange,
        sub_plan::SubPlan,
    },
};
use jiff::Timestamp;

/// The binding is an annotation, whose size is limited.
const MAX_STORED_ERRORS: usize = 3;
const MAX_STORED_ERROR_LENGTH: usize = 256;

#[derive(Clone, Debug)]
pub enum MembershipChange {
    Stages(Vec<String>),
    Source(SourceStatus),
    Wait(String),
    UnverifiedSince(Option<Timestamp>),
}

impl MembershipChange {
    pub fn apply_to(self, membership: &mut MembershipStatus) {
        match self {
            Self::Stages(stages) => membership.stages = stages,
            Self::Source(source) => {
                membership.sources.retain(|other| other.name != source.name);
                membership.sources.push(source);
            }
            Self::Wait(message) => membership.wait = Some(message),
            Self::UnverifiedSince(time) => membership.unverified_since = time,
        }
    }
}

pub(super) fn is_member(input: &PlanInput) -> PlanResult<bool> {
    Ok(!input.observed.stages(())?.names.is_empty())
}

pub(super) fn report_source(plan: &mut SubPlan, source: SourceStatus) {
    plan.change_report(ReportChange::Membership(MembershipChange::Source(source)));
}

/// Why a sequence delays `pending`. No requeue is planned: the controller enqueues the pool when its gate opens.
pub fn check_stage_gate(
    plan: &mut SubPlan,
    input: &PlanInput,
    pending: &PendingRollout,
) -> PlanResult<Option<Diagnostic>> {
    let mut membership = input.report.membership.clone();
    for change in &plan.report_changes {
        if let ReportChange::Membership(change) = change {
            change.clone().apply_to(&mut membership);
        }
    }
    let request = RolloutRequest { target: pending.target.clone(), sources: membership.sources };
    let Some(wait) = input.observed.stage_wait(Box::new(request))? else { return Ok(None) };
    let cause = wait.to_diagnostic(&pending.target);
    plan.change_report(ReportChange::Membership(MembershipChange::Wait(cause.to_string())));
    Ok(Some(cause))
}

/// Runs after all other sub-plans, whose results it records.
pub fn plan_membership(input: &PlanInput) -> SubPlan {
    SubPlan::build(|plan| {
        let stages = input.observed.stages(())?;
        let is_member = !stages.names.is_empty();
        plan.change_report(ReportChange::Membership(MembershipChange::Stages(stages.names.clone())));
        // A stored copy is kept up to date even outside a sequence, since it is restored after a move.
        if (is_member || input.binding.last_rollout.is_some())
            && let Some(rollout) = input.report.rollout.as_ref()
            && rollout.state != UpdateState::Requested
        {
            plan.change_binding(BindingChange::LastRollout(Box::new(abridge_record(rollout))));
        }
        if is_member && input.pool.binding.replacement.is_some() && input.binding.replacement.is_none() {
            plan.change_binding(BindingChange::ReplacedAt(input.now));
        }
        if stages.has_later_stage && !input.is_dry_run {
            let since = verify_new_nodes(plan, input)?;
            plan.change_report(ReportChange::Membership(MembershipChange::UnverifiedSince(since)));
        }
        Ok(())
    })
}

/// Omits the progress, so that the binding changes only with the rollout's state.
fn abridge_record(rollout: &UpdateRecord) -> UpdateRecord {
    let abridge_error = |error: &Issue| Issue {
        code: error.code.clone(),
        message: truncate(&error.message, MAX_STORED_ERROR_LENGTH).to_owned(),
        resource_ids: Vec::new(),
    };
    let errors = rollout.errors.iter().take(MAX_STORED_ERRORS).map(abridge_error).collect();
    UpdateRecord { errors, replaced: None, ..rollout.clone() }
}

/// A node group without nodes accepts any version, so the nodes that it gains later prove nothing until one is Ready.
/// Returns since when the pool has had only such nodes.
fn verify_new_nodes(plan: &mut SubPlan, input: &PlanInput) -> PlanResult<Option<Timestamp>> {
    let previous = input.status.sequence.as_ref().and_then(|membership| membership.unverified_since);
    let Some(ids) = &input.report.provider_ids else { return Ok(previous) };
    let was_empty = input.status.ready && input.status.replicas == Some(0);
    let (Some(since), false) = (previous.or(was_empty.then_some(input.now)), ids.is_empty()) else { return Ok(None) };
    let is_verified_by_eks = input.report.rollout.as_ref().is_some_and(|rollout| {
        rollout.state == UpdateState::Successful && rollout.started_at > Some(since) && rollout.nodes > Some(0)
    });
    if is_verified_by_eks {
        return Ok(None);
    }
    let recheck_at = match ignore_blocked(workload::read_nodes(input, &ids.iter().cloned().collect()))? {
        Some(nodes) if nodes.ready_count > 0 => return Ok(None),
        Some(_) => add_duration(input.now, (input.now.duration_since(since) / 2).max(input.policy.intervals.min_poll)),
        // Without access to the cluster, EKS's health issue for nodes that do not join is the only evidence.
        None => add_duration(since, input.pool.replacement_settings.node_ready_timeout),
    };
    plan.requeue_at(recheck_at);
    Ok((input.now < recheck_at).then_some(since))
}
