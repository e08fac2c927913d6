//! Reports what the running version of a managed launch template lacks, where that is no reason for a rollout.

use super::{image, render::TemplateRenderer};
use crate::{
    api::{
        binding::{LaunchTemplateField, Origin},
        diagnostic::Reason,
    },
    model::{
        desired::DesiredNodegroup,
        launch_template::LaunchTemplateData,
        nodegroup::Nodegroup,
        observed::{PlanResult, ignore_blocked},
    },
    plan::{binding_change::BindingChange, input::PlanInput, sub_plan::SubPlan},
    userdata,
    util::text::join_items,
};
use std::collections::{BTreeMap, BTreeSet};

/// The field's name in the `Unapplied` condition, and its key in the binding.
fn format_key(field: LaunchTemplateField) -> String {
    format!("spec.awsLaunchTemplate ({field})")
}

pub(super) fn report_unapplied_fields(
    plan: &mut SubPlan,
    input: &PlanInput,
    renderer: &TemplateRenderer,
    inputs: &BTreeMap<LaunchTemplateField, String>,
    running: &LaunchTemplateData,
) -> PlanResult {
    report_deferred_tags_and_taints(plan, renderer.desired, running);
    for (field, digest) in inputs {
        plan.check_unapplied(input, &format_key(*field), digest);
    }
    if input.binding.origin == Origin::TakenOver {
        for field in find_fields_that_capa_ignored(input, renderer, running)? {
            plan.add_diagnostic(Reason::Unapplied.with_message(format_key(field)));
        }
    }
    Ok(())
}

fn report_deferred_tags_and_taints(plan: &mut SubPlan, desired: &DesiredNodegroup, running: &LaunchTemplateData) {
    let missing_tags = desired.tags.iter().filter(|(key, value)| running.instance_tags.get(*key) != Some(value));
    let missing_keys = join_items(missing_tags.map(|(key, _)| key), ", ");
    if !missing_keys.is_empty() {
        let message = format!("running instances and their volumes get the tags {missing_keys} with the next rollout");
        plan.add_diagnostic(Reason::AwaitsNextRoll.with_message(message));
    }
    let Some(registered) = running.user_data.as_ref().and_then(userdata::read_registration_taints) else { return };
    let desired_taints: BTreeSet<_> = desired.taints.iter().map(ToString::to_string).collect();
    if desired_taints != registered.iter().cloned().collect() {
        // The taints are not listed, because they were parsed from user data, which can come from a Secret.
        let message = "until the next rollout, new nodes register with the previous spec.taints";
        plan.add_diagnostic(Reason::AwaitsNextRoll.with_message(message));
    }
}

fn find_fields_that_capa_ignored(
    input: &PlanInput,
    renderer: &TemplateRenderer,
    running: &LaunchTemplateData,
) -> PlanResult<Vec<LaunchTemplateField>> {
    let image = match &running.image_id {
        Some(id) => ignore_blocked(image::require_image(input, id))?,
        None => None,
    };
    let spec = &renderer.managed.spec;
    let mut requested = renderer.render_fields(image, None);
    requested.image_id = spec.ami_id().map(str::to_owned).or(running.image_id.clone());
    requested.security_groups.clone_from(&running.security_groups);
    requested.user_data.clone_from(&running.user_data);
    if spec.user_data.is_none()
        && let Some(bootstrap_data) = renderer.desired.bootstrap.data()?
    {
        requested.user_data = Some(bootstrap_data.clone());
    }
    Ok(requested.find_differing_fields(running))
}

/// Marks the fields in which a restored spec differs from the running version. A looked-up AMI never differs.
pub(super) fn mark_differing_fields(
    plan: &mut SubPlan,
    input: &PlanInput,
    renderer: &TemplateRenderer,
    inputs: &BTreeMap<LaunchTemplateField, String>,
    nodegroup: &Nodegroup,
    running: &LaunchTemplateData,
) -> PlanResult {
    let image = match &running.image_id {
        Some(id) => input.observed.image(id.clone())?.as_ref(),
        None => None,
    };
    let family = renderer.find_family(input, image, Some(nodegroup))?;
    let mut requested = renderer.render_fields(image, family);
    requested.image_id = renderer.managed.spec.ami_id().map(str::to_owned).or(running.image_id.clone());
    requested.security_groups = renderer.render_security_groups(input)?;
    requested.user_data = renderer.render_user_data(input, image, family)?;
    for field in requested.find_differing_fields(running) {
        plan.mark_unapplied(&format_key(field), &inputs.get(&field));
    }
    Ok(())
}

/// A new version is always rendered with the spec's user data.
pub(super) fn clear_user_data_mark(plan: &mut SubPlan) {
    plan.change_binding(BindingChange::RemoveUnapplied(format_key(LaunchTemplateField::UserData)));
}
