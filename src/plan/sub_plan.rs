//! The result of planning one concern.

use super::{
    binding_change::BindingChange,
    input::{PlanInput, add_duration},
    mutation::PlannedMutation,
    report::ReportChange,
};
use crate::{
    api::{
        binding::ReplacementRecord,
        diagnostic::{Diagnostic, Reason},
    },
    model::{
        mutation::{AwsMutation, FieldChange},
        observed::{PlanError, PlanResult},
    },
    util::json,
};
use jiff::Timestamp;
use serde::Serialize;

#[derive(Default)]
#[must_use]
pub(super) struct SubPlan {
    pub mutations: Vec<PlannedMutation>,
    pub diagnostics: Vec<Diagnostic>,
    pub binding_changes: Vec<BindingChange>,
    pub report_changes: Vec<ReportChange>,
    pub requeue_times: Vec<Timestamp>,
    /// The pool is to be planned again as soon as the binding is stored.
    pub needs_replanning: bool,
    /// Why planning stopped early. What was planned before that remains valid.
    pub error: Option<PlanError>,
}

impl SubPlan {
    pub fn build(plan_concern: impl FnOnce(&mut Self) -> PlanResult) -> Self {
        let mut plan = Self::default();
        plan.error = plan_concern(&mut plan).err();
        plan
    }

    pub fn from_report_change(change: ReportChange) -> Self {
        Self { report_changes: vec![change], ..Self::default() }
    }

    /// A change after which the pool is planned again.
    pub fn from_final_change(change: BindingChange) -> Self {
        Self { binding_changes: vec![change], needs_replanning: true, ..Self::default() }
    }

    pub fn change_replacement(&mut self, record: ReplacementRecord) {
        self.change_binding(BindingChange::Replacement(Some(Box::new(record))));
        self.needs_replanning = true;
    }

    /// Keeps what `run_checks` reports, and none of its mutations and binding changes.
    pub fn run_checks_only<T>(&mut self, run_checks: impl FnOnce(&mut Self) -> PlanResult<T>) -> PlanResult<T> {
        let mut checks = Self::default();
        let result = run_checks(&mut checks);
        self.diagnostics.extend(checks.diagnostics);
        self.report_changes.extend(checks.report_changes);
        result
    }

    /// It has nothing to do and nothing to wait for.
    pub fn is_idle(&self) -> bool {
        self.mutations.is_empty() && self.diagnostics.is_empty() && self.error.is_none()
    }

    /// Reports a blocked `result` as a diagnostic, so that planning can continue.
    pub fn continue_if_blocked(&mut self, result: PlanResult) -> PlanResult {
        match result {
            Err(PlanError::Blocked(diagnostic)) => self.add_diagnostic(diagnostic),
            other => other?,
        }
        Ok(())
    }

    pub fn add_diagnostic(&mut self, diagnostic: Diagnostic) {
        self.diagnostics.push(diagnostic);
    }

    /// Reports all `diagnostics`, and blocks the plan if one is more than a warning.
    pub fn require_no_errors(&mut self, diagnostics: Vec<Diagnostic>) -> PlanResult {
        let first_error = diagnostics.iter().find(|diagnostic| diagnostic.is_error()).cloned();
        self.diagnostics.extend(diagnostics);
        first_error.map_or(Ok(()), |error| Err(error.into()))
    }

    pub fn change_binding(&mut self, change: BindingChange) {
        self.binding_changes.push(change);
    }

    pub fn change_report(&mut self, change: ReportChange) {
        self.report_changes.push(change);
    }

    pub fn requeue_at(&mut self, time: Timestamp) {
        self.requeue_times.push(time);
    }

    pub fn has_mutation(&self) -> bool {
        !self.mutations.is_empty()
    }

    /// Blocks the plan if the same mutation has already failed in this reconcile.
    pub fn add_mutation(&mut self, input: &PlanInput, planned: PlannedMutation) -> PlanResult {
        if let Some(error) = input.observed.failed_mutations.get(&planned.mutation.key()) {
            return Err(Diagnostic::from(error).into());
        }
        self.mutations.push(planned);
        Ok(())
    }

    /// Adds a mutation that replaces no node and needs no client token.
    pub fn add_in_place_mutation(
        &mut self,
        input: &PlanInput,
        mutation: AwsMutation,
        changes: Vec<FieldChange>,
    ) -> PlanResult {
        self.change_report(ReportChange::InPlaceChanges(changes.clone()));
        self.add_mutation(input, PlannedMutation::new(mutation, changes))
    }

    /// Blocks the plan with `reason` while AWS may not yet return a resource that was created at `created_at`.
    pub fn wait_for_consistency(
        &mut self,
        input: &PlanInput,
        created_at: Option<Timestamp>,
        reason: Reason,
    ) -> PlanResult {
        if let Some(created_at) = created_at
            && let consistent_at = add_duration(created_at, input.policy.consistency_window)
            && input.now < consistent_at
        {
            self.requeue_at(consistent_at);
            return Err(reason.with_message("waiting for AWS to list a resource that was just created").into());
        }
        Ok(())
    }

    /// Records that `value` is not in effect, so that it is not applied until it is edited.
    pub fn mark_unapplied(&mut self, key: &str, value: &impl Serialize) {
        if !json::is_blank(&json::to_compact_json(value)) {
            let digest = json::compute_digest(value);
            self.change_binding(BindingChange::AddUnapplied { key: key.to_owned(), digest });
        }
    }

    /// Whether `value` is still the one that was marked unapplied. Reports it if so, and clears the mark otherwise.
    pub fn check_unapplied(&mut self, input: &PlanInput, key: &str, value: &impl Serialize) -> bool {
        let is_unapplied = input.is_unapplied(key, value);
        if is_unapplied {
            self.add_diagnostic(Reason::Unapplied.with_message(key));
        } else if input.binding.unapplied.contains_key(key) {
            self.change_binding(BindingChange::RemoveUnapplied(key.to_owned()));
        }
        is_unapplied
    }
}
