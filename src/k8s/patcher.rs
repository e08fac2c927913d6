//! Patches of the object that is being reconciled. Each has a `resourceVersion` precondition.

use super::{
    cache::ObjectCache,
    client::{build_patch_params, into_json},
};
use crate::{
    api::{
        crd,
        kind::ObjectKey,
        names,
        object::{ClaimState, Object},
        view::{FromView, View},
    },
    util::json::{create_merge_patch, to_compact_json},
};
use kube::api::Patch;
use serde::Serialize;
use serde_json::{Value, json};
use std::sync::Arc;

/// Whether an object needs the annotation that stops CAPA from reconciling it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CapaPause {
    Needed,
    NotNeeded,
}

pub struct ObjectPatcher<'a, Spec, Status> {
    cache: &'a ObjectCache,
    /// The object as it was last read or written.
    pub object: Arc<Object<Spec, Status>>,
}

impl<'a, Spec, Status: Serialize + PartialEq> ObjectPatcher<'a, Spec, Status>
where
    Object<Spec, Status>: FromView,
{
    pub fn from_cache(cache: &'a ObjectCache, key: &ObjectKey) -> Option<Self> {
        Some(Self { cache, object: cache.get(key)? })
    }

    /// Sends a merge patch, to the status subresource if it has a `status` key.
    pub async fn patch(&mut self, mut patch: Value) -> kube::Result<()> {
        patch["metadata"]["resourceVersion"] = json!(self.object.meta.resource_version);
        let is_status_patch = patch.get("status").is_some();
        let (key, params, patch) = (&self.object.key, build_patch_params(), Patch::Merge(patch));
        let api = self.cache.client.api(key.kind, key.kind.versions()[0], &key.namespace);
        let patched = if is_status_patch {
            api.patch_status(&key.name, &params, &patch).await?
        } else {
            api.patch(&key.name, &params, &patch).await?
        };
        self.store_response(&into_json(patched));
        Ok(())
    }

    /// Sends no request if `status` is unchanged.
    pub async fn set_status(&mut self, status: &Status) -> kube::Result<()> {
        if *status == self.object.status {
            return Ok(());
        }
        let mut desired = to_compact_json(status);
        let mut patch = create_merge_patch(&to_compact_json(&self.object.status), &desired);
        // CAPA's schema requires `ready`, which the difference omits from a first write if it is false.
        patch["ready"] = desired["ready"].take();
        self.patch(json!({"status": patch})).await
    }

    /// Reads the object from the API server. Returns false if it does not exist or has another UID.
    pub async fn refresh(&mut self) -> kube::Result<bool> {
        match self.cache.client.get_json(&self.object.key).await? {
            Some(stored) if stored["metadata"]["uid"] == self.object.meta.uid => {
                self.store_response(&stored);
                Ok(true)
            }
            Some(_) | None => Ok(false),
        }
    }

    /// Updates the cache ahead of the watch, so that the next reconcile sees this one's writes.
    fn store_response(&mut self, response: &Value) {
        let view = View::from_json(self.object.key.kind, response);
        self.cache.update_if_present(self.object.key.clone(), view.clone());
        if let Some(object) = FromView::from_view(view) {
            self.object = object;
        }
    }

    /// Returns false while the CRD lacks the extension fields, because any write would then prune their values.
    pub async fn is_writable(&mut self) -> kube::Result<bool> {
        let kind = self.object.key.kind;
        if !self.cache.crd_status.is_intact(kind) {
            return Ok(false);
        }
        if self.object.find_lost_extension_fields().is_empty() {
            return Ok(true);
        }
        // The CRD watch may lag, and the cached object may have been read while the fields were missing.
        let installed = self.cache.client.read_crd(kind).await?;
        Ok(installed.is_some_and(|installed| crd::is_intact(kind, &installed)) && self.refresh().await?)
    }

    /// Adds the managed label and the CAPA pause annotation if admission did not. Returns false if the object is not
    /// claimed and cannot be claimed.
    pub async fn claim(&mut self, capa_pause: CapaPause, is_claimable: bool) -> kube::Result<bool> {
        let meta = &self.object.meta;
        if meta.is_moving() {
            return Ok(false);
        }
        let mut metadata_patch = Value::Null;
        match meta.claim_state() {
            ClaimState::Claimed | ClaimState::HandingBack => {}
            ClaimState::Unlabelled if is_claimable && !meta.is_deleting() => {
                metadata_patch["labels"][names::MANAGED_LABEL] = json!("true");
            }
            ClaimState::Unlabelled | ClaimState::Declined => return Ok(false),
        }
        if capa_pause == CapaPause::Needed && meta.annotation(names::PAUSED).is_none() {
            metadata_patch["annotations"][names::PAUSED] = json!(names::CAPA_PAUSE_VALUE);
        }
        if !metadata_patch.is_null() {
            self.patch(json!({"metadata": metadata_patch})).await?;
        }
        Ok(true)
    }
}
