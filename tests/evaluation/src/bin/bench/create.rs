//! Measures the time from applying the first object until every new pool is ready.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::controller::{ControllerUnderTest, TimingProfile, compute_rate_limit_seconds};
use crate::environment::BenchmarkEnvironment;
use crate::table::Column;

pub const TITLE: &str = "100 new pools, when EKS takes 30 s for each";
const POOL_COUNT: usize = 100;
const CREATE_DURATION: Duration = Duration::from_secs(30);
/// Enough for a controller that waits for five node groups at a time.
const TIMEOUT: Duration = Duration::from_secs(900);

pub async fn measure(subject: ControllerUnderTest<'_>) -> Result<Column> {
    let mut environment =
        BenchmarkEnvironment::start(subject, CREATE_DURATION, TimingProfile::Default, Vec::new()).await?;
    environment.add_clusters(POOL_COUNT).await?;
    let started = Instant::now();
    environment.add_pools(POOL_COUNT).await?;
    let finished = environment.wait_until_ready(POOL_COUNT, TIMEOUT.saturating_sub(started.elapsed())).await.is_ok();
    environment.controller.ensure_running()?;

    let ready = environment.pool_watcher.get_ready_times();
    let value = match ready.iter().max().map(|last| (*last - started).as_secs_f64()) {
        None => format!("none in {TIMEOUT:?}"),
        Some(seconds) if finished => format!("{seconds:.1} s"),
        Some(seconds) => {
            let extrapolated = seconds * POOL_COUNT as f64 / ready.len() as f64;
            format!("{} ready in {seconds:.1} s, so {extrapolated:.0} s extrapolated", ready.len())
        }
    };
    let minimum_seconds = CREATE_DURATION.as_secs_f64() + compute_rate_limit_seconds(POOL_COUNT);
    let mut column = Column::new(subject.name());
    column.add_cell("All ready", &format!("{:.0} s, and a tenth of CAPA's", minimum_seconds * 1.3), value);
    Ok(column)
}
