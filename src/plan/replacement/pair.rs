//! The two node groups of a pool.

use crate::{
    api::{binding::ReplacementRecord, replacement::ReplacementStatus},
    model::{
        nodegroup::{Nodegroup, NodegroupState},
        observed::PlanResult,
        workload::ProviderIds,
    },
    plan::{input::PlanInput, nodegroup::instances::report_health, report::ReportChange, sub_plan::SubPlan},
};

/// A node group that the pool owns, or its absence.
#[derive(Clone, Default)]
pub struct Member<'a> {
    pub nodegroup: Option<&'a Nodegroup>,
    pub ids: ProviderIds,
}

impl<'a> Member<'a> {
    /// Fails unless the instance list is complete. A node group that is degraded, or is being created or deleted, may
    /// lack its Auto Scaling group, and then has no instances.
    pub fn read(input: &PlanInput, nodegroup: Option<&'a Nodegroup>) -> PlanResult<Self> {
        if let Some(nodegroup) = nodegroup
            && matches!(nodegroup.state, NodegroupState::Active | NodegroupState::Updating)
        {
            input.require_auto_scaling_groups(nodegroup)?;
        }
        Self::read_existing_instances(input, nodegroup)
    }

    /// An Auto Scaling group that does not exist has no instances.
    pub fn read_existing_instances(input: &PlanInput, nodegroup: Option<&'a Nodegroup>) -> PlanResult<Self> {
        let mut ids = ProviderIds::new();
        for name in nodegroup.iter().flat_map(|nodegroup| &nodegroup.auto_scaling_groups) {
            let group = input.observed.auto_scaling_group(name.clone())?;
            ids.extend(group.iter().flat_map(|group| group.provider_ids.iter().cloned()));
        }
        Ok(Self { nodegroup, ids })
    }

    pub fn in_service(&self) -> Option<&'a Nodegroup> {
        self.nodegroup.filter(|nodegroup| nodegroup.state.is_in_service())
    }

    pub fn has_state(&self, state: NodegroupState) -> bool {
        self.nodegroup.is_some_and(|nodegroup| nodegroup.state == state)
    }

    /// It does not exist, or its deletion has begun.
    pub fn is_going_away(&self) -> bool {
        self.nodegroup.is_none()
            || self.has_state(NodegroupState::Deleting)
            || self.has_state(NodegroupState::DeleteFailed)
    }
}

pub struct Pair<'a> {
    pub blue: Member<'a>,
    pub green: Member<'a>,
}

impl Pair<'_> {
    pub fn all_ids(&self) -> ProviderIds {
        &self.blue.ids | &self.green.ids
    }
}

/// Reports both node groups as one, so that no instance leaves `providerIDList` while it exists.
pub fn plan_report(pair: &Pair) -> SubPlan {
    SubPlan::build(|plan| {
        let (blue, green) = (&pair.blue, &pair.green);
        let Some(serving) = blue.in_service().or(green.in_service()).or(blue.nodegroup).or(green.nodegroup) else {
            return Ok(());
        };
        plan.diagnostics.extend(report_health(serving));
        plan.change_report(ReportChange::present(serving));
        plan.change_report(ReportChange::ProviderIds(pair.all_ids().into_iter().collect()));
        let nodegroups = [blue.nodegroup, green.nodegroup].into_iter().flatten();
        let names = nodegroups.flat_map(|nodegroup| nodegroup.auto_scaling_groups.iter().cloned()).collect();
        plan.change_report(ReportChange::PolledGroups(names));
        Ok(())
    })
}

pub fn build_status(input: &PlanInput, record: &ReplacementRecord, pair: &Pair) -> ReplacementStatus {
    let green_size = pair.green.in_service().map_or(record.green_size, |green| green.settings.sizes.desired);
    ReplacementStatus {
        phase: record.phase,
        from: input.binding.active_name(),
        to: Some(input.binding.standby_name()),
        since: Some(record.phase_started_at),
        old_nodes: pair.blue.ids.len().try_into().ok(),
        new_nodes: Some(green_size),
        // The counts remain while they cannot be read.
        ..input.report.replacement.clone().unwrap_or_default()
    }
}
