//! Selects the data of a managed launch template, and the version that already has that data, if any.
//!
//! The binding records a digest of each field's inputs for a version. While a digest is unchanged, the field is copied
//! from that version and not rendered again, so a newer AMI or a newer ekspool replaces no node.

use super::{
    certificate_authority, image, ownership,
    render::TemplateRenderer,
    selection::{SelectedTemplate, TemplateSource},
    unapplied,
};
use crate::{
    api::{
        binding::{LaunchTemplateField, TemplateDefaults, VersionRecord},
        diagnostic::Reason,
        pool::AmiUpdates,
        version::KubernetesVersion,
    },
    model::{
        ami::Image,
        desired::{DesiredNodegroup, ManagedTemplate},
        launch_template::{LaunchTemplate, LaunchTemplateData, Volume},
        nodegroup::{Nodegroup, TemplateVersionId},
        observed::{PlanResult, ignore_blocked},
    },
    plan::{
        binding_change::BindingChange, input::PlanInput, report::ReportChange, sequence::versions::limit_image,
        sub_plan::SubPlan,
    },
    userdata::{self, Family},
    util::json,
};
use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};
use strum::VariantArray;

type InputDigests = BTreeMap<LaunchTemplateField, String>;

/// The versions that are running or recorded, in order of preference.
#[derive(Default)]
struct KnownVersions<'a>(Vec<KnownVersion<'a>>);

struct KnownVersion<'a> {
    number: i64,
    inputs: Option<&'a InputDigests>,
    data: &'a LaunchTemplateData,
    /// False if its user data registers nodes for another node group. Its fields can still be copied.
    is_usable: bool,
}

impl<'a> KnownVersions<'a> {
    /// The data of a version whose `field` was rendered from the same inputs.
    fn find_with_input(&self, field: LaunchTemplateField, inputs: &InputDigests) -> Option<&'a LaunchTemplateData> {
        let has_input = |version: &&KnownVersion| version.inputs.and_then(|own| own.get(&field)) == inputs.get(&field);
        self.0.iter().find(has_input).map(|version| version.data)
    }

    fn find_with_data(&self, data: &LaunchTemplateData) -> Option<(i64, &'a LaunchTemplateData)> {
        let has_data =
            |version: &&KnownVersion| version.is_usable && version.data.find_differing_fields(data).is_empty();
        self.0.iter().find(has_data).map(|version| (version.number, version.data))
    }
}

pub(super) fn select_version<'a>(
    plan: &mut SubPlan,
    input: &PlanInput<'a>,
    desired: &DesiredNodegroup,
    managed: &ManagedTemplate,
    nodegroup: Option<&Nodegroup>,
) -> PlanResult<SelectedTemplate<'a>> {
    let owned = ownership::plan_owned_template(plan, input, desired, managed, nodegroup)?;
    let template = owned.as_ref().map(|(template, _)| *template);
    // Records of a deleted template of the same name do not apply.
    let is_bound_template = template.is_some_and(|template| input.binding.template.id() == Some(&template.id));
    let records = if is_bound_template { input.binding.versions.as_slice() } else { &[] };
    let kubernetes = match image::needs_lookup(desired, managed) {
        true => Some(choose_lookup_version(input, desired, records, nodegroup)?),
        false => None,
    };
    let mut renderer = TemplateRenderer::new(input, desired, managed, kubernetes, ownership::get_defaults(input)?)?;
    let inputs = renderer.compute_input_digests()?;
    let running = nodegroup.and_then(|nodegroup| nodegroup.template.as_ref()).map(|running| running.version);
    let known = match template {
        Some(template) => read_known_versions(input, template, records, running, &inputs)?,
        None => KnownVersions::default(),
    };
    if let Some(kubernetes) = kubernetes {
        let known_image = known.0.first().and_then(|version| version.data.image_id.as_deref());
        let current_image = known_image.or_else(|| nodegroup?.release.as_deref());
        let lookup = (&renderer.source, kubernetes);
        if let Some(source) = image::find_accelerated_source(input, desired, managed, lookup, current_image)? {
            renderer.source = source;
        }
    }
    let data = compose_data(plan, input, &renderer, nodegroup, &known, &inputs)?;
    let existing = match (known.find_with_data(&data), template) {
        (None, Some(template)) => find_unrecorded_version(input, template, &data)?,
        (existing, _) => existing,
    };
    let Some((version, data)) = existing else {
        let source = TemplateSource::Managed { template: owned, version: None };
        return Ok(SelectedTemplate { data: Cow::Owned(data), source });
    };
    if Some(version) == running {
        unapplied::report_unapplied_fields(plan, input, &renderer, &inputs, data)?;
        // An adopted version has no record yet, so `compose_data` has not compared its user data.
        if renderer.generates_bootstrap()
            && let Some(user_data) = &data.user_data
        {
            certificate_authority::compare_with_cluster(plan, input, user_data)?;
        }
    }
    // A running rollout may still fail, so the record of the version before it must remain.
    if input.report.running_rollout().is_none() {
        let in_flight = input.status.running_rollout().and_then(|rollout| rollout.template_version);
        let mut records = records.to_vec();
        records.retain(|record| record.version != version && [running, in_flight].contains(&Some(record.version)));
        records.push(build_record(version, inputs, kubernetes, Some(data)));
        plan.change_binding(BindingChange::Versions(records));
    }
    let source = TemplateSource::Managed { template: owned, version: Some(version) };
    Ok(SelectedTemplate { data: Cow::Borrowed(data), source })
}

fn is_omitted_while_unset(field: LaunchTemplateField, inputs: &InputDigests) -> bool {
    LaunchTemplateField::OMITTED_WHILE_UNSET.contains(&field) && inputs.get(&field) == Some(&json::compute_digest(&()))
}

/// An unset field is recorded if `data` has a value for it, as after a restore, so that the value is kept.
pub(super) fn build_record(
    version: i64,
    mut inputs: InputDigests,
    kubernetes: Option<KubernetesVersion>,
    data: Option<&LaunchTemplateData>,
) -> VersionRecord {
    for field in LaunchTemplateField::OMITTED_WHILE_UNSET {
        if is_omitted_while_unset(field, &inputs) && data.is_none_or(|data| data.field_to_json(field).is_null()) {
            inputs.remove(&field);
        }
    }
    VersionRecord { version, inputs, kubernetes }
}

/// The Kubernetes version to look an AMI up for. It is never lower than the nodes' version.
fn choose_lookup_version(
    input: &PlanInput,
    desired: &DesiredNodegroup,
    records: &[VersionRecord],
    nodegroup: Option<&Nodegroup>,
) -> PlanResult<KubernetesVersion> {
    let recorded = match nodegroup.and_then(|nodegroup| nodegroup.template.as_ref()) {
        Some(running) => records.iter().find(|record| record.version == running.version),
        // A node group that succeeds another one keeps its version.
        None if input.status.find_last_in_service().is_some() => records.last(),
        None => None,
    };
    let current = match (recorded.and_then(|record| record.kubernetes), nodegroup) {
        (None, Some(nodegroup)) => image::find_custom_ami_version(input, nodegroup)?.or(nodegroup.version),
        (recorded, _) => recorded,
    };
    match (current, desired.kubernetes) {
        (Some(current), Some(requested)) if requested > current => {
            input.require_cluster_version(Some(requested))?;
            Ok(requested)
        }
        (Some(current), _) => Ok(current),
        (None, requested) => input.require_cluster_version(requested),
    }
}

fn read_known_versions<'a>(
    input: &PlanInput<'a>,
    template: &LaunchTemplate,
    records: &'a [VersionRecord],
    running: Option<i64>,
    current_inputs: &InputDigests,
) -> PlanResult<KnownVersions<'a>> {
    let mut known = Vec::new();
    for number in running.into_iter().chain(records.iter().rev().map(|record| record.version)) {
        let id = TemplateVersionId::new(&template.id, number);
        let inputs = records.iter().find(|record| record.version == number).map(|record| &record.inputs);
        let is_running = Some(number) == running;
        match input.observed.template_data(id.clone())? {
            Some(data) => {
                let is_usable = is_running || registers_own_nodegroup(input, data);
                known.push(KnownVersion { number, inputs, data, is_usable });
            }
            // LT-16: a version can be deleted while in use. Recreating it would be a rollout that nobody requested.
            None if is_running && inputs == Some(&build_record(number, current_inputs.clone(), None, None).inputs) => {
                let message = format!(
                    "{id}, which the nodes run, was deleted: edit spec.awsLaunchTemplate to roll out a new one"
                );
                return Err(Reason::TemplateNotFound.with_message(message).into());
            }
            None => {}
        }
    }
    Ok(KnownVersions(known))
}

fn registers_own_nodegroup(input: &PlanInput, data: &LaunchTemplateData) -> bool {
    let registered = data.user_data.as_ref().and_then(userdata::read_registration_nodegroup);
    registered.is_none_or(|name| name == input.nodegroup_id().name)
}

/// The latest version may have been created just before a crash, or for a node group whose creation then failed.
fn find_unrecorded_version<'a>(
    input: &PlanInput<'a>,
    template: &LaunchTemplate,
    data: &LaunchTemplateData,
) -> PlanResult<Option<(i64, &'a LaunchTemplateData)>> {
    let latest = input.observed.template_data(TemplateVersionId::new(&template.id, template.latest_version))?;
    let has_data = |latest: &&LaunchTemplateData| {
        latest.find_differing_fields(data).is_empty() && registers_own_nodegroup(input, latest)
    };
    Ok(latest.as_ref().filter(has_data).map(|latest| (template.latest_version, latest)))
}

/// Copies each field whose inputs a known version was rendered from, and renders the others.
fn compose_data(
    plan: &mut SubPlan,
    input: &PlanInput,
    renderer: &TemplateRenderer,
    nodegroup: Option<&Nodegroup>,
    known: &KnownVersions,
    inputs: &InputDigests,
) -> PlanResult<LaunchTemplateData> {
    let mut data = LaunchTemplateData::default();
    let mut stale_fields = Vec::new();
    for &field in LaunchTemplateField::VARIANTS {
        match known.find_with_input(field, inputs) {
            Some(source) => data.copy_field(field, source),
            None if is_omitted_while_unset(field, inputs) => {}
            None => stale_fields.push(field),
        }
    }
    data.volumes.retain(|_, volume| !volume.is_encryption_only());
    if renderer.generates_bootstrap()
        && let Some(user_data) = &data.user_data
        && certificate_authority::needs_new_user_data(plan, input, user_data, nodegroup)?
    {
        stale_fields.push(LaunchTemplateField::UserData);
    }
    let current_id = data.image_id.as_deref();
    let followed_image = find_followed_image(plan, input, renderer, current_id)?;
    let followed_image = limit_image(plan, input, renderer.desired, &renderer.source, current_id, followed_image)?;
    if followed_image.is_some() {
        stale_fields.push(LaunchTemplateField::Ami);
    }
    if stale_fields.is_empty() && known.find_with_data(&data).is_some() {
        return Ok(data);
    }

    let is_image_stale = stale_fields.contains(&LaunchTemplateField::Ami);
    let image = match &data.image_id {
        _ if followed_image.is_some() => followed_image,
        Some(id) if !is_image_stale => Some(image::require_image(input, id)?),
        _ => image::look_up_image(input, &renderer.source)?,
    };
    let family = renderer.find_family(input, image, nodegroup)?;
    let mut rendered = renderer.render_fields(image, family);
    let has_other_root_device =
        data.volumes.len() == rendered.volumes.len() && !data.volumes.keys().eq(rendered.volumes.keys());
    if is_image_stale && has_other_root_device {
        stale_fields.push(LaunchTemplateField::Volumes);
    }
    if stale_fields.contains(&LaunchTemplateField::SecurityGroups) {
        rendered.security_groups = renderer.render_security_groups(input)?;
    }
    for &field in &stale_fields {
        data.copy_field(field, &rendered);
    }
    // A new version always gets new user data: the node registration and the cluster's details may have changed.
    if stale_fields.contains(&LaunchTemplateField::UserData) || known.find_with_data(&data).is_none() {
        data.user_data = renderer.render_user_data(input, image, family)?;
    }
    if ownership::get_defaults(input)? == TemplateDefaults::Hardened {
        encrypt_unlisted_volumes(
            &mut data,
            &list_image_devices(image, family),
            known.0.first().map(|known| known.data),
        );
    }
    Ok(data)
}

/// The EBS devices of `image` or, without one, of the AMI that EKS selects for `family`.
fn list_image_devices(image: Option<&Image>, family: Option<Family>) -> Vec<&str> {
    match (image, family) {
        (Some(image), _) => image.ebs_devices.iter().map(String::as_str).collect(),
        (None, Some(Family::Al2 | Family::Al2023)) => vec!["/dev/xvda"],
        (None, Some(Family::Bottlerocket)) => vec!["/dev/xvda", "/dev/xvdb"],
        (None, Some(Family::Windows)) => vec!["/dev/sda1"],
        (None, None) => Vec::new(),
    }
}

/// Does nothing if the `previous` version left a volume of its AMI unlisted, so that an existing pool is unchanged.
fn encrypt_unlisted_volumes(data: &mut LaunchTemplateData, devices: &[&str], previous: Option<&LaunchTemplateData>) {
    let lists_every_volume = |previous: &LaunchTemplateData| {
        previous.volumes.values().any(Volume::is_encryption_only)
            || devices.iter().all(|device| previous.volumes.contains_key(*device))
    };
    if !previous.is_none_or(lists_every_volume) {
        return;
    }
    // EC2 treats /dev/sdb and /dev/xvdb as the same device.
    let to_suffix =
        |device: &str| device.trim_start_matches("/dev/").trim_start_matches("xvd").trim_start_matches("sd").to_owned();
    let listed: BTreeSet<_> = data.volumes.keys().map(|device| to_suffix(device)).collect();
    let unlisted = devices.iter().filter(|device| !listed.contains(&to_suffix(device)));
    data.volumes.extend(unlisted.map(|device| ((*device).to_owned(), Volume::ENCRYPTION_ONLY)));
    data.description = Some(TemplateDefaults::Hardened.description().to_owned());
}

/// The newer AMI that is to replace a looked-up one. If the pool does not follow it, that one is only reported.
fn find_followed_image<'a>(
    plan: &mut SubPlan,
    input: &PlanInput<'a>,
    renderer: &TemplateRenderer,
    current_id: Option<&str>,
) -> PlanResult<Option<&'a Image>> {
    let follows = renderer.desired.rollout.ami_updates == AmiUpdates::Automatic;
    let newer = match current_id {
        Some(id) if renderer.source.is_lookup() => {
            let newer = image::find_newer_image(input, id, &renderer.source);
            if follows { newer? } else { ignore_blocked(newer)?.flatten() }
        }
        _ => None,
    };
    let available = if follows { None } else { newer.map(|image| image.id.clone()) };
    plan.change_report(ReportChange::AvailableAmi(available));
    Ok(if follows { newer } else { None })
}

/// Records the running version as the result of the current spec, and marks the fields that differ as unapplied.
pub(in crate::plan) fn accept_running_version(
    plan: &mut SubPlan,
    input: &PlanInput,
    desired: &DesiredNodegroup,
    managed: &ManagedTemplate,
    nodegroup: &Nodegroup,
    running: &TemplateVersionId,
) -> PlanResult {
    let kubernetes = find_running_lookup_version(input, desired, managed, nodegroup)?;
    let renderer = TemplateRenderer::new(input, desired, managed, kubernetes, ownership::get_defaults(input)?)?;
    let inputs = renderer.compute_input_digests()?;
    let data = input.observed.template_data(running.clone())?.as_ref();
    if let Some(data) = data {
        unapplied::mark_differing_fields(plan, input, &renderer, &inputs, nodegroup, data)?;
    }
    plan.change_binding(BindingChange::Versions(vec![build_record(running.version, inputs, kubernetes, data)]));
    Ok(())
}

/// The Kubernetes version that the AMI of an existing node group counts as looked up for.
pub(super) fn find_running_lookup_version(
    input: &PlanInput,
    desired: &DesiredNodegroup,
    managed: &ManagedTemplate,
    nodegroup: &Nodegroup,
) -> PlanResult<Option<KubernetesVersion>> {
    if !image::needs_lookup(desired, managed) {
        return Ok(None);
    }
    Ok(image::find_custom_ami_version(input, nodegroup)?.or(desired.kubernetes).or(nodegroup.version))
}
