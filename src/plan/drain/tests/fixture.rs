//! A cluster snapshot that tests edit, and that applies planned actions as the API server would.

use crate::{
    api::names::{EXCLUDE_FROM_LOAD_BALANCERS_LABEL, EXCLUDED_BY_DRAIN},
    model::{
        cluster_snapshot::*,
        drain::{DrainAction, MissingPodTimes, NodeChange, NodePatch, RequestLog},
        scheduling::Requirement,
        workload::{DrainProgress, DrainPurpose, DrainTask},
    },
    plan::drain::{DrainInput, DrainPlan, plan_drain},
};
use jiff::{SignedDuration, Timestamp};
use std::sync::Arc;

pub const POOL: &str = "default/pool";
pub const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

#[derive(Clone)]
pub struct TestCluster {
    pub snapshot: ClusterSnapshot,
    pub task: DrainTask,
    pub requests: RequestLog,
    pub missing_pod_times: MissingPodTimes,
    pub now: Timestamp,
    pod_count: usize,
}

impl TestCluster {
    /// Has the Nodes `blue-0`... and `green-0`..., whose provider ids are their names.
    pub fn new(node_count: usize) -> Self {
        let list_ids = |prefix| (0..node_count).map(|index| format!("{prefix}-{index}")).collect();
        let task = DrainTask {
            purpose: DrainPurpose::Replacement,
            uncordon: [].into(),
            drain: list_ids("blue"),
            destination: list_ids("green"),
            is_paused: false,
            started_at: START,
            max_concurrent_nodes: node_count.div_ceil(4),
            node_timeout: SignedDuration::from_mins(30),
            pod_ready_timeout: SignedDuration::from_mins(10),
            force: false,
        };
        let names: Vec<String> = task.drain.union(&task.destination).cloned().collect();
        let (snapshot, requests, missing_pod_times) = Default::default();
        let mut cluster = Self { snapshot, task, requests, missing_pod_times, now: START, pod_count: 0 };
        for name in names {
            cluster.add_node(&name);
        }
        cluster
    }

    pub fn add_node(&mut self, name: &str) -> &mut Node {
        let group = name.split('-').next().unwrap();
        let labels = [("group", group), ("kubernetes.io/hostname", name), ("kubernetes.io/arch", "amd64")];
        self.snapshot.nodes.entry(name.into()).or_insert(Node {
            name: name.into(),
            provider_id: name.into(),
            labels: labels.map(|(key, value)| (key.into(), value.into())).into(),
            allocatable: [("cpu".into(), 2000), ("pods".into(), 110)].into(),
            readiness: NodeReadiness::Ready,
            ..Node::default()
        })
    }

    pub fn get_node(&mut self, name: &str) -> &mut Node {
        self.snapshot.nodes.get_mut(name).unwrap()
    }

    pub fn get_pod(&mut self, name: &str) -> &mut Pod {
        self.snapshot.pods.get_mut(format!("default/{name}").as_str()).unwrap()
    }

    pub fn get_template(&mut self, name: &str) -> &mut PodTemplate {
        Arc::make_mut(&mut self.get_pod(name).template)
    }

    /// Has a Ready pod `<app>-<index>` on each of `node_names`.
    pub fn add_deployment(&mut self, app: &str, node_names: &[&str]) {
        let (key, replicas) = (format!("default/{app}"), node_names.len() as i32);
        let owner = Some(ControllerRef { kind: "Deployment".into(), key: key.as_str().into() });
        self.snapshot.deployments.insert(key.as_str().into(), Controller { replicas, ..Controller::default() });
        self.snapshot.replica_sets.insert(key.into(), Controller { replicas, owner, ..Controller::default() });
        for (index, node_name) in node_names.iter().enumerate() {
            let pod = self.add_pod(app, &format!("{app}-{index}"), node_name);
            pod.created_at = START - SignedDuration::from_hours(1);
            pod.readiness_changed_at = pod.created_at;
        }
    }

    /// A Ready pod of the ReplicaSet `app`.
    pub fn add_pod(&mut self, app: &str, name: &str, node_name: &str) -> &mut Pod {
        self.pod_count += 1;
        let template = PodTemplate {
            namespace: "default".into(),
            labels: [("app".into(), app.into())].into(),
            controller: Some(ControllerRef { kind: "ReplicaSet".into(), key: format!("default/{app}").into() }),
            ..PodTemplate::default()
        };
        let pod = Pod {
            key: format!("default/{name}").into(),
            uid: format!("uid-{}", self.pod_count),
            node_name: Some(node_name.into()),
            template: template.into(),
            phase: PodPhase::Running,
            is_ready: true,
            created_at: self.now,
            readiness_changed_at: self.now,
            ..Pod::default()
        };
        self.snapshot.pods.insert(pod.key.clone(), pod);
        self.get_pod(name)
    }

    pub fn set_controller_kind(&mut self, name: &str, kind: &str) {
        self.get_template(name).controller.as_mut().unwrap().kind = kind.into();
    }

    pub fn add_budget(&mut self, name: &str, app: &str, max_unavailable: i32) -> &mut Budget {
        let replicas = self.snapshot.deployments[format!("default/{app}").as_str()].replicas;
        let budget = Budget {
            key: format!("default/{name}").into(),
            namespace: "default".into(),
            selector: Some(vec![Requirement::from_label("app".into(), app.into())]),
            is_observed: true,
            disruptions_allowed: max_unavailable,
            current_healthy: replicas,
            desired_healthy: replicas - max_unavailable,
            expected_pods: replicas,
            ..Budget::default()
        };
        self.snapshot.budgets.entry(budget.key.clone()).insert_entry(budget).into_mut()
    }

    /// Gives the pod `name` a claim that is bound to the volume `pv-<name>`, which is attached to its Node.
    pub fn add_volume(&mut self, name: &str, required_label: (&str, &str)) {
        let (claim, volume_name) = (format!("default/data-{name}"), format!("pv-{name}"));
        let pod = self.get_pod(name);
        pod.claims.push(PodClaim { key: claim.clone(), is_ephemeral: false });
        let attachment =
            VolumeAttachment { node_name: pod.node_name.clone().unwrap(), volume_name: Some(volume_name.clone()) };
        let required_affinity = vec![vec![Requirement::from_label(required_label.0.into(), required_label.1.into())]];
        self.snapshot.volumes.insert(volume_name.as_str().into(), Volume { claim: Some(claim), required_affinity });
        self.snapshot.attachments.insert(volume_name.into(), attachment);
    }

    pub fn advance_seconds(&mut self, seconds: i64) {
        self.now += SignedDuration::from_secs(seconds);
    }

    pub fn create_plan(&mut self) -> DrainPlan {
        self.snapshot.prune_requests(&mut self.requests);
        let Self { snapshot, task, requests, missing_pod_times, now, .. } = &*self;
        let plan = plan_drain(DrainInput { pool: POOL, task, snapshot, requests, missing_pod_times, now: *now });
        self.missing_pod_times.clone_from(&plan.missing_pod_times);
        plan
    }

    pub fn get_progress(&mut self) -> DrainProgress {
        self.create_plan().progress
    }

    /// Applies Node patches until none is planned, and returns the plan after that.
    pub fn apply_node_patches(&mut self) -> DrainPlan {
        for _ in 0..100 {
            let plan = self.create_plan();
            let mut is_patched = false;
            for action in &plan.actions {
                if let DrainAction::PatchNode(patch) = action {
                    is_patched |= self.apply_node_patch(patch);
                }
            }
            if !is_patched {
                return plan;
            }
        }
        panic!("Node patches are still planned after 100 plans");
    }

    /// Applies actions until none is planned. Returns `evict <name>` or `delete <name>` for each removed pod.
    pub fn apply_actions(&mut self) -> Vec<String> {
        let mut removed = Vec::new();
        loop {
            let Some(DrainAction::RemovePod(removal)) = self.apply_node_patches().actions.into_iter().next() else {
                return removed;
            };
            let name = removal.pod.strip_prefix("default/").unwrap();
            removed.push(format!("{} {name}", if removal.is_forced { "delete" } else { "evict" }));
            self.snapshot.pods.remove(&removal.pod);
            if let Some(budget) = removal.budget {
                self.snapshot.budgets.get_mut(&budget.key).unwrap().disruptions_allowed -= 1;
            }
        }
    }

    /// Returns false if the precondition fails.
    pub fn apply_node_patch(&mut self, patch: &NodePatch) -> bool {
        let node = self.get_node(&patch.name);
        if node.resource_version != patch.resource_version {
            return false;
        }
        node.resource_version.push('+');
        match &patch.change {
            NodeChange::Record { record, cordon, exclude_from_load_balancers } => {
                (node.record, node.has_drain_annotation) = (Some(record.clone()), true);
                if *cordon {
                    (node.is_cordoned, node.cordoned_by) = (true, Some(record.pool.clone()));
                }
                if *exclude_from_load_balancers {
                    node.labels.insert(EXCLUDE_FROM_LOAD_BALANCERS_LABEL.into(), EXCLUDED_BY_DRAIN.into());
                }
            }
            NodeChange::Restore { uncordon, include_in_load_balancers } => {
                (node.record, node.has_drain_annotation, node.cordoned_by) = (None, false, None);
                node.is_cordoned &= !uncordon;
                if *include_in_load_balancers {
                    node.labels.remove(EXCLUDE_FROM_LOAD_BALANCERS_LABEL);
                }
            }
        }
        true
    }
}
