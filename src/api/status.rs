//! The status of a pool and of an EKSConfig. The doc comments are the text of `kubectl explain`.

use super::diagnostic::Reason;
use super::history::{HistoryEntry, RolloutCause};
use super::{replacement::ReplacementStatus, sequence_membership::MembershipStatus, time::Time};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;

/// The observed state of the node group, and the progress of changes to it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PoolStatus {
    /// True while the node group is in service, including during updates. Read by Cluster API.
    pub ready: bool,
    /// Number of instances in the node group's Auto Scaling group.
    pub replicas: Option<i32>,
    /// ID of the launch template that the node group uses.
    #[serde(rename = "launchTemplateID")]
    pub launch_template_id: Option<String>,
    /// The launch template version that the node group uses.
    pub launch_template_version: Option<String>,
    /// Never set. See the Stalled condition.
    pub failure_reason: Option<String>,
    /// Never set. See the Stalled condition.
    pub failure_message: Option<String>,
    /// The metadata.generation that this status describes.
    pub observed_generation: Option<i64>,
    /// Initialization state, as defined by Cluster API's v1beta2 contract.
    pub initialization: Option<PoolInitialization>,
    /// The node group as last reported by EKS.
    pub nodegroup: Option<Box<NodegroupStatus>>,
    /// What the node group ran before it was deleted outside ekspool. It is recreated with these values.
    pub last_in_service: Option<Box<LastInService>>,
    /// The UID of the management cluster that owns the node group, if that is another one. See `ekspool takeover`.
    pub foreign_management_cluster: Option<String>,
    /// The replacement that is being validated or is in progress, or the drain that precedes the deletion.
    pub replacement: Option<Box<ReplacementStatus>>,
    /// The most recent rollout.
    pub update: Option<Box<UpdateRecord>>,
    /// The most recent update of sizes, labels, taints, or update and repair settings.
    pub config_update: Option<Box<UpdateRecord>>,
    /// A rollout that is required and has not started.
    pub pending: Option<Box<PendingRollout>>,
    /// The pool's part in the RolloutSequences that select it.
    pub sequence: Option<Box<MembershipStatus>>,
    /// Newer versions that the pool does not follow automatically.
    pub available: Option<AvailableUpdates>,
    /// What determines the desired size: DesiredSize (spec.scaling.desiredSize), MachinePool (its replicas), Autoscaler,
    /// or ScaleOverride if `kubectl scale` has taken control from the autoscaler.
    pub size_control: Option<SizeControl>,
    /// When the nodes' AMI was built. Unset if its release has no date, as with Bottlerocket.
    #[schemars(with = "Option<Time>")]
    pub ami_created_at: Option<Timestamp>,
    /// The last 10 rollouts and replacements, oldest first. See `ekspool rollout history`.
    pub history: Vec<HistoryEntry>,
    /// The number of the last edit in the ekspool.dev/edits annotation that is in the history or needed no rollout.
    pub observed_edit: Option<i64>,
    /// What the nodes ran when the pool was last up to date, unless ekspool has replaced them since. Used to detect drift.
    pub synced_nodes: Option<SyncedNodes>,
    /// Digest of the desired state when the pool was last up to date. Used to distinguish drift from an edit.
    pub synced: Option<String>,
    /// Digest of the MachinePool, control plane and Secret values that this status is based on.
    pub observed_parents: Option<String>,
    /// The conditions Ready, UpToDate, Stalled (user action is required), Warning and Unapplied, and those that CAPA
    /// defines.
    pub conditions: Vec<Condition>,
}

impl PoolStatus {
    pub fn find_condition(&self, kind: ConditionType) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.r#type == kind.as_ref())
    }

    /// The condition, if it is true.
    pub fn find_true_condition(&self, kind: ConditionType) -> Option<&Condition> {
        self.find_condition(kind).filter(|condition| condition.is_true())
    }

    pub fn running_rollout(&self) -> Option<&UpdateRecord> {
        self.update.as_deref().filter(|update| update.state.is_open())
    }

    pub fn has_open_update(&self) -> bool {
        [&self.update, &self.config_update].into_iter().flatten().any(|update| update.state.is_open())
    }

    /// What the node group ran when it was last in service, if it ever was.
    pub fn find_last_in_service(&self) -> Option<LastInService> {
        if !self.ready {
            return self.last_in_service.as_deref().cloned();
        }
        let nodegroup = self.nodegroup.as_ref()?;
        // A rollout raises the sizes temporarily.
        let rollout = self.running_rollout();
        Some(LastInService {
            min_size: nodegroup.min_size?,
            max_size: rollout.and_then(|rollout| rollout.max_size).or(nodegroup.max_size)?,
            desired_size: rollout.and_then(|rollout| rollout.nodes).or(nodegroup.desired_size)?,
            version: nodegroup.version.clone(),
            release_version: nodegroup.release_version.clone(),
            ami_type: nodegroup.ami_type.clone(),
            template_version: self.template_version(),
        })
    }

    pub fn template_version(&self) -> Option<i64> {
        self.launch_template_version.as_ref()?.parse().ok()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum SizeControl {
    DesiredSize,
    MachinePool,
    Autoscaler,
    ScaleOverride,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SyncedNodes {
    /// The launch template version.
    pub template_version: Option<i64>,
    /// The AMI release, or the ID of a custom AMI.
    pub release_version: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PoolInitialization {
    /// True once the node group has been in service.
    pub provisioned: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NodegroupStatus {
    /// Name of the node group in EKS.
    pub name: String,
    /// ARN of the node group.
    pub arn: String,
    /// The node group's status in EKS, such as ACTIVE, or NOT_FOUND if it does not exist.
    pub state: String,
    /// Kubernetes version.
    pub version: Option<String>,
    /// The release of the EKS-optimized AMI, or the ID of a custom AMI.
    pub release_version: Option<String>,
    /// The AMI type in use.
    pub ami_type: Option<String>,
    /// Minimum number of nodes.
    pub min_size: Option<i32>,
    /// Maximum number of nodes.
    pub max_size: Option<i32>,
    /// Desired number of nodes.
    pub desired_size: Option<i32>,
    /// Health issues that EKS reports for the node group.
    pub health_issues: Vec<Issue>,
    /// Names of the node group's Auto Scaling groups.
    pub auto_scaling_groups: Vec<String>,
    /// When the node group was created.
    #[schemars(with = "Option<Time>")]
    pub created_at: Option<Timestamp>,
    /// When the node group was last observed to change.
    #[schemars(with = "Option<Time>")]
    pub modified_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct LastInService {
    /// The minimum number of nodes.
    pub min_size: i32,
    /// The maximum number of nodes.
    pub max_size: i32,
    /// The desired number of nodes.
    pub desired_size: i32,
    /// The Kubernetes version.
    pub version: Option<String>,
    /// The AMI release, or the ID of a custom AMI.
    pub release_version: Option<String>,
    /// The AMI type.
    pub ami_type: Option<String>,
    /// The launch template version.
    pub template_version: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Issue {
    /// The EKS error code.
    pub code: String,
    /// The EKS error message.
    pub message: String,
    /// IDs of the affected instances or other resources.
    #[serde(rename = "resourceIDs")]
    pub resource_ids: Vec<String>,
}

impl fmt::Display for Issue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code, self.message)?;
        if self.resource_ids.is_empty() { Ok(()) } else { write!(f, " ({})", self.resource_ids.join(", ")) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct UpdateRecord {
    /// ID of the update in EKS.
    pub id: Option<String>,
    /// The node group, if it has the pool's second name.
    pub nodegroup: Option<String>,
    /// Description of the update's target.
    pub target: String,
    /// The target launch template version.
    pub template_version: Option<i64>,
    /// The target Kubernetes version.
    pub kubernetes_version: Option<String>,
    /// The target AMI release. Unset if EKS selects it.
    pub release_version: Option<String>,
    /// Requested until EKS accepts the update, then the update's status in EKS.
    pub state: UpdateState,
    /// The errors of a failed update.
    pub errors: Vec<Issue>,
    /// Number of attempts for this target. The limit is 3.
    pub attempts: i32,
    /// True once the target is reached or superseded, after which the attempts do not count towards the limit.
    pub closed: Option<bool>,
    /// The value of the ekspool.dev/retry annotation at the first attempt.
    pub retry: Option<String>,
    /// The idempotency token of the latest attempt.
    pub token: Option<String>,
    /// When the latest attempt started.
    #[schemars(with = "Option<Time>")]
    pub started_at: Option<Timestamp>,
    /// When the operator observed the end of the latest attempt.
    #[schemars(with = "Option<Time>")]
    pub finished_at: Option<Timestamp>,
    /// Number of nodes that the rollout must replace.
    pub nodes: Option<i32>,
    /// Number of nodes replaced so far.
    pub replaced: Option<i32>,
    /// The node group's maximum size before the rollout. EKS raises it temporarily during a rollout.
    pub max_size: Option<i32>,
    /// Why the rollout was started.
    pub cause: Option<RolloutCause>,
    /// Whether the latest attempt of a rollout ignores PodDisruptionBudgets.
    pub force: Option<bool>,
    /// True if no node ran the target of this failed rollout when the node group was next updated.
    pub reverted: Option<bool>,
}

impl UpdateRecord {
    /// Whether EKS could not drain a node, which a forced rollout would have terminated.
    pub fn has_eviction_failure(&self) -> bool {
        self.errors.iter().any(|error| error.code == "PodEvictionFailure")
    }
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display, strum::EnumString,
)]
pub enum UpdateState {
    #[default]
    Requested,
    InProgress,
    Successful,
    Failed,
    Cancelled,
}

impl UpdateState {
    pub fn is_open(self) -> bool {
        matches!(self, Self::Requested | Self::InProgress)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PendingRollout {
    /// Description of the rollout's target.
    pub target: String,
    /// The changes that require the rollout.
    pub changes: Vec<String>,
    /// Why the rollout has not started.
    pub reason: String,
    /// When this target was first observed.
    #[schemars(with = "Time")]
    pub since: Timestamp,
    /// When the rollout can start, if that is known.
    #[schemars(with = "Option<Time>")]
    pub until: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AvailableUpdates {
    /// A newer recommended AMI, as a release or an AMI ID.
    pub ami: Option<String>,
    /// A newer version of the user-provided launch template.
    pub template_version: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The type of the condition.
    pub r#type: String,
    /// True, False or Unknown.
    pub status: String,
    /// When the status last changed.
    #[schemars(with = "Time")]
    pub last_transition_time: Timestamp,
    /// A machine-readable cause, in PascalCase.
    pub reason: Option<String>,
    /// A description of the cause and how to resolve it.
    pub message: Option<String>,
    /// Cluster API's severity, set when the status is False.
    pub severity: Option<String>,
    /// The metadata.generation that the condition describes.
    pub observed_generation: Option<i64>,
}

impl Condition {
    pub fn is_true(&self) -> bool {
        self.status == "True"
    }

    /// The reason, if ekspool defines it.
    pub fn parse_reason(&self) -> Option<Reason> {
        self.reason.as_deref()?.parse().ok()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::AsRefStr)]
pub enum ConditionType {
    Ready,
    UpToDate,
    Stalled,
    Warning,
    Unapplied,
    #[strum(serialize = "EKSNodegroupReady")]
    NodegroupReady,
    LaunchTemplateReady,
    #[strum(serialize = "IAMNodegroupRolesReady")]
    RolesReady,
    DataSecretAvailable,
    /// Written by CAPA. ekspool only reads it.
    Paused,
}

/// The state of the bootstrap Secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct EksConfigStatus {
    /// True once the bootstrap Secret has been written.
    pub ready: bool,
    /// Name of the Secret that contains the bootstrap data.
    pub data_secret_name: Option<String>,
    /// Never set. See the Stalled condition.
    pub failure_reason: Option<String>,
    /// Never set. See the Stalled condition.
    pub failure_message: Option<String>,
    /// The metadata.generation that this status describes.
    pub observed_generation: Option<i64>,
    /// Initialization state, as defined by Cluster API's v1beta2 contract.
    pub initialization: Option<ConfigInitialization>,
    /// The conditions Ready, DataSecretAvailable, Stalled and Warning.
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ConfigInitialization {
    /// True once the bootstrap Secret has been written.
    pub data_secret_created: bool,
}
