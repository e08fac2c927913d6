//! Asynchronous node group operations. Nothing runs in the background: due steps run when the region is next accessed.

use std::{cmp::Reverse, collections::BinaryHeap, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::Value;

use super::{
    cluster,
    launch::LaunchSpec,
    nodegroup::{Issue, NODE_CREATION_FAILURE, Nodegroup, NodegroupStatus, UpdateStatus},
    settings::{Settings, apply_scaling},
};
use crate::aws::{
    attachment::{DrainKind, DrainRequest},
    autoscaling::group::LaunchConfig,
    region::Region,
    state::Context,
    table::ReadView,
};

pub const POD_EVICTION_FAILURE: &str = "PodEvictionFailure";

/// The time of each group's next step, earliest first.
pub type Timers = BinaryHeap<Reverse<(Timestamp, String)>>;

#[derive(Clone)]
pub enum Operation {
    Create,
    UpdateVersion { update: String, target: LaunchSpec, previous: Arc<LaunchConfig>, nodes: usize, drain: DrainKind },
    UpdateConfig { update: String, settings: Settings, scaling: Value },
    Delete,
}

#[derive(Clone)]
pub struct RunningOperation {
    operation: Operation,
    failure: Option<Issue>,
    /// The number of nodes still to be replaced, one per step, before the last step completes the operation.
    replacements: u32,
    step: Duration,
    due: Timestamp,
    /// While this is set, the workload cluster replaces or drains the nodes and no step is taken.
    is_draining: bool,
}

/// Stores the group and starts `operation`, which replaces any operation in progress.
pub fn start_operation(cx: &mut Context, mut group: Nodegroup, operation: Operation, failure: Option<Issue>) {
    let is_draining = request_drain(cx.region, &group, &operation, failure.is_some());
    let drawn_duration = cx.config.draw_duration(&group.name);
    let update_duration = drawn_duration.unwrap_or(cx.config.version_update_duration);
    let (duration, replacements) = match &operation {
        Operation::Create => (drawn_duration.unwrap_or(cx.config.create_duration), 0),
        Operation::UpdateConfig { .. } => (cx.config.config_update_duration, 0),
        Operation::Delete => (cx.config.delete_duration, 0),
        Operation::UpdateVersion { .. } if is_draining => (update_duration, 0),
        Operation::UpdateVersion { nodes, .. } => match &failure {
            None => (update_duration, *nodes as u32),
            // UV-14: nodes that were replaced before a drain failed are not reverted.
            Some(issue) if issue.code == POD_EVICTION_FAILURE => (update_duration, *nodes as u32 / 2),
            Some(_) => (update_duration, 0),
        },
    };
    let step = duration / (replacements + 1);
    let (key, due) = (group.key(), cx.view.now + step);
    group.running = Some(RunningOperation { operation, failure, replacements, step, due, is_draining });
    group.modified = cx.view.now;
    cx.region.groups.insert(&key, group, cx.view);
    cx.region.timers.push(Reverse((due, key)));
}

/// Queues a drain if the cluster has an API server, and returns whether it did.
fn request_drain(region: &mut Region, group: &Nodegroup, operation: &Operation, will_fail: bool) -> bool {
    let kind = match operation {
        Operation::UpdateVersion { drain, .. } if !will_fail => *drain,
        Operation::Delete => DrainKind::Deletion,
        _ => return false,
    };
    let Some(server) = region.api_servers.get_mut(&group.cluster) else { return false };
    server.drain_queue.push(DrainRequest { nodegroup: group.name.clone(), kind });
    true
}

/// Schedules the last step of an operation whose drain has ended: at once after a `failure`, else when it is due.
pub fn finish_drain(region: &mut Region, key: String, failure: Option<Issue>, now: Timestamp) {
    let running = region.groups.current_mut(&key).and_then(|group| group.running.as_mut());
    if let Some(running) = running
        && running.is_draining
    {
        running.is_draining = false;
        running.due = if failure.is_some() { now } else { running.due.max(now) };
        running.failure = failure.or(running.failure.take());
        region.timers.push(Reverse((running.due, key)));
    }
}

pub fn run_due_steps(region: &mut Region, now: Timestamp) {
    cluster::complete_operations(region, now);
    while region.timers.peek().is_some_and(|Reverse((due, _))| *due <= now)
        && let Some(Reverse((due, key))) = region.timers.pop()
    {
        run_step(region, key, due);
    }
}

/// Makes every step of the operations in progress due at `now`.
pub fn expire_timers(region: &mut Region, now: Timestamp) {
    cluster::complete_operations(region, Timestamp::MAX);
    for Reverse((_, key)) in std::mem::take(&mut region.timers) {
        if let Some(running) = region.groups.current_mut(&key).and_then(|group| group.running.as_mut()) {
            (running.due, running.step) = (now, Duration::ZERO);
            region.timers.push(Reverse((now, key)));
        }
    }
}

pub fn remove_nodegroup(region: &mut Region, key: &str, now: Timestamp) {
    if let Some(group) = region.groups.remove(key, ReadView::consistent(now)) {
        region.asg_owners.remove(&group.asg.name);
        region.templates.by_id.remove(&group.asg.template_id, ReadView::consistent(now));
    }
}

fn run_step(region: &mut Region, key: String, due: Timestamp) {
    let Some(group) = region.groups.current_mut(&key) else { return };
    // The timer of an operation that a deletion has replaced does not match `due`.
    let Some(mut running) = group.running.take_if(|running| running.due == due && !running.is_draining) else {
        return;
    };
    group.asg.complete_transitions();
    if running.replacements > 0 {
        group.asg.start_resize();
        group.asg.terminate_outdated_instance();
        running.replacements -= 1;
        running.due += running.step;
        region.timers.push(Reverse((running.due, key)));
        group.running = Some(running);
    } else if matches!(running.operation, Operation::Delete) && running.failure.is_none() {
        remove_nodegroup(region, &key, due);
    } else {
        group.modified = due;
        complete_operation(group, running.operation, running.failure);
    }
}

fn complete_operation(group: &mut Nodegroup, operation: Operation, failure: Option<Issue>) {
    match (operation, failure) {
        (Operation::Create, None) => group.status = NodegroupStatus::Active,
        // CR-7, CR-8: a group whose nodes do not join ends in `CREATE_FAILED`, and accepts no update.
        (Operation::Create, Some(issue)) => set_failed(group, NodegroupStatus::CreateFailed, issue),
        (Operation::Delete, failure) => {
            failure.into_iter().for_each(|issue| set_failed(group, NodegroupStatus::DeleteFailed, issue))
        }
        (Operation::UpdateVersion { update, target, .. }, None) => {
            while group.asg.terminate_outdated_instance() {}
            group.launch = target;
            complete_update(group, &update, UpdateStatus::Successful);
        }
        // UV-14: the group is active again, with its old settings.
        (Operation::UpdateVersion { update, previous, .. }, Some(issue)) => {
            group.asg.launch_config = previous;
            complete_update(group, &update, UpdateStatus::Failed(build_update_error(group, issue)));
        }
        (Operation::UpdateConfig { update, settings, scaling }, None) => {
            // An autoscaler may have changed the size since the request was validated.
            let status = match apply_scaling(group.asg.size, &scaling) {
                Ok(size) => {
                    (group.settings, group.asg.size) = (settings, size);
                    UpdateStatus::Successful
                }
                Err(error) => UpdateStatus::Failed(Issue::new("ConfigurationConflict", error.message)),
            };
            complete_update(group, &update, status);
        }
        (Operation::UpdateConfig { update, .. }, Some(issue)) => {
            complete_update(group, &update, UpdateStatus::Failed(issue))
        }
    }
}

fn set_failed(group: &mut Nodegroup, status: NodegroupStatus, issue: Issue) {
    let resources =
        if issue.code == NODE_CREATION_FAILURE { group.asg.list_instance_ids() } else { vec![&*group.asg.name] };
    group.issues = vec![Issue { resources: resources.into_iter().map(String::from).collect(), ..issue }];
    group.status = status;
}

/// UV-12, UV-13: an update has its own messages for `NodeCreationFailure` and `PodEvictionFailure`.
fn build_update_error(group: &Nodegroup, issue: Issue) -> Issue {
    let name = &group.name;
    match issue.code.as_str() {
        NODE_CREATION_FAILURE => Issue {
            message: format!("Couldn't proceed with upgrade process as new nodes are not joining node group {name}"),
            ..issue
        },
        POD_EVICTION_FAILURE => Issue {
            message: format!("Reached max retries while trying to evict pods from nodes in node group {name}"),
            // An injected failure names no Node.
            resources: if issue.resources.is_empty() {
                vec!["ip-10-0-0-10.ec2.internal".into()]
            } else {
                issue.resources
            },
            ..issue
        },
        _ => issue,
    }
}

fn complete_update(group: &mut Nodegroup, id: &str, status: UpdateStatus) {
    if let Some(update) = group.updates.get_mut(id) {
        update.status = status;
    }
    group.asg.reduce_surge(group.asg.surge);
    group.asg.resize();
    group.status = NodegroupStatus::Active;
}
