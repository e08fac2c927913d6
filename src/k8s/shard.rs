//! The subset of objects that one operator installation serves.

use crate::api::{
    kind::{Kind, ObjectKey},
    names,
    object::Meta,
};
use std::{collections::BTreeMap, fmt};

/// The kinds that the operator claims and writes, and that the watch filter applies to.
pub const MANAGED_KINDS: [Kind; 2] = [Kind::Pool, Kind::EksConfig];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shard {
    pub namespace: Option<String>,
    /// The required value of the watch-filter label.
    pub watch_filter: Option<String>,
}

impl Shard {
    pub fn is_unrestricted(&self) -> bool {
        self.namespace.is_none() && self.watch_filter.is_none()
    }

    pub fn includes_namespace_of(&self, key: &ObjectKey) -> bool {
        !key.kind.is_namespaced() || self.includes_namespace(&key.namespace)
    }

    pub fn includes_namespace(&self, namespace: &str) -> bool {
        self.namespace.as_ref().is_none_or(|watched| watched == namespace)
    }

    /// Whether the pool or EKSConfig that has `metadata` is in this shard.
    pub fn selects_object(&self, metadata: &Meta) -> bool {
        let has_labels = self.get_required_labels().iter().all(|(key, value)| metadata.label(key) == Some(value));
        has_labels && self.includes_namespace(&metadata.namespace)
    }

    /// Whether an object can be in both shards.
    pub fn overlaps(&self, other: &Self) -> bool {
        let is_compatible =
            |left: &Option<String>, right: &Option<String>| left.is_none() || right.is_none() || left == right;
        is_compatible(&self.namespace, &other.namespace) && is_compatible(&self.watch_filter, &other.watch_filter)
    }

    pub fn get_required_labels(&self) -> BTreeMap<&str, &str> {
        self.watch_filter.iter().map(|value| (names::WATCH_FILTER_LABEL, value.as_str())).collect()
    }

    pub fn get_label_selector(&self, kind: Kind) -> Option<String> {
        let value = self.watch_filter.as_ref()?;
        MANAGED_KINDS.contains(&kind).then(|| format!("{}={value}", names::WATCH_FILTER_LABEL))
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "namespace {namespace}")?,
            None => f.write_str("all namespaces")?,
        }
        self.watch_filter.iter().try_for_each(|value| write!(f, ", watch filter {value}"))
    }
}
