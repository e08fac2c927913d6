//! The mutations that the operator can send to AWS.

use super::{
    Tags,
    account::Role,
    launch_template::{LaunchTemplate, LaunchTemplateData, OwnedTemplate},
    nodegroup::{EksUpdate, Hook, ImmutableConfig, MutableConfig, Nodegroup, NodegroupId, Taint, TemplateVersionId},
};
use crate::{
    api::{
        field_path::FieldPath,
        names,
        pool::{AmiType, RepairConfig, UpdateConfig},
        version::KubernetesVersion,
        warm_pool::WarmPoolConfig,
    },
    util::json,
};
use serde::Serialize;
use serde_json::Value;
use std::{collections::BTreeSet, fmt};

#[derive(Clone, Debug, PartialEq, strum::IntoStaticStr)]
pub enum AwsMutation {
    CreateNodegroup(NodegroupId, Box<CreateNodegroupRequest>),
    UpdateNodegroupVersion(NodegroupId, VersionUpdateRequest),
    UpdateNodegroupConfig(NodegroupId, Box<ConfigUpdateRequest>),
    DeleteNodegroup(NodegroupId),
    Tag(TagTarget, Tags),
    Untag(TagTarget, Vec<String>),
    CreateTemplate { name: String, data: Box<LaunchTemplateData>, tags: Tags },
    CreateTemplateVersion(OwnedTemplate, Box<LaunchTemplateData>),
    DeleteTemplateVersions(OwnedTemplate, Vec<i64>),
    DeleteTemplate(OwnedTemplate),
    PutHook { group: String, hook: Hook },
    DeleteHook { group: String, name: String },
    CreateRole { name: String, path: Option<String>, boundary: Option<String>, tags: Tags },
    AttachPolicy { role: String, policy: String },
    DetachPolicy { role: String, policy: String },
    SetBoundary { role: String, boundary: Option<String> },
    DeleteRole(String),
}

/// Identifies an action on one resource, so that its failure blocks no other.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MutationKey {
    action: &'static str,
    resource: String,
}

impl AwsMutation {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Tag(target, _) | Self::Untag(target, _) => target.into(),
            other => other.into(),
        }
    }

    pub fn key(&self) -> MutationKey {
        let resource = match self {
            Self::CreateNodegroup(id, _)
            | Self::UpdateNodegroupVersion(id, _)
            | Self::UpdateNodegroupConfig(id, _)
            | Self::DeleteNodegroup(id) => id.name.clone(),
            Self::Tag(target, _) | Self::Untag(target, _) => target.to_string(),
            Self::CreateTemplateVersion(template, _)
            | Self::DeleteTemplateVersions(template, _)
            | Self::DeleteTemplate(template) => template.id().to_owned(),
            Self::PutHook { group: name, .. }
            | Self::DeleteHook { group: name, .. }
            | Self::CreateTemplate { name, .. }
            | Self::CreateRole { name, .. }
            | Self::AttachPolicy { role: name, .. }
            | Self::DetachPolicy { role: name, .. }
            | Self::SetBoundary { role: name, .. }
            | Self::DeleteRole(name) => name.clone(),
        };
        MutationKey { action: self.name(), resource }
    }

    /// Whether it removes something that running nodes may depend on.
    pub fn is_destructive(&self) -> bool {
        matches!(
            self,
            Self::DeleteNodegroup(_) | Self::DeleteTemplate(_) | Self::DeleteRole(_) | Self::DetachPolicy { .. }
        )
    }

    /// Whether it sets the management cluster's tag and no other.
    pub fn is_management_cluster_tag(&self) -> bool {
        matches!(self, Self::Tag(_, tags) if tags.keys().eq([names::MANAGEMENT_CLUSTER_TAG]))
    }
}

#[derive(Clone, Debug, PartialEq, strum::IntoStaticStr)]
pub enum TagTarget {
    #[strum(serialize = "TagNodegroup")]
    Nodegroup { id: NodegroupId, arn: String },
    #[strum(serialize = "TagAutoScalingGroup")]
    AutoScalingGroup(String),
    #[strum(serialize = "TagTemplate")]
    Template(String),
    #[strum(serialize = "TagRole")]
    Role(String),
}

impl TagTarget {
    pub fn for_nodegroup(id: NodegroupId, nodegroup: &Nodegroup) -> Self {
        Self::Nodegroup { id, arn: nodegroup.arn.clone() }
    }

    /// The name of the resource's tags in a [`FieldChange`].
    pub fn field_name(&self) -> &'static str {
        match self {
            Self::Nodegroup { .. } => "tags",
            Self::AutoScalingGroup(_) => "autoScalingGroup.tags",
            Self::Template(_) => "launchTemplate.tags",
            Self::Role(_) => "role.tags",
        }
    }
}

impl fmt::Display for TagTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nodegroup { id, .. } => write!(f, "node group {}", id.name),
            Self::AutoScalingGroup(name) => write!(f, "Auto Scaling group {name}"),
            Self::Template(id) => write!(f, "launch template {id}"),
            Self::Role(name) => write!(f, "IAM role {name}"),
        }
    }
}

/// AWS's response to a mutation.
#[derive(Clone, Debug)]
pub enum MutationResponse {
    Done,
    Nodegroup(Box<Nodegroup>),
    Update(EksUpdate),
    Template(LaunchTemplate),
    Version(i64),
    Role(Role),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CreateNodegroupRequest {
    pub template: Option<TemplateVersionId>,
    /// All three are unset when the template names the image, since EKS then rejects them (AMI-2, AMI-3).
    pub ami_type: Option<AmiType>,
    pub version: Option<KubernetesVersion>,
    pub release: Option<String>,
    pub shape: ImmutableConfig,
    pub settings: MutableConfig,
    pub tags: Tags,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct VersionUpdateRequest {
    pub template: Option<TemplateVersionId>,
    pub version: Option<KubernetesVersion>,
    pub release: Option<String>,
    pub force: bool,
}

/// Only what differs, so that a size which an autoscaler has just written survives.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct ConfigUpdateRequest {
    pub min: Option<i32>,
    pub max: Option<i32>,
    pub desired: Option<i32>,
    pub set_labels: Vec<(String, String)>,
    pub remove_labels: Vec<String>,
    pub set_taints: Vec<Taint>,
    pub remove_taints: Vec<Taint>,
    pub update: Option<UpdateConfig>,
    pub repair: Option<RepairConfig>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warm_pool: Option<WarmPoolConfig>,
}

/// One field that differs, for Events, status and `ekspool plan`. It never contains user data.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct FieldChange {
    pub field: FieldPath,
    pub from: Value,
    pub to: Value,
}

impl FieldChange {
    pub const DESIRED_SIZE: &str = "desiredSize";

    /// The entries in which two maps differ, each as `field[key]`.
    pub fn between_maps(field: &str, from: &Tags, to: &Tags) -> Vec<Self> {
        let keys: BTreeSet<_> = from.keys().chain(to.keys()).collect();
        keys.into_iter()
            .filter_map(|key| Self::between(format!("{field}[{key}]"), from.get(key), to.get(key)))
            .collect()
    }

    pub fn new(field: impl Into<FieldPath>, from: impl Serialize, to: impl Serialize) -> Self {
        Self { field: field.into(), from: json::to_compact_json(&from), to: json::to_compact_json(&to) }
    }

    pub fn between<T: Serialize + PartialEq>(field: impl Into<FieldPath>, from: T, to: T) -> Option<Self> {
        (from != to).then(|| Self::new(field, from, to))
    }
}

impl fmt::Display for FieldChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let format_value = |value: &Value| match value {
            blank if json::is_blank(blank) => "(none)".to_owned(),
            Value::String(text) => text.escape_debug().to_string(),
            other => other.to_string(),
        };
        write!(f, "{}: {} -> {}", self.field, format_value(&self.from), format_value(&self.to))
    }
}
