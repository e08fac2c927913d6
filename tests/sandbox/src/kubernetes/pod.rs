//! A pod of the chart's Deployment, run as a process with the template's arguments, variables and volumes.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};
use k8s_openapi::api::authentication::v1::TokenRequest;
use k8s_openapi::api::core::v1::{ConfigMap, Container, PodTemplateSpec, Secret, ServiceAccount, Volume};
use kube::api::PostParams;
use kube::{Api, Client};

use super::access::Access;
use super::{CommandOutput, Timers};
use crate::aws::{OPERATOR_KEY, SECRET_KEY};
use crate::host::{Process, ReservedPort, TempDirectory, build_isolated_command};

/// What replaces the image, the network and the kubelet.
pub(super) struct PodHost {
    pub client: Client,
    pub admin: Access,
    pub ekspool: PathBuf,
    /// Applies unless the template sets `AWS_ENDPOINT_URL`, so that nothing reaches the real AWS.
    pub aws_endpoint: String,
}

pub(super) struct PodRequest<'a> {
    pub namespace: &'a str,
    pub template: &'a PodTemplateSpec,
    /// Replaces the Service's DNS name.
    pub service_address: SocketAddr,
    pub webhook_address: SocketAddr,
    pub log: &'a Path,
}

pub(super) struct Pod {
    pub template: PodTemplateSpec,
    pub process: Process,
    pub health: ReservedPort,
    pub ready_at: Instant,
    _directory: TempDirectory,
}

impl PodHost {
    /// Runs the init containers, and returns once the pod is ready.
    pub async fn start_pod(&self, request: PodRequest<'_>) -> Result<Pod> {
        let spec = request.template.spec.as_ref().context("the pod template has no spec")?;
        let (namespace, directory) = (request.namespace, TempDirectory::create()?);
        let service_account = spec.service_account_name.as_deref().unwrap_or("default");
        let access = Access { token: self.create_token(namespace, service_account).await?, ..self.admin.clone() };
        access.write_kubeconfig(&directory.path().join("kubeconfig"))?;
        for volume in spec.volumes.iter().flatten() {
            self.write_volume(namespace, volume, &directory.path().join(&volume.name)).await?;
        }
        for container in spec.init_containers.iter().flatten() {
            let command = self.build_command(container, namespace, directory.path());
            let output = CommandOutput::run_command(command, "").await?;
            output.into_stdout().with_context(|| format!("init container {}", container.name))?;
        }

        let container = spec.containers.first().context("the pod template has no container")?;
        let health = ReservedPort::reserve()?;
        let mut command = self.build_command(container, namespace, directory.path());
        command.arg(format!("--webhook-url=https://{}", request.service_address));
        command
            .args([format!("--webhook-addr={}", request.webhook_address), format!("--health-addr={}", health.address)]);
        for (flag, value) in Timers::Short.flags() {
            if !container.args.iter().flatten().any(|arg| arg.split('=').next() == Some(flag)) {
                command.args([flag, value]);
            }
        }
        let mut process = Process::spawn(&command, request.log)?;
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
        let readiness_url = format!("http://{}/readyz", health.address);
        process.wait_until_ready(|| http.get(&readiness_url)).await?;
        let template = request.template.clone();
        Ok(Pod { template, process, health, ready_at: Instant::now(), _directory: directory })
    }

    async fn create_token(&self, namespace: &str, service_account: &str) -> Result<String> {
        let api = Api::<ServiceAccount>::namespaced(self.client.clone(), namespace);
        let response =
            api.create_token_request(service_account, &PostParams::default(), &TokenRequest::default()).await?;
        let token = serde_json::json!(response)["status"]["token"].as_str().map(str::to_owned);
        token.context("the TokenRequest has no status.token")
    }

    /// Unlike a kubelet, this never updates the files of a running pod.
    async fn write_volume(&self, namespace: &str, volume: &Volume, directory: &Path) -> Result<()> {
        let (data, items): (BTreeMap<String, Vec<u8>>, _) = if let Some(source) = &volume.secret {
            let name = source.secret_name.as_deref().unwrap_or_default();
            let secret = Api::<Secret>::namespaced(self.client.clone(), namespace).get(name).await?;
            (secret.data.into_iter().flatten().map(|(key, value)| (key, value.0)).collect(), &source.items)
        } else {
            let source = volume.config_map.as_ref().context("only Secret and ConfigMap volumes are supported")?;
            let map = Api::<ConfigMap>::namespaced(self.client.clone(), namespace).get(&source.name).await?;
            (map.data.into_iter().flatten().map(|(key, value)| (key, value.into_bytes())).collect(), &source.items)
        };
        let files: Vec<(&String, &String)> = match items {
            Some(items) => items.iter().map(|item| (&item.key, &item.path)).collect(),
            None => data.keys().map(|key| (key, key)).collect(),
        };
        fs::create_dir(directory)?;
        for (key, path) in files {
            let content = data.get(key).with_context(|| format!("volume {} has no key {key}", volume.name))?;
            fs::write(directory.join(path), content)?;
        }
        Ok(())
    }

    fn build_command(&self, container: &Container, namespace: &str, directory: &Path) -> Command {
        let replace_mount_paths = |text: &str| {
            container.volume_mounts.iter().flatten().fold(text.to_owned(), |text, mount| {
                text.replace(&mount.mount_path, &directory.join(&mount.name).to_string_lossy())
            })
        };
        let mut command = build_isolated_command(&self.ekspool, directory);
        command.args(container.args.iter().flatten().map(|arg| replace_mount_paths(arg)));
        command.env("KUBECONFIG", directory.join("kubeconfig")).env("AWS_ENDPOINT_URL", &self.aws_endpoint);
        command.envs(Timers::Short.list_env_vars().iter().copied());
        let variables = container.env.as_deref().unwrap_or_default();
        if !variables.iter().any(|variable| variable.name == "AWS_SHARED_CREDENTIALS_FILE") {
            // These replace the node's role.
            command.envs([("AWS_ACCESS_KEY_ID", OPERATOR_KEY), ("AWS_SECRET_ACCESS_KEY", SECRET_KEY)]);
        }
        for variable in variables {
            let field_path = variable.value_from.as_ref().and_then(|source| source.field_ref.as_ref());
            if let Some(value) = &variable.value {
                command.env(&variable.name, replace_mount_paths(value));
            } else if field_path.is_some_and(|selector| selector.field_path == "metadata.namespace") {
                command.env(&variable.name, namespace);
            }
        }
        command.env("AWS_EC2_METADATA_DISABLED", "true");
        command
    }
}
