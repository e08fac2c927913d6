//! Metrics of the work queues and of leader election.

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

/// Clones share their values.
#[derive(Clone)]
pub struct RuntimeMetrics {
    pub(super) reconciles: Family<[(&'static str, &'static str); 2], Counter>,
    pub(super) reconcile_duration: Histogram,
    pub(super) queue_depth: Family<[(&'static str, &'static str); 1], Gauge>,
    pub(super) leader: Gauge,
}

impl RuntimeMetrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self {
            reconciles: Family::default(),
            reconcile_duration: Histogram::new(exponential_buckets(0.005, 3.0, 9)),
            queue_depth: Family::default(),
            leader: Gauge::default(),
        };
        registry.register("passes", "Reconciles, by kind and outcome", metrics.reconciles.clone());
        registry.register("pass_duration_seconds", "Duration of a reconcile", metrics.reconcile_duration.clone());
        registry.register(
            "queue_depth",
            "Reconciles that are waiting for a permit, by queue priority",
            metrics.queue_depth.clone(),
        );
        registry.register("leader", "1 while this process is the leader", metrics.leader.clone());
        metrics
    }
}
