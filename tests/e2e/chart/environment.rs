//! A cluster without ekspool, and the commands that an administrator runs on it.

use crate::environment::{
    EKSPOOL, POOL, TestEnvironment,
    cli::{self, build_isolated_command, run_command},
    get_condition, merge_json, wait_until, wait_until_equal,
};
use sandbox::{
    CommandOutput, ControlPlane, ControlPlaneOptions, Crds, DeploymentController, OPERATOR_NAMESPACE,
    aws::{REGION, SimConfig, Simulator},
    find_tool, get_repository_root, load_shipped_policy,
};
use serde_json::{Value, json};
use std::path::Path;
use tokio::process::Command;

pub struct ChartEnvironment {
    pub deployments: DeploymentController,
    pub aws: Simulator,
    pub control_plane: ControlPlane,
}

impl Drop for ChartEnvironment {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.deployments.read_log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("{}", lines[lines.len().saturating_sub(60)..].join("\n"));
        }
    }
}

impl ChartEnvironment {
    pub async fn start(crds: Crds) -> Self {
        let options = ControlPlaneOptions { crds, ekspool: EKSPOOL.into(), simulate_machine_pool_controller: false };
        let control_plane = ControlPlane::start_without_operator(options).unwrap();
        let config = SimConfig { policy: Some(load_shipped_policy()), ..SimConfig::default() };
        let aws = Simulator::start(config).await.unwrap();
        let deployments = DeploymentController::start(&control_plane, aws.endpoint()).unwrap();
        Self { deployments, aws, control_plane }
    }

    /// `arguments` is split at spaces.
    pub async fn try_kubectl(&self, arguments: &str, stdin: &str) -> CommandOutput {
        self.control_plane.run_kubectl(&Vec::from_iter(arguments.split(' ')), stdin).await.unwrap()
    }

    pub async fn run_kubectl(&self, arguments: &str) -> String {
        self.try_kubectl(arguments, "").await.into_stdout().unwrap_or_else(|error| panic!("{arguments}: {error}"))
    }

    /// Returns null if the object does not exist.
    pub async fn get(&self, arguments: &str) -> Value {
        let text = self.run_kubectl(&format!("get {arguments} --ignore-not-found --output=json")).await;
        serde_json::from_str(&text).unwrap_or_default()
    }

    /// Retries, because the API server takes a moment to serve a new CRD and to call a new webhook address.
    pub async fn apply(&self, object: &Value) {
        let manifest = object.to_string();
        wait_until("kubectl apply to succeed", async || self.try_kubectl("apply -f -", &manifest).await.into_stdout())
            .await;
    }

    /// Installs a CRD that accepts any object and has no status subresource.
    pub async fn install_schemaless_crd(&self, group: &str, kind: &str) {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let spec = json!({
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        });
        self.apply(&sandbox::CRD.build_object(&format!("{plural}.{group}"), json!({"spec": spec}))).await;
        sandbox::wait_until_established(&self.control_plane.create_client().await.unwrap()).await.unwrap();
    }

    /// Runs `helm upgrade --install` for one replica, and does not wait for it.
    pub async fn submit_release(&self, name: &str, values: Value) {
        let defaults = json!({
            "name": name,
            "replicas": 1,
            "aws": {"region": REGION},
            "standaloneNamespaces": [{"name": "default"}],
            "log": {"format": "text"},
            "extraArgs": ["--lease-duration=6s"],
        });
        let chart = get_repository_root().join("config/chart").display().to_string();
        let values = format!("--set-json={}", merge_json(defaults, values));
        let args = ["upgrade", "--install", name, &chart, "-n", OPERATOR_NAMESPACE, "--create-namespace", &values];
        self.control_plane.run_helm(&args).await.unwrap().into_stdout().unwrap();
    }

    pub async fn deploy_release(&self, name: &str, values: Value) {
        self.submit_release(name, values).await;
        self.wait_for_rollout(name).await;
    }

    pub async fn wait_for_rollout(&self, name: &str) {
        self.run_kubectl(&format!("rollout status deployment/{name} -n {OPERATOR_NAMESPACE} --timeout=3m")).await;
    }

    /// Waits until a pod of Deployment `name` has failed to start with an error that contains `expected`.
    pub async fn wait_for_startup_failure(&self, name: &str, expected: &str) {
        wait_until(&format!("a start-up error with {expected:?}"), async || {
            let deployment = self.get(&format!("deployment/{name} -n {OPERATOR_NAMESPACE}")).await;
            let message = get_condition(&deployment, "Progressing")["message"].to_string();
            if message.contains(expected) { Ok(()) } else { Err(message) }
        })
        .await;
    }

    pub async fn uninstall_release(&self, name: &str) {
        let uninstall = ["uninstall", name, "-n", OPERATOR_NAMESPACE];
        self.control_plane.run_helm(&uninstall).await.unwrap().into_stdout().unwrap();
        self.wait_for_pod_count(name, 0).await;
    }

    /// Leaves the webhooks registered.
    pub async fn stop_operator(&self, name: &str) {
        self.run_kubectl(&format!("scale deployment/{name} -n {OPERATOR_NAMESPACE} --replicas=0")).await;
        self.wait_for_pod_count(name, 0).await;
    }

    pub async fn wait_for_pod_count(&self, name: &str, count: usize) {
        wait_until_equal("the pod count", count, async || self.deployments.list_health_urls(name).len()).await;
    }

    /// Returns the response body of `path` on each pod of Deployment `name`.
    pub async fn fetch_from_pods(&self, name: &str, path: &str) -> Vec<String> {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let mut bodies = Vec::new();
        for url in self.deployments.list_health_urls(name) {
            bodies.push(client.get(format!("{url}{path}")).send().await.unwrap().text().await.unwrap());
        }
        bodies
    }

    /// Creates a standalone pool that has no `spec.region`, and waits until it is up to date.
    pub async fn create_pool(&self, namespace: &str, name: &str) {
        let spec = TestEnvironment::build_standalone_spec(name, json!({}));
        self.apply(&POOL.build_namespaced_object(namespace, name, json!({"spec": spec}))).await;
        self.wait_for_pool_size(namespace, name, 2).await;
    }

    pub async fn resize_pool(&self, namespace: &str, name: &str, size: i32) {
        let spec = TestEnvironment::build_standalone_spec(name, json!({"scaling": {"desiredSize": size}}));
        self.apply(&POOL.build_namespaced_object(namespace, name, json!({"spec": spec}))).await;
        self.wait_for_pool_size(namespace, name, size).await;
    }

    async fn wait_for_pool_size(&self, namespace: &str, name: &str, size: i32) {
        wait_until(&format!("pool {namespace}/{name} to be up to date with {size} nodes"), async || {
            let pool = self.get(&format!("awsmanagedmachinepool/{name} -n {namespace}")).await;
            let is_up_to_date = get_condition(&pool, "UpToDate")["status"] == "True";
            if is_up_to_date && pool["status"]["replicas"] == size { Ok(()) } else { Err(pool["status"].to_string()) }
        })
        .await;
    }

    /// `arguments` is split at spaces.
    pub async fn run_cli(&self, arguments: &str) -> cli::CommandOutput {
        run_command(self.build_command(Path::new(EKSPOOL)).args(arguments.split(' ')), "").await
    }

    /// A command with the administrator's kubeconfig, the simulator's endpoint, and kubectl and helm on its `PATH`.
    pub fn build_command(&self, program: &Path) -> Command {
        let tool_directories = ["kubectl", "helm"].map(|tool| find_tool(tool).unwrap().parent().unwrap().to_owned());
        let search_path = std::env::join_paths(tool_directories.into_iter().chain(["/usr/bin".into(), "/bin".into()]));
        let mut command = build_isolated_command(program, &self.aws.endpoint());
        command.env("PATH", search_path.unwrap()).env("HOME", self.control_plane.directory());
        command.env("KUBECONFIG", self.control_plane.admin_kubeconfig());
        command
    }

    pub fn count_aws_calls(&self, action: &str) -> usize {
        self.aws.list_calls().iter().filter(|call| call.action == action && !call.replay).count()
    }

    #[track_caller]
    pub fn assert_nodegroups_are_kept(&self, count: usize) {
        let actions = ["CreateNodegroup", "UpdateNodegroupVersion", "DeleteNodegroup"];
        assert_eq!(actions.map(|action| self.count_aws_calls(action)), [count, 0, 0], "{actions:?}");
    }
}
