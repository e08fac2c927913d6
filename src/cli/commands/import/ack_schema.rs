//! The spec of the `Nodegroup` kind of AWS Controllers for Kubernetes (ACK).

use crate::{
    api::pool::{self, Scaling, TaintEffect, UpdateConfig},
    model::Tags,
};
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodegroupSpec {
    pub ami_type: Option<String>,
    pub capacity_type: Option<String>,
    pub client_request_token: Option<String>,
    pub cluster_name: Option<String>,
    pub cluster_ref: Option<Reference>,
    pub disk_size: Option<i32>,
    pub instance_types: Vec<String>,
    pub labels: Tags,
    pub launch_template: Option<LaunchTemplate>,
    pub name: Option<String>,
    pub node_role: Option<String>,
    pub node_role_ref: Option<Reference>,
    pub release_version: Option<String>,
    pub remote_access: Option<RemoteAccess>,
    pub scaling_config: Option<Scaling>,
    pub subnet_refs: Vec<Reference>,
    pub subnets: Vec<String>,
    pub tags: Tags,
    pub taints: Vec<Taint>,
    pub update_config: Option<UpdateConfig>,
    pub version: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Reference {
    pub from: ObjectReference,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ObjectReference {
    pub name: String,
    pub namespace: Option<String>,
}

#[derive(Deserialize)]
pub struct LaunchTemplate {
    pub id: Option<String>,
    pub name: Option<String>,
    pub version: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RemoteAccess {
    pub ec2_ssh_key: Option<String>,
    pub source_security_group_refs: Vec<Reference>,
    pub source_security_groups: Vec<String>,
}

#[derive(Deserialize)]
pub struct Taint {
    key: String,
    #[serde(default)]
    value: String,
    effect: Effect,
}

#[derive(Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
enum Effect {
    NoSchedule,
    NoExecute,
    PreferNoSchedule,
}

impl From<Taint> for pool::Taint {
    fn from(Taint { key, value, effect }: Taint) -> Self {
        let effect = match effect {
            Effect::NoSchedule => TaintEffect::NoSchedule,
            Effect::NoExecute => TaintEffect::NoExecute,
            Effect::PreferNoSchedule => TaintEffect::PreferNoSchedule,
        };
        Self { key, value, effect }
    }
}
