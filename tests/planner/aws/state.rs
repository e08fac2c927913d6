//! The mutable resources of the AWS account at one point in time.

use super::catalog::ACCOUNT_ID;
use ekspool::model::{
    Tags,
    account::Role,
    launch_template::{LaunchTemplate, LaunchTemplateData},
    nodegroup::{AutoScalingGroup, EksUpdate, Nodegroup},
    observed::{Query, QueryResult},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

#[derive(Clone, Default)]
pub struct AwsState {
    /// By name.
    pub nodegroups: BTreeMap<String, StoredNodegroup>,
    /// By ID.
    pub templates: BTreeMap<String, StoredTemplate>,
    /// By name.
    pub roles: BTreeMap<String, StoredRole>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Creator {
    Operator,
    External,
}

#[derive(Clone)]
pub struct StoredNodegroup {
    pub description: Nodegroup,
    pub auto_scaling_tags: Tags,
    pub updates: Vec<EksUpdate>,
    pub creator: Creator,
}

#[derive(Clone)]
pub struct StoredTemplate {
    pub description: LaunchTemplate,
    pub versions: BTreeMap<i64, Arc<Option<LaunchTemplateData>>>,
    pub creator: Creator,
}

#[derive(Clone)]
pub struct StoredRole {
    pub description: Role,
    pub policies: BTreeSet<String>,
    pub creator: Creator,
}

impl StoredNodegroup {
    pub fn list_provider_ids(&self) -> Vec<String> {
        let Nodegroup { auto_scaling_groups, settings, .. } = &self.description;
        (0..settings.sizes.desired).map(|index| format!("aws:///a/i-{}-{index}", auto_scaling_groups[0])).collect()
    }
}

impl StoredTemplate {
    pub fn add_version(&mut self, data: LaunchTemplateData) -> i64 {
        self.description.latest_version += 1;
        self.versions.insert(self.description.latest_version, Arc::new(Some(data)));
        self.description.latest_version
    }
}

impl StoredRole {
    pub fn new(name: &str, tags: Tags, creator: Creator) -> Self {
        let arn = format!("arn:aws:iam::{ACCOUNT_ID}:role/{name}");
        Self { description: Role { arn, path: "/".into(), boundary: None, tags }, policies: BTreeSet::new(), creator }
    }
}

impl AwsState {
    pub fn find_nodegroup(&self, name: &str) -> Option<&Nodegroup> {
        self.nodegroups.get(name).map(|stored| &stored.description)
    }

    pub fn list_nodegroups(&self) -> impl Iterator<Item = &Nodegroup> {
        self.nodegroups.values().map(|stored| &stored.description)
    }

    pub fn list_role_users(&self, role: &str) -> impl Iterator<Item = &Nodegroup> {
        self.list_nodegroups().filter(move |nodegroup| nodegroup.role_name() == role)
    }

    pub fn find_template_by_name(&self, name: &str) -> Option<&StoredTemplate> {
        self.templates.values().find(|template| template.description.name == name)
    }

    pub fn find_template_data(&self, id: &str, version: i64) -> Option<&LaunchTemplateData> {
        self.templates.get(id)?.versions.get(&version)?.as_ref().as_ref()
    }

    pub fn find_running_data(&self, nodegroup: &Nodegroup) -> Option<&LaunchTemplateData> {
        nodegroup.template.as_ref().and_then(|running| self.find_template_data(&running.id, running.version))
    }

    /// Returns `None` for a query about resources that are not part of this state.
    pub fn answer_query(&self, query: &Query) -> Option<QueryResult> {
        let list_updates = |name: &str| self.nodegroups.get(name).into_iter().flat_map(|stored| &stored.updates);
        let describe_template =
            |template: Option<&StoredTemplate>| Arc::new(template.map(|template| template.description.clone()));
        Some(match query {
            Query::Nodegroup(id) => QueryResult::Nodegroup(self.find_nodegroup(&id.name).cloned().into()),
            Query::NodegroupNames(_) => {
                QueryResult::NodegroupNames(Arc::new(self.nodegroups.keys().cloned().collect()))
            }
            Query::UpdateIds(id) => {
                QueryResult::UpdateIds(Arc::new(list_updates(&id.name).map(|update| update.id.clone()).collect()))
            }
            Query::Update((id, update_id)) => {
                QueryResult::Update(list_updates(&id.name).find(|update| update.id == *update_id).cloned().into())
            }
            Query::AutoScalingGroup(name) => {
                let stored =
                    self.nodegroups.values().find(|stored| stored.description.auto_scaling_groups.contains(name));
                QueryResult::AutoScalingGroup(Arc::new(stored.map(|stored| AutoScalingGroup {
                    desired: stored.description.settings.sizes.desired,
                    provider_ids: stored.list_provider_ids(),
                    outdated_ids: Vec::new(),
                    tags: stored.auto_scaling_tags.clone(),
                })))
            }
            Query::Template(id) => QueryResult::Template(describe_template(self.templates.get(id))),
            Query::TemplateByName(name) => {
                QueryResult::TemplateByName(describe_template(self.find_template_by_name(name)))
            }
            Query::TemplateData(id) => {
                let data = self.templates.get(&id.id).and_then(|template| template.versions.get(&id.version));
                QueryResult::TemplateData(data.cloned().unwrap_or_default())
            }
            Query::VersionNumbers(id) => QueryResult::VersionNumbers(Arc::new(
                self.templates.get(id).into_iter().flat_map(|template| template.versions.keys().copied()).collect(),
            )),
            Query::Role(name) => QueryResult::Role(self.roles.get(name).map(|role| role.description.clone()).into()),
            Query::RolePolicies(name) => QueryResult::RolePolicies(
                self.roles.get(name).map(|role| role.policies.clone()).unwrap_or_default().into(),
            ),
            // EKS creates one instance profile for each node group.
            Query::RoleInstanceProfiles(name) => QueryResult::RoleInstanceProfiles(Arc::new(
                self.list_role_users(name).map(|nodegroup| format!("eks-{}", nodegroup.name)).collect(),
            )),
            _ => return None,
        })
    }
}
