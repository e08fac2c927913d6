//! The state that all reconcilers share.

use super::{
    config::{ClaimMode, Config},
    drain_runner::DrainMetrics,
    instances::InstanceWatchList,
    owner_expectations::OwnerExpectations,
    sequence_state::SequenceState,
};
use crate::{
    api::kind::{Kind, ObjectKey},
    aws::AwsClients,
    k8s::{
        cache::ObjectCache, client::ApiClient, crd_status::CrdStatus, overlap::ShardOverlap, recorder::EventRecorder,
    },
    observe::workload::WorkloadClusters,
    runtime::{Lease, LeaseThread, QueuePriority, QueueSettings, RuntimeMetrics, Trigger, WorkQueue},
};
use prometheus_client::{
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};
use std::sync::Arc;

pub struct Context {
    pub config: Config,
    pub client: ApiClient,
    pub cache: Arc<ObjectCache>,
    pub schema: Arc<CrdStatus>,
    pub recorder: EventRecorder,
    pub aws: AwsClients,
    pub workloads: WorkloadClusters,
    pub lease: Arc<Lease>,
    pub lease_thread: LeaseThread,
    pub overlap: Arc<ShardOverlap>,
    pub queues: WorkQueues,
    pub metrics: ControllerMetrics,
    pub instances: InstanceWatchList,
    pub owner_expectations: OwnerExpectations,
    pub sequences: SequenceState,
    /// Held from counting the running rollouts until the new one is stored in status.
    pub rollout_lock: tokio::sync::Mutex<()>,
}

impl Context {
    /// Whether pools without the managed label are claimed too.
    pub fn claims_all(&self) -> bool {
        self.config.claim == ClaimMode::All || self.schema.is_own()
    }
}

/// One work queue per reconciled kind.
pub struct WorkQueues {
    pub(super) pools: WorkQueue,
    pub(super) eks_configs: WorkQueue,
    pub(super) clusters: WorkQueue,
}

impl WorkQueues {
    pub fn new(settings: QueueSettings, metrics: &RuntimeMetrics) -> Self {
        let create_queue = || WorkQueue::new(settings, metrics.clone());
        Self { pools: create_queue(), eks_configs: create_queue(), clusters: create_queue() }
    }

    /// `None` if `kind` has no reconciler.
    pub(super) fn get(&self, kind: Kind) -> Option<&WorkQueue> {
        match kind {
            Kind::Pool => Some(&self.pools),
            Kind::EksConfig => Some(&self.eks_configs),
            Kind::Cluster => Some(&self.clusters),
            Kind::PoolTemplate
            | Kind::EksConfigTemplate
            | Kind::MachinePool
            | Kind::Machine
            | Kind::ControlPlane
            | Kind::ControllerIdentity
            | Kind::RoleIdentity
            | Kind::StaticIdentity
            | Kind::Secret
            | Kind::Namespace
            | Kind::RolloutSequence
            | Kind::CustomResourceDefinition => None,
        }
    }

    pub(super) fn enqueue(&self, key: &ObjectKey, priority: QueuePriority, trigger: Trigger) {
        if let Some(queue) = self.get(key.kind) {
            queue.enqueue(key, priority, trigger);
        }
    }
}

pub struct ControllerMetrics {
    pub(super) rollouts: Family<[(&'static str, &'static str); 1], Counter>,
    pub(super) drain: DrainMetrics,
}

impl ControllerMetrics {
    pub fn register(registry: &mut Registry) -> Self {
        let rollouts = Family::default();
        registry.register("rolls", "Rollouts that started, succeeded and failed", rollouts.clone());
        Self { rollouts, drain: DrainMetrics::register(registry) }
    }
}
