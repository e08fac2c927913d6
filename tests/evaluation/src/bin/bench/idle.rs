//! Counts the AWS calls and Kubernetes writes of a fleet in steady state.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;

use crate::controller::{ControllerUnderTest, TimingProfile};
use crate::environment::BenchmarkEnvironment;
use crate::table::Column;

pub const TITLE: &str = "100 pools idle for an hour, with the timers of both controllers 30 times faster";
const POOL_COUNT: usize = 100;
const SPEEDUP_FACTOR: u32 = 30;
const HOUR: Duration = Duration::from_secs(3600);

pub async fn measure(subject: ControllerUnderTest<'_>) -> Result<Column> {
    let mut environment = BenchmarkEnvironment::with_fleet(subject, POOL_COUNT).await?;
    let restart_index = environment.restart(TimingProfile::Scaled(SPEEDUP_FACTOR)).await?;
    environment.wait_for_resync(POOL_COUNT, restart_index).await?;
    // Half a resync interval, so that the measurement neither starts nor ends during a resync.
    tokio::time::sleep(HOUR / 12 / SPEEDUP_FACTOR).await;

    let (writes, call_index) = (environment.count_kubernetes_writes().await?, environment.aws.call_count());
    tokio::time::sleep(HOUR / SPEEDUP_FACTOR).await;
    environment.controller.ensure_running()?;
    let calls = environment.aws.list_calls_since(call_index);
    let mut by_action = BTreeMap::<&str, usize>::new();
    for call in &calls {
        *by_action.entry(&call.action).or_default() += 1;
    }
    eprintln!("{}: {by_action:?}", subject.name());

    let mut column = Column::new(subject.name());
    let per_pool = format!("{:.1}", calls.len() as f64 / POOL_COUNT as f64);
    column.add_cell("AWS calls per pool", "7", per_pool);
    column.add_cell("Mutating AWS calls", "0", environment.count_aws_mutations_since(call_index));
    column.add_cell("Kubernetes writes, excluding Leases", "0", environment.count_kubernetes_writes().await? - writes);
    Ok(column)
}
