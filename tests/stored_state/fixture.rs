//! The format of `fixtures/state.json`, which `EKSPOOL_UPDATE=1 make upgrade-test` records from the released binary.
//!
//! The simulator and the API server generate ids, so the file has a `${placeholder}` for each one that is referenced.

use crate::environment::UpgradeEnvironment;
use sandbox::{EKS_CONFIG, Kind, MACHINE_POOL, POOL, SECRET, get_repository_root};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::{collections::BTreeMap, path::PathBuf};

/// Owners come before the objects that they own.
pub const RECORDED_KINDS: [Kind; 4] = [MACHINE_POOL, EKS_CONFIG, SECRET, POOL];

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Fixture {
    /// The AWS mutations whose asynchronous work had ended, oldest first.
    pub finished_mutations: Vec<RecordedMutation>,
    pub mutations_in_progress: Vec<RecordedMutation>,
    /// In the order of [`RECORDED_KINDS`].
    pub objects: Vec<Value>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RecordedMutation {
    pub service: String,
    pub action: String,
    pub request: Value,
    /// The error code with which the work failed after EKS had accepted the request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub late_failure: Option<String>,
}

pub fn get_fixture_path(file_name: &str) -> PathBuf {
    get_repository_root().join("tests/stored_state/fixtures").join(file_name)
}

pub fn build_uid_placeholder(object: &Value) -> String {
    format!("${{uid {} {}}}", object["kind"].as_str().unwrap(), object["metadata"]["name"].as_str().unwrap())
}

/// The generated AWS ids that exist, by placeholder.
pub fn collect_aws_ids(environment: &UpgradeEnvironment) -> BTreeMap<String, String> {
    let mut ids = BTreeMap::new();
    let mut insert_id = |label: String, id: &Value| {
        if let Some(id) = id.as_str() {
            ids.insert(format!("${{{label}}}"), id.to_owned());
        }
    };
    let templates = environment.call_aws("ec2", "DescribeLaunchTemplates", json!({}));
    for template in templates["LaunchTemplates"].as_array().unwrap() {
        insert_id(
            format!("template {}", template["LaunchTemplateName"].as_str().unwrap()),
            &template["LaunchTemplateId"],
        );
    }
    for name in environment.list_nodegroup_names() {
        let nodegroup = environment.describe_nodegroup(&name);
        insert_id(format!("arn {name}"), &nodegroup["nodegroupArn"]);
        insert_id(format!("autoScalingGroup {name}"), &nodegroup["resources"]["autoScalingGroups"][0]["name"]);
        for (index, update) in list_updates(environment, &name).iter().enumerate() {
            insert_id(format!("update {name} {index}"), &update["id"]);
        }
    }
    ids
}

/// Oldest first.
fn list_updates(environment: &UpgradeEnvironment, nodegroup_name: &str) -> Vec<Value> {
    let ids = environment.call_aws("eks", "ListUpdates", json!({"name": "demo", "nodegroupName": nodegroup_name}));
    let describe_update = |id: &Value| {
        let request = json!({"name": "demo", "nodegroupName": nodegroup_name, "updateId": id});
        environment.call_aws("eks", "DescribeUpdate", request)["update"].take()
    };
    let mut updates: Vec<_> = ids["updateIds"].as_array().unwrap().iter().map(describe_update).collect();
    let get_creation_time = |update: &Value| update["createdAt"].as_f64().unwrap();
    updates.sort_by(|left, right| get_creation_time(left).total_cmp(&get_creation_time(right)));
    updates
}
