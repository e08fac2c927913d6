//! A private control plane and simulator that any release of ekspool can run on.

use kube::{
    Api,
    api::{DynamicObject, ListParams, Patch, PatchParams, PostParams},
};
use sandbox::{
    ControlPlane, ControlPlaneOptions, Crds, Kind, Operator, OperatorOptions, POOL, Timers,
    aws::{NODE_ROLE, REGION, SimConfig, Simulator},
    load_shipped_policy, merge_json,
};
use serde_json::{Value, json};
use std::{
    fmt::Debug,
    path::Path,
    time::{Duration, Instant},
};

pub const CURRENT_BINARY: &str = env!("CARGO_BIN_EXE_ekspool");
/// Part of the owner tag, and so of the fixture.
pub const NAMESPACE: &str = "production";
pub const IMAGE_OWNER: &str = "111122223333";
/// Nothing connects to the cluster, so it only needs the PEM framing.
const CLUSTER_CERTIFICATE: &str = "-----BEGIN CERTIFICATE-----\nc2FuZGJveA==\n-----END CERTIFICATE-----\n";
const WAIT_TIMEOUT: Duration = Duration::from_secs(180);
/// Only flags that every release has.
const OPERATOR_ARGS: [&str; 10] = [
    "--standalone-namespace=production",
    "--create-roles",
    "--allow-additional-policies",
    "--resync=2s",
    "--settle=300ms",
    "--poll=500ms",
    "--instance-poll=2s",
    "--retry-backoff=100ms",
    "--aws-rate=200",
    "--log-format=text",
];

pub struct UpgradeEnvironment {
    pub control_plane: ControlPlane,
    pub aws: Simulator,
    pub client: kube::Client,
}

impl UpgradeEnvironment {
    /// Installs the CRDs with `binary`, and starts no operator. A rollout lasts until `finish_work` is called.
    pub async fn start(crds: Crds, binary: &Path) -> Self {
        let options = ControlPlaneOptions { crds, ekspool: binary.into(), simulate_machine_pool_controller: true };
        let control_plane = ControlPlane::start(options).unwrap();
        let short = Duration::from_millis(100);
        let config = SimConfig {
            create_duration: short,
            config_update_duration: short,
            version_update_duration: Duration::from_secs(3600),
            policy: Some(load_shipped_policy()),
            ..SimConfig::default()
        };
        let aws = Simulator::start(config).await.unwrap();
        // Stored digests cover both values, which the simulator otherwise generates for each run.
        aws.get_default_scope().set_cluster_endpoint("demo", "https://demo.invalid", CLUSTER_CERTIFICATE);
        control_plane
            .add_cluster(NAMESPACE, "demo", "demo", REGION, &aws.get_default_scope().get_network())
            .await
            .unwrap();
        let client = control_plane.create_client().await.unwrap();
        let environment = Self { control_plane, aws, client };
        environment.add_custom_images(1);
        environment
    }

    /// Returns once the API server calls its webhooks.
    pub async fn start_operator(&self) -> Operator {
        let options = OperatorOptions {
            args: OPERATOR_ARGS.map(String::from).into(),
            timers: Timers::Shipped,
            ..OperatorOptions::new(self.aws.endpoint())
        };
        let operator = Operator::start(&self.control_plane, options).await.unwrap();
        let probe =
            serde_json::from_value(POOL.build_object("probe", json!({"spec": {"eksClusterName": "demo"}}))).unwrap();
        wait_until("the mutating webhook to label a pool", async || {
            let created = self.get_api(POOL).create(&PostParams { dry_run: true, ..Default::default() }, &probe).await;
            let is_labelled = created.as_ref().is_ok_and(|pool| pool.metadata.labels.is_some());
            if is_labelled { Ok(()) } else { Err(created) }
        })
        .await;
        operator
    }

    /// A pool that looked its image up again would move to these.
    pub fn publish_newer_images(&self) {
        self.aws.get_default_scope().publish_amis();
        self.add_custom_images(2);
    }

    fn add_custom_images(&self, build_number: u32) {
        for (index, architecture) in ["x86_64", "arm64"].into_iter().enumerate() {
            let (id, name) = (format!("ami-{index:09}{build_number:08}"), format!("baked-al2023-1.34-{build_number}"));
            self.aws.get_default_scope().add_image(&id, &name, architecture, IMAGE_OWNER);
        }
    }

    /// A call that bypasses the call log.
    pub fn call_aws(&self, service: &str, action: &str, request: Value) -> Value {
        self.aws
            .get_default_scope()
            .call(service, action, request)
            .unwrap_or_else(|error| panic!("{service}:{action}: {error:?}"))
    }

    pub fn describe_nodegroup(&self, name: &str) -> Value {
        self.call_aws("eks", "DescribeNodegroup", json!({"clusterName": "demo", "nodegroupName": name}))["nodegroup"]
            .take()
    }

    pub fn list_nodegroup_names(&self) -> Vec<String> {
        let mut reply = self.call_aws("eks", "ListNodegroups", json!({"clusterName": "demo"}));
        serde_json::from_value(reply["nodegroups"].take()).unwrap()
    }

    pub fn get_api(&self, kind: Kind) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), NAMESPACE, &kind.to_api_resource())
    }

    pub async fn list_objects(&self, kind: Kind) -> Vec<Value> {
        let objects = self.get_api(kind).list(&ListParams::default()).await.unwrap();
        objects
            .iter()
            .map(|object| merge_json(json!(object), kind.build_object("", json!({"metadata": null}))))
            .collect()
    }

    pub async fn create_object(&self, kind: Kind, name: &str, fields: Value) -> Value {
        let object = serde_json::from_value(kind.build_object(name, fields)).unwrap();
        json!(self.get_api(kind).create(&PostParams::default(), &object).await.unwrap())
    }

    /// A node group of two nodes that has the pool's name.
    pub async fn create_standalone_pool(&self, name: &str, spec: Value) -> Value {
        let scaling = json!({"minSize": 1, "maxSize": 5, "desiredSize": 2});
        let base =
            json!({"eksClusterName": "demo", "eksNodegroupName": name, "roleName": NODE_ROLE, "scaling": scaling});
        self.create_object(POOL, name, json!({"spec": merge_json(base, spec)})).await
    }

    pub async fn patch_pool(&self, name: &str, patch: Value) -> kube::Result<DynamicObject> {
        self.get_api(POOL).patch(name, &PatchParams::default(), &Patch::Merge(patch)).await
    }

    pub async fn patch_status(&self, kind: Kind, name: &str, status: Value) {
        let patch = Patch::Merge(json!({"status": status}));
        self.get_api(kind).patch_status(name, &PatchParams::default(), &patch).await.unwrap();
    }

    /// Returns the pool once `predicate` is true for a status that describes its current generation.
    pub async fn wait_for_status(&self, name: &str, description: &str, predicate: impl Fn(&Value) -> bool) -> Value {
        wait_until(&format!("pool {name}: {description}"), async || {
            let pool = json!(self.get_api(POOL).get(name).await.unwrap());
            let is_current = pool["status"]["observedGeneration"] == pool["metadata"]["generation"];
            if is_current && predicate(&pool["status"]) { Ok(pool) } else { Err(pool["status"].to_string()) }
        })
        .await
    }

    pub async fn wait_until_up_to_date(&self, name: &str) -> Value {
        self.wait_for_status(name, "UpToDate", |status| find_condition(status, "UpToDate")["status"] == "True").await
    }
}

/// Null if `status` has no such condition.
pub fn find_condition<'a>(status: &'a Value, condition_type: &str) -> &'a Value {
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == condition_type).unwrap_or(&Value::Null)
}

pub fn get_name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

/// Polls until `probe` returns `Ok`. On a timeout, the panic message has its last `Err`.
pub async fn wait_until<T, E: Debug>(description: &str, mut probe: impl AsyncFnMut() -> Result<T, E>) -> T {
    let started = Instant::now();
    loop {
        match probe().await {
            Ok(value) => return value,
            Err(state) => assert!(started.elapsed() < WAIT_TIMEOUT, "timed out waiting for {description}: {state:?}"),
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
