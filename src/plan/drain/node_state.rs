//! One drained Node: its pods, its timeout, and the patches that record its state.

use super::{
    budgets::BudgetIndex,
    owners::get_workload_name,
    pod_class::{EvictionOrder, LATE_POD_DELAY, PodClass, get_eviction_order, is_pod_recorded},
    view::{DrainInput, DrainView},
    workloads::Workloads,
};
use crate::{
    api::names::{EXCLUDE_FROM_LOAD_BALANCERS_LABEL, EXCLUDED_BY_DRAIN},
    model::{
        cluster_snapshot::{Budget, Node, NodeReadiness, Pod},
        drain::{NodeChange, NodeDrainRecord, NodePatch, WorkloadRecord},
        workload::DrainPurpose,
    },
};
use std::collections::{HashMap, HashSet};

pub struct PodState<'a> {
    pub pod: &'a Pod,
    pub workload: String,
    /// Never `Skipped`. A pod whose eviction is in flight is `Terminating`.
    pub class: PodClass,
    pub order: EvictionOrder,
    pub budgets: Vec<&'a Budget>,
    pub is_recorded: bool,
    pub is_past_timeout: bool,
}

impl PodState<'_> {
    /// Whether the drain waits for the pod to end, and does not try to evict it.
    pub fn is_awaited(&self) -> bool {
        match self.class {
            PodClass::Bare | PodClass::Protected(_) => true,
            PodClass::RunsToCompletion => !self.is_past_timeout,
            PodClass::Evictable | PodClass::Terminating | PodClass::Skipped => false,
        }
    }
}

pub struct NodeState<'a> {
    pub node: &'a Node,
    pub pods: Vec<PodState<'a>>,
    /// The PersistentVolumes that are attached, and that no skipped pod uses.
    pub attached_volumes: Vec<&'a str>,
    /// A patch that the watch does not show yet.
    pub pending_patch: Option<&'a NodePatch>,
    /// It is in a batch, or its pending patch adds it to one.
    pub is_started: bool,
    pub is_past_timeout: bool,
}

pub fn read_node_states<'a>(view: &DrainView<'a>) -> Vec<NodeState<'a>> {
    let DrainInput { task, snapshot, now, .. } = view.input;
    let mut pods_by_node: HashMap<&str, Vec<&Pod>> = HashMap::new();
    for pod in snapshot.pods.values() {
        pods_by_node.entry(pod.node_name.as_deref().unwrap_or_default()).or_default().push(pod);
    }
    let mut volumes_by_node: HashMap<&str, Vec<&str>> = HashMap::new();
    for attachment in snapshot.attachments.values() {
        volumes_by_node.entry(&attachment.node_name).or_default().extend(attachment.volume_name.as_deref());
    }
    let mut budget_index = BudgetIndex::new(snapshot);

    let read_state = |node: &'a Node| {
        let started_at = node.record.as_ref().and_then(|record| record.started_at);
        let is_past_timeout = !task.is_paused
            && started_at.is_some_and(|time| now.duration_since(time.max(task.started_at)) >= task.node_timeout);
        let (mut pods, mut retained_claims) = (Vec::new(), HashSet::new());
        for pod in pods_by_node.remove(&*node.name).unwrap_or_default() {
            let workload = get_workload_name(snapshot, pod);
            let class = view.history.classify_pod(pod, &workload, node, now);
            if class == PodClass::Skipped {
                retained_claims.extend(pod.claims.iter().map(|claim| claim.key.as_str()));
                continue;
            }
            let times_out_at_once = task.purpose == DrainPurpose::Rollback && !task.is_paused && !pod.is_ready;
            pods.push(PodState {
                pod,
                class: if view.is_being_removed(pod) { PodClass::Terminating } else { class },
                order: get_eviction_order(snapshot, pod),
                budgets: budget_index.find_budgets(pod),
                is_recorded: is_pod_recorded(node, &workload, pod),
                is_past_timeout: is_past_timeout || times_out_at_once,
                workload,
            });
        }

        let mut attached_volumes = volumes_by_node.remove(&*node.name).unwrap_or_default();
        attached_volumes.retain(|name| {
            let claim = snapshot.volumes.get(*name).and_then(|volume| volume.claim.as_deref());
            !claim.is_some_and(|claim| retained_claims.contains(claim))
        });
        // An unreachable kubelet never unmounts a volume.
        if node.readiness == NodeReadiness::Unreachable || (task.force && is_past_timeout) {
            attached_volumes.clear();
        }

        let pending_patch = find_pending_patch(view.input, node);
        let is_starting = pending_patch.is_some_and(
            |patch| matches!(&patch.change, NodeChange::Record { record, .. } if record.started_at.is_some()),
        );
        let is_started = started_at.is_some() || is_starting;
        NodeState { node, pods, attached_volumes, pending_patch, is_started, is_past_timeout }
    };
    snapshot.select_nodes(&task.drain).map(read_state).collect()
}

/// A patch has the Node's `resourceVersion` as its precondition, so any other version shows its outcome.
pub fn find_pending_patch<'a>(input: DrainInput<'a>, node: &Node) -> Option<&'a NodePatch> {
    let tracked = input.requests.node_patches.get(&node.name)?;
    let is_pending = tracked.request.resource_version == node.resource_version && input.now < tracked.retry_at;
    is_pending.then_some(&tracked.request)
}

impl NodeState<'_> {
    pub fn is_cordoned(&self) -> bool {
        self.node.is_cordoned && self.node.record.is_some()
    }

    /// Whether it counts towards `max_concurrent_nodes`. Waiting for a Job or a volume disrupts nothing.
    pub fn is_active(&self) -> bool {
        self.is_started && self.pods.iter().any(|pod| !pod.is_awaited())
    }

    pub fn is_drained(&self, input: DrainInput) -> bool {
        let is_settled = |record: &NodeDrainRecord| {
            record.started_at.is_some() && input.now.duration_since(record.cordoned_at) >= LATE_POD_DELAY
        };
        self.node.is_cordoned
            && self.node.record.as_ref().is_some_and(is_settled)
            && self.pods.is_empty()
            && self.attached_volumes.is_empty()
    }

    /// The patch that cordons the Node, adds it to a batch if `is_starting`, and records the pods that are to be evicted.
    /// `None` if the Node needs none. `extra_uids` are pods that are about to be removed outside the usual order.
    pub fn plan_patch(
        &self,
        input: DrainInput,
        workloads: &Workloads,
        is_starting: bool,
        extra_uids: &HashSet<&str>,
    ) -> Option<NodePatch> {
        if self.pending_patch.is_some() {
            return None;
        }
        let node = self.node;
        let mut record = node.record.clone().unwrap_or_default();
        input.pool.clone_into(&mut record.pool);
        if !self.is_cordoned() {
            record.cordoned_at = input.now;
        }
        if is_starting {
            record.started_at = Some(input.now);
        }
        for state in self.pods.iter().filter(|state| !state.is_recorded) {
            // A pod that can bypass the cordon is recorded with it, to tell it from a successor that returns.
            let is_due = record.started_at.is_some() || state.order == EvictionOrder::MayReturn;
            if (is_due && state.class == PodClass::Evictable) || extra_uids.contains(state.pod.uid.as_str()) {
                let ready_before = workloads.by_name.get(&state.workload).map_or(0, |workload| workload.baseline);
                let empty_record = WorkloadRecord { ready_before, ..WorkloadRecord::default() };
                let workload_record = record.workloads.entry(state.workload.clone()).or_insert(empty_record);
                workload_record.pods.insert(state.pod.uid.clone());
            }
        }
        let exclude_from_load_balancers = is_starting && node.get_label(EXCLUDE_FROM_LOAD_BALANCERS_LABEL).is_none();
        let is_changed = !node.is_cordoned || node.record.as_ref() != Some(&record);
        is_changed.then(|| {
            build_patch(node, NodeChange::Record { record, cordon: !node.is_cordoned, exclude_from_load_balancers })
        })
    }
}

/// The patch that removes what a drain set on `node`. `None` if there is nothing to remove.
pub fn plan_restore(node: &Node) -> Option<NodePatch> {
    let uncordon = node.cordoned_by.is_some();
    let include_in_load_balancers = node.get_label(EXCLUDE_FROM_LOAD_BALANCERS_LABEL) == Some(EXCLUDED_BY_DRAIN);
    (uncordon || include_in_load_balancers || node.has_drain_annotation)
        .then(|| build_patch(node, NodeChange::Restore { uncordon, include_in_load_balancers }))
}

fn build_patch(node: &Node, change: NodeChange) -> NodePatch {
    NodePatch { name: node.name.clone(), resource_version: node.resource_version.clone(), change }
}
