//! The interface for reading Kubernetes objects, and the uncached API client.

use crate::{
    api::{
        kind::{Kind, ObjectKey},
        names,
        object::{Meta, Pool},
        view::{FromView, View},
    },
    model::sequence::SequenceIndex,
};
use kube::{
    Api, Client,
    api::{DynamicObject, ListParams, Patch, PatchParams},
    core::{ObjectList, Request, Selector},
};
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::sync::Arc;

const LIST_PAGE_SIZE: u32 = 500;

pub trait ObjectReader: Sync {
    fn view(&self, key: &ObjectKey) -> impl Future<Output = kube::Result<Option<View>>> + Send;

    /// The pools of this shard that match `predicate`, including those that CAPA reconciles.
    fn list_pools(
        &self,
        predicate: impl Fn(&Pool) -> bool + Send,
    ) -> impl Future<Output = kube::Result<Vec<Arc<Pool>>>> + Send;

    /// The pools of every shard that match `predicate`.
    fn list_pools_of_all_shards(
        &self,
        predicate: impl Fn(&Pool) -> bool + Send,
    ) -> impl Future<Output = kube::Result<Vec<Arc<Pool>>>> + Send {
        self.list_pools(predicate)
    }

    /// Reads the RolloutSequences and the pools that they select. A reader that plans no rollout need not have any.
    fn read_sequences<T>(
        &self,
        read: impl FnOnce(&SequenceIndex) -> T + Send,
    ) -> impl Future<Output = kube::Result<T>> + Send {
        async { Ok(read(&SequenceIndex::default())) }
    }

    /// Whether the pool CRD is known to be ekspool's own definition, which has none of CAPA's default values.
    fn has_own_pool_crd(&self) -> impl Future<Output = bool> + Send {
        async { false }
    }

    fn get<T: FromView>(&self, key: &ObjectKey) -> impl Future<Output = kube::Result<Option<Arc<T>>>> + Send {
        async { Ok(self.view(key).await?.and_then(T::from_view)) }
    }
}

/// Reads directly from the API server.
#[derive(Clone)]
pub struct ApiClient(pub Client);

impl ApiClient {
    /// An empty `namespace` selects all namespaces.
    pub fn api(&self, kind: Kind, version: &str, namespace: &str) -> Api<DynamicObject> {
        let resource = kind.resource_at(version);
        if namespace.is_empty() || !kind.is_namespaced() {
            Api::all_with(self.0.clone(), &resource)
        } else {
            Api::namespaced_with(self.0.clone(), namespace, &resource)
        }
    }

    /// Sends `request` at each supported API version of `kind` until one does not return 404.
    pub async fn request_at_served_version<T, F: Future<Output = kube::Result<T>>>(
        &self,
        kind: Kind,
        namespace: &str,
        request: impl Fn(Api<DynamicObject>) -> F,
    ) -> kube::Result<Option<T>> {
        for version in kind.versions() {
            match request(self.api(kind, version, namespace)).await {
                Err(kube::Error::Api(status)) if status.code == 404 => {}
                other => return other.map(Some),
            }
        }
        Ok(None)
    }

    pub async fn get_json(&self, key: &ObjectKey) -> kube::Result<Option<Value>> {
        // The name may come from a user's reference, and becomes part of the URL path.
        if !is_safe_path_segment(&key.name) {
            return Ok(None);
        }
        let get = |api: Api<DynamicObject>| async move { api.get(&key.name).await };
        Ok(self.request_at_served_version(key.kind, &key.namespace, get).await?.map(into_json))
    }

    /// The UID of namespace `kube-system`, which identifies the management cluster.
    pub async fn read_management_cluster_uid(&self) -> kube::Result<Option<String>> {
        Ok(self.read_metadata(&Kind::Namespace.key("", "kube-system")).await?.map(|metadata| metadata.uid))
    }

    /// An object's metadata, uncached.
    pub async fn read_metadata(&self, key: &ObjectKey) -> kube::Result<Option<Meta>> {
        Ok(self.get_json(key).await?.map(|object| Meta::from_json(&object)))
    }

    /// The installed CRD of `kind`, uncached.
    pub async fn read_crd(&self, kind: Kind) -> kube::Result<Option<Value>> {
        self.get_json(&Kind::CustomResourceDefinition.key("", &kind.crd_name())).await
    }

    /// Sends a merge patch, and adds no precondition to it. Returns false if the object does not exist.
    pub async fn merge_patch(&self, key: &ObjectKey, patch: Value) -> kube::Result<bool> {
        let (params, patch) = (&build_patch_params(), &Patch::Merge(patch));
        let write = |api: Api<DynamicObject>| async move { api.patch_metadata(&key.name, params, patch).await };
        Ok(self.request_at_served_version(key.kind, &key.namespace, write).await?.is_some())
    }

    /// Lists the objects of `kind` page by page, so that only the results of `convert` stay in memory.
    pub async fn list<T>(
        &self,
        kind: Kind,
        namespace: &str,
        convert: impl Fn(Value) -> Option<T>,
    ) -> kube::Result<Vec<T>> {
        self.list_selected(kind, namespace, &Selector::default(), move |object| convert(into_json(object))).await
    }

    /// Like `list`, for the objects that match `selector`. Each is decoded as an `Item`, which can skip fields.
    pub async fn list_selected<Item: Clone + DeserializeOwned, T>(
        &self,
        kind: Kind,
        namespace: &str,
        selector: &Selector,
        convert: impl Fn(Item) -> Option<T>,
    ) -> kube::Result<Vec<T>> {
        let mut params = ListParams::default().limit(LIST_PAGE_SIZE).labels_from(selector);
        let (mut items, mut unconverted) = (Vec::new(), Vec::new());
        let convert = &convert;
        loop {
            // The API server encodes the next page while the previous one is converted.
            let (page, ()) = futures::join!(self.read_page::<Item>(kind, namespace, &params), async {
                items.extend(std::mem::take(&mut unconverted).into_iter().filter_map(convert));
            });
            let Some(page) = page? else { return Ok(items) };
            unconverted = page.items;
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                items.extend(unconverted.into_iter().filter_map(convert));
                return Ok(items);
            }
        }
    }

    async fn read_page<Item: Clone + DeserializeOwned>(
        &self,
        kind: Kind,
        namespace: &str,
        params: &ListParams,
    ) -> kube::Result<Option<ObjectList<Item>>> {
        let list = |api: Api<DynamicObject>| async move {
            let request = Request::new(api.resource_url()).list(params).map_err(kube::Error::BuildRequest)?;
            self.0.request(request).await
        };
        self.request_at_served_version(kind, namespace, list).await
    }
}

fn is_safe_path_segment(name: &str) -> bool {
    let is_allowed = |character: char| character.is_ascii_alphanumeric() || "-._:".contains(character);
    !name.is_empty() && !name.starts_with('.') && name.chars().all(is_allowed)
}

pub fn build_patch_params() -> PatchParams {
    PatchParams { field_manager: Some(names::FIELD_MANAGER.into()), ..PatchParams::default() }
}

/// The object as JSON, without `apiVersion` and `kind`, and with `metadata.managedFields` only if it is a pool with
/// `spec.scaling.desiredSize`.
pub fn into_json(mut object: DynamicObject) -> Value {
    // They are large, and are read only to tell whether `kubectl scale` set a pool's size.
    if object.data.pointer("/spec/scaling/desiredSize").is_none() {
        object.metadata.managed_fields = None;
    }
    let mut json = if object.data.is_object() { object.data } else { serde_json::json!({}) };
    json["metadata"] = serde_json::to_value(object.metadata).unwrap_or_default();
    json
}

impl ObjectReader for ApiClient {
    async fn view(&self, key: &ObjectKey) -> kube::Result<Option<View>> {
        Ok(self.get_json(key).await?.map(|object| View::from_json(key.kind, &object)))
    }

    async fn list_pools(&self, predicate: impl Fn(&Pool) -> bool + Send) -> kube::Result<Vec<Arc<Pool>>> {
        let mut pools =
            self.list(Kind::Pool, "", |object| Some(Arc::new(Pool::from_json(Kind::Pool, &object)))).await?;
        pools.retain(|pool| predicate(pool));
        Ok(pools)
    }
}
