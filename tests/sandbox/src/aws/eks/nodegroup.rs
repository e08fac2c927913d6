//! A node group, its health and its updates.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{launch::LaunchSpec, lifecycle::RunningOperation, settings::Settings};
use crate::aws::{amis::Family, autoscaling::group::Asg, region::Region, tags::Tags};

pub const NODE_CREATION_FAILURE: &str = "NodeCreationFailure";

pub fn format_nodegroup_key(cluster: &str, name: &str) -> String {
    format!("{cluster}/{name}")
}

pub fn to_epoch_seconds(time: Timestamp) -> f64 {
    time.as_millisecond() as f64 / 1000.0
}

/// ST-1: EKS's node group statuses. `DEGRADED` is `Active` with a health issue.
#[derive(Clone, Copy, PartialEq)]
pub enum NodegroupStatus {
    Creating,
    CreateFailed,
    Active,
    Updating,
    Deleting,
    DeleteFailed,
}

/// A health issue, or the error of an update.
#[derive(Clone)]
pub struct Issue {
    pub code: String,
    pub message: String,
    pub resources: Vec<String>,
}

impl Issue {
    pub fn new(code: &str, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into(), resources: Vec::new() }
    }

    pub fn from_code(code: &str) -> Self {
        match code {
            // CR-7: the message for instances that do not join.
            NODE_CREATION_FAILURE => Self::new(code, "Instances failed to join the kubernetes cluster"),
            // ST-10: the message for a deletion that a dependent resource blocks.
            "Ec2SecurityGroupDeletionFailure" => {
                Self::new(code, "DependencyViolation - resource has a dependent object")
            }
            _ => Self::new(code, format!("The node group failed with {code}.")),
        }
    }
}

#[derive(Clone, Copy)]
pub enum UpdateKind {
    Version,
    Rollback,
    Config,
}

#[derive(Clone)]
pub enum UpdateStatus {
    InProgress,
    Successful,
    Failed(Issue),
}

#[derive(Clone)]
pub struct Update {
    pub kind: UpdateKind,
    pub status: UpdateStatus,
    /// ST-6: the parameters that DescribeUpdate returns.
    pub params: Vec<(&'static str, String)>,
    pub created: Timestamp,
}

impl Update {
    pub fn describe(&self, id: &str) -> Value {
        let (status, errors) = match &self.status {
            UpdateStatus::InProgress => ("InProgress", json!([])),
            UpdateStatus::Successful => ("Successful", json!([])),
            UpdateStatus::Failed(Issue { code, message, resources }) => {
                ("Failed", json!([{"errorCode": code, "errorMessage": message, "resourceIds": resources}]))
            }
        };
        let kind = match self.kind {
            UpdateKind::Version => "VersionUpdate",
            UpdateKind::Rollback => "VersionRollback",
            UpdateKind::Config => "ConfigUpdate",
        };
        json!({
            "id": id,
            "type": kind,
            "status": status,
            "params": self.params.iter().map(|(kind, value)| json!({"type": kind, "value": value})).collect::<Value>(),
            "createdAt": to_epoch_seconds(self.created),
            "errors": errors,
        })
    }
}

/// CR-6: the fields that no update can change.
#[derive(Clone)]
pub struct ImmutableConfig {
    pub node_role: String,
    pub capacity_type: CapacityType,
    /// The instance types of the request, not of the launch template.
    pub instance_types: Vec<String>,
    pub disk_size: Option<usize>,
    pub remote_access: Value,
}

#[derive(Clone, Copy, PartialEq, serde::Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum CapacityType {
    OnDemand,
    Spot,
    CapacityBlock,
}

impl CapacityType {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::OnDemand => "ON_DEMAND",
            Self::Spot => "SPOT",
            Self::CapacityBlock => "CAPACITY_BLOCK",
        }
    }
}

#[derive(Clone)]
pub struct Nodegroup {
    pub cluster: String,
    pub name: String,
    pub arn: String,
    pub status: NodegroupStatus,
    pub immutable: ImmutableConfig,
    pub launch: LaunchSpec,
    pub settings: Settings,
    pub asg: Asg,
    pub tags: Tags,
    pub issues: Vec<Issue>,
    pub updates: BTreeMap<String, Update>,
    pub running: Option<RunningOperation>,
    pub created: Timestamp,
    pub modified: Timestamp,
}

impl Nodegroup {
    pub fn key(&self) -> String {
        format_nodegroup_key(&self.cluster, &self.name)
    }

    /// LT-16: a deleted launch template is a health issue too.
    fn list_health_issues(&self, region: &Region) -> Vec<Issue> {
        let mut issues = self.issues.clone();
        if self.status == NodegroupStatus::Active
            && let Some(source) = &self.launch.source
            && region.templates.by_id.current(&source.id).is_none()
        {
            issues.push(Issue::from_code("SourceEc2LaunchTemplateNotFound"));
        }
        issues
    }

    pub fn describe(&self, region: &Region) -> Value {
        let Self { immutable, launch, settings, asg, .. } = self;
        let issues = self.list_health_issues(region);
        let status = match self.status {
            NodegroupStatus::Creating => "CREATING",
            NodegroupStatus::CreateFailed => "CREATE_FAILED",
            NodegroupStatus::Active if issues.is_empty() => "ACTIVE",
            NodegroupStatus::Active => "DEGRADED",
            NodegroupStatus::Updating => "UPDATING",
            NodegroupStatus::Deleting => "DELETING",
            NodegroupStatus::DeleteFailed => "DELETE_FAILED",
        };
        let issues = issues
            .iter()
            .map(|issue| json!({"code": issue.code, "message": issue.message, "resourceIds": issue.resources}));
        // LT-1, LT-3: the response has the template's id, its name, and the resolved version number.
        let template = launch
            .source
            .as_ref()
            .map(|source| json!({"id": source.id, "name": source.name, "version": source.version.number.to_string()}));
        // CR-4, ST-7: the disk size defaults to 20 GiB (Windows: 50), and is omitted with a launch template.
        let default_disk = if launch.family() == Some(Family::Windows) { 50 } else { 20 };
        let disk_size = launch.source.is_none().then(|| immutable.disk_size.unwrap_or(default_disk));
        json!({
            "nodegroupName": self.name,
            "nodegroupArn": self.arn,
            "clusterName": self.cluster,
            "status": status,
            "createdAt": to_epoch_seconds(self.created),
            "modifiedAt": to_epoch_seconds(self.modified),
            // AMI-6: a custom AMI is described as `CUSTOM`, with its id as the release version.
            "amiType": launch.ami_type.map_or("CUSTOM", |ami_type| ami_type.name),
            "version": launch.version,
            "releaseVersion": launch.release,
            "launchTemplate": template,
            "capacityType": immutable.capacity_type.as_str(),
            "instanceTypes": launch.get_template_instance_type().is_none().then(|| launch.list_instance_types(immutable)),
            "diskSize": disk_size,
            "remoteAccess": immutable.remote_access,
            "nodeRole": immutable.node_role,
            "subnets": asg.subnets.iter().map(|subnet| &subnet.id).collect::<Vec<_>>(),
            // AS-8: this is the Auto Scaling group's current size, including an update's surge.
            "scalingConfig": {"minSize": asg.size.min, "maxSize": asg.size.max, "desiredSize": asg.size.desired},
            "labels": settings.labels,
            "taints": (!settings.taints.is_empty()).then_some(&settings.taints),
            "updateConfig": settings.update_config,
            "nodeRepairConfig": settings.repair_config,
            "warmPoolConfig": settings.warm_pool,
            "resources": (self.status != NodegroupStatus::Creating).then(|| json!({"autoScalingGroups": [{"name": asg.name}]})),
            "health": {"issues": issues.collect::<Value>()},
            "tags": self.tags,
        })
    }
}
