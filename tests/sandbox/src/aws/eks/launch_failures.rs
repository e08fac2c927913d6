//! Instances that cannot launch or join because of their AMI's age, their network interfaces or their subnet.

use jiff::{ToSpan, civil::Date};
use serde_json::Value;

use super::{
    launch::LaunchSpec,
    nodegroup::{Issue, NODE_CREATION_FAILURE, Nodegroup},
};
use crate::aws::{ec2::instance_types::InstanceType, fields::Fields, region::Region};

/// The failure of an operation that launches the instances of `group` from `launch`.
pub fn predict_failure(region: &Region, group: &Nodegroup, launch: &LaunchSpec) -> Option<Issue> {
    if group.asg.size.desired == 0 {
        return None;
    }
    let interfaces = launch.source.as_ref().map(|source| source.version.data.get_list("NetworkInterfaces"));
    let mut instance_types = launch.list_instance_types(&group.immutable).into_iter().filter_map(InstanceType::parse);
    let interface_error =
        instance_types.find_map(|instance_type| check_interfaces(interfaces.unwrap_or_default(), &instance_type));
    if let Some(message) = interface_error.or_else(|| check_release_age(region, launch)) {
        return Some(Issue::new("AsgInstanceLaunchFailures", message));
    }
    // EC-11: the VPC has no endpoints, so a node needs a default route.
    let is_isolated = group.asg.subnets.iter().any(|subnet| region.vpc.isolated_subnets.contains(&subnet.id));
    is_isolated.then(|| Issue::from_code(NODE_CREATION_FAILURE))
}

/// LT-18: the primary interface has an IP address, and the instance type has the network cards and supports the EFAs.
fn check_interfaces(interfaces: &[Value], instance_type: &InstanceType) -> Option<&'static str> {
    let get_index = |interface: &Value, field: &str| interface[field].as_u64().unwrap_or_default();
    let is_primary =
        |interface: &&Value| get_index(interface, "NetworkCardIndex") == 0 && get_index(interface, "DeviceIndex") == 0;
    let is_efa = |interface: &&Value| interface.get_str("InterfaceType").is_some_and(|kind| kind.starts_with("efa"));
    let card_count = u64::from(instance_type.get_network_card_count());
    if interfaces.is_empty() {
        None
    } else if interfaces.iter().find(is_primary).is_none_or(|primary| primary["InterfaceType"] == "efa-only") {
        Some("The instance requires a primary network interface with an IP address.")
    } else if interfaces.iter().filter(is_efa).count() > instance_type.efa_count as usize {
        Some("The number of EFA interfaces exceeds the limit of the instance type.")
    } else if interfaces.iter().any(|interface| get_index(interface, "NetworkCardIndex") >= card_count) {
        Some("The network card index is not supported by the instance type.")
    } else {
        None
    }
}

/// AMI-12: a Windows AMI is private four months after its release. The newest release stands for the current date.
fn check_release_age(region: &Region, launch: &LaunchSpec) -> Option<&'static str> {
    let parse_date = |release: &str| Date::strptime("%Y.%m.%d", release.split_once('-')?.1).ok();
    let newest_date = parse_date(&region.images.get_newest_release(launch.ami_type?, &launch.version))?;
    (parse_date(&launch.release)? + 4.months() < newest_date).then_some("Not authorized for images")
}
