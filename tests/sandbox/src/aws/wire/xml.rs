//! XML responses, in the EC2 protocol and in the query protocol.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use quick_xml::escape::escape;
use serde_json::{Value, json};

use super::REQUEST_ID;
use crate::aws::error::Result;

/// EC2 lists whose element is named for one member, followed by `Set`.
const SINGULAR_SETS: &str = "AcceleratorManufacturers AcceleratorNames AcceleratorTypes AllowedInstanceTypes \
    Associations BlockDeviceMappings CpuManufacturers ElasticGpuSpecifications ElasticInferenceAccelerators \
    ExcludedInstanceTypes Groups InstanceGenerations InstanceTypes LaunchTemplateVersions LocalStorageTypes \
    MetricCategoryIds NetworkInterfaces References RouteTables Routes SecondaryInterfaces SecurityGroupIds \
    SecurityGroups StandbyAvailabilityZones Subnets CapacityReservations InstanceTypeOfferings PlacementGroups \
    SuccessfullyDeletedLaunchTemplateVersions TagSpecifications Tags UnsuccessfullyDeletedLaunchTemplateVersions";

#[derive(Clone, Copy, PartialEq)]
enum Dialect {
    Ec2,
    Query,
}

pub fn encode_ec2_document(action: &str, response: Result) -> String {
    match response {
        Ok(body) => encode_document(Dialect::Ec2, &format!("{action}Response"), &body),
        Err(error) => {
            let errors = json!({"Error": {"Code": error.code, "Message": error.message}});
            encode_document(Dialect::Query, "Response", &json!({"Errors": errors, "RequestID": REQUEST_ID}))
        }
    }
}

pub fn encode_query_document(action: &str, response: Result) -> String {
    match response {
        Ok(body) => {
            // The Rust SDK requires the result element first, and a JSON object has no field order.
            let mut xml = format!("<{action}Response>");
            write_element(&mut xml, Dialect::Query, &format!("{action}Result"), "", &body);
            write_element(&mut xml, Dialect::Query, "ResponseMetadata", "", &json!({"RequestId": REQUEST_ID}));
            xml + &format!("</{action}Response>")
        }
        Err(error) => {
            let party = if error.status < 500 { "Sender" } else { "Receiver" };
            let error = json!({"Type": party, "Code": error.code, "Message": error.message});
            encode_document(Dialect::Query, "ErrorResponse", &json!({"Error": error, "RequestId": REQUEST_ID}))
        }
    }
}

fn encode_document(dialect: Dialect, root: &str, body: &Value) -> String {
    let mut xml = String::from(r#"<?xml version="1.0" encoding="UTF-8"?>"#);
    write_element(&mut xml, dialect, root, "", body);
    xml
}

/// `field` is boto3's name for the value, or for the list that contains it.
fn write_element(xml: &mut String, dialect: Dialect, element: &str, field: &str, value: &Value) {
    xml.extend(["<", element, ">"]);
    match value {
        // IAM sends policies as percent-encoded JSON.
        _ if field == "AssumeRolePolicyDocument" => {
            xml.extend(utf8_percent_encode(&value.to_string(), NON_ALPHANUMERIC))
        }
        Value::Object(fields) => {
            for (name, child) in fields {
                match dialect {
                    Dialect::Ec2 => write_element(xml, dialect, &get_ec2_element_name(field, name, child), name, child),
                    Dialect::Query => write_element(xml, dialect, name, name, child),
                }
            }
        }
        Value::Array(items) => {
            let member = match dialect {
                Dialect::Ec2 if field == "Groups" => "groupId",
                Dialect::Ec2 => "item",
                Dialect::Query => "member",
            };
            items.iter().for_each(|item| write_element(xml, dialect, member, field, item));
        }
        Value::String(text) => xml.push_str(&escape(text.as_str())),
        scalar => xml.push_str(&scalar.to_string()),
    }
    xml.extend(["</", element, ">"]);
}

fn get_ec2_element_name(parent: &str, name: &str, value: &Value) -> String {
    if let Some(element) = get_irregular_ec2_element_name(parent, name) {
        return element.into();
    }
    let mut element = match name.strip_suffix('s') {
        Some(singular) if value.is_array() && SINGULAR_SETS.split(' ').any(|set| set == name) => {
            format!("{singular}Set")
        }
        _ => name.into(),
    };
    if let Some(initial) = element.get_mut(..1) {
        initial.make_ascii_lowercase();
    }
    element
}

fn get_irregular_ec2_element_name(parent: &str, name: &str) -> Option<&'static str> {
    Some(match (parent, name) {
        ("", "KeyPairs") => "keySet",
        ("", "SecurityGroups") => "securityGroupInfo",
        ("SecurityGroups", "Description") => "groupDescription",
        ("Images", "BlockDeviceMappings") => "blockDeviceMapping",
        ("Images", "OwnerId") => "imageOwnerId",
        ("Images", "State") => "imageState",
        ("Images", "Public") => "isPublic",
        (_, "Images") => "imagesSet",
        (_, "Ipv4Prefixes") => "ipv4PrefixSet",
        (_, "Ipv6Prefixes") => "ipv6PrefixSet",
        ("SecondaryInterfaces", "Ipv6Addresses") => "ipv6AddressSet",
        (_, "Ipv6Addresses") => "ipv6AddressesSet",
        (_, "PrivateIpAddresses") => "privateIpAddressesSet",
        (_, "LicenseSpecifications") => "licenseSet",
        _ => return None,
    })
}
