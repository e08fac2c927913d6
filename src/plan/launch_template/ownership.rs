//! Whether a managed launch template belongs to this pool: finding, adopting and deleting it.
//!
//! A template belongs to a pool and to the node groups that use it, so it follows its node group to a new owner and is
//! not deleted while another node group uses it.

use super::{
    managed::{build_record, find_running_lookup_version},
    render::TemplateRenderer,
    selection::require_template,
};
use crate::{
    api::{
        binding::{BoundTemplate, LaunchTemplateField, Origin, TemplateDefaults},
        diagnostic::Reason,
        names,
    },
    model::{
        Tags,
        desired::{DesiredNodegroup, DesiredTemplate, ManagedTemplate},
        launch_template::{LaunchTemplate, OwnedTemplate},
        mutation::{AwsMutation, FieldChange, TagTarget},
        nodegroup::{Nodegroup, TemplateVersionId},
        observed::{PlanError, PlanResult},
    },
    plan::{binding_change::BindingChange, input::PlanInput, sub_plan::SubPlan, tags},
    util::json::get_non_empty,
};

pub(super) fn get_bound_template<'a>(input: &PlanInput<'a>) -> PlanResult<(&'a str, TemplateDefaults)> {
    match &input.binding.template {
        BoundTemplate::Managed { name, defaults, .. } => Ok((name, *defaults)),
        BoundTemplate::None | BoundTemplate::Byo { .. } => {
            let message = format!("annotation {} does not name a managed launch template", names::BINDING);
            Err(Reason::BindingMismatch.with_message(message).into())
        }
    }
}

pub(super) fn get_defaults(input: &PlanInput) -> PlanResult<TemplateDefaults> {
    Ok(get_bound_template(input)?.1)
}

fn to_bound_template(template: &LaunchTemplate, defaults: TemplateDefaults) -> BoundTemplate {
    BoundTemplate::Managed { name: template.name.clone(), id: Some(template.id.clone()), defaults }
}

/// The template that `desired` calls for: `bound` if that fits, and otherwise one that is yet to be created.
pub(in crate::plan) fn bind_desired_template(bound: &BoundTemplate, desired: &DesiredNodegroup) -> BoundTemplate {
    let managed = match &desired.template {
        DesiredTemplate::None => return BoundTemplate::None,
        DesiredTemplate::Byo { id, .. } => return BoundTemplate::Byo { id: id.clone() },
        DesiredTemplate::Managed(managed) => managed,
    };
    match (bound, get_non_empty(&managed.spec.name)) {
        (BoundTemplate::Managed { name, .. }, stated) if stated.is_none_or(|stated| stated == name) => bound.clone(),
        (_, stated) => BoundTemplate::Managed {
            name: stated.unwrap_or(&managed.derived_name).to_owned(),
            id: None,
            defaults: TemplateDefaults::Hardened,
        },
    }
}

/// The template that a node group of this pool runs, for a binding that does not record it.
pub(in crate::plan) fn describe_running_template(
    input: &PlanInput,
    nodegroup: &Nodegroup,
) -> PlanResult<BoundTemplate> {
    let Some(running) = &nodegroup.template else { return Ok(BoundTemplate::None) };
    Ok(match input.observed.template(running.id.clone())? {
        Some(template) if template.owner() == Some(&input.binding.pool) => {
            to_bound_template(template, read_defaults(input, running)?)
        }
        _ => BoundTemplate::Byo { id: running.id.clone() },
    })
}

fn read_defaults(input: &PlanInput, version: &TemplateVersionId) -> PlanResult<TemplateDefaults> {
    let data = input.observed.template_data(version.clone())?.as_ref();
    let defaults = data.and_then(|data| TemplateDefaults::from_description(data.description.as_deref()?));
    Ok(defaults.unwrap_or(TemplateDefaults::Inherited))
}

/// While the pool has no node group, a replacement policy lets the spec switch to another template.
pub(in crate::plan) fn plan_template_rebinding(input: &PlanInput, desired: &DesiredNodegroup) -> SubPlan {
    let template = bind_desired_template(&input.binding.template, desired);
    if template == input.binding.template {
        return SubPlan::default();
    }
    let mut plan = plan_template_deletion(input, None);
    if plan.error.is_none() && !plan.has_mutation() {
        plan.change_binding(BindingChange::Template(template));
    }
    plan
}

fn check_ownership(input: &PlanInput, template: &LaunchTemplate) -> Option<OwnedTemplate> {
    if input.find_foreign_management_cluster(&template.tags).is_some() {
        return None;
    }
    template.owned_by(&input.binding.pool, &input.binding.location.cluster)
}

/// Whether a template that the pool's node group runs can be claimed: it is CAPA's, its pool was deleted, or it is
/// tagged for this pool by the node group's previous management cluster.
fn is_claimable(input: &PlanInput, template: &LaunchTemplate) -> PlanResult<bool> {
    if !template.has_capa_tags(&input.binding.location.cluster) {
        return Ok(false);
    }
    let is_free = match template.owner() {
        Some(owner) if owner == input.binding.pool => return Ok(true),
        Some(owner) => input.binding.origin == Origin::Adopted && !*input.observed.pool_exists(owner.to_owned())?,
        None => input.binding.origin != Origin::Created,
    };
    Ok(is_free && input.pool.is_confirmed_by_parents)
}

fn reject_foreign_template(input: &PlanInput, template: &LaunchTemplate, advice: &str) -> PlanError {
    let ownership = match (input.find_foreign_management_cluster(&template.tags), template.owner()) {
        (Some(uid), _) => format!("belongs to management cluster {uid}"),
        (None, Some(owner)) => format!("belongs to pool {owner}"),
        (None, None) => "does not belong to this pool".to_owned(),
    };
    let message = format!("launch template {} ({}) {ownership}: {advice}", template.name, template.id);
    Reason::TemplateNotOwned.with_message(message).into()
}

pub(super) fn build_template_tags(
    plan: &mut SubPlan,
    input: &PlanInput,
    desired: &DesiredNodegroup,
    name: &str,
) -> Tags {
    let mut own_tags = tags::build_ownership_tags(input);
    own_tags.insert(names::format_capa_cluster_tag(&input.binding.location.cluster), "owned".into());
    own_tags.insert(names::CAPA_ROLE_TAG.into(), "node".into());
    let mut tags = tags::merge_user_tags(plan, desired, own_tags);
    tags.entry("Name".into()).or_insert_with(|| name.to_owned());
    tags
}

/// Claims and tags the pool's template. Returns `None` if it is yet to be created.
pub(super) fn plan_owned_template<'a>(
    plan: &mut SubPlan,
    input: &PlanInput<'a>,
    desired: &DesiredNodegroup,
    managed: &ManagedTemplate,
    nodegroup: Option<&Nodegroup>,
) -> PlanResult<Option<(&'a LaunchTemplate, OwnedTemplate)>> {
    let (name, defaults) = get_bound_template(input)?;
    let template = match nodegroup.and_then(|nodegroup| nodegroup.template.as_ref()) {
        Some(running) => require_template(input, &running.id)?,
        None => match input.observed.template_by_name(name.to_owned())? {
            Some(template) => template,
            None => return Ok(None),
        },
    };
    let is_from_capa = input.binding.origin == Origin::TakenOver
        && template.name == managed.derived_name
        && template.owner().is_none();
    let may_own = check_ownership(input, template).is_some()
        || ((nodegroup.is_some() || is_from_capa) && is_claimable(input, template)?);
    let advice =
        "choose another spec.awsLaunchTemplate.name, or set spec.awsLaunchTemplate.id to a user-provided template";
    if !may_own {
        return Err(reject_foreign_template(input, template, advice));
    }
    let target = TagTarget::Template(template.id.clone());
    // The claim precedes this sub-plan's other mutations, and only a plan's first mutation is sent.
    let claimed =
        LaunchTemplate { tags: tags::plan_claim(plan, input, target.clone(), &template.tags)?, ..template.clone() };
    let owned = check_ownership(input, &claimed).ok_or_else(|| reject_foreign_template(input, template, advice))?;
    plan.change_binding(BindingChange::Template(to_bound_template(template, defaults)));
    let desired_tags = build_template_tags(plan, input, desired, &template.name);
    let result = tags::plan_tags(plan, input, target, &claimed.tags, &desired_tags);
    plan.continue_if_blocked(result)?;
    Ok(Some((template, owned)))
}

/// A retained node group may still use the template of an earlier pool of this name. A new pool leaves it alone.
pub(in crate::plan) fn plan_template_name(input: &PlanInput, desired: &DesiredNodegroup) -> SubPlan {
    SubPlan::build(|plan| {
        let (BoundTemplate::Managed { name, id: None, defaults }, Some(managed)) =
            (&input.binding.template, desired.managed_template())
        else {
            return Ok(());
        };
        let Some(template) = input.observed.template_by_name(name.clone())? else { return Ok(()) };
        if check_ownership(input, template).is_none() {
            return Ok(());
        }
        let Some(user) = list_other_users(input, template)?.first().copied() else { return Ok(()) };
        if get_non_empty(&managed.spec.name).is_some() || *name != managed.derived_name {
            let message = format!(
                "launch template {name} ({}) is used by node group {}: choose another spec.awsLaunchTemplate.name",
                template.id, user.name
            );
            return Err(Reason::TemplateNotOwned.with_message(message).into());
        }
        let name = format!("{name}-{}", names::compute_name_suffix(&input.nodegroup_id().name));
        plan.change_binding(BindingChange::Template(BoundTemplate::Managed { name, id: None, defaults: *defaults }));
        Ok(())
    })
}

/// The cluster's other node groups that run a version of `template`.
pub(super) fn list_other_users<'a>(input: &PlanInput<'a>, template: &LaunchTemplate) -> PlanResult<Vec<&'a Nodegroup>> {
    let mut nodegroups = input.list_other_nodegroups()?;
    nodegroups.retain(|nodegroup| nodegroup.runs_template(&template.id));
    Ok(nodegroups)
}

/// Binds the managed template that an adopted node group runs, and returns it.
pub(in crate::plan) fn adopt_template(
    plan: &mut SubPlan,
    input: &PlanInput,
    desired: &DesiredNodegroup,
    nodegroup: &Nodegroup,
) -> PlanResult<Option<BoundTemplate>> {
    let (Some(managed), Some(running)) = (desired.managed_template(), &nodegroup.template) else { return Ok(None) };
    let template = require_template(input, &running.id)?;
    if !is_claimable(input, template)? {
        let advice = "the node group runs it, so name it in spec.awsLaunchTemplate.id";
        return Err(reject_foreign_template(input, template, advice));
    }
    let defaults = read_defaults(input, running)?;
    let capa_spec = desired.baseline.as_deref().and_then(|baseline| Some((baseline, baseline.managed_template()?)));
    let (requested, managed) = capa_spec.unwrap_or((desired, managed));
    let kubernetes = find_running_lookup_version(input, requested, managed, nodegroup)?;
    let renderer = TemplateRenderer::new(input, requested, managed, kubernetes, defaults)?;
    let mut inputs = renderer.compute_input_digests()?;
    if capa_spec.is_none() {
        // An adopting spec is compared with the template's data, but a looked-up AMI is kept.
        inputs.retain(|field, _| *field == LaunchTemplateField::Ami && renderer.source.is_lookup());
    }
    let bound = to_bound_template(template, defaults);
    plan.change_binding(BindingChange::Template(bound.clone()));
    plan.change_binding(BindingChange::Versions(vec![build_record(running.version, inputs, kubernetes, None)]));
    Ok(Some(bound))
}

pub(in crate::plan) fn claim_template_for_deletion(
    plan: &mut SubPlan,
    input: &PlanInput,
    nodegroup: &Nodegroup,
) -> PlanResult {
    let (Ok(defaults), Some(running)) = (get_defaults(input), &nodegroup.template) else { return Ok(()) };
    if let Some(template) = input.observed.template(running.id.clone())?
        && check_ownership(input, template).is_none()
        && is_claimable(input, template)?
    {
        plan.change_binding(BindingChange::Template(to_bound_template(template, defaults)));
        tags::plan_claim(plan, input, TagTarget::Template(template.id.clone()), &template.tags)?;
    }
    Ok(())
}

/// `remaining` is a node group of the pool's name that the pool does not own.
pub(in crate::plan) fn plan_template_deletion(input: &PlanInput, remaining: Option<&Nodegroup>) -> SubPlan {
    SubPlan::build(|plan| {
        let Ok((name, _)) = get_bound_template(input) else { return Ok(()) };
        let Some(template) = input.observed.template_by_name(name.to_owned())? else { return Ok(()) };
        let Some(owned) = check_ownership(input, template) else { return Ok(()) };
        let remaining = remaining.filter(|nodegroup| nodegroup.runs_template(&template.id));
        if let Some(user) = remaining.or(list_other_users(input, template)?.first().copied()) {
            let message = format!("launch template {name} is kept, because node group {} uses it", user.name);
            plan.add_diagnostic(Reason::NoEffect.with_message(message));
            return Ok(());
        }
        let change = FieldChange::new("launchTemplate", &template.id, ());
        plan.add_in_place_mutation(input, AwsMutation::DeleteTemplate(owned), vec![change])
    })
}
