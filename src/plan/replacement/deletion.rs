//! The drain that precedes a pool's deletion, and the removal of temporary settings when a pool is released instead.

use super::{config, drain, pair::Pair, workload};
use crate::{
    api::{
        binding::DeletionDrain,
        diagnostic::Reason,
        replacement::{DrainPolicy, ReplacementPhase, ReplacementStatus},
    },
    model::{
        nodegroup::{MutableConfig, Nodegroup, ScalingConfig},
        observed::{PlanError, PlanResult},
        workload::{DrainPurpose, DrainTask, ProviderIds, WorkloadError, WorkloadQuery},
    },
    plan::{
        binding_change::BindingChange,
        input::{PlanInput, add_duration},
        nodegroup::{attempts, config::apply_config},
        report::ReportChange,
        sub_plan::SubPlan,
    },
};

pub fn needs_drain(input: &PlanInput) -> bool {
    input.pool.replacement_settings.drain.policy != DrainPolicy::Never && !input.pool.is_cluster_deleting
}

/// Is blocked until the nodes are drained or the drain is skipped.
pub fn plan_deletion_drain(input: &PlanInput, pair: &Pair) -> SubPlan {
    SubPlan::build(|plan| {
        let members = [&pair.blue, &pair.green].into_iter().filter(|member| !member.is_going_away());
        let ids: ProviderIds = members.flat_map(|member| member.ids.iter().cloned()).collect();
        let settings = input.pool.replacement_settings.drain;
        if ids.is_empty() {
            return Ok(());
        }
        let since = match &input.binding.deletion_drain {
            Some(DeletionDrain::Draining { since }) => *since,
            Some(DeletionDrain::Skipped { .. }) if settings.policy == DrainPolicy::IfReachable || settings.force => {
                return Ok(());
            }
            _ => {
                let state = decide_drain(plan, input, &ids)?;
                plan.change_binding(BindingChange::DeletionDrain(state));
                plan.needs_replanning = true;
                return Err(Reason::Draining.with_message("preparing to drain the nodes").into());
            }
        };
        plan.change_report(ReportChange::Replacement(Some(ReplacementStatus {
            phase: ReplacementPhase::Draining,
            from: input.binding.active_name(),
            since: Some(since),
            old_nodes: ids.len().try_into().ok(),
            ..ReplacementStatus::default()
        })));
        let result = drain::run_task(plan, input, drain::build_task(input, DrainPurpose::Deletion, since, &ids));
        let progress = match result {
            // Like a forced pod deletion, this waits for the timeout, so that a brief outage does not end the drain.
            Err(PlanError::Blocked(_)) if settings.force && input.now >= add_duration(since, settings.node_timeout) => {
                return Ok(());
            }
            result => result?,
        };
        if !progress.is_drained {
            return Err(Reason::Draining.with_message("draining the nodes before the node group is deleted").into());
        }
        drain::require_no_remaining_pods(input, &ids, Reason::Draining)
    })
}

/// Returns `Draining` or `Skipped`, or is blocked while the cluster may still answer.
fn decide_drain(plan: &mut SubPlan, input: &PlanInput, ids: &ProviderIds) -> PlanResult<DeletionDrain> {
    let settings = input.pool.replacement_settings.drain;
    // A replacement that has cordoned nodes has begun a drain, and has shown that the cluster can be reached.
    let has_begun = input.binding.replacement.as_ref().is_some_and(|record| record.is_blue_cordoned);
    let is_optional = settings.force || (settings.policy == DrainPolicy::IfReachable && !has_begun);
    if let Err(error) = input.observed.workload(Box::new(WorkloadQuery::Access))? {
        let cause = workload::report_error(input, error);
        if !is_optional {
            return Err(cause.into());
        }
        let since = match input.binding.deletion_drain {
            Some(DeletionDrain::Connecting { since }) => since,
            _ => input.now,
        };
        let deadline = add_duration(since, input.policy.drain_connect_timeout);
        if matches!(error, WorkloadError::Denied(_)) || input.now >= deadline {
            return Ok(DeletionDrain::Skipped { cause: cause.to_string() });
        }
        plan.change_binding(BindingChange::DeletionDrain(DeletionDrain::Connecting { since }));
        plan.requeue_at(deadline);
        let message = format!(
            "{cause}; after {:#} the node group is deleted without a drain",
            input.policy.drain_connect_timeout
        );
        return Err(Reason::Deleting.with_message(message).into());
    }
    if settings.policy == DrainPolicy::IfReachable {
        let terminating = input.observed.terminating_provider_ids(())?;
        if workload::read_nodes(input, ids)?.other_schedulable.is_subset(terminating) {
            return Ok(DeletionDrain::Skipped { cause: "the cluster has no other schedulable Node".into() });
        }
    }
    Ok(DeletionDrain::Draining { since: input.now })
}

/// Removes ekspool's cordons. Is blocked while that is under way, and gives up if the cluster cannot be reached.
pub fn plan_uncordon(input: &PlanInput, pair: &Pair) -> SubPlan {
    SubPlan::build(|plan| {
        let has_cordons = matches!(input.binding.deletion_drain, Some(DeletionDrain::Draining { .. }))
            || input
                .binding
                .replacement
                .as_ref()
                .is_some_and(|record| record.is_blue_cordoned || record.is_green_cordoned);
        if !has_cordons {
            return Ok(());
        }
        let task = drain::build_task(input, DrainPurpose::Deletion, Default::default(), &ProviderIds::new());
        match drain::run_task(plan, input, DrainTask { uncordon: pair.all_ids(), ..task }) {
            Ok(progress) if progress.is_uncordoned => Ok(()),
            Ok(_) => Err(Reason::Updating.with_message("uncordoning the nodes before the pool is released").into()),
            Err(PlanError::Blocked(cause)) => {
                let message =
                    format!("the nodes may still be cordoned, because {cause}: run `kubectl uncordon` on them");
                plan.add_diagnostic(Reason::NoEffect.with_message(message));
                Ok(())
            }
            Err(missing) => Err(missing),
        }
    })
}

/// Removes a replacement's taint and size limits from one node group. Is blocked only while an update runs.
pub fn plan_config_restoration(input: &PlanInput, nodegroup: &Nodegroup) -> SubPlan {
    SubPlan::build(|plan| {
        let Some(original) = input.binding.replacement.as_ref().map(|record| record.blue_scaling) else {
            return Ok(());
        };
        let (current, size) = (&nodegroup.settings, nodegroup.settings.sizes.desired);
        let sizes = ScalingConfig { min: original.min.min(size), max: original.max.max(size), desired: size };
        let mut restored = MutableConfig { sizes, ..current.clone() };
        restored.taints.remove(&config::build_drain_taint());
        if restored == *current {
            return Ok(());
        }
        if let Some(running) = attempts::find_running_update(input, nodegroup) {
            return Err(running.into());
        }
        match apply_config(plan, input, nodegroup, &restored) {
            Err(PlanError::Blocked(cause)) if cause.reason != Reason::Updating => {
                let message = format!("node group {} keeps the replacement's sizes and taint: {cause}", nodegroup.name);
                plan.add_diagnostic(Reason::NoEffect.with_message(message));
                Ok(())
            }
            result => result,
        }
    })
}
