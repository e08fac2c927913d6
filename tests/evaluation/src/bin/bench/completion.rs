//! Measures how soon the operator notices the end of EKS operations whose durations differ.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use evaluation::{get_nodegroup_name, wait_until};
use jiff::Timestamp;
use sandbox::aws::SimConfig;

use crate::controller::{ControllerUnderTest, TimingProfile};
use crate::environment::{BenchmarkEnvironment, TemplateMode};
use crate::fleet::start_rollouts;
use crate::latency::Latencies;
use crate::table::Column;

pub const TITLE: &str = "100 new pools, and then rollouts, when EKS takes from 45 to 300 s for each";
const POOL_COUNT: usize = 100;
const TIMEOUT: Duration = Duration::from_secs(900);
const LATENESS_TARGET: &str = "p95 within 10 s";

pub async fn measure(operator: ControllerUnderTest<'_>) -> Result<Column> {
    let environment = BenchmarkEnvironment::start(operator, Duration::ZERO, TimingProfile::Default, Vec::new()).await?;
    let mut config = SimConfig::default();
    environment.aws.update_config(|current| {
        current.duration_range = Some(Duration::from_secs(45)..Duration::from_secs(300));
        config = current.clone();
    });
    environment.add_clusters(POOL_COUNT).await?;
    let started_at = Timestamp::now();
    environment.add_pools(POOL_COUNT).await?;
    environment.wait_until_ready(POOL_COUNT, TIMEOUT).await?;
    let creations = wait_for_operations(&environment, &config, "CreateNodegroup").await?;

    let mut column = Column::new(operator.name());
    let slowest = creations.iter().map(|operation| operation.duration).max().context("no node group was created")?;
    let last_at = creations.iter().map(|operation| operation.noticed_at).fold(started_at, Ord::max);
    let elapsed = last_at.duration_since(started_at).unsigned_abs();
    let value = format!("{elapsed:.1?}, {:.3} times the slowest creation", elapsed.div_duration_f64(slowest));
    column.add_cell("All up to date", "1.05 times", value);
    column.add_cell("From the end of a creation to UpToDate", LATENESS_TARGET, compute_lateness(&creations));

    let pinned: Vec<_> =
        (0..POOL_COUNT).filter(|index| TemplateMode::for_index(*index) == TemplateMode::PinnedAmi).collect();
    start_rollouts(&environment, &pinned).await?;
    let rollouts = wait_for_operations(&environment, &config, "UpdateNodegroupVersion").await?;
    column.add_cell("From the end of a rollout to UpToDate", LATENESS_TARGET, compute_lateness(&rollouts));
    let calls = environment.aws.list_calls();
    let throttled_count = calls.iter().filter(|call| call.error.as_deref().is_some_and(is_throttling_code)).count();
    column.add_cell("Throttled AWS calls", "", format!("{throttled_count} of {}", calls.len()));
    Ok(column)
}

fn is_throttling_code(code: &str) -> bool {
    ["Throttling", "TooManyRequests", "RequestLimitExceeded"].iter().any(|prefix| code.starts_with(prefix))
}

struct Operation {
    duration: Duration,
    finished_at: Timestamp,
    /// When the pool became up to date.
    noticed_at: Timestamp,
}

/// Returns one operation for each accepted call of `action`, once all of their pools are up to date.
async fn wait_for_operations(
    environment: &BenchmarkEnvironment,
    config: &SimConfig,
    action: &str,
) -> Result<Vec<Operation>> {
    let mut calls = environment.aws.list_calls();
    calls.retain(|call| call.action == action && call.error.is_none() && !call.replay);
    wait_until(&format!("the pools to be up to date after {action}"), TIMEOUT, async || {
        let mut operations = Vec::new();
        for call in &calls {
            let name = get_nodegroup_name(call).context("the call names no node group")?;
            let duration = config.draw_duration(name).context("the simulator has no duration range")?;
            let noticed_at = environment.pool_watcher.get_up_to_date_time(name).unwrap_or_default();
            ensure!(noticed_at > call.at, "pool {name} is not up to date");
            operations.push(Operation { duration, finished_at: call.at + duration, noticed_at });
        }
        Ok(operations)
    })
    .await
}

fn compute_lateness(operations: &[Operation]) -> String {
    let get_lateness =
        |operation: &Operation| operation.noticed_at.duration_since(operation.finished_at).unsigned_abs();
    let latencies = Latencies { samples: operations.iter().map(get_lateness).collect(), timed_out_after: None };
    let [median, tail] = [50, 95].map(|percent| latencies.compute_percentile(percent).unwrap_or_default());
    format!("p50 {median:.1?}, p95 {tail:.1?} (n={})", operations.len())
}
