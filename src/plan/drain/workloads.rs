//! The availability of each workload that has, or had, a pod on a drained Node.

use super::{
    owners::{get_replicas, get_workload_name},
    pod_class::is_stuck_terminating,
    view::DrainView,
};
use crate::{
    model::{
        cluster_snapshot::{Pod, PodPhase},
        drain::MissingPodTimes,
        workload::DrainPurpose,
    },
    util::text::format_count,
};
use jiff::{SignedDuration, Timestamp};
use std::collections::BTreeMap;

/// A controller whose replica count is not known has this long to recreate a pod. After that it has scaled down.
const UNKNOWN_CONTROLLER_DELAY: SignedDuration = SignedDuration::from_mins(1);
/// The implicit budget is this fraction of the replicas, rounded down, and at least 1.
const IMPLICIT_BUDGET_DIVISOR: i32 = 4;

#[derive(Debug, Default)]
pub struct Workload {
    /// Ready pods before the drain, or at present if no record has the workload.
    pub baseline: i32,
    /// How many Ready pods the implicit budget allows to be evicted.
    pub implicit_allowance: i32,
    /// It has moved, and has fewer Ready pods than before.
    pub is_unavailable: bool,
    /// It is unavailable, and its new pods may still become Ready in time.
    pub is_recovering: bool,
    pub failure: Option<String>,
}

#[derive(Default)]
pub struct Workloads {
    pub by_name: BTreeMap<String, Workload>,
    pub missing_pod_times: MissingPodTimes,
}

impl Workloads {
    /// `drained_since` is the time of the first cordon.
    pub fn from_view<'a>(view: &DrainView<'a>, names: impl Iterator<Item = &'a str>, drained_since: Timestamp) -> Self {
        let snapshot = view.input.snapshot;
        let names = names.chain(view.history.moved_workloads.iter().copied());
        let mut pods_by_name: BTreeMap<&str, Vec<&Pod>> = names.map(|name| (name, Vec::new())).collect();
        for pod in snapshot.pods.values().filter(|pod| pod.phase != PodPhase::Finished) {
            if let Some(pods) = pods_by_name.get_mut(get_workload_name(snapshot, pod).as_str()) {
                pods.push(pod);
            }
        }
        let mut workloads = Self::default();
        for (name, pods) in pods_by_name {
            let (workload, missing_since) = assess_workload(view, name, &pods, drained_since);
            workloads.by_name.insert(name.to_owned(), workload);
            workloads.missing_pod_times.extend(missing_since.map(|time| (name.to_owned(), time)));
        }
        workloads
    }

    pub fn is_any_recovering(&self) -> bool {
        self.by_name.values().any(|workload| workload.is_recovering)
    }

    pub fn find_failure(&self) -> Option<&String> {
        self.by_name.values().find_map(|workload| workload.failure.as_ref())
    }
}

/// Also returns since when the workload has lacked pods.
fn assess_workload<'a>(
    view: &DrainView<'a>,
    name: &str,
    pods: &[&'a Pod],
    drained_since: Timestamp,
) -> (Workload, Option<Timestamp>) {
    let (task, now) = (view.input.task, view.input.now);
    let is_overdue =
        |since: Timestamp| !task.is_paused && now.duration_since(since.max(task.started_at)) >= task.pod_ready_timeout;
    let (leaving, live): (Vec<&Pod>, Vec<&Pod>) =
        pods.iter().partition(|pod| pod.deletion_timestamp.is_some() || view.is_being_removed(pod));
    let unready: Vec<&Pod> = live.iter().copied().filter(|pod| !pod.is_ready).collect();
    let count_unready = |predicate: &dyn Fn(&'a Pod) -> bool| count(unready.iter().filter(|pod| predicate(pod)));
    let live_count = count(live.iter());
    let ready_count = live_count - count(unready.iter());
    let baseline = view.history.baselines.get(name).copied().unwrap_or(ready_count);
    let has_moved = view.history.moved_workloads.contains(name);

    // A StatefulSet creates the next pod only after the previous one has terminated.
    let is_terminating = leaving.iter().any(|pod| !is_stuck_terminating(pod, now));
    let known_replicas = get_replicas(view.input.snapshot, name);
    let lacks_pods = live_count < known_replicas.unwrap_or(baseline) && !is_terminating;
    let missing_since = lacks_pods.then(|| view.input.missing_pod_times.get(name).copied().unwrap_or(now));
    let replicas = known_replicas.unwrap_or_else(|| {
        let has_scaled_down = missing_since.is_some_and(|since| now.duration_since(since) >= UNKNOWN_CONTROLLER_DELAY);
        if has_scaled_down { live_count } else { live_count.max(baseline) }
    });
    let missing_count = (replicas - live_count).max(0);
    let overdue_missing_count = if missing_since.is_some_and(is_overdue) { missing_count } else { 0 };

    // In a deletion, a pod that can run nowhere else is not waited for.
    let is_stranded = |pod: &'a Pod| {
        task.purpose == DrainPurpose::Deletion
            && pod.node_name.is_none()
            && (!view.can_run_elsewhere(pod) || (pod.phase == PodPhase::Unschedulable && is_overdue(pod.created_at)))
    };
    let stranded_count = count_unready(&is_stranded);
    // Pods that were unready before the drain, or their successors, would exhaust the implicit budget for good.
    let long_unready_count = count_unready(&|pod| {
        !is_stranded(pod) && (pod.readiness_changed_at < drained_since || is_overdue(pod.readiness_changed_at))
    });
    let unready_before_count = (replicas - baseline).max(0);
    let exempt_count = stranded_count + unready_before_count.min(long_unready_count + overdue_missing_count);
    let unavailable_count = (replicas - ready_count - exempt_count).max(0);

    // Nothing recreates a bare pod, and the pods of a Job end by themselves.
    let is_service = !name.starts_with("Pod ") && !name.starts_with("Job ");
    let required_count = if has_moved && is_service { baseline.min(replicas) } else { 0 };
    let starting_count = count_unready(&|pod| !is_overdue(pod.readiness_changed_at));
    let is_failed = ready_count + starting_count + (missing_count - overdue_missing_count) < required_count;
    let failure = is_failed.then(|| {
        let overdue_pod = unready.iter().find(|pod| is_overdue(pod.readiness_changed_at));
        let cause = match overdue_pod {
            Some(pod) => format!("pod {} is {}", pod.key, pod.waiting_reason.as_deref().unwrap_or("not Ready")),
            None => format!("its controller has not created {}", format_count(missing_count, "pod")),
        };
        let timeout = task.pod_ready_timeout;
        format!("{name} has {ready_count} of {required_count} pods Ready after podReadyTimeout {timeout:#}: {cause}")
    });
    let workload = Workload {
        baseline,
        implicit_allowance: (replicas / IMPLICIT_BUDGET_DIVISOR).max(1) - unavailable_count,
        is_unavailable: ready_count < required_count,
        is_recovering: ready_count + stranded_count < required_count && !is_failed,
        failure,
    };
    (workload, missing_since)
}

fn count(items: impl Iterator) -> i32 {
    i32::try_from(items.count()).unwrap_or(i32::MAX)
}
