//! A management cluster that runs Cluster API and CAPA, and one workload cluster in it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use evaluation::{
    ClusterFixture, Manager, ObjectClient, Provider, build_zero_delay_config, get_nodegroup_name, is_condition_true,
    wait_for_admission, wait_until,
};
use sandbox::aws::{Call, SimConfig, Simulator};
use sandbox::workload::{PodDelays, WorkloadCluster, WorkloadOptions};
use sandbox::{
    CLUSTER, ControlPlane, ControlPlaneOptions, Crds, Kind, MACHINE_POOL, Operator, OperatorOptions, POOL,
    build_default_identity, load_shipped_policy,
};
use serde_json::{Value, json};

pub const FIXTURE: ClusterFixture = ClusterFixture { namespace: "default", name: "interop" };
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(90);
/// Longer than two of the operator's shortened resync intervals.
const OBSERVATION_PERIOD: Duration = Duration::from_secs(7);

const MANAGED_CLUSTER: Kind = Kind { name: "AWSManagedCluster", ..POOL };

pub struct InteropEnvironment {
    pub operator: Option<Operator>,
    pub capa: Manager,
    capi: Manager,
    pub objects: ObjectClient,
    pub workload: WorkloadCluster,
    pub aws: Simulator,
    pub control_plane: ControlPlane,
}

impl InteropEnvironment {
    pub async fn start(capi: Provider<'_>, capa: Provider<'_>, ekspool: PathBuf) -> Result<Self> {
        let aws =
            Simulator::start(SimConfig { policy: Some(load_shipped_policy()), ..build_zero_delay_config() }).await?;
        let options = ControlPlaneOptions { crds: Crds::None, ekspool, simulate_machine_pool_controller: false };
        let mut control_plane = ControlPlane::start_without_crds(options)?;
        let capi = Manager::install(capi, &control_plane, &aws).await?;
        let capa = Manager::install(capa, &control_plane, &aws).await?;
        control_plane.start_controllers().await?;
        let manifests = FIXTURE.create_eks_cluster(&aws.get_default_scope());
        let pod_delays = PodDelays { start: Duration::from_secs(1), stop: Duration::from_secs(1) };
        let options = WorkloadOptions { cluster_name: FIXTURE.name.into(), pod_delays, ..WorkloadOptions::default() };
        let environment = Self {
            workload: WorkloadCluster::start(&aws, options).await?,
            operator: None,
            capa,
            capi,
            objects: ObjectClient(control_plane.create_client().await?),
            aws,
            control_plane,
        };
        environment.add_cluster(manifests).await.inspect_err(|_| eprintln!("{}", environment.read_logs()))?;
        Ok(environment)
    }

    pub async fn install_operator(&mut self) -> Result<()> {
        self.control_plane.install_operator_crds().await?;
        self.start_operator(Vec::new()).await
    }

    /// Stops the running operator first.
    pub async fn start_operator(&mut self, args: Vec<String>) -> Result<()> {
        if let Some(mut operator) = self.operator.take() {
            operator.stop().await;
        }
        let options = OperatorOptions { args, ..OperatorOptions::new(self.aws.endpoint()) };
        self.operator = Some(Operator::start(&self.control_plane, options).await?);
        wait_for_admission(&self.objects).await
    }

    pub fn read_logs(&self) -> String {
        let operator = self.operator.as_ref().map(Operator::read_log).unwrap_or_default();
        format!("{}\n{}\n--- ekspool ---\n{operator}", self.capi.read_last_errors(), self.capa.read_last_errors())
    }

    pub async fn get(&self, kind: Kind, name: &str) -> Result<Value> {
        self.objects.get(kind, FIXTURE.namespace, name).await
    }

    pub async fn merge_patch(&self, kind: Kind, name: &str, patch: Value) -> Result<Value> {
        self.objects.merge_patch(kind, FIXTURE.namespace, name, patch).await
    }

    /// Waits until `predicate` is true for the object, and returns the object.
    pub async fn wait_for_object(
        &self,
        kind: Kind,
        name: &str,
        description: &str,
        predicate: impl Fn(&Value) -> bool,
    ) -> Result<Value> {
        wait_until(&format!("{} {name} to be {description}", kind.name), WAIT_TIMEOUT, async || {
            let object = self.get(kind, name).await?;
            ensure!(predicate(&object), "its status is {}", object["status"]);
            Ok(object)
        })
        .await
    }

    pub async fn wait_until_up_to_date(&self, name: &str) -> Result<Value> {
        self.wait_for_object(POOL, name, "up to date", |pool| {
            is_condition_true(pool, "UpToDate")
                && pool["status"]["observedGeneration"] == pool["metadata"]["generation"]
        })
        .await
    }

    pub async fn add_pool(&self, name: &str, spec: Value, bootstrap: Value) -> Result<()> {
        self.objects.create(&FIXTURE.build_pool(name, spec)).await?;
        self.objects.create(&FIXTURE.build_machine_pool(name, bootstrap)).await?;
        Ok(())
    }

    /// Waits until Cluster API has matched each of the MachinePool's two instances with a Ready Node.
    pub async fn wait_until_running(&self, name: &str) -> Result<Value> {
        self.wait_for_object(MACHINE_POOL, name, "running with two Nodes", |owner| {
            let status = &owner["status"];
            status["phase"] == "Running" && status["nodeRefs"].as_array().is_some_and(|nodes| nodes.len() == 2)
        })
        .await
    }

    /// Waits for a call of `action` on `nodegroup`, signed with `access_key`, at or after `call_index`.
    pub async fn wait_for_call(
        &self,
        access_key: &str,
        action: &str,
        nodegroup: &str,
        call_index: usize,
    ) -> Result<()> {
        let is_expected = |call: &Call| {
            call.access_key == access_key && call.action == action && get_nodegroup_name(call) == Some(nodegroup)
        };
        wait_until(&format!("{action} on {nodegroup} by {access_key}"), WAIT_TIMEOUT, async || {
            self.aws
                .list_calls_since(call_index)
                .into_iter()
                .find(is_expected)
                .map(drop)
                .context("the call log has no such call")
        })
        .await
    }

    /// Waits for `OBSERVATION_PERIOD`, then returns the mutating calls at or after `call_index`.
    pub async fn observe_mutations_since(&self, call_index: usize) -> Vec<Call> {
        tokio::time::sleep(OBSERVATION_PERIOD).await;
        self.aws.list_calls_since(call_index).into_iter().filter(|call| call.mutating).collect()
    }

    /// The kubeconfig Secret is written here, because CAPA's control plane controller is paused.
    async fn add_cluster(&self, [aws_control_plane, mut cluster]: [Value; 2]) -> Result<()> {
        let ClusterFixture { namespace, name } = FIXTURE;
        cluster["spec"]["infrastructureRef"] = MANAGED_CLUSTER.build_reference(name);
        cluster.as_object_mut().map(|fields| fields.remove("status"));
        for object in [
            build_default_identity(),
            self.workload.build_kubeconfig_secret(namespace, name, self.workload.admin_token())?,
            aws_control_plane,
            MANAGED_CLUSTER.build_namespaced_object(namespace, name, json!({"spec": {}})),
            cluster,
        ] {
            self.objects.apply(object).await?;
        }
        let is_provisioned = |cluster: &Value| cluster["status"]["initialization"]["controlPlaneInitialized"] == true;
        self.wait_for_object(CLUSTER, name, "provisioned", is_provisioned).await.map(drop)
    }
}

pub fn ensure_no_calls(calls: impl IntoIterator<Item = Call>) -> Result<()> {
    let describe = |call: Call| format!("{} by {}: {}", call.action, call.access_key, call.request);
    let calls: Vec<_> = calls.into_iter().map(describe).collect();
    ensure!(calls.is_empty(), "unexpected AWS calls:\n{}", calls.join("\n"));
    Ok(())
}
