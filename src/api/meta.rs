//! The metadata of a Kubernetes object, and the claim state that its labels and annotations encode.

use super::{
    kind::{Kind, ObjectKey},
    names,
};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub finalizers: Vec<String>,
    pub owner_references: Vec<OwnerReference>,
    /// Only the scale subresource can have set a pool's `spec.scaling.desiredSize`, and no applied manifest has it.
    #[serde(skip)]
    pub is_size_set_by_scale: bool,
}

pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The scale subresource passes no webhook, so only `managedFields` shows its use. A field that it adds gets no manager,
/// and one that it changes gets a manager with `subresource: scale`.
fn is_size_set_by_scale(metadata: &Value) -> bool {
    let Some(entries) = metadata["managedFields"].as_array() else { return false };
    let is_other_manager = |entry: &Value| {
        entry["subresource"] != "scale" && entry.pointer("/fieldsV1/f:spec/f:scaling/f:desiredSize").is_some()
    };
    if entries.iter().any(is_other_manager) {
        return false;
    }
    // A client-side apply of an equal value does not become a manager of the field.
    let applied =
        metadata["annotations"][LAST_APPLIED].as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
    applied.is_none_or(|manifest| manifest["spec"]["scaling"]["desiredSize"].is_null())
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnerReference {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
}

impl OwnerReference {
    pub fn is_kind(&self, kind: Kind) -> bool {
        self.kind.parse() == Ok(kind) && self.api_version.split('/').next() == Some(kind.group())
    }
}

/// Which controller manages an object, according to its `ekspool.dev/managed` label.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClaimState {
    /// Labelled `"true"`.
    Claimed,
    /// Labelled `"false"`, but it still has a binding or the CAPA pause annotation.
    HandingBack,
    /// Labelled `"false"`: CAPA manages it.
    Declined,
    Unlabelled,
}

impl Meta {
    pub fn from_json(object: &Value) -> Self {
        let mut meta = Self::deserialize(&object["metadata"]).unwrap_or_default();
        // These copies of the spec can contain user data.
        meta.annotations.remove(LAST_APPLIED);
        meta.annotations.remove(names::EXTENSION_VALUES);
        meta.is_size_set_by_scale = is_size_set_by_scale(&object["metadata"]);
        meta
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    pub fn claim_state(&self) -> ClaimState {
        let is_bound_or_paused = self.annotation(names::BINDING).is_some() || self.is_paused_for_capa();
        match self.label(names::MANAGED_LABEL) {
            Some("true") => ClaimState::Claimed,
            Some("false") if is_bound_or_paused => ClaimState::HandingBack,
            Some("false") => ClaimState::Declined,
            _ => ClaimState::Unlabelled,
        }
    }

    pub fn is_claimed(&self) -> bool {
        matches!(self.claim_state(), ClaimState::Claimed | ClaimState::HandingBack)
    }

    pub fn is_paused_for_capa(&self) -> bool {
        self.annotation(names::PAUSED) == Some(names::CAPA_PAUSE_VALUE)
    }

    pub fn is_paused(&self) -> bool {
        self.annotation(names::PAUSED).is_some() && !self.is_paused_for_capa()
    }

    pub fn is_moving(&self) -> bool {
        self.annotation(names::DELETE_FOR_MOVE).is_some()
    }

    pub fn is_deleting(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    pub fn has_finalizer(&self) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == names::FINALIZER)
    }

    pub fn find_owner(&self, kind: Kind) -> Option<ObjectKey> {
        self.owner_references
            .iter()
            .find(|owner| owner.is_kind(kind))
            .map(|owner| kind.key(&self.namespace, &owner.name))
    }
}
