//! A node group and its Auto Scaling group, as AWS describes them.

use super::Tags;
use crate::api::{binding::StoredScaling, status::LastInService};
use crate::api::{
    names,
    pool::{self, AmiType, CapacityType, HookResult, RepairConfig, TaintEffect, UpdateConfig},
    status::{Issue, UpdateRecord, UpdateState},
    version::KubernetesVersion,
    warm_pool::WarmPoolConfig,
};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use std::{collections::BTreeSet, fmt};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Nodegroup {
    pub name: String,
    pub arn: String,
    pub state: NodegroupState,
    pub version: Option<KubernetesVersion>,
    pub release: Option<String>,
    /// EKS's own string, since EKS adds types.
    pub ami_type: Option<String>,
    pub template: Option<TemplateVersionId>,
    pub immutable_config: ImmutableConfig,
    pub settings: MutableConfig,
    pub tags: Tags,
    pub issues: Vec<Issue>,
    pub auto_scaling_groups: Vec<String>,
    pub created_at: Option<Timestamp>,
    pub modified_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NodegroupId {
    pub cluster: String,
    pub name: String,
}

impl Nodegroup {
    pub fn runs_template(&self, template_id: &str) -> bool {
        self.template.as_ref().is_some_and(|template| template.id == template_id)
    }

    pub fn known_ami_type(&self) -> Option<AmiType> {
        self.ami_type.as_ref()?.parse().ok()
    }

    pub fn has_custom_ami(&self) -> bool {
        self.known_ami_type() == Some(AmiType::Custom)
    }

    pub fn owner(&self) -> Option<&str> {
        self.tags.get(names::OWNER_TAG).map(String::as_str)
    }

    pub fn role_name(&self) -> &str {
        self.immutable_config.role_arn.rsplit('/').next().unwrap_or_default()
    }

    /// The node group after `rollout`. Until then EKS may report the earlier versions, and raised sizes (UV-10).
    pub fn project_after_rollout(&self, rollout: &UpdateRecord) -> Self {
        let mut projected = self.clone();
        if let Some((template, version)) = projected.template.as_mut().zip(rollout.template_version) {
            template.version = version;
        }
        if let Some(version) = &rollout.kubernetes_version {
            (projected.version, projected.release) = (version.parse().ok(), rollout.release_version.clone());
        }
        let sizes = &mut projected.settings.sizes;
        (sizes.desired, sizes.max) = (rollout.nodes.unwrap_or(sizes.desired), rollout.max_size.unwrap_or(sizes.max));
        projected
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum NodegroupState {
    #[default]
    Creating,
    Active,
    Updating,
    Degraded,
    Deleting,
    CreateFailed,
    DeleteFailed,
    /// Not an EKS state. Status reports it for a node group that was deleted.
    NotFound,
    #[strum(default)]
    Other(String),
}

impl NodegroupState {
    pub fn is_in_service(&self) -> bool {
        matches!(self, Self::Active | Self::Updating | Self::Degraded)
    }

    pub fn is_in_transition(&self) -> bool {
        matches!(self, Self::Creating | Self::Updating | Self::Deleting)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct TemplateVersionId {
    pub id: String,
    pub version: i64,
}

impl TemplateVersionId {
    pub fn new(id: &str, version: i64) -> Self {
        Self { id: id.to_owned(), version }
    }
}

impl fmt::Display for TemplateVersionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} version {}", self.id, self.version)
    }
}

/// The settings that no EKS update can change (CR-6).
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct ImmutableConfig {
    pub subnets: BTreeSet<String>,
    pub role_arn: String,
    pub instance_types: Vec<String>,
    pub capacity_type: CapacityType,
    pub disk_size: Option<i32>,
    pub ssh: Option<SshAccess>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SshAccess {
    pub key: String,
    /// Empty means the whole internet.
    pub sources: BTreeSet<String>,
}

/// The settings that `UpdateNodegroupConfig` changes in place (UC-1).
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct MutableConfig {
    pub sizes: ScalingConfig,
    pub labels: Tags,
    pub taints: BTreeSet<Taint>,
    pub update: UpdateConfig,
    pub repair: RepairConfig,
    /// Normalized, so a disabled warm pool is `None`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warm_pool: Option<WarmPoolConfig>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct ScalingConfig {
    pub min: i32,
    pub max: i32,
    pub desired: i32,
}

impl From<ScalingConfig> for StoredScaling {
    fn from(scaling: ScalingConfig) -> Self {
        Self { min: scaling.min, max: scaling.max, desired: scaling.desired }
    }
}

impl From<&LastInService> for ScalingConfig {
    fn from(last: &LastInService) -> Self {
        Self { min: last.min_size, max: last.max_size, desired: last.desired_size }
    }
}

/// Kubernetes identifies a taint by its key and effect.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Taint {
    pub key: String,
    pub effect: Effect,
    pub value: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, strum::Display)]
pub enum Effect {
    NoSchedule,
    NoExecute,
    PreferNoSchedule,
}

impl Taint {
    pub fn has_same_key_and_effect(&self, other: &Self) -> bool {
        self.key == other.key && self.effect == other.effect
    }
}

impl From<&pool::Taint> for Taint {
    fn from(taint: &pool::Taint) -> Self {
        let effect = match taint.effect {
            TaintEffect::CapaNoSchedule | TaintEffect::NoSchedule => Effect::NoSchedule,
            TaintEffect::CapaNoExecute | TaintEffect::NoExecute => Effect::NoExecute,
            TaintEffect::CapaPreferNoSchedule | TaintEffect::PreferNoSchedule => Effect::PreferNoSchedule,
        };
        Self { key: taint.key.clone(), effect, value: taint.value.clone() }
    }
}

/// The syntax of the kubelet's `--register-with-taints`.
impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}:{}", self.key, self.value, self.effect)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct EksUpdate {
    pub id: String,
    pub replaces_nodes: bool,
    pub state: UpdateState,
    pub errors: Vec<Issue>,
    pub created_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AutoScalingGroup {
    pub desired: i32,
    /// Sorted, in every lifecycle state but the warm ones.
    pub provider_ids: Vec<String>,
    /// The sorted IDs of the instances that are not on the launch template version that the group launches.
    pub outdated_ids: Vec<String>,
    pub tags: Tags,
}

/// A lifecycle hook with Auto Scaling's defaults filled in (AS-5).
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Hook {
    pub name: String,
    pub transition: String,
    pub heartbeat_seconds: i32,
    pub default_result: String,
    pub target_arn: Option<String>,
    pub role_arn: Option<String>,
    /// Kept out of Events, since it may contain tokens.
    #[serde(skip)]
    pub metadata: Option<String>,
}

impl Hook {
    /// AS-4: EKS adds these hooks, and they must never be deleted.
    pub const EKS_HOOK_NAMES: [&str; 2] = ["Launch-LC-Hook", "Terminate-LC-Hook"];

    pub fn heartbeat_seconds(hook: &pool::LifecycleHook) -> Option<i32> {
        let Some(text) = &hook.heartbeat_timeout else { return Some(3600) };
        text.parse::<SignedDuration>().ok()?.as_secs().try_into().ok()
    }
}

impl From<&pool::LifecycleHook> for Hook {
    fn from(hook: &pool::LifecycleHook) -> Self {
        let clone_non_empty = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
        Self {
            name: hook.name.clone(),
            transition: hook.lifecycle_transition.to_string(),
            heartbeat_seconds: Self::heartbeat_seconds(hook).unwrap_or_default(),
            default_result: hook.default_result.unwrap_or(HookResult::Abandon).to_string(),
            target_arn: clone_non_empty(&hook.notification_target_arn),
            role_arn: clone_non_empty(&hook.role_arn),
            metadata: clone_non_empty(&hook.notification_metadata),
        }
    }
}
