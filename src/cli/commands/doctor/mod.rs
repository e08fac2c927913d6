//! `ekspool doctor`.

mod capa_versions;
mod capa_webhooks;
mod retained;
mod shards;
mod workload;

use crate::{
    api::{crd, diagnostic::Reason, kind::Kind, names, object::Pool, status::ConditionType},
    cli::{
        aws_session::{AwsArgs, MAX_CONCURRENT_TASKS, fetch_observed, parse_region},
        connection::{AllNamespacesArgs, KubeSession, NamespaceArgs, is_forbidden},
        dry_run::{DryRunner, Overlay},
        installation::{OperatorSettings, list_installations, read_crd},
        output::{self, Color, Format, LineBuffer},
    },
    k8s::client::ApiClient,
    operator::config::RoleFlags,
    util::text::{format_count, join_items},
    webhook::Phase,
};
use anyhow::Context;
use futures::{StreamExt, stream};
use k8s_openapi::api::apps::v1::Deployment;
use kube::{
    ResourceExt,
    api::{Api, ListParams, PostParams},
};
use serde::Serialize;
use serde_json::json;
use std::{collections::BTreeMap, process::ExitCode};

/// The oldest CAPA release, as major and minor version, whose CRDs and pause behavior ekspool supports.
const MIN_CAPA_VERSION: (u32, u32) = (2, 9);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    scope: AllNamespacesArgs,
    /// Print the results in a machine-readable format
    #[arg(short, long, value_enum, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    roles: RoleFlags,
    #[command(flatten)]
    aws: AwsArgs,
    #[command(flatten)]
    namespace_args: NamespaceArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
enum CheckStatus {
    Ok,
    /// The check could not run, usually because the caller lacks a permission.
    Unknown,
    /// A past problem, which does not affect the exit code.
    Warning,
    Failed,
}

type CheckResult = anyhow::Result<(CheckStatus, String)>;

#[derive(Serialize)]
struct CheckReport {
    #[serde(rename = "check")]
    name: String,
    #[serde(rename = "result")]
    status: CheckStatus,
    message: String,
    /// Shell commands that fix or prevent the problem.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    commands: Vec<String>,
}

impl CheckReport {
    fn new(name: impl Into<String>, result: CheckResult) -> Self {
        let (status, message) = result.unwrap_or_else(|error| {
            let lacks_permission = error.downcast_ref().is_some_and(is_forbidden);
            let status = if lacks_permission { CheckStatus::Unknown } else { CheckStatus::Failed };
            (status, output::format_error_chain(&error))
        });
        Self { name: name.into(), status, message, commands: Vec::new() }
    }
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let session = args.namespace_args.connect().await?;
    let client = &session.client;
    let version = client.0.apiserver_version().await.context("cannot reach the Kubernetes API server")?;
    let mut reports = vec![CheckReport::new("Kubernetes", Ok((CheckStatus::Ok, version.git_version)))];
    for kind in crd::KINDS {
        reports.push(CheckReport::new(format!("CRD {kind}"), check_crd(client, kind).await));
    }
    for phase in [Phase::Mutating, Phase::Validating] {
        reports.push(CheckReport::new(format!("{phase} webhook"), check_webhook_registration(client, phase).await));
    }
    reports.push(CheckReport::new("Admission", check_admission(&session).await));
    reports.push(CheckReport::new("Shards", shards::check_overlap(client).await));
    reports.push(CheckReport::new("CAPA", check_capa_version(client).await));
    reports.push(CheckReport::new("CAPA's API", capa_versions::check_api_versions(client).await));

    let mut pools = session.list_pools(args.scope).await.unwrap_or_else(|error| {
        reports.push(CheckReport::new("Pools", Err(error)));
        Vec::new()
    });
    pools.retain(|pool| pool.meta.is_claimed());
    reports.extend(capa_webhooks::check_webhooks(client, &pools).await);
    let aws = args.aws.open_session().await;
    let runner = DryRunner::new(Overlay::empty(client.clone()), OperatorSettings::default(), aws, args.roles).await?;
    reports.push(CheckReport::new("Your AWS credentials", check_caller_credentials(&runner, &pools).await));
    reports.push(CheckReport::new("Your AWS reads", check_caller_reads(&runner, &pools).await));
    reports.push(CheckReport::new("The operator's AWS calls", check_operator_denials(&pools)));
    reports.extend(workload::check_clusters(&runner, &pools).await);
    reports.push(workload::check_skipped_drains(&session, args.scope).await);
    reports.push(retained::check_retained_nodegroups(&session, &runner.aws, args.scope, &pools).await);

    match args.output {
        Some(format) => output::print_serialized(format, &reports)?,
        None => render_reports(&reports).print()?,
    }
    let has_failure = reports.iter().any(|report| report.status == CheckStatus::Failed);
    Ok(if has_failure { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn render_reports(reports: &[CheckReport]) -> LineBuffer {
    let mut lines = LineBuffer::default();
    for CheckReport { name, status, message, commands } in reports {
        let color = match status {
            CheckStatus::Ok => Color::Default,
            CheckStatus::Unknown | CheckStatus::Warning => Color::Yellow,
            CheckStatus::Failed => Color::Red,
        };
        lines.push_colored_line(color, format_args!("{status:<8}{name}: {message}"));
        for command in commands {
            lines.push_line(format_args!("{:<10}{command}", ""));
        }
    }
    lines
}

async fn check_crd(client: &ApiClient, kind: Kind) -> CheckResult {
    let (status, message) = match read_crd(client, kind).await? {
        None => (CheckStatus::Failed, "not installed: run `ekspool crds install`"),
        Some(installed) if !crd::is_intact(kind, &installed) => {
            (CheckStatus::Failed, "ekspool's extension fields are missing: run `ekspool crds install`")
        }
        Some(installed) if crd::is_own(&installed) => (CheckStatus::Ok, "installed by ekspool"),
        Some(_) => (CheckStatus::Ok, "installed by CAPA, with ekspool's extension fields"),
    };
    Ok((status, message.into()))
}

async fn check_webhook_registration(client: &ApiClient, phase: Phase) -> CheckResult {
    if list_installations(client, phase).await?.is_empty() {
        let message = "not registered: the operator registers it at startup, so check the operator's log";
        return Ok((CheckStatus::Failed, message.into()));
    }
    Ok((CheckStatus::Ok, "registered".into()))
}

/// A dry-run create proves that the API server reaches the webhook and trusts its certificate.
async fn check_admission(session: &KubeSession) -> CheckResult {
    let (resource, namespace) = (Kind::Pool.resource(), &session.namespace);
    let installations = list_installations(&session.client, Phase::Mutating).await.unwrap_or_default();
    let installation = installations.into_iter().find(|installation| installation.shard.includes_namespace(namespace));
    let probe = serde_json::from_value(json!({
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "metadata": {"generateName": "ekspool-doctor-", "labels": installation.unwrap_or_default().shard.get_required_labels()},
        "spec": {"eksClusterName": "doctor"},
    }))?;
    let api = session.client.api(Kind::Pool, &resource.version, namespace);
    let admitted = api.create(&PostParams { dry_run: true, field_manager: None }, &probe).await?;
    if admitted.labels().contains_key(names::MANAGED_LABEL) {
        return Ok((CheckStatus::Ok, "the webhook answered a dry run".into()));
    }
    let message = format!(
        "the webhook was not called for a dry run in namespace {namespace}: check that the operator serves that namespace"
    );
    Ok((CheckStatus::Failed, message))
}

async fn check_capa_version(client: &ApiClient) -> CheckResult {
    let selector = ListParams::default().labels("cluster.x-k8s.io/provider=infrastructure-aws");
    let deployments = Api::<Deployment>::all(client.0.clone()).list(&selector).await?;
    let pod_specs = deployments.into_iter().filter_map(|deployment| deployment.spec?.template.spec);
    let mut managers = pod_specs.flat_map(|pod| pod.containers).filter(|container| container.name == "manager");
    let Some(image) = managers.find_map(|container| container.image) else {
        return Ok((CheckStatus::Ok, "not installed; standalone pools do not need it".into()));
    };
    let required = format!("v{}.{} or later", MIN_CAPA_VERSION.0, MIN_CAPA_VERSION.1);
    Ok(match parse_image_version(&image) {
        None => (CheckStatus::Unknown, format!("image {image} has no version tag; {required} is required")),
        Some(version) if version < MIN_CAPA_VERSION => (CheckStatus::Failed, format!("{image}: upgrade to {required}")),
        Some(_) => (CheckStatus::Ok, image),
    })
}

/// The major and minor version in a reference such as `registry/name:v2.9.1@sha256:…`.
fn parse_image_version(image: &str) -> Option<(u32, u32)> {
    let without_digest = image.split('@').next()?;
    let (_, tag) = without_digest.rsplit_once(':')?;
    let mut components = tag.trim_start_matches('v').split('.');
    Some((components.next()?.parse().ok()?, components.next()?.parse().ok()?))
}

async fn check_caller_credentials(runner: &DryRunner, pools: &[Pool]) -> CheckResult {
    let find_pool_region = || pools.iter().find_map(|pool| parse_region(&pool.binding()?.location.region).ok());
    let Some(region) = runner.aws.default_region.clone().or_else(find_pool_region) else {
        return Ok((CheckStatus::Unknown, "no AWS region is configured: set --region".into()));
    };
    let client = runner.aws.get_client(&region).await;
    let caller = fetch_observed(&client, |observed| observed.caller(())).await?;
    Ok((CheckStatus::Ok, caller.arn))
}

/// Runs the planner's AWS reads for each pool. With `--role-arn`, this tests the operator's own IAM policy.
async fn check_caller_reads(runner: &DryRunner, pools: &[Pool]) -> CheckResult {
    let dry_runs = stream::iter(pools).map(async |pool| (pool, runner.plan_pool(pool).await));
    let results: Vec<_> = dry_runs.buffered(MAX_CONCURRENT_TASKS).collect().await;
    // One example for each cause is enough, because a missing permission fails for every pool.
    let mut failures_by_cause = BTreeMap::new();
    for (pool, result) in results {
        let mut record_failure = |cause: String, message: String| {
            failures_by_cause.entry(cause).or_insert_with(|| format!("{}: {message}", pool.key));
        };
        let dry_run = match result {
            Ok(dry_run) => dry_run,
            Err(error) => {
                record_failure("Kubernetes".into(), output::format_error_chain(&error.into()));
                continue;
            }
        };
        for error in &dry_run.failed_reads {
            record_failure(error.action.clone(), error.to_string());
        }
        if let Some(mismatch) = dry_run.find_diagnostic(Reason::BindingMismatch) {
            record_failure(mismatch.reason.to_string(), mismatch.to_string());
        }
    }
    if failures_by_cause.is_empty() {
        return Ok((CheckStatus::Ok, format!("allowed for {}", format_count(pools.len(), "pool"))));
    }
    Ok((CheckStatus::Failed, join_items(failures_by_cause.values(), "; ")))
}

fn check_operator_denials(pools: &[Pool]) -> CheckResult {
    let describe_denial = |pool: &Pool| {
        let stalled = pool.status.find_true_condition(ConditionType::Stalled)?;
        let is_denial = matches!(stalled.parse_reason()?, Reason::AccessDenied | Reason::IdentityRefused);
        is_denial.then(|| format!("{}: {}", pool.key, stalled.message.as_deref().unwrap_or_default()))
    };
    let denials: Vec<_> = pools.iter().filter_map(describe_denial).collect();
    Ok(match denials.first() {
        None => (CheckStatus::Ok, "no pool reports a denied request".into()),
        Some(example) => {
            (CheckStatus::Failed, format!("denied for {}, for example {example}", format_count(denials.len(), "pool")))
        }
    })
}
