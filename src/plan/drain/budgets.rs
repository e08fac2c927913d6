//! Which PodDisruptionBudgets select a pod, and what the Eviction API would decide.

use crate::model::cluster_snapshot::{Budget, ClusterSnapshot, Pod, PodPhase, PodTemplate};
use std::{collections::HashMap, sync::Arc};

/// Matches each distinct pod template only once.
pub struct BudgetIndex<'a> {
    by_namespace: HashMap<&'a str, Vec<&'a Budget>>,
    by_template: HashMap<*const PodTemplate, Vec<&'a Budget>>,
}

impl<'a> BudgetIndex<'a> {
    pub fn new(snapshot: &'a ClusterSnapshot) -> Self {
        let mut by_namespace: HashMap<_, Vec<_>> = HashMap::new();
        for budget in snapshot.budgets.values() {
            by_namespace.entry(&*budget.namespace).or_default().push(budget);
        }
        Self { by_namespace, by_template: HashMap::new() }
    }

    pub fn find_budgets(&mut self, pod: &'a Pod) -> Vec<&'a Budget> {
        let template = &pod.template;
        let selects_pod = |budget: &&Budget| {
            let selector = budget.selector.as_ref();
            selector.is_some_and(|selector| selector.iter().all(|required| required.matches_labels(&template.labels)))
        };
        let candidates = self.by_namespace.get(&*template.namespace).into_iter().flatten().copied();
        let entry = self.by_template.entry(Arc::as_ptr(template));
        entry.or_insert_with(|| candidates.filter(selects_pod).collect()).clone()
    }
}

pub enum BudgetRule<'a> {
    /// The Eviction API accepts the eviction whatever a budget allows.
    Exempt,
    /// No PodDisruptionBudget selects the pod.
    Implicit,
    Counted(&'a Budget),
    /// The Eviction API returns 500 for a pod that several budgets select.
    Ambiguous,
}

/// The order of the checks in kube-apiserver's eviction handler.
pub fn get_budget_rule<'a>(pod: &Pod, budgets: &[&'a Budget]) -> BudgetRule<'a> {
    match budgets {
        _ if pod.phase != PodPhase::Running => BudgetRule::Exempt,
        [] if pod.is_ready => BudgetRule::Implicit,
        [] => BudgetRule::Exempt,
        [budget] => {
            let is_healthy = budget.current_healthy >= budget.desired_healthy && budget.desired_healthy > 0;
            if !pod.is_ready && (budget.always_allows_unready || is_healthy) {
                BudgetRule::Exempt
            } else {
                BudgetRule::Counted(budget)
            }
        }
        _ => BudgetRule::Ambiguous,
    }
}

pub fn describe_ambiguous_budgets(budgets: &[&Budget]) -> String {
    let keys = crate::util::text::join_items(budgets.iter().map(|budget| &budget.key), ", ");
    format!("more than one PodDisruptionBudget selects it ({keys}), so the Eviction API rejects it")
}
