//! The Events that a pool's mutations and transitions cause.

use crate::{
    api::{
        binding::{Binding, DeletionDrain, Origin},
        event::{Event, EventType, Transition},
        history::RolloutCause,
        replacement::ReplacementPhase,
        status::{PoolStatus, UpdateRecord, UpdateState},
    },
    model::mutation::AwsMutation,
    plan::{PlanReport, PlannedMutation, describe_errors},
    util::text::join_items,
};

/// `is_spec_unchanged` means that the pool was up to date with this very spec before.
pub fn describe_mutation(planned: &PlannedMutation, is_spec_unchanged: bool) -> Event {
    let (event_type, transition) = match planned.mutation {
        AwsMutation::UpdateNodegroupVersion(..) => (EventType::Normal, Transition::Rolling),
        AwsMutation::CreateTemplateVersion(..) | AwsMutation::DeleteTemplateVersions(..) => {
            (EventType::Normal, Transition::Updated)
        }
        _ if is_spec_unchanged && !planned.mutation.is_management_cluster_tag() => {
            (EventType::Warning, Transition::DriftRepaired)
        }
        AwsMutation::CreateNodegroup(..) | AwsMutation::CreateTemplate { .. } | AwsMutation::CreateRole { .. } => {
            (EventType::Normal, Transition::Created)
        }
        AwsMutation::DeleteNodegroup(_) | AwsMutation::DeleteTemplate(_) | AwsMutation::DeleteRole(_) => {
            (EventType::Normal, Transition::Deleted)
        }
        _ => (EventType::Normal, Transition::Updated),
    };
    Event::new(event_type, transition, join_items(&planned.changes, ", "))
}

pub fn describe_drift_repair(cause: &RolloutCause) -> Option<Event> {
    (cause.repairs_drift == Some(true)).then(|| {
        let message = format!(
            "the node group was updated outside ekspool, so its nodes are replaced again: {}",
            join_items(&cause.changes, ", ")
        );
        Event::new(EventType::Warning, Transition::DriftRepaired, message)
    })
}

/// The start of a replacement that reverts an outside update.
pub fn describe_drift_replacement(before: Option<&Binding>, after: &Binding) -> Option<Event> {
    let (None, Some(record)) = (&before?.replacement, &after.replacement) else { return None };
    describe_drift_repair(record.cause.as_ref()?)
}

/// The updates that were open in `status` and have finished according to `report`.
pub fn describe_finished_updates(status: &PoolStatus, report: &PlanReport) -> Vec<Event> {
    let mut events = Vec::new();
    if let Some(rollout) = find_finished(status.update.as_deref(), report.rollout.as_ref()) {
        events.push(match rollout.state {
            UpdateState::Successful => {
                Event::new(EventType::Normal, Transition::Rolled, format!("the nodes run {}", rollout.target))
            }
            _ => describe_failure(Transition::RollFailed, rollout),
        });
    }
    if let Some(update) = find_finished(status.config_update.as_deref(), report.config_update.as_ref())
        && update.state != UpdateState::Successful
    {
        events.push(describe_failure(Transition::ConfigUpdateFailed, update));
    }
    events
}

fn find_finished<'a>(before: Option<&UpdateRecord>, after: Option<&'a UpdateRecord>) -> Option<&'a UpdateRecord> {
    let after = after?;
    (before?.state.is_open() && after.finished_at.is_some()).then_some(after)
}

fn describe_failure(transition: Transition, update: &UpdateRecord) -> Event {
    let message = format!(
        "update {} to {} ended as {} on attempt {}: {}",
        update.id.as_deref().unwrap_or_default(),
        update.target,
        update.state,
        update.attempts,
        describe_errors(update)
    );
    Event::new(EventType::Warning, transition, message)
}

pub fn describe_adoption(before: Option<&Binding>, after: &Binding) -> Option<Event> {
    let name = after.active_name();
    let previous_cluster = before.and_then(|before| before.management_cluster.as_ref());
    let message = match previous_cluster {
        Some(previous) if after.management_cluster.as_ref() != Some(previous) => {
            format!("node group {name} moves here from management cluster {previous}")
        }
        _ if after.origin != Origin::Created && before.is_none_or(|before| before.origin != after.origin) => {
            format!("node group {name} already existed, and now belongs to this pool")
        }
        _ => return None,
    };
    Some(Event::new(EventType::Normal, Transition::TakenOn, message))
}

pub fn describe_replacement_change(before: &Binding, after: &Binding) -> Option<Event> {
    let (blue, green) = (before.active_name(), before.standby_name());
    let phase_before = before.replacement.as_ref().map(|record| record.phase);
    let (event_type, transition, message) = match (phase_before, after.replacement.as_deref()) {
        (None, None) => return None,
        (Some(phase), Some(record)) if phase == record.phase => return None,
        (_, Some(record)) if record.phase == ReplacementPhase::RollingBack => match &record.failure {
            Some(failure) => (EventType::Warning, Transition::RollbackStarted, failure.message.clone()),
            None => {
                (EventType::Normal, Transition::RollbackStarted, format!("node group {green} is no longer requested"))
            }
        },
        (None, Some(_)) => {
            let message = format!("replacing node group {} with {}", after.active_name(), after.standby_name());
            (EventType::Normal, Transition::ReplacementStarted, message)
        }
        (Some(_), Some(record)) => {
            let message = format!("the replacement of node group {blue} with {green} is in phase {}", record.phase);
            (EventType::Normal, Transition::ReplacementProgressed, message)
        }
        (Some(_), None) if after.active_name() == green => {
            (EventType::Normal, Transition::Replaced, format!("node group {green} has replaced {blue}"))
        }
        (Some(_), None) => {
            (EventType::Normal, Transition::RolledBack, format!("node group {blue} stays, and {green} is deleted"))
        }
    };
    Some(Event::new(event_type, transition, message))
}

pub fn describe_deletion_drain(before: Option<&Binding>, after: &Binding) -> Option<Event> {
    if before.and_then(|before| before.deletion_drain.as_ref()) == after.deletion_drain.as_ref() {
        return None;
    }
    let names = after.describe_nodegroups();
    match after.deletion_drain.as_ref()? {
        DeletionDrain::Connecting { .. } => None,
        DeletionDrain::Draining { .. } => Some(Event::new(
            EventType::Normal,
            Transition::DrainStarted,
            format!("draining {names} before its deletion"),
        )),
        DeletionDrain::Skipped { cause } => {
            let message = format!("{names} is deleted without a drain by ekspool: {cause}");
            Some(Event::new(EventType::Warning, Transition::DrainSkipped, message))
        }
    }
}

pub fn describe_outside_deletion(before: &PoolStatus, after: &PoolStatus) -> Option<Event> {
    let (None, Some(last)) = (&before.last_in_service, &after.last_in_service) else { return None };
    let values = [
        Some(format!("size {}", last.desired_size)),
        last.template_version.map(|version| format!("launch template version {version}")),
        last.release_version.as_ref().map(|release| format!("AMI {release}")),
    ];
    let message = format!(
        "node group {} was deleted outside ekspool; it is recreated as it last ran ({}) where the spec and the cluster's version allow",
        before.nodegroup.as_ref()?.name,
        join_items(values.into_iter().flatten(), ", ")
    );
    Some(Event::new(EventType::Warning, Transition::DeletedOutside, message))
}
