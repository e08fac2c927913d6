//! Preflight checks against the account's other resources. They run only when nodes are launched, so an idle pool makes
//! none of their reads. A read that fails or is denied skips its check.

use crate::{
    api::{
        diagnostic::{Diagnostic, Reason},
        pool::AmiType,
    },
    model::{
        account::{Ec2Resource, InstanceCapacity},
        ami::Accelerator,
        launch_template::{LaunchTemplateData, UnmanagedSetting},
        observed::{PlanResult, ignore_blocked},
    },
    plan::{input::PlanInput, launch_template::image, nodegroup::network, sub_plan::SubPlan},
    userdata::Family,
    util::{json::get_non_empty, text::join_items},
    validation::{impact::SpecField, interfaces, preflight::PreflightInput},
};
use std::collections::BTreeSet;

pub(super) fn run_checks(input: &PlanInput, launch: &PreflightInput) -> PlanResult<Vec<Diagnostic>> {
    let mut diagnostics = check_resources_exist(input, launch)?;
    let get_instance_type = |data: Option<&LaunchTemplateData>| data?.instance_type.clone();
    let has_new_instance_types =
        launch.nodegroup.is_none() || get_instance_type(launch.running) != get_instance_type(launch.template_data);
    let interfaces = launch.template_data.map(|data| &data.network_interfaces).filter(|list| !list.is_empty());
    if !has_new_instance_types && interfaces.is_none() {
        return Ok(diagnostics);
    }
    for &(name, _) in &launch.instance_types {
        let Some(Some(capacity)) = ignore_blocked(input.observed.instance_capacity(name.to_owned()))? else { continue };
        diagnostics.extend(interfaces.and_then(|list| interfaces::check_instance_support(list, name, capacity)));
        if has_new_instance_types {
            diagnostics.extend(check_accelerator(launch, name, capacity));
        }
    }
    if has_new_instance_types && !launch.instance_types.is_empty() {
        diagnostics.extend(ignore_blocked(check_offerings(input, launch))?.into_iter().flatten());
    }
    Ok(diagnostics)
}

fn check_resources_exist(input: &PlanInput, launch: &PreflightInput) -> PlanResult<Vec<Diagnostic>> {
    let region = &input.binding.location.region;
    let check_exists = |resource: Ec2Resource| -> PlanResult<Option<String>> {
        let exists = ignore_blocked(input.observed.resource_exists(resource.clone()))?;
        let message = format!("{resource} does not exist in {region}: create it, or name another");
        Ok((exists == Some(&Some(false))).then_some(message))
    };
    let mut diagnostics = Vec::new();
    for resource in launch.template_data.map(|data| list_template_resources(launch, data)).unwrap_or_default() {
        let is_security_group = matches!(resource, Ec2Resource::SecurityGroup(_));
        let reason = if is_security_group { Reason::NetworkInvalid } else { Reason::TemplateInvalid };
        diagnostics.extend(check_exists(resource)?.map(|message| launch.report(reason, message)));
    }
    // SSH access applies only at creation.
    if let (Some(ssh), None) = (&launch.desired.network.ssh, launch.nodegroup) {
        let inherited_key = launch.desired.control_plane.as_ref().and_then(|parent| parent.ssh_key_name.as_deref());
        if let Some(name) = get_non_empty(&ssh.ssh_key_name).or(inherited_key).filter(|name| !name.is_empty()) {
            let message = check_exists(Ec2Resource::KeyPair(name.to_owned()))?;
            diagnostics.extend(message.map(|text| Diagnostic::invalid_spec(SpecField::RemoteAccessSshKeyName, text)));
        }
        for id in &ssh.source_security_groups {
            let error = check_exists(Ec2Resource::SecurityGroup(id.clone()))?;
            let error = error.map(|message| Reason::NetworkInvalid.with_message(message));
            diagnostics.extend(error.map(|error| error.with_field(SpecField::RemoteAccessSourceSecurityGroups)));
        }
    }
    Ok(diagnostics)
}

fn list_template_resources(launch: &PreflightInput, data: &LaunchTemplateData) -> Vec<Ec2Resource> {
    let unmanaged_placement = data.unmanaged_settings.get(&UnmanagedSetting::Placement);
    let placement_group = (data.placement.as_ref().map(|placement| placement.group_name.as_str()))
        .or_else(|| unmanaged_placement?["GroupName"].as_str())
        .filter(|name| !name.is_empty());
    let mut resources = Vec::new();
    resources.extend(data.key_name.clone().map(Ec2Resource::KeyPair));
    resources.extend(placement_group.map(|name| Ec2Resource::PlacementGroup(name.to_owned())));
    resources.extend(data.reservation.id.clone().filter(|id| !id.is_empty()).map(Ec2Resource::CapacityReservation));
    // A managed template's groups were looked up when it was rendered.
    if launch.desired.managed_template().is_none() {
        let group_ids = data.list_security_groups().into_iter().filter(|id| id.starts_with("sg-"));
        resources.extend(group_ids.map(|id| Ec2Resource::SecurityGroup(id.to_owned())));
    }
    resources
}

/// A warning, because an operator in the cluster can install the driver.
fn check_accelerator(launch: &PreflightInput, instance_type: &str, capacity: &InstanceCapacity) -> Option<Diagnostic> {
    let required = capacity.accelerator?;
    let (ami_name, architecture) = match launch.image {
        Some(image) if image.is_published_by_eks() => (image.name.clone(), image.architecture?),
        Some(_) => return None,
        None => (launch.ami_type?.to_string(), launch.ami_type?.architecture()?),
    };
    let family = launch.get_family()?;
    let matching_type = image::find_accelerated_type(AmiType::find_standard(family, architecture)?, required)?;
    // The GPU variant of AL2 is also the one for Neuron.
    let expected = if family == Family::Al2 { Accelerator::Nvidia } else { required };
    let message = format!(
        "instance type {instance_type} has {required} devices, and the AMI {ami_name} has no driver for them: use an \
         AMI of type {matching_type}, unless you install the driver yourself"
    );
    (image::detect_accelerator(&ami_name) != Some(expected)).then(|| Reason::TemplateSuspect.with_message(message))
}

/// Auto Scaling cannot launch an instance type in a zone that does not offer it (EC-15).
fn check_offerings(input: &PlanInput, launch: &PreflightInput) -> PlanResult<Vec<Diagnostic>> {
    let subnet_ids = match launch.nodegroup {
        Some(nodegroup) => nodegroup.immutable_config.subnets.clone(),
        None => network::choose_subnets(&mut SubPlan::default(), input, launch.desired, launch.template_data)?,
    };
    let subnets = network::list_vpc_subnets(input)?.iter().filter(|subnet| subnet_ids.contains(&subnet.id));
    let zones: BTreeSet<_> = subnets.map(|subnet| subnet.zone.clone()).collect();
    let mut diagnostics = Vec::new();
    for &(name, _) in &launch.instance_types {
        let Some(offered_zones) = input.observed.offered_zones(name.to_owned())? else { break };
        let missing_zones = join_items(zones.difference(offered_zones), ", ");
        if !missing_zones.is_empty() {
            diagnostics.push(Reason::NetworkSuspect.with_message(format!(
                "instance type {name} is not offered in {missing_zones}, so it cannot launch there: choose other zones \
                 in spec.availabilityZones or spec.subnetIDs, or another instance type"
            )));
        }
    }
    Ok(diagnostics)
}
