//! Measures a fleet of MachinePools under a controller with its default flags.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use evaluation::{KUBERNETES_VERSION, wait_until};
use futures::{TryStreamExt, stream::FuturesUnordered};
use sandbox::aws::ACCOUNT;
use sandbox::{POOL, SECRET};
use serde_json::json;

use crate::controller::{ControllerUnderTest, TimingProfile};
use crate::environment::{BenchmarkEnvironment, NAMESPACE, TemplateMode, format_pool_name, run_concurrently};
use crate::scaling::{self, Scaler};
use crate::table::Column;
use crate::{resource_usage, webhook};

const UNRELATED_SECRETS_PER_POOL: usize = 5;
const SECRET_BYTES: usize = 2048;
const ROLLOUT_COUNT: usize = 50;
const ROLLOUT_TIMEOUT: Duration = Duration::from_secs(30);
const REPLACEMENT_COUNT: usize = 10;
const REPLACEMENT_INTERVAL: Duration = Duration::from_secs(5);
const REPLACEMENT_TIMEOUT: Duration = Duration::from_secs(65);

pub fn format_title(pool_count: usize) -> String {
    format!("{pool_count} pools and {} unrelated Secrets", pool_count * UNRELATED_SECRETS_PER_POOL)
}

pub async fn measure_small(subject: ControllerUnderTest<'_>) -> Result<Column> {
    const POOL_COUNT: usize = 10;
    let mut environment = BenchmarkEnvironment::with_fleet(subject, POOL_COUNT).await?;
    let call_index = environment.restart(TimingProfile::Default).await?;
    environment.wait_for_resync(POOL_COUNT, call_index).await?;
    let mut column = Column::new(subject.name());
    measure_latencies(&environment, &mut Scaler::for_machine_pools(), &Vec::from_iter(0..POOL_COUNT), &mut column)
        .await?;
    column.add_cell("Peak memory", "64 MiB", resource_usage::read_memory_usage(environment.controller.pid())?);
    Ok(column)
}

pub async fn measure(subject: ControllerUnderTest<'_>, pool_count: usize) -> Result<Column> {
    let mut environment = BenchmarkEnvironment::with_fleet(subject, pool_count).await?;
    add_unrelated_secrets(&environment, pool_count * UNRELATED_SECRETS_PER_POOL).await?;
    let mut column = Column::new(subject.name());

    let call_index = environment.restart(TimingProfile::Default).await?;
    environment.wait_for_resync(pool_count, call_index).await?;
    column.add_cell("Mutating AWS calls on a restart", "0", environment.count_aws_mutations_since(call_index));
    column.add_cell(
        "A replaced instance in providerIDList, slowest of 10",
        "60 s",
        replace_instances(&environment).await?,
    );

    let (pinned, others): (Vec<_>, Vec<_>) =
        (0..pool_count).partition(|index| TemplateMode::for_index(*index) == TemplateMode::PinnedAmi);
    let mut scaler = Scaler::for_machine_pools();
    measure_latencies(&environment, &mut scaler, &others, &mut column).await?;
    column.add_cell("Rollouts started, of 50 requested", "", start_rollouts(&environment, &pinned).await?);
    let latencies = scaler.measure(&environment, &others).await?;
    environment.controller.ensure_running()?;
    column.add_cell("Edit to AWS call during those rollouts", scaling::TARGET, latencies);
    column.add_cell(
        "Peak memory",
        "a sixth of CAPA's",
        resource_usage::read_memory_usage(environment.controller.pid())?,
    );
    Ok(column)
}

async fn measure_latencies(
    environment: &BenchmarkEnvironment,
    scaler: &mut Scaler,
    pool_indices: &[usize],
    column: &mut Column,
) -> Result<()> {
    if let Some(operator) = environment.controller.operator() {
        column.add_cell("Admission review", "p99 under 5 ms", webhook::measure(environment, operator).await?);
    }
    column.add_cell("Edit to AWS call", scaling::TARGET, scaler.measure(environment, pool_indices).await?);
    Ok(())
}

async fn add_unrelated_secrets(environment: &BenchmarkEnvironment, count: usize) -> Result<()> {
    let contents = json!({"stringData": {"value": "x".repeat(SECRET_BYTES)}});
    run_concurrently(0..count, async |index| {
        environment
            .objects
            .create(&SECRET.build_namespaced_object(NAMESPACE, &format!("unrelated-{index}"), contents.clone()))
            .await
            .map(drop)
    })
    .await
}

/// The terminations span one `--instance-poll` interval, so one of them has the worst-case delay.
async fn replace_instances(environment: &BenchmarkEnvironment) -> Result<String> {
    let replace = async |index: usize| -> Result<Option<Duration>> {
        tokio::time::sleep(REPLACEMENT_INTERVAL * index as u32).await;
        let (name, started) = (format_pool_name(index), Instant::now());
        let before = environment.pool_watcher.get_provider_ids(&name);
        let instance = before.first().and_then(|id| id.rsplit('/').next()).context("the pool has no instance")?;
        let request = json!({"InstanceId": instance, "ShouldDecrementDesiredCapacity": false});
        environment.aws.get_default_scope().call("autoscaling", "TerminateInstanceInAutoScalingGroup", request)?;
        let listed = wait_until("the new instance", REPLACEMENT_TIMEOUT, async || {
            let provider_ids = environment.pool_watcher.get_provider_ids(&name);
            ensure!(provider_ids.iter().any(|id| !before.contains(id)), "pool {name} lists no new instance");
            Ok(())
        });
        Ok(listed.await.ok().map(|()| started.elapsed()))
    };
    let mut replacements: FuturesUnordered<_> = (0..REPLACEMENT_COUNT).map(replace).collect();
    let mut slowest = Duration::ZERO;
    while let Some(time) = replacements.try_next().await? {
        let Some(time) = time else { return Ok(format!("not within {REPLACEMENT_TIMEOUT:?}")) };
        slowest = slowest.max(time);
    }
    Ok(format!("{:.1} s", slowest.as_secs_f64()))
}

/// Pins a newer AMI on pools spread evenly over `pinned`, and returns the number of rollouts that started.
pub async fn start_rollouts(environment: &BenchmarkEnvironment, pinned: &[usize]) -> Result<usize> {
    let aws = environment.aws.get_default_scope();
    // A private AMI: a new EKS release would make CAPA also update the pools that look up their AMI.
    let image = "ami-0123456789abcdef0";
    aws.add_image(image, &format!("amazon-eks-node-al2023-x86_64-standard-{KUBERNETES_VERSION}-v1"), "x86_64", ACCOUNT);
    let (before, patch) =
        (aws.get_mutation_counts().version_updates, json!({"spec": {"awsLaunchTemplate": {"ami": {"id": image}}}}));
    let requested_count = pinned.len().min(ROLLOUT_COUNT);
    for index in pinned.iter().step_by(pinned.len() / requested_count).take(requested_count) {
        environment.objects.merge_patch(POOL, NAMESPACE, &format_pool_name(*index), patch.clone()).await?;
    }
    let all_started = wait_until("the rollouts to start", ROLLOUT_TIMEOUT, async || {
        ensure!(aws.get_mutation_counts().version_updates - before >= requested_count);
        Ok(())
    });
    // A timeout is a valid result: the returned count reports it.
    all_started.await.ok();
    Ok(aws.get_mutation_counts().version_updates - before)
}
