//! `ekspool plan`.

mod creation;
mod deletion;
mod describe;
mod disruption;
mod markdown;
mod pool_plan;
mod render;
mod scope;
mod spec_diff;
mod stall;

use crate::{
    api::{binding::NodegroupLocation, diagnostic::Reason, kind::Kind, object::Pool},
    cli::{
        aws_session::MAX_CONCURRENT_TASKS,
        dry_run::{DryRunArgs, DryRunner},
        manifest::FileArgs,
        output::{self, Format},
    },
    k8s::client::ObjectReader,
};
use anyhow::Context;
use futures::{StreamExt, TryStreamExt, stream};
use pool_plan::{Action, PoolPlan};
use scope::ScopeArgs;
use std::{collections::HashMap, process::ExitCode, sync::Arc};

const EXIT_CHANGES: u8 = 2;

#[derive(Clone, Copy, clap::ValueEnum)]
enum PlanFormat {
    Json,
    Yaml,
    Markdown,
}

#[derive(clap::Args)]
#[command(mut_arg("paths", |arg| arg.required(true)))]
pub struct Args {
    #[command(flatten)]
    files: FileArgs,
    #[command(flatten)]
    scope: ScopeArgs,
    /// Print the plan as data with one entry for each pool, or as Markdown for a pull request
    #[arg(short, long, value_enum, value_name = "FORMAT")]
    output: Option<PlanFormat>,
    /// List each unchanged pool in the text output
    #[arg(long)]
    show_unchanged: bool,
    /// Show a diff of the user data, which may contain secrets
    #[arg(long)]
    show_user_data: bool,
    #[command(flatten)]
    dry_run: DryRunArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let documents = args.scope.select_documents(args.files.read_all()?)?;
    let (_, mut runner) = args.dry_run.build_runner(&documents).await?;
    if let Some(scope) = args.scope.build_prune_scope(&documents, args.dry_run.namespace()) {
        args.dry_run.prune_pools(&mut runner.overlay, &scope).await?;
    }
    let pools = list_affected_pools(&runner).await.context("cannot list the pools that the manifests affect")?;

    // An invalid EKSConfig or RolloutSequence is an error even if no pool uses it.
    let config_edits =
        runner.overlay.edits.iter().filter(|(key, _)| matches!(key.kind, Kind::EksConfig | Kind::RolloutSequence));
    let mut errors: Vec<_> = config_edits.flat_map(|(_, edit)| &edit.errors).map(ToString::to_string).collect();
    let (plans, plan_errors) = plan_pools(&runner, &pools, args.show_user_data).await;
    errors.extend(plan_errors);

    match args.output {
        Some(PlanFormat::Json) => output::print_serialized(Format::Json, &plans)?,
        Some(PlanFormat::Yaml) => output::print_serialized(Format::Yaml, &plans)?,
        Some(PlanFormat::Markdown) => output::print(&markdown::render_markdown(&plans, &errors))?,
        None if plans.is_empty() && !errors.is_empty() => {}
        None => render::render_plans(&plans, args.show_unchanged).print()?,
    }
    errors.iter().for_each(output::print_error);
    if !errors.is_empty() || plans.iter().any(|plan| plan.action == Action::Rejected) {
        return Ok(ExitCode::FAILURE);
    }
    let has_changes = plans.iter().any(|plan| plan.action != Action::None || plan.partial);
    Ok(if has_changes { EXIT_CHANGES.into() } else { ExitCode::SUCCESS })
}

/// The pools in the manifests, and the live pools that depend on another object in the manifests.
async fn list_affected_pools(runner: &DryRunner) -> kube::Result<Vec<Arc<Pool>>> {
    let overlay = &runner.overlay;
    let mut pools = Vec::new();
    for key in overlay.edits.keys().filter(|key| key.kind == Kind::Pool) {
        pools.extend(overlay.get::<Pool>(key).await?);
    }
    for namespace in overlay.list_namespaces_with_edited_parents() {
        let live = overlay.list_live_pools(namespace).await?;
        let unedited = live.iter().filter(|pool| pool.meta.is_claimed() && !overlay.edits.contains_key(&pool.key));
        let checks = stream::iter(unedited).map(async |pool| {
            let is_affected = runner.depends_on_edits(pool).await?;
            Ok::<_, kube::Error>(is_affected.then(|| pool.clone()))
        });
        let affected: Vec<_> = checks.buffer_unordered(MAX_CONCURRENT_TASKS).try_collect().await?;
        pools.extend(affected.into_iter().flatten());
    }
    pools.extend(overlay.list_pools_affected_by_sequences().await?);
    pools.retain(|pool| !overlay.pruned_pools.contains_key(&pool.key));
    pools.sort_by(|left, right| left.key.cmp(&right.key));
    pools.dedup_by(|left, right| left.key == right.key);
    Ok(pools)
}

/// Returns the plans, and an error message for each pool that could not be planned.
async fn plan_pools(runner: &DryRunner, pools: &[Arc<Pool>], show_user_data: bool) -> (Vec<PoolPlan>, Vec<String>) {
    let dry_runs = stream::iter(pools).map(async |pool| runner.plan_pool(pool).await?.ensure_complete());
    let results: Vec<anyhow::Result<_>> = dry_runs.buffered(MAX_CONCURRENT_TASKS).collect().await;
    let (mut plans, mut errors) = (Vec::new(), Vec::new());
    let (mut creators_by_nodegroup, mut adopters_by_nodegroup) = (HashMap::new(), HashMap::new());
    for (pool, result) in pools.iter().zip(results) {
        let dry_run = match result {
            Ok(dry_run) => dry_run,
            Err(error) => {
                errors.push(format!("cannot plan {}: {}", pool.key, output::format_error_chain(&error)));
                continue;
            }
        };
        let live_pool =
            runner.overlay.edits.get(&pool.key).map_or(Some(pool.as_ref()), |edit| edit.live_pool.as_deref());
        let mut plan = PoolPlan::from_dry_run(pool, live_pool, &dry_run);
        if show_user_data && plan.action != Action::None {
            plan.user_data_diff = pool_plan::diff_user_data(&dry_run);
        }
        if let Some(location) = &dry_run.location {
            if pool.spec.adopt == Some(true) && pool.binding().is_none() {
                adopters_by_nodegroup.insert(build_nodegroup_key(location), &pool.key);
            }
            // The planner cannot detect two new pools with one node group name, because the node group does not exist yet.
            if plan.action == Action::Create
                && let Some(other_pool) = creators_by_nodegroup.insert(build_nodegroup_key(location), &pool.key)
            {
                plan.reject(Reason::NodegroupNotOwned.with_message(format!(
                    "pool {other_pool} also creates node group {}: choose another spec.eksNodegroupName",
                    location.nodegroup
                )));
            }
        }
        plans.push(plan);
    }
    for pruned in runner.overlay.pruned_pools.values() {
        let nodegroup = pruned.pool.binding().map(|binding| build_nodegroup_key(&binding.location));
        let adopter = nodegroup.and_then(|nodegroup| adopters_by_nodegroup.get(&nodegroup).copied());
        plans.push(deletion::plan_deletion(pruned, adopter));
    }
    (plans, errors)
}

fn build_nodegroup_key(location: &NodegroupLocation) -> [String; 3] {
    [&location.region, &location.cluster, &location.nodegroup].map(String::clone)
}
