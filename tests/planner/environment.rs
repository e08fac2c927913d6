//! The reconciler's interfaces, implemented on a `Simulation`, with fault injection.
//!
//! A crash is a future that never completes after a write, which the caller then drops.

use crate::{
    kubernetes::NAMESPACE,
    simulation::{PoolId, Simulation},
};
use ekspool::{
    api::{
        kind::ObjectKey,
        object::{Meta, Pool},
        parents::{Cluster, MachineOwner},
        status::PoolStatus,
        view::View,
    },
    aws::{CachedResult, Freshness},
    controller::pool::{PoolEnvironment, PoolStore},
    k8s::client::ObjectReader,
    model::{
        account::{AwsAccess, AwsError, ErrorClass},
        desired::ResolvedPool,
        mutation::{AwsMutation, MutationResponse},
        observed::{Query, QueryResult},
        sequence::SequenceIndex,
        workload::{WorkloadError, WorkloadQuery, WorkloadResult},
    },
    observe::{AwsApi, WorkloadReader},
    plan::PlanPolicy,
    resolve::{AccessSettings, StandaloneAccess, intent::MetadataReader},
    util::json::to_compact_json,
};
use jiff::Timestamp;
use kube::core::Status;
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::sync::Arc;

/// A reconcile makes many reads and Kubernetes writes, so each fails this many times less often than a mutation.
const RARE_FAILURE_DIVISOR: u16 = 5;

pub struct TestEnvironment<'a> {
    simulation: Mutex<&'a mut Simulation>,
    cluster_index: usize,
    policy: PlanPolicy,
    settings: AccessSettings,
}

impl<'a> TestEnvironment<'a> {
    pub fn new(simulation: &'a mut Simulation, cluster_index: usize) -> Self {
        let settings = AccessSettings {
            standalone: StandaloneAccess::Only([(NAMESPACE.to_owned(), None)].into()),
            management_cluster: Some(simulation.clusters[cluster_index].uid.clone()),
            ..AccessSettings::default()
        };
        Self { policy: simulation.policy.clone(), simulation: Mutex::new(simulation), cluster_index, settings }
    }

    /// Does not return if the process is to crash after this write.
    async fn count_write(&self) {
        let is_crash = {
            let mut simulation = self.simulation.lock();
            simulation.write_count += 1;
            simulation.writes_until_crash = simulation.writes_until_crash.map(|remaining| remaining - 1);
            simulation.writes_until_crash.take_if(|remaining| *remaining == 0).is_some() || simulation.is_crash_looping
        };
        if is_crash {
            std::future::pending::<()>().await;
        }
    }
}

fn draw_failure(simulation: &mut Simulation, divisor: u16) -> bool {
    simulation.random.u16(..100 * divisor) < simulation.failure_percent.into()
}

fn build_aws_error(class: ErrorClass) -> AwsError {
    AwsError { class, action: "model".into(), message: format!("{class:?}") }
}

impl ObjectReader for TestEnvironment<'_> {
    async fn read_sequences<T>(&self, read: impl FnOnce(&SequenceIndex) -> T + Send) -> kube::Result<T> {
        Ok(read(&self.simulation.lock().clusters[self.cluster_index].build_sequence_index()))
    }

    async fn view(&self, key: &ObjectKey) -> kube::Result<Option<View>> {
        Ok(self.simulation.lock().clusters[self.cluster_index].find_view(key))
    }

    async fn list_pools(&self, predicate: impl Fn(&Pool) -> bool + Send) -> kube::Result<Vec<Arc<Pool>>> {
        Ok(self.simulation.lock().clusters[self.cluster_index].list_pools().filter(|pool| predicate(pool)).collect())
    }
}

impl WorkloadReader for TestEnvironment<'_> {
    async fn read_workload(&self, _: &ResolvedPool, query: &WorkloadQuery) -> Result<WorkloadResult, WorkloadError> {
        let simulation = self.simulation.lock();
        simulation.workload.answer_query(query, simulation.aws.now)
    }
}

impl MetadataReader for TestEnvironment<'_> {
    async fn read_uncached_metadata(&self, key: &ObjectKey) -> kube::Result<Option<Meta>> {
        Ok(self.simulation.lock().clusters[self.cluster_index].find_metadata(key))
    }
}

impl AwsApi for &TestEnvironment<'_> {
    async fn read(&self, query: &Query, _: Freshness) -> Result<CachedResult, AwsError> {
        let mut simulation = self.simulation.lock();
        if draw_failure(&mut simulation, RARE_FAILURE_DIVISOR) {
            simulation.trace.push(format!("  throttled: {query:?}"));
            return Err(build_aws_error(ErrorClass::Throttled));
        }
        Ok(CachedResult { result: simulation.aws.answer_query(query), is_fresh: true })
    }

    async fn mutate(&self, mutation: &AwsMutation, token: &str) -> Result<MutationResponse, AwsError> {
        let result = {
            let mut simulation = self.simulation.lock();
            let fault = draw_failure(&mut simulation, 1).then(|| simulation.random.u8(..4));
            let (delivery, result) = match fault {
                None => ("sent", simulation.aws.mutate(mutation, token)),
                Some(0) => ("throttled", Err(ErrorClass::Throttled)),
                Some(1) => ("server error", Err(ErrorClass::Unavailable)),
                Some(_) => ("response lost", simulation.aws.mutate(mutation, token).and(Err(ErrorClass::Unavailable))),
            };
            simulation.trace.push(format!("  {delivery}: {} {:?}", mutation.name(), result.as_ref().err()));
            result
        };
        self.count_write().await;
        result.map_err(build_aws_error)
    }

    /// The model has no read cache.
    async fn cache_result(&self, _: Query, _: QueryResult) {}
}

impl PoolEnvironment for TestEnvironment<'_> {
    fn now(&self) -> Timestamp {
        self.simulation.lock().aws.now
    }

    fn policy(&self) -> &PlanPolicy {
        &self.policy
    }

    fn access_settings(&self) -> &AccessSettings {
        &self.settings
    }

    fn objects(&self) -> &impl ObjectReader {
        self
    }

    async fn connect_to_aws(&self, _: &AwsAccess) -> impl AwsApi {
        self
    }

    fn may_mutate(&self) -> bool {
        true
    }

    /// Reconciles run one at a time, so there is nothing to lock.
    async fn lock_rollouts(&self) -> impl Send {}

    /// The pools of a staged scenario are standalone, and so have no parents.
    async fn check_earlier_stages(&self, _: &Pool) -> kube::Result<()> {
        Ok(())
    }

    /// There is one shard.
    async fn acquire_start_locks(&self, _: &Pool) -> kube::Result<bool> {
        Ok(true)
    }

    async fn is_cluster_paused(&self, cluster: &ObjectKey) -> kube::Result<bool> {
        Ok(self.get::<Cluster>(cluster).await?.is_some_and(|cluster| cluster.paused))
    }

    async fn copy_autoscaled_size(&self, machine_pool: &ObjectKey, size: i32) -> kube::Result<()> {
        if self.get::<MachineOwner>(machine_pool).await?.is_some_and(|owner| owner.is_autoscaled) {
            let patch = json!({"spec": {"replicas": size}});
            self.simulation.lock().clusters[self.cluster_index].merge_patch(machine_pool, &patch);
            self.count_write().await;
        }
        Ok(())
    }
}

pub struct TestPoolStore<'a> {
    pub environment: &'a TestEnvironment<'a>,
    pub pool: Arc<Pool>,
}

impl TestPoolStore<'_> {
    async fn update(&mut self, edit: impl FnOnce(&mut Value) + Send) -> kube::Result<()> {
        {
            let mut simulation = self.environment.simulation.lock();
            let id = PoolId { cluster_index: self.environment.cluster_index, key: self.pool.key.clone() };
            if draw_failure(&mut simulation, RARE_FAILURE_DIVISOR) {
                simulation.trace.push("  concurrent write to the pool".into());
                simulation.edit_cluster(&id).update(&id.key, |_| {});
            }
            if simulation.get_pool(&id).meta.resource_version != self.pool.meta.resource_version {
                let status = Status::failure("the object has been modified", "Conflict").with_code(409);
                return Err(kube::Error::Api(status.into()));
            }
            simulation.edit_cluster(&id).update(&id.key, edit);
            if let Some(pool) = simulation.find_pool(&id) {
                self.pool = pool;
            }
        }
        self.environment.count_write().await;
        Ok(())
    }
}

impl PoolStore for TestPoolStore<'_> {
    fn current(&self) -> Arc<Pool> {
        self.pool.clone()
    }

    async fn patch(&mut self, patch: Value) -> kube::Result<()> {
        self.update(|pool| json_patch::merge(pool, &patch)).await
    }

    async fn set_status(&mut self, status: &PoolStatus) -> kube::Result<()> {
        if self.pool.status == *status {
            return Ok(());
        }
        self.update(|pool| pool["status"] = to_compact_json(status)).await
    }

    async fn refresh(&mut self) -> kube::Result<bool> {
        let Some(pool) = self.environment.get(&self.pool.key).await? else { return Ok(false) };
        self.pool = pool;
        Ok(true)
    }
}
