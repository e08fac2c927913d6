//! Gathers the observed state that the preflight checks need, and runs them.

mod account;

use super::{
    image,
    selection::{SelectedTemplate, TemplateSource},
};
use crate::{
    api::{diagnostic::Diagnostic, pool::AmiType, version::KubernetesVersion},
    model::{
        desired::DesiredNodegroup,
        launch_template::LaunchTemplateData,
        nodegroup::Nodegroup,
        observed::{PlanResult, ignore_blocked},
    },
    plan::{input::PlanInput, nodegroup::config::compute_scaling},
    userdata::{self, ClusterJoin},
    util::json,
    validation::{
        admission_only::check_max_unavailable,
        impact::SpecField,
        preflight::{self, PreflightInput},
    },
};
use std::borrow::Cow;

/// `kubernetes` is the version that new nodes get or, with a custom AMI, may not exceed.
pub(in crate::plan) fn run_preflight(
    input: &PlanInput,
    desired: &DesiredNodegroup,
    template: Option<&SelectedTemplate>,
    ami_type: Option<AmiType>,
    nodegroup: Option<&Nodegroup>,
    kubernetes: Option<KubernetesVersion>,
) -> PlanResult<Vec<Diagnostic>> {
    let template_data = template.map(|template| template.data.as_ref());
    let image = match template_data.and_then(|data| data.image_id.as_ref()) {
        Some(id) if id.starts_with("ami-") => Some(image::require_image(input, id)?),
        _ => None,
    };
    let template_instance_type = template_data.and_then(|data| data.instance_type.as_ref());
    let listed_types = match nodegroup {
        // An adopting spec may omit the instance types.
        Some(nodegroup) if template_instance_type.is_none() && desired.instance_types.is_empty() => {
            &nodegroup.immutable_config.instance_types
        }
        _ => &desired.instance_types,
    };
    let mut instance_types = Vec::new();
    for name in template_instance_type.into_iter().chain(listed_types) {
        instance_types.push((name.as_str(), image::require_architectures(input, name)?));
    }
    let running = match nodegroup.and_then(|nodegroup| nodegroup.template.clone()) {
        Some(version) => ignore_blocked(input.observed.template_data(version))?.and_then(Option::as_ref),
        None => None,
    };
    let label = match template.map(|template| &template.source) {
        Some(TemplateSource::Byo(version)) => version.to_string(),
        Some(TemplateSource::Managed { .. }) | None => "spec.awsLaunchTemplate".to_owned(),
    };
    let has_new_security_groups = template_data.map(LaunchTemplateData::list_security_groups).is_some_and(|groups| {
        !groups.is_empty() && running.is_none_or(|running| running.list_security_groups() != groups)
    });
    let cluster_security_group =
        if has_new_security_groups { input.require_cluster()?.security_group.as_deref() } else { None };
    // A rollout does not send an unapplied spec.amiVersion, so that value must not block it.
    let unapplied_release = input.binding.unapplied.get(SpecField::AmiVersion.path());
    let is_release_unapplied = nodegroup.is_some()
        && unapplied_release.is_some_and(|digest| *digest == json::compute_digest(&desired.release));
    let without_release = is_release_unapplied.then(|| DesiredNodegroup { release: None, ..desired.clone() });
    let preflight_input = PreflightInput {
        desired: without_release.as_ref().unwrap_or(desired),
        label: &label,
        template_data,
        image,
        ami_type,
        instance_types,
        kubernetes,
        nodegroup,
        running,
        cluster_security_group,
        cluster: read_cluster_to_compare(input, desired, template_data)?,
    };
    let mut diagnostics = preflight::run_checks(&preflight_input);
    if preflight_input.is_launching() {
        diagnostics.extend(account::run_checks(input, &preflight_input)?);
    }
    if nodegroup.is_none() {
        diagnostics.extend(check_update_limit(input, desired));
    }
    Ok(diagnostics)
}

/// The warnings of the preflight of a node group that EKS is creating. Some of them are not repeated once it is active.
pub(in crate::plan) fn list_creation_warnings(
    input: &PlanInput,
    desired: &DesiredNodegroup,
    nodegroup: &Nodegroup,
) -> PlanResult<Vec<Diagnostic>> {
    let template = match &nodegroup.template {
        Some(version) => {
            let Some(data) = input.observed.template_data(version.clone())? else { return Ok(Vec::new()) };
            let source = match desired.managed_template() {
                Some(_) => TemplateSource::Managed { template: None, version: Some(version.version) },
                None => TemplateSource::Byo(version.clone()),
            };
            Some(SelectedTemplate { data: Cow::Borrowed(data), source })
        }
        None => None,
    };
    let ami_type = nodegroup.known_ami_type().filter(|ami_type| *ami_type != AmiType::Custom);
    let mut diagnostics = run_preflight(input, desired, template.as_ref(), ami_type, None, nodegroup.version)?;
    diagnostics.retain(|diagnostic| !diagnostic.is_error());
    Ok(diagnostics)
}

/// The cluster's details, if a user may have written them into the user data of `template`.
fn read_cluster_to_compare(
    input: &PlanInput,
    desired: &DesiredNodegroup,
    template: Option<&LaunchTemplateData>,
) -> PlanResult<Option<ClusterJoin>> {
    let Some((template, user_data)) = template.and_then(|data| Some((data, data.user_data.as_ref()?))) else {
        return Ok(None);
    };
    let is_generated = desired
        .managed_template()
        .is_some_and(|managed| !managed.secret_user_data.is_some() && !desired.bootstrap.is_some());
    let needs_comparison = match template.image_id {
        Some(_) => !is_generated,
        None => userdata::may_set_cluster_details(user_data),
    };
    if !needs_comparison {
        return Ok(None);
    }
    Ok(ignore_blocked(input.require_cluster())?.and_then(|cluster| cluster.to_cluster_join().ok()))
}

fn check_update_limit(input: &PlanInput, desired: &DesiredNodegroup) -> Option<Diagnostic> {
    // Without spec.scaling.maxSize, a node group that has a predecessor inherits that one's maximum.
    let max_size = match desired.size.max {
        None if input.status.find_last_in_service().is_none() => compute_scaling(desired.size, None).ok()?.max,
        max_size => max_size?,
    };
    check_max_unavailable(desired.update.max_unavailable?, max_size)
}
