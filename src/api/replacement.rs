//! The spec, status and stored state of a node group replacement and of a drain. Blue is the old node group, and green
//! the new one. The doc comments of the spec and status types are the text of `kubectl explain`.

use super::time::Time;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum ReplacementPolicy {
    #[default]
    Never,
    IfRequired,
    Always,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BlueGreenSpec {
    /// How long the new node group's Nodes may take to become Ready. Defaults to 15m.
    pub node_ready_timeout: Option<String>,
    /// How long the drained node group is kept for a rollback. Defaults to 10m.
    pub soak: Option<String>,
    /// Automatic (the default) deletes the old node group after the soak. Manual waits for `ekspool rollout promote`.
    pub promotion: Option<Promotion>,
    /// What happens if the new Nodes or the moved pods do not become Ready: Rollback (the default) or Pause.
    pub on_failure: Option<FailureAction>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Promotion {
    #[default]
    Automatic,
    Manual,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FailureAction {
    #[default]
    Rollback,
    Pause,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DrainSpec {
    /// Whether deleting the pool drains its nodes first. IfReachable (the default) skips the drain if the cluster denies
    /// access, does not answer, or has no other schedulable Node. Required waits instead. Never leaves draining to EKS.
    pub policy: Option<DrainPolicy>,
    /// How many nodes are drained at a time: a count, or a percentage such as 25% (the default). The first batch is one node.
    #[schemars(schema_with = "build_int_or_string_schema")]
    pub max_concurrent_nodes: Option<IntOrString>,
    /// How long a moved workload's new pods may take to become Ready. Defaults to 10m.
    pub pod_ready_timeout: Option<String>,
    /// How long one node's drain may be blocked before the pool is Stalled. Evictions continue. Defaults to 30m.
    pub timeout: Option<String>,
}

pub(super) fn build_int_or_string_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-int-or-string": true})
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DrainPolicy {
    #[default]
    IfReachable,
    Required,
    Never,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum ReplacementPhase {
    #[default]
    Validating,
    Provisioning,
    Draining,
    Soaking,
    Deleting,
    RollingBack,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ReplacementStatus {
    /// Validating, Provisioning, Draining, Soaking, Deleting or RollingBack.
    pub phase: ReplacementPhase,
    /// The name of the old node group.
    pub from: String,
    /// The name of the new node group. Unset while the pool is drained for its deletion.
    pub to: Option<String>,
    /// When the phase began or was last resumed.
    #[schemars(with = "Option<Time>")]
    pub since: Option<Timestamp>,
    /// The number of nodes of the old node group.
    pub old_nodes: Option<i32>,
    /// The desired size of the new node group.
    pub new_nodes: Option<i32>,
    /// The number of Ready Nodes of the new node group.
    pub ready_nodes: Option<i32>,
    /// The number of nodes that have been drained.
    pub drained_nodes: Option<i32>,
    /// The number of pods that have been evicted.
    pub evicted_pods: Option<i32>,
    /// Up to 20 pods that cannot be evicted at present.
    pub blocking_pods: Vec<BlockingPodStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BlockingPodStatus {
    /// The pod, as namespace/name.
    pub pod: String,
    /// The PodDisruptionBudget that blocks its eviction, if one does.
    pub budget: Option<String>,
    /// Why it is not evicted.
    pub reason: String,
}
