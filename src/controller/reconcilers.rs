//! Connects the reconcile function of each kind to its work queue.

use super::{cluster, context::Context, eksconfig, pool};
use crate::{
    api::{
        kind::{Kind, ObjectKey},
        object::Pool,
        parents::Cluster,
        status::ConditionType,
    },
    aws::Priority,
    runtime::{QueuePriority, ReconcileRequest, ReconcileResult, Reconciler, Requeue},
};
use std::sync::Arc;

/// The AWS rate limit and timeout bound the number of reconciles that wait for a slow response without a permit.
fn to_aws_priority(request: &ReconcileRequest) -> Priority {
    Priority::from(request.escalation.clone()).with_slow_response_signal(request.permit_release.clone())
}

/// Whether the object is in this installation's shard, but an overlapping installation manages it.
fn is_excluded(context: &Context, key: &ObjectKey) -> bool {
    context.cache.view(key).is_some_and(|view| view.meta().is_some_and(|meta| context.overlap.is_excluded(meta)))
}

pub struct PoolReconciler(pub Arc<Context>);

impl Reconciler for PoolReconciler {
    const KIND_LABEL: &'static str = "pool";

    async fn reconcile(&self, request: ReconcileRequest) -> kube::Result<ReconcileResult> {
        if is_excluded(&self.0, &request.key) {
            self.0.instances.unwatch(&request.key);
            self.0.workloads.release(&request.key);
            return Ok(Requeue::Never.into());
        }
        pool::reconcile(&self.0, &request.key, to_aws_priority(&request)).await
    }

    /// Pools with unfinished work have priority over those that only need a drift check.
    fn list_objects(&self) -> Vec<(ObjectKey, QueuePriority)> {
        let get_priority = |pool: &Pool| {
            let condition = pool.status.find_true_condition(ConditionType::UpToDate);
            let observed_generation = condition.and_then(|condition| condition.observed_generation);
            let is_idle = observed_generation == Some(pool.meta.generation) && !pool.meta.is_deleting();
            if is_idle { QueuePriority::Resync } else { QueuePriority::Progress }
        };
        self.0.cache.list_pools(|_| true).iter().map(|pool| (pool.key.clone(), get_priority(pool))).collect()
    }

    fn get_resource_version(&self, key: &ObjectKey) -> Option<String> {
        self.0.cache.get_resource_version(key)
    }

    /// The AWS account and region, which is the scope of throttling and outages, or the namespace until they are known.
    fn get_concurrency_group(&self, key: &ObjectKey) -> String {
        if let Some(pool) = self.0.cache.get::<Pool>(key)
            && let Some(binding) = pool.binding()
            && let Some(account) = &binding.account
        {
            return format!("{account}/{}", binding.location.region);
        }
        key.namespace.clone()
    }
}

pub struct EksConfigReconciler(pub Arc<Context>);

impl Reconciler for EksConfigReconciler {
    const KIND_LABEL: &'static str = "eksconfig";

    async fn reconcile(&self, request: ReconcileRequest) -> kube::Result<ReconcileResult> {
        if is_excluded(&self.0, &request.key) {
            return Ok(Requeue::Never.into());
        }
        eksconfig::reconcile(&self.0, &request.key, to_aws_priority(&request)).await
    }

    fn list_objects(&self) -> Vec<(ObjectKey, QueuePriority)> {
        self.0.cache.list_keys(Kind::EksConfig).into_iter().map(|key| (key, QueuePriority::Resync)).collect()
    }

    fn get_resource_version(&self, key: &ObjectKey) -> Option<String> {
        self.0.cache.get_resource_version(key)
    }
}

pub struct ClusterReconciler(pub Arc<Context>);

impl Reconciler for ClusterReconciler {
    const KIND_LABEL: &'static str = "cluster";

    async fn reconcile(&self, request: ReconcileRequest) -> kube::Result<ReconcileResult> {
        cluster::reconcile(&self.0, &request.key).await
    }

    fn list_objects(&self) -> Vec<(ObjectKey, QueuePriority)> {
        let cache = &self.0.cache;
        let is_deleting = |key: &ObjectKey| cache.get::<Cluster>(key).is_some_and(|cluster| cluster.is_deleting);
        cache.list_keys(Kind::Cluster).into_iter().filter(is_deleting).map(|key| (key, QueuePriority::Resync)).collect()
    }
}
