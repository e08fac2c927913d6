use super::fixture::TestCluster;
use crate::{
    model::{
        nodegroup::{Effect, Taint},
        scheduling::{Requirement, Toleration},
        workload::{Destination, PlacementRequest, PredictedNodes},
    },
    plan::drain::check_placement,
};

const ZONE: &str = "topology.kubernetes.io/zone";
const ARCHITECTURE: &str = "kubernetes.io/arch";

type Edit = fn(&mut TestCluster, &mut PredictedNodes);

/// One amd64 Node with two pods of `web`, and one predicted Node in zone `a` or `b`.
fn create_fixture() -> (TestCluster, PredictedNodes) {
    let mut cluster = TestCluster::new(1);
    cluster.snapshot.nodes.remove("green-0");
    cluster.get_node("blue-0").labels.insert("team".into(), "shop".into());
    cluster.add_deployment("web", &["blue-0"; 2]);
    let labels = [("group", &["green"][..]), (ARCHITECTURE, &["amd64"]), (ZONE, &["a", "b"])];
    let predicted = PredictedNodes {
        count: 1,
        labels: labels.map(|(key, values)| (key.into(), values.iter().map(ToString::to_string).collect())).into(),
        removed_label_keys: [].into(),
        taints: [].into(),
        cpu_millis: 2000,
        memory_mib: 8192,
        gpu_count: 0,
    };
    (cluster, predicted)
}

/// The errors, and the warnings.
fn run_check(cluster: &TestCluster, destination: Destination) -> [String; 2] {
    let request = PlacementRequest { source: cluster.task.drain.clone(), destination };
    let diagnostics = check_placement(&cluster.snapshot, &request, cluster.task.force, cluster.now);
    [true, false].map(|is_error| {
        let selected = diagnostics.iter().filter(|diagnostic| diagnostic.is_error() == is_error);
        selected.map(ToString::to_string).collect::<Vec<_>>().join("\n")
    })
}

fn check_edited_fixture(edit: Edit) -> [String; 2] {
    let (mut cluster, mut predicted) = create_fixture();
    edit(&mut cluster, &mut predicted);
    run_check(&cluster, Destination::Predicted(predicted))
}

fn require_label(cluster: &mut TestCluster, key: &str, value: &str) {
    cluster.get_template("web-0").constraints.node_selector.push(Requirement::from_label(key.into(), value.into()));
}

fn request_cpu(cluster: &mut TestCluster, name: &str, millicores: i64) {
    cluster.get_template(name).requests.insert("cpu".into(), millicores);
}

fn build_taint(key: &str, effect: Effect) -> Taint {
    Taint { key: key.into(), value: "true".into(), effect }
}

#[test]
fn a_violated_condition_is_an_error_that_names_the_workload() {
    let cases: [(&str, Edit); 14] = [
        ("nodeSelector requires group=blue", |cluster, _| require_label(cluster, "group", "blue")),
        ("nodeSelector requires team=shop", |cluster, predicted| {
            require_label(cluster, "team", "shop");
            predicted.removed_label_keys.insert("team".into());
        }),
        ("node affinity requires beta.kubernetes.io/arch=amd64", |cluster, predicted| {
            let requirement = Requirement::from_label("beta.kubernetes.io/arch".into(), "amd64".into());
            cluster.get_template("web-0").constraints.required_affinity = vec![vec![requirement]];
            predicted.labels.insert(ARCHITECTURE.into(), ["arm64".into()].into());
        }),
        ("does not tolerate taint spot=true:NoSchedule", |_, predicted| {
            predicted.taints.insert(build_taint("spot", Effect::NoSchedule));
        }),
        ("pv-web-0 requires topology.ebs.csi.aws.com/zone=c", |cluster, _| {
            cluster.add_volume("web-0", ("topology.ebs.csi.aws.com/zone", "c"));
        }),
        ("pv-web-0 is local to", |cluster, _| cluster.add_volume("web-0", ("kubernetes.io/hostname", "blue-0"))),
        ("sets nodeName blue-0", |cluster, _| {
            cluster.snapshot.replica_sets.get_mut("default/web").unwrap().fixed_node_name = Some("blue-0".into());
        }),
        ("requests 2001m of cpu, and a node has at most 2000m", |cluster, _| request_cpu(cluster, "web-0", 2001)),
        ("requests 1 of nvidia.com/gpu", |cluster, _| {
            cluster.get_node("blue-0").allocatable.insert("nvidia.com/gpu".into(), 1);
            cluster.get_template("web-0").requests.insert("nvidia.com/gpu".into(), 1);
        }),
        ("request 2002m of cpu, and the nodes that can run them have at most 2000m free", |cluster, _| {
            request_cpu(cluster, "web-0", 1001);
            request_cpu(cluster, "web-1", 1001);
            cluster.add_node("other").taints.push(build_taint("dedicated", Effect::NoSchedule));
        }),
        ("has no schedulable node", |_, predicted| predicted.count = 0),
        ("PodDisruptionBudget default/a requires every pod", |cluster, _| _ = cluster.add_budget("a", "web", 0)),
        ("more than one PodDisruptionBudget", |cluster, _| {
            cluster.add_budget("a", "web", 1);
            cluster.add_budget("b", "web", 1);
        }),
        ("has no controller", |cluster, _| cluster.get_template("web-0").controller = None),
    ];
    for (expected, edit) in cases {
        let [errors, _] = check_edited_fixture(edit);
        assert!(errors.contains(expected) && errors.contains(" default/web"), "expected {expected:?} in {errors:?}");
        assert_eq!(errors.lines().count(), 1, "{errors}");
    }
}

#[test]
fn a_drain_that_would_work_is_accepted() {
    let cases: [(&str, Edit); 10] = [
        ("a label that the source has reappears", |cluster, _| require_label(cluster, "team", "shop")),
        ("one possible zone", |cluster, _| cluster.add_volume("web-0", (ZONE, "b"))),
        ("an ephemeral volume", |cluster, _| {
            cluster.add_volume("web-0", (ZONE, "c"));
            cluster.get_pod("web-0").claims[0].is_ephemeral = true;
        }),
        ("the second affinity term", |cluster, _| {
            let terms = ["blue", "green"].map(|group| vec![Requirement::from_label("group".into(), group.into())]);
            cluster.get_template("web-0").constraints.required_affinity = terms.into();
        }),
        ("startup, preferred and tolerated taints", |cluster, predicted| {
            predicted.taints.insert(build_taint("node.cilium.io/agent-not-ready", Effect::NoExecute));
            predicted.taints.insert(build_taint("expensive", Effect::PreferNoSchedule));
            predicted.taints.insert(build_taint("spot", Effect::NoSchedule));
            for name in ["web-0", "web-1"] {
                cluster.get_template(name).constraints.tolerations =
                    vec![Toleration { key: "spot".into(), ..Toleration::default() }];
            }
        }),
        ("another Node matches", |cluster, _| {
            require_label(cluster, "group", "blue");
            cluster.add_node("blue-of-another-pool");
        }),
        ("another Node has capacity", |cluster, _| {
            request_cpu(cluster, "web-0", 1500);
            request_cpu(cluster, "web-1", 1500);
            cluster.add_node("other");
        }),
        ("a resource of a scheduler extender", |cluster, _| {
            cluster.get_template("web-0").requests.insert("example.com/license".into(), 1);
            cluster.add_node("other");
        }),
        ("a pinned DaemonSet", |cluster, _| {
            require_label(cluster, "group", "blue");
            cluster.set_controller_kind("web-0", "DaemonSet");
        }),
        ("a budget that is exhausted for the moment", |cluster, _| {
            cluster.add_budget("a", "web", 1).disruptions_allowed = 0
        }),
    ];
    for (case, edit) in cases {
        assert_eq!(check_edited_fixture(edit), ["", ""], "{case}");
    }
}

#[test]
fn a_warning_says_what_is_not_evaluated() {
    let cases: [(&str, Edit); 4] = [
        ("hostPort is not evaluated", |cluster, _| {
            cluster.get_template("web-0").unevaluated_constraints = vec!["hostPort"]
        }),
        ("container images are not checked for architecture arm64", |_, predicted| {
            predicted.labels.insert(ARCHITECTURE.into(), ["arm64".into()].into());
        }),
        ("rollout.force deletes pods that cannot be evicted", |cluster, _| {
            cluster.add_budget("a", "web", 0);
            cluster.task.force = true;
        }),
        ("the drain waits for pods that run to completion, and their placement is not evaluated", |cluster, _| {
            require_label(cluster, "group", "blue");
            cluster.get_template("web-0").runs_to_completion = true;
        }),
    ];
    for (expected, edit) in cases {
        assert_eq!(check_edited_fixture(edit), [String::new(), format!("{expected}: Deployment default/web")]);
    }
}

#[test]
fn existing_nodes_offer_only_their_free_capacity() {
    let mut cluster = TestCluster::new(1);
    cluster.add_deployment("web", &["blue-0"]);
    cluster.add_deployment("resident", &["green-0"]);
    request_cpu(&mut cluster, "web-0", 1500);
    request_cpu(&mut cluster, "resident-0", 1000);
    let destination = Destination::Existing(cluster.task.destination.clone());
    assert!(run_check(&cluster, destination.clone())[0].ends_with("at most 1000m free"));
    cluster.get_template("resident-0").priority = -1;
    assert_eq!(run_check(&cluster, destination), ["", ""]);
}
