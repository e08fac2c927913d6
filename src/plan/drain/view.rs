//! The input of a drain plan, and the indexes that its steps share.

use super::{
    fit::{Candidate, FitChecker},
    pod_class::EvictionHistory,
};
use crate::model::{
    cluster_snapshot::{ClusterSnapshot, Node, Pod},
    drain::{MissingPodTimes, RequestLog},
    workload::DrainTask,
};
use jiff::Timestamp;

#[derive(Clone, Copy)]
pub struct DrainInput<'a> {
    /// `<namespace>/<name>`.
    pub pool: &'a str,
    pub task: &'a DrainTask,
    pub snapshot: &'a ClusterSnapshot,
    pub requests: &'a RequestLog,
    pub missing_pod_times: &'a MissingPodTimes,
    pub now: Timestamp,
}

pub struct DrainView<'a> {
    pub input: DrainInput<'a>,
    pub history: EvictionHistory<'a>,
    fit: FitChecker<'a>,
    /// The schedulable Nodes that are not drained, those of `task.destination` first.
    targets: Vec<&'a Node>,
}

impl<'a> DrainView<'a> {
    pub fn new(input: DrainInput<'a>) -> Self {
        let DrainInput { task, snapshot, .. } = input;
        let is_target = |node: &&Node| node.is_schedulable() && !task.drain.contains(&node.provider_id);
        let mut targets: Vec<_> = snapshot.nodes.values().filter(is_target).collect();
        targets.sort_by_key(|node| !task.destination.contains(&node.provider_id));
        Self { input, history: EvictionHistory::read(snapshot, &task.drain), fit: FitChecker::new(snapshot), targets }
    }

    pub fn can_run_elsewhere(&self, pod: &'a Pod) -> bool {
        self.targets.iter().any(|node| self.fit.check_pod(pod, Candidate::Current(node)).is_ok())
    }

    pub fn describe_mismatch(&self, pod: &'a Pod) -> String {
        match self.targets.first().map(|node| self.fit.check_pod(pod, Candidate::Current(node))) {
            Some(Err(mismatch)) => format!("no schedulable Node can run it: {mismatch}"),
            _ => "no other Node is Ready and schedulable".into(),
        }
    }

    /// Whether an eviction or a deletion of `pod` may have succeeded without the watch showing it yet.
    pub fn is_being_removed(&self, pod: &Pod) -> bool {
        self.input.requests.removals.get(&pod.uid).is_some_and(|tracked| tracked.may_have_effect(self.input.now))
    }
}
