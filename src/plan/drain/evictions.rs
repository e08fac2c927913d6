//! Decides, pod by pod, whether a budget allows its eviction.

use super::{
    budgets::{BudgetRule, describe_ambiguous_budgets, get_budget_rule},
    node_state::{NodeState, PodState},
    pod_class::PodClass,
    view::DrainView,
    workloads::Workloads,
};
use crate::model::{
    cluster_snapshot::Budget,
    drain::{BudgetVersion, PodRemoval, RequestState},
    workload::{BlockingPod, DrainPurpose},
};
use std::collections::{HashMap, HashSet};

/// What an eviction counts against.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum AllowanceKey<'a> {
    Budget(&'a str),
    Workload(&'a str),
}

/// The evictions that this plan has granted, by what they count against.
pub type Reservations<'a> = HashMap<AllowanceKey<'a>, i32>;

pub enum Decision<'a> {
    Evict {
        allowance: Option<AllowanceKey<'a>>,
        budget: Option<&'a Budget>,
    },
    /// It is terminating, or waits for other pods of its Node.
    Wait,
    Blocked(Blocker<'a>),
}

/// Formatted only for the pods that are reported.
#[derive(Clone, Copy)]
pub enum Blocker<'a> {
    Awaited,
    NoTarget,
    AmbiguousBudgets,
    Budget(&'a Budget),
    ImplicitBudget,
    Rejected(&'a str),
}

pub struct EvictionPlanner<'a> {
    view: &'a DrainView<'a>,
    workloads: &'a Workloads,
    reservations: Reservations<'a>,
    /// The budgets that have an eviction in flight. kube-apiserver sleeps 500 ms when two evictions update one budget
    /// at once, so sending them one after the other is faster.
    busy_budgets: HashSet<&'a str>,
    pub removals: Vec<PodRemoval>,
    /// The pods that can be removed as soon as their Node's record has them.
    pub unrecorded_uids: HashSet<&'a str>,
    pub blocked: Vec<(&'a PodState<'a>, Blocker<'a>)>,
}

impl<'a> EvictionPlanner<'a> {
    pub fn new(view: &'a DrainView<'a>, workloads: &'a Workloads) -> Self {
        let (mut reservations, mut busy_budgets) = (Reservations::new(), HashSet::new());
        for tracked in view.input.requests.removals.values() {
            let Some(version) = &tracked.request.budget else { continue };
            if !tracked.may_have_effect(view.input.now) {
                continue;
            }
            if tracked.state == RequestState::InFlight {
                busy_budgets.insert(&*version.key);
            }
            let budget = view.input.snapshot.budgets.get(&version.key);
            if budget.is_some_and(|budget| budget.resource_version == version.resource_version) {
                *reservations.entry(AllowanceKey::Budget(&version.key)).or_default() += 1;
            }
        }
        let (removals, unrecorded_uids, blocked) = Default::default();
        Self { view, workloads, reservations, busy_budgets, removals, unrecorded_uids, blocked }
    }

    /// `tentative` is counted in addition to the evictions that this plan has granted.
    pub fn decide_eviction(
        &self,
        node: &NodeState,
        state: &'a PodState<'a>,
        tentative: &Reservations<'a>,
    ) -> Decision<'a> {
        let (pod, input) = (state.pod, self.view.input);
        if state.class == PodClass::Terminating {
            return Decision::Wait;
        }
        if state.is_awaited() {
            return Decision::Blocked(Blocker::Awaited);
        }
        let is_forced = input.task.force && state.is_past_timeout;
        let follows_other_pod = node.pods.iter().any(|other| other.order < state.order && !other.is_awaited());
        if follows_other_pod && pod.is_ready && !is_forced {
            return Decision::Wait;
        }
        let get_reserved = |key| [&self.reservations, tentative].iter().filter_map(|map| map.get(&key)).sum::<i32>();
        let (allowance, budget) = match get_budget_rule(pod, &state.budgets) {
            BudgetRule::Exempt => (None, None),
            BudgetRule::Ambiguous => return Decision::Blocked(Blocker::AmbiguousBudgets),
            BudgetRule::Counted(budget) => {
                let key = AllowanceKey::Budget(&budget.key);
                if !budget.is_observed || get_reserved(key) >= budget.disruptions_allowed {
                    return Decision::Blocked(Blocker::Budget(budget));
                }
                (Some(key), Some(budget))
            }
            BudgetRule::Implicit
                if input.task.purpose == DrainPurpose::Deletion && !self.view.can_run_elsewhere(pod) =>
            {
                (None, None)
            }
            BudgetRule::Implicit => {
                let key = AllowanceKey::Workload(&state.workload);
                let workload = self.workloads.by_name.get(&state.workload);
                if get_reserved(key) >= workload.map_or(0, |workload| workload.implicit_allowance) {
                    return Decision::Blocked(Blocker::ImplicitBudget);
                }
                (Some(key), None)
            }
        };
        let needs_target = match input.task.purpose {
            DrainPurpose::Replacement => true,
            DrainPurpose::Rollback => pod.is_ready,
            DrainPurpose::Deletion => false,
        };
        if needs_target && !self.view.can_run_elsewhere(pod) {
            return Decision::Blocked(Blocker::NoTarget);
        }
        if let Some(message) = self.find_current_rejection(state) {
            return Decision::Blocked(Blocker::Rejected(message));
        }
        Decision::Evict { allowance, budget }
    }

    /// A rejection is current until its retry time, or until the budget that caused it changes.
    fn find_current_rejection(&self, state: &PodState) -> Option<&'a str> {
        let input = self.view.input;
        let tracked = input.requests.removals.get(&state.pod.uid)?;
        let has_budget_changed = tracked.request.budget.as_ref().is_some_and(|version| {
            state.budgets.first().is_none_or(|budget| budget.resource_version != version.resource_version)
        });
        if input.now < tracked.retry_at && !has_budget_changed { tracked.error.as_deref() } else { None }
    }

    /// Grants every eviction on `node` that the budgets allow.
    pub fn plan_node(&mut self, node: &'a NodeState<'a>) {
        for state in &node.pods {
            self.plan_pod(node, state);
        }
    }

    pub fn plan_pod(&mut self, node: &NodeState, state: &'a PodState<'a>) {
        let input = self.view.input;
        let tracked = input.requests.removals.get(&state.pod.uid);
        let last_error = tracked.and_then(|tracked| tracked.error.as_deref());
        let is_forced = input.task.force && state.is_past_timeout;
        match self.decide_eviction(node, state, &Reservations::new()) {
            // A pod whose retry is in flight stays reported, so that the status does not alternate.
            Decision::Wait => self.blocked.extend(last_error.map(|message| (state, Blocker::Rejected(message)))),
            Decision::Evict { .. } if is_forced && last_error.is_some() => self.remove_pod(state, true, None),
            Decision::Evict { allowance, budget } => {
                if let Some(key) = allowance {
                    *self.reservations.entry(key).or_default() += 1;
                }
                self.blocked.extend(last_error.map(|message| (state, Blocker::Rejected(message))));
                self.remove_pod(state, false, budget);
            }
            Decision::Blocked(blocker) if is_forced => {
                match tracked.filter(|tracked| tracked.request.is_forced && input.now < tracked.retry_at) {
                    Some(_) => self.blocked.push((state, last_error.map_or(blocker, Blocker::Rejected))),
                    None => self.remove_pod(state, true, None),
                }
            }
            Decision::Blocked(blocker) => self.blocked.push((state, blocker)),
        }
    }

    fn remove_pod(&mut self, state: &'a PodState<'a>, is_forced: bool, budget: Option<&'a Budget>) {
        if !state.is_recorded {
            self.unrecorded_uids.insert(&state.pod.uid);
        } else if budget.is_none_or(|budget| self.busy_budgets.insert(&budget.key)) {
            let budget = budget.map(|budget| BudgetVersion {
                key: budget.key.clone(),
                resource_version: budget.resource_version.clone(),
            });
            self.removals.push(PodRemoval {
                pod: state.pod.key.clone(),
                uid: state.pod.uid.clone(),
                is_forced,
                budget,
            });
        }
    }

    pub fn describe_blocker(&self, state: &PodState<'a>, blocker: Blocker) -> BlockingPod {
        let reason = match (blocker, state.class) {
            (Blocker::Awaited, PodClass::Protected(directive)) => format!("{directive} forbids its eviction"),
            (Blocker::Awaited, PodClass::Bare) => "it has no controller, so nothing would recreate it".into(),
            (Blocker::Awaited, _) => format!("{} runs to completion, and is evicted after the timeout", state.workload),
            (Blocker::NoTarget, _) => self.view.describe_mismatch(state.pod),
            (Blocker::AmbiguousBudgets, _) => describe_ambiguous_budgets(&state.budgets),
            (Blocker::Budget(budget), _) => format!(
                "the PodDisruptionBudget allows no further disruption: it requires {} of {} pods to be healthy",
                budget.desired_healthy, budget.expected_pods
            ),
            (Blocker::ImplicitBudget, _) => {
                format!("{} has no PodDisruptionBudget, and its implicit budget of 25% is exhausted", state.workload)
            }
            (Blocker::Rejected(message), _) => message.into(),
        };
        let budget = match blocker {
            Blocker::Budget(_) | Blocker::AmbiguousBudgets | Blocker::Rejected(_) => state.budgets.first(),
            Blocker::Awaited | Blocker::NoTarget | Blocker::ImplicitBudget => None,
        };
        BlockingPod { pod: state.pod.key.to_string(), budget: budget.map(|budget| budget.key.to_string()), reason }
    }
}
