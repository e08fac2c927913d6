//! Measures how the operator scales with the pool count. Standalone pools take a third of the writes to create.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use evaluation::{ClusterFixture, KUBERNETES_VERSION};
use sandbox::aws::{ACCOUNT, DEMO_TEMPLATE, REGION};
use serde_json::{Value, json};

use crate::controller::{ControllerUnderTest, TimingProfile};
use crate::environment::{
    BenchmarkEnvironment, NAMESPACE, POOLS_PER_CLUSTER, format_cluster_name, format_pool_name, run_concurrently,
};
use crate::scaling::{self, Scaler};
use crate::table::{Column, Table};
use crate::{command_line, resource_usage};

pub const GROWTH_FACTOR: usize = 10;
const ROLE: &str = "ekspool";

/// An AWS account, and the namespace that maps to it. Index 0 is the operator's own account.
struct Tenant(usize);

impl Tenant {
    fn namespace(&self) -> String {
        if self.0 == 0 { NAMESPACE.to_owned() } else { format!("tenant-{}", self.0) }
    }

    fn account(&self) -> String {
        if self.0 == 0 { ACCOUNT.to_owned() } else { format!("{:012}", self.0) }
    }

    fn to_operator_flag(&self) -> String {
        let role = if self.0 == 0 { String::new() } else { format!("=arn:aws:iam::{}:role/{ROLE}", self.account()) };
        format!("--standalone-namespace={}{role}", self.namespace())
    }

    async fn create_pools(&self, environment: &BenchmarkEnvironment, pool_indices: Range<usize>) -> Result<()> {
        let (aws, namespace) = (environment.aws.get_scope(&self.account(), REGION), self.namespace());
        let statement = json!({"Effect": "Allow", "Principal": {"AWS": ACCOUNT}, "Action": "sts:AssumeRole"});
        let trust_policy = json!({"Version": "2012-10-17", "Statement": [statement]}).to_string();
        aws.call("iam", "CreateRole", json!({"RoleName": ROLE, "AssumeRolePolicyDocument": trust_policy}))?;
        for index in pool_indices.clone() {
            aws.add_cluster(&format_cluster_name(index), KUBERNETES_VERSION);
        }
        environment.objects.apply(sandbox::build_namespace(&namespace)).await?;
        run_concurrently(pool_indices, async |index| {
            environment.objects.create(&build_pool(&namespace, index)).await.map(drop)
        })
        .await
    }
}

/// Depending on `index`, the pool has no launch template, a user-provided one or a managed one.
pub fn build_pool(namespace: &str, index: usize) -> Value {
    let mut spec = match index % 3 {
        0 => json!({"instanceTypes": ["t3.large"]}),
        1 => json!({"awsLaunchTemplate": {"id": DEMO_TEMPLATE, "versionNumber": 3}}),
        _ => json!({"awsLaunchTemplate": {"instanceType": "t3.large"}}),
    };
    spec["labels"] = json!({"team": format!("team-{}", index % POOLS_PER_CLUSTER)});
    ClusterFixture { namespace, name: &format_cluster_name(index) }
        .build_standalone_pool(&format_pool_name(index), spec)
}

pub async fn measure(operator: ControllerUnderTest<'_>, pools_per_account: usize) -> Result<Table> {
    let flags = (0..GROWTH_FACTOR).map(|tenant| Tenant(tenant).to_operator_flag()).collect();
    let mut environment =
        BenchmarkEnvironment::start(operator, Duration::ZERO, TimingProfile::Unlimited, flags).await?;
    let mut scaler = Scaler::for_standalone_pools();
    let mut table = Table::new(&format!("Standalone pools, {pools_per_account} in each AWS account"));
    for tenants in [0..1, 1..GROWTH_FACTOR] {
        let pool_count = tenants.end * pools_per_account;
        environment.restart(TimingProfile::Unlimited).await?;
        for tenant in tenants {
            Tenant(tenant)
                .create_pools(&environment, tenant * pools_per_account..(tenant + 1) * pools_per_account)
                .await?;
        }
        environment.wait_until_idle(pool_count).await?;

        let mut column = Column::new(&format!("{pool_count} pools"));
        command_line::measure_status(&environment, operator.ekspool, pool_count, &mut column).await?;
        command_line::measure_plan(&environment, operator.ekspool, &mut column).await?;
        environment.controller.stop().await;
        let started = Instant::now();
        let call_index = environment.restart(TimingProfile::Default).await?;
        column.add_cell("Start until ready", "linear", format!("{:.1} s", started.elapsed().as_secs_f64()));
        let latencies = scaler.measure(&environment, &Vec::from_iter(0..pools_per_account)).await?;
        column.add_cell("Edit to AWS call, immediately after the start", scaling::TARGET, latencies);
        environment.wait_for_resync(pool_count, call_index).await?;
        column.add_cell(
            "Start until every pool is reconciled",
            "",
            format!("{:.0} s", started.elapsed().as_secs_f64()),
        );
        let pid = environment.controller.pid();
        column.add_cell(
            "CPU time until then",
            "linear",
            format!("{:.1} s", resource_usage::read_cpu_time(pid)?.as_secs_f64()),
        );
        column.add_cell("Peak memory", "linear; 128 MiB for 10,000", resource_usage::read_memory_usage(pid)?);
        table.columns.push(column);
    }
    Ok(table)
}
