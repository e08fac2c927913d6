//! `make e2e`: the core scenarios through kubectl, the AWS CLI and `ekspool plan` alone.
//!
//! With `E2E_EKS_CLUSTER` set they run on the cluster in `KUBECONFIG`, where the operator is installed and serves
//! standalone pools in `E2E_NAMESPACE`, and in the AWS account of the environment. Otherwise they run on the sandbox.

mod questions;

use crate::environment::{
    EKSPOOL, ExpectedRollouts, POOL, TestEnvironment, aws_cli::AwsCli, get_condition, merge_json,
};
use anyhow::{Context, Result, bail, ensure};
use sandbox::{
    CommandOutput, find_tool,
    workload::{WorkloadCluster, WorkloadOptions},
};
use serde_json::{Value, json};
use std::{
    path::PathBuf,
    process::Command,
    time::{Duration, Instant},
};

struct TestTarget {
    kubeconfig: Option<PathBuf>,
    namespace: String,
    cluster: String,
    aws: AwsCli,
    timeout: Duration,
    /// The name prefix of every resource that this run creates.
    run_id: String,
}

impl TestTarget {
    async fn run_kubectl(&self, args: &[&str], stdin: &str) -> Result<String> {
        let mut command = Command::new(find_tool("kubectl")?);
        command
            .args(["--namespace", &self.namespace])
            .args(args)
            .envs(self.kubeconfig.iter().map(|path| ("KUBECONFIG", path)));
        CommandOutput::run_command(command, stdin).await?.into_stdout()
    }

    async fn get_planned_action(&self, pool: &Value) -> Result<Value> {
        let mut command = Command::new(EKSPOOL);
        self.aws.configure(&mut command);
        command.args(["plan", "-o", "json", "-f", "-", "--namespace", &self.namespace]);
        command.envs(self.kubeconfig.iter().map(|path| ("KUBECONFIG", path)));
        let output = CommandOutput::run_command(command, &pool.to_string()).await?;
        ensure!(output.stderr.is_empty(), "ekspool plan: {}", output.stderr);
        Ok(serde_json::from_str::<Value>(&output.stdout)?[0]["action"].take())
    }

    /// Applies the pool after checking that its plan has `expected_action`. Returns the node group once the pool is up
    /// to date.
    async fn apply_pool(&self, name: &str, spec: Value, expected_action: &str) -> Result<Value> {
        let name = format!("{}-{name}", self.run_id);
        let base = json!({"eksClusterName": self.cluster, "eksNodegroupName": name, "scaling": {"minSize": 1, "maxSize": 2, "desiredSize": 1}});
        let pool = POOL
            .build_object(&name, json!({"metadata": {"labels": {"e2e": self.run_id}}, "spec": merge_json(base, spec)}));
        let planned = self.get_planned_action(&pool).await?;
        ensure!(planned == expected_action, "pool {name}: expected plan action {expected_action}, got {planned}");
        self.run_kubectl(&["apply", "-f", "-"], &pool.to_string()).await?;
        let started = Instant::now();
        loop {
            tokio::time::sleep(self.timeout / 180).await;
            let pool: Value =
                serde_json::from_str(&self.run_kubectl(&["get", "awsmmp", &name, "-o", "json"], "").await?)?;
            let is_condition_true = |kind| {
                get_condition(&pool, kind)["status"] == "True"
                    && pool["status"]["observedGeneration"] == pool["metadata"]["generation"]
            };
            if is_condition_true("UpToDate") {
                let nodegroup_name = pool["status"]["nodegroup"]["name"].as_str();
                return self.describe_nodegroup(nodegroup_name.context("status.nodegroup.name is unset")?).await;
            }
            if is_condition_true("Stalled") || started.elapsed() > self.timeout {
                bail!("pool {name}: {}", pool["status"]);
            }
        }
    }

    async fn describe_nodegroup(&self, name: &str) -> Result<Value> {
        let args = ["eks", "describe-nodegroup", "--cluster-name", &self.cluster, "--nodegroup-name", name];
        Ok(self.aws.run(&args).await?["nodegroup"].take())
    }

    async fn delete_pools(&self) -> Result<String> {
        self.run_kubectl(
            &[
                "delete",
                "awsmmp",
                "--selector",
                &format!("e2e={}", self.run_id),
                &format!("--timeout={}s", self.timeout.as_secs()),
            ],
            "",
        )
        .await
    }

    async fn run_scenarios(&self, template: &str) -> Result<()> {
        let data = r#"{"InstanceType":"t3.medium"}"#;
        self.aws
            .run(&[
                "ec2",
                "create-launch-template-version",
                "--launch-template-id",
                template,
                "--launch-template-data",
                data,
            ])
            .await?;
        let describe = ["ec2", "describe-launch-templates", "--launch-template-ids", template];
        let before = self.aws.run(&describe).await?;
        let unexpected_count = questions::ask_questions(self, template).await;
        let script = json!({"awsLaunchTemplate": {"userData": {"script": "echo hello"}}});
        self.apply_pool("managed", script.clone(), "create").await?;
        let nodegroup = self
            .apply_pool(
                "managed",
                merge_json(script, json!({"labels": {"a": "b"}, "scaling": {"desiredSize": 2}})),
                "update",
            )
            .await?;
        ensure!(
            nodegroup["launchTemplate"]["version"] == "1" && nodegroup["scalingConfig"]["desiredSize"] == 2,
            "{nodegroup}"
        );

        self.delete_pools().await?;
        let nodegroups = self.aws.run(&["eks", "list-nodegroups", "--cluster-name", &self.cluster]).await?;
        ensure!(!nodegroups.to_string().contains(&self.run_id), "node groups remain after deletion: {nodegroups}");
        ensure!(self.aws.run(&describe).await? == before, "launch template {template} was modified");
        ensure!(unexpected_count == 0, "{unexpected_count} answers differ from what ekspool assumes");
        Ok(())
    }

    /// Runs the scenarios, and cleans up even if they fail.
    async fn run_with_cleanup(&self) -> Result<()> {
        let data = r#"{"InstanceType":"t3.small"}"#;
        let response = self
            .aws
            .run(&[
                "ec2",
                "create-launch-template",
                "--launch-template-name",
                &self.run_id,
                "--launch-template-data",
                data,
            ])
            .await?;
        let template = response["LaunchTemplate"]["LaunchTemplateId"]
            .as_str()
            .context("the CreateLaunchTemplate response has no LaunchTemplateId")?;
        let result = self.run_scenarios(template).await;
        let pools = self.delete_pools().await;
        let template = self.aws.run(&["ec2", "delete-launch-template", "--launch-template-id", template]).await;
        result.and(pools).and(template).map(drop)
    }
}

#[tokio::test]
async fn pools_are_created_updated_and_deleted() {
    let run_id = format!("e2e-{:08x}", fastrand::u32(..));
    if let Ok(cluster) = std::env::var("E2E_EKS_CLUSTER") {
        let namespace = std::env::var("E2E_NAMESPACE").unwrap_or_else(|_| "default".into());
        let target = TestTarget {
            kubeconfig: None,
            namespace,
            cluster,
            aws: AwsCli::FromEnvironment,
            timeout: Duration::from_secs(1800),
            run_id,
        };
        return target.run_with_cleanup().await.unwrap();
    }
    let env = TestEnvironment::start().await;
    let _workload = WorkloadCluster::start(&env.aws, WorkloadOptions::default()).await.unwrap();
    let (kubeconfig, aws) =
        (Some(env.control_plane.admin_kubeconfig().to_owned()), AwsCli::Endpoint(env.aws.endpoint()));
    let target = TestTarget {
        kubeconfig,
        namespace: env.namespace.clone(),
        cluster: "demo".into(),
        aws,
        timeout: Duration::from_secs(90),
        run_id,
    };
    target.run_with_cleanup().await.unwrap();
    env.assert_invariants(ExpectedRollouts(1)).await;
}
