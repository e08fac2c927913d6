//! The metrics that describe pools. They are built anew for each scrape, so a pool's series disappear with it.

use crate::{
    api::{
        diagnostic::Reason,
        object::Pool,
        status::{Condition, ConditionType},
    },
    model::pool_state::{PoolState, find_replacement_record},
};
use jiff::Timestamp;
use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use std::sync::Arc;

/// The encoder does not escape label values, so they are limited to Kubernetes names and enum variants.
type GaugeFamily = Family<Vec<(&'static str, String)>, Gauge>;

struct PoolGauge {
    name: &'static str,
    help: &'static str,
    /// A pool without a value has no series.
    get_value: fn(&Pool, &PoolState) -> Option<i64>,
}

const POOL_GAUGES: [PoolGauge; 7] = [
    PoolGauge {
        name: "pool_ready",
        help: "1 while the pool's Ready condition is true",
        get_value: |_, state| Some(state.is_ready.into()),
    },
    PoolGauge {
        name: "pool_degraded",
        help: "1 while the pool's node group has health issues, or nodes from an abandoned rollout",
        get_value: |_, state| Some(state.is_degraded.into()),
    },
    PoolGauge {
        name: "pool_nodes",
        help: "Instances of the pool",
        get_value: |pool, _| pool.status.replicas.map(Into::into),
    },
    PoolGauge {
        name: "pool_desired_nodes",
        help: "Desired size of the pool's node group",
        get_value: |pool, _| pool.status.nodegroup.as_ref()?.desired_size.map(Into::into),
    },
    PoolGauge {
        name: "pool_rollout_start_timestamp_seconds",
        help: "When the pool's rollout or replacement in progress started",
        get_value: |pool, _| find_rollout_start(pool).map(Timestamp::as_second),
    },
    PoolGauge {
        name: "pool_ami_creation_timestamp_seconds",
        help: "When the AMI of the pool's nodes was built",
        get_value: |pool, _| pool.status.ami_created_at.map(Timestamp::as_second),
    },
    PoolGauge {
        name: "pool_ami_update_available",
        help: "1 while AWS recommends a newer AMI that the pool does not follow",
        get_value: |pool, _| Some(pool.status.available.as_ref().is_some_and(|newer| newer.ami.is_some()).into()),
    },
];

fn find_rollout_start(pool: &Pool) -> Option<Timestamp> {
    match find_replacement_record(pool) {
        Some(record) => Some(record.started_at),
        None => pool.status.running_rollout()?.started_at,
    }
}

/// The number of pools in each state. The number of these series does not depend on the number of pools.
pub fn register_pool_counts(registry: &mut Registry, pools: &[Arc<Pool>]) {
    let counts = GaugeFamily::default();
    let set_count = |state: &str, is_in_state: fn(&Pool) -> bool| {
        let pool_count = pools.iter().filter(|pool| is_in_state(pool)).count();
        counts.get_or_create(&vec![("state", state.to_owned())]).set(pool_count.try_into().unwrap_or(i64::MAX));
    };
    set_count("total", |_| true);
    set_count("ready", |pool| PoolState::from_pool(pool).is_ready);
    set_count("degraded", |pool| PoolState::from_pool(pool).is_degraded);
    set_count("up_to_date", |pool| pool.status.find_true_condition(ConditionType::UpToDate).is_some());
    set_count("stalled", |pool| pool.status.find_true_condition(ConditionType::Stalled).is_some());
    set_count("drain_blocked", |pool| {
        let stalled = pool.status.find_true_condition(ConditionType::Stalled);
        stalled.and_then(Condition::parse_reason) == Some(Reason::DrainBlocked)
    });
    set_count("replacing", |pool| find_replacement_record(pool).is_some());
    set_count("rolling", |pool| pool.status.running_rollout().is_some());
    set_count("pending_roll", |pool| pool.status.pending.is_some());
    set_count("newer_available", |pool| pool.status.available.is_some());
    registry.register("pools", "Claimed pools, by state", counts);
}

/// The series that have a pool's namespace and name.
pub fn register_pool_series(registry: &mut Registry, pools: &[Arc<Pool>]) {
    let states = GaugeFamily::default();
    let families = POOL_GAUGES.map(|gauge| (gauge, GaugeFamily::default()));
    for pool in pools {
        let state = PoolState::from_pool(pool);
        let mut labels = vec![("namespace", pool.key.namespace.clone()), ("name", pool.key.name.clone())];
        for (gauge, family) in &families {
            if let Some(value) = (gauge.get_value)(pool, &state) {
                family.get_or_create(&labels).set(value);
            }
        }
        let reason = state.reason().map(|reason| reason.to_string()).unwrap_or_default();
        labels.extend([("state", state.phase.to_string()), ("reason", reason)]);
        states.get_or_create(&labels).set(1);
    }
    registry.register("pool_state", "1 for the state and reason that `ekspool status` shows for the pool", states);
    for (gauge, family) in families {
        registry.register(gauge.name, gauge.help, family);
    }
}
