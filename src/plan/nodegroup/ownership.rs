//! Whether an existing node group belongs to this pool.

use super::instances;
use crate::{
    api::{binding::Origin, diagnostic::Reason, names, status::ConditionType},
    model::{desired::DesiredNodegroup, mutation::TagTarget, nodegroup::Nodegroup, observed::PlanResult},
    plan::{
        binding_change::BindingChange,
        input::{PlanInput, add_duration},
        report::ReportChange,
        sub_plan::SubPlan,
        tags,
    },
};

/// In another account the node group would appear absent, and be created twice or left behind.
pub fn plan_account_check(input: &PlanInput) -> SubPlan {
    SubPlan::build(|plan| {
        let account = &input.observed.caller(())?.account;
        match &input.binding.account {
            None => plan.change_binding(BindingChange::Account(account.clone())),
            Some(bound) if bound == account => {}
            Some(bound) => {
                let message = format!(
                    "the pool's identity resolves to account {account}, and node group {} is in account {bound}",
                    input.nodegroup_id().name
                );
                return Err(Reason::BindingMismatch.with_message(message).into());
            }
        }
        Ok(())
    })
}

/// Blocks a takeover while CAPA may still be reconciling the pool.
pub fn plan_capa_wait(input: &PlanInput, nodegroup: Option<&Nodegroup>) -> SubPlan {
    SubPlan::build(|plan| {
        if !input.pool.capa_may_be_reconciling {
            return Ok(());
        }
        // Only ekspool writes this condition, so it is no older than the CAPA pause annotation.
        let up_to_date = input.status.find_condition(ConditionType::UpToDate);
        let since = up_to_date.map_or(input.now, |condition| condition.last_transition_time);
        let deadline = add_duration(since, input.policy.takeover_wait);
        if input.now >= deadline && !nodegroup.is_some_and(|nodegroup| nodegroup.state.is_in_transition()) {
            return Ok(());
        }
        plan.requeue_at(deadline);
        let message = format!(
            "waiting up to {:#} for CAPA to finish its reconcile and set Paused=True; if CAPA is not running, annotate the pool with {}=now",
            input.policy.takeover_wait,
            names::TAKE_OVER
        );
        Err(Reason::WaitingForCapa.with_message(message).into())
    })
}

/// By its tags or, if someone removed the owner tag, by the ARN in status, which only ekspool writes.
pub fn is_tagged_for_pool(input: &PlanInput, nodegroup: &Nodegroup) -> bool {
    match nodegroup.owner() {
        Some(owner) => owner == input.binding.pool,
        None => instances::is_in_status(input, nodegroup),
    }
}

pub fn is_owned(input: &PlanInput, nodegroup: &Nodegroup) -> bool {
    is_tagged_for_pool(input, nodegroup) && input.find_foreign_management_cluster(&nodegroup.tags).is_none()
}

fn describe_foreign_owner(input: &PlanInput, management_cluster: &str) -> String {
    let key = &input.pool.key;
    format!(
        "belongs to management cluster {management_cluster}: to move it here, run `ekspool takeover {} -n {}`",
        key.name, key.namespace
    )
}

/// The ownership check for a node group that is tagged for this pool.
pub fn plan_management_cluster_check(input: &PlanInput, nodegroup: &Nodegroup) -> SubPlan {
    SubPlan::build(|plan| {
        let foreign_cluster = input.find_foreign_management_cluster(&nodegroup.tags);
        plan.change_report(ReportChange::ForeignManagementCluster(foreign_cluster.map(str::to_owned)));
        let Some(uid) = foreign_cluster else { return Ok(()) };
        let message = format!("node group {} {}", nodegroup.name, describe_foreign_owner(input, uid));
        Err(Reason::NodegroupNotOwned.with_message(message).into())
    })
}

/// Whether CAPA created the node group for this object.
pub fn is_from_capa(input: &PlanInput, nodegroup: &Nodegroup) -> PlanResult<bool> {
    let has_capa_tags = nodegroup.owner().is_none()
        && nodegroup.tags.contains_key(&names::format_cluster_tag(&input.binding.location.cluster))
        && input.find_foreign_management_cluster(&nodegroup.tags).is_none();
    let is_takeover = input.pool.is_confirmed_by_parents && input.binding.origin == Origin::TakenOver;
    Ok(has_capa_tags && is_takeover && find_conflicting_pool(input)?.is_none())
}

fn find_conflicting_pool<'a>(input: &PlanInput<'a>) -> PlanResult<Option<&'a str>> {
    Ok(input.observed.conflicting_pool(input.observed.caller(())?.account.clone())?.as_deref())
}

/// Is blocked unless the pool owns the node group or may adopt it.
pub fn plan_ownership_check(input: &PlanInput, desired: &DesiredNodegroup, nodegroup: &Nodegroup) -> SubPlan {
    SubPlan::build(|plan| {
        let foreign_cluster = input.find_foreign_management_cluster(&nodegroup.tags);
        plan.change_report(ReportChange::ForeignManagementCluster(foreign_cluster.map(str::to_owned)));
        if is_owned(input, nodegroup) {
            return Ok(());
        }
        let blocker = match foreign_cluster {
            Some(uid) => Some(describe_foreign_owner(input, uid)),
            None if is_from_capa(input, nodegroup)? => None,
            None => find_adoption_blocker(input, desired, nodegroup)?,
        };
        if let Some(blocker) = &blocker {
            let message = format!("node group {} exists and {blocker}", nodegroup.name);
            plan.add_diagnostic(Reason::NodegroupNotOwned.with_message(message));
        }
        let observation = instances::observe_unowned_nodegroup(plan, input, nodegroup);
        plan.continue_if_blocked(observation)?;
        match blocker {
            Some(_) => plan.require_no_errors(plan.diagnostics.clone()),
            None => Ok(()),
        }
    })
}

fn find_adoption_blocker(
    input: &PlanInput,
    desired: &DesiredNodegroup,
    nodegroup: &Nodegroup,
) -> PlanResult<Option<String>> {
    let live_owner = match nodegroup.owner() {
        Some(owner) => input.observed.pool_exists(owner.to_owned())?.then_some(owner),
        None => find_conflicting_pool(input)?,
    };
    Ok(match (live_owner, desired.adopt) {
        (None, true) => None,
        (None, false) => Some(
            "does not belong to this pool: set spec.adopt to true to adopt it, or choose another spec.eksNodegroupName"
                .into(),
        ),
        (Some(owner), true) => Some(format!(
            "belongs to pool {owner}: to move it to this pool, set deletionPolicy Retain on that pool and delete it"
        )),
        (Some(owner), false) => Some(format!("belongs to pool {owner}: choose another spec.eksNodegroupName")),
    })
}

/// Claims the node group. This precedes every other mutation, so that another management cluster stops first.
pub fn plan_claim(input: &PlanInput, nodegroup: &Nodegroup) -> SubPlan {
    SubPlan::build(|plan| {
        // A restored binding keeps its ARN until it has been compared with the node group.
        if !input.binding.restored || input.binding.replacement.is_some() {
            plan.change_binding(BindingChange::Arn(nodegroup.arn.clone()));
        }
        plan.change_binding(BindingChange::ManagementCluster(input.pool.management_cluster.clone()));
        let target = TagTarget::for_nodegroup(input.nodegroup_id(), nodegroup);
        tags::plan_claim(plan, input, target, &nodegroup.tags).map(drop)
    })
}
