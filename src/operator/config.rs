//! The flags of `ekspool run`, and the settings of each layer that they translate to.

use super::{intervals::Intervals, logging::LogFormat};
use crate::{
    admission::mutate::ClaimScope,
    controller::{self, ClaimMode},
    k8s::{capa_exemption::ExemptionSettings, overlap::ShardOverlap, shard::Shard},
    plan::PlanPolicy,
    resolve::{AccessSettings, StandaloneAccess},
    runtime::LeaseSettings,
    util::{json::compute_digest, object_name::parse_namespace},
    validation,
    webhook::WebhookSettings,
};
use axum::http::Uri;
use std::{collections::BTreeMap, net::SocketAddr, path::PathBuf};

pub const DEFAULT_AWS_RATE: u32 = 20;

#[derive(Debug, clap::Args)]
pub struct OperatorConfig {
    /// Name of this installation, its Lease and its webhook configurations; its Service is NAME-webhook
    #[arg(long, default_value = "ekspool")]
    name: String,
    /// Namespace that the operator runs in [default: the namespace of the kubeconfig context]
    #[arg(long, env = "POD_NAMESPACE", value_name = "NAME")]
    pub(super) operator_namespace: Option<String>,
    /// Which pools ekspool manages
    #[arg(long, value_enum, default_value_t = ClaimMode::Labelled)]
    claim: ClaimMode,
    /// Exempt the pools that ekspool manages from CAPA's webhooks, which reject most edits that need a replacement
    #[arg(long)]
    exempt_managed_pools: bool,
    /// Watch only this namespace
    #[arg(long, value_name = "NAME", value_parser = parse_namespace)]
    namespace: Option<String>,
    /// Reconcile only objects whose cluster.x-k8s.io/watch-filter label has this value
    #[arg(long, value_name = "VALUE", value_parser = parse_label_value)]
    watch_filter: Option<String>,
    /// Allow standalone pools in this namespace, with the operator's credentials or by assuming ROLE_ARN; repeatable [default: the operator's namespace]
    #[arg(long, value_name = "NAME[=ROLE_ARN]", value_parser = parse_standalone_namespace)]
    standalone_namespace: Vec<(String, Option<String>)>,
    /// Namespace of the Secrets that AWSClusterStaticIdentity objects reference
    #[arg(long, default_value = "capa-system", value_name = "NAME", value_parser = parse_namespace)]
    identity_namespace: String,
    #[command(flatten)]
    roles: RoleFlags,
    /// Maximum number of concurrent rollouts in one EKS cluster
    #[arg(long, default_value_t = 5, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    max_rolls_per_cluster: u16,
    /// Maximum AWS requests per second, for each account, region and service
    #[arg(long, default_value_t = DEFAULT_AWS_RATE, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) aws_rate: u32,
    /// Listen address of the webhook server
    #[arg(long, default_value = "0.0.0.0:9443", value_name = "ADDRESS")]
    webhook_addr: SocketAddr,
    /// Register the webhooks at this https:// URL instead of the Service
    #[arg(long, value_name = "URL", value_parser = parse_https_url)]
    webhook_url: Option<Uri>,
    /// Directory with tls.crt, tls.key and ca.crt [default: a self-signed certificate in Secret NAME-webhook-tls]
    #[arg(long, value_name = "DIRECTORY")]
    webhook_cert_dir: Option<PathBuf>,
    /// Listen address of /healthz, /readyz and /metrics
    #[arg(long, default_value = "0.0.0.0:8080", value_name = "ADDRESS")]
    pub(super) health_addr: SocketAddr,
    /// Omit the metrics that have a series for each pool
    #[arg(long)]
    pub(super) no_pool_metrics: bool,
    /// Log format; RUST_LOG sets the log level
    #[arg(long, value_enum, default_value_t = LogFormat::Json)]
    pub log_format: LogFormat,
    #[command(flatten)]
    pub(super) intervals: Intervals,
}

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct RoleFlags {
    /// The operator creates and owns node roles that do not exist
    #[arg(long)]
    pub create_roles: bool,
    /// The operator attaches spec.roleAdditionalPolicies to the roles that it owns
    #[arg(long, requires = "create_roles")]
    pub allow_additional_policies: bool,
}

/// The values that start-up reads from the process's environment and from the management cluster.
pub(super) struct Environment {
    pub operator_namespace: String,
    /// Distinguishes this replica from the others, and survives a container restart.
    pub instance: String,
    pub management_cluster_uid: String,
    pub default_region: Option<String>,
}

impl OperatorConfig {
    pub(super) fn to_shard(&self) -> Shard {
        Shard { namespace: self.namespace.clone(), watch_filter: self.watch_filter.clone() }
    }

    pub(super) fn to_shard_overlap(&self) -> ShardOverlap {
        // A leader that has lost its connection to the API server stops within the duration of its Lease.
        ShardOverlap::new(self.name.clone(), self.to_shard(), self.intervals.lease_duration.unsigned_abs())
    }

    pub(super) fn to_lease_settings(&self, environment: &Environment) -> anyhow::Result<LeaseSettings> {
        let is_sharded = !self.to_shard().is_unrestricted();
        let shard_digest = compute_digest(&(&self.namespace, &self.watch_filter));
        Ok(LeaseSettings {
            namespace: environment.operator_namespace.clone(),
            // Independent of the shard, so that the replicas have one leader while an upgrade changes it.
            name: self.name.clone(),
            legacy_name: is_sharded.then(|| format!("{}-{shard_digest}", self.name)),
            identity: environment.instance.clone(),
            timings: self.intervals.to_lease_timings()?,
        })
    }

    pub(super) fn to_controller_config(&self, environment: &Environment) -> controller::Config {
        let intervals = &self.intervals;
        controller::Config {
            claim: self.claim,
            capa_exemption: ExemptionSettings {
                installation: self.name.clone(),
                is_enabled: self.exempt_managed_pools,
            },
            resync: intervals.resync.unsigned_abs(),
            instance_poll_interval: intervals.instance_poll.unsigned_abs(),
            owner_notify_interval: intervals.owner_notify_interval.unsigned_abs(),
            cache_eviction_interval: intervals.cache_eviction_interval.unsigned_abs(),
            policy: PlanPolicy {
                settle: intervals.settle,
                retry_backoff: intervals.retry_backoff,
                consistency_window: intervals.consistency_window,
                takeover_wait: intervals.takeover_wait,
                drain_connect_timeout: intervals.drain_connect_timeout,
                intervals: intervals.to_requeue_intervals(),
                max_rollouts_per_cluster: self.max_rolls_per_cluster.into(),
                create_roles: self.roles.create_roles,
                allow_additional_policies: self.roles.allow_additional_policies,
            },
            access: AccessSettings {
                standalone: StandaloneAccess::Only(self.get_standalone_roles(environment)),
                default_region: environment.default_region.clone(),
                identity_namespace: self.identity_namespace.clone(),
                management_cluster: Some(environment.management_cluster_uid.clone()),
            },
        }
    }

    pub(super) fn to_webhook_settings(&self, environment: &Environment) -> WebhookSettings {
        WebhookSettings {
            name: self.name.clone(),
            operator_namespace: environment.operator_namespace.clone(),
            shard: self.to_shard(),
            claim_scope: match self.claim {
                ClaimMode::Labelled => ClaimScope::OnRequest,
                ClaimMode::All => ClaimScope::Everything,
            },
            exempts_managed_pools: self.exempt_managed_pools,
            standalone_namespaces: self.get_standalone_roles(environment).into_keys().collect(),
            address: self.webhook_addr,
            url: self.webhook_url.clone(),
            certificate_directory: self.webhook_cert_dir.clone(),
            refresh_interval: self.intervals.webhook_refresh_interval.unsigned_abs(),
            refresh_timeout: self.intervals.webhook_refresh_timeout.unsigned_abs(),
            read_timeout: self.intervals.webhook_read_timeout.unsigned_abs(),
        }
    }

    /// Maps each namespace that may contain standalone pools to the role to assume for it, if any.
    fn get_standalone_roles(&self, environment: &Environment) -> BTreeMap<String, Option<String>> {
        if self.standalone_namespace.is_empty() {
            BTreeMap::from([(environment.operator_namespace.clone(), None)])
        } else {
            self.standalone_namespace.iter().cloned().collect()
        }
    }
}

fn parse_standalone_namespace(text: &str) -> Result<(String, Option<String>), String> {
    match text.split_once('=') {
        None => Ok((parse_namespace(text)?, None)),
        Some((name, arn)) if arn.starts_with("arn:") && arn.contains(":role/") => {
            Ok((parse_namespace(name)?, Some(arn.to_owned())))
        }
        Some((_, value)) => Err(format!("{value:?} is not the ARN of an IAM role")),
    }
}

fn parse_label_value(text: &str) -> Result<String, String> {
    let syntax = "must be at most 63 letters, digits, hyphens, underscores and dots";
    if validation::is_name(text) { Ok(text.to_owned()) } else { Err(syntax.into()) }
}

fn parse_https_url(text: &str) -> Result<Uri, String> {
    match text.parse::<Uri>() {
        Ok(url) if url.scheme_str() == Some("https") => Ok(url),
        Ok(_) => Err("the URL must start with https://".into()),
        Err(error) => Err(error.to_string()),
    }
}
