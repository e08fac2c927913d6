//! Subnets and SSH access, which are chosen once, at creation.

use crate::{
    api::{
        diagnostic::{Diagnostic, Reason},
        launch_template::InterfaceType,
        parents::ControlPlaneSubnet,
        pool::SubnetType,
    },
    model::{
        account::Subnet, desired::DesiredNodegroup, launch_template::LaunchTemplateData, nodegroup::SshAccess,
        observed::PlanResult,
    },
    plan::{input::PlanInput, sub_plan::SubPlan},
    util::{json::get_non_empty, text::join_items},
};
use std::collections::BTreeSet;

pub fn list_vpc_subnets<'a>(input: &PlanInput<'a>) -> PlanResult<&'a [Subnet]> {
    Ok(input.observed.subnets(input.require_cluster()?.vpc.clone())?)
}

/// The control plane's subnets, or else the EKS cluster's.
fn list_cluster_subnets(input: &PlanInput, desired: &DesiredNodegroup) -> PlanResult<Vec<ControlPlaneSubnet>> {
    if let Some(control_plane) = &desired.control_plane
        && !control_plane.subnets.is_empty()
        && control_plane.subnets.iter().all(|subnet| !subnet.zone.is_empty())
    {
        return Ok(control_plane.subnets.clone());
    }
    let ids = &input.require_cluster()?.subnets;
    let subnets = list_vpc_subnets(input)?.iter().filter(|subnet| ids.contains(&subnet.id));
    let convert = |subnet: &Subnet| ControlPlaneSubnet {
        id: subnet.id.clone(),
        zone: subnet.zone.clone(),
        public: subnet.public,
        for_pods: false,
    };
    Ok(subnets.map(convert).collect())
}

/// The zones of the subnets `ids`, if all of them are the cluster's.
pub fn find_zones(
    input: &PlanInput,
    desired: &DesiredNodegroup,
    ids: &BTreeSet<String>,
) -> PlanResult<Option<BTreeSet<String>>> {
    let subnets = list_cluster_subnets(input, desired)?;
    let find_zone = |id: &String| subnets.iter().find(|subnet| subnet.id == *id).map(|subnet| subnet.zone.clone());
    Ok(ids.iter().map(find_zone).collect())
}

/// The name of a Local or Wavelength Zone is longer than the region plus one letter.
fn is_edge_zone(input: &PlanInput, zone: &str) -> bool {
    zone.len() > input.binding.location.region.len() + 1
}

pub fn choose_subnets(
    plan: &mut SubPlan,
    input: &PlanInput,
    desired: &DesiredNodegroup,
    template: Option<&LaunchTemplateData>,
) -> PlanResult<BTreeSet<String>> {
    let uses_enclaves = template.is_some_and(|template| template.enclave);
    let ids = match &desired.network.subnet_ids {
        ids if ids.is_empty() => choose_subnets_by_zone(input, desired)?,
        ids => ids.clone(),
    };
    let vpc_subnets = list_vpc_subnets(input)?;
    let mut errors = Vec::new();
    for id in &ids {
        let problem = match vpc_subnets.iter().find(|subnet| subnet.id == *id) {
            None => "is not in the cluster's VPC: correct spec.subnetIDs",
            // CR-9: EKS rejects a public subnet that assigns no public addresses.
            Some(subnet) if subnet.public && !subnet.maps_public_ip_on_launch => {
                "is public but assigns no public addresses: enable MapPublicIpOnLaunch, or name private subnets"
            }
            Some(subnet) if uses_enclaves && is_edge_zone(input, &subnet.zone) => {
                "is in a Local or Wavelength Zone, which has no enclaves: correct spec.subnetIDs"
            }
            Some(_) => continue,
        };
        errors.push(Reason::NetworkInvalid.with_message(format!("subnet {id} {problem}")));
    }
    plan.require_no_errors(errors)?;
    plan.diagnostics.extend(check_subnets(input, desired, &ids)?);
    Ok(ids)
}

/// Warnings about the subnets `ids` of a new node group.
pub fn check_subnets(
    input: &PlanInput,
    desired: &DesiredNodegroup,
    ids: &BTreeSet<String>,
) -> PlanResult<Vec<Diagnostic>> {
    let subnets: Vec<_> = list_vpc_subnets(input)?.iter().filter(|subnet| ids.contains(&subnet.id)).collect();
    let join_ids = |predicate: fn(&Subnet) -> bool| {
        let matching = subnets.iter().filter(|subnet| predicate(subnet));
        join_items(matching.map(|subnet| &subnet.id).collect::<BTreeSet<_>>(), ", ")
    };
    let mut messages = Vec::new();
    let isolated_ids = join_ids(is_isolated);
    if desired.network.subnet_ids.is_empty() && !isolated_ids.is_empty() {
        messages.push(format!(
            "the default subnets {isolated_ids} have no route to 0.0.0.0/0, so nodes can join only through VPC \
             endpoints: set spec.subnetIDs to the subnets for nodes"
        ));
    }
    if let Some(template) = desired.managed_template().map(|managed| &managed.spec) {
        let zones: BTreeSet<_> = subnets.iter().map(|subnet| &subnet.zone).collect();
        let has_efa =
            template.network_interfaces.iter().any(|interface| interface.interface_type != InterfaceType::Interface);
        if has_efa && zones.len() > 1 {
            messages.push(format!(
                "the subnets are in {}, and neither EFA traffic nor a cluster placement group can span zones: set \
                 spec.availabilityZones to one zone",
                join_items(zones, ", ")
            ));
        }
        let public_ids = join_ids(|subnet| subnet.public);
        if template.network_interfaces.len() > 1 && !public_ids.is_empty() {
            messages.push(format!(
                "EC2 assigns no public address to an instance with several spec.awsLaunchTemplate.networkInterfaces, \
                 so nodes in the public subnets {public_ids} have no internet access: use private subnets"
            ));
        }
    }
    Ok(messages.into_iter().map(|message| Reason::NetworkSuspect.with_message(message)).collect())
}

fn is_isolated(subnet: &Subnet) -> bool {
    subnet.has_default_route == Some(false)
}

/// EC-11: a cluster's subnets may be meant only for its control plane, and have no default route. Such a subnet is
/// dropped if another one can take its place: in the same zone if the pool names its zones, and otherwise in any.
fn drop_isolated_subnets(input: &PlanInput, subnets: &mut Vec<ControlPlaneSubnet>, keeps_zones: bool) -> PlanResult {
    let vpc_subnets = list_vpc_subnets(input)?.iter();
    let isolated_ids: BTreeSet<_> = vpc_subnets.filter(|subnet| is_isolated(subnet)).map(|subnet| &subnet.id).collect();
    let routed = subnets.iter().filter(|subnet| !isolated_ids.contains(&subnet.id));
    let routed_zones: BTreeSet<_> = routed.map(|subnet| subnet.zone.clone()).collect();
    subnets.retain(|subnet| {
        let has_alternative = if keeps_zones { routed_zones.contains(&subnet.zone) } else { !routed_zones.is_empty() };
        !(has_alternative && isolated_ids.contains(&subnet.id))
    });
    Ok(())
}

fn choose_subnets_by_zone(input: &PlanInput, desired: &DesiredNodegroup) -> PlanResult<BTreeSet<String>> {
    let zones = &desired.network.zones;
    let subnet_type = match desired.network.subnet_type {
        _ if zones.is_empty() => SubnetType::Private,
        Some(subnet_type) => subnet_type,
        None if desired.control_plane.is_some() => SubnetType::All,
        None => SubnetType::Private,
    };
    let mut subnets = list_cluster_subnets(input, desired)?;
    subnets.retain(|subnet| {
        let has_type = match subnet_type {
            SubnetType::All => true,
            SubnetType::Public => subnet.public && !subnet.for_pods,
            SubnetType::Private => !subnet.public && !subnet.for_pods,
        };
        has_type && !is_edge_zone(input, &subnet.zone) && (zones.is_empty() || zones.contains(&subnet.zone))
    });
    drop_isolated_subnets(input, &mut subnets, !zones.is_empty())?;
    let cluster = &input.binding.location.cluster;
    let message = match zones.iter().find(|zone| !subnets.iter().any(|subnet| subnet.zone == **zone)) {
        Some(zone) => {
            format!(
                "EKS cluster {cluster} has no subnet of type {subnet_type} in {zone}: correct spec.availabilityZones"
            )
        }
        None if subnets.is_empty() => format!("EKS cluster {cluster} has no private subnet: set spec.subnetIDs"),
        None => return Ok(subnets.into_iter().map(|subnet| subnet.id).collect()),
    };
    Err(Reason::NetworkInvalid.with_message(message).into())
}

pub fn build_ssh_access(input: &PlanInput, desired: &DesiredNodegroup) -> PlanResult<Option<SshAccess>> {
    let Some(ssh) = &desired.network.ssh else { return Ok(None) };
    let control_plane = desired.control_plane.as_deref();
    let Some(key) = get_non_empty(&ssh.ssh_key_name).or_else(|| control_plane?.ssh_key_name.as_deref()) else {
        return Err(Reason::InvalidSpec.with_message("spec.remoteAccess.sshKeyName: name an EC2 key pair").into());
    };
    let mut sources = BTreeSet::new();
    if ssh.public != Some(true) {
        sources.extend(ssh.source_security_groups.iter().cloned());
        sources.extend(control_plane.iter().flat_map(|control_plane| control_plane.ssh_source_groups.iter().cloned()));
        // Without any source, EKS would open the port to the internet.
        if sources.is_empty() {
            let message = "spec.remoteAccess.sourceSecurityGroups: name at least one security group";
            let cluster_group = input.require_cluster()?.security_group.clone();
            sources.insert(cluster_group.ok_or_else(|| Reason::InvalidSpec.with_message(message))?);
        }
    }
    Ok(Some(SshAccess { key: key.to_owned(), sources }))
}
