//! A common representation of the changes in a plan and of the calls in the AWS call log.

use ekspool::api::names::derive_second_nodegroup_name;
use sandbox::aws::Call;
use serde_json::Value;
use std::collections::BTreeSet;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operation {
    Create,
    Delete,
    Rollout,
    /// A size or a label, with its new value.
    Set(String, String),
    /// Any other in-place change, identified by its field in the plan without the `[key]` suffix.
    Change(String),
}

impl Operation {
    fn from_assignment(field: impl Into<String>, value: &Value) -> Self {
        Self::Set(field.into(), value.to_string())
    }

    /// `plan` is one entry of `ekspool plan -o json`.
    pub fn list_predicted(plan: &Value) -> BTreeSet<Self> {
        if plan["action"] == "create" {
            return [Self::Create].into();
        }
        let to_operation = |change: &Value| {
            if change["replacesNodes"] == true {
                return (plan["action"] == "replace").then_some(Self::Rollout);
            }
            let field = change["field"].as_str().unwrap();
            match field.split('[').next().unwrap() {
                "existingNodegroup" => None,
                _ if change["policy"] == true => None,
                "nodegroup" => Some(Self::Delete),
                "minSize" | "maxSize" | "desiredSize" | "labels" => Some(Self::from_assignment(field, &change["to"])),
                prefix if prefix.starts_with("role") => Some(Self::Change("role".into())),
                prefix => Some(Self::Change(prefix.into())),
            }
        };
        plan["changes"].as_array().unwrap().iter().filter_map(to_operation).collect()
    }

    pub fn list_performed(call: &Call) -> Vec<Self> {
        let operation = match (call.service.as_str(), call.action.as_str()) {
            (_, "UpdateNodegroupConfig") => return Self::list_config_changes(&call.request),
            (_, "CreateNodegroup" | "CreateLaunchTemplate") => Self::Create,
            (_, "UpdateNodegroupVersion" | "CreateLaunchTemplateVersion" | "DeleteLaunchTemplateVersions") => {
                Self::Rollout
            }
            (_, "DeleteNodegroup") => Self::Delete,
            (_, "PutLifecycleHook" | "DeleteLifecycleHook") => Self::Change("lifecycleHooks".into()),
            ("eks", _) => Self::Change("tags".into()),
            ("autoscaling", _) => Self::Change("autoScalingGroup.tags".into()),
            ("ec2", _) => Self::Change("launchTemplate.tags".into()),
            (_, _) => Self::Change("role".into()),
        };
        vec![operation]
    }

    /// A plan does not list a replacement's steps: the new node group with its tags and lifecycle hooks, the temporary
    /// sizes and taint, and the deletion of one node group.
    pub fn is_part_of_replacement(&self) -> bool {
        match self {
            Self::Create | Self::Delete => true,
            Self::Set(field, _) => field.ends_with("Size"),
            Self::Change(field) => ["taints", "autoScalingGroup.tags", "lifecycleHooks"].contains(&field.as_str()),
            Self::Rollout => false,
        }
    }

    fn list_config_changes(request: &Value) -> Vec<Self> {
        let mut operations = Vec::new();
        for (field, size) in request["scalingConfig"].as_object().into_iter().flatten() {
            operations.push(Self::from_assignment(field, size));
        }
        for (key, value) in request["labels"]["addOrUpdateLabels"].as_object().into_iter().flatten() {
            operations.push(Self::from_assignment(format!("labels[{key}]"), value));
        }
        for key in request["labels"]["removeLabels"].as_array().into_iter().flatten() {
            operations.push(Self::from_assignment(format!("labels[{}]", key.as_str().unwrap()), &Value::Null));
        }
        for field in ["taints", "updateConfig", "nodeRepairConfig", "warmPoolConfig"] {
            if !request[field].is_null() {
                operations.push(Self::Change(field.into()));
            }
        }
        operations
    }
}

/// Whether `call` successfully mutated the node group, Auto Scaling group, launch template or role of `pool`.
pub fn is_mutation_of_pool(pool: &Value, call: &Call) -> bool {
    let (status, request) = (&pool["status"], call.request.to_string());
    let nodegroup = &status["nodegroup"];
    let is_same_account = nodegroup["arn"].as_str().is_some_and(|arn| arn.contains(&call.account));
    // A standalone pool records a generated role name only in its binding.
    let binding = pool["metadata"]["annotations"]["ekspool.dev/binding"].as_str().unwrap_or_default();
    let binding: Value = serde_json::from_str(binding).unwrap_or_default();
    let resource_ids = [
        &nodegroup["arn"],
        &nodegroup["autoScalingGroups"][0],
        &status["launchTemplateID"],
        &pool["spec"]["roleName"],
        &binding["role"],
    ];
    let is_same_resource = match call.request.get("nodegroupName") {
        Some(name) => is_same_pool(name.as_str().unwrap(), nodegroup["name"].as_str().unwrap_or_default()),
        None => resource_ids.iter().any(|id| id.is_string() && request.contains(&id.to_string())),
    };
    is_successful_mutation(call) && is_same_account && is_same_resource
}

/// Whether two node group names are equal, or are the two names between which a pool alternates.
fn is_same_pool(left: &str, right: &str) -> bool {
    left == right || derive_second_nodegroup_name(left) == right || left == derive_second_nodegroup_name(right)
}

pub fn is_successful_mutation(call: &Call) -> bool {
    call.mutating && call.error.is_none() && !call.replay
}
