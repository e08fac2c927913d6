//! Creates a managed launch template and its versions, and prunes old versions.

use super::{
    ownership,
    selection::{SelectedTemplate, TemplateSource},
    unapplied,
};
use crate::{
    api::names,
    model::{
        desired::{DesiredNodegroup, UserDataSource},
        launch_template::{LaunchTemplate, OwnedTemplate},
        mutation::{AwsMutation, FieldChange},
        nodegroup::{Nodegroup, TemplateVersionId},
        observed::{PlanResult, ignore_blocked},
    },
    plan::{input::PlanInput, mutation::PlannedMutation, sub_plan::SubPlan, tags},
    util::json,
};

/// The number of recent versions that are kept besides those in use.
const KEPT_VERSION_COUNT: usize = 3;
/// EC-7: one call deletes at most this many versions.
const MAX_VERSIONS_PER_DELETION: usize = 200;

/// Returns the version to give to EKS, or plans its creation and returns `None`.
pub(in crate::plan) fn ensure_template_version(
    plan: &mut SubPlan,
    input: &PlanInput,
    desired: &DesiredNodegroup,
    selected: &SelectedTemplate,
    nodegroup: Option<&Nodegroup>,
) -> PlanResult<Option<TemplateVersionId>> {
    let TemplateSource::Managed { template, version: None } = &selected.source else { return Ok(selected.version()) };
    let (name, defaults) = ownership::get_bound_template(input)?;
    let tags = ownership::build_template_tags(plan, input, desired, name);
    let mut data = Box::new(selected.data.as_ref().clone());
    data.description = Some(defaults.description().to_owned());
    data.instance_tags = tags.clone();
    if let UserDataSource::Ready { secret, .. } = &desired.bootstrap {
        data.instance_tags.insert(names::CAPA_SECRET_TAG.into(), secret.to_string());
    }
    let user_data_digest = data.user_data.as_ref().map(|user_data| json::compute_sha256(user_data.as_bytes()));
    let latest_version = template.as_ref().map(|(template, _)| template.latest_version);
    // The ID of an earlier template prevents EC2 from replaying the creation of one that has since been deleted.
    let template_id = template.as_ref().map(|(template, _)| template.id.as_str()).or(input.binding.template.id());
    let token_input = (data.compute_digest(), user_data_digest, &data.instance_tags, template_id, latest_version);
    let token = input.compute_client_token(&token_input);
    let (mutation, change) = match template {
        None => {
            let tags = tags::add_management_cluster_tag(input, tags);
            let change = FieldChange::new("launchTemplate", (), name);
            (AwsMutation::CreateTemplate { name: name.to_owned(), data, tags }, change)
        }
        Some((template, owned)) => {
            // A failure to prune must not delay the rollout.
            ignore_blocked(prune_versions(plan, input, template, owned, nodegroup))?;
            let change = FieldChange::new("launchTemplate.latestVersion", latest_version, template.latest_version + 1);
            (AwsMutation::CreateTemplateVersion(owned.clone(), data), change)
        }
    };
    unapplied::clear_user_data_mark(plan);
    plan.add_mutation(input, PlannedMutation { token, ..PlannedMutation::new(mutation, vec![change]) })?;
    Ok(None)
}

fn prune_versions(
    plan: &mut SubPlan,
    input: &PlanInput,
    template: &LaunchTemplate,
    owned: &OwnedTemplate,
    nodegroup: Option<&Nodegroup>,
) -> PlanResult {
    if template.latest_version <= KEPT_VERSION_COUNT as i64 + 1 {
        return Ok(());
    }
    let last_attempted = input.report.rollout.as_ref().and_then(|rollout| rollout.template_version);
    let versions = input.observed.version_numbers(template.id.clone())?;
    let mut old_versions: Vec<_> = versions.iter().copied().rev().skip(KEPT_VERSION_COUNT).collect();
    old_versions.retain(|version| *version != template.default_version && Some(*version) != last_attempted);
    if old_versions.is_empty() {
        return Ok(());
    }
    let users = nodegroup.into_iter().chain(ownership::list_other_users(input, template)?);
    let in_use: Vec<_> = users.filter_map(|user| Some(user.template.as_ref()?.version)).collect();
    old_versions.retain(|version| !in_use.contains(version));
    old_versions.truncate(MAX_VERSIONS_PER_DELETION);
    if old_versions.is_empty() {
        return Ok(());
    }
    let changes = vec![FieldChange::new("launchTemplate.versions", &old_versions, ())];
    plan.add_mutation(
        input,
        PlannedMutation::new(AwsMutation::DeleteTemplateVersions(owned.clone(), old_versions), changes),
    )
}
