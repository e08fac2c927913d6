//! Nodes, budgets, controllers and volumes.

use super::{
    common::{
        Condition, Interner, Metadata, NodeSelector, StringMap, convert_match_labels, find_condition, impl_api_object,
        parse_effect,
    },
    pod::PodSpec,
};
use crate::model::{
    cluster_snapshot::{self as view, NodeReadiness},
    nodegroup,
    scheduling::{Requirement, SharedString},
};
use serde::Deserialize;
use serde_json::Value;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Node {
    metadata: Metadata,
    spec: NodeSpec,
    status: NodeStatus,
}

impl_api_object!(Node, "/api/v1", "nodes", nodes: view::Node);

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    #[serde(rename = "providerID")]
    provider_id: String,
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Taint {
    key: String,
    value: String,
    effect: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct NodeStatus {
    allocatable: StringMap,
    conditions: Vec<Condition>,
}

impl Node {
    fn into_view(self, name: SharedString, interner: &mut Interner) -> view::Node {
        let Self { metadata, spec, status } = self;
        let convert_taint =
            |Taint { key, value, effect }| Some(nodegroup::Taint { key, value, effect: parse_effect(&effect)? });
        let record = metadata.annotations.drain_record;
        view::Node {
            name,
            resource_version: metadata.resource_version,
            provider_id: spec.provider_id,
            labels: interner.intern_labels(&metadata.labels),
            taints: spec.taints.into_iter().filter_map(convert_taint).collect(),
            allocatable: interner.parse_resources(&status.allocatable),
            readiness: match find_condition(&status.conditions, "Ready").map(|condition| condition.status.as_str()) {
                Some("True") => NodeReadiness::Ready,
                Some("Unknown") => NodeReadiness::Unreachable,
                _ => NodeReadiness::NotReady,
            },
            is_cordoned: spec.unschedulable,
            cordoned_by: metadata.annotations.cordoned_by,
            has_drain_annotation: record.is_some(),
            record: record.and_then(|text| serde_json::from_str(&text).ok()),
        }
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Budget {
    metadata: Metadata,
    spec: BudgetSpec,
    status: BudgetStatus,
}

impl_api_object!(Budget, "/apis/policy/v1", "poddisruptionbudgets", budgets: view::Budget);

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BudgetSpec {
    selector: Option<LabelSelector>,
    max_unavailable: Value,
    min_available: Value,
    unhealthy_pod_eviction_policy: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LabelSelector {
    match_labels: StringMap,
    match_expressions: Vec<Requirement>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BudgetStatus {
    observed_generation: i64,
    disruptions_allowed: i32,
    current_healthy: i32,
    desired_healthy: i32,
    expected_pods: i32,
}

impl Budget {
    fn into_view(self, key: SharedString, interner: &mut Interner) -> view::Budget {
        let Self { metadata, spec, status } = self;
        let convert_selector = |selector: LabelSelector| {
            convert_match_labels(selector.match_labels).chain(selector.match_expressions).collect()
        };
        view::Budget {
            key,
            namespace: interner.intern_string(&metadata.namespace),
            resource_version: metadata.resource_version,
            selector: spec.selector.map(convert_selector),
            forbids_disruption: spec.max_unavailable == 0
                || spec.max_unavailable == "0%"
                || spec.min_available == "100%",
            always_allows_unready: spec.unhealthy_pod_eviction_policy == "AlwaysAllow",
            is_observed: status.observed_generation >= metadata.generation,
            disruptions_allowed: status.disruptions_allowed,
            current_healthy: status.current_healthy,
            desired_healthy: status.desired_healthy,
            expected_pods: status.expected_pods,
        }
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct ControllerSpec {
    replicas: Option<i32>,
    template: PodTemplateSpec,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct PodTemplateSpec {
    spec: PodSpec,
}

macro_rules! replicated_controllers {
    ($($kind:ident, $resource:literal, $map:ident;)*) => {$(
        #[derive(Clone, Default, Deserialize)]
        #[serde(default)]
        pub struct $kind {
            metadata: Metadata,
            spec: ControllerSpec,
        }

        impl_api_object!($kind, "/apis/apps/v1", $resource, $map: view::Controller);

        impl $kind {
            fn into_view(self, _key: SharedString, interner: &mut Interner) -> view::Controller {
                convert_controller(&self.metadata, &self.spec, interner)
            }
        }
    )*};
}

replicated_controllers! {
    Deployment, "deployments", deployments;
    ReplicaSet, "replicasets", replica_sets;
    StatefulSet, "statefulsets", stateful_sets;
}

fn convert_controller(metadata: &Metadata, spec: &ControllerSpec, interner: &mut Interner) -> view::Controller {
    view::Controller {
        replicas: if metadata.deletion_timestamp.is_some() { 0 } else { spec.replicas.unwrap_or(1) },
        owner: metadata.find_controller(interner),
        fixed_node_name: spec.template.spec.get_node_name().map(String::from),
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct DaemonSet {
    metadata: Metadata,
    spec: ControllerSpec,
}

impl_api_object!(DaemonSet, "/apis/apps/v1", "daemonsets", daemon_sets: view::DaemonSet);

impl DaemonSet {
    fn into_view(self, _key: SharedString, _interner: &mut Interner) -> view::DaemonSet {
        view::DaemonSet { constraints: self.spec.template.spec.into_constraints() }
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Volume {
    metadata: Metadata,
    spec: VolumeSpec,
    status: VolumeStatus,
}

impl_api_object!(Volume, "/api/v1", "persistentvolumes", volumes: view::Volume);

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeSpec {
    claim_ref: Option<Metadata>,
    node_affinity: VolumeNodeAffinity,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct VolumeNodeAffinity {
    required: NodeSelector,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct VolumeStatus {
    phase: String,
}

impl Volume {
    fn into_view(self, _key: SharedString, _interner: &mut Interner) -> view::Volume {
        // A released volume still names its former claim, whose name a new claim can have.
        let claim = if self.status.phase == "Bound" { self.spec.claim_ref } else { None };
        view::Volume {
            claim: claim.map(|claim| claim.format_key().to_string()),
            required_affinity: self.spec.node_affinity.required.into_terms(),
        }
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct VolumeAttachment {
    metadata: Metadata,
    spec: AttachmentSpec,
}

impl_api_object!(VolumeAttachment, "/apis/storage.k8s.io/v1", "volumeattachments", attachments: view::VolumeAttachment);

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AttachmentSpec {
    node_name: String,
    source: AttachmentSource,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AttachmentSource {
    persistent_volume_name: Option<String>,
}

impl VolumeAttachment {
    fn into_view(self, _key: SharedString, interner: &mut Interner) -> view::VolumeAttachment {
        view::VolumeAttachment {
            node_name: interner.intern_string(&self.spec.node_name),
            volume_name: self.spec.source.persistent_volume_name,
        }
    }
}
