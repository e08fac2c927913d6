//! The order in which a deleted pool's concerns are planned.

use super::{
    deletion, iam_role,
    launch_template::ownership::plan_template_deletion,
    merged_plan::{MergedPlan, NextAction, Side},
    nodegroup::ownership,
    replacement::{
        deletion as drain,
        discovery::read_active_nodegroup,
        pair::{self, Member, Pair},
        progress,
    },
};
use crate::model::{
    desired::ReleaseCause,
    nodegroup::{Nodegroup, NodegroupState},
    observed::{ObservedState, PlanError, PlanResult},
};

/// The pool's node groups. `standby` exists only during a replacement.
#[derive(Clone, Copy)]
struct Nodegroups<'a> {
    active: Option<&'a Nodegroup>,
    standby: Option<&'a Nodegroup>,
}

/// `cause` is set if the node group is to be kept.
pub(super) fn plan_deleted_pool(
    plan: &mut MergedPlan,
    observed: &ObservedState,
    cause: Option<&ReleaseCause>,
) -> PlanResult<NextAction> {
    let nodegroups = match (read_nodegroups(plan, observed), cause) {
        (Err(PlanError::Blocked(failure)), Some(cause)) => {
            plan.merge(deletion::plan_unobserved_release(&plan.input(), cause, &failure))?;
            return Ok(NextAction::Release);
        }
        (result, _) => result?,
    };
    // Whether a release is still possible depends on the node group that is not yet being deleted.
    let is_active_gone = nodegroups.active.is_none_or(|active| active.state == NodegroupState::Deleting);
    let (side, remaining) = match nodegroups.standby {
        Some(standby) if is_active_gone => (Side::Green, Some(standby)),
        _ => (Side::Blue, nodegroups.active),
    };
    match plan.with_side(side, |plan| deletion::find_effective_release_cause(&plan.input(), remaining, cause))? {
        Some(cause) => plan_release(plan, nodegroups, remaining, &cause)?,
        None => plan_deletion(plan, nodegroups, cause)?,
    }
    Ok(NextAction::Release)
}

fn read_nodegroups<'a>(plan: &mut MergedPlan, observed: &'a ObservedState) -> PlanResult<Nodegroups<'a>> {
    let active = read_active_nodegroup(plan, observed)?;
    let input = &plan.input();
    let standby = match input.binding.replacement {
        Some(_) => observed.nodegroup(input.standby_id())?.as_ref(),
        None => None,
    };
    Ok(Nodegroups { active, standby: standby.filter(|standby| ownership::is_owned(input, standby)) })
}

/// Reads the instances of the node groups that the pool may delete.
fn read_instances<'a>(plan: &MergedPlan, nodegroups: Nodegroups<'a>) -> PlanResult<Pair<'a>> {
    let input = &plan.input();
    let active = match nodegroups.active {
        Some(active) if deletion::may_delete(input, active)? => Some(active),
        _ => None,
    };
    Ok(Pair {
        blue: Member::read_existing_instances(input, active)?,
        green: Member::read_existing_instances(input, nodegroups.standby)?,
    })
}

fn plan_release(
    plan: &mut MergedPlan,
    nodegroups: Nodegroups,
    remaining: Option<&Nodegroup>,
    cause: &ReleaseCause,
) -> PlanResult {
    let binding = plan.input().binding;
    let is_replacing = binding.replacement.is_some();
    if is_replacing || binding.deletion_drain.is_some() {
        match read_instances(plan, nodegroups) {
            Ok(pair) => plan_temporary_settings_removal(plan, &pair)?,
            Err(PlanError::Blocked(failure)) => plan.continue_if_blocked(Err(failure.into()))?,
            Err(missing) => return Err(missing),
        }
    }
    plan.merge_prerequisite(deletion::plan_release_event(&plan.input(), remaining, cause))?;
    plan.merge_prerequisite(deletion::plan_ownership_release(&plan.input(), nodegroups.active))?;
    if is_replacing {
        plan.with_side(Side::Green, |plan| {
            plan.merge_prerequisite(deletion::plan_ownership_release(&plan.input(), nodegroups.standby))
        })?;
    }
    Ok(())
}

fn plan_temporary_settings_removal(plan: &mut MergedPlan, pair: &Pair) -> PlanResult {
    plan.merge_prerequisite(drain::plan_uncordon(&plan.input(), pair))?;
    for (side, member) in [(Side::Blue, &pair.blue), (Side::Green, &pair.green)] {
        if let Some(nodegroup) = member.in_service() {
            plan.with_side(side, |plan| {
                plan.merge_prerequisite(drain::plan_config_restoration(&plan.input(), nodegroup))
            })?;
        }
    }
    Ok(())
}

/// Is blocked until everything that the pool owns is deleted.
fn plan_deletion(plan: &mut MergedPlan, nodegroups: Nodegroups, overridden_cause: Option<&ReleaseCause>) -> PlanResult {
    let Nodegroups { active, standby } = nodegroups;
    plan.merge_prerequisite(ownership::plan_capa_wait(&plan.input(), active))?;
    if drain::needs_drain(&plan.input()) {
        let pair = read_instances(plan, nodegroups)?;
        plan.merge_prerequisite(pair::plan_report(&pair))?;
        plan.merge_prerequisite(drain::plan_deletion_drain(&plan.input(), &pair))?;
    }
    let is_replacing = plan.input().binding.replacement.is_some();
    let standby_result = match is_replacing {
        true => plan.with_side(Side::Green, |plan| {
            plan.merge_prerequisite(deletion::plan_standby_deletion(&plan.input(), standby))
        }),
        false => Ok(()),
    };
    if active.is_some() || standby_result.is_ok() {
        plan.merge_prerequisite(deletion::plan_nodegroup_deletion(&plan.input(), active, overridden_cause))?;
    }
    standby_result?;
    if is_replacing {
        progress::plan_cleanup(plan, Side::Green)?;
    }
    plan.merge_prerequisite(plan_template_deletion(&plan.input(), active))?;
    plan.merge_prerequisite(iam_role::plan_role_deletion(&plan.input()))
}
