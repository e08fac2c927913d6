//! Tracks the pools with a watch, because repeated list requests would load the API server.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use evaluation::{ObjectClient, is_condition_true};
use futures::StreamExt;
use jiff::Timestamp;
use kube::ResourceExt;
use kube::runtime::{WatchStreamExt, watcher};
use parking_lot::Mutex;
use sandbox::POOL;
use serde_json::Value;
use tokio::task::JoinSet;

#[derive(Default)]
struct ObservedPool {
    ready_since: Option<Instant>,
    up_to_date_since: Option<Timestamp>,
    was_stalled: bool,
    provider_ids: Value,
}

pub struct PoolWatcher {
    pools: Arc<Mutex<HashMap<String, ObservedPool>>>,
    _watch: JoinSet<()>,
}

impl PoolWatcher {
    pub fn start(objects: &ObjectClient) -> Self {
        let pools = Arc::<Mutex<HashMap<String, ObservedPool>>>::default();
        let events =
            watcher(objects.build_api(POOL, ""), watcher::Config::default()).default_backoff().applied_objects();
        let (mut watch, shared_pools) = (JoinSet::new(), pools.clone());
        watch.spawn(events.for_each(move |event| {
            if let Ok(mut pool) = event {
                let mut pools = shared_pools.lock();
                let observed = pools.entry(pool.name_any()).or_default();
                observed.provider_ids = pool.data["spec"]["providerIDList"].take();
                observed.was_stalled |= is_condition_true(&pool.data, "Stalled");
                observed.up_to_date_since = is_condition_true(&pool.data, "UpToDate")
                    .then(|| observed.up_to_date_since.unwrap_or_else(Timestamp::now));
                if pool.data["status"]["ready"] == true {
                    observed.ready_since.get_or_insert_with(Instant::now);
                }
            }
            async {}
        }));
        Self { pools, _watch: watch }
    }

    /// Returns the time at which each pool first became ready.
    pub fn get_ready_times(&self) -> Vec<Instant> {
        self.pools.lock().values().filter_map(|observed| observed.ready_since).collect()
    }

    /// Returns since when the pool has been up to date.
    pub fn get_up_to_date_time(&self, pool: &str) -> Option<Timestamp> {
        self.pools.lock().get(pool)?.up_to_date_since
    }

    pub fn count_ever_stalled(&self) -> usize {
        self.pools.lock().values().filter(|observed| observed.was_stalled).count()
    }

    /// Returns the pool's `providerIDList`.
    pub fn get_provider_ids(&self, pool: &str) -> Vec<String> {
        let listed = self.pools.lock().get(pool).map(|observed| observed.provider_ids.clone());
        listed.and_then(|list| serde_json::from_value(list).ok()).unwrap_or_default()
    }
}
