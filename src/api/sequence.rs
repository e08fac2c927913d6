//! The spec and status of a RolloutSequence. The doc comments are the text of `kubectl explain`.

use super::{replacement::build_int_or_string_schema, status::Condition, time::Time};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// The order in which pools roll out. A sequence only delays rollouts: it never edits a pool, and never delays
/// creation, scaling or deletion.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SequenceSpec {
    /// Prevent rollouts from starting in every stage. Rollouts in progress continue.
    pub paused: Option<bool>,
    /// The stages, in order. A pool belongs to the first stage that selects it.
    #[schemars(length(min = 1, max = 50))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub stages: Vec<StageSpec>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StageSpec {
    /// Name of the stage, unique within the sequence.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// Selects pools by their metadata.labels. An empty selector selects every pool.
    pub pool_selector: LabelSelector,
    /// Limits the stage to pools in the namespaces with these labels. Defaults to all namespaces.
    pub namespace_selector: Option<LabelSelector>,
    /// How long later stages wait after this stage's last rollout has ended, such as 1h. Defaults to 0s.
    pub soak: Option<String>,
    /// How many of the stage's pools roll out at a time: a count, or a percentage such as 10%, which is rounded up. A
    /// pool whose rollout has failed is counted. Defaults to no limit.
    #[serde(default)]
    #[schemars(schema_with = "build_int_or_string_schema")]
    pub max_concurrent: Option<IntOrString>,
    /// Automatic (the default) starts the stage when the earlier ones are complete. Manual also waits for
    /// `ekspool rollout approve`.
    pub approval: Option<ApprovalMode>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct LabelSelector {
    /// Labels that the object must have.
    pub match_labels: BTreeMap<String, String>,
    /// Requirements that the object's labels must all meet.
    pub match_expressions: Vec<LabelRequirement>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LabelRequirement {
    /// The label's key.
    pub key: String,
    /// In, NotIn, Exists or DoesNotExist.
    pub operator: String,
    /// The values for In and NotIn.
    #[serde(default)]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ApprovalMode {
    Automatic,
    Manual,
}

/// The value of a stage's approval annotation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Approval {
    pub approved_at: Timestamp,
    /// One digest for each approved pair of a pool and a rollout target.
    pub targets: BTreeSet<String>,
}

/// The progress of each stage.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SequenceStatus {
    /// The metadata.generation that this status describes.
    pub observed_generation: Option<i64>,
    /// The first stage whose phase is not Complete.
    pub current_stage: Option<String>,
    /// The phase of that stage, or Complete.
    pub phase: Option<StagePhase>,
    /// One entry for each stage, in order.
    pub stages: Vec<StageStatus>,
    /// Number of pools that no stage of any sequence selects. Their rollouts are not ordered.
    pub unselected_pool_count: Option<i32>,
    /// The first 50 of those pools.
    pub unselected_pools: Vec<String>,
    /// The latest start in a stage with maxConcurrent. Shards use it as a lock.
    pub last_start: Option<StartRecord>,
    /// The conditions Ready (the spec is valid), UpToDate (every stage is complete), Stalled (user action is required)
    /// and Warning.
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct StageStatus {
    /// Name of the stage.
    pub name: String,
    /// The stage's progress.
    pub phase: StagePhase,
    /// What the stage waits for.
    pub message: Option<String>,
    /// Number of pools in the stage.
    pub pools: i32,
    /// Number of pools that are up to date and healthy.
    pub up_to_date: i32,
    /// Number of pools with a rollout that has not started.
    pub pending: i32,
    /// Number of pools with a rollout in progress.
    pub rolling: i32,
    /// Number of pools whose rollout has failed.
    pub failed: i32,
    /// When the stage's last rollout ended.
    #[schemars(with = "Option<Time>")]
    pub last_rollout_at: Option<Timestamp>,
    /// When the stage was last approved.
    #[schemars(with = "Option<Time>")]
    pub approved_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum StagePhase {
    #[default]
    Complete,
    Waiting,
    WaitingForApproval,
    Rolling,
    Soaking,
    Paused,
    Failed,
    Blocked,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StartRecord {
    /// Namespace of the pool.
    pub namespace: String,
    /// Name of the pool.
    pub name: String,
    /// The pool's resource version before its rollout was recorded. The pool's next write releases the lock.
    pub resource_version: String,
    /// When the lock was acquired.
    #[schemars(with = "Time")]
    pub acquired_at: Timestamp,
}
