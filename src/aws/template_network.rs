//! The placement group and the network interfaces of a managed launch template.

use super::{non_empty_list, non_empty_text, parse_sdk_enum};
use crate::{
    api::{
        binding::TemplateDefaults,
        launch_template::{InterfaceType, NetworkInterface, Placement},
    },
    model::launch_template::{LaunchTemplateData, UnmanagedSetting},
};
use aws_sdk_ec2::types as sdk;

pub fn to_sdk_placement(data: &LaunchTemplateData) -> Option<sdk::LaunchTemplatePlacementRequest> {
    let placement = data.placement.as_ref()?;
    let request = sdk::LaunchTemplatePlacementRequest::builder().group_name(&placement.group_name);
    Some(request.set_partition_number(placement.partition_number).build())
}

/// LT-11: security groups are on the instance or on its network interfaces, not on both.
pub fn to_sdk_instance_groups(data: &LaunchTemplateData) -> Option<Vec<String>> {
    if data.network_interfaces.is_empty() { non_empty_list(data.security_groups.clone()) } else { None }
}

pub fn to_sdk_interfaces(
    data: &LaunchTemplateData,
) -> Option<Vec<sdk::LaunchTemplateInstanceNetworkInterfaceSpecificationRequest>> {
    non_empty_list(data.network_interfaces.iter().map(|interface| {
        sdk::LaunchTemplateInstanceNetworkInterfaceSpecificationRequest::builder()
            .network_card_index(interface.network_card_index)
            .device_index(interface.device_index)
            .interface_type(interface.interface_type.to_string())
            .set_groups(non_empty_list(data.security_groups.clone()))
            .delete_on_termination(true)
            .build()
    }))
}

/// Reads what the functions above wrote. In a version that ekspool did not create, these settings stay unmanaged: they
/// can have fields that the spec lacks, and a difference from the spec must not start a rollout.
pub fn read_managed_settings(response: &sdk::ResponseLaunchTemplateData, data: &mut LaunchTemplateData) {
    if data.description.as_deref().and_then(TemplateDefaults::from_description).is_none() {
        return;
    }
    data.placement = response.placement().and_then(|placement| {
        let group_name = non_empty_text(placement.group_name.clone())?;
        Some(Placement { group_name, partition_number: placement.partition_number.filter(|number| *number > 0) })
    });
    for interface in response.network_interfaces() {
        data.security_groups.extend(interface.groups().iter().cloned());
        data.network_interfaces.insert(NetworkInterface {
            network_card_index: interface.network_card_index.unwrap_or_default(),
            device_index: interface.device_index.unwrap_or_default(),
            interface_type: parse_sdk_enum(interface.interface_type()).unwrap_or(InterfaceType::Interface),
        });
    }
    let managed = [UnmanagedSetting::Placement, UnmanagedSetting::NetworkInterfaces, UnmanagedSetting::InterfaceGroups];
    data.unmanaged_settings.retain(|setting, _| !managed.contains(setting));
}
