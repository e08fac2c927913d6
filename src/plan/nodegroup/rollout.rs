//! What replaces nodes: a launch template version, a Kubernetes version or an AMI release. One call changes all three.

use super::{attempts, cause::describe_cause, gates, target::UpdateTarget};
use crate::{
    api::{
        diagnostic::{Diagnostic, Reason},
        pool::{AmiType, AmiUpdates},
        status::{PendingRollout, UpdateRecord},
        version::KubernetesVersion,
    },
    model::{
        ami::is_newer_release,
        desired::DesiredNodegroup,
        mutation::{AwsMutation, FieldChange, VersionUpdateRequest},
        nodegroup::Nodegroup,
        observed::{PlanResult, ignore_blocked},
    },
    plan::{
        input::PlanInput,
        launch_template::{
            preflight::run_preflight,
            selection::{self, SelectedTemplate},
            versions::ensure_template_version,
        },
        mutation::PlannedMutation,
        report::ReportChange,
        sequence::versions::{ReleaseLine, limit_release},
        sub_plan::SubPlan,
    },
    validation::impact::SpecField,
};

/// What the nodes should run, and how that differs from the node group.
pub struct NodeImage<'a> {
    pub template: Option<SelectedTemplate<'a>>,
    /// Both are unset with a custom AMI, for which EKS rejects them (AMI-3).
    pub version: Option<KubernetesVersion>,
    pub release: Option<String>,
    pub changes: Vec<FieldChange>,
}

impl NodeImage<'_> {
    pub fn to_target(&self) -> UpdateTarget<'_> {
        let template = self.template.as_ref().map(SelectedTemplate::to_target);
        UpdateTarget::Rollout { template, kubernetes: self.version, release: self.release.as_deref() }
    }
}

/// During a rollout, `nodegroup` is the state in which that ends, and the result is the rollout that follows.
pub fn plan_rollout(
    input: &PlanInput,
    desired: &DesiredNodegroup,
    nodegroup: &Nodegroup,
    config_wait: Option<Diagnostic>,
) -> SubPlan {
    SubPlan::build(|plan| {
        let image = select_node_image(plan, input, desired, nodegroup)?;
        let ami_type = nodegroup.known_ami_type().filter(|ami_type| *ami_type != AmiType::Custom);
        let template = image.template.as_ref();
        if image.changes.is_empty() {
            if attempts::find_running_update(input, nodegroup).is_none() {
                plan.report_changes
                    .extend(attempts::close_record(input.report.rollout.as_ref()).map(ReportChange::Rollout));
            }
            // What already runs is not rejected, but its warnings still apply.
            let diagnostics = ignore_blocked(run_preflight(input, desired, template, ami_type, Some(nodegroup), None))?;
            plan.diagnostics.extend(diagnostics.into_iter().flatten().filter(|diagnostic| !diagnostic.is_error()));
            return Ok(());
        }
        let target = image.to_target();
        if input.report.running_rollout().is_some_and(|rollout| target.is_stored_as(&rollout.target)) {
            return Ok(());
        }
        plan.change_report(ReportChange::RolloutChanges(image.changes.clone()));
        let max_version = if nodegroup.has_custom_ami() { input.require_cluster()?.version } else { image.version };
        plan.require_no_errors(run_preflight(input, desired, template, ami_type, Some(nodegroup), max_version)?)?;

        let pending = build_pending(input, target.encode(), &image.changes);
        let mut attempt = gates::check_pool_gates(input, desired, nodegroup, &target, &pending, config_wait);
        if attempt.is_ok()
            && let Some(cause) =
                gates::check_fleet_gates(plan, input, desired, &pending, template.and_then(SelectedTemplate::version))?
        {
            attempt = Err(cause.into());
        }
        match attempt {
            Ok(attempt) => {
                // Reported only if the mutation fails. The settle period then does not restart.
                plan.change_report(ReportChange::Pending(pending));
                start_rollout(plan, input, desired, nodegroup, image, attempt)
            }
            Err(wait) => {
                let reason = wait.cause.reason.to_string();
                plan.change_report(ReportChange::Pending(PendingRollout { reason, until: wait.until, ..pending }));
                Err(wait.block(plan))
            }
        }
    })
}

pub fn build_pending(input: &PlanInput, target: String, changes: &[FieldChange]) -> PendingRollout {
    let earlier = input.status.pending.as_ref().filter(|pending| pending.target == target);
    PendingRollout {
        since: earlier.map_or(input.now, |pending| pending.since),
        target,
        changes: changes.iter().map(ToString::to_string).collect(),
        reason: Reason::AwsUnavailable.to_string(),
        until: None,
    }
}

fn start_rollout(
    plan: &mut SubPlan,
    input: &PlanInput,
    desired: &DesiredNodegroup,
    nodegroup: &Nodegroup,
    image: NodeImage,
    attempt: UpdateRecord,
) -> PlanResult {
    let NodeImage { template, version, release, changes } = image;
    let template = match template {
        Some(selected) => match ensure_template_version(plan, input, desired, &selected, Some(nodegroup))? {
            None => return Ok(()),
            version => version,
        },
        None => None,
    };
    let scaling = nodegroup.settings.sizes;
    let mut attempt = UpdateRecord {
        template_version: template.as_ref().map(|template| template.version),
        kubernetes_version: version.map(Into::into),
        release_version: release.clone(),
        nodes: Some(scaling.desired),
        max_size: Some(scaling.max),
        replaced: Some(0),
        cause: Some(describe_cause(input, desired, nodegroup, &changes)),
        ..attempt
    };
    let request = VersionUpdateRequest { template, version, release, force: attempt.force == Some(true) };
    let last = input.report.rollout.as_ref();
    let token = attempts::assign_client_token(input, &mut attempt, last, &(&request, &nodegroup.arn));
    let mutation = AwsMutation::UpdateNodegroupVersion(input.nodegroup_id(), request);
    plan.add_mutation(input, PlannedMutation { mutation, token, changes, attempt: Some(attempt) })
}

pub fn select_node_image<'a>(
    plan: &mut SubPlan,
    input: &PlanInput<'a>,
    desired: &DesiredNodegroup,
    nodegroup: &Nodegroup,
) -> PlanResult<NodeImage<'a>> {
    let template = selection::select_template(plan, input, desired, Some(nodegroup))?;
    let mut changes = match &template {
        Some(template) => selection::find_template_changes(input, template, nodegroup)?,
        None => Vec::new(),
    };
    if nodegroup.has_custom_ami() {
        return Ok(NodeImage { template, version: None, release: None, changes });
    }
    let Some(running_version) = nodegroup.version else {
        let message = format!("EKS does not report the Kubernetes version of node group {}", nodegroup.name);
        return Err(Reason::AwsUnavailable.with_message(message).into());
    };
    let running_release = find_running_release(input, nodegroup, running_version)?;
    let is_pin_unapplied = plan.check_unapplied(input, SpecField::AmiVersion.path(), &desired.release);
    let pinned_release = if is_pin_unapplied { running_release.clone() } else { desired.release.clone() };
    // Omitting the version or the release would let EKS change it (UV-1, UV-2), so the running ones are named.
    let (version, mut release) = match desired.kubernetes {
        Some(version) if version > running_version => {
            if let Err(error) = check_upgrade(input, version) {
                // `ekspool plan` shows the whole rollout while it waits for the control plane.
                changes.push(FieldChange::new("version", running_version, version));
                plan.change_report(ReportChange::RolloutChanges(changes));
                return Err(error);
            }
            (version, if is_pin_unapplied { None } else { pinned_release })
        }
        _ => {
            let current = pinned_release.clone().or(running_release.clone());
            let follows = pinned_release.is_none() && desired.rollout.ami_updates == AmiUpdates::Automatic;
            let newer = find_newer_release(input, nodegroup, running_version, current.as_deref(), follows)?;
            let (followed, available) = if follows { (newer, None) } else { (None, newer) };
            plan.change_report(ReportChange::AvailableAmi(available));
            (running_version, followed.or(current))
        }
    };
    if let Some(ami_type) = nodegroup.known_ami_type() {
        let running = if version == running_version { running_release.clone() } else { None };
        release = limit_release(plan, input, desired, ReleaseLine { ami_type, kubernetes: version, running }, release)?;
    }
    changes.extend(FieldChange::between("version", running_version, version));
    if release.is_some() {
        changes.extend(FieldChange::between("releaseVersion", &running_release, &release));
    }
    Ok(NodeImage { template, version: Some(version), release, changes })
}

/// UV-3: EKS upgrades a node group only to its cluster's version.
fn check_upgrade(input: &PlanInput, version: KubernetesVersion) -> PlanResult {
    let cluster_version = input.require_cluster_version(Some(version))?;
    if version == cluster_version {
        return Ok(());
    }
    let message =
        format!("EKS upgrades a node group only to its cluster's version: request {cluster_version}, not {version}");
    Err(Reason::VersionInvalid.with_message(message).into())
}

/// UV-2: a running rollout that names no release moves to the recommended one.
fn find_running_release(
    input: &PlanInput,
    nodegroup: &Nodegroup,
    version: KubernetesVersion,
) -> PlanResult<Option<String>> {
    if nodegroup.release.is_none()
        && input.report.running_rollout().is_some()
        && let Some(ami_type) = nodegroup.known_ami_type()
    {
        return Ok(ignore_blocked(read_recommended_release(input, ami_type, version))?.flatten());
    }
    Ok(nodegroup.release.clone())
}

pub fn read_recommended_release(
    input: &PlanInput,
    ami_type: AmiType,
    kubernetes: KubernetesVersion,
) -> PlanResult<Option<String>> {
    let Some(name) = ami_type.format_release_parameter(kubernetes) else { return Ok(None) };
    Ok(input.observed.parameter(name)?.as_deref().and_then(|value| ami_type.parse_release_parameter(value)))
}

/// The recommended release, if it is newer than `current`. A failed read blocks only a pool that `follows` it.
fn find_newer_release(
    input: &PlanInput,
    nodegroup: &Nodegroup,
    version: KubernetesVersion,
    current: Option<&str>,
    follows: bool,
) -> PlanResult<Option<String>> {
    let Some(ami_type) = nodegroup.known_ami_type() else { return Ok(None) };
    let Some(family) = ami_type.family() else { return Ok(None) };
    let recommended = read_recommended_release(input, ami_type, version);
    let recommended = if follows { recommended? } else { ignore_blocked(recommended)?.flatten() };
    Ok(recommended.filter(|release| current.is_some_and(|current| is_newer_release(family, release, current))))
}
