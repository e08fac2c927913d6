//! Merges sub-plans into a plan.

use super::{
    input::PlanInput,
    mutation::PlannedMutation,
    report::PlanReport,
    request::{PlanRequest, PlanScope},
    requeue::{PlannedRequeue, compute_requeue},
    sub_plan::SubPlan,
};
use crate::{
    api::binding::Binding,
    model::observed::{ObservedState, PlanError, PlanResult},
};
use jiff::Timestamp;

#[derive(Clone, Debug)]
pub struct Plan {
    /// A changed binding, to store before the action.
    pub binding: Option<Binding>,
    pub action: NextAction,
    pub report: PlanReport,
    /// When to reconcile again if the action is `Idle`.
    pub requeue: PlannedRequeue,
}

#[derive(Clone, Debug, strum::IntoStaticStr)]
pub enum NextAction {
    Idle,
    Mutate(Box<PlannedMutation>),
    /// Plan again once the binding is stored.
    Replan,
    /// Remove the finalizer.
    Release,
    /// Return the pool to CAPA.
    HandBack,
}

impl NextAction {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Mutate(planned) => planned.mutation.name(),
            other => other.into(),
        }
    }
}

/// One of the two node groups of a replacement.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Blue,
    Green,
}

pub(super) struct MergedPlan<'a> {
    request: PlanRequest<'a>,
    observed: &'a ObservedState,
    now: Timestamp,
    binding: Binding,
    report: PlanReport,
    /// Only the first is sent. The pool is then planned again with its result.
    first_mutation: Option<PlannedMutation>,
    needs_replanning: bool,
}

impl<'a> MergedPlan<'a> {
    pub fn new(request: PlanRequest<'a>, observed: &'a ObservedState, now: Timestamp) -> Self {
        let (binding, report) = (request.pool.binding.clone(), PlanReport::from_status(request.status));
        Self { request, observed, now, binding, report, first_mutation: None, needs_replanning: false }
    }

    pub fn input(&self) -> PlanInput<'_> {
        PlanInput {
            pool: self.request.pool,
            is_bound: self.request.stored_binding.is_some(),
            is_dry_run: self.request.scope == PlanScope::Everything,
            status: self.request.status,
            policy: self.request.policy,
            observed: self.observed,
            now: self.now,
            binding: &self.binding,
            report: &self.report,
            has_mutation: self.first_mutation.is_some(),
        }
    }

    pub fn needs_replanning(&self) -> bool {
        self.needs_replanning
    }

    /// Runs `plan_side` with a binding whose own fields describe that node group.
    pub fn with_side<T>(&mut self, side: Side, plan_side: impl FnOnce(&mut Self) -> T) -> T {
        if side == Side::Blue {
            return plan_side(self);
        }
        self.binding.swap_nodegroups();
        let result = plan_side(self);
        self.binding.swap_nodegroups();
        result
    }

    /// Merges a sub-plan that later ones depend on: if it is blocked, so is the caller.
    pub fn merge_prerequisite(&mut self, sub_plan: SubPlan) -> PlanResult {
        let SubPlan { mutations, diagnostics, binding_changes, report_changes, requeue_times, needs_replanning, error } =
            sub_plan;
        self.needs_replanning |= needs_replanning;
        self.first_mutation = self.first_mutation.take().or(mutations.into_iter().next());
        diagnostics.into_iter().for_each(|diagnostic| self.report.add_diagnostic(diagnostic));
        binding_changes.into_iter().for_each(|change| change.apply_to(&mut self.binding));
        report_changes.into_iter().for_each(|change| self.report.apply(change));
        let future_times = requeue_times.into_iter().filter(|time| *time > self.now);
        self.report.recheck_at = future_times.chain(self.report.recheck_at).min();
        error.map_or(Ok(()), Err)
    }

    /// Merges an independent sub-plan: if it is blocked, that is reported and planning continues.
    pub fn merge(&mut self, sub_plan: SubPlan) -> PlanResult {
        let result = self.merge_prerequisite(sub_plan);
        self.continue_if_blocked(result)
    }

    pub fn continue_if_blocked(&mut self, result: PlanResult) -> PlanResult {
        match result {
            Err(PlanError::Blocked(diagnostic)) => self.report.add_diagnostic(diagnostic),
            other => other?,
        }
        Ok(())
    }

    /// `final_action` is taken if no mutation is left.
    pub fn finish(self, final_action: NextAction) -> Plan {
        let Self { request, now, mut binding, report, first_mutation, needs_replanning, .. } = self;
        let initial = &request.pool.binding;
        if !binding.tags.is_subset(&initial.tags) || !binding.hooks.is_subset(&initial.hooks) {
            binding.listed_at = Some(now);
        }
        // The binding brings the finalizer, so a pool gets neither until it has something in AWS.
        let needs_binding =
            request.stored_binding.is_some() || report.present_nodegroup().is_some() || first_mutation.is_some();
        let is_changed = request.stored_binding != Some(&binding);
        let final_action =
            if needs_replanning && needs_binding && is_changed { NextAction::Replan } else { final_action };
        let action = first_mutation.map_or(final_action, |planned| NextAction::Mutate(Box::new(planned)));
        let binding = (needs_binding && is_changed && !matches!(action, NextAction::Release)).then_some(binding);
        let requeue = compute_requeue(&report, request.status, &request.policy.intervals, now);
        Plan { binding, action, report, requeue }
    }
}
