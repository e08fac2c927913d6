//! The state of the installed CRDs: whether they have the extension fields, and what CAPA declares in them.

use super::shard::MANAGED_KINDS;
use crate::api::{crd, kind::Kind, native_fields::NativeFields};
use parking_lot::Mutex;
use prometheus_client::{metrics::gauge::Gauge, registry::Registry};
use serde_json::Value;
use std::collections::{HashMap, HashSet};
use tokio::sync::watch;

/// The properties of a CRD that the webhook registration depends on.
#[derive(Clone, Default, PartialEq)]
pub struct CrdProperties {
    /// It is ekspool's own definition, as opposed to CAPA's.
    is_own: bool,
    pub native_fields: NativeFields,
    pub serves_other_version: bool,
}

pub type CrdPropertiesByKind = HashMap<Kind, CrdProperties>;

#[derive(Default)]
pub struct CrdStatus {
    intact_kinds: Mutex<HashSet<Kind>>,
    properties: watch::Sender<CrdPropertiesByKind>,
    intact_gauge: Gauge,
}

impl CrdStatus {
    pub fn register_metrics(&self, registry: &mut Registry) {
        registry.register("schema_intact", "1 while the CRDs have the extension fields", self.intact_gauge.clone());
    }

    /// Whether the CRD of `kind` has the extension fields. Without them, any write would prune their values.
    pub fn is_intact(&self, kind: Kind) -> bool {
        self.intact_kinds.lock().contains(&kind)
    }

    /// Whether the pool CRD is ekspool's own definition, as opposed to CAPA's.
    pub fn is_own(&self) -> bool {
        self.properties.borrow().get(&Kind::Pool).is_some_and(|properties| properties.is_own)
    }

    pub fn get_properties(&self, kind: Kind) -> CrdProperties {
        self.properties.borrow().get(&kind).cloned().unwrap_or_default()
    }

    pub fn subscribe_to_properties(&self) -> watch::Receiver<CrdPropertiesByKind> {
        self.properties.subscribe()
    }

    /// `installed` is `None` if the CRD of `kind` does not exist.
    pub(super) fn update(&self, kind: Kind, installed: Option<&Value>) {
        let mut intact_kinds = self.intact_kinds.lock();
        if installed.is_some_and(|installed| crd::is_intact(kind, installed)) {
            intact_kinds.insert(kind);
        } else {
            intact_kinds.remove(&kind);
            tracing::error!(
                crd = kind.crd_name(),
                "the CRD lacks the extension fields, so {kind} objects are not reconciled: if this persists, run `ekspool crds install`"
            );
        }
        self.intact_gauge.set((intact_kinds.len() == MANAGED_KINDS.len()).into());
        let properties = installed.map_or_else(CrdProperties::default, |installed| CrdProperties {
            is_own: crd::is_own(installed),
            native_fields: NativeFields::from_crd(installed),
            serves_other_version: !crd::list_other_served_versions(installed).is_empty(),
        });
        self.properties.send_if_modified(|by_kind| by_kind.insert(kind, properties.clone()) != Some(properties));
    }
}
