//! What happens to the node group when its pool is deleted: it is deleted, or released and kept.

use super::{
    binding_change::BindingChange,
    input::{PlanInput, add_duration},
    launch_template::ownership::claim_template_for_deletion,
    nodegroup::{instances, ownership},
    report::ReportChange,
    sub_plan::SubPlan,
};
use crate::{
    api::{
        binding::BoundTemplate,
        diagnostic::{Diagnostic, Reason},
        names,
        status::ConditionType,
    },
    model::{
        Tags,
        desired::ReleaseCause,
        mutation::{AwsMutation, FieldChange, TagTarget},
        nodegroup::{Nodegroup, NodegroupState},
        observed::{PlanResult, ignore_blocked},
    },
    util::text::join_items,
};

/// The backoff after a failed deletion grows to this multiple of the retry backoff.
const MAX_BACKOFF_FACTOR: i32 = 16;
/// That backoff is this fraction of the time that the deletion has taken so far.
const BACKOFF_DIVISOR: i32 = 5;

pub(super) fn may_delete(input: &PlanInput, nodegroup: &Nodegroup) -> PlanResult<bool> {
    Ok(ownership::is_owned(input, nodegroup) || ownership::is_from_capa(input, nodegroup)?)
}

/// Why the node group is kept, if it is to be kept and still can be.
pub(super) fn find_effective_release_cause(
    input: &PlanInput,
    nodegroup: Option<&Nodegroup>,
    cause: Option<&ReleaseCause>,
) -> PlanResult<Option<ReleaseCause>> {
    let Some(nodegroup) = nodegroup else {
        return Ok(if input.binding.deletion_requested { None } else { cause.cloned() });
    };
    let is_deleting = nodegroup.state == NodegroupState::Deleting;
    if (cause.is_some() && !is_deleting) || !may_delete(input, nodegroup)? {
        return Ok(cause.cloned());
    }
    if is_deleting {
        return Ok(None);
    }
    let adopter = input.observed.waiting_adopter(input.observed.caller(())?.account.clone())?;
    Ok(adopter.clone().map(ReleaseCause::WaitingAdopter))
}

pub(super) fn plan_release_event(input: &PlanInput, nodegroup: Option<&Nodegroup>, cause: &ReleaseCause) -> SubPlan {
    let names = input.binding.describe_nodegroups();
    let outcome = match nodegroup.map(|nodegroup| &nodegroup.state) {
        Some(NodegroupState::DeleteFailed) => format!("{names} stays in EKS, in state DELETE_FAILED"),
        Some(_) => format!("{names} stays in EKS"),
        None => format!("{names} does not exist, and nothing else is deleted"),
    };
    SubPlan::from_report_change(ReportChange::ReleaseEvent(cause.to_event(&outcome)))
}

/// A release must not depend on AWS. If a tag remains, another management cluster needs `ekspool takeover`.
pub(super) fn plan_ownership_release(input: &PlanInput, nodegroup: Option<&Nodegroup>) -> SubPlan {
    SubPlan::build(|plan| {
        if nodegroup.is_none_or(|nodegroup| ownership::is_owned(input, nodegroup)) {
            ignore_blocked(plan_management_cluster_tag_removal(plan, input, nodegroup))?;
        }
        Ok(())
    })
}

/// Releases the pool although `failure` prevented reading its node group.
pub(super) fn plan_unobserved_release(input: &PlanInput, cause: &ReleaseCause, failure: &Diagnostic) -> SubPlan {
    SubPlan::build(|plan| {
        let event = cause.to_unobserved_event(input.binding, failure);
        plan.change_report(ReportChange::ReleaseEvent(event));
        Ok(())
    })
}

fn plan_management_cluster_tag_removal(
    plan: &mut SubPlan,
    input: &PlanInput,
    nodegroup: Option<&Nodegroup>,
) -> PlanResult {
    let mut remove_tag = |target: TagTarget, tags: &Tags| {
        let key = names::MANAGEMENT_CLUSTER_TAG;
        let is_tagged_for_pool = tags.get(names::OWNER_TAG) == Some(&input.binding.pool)
            && tags.contains_key(&names::format_cluster_tag(&input.binding.location.cluster));
        if !is_tagged_for_pool || !tags.contains_key(key) || input.find_foreign_management_cluster(tags).is_some() {
            return Ok(());
        }
        let change = FieldChange::new(format!("{}[{key}]", target.field_name()), tags.get(key), ());
        plan.add_in_place_mutation(input, AwsMutation::Untag(target, vec![key.to_owned()]), vec![change])
    };
    if let Some(nodegroup) = nodegroup {
        remove_tag(TagTarget::for_nodegroup(input.nodegroup_id(), nodegroup), &nodegroup.tags)?;
    }
    // The binding of a restored pool can name a template that has since been recreated.
    let running_id = nodegroup.and_then(|nodegroup| nodegroup.template.as_ref()).map(|running| &running.id);
    if let BoundTemplate::Managed { id: bound_id, .. } = &input.binding.template
        && let Some(id) = running_id.or(bound_id.as_ref())
        && let Some(template) = input.observed.template(id.clone())?
    {
        remove_tag(TagTarget::Template(id.clone()), &template.tags)?;
    }
    if let (Some(name), true) = (&input.binding.role, input.policy.create_roles)
        && let Some(role) = input.observed.role(name.clone())?
    {
        remove_tag(TagTarget::Role(name.clone()), &role.tags)?;
    }
    Ok(())
}

/// Blocks until the node group is deleted. `overridden_cause` is a cause to retain it that arose after deletion began.
pub(super) fn plan_nodegroup_deletion(
    input: &PlanInput,
    nodegroup: Option<&Nodegroup>,
    overridden_cause: Option<&ReleaseCause>,
) -> SubPlan {
    SubPlan::build(|plan| {
        if let Some(cause) = overridden_cause {
            plan.add_diagnostic(Reason::DeletionInProgress.with_message(format!(
                "{cause}, but EKS had already accepted the deletion of node group {}: the deletion is completed",
                input.nodegroup_id().name
            )));
        }
        let Some(nodegroup) = nodegroup else {
            let requested_at = input.binding.requested.as_ref().map(|request| request.at);
            instances::wait_for_created_nodegroup(plan, input)?;
            plan.wait_for_consistency(input, requested_at, Reason::Deleting)?;
            instances::report_absence(plan);
            return Ok(());
        };
        if !may_delete(input, nodegroup)? {
            let message = format!("node group {} does not belong to this pool, and is not deleted", nodegroup.name);
            plan.add_diagnostic(Reason::NoEffect.with_message(message));
            return Ok(());
        }
        plan.change_report(ReportChange::present(nodegroup));
        // Only while the node group runs a template can that template be identified as this pool's.
        claim_template_for_deletion(plan, input, nodegroup)?;
        plan.change_binding(BindingChange::DeletionRequested);
        delete_until_gone(plan, input, nodegroup, Reason::Deleting)
    })
}

/// The same for the second node group of a replacement. `input` is the view of that one.
pub(super) fn plan_standby_deletion(input: &PlanInput, nodegroup: Option<&Nodegroup>) -> SubPlan {
    SubPlan::build(|plan| match nodegroup {
        Some(nodegroup) => {
            plan.change_binding(BindingChange::DeletionRequested);
            delete_until_gone(plan, input, nodegroup, Reason::Deleting)
        }
        None => plan.wait_for_consistency(
            input,
            input.binding.requested.as_ref().map(|request| request.at),
            Reason::Deleting,
        ),
    })
}

/// Requests the deletion, repeats it after a failure, and is blocked with `reason` while the node group exists.
pub(super) fn delete_until_gone(
    plan: &mut SubPlan,
    input: &PlanInput,
    nodegroup: &Nodegroup,
    reason: Reason,
) -> PlanResult {
    if nodegroup.state == NodegroupState::DeleteFailed {
        wait_for_deletion_backoff(plan, input, nodegroup)?;
    }
    if nodegroup.state != NodegroupState::Deleting {
        delete_nodegroup(plan, input, nodegroup)?;
    }
    Err(reason.with_message(format!("EKS is deleting node group {}", nodegroup.name)).into())
}

fn wait_for_deletion_backoff(plan: &mut SubPlan, input: &PlanInput, nodegroup: &Nodegroup) -> PlanResult {
    let failed_at = input.find_transition_time(ConditionType::Stalled, Reason::DeleteFailed).unwrap_or(input.now);
    let up_to_date = input.status.find_condition(ConditionType::UpToDate);
    let started_at = up_to_date.map_or(failed_at, |condition| condition.last_transition_time);
    let min_backoff = input.policy.retry_backoff;
    let backoff = (failed_at.duration_since(started_at) / BACKOFF_DIVISOR)
        .clamp(min_backoff, min_backoff.saturating_mul(MAX_BACKOFF_FACTOR));
    let retry_at = add_duration(failed_at, backoff);
    if input.now < retry_at {
        plan.requeue_at(retry_at);
        return Err(report_delete_failure(nodegroup, "remove what blocks it; the deletion is retried").into());
    }
    Ok(())
}

/// Someone else deleted the node group of a live pool, and EKS failed to. It may still have nodes, so the deletion is
/// completed only on `ekspool retry`.
pub(super) fn plan_failed_deletion(input: &PlanInput, nodegroup: &Nodegroup) -> SubPlan {
    SubPlan::build(|plan| {
        if nodegroup.state != NodegroupState::DeleteFailed {
            plan.change_binding(BindingChange::RetryAtDeleteFailure(None));
            return Ok(());
        }
        let retry = input.pool.retry.clone().unwrap_or_default();
        match &input.binding.retry_at_delete_failure {
            Some(earlier) if !retry.is_empty() && *earlier != retry => return delete_nodegroup(plan, input, nodegroup),
            Some(_) => {}
            None => plan.change_binding(BindingChange::RetryAtDeleteFailure(Some(retry))),
        }
        let advice =
            format!("remove what blocks it and run `ekspool retry {}` to delete and recreate it", input.pool.key.name);
        Err(report_delete_failure(nodegroup, &advice).into())
    })
}

fn report_delete_failure(nodegroup: &Nodegroup, advice: &str) -> Diagnostic {
    let issues = join_items(&nodegroup.issues, "; ");
    Reason::DeleteFailed.with_message(format!("EKS could not delete node group {}: {issues}; {advice}", nodegroup.name))
}

pub(super) fn delete_nodegroup(plan: &mut SubPlan, input: &PlanInput, nodegroup: &Nodegroup) -> PlanResult {
    let change = FieldChange::new("nodegroup", &nodegroup.name, ());
    plan.add_in_place_mutation(input, AwsMutation::DeleteNodegroup(input.nodegroup_id()), vec![change])
}
