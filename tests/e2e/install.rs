//! The Helm chart and the kustomize base, rendered and installed.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use sandbox::{
    CommandOutput, ControlPlane, ControlPlaneOptions, Crds, OPERATOR_NAMESPACE, find_tool, get_repository_root,
};
use serde::Deserialize;
use serde_json::{Value, json};

const EKSPOOL: &str = env!("CARGO_BIN_EXE_ekspool");

/// Each overlay, and the equivalent chart values.
const OVERLAYS: [(&str, &str); 4] = [
    ("cert-manager", "certManager.enabled=true"),
    ("credentials-secret", "aws.credentialsSecret=ekspool-aws"),
    ("irsa", "aws.roleArn=arn:aws:iam::111122223333:role/ekspool"),
    ("monitoring", "monitoring.serviceMonitor=true,monitoring.alerts=true,monitoring.dashboard=true"),
];

/// Rendered objects by `Kind/name`.
type Objects = BTreeMap<String, Value>;

fn get_config_path(path: &str) -> String {
    get_repository_root().join("config").join(path).display().to_string()
}

/// Returns a flag that sets every optional value except `aws.roleArn`, which conflicts with `aws.credentialsSecret`.
fn build_all_values_flag() -> String {
    let values = json!({
        "name": "shard-a",
        "image": {"repository": "example.com/ekspool", "digest": format!("sha256:{}", "0".repeat(64))},
        "imagePullSecrets": [{"name": "pull"}],
        "replicas": 3,
        "claim": "all",
        "watchNamespace": "team-a",
        "watchFilter": "a",
        "standaloneNamespaces": [{"name": "team-a", "roleArn": "arn:aws-cn:iam::111122223333:role/a"}, {"name": "b"}],
        "identityNamespace": "identities",
        "createRoles": true,
        "allowAdditionalPolicies": true,
        "extraArgs": ["--resync=5m"],
        "extraEnv": [{"name": "AWS_STS_REGIONAL_ENDPOINTS", "value": "regional"}],
        "caBundle": {"secret": "authorities", "key": "bundle.pem"},
        "log": {"format": "text", "filter": "info,ekspool=debug"},
        "aws": {"credentialsSecret": "keys", "region": "eu-west-1"},
        "certManager": {"enabled": true, "issuerRef": {"name": "company", "kind": "ClusterIssuer"}},
        "monitoring": {"serviceMonitor": true, "alerts": true, "dashboard": true, "labels": {"release": "metrics"}},
        "podDisruptionBudget": {"enabled": false},
        "resources": {"limits": {"memory": "1Gi"}},
        "serviceAccountAnnotations": {"example.com/team": "a"},
        "podAnnotations": {"example.com/team": "a"},
        "podLabels": {"team": "a"},
        "priorityClassName": "system-cluster-critical",
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "tolerations": [{"operator": "Exists"}],
        "affinity": {"podAntiAffinity": {}},
    });
    format!("--set-json={values}")
}

async fn run_program(program: &Path, args: &[&str]) -> Result<CommandOutput> {
    let mut command = Command::new(program);
    command.env_clear().args(args);
    CommandOutput::run_command(command, "").await
}

async fn run_helm_template(flags: &[&str]) -> Result<CommandOutput> {
    let chart = get_config_path("chart");
    run_program(
        &find_tool("helm")?,
        &[&["template", "ekspool", &chart, "--namespace", OPERATOR_NAMESPACE], flags].concat(),
    )
    .await
}

async fn render_chart(flags: &[&str]) -> Result<Objects> {
    parse_objects(run_helm_template(flags).await?)
}

async fn render_kustomization(path: &str) -> Result<Objects> {
    parse_objects(run_program(&find_tool("kustomize")?, &["build", &get_config_path(path)]).await?)
}

fn parse_objects(rendered: CommandOutput) -> Result<Objects> {
    let mut objects = Objects::new();
    for document in serde_yaml::Deserializer::from_str(&rendered.into_stdout()?) {
        let object = Value::deserialize(document)?;
        if let (Some(kind), Some(name)) = (object["kind"].as_str(), object["metadata"]["name"].as_str()) {
            objects.insert(format!("{kind}/{name}"), object);
        }
    }
    Ok(objects)
}

fn assert_same_objects(chart: &Objects, kustomize: &Objects) {
    assert_eq!(Vec::from_iter(chart.keys()), Vec::from_iter(kustomize.keys()), "run `make manifests`");
    for (name, object) in chart {
        assert_eq!(object, &kustomize[name], "{name} differs: run `make manifests`");
    }
}

#[tokio::test]
async fn chart_and_kustomize_render_the_same_objects() -> Result<()> {
    let defaults = render_chart(&[]).await?;
    assert_eq!(
        defaults["Deployment/ekspool"]["spec"]["template"]["spec"]["containers"][0]["image"],
        concat!("ekspool/ekspool:", env!("CARGO_PKG_VERSION"))
    );
    assert_same_objects(&defaults, &render_kustomization("base").await?);
    for (overlay, values) in OVERLAYS {
        let rendered = render_kustomization(&format!("overlays/{overlay}")).await?;
        assert_ne!(rendered, defaults, "{overlay} changes nothing");
        assert_same_objects(&render_chart(&["--set", values]).await?, &rendered);
    }
    Ok(())
}

#[tokio::test]
async fn invalid_chart_value_is_rejected_by_name() -> Result<()> {
    for (values, expected_name) in [
        ("claim=some", "claim"),
        ("replicas=two", "replicas"),
        ("replicaCount=2", "replicaCount"),
        ("name=Shard_A", "name"),
        ("log.format=xml", "format"),
        ("aws.roleArn=ekspool", "roleArn"),
        ("aws.region=us-east-1a", "region"),
        ("aws.region=us-east-1,extraEnv[0].name=AWS_REGION", "aws.region"),
        ("aws.credentialsSecret=My_Keys", "credentialsSecret"),
        ("caBundle.configMap=a,caBundle.secret=b", "caBundle.secret"),
        ("caBundle.configMap=a,extraEnv[0].name=SSL_CERT_FILE", "SSL_CERT_FILE"),
        ("caBundle.key=a/b", "key"),
        ("watchFilter=a b", "watchFilter"),
        ("allowAdditionalPolicies=true", "createRoles"),
        ("standaloneNamespaces[0].roleArn=arn:aws:iam::111122223333:role/a", "name"),
        ("aws.roleArn=arn:aws:iam::111122223333:role/a,aws.credentialsSecret=keys", "aws.credentialsSecret"),
    ] {
        let output = run_helm_template(&["--set", values]).await?;
        assert!(!output.success && output.stderr.contains(expected_name), "{values}: {}", output.stderr);
    }
    Ok(())
}

#[tokio::test]
async fn binary_accepts_the_container_arguments() -> Result<()> {
    for (objects, deployment) in [
        (render_chart(&[]).await?, "Deployment/ekspool"),
        (render_chart(&[&build_all_values_flag()]).await?, "Deployment/shard-a"),
    ] {
        let pod = &objects[deployment]["spec"]["template"]["spec"];
        for container in [&pod["initContainers"][0], &pod["containers"][0]] {
            let mut args: Vec<&str> = Deserialize::deserialize(&container["args"])?;
            args.push("--help");
            let output = run_program(Path::new(EKSPOOL), &args).await?;
            assert!(output.success && output.stdout.contains("Usage"), "{args:?}: {}", output.stderr);
        }
    }
    Ok(())
}

/// A single test, because the steps share a control plane and object names.
#[tokio::test]
async fn installs_succeed_and_uninstalls_keep_crds_and_pools() -> Result<()> {
    let options =
        ControlPlaneOptions { crds: Crds::None, ekspool: EKSPOOL.into(), simulate_machine_pool_controller: false };
    let cluster = Cluster(ControlPlane::start(options)?);
    cluster.prepare().await?;
    let snapshot = cluster.list_crds_and_pools().await?;

    let overlays = OVERLAYS.map(|(overlay, _)| format!("overlays/{overlay}"));
    for path in ["base"].into_iter().chain(overlays.iter().map(String::as_str)).map(get_config_path) {
        // The API server reports a violation of the restricted Pod Security Standard as a warning.
        cluster.run_kubectl(&["apply", "--kustomize", &path, "--warnings-as-errors"]).await?;
        cluster.assert_webhooks_survive(cluster.run_kubectl(&["apply", "--kustomize", &path])).await?;
        cluster.run_kubectl(&["delete", "--kustomize", &path]).await?;
    }
    cluster.assert_uninstalled(&snapshot).await?;

    let chart = get_config_path("chart");
    cluster.run_helm(&["install", "ekspool", &chart]).await?;
    cluster.assert_webhooks_survive(cluster.run_helm(&["upgrade", "ekspool", &chart, "--set=replicas=3"])).await?;
    let replicas = ["get", "deployment/ekspool", "--output=jsonpath={.spec.replicas}"];
    assert_eq!(cluster.run_kubectl(&replicas).await?, "3");
    cluster.run_kubectl(&["create", "namespace", "team-a"]).await?;
    cluster.run_helm(&["install", "shard-a", &chart, &build_all_values_flag()]).await?;
    cluster.run_helm(&["uninstall", "ekspool", "shard-a"]).await?;
    cluster.assert_uninstalled(&snapshot).await
}

struct Cluster(ControlPlane);

impl Cluster {
    async fn run_kubectl(&self, args: &[&str]) -> Result<String> {
        let args = [args, &["--namespace", OPERATOR_NAMESPACE]].concat();
        self.0.run_kubectl(&args, "").await?.into_stdout().with_context(|| format!("kubectl {args:?}"))
    }

    async fn run_helm(&self, args: &[&str]) -> Result<String> {
        let args = [args, &["--namespace", OPERATOR_NAMESPACE]].concat();
        self.0.run_helm(&args).await?.into_stdout().with_context(|| format!("helm {args:?}"))
    }

    async fn create(&self, object: Value) -> Result<String> {
        self.0.run_kubectl(&["create", "--filename=-"], &object.to_string()).await?.into_stdout()
    }

    /// Removes the sandbox's RBAC, and creates a pool and the CRDs that the overlays use.
    async fn prepare(&self) -> Result<()> {
        self.run_kubectl(&["delete", "--filename", &get_config_path("base/rbac.yaml")]).await?;
        self.run_kubectl(&["label", "namespace", OPERATOR_NAMESPACE, "pod-security.kubernetes.io/warn=restricted"])
            .await?;
        for (group, kind) in [
            ("cert-manager.io", "Certificate"),
            ("cert-manager.io", "Issuer"),
            ("monitoring.coreos.com", "PrometheusRule"),
            ("monitoring.coreos.com", "ServiceMonitor"),
        ] {
            let plural = format!("{}s", kind.to_lowercase());
            let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
            self.create(json!({
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": {"name": format!("{plural}.{group}")},
                "spec": {
                    "group": group,
                    "scope": "Namespaced",
                    "names": {"kind": kind, "plural": plural},
                    "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
                },
            }))
            .await?;
        }
        self.run_kubectl(&["wait", "--for=condition=Established", "crd", "--all"]).await?;
        self.create(json!({
            "apiVersion": "infrastructure.cluster.x-k8s.io/v1beta2",
            "kind": "AWSManagedMachinePool",
            "metadata": {"name": "workers", "namespace": OPERATOR_NAMESPACE},
            "spec": {"eksClusterName": "demo", "region": "us-east-1"},
        }))
        .await?;
        Ok(())
    }

    async fn list_crds_and_pools(&self) -> Result<String> {
        let columns = "--output=custom-columns=:.metadata.name,:.metadata.uid,:.metadata.deletionTimestamp";
        self.run_kubectl(&["get", "crds,awsmanagedmachinepools", columns]).await
    }

    /// Registers a webhook as the operator does, and asserts that `upgrade` preserves it.
    async fn assert_webhooks_survive(&self, upgrade: impl Future<Output = Result<String>>) -> Result<()> {
        let configuration = "validatingwebhookconfiguration/ekspool";
        let patch = json!({"webhooks": [{
            "name": "pools.ekspool.dev",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"service": {"namespace": OPERATOR_NAMESPACE, "name": "ekspool-webhook"}},
        }]});
        let service_account = format!("system:serviceaccount:{OPERATOR_NAMESPACE}:ekspool");
        self.run_kubectl(&["patch", configuration, "--patch", &patch.to_string(), "--as", &service_account]).await?;
        upgrade.await?;
        let registered = self.run_kubectl(&["get", configuration, "--output=jsonpath={.webhooks[*].name}"]).await?;
        assert_eq!(registered, "pools.ekspool.dev");
        Ok(())
    }

    async fn assert_uninstalled(&self, crds_and_pools: &str) -> Result<()> {
        let kinds = "deployments,services,clusterroles,mutatingwebhookconfigurations,validatingwebhookconfigurations";
        let remaining =
            self.run_kubectl(&["get", kinds, "--selector=app.kubernetes.io/name=ekspool", "--output=name"]).await?;
        assert_eq!(remaining, "");
        assert_eq!(self.list_crds_and_pools().await?, crds_and_pools);
        let phase = ["get", "namespace", OPERATOR_NAMESPACE, "--output=jsonpath={.status.phase}"];
        assert_eq!(self.run_kubectl(&phase).await?, "Active");
        Ok(())
    }
}
