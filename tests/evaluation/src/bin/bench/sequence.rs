//! Measures a RolloutSequence over a fleet: the cost of its waiting pools, and how soon a stage starts.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use evaluation::{get_nodegroup_name, wait_until};
use jiff::Timestamp;
use sandbox::aws::Call;
use sandbox::{MACHINE_POOL, POOL, SEQUENCE};
use serde_json::{Value, json};

use crate::controller::{ControllerUnderTest, TimingProfile};
use crate::environment::{BenchmarkEnvironment, NAMESPACE, TemplateMode, format_pool_name, run_concurrently};
use crate::environment::{POOLS_PER_CLUSTER, format_cluster_name};
use crate::resource_usage;
use crate::table::Column;

const SEQUENCE_NAME: &str = "fleet";
const UPGRADED_VERSION: &str = "1.35";
/// The first two stages have this many pools each, in different clusters. The last stage has all others.
const EARLY_STAGE_SIZE: usize = 2;
const SOAK: Duration = Duration::from_secs(20);
const WAIT_DURATION: Duration = Duration::from_secs(30);
const STAGE_TIMEOUT: Duration = Duration::from_secs(600);

pub fn format_title(pool_count: usize) -> String {
    format!("A Kubernetes upgrade of {pool_count} pools through three stages")
}

pub async fn measure(subject: ControllerUnderTest<'_>, pool_count: usize) -> Result<Column> {
    // Drift checks do not depend on a sequence, and are measured by the section `idle`.
    let args = vec!["--resync=24h".to_owned()];
    let mut environment = BenchmarkEnvironment::start(subject, Duration::ZERO, TimingProfile::Unlimited, args).await?;
    environment.add_clusters(pool_count).await?;
    environment.add_pools(pool_count).await?;
    environment.wait_until_idle(pool_count).await?;
    let (canaries, staging) = request_upgrade(&environment, pool_count).await?;
    let call_index = environment.restart(TimingProfile::Default).await?;
    environment.wait_for_resync(pool_count, call_index).await?;
    environment.wait_until_idle(pool_count).await?;
    let mut column = Column::new(subject.name());

    let (call_index, write_count) = (environment.aws.call_count(), environment.count_kubernetes_writes().await?);
    tokio::time::sleep(WAIT_DURATION).await;
    // The instance poll does not depend on a sequence either.
    let calls = environment.aws.list_calls_since(call_index);
    let call_count = calls.iter().filter(|call| call.action != "DescribeAutoScalingGroups").count();
    column.add_cell("AWS calls in 30 s while all pools wait, excluding the instance poll", "0", call_count);
    column.add_cell("Kubernetes writes in that time", "0", environment.count_kubernetes_writes().await? - write_count);

    let resumed_at = Timestamp::now();
    environment.objects.merge_patch(SEQUENCE, "", SEQUENCE_NAME, json!({"spec": {"paused": false}})).await?;
    let started_at = wait_for_first_rollout(&environment, call_index, |name| canaries.contains(name)).await?;
    column.add_cell("From resuming the sequence to its first rollout", "1 s", format_delay(resumed_at, started_at));

    let finished_at = finish_stage(&environment, 0).await?;
    let started_at = wait_for_first_rollout(&environment, call_index, |name| staging.contains(name)).await?;
    column.add_cell(
        "From the end of a stage to the next one's first rollout",
        "1 s",
        format_delay(finished_at, started_at),
    );

    let opened_at = finish_stage(&environment, 1).await? + SOAK;
    let is_last_stage = |name: &String| !canaries.contains(name) && !staging.contains(name);
    let started_at = wait_for_first_rollout(&environment, call_index, is_last_stage).await?;
    column.add_cell(
        "From the end of a soak to the last stage's first rollout",
        "1 s",
        format_delay(opened_at, started_at),
    );

    let is_early =
        |call: &&Call| call.at < opened_at && get_nodegroup_name(call).is_some_and(|name| is_last_stage(&name.into()));
    let early_count = environment.aws.list_calls_since(call_index).iter().filter(is_early).count();
    column.add_cell("AWS calls for the last stage's pools during the earlier stages", "0", early_count);
    column.add_cell("Peak memory", "", resource_usage::read_memory_usage(environment.controller.pid())?);
    Ok(column)
}

/// Creates a paused sequence, and upgrades every cluster and MachinePool. Returns the pools of the first two stages.
async fn request_upgrade(environment: &BenchmarkEnvironment, pool_count: usize) -> Result<(Vec<String>, Vec<String>)> {
    let objects = &environment.objects;
    // A pool with a pinned AMI has no rollout for a new Kubernetes version.
    let upgradable = (0..pool_count).filter(|index| TemplateMode::for_index(*index) == TemplateMode::NoTemplate);
    let mut canaries: Vec<_> =
        upgradable.step_by(POOLS_PER_CLUSTER / 3).map(format_pool_name).take(2 * EARLY_STAGE_SIZE).collect();
    let staging = canaries.split_off(EARLY_STAGE_SIZE);
    for (stage, names) in [("canary", &canaries), ("staging", &staging)] {
        for name in names {
            objects.merge_patch(POOL, NAMESPACE, name, json!({"metadata": {"labels": {"stage": stage}}})).await?;
        }
    }
    let stages = json!([
        {"name": "canary", "poolSelector": {"matchLabels": {"stage": "canary"}}},
        {"name": "staging", "poolSelector": {"matchLabels": {"stage": "staging"}}, "soak": format!("{SOAK:?}")},
        {"name": "production", "poolSelector": {}, "maxConcurrent": "10%"},
    ]);
    objects.create(&SEQUENCE.build_object(SEQUENCE_NAME, json!({"spec": {"paused": true, "stages": stages}}))).await?;
    wait_for_status(environment, "the sequence to select every pool", |status| status["phase"] == "Complete").await?;

    for cluster in (0..pool_count).step_by(POOLS_PER_CLUSTER).map(format_cluster_name) {
        environment.aws.get_default_scope().set_cluster_version(&cluster, UPGRADED_VERSION);
    }
    let patch = json!({"spec": {"template": {"spec": {"version": format!("v{UPGRADED_VERSION}.0")}}}});
    run_concurrently(0..pool_count, async |index| {
        objects.merge_patch(MACHINE_POOL, NAMESPACE, &format_pool_name(index), patch.clone()).await.map(drop)
    })
    .await?;
    wait_until("the settle periods to end", STAGE_TIMEOUT, async || {
        let pools = objects.build_api(POOL, NAMESPACE).list(&Default::default()).await?;
        let has_reason = |reason: &str| pools.iter().any(|pool| pool.data["status"]["pending"]["reason"] == reason);
        ensure!(has_reason("WaitingForStage") && !has_reason("Settling"), "some pools are still settling");
        Ok(())
    })
    .await?;
    Ok((canaries, staging))
}

async fn wait_for_status(
    environment: &BenchmarkEnvironment,
    description: &str,
    predicate: impl Fn(&Value) -> bool,
) -> Result<Value> {
    wait_until(description, STAGE_TIMEOUT, async || {
        let status = environment.objects.get(SEQUENCE, "", SEQUENCE_NAME).await?["status"].take();
        ensure!(predicate(&status), "the sequence has the status {status}");
        Ok(status)
    })
    .await
}

/// Lets EKS finish the rollouts of a stage, and returns the time at which the operator observed the end of the last.
async fn finish_stage(environment: &BenchmarkEnvironment, position: usize) -> Result<Timestamp> {
    let has_all_pools =
        |count: &'static str| move |status: &Value| status["stages"][position][count] == EARLY_STAGE_SIZE;
    wait_for_status(environment, "the stage's rollouts to start", has_all_pools("rolling")).await?;
    let expected_count = (position + 1) * EARLY_STAGE_SIZE;
    let aws = environment.aws.get_default_scope();
    wait_until("EKS to accept the stage's rollouts", STAGE_TIMEOUT, async || {
        ensure!(aws.get_mutation_counts().version_updates >= expected_count, "a rollout has not reached EKS");
        Ok(())
    })
    .await?;
    aws.complete_operations();
    let status = wait_for_status(environment, "the stage's rollouts to end", has_all_pools("upToDate")).await?;
    Ok(status["stages"][position]["lastRolloutAt"].as_str().context("the stage has no lastRolloutAt")?.parse()?)
}

async fn wait_for_first_rollout(
    environment: &BenchmarkEnvironment,
    call_index: usize,
    is_in_stage: impl Fn(&String) -> bool,
) -> Result<Timestamp> {
    let starts_stage = |call: &Call| {
        call.action == "UpdateNodegroupVersion"
            && get_nodegroup_name(call).is_some_and(|name| is_in_stage(&name.into()))
    };
    wait_until("the stage's first rollout", STAGE_TIMEOUT, async || {
        let calls = environment.aws.list_calls_since(call_index);
        calls.iter().find(|call| starts_stage(call)).map(|call| call.at).context("no rollout has started")
    })
    .await
}

fn format_delay(opened_at: Timestamp, started_at: Timestamp) -> String {
    format!("{:.2} s", started_at.duration_since(opened_at).as_secs_f64())
}
