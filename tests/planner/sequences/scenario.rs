//! One pool's history on one account. Every reconcile is checked against the invariants.

use crate::{
    aws::Creator,
    expected::{ExpectedPool, TemplateMode},
    invariants::{self, Permissions},
    simulation::{OPERATION_TIMEOUT_SECONDS, POOL_NAME, PoolId, Simulation},
};
use ekspool::{
    api::{diagnostic::Reason, names, status::ConditionType},
    model::mutation::AwsMutation,
    plan::PlannedRequeue,
};
use jiff::SignedDuration;
use serde_json::Value;

pub const MANAGED_TEMPLATE_NAME: &str = "demo-web";
const MAX_RECONCILES_TO_CONVERGE: usize = 40;

#[derive(Clone)]
pub struct Export {
    pub manifest: Value,
    pub expected: ExpectedPool,
}

pub struct Scenario {
    seed: u64,
    pub simulation: Simulation,
    /// The pool that owns the node group.
    pub owner: PoolId,
    /// Another pool that names the node group. It must mutate nothing.
    pub non_owner: Option<PoolId>,
    pub expected: ExpectedPool,
    pub permissions: Permissions,
    /// The pool's spec is from an earlier export.
    pub is_restored: bool,
    /// One for each time that the pool converged.
    pub exports: Vec<Export>,
    /// The asynchronous failures and out-of-band changes in this sequence. Without one, the pool must not stall.
    pub disruption_count: u32,
    pub rollout_count: usize,
    kept_resources: Vec<String>,
}

impl Scenario {
    /// The three low bits of `seed` select the read lag, the MachinePool and `--create-roles`.
    pub fn new(seed: u64, prepare_template: impl Fn(&mut Simulation) -> TemplateMode) -> Self {
        let [has_read_lag, has_machine_pool, creates_roles] = [1, 2, 4].map(|bit| seed & bit != 0);
        let mut simulation = Simulation::new(seed);
        simulation.aws.read_lag =
            SignedDuration::from_secs(if has_read_lag { simulation.random.i64(1..=25) } else { 0 });
        simulation.policy.create_roles = creates_roles;
        let template_mode = prepare_template(&mut simulation);
        let mut scenario = Self {
            seed,
            expected: ExpectedPool::new(template_mode, has_machine_pool, simulation.aws.catalog.kubernetes),
            simulation,
            owner: PoolId::new(0, POOL_NAME),
            non_owner: None,
            permissions: Permissions::default(),
            is_restored: false,
            exports: Vec::new(),
            disruption_count: 0,
            rollout_count: 0,
            kept_resources: Vec::new(),
        };
        scenario.apply_manifests();
        scenario
    }

    pub fn choose<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.simulation.random.usize(..choices.len())].clone()
    }

    pub fn log(&mut self, message: impl Into<String>) {
        self.simulation.trace.push(message.into());
    }

    pub fn apply_manifests(&mut self) {
        self.expected.apply_manifests(&mut self.simulation, &self.owner);
    }

    pub fn enable_faults(&mut self) {
        self.simulation.failure_percent = self.choose(&[0, 10, 40]);
        self.simulation.aws.async_failure_count = self.choose(&[0, 0, 0, 0, 0, 1, 1, 4]);
        self.disruption_count = self.simulation.aws.async_failure_count;
    }

    /// Runs up to three reconciles, each of which may crash.
    pub fn run_reconciles(&mut self) {
        for _ in 0..self.choose(&[0, 1, 1, 2, 3]) {
            self.simulation.writes_until_crash = self.choose(&[None, None, None, Some(1), Some(2), Some(3)]);
            self.reconcile();
            self.simulation.writes_until_crash = None;
            let seconds = self.choose(&[0, 1, 5, 16, 16, 70, 200]);
            self.simulation.aws.advance_clock(seconds);
        }
    }

    /// Reconciles the owner, and then the non-owner. Returns the owner's requeue.
    pub fn reconcile(&mut self) -> Option<PlannedRequeue> {
        let requeue = self.simulation.reconcile(&self.owner);
        for record in std::mem::take(&mut self.simulation.aws.mutation_log) {
            let management_cluster = &self.simulation.clusters[self.owner.cluster_index].uid;
            invariants::check_mutation(&record, management_cluster, &self.expected, &mut self.permissions);
            self.rollout_count += usize::from(matches!(record.mutation, AwsMutation::UpdateNodegroupVersion(..)));
        }
        if requeue.is_some() {
            invariants::check_status(&self.simulation, &self.owner, &self.expected, self.is_restored);
        }
        if self.permissions.may_delete && self.simulation.find_pool(&self.owner).is_none() {
            invariants::check_no_leaks(&self.simulation.aws.state, &mut self.kept_resources);
            self.log("create the pool again");
            self.permissions.may_delete = false;
            self.apply_manifests();
        }
        if let Some(non_owner) = &self.non_owner {
            self.simulation.reconcile(non_owner);
            let mutations = self.simulation.drain_mutation_names();
            assert!(mutations.is_empty(), "pool {non_owner:?} does not own the node group, but sent {mutations:?}");
        }
        requeue
    }

    /// Call after deleting pool `id`.
    pub fn reconcile_until_deleted(&mut self, id: &PoolId) {
        self.run_reconciles();
        let failure_percent = std::mem::take(&mut self.simulation.failure_percent);
        for _ in 0..MAX_RECONCILES_TO_CONVERGE {
            if self.simulation.find_pool(id).is_none() {
                self.simulation.failure_percent = failure_percent;
                return;
            }
            self.reconcile();
            self.simulation.aws.advance_clock(OPERATION_TIMEOUT_SECONDS);
        }
        panic!("pool {id:?} kept its finalizer for {MAX_RECONCILES_TO_CONVERGE} reconciles");
    }

    /// Reconciles without faults until the pool is up to date and a reconcile writes nothing.
    pub fn converge(&mut self) {
        self.log("converge without faults");
        let failure_percent = std::mem::take(&mut self.simulation.failure_percent);
        let predicted = invariants::predict_rollout_count(&mut self.simulation, &self.owner);
        let predicted_total = predicted.map(|count| self.rollout_count + count);
        for _ in 0..MAX_RECONCILES_TO_CONVERGE {
            if !self.reconcile_and_check_idle() {
                continue;
            }
            let pool = self.simulation.get_pool(&self.owner);
            assert!(pool.status.running_rollout().is_none(), "the pool keeps a rollout slot while EKS is idle");
            if !self.simulation.is_up_to_date(&self.owner) {
                self.unblock_pool();
                continue;
            }
            let actual = self.rollout_count;
            assert_eq!(predicted_total.unwrap_or(actual), actual, "the dry run predicted another rollout count");
            invariants::check_steady_state(&self.simulation, &self.owner, &self.expected);
            (self.simulation.failure_percent, self.simulation.aws.async_failure_count) = (failure_percent, 0);
            self.permissions = Permissions::default();
            if !self.is_restored {
                let manifest = self.simulation.export_pool(&self.owner);
                self.exports.push(Export { manifest, expected: self.expected.clone() });
            }
            return;
        }
        panic!("the pool did not reach a steady state in {MAX_RECONCILES_TO_CONVERGE} reconciles");
    }

    /// Returns true if the reconcile wrote nothing and waits for nothing that ends by itself.
    fn reconcile_and_check_idle(&mut self) -> bool {
        let (was_aws_idle, write_count) = (self.simulation.aws.is_idle(), self.simulation.write_count);
        let requeue = self.reconcile();
        self.simulation.aws.advance_clock(OPERATION_TIMEOUT_SECONDS);
        let is_waiting = !matches!(requeue, Some(PlannedRequeue::Resync(_) | PlannedRequeue::Blocked(_)));
        was_aws_idle && self.simulation.write_count == write_count && !is_waiting && !self.permissions.may_delete
    }

    /// Does what the pool's status tells the user to do.
    fn unblock_pool(&mut self) {
        let pool = self.simulation.get_pool(&self.owner);
        let reason = pool.status.find_condition(ConditionType::UpToDate).unwrap().parse_reason().unwrap();
        self.log(format!("resolve {reason}"));
        match reason {
            Reason::Held if self.expected.hold => {
                self.expected.hold = false;
                self.apply_manifests();
            }
            Reason::UpdateFailed | Reason::CreateFailed | Reason::DeleteFailed if self.disruption_count > 0 => {
                let now = self.simulation.aws.now.to_string();
                self.simulation.edit_cluster(&self.owner).annotate(&self.owner.key, names::RETRY, Some(&now));
                self.permissions.allow_rollout();
                self.permissions.may_retry_deletion |= reason == Reason::DeleteFailed;
            }
            Reason::TemplateNotOwned => {
                let own_uid = self.simulation.clusters[self.owner.cluster_index].uid.clone();
                let state = self.simulation.aws.edit_state();
                let id = state.find_template_by_name(MANAGED_TEMPLATE_NAME).unwrap().description.id.clone();
                let template = state.templates.remove(&id).unwrap();
                // A template that was kept for another node group does not follow the pool to a new management cluster.
                let owner_uid = template.description.tags.get(names::MANAGEMENT_CLUSTER_TAG);
                let is_foreign = self.kept_resources.contains(&id) && owner_uid.is_some_and(|uid| *uid != own_uid);
                assert!(template.creator == Creator::External || is_foreign, "the pool rejects its own template {id}");
            }
            _ => panic!("the pool is blocked with reason {reason}, which no event justifies"),
        }
    }
}

impl Drop for Scenario {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("EKSPOOL_SEED={} repeats this scenario", self.seed);
        }
    }
}
