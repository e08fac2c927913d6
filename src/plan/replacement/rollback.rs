//! The `RollingBack` phase: uncordons blue, drains green and deletes green.

use super::{drain, pair::Pair, workload};
use crate::{
    api::{binding::ReplacementRecord, diagnostic::Reason},
    model::{
        observed::PlanResult,
        workload::{DrainPurpose, DrainTask, ProviderIds},
    },
    plan::{binding_change::BindingChange, deletion, input::PlanInput, sub_plan::SubPlan},
};

/// Is blocked until green is gone and blue is uncordoned. `input` is the view of green.
pub fn plan_green_removal(
    input: &PlanInput,
    record: &ReplacementRecord,
    pair: &Pair,
    is_blue_restored: bool,
) -> SubPlan {
    SubPlan::build(|plan| {
        let name = input.nodegroup_id().name;
        let cause = record.failure.as_ref().map_or("the spec changed", |failure| &failure.message);
        let report_step = |step: &str| Reason::RollingBack.with_message(format!("{step} ({cause})"));
        // Without blue, this phase is reached only if green failed, and its pods have nowhere to go.
        let needs_drain = !pair.green.is_going_away() && !pair.green.ids.is_empty() && !pair.blue.is_going_away();
        // Green's pods may leave only once blue can take them: uncordoned, untainted, and with Ready Nodes.
        let may_drain = needs_drain && is_blue_restored && can_blue_take_pods(input, pair)?;
        if may_drain && !record.is_green_cordoned {
            plan.change_binding(BindingChange::MarkGreenCordoned);
        }
        let drained_ids = if may_drain { pair.green.ids.clone() } else { ProviderIds::new() };
        let task = DrainTask {
            uncordon: if record.is_blue_cordoned { pair.blue.ids.clone() } else { ProviderIds::new() },
            destination: pair.blue.ids.clone(),
            ..drain::build_task(input, DrainPurpose::Rollback, record.phase_started_at, &drained_ids)
        };
        let progress = drain::run_task(plan, input, task)?;
        if !progress.is_uncordoned || (needs_drain && !may_drain) {
            return Err(report_step("waiting for the old node group to take pods again").into());
        }
        if needs_drain {
            if !progress.is_drained {
                return Err(report_step(&format!("draining node group {name}")).into());
            }
            drain::require_no_remaining_pods(input, &pair.green.ids, Reason::RollingBack)?;
        }
        match pair.green.nodegroup {
            Some(green) => deletion::delete_until_gone(plan, input, green, Reason::RollingBack),
            // EKS may not list it yet, even if the response to its creation gave its ARN.
            None => plan.wait_for_consistency(
                input,
                record.green.requested.as_ref().map(|request| request.at),
                Reason::RollingBack,
            ),
        }
    })
}

fn can_blue_take_pods(input: &PlanInput, pair: &Pair) -> PlanResult<bool> {
    let Some(blue) = pair.blue.in_service() else { return Ok(false) };
    if blue.settings.sizes.desired == 0 {
        return Ok(true);
    }
    let nodes = workload::read_nodes(input, &pair.blue.ids)?;
    Ok(nodes.ready_count > 0 && nodes.cordoned_count == 0)
}
