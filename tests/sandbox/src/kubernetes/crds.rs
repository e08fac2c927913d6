//! Cluster API's and CAPA's CRDs: from the directory in `UPSTREAM_CRDS`, or else minimal ones.

use std::path::Path;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::minimal_crds;
use super::objects::{self, CAPI, CapiVersion};

const OPERATOR_KINDS: [&str; 3] = ["AWSManagedMachinePool", "EKSConfig", "EKSConfigTemplate"];

/// Which CRDs exist before `ekspool crds install` runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crds {
    /// Cluster API's and CAPA's, except the three kinds that ekspool serves.
    Parents,
    /// Also CAPA's pool and EKSConfig CRDs.
    WithCapa,
    /// As `Parents`, with Cluster API serving only v1beta1.
    ParentsV1beta1,
    None,
}

impl Crds {
    pub(super) fn capi_version(self) -> Option<CapiVersion> {
        match self {
            Self::Parents | Self::WithCapa => Some(CapiVersion::V1beta2),
            Self::ParentsV1beta1 => Some(CapiVersion::V1beta1),
            Self::None => None,
        }
    }
}

pub struct CrdCatalog {
    parents: Vec<Value>,
    /// CAPA's definitions of the kinds that ekspool serves.
    pub shared: Vec<Value>,
}

impl CrdCatalog {
    pub fn load() -> Result<Self> {
        let crds = match env::var_os("UPSTREAM_CRDS").filter(|directory| !directory.is_empty()) {
            Some(directory) => {
                read_directory(directory.as_ref()).with_context(|| format!("UPSTREAM_CRDS={}", directory.display()))?
            }
            None => minimal_crds::build_all(),
        };
        let is_shared = |crd: &Value| OPERATOR_KINDS.iter().any(|kind| crd["spec"]["names"]["kind"] == *kind);
        let (shared, parents) = crds.into_iter().map(with_release_labels).partition::<Vec<_>, _>(is_shared);
        ensure!(shared.len() == OPERATOR_KINDS.len(), "UPSTREAM_CRDS lacks one of {OPERATOR_KINDS:?}");
        Ok(Self { parents, shared })
    }

    pub async fn install(&self, client: &Client, choice: Crds) -> Result<()> {
        let crds = match choice {
            Crds::Parents => self.parents.clone(),
            Crds::WithCapa => [self.parents.as_slice(), &self.shared].concat(),
            Crds::ParentsV1beta1 => self.parents.iter().cloned().map(with_capi_at_v1beta1).collect(),
            Crds::None => Vec::new(),
        };
        futures::future::try_join_all(crds.into_iter().map(|crd| objects::apply(client, crd))).await?;
        wait_until_established(client).await
    }
}

pub async fn wait_until_established(client: &Client) -> Result<()> {
    let api = Api::<CustomResourceDefinition>::all(client.clone());
    let is_established = |crd: &CustomResourceDefinition| {
        let mut conditions = crd.status.iter().flat_map(|status| status.conditions.iter().flatten());
        conditions.any(|condition| condition.type_ == "Established" && condition.status == "True")
    };
    let wait = async {
        for listed in api.list_metadata(&Default::default()).await? {
            while !is_established(&api.get(&listed.name_any()).await?) {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
        Ok(())
    };
    tokio::time::timeout(Duration::from_secs(120), wait).await.context("the CRDs were not established within 120s")?
}

fn read_directory(directory: &Path) -> Result<Vec<Value>> {
    let mut crds = Vec::new();
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "yaml") {
            crds.push(serde_yaml::from_slice(&fs::read(&path)?).with_context(|| path.display().to_string())?);
        }
    }
    Ok(crds)
}

/// The upstream projects add these labels only to released CRDs.
fn with_release_labels(mut crd: Value) -> Value {
    crd["metadata"]["labels"] = if crd["spec"]["group"] == CAPI {
        json!({"cluster.x-k8s.io/provider": "cluster-api"})
    } else {
        json!({"cluster.x-k8s.io/provider": "infrastructure-aws", "cluster.x-k8s.io/v1beta1": "v1beta1_v1beta2"})
    };
    crd
}

fn with_capi_at_v1beta1(mut crd: Value) -> Value {
    if crd["spec"]["group"] == CAPI
        && let Some(versions) = crd["spec"]["versions"].as_array_mut()
    {
        versions.retain(|version| version["name"] == "v1beta1");
        versions.iter_mut().for_each(|version| version["storage"] = json!(true));
    }
    crd
}
