//! One controller under test, with a dedicated control plane, AWS simulator and fleet of pools.

use std::collections::HashSet;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use evaluation::{
    ClusterFixture, ObjectClient, build_managed_template_spec, build_zero_delay_config, get_nodegroup_name,
    get_recommended_ami, wait_until,
};
use futures::{StreamExt, TryStreamExt, stream};
use sandbox::aws::{SimConfig, Simulator};
use sandbox::{ControlPlane, MACHINE_POOL, merge_json};
use serde_json::json;

use crate::controller::{ControllerProcess, ControllerUnderTest, TimingProfile};
use crate::pool_watcher::PoolWatcher;

pub const NAMESPACE: &str = "default";
pub const POOLS_PER_CLUSTER: usize = 25;
const AWS_LATENCY: Duration = Duration::from_millis(80);
/// Calls per second. With `AWS_BURST`, this is EC2's documented bucket for reads (ER-5), applied to every service.
const AWS_RATE_LIMIT: f64 = 20.0;
const AWS_BURST: Duration = Duration::from_secs(5);
/// Long enough to create the largest fleet on a slow machine.
const SETUP_TIMEOUT: Duration = Duration::from_secs(1800);

pub fn format_pool_name(index: usize) -> String {
    format!("pool-{index}")
}

pub fn format_cluster_name(pool_index: usize) -> String {
    format!("cluster-{}", pool_index / POOLS_PER_CLUSTER)
}

/// The launch template modes that both controllers support. Each is used by a third of the fleet.
#[derive(PartialEq)]
pub enum TemplateMode {
    NoTemplate,
    PinnedAmi,
    LookedUpAmi,
}

impl TemplateMode {
    pub fn for_index(index: usize) -> Self {
        match index % 3 {
            0 => Self::NoTemplate,
            1 => Self::PinnedAmi,
            _ => Self::LookedUpAmi,
        }
    }
}

pub struct BenchmarkEnvironment {
    pub pool_watcher: PoolWatcher,
    pub controller: ControllerProcess,
    pub objects: ObjectClient,
    pub aws: Simulator,
    pub control_plane: ControlPlane,
}

impl BenchmarkEnvironment {
    /// EKS takes `create_duration` to create a node group. Scaling is immediate, and rollouts outlast a measurement.
    pub async fn start(
        subject: ControllerUnderTest<'_>,
        create_duration: Duration,
        timing: TimingProfile,
        args: Vec<String>,
    ) -> Result<Self> {
        let aws = Simulator::start(SimConfig {
            create_duration,
            version_update_duration: Duration::from_secs(600),
            ..build_zero_delay_config()
        })
        .await?;
        set_aws_conditions(&aws, timing);
        let (control_plane, controller) = subject.start(&aws, timing, args).await?;
        let objects = ObjectClient(control_plane.create_client().await?);
        Ok(Self { pool_watcher: PoolWatcher::start(&objects), controller, objects, aws, control_plane })
    }

    /// Starts with `pool_count` MachinePools in steady state, created without a rate limit.
    pub async fn with_fleet(subject: ControllerUnderTest<'_>, pool_count: usize) -> Result<Self> {
        let environment = Self::start(subject, Duration::ZERO, TimingProfile::Unlimited, Vec::new()).await?;
        environment.add_clusters(pool_count).await?;
        environment.add_pools(pool_count).await?;
        environment.wait_until_idle(pool_count).await?;
        Ok(environment)
    }

    pub async fn add_clusters(&self, pool_count: usize) -> Result<()> {
        for cluster in (0..pool_count).step_by(POOLS_PER_CLUSTER).map(format_cluster_name) {
            for object in (ClusterFixture { namespace: NAMESPACE, name: &cluster })
                .create_eks_cluster(&self.aws.get_default_scope())
            {
                self.objects.apply(object).await?;
            }
        }
        Ok(())
    }

    pub async fn add_pools(&self, pool_count: usize) -> Result<()> {
        let image = get_recommended_ami(&self.aws.get_default_scope())?;
        run_concurrently(0..pool_count, async |index| self.add_pool(index, &image).await).await
    }

    /// Waits until `pool_count` pools are ready, and two seconds pass without an AWS mutation or a Kubernetes write.
    pub async fn wait_until_idle(&self, pool_count: usize) -> Result<()> {
        self.wait_until_ready(pool_count, SETUP_TIMEOUT).await?;
        wait_until("the fleet to reach steady state", SETUP_TIMEOUT, async || {
            let (calls, writes) = (self.aws.call_count(), self.count_kubernetes_writes().await?);
            tokio::time::sleep(Duration::from_secs(2)).await;
            ensure!(
                self.count_aws_mutations_since(calls) == 0 && self.count_kubernetes_writes().await? == writes,
                "AWS mutations or Kubernetes writes continue"
            );
            Ok(())
        })
        .await
    }

    pub async fn wait_until_ready(&self, pool_count: usize, timeout: Duration) -> Result<()> {
        wait_until("the pools to be ready", timeout, async || {
            let ready = self.pool_watcher.get_ready_times().len();
            ensure!(ready >= pool_count, "{ready} of {pool_count} pools are ready");
            Ok(())
        })
        .await
    }

    /// Restarts the controller, and returns the index in the AWS call log at which the new process starts.
    pub async fn restart(&mut self, timing: TimingProfile) -> Result<usize> {
        self.controller.stop().await;
        set_aws_conditions(&self.aws, timing);
        let call_index = self.aws.call_count();
        self.controller.restart(&self.control_plane, &self.aws, timing).await?;
        Ok(call_index)
    }

    /// Waits until every node group has been read by an AWS call at or after `call_index`.
    pub async fn wait_for_resync(&self, pool_count: usize, mut call_index: usize) -> Result<()> {
        let mut seen_names = HashSet::new();
        wait_until("every pool to be reconciled", SETUP_TIMEOUT, async || {
            let calls = self.aws.list_calls_since(call_index);
            call_index += calls.len();
            seen_names.extend(calls.iter().filter_map(get_nodegroup_name).map(str::to_owned));
            ensure!(seen_names.len() >= pool_count, "{} of {pool_count} node groups were read", seen_names.len());
            Ok(())
        })
        .await
    }

    pub fn count_aws_mutations_since(&self, call_index: usize) -> usize {
        self.aws.list_calls_since(call_index).iter().filter(|call| call.mutating).count()
    }

    /// Returns the API server's count of mutating requests from all clients, excluding those to Leases.
    pub async fn count_kubernetes_writes(&self) -> Result<u64> {
        let request = axum::http::Request::get("/metrics").body(Vec::new())?;
        let metrics = self.objects.0.request_text(request).await?;
        let is_write = |series: &str| {
            ["POST", "PUT", "PATCH", "APPLY", "DELETE"].iter().any(|verb| series.contains(&format!("verb=\"{verb}\"")))
        };
        let counts =
            (metrics.lines().filter_map(|line| line.strip_prefix("apiserver_request_total{")?.rsplit_once(' ')))
                .filter(|(series, _)| is_write(series) && !series.contains("resource=\"leases\""))
                .map(|(_, count)| count.parse::<f64>());
        Ok(counts.sum::<Result<f64, _>>()? as u64)
    }

    /// Sets the finalizer and owner reference that Cluster API would add, which saves two API server writes.
    async fn add_pool(&self, index: usize, image: &str) -> Result<()> {
        let (name, cluster) = (format_pool_name(index), format_cluster_name(index));
        let fixture = ClusterFixture { namespace: NAMESPACE, name: &cluster };
        let (spec, secret) = match TemplateMode::for_index(index) {
            TemplateMode::NoTemplate => (json!({"amiType": "AL2023_x86_64_STANDARD"}), ""),
            TemplateMode::PinnedAmi => (build_managed_template_spec(json!({"id": image})), name.as_str()),
            TemplateMode::LookedUpAmi => {
                (build_managed_template_spec(json!({"eksLookupType": "AmazonLinux2023"})), name.as_str())
            }
        };
        if !secret.is_empty() {
            self.objects.create(&fixture.build_bootstrap_secret(secret)).await?;
        }
        let mut owner = fixture.build_machine_pool(&name, json!({"dataSecretName": secret}));
        owner["metadata"]["finalizers"] = json!(["machinepool.cluster.x-k8s.io"]);
        let owner = self.objects.create(&owner).await?;
        let mut metadata = fixture.build_metadata();
        metadata["ownerReferences"] = json!([{
            "apiVersion": owner["apiVersion"],
            "kind": MACHINE_POOL.name,
            "name": name,
            "uid": owner["metadata"]["uid"],
            "controller": true,
        }]);
        self.objects.create(&merge_json(fixture.build_pool(&name, spec), json!({"metadata": metadata}))).await.map(drop)
    }
}

/// Only a controller with its default timers meets latency and throttling. The other profiles set up or compress time.
fn set_aws_conditions(aws: &Simulator, timing: TimingProfile) {
    let is_realistic = matches!(timing, TimingProfile::Default);
    aws.update_config(|config| {
        config.latency = if is_realistic { AWS_LATENCY } else { Duration::ZERO };
        config.rate_limit = is_realistic.then_some(AWS_RATE_LIMIT);
        config.rate_limit_burst = AWS_BURST;
    });
}

pub async fn run_concurrently(indices: Range<usize>, task: impl AsyncFn(usize) -> Result<()>) -> Result<()> {
    stream::iter(indices).map(|index| task(index)).buffer_unordered(8).try_collect().await
}
