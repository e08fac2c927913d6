use super::fixture::{POOL, TestCluster};
use crate::{
    model::{
        cluster_snapshot::{DaemonSet, NodeReadiness},
        nodegroup::{Effect, Taint},
        scheduling::Requirement,
    },
    plan::drain::summarize_nodes,
};

type Edit = fn(&mut TestCluster);

#[test]
fn a_node_is_ready_once_its_daemon_set_pods_are() {
    let cases: [(&str, i32, Edit); 7] = [
        ("all Ready", 1, |_| {}),
        ("NotReady", 0, |cluster| cluster.get_node("green-0").readiness = NodeReadiness::NotReady),
        ("startup taint", 0, |cluster| {
            let key = "ebs.csi.aws.com/agent-not-ready".into();
            cluster.get_node("green-0").taints.push(Taint { key, value: "".into(), effect: Effect::NoExecute });
        }),
        ("unready pod", 0, |cluster| cluster.get_pod("green-0").is_ready = false),
        ("pod not created yet", 0, |cluster| _ = cluster.snapshot.pods.remove("default/green-0")),
        ("broken on every Node", 1, |cluster| cluster.snapshot.pods.values_mut().for_each(|pod| pod.is_ready = false)),
        ("not selected", 1, |cluster| {
            cluster.snapshot.pods.remove("default/green-0");
            let constraints = &mut cluster.snapshot.daemon_sets.get_mut("default/cni").unwrap().constraints;
            constraints.node_selector.push(Requirement::from_label("group".into(), "blue".into()));
        }),
    ];
    for (case, expected, edit) in cases {
        let mut cluster = TestCluster::new(1);
        cluster.snapshot.daemon_sets.insert("default/cni".into(), DaemonSet::default());
        for name in ["blue-0", "green-0"] {
            cluster.add_pod("cni", name, name);
            cluster.set_controller_kind(name, "DaemonSet");
        }
        edit(&mut cluster);
        assert_eq!(summarize_nodes(&cluster.snapshot, POOL, &cluster.task.destination).ready_count, expected, "{case}");
    }
}

#[test]
fn other_nodes_count_only_if_they_accept_pods() {
    let mut cluster = TestCluster::new(1);
    cluster.add_node("cordoned").is_cordoned = true;
    cluster.add_node("unreachable").readiness = NodeReadiness::Unreachable;
    cluster.add_node("fargate").labels.insert("eks.amazonaws.com/compute-type".into(), "fargate".into());
    cluster.add_node("hybrid").provider_id.clear();
    cluster.apply_actions();
    let summary = summarize_nodes(&cluster.snapshot, POOL, &cluster.task.drain);
    assert_eq!((summary.cordoned_count, summary.other_schedulable), (1, ["green-0".into(), "hybrid".into()].into()));
}
