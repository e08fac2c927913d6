//! Returning a pool to CAPA, which is allowed only if CAPA's own comparison would start no rollout.

use super::{
    input::PlanInput,
    launch_template::{
        image::{self, ImageSource},
        render, selection,
    },
    sub_plan::SubPlan,
};
use crate::{
    api::{
        binding::{LaunchTemplateField, TemplateDefaults},
        diagnostic::Reason,
        launch_template::{LookupType, Switch},
        names,
        pool::AmiType,
    },
    model::{
        ami::Architecture,
        desired::{DesiredNodegroup, ManagedTemplate, UserDataSource},
        launch_template::{LaunchTemplateData, Reservation},
        nodegroup::Nodegroup,
        observed::PlanResult,
    },
    util::json::get_non_empty,
};

pub(super) fn plan_hand_back_check(
    input: &PlanInput,
    desired: &DesiredNodegroup,
    nodegroup: Option<&Nodegroup>,
) -> SubPlan {
    SubPlan::build(|_| {
        let mut blockers = desired.hand_back.clone().unwrap_or_default();
        if let Some((managed, nodegroup)) = desired.managed_template().zip(nodegroup) {
            blockers.extend(find_template_blockers(input, desired, managed, nodegroup)?);
        }
        if blockers.is_empty() {
            return Ok(());
        }
        let message = format!(
            "CAPA would start a rollout or fail: {}; fix that, set the label {} back to \"true\", or delete the pool with deletionPolicy Retain",
            blockers.join("; "),
            names::MANAGED_LABEL
        );
        Err(Reason::HandBackRefused.with_message(message).into())
    })
}

fn find_template_blockers(
    input: &PlanInput,
    desired: &DesiredNodegroup,
    managed: &ManagedTemplate,
    nodegroup: &Nodegroup,
) -> PlanResult<Vec<String>> {
    let Some(running) = &nodegroup.template else { return Ok(Vec::new()) };
    let template = selection::require_template(input, &running.id)?;
    let (Some(running_data), UserDataSource::Ready { secret, data: bootstrap_data }) =
        (input.observed.template_data(running.clone())?, &desired.bootstrap)
    else {
        return Ok(vec!["it needs bootstrap data and the template version that the nodes run".into()]);
    };
    let capa_data = predict_capa_template_data(input, desired, managed, running_data)?;
    let mut blockers = Vec::new();
    for field in capa_data.find_differing_fields(running_data) {
        let (from, to) = (running_data.field_to_json(field), capa_data.field_to_json(field));
        blockers.push(format!("it would change {field} from {from} to {to}"));
    }
    if template.name != managed.derived_name {
        blockers.push(format!("it looks for a template named {}", managed.derived_name));
    }
    if template.latest_version != running.version {
        blockers.push(format!("it would roll out the latest version, {}", template.latest_version));
    }
    if running_data.user_data.as_ref() != Some(bootstrap_data) {
        blockers.push(format!("the user data differs from Secret {}", secret.name));
    }
    if running_data.instance_tags.get(names::CAPA_SECRET_TAG) != Some(&secret.to_string()) {
        blockers.push(format!("the running version has no {} tag for Secret {}", names::CAPA_SECRET_TAG, secret.name));
    }
    let spec = &managed.spec;
    if spec.spot_market_options.is_some()
        || spec.enclave_options.is_some_and(|enclave| enclave.enabled != Some(true))
        || spec.instance_metadata_options.is_some_and(|metadata| metadata.http_protocol_ipv6 == Some(Switch::Enabled))
    {
        blockers.push(
            "it creates a version on every reconcile for spotMarketOptions, disabled enclaves or IPv6 metadata".into(),
        );
    }
    Ok(blockers)
}

fn predict_capa_template_data(
    input: &PlanInput,
    desired: &DesiredNodegroup,
    managed: &ManagedTemplate,
    running: &LaunchTemplateData,
) -> PlanResult<LaunchTemplateData> {
    let mut data = render::render_spec_fields(&managed.spec, desired.capacity_type, TemplateDefaults::Inherited, "");
    data.image_id = predict_capa_image(input, desired, managed)?;
    data.security_groups = render::resolve_named_security_groups(input, desired, &managed.spec)?;
    // CAPA does not compare these.
    data.copy_field(LaunchTemplateField::Volumes, running);
    data.copy_field(LaunchTemplateField::UserData, running);
    data.reservation = Reservation { id: data.reservation.id, ..running.reservation.clone() };
    Ok(data)
}

/// The AMI that CAPA would look up today. It ignores `amiType` and the bootstrap data, and has only x86 GPU AMIs.
fn predict_capa_image(
    input: &PlanInput,
    desired: &DesiredNodegroup,
    managed: &ManagedTemplate,
) -> PlanResult<Option<String>> {
    let spec = &managed.spec;
    if let Some(id) = spec.ami_id() {
        return Ok(Some(id.to_owned()));
    }
    let Some(kubernetes) = desired.kubernetes else { return Ok(None) };
    let source = image::resolve_image_source(input, desired, managed, Some(kubernetes))?;
    if matches!(source, ImageSource::Search(_)) {
        return Ok(image::look_up_image(input, &source)?.map(|image| image.id.clone()));
    }
    let lookup_type = spec.lookup_type().unwrap_or(LookupType::AmazonLinux);
    let architecture = match lookup_type {
        LookupType::AmazonLinuxGpu | LookupType::AmazonLinux2023Gpu => Architecture::X86,
        LookupType::AmazonLinux | LookupType::AmazonLinux2023 => {
            image::find_architecture(input, desired, get_non_empty(&spec.instance_type))?
        }
    };
    let ami_type = AmiType::from_lookup_type(lookup_type, architecture);
    match ami_type.and_then(|ami_type| ami_type.format_image_parameter(kubernetes)) {
        Some(parameter) => Ok(input.observed.parameter(parameter)?.clone()),
        None => Ok(None),
    }
}
