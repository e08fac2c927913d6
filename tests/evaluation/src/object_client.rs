//! Reads and writes Kubernetes objects as JSON.

use anyhow::{Context, Result};
use kube::api::{Api, ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams};
use kube::{Client, ResourceExt};
use sandbox::Kind;
use serde_json::{Value, json};

#[derive(Clone)]
pub struct ObjectClient(pub Client);

impl ObjectClient {
    /// An empty `namespace` selects all namespaces, or a cluster-scoped kind.
    pub fn build_api(&self, kind: Kind, namespace: &str) -> Api<DynamicObject> {
        self.build_resource_api(&kind.to_api_resource(), namespace)
    }

    pub async fn apply(&self, manifest: Value) -> Result<()> {
        sandbox::apply(&self.0, manifest).await
    }

    pub async fn create(&self, manifest: &Value) -> Result<Value> {
        self.post(manifest, PostParams::default()).await
    }

    pub async fn create_dry_run(&self, manifest: &Value) -> Result<Value> {
        self.post(manifest, PostParams { dry_run: true, ..PostParams::default() }).await
    }

    /// Returns null if the object does not exist.
    pub async fn get(&self, kind: Kind, namespace: &str, name: &str) -> Result<Value> {
        Ok(json!(self.build_api(kind, namespace).get_opt(name).await?))
    }

    pub async fn merge_patch(&self, kind: Kind, namespace: &str, name: &str, patch: Value) -> Result<Value> {
        let patched = self.build_api(kind, namespace).patch(name, &PatchParams::default(), &Patch::Merge(patch)).await;
        Ok(json!(patched.with_context(|| format!("patching {} {name}", kind.name))?))
    }

    pub async fn delete(&self, kind: Kind, namespace: &str, name: &str) -> Result<()> {
        self.build_api(kind, namespace).delete(name, &DeleteParams::default()).await?;
        Ok(())
    }

    async fn post(&self, manifest: &Value, params: PostParams) -> Result<Value> {
        let object: DynamicObject = serde_json::from_value(manifest.clone())?;
        let kind =
            GroupVersionKind::try_from(object.types.as_ref().context("the manifest has no apiVersion or kind")?)?;
        let api = self.build_resource_api(&ApiResource::from_gvk(&kind), &object.namespace().unwrap_or_default());
        let created = api.create(&params, &object).await;
        Ok(json!(created.with_context(|| format!("creating {} {}", kind.kind, object.name_any()))?))
    }

    fn build_resource_api(&self, resource: &ApiResource, namespace: &str) -> Api<DynamicObject> {
        match namespace {
            "" => Api::all_with(self.0.clone(), resource),
            _ => Api::namespaced_with(self.0.clone(), namespace, resource),
        }
    }
}
