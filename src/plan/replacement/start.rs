//! Decides whether a node group is to be replaced, validates the replacement, and starts it.

use super::{
    config,
    green::{self, GreenCreation},
    pair::Member,
    workload,
};
use crate::{
    api::{
        binding::{ReplacementFailure, ReplacementRecord, ReplacementTarget, StoredScaling},
        diagnostic::{Diagnostic, Reason},
        replacement::{ReplacementPhase, ReplacementPolicy, ReplacementStatus},
        status::{ConditionType, PendingRollout},
    },
    model::{
        desired::DesiredNodegroup,
        mutation::FieldChange,
        nodegroup::Nodegroup,
        observed::{PlanError, PlanResult, ignore_blocked},
        workload::{Destination, PlacementRequest},
    },
    plan::{
        binding_change::BindingChange,
        input::PlanInput,
        launch_template::image,
        nodegroup::{
            attempts::{self, Wait},
            cause::describe_cause,
            gates, immutable, rollout,
        },
        report::ReportChange,
        sub_plan::SubPlan,
    },
    validation::impact::SpecField,
};
use jiff::{SignedDuration, Timestamp};

/// The clock of the machine that ran `ekspool rollout restart` may be this far behind AWS's.
const CLOCK_SKEW_TOLERANCE: SignedDuration = SignedDuration::from_mins(5);

/// The changes that need a new node group. Empty if the pool keeps its node group.
pub fn find_replacement_changes(
    input: &PlanInput,
    desired: &DesiredNodegroup,
    nodegroup: &Nodegroup,
) -> PlanResult<Vec<FieldChange>> {
    let policy = input.pool.replacement_settings.policy;
    let is_restart_requested = is_restart_requested(input, nodegroup);
    if policy == ReplacementPolicy::Never && !is_restart_requested {
        return Ok(Vec::new());
    }
    let mismatches = immutable::list_requested_mismatches(input, desired, nodegroup)?;
    if policy == ReplacementPolicy::Never && !mismatches.is_empty() {
        return Ok(Vec::new());
    }
    let changes_template = mismatches
        .iter()
        .any(|mismatch| matches!(mismatch.field, SpecField::AwsLaunchTemplate | SpecField::AwsLaunchTemplateName));
    let mut changes: Vec<_> = mismatches.into_iter().map(|mismatch| mismatch.change).collect();
    if is_restart_requested {
        changes.push(FieldChange::new("restart", &input.binding.restart, &input.pool.restart));
    }
    if changes_template {
        return Ok(changes);
    }
    let image = match rollout::select_node_image(&mut SubPlan::default(), input, desired, nodegroup) {
        Ok(image) => image,
        // The rollout or the validation of green reports it.
        Err(PlanError::Blocked(_)) => return Ok(changes),
        Err(missing) => return Err(missing),
    };
    // EKS cannot switch a node group between its own AMIs and a custom one (AMI-5), or move its instance type into or
    // out of the launch template or to another architecture than its AMI type has.
    let is_beyond_eks = match (&image.template, nodegroup.template.clone()) {
        (Some(selected), Some(running)) if !image.changes.is_empty() => {
            let running = input.observed.template_data(running)?.as_ref();
            let architecture = image::find_architecture(input, desired, selected.data.instance_type.as_deref())?;
            let ami_architecture = nodegroup.known_ami_type().and_then(|ami_type| ami_type.architecture());
            selected.data.image_id.is_some() != nodegroup.has_custom_ami()
                || (selected.data.instance_type.is_some() && ami_architecture.is_some_and(|ami| ami != architecture))
                || running
                    .is_some_and(|running| running.instance_type.is_some() != selected.data.instance_type.is_some())
        }
        _ => false,
    };
    if !changes.is_empty() || is_beyond_eks || policy == ReplacementPolicy::Always {
        changes.extend(image.changes);
    }
    Ok(changes)
}

/// `desired` with the sizes for blue, if a replacement is about to start. The spec's size is then meant for green.
pub fn find_blue_config(
    input: &PlanInput,
    desired: &DesiredNodegroup,
    blue: &Nodegroup,
) -> PlanResult<Option<DesiredNodegroup>> {
    if ignore_blocked(find_replacement_changes(input, desired, blue))?.is_some_and(|changes| changes.is_empty()) {
        return Ok(None);
    }
    // A replacement that cannot start soon must not prevent scaling out.
    let is_scheduled = desired.rollout.hold || desired.rollout.window.is_some();
    let is_stalled =
        input.status.replacement.is_some() && input.status.find_true_condition(ConditionType::Stalled).is_some();
    let may_grow = is_scheduled || is_stalled;
    Ok(Some(if may_grow { config::prevent_scale_in(desired, blue) } else { config::keep_sizes(desired, blue) }))
}

/// A request is fulfilled by a completed replacement, and by any node group that is newer than the request.
fn is_restart_requested(input: &PlanInput, nodegroup: &Nodegroup) -> bool {
    let Some(request) = input.pool.restart.as_ref().filter(|request| input.binding.restart.as_ref() != Some(request))
    else {
        return false;
    };
    match (request.parse::<Timestamp>(), nodegroup.created_at) {
        (Ok(requested_at), Some(created_at)) => created_at.duration_since(requested_at) < CLOCK_SKEW_TOLERANCE,
        _ => true,
    }
}

/// The `Validating` phase. It has no AWS mutation. `config_wait` is why an in-place update is delayed.
pub fn plan_start(
    input: &PlanInput,
    desired: &DesiredNodegroup,
    blue: &Nodegroup,
    changes: Vec<FieldChange>,
    config_wait: Option<Diagnostic>,
) -> SubPlan {
    SubPlan::build(|plan| {
        plan.change_report(ReportChange::RolloutChanges(changes.clone()));
        let blue_member = Member::read(input, Some(blue))?;
        let mut status = ReplacementStatus {
            from: input.binding.active_name(),
            to: Some(input.binding.standby_name()),
            old_nodes: blue_member.ids.len().try_into().ok(),
            ..ReplacementStatus::default()
        };
        plan.change_report(ReportChange::Replacement(Some(status.clone())));
        check_name_is_free(input)?;
        let inherited = green::inherit_from_blue(input, desired, blue)?;
        let spec_digest = green::compute_spec_digest(input, &inherited);
        let mut record = build_record(input, &inherited, blue, spec_digest.clone());
        let mut green_binding = input.binding.clone();
        green_binding.replacement = Some(Box::new(record.clone()));
        green_binding.swap_nodegroups();
        let green_input = &PlanInput { binding: &green_binding, ..*input };
        let keeps_ssh_access = immutable::keeps_ssh_access(input, desired, blue)?;
        let green = plan
            .run_checks_only(|checks| green::validate_green(checks, green_input, inherited, blue, keeps_ssh_access))?;
        record.green_size = green::compute_green_size(input, &green, blue)?;
        record.target = green.build_target(input, spec_digest, &changes);
        record.cause = Some(describe_cause(input, desired, blue, &changes));
        status.new_nodes = Some(record.green_size);
        plan.change_report(ReportChange::Replacement(Some(status)));
        check_earlier_failure(plan, input, blue, &record.target)?;
        green::check_free_addresses(input, &green, record.green_size)?;
        let workload_check = check_workload(plan, green_input, &green, &blue_member, record.green_size);
        tolerate_missing_access(plan, input, workload_check)?;

        let target = format!("node group {} ({})", input.binding.standby_name(), record.target.digest);
        let pending = rollout::build_pending(input, target, &changes);
        if let Some(wait) = check_gates(plan, input, desired, blue, &green, &pending, config_wait)? {
            let reason = wait.cause.reason.to_string();
            plan.change_report(ReportChange::Pending(PendingRollout { reason, until: wait.until, ..pending }));
            return Err(wait.block(plan));
        }
        plan.change_report(ReportChange::Pending(pending));
        plan.change_binding(BindingChange::FailedReplacement(None));
        plan.change_replacement(record);
        Ok(())
    })
}

fn build_record(
    input: &PlanInput,
    green: &DesiredNodegroup,
    blue: &Nodegroup,
    spec_digest: String,
) -> ReplacementRecord {
    ReplacementRecord {
        phase: ReplacementPhase::Provisioning,
        started_at: input.now,
        phase_started_at: input.now,
        target: ReplacementTarget { spec_digest, digest: String::new(), template_version: None, restart: None },
        green: green::build_record(input, green),
        green_size: 0,
        blue_scaling: StoredScaling::from(blue.settings.sizes),
        is_blue_cordoned: false,
        is_green_cordoned: false,
        is_paused: false,
        blue_deletion_requested_at: None,
        failure: None,
        promote: None,
        cause: None,
    }
}

/// A node group of the pool's own under that name has been found by the discovery, which runs first.
fn check_name_is_free(input: &PlanInput) -> PlanResult {
    let Some(existing) = input.observed.nodegroup(input.standby_id())? else { return Ok(()) };
    let message = format!(
        "the replacement needs the name {}, and a node group of that name exists that does not belong to this pool",
        existing.name
    );
    Err(Reason::NodegroupNotOwned.with_message(message).into())
}

fn check_earlier_failure(
    plan: &mut SubPlan,
    input: &PlanInput,
    blue: &Nodegroup,
    target: &ReplacementTarget,
) -> PlanResult {
    let binding = input.binding;
    let is_newer_than_backup = binding.restored && binding.arn.as_ref() != Some(&blue.arn);
    plan.change_binding(BindingChange::RestoreChecked);
    let failure = match binding.failed_replacement.as_deref() {
        _ if is_newer_than_backup => {
            let message = format!(
                "the pool was restored from a backup that is older than node group {}, so no replacement is started",
                blue.name
            );
            let failure = ReplacementFailure { target: target.clone(), message, retry: input.pool.retry.clone() };
            plan.change_binding(BindingChange::FailedReplacement(Some(Box::new(failure.clone()))));
            failure
        }
        Some(failure) if failure.target.digest == target.digest && failure.retry == input.pool.retry => failure.clone(),
        _ => return Ok(()),
    };
    let advice = format!("change the spec, or run `ekspool retry {}` to replace the node group", input.pool.key.name);
    Err(Reason::ReplacementFailed.with_message(format!("{}; {advice}", failure.message)).into())
}

/// Two empty node groups need no access to the cluster.
fn check_workload(
    plan: &mut SubPlan,
    input: &PlanInput,
    green: &GreenCreation,
    blue: &Member,
    green_size: i32,
) -> PlanResult {
    if blue.ids.is_empty() && green_size == 0 {
        return Ok(());
    }
    workload::check_access(input)?;
    let destination = Destination::Predicted(green::predict_nodes(input, green, blue, green_size)?);
    let diagnostics = workload::check_placement(input, PlacementRequest { source: blue.ids.clone(), destination })?;
    plan.require_no_errors(diagnostics)
}

/// A dry run uses its caller's credentials, so its lack of access implies nothing about the operator's.
fn tolerate_missing_access(plan: &mut SubPlan, input: &PlanInput, result: PlanResult) -> PlanResult {
    match result {
        Err(PlanError::Blocked(cause))
            if input.is_dry_run
                && matches!(cause.reason, Reason::WorkloadAccessDenied | Reason::WorkloadClusterUnreachable) =>
        {
            plan.add_diagnostic(Reason::NoEffect.with_message(format!("pod placement was not checked: {cause}")));
            Ok(())
        }
        other => other,
    }
}

fn check_gates(
    plan: &mut SubPlan,
    input: &PlanInput,
    desired: &DesiredNodegroup,
    blue: &Nodegroup,
    green: &GreenCreation,
    pending: &PendingRollout,
    config_wait: Option<Diagnostic>,
) -> PlanResult<Option<Wait>> {
    if let Some(running) = attempts::find_running_update(input, blue) {
        return Ok(Some(running.into()));
    }
    if let Err(wait) = gates::check_schedule(input, desired, pending, false) {
        return Ok(Some(wait));
    }
    if let Some(cause) = config_wait {
        return Ok(Some(cause.into()));
    }
    let version = green.creation.template.as_ref().and_then(|template| template.version());
    Ok(gates::check_fleet_gates(plan, input, desired, pending, version)?.map(Wait::from))
}
