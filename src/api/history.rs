//! A pool's past rollouts, and the edits that caused them. The doc comments of the status types are the text of
//! `kubectl explain`.

use super::{meta::Meta, names, time::Time};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HistoryEntry {
    /// The number of the entry, counted from 1.
    pub revision: i64,
    /// Rollout (an update of the node group by EKS) or Replacement.
    pub method: RolloutMethod,
    /// The rollout's target, or the name of the new node group.
    pub target: String,
    /// The changes that required it.
    pub changes: Vec<String>,
    /// Edit (of the pool), Dependency (another object or a followed version changed) or Drift (the node group was
    /// updated outside ekspool). Unset if it is unknown.
    pub trigger: Option<RolloutTrigger>,
    /// The Kubernetes users whose edits of the pool preceded it.
    pub editors: Vec<String>,
    /// When the first attempt started.
    #[schemars(with = "Time")]
    pub started_at: Timestamp,
    /// When the operator observed the end of the last attempt.
    #[schemars(with = "Option<Time>")]
    pub finished_at: Option<Timestamp>,
    /// InProgress, Succeeded, Failed, Cancelled, or RolledBack for a replacement whose edit was reverted.
    pub result: RolloutResult,
    /// The cause of the failure.
    pub message: Option<String>,
    /// The number of EKS updates of a rollout.
    pub attempts: Option<i32>,
    /// ID of the last EKS update of a rollout.
    #[serde(rename = "updateID")]
    pub update_id: Option<String>,
    /// True if the last attempt of a rollout ignored PodDisruptionBudgets.
    pub forced: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum RolloutMethod {
    #[default]
    Rollout,
    Replacement,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum RolloutTrigger {
    Edit,
    Dependency,
    Drift,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum RolloutResult {
    #[default]
    InProgress,
    Succeeded,
    Failed,
    Cancelled,
    RolledBack,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RolloutCause {
    /// The changes that require the rollout.
    pub changes: Vec<String>,
    /// True if the rollout reverts an update that was made outside ekspool.
    pub repairs_drift: Option<bool>,
}

/// An item of the annotation [`names::EDITS`], which admission maintains.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PoolEdit {
    /// Increases with each edit. `metadata.generation` does not count annotations, and does count the operator's writes.
    pub number: i64,
    pub user: String,
}

impl PoolEdit {
    /// Oldest first. An annotation that cannot be parsed lists no edit.
    pub fn list_from_meta(meta: &Meta) -> Vec<Self> {
        meta.annotation(names::EDITS).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }
}
