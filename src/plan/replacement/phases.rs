//! The phases of a replacement from `Provisioning` to `Deleting`, and the transitions that interrupt them.

use super::{drain, green, pair::Pair, workload};
use crate::{
    api::{
        binding::{ReplacementFailure, ReplacementRecord, StoredScaling},
        diagnostic::{Diagnostic, Reason},
        replacement::{FailureAction, Promotion, ReplacementPhase},
    },
    model::{
        desired::DesiredNodegroup,
        nodegroup::{Nodegroup, NodegroupState},
        observed::PlanResult,
        workload::{Destination, DrainProgress, DrainPurpose, DrainTask, PlacementRequest},
    },
    plan::{
        binding_change::BindingChange,
        deletion,
        input::{PlanInput, add_duration},
        nodegroup::{creation, immutable},
        report::ReportChange,
        sub_plan::SubPlan,
    },
    util::text::join_items,
};

fn enter_phase(input: &PlanInput, record: &ReplacementRecord, phase: ReplacementPhase) -> ReplacementRecord {
    ReplacementRecord { phase, phase_started_at: input.now, is_paused: false, ..record.clone() }
}

fn record_failure(input: &PlanInput, record: &ReplacementRecord, cause: String) -> ReplacementRecord {
    let message = format!("the replacement failed: {cause}");
    let failure = Some(ReplacementFailure { target: record.target.clone(), message, retry: input.pool.retry.clone() });
    match input.pool.replacement_settings.on_failure {
        FailureAction::Rollback => {
            ReplacementRecord { failure, ..enter_phase(input, record, ReplacementPhase::RollingBack) }
        }
        FailureAction::Pause => ReplacementRecord { failure, is_paused: true, ..record.clone() },
    }
}

/// The changes of phase that do not come from a phase's own progress: a lost node group, an edit, a pause or a retry.
pub fn plan_transition(input: &PlanInput, desired: &DesiredNodegroup, pair: &Pair) -> SubPlan {
    SubPlan::build(|plan| {
        let Some(record) = input.binding.replacement.as_deref() else { return Ok(()) };
        if let (Some(blue), Some(green)) = (pair.blue.nodegroup, pair.green.nodegroup)
            && green.created_at < blue.created_at
        {
            // The record is from a backup, and a later replacement has the roles reversed. Discovery finds that one.
            plan.change_binding(BindingChange::Replacement(None));
            plan.change_binding(BindingChange::MarkRestored);
            plan.needs_replanning = true;
        } else if let Some(next) = find_transition(plan, input, desired, record, pair)? {
            if next.phase == ReplacementPhase::RollingBack {
                wait_for_blue_deletion_result(plan, input, record)?;
            }
            plan.change_replacement(next);
        }
        Ok(())
    })
}

/// A rollback that relied on a stale read of a deleted blue would delete the only remaining node group.
fn wait_for_blue_deletion_result(plan: &mut SubPlan, input: &PlanInput, record: &ReplacementRecord) -> PlanResult {
    let Some(requested_at) = record.blue_deletion_requested_at else { return Ok(()) };
    let consistent_at = add_duration(requested_at, input.policy.consistency_window);
    if input.now >= consistent_at {
        return Ok(());
    }
    plan.requeue_at(consistent_at);
    let message =
        format!("waiting for EKS to show whether node group {} is being deleted", input.binding.active_name());
    Err(Reason::Replacing.with_message(message).into())
}

/// The time is renewed while the request is repeated.
fn record_blue_deletion_request(plan: &mut SubPlan, input: &PlanInput) {
    let Some(mut record) = input.binding.replacement.clone() else { return };
    let renewal_interval = input.policy.consistency_window / 2;
    if record.blue_deletion_requested_at.is_none_or(|time| input.now >= add_duration(time, renewal_interval)) {
        record.blue_deletion_requested_at = Some(input.now);
        plan.change_binding(BindingChange::Replacement(Some(record)));
    }
}

fn find_transition(
    plan: &mut SubPlan,
    input: &PlanInput,
    desired: &DesiredNodegroup,
    record: &ReplacementRecord,
    pair: &Pair,
) -> PlanResult<Option<ReplacementRecord>> {
    use ReplacementPhase::{Deleting, RollingBack};
    let move_to = |phase| (record.phase != phase).then(|| enter_phase(input, record, phase));
    let (Some(blue), false) = (pair.blue.nodegroup, pair.blue.is_going_away()) else {
        // If only one node group is left, it is the active one.
        let is_green_usable = !pair.green.is_going_away() && !pair.green.has_state(NodegroupState::CreateFailed);
        return Ok(match record.phase {
            Deleting if !is_green_usable => None,
            _ => move_to(if is_green_usable { Deleting } else { RollingBack }),
        });
    };
    if record.phase == RollingBack {
        return Ok(None);
    }
    // While a Secret is missing, it is unknown what the spec asks for.
    let is_spec_known = desired.bootstrap.data().is_ok()
        && desired.managed_template().is_none_or(|managed| managed.secret_user_data.data().is_ok());
    if is_spec_known
        && green::compute_spec_digest(input, &green::inherit_from_blue(input, desired, blue)?)
            != record.target.spec_digest
    {
        return Ok(Some(ReplacementRecord { failure: None, ..enter_phase(input, record, RollingBack) }));
    }
    let green_problem = find_green_problem(plan, input, record, pair)?;
    match (&record.failure, green_problem) {
        (Some(failure), _) if failure.retry == input.pool.retry => {
            let is_pausing = input.pool.replacement_settings.on_failure == FailureAction::Pause;
            Ok(if is_pausing { None } else { move_to(RollingBack) })
        }
        (Some(_), problem) => {
            let phase = if problem.is_some() { RollingBack } else { record.phase };
            Ok(Some(ReplacementRecord { failure: None, ..enter_phase(input, record, phase) }))
        }
        (None, Some(problem)) => Ok(Some(record_failure(input, record, problem))),
        (None, None) if desired.rollout.hold == record.is_paused => Ok(None),
        (None, None) => {
            Ok(Some(ReplacementRecord { is_paused: desired.rollout.hold, ..enter_phase(input, record, record.phase) }))
        }
    }
}

fn find_green_problem(
    plan: &mut SubPlan,
    input: &PlanInput,
    record: &ReplacementRecord,
    pair: &Pair,
) -> PlanResult<Option<String>> {
    let name = input.binding.standby_name();
    Ok(match pair.green.nodegroup {
        Some(green) if green.state == NodegroupState::CreateFailed => {
            Some(format!("EKS could not create node group {name}: {}", join_items(&green.issues, "; ")))
        }
        None if record.green.arn.is_none() => None,
        None => {
            plan.wait_for_consistency(
                input,
                record.green.requested.as_ref().map(|request| request.at),
                Reason::Replacing,
            )?;
            Some(format!("node group {name} was deleted outside ekspool"))
        }
        Some(_) => pair.green.is_going_away().then(|| format!("node group {name} is being deleted outside ekspool")),
    })
}

fn report_pause(input: &PlanInput, record: &ReplacementRecord) -> Option<Diagnostic> {
    if let Some(failure) = &record.failure {
        let advice =
            format!("revert the spec to roll back, or run `ekspool retry {}` to continue", input.pool.key.name);
        return Some(Reason::ReplacementFailed.with_message(format!("{}; it is paused: {advice}", failure.message)));
    }
    let message = format!("the replacement is paused by spec.rollout.hold in phase {}", record.phase);
    record.is_paused.then(|| Reason::Held.with_message(message))
}

/// What green's creation needs from the view of blue.
pub struct PreparedGreen {
    desired: DesiredNodegroup,
    keeps_ssh_access: bool,
}

pub fn prepare_green(input: &PlanInput, desired: &DesiredNodegroup, blue: &Nodegroup) -> PlanResult<PreparedGreen> {
    let keeps_ssh_access = immutable::keeps_ssh_access(input, desired, blue)?;
    Ok(PreparedGreen { desired: green::inherit_from_blue(input, desired, blue)?, keeps_ssh_access })
}

/// `input` is the view of green.
pub fn plan_green_creation(
    input: &PlanInput,
    record: &ReplacementRecord,
    prepared: PreparedGreen,
    blue: &Nodegroup,
) -> SubPlan {
    SubPlan::build(|plan| {
        report_pause(input, record).map_or(Ok(()), Err)?;
        if let Some(existing) = input.observed.nodegroup(input.nodegroup_id())? {
            let message = format!("node group {} exists and does not belong to this pool", existing.name);
            return Err(Reason::NodegroupNotOwned.with_message(message).into());
        }
        plan.add_diagnostic(
            Reason::Replacing.with_message(format!("creating node group {}", input.nodegroup_id().name)),
        );
        let mut green = green::validate_green(plan, input, prepared.desired, blue, prepared.keeps_ssh_access)?;
        green.apply_record(record)?;
        creation::create_nodegroup(plan, input, &green.desired, green.creation)
    })
}

pub fn plan_phase(input: &PlanInput, record: &ReplacementRecord, pair: &Pair) -> SubPlan {
    SubPlan::build(|plan| {
        // The binding may have gained green's ARN since `record` was read.
        let record = input.binding.replacement.as_deref().unwrap_or(record);
        let next = match record.phase {
            ReplacementPhase::Draining => advance_drain(plan, input, record, pair)?,
            ReplacementPhase::Soaking => advance_soak(plan, input, record, pair)?,
            _ => advance_provisioning(plan, input, record, pair)?,
        };
        plan.change_replacement(next);
        Ok(())
    })
}

/// Returns the next record, or is blocked while the phase lasts. So do the other `advance` functions.
fn advance_provisioning(
    plan: &mut SubPlan,
    input: &PlanInput,
    record: &ReplacementRecord,
    pair: &Pair,
) -> PlanResult<ReplacementRecord> {
    report_pause(input, record).map_or(Ok(()), Err)?;
    let (name, green) = (input.binding.standby_name(), &pair.green);
    let size = green.nodegroup.map_or(record.green_size, |green| green.settings.sizes.desired);
    let ready_count = if green.ids.is_empty() { 0 } else { workload::read_nodes(input, &green.ids)?.ready_count };
    plan.change_report(ReportChange::ReadyNodes(ready_count));
    if green.in_service().is_none() || ready_count < size {
        let timeout = input.pool.replacement_settings.node_ready_timeout;
        let created_at = green.nodegroup.and_then(|green| green.created_at);
        let deadline = add_duration(created_at.into_iter().fold(record.phase_started_at, Ord::max), timeout);
        let summary = format!("{ready_count} of {size} Nodes of node group {name} are Ready");
        if input.now >= deadline {
            return Ok(record_failure(input, record, format!("{summary} after {timeout:#}")));
        }
        plan.requeue_at(deadline);
        return Err(Reason::Replacing.with_message(summary).into());
    }
    if !pair.blue.ids.is_empty() {
        let request =
            PlacementRequest { source: pair.blue.ids.clone(), destination: Destination::Existing(green.ids.clone()) };
        plan.require_no_errors(workload::check_placement(input, request)?)?;
    }
    let blue_scaling = pair.blue.nodegroup.map_or(record.blue_scaling, |blue| StoredScaling::from(blue.settings.sizes));
    Ok(ReplacementRecord {
        is_blue_cordoned: true,
        blue_scaling,
        ..enter_phase(input, record, ReplacementPhase::Draining)
    })
}

/// Keeps blue cordoned and empty. It evicts nothing unless green is in service.
fn drain_blue(
    plan: &mut SubPlan,
    input: &PlanInput,
    record: &ReplacementRecord,
    pair: &Pair,
) -> PlanResult<DrainProgress> {
    let task = DrainTask {
        uncordon: if record.is_green_cordoned { pair.green.ids.clone() } else { Default::default() },
        destination: pair.green.ids.clone(),
        is_paused: record.is_paused || pair.green.in_service().is_none(),
        ..drain::build_task(input, DrainPurpose::Replacement, record.phase_started_at, &pair.blue.ids)
    };
    let progress = drain::run_task(plan, input, task)?;
    if !pair.blue.ids.is_empty() && !pair.green.ids.is_empty() {
        let ready_count = workload::read_nodes(input, &pair.green.ids)?.ready_count;
        plan.change_report(ReportChange::ReadyNodes(ready_count));
    }
    report_pause(input, record).map_or(Ok(()), Err)?;
    Ok(progress)
}

fn advance_drain(
    plan: &mut SubPlan,
    input: &PlanInput,
    record: &ReplacementRecord,
    pair: &Pair,
) -> PlanResult<ReplacementRecord> {
    let progress = drain_blue(plan, input, record, pair)?;
    if let Some(cause) = progress.failure {
        return Ok(record_failure(input, record, cause));
    }
    if !progress.is_drained {
        return Err(Reason::Draining
            .with_message(format!("draining node group {}", input.binding.active_name()))
            .into());
    }
    Ok(ReplacementRecord {
        promote: input.pool.promote.clone(),
        ..enter_phase(input, record, ReplacementPhase::Soaking)
    })
}

fn advance_soak(
    plan: &mut SubPlan,
    input: &PlanInput,
    record: &ReplacementRecord,
    pair: &Pair,
) -> PlanResult<ReplacementRecord> {
    let progress = drain_blue(plan, input, record, pair)?;
    let next = enter_phase(input, record, ReplacementPhase::Deleting);
    if input.pool.promote.is_some() && input.pool.promote != record.promote {
        return Ok(next);
    }
    if let Some(cause) = progress.failure {
        return Ok(record_failure(input, record, cause));
    }
    let (settings, blue_name) = (&input.pool.replacement_settings, input.binding.active_name());
    let soaked_at = add_duration(record.phase_started_at, settings.soak);
    let wait = if settings.promotion == Promotion::Manual {
        let command = format!("ekspool rollout promote {}", input.pool.key.name);
        Reason::WaitingForPromotion
            .with_message(format!("node group {blue_name} is drained, and is kept until `{command}`"))
    } else if input.now < soaked_at && !pair.blue.ids.is_empty() {
        plan.requeue_at(soaked_at);
        let until = soaked_at.round(jiff::Unit::Second).unwrap_or(soaked_at);
        Reason::Soaking
            .with_message(format!("node group {blue_name} is drained, and is kept for a rollback until {until}"))
    } else if !progress.unavailable_workloads.is_empty() {
        let workloads = join_items(&progress.unavailable_workloads, ", ");
        Reason::Soaking.with_message(format!("waiting for the moved workloads to be available: {workloads}"))
    } else {
        return Ok(next);
    };
    Err(wait.into())
}

/// Is blocked until blue is gone.
pub fn plan_blue_deletion(input: &PlanInput, record: &ReplacementRecord, pair: &Pair) -> SubPlan {
    SubPlan::build(|plan| {
        if !pair.blue.is_going_away() {
            let progress = drain_blue(plan, input, record, pair)?;
            if !progress.is_drained || pair.green.in_service().is_none() {
                return Err(Reason::Draining
                    .with_message("waiting for the last pods to leave the old node group")
                    .into());
            }
            drain::require_no_remaining_pods(input, &pair.blue.ids, Reason::Draining)?;
        } else if record.is_green_cordoned {
            // Blue was lost during a rollback, so green must take pods again.
            let task =
                drain::build_task(input, DrainPurpose::Replacement, record.phase_started_at, &Default::default());
            if !drain::run_task(plan, input, DrainTask { uncordon: pair.green.ids.clone(), ..task })?.is_uncordoned {
                return Err(Reason::Replacing.with_message("uncordoning the new node group").into());
            }
        }
        match pair.blue.nodegroup {
            Some(blue) if blue.state != NodegroupState::Deleting && pair.green.in_service().is_none() => {
                Err(Reason::Replacing.with_message("waiting for the new node group to be in service").into())
            }
            // The deletion would cancel the update that pins blue, which would then be reported as a failure.
            Some(blue)
                if blue.state != NodegroupState::Deleting
                    && input.report.config_update.as_ref().is_some_and(|update| update.state.is_open()) =>
            {
                Err(Reason::Replacing.with_message("waiting for a configuration update to finish").into())
            }
            Some(blue) => {
                if !pair.blue.is_going_away() {
                    record_blue_deletion_request(plan, input);
                }
                deletion::delete_until_gone(plan, input, blue, Reason::Replacing)
            }
            None => Ok(()),
        }
    })
}
