//! Measures the latency of edits while other pools' calls hang, and while other clients use up the account's rate limit.

use std::time::Duration;

use anyhow::Result;
use sandbox::MACHINE_POOL;
use sandbox::aws::Fault;
use serde_json::json;

use crate::controller::{ControllerUnderTest, TimingProfile};
use crate::environment::{BenchmarkEnvironment, NAMESPACE, format_pool_name, run_concurrently};
use crate::scaling::{self, Scaler};
use crate::table::Column;

pub const TITLE: &str = "200 pools in one AWS account";
const POOL_COUNT: usize = 200;
const HANGING_POOL_COUNT: usize = 48;
/// The calls per second that other clients leave, of the simulator's 20.
const REMAINING_RATE: f64 = 5.0;

pub async fn measure(operator: ControllerUnderTest<'_>) -> Result<Column> {
    let mut environment = BenchmarkEnvironment::with_fleet(operator, POOL_COUNT).await?;
    let call_index = environment.restart(TimingProfile::Default).await?;
    environment.wait_for_resync(POOL_COUNT, call_index).await?;
    let (mut column, mut scaler) = (Column::new(operator.name()), Scaler::for_machine_pools());
    let other_pools = Vec::from_iter(HANGING_POOL_COUNT..POOL_COUNT);

    run_concurrently(0..HANGING_POOL_COUNT, async |index| {
        let name = format_pool_name(index);
        let (action, outcome) = ("DescribeNodegroup".into(), "Hang".into());
        let r#match = Some(json!(name).to_string());
        environment.aws.add_fault(Fault { action, outcome, r#match, count: Some(u32::MAX), account: None });
        environment
            .objects
            .merge_patch(MACHINE_POOL, NAMESPACE, &name, json!({"spec": {"replicas": 3}}))
            .await
            .map(drop)
    })
    .await?;
    let latencies = scaler.measure(&environment, &other_pools).await?;
    column.add_cell("Edit to AWS call, while the calls of 48 other pools hang", scaling::TARGET, latencies);

    environment.aws.clear_faults();
    environment.wait_until_idle(POOL_COUNT).await?;
    // The restart adds a resync of every pool, which competes with the edits.
    let call_index = environment.restart(TimingProfile::Default).await?;
    environment.aws.update_config(|config| {
        config.rate_limit = Some(REMAINING_RATE);
        config.rate_limit_burst = Duration::from_secs(1);
    });
    let latencies = scaler.measure(&environment, &other_pools).await?;
    column.add_cell("Edit to AWS call, while other clients use 75% of the rate limit", "", latencies);
    environment.wait_for_resync(POOL_COUNT, call_index).await?;
    column.add_cell("Pools that were stalled", "0", environment.pool_watcher.count_ever_stalled());
    Ok(column)
}
