//! Measures how long ekspool, `kubectl drain` and a model of EKS's own update take to move a workload to new nodes.

mod cluster;
mod shape;
mod timing;

use anyhow::{Context, Result, ensure};
use evaluation::{ClusterFixture, ObjectClient};
use sandbox::host::{Process, build_isolated_command};
use sandbox::{POOL, find_tool};
use serde_json::json;

use crate::controller::{ControllerUnderTest, TimingProfile};
use crate::environment::NAMESPACE;
use crate::resource_usage;
use crate::table::{Column, Table};
use cluster::{CLUSTER_NAME, DrainCluster, NEW_INSTANCE_TYPE, OLD_INSTANCE_TYPE, OLD_NODEGROUP, format_node_selector};
use shape::Shape;
pub use shape::ShapeName;
use timing::{DrainTime, measure_drain};

/// EKS's own update takes an hour for 30 nodes, so its timers and the pods' delays are divided by this.
const EKS_SPEEDUP: u32 = 20;

#[derive(Clone, Copy)]
enum KubectlMode {
    /// `kubectl drain -l`, which cordons every Node and then drains them one by one.
    Selector,
    /// `kubectl cordon -l`, then one `kubectl drain` for each Node, all at once.
    PerNode,
}

/// Every measurement has a new cluster.
pub async fn measure(operator: ControllerUnderTest<'_>, names: &[ShapeName]) -> Result<Table> {
    let mut table = Table::new("From the first cordon until every pod is Ready on a new node");
    for &name in names {
        let shape = Shape::from_name(name);
        let mut column = Column::new(shape.description);
        column.add_cell("The budgets' lower bound", "", format!("{} s", shape.compute_lower_bound().as_secs()));
        let (time, added_mebibytes) = measure_replacement(operator, &shape).await?;
        column.add_cell("ekspool", "1.5 times the bound, and half of kubectl drain -l", time);
        column.add_cell("ekspool's added peak memory", "40 MiB", format!("{added_mebibytes:.0} MiB"));
        column.add_cell("kubectl drain -l", "", measure_kubectl(&shape, KubectlMode::Selector).await?);
        column.add_cell("One kubectl drain per node", "", measure_kubectl(&shape, KubectlMode::PerNode).await?);
        if name == ShapeName::Reference {
            // The default of `spec.drain.maxConcurrentNodes` is 25%.
            for max_unavailable in [1, shape.node_count.div_ceil(4)] {
                let metric = format!("Model of EKS's update, maxUnavailable {max_unavailable}");
                column.add_cell(&metric, "", measure_eks_update(&shape, max_unavailable).await?);
            }
        }
        table.columns.push(column);
    }
    Ok(table)
}

/// Also returns by how many MiB the replacement raised the operator's peak memory.
async fn measure_replacement(operator: ControllerUnderTest<'_>, shape: &Shape) -> Result<(DrainTime, f64)> {
    let cluster = DrainCluster::start(shape, 1).await?;
    let flags = vec![format!("--standalone-namespace={NAMESPACE}")];
    let (control_plane, mut controller) = operator.start(&cluster.aws, TimingProfile::Default, flags).await?;
    let objects = ObjectClient(control_plane.create_client().await?);
    let spec = json!({
        "instanceType": OLD_INSTANCE_TYPE,
        "scaling": {"desiredSize": shape.node_count, "maxSize": shape.node_count},
        "rollout": {"replacementPolicy": "IfRequired"},
    });
    let fixture = ClusterFixture { namespace: NAMESPACE, name: CLUSTER_NAME };
    objects.create(&fixture.build_standalone_pool(OLD_NODEGROUP, spec)).await?;
    let old_nodes = cluster.wait_for_nodes(OLD_NODEGROUP).await?;
    cluster.deploy_applications().await?;

    let peak_before = resource_usage::read_peak_mebibytes(controller.pid())?;
    let edit = json!({"spec": {"instanceType": NEW_INSTANCE_TYPE}});
    let start_replacement = async || objects.merge_patch(POOL, NAMESPACE, OLD_NODEGROUP, edit).await;
    let time = measure_drain(&cluster, &old_nodes, start_replacement).await?;
    controller.ensure_running()?;
    Ok((time, resource_usage::read_peak_mebibytes(controller.pid())? - peak_before))
}

async fn measure_kubectl(shape: &Shape, mode: KubectlMode) -> Result<DrainTime> {
    let cluster = DrainCluster::start(shape, 1).await?;
    let old_nodes = cluster.create_nodegroup(OLD_NODEGROUP, OLD_INSTANCE_TYPE, 1).await?;
    cluster.deploy_applications().await?;
    cluster.create_nodegroup("new", NEW_INSTANCE_TYPE, 1).await?;

    let (kubectl, directory) = (find_tool("kubectl")?, cluster.workload.directory());
    let build_command = |args: &[&str]| {
        let mut command = build_isolated_command(&kubectl, directory);
        command.env("KUBECONFIG", cluster.workload.admin_kubeconfig()).args(args);
        command
    };
    let spawn_drain = |target: &str| Process::spawn(&build_command(&["drain", target]), &directory.join("kubectl.log"));
    let selector = format!("--selector={}", format_node_selector(OLD_NODEGROUP));
    measure_drain(&cluster, &old_nodes, async || match mode {
        KubectlMode::Selector => Ok(vec![spawn_drain(&selector)?]),
        KubectlMode::PerNode => {
            let output = tokio::process::Command::from(build_command(&["cordon", &selector])).output().await?;
            ensure!(output.status.success(), "kubectl cordon failed: {}", String::from_utf8_lossy(&output.stderr));
            old_nodes.iter().map(|node| spawn_drain(node)).collect()
        }
    })
    .await
}

async fn measure_eks_update(shape: &Shape, max_unavailable: usize) -> Result<DrainTime> {
    let cluster = DrainCluster::start(shape, EKS_SPEEDUP).await?;
    let old_nodes = cluster.create_nodegroup(OLD_NODEGROUP, OLD_INSTANCE_TYPE, max_unavailable).await?;
    cluster.deploy_applications().await?;
    let scope = cluster.aws.get_default_scope();
    scope.publish_amis();
    let request = json!({"clusterName": CLUSTER_NAME, "nodegroupName": OLD_NODEGROUP});
    let start_update = async || scope.call("eks", "UpdateNodegroupVersion", request).context("starting the update");
    measure_drain(&cluster, &old_nodes, start_update).await
}
