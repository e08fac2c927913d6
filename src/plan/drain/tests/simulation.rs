//! A discrete-time model of the API server, the controllers and the kubelets, with delayed watches.

use super::fixture::{START, TestCluster};
use crate::model::{
    cluster_snapshot::{ClusterSnapshot, Pod},
    drain::{DrainAction, PodRemoval, RequestState},
    workload::DrainProgress,
};
use jiff::SignedDuration;
use std::collections::VecDeque;

const STEP: SignedDuration = SignedDuration::from_millis(100);
const MAX_STEPS: usize = 20_000;

#[derive(Clone, Debug)]
pub struct Scenario {
    pub node_count: usize,
    pub max_concurrent_nodes: usize,
    /// The replicas of each Deployment, and `maxUnavailable` if it has a PodDisruptionBudget.
    pub deployments: Vec<(usize, Option<i32>)>,
    pub start_steps: i32,
    pub stop_steps: i32,
    /// The delay of the watches of pods, Nodes and budgets.
    pub watch_delay_steps: [usize; 3],
    /// The probability of a restart of the operator in each step, and of a lost response for each request.
    pub fault_probability: f64,
    pub seed: u64,
}

pub struct Outcome {
    /// Until every pod is Ready on a green Node.
    pub duration: SignedDuration,
    pub progress: DrainProgress,
}

struct Simulation<'a> {
    scenario: &'a Scenario,
    server: TestCluster,
    created_count: usize,
}

/// Panics if a budget or the concurrency limit is exceeded, if a pod moves twice, or if the drain does not end.
pub fn simulate_drain(scenario: &Scenario) -> Outcome {
    let mut random = fastrand::Rng::with_seed(scenario.seed);
    let mut simulation = Simulation { scenario, server: create_cluster(scenario, &mut random), created_count: 0 };
    let mut operator = simulation.server.clone();
    let mut history: VecDeque<ClusterSnapshot> = VecDeque::new();
    let (mut in_flight, mut duration) = (Vec::new(), None);
    for _ in 0..MAX_STEPS {
        simulation.server.now += STEP;
        operator.now = simulation.server.now;
        for action in in_flight.drain(..) {
            let state = simulation.handle_request(&action);
            let is_lost = random.f64() < scenario.fault_probability;
            let state = if is_lost { RequestState::Failed("timed out".into()) } else { state };
            operator.requests.record_response(&action, state, operator.now);
        }
        simulation.run_controllers();
        simulation.assert_invariants();

        // A new process lists every resource, and remembers nothing.
        if random.f64() < scenario.fault_probability {
            history.clear();
            (operator.requests, operator.missing_pod_times) = Default::default();
        }
        history.push_front(simulation.server.snapshot.clone());
        history.truncate(scenario.watch_delay_steps.iter().max().unwrap() + 1);
        let [pods, nodes, budgets] = scenario.watch_delay_steps.map(|delay| &history[delay.min(history.len() - 1)]);
        operator.snapshot.pods.clone_from(&pods.pods);
        operator.snapshot.nodes.clone_from(&nodes.nodes);
        operator.snapshot.budgets.clone_from(&budgets.budgets);

        let plan = operator.create_plan();
        assert_eq!((&plan.progress.failure, plan.progress.is_timed_out), (&None, false));
        let mut pods = simulation.server.snapshot.pods.values();
        if pods.all(|pod| pod.is_ready && !is_on_blue(pod)) {
            duration.get_or_insert(operator.now.duration_since(START));
        }
        if plan.progress.is_drained {
            assert!(!simulation.server.snapshot.pods.values().any(is_on_blue));
            if let Some(duration) = duration
                && plan.progress.unavailable_workloads.is_empty()
            {
                return Outcome { duration, progress: plan.progress };
            }
        }
        plan.actions.iter().for_each(|action| operator.requests.record_request(action, operator.now));
        in_flight = plan.actions;
    }
    panic!("the drain did not end within {MAX_STEPS} steps: {:?}", operator.get_progress());
}

/// Spreads each Deployment over the Nodes, and fills the Nodes evenly, as the scheduler does.
fn create_cluster(scenario: &Scenario, random: &mut fastrand::Rng) -> TestCluster {
    let mut cluster = TestCluster::new(scenario.node_count);
    cluster.task.max_concurrent_nodes = scenario.max_concurrent_nodes;
    let mut free_nodes: Vec<String> = Vec::new();
    for (index, &(replicas, max_unavailable)) in scenario.deployments.iter().enumerate() {
        let take_node = |_| {
            if free_nodes.is_empty() {
                free_nodes.extend(cluster.task.drain.iter().cloned());
                random.shuffle(&mut free_nodes);
            }
            free_nodes.pop().unwrap()
        };
        let node_names: Vec<String> = (0..replicas).map(take_node).collect();
        let app = format!("app{index}");
        cluster.add_deployment(&app, &node_names.iter().map(String::as_str).collect::<Vec<_>>());
        if let Some(max_unavailable) = max_unavailable {
            cluster.add_budget(&app, &app, max_unavailable);
        }
    }
    cluster
}

fn is_on_blue(pod: &Pod) -> bool {
    pod.node_name.as_ref().is_some_and(|name| name.starts_with("blue"))
}

impl Simulation<'_> {
    fn handle_request(&mut self, action: &DrainAction) -> RequestState {
        match action {
            DrainAction::PatchNode(patch) if self.server.apply_node_patch(patch) => RequestState::Accepted,
            DrainAction::PatchNode(_) => RequestState::Stale,
            DrainAction::RemovePod(removal) => self.evict_pod(removal),
        }
    }

    fn evict_pod(&mut self, removal: &PodRemoval) -> RequestState {
        let TestCluster { snapshot, now, .. } = &mut self.server;
        let pod = snapshot.pods.get_mut(&removal.pod).expect("a deleted pod was evicted again");
        assert!(pod.deletion_timestamp.is_none() && pod.created_at < START && !removal.is_forced, "{pod:?}");
        let app = pod.template.labels["app"].clone();
        if let Some(budget) = snapshot.budgets.get_mut(format!("default/{app}").as_str()) {
            if budget.disruptions_allowed == 0 {
                return RequestState::Rejected("HTTP 429".into());
            }
            budget.disruptions_allowed -= 1;
            budget.resource_version.push('+');
        }
        pod.deletion_timestamp = Some(*now + STEP * self.scenario.stop_steps);
        // The scheduler prefers the emptiest Node, which is a blue one unless it is cordoned.
        let node_name = snapshot.nodes.values().find(|node| !node.is_cordoned).unwrap().name.clone();
        self.created_count += 1;
        self.server.add_pod(&app, &format!("new-{}", self.created_count), &node_name).is_ready = false;
        RequestState::Accepted
    }

    fn run_controllers(&mut self) {
        let now = self.server.now;
        let pods = &mut self.server.snapshot.pods;
        pods.retain(|_, pod| pod.deletion_timestamp.is_none_or(|deadline| now < deadline));
        for pod in pods.values_mut() {
            pod.is_ready |= now >= pod.created_at + STEP * self.scenario.start_steps;
        }
        for index in 0..self.scenario.deployments.len() {
            let healthy_count = self.count_available_pods(index);
            if let Some(budget) = self.server.snapshot.budgets.get_mut(format!("default/app{index}").as_str())
                && (budget.current_healthy, budget.disruptions_allowed)
                    != (healthy_count, healthy_count - budget.desired_healthy)
            {
                budget.current_healthy = healthy_count;
                budget.disruptions_allowed = healthy_count - budget.desired_healthy;
                budget.resource_version.push('+');
            }
        }
    }

    fn count_available_pods(&self, deployment_index: usize) -> i32 {
        let app = format!("app{deployment_index}");
        let is_available =
            |pod: &&Pod| pod.is_ready && pod.deletion_timestamp.is_none() && *pod.template.labels["app"] == app;
        self.server.snapshot.pods.values().filter(is_available).count() as i32
    }

    fn assert_invariants(&self) {
        for (index, &(replicas, max_unavailable)) in self.scenario.deployments.iter().enumerate() {
            let unavailable_count = replicas as i32 - self.count_available_pods(index);
            assert!(unavailable_count <= max_unavailable.unwrap_or((replicas as i32 / 4).max(1)), "app{index}");
        }
        let snapshot = &self.server.snapshot;
        let started = snapshot
            .nodes
            .values()
            .filter(|node| node.record.as_ref().is_some_and(|record| record.started_at.is_some()));
        let active =
            started.filter(|node| snapshot.pods.values().any(|pod| pod.node_name.as_ref() == Some(&node.name)));
        let has_ready_new_pod = snapshot.pods.values().any(|pod| pod.is_ready && !is_on_blue(pod));
        assert!(active.count() <= if has_ready_new_pod { self.scenario.max_concurrent_nodes } else { 1 });
    }
}
