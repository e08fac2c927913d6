//! Rules for the placement group and the network interfaces of a managed launch template.

use super::{DiagnosticList, impact::SpecField};
use crate::{
    api::{
        diagnostic::{Diagnostic, Reason},
        field_path::FieldPath,
        launch_template::{InterfaceType, NetworkInterface},
        pool::PoolSpec,
    },
    model::account::InstanceCapacity,
};
use std::collections::BTreeSet;

const FIELD: SpecField = SpecField::AwsLaunchTemplateNetworkInterfaces;

pub(super) fn check(spec: &PoolSpec, diagnostics: &mut Vec<Diagnostic>) {
    let Some(template) = &spec.aws_launch_template else { return };
    diagnostics.check_format(
        FieldPath::from(SpecField::AwsLaunchTemplatePlacement).child("groupName"),
        template.placement.as_ref().map(|placement| placement.group_name.as_str()),
        |name| (1..=255).contains(&name.len()) && name.chars().all(|character| matches!(character, ' '..='~')),
        "a placement group name of 1 to 255 printable ASCII characters",
    );
    let interfaces = &template.network_interfaces;
    let get_indexes = |interface: &NetworkInterface| (interface.network_card_index, interface.device_index);
    diagnostics.reject_duplicate(FIELD, "(networkCardIndex, deviceIndex)", interfaces.iter().map(get_indexes));
    // LT-18: the interfaces include the primary one, which needs an IP address.
    match interfaces.iter().position(|interface| get_indexes(interface) == (0, 0)) {
        Some(index) => diagnostics.reject_if(
            interfaces[index].interface_type == InterfaceType::EfaOnly,
            FieldPath::from(FIELD).index(index).child("interfaceType"),
            "the primary interface needs an IP address, so it cannot be efa-only: use efa or interface",
        ),
        None => diagnostics.reject_if(
            !interfaces.is_empty(),
            FIELD,
            "requires the primary interface: add an item whose networkCardIndex and deviceIndex are 0",
        ),
    }
}

/// LT-18: an instance type launches only with the network cards and the number of EFAs that it supports.
pub fn check_instance_support(
    interfaces: &BTreeSet<NetworkInterface>,
    instance_type: &str,
    capacity: &InstanceCapacity,
) -> Option<Diagnostic> {
    let max_card_index = interfaces.iter().map(|interface| interface.network_card_index).max()?;
    let efa_count = interfaces.iter().filter(|interface| interface.interface_type != InterfaceType::Interface).count();
    let max_efa_count = capacity.max_efa_count.and_then(|count| usize::try_from(count).ok());
    let problem = match (max_efa_count, capacity.network_card_count) {
        (Some(0), _) if efa_count > 0 => "does not support EFA".to_owned(),
        (Some(limit), _) if efa_count > limit => format!("has an EFA limit of {limit}, and the list has {efa_count}"),
        (_, Some(card_count)) if max_card_index >= card_count => {
            format!("has no networkCardIndex {max_card_index}; its highest is {}", card_count - 1)
        }
        _ => return None,
    };
    Some(Reason::TemplateInvalid.with_message(format!("instance type {instance_type} {problem}")).with_field(FIELD))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    fn build_interface(card_index: i32, interface_type: &str) -> Value {
        json!({"networkCardIndex": card_index, "interfaceType": interface_type})
    }

    #[test]
    fn each_invalid_template_yields_one_error() {
        let primary = build_interface(0, "efa");
        for (template, expected) in [
            (json!({"placement": {"groupName": "a\nb"}}), "placement.groupName"),
            (json!({"networkInterfaces": [primary, primary]}), "(0, 0) occurs more than once"),
            (json!({"networkInterfaces": [build_interface(1, "efa")]}), "requires the primary interface"),
            (json!({"networkInterfaces": [build_interface(0, "efa-only")]}), "networkInterfaces[0].interfaceType"),
        ] {
            let mut diagnostics = Vec::new();
            check(&serde_json::from_value(json!({"awsLaunchTemplate": template})).unwrap(), &mut diagnostics);
            assert!(matches!(&diagnostics[..], [error] if error.to_string().contains(expected)), "{diagnostics:?}");
        }
    }
}
