//! AWS over time: mutations, idempotency tokens, and eventually consistent reads.

use super::{
    catalog::Catalog,
    nodegroups::Operation,
    state::{AwsState, Creator, StoredRole, StoredTemplate},
};
use ekspool::{
    api::{names, version::KubernetesVersion},
    model::{
        Tags,
        account::ErrorClass::{self, Conflict, NotFound},
        launch_template::{LaunchTemplate, LaunchTemplateData},
        mutation::{AwsMutation, MutationResponse, TagTarget},
        nodegroup::Nodegroup,
        observed::{Query, QueryResult},
    },
};
use jiff::{SignedDuration, Timestamp};
use std::collections::{BTreeMap, HashMap};

pub struct AwsModel {
    pub now: Timestamp,
    pub state: AwsState,
    pub catalog: Catalog,
    /// How long reads still return the state from before a change (ST-4, EC-8: reads are eventually consistent).
    pub read_lag: SignedDuration,
    /// How many of the next node group operations are accepted and then fail.
    pub async_failure_count: u32,
    /// The operator's mutations that took effect.
    pub mutation_log: Vec<MutationRecord>,
    /// The running operation of each node group, by name.
    pub(super) operations: BTreeMap<String, Operation>,
    /// Earlier states, each with the time at which it was superseded.
    history: Vec<(Timestamp, AwsState)>,
    responses_by_token: HashMap<(&'static str, String), MutationResponse>,
    last_serial: u32,
}

pub struct MutationRecord {
    pub mutation: AwsMutation,
    pub state_before: AwsState,
    /// For a rollout that will succeed: the node group after it.
    pub rollout_result: Option<Nodegroup>,
}

impl AwsModel {
    pub fn new() -> Self {
        let default_role = StoredRole::new(names::DEFAULT_NODE_ROLE, Tags::new(), Creator::External);
        Self {
            now: "2027-01-01T00:00:00Z".parse().unwrap(),
            state: AwsState { roles: [(names::DEFAULT_NODE_ROLE.into(), default_role)].into(), ..AwsState::default() },
            catalog: Catalog { kubernetes: KubernetesVersion(33), ami_build: 2 },
            read_lag: SignedDuration::ZERO,
            async_failure_count: 0,
            mutation_log: Vec::new(),
            operations: BTreeMap::new(),
            history: Vec::new(),
            responses_by_token: HashMap::new(),
            last_serial: 0,
        }
    }

    /// The state that reads return.
    pub fn visible_state(&self) -> &AwsState {
        let stale = self.history.iter().find(|(superseded_at, _)| self.now < *superseded_at + self.read_lag);
        stale.map_or(&self.state, |(_, state)| state)
    }

    pub fn has_stale_reads(&self) -> bool {
        !std::ptr::eq(self.visible_state(), &self.state)
    }

    pub fn is_idle(&self) -> bool {
        self.operations.is_empty() && !self.has_stale_reads()
    }

    /// Whether the running operations, and all later ones, will succeed.
    pub fn will_succeed(&self) -> bool {
        self.async_failure_count == 0 && self.operations.values().all(|operation| !operation.fails)
    }

    pub fn answer_query(&self, query: &Query) -> QueryResult {
        let is_external = |id| self.state.templates.get(id).is_some_and(|stored| stored.creator == Creator::External);
        let is_consistent = match query {
            // An update's result may be visible before its effect on the node group is.
            Query::Update(_) => true,
            Query::Template(id) => is_external(id),
            Query::TemplateData(version) => is_external(&version.id),
            _ => false,
        };
        let state = if is_consistent { &self.state } else { self.visible_state() };
        state.answer_query(query).unwrap_or_else(|| self.catalog.answer_query(query))
    }

    /// Changes made through the result become visible after `read_lag`.
    pub fn edit_state(&mut self) -> &mut AwsState {
        let (now, read_lag) = (self.now, self.read_lag);
        self.history.retain(|(superseded_at, _)| now < *superseded_at + read_lag);
        if !read_lag.is_zero() {
            self.history.push((now, self.state.clone()));
        }
        &mut self.state
    }

    pub fn advance_clock(&mut self, seconds: i64) {
        let end = self.now + SignedDuration::from_secs(seconds);
        let mut due: Vec<_> = self.operations.extract_if(.., |_, operation| operation.ends_at <= end).collect();
        due.sort_by_key(|(_, operation)| operation.ends_at);
        for (name, operation) in due {
            self.now = operation.ends_at;
            self.finish_operation(&name, &operation);
        }
        self.now = end;
    }

    pub(super) fn allocate_serial(&mut self) -> u32 {
        self.last_serial += 1;
        self.last_serial
    }

    /// A call by the operator, which is logged.
    pub fn mutate(&mut self, mutation: &AwsMutation, token: &str) -> Result<MutationResponse, ErrorClass> {
        let token_key = (mutation.name(), token.to_owned());
        if let Some(response) = self.responses_by_token.get(&token_key) {
            return Ok(response.clone());
        }
        let state_before = self.state.clone();
        let response = self.apply_mutation(mutation, Creator::Operator)?;
        if !token.is_empty() {
            self.responses_by_token.insert(token_key, response.clone());
        }
        let rollout_result = match mutation {
            AwsMutation::UpdateNodegroupVersion(id, request) if !self.operations[&id.name].fails => {
                Some(self.apply_rollout(state_before.nodegroups[&id.name].description.clone(), request))
            }
            _ => None,
        };
        self.mutation_log.push(MutationRecord { mutation: mutation.clone(), state_before, rollout_result });
        Ok(response)
    }

    pub fn mutate_out_of_band(&mut self, mutation: &AwsMutation) -> Result<MutationResponse, ErrorClass> {
        self.apply_mutation(mutation, Creator::External)
    }

    fn apply_mutation(&mut self, mutation: &AwsMutation, caller: Creator) -> Result<MutationResponse, ErrorClass> {
        match mutation {
            AwsMutation::CreateNodegroup(id, request) => return self.create_nodegroup(&id.name, request, caller),
            AwsMutation::UpdateNodegroupVersion(id, request) => return self.start_rollout(&id.name, request),
            AwsMutation::UpdateNodegroupConfig(id, request) => return self.start_config_update(&id.name, request),
            AwsMutation::DeleteNodegroup(id) => self.delete_nodegroup(&id.name),
            AwsMutation::Tag(target, tags) => self.edit_tags(target)?.extend(tags.clone()),
            AwsMutation::Untag(target, keys) => self.edit_tags(target)?.retain(|key, _| !keys.contains(key)),
            AwsMutation::CreateTemplate { name, data, tags } => {
                return self.create_template(name, data, tags, caller).map(MutationResponse::Template);
            }
            AwsMutation::CreateTemplateVersion(template, data) => {
                let version = self.edit_template(template.id())?.add_version(data.as_ref().clone());
                return Ok(MutationResponse::Version(version));
            }
            AwsMutation::DeleteTemplateVersions(template, deleted) => {
                self.edit_template(template.id())?.versions.retain(|number, _| !deleted.contains(number));
            }
            AwsMutation::DeleteTemplate(template) => drop(self.edit_state().templates.remove(template.id())),
            AwsMutation::CreateRole { name, tags, .. } => {
                if self.state.roles.contains_key(name) {
                    return Err(Conflict);
                }
                let role = StoredRole::new(name, tags.clone(), caller);
                self.edit_state().roles.insert(name.clone(), role.clone());
                return Ok(MutationResponse::Role(role.description));
            }
            AwsMutation::AttachPolicy { role, policy } => drop(self.edit_role(role)?.policies.insert(policy.clone())),
            AwsMutation::DetachPolicy { role, policy } => {
                self.edit_state().roles.get_mut(role).map(|role| role.policies.remove(policy));
            }
            AwsMutation::DeleteRole(name) => {
                if self.state.roles.get(name).is_some_and(|role| !role.policies.is_empty()) {
                    return Err(Conflict);
                }
                self.edit_state().roles.remove(name);
            }
            other => panic!("the AWS model does not implement mutation {other:?}"),
        }
        Ok(MutationResponse::Done)
    }

    pub fn create_template(
        &mut self,
        name: &str,
        data: &LaunchTemplateData,
        tags: &Tags,
        creator: Creator,
    ) -> Result<LaunchTemplate, ErrorClass> {
        if self.state.find_template_by_name(name).is_some() {
            return Err(Conflict);
        }
        let id = format!("lt-{:017}", self.allocate_serial());
        let description = LaunchTemplate {
            id: id.clone(),
            name: name.into(),
            default_version: 1,
            latest_version: 1,
            tags: tags.clone(),
        };
        let versions = [(1, Some(data.clone()).into())].into();
        self.edit_state().templates.insert(id, StoredTemplate { description: description.clone(), versions, creator });
        Ok(description)
    }

    pub fn edit_template(&mut self, id: &str) -> Result<&mut StoredTemplate, ErrorClass> {
        self.edit_state().templates.get_mut(id).ok_or(NotFound)
    }

    fn edit_role(&mut self, name: &str) -> Result<&mut StoredRole, ErrorClass> {
        self.edit_state().roles.get_mut(name).ok_or(NotFound)
    }

    fn edit_tags(&mut self, target: &TagTarget) -> Result<&mut Tags, ErrorClass> {
        match target {
            TagTarget::Template(id) => Ok(&mut self.edit_template(id)?.description.tags),
            TagTarget::Role(name) => Ok(&mut self.edit_role(name)?.description.tags),
            TagTarget::Nodegroup { arn, .. } => {
                let stored = self.edit_state().nodegroups.values_mut().find(|stored| stored.description.arn == *arn);
                Ok(&mut stored.ok_or(NotFound)?.description.tags)
            }
            TagTarget::AutoScalingGroup(name) => {
                let mut nodegroups = self.edit_state().nodegroups.values_mut();
                let stored = nodegroups.find(|stored| stored.description.auto_scaling_groups.contains(name));
                Ok(&mut stored.ok_or(NotFound)?.auto_scaling_tags)
            }
        }
    }
}
