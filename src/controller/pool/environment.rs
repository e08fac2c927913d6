//! What a pool's reconcile needs from outside. The controller implements it, and so do the random sequence tests.

use crate::{
    api::{kind::ObjectKey, object::Pool, status::PoolStatus},
    k8s::client::ObjectReader,
    model::account::AwsAccess,
    observe::{AwsApi, WorkloadReader},
    plan::PlanPolicy,
    resolve::{AccessSettings, intent::MetadataReader},
};
use jiff::Timestamp;
use serde_json::Value;
use std::sync::Arc;

/// The pool's object. Every write is conditional on the version that was last read or written.
pub trait PoolStore: Send {
    fn current(&self) -> Arc<Pool>;

    /// A JSON merge patch of the metadata and the spec.
    fn patch(&mut self, patch: Value) -> impl Future<Output = kube::Result<()>> + Send;

    fn set_status(&mut self, status: &PoolStatus) -> impl Future<Output = kube::Result<()>> + Send;

    /// Reads the object without the cache. Returns false if it was deleted, or if a write would prune its fields.
    fn refresh(&mut self) -> impl Future<Output = kube::Result<bool>> + Send;
}

pub trait PoolEnvironment: MetadataReader + WorkloadReader {
    fn now(&self) -> Timestamp;

    fn policy(&self) -> &PlanPolicy;

    fn access_settings(&self) -> &AccessSettings;

    fn objects(&self) -> &impl ObjectReader;

    fn connect_to_aws(&self, access: &AwsAccess) -> impl Future<Output = impl AwsApi> + Send;

    /// False once this process has lost the Lease, or the CRD lacks ekspool's fields.
    fn may_mutate(&self) -> bool;

    /// Held from counting the running rollouts until the next one is recorded.
    fn lock_rollouts(&self) -> impl Future<Output = impl Send> + Send;

    /// Makes `pool`'s gate account for the edits of earlier stages' parents that have not been reconciled yet.
    fn check_earlier_stages(&self, pool: &Pool) -> impl Future<Output = kube::Result<()>> + Send;

    /// Returns false if another shard may have taken the last slot of one of `pool`'s stages.
    fn acquire_start_locks(&self, pool: &Pool) -> impl Future<Output = kube::Result<bool>> + Send;

    /// Reads the Cluster without the cache.
    fn is_cluster_paused(&self, cluster: &ObjectKey) -> impl Future<Output = kube::Result<bool>> + Send;

    /// Sets `spec.replicas`, provided that an autoscaler still manages it.
    fn copy_autoscaled_size(
        &self,
        machine_pool: &ObjectKey,
        size: i32,
    ) -> impl Future<Output = kube::Result<()>> + Send;
}
