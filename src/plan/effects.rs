//! The query results that follow from a mutation that AWS accepted.
//!
//! Reading them back would cost a call, and could return the earlier state (ST-4, EC-8: eventual consistency).

use crate::{
    api::binding::{Binding, BoundTemplate},
    model::{
        Tags,
        account::Role,
        launch_template::{LaunchTemplate, LaunchTemplateData},
        mutation::{AwsMutation, MutationResponse, TagTarget},
        nodegroup::{Hook, Nodegroup, NodegroupState, TemplateVersionId},
        observed::{NodegroupId, ObservedState, Query, QueryResult},
    },
};
use std::{collections::BTreeSet, sync::Arc};

type QueryResults = Vec<(Query, QueryResult)>;

pub(super) fn predict_query_results(
    mutation: &AwsMutation,
    response: &MutationResponse,
    binding: &Binding,
    observed: &ObservedState,
) -> QueryResults {
    let state = PriorState { binding, observed };
    match (mutation, response) {
        (AwsMutation::CreateNodegroup(id, _), MutationResponse::Nodegroup(created)) => {
            vec![(Query::Nodegroup(id.clone()), QueryResult::Nodegroup(Arc::new(Some(created.as_ref().clone()))))]
        }
        (
            AwsMutation::UpdateNodegroupVersion(id, _) | AwsMutation::UpdateNodegroupConfig(id, _),
            MutationResponse::Update(update),
        ) => {
            let mut results = state.edit_nodegroup(id, |nodegroup| nodegroup.state = NodegroupState::Updating);
            let query = Query::Update((id.clone(), update.id.clone()));
            results.push((query, QueryResult::Update(Arc::new(Some(update.clone())))));
            results
        }
        (AwsMutation::DeleteNodegroup(id), _) => {
            state.edit_nodegroup(id, |nodegroup| nodegroup.state = NodegroupState::Deleting)
        }
        (AwsMutation::Tag(target, added), _) => state.edit_tags(target, |tags| tags.extend(added.clone())),
        (AwsMutation::Untag(target, keys), _) => {
            state.edit_tags(target, |tags| tags.retain(|key, _| !keys.contains(key)))
        }
        (AwsMutation::CreateTemplate { data, tags, .. }, MutationResponse::Template(created)) => {
            let template = LaunchTemplate { tags: tags.clone(), ..created.clone() };
            let mut results = build_template_results(created, Some(template));
            results.push(build_template_data_result(&created.id, created.latest_version, data));
            results
        }
        (AwsMutation::CreateTemplateVersion(template, data), MutationResponse::Version(version)) => {
            let mut results = state.edit_template(template.id(), |template| template.latest_version = *version);
            results.push(build_template_data_result(template.id(), *version, data));
            results
        }
        (AwsMutation::DeleteTemplateVersions(template, deleted), _) => {
            let id = template.id().to_owned();
            let mut versions = observed.version_numbers(id.clone()).cloned().unwrap_or_default();
            versions.retain(|version| !deleted.contains(version));
            vec![(Query::VersionNumbers(id), QueryResult::VersionNumbers(Arc::new(versions)))]
        }
        (AwsMutation::DeleteTemplate(template), _) => state
            .find_template(template.id())
            .map(|template| build_template_results(template, None))
            .unwrap_or_default(),
        (AwsMutation::PutHook { group, hook }, _) => state.replace_hook(group, &hook.name, Some(hook)),
        (AwsMutation::DeleteHook { group, name }, _) => state.replace_hook(group, name, None),
        (AwsMutation::CreateRole { name, .. }, MutationResponse::Role(role)) => vec![
            (Query::Role(name.clone()), QueryResult::Role(Arc::new(Some(role.clone())))),
            (Query::RolePolicies(name.clone()), QueryResult::RolePolicies(Arc::default())),
        ],
        (AwsMutation::AttachPolicy { role, policy }, _) => {
            state.edit_policies(role, |policies| policies.insert(policy.clone()))
        }
        (AwsMutation::DetachPolicy { role, policy }, _) => {
            state.edit_policies(role, |policies| policies.remove(policy))
        }
        (AwsMutation::SetBoundary { role, boundary }, _) => {
            state.edit_role(role, |role| role.boundary.clone_from(boundary))
        }
        (AwsMutation::DeleteRole(name), _) => vec![(Query::Role(name.clone()), QueryResult::Role(Arc::default()))],
        _ => Vec::new(),
    }
}

fn build_template_results(template: &LaunchTemplate, result: Option<LaunchTemplate>) -> QueryResults {
    let result = Arc::new(result);
    vec![
        (Query::Template(template.id.clone()), QueryResult::Template(result.clone())),
        (Query::TemplateByName(template.name.clone()), QueryResult::TemplateByName(result)),
    ]
}

fn build_template_data_result(template_id: &str, version: i64, data: &LaunchTemplateData) -> (Query, QueryResult) {
    let query = Query::TemplateData(TemplateVersionId::new(template_id, version));
    (query, QueryResult::TemplateData(Arc::new(Some(data.clone()))))
}

fn edit_copy<T: Clone>(prior: Option<&Option<T>>, edit: impl FnOnce(&mut T)) -> Arc<Option<T>> {
    let mut value = prior.cloned().flatten();
    if let Some(value) = &mut value {
        edit(value);
    }
    Arc::new(value)
}

/// The observed state before the mutation.
struct PriorState<'a> {
    binding: &'a Binding,
    observed: &'a ObservedState,
}

impl PriorState<'_> {
    fn edit_nodegroup(&self, id: &NodegroupId, edit: impl FnOnce(&mut Nodegroup)) -> QueryResults {
        let nodegroup = edit_copy(self.observed.nodegroup(id.clone()).ok(), edit);
        vec![(Query::Nodegroup(id.clone()), QueryResult::Nodegroup(nodegroup))]
    }

    fn edit_role(&self, name: &str, edit: impl FnOnce(&mut Role)) -> QueryResults {
        let role = edit_copy(self.observed.role(name.to_owned()).ok(), edit);
        vec![(Query::Role(name.to_owned()), QueryResult::Role(role))]
    }

    /// The planner may have read the template by ID or by name.
    fn find_template(&self, id: &str) -> Option<&LaunchTemplate> {
        match (self.observed.template(id.to_owned()), &self.binding.template) {
            (Ok(template), _) => template.as_ref(),
            (Err(_), BoundTemplate::Managed { name, .. }) => {
                self.observed.template_by_name(name.clone()).ok()?.as_ref()
            }
            (Err(_), BoundTemplate::None | BoundTemplate::Byo { .. }) => None,
        }
    }

    fn edit_template(&self, id: &str, edit: impl FnOnce(&mut LaunchTemplate)) -> QueryResults {
        let Some(prior) = self.find_template(id) else { return Vec::new() };
        let mut template = prior.clone();
        edit(&mut template);
        build_template_results(prior, Some(template))
    }

    fn edit_tags(&self, target: &TagTarget, edit: impl FnOnce(&mut Tags)) -> QueryResults {
        match target {
            TagTarget::Nodegroup { id, .. } => self.edit_nodegroup(id, |nodegroup| edit(&mut nodegroup.tags)),
            TagTarget::Template(id) => self.edit_template(id, |template| edit(&mut template.tags)),
            TagTarget::Role(name) => self.edit_role(name, |role| edit(&mut role.tags)),
            TagTarget::AutoScalingGroup(name) => {
                let prior = self.observed.auto_scaling_group(name.clone()).ok();
                let group = edit_copy(prior, |group| edit(&mut group.tags));
                vec![(Query::AutoScalingGroup(name.clone()), QueryResult::AutoScalingGroup(group))]
            }
        }
    }

    fn replace_hook(&self, group: &str, name: &str, replacement: Option<&Hook>) -> QueryResults {
        let others = self.observed.hooks(group.to_owned()).into_iter().flatten().filter(|hook| hook.name != name);
        let hooks = others.chain(replacement).cloned().collect();
        vec![(Query::Hooks(group.to_owned()), QueryResult::Hooks(Arc::new(hooks)))]
    }

    fn edit_policies(&self, role: &str, edit: impl FnOnce(&mut BTreeSet<String>) -> bool) -> QueryResults {
        let mut policies = self.observed.role_policies(role.to_owned()).cloned().unwrap_or_default();
        edit(&mut policies);
        vec![(Query::RolePolicies(role.to_owned()), QueryResult::RolePolicies(Arc::new(policies)))]
    }
}
