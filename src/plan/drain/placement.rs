//! Checks, before anything is cordoned, that the source Nodes' pods can be evicted and can run elsewhere.
//!
//! An error is a violated necessary condition, so a drain that would work is never rejected.

use super::{
    budgets::{BudgetIndex, BudgetRule, describe_ambiguous_budgets, get_budget_rule},
    fit::{ARCHITECTURE_LABEL, Candidate, FitChecker, format_amount},
    owners::get_workload_name,
    pod_class::{PodClass, classify_pod},
};
use crate::{
    api::diagnostic::{Diagnostic, Reason},
    model::{
        cluster_snapshot::{Budget, ClusterSnapshot, Node, Pod, PodPhase},
        scheduling::{Requirement, Resources, add_resources},
        workload::{Destination, PlacementRequest},
    },
    util::text::join_items,
};
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet, HashMap};

const MAX_ERRORS: usize = 20;
const MAX_LISTED_WORKLOADS: usize = 5;

/// With `force`, a pod that cannot be evicted is deleted after the timeout, so it causes only a warning.
pub fn check_placement(
    snapshot: &ClusterSnapshot,
    request: &PlacementRequest,
    force: bool,
    now: Timestamp,
) -> Vec<Diagnostic> {
    let source: Vec<&Node> = snapshot.select_nodes(&request.source).collect();
    let (candidates, destination_count) = list_candidates(snapshot, request, &source);
    let (fit, mut budget_index) = (FitChecker::new(snapshot), BudgetIndex::new(snapshot));
    let mut findings = Findings::default();
    let mut demands: BTreeMap<Vec<usize>, Demand> = BTreeMap::new();
    let new_architecture = find_new_architecture(&source, &candidates[..destination_count]);

    for pod in snapshot.pods.values() {
        let node = pod.node_name.as_ref().and_then(|name| snapshot.nodes.get(name));
        let class = classify_pod(pod, now);
        if node.is_none_or(|node| !request.source.contains(&node.provider_id))
            || matches!(class, PodClass::Skipped | PodClass::Terminating)
        {
            continue;
        }
        let workload = get_workload_name(snapshot, pod);
        if pod.template.runs_to_completion {
            findings.add_warning(
                "the drain waits for pods that run to completion, and their placement is not evaluated",
                &workload,
            );
            continue;
        }
        if let PodClass::Protected(directive) = class {
            findings.add_warning(format!("the drain waits for pods with {directive}"), &workload);
        }
        match find_eviction_blocker(pod, class, &budget_index.find_budgets(pod)) {
            Some(_) if force => findings.add_warning("rollout.force deletes pods that cannot be evicted", &workload),
            Some(blocker) => findings.add_error(&workload, format!("{workload} cannot be evicted: {blocker}")),
            None => {}
        }
        if class == PodClass::Bare {
            continue;
        }

        let eligible: Vec<usize> =
            (0..candidates.len()).filter(|&index| fit.check_pod(pod, candidates[index]).is_ok()).collect();
        if eligible.is_empty() {
            let mismatch = candidates[..destination_count].first().and_then(|first| fit.check_pod(pod, *first).err());
            let cause = mismatch.map_or("the new node group has no schedulable node".into(), |cause| cause.to_string());
            findings.add_error(
                &workload,
                format!("{workload} can run neither on the new nodes nor on any other Node: {cause}"),
            );
            continue;
        }
        for constraint in &pod.template.unevaluated_constraints {
            findings.add_warning(format!("{constraint} is not evaluated"), &workload);
        }
        if let Some(architecture) = new_architecture {
            findings
                .add_warning(format!("container images are not checked for architecture {architecture}"), &workload);
        }
        if !is_placeholder(pod) {
            let demand = demands.entry(eligible).or_default();
            add_resources(&mut demand.requests, &pod.template.requests);
            demand.workloads.insert(workload);
        }
    }
    check_capacity(snapshot, &fit, &candidates, &demands, &mut findings);
    findings.into_diagnostics()
}

/// The destination, then the other schedulable Nodes. Also returns how many of them are the destination.
fn list_candidates<'a>(
    snapshot: &'a ClusterSnapshot,
    request: &'a PlacementRequest,
    source: &'a [&'a Node],
) -> (Vec<Candidate<'a>>, usize) {
    let is_destination =
        |node: &Node| matches!(&request.destination, Destination::Existing(ids) if ids.contains(&node.provider_id));
    let mut candidates: Vec<_> = match &request.destination {
        Destination::Predicted(nodes) if nodes.count > 0 => vec![Candidate::Predicted { nodes, source }],
        Destination::Predicted(_) => Vec::new(),
        Destination::Existing(ids) => {
            let is_usable = |node: &&Node| !node.is_cordoned || node.cordoned_by.is_some();
            snapshot.select_nodes(ids).filter(is_usable).map(Candidate::InService).collect()
        }
    };
    let destination_count = candidates.len();
    let is_other = |node: &&Node| !request.source.contains(&node.provider_id) && !is_destination(node);
    candidates.extend(
        snapshot.nodes.values().filter(is_other).filter(|node| node.is_schedulable()).map(Candidate::InService),
    );
    (candidates, destination_count)
}

fn find_new_architecture(source: &[&Node], destination: &[Candidate]) -> Option<&'static str> {
    ["amd64", "arm64"].into_iter().find(|architecture| {
        let requirement = Requirement::from_label(ARCHITECTURE_LABEL.into(), (*architecture).into());
        destination.iter().any(|candidate| candidate.meets_requirement(&requirement))
            && !source.iter().any(|node| requirement.matches_labels(&node.labels))
    })
}

/// Why `pod` can never be evicted.
fn find_eviction_blocker(pod: &Pod, class: PodClass, budgets: &[&Budget]) -> Option<String> {
    if class == PodClass::Bare {
        return Some("it has no controller, so nothing would recreate it".into());
    }
    let requires_every_pod = |budget: &Budget| {
        budget.is_observed && budget.expected_pods > 0 && budget.desired_healthy >= budget.expected_pods
    };
    match get_budget_rule(pod, budgets) {
        BudgetRule::Ambiguous => Some(describe_ambiguous_budgets(budgets)),
        BudgetRule::Counted(budget) if budget.forbids_disruption || requires_every_pod(budget) => {
            Some(format!("PodDisruptionBudget {} requires every pod to be available", budget.key))
        }
        BudgetRule::Counted(_) | BudgetRule::Exempt | BudgetRule::Implicit => None,
    }
}

/// A pod with a negative priority reserves spare capacity, and any other pod preempts it.
fn is_placeholder(pod: &Pod) -> bool {
    pod.template.priority < 0
}

#[derive(Default)]
struct Demand {
    requests: Resources,
    workloads: BTreeSet<String>,
}

/// The pods that can run only within a set of Nodes must not request more than that set has free. The keys of `demands`
/// are sorted indexes into `candidates`.
fn check_capacity(
    snapshot: &ClusterSnapshot,
    fit: &FitChecker,
    candidates: &[Candidate],
    demands: &BTreeMap<Vec<usize>, Demand>,
    findings: &mut Findings,
) {
    let mut used_by_node: HashMap<&str, Resources> = HashMap::new();
    for pod in snapshot.pods.values() {
        let stays =
            pod.phase != PodPhase::Finished && pod.deletion_timestamp.is_none() && !pod.template.runs_to_completion;
        if let Some(node_name) = &pod.node_name
            && stays
            && !is_placeholder(pod)
        {
            add_resources(used_by_node.entry(node_name).or_default(), &pod.template.requests);
        }
    }
    let get_free = |candidate: Candidate, resource: &str| {
        let allocatable = candidate.get_allocatable(resource)?;
        Some(match candidate {
            Candidate::Predicted { nodes, .. } => allocatable.saturating_mul(nodes.count.into()),
            Candidate::Current(node) | Candidate::InService(node) => {
                let used = used_by_node.get(&*node.name).and_then(|used| used.get(resource));
                allocatable.saturating_sub(used.copied().unwrap_or(0)).max(0)
            }
        })
    };

    let union: Vec<usize> = demands.keys().flatten().copied().collect::<BTreeSet<_>>().into_iter().collect();
    for node_set in demands.keys().chain([&union]) {
        let mut total = Demand::default();
        for (eligible, demand) in demands {
            if eligible.iter().all(|index| node_set.binary_search(index).is_ok()) {
                add_resources(&mut total.requests, &demand.requests);
                total.workloads.extend(demand.workloads.iter().cloned());
            }
        }
        for (resource, &requested) in total.requests.iter().filter(|(resource, _)| fit.is_node_resource(resource)) {
            let add_free = |sum: i64, index: &usize| Some(sum.saturating_add(get_free(candidates[*index], resource)?));
            if let Some(free) = node_set.iter().try_fold(0, add_free)
                && requested > free
            {
                let [requested, free] = [requested, free].map(|amount| format_amount(resource, amount));
                let workloads = list_workloads(&total.workloads);
                let message = format!(
                    "the pods of {workloads} request {requested} of {resource}, and the nodes that can run them have at \
                     most {free} free"
                );
                findings.add_error(resource, message);
            }
        }
    }
}

#[derive(Default)]
struct Findings {
    /// The first message for each workload or resource.
    errors: BTreeMap<String, String>,
    /// The workloads for each message.
    warnings: BTreeMap<String, BTreeSet<String>>,
}

impl Findings {
    fn add_error(&mut self, subject: &str, message: String) {
        self.errors.entry(subject.into()).or_insert(message);
    }

    fn add_warning(&mut self, message: impl Into<String>, workload: &str) {
        self.warnings.entry(message.into()).or_default().insert(workload.into());
    }

    fn into_diagnostics(self) -> Vec<Diagnostic> {
        let omitted_count = self.errors.len().saturating_sub(MAX_ERRORS);
        let summary = (omitted_count > 0).then(|| format!("{omitted_count} more placement errors are not listed"));
        let errors = self.errors.into_values().take(MAX_ERRORS).chain(summary);
        let warnings =
            self.warnings.iter().map(|(message, workloads)| format!("{message}: {}", list_workloads(workloads)));
        errors
            .map(|message| Reason::PlacementFailed.with_message(message))
            .chain(warnings.map(|message| Reason::PlacementUncertain.with_message(message)))
            .collect()
    }
}

fn list_workloads(workloads: &BTreeSet<String>) -> String {
    let listed = join_items(workloads.iter().take(MAX_LISTED_WORKLOADS), ", ");
    match workloads.len().saturating_sub(MAX_LISTED_WORKLOADS) {
        0 => listed,
        omitted_count => format!("{listed} and {omitted_count} more"),
    }
}
