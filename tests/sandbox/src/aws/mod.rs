//! A stateful simulator of the AWS APIs around EKS managed node groups, served on loopback in the real wire protocols.
//!
//! Ids such as LT-7 name the rules in `RULES.md`. An HTTP request goes through `server`, `wire`, `gateway` and `state`
//! to a service module. Every service reads and writes JSON in boto3's format.

mod action;
mod amis;
mod attachment;
mod autoscaling;
mod ec2;
mod eks;
mod error;
mod faults;
mod fields;
mod filters;
mod gateway;
mod iam;
mod ids;
mod instance_profiles;
mod paging;
mod policy;
mod region;
mod scope;
mod server;
mod ssm;
mod state;
mod sts;
mod table;
mod tags;
mod tokens;
mod wire;

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    net::{Ipv4Addr, SocketAddr},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use anyhow::Context as _;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{net::TcpListener, sync::watch};

use gateway::Gateway;
pub(crate) use {
    amis::ARM64,
    attachment::{ClusterAttachment, DrainKind, DrainRequest, InstanceSnapshot, NodegroupSnapshot},
    ec2::instance_types::InstanceType,
    eks::{lifecycle::POD_EVICTION_FAILURE, nodegroup::NODE_CREATION_FAILURE},
};
pub use {
    ec2::network::{Network, Subnet},
    error::SimError,
    faults::Fault,
    gateway::Call,
    region::MutationCounts,
    scope::Scope,
};

/// [`SimConfig::policy`] applies to the access keys with this prefix.
pub const OPERATOR_KEY: &str = "AKIAOPERATOR";
/// An [`OPERATOR_KEY`] of an EKS Pod Identity session, which has transitive session tags.
pub const POD_IDENTITY_KEY: &str = "AKIAOPERATORPODIDENT";
/// Reads with an access key that has this prefix bypass faults, outages, rate limits and the call log.
pub const OBSERVER_KEY: &str = "AKIASPECTATOR";
/// An access key of the IAM user `sandbox`, to whom every key belongs that does not start with [`OPERATOR_KEY`].
pub const ADMIN_KEY: &str = "AKIASANDBOXSHELLUSER";
/// The secret of every access key. Only the signatures of EKS bearer tokens are verified.
pub const SECRET_KEY: &str = "sandbox";
/// The account of every access key that was not added to another.
pub const ACCOUNT: &str = "123456789012";
pub const REGION: &str = "us-east-1";
/// A launch template with versions 1 to 4, present in every account and region.
pub const DEMO_TEMPLATE: &str = "lt-0abcd1234efgh5678";
/// The name of CAPA's default node role, present in every account.
pub const NODE_ROLE: &str = "eks-nodegroup.cluster-api-provider-aws.sigs.k8s.io";

#[derive(Clone, Debug)]
pub struct SimConfig {
    pub address: Ipv4Addr,
    /// Zero selects a free port.
    pub port: u16,
    pub create_duration: Duration,
    pub version_update_duration: Duration,
    pub config_update_duration: Duration,
    pub delete_duration: Duration,
    /// Replaces `create_duration` and `version_update_duration`: each node group draws its own from this range.
    pub duration_range: Option<Range<Duration>>,
    /// The mean round-trip time of a call. Each direction varies by up to 25%.
    pub latency: Duration,
    /// How long a mutation stays invisible to reads, which are eventually consistent (ST-4, EC-8).
    pub stale_read_lag: Duration,
    /// An IAM policy document. Actions outside it are denied to [`OPERATOR_KEY`] and to sessions assumed from it.
    pub policy: Option<Value>,
    /// Calls per second for each account, region and service, above which calls are throttled.
    pub rate_limit: Option<f64>,
    /// A full token bucket of `rate_limit` has the calls of this duration.
    pub rate_limit_burst: Duration,
    /// Whether lists whose order AWS does not specify are shuffled in each response.
    pub shuffle_lists: bool,
    /// Determines the generated ids and the order of shuffled lists.
    pub seed: u64,
}

impl Default for SimConfig {
    fn default() -> Self {
        Self {
            address: Ipv4Addr::LOCALHOST,
            port: 0,
            create_duration: Duration::from_secs(2),
            version_update_duration: Duration::from_secs(2),
            config_update_duration: Duration::from_millis(300),
            delete_duration: Duration::from_secs(2),
            duration_range: None,
            latency: Duration::ZERO,
            stale_read_lag: Duration::ZERO,
            policy: None,
            rate_limit: None,
            rate_limit_burst: Duration::from_secs(1),
            shuffle_lists: true,
            seed: 0,
        }
    }
}

impl SimConfig {
    /// The duration that `nodegroup` draws from `duration_range`, which depends only on its name and `seed`.
    pub fn draw_duration(&self, nodegroup: &str) -> Option<Duration> {
        let Range { start, end } = self.duration_range.clone()?;
        let mut hasher = DefaultHasher::new();
        (self.seed, nodegroup).hash(&mut hasher);
        Some(start + end.saturating_sub(start).mul_f64(fastrand::Rng::with_seed(hasher.finish()).f64()))
    }
}

/// A running simulator. Dropping the last clone stops its server.
#[derive(Clone)]
pub struct Simulator {
    gateway: Arc<Mutex<Gateway>>,
    address: SocketAddr,
    _running: watch::Sender<()>,
}

impl Simulator {
    pub async fn start(config: SimConfig) -> anyhow::Result<Self> {
        let listener = TcpListener::bind((config.address, config.port))
            .await
            .with_context(|| format!("cannot serve the AWS simulator on {}:{}", config.address, config.port))?;
        let address = listener.local_addr()?;
        let gateway = Arc::new(Mutex::new(Gateway::new(config)));
        let (running, stopped) = watch::channel(());
        tokio::spawn(server::serve(listener, gateway.clone(), stopped));
        Ok(Self { gateway, address, _running: running })
    }

    /// The value for `AWS_ENDPOINT_URL`.
    pub fn endpoint(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Every wire call so far, oldest first.
    pub fn list_calls(&self) -> Vec<Call> {
        self.list_calls_since(0)
    }

    pub fn list_calls_since(&self, index: usize) -> Vec<Call> {
        self.gateway.lock().calls.get(index..).unwrap_or_default().to_vec()
    }

    pub fn call_count(&self) -> usize {
        self.gateway.lock().calls.len()
    }

    pub fn add_fault(&self, fault: Fault) {
        self.gateway.lock().faults.add(fault);
    }

    pub fn clear_faults(&self) {
        self.gateway.lock().faults = Default::default();
    }

    /// Applies the `nth` mutating call from now (1-based) and never responds to it. Resolves once it is applied.
    pub fn block_after_mutation(&self, nth: usize) -> impl Future<Output = ()> + use<> {
        let reached = self.gateway.lock().add_breakpoint(nth);
        async move {
            if reached.await.is_err() {
                std::future::pending().await
            }
        }
    }

    /// While `enabled` is true, the connection of every call is closed without a response.
    pub fn set_outage(&self, enabled: bool) {
        self.gateway.lock().outage = enabled;
    }

    /// The change applies to later calls and operations.
    pub fn update_config(&self, change: impl FnOnce(&mut SimConfig)) {
        change(&mut self.gateway.lock().state.config);
    }

    pub fn set_stale_read_lag(&self, lag: Duration) {
        self.gateway.lock().state.config.stale_read_lag = lag;
    }

    pub fn add_access_key(&self, key: &str, account: &str) {
        self.gateway.lock().state.keys.add(key, account);
    }

    pub fn revoke_access_key(&self, key: &str) {
        self.gateway.lock().state.keys.revoke(key);
    }

    pub fn get_scope(&self, account: &str, region: &str) -> Scope {
        Scope::new(self.gateway.clone(), account, region)
    }

    /// The scope of [`ACCOUNT`] and [`REGION`].
    pub fn get_default_scope(&self) -> Scope {
        self.get_scope(ACCOUNT, REGION)
    }
}
