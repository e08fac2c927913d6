//! EKS's asynchronous operations on node groups, which may fail after they were accepted.

use super::{
    catalog::{Catalog, format_release},
    model::AwsModel,
    state::{Creator, StoredNodegroup},
};
use ekspool::{
    api::status::{Issue, UpdateState},
    model::{
        Tags,
        account::ErrorClass::{self, Conflict, NotFound, Rejected},
        mutation::{ConfigUpdateRequest, CreateNodegroupRequest, MutationResponse, VersionUpdateRequest},
        nodegroup::{EksUpdate, Nodegroup, NodegroupState},
    },
};
use jiff::{SignedDuration, Timestamp};

pub(super) struct Operation {
    kind: OperationKind,
    pub ends_at: Timestamp,
    pub fails: bool,
}

enum OperationKind {
    Creation,
    Rollout(VersionUpdateRequest),
    ConfigUpdate(Box<ConfigUpdateRequest>),
    Deletion,
}

impl AwsModel {
    pub(super) fn create_nodegroup(
        &mut self,
        name: &str,
        request: &CreateNodegroupRequest,
        creator: Creator,
    ) -> Result<MutationResponse, ErrorClass> {
        if self.state.nodegroups.contains_key(name) {
            return Err(Conflict);
        }
        let image_id = match &request.template {
            Some(template) => {
                self.state.find_template_data(&template.id, template.version).ok_or(NotFound)?.image_id.clone()
            }
            None => None,
        };
        let Catalog { kubernetes, ami_build } = self.catalog;
        // AMI-2: a custom AMI excludes an AMI type. CR-3: a node group starts at its cluster's version.
        if image_id.is_some() == request.ami_type.is_some()
            || request.version.is_some_and(|version| version != kubernetes)
            || !self.state.roles.values().any(|role| role.description.arn == request.shape.role_arn)
        {
            return Err(Rejected);
        }
        let serial = self.allocate_serial();
        let description = Nodegroup {
            name: name.into(),
            arn: format!("arn:{name}/{serial}"),
            version: Some(kubernetes),
            release: image_id.or(request.release.clone()).or(Some(format_release(kubernetes, ami_build))),
            ami_type: Some(request.ami_type.map_or("CUSTOM".into(), |ami_type| ami_type.to_string())),
            template: request.template.clone(),
            immutable_config: request.shape.clone(),
            settings: request.settings.clone(),
            tags: request.tags.clone(),
            auto_scaling_groups: vec![format!("eks-{name}-{serial}")],
            created_at: Some(self.now),
            ..Nodegroup::default()
        };
        let stored = StoredNodegroup {
            description: description.clone(),
            auto_scaling_tags: Tags::new(),
            updates: Vec::new(),
            creator,
        };
        self.edit_state().nodegroups.insert(name.into(), stored);
        self.start_operation(name, OperationKind::Creation);
        Ok(MutationResponse::Nodegroup(Box::new(description)))
    }

    pub(super) fn start_rollout(
        &mut self,
        name: &str,
        request: &VersionUpdateRequest,
    ) -> Result<MutationResponse, ErrorClass> {
        let nodegroup = self.require_active_nodegroup(name)?;
        if let Some(template) = &request.template {
            self.state.find_template_data(&template.id, template.version).ok_or(NotFound)?;
        }
        // AMI-3: a custom AMI excludes a version and a release.
        if nodegroup.has_custom_ami() && (request.version.is_some() || request.release.is_some()) {
            return Err(Rejected);
        }
        Ok(self.start_update(name, OperationKind::Rollout(request.clone())))
    }

    pub(super) fn start_config_update(
        &mut self,
        name: &str,
        request: &ConfigUpdateRequest,
    ) -> Result<MutationResponse, ErrorClass> {
        let sizes = apply_config_update(self.require_active_nodegroup(name)?.clone(), request).settings.sizes;
        if !(sizes.min..=sizes.max).contains(&sizes.desired) {
            return Err(Rejected);
        }
        Ok(self.start_update(name, OperationKind::ConfigUpdate(Box::new(request.clone()))))
    }

    pub(super) fn delete_nodegroup(&mut self, name: &str) {
        if self.state.find_nodegroup(name).is_some_and(|nodegroup| nodegroup.state != NodegroupState::Deleting) {
            self.start_operation(name, OperationKind::Deletion);
        }
    }

    fn require_active_nodegroup(&self, name: &str) -> Result<&Nodegroup, ErrorClass> {
        let nodegroup = self.state.find_nodegroup(name).ok_or(NotFound)?;
        if nodegroup.state == NodegroupState::Active { Ok(nodegroup) } else { Err(Conflict) }
    }

    fn start_update(&mut self, name: &str, kind: OperationKind) -> MutationResponse {
        let update = EksUpdate {
            id: format!("update-{}", self.allocate_serial()),
            replaces_nodes: matches!(kind, OperationKind::Rollout(_)),
            state: UpdateState::InProgress,
            errors: Vec::new(),
            created_at: Some(self.now),
        };
        self.start_operation(name, kind);
        self.state.nodegroups.get_mut(name).unwrap().updates.push(update.clone());
        MutationResponse::Update(update)
    }

    fn start_operation(&mut self, name: &str, kind: OperationKind) {
        let (state, seconds) = match kind {
            OperationKind::Creation => (NodegroupState::Creating, 120),
            OperationKind::Rollout(_) => (NodegroupState::Updating, 150),
            OperationKind::ConfigUpdate(_) => (NodegroupState::Updating, 3),
            OperationKind::Deletion => (NodegroupState::Deleting, 120),
        };
        let fails = self.async_failure_count > 0;
        self.async_failure_count -= u32::from(fails);
        self.edit_state().nodegroups.get_mut(name).unwrap().description.state = state;
        let ends_at = self.now + SignedDuration::from_secs(seconds);
        self.operations.insert(name.into(), Operation { kind, ends_at, fails });
    }

    pub(super) fn finish_operation(&mut self, name: &str, operation: &Operation) {
        let mut stored = self.edit_state().nodegroups.remove(name).unwrap();
        let active = Nodegroup { modified_at: Some(self.now), state: NodegroupState::Active, ..stored.description };
        let issues = vec![Issue { code: "InternalFailure".into(), ..Issue::default() }];
        stored.description = match (&operation.kind, operation.fails) {
            (OperationKind::Deletion, false) => return,
            (OperationKind::Deletion, true) => Nodegroup { state: NodegroupState::DeleteFailed, issues, ..active },
            (OperationKind::Creation, true) => Nodegroup { state: NodegroupState::CreateFailed, issues, ..active },
            (OperationKind::Rollout(request), false) => self.apply_rollout(active, request),
            (OperationKind::ConfigUpdate(request), false) => apply_config_update(active, request),
            // UV-14: after a failed update the node group has its old settings.
            _ => active,
        };
        for update in stored.updates.iter_mut().filter(|update| update.state.is_open()) {
            update.state = if operation.fails { UpdateState::Failed } else { UpdateState::Successful };
        }
        self.state.nodegroups.insert(name.into(), stored);
    }

    /// UV-1, UV-2: an omitted version or release moves to the newest one.
    pub(super) fn apply_rollout(&self, mut nodegroup: Nodegroup, request: &VersionUpdateRequest) -> Nodegroup {
        nodegroup.template = request.template.clone().or(nodegroup.template);
        let version = request.version.unwrap_or(self.catalog.kubernetes);
        let image_id = self.state.find_running_data(&nodegroup).and_then(|data| data.image_id.clone());
        if image_id.is_none() {
            nodegroup.version = Some(version);
        }
        nodegroup.release =
            image_id.or(request.release.clone()).or(Some(format_release(version, self.catalog.ami_build)));
        nodegroup
    }
}

fn apply_config_update(mut nodegroup: Nodegroup, request: &ConfigUpdateRequest) -> Nodegroup {
    let settings = &mut nodegroup.settings;
    settings.sizes.min = request.min.unwrap_or(settings.sizes.min);
    settings.sizes.max = request.max.unwrap_or(settings.sizes.max);
    settings.sizes.desired = request.desired.unwrap_or(settings.sizes.desired);
    settings.labels.retain(|key, _| !request.remove_labels.contains(key));
    settings.labels.extend(request.set_labels.clone());
    for taint in request.remove_taints.iter().chain(&request.set_taints) {
        settings.taints.retain(|old| !taint.has_same_key_and_effect(old));
    }
    settings.taints.extend(request.set_taints.clone());
    settings.update = request.update.unwrap_or(settings.update);
    settings.repair = request.repair.clone().unwrap_or(settings.repair.clone());
    nodegroup
}
