//! The parts that several kinds share.

use super::quantity::parse_quantity;
use crate::model::{
    cluster_snapshot::{ClusterSnapshot, ControllerRef, ObjectMap, PodTemplate},
    nodegroup::Effect,
    scheduling::{Labels, NodeSelectorTerms, Requirement, Resources, SharedString},
};
use jiff::Timestamp;
use serde::{Deserialize, de::DeserializeOwned};
use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

pub type StringMap = BTreeMap<String, String>;

pub trait ApiObject: DeserializeOwned + Clone + Send + 'static {
    /// The plural name.
    const RESOURCE: &'static str;
    /// The URL path of the objects of all namespaces.
    const PATH: &'static str;
    type View: PartialEq + Send;

    fn get_metadata(&self) -> &Metadata;
    fn select_map(snapshot: &mut ClusterSnapshot) -> &mut ObjectMap<Self::View>;
    fn into_entry(self, interner: &mut Interner) -> (SharedString, Self::View);
}

/// Implements [`ApiObject`] for a type with a field `metadata` and a method `into_view(key, interner)`.
macro_rules! impl_api_object {
    ($object:ty, $prefix:literal, $resource:literal, $map:ident: $view:ty) => {
        impl $crate::workload::decode::common::ApiObject for $object {
            const RESOURCE: &'static str = $resource;
            const PATH: &'static str = concat!($prefix, "/", $resource);
            type View = $view;

            fn get_metadata(&self) -> &Metadata {
                &self.metadata
            }

            fn select_map(snapshot: &mut view::ClusterSnapshot) -> &mut view::ObjectMap<$view> {
                &mut snapshot.$map
            }

            fn into_entry(self, interner: &mut Interner) -> (SharedString, $view) {
                let key = self.metadata.format_key();
                (key.clone(), self.into_view(key, interner))
            }
        }
    };
}
pub(super) use impl_api_object;

/// Gives equal values one allocation.
#[derive(Default)]
pub struct Interner {
    strings: HashSet<SharedString>,
    templates: HashSet<Arc<PodTemplate>>,
}

impl Interner {
    pub(super) fn intern_string(&mut self, text: &str) -> SharedString {
        self.strings.get(text).cloned().unwrap_or_else(|| {
            let shared = SharedString::from(text);
            self.strings.insert(shared.clone());
            shared
        })
    }

    pub(super) fn intern_template(&mut self, template: PodTemplate) -> Arc<PodTemplate> {
        self.templates.get(&template).cloned().unwrap_or_else(|| {
            let shared = Arc::new(template);
            self.templates.insert(shared.clone());
            shared
        })
    }

    pub(super) fn intern_labels(&mut self, labels: &StringMap) -> Labels {
        labels.iter().map(|(key, value)| (self.intern_string(key), self.intern_string(value))).collect()
    }

    pub(super) fn parse_resources(&mut self, quantities: &StringMap) -> Resources {
        let parse_entry =
            |(name, text): (&String, &String)| Some((self.intern_string(name), parse_quantity(name, text)?));
        quantities.iter().filter_map(parse_entry).collect()
    }

    pub fn remove_unused(&mut self) {
        self.templates.retain(|template| Arc::strong_count(template) > 1);
        self.strings.retain(|text| Arc::strong_count(text) > 1);
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
    pub labels: StringMap,
    pub annotations: Annotations,
    owner_references: Vec<OwnerReference>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Annotations {
    #[serde(rename = "ekspool.dev/cordoned-by")]
    pub cordoned_by: Option<String>,
    #[serde(rename = "ekspool.dev/drain")]
    pub drain_record: Option<String>,
    #[serde(rename = "kubernetes.io/config.mirror")]
    pub mirror: Option<String>,
    #[serde(rename = "karpenter.sh/do-not-disrupt")]
    pub do_not_disrupt: Option<String>,
    #[serde(rename = "cluster-autoscaler.kubernetes.io/safe-to-evict")]
    pub safe_to_evict: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OwnerReference {
    api_version: String,
    kind: String,
    name: String,
    controller: bool,
}

impl Metadata {
    pub fn format_key(&self) -> SharedString {
        if self.namespace.is_empty() {
            self.name.as_str().into()
        } else {
            format!("{}/{}", self.namespace, self.name).into()
        }
    }

    pub(super) fn find_controller(&self, interner: &mut Interner) -> Option<ControllerRef> {
        let owner = self.owner_references.iter().find(|owner| owner.controller)?;
        let kind = match owner.api_version.split_once('/') {
            None | Some(("apps" | "batch", _)) => owner.kind.clone(),
            Some((group, _)) => format!("{}.{group}", owner.kind),
        };
        let key = format!("{}/{}", self.namespace, owner.name);
        Some(ControllerRef { kind: interner.intern_string(&kind), key: interner.intern_string(&key) })
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub last_transition_time: Option<Timestamp>,
}

pub fn find_condition<'a>(conditions: &'a [Condition], condition_type: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.r#type == condition_type)
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSelector {
    node_selector_terms: Option<Vec<NodeSelectorTerm>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeSelectorTerm {
    match_expressions: Vec<Requirement>,
    match_fields: Vec<Requirement>,
}

impl NodeSelector {
    /// An empty term matches no Node, so it is dropped.
    pub fn into_terms(self) -> NodeSelectorTerms {
        let terms = self.node_selector_terms.into_iter().flatten();
        terms.map(|term| [term.match_expressions, term.match_fields].concat()).filter(|term| !term.is_empty()).collect()
    }
}

pub fn convert_match_labels(labels: StringMap) -> impl Iterator<Item = Requirement> {
    labels.into_iter().map(|(key, value)| Requirement::from_label(key, value))
}

pub fn parse_effect(text: &str) -> Option<Effect> {
    match text {
        "NoSchedule" => Some(Effect::NoSchedule),
        "NoExecute" => Some(Effect::NoExecute),
        "PreferNoSchedule" => Some(Effect::PreferNoSchedule),
        _ => None,
    }
}
