//! The kubectl-compatible flags that select a cluster and a namespace, and the session that they open.

use super::object_name::parse_namespace;
use crate::{
    api::{
        kind::{Kind, ObjectKey},
        names,
        object::Pool,
    },
    k8s::client::{ApiClient, ObjectReader},
};
use anyhow::{Context, ensure};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::json;
use std::{path::PathBuf, sync::Arc};

#[derive(Clone, Debug, clap::Args)]
pub struct ConnectionArgs {
    /// Kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the in-cluster configuration]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Kubeconfig context
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl ConnectionArgs {
    pub async fn load_config(&self) -> anyhow::Result<kube::Config> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let config = match (&self.kubeconfig, &self.context) {
            (Some(path), _) => kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
            (None, Some(_)) => kube::Config::from_kubeconfig(&options).await?,
            (None, None) => {
                kube::Config::infer().await.context("no Kubernetes cluster is configured: set KUBECONFIG")?
            }
        };
        Ok(config)
    }

    pub async fn connect(&self) -> anyhow::Result<ApiClient> {
        Ok(ApiClient(kube::Client::try_from(self.load_config().await?)?))
    }
}

#[derive(Clone, Debug, clap::Args)]
pub struct NamespaceArgs {
    /// Namespace [default: the namespace of the kubeconfig context]
    #[arg(short, long, value_name = "NAME", value_parser = parse_namespace)]
    pub namespace: Option<String>,
    #[command(flatten)]
    connection: ConnectionArgs,
}

impl NamespaceArgs {
    pub async fn connect(&self) -> anyhow::Result<KubeSession> {
        let client = self.connection.connect().await?;
        let namespace = self.namespace.clone().unwrap_or_else(|| client.0.default_namespace().to_owned());
        Ok(KubeSession { client, namespace })
    }
}

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct AllNamespacesArgs {
    /// Include the pools of all namespaces
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
}

pub struct KubeSession {
    pub client: ApiClient,
    pub namespace: String,
}

impl KubeSession {
    /// Accepts `NAME`, or `KIND/NAME` as printed by `kubectl get -o name`.
    pub fn parse_pool_key(&self, argument: &str) -> ObjectKey {
        let is_pool_kind = |kind: &str| kind == "awsmmp" || kind.to_lowercase().starts_with("awsmanagedmachinepool");
        let name = match argument.split_once('/') {
            Some((kind, name)) if is_pool_kind(kind) => name,
            _ => argument,
        };
        Kind::Pool.key(&self.namespace, name)
    }

    pub async fn get_pool(&self, argument: &str) -> anyhow::Result<Arc<Pool>> {
        require_pool(&self.client, &self.parse_pool_key(argument)).await
    }

    /// Fails for a pool that CAPA manages.
    pub async fn get_managed_pool(&self, argument: &str) -> anyhow::Result<Arc<Pool>> {
        let pool = self.get_pool(argument).await?;
        ensure!(
            pool.meta.is_claimed(),
            "pool {} is not managed by ekspool: it does not have the label {}=true",
            pool.key,
            names::MANAGED_LABEL
        );
        Ok(pool)
    }

    pub async fn list_pools(&self, scope: AllNamespacesArgs) -> anyhow::Result<Vec<Pool>> {
        let namespace = if scope.all_namespaces { "" } else { &self.namespace };
        let pools = self.client.list(Kind::Pool, namespace, |object| Some(Pool::from_json(Kind::Pool, &object)));
        pools.await.context("cannot list pools")
    }

    pub async fn annotate_pool(&self, key: &ObjectKey, annotation: &str, value: &str) -> anyhow::Result<()> {
        let patch = json!({"metadata": {"annotations": {annotation: value}}});
        let result = self.client.merge_patch(key, patch).await;
        let exists = result.with_context(|| format!("cannot set annotation {annotation} on pool {key}"))?;
        ensure!(exists, "cannot set annotation {annotation}: pool {key} was deleted");
        Ok(())
    }
}

pub async fn require_pool(objects: &impl ObjectReader, key: &ObjectKey) -> anyhow::Result<Arc<Pool>> {
    let pool = objects.get(key).await.with_context(|| format!("cannot read pool {key}"))?;
    pool.with_context(|| format!("pool {} was not found in namespace {}", key.name, key.namespace))
}

pub fn is_forbidden(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == 403)
}
