//! One AWS account and two management clusters, on which the real pool reconciler runs.

use crate::{
    aws::{AwsModel, catalog::CLUSTER_NAME},
    environment::{TestEnvironment, TestPoolStore},
    kubernetes::{ManagementCluster, NAMESPACE},
    workload::WorkloadModel,
};
use ekspool::{
    api::{
        event::{Event, EventReason, Transition},
        kind::{Kind, ObjectKey},
        object::Pool,
        status::ConditionType,
        view::FromView,
    },
    aws::Freshness,
    controller::pool::{PoolEnvironment, PoolOutcome, reconcile_pool},
    model::{
        mutation::AwsMutation,
        nodegroup::{Nodegroup, NodegroupId},
    },
    observe::Observer,
    plan::{PlanPolicy, PlanReport, PlanRequest, PlanScope, PlannedRequeue, RequeueIntervals},
    resolve::{Resolution, parents::Parents, resolve_pool},
};
use futures::FutureExt;
use jiff::SignedDuration;
use serde_json::{Value, json};
use std::sync::Arc;

pub const POOL_NAME: &str = "web";
pub const NODEGROUP_NAME: &str = "web";
/// Longer than any EKS operation together with the read lag.
pub const OPERATION_TIMEOUT_SECONDS: i64 = 400;
const PRINTED_TRACE_LENGTH: usize = 30;

const POLICY: PlanPolicy = PlanPolicy {
    settle: SignedDuration::from_secs(15),
    retry_backoff: SignedDuration::from_secs(60),
    consistency_window: SignedDuration::from_secs(60),
    takeover_wait: SignedDuration::from_mins(35),
    drain_connect_timeout: SignedDuration::ZERO,
    intervals: RequeueIntervals {
        min_poll: SignedDuration::from_secs(5),
        max_poll: SignedDuration::from_secs(60),
        creation_poll_delay: SignedDuration::from_secs(30),
        resync: SignedDuration::from_mins(10),
    },
    max_rollouts_per_cluster: 5,
    create_roles: false,
    allow_additional_policies: true,
};

#[derive(Clone, Debug)]
pub struct PoolId {
    pub cluster_index: usize,
    pub key: ObjectKey,
}

impl PoolId {
    pub fn new(cluster_index: usize, name: &str) -> Self {
        Self { cluster_index, key: Kind::Pool.key(NAMESPACE, name) }
    }

    /// The same namespace and name in the other management cluster.
    pub fn to_other_cluster(&self) -> Self {
        Self { cluster_index: 1 - self.cluster_index, key: self.key.clone() }
    }

    pub fn machine_pool_key(&self) -> ObjectKey {
        self.key.sibling(Kind::MachinePool, &self.key.name)
    }
}

pub struct Simulation {
    pub aws: AwsModel,
    /// Unreachable unless a test sets `is_reachable`.
    pub workload: WorkloadModel,
    pub clusters: [ManagementCluster; 2],
    pub policy: PlanPolicy,
    pub random: fastrand::Rng,
    /// The probability that an AWS mutation fails.
    pub failure_percent: u8,
    /// The process crashes after this many more writes, to AWS or to Kubernetes.
    pub writes_until_crash: Option<u32>,
    /// The process crashes after every write.
    pub is_crash_looping: bool,
    /// Includes failed AWS mutations.
    pub write_count: u32,
    pub crash_count: u32,
    /// The Events of the reconciles that did not crash.
    pub events: Vec<Event>,
    /// Printed if the test fails.
    pub trace: Vec<String>,
}

impl Simulation {
    pub fn new(seed: u64) -> Self {
        let mut clusters = ["primary", "secondary"].map(ManagementCluster::new);
        clusters.iter_mut().for_each(ManagementCluster::install_shared_objects);
        Self {
            aws: AwsModel::new(),
            workload: WorkloadModel::default(),
            clusters,
            policy: POLICY,
            random: fastrand::Rng::with_seed(seed),
            failure_percent: 0,
            writes_until_crash: None,
            is_crash_looping: false,
            write_count: 0,
            crash_count: 0,
            events: Vec::new(),
            trace: Vec::new(),
        }
    }

    /// Advances AWS and the workload cluster, in which the drain task runs one step.
    pub fn advance_clock(&mut self, seconds: i64) {
        self.workload.sync_nodes(&self.aws);
        self.workload.run_task_step();
        self.aws.advance_clock(seconds);
        self.workload.sync_nodes(&self.aws);
    }

    pub fn edit_cluster(&mut self, id: &PoolId) -> &mut ManagementCluster {
        &mut self.clusters[id.cluster_index]
    }

    pub fn find_pool(&self, id: &PoolId) -> Option<Arc<Pool>> {
        self.clusters[id.cluster_index].find_view(&id.key).and_then(Pool::from_view)
    }

    pub fn get_pool(&self, id: &PoolId) -> Arc<Pool> {
        self.find_pool(id).unwrap_or_else(|| panic!("pool {id:?} does not exist"))
    }

    pub fn export_pool(&self, id: &PoolId) -> Value {
        self.clusters[id.cluster_index].find_json(&id.key).unwrap().clone()
    }

    pub fn get_nodegroup(&self) -> &Nodegroup {
        self.aws.state.find_nodegroup(NODEGROUP_NAME).expect("the node group must exist")
    }

    pub fn apply_standalone_pool(&mut self, id: &PoolId, spec: &Value) {
        let mut complete =
            json!({"eksClusterName": CLUSTER_NAME, "region": "us-east-1", "eksNodegroupName": NODEGROUP_NAME});
        json_patch::merge(&mut complete, spec);
        self.edit_cluster(id).apply_pool(&id.key, &complete);
    }

    pub fn delete_pool(&mut self, id: &PoolId) {
        self.clusters[id.cluster_index].delete(&id.key, self.aws.now);
    }

    pub fn delete_nodegroup_out_of_band(&mut self, name: &str) {
        let id = NodegroupId { cluster: CLUSTER_NAME.into(), name: name.into() };
        self.aws.mutate_out_of_band(&AwsMutation::DeleteNodegroup(id)).unwrap();
    }

    pub fn is_up_to_date(&self, id: &PoolId) -> bool {
        self.find_pool(id).is_some_and(|pool| {
            let condition = pool.status.find_true_condition(ConditionType::UpToDate);
            condition.is_some_and(|condition| condition.observed_generation == Some(pool.meta.generation))
        })
    }

    pub fn list_events(&self, transition: Transition) -> Vec<&Event> {
        self.events.iter().filter(|event| event.reason == EventReason::Transition(transition)).collect()
    }

    /// Returns the requeue, unless the reconcile ended without publishing the status of the current object.
    pub fn reconcile(&mut self, id: &PoolId) -> Option<PlannedRequeue> {
        let pool = self.find_pool(id)?;
        let mut events = Vec::new();
        self.workload.task = None;
        let environment = TestEnvironment::new(self, id.cluster_index);
        let mut store = TestPoolStore { environment: &environment, pool };
        let Some(result) = reconcile_pool(&environment, &mut store, &mut events).now_or_never() else {
            self.crash_count += 1;
            self.trace.push("  crash".into());
            return None;
        };
        self.events.append(&mut events);
        let condition =
            self.find_pool(id).and_then(|pool| pool.status.find_condition(ConditionType::UpToDate).cloned());
        let summary = condition.map(|condition| (condition.status, condition.reason, condition.message));
        self.trace.push(format!("  {} {}:{} UpToDate {summary:?}", self.aws.now, id.cluster_index, id.key));
        if let Ok(PoolOutcome::Published { drain_task, .. }) = &result {
            self.workload.task = drain_task.as_deref().cloned();
        }
        match result {
            Ok(PoolOutcome::Published { requeue, is_current: true, .. }) => Some(requeue),
            _ => None,
        }
    }

    /// Returns the names of the AWS mutations that bring a standalone pool to `spec`.
    pub fn converge_to_spec(&mut self, id: &PoolId, spec: &Value) -> Vec<&'static str> {
        self.apply_standalone_pool(id, spec);
        for _ in 0..8 {
            self.reconcile(id);
            if self.is_up_to_date(id) {
                return self.drain_mutation_names();
            }
            self.aws.advance_clock(OPERATION_TIMEOUT_SECONDS);
        }
        panic!("pool {id:?} did not become UpToDate with spec {spec}")
    }

    pub fn drain_mutation_names(&mut self) -> Vec<&'static str> {
        self.aws.mutation_log.drain(..).map(|record| record.mutation.name()).collect()
    }

    /// The report that `ekspool plan` uses. Nothing is written.
    pub fn plan_dry_run(&mut self, id: &PoolId) -> Option<PlanReport> {
        let pool = self.find_pool(id)?;
        let environment = &TestEnvironment::new(self, id.cluster_index);
        let dry_run = async {
            let settings = environment.access_settings();
            let parents = Parents::resolve_for_pool(&pool, environment).await.unwrap();
            let Resolution::Resolved(resolved) = resolve_pool(&pool, &parents, environment, settings).await.unwrap()
            else {
                return None;
            };
            resolved.desired()?;
            let request = PlanRequest {
                pool: &resolved,
                stored_binding: pool.binding(),
                status: &pool.status,
                policy: environment.policy(),
                scope: PlanScope::Everything,
            };
            let mut observer = Observer::new(&environment, environment, environment, settings, Freshness::Fresh);
            Some(observer.observe_and_plan(request, || environment.now()).await.unwrap().report)
        };
        dry_run.now_or_never().unwrap()
    }
}

impl Drop for Simulation {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let recent = &self.trace[self.trace.len().saturating_sub(PRINTED_TRACE_LENGTH)..];
            eprintln!("read lag: {:#}\n{}", self.aws.read_lag, recent.join("\n"));
        }
    }
}
