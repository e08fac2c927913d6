//! Builds a pool's status from a plan's report.

use super::{
    conditions::{Conditions, retain_capa_conditions, summarize},
    history,
    report::{ObservedNodegroup, PlanReport},
    size_control::determine_size_control,
};
use crate::{
    api::{
        diagnostic::{Diagnostic, Reason, Severity},
        history::PoolEdit,
        object::Pool,
        status::{AvailableUpdates, ConditionType, NodegroupStatus, PoolInitialization, PoolStatus, SyncedNodes},
    },
    model::{
        desired::DesiredNodegroup,
        nodegroup::{Nodegroup, NodegroupState},
    },
    userdata::Family,
    util::text::join_items,
};
use jiff::{Timestamp, civil::Date, tz::TimeZone};

const TEMPLATE_REASONS: [Reason; 5] = [
    Reason::TemplateNotFound,
    Reason::TemplateNotOwned,
    Reason::TemplateInvalid,
    Reason::UserDataInvalid,
    Reason::ImageInvalid,
];

pub struct StatusInput<'a> {
    /// The pool as it was planned. It may have been edited since.
    pub pool: &'a Pool,
    pub now: Timestamp,
    /// Unset if the spec could not be resolved.
    pub desired: Option<&'a DesiredNodegroup>,
}

/// Whether the node group that `previous` describes no longer exists.
fn is_previous_gone(previous: &PoolStatus, report: &PlanReport) -> bool {
    match &report.nodegroup {
        ObservedNodegroup::Unknown => false,
        ObservedNodegroup::Absent => true,
        ObservedNodegroup::Present(nodegroup) => {
            previous.nodegroup.as_ref().is_some_and(|known| known.name == nodegroup.name && known.arn != nodegroup.arn)
        }
    }
}

/// The new value of `spec.providerIDList`, if it is known.
pub fn select_provider_ids<'a>(previous: &PoolStatus, report: &'a PlanReport) -> Option<&'a [String]> {
    report.provider_ids.as_deref().or(is_previous_gone(previous, report).then_some(&[]))
}

pub fn build_status(previous: &PoolStatus, report: &PlanReport, input: &StatusInput) -> PoolStatus {
    let mut status = PoolStatus {
        // Cluster API treats these as a terminal failure of the MachinePool.
        failure_reason: None,
        failure_message: None,
        observed_generation: Some(input.pool.meta.generation),
        observed_parents: input.desired.map(|desired| desired.parents_digest.clone()),
        pending: report.pending.clone().map(Box::new),
        sequence: (report.membership != Default::default()).then(|| Box::new(report.membership.clone())),
        available: report.available.clone().filter(|available| *available != AvailableUpdates::default()),
        replacement: report.replacement.clone().map(Box::new),
        foreign_management_cluster: report.foreign_management_cluster.clone(),
        ..previous.clone()
    };
    report.copy_updates_into(&mut status);
    set_nodegroup(&mut status, previous, report);
    let mut diagnostics = report.diagnostics.clone();
    if let Some(desired) = input.desired {
        let (size_control, warning) = determine_size_control(input.pool, desired);
        status.size_control = Some(size_control);
        diagnostics.splice(..0, warning);
    }
    set_conditions(&mut status, &diagnostics, input);
    let edits = PoolEdit::list_from_meta(&input.pool.meta);
    history::update_history(&mut status, input.pool.binding(), &edits, input.now);
    if status.ready && report.is_up_to_date() {
        status.synced = input.desired.map(|desired| desired.digest.clone());
        let release_version = status.nodegroup.as_ref().and_then(|nodegroup| nodegroup.release_version.clone());
        let nodes = SyncedNodes { template_version: status.template_version(), release_version };
        status.synced_nodes = (nodes != SyncedNodes::default()).then_some(nodes);
        // These edits needed no rollout, so they are not the cause of the next one.
        history::take_new_editors(&mut status, &edits);
    }
    status
}

/// The date at the end of a release such as `1.34.2-20260101` or `1.34-2026.01.15`.
fn parse_release_date(nodegroup: &Nodegroup) -> Option<Timestamp> {
    // Bottlerocket's suffix is a commit, which can look like a date.
    if nodegroup.known_ami_type()?.family()? == Family::Bottlerocket {
        return None;
    }
    let (_, suffix) = nodegroup.release.as_ref()?.rsplit_once('-')?;
    let date: Date = suffix.replace('.', "-").parse().ok()?;
    Some(date.to_zoned(TimeZone::UTC).ok()?.timestamp())
}

fn find_ami_creation_time(previous: &PoolStatus, report: &PlanReport, nodegroup: &Nodegroup) -> Option<Timestamp> {
    // A custom AMI can be deregistered while nodes still run it.
    let is_same_ami = previous.nodegroup.as_ref().is_some_and(|known| known.release_version == nodegroup.release);
    let known_time = if is_same_ami { previous.ami_created_at } else { None };
    parse_release_date(nodegroup).or(report.custom_ami_created_at).or(known_time)
}

fn set_nodegroup(status: &mut PoolStatus, previous: &PoolStatus, report: &PlanReport) {
    if matches!(report.nodegroup, ObservedNodegroup::Unknown) {
        return;
    }
    let nodegroup = report.present_nodegroup();
    let is_gone = is_previous_gone(previous, report);
    // Cluster API reads the instance list once this is true, and stops when it is false.
    let has_instance_list = report.provider_ids.is_some() || (previous.ready && !is_gone);
    status.ready = has_instance_list && nodegroup.is_some_and(|nodegroup| nodegroup.state.is_in_service());
    if let Some(ids) = select_provider_ids(previous, report) {
        status.replicas = ids.len().try_into().ok();
    }
    status.ami_created_at = nodegroup.and_then(|nodegroup| find_ami_creation_time(previous, report, nodegroup));
    let template = nodegroup.and_then(|nodegroup| nodegroup.template.as_ref());
    status.launch_template_id = template.map(|template| template.id.clone());
    status.launch_template_version = template.map(|template| template.version.to_string());
    status.nodegroup = match nodegroup {
        Some(nodegroup) => Some(describe_nodegroup(nodegroup, previous.nodegroup.as_deref())),
        None => previous.nodegroup.as_deref().map(describe_absent_nodegroup),
    }
    .map(Box::new);
    let is_being_deleted = nodegroup
        .is_some_and(|nodegroup| matches!(nodegroup.state, NodegroupState::Deleting | NodegroupState::DeleteFailed));
    if status.ready {
        status.initialization = Some(PoolInitialization { provisioned: true });
        status.last_in_service = None;
    } else if is_gone || is_being_deleted {
        status.last_in_service = previous.find_last_in_service().map(Box::new);
    }
}

fn describe_absent_nodegroup(previous: &NodegroupStatus) -> NodegroupStatus {
    let (name, arn) = (previous.name.clone(), previous.arn.clone());
    NodegroupStatus { name, arn, state: NodegroupState::NotFound.to_string(), ..NodegroupStatus::default() }
}

fn describe_nodegroup(nodegroup: &Nodegroup, previous: Option<&NodegroupStatus>) -> NodegroupStatus {
    let scaling = nodegroup.settings.sizes;
    let mut status = NodegroupStatus {
        name: nodegroup.name.clone(),
        arn: nodegroup.arn.clone(),
        state: nodegroup.state.to_string(),
        version: nodegroup.version.map(Into::into),
        release_version: nodegroup.release.clone(),
        ami_type: nodegroup.ami_type.clone(),
        min_size: Some(scaling.min),
        max_size: Some(scaling.max),
        desired_size: Some(scaling.desired),
        health_issues: nodegroup.issues.clone(),
        auto_scaling_groups: nodegroup.auto_scaling_groups.clone(),
        created_at: nodegroup.created_at,
        modified_at: previous.and_then(|previous| previous.modified_at),
    };
    // EKS also moves this time when nothing has changed, which must not cause a write.
    if previous != Some(&status) {
        status.modified_at = nodegroup.modified_at;
    }
    status
}

fn set_conditions(status: &mut PoolStatus, diagnostics: &[Diagnostic], input: &StatusInput) {
    let find_reason = |reasons: &[Reason]| diagnostics.iter().find(|diagnostic| reasons.contains(&diagnostic.reason));
    let stalled = summarize(diagnostics, Severity::Stalled);
    let mut unfinished = stalled.clone().or_else(|| summarize(diagnostics, Severity::Waiting));
    if !status.ready {
        unfinished.get_or_insert_with(|| Reason::Creating.with_message("the node group is not in service"));
    }
    let out_of_service = if status.ready { None } else { unfinished.as_ref() };
    let not_created = if status.nodegroup.is_none() { out_of_service } else { None };
    let unhealthy = out_of_service.or(find_reason(&[Reason::Degraded]));
    let (unapplied, others): (Vec<_>, Vec<_>) =
        diagnostics.iter().partition(|diagnostic| diagnostic.reason == Reason::Unapplied);
    let unapplied = (!unapplied.is_empty()).then(|| {
        Reason::Unapplied.with_message(format!(
            "not in effect when the pool was taken over or restored, and not applied until edited: {}",
            join_items(unapplied, ", ")
        ))
    });

    let generation = input.pool.meta.generation;
    let mut conditions = Conditions { list: &mut status.conditions, generation, now: input.now };
    conditions.set_positive(ConditionType::Ready, stalled.as_ref().or(unhealthy));
    conditions.set_positive(ConditionType::UpToDate, unfinished.as_ref().or(find_reason(&[Reason::MixedNodes])));
    conditions.set_stalled(stalled.as_ref());
    conditions.set_positive(ConditionType::NodegroupReady, unhealthy);
    conditions.set_positive(ConditionType::LaunchTemplateReady, find_reason(&TEMPLATE_REASONS).or(not_created));
    conditions.set_positive(ConditionType::RolesReady, find_reason(&[Reason::RoleInvalid]).or(not_created));
    conditions.set_optional(ConditionType::Warning, summarize(others, Severity::Warning).as_ref());
    conditions.set_optional(ConditionType::Unapplied, unapplied.as_ref());
}

/// Only the fields and conditions that CAPA knows.
pub fn build_hand_back_status(previous: &PoolStatus) -> PoolStatus {
    let PoolStatus { ready, replicas, launch_template_id, launch_template_version, mut conditions, .. } =
        previous.clone();
    retain_capa_conditions(&mut conditions);
    PoolStatus { ready, replicas, launch_template_id, launch_template_version, conditions, ..PoolStatus::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn release_date_is_parsed_for_each_family_that_has_one() {
        for (ami_type, release, expected) in [
            ("AL2023_x86_64_STANDARD", "1.34.2-20260101", Some("2026-01-01T00:00:00Z")),
            ("WINDOWS_CORE_2022_x86_64", "1.34-2026.01.15", Some("2026-01-15T00:00:00Z")),
            ("BOTTLEROCKET_x86_64", "1.50.0-20260101", None),
            ("CUSTOM", "ami-20260101", None),
            ("AL2023_x86_64_STANDARD", "1.34.2-20269999", None),
        ] {
            let nodegroup =
                Nodegroup { ami_type: Some(ami_type.into()), release: Some(release.into()), ..Nodegroup::default() };
            assert_eq!(parse_release_date(&nodegroup).map(|time| time.to_string()).as_deref(), expected, "{release}");
        }
    }
}
