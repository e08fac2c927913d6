//! A model of the workload cluster: one Node for each instance, its pods, and the drain task that moves them.

use crate::aws::AwsModel;
use ekspool::api::diagnostic::Reason;
use ekspool::model::{
    nodegroup::NodegroupState,
    workload::{
        DrainProgress, DrainPurpose, DrainTask, NodeSummary, ProviderIds, WorkloadError, WorkloadQuery, WorkloadResult,
    },
};
use jiff::{SignedDuration, Timestamp};
use std::collections::BTreeMap;

/// From a node group's creation to its Nodes being Ready. Longer than EKS takes to report it as `ACTIVE`.
const BOOT_DURATION: SignedDuration = SignedDuration::from_secs(150);
/// A schedulable Node that belongs to no pool.
const EXTERNAL_NODE: &str = "external";

#[derive(Default)]
pub struct WorkloadModel {
    /// By provider ID.
    pub nodes: BTreeMap<String, Node>,
    /// Held in the operator's memory, so a crash clears it.
    pub task: Option<DrainTask>,
    pub is_reachable: bool,
    /// Every eviction is rejected.
    pub is_budget_exhausted: bool,
    /// The placement check fails.
    pub has_pinned_pod: bool,
    /// Applies to the Nodes that register while it is set.
    pub fault: Option<NodeFault>,
    /// Pods that were evicted while no Node of the task's destination was schedulable.
    pub external_pod_count: usize,
    /// Pods whose Node was deleted before they were evicted.
    pub killed_pod_count: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NodeFault {
    NeverReady,
    PodsNeverReady,
}

pub struct Node {
    pub is_cordoned: bool,
    pub pod_count: usize,
    is_booted: bool,
    is_tainted: bool,
    fault: Option<NodeFault>,
}

impl Node {
    fn is_ready(&self) -> bool {
        self.is_booted && self.fault != Some(NodeFault::NeverReady)
    }

    fn is_schedulable(&self) -> bool {
        self.is_ready() && !self.is_cordoned && !self.is_tainted
    }
}

impl WorkloadModel {
    /// Registers and removes Nodes. A node group loses its Nodes as soon as its deletion begins.
    pub fn sync_nodes(&mut self, aws: &AwsModel) {
        let mut previous = std::mem::take(&mut self.nodes);
        for stored in aws.state.nodegroups.values() {
            let nodegroup = &stored.description;
            if matches!(nodegroup.state, NodegroupState::Deleting | NodegroupState::CreateFailed) {
                continue;
            }
            let is_booted = nodegroup.created_at.is_some_and(|created_at| aws.now >= created_at + BOOT_DURATION);
            let is_tainted = !nodegroup.settings.taints.is_empty();
            for id in stored.list_provider_ids() {
                let new_node = Node { is_cordoned: false, pod_count: 0, is_booted, is_tainted, fault: self.fault };
                let node = previous.remove(&id).unwrap_or(new_node);
                self.nodes.insert(id, Node { is_booted, is_tainted, ..node });
            }
        }
        self.killed_pod_count += previous.values().map(|node| node.pod_count).sum::<usize>();
    }

    /// Runs the first step that the task has left: the uncordons, the cordons, or one batch of evictions.
    pub fn run_task_step(&mut self) {
        let Some(task) = self.task.clone() else { return };
        if !self.is_reachable || self.set_cordons(&task.uncordon, false) || self.set_cordons(&task.drain, true) {
            return;
        }
        if task.is_paused || self.is_budget_exhausted || self.has_unready_pods(&task) {
            return;
        }
        let occupied = self.nodes.iter_mut().filter(|(id, node)| task.drain.contains(*id) && node.pod_count > 0);
        let batch = occupied.take(task.max_concurrent_nodes);
        let evicted_count: usize = batch.map(|(_, node)| std::mem::take(&mut node.pod_count)).sum();
        for _ in 0..evicted_count {
            let schedulable =
                self.nodes.iter_mut().filter(|(id, node)| task.destination.contains(*id) && node.is_schedulable());
            match schedulable.min_by_key(|(_, node)| node.pod_count) {
                Some((_, node)) => node.pod_count += 1,
                None => self.external_pod_count += 1,
            }
        }
    }

    /// Returns whether any Node changed.
    fn set_cordons(&mut self, ids: &ProviderIds, is_cordoned: bool) -> bool {
        let mut has_changed = false;
        for (_, node) in self.nodes.iter_mut().filter(|(id, _)| ids.contains(*id)) {
            has_changed |= std::mem::replace(&mut node.is_cordoned, is_cordoned) != is_cordoned;
        }
        has_changed
    }

    fn select_nodes<'a>(&'a self, ids: &'a ProviderIds) -> impl Iterator<Item = &'a Node> {
        ids.iter().filter_map(|id| self.nodes.get(id))
    }

    fn count_nodes(&self, ids: &ProviderIds, predicate: impl Fn(&Node) -> bool) -> i32 {
        self.select_nodes(ids).map(|node| i32::from(predicate(node))).sum()
    }

    fn has_unready_pods(&self, task: &DrainTask) -> bool {
        let is_failing = |node: &Node| node.pod_count > 0 && node.fault == Some(NodeFault::PodsNeverReady);
        task.purpose == DrainPurpose::Replacement && self.select_nodes(&task.destination).any(is_failing)
    }

    pub fn answer_query(&self, query: &WorkloadQuery, now: Timestamp) -> Result<WorkloadResult, WorkloadError> {
        if !self.is_reachable {
            return Err(WorkloadError::Unreachable("the connection timed out".into()));
        }
        Ok(match query {
            WorkloadQuery::Access => WorkloadResult::Access,
            WorkloadQuery::Nodes(ids) => {
                let others = self.nodes.iter().filter(|(id, node)| !ids.contains(*id) && node.is_schedulable());
                WorkloadResult::Nodes(NodeSummary {
                    ready_count: self.count_nodes(ids, Node::is_ready),
                    cordoned_count: self.count_nodes(ids, |node| node.is_cordoned),
                    other_schedulable: others.map(|(id, _)| id.clone()).chain([EXTERNAL_NODE.into()]).collect(),
                })
            }
            WorkloadQuery::Placement(_) => {
                let failure = Reason::PlacementFailed.with_message("Deployment default/app is pinned to its Nodes");
                WorkloadResult::Placement(self.has_pinned_pod.then_some(failure).into_iter().collect())
            }
            WorkloadQuery::Drain(task) => WorkloadResult::Drain(self.compute_progress(task, now)),
            WorkloadQuery::RemainingPods(ids) => {
                let pod_count: usize = self.select_nodes(ids).map(|node| node.pod_count).sum();
                WorkloadResult::RemainingPods((0..pod_count).map(|index| format!("default/app-{index}")).collect())
            }
        })
    }

    fn compute_progress(&self, task: &DrainTask, now: Timestamp) -> DrainProgress {
        let is_drained = |node: &Node| node.is_cordoned && node.pod_count == 0;
        let has_unready_pods = self.has_unready_pods(task);
        let has_failed = has_unready_pods && !task.is_paused && now >= task.started_at + task.pod_ready_timeout;
        DrainProgress {
            is_uncordoned: self.select_nodes(&task.uncordon).all(|node| !node.is_cordoned),
            is_drained: self.select_nodes(&task.drain).all(is_drained),
            is_timed_out: self.is_budget_exhausted && now >= task.started_at + task.node_timeout,
            drained_nodes: self.count_nodes(&task.drain, is_drained),
            unavailable_workloads: has_unready_pods.then(|| "Deployment default/app".into()).into_iter().collect(),
            failure: has_failed.then(|| "the new pods of Deployment default/app are not Ready".into()),
            ..DrainProgress::default()
        }
    }
}
