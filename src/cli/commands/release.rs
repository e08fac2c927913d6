//! `ekspool release`. It needs no operator and calls no AWS API, so it cannot delete a node group.

use crate::{
    api::{kind::Kind, names, object::Pool},
    cli::{
        connection::{AllNamespacesArgs, KubeSession, NamespaceArgs},
        installation::list_installations,
        output::{self, LineBuffer},
    },
    k8s::client::{ApiClient, build_patch_params},
    webhook::Phase,
};
use anyhow::{Context as _, bail, ensure};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, DynamicObject, Patch, Preconditions},
};
use serde_json::json;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    /// Names of the pools
    #[arg(value_name = "NAME", required_unless_present = "all", conflicts_with_all = ["all", "all_namespaces"])]
    names: Vec<String>,
    /// Release every pool that ekspool manages and that is being deleted
    #[arg(long)]
    all: bool,
    /// Also delete and release the pools that are not being deleted
    #[arg(long)]
    delete: bool,
    /// Only list the pools that would be released
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    scope: AllNamespacesArgs,
    #[command(flatten)]
    namespace_args: NamespaceArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let session = args.namespace_args.connect().await?;
    let pools = select_pools(&args, &session).await?;
    if pools.is_empty() {
        let cause = if args.delete { "ekspool manages none" } else { "none that ekspool manages is being deleted" };
        output::print_to_stderr(format_args!("no pool to release: {cause}"));
        return Ok(ExitCode::SUCCESS);
    }
    ensure_no_operator_runs(&session.client, &pools).await?;
    let mut exit_code = ExitCode::SUCCESS;
    for pool in &pools {
        if !args.dry_run
            && let Err(error) = release_pool(&session.client, pool).await
        {
            output::print_error(format_args!(
                "cannot release pool {}: {}",
                pool.key,
                output::format_error_chain(&error)
            ));
            exit_code = ExitCode::FAILURE;
            continue;
        }
        describe_release(pool, if args.dry_run { "would be released" } else { "released" }).print()?;
    }
    Ok(exit_code)
}

/// Never selects a pool that CAPA manages, although it has the same finalizer.
async fn select_pools(args: &Args, session: &KubeSession) -> anyhow::Result<Vec<Pool>> {
    if args.all {
        let mut pools = session.list_pools(args.scope).await?;
        let is_blocked = |pool: &Pool| pool.meta.is_deleting() && pool.meta.has_finalizer();
        pools.retain(|pool| pool.meta.is_claimed() && (args.delete || is_blocked(pool)));
        return Ok(pools);
    }
    let mut pools = Vec::new();
    for name in &args.names {
        let pool = session.get_managed_pool(name).await?;
        ensure!(
            args.delete || pool.meta.is_deleting(),
            "pool {} is not being deleted: add --delete to delete it and keep its node group",
            pool.key
        );
        pools.push(Pool::clone(&pool));
    }
    Ok(pools)
}

/// A running operator may be draining or deleting the node group, and releases a pool more cleanly itself.
///
/// An installation runs if the API server can call its webhook, which fails closed.
async fn ensure_no_operator_runs(client: &ApiClient, pools: &[Pool]) -> anyhow::Result<()> {
    let installations = list_installations(client, Phase::Validating).await;
    for installation in installations.context("cannot list the webhook configurations")? {
        let Some(pool) = pools.iter().find(|pool| installation.shard.selects_object(&pool.meta)) else { continue };
        let probe = Patch::Merge(json!({"metadata": {"annotations": {"ekspool.dev/probe": ""}}}));
        match get_pool_api(client, pool).patch(&pool.key.name, &build_patch_params().dry_run(), &probe).await {
            Err(error) if is_webhook_unavailable(&error) => {}
            Err(error) => return Err(error).with_context(|| format!("a dry run failed for pool {}", pool.key)),
            Ok(_) => bail!(
                "installation {} is running and manages pool {}: to keep the node group, set spec.deletionPolicy to \
                 Retain and delete the pool",
                installation.name,
                pool.key
            ),
        }
    }
    Ok(())
}

/// Removes the finalizer before any deletion. An operator that starts meanwhile then has nothing to act on.
async fn release_pool(client: &ApiClient, pool: &Pool) -> anyhow::Result<()> {
    let (api, name) = (get_pool_api(client, pool), &pool.key.name);
    let finalizers: Vec<_> = pool.meta.finalizers.iter().filter(|finalizer| *finalizer != names::FINALIZER).collect();
    let mut resource_version = Some(pool.meta.resource_version.clone());
    if pool.meta.has_finalizer() {
        let patch = Patch::Merge(json!({"metadata": {"resourceVersion": resource_version, "finalizers": finalizers}}));
        resource_version = match api.patch(name, &build_patch_params(), &patch).await {
            Ok(patched) => patched.resource_version(),
            Err(error) if is_webhook_unavailable(&error) => {
                return Err(error).context(
                    "an unavailable webhook blocks the update: if it is ekspool's, run `kubectl delete \
                     mutatingwebhookconfigurations,validatingwebhookconfigurations -l app.kubernetes.io/instance=NAME`",
                );
            }
            Err(error) => return Err(error.into()),
        };
    }
    if !pool.meta.is_deleting() {
        // The deletion fails if an operator has added the finalizer again, because it would then delete the node group.
        let preconditions = Preconditions { resource_version, uid: Some(pool.meta.uid.clone()) };
        api.delete(name, &DeleteParams::default().preconditions(preconditions)).await?;
    }
    Ok(())
}

fn describe_release(pool: &Pool, outcome: &str) -> LineBuffer {
    let mut lines = LineBuffer::default();
    let Some(binding) = pool.binding() else {
        lines.push_line(format_args!(
            "{}: {outcome}; node group {}, if it exists, is kept",
            pool.key,
            pool.nodegroup_name()
        ));
        return lines;
    };
    let (name, location) = (binding.active_name(), &binding.location);
    lines.push_line(format_args!(
        "{}: {outcome}; node group {name} of cluster {} in {} is kept",
        pool.key, location.cluster, location.region
    ));
    if binding.deletion_requested {
        lines.push_line("  Its deletion was already requested, and EKS cannot cancel it.");
    }
    if binding.replacement.is_some() {
        lines.push_line(format_args!(
            "  A replacement was in progress: node group {} is also kept.",
            binding.standby_name()
        ));
    }
    if binding.replacement.is_some() || binding.deletion_drain.is_some() {
        lines.push_line(format_args!("  Nodes that have the annotation {} stay cordoned.", names::CORDONED_BY));
    }
    lines
}

fn get_pool_api(client: &ApiClient, pool: &Pool) -> Api<DynamicObject> {
    client.api(Kind::Pool, Kind::Pool.versions()[0], &pool.key.namespace)
}

fn is_webhook_unavailable(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.message.contains("failed calling webhook"))
}
