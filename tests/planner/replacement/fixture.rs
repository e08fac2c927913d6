//! A running pool with pods, and a reconcile loop that checks a replacement's guarantees after each reconcile.

use crate::{
    aws::Creator,
    expected::{ExpectedPool, TemplateMode},
    invariants,
    simulation::{NODEGROUP_NAME, POOL_NAME, PoolId, Simulation},
};
use ekspool::{
    api::{
        diagnostic::Reason,
        replacement::ReplacementPhase,
        status::ConditionType::{Stalled, UpToDate},
    },
    model::{
        Tags,
        launch_template::LaunchTemplateData,
        mutation::AwsMutation,
        nodegroup::{Nodegroup, NodegroupState},
    },
};
use jiff::SignedDuration;
use serde_json::{Value, json};

pub const OLD_INSTANCE_TYPE: &str = "m5.large";
pub const NEW_INSTANCE_TYPE: &str = "m6i.large";
const PODS_PER_NODE: usize = 2;
const MAX_RECONCILES: usize = 150;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Template {
    None,
    UserProvided,
    Managed,
}

pub const TEMPLATES: [Template; 3] = [Template::None, Template::UserProvided, Template::Managed];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Size {
    Fixed,
    Autoscaled,
    Zero,
}

#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub old_template: Template,
    pub new_template: Template,
    pub has_machine_pool: bool,
    pub size: Size,
    pub read_lag_seconds: i64,
}

/// Each pair of template modes with each size. The parent and the read lag alternate, which covers their combinations
/// with each mode and each size.
pub fn list_cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for old_template in TEMPLATES {
        for new_template in TEMPLATES {
            for size in [Size::Fixed, Size::Autoscaled, Size::Zero] {
                let index = cases.len();
                let read_lag_seconds = if index % 4 < 2 { 0 } else { 20 };
                cases.push(Case {
                    old_template,
                    new_template,
                    has_machine_pool: index % 2 == 1,
                    size,
                    read_lag_seconds,
                });
            }
        }
    }
    cases
}

pub fn list_cases_with_nodes() -> impl Iterator<Item = Case> {
    list_cases().into_iter().filter(|case| case.size != Size::Zero)
}

pub struct Fixture {
    pub simulation: Simulation,
    pub id: PoolId,
    pub case: Case,
    /// Merged into each spec that is applied.
    pub spec_patch: Value,
    /// The node groups created and deleted, and the rollouts started, since the pool was first up to date.
    pub operations: Vec<&'static str>,
    pub allows_killed_pods: bool,
    /// Overrides the desired size and the maximum of `case`.
    pub reduced_size: Option<i32>,
    user_template_id: String,
    pod_count: usize,
}

impl Fixture {
    pub fn new(case: Case) -> Self {
        let mut simulation = Simulation::new(0);
        simulation.policy.create_roles = true;
        simulation.workload.is_reachable = true;
        let data = LaunchTemplateData::default();
        let template = simulation.aws.create_template("external", &data, &Tags::new(), Creator::External).unwrap();
        simulation.aws.edit_template(&template.id).unwrap().add_version(data);
        let mut fixture = Self {
            simulation,
            id: PoolId::new(0, POOL_NAME),
            case,
            spec_patch: json!({}),
            operations: Vec::new(),
            allows_killed_pods: false,
            reduced_size: None,
            user_template_id: template.id,
            pod_count: 0,
        };
        fixture.apply_old_spec();
        fixture.run_until_up_to_date();
        fixture.operations.clear();
        let simulation = &mut fixture.simulation;
        simulation.aws.read_lag = SignedDuration::from_secs(case.read_lag_seconds);
        simulation.advance_clock(600);
        simulation.workload.nodes.values_mut().for_each(|node| node.pod_count = PODS_PER_NODE);
        fixture.pod_count = simulation.workload.nodes.len() * PODS_PER_NODE;
        fixture
    }

    pub fn apply_old_spec(&mut self) {
        self.apply_spec(self.case.old_template, OLD_INSTANCE_TYPE);
    }

    pub fn apply_new_spec(&mut self) {
        self.apply_spec(self.case.new_template, self.get_new_instance_type());
    }

    /// A change of template mode needs a replacement by itself.
    fn get_new_instance_type(&self) -> &'static str {
        if self.case.old_template == self.case.new_template { NEW_INSTANCE_TYPE } else { OLD_INSTANCE_TYPE }
    }

    /// The minimum, the desired size and the maximum.
    fn get_sizes(&self) -> (i32, i32, i32) {
        if let Some(size) = self.reduced_size {
            return (1, size, size);
        }
        match self.case.size {
            Size::Fixed => (1, 2, 5),
            Size::Autoscaled => (1, 3, 5),
            Size::Zero => (0, 0, 5),
        }
    }

    pub fn apply_spec(&mut self, template: Template, instance_type: &str) {
        let (min_size, size, max_size) = self.get_sizes();
        let template = match template {
            Template::None => Value::Null,
            Template::UserProvided => json!({"id": self.user_template_id, "versionNumber": 1}),
            Template::Managed => json!({"rootVolume": {"size": 20}}),
        };
        let mut spec = json!({
            "eksNodegroupName": NODEGROUP_NAME,
            "awsLaunchTemplate": template,
            "instanceTypes": [instance_type],
            "scaling": {"minSize": min_size, "maxSize": max_size},
            "rollout": {"replacementPolicy": "IfRequired", "blueGreen": {"soak": "2m", "nodeReadyTimeout": "6m"}},
            "drain": {"podReadyTimeout": "5m"},
        });
        json_patch::merge(&mut spec, &self.spec_patch);
        let (simulation, id) = (&mut self.simulation, &self.id);
        let desired_size = (self.case.size != Size::Autoscaled).then_some(size);
        if self.case.has_machine_pool {
            let expected = ExpectedPool::new(TemplateMode::None, true, simulation.aws.catalog.kubernetes);
            ExpectedPool { desired_size, ..expected }.apply_machine_pool(simulation, id);
            let cluster = simulation.edit_cluster(id);
            cluster.apply_pool(&id.key, &spec);
            cluster.set_owner(&id.key, &id.machine_pool_key());
        } else {
            spec["scaling"]["desiredSize"] = json!(desired_size);
            simulation.apply_standalone_pool(id, &spec);
        }
    }

    /// Sets annotation `name` to the current time, as the CLI does.
    pub fn annotate_pool(&mut self, name: &str) {
        let now = self.simulation.aws.now.to_string();
        self.simulation.edit_cluster(&self.id).annotate(&self.id.key, name, Some(&now));
    }

    /// Reconciles once. The next reconcile follows at once after a write, as a watch or a restart would cause it.
    pub fn run_step(&mut self) {
        let simulation = &mut self.simulation;
        let write_count = simulation.write_count;
        simulation.reconcile(&self.id);
        for record in std::mem::take(&mut simulation.aws.mutation_log) {
            let state = &record.state_before;
            match &record.mutation {
                // A stale read can repeat a deletion, which has no effect.
                AwsMutation::DeleteNodegroup(id)
                    if state
                        .find_nodegroup(&id.name)
                        .is_none_or(|nodegroup| nodegroup.state == NodegroupState::Deleting) => {}
                AwsMutation::CreateNodegroup(..)
                | AwsMutation::DeleteNodegroup(_)
                | AwsMutation::UpdateNodegroupVersion(..) => self.operations.push(record.mutation.name()),
                _ => invariants::check_resource_is_unused(&record),
            }
        }
        // An autoscaler raises the size of the first node group above the minimum.
        if self.pod_count == 0
            && self.case.size == Size::Autoscaled
            && let Some(stored) = simulation.aws.state.nodegroups.get_mut(NODEGROUP_NAME)
        {
            stored.description.settings.sizes.desired = 3;
        }
        simulation.advance_clock(if simulation.write_count > write_count { 4 } else { 60 });
        assert!(simulation.aws.state.nodegroups.len() <= 2, "a third node group exists");
        assert!(self.allows_killed_pods || simulation.workload.killed_pod_count == 0, "an undrained Node was deleted");
        if let Some(pool) = simulation.find_pool(&self.id)
            && self.pod_count > 0
            && !pool.meta.is_deleting()
        {
            assert!(pool.status.ready, "status.ready must stay true");
            for (id, node) in &simulation.workload.nodes {
                assert!(node.pod_count == 0 || pool.spec.provider_id_list.contains(id), "providerIDList lacks {id}");
            }
        }
    }

    pub fn run_until(&mut self, description: &str, predicate: impl Fn(&Self) -> bool) {
        for _ in 0..MAX_RECONCILES {
            self.run_step();
            if predicate(self) {
                return;
            }
        }
        panic!("after {MAX_RECONCILES} reconciles the pool is not {description}")
    }

    pub fn run_until_up_to_date(&mut self) {
        self.run_until("up to date", |fixture| {
            let simulation = &fixture.simulation;
            simulation.is_up_to_date(&fixture.id) && fixture.find_phase().is_none() && simulation.aws.is_idle()
        });
    }

    pub fn run_until_phase(&mut self, phase: ReplacementPhase) {
        self.run_until(&format!("in phase {phase}"), |fixture| fixture.find_phase() == Some(phase));
    }

    pub fn run_until_rolled_back(&mut self) {
        self.run_until("stalled with ReplacementFailed", |fixture| {
            fixture.find_stalled_reason() == Some(Reason::ReplacementFailed) && fixture.find_phase().is_none()
        });
    }

    /// The phase that the binding stores.
    pub fn find_phase(&self) -> Option<ReplacementPhase> {
        Some(self.simulation.find_pool(&self.id)?.binding()?.replacement.as_ref()?.phase)
    }

    pub fn find_stalled_reason(&self) -> Option<Reason> {
        self.simulation.get_pool(&self.id).status.find_true_condition(Stalled)?.parse_reason()
    }

    pub fn get_only_nodegroup(&self) -> &Nodegroup {
        let state = &self.simulation.aws.state;
        assert_eq!(state.nodegroups.len(), 1, "node groups: {:?}", state.nodegroups.keys());
        state.list_nodegroups().next().unwrap()
    }

    /// Asserts that exactly `count` node groups were created and deleted since the last call, and none was rolled.
    pub fn check_replacement_count(&mut self, count: usize) {
        assert_eq!(std::mem::take(&mut self.operations), ["CreateNodegroup", "DeleteNodegroup"].repeat(count));
    }

    pub fn check_old_spec(&mut self) {
        self.check_steady_state(self.case.old_template, OLD_INSTANCE_TYPE);
    }

    pub fn check_new_spec(&mut self) {
        self.check_steady_state(self.case.new_template, self.get_new_instance_type());
    }

    /// Asserts that the pool is idle, and that AWS and the Nodes have what the spec describes and nothing else.
    pub fn check_steady_state(&mut self, template: Template, instance_type: &str) {
        for _ in 0..2 {
            self.simulation.advance_clock(3600);
            self.simulation.reconcile(&self.id);
            assert_eq!(self.simulation.drain_mutation_names(), [""; 0], "the pool is not idle");
        }
        let (nodegroup, pool) = (self.get_only_nodegroup(), self.simulation.get_pool(&self.id));
        let (state, workload) = (&self.simulation.aws.state, &self.simulation.workload);
        assert_eq!(self.find_phase(), None);
        let is_failed = self.find_stalled_reason() == Some(Reason::ReplacementFailed);
        assert!(
            is_failed || (pool.status.find_true_condition(UpToDate).is_some() && pool.status.replacement.is_none())
        );
        assert_eq!(nodegroup.immutable_config.instance_types, [instance_type]);
        let sizes = nodegroup.settings.sizes;
        assert_eq!((sizes.min, sizes.desired, sizes.max), self.get_sizes());
        assert!(nodegroup.settings.taints.is_empty(), "taints remain: {:?}", nodegroup.settings.taints);
        let actual_template = match &nodegroup.template {
            None => Template::None,
            Some(running) if running.id == self.user_template_id => Template::UserProvided,
            Some(_) => Template::Managed,
        };
        assert_eq!(actual_template, template);
        assert_eq!(state.templates.len(), 1 + usize::from(template == Template::Managed), "launch template count");
        let owned_roles = state.roles.iter().filter(|(_, role)| role.creator == Creator::Operator);
        assert_eq!(Vec::from_iter(owned_roles.map(|(name, _)| name.as_str())), [nodegroup.role_name()]);
        assert_eq!(pool.spec.provider_id_list, state.nodegroups[&nodegroup.name].list_provider_ids());
        assert!(workload.task.is_none() && workload.nodes.values().all(|node| !node.is_cordoned), "a cordon remains");
        assert_eq!(workload.nodes.values().map(|node| node.pod_count).sum::<usize>(), self.pod_count);
    }

    pub fn delete_and_check_no_leaks(&mut self) {
        self.simulation.delete_pool(&self.id);
        self.run_until("deleted", |fixture| fixture.simulation.find_pool(&fixture.id).is_none());
        invariants::check_no_leaks(&self.simulation.aws.state, &mut Vec::new());
        assert!(self.simulation.aws.state.templates.contains_key(&self.user_template_id));
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{:?}, phase {:?}, operations {:?}", self.case, self.find_phase(), self.operations);
        }
    }
}
