//! Measures the latency from a size edit to its AWS call.

use std::time::Duration;

use anyhow::Result;
use evaluation::get_nodegroup_name;
use jiff::Timestamp;
use sandbox::{Kind, MACHINE_POOL, POOL};
use serde_json::{Value, json};

use crate::environment::{BenchmarkEnvironment, NAMESPACE, format_pool_name};
use crate::latency::Latencies;

pub const TARGET: &str = "p99 within two round trips and 50 ms: 210 ms";
const EDIT_COUNT: usize = 100;
/// An edit causes about four EKS calls, so this interval stays within the operator's rate limit.
const INTERVAL: Duration = Duration::from_millis(250);
const TIMEOUT: Duration = Duration::from_secs(30);

/// Scales pools one at a time, each time to a size that the pool has not had.
pub struct Scaler {
    kind: Kind,
    patch: fn(u32) -> Value,
    size: u32,
}

impl Scaler {
    pub fn for_machine_pools() -> Self {
        Self { kind: MACHINE_POOL, patch: |size| json!({"spec": {"replicas": size}}), size: 2 }
    }

    pub fn for_standalone_pools() -> Self {
        Self { kind: POOL, patch: |size| json!({"spec": {"scaling": {"desiredSize": size}}}), size: 2 }
    }

    /// Each sample runs from sending a patch to the API server until the simulator receives the update.
    pub async fn measure(&mut self, environment: &BenchmarkEnvironment, pool_indices: &[usize]) -> Result<Latencies> {
        let mut latencies = Latencies::default();
        let mut ticks = tokio::time::interval(INTERVAL);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let stride = (pool_indices.len() / EDIT_COUNT).max(1);
        for (edit_index, pool_index) in pool_indices.iter().step_by(stride).cycle().take(EDIT_COUNT).enumerate() {
            self.size += u32::from(edit_index % pool_indices.len() == 0);
            ticks.tick().await;
            let (name, call_index, sent) =
                (format_pool_name(*pool_index), environment.aws.call_count(), Timestamp::now());
            environment.objects.merge_patch(self.kind, NAMESPACE, &name, (self.patch)(self.size)).await?;
            let Ok(received) =
                tokio::time::timeout(TIMEOUT, wait_for_update_call(environment, &name, self.size, call_index)).await
            else {
                latencies.timed_out_after = Some(TIMEOUT);
                break;
            };
            latencies.samples.push(received.duration_since(sent).unsigned_abs());
        }
        Ok(latencies)
    }
}

/// Returns the simulator's timestamp of the call, so the poll interval does not affect the sample.
async fn wait_for_update_call(
    environment: &BenchmarkEnvironment,
    nodegroup: &str,
    size: u32,
    mut call_index: usize,
) -> Timestamp {
    loop {
        tokio::time::sleep(Duration::from_millis(50)).await;
        let calls = environment.aws.list_calls_since(call_index);
        call_index += calls.len();
        let mut updates =
            calls.iter().filter(|call| get_nodegroup_name(call) == Some(nodegroup) && call.error.is_none());
        if let Some(update) = updates.find(|call| call.request["scalingConfig"]["desiredSize"] == size) {
            return update.at;
        }
    }
}
