//! Writing objects that are given as JSON.

use anyhow::{Context, Result};
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::{Client, ResourceExt};
use serde_json::{Value, json};

pub const CAPI: &str = "cluster.x-k8s.io";
pub const BOOTSTRAP: &str = "bootstrap.cluster.x-k8s.io";
pub const CONTROL_PLANE: &str = "controlplane.cluster.x-k8s.io";
pub const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";
pub const CLUSTER_LABEL: &str = "cluster.x-k8s.io/cluster-name";
/// The only version in which CAPA serves its kinds.
pub const CAPA_VERSION: &str = "v1beta2";

/// The version in which Cluster API's kinds are stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CapiVersion {
    V1beta1,
    V1beta2,
}

impl CapiVersion {
    pub fn name(self) -> &'static str {
        match self {
            Self::V1beta1 => "v1beta1",
            Self::V1beta2 => "v1beta2",
        }
    }
}

pub fn build_api_resource(group: &str, version: &str, kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind))
}

pub fn build_namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

/// Applies an object with server-side apply, and then patches its status if it has one.
pub async fn apply(client: &Client, manifest: Value) -> Result<()> {
    let object: DynamicObject = serde_json::from_value(manifest)?;
    let kind = GroupVersionKind::try_from(object.types.as_ref().context("the manifest has no apiVersion or kind")?)?;
    let resource = ApiResource::from_gvk(&kind);
    let api: Api<DynamicObject> = match object.namespace() {
        Some(namespace) => Api::namespaced_with(client.clone(), &namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    };
    let name = object.name_any();
    let context = || format!("applying {} {name}", kind.kind);
    api.patch(&name, &PatchParams::apply("sandbox").force(), &Patch::Apply(&object)).await.with_context(context)?;
    if let Some(status) = object.data.get("status") {
        let patch = Patch::Merge(json!({"status": status}));
        api.patch_status(&name, &PatchParams::default(), &patch).await.with_context(context)?;
    }
    Ok(())
}
