//! One test for each rule of a drain.

use super::fixture::{START, TestCluster};
use crate::{
    api::names::EXCLUDE_FROM_LOAD_BALANCERS_LABEL,
    model::{
        cluster_snapshot::{DrainDirective, NodeReadiness, PodPhase},
        drain::{DrainAction, NodeChange, RequestState},
        nodegroup::{Effect, Taint},
        scheduling::{Requirement, Toleration},
        workload::DrainPurpose,
    },
    plan::drain::list_remaining_pods,
};

const NODE_TIMEOUT_SECONDS: i64 = 30 * 60;
const POD_READY_TIMEOUT_SECONDS: i64 = 10 * 60;
const NOTHING: [&str; 0] = [];

type Edit = fn(&mut TestCluster);

/// One blue Node with `replicas` pods of the Deployment `web`.
fn create_cluster(replicas: usize) -> TestCluster {
    let mut cluster = TestCluster::new(1);
    cluster.add_deployment("web", &vec!["blue-0"; replicas]);
    cluster
}

#[test]
fn every_node_is_cordoned_before_the_first_eviction_and_so_is_a_late_joiner() {
    let mut cluster = TestCluster::new(2);
    cluster.add_deployment("web", &["blue-0"]);
    let is_cordon = |action: &DrainAction| matches!(action, DrainAction::PatchNode(patch) if matches!(patch.change, NodeChange::Record { cordon: true, .. }));
    assert_eq!(cluster.create_plan().actions.iter().map(is_cordon).collect::<Vec<_>>(), [true, true]);
    assert_eq!(cluster.apply_node_patches().actions.len(), 1);

    cluster.task.drain.insert("blue-2".into());
    cluster.add_node("blue-2");
    assert_eq!(cluster.create_plan().actions.iter().map(is_cordon).collect::<Vec<_>>(), [true]);
}

#[test]
fn the_first_batch_is_one_node_until_its_pods_are_ready_elsewhere() {
    let mut cluster = TestCluster::new(8);
    for index in 0..8 {
        cluster.add_deployment(&format!("app{index}"), &[&format!("blue-{index}")]);
    }
    assert_eq!(cluster.apply_actions(), ["evict app0-0"]);
    let is_excluded =
        |cluster: &mut TestCluster, name| cluster.get_node(name).labels.contains_key(EXCLUDE_FROM_LOAD_BALANCERS_LABEL);
    assert_eq!([is_excluded(&mut cluster, "blue-0"), is_excluded(&mut cluster, "blue-1")], [true, false]);
    cluster.add_pod("app0", "new", "green-0").is_ready = false;
    assert_eq!(cluster.apply_actions(), NOTHING);
    cluster.get_pod("new").is_ready = true;
    assert_eq!(cluster.apply_node_patches().actions.len(), 2);
}

#[test]
fn skipped_pods_are_neither_evicted_nor_awaited() {
    let cases: [(&str, Edit); 4] = [
        ("DaemonSet", |cluster| cluster.set_controller_kind("web-0", "DaemonSet")),
        ("finished", |cluster| cluster.get_pod("web-0").phase = PodPhase::Finished),
        ("labelled", |cluster| cluster.get_template("web-0").drain_directive = Some(DrainDirective::Skip)),
        ("stuck", |cluster| {
            cluster.get_pod("web-0").deletion_timestamp = Some(START - jiff::SignedDuration::from_mins(1))
        }),
    ];
    for (case, edit) in cases {
        let mut cluster = create_cluster(1);
        cluster.add_volume("web-0", ("group", "blue"));
        edit(&mut cluster);
        assert_eq!(cluster.apply_actions(), NOTHING, "{case}");
        assert!(!cluster.get_progress().is_drained, "{case}: a late pod can still arrive");
        cluster.advance_seconds(5);
        assert!(cluster.get_progress().is_drained, "{case}");
        assert_eq!(list_remaining_pods(&cluster.snapshot, &cluster.task.drain, cluster.now), NOTHING, "{case}");
    }
}

#[test]
fn blocked_pods_time_out_and_only_force_deletes_them() {
    let cases: [(&str, Option<&str>, Edit); 6] = [
        ("no controller", None, |cluster| cluster.get_template("web-0").controller = None),
        ("do-not-disrupt forbids", None, |cluster| {
            cluster.get_template("web-0").drain_directive = Some(DrainDirective::Wait("do-not-disrupt"));
        }),
        ("allows no further disruption", Some("default/a"), |cluster| _ = cluster.add_budget("a", "web", 0)),
        ("allows no further disruption", Some("default/a"), |cluster| {
            cluster.add_budget("a", "web", 1).is_observed = false
        }),
        ("more than one PodDisruptionBudget", Some("default/a"), |cluster| {
            cluster.add_budget("a", "web", 1);
            cluster.add_budget("b", "web", 1);
        }),
        ("nodeSelector requires group=blue", None, |cluster| {
            cluster.get_template("web-0").constraints.node_selector =
                vec![Requirement::from_label("group".into(), "blue".into())];
        }),
    ];
    for (reason, budget, edit) in cases {
        let mut cluster = create_cluster(1);
        edit(&mut cluster);
        cluster.task.force = true;
        assert_eq!(cluster.apply_actions(), NOTHING, "{reason}");
        let progress = cluster.get_progress();
        let blocking = &progress.blocking_pods[0];
        assert!(blocking.reason.contains(reason) && !progress.is_timed_out, "{progress:?}");
        assert_eq!((blocking.pod.as_str(), blocking.budget.as_deref()), ("default/web-0", budget));

        cluster.advance_seconds(NODE_TIMEOUT_SECONDS);
        assert_eq!(cluster.clone().apply_actions(), ["delete web-0"], "{reason}");
        cluster.task.force = false;
        assert_eq!(cluster.apply_actions(), NOTHING, "{reason}");
        assert!(cluster.get_progress().is_timed_out, "{reason}");
        assert_eq!(list_remaining_pods(&cluster.snapshot, &cluster.task.drain, cluster.now), ["default/web-0"]);
        cluster.task.started_at = cluster.now;
        assert!(!cluster.get_progress().is_timed_out, "{reason}: a retry restarts the timeout");
    }
}

#[test]
fn a_job_is_awaited_until_the_timeout_without_delaying_other_nodes() {
    let mut cluster = TestCluster::new(2);
    for (name, node_name) in [("job-0", "blue-0"), ("job-1", "blue-1")] {
        cluster.add_pod(name, name, node_name);
        cluster.set_controller_kind(name, "Job");
        cluster.get_template(name).runs_to_completion = true;
    }
    assert_eq!(cluster.apply_actions(), NOTHING);
    cluster.advance_seconds(NODE_TIMEOUT_SECONDS);
    assert!(!cluster.get_progress().is_timed_out);
    assert_eq!(cluster.apply_actions(), ["evict job-0", "evict job-1"]);
    let progress = cluster.get_progress();
    assert_eq!((progress.is_drained, progress.evicted_pods, progress.unavailable_workloads.len()), (true, 2, 0));
}

#[test]
fn critical_pods_follow_ordinary_ones_and_a_returning_pod_is_evicted_once() {
    let mut cluster = create_cluster(1);
    cluster.add_deployment("agent", &["blue-0"]);
    cluster.add_deployment("dns", &["blue-0"]);
    cluster.get_template("agent-0").constraints.tolerations = vec![Toleration::default()];
    cluster.get_template("dns-0").priority = 2_000_000_000;
    let template = cluster.get_pod("agent-0").template.clone();
    assert_eq!(cluster.apply_actions(), ["evict web-0", "evict dns-0", "evict agent-0"]);

    cluster.add_pod("agent", "agent-1", "blue-0").template = template;
    cluster.add_pod("web", "late", "blue-0");
    assert_eq!(list_remaining_pods(&cluster.snapshot, &cluster.task.drain, cluster.now), ["default/late"]);
    assert_eq!(cluster.apply_actions(), ["evict late"]);
    cluster.advance_seconds(5);
    assert!(cluster.get_progress().is_drained);
}

#[test]
fn a_pod_that_arrived_while_another_client_had_uncordoned_the_node_is_evicted() {
    let mut cluster = create_cluster(1);
    assert_eq!(cluster.apply_actions(), ["evict web-0"]);
    cluster.advance_seconds(60);
    cluster.add_pod("web", "web-1", "blue-0");
    assert_eq!(cluster.apply_actions(), ["evict web-1"]);
}

#[test]
fn the_implicit_budget_is_a_quarter_of_the_replicas_and_at_least_one() {
    for (replicas, expected) in [(1, 1), (3, 1), (7, 1), (8, 2), (12, 3)] {
        assert_eq!(create_cluster(replicas).apply_actions().len(), expected, "{replicas} replicas");
    }
}

#[test]
fn pods_that_were_unready_beforehand_do_not_exhaust_the_implicit_budget() {
    let mut cluster = TestCluster::new(1);
    cluster.add_deployment("web", &["blue-0", "blue-0", "green-0"]);
    cluster.get_pod("web-2").is_ready = false;
    assert_eq!(cluster.apply_actions(), ["evict web-0"]);
    assert_eq!(cluster.get_progress().failure, None);
    cluster.add_pod("web", "new", "green-0").is_ready = false;
    assert_eq!(cluster.apply_actions(), NOTHING);
    cluster.get_pod("new").is_ready = true;
    assert_eq!(cluster.apply_actions(), ["evict web-1"]);
}

#[test]
fn an_unready_pod_outside_the_batch_is_evicted_if_it_exhausts_a_budget() {
    let mut cluster = TestCluster::new(2);
    cluster.add_deployment("web", &["blue-0", "blue-1"]);
    cluster.add_budget("web", "web", 1);
    cluster.apply_node_patches();
    cluster.get_pod("web-1").is_ready = false;
    let budget = cluster.add_budget("web", "web", 1);
    (budget.disruptions_allowed, budget.current_healthy) = (0, 1);
    assert_eq!(cluster.apply_actions(), ["evict web-1"]);
}

#[test]
fn an_eviction_without_a_known_outcome_counts_against_the_budget() {
    for state in
        [RequestState::InFlight, RequestState::Accepted, RequestState::Stale, RequestState::Failed("timed out".into())]
    {
        let mut cluster = create_cluster(4);
        let action = cluster.apply_node_patches().actions.remove(0);
        cluster.requests.record_request(&action, cluster.now);
        cluster.requests.record_response(&action, state.clone(), cluster.now);
        assert_eq!(cluster.create_plan().actions, [], "{state:?}");
        cluster.advance_seconds(15);
        let expected = if state == RequestState::Accepted { vec![] } else { vec![action] };
        assert_eq!(cluster.create_plan().actions, expected, "{state:?}");
    }
}

#[test]
fn a_rejected_eviction_is_retried_as_soon_as_its_budget_changes() {
    let mut cluster = create_cluster(1);
    cluster.add_budget("web", "web", 1);
    let action = cluster.apply_node_patches().actions.remove(0);
    cluster.requests.record_request(&action, cluster.now);
    cluster.requests.record_response(&action, RequestState::Rejected("HTTP 429".into()), cluster.now);
    let plan = cluster.create_plan();
    assert_eq!((plan.actions.len(), plan.progress.blocking_pods[0].reason.as_str()), (0, "HTTP 429"));
    cluster.add_budget("web", "web", 1).resource_version = "2".into();
    assert_eq!(cluster.apply_actions(), ["evict web-0"]);
}

#[test]
fn a_node_is_drained_only_once_its_volumes_are_detached() {
    let cases: [(&str, Edit); 3] = [
        ("detached", |cluster| cluster.snapshot.attachments.clear()),
        ("unreachable", |cluster| cluster.get_node("blue-0").readiness = NodeReadiness::Unreachable),
        ("forced", |cluster| cluster.task.force = true),
    ];
    for (case, edit) in cases {
        let mut cluster = create_cluster(1);
        cluster.add_volume("web-0", ("kubernetes.io/arch", "amd64"));
        assert_eq!(cluster.apply_actions(), ["evict web-0"]);
        cluster.advance_seconds(NODE_TIMEOUT_SECONDS);
        let progress = cluster.get_progress();
        assert_eq!((progress.is_drained, progress.is_timed_out), (false, true));
        assert_eq!(progress.blocking_pods[0].pod, "persistentvolume/pv-web-0");
        edit(&mut cluster);
        assert!(cluster.get_progress().is_drained, "{case}");
    }
}

#[test]
fn a_moved_pod_that_is_not_ready_in_time_fails_the_replacement() {
    let mut cluster = create_cluster(2);
    assert_eq!(cluster.apply_actions(), ["evict web-0"]);
    let pod = cluster.add_pod("web", "new", "green-0");
    (pod.is_ready, pod.waiting_reason) = (false, Some("CrashLoopBackOff".into()));
    cluster.advance_seconds(POD_READY_TIMEOUT_SECONDS - 1);
    let progress = cluster.get_progress();
    assert_eq!((progress.failure, progress.unavailable_workloads), (None, vec!["Deployment default/web".to_owned()]));

    cluster.advance_seconds(1);
    cluster.add_deployment("other", &["blue-0"]);
    assert_eq!(cluster.apply_actions(), NOTHING);
    assert_eq!(
        cluster.get_progress().failure.unwrap(),
        "Deployment default/web has 1 of 2 pods Ready after podReadyTimeout 10m: pod default/new is CrashLoopBackOff"
    );
    cluster.snapshot.deployments.get_mut("default/web").unwrap().replicas = 1;
    assert_eq!(cluster.get_progress().failure, None, "a workload that was scaled down is available");
}

#[test]
fn a_pod_that_is_not_recreated_fails_only_a_known_kind_of_workload() {
    for (kind, is_failure_expected) in [("ReplicaSet", true), ("Runner.example.com", false)] {
        let mut cluster = create_cluster(1);
        cluster.set_controller_kind("web-0", kind);
        assert_eq!(cluster.apply_actions(), ["evict web-0"]);
        assert_eq!(cluster.get_progress().unavailable_workloads.len(), 1);
        cluster.advance_seconds(POD_READY_TIMEOUT_SECONDS);
        let progress = cluster.get_progress();
        assert_eq!(
            [progress.failure.is_some(), !progress.unavailable_workloads.is_empty()],
            [is_failure_expected; 2],
            "{kind}"
        );
    }
}

#[test]
fn a_paused_task_keeps_the_cordons_and_runs_no_timeout() {
    let mut cluster = create_cluster(2);
    assert_eq!(cluster.apply_actions(), ["evict web-0"]);
    (cluster.task.is_paused, cluster.task.force) = (true, true);
    cluster.advance_seconds(NODE_TIMEOUT_SECONDS);
    let plan = cluster.create_plan();
    assert_eq!((plan.actions, plan.progress.is_timed_out, plan.progress.failure), (vec![], false, None));
}

#[test]
fn an_uncordon_removes_only_what_the_drain_set() {
    let mut cluster = TestCluster::new(2);
    let foreign = cluster.get_node("blue-1");
    foreign.is_cordoned = true;
    foreign.labels.insert(EXCLUDE_FROM_LOAD_BALANCERS_LABEL.into(), "true".into());
    let original = cluster.snapshot.nodes.clone();
    cluster.apply_actions();

    cluster.task.uncordon = std::mem::take(&mut cluster.task.drain);
    assert!(!cluster.get_progress().is_uncordoned);
    assert!(cluster.apply_node_patches().progress.is_uncordoned);
    cluster.snapshot.nodes.values_mut().for_each(|node| node.resource_version.clear());
    assert_eq!(cluster.snapshot.nodes, original);
}

#[test]
fn a_rollback_evicts_a_ready_pod_only_once_blue_can_run_it() {
    let mut cluster = TestCluster::new(1);
    cluster.apply_actions();
    cluster.add_deployment("web", &["green-0"]);
    cluster.add_deployment("broken", &["green-0"]);
    cluster.add_budget("broken", "broken", 0).current_healthy = 0;
    cluster.get_pod("broken-0").is_ready = false;
    cluster.get_node("blue-0").taints =
        vec![Taint { key: "replaced".into(), value: "".into(), effect: Effect::NoSchedule }];
    let task = &mut cluster.task;
    std::mem::swap(&mut task.drain, &mut task.destination);
    (task.purpose, task.uncordon) = (DrainPurpose::Rollback, task.destination.clone());

    assert!(matches!(&cluster.create_plan().actions[..], [DrainAction::PatchNode(patch)] if &*patch.name == "blue-0"));
    assert_eq!(cluster.apply_actions(), NOTHING);
    assert!(cluster.get_progress().is_timed_out, "the timeout applies at once to an unready pod");
    cluster.task.force = true;
    assert_eq!(cluster.apply_actions(), ["delete broken-0"]);
    cluster.get_node("blue-0").taints.clear();
    assert_eq!(cluster.apply_actions(), ["evict web-0"]);
}

#[test]
fn a_deletion_applies_only_real_budgets_to_pods_that_can_run_nowhere_else() {
    let mut cluster = create_cluster(2);
    cluster.add_deployment("db", &["blue-0"; 2]);
    cluster.add_budget("db", "db", 1);
    cluster.task.purpose = DrainPurpose::Deletion;
    assert_eq!(cluster.clone().apply_actions(), ["evict db-0", "evict web-0"]);
    cluster.get_node("green-0").is_cordoned = true;
    assert_eq!(cluster.apply_actions(), ["evict db-0", "evict web-0", "evict web-1"]);
}

#[test]
fn a_deletion_waits_for_an_unschedulable_pod_until_the_ready_timeout() {
    let mut cluster = create_cluster(2);
    cluster.task.purpose = DrainPurpose::Deletion;
    assert_eq!(cluster.apply_actions(), ["evict web-0"]);
    let pod = cluster.add_pod("web", "new", "");
    (pod.node_name, pod.phase, pod.is_ready) = (None, PodPhase::Unschedulable, false);
    assert_eq!(cluster.apply_actions(), NOTHING);
    cluster.advance_seconds(POD_READY_TIMEOUT_SECONDS);
    assert_eq!(cluster.apply_actions(), ["evict web-1"]);
}

#[test]
fn a_cordon_that_keeps_failing_is_reported() {
    let mut cluster = create_cluster(1);
    cluster.advance_seconds(NODE_TIMEOUT_SECONDS);
    let action = cluster.create_plan().actions.remove(0);
    cluster.requests.record_request(&action, cluster.now);
    cluster.requests.record_response(&action, RequestState::Rejected("HTTP 403".into()), cluster.now);
    let plan = cluster.create_plan();
    assert_eq!((plan.actions.len(), plan.progress.is_timed_out), (0, true));
    assert_eq!(plan.progress.blocking_pods[0].pod, "node/blue-0");
}
