//! Form-encoded requests, such as `Filter.1.Value.2=x`, as nested JSON.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::aws::{
    action::Service,
    error::{Result, require},
    fields::missing_parameter,
};

const MAX_DEPTH: usize = 16;

// The query protocol is untyped, but in the simulated actions a field's name determines its type.
const BOOLEANS: &str = "AssociateCarrierIpAddress AssociatePublicIpAddress Configured DeleteOnTermination \
    DisableApiStop DisableApiTermination DryRun EbsOptimized EnaSrdEnabled EnaSrdUdpEnabled \
    EnableResourceNameDnsAAAARecord EnableResourceNameDnsARecord Enabled Encrypted HonorCooldown IncludeDeprecated \
    IncludeDisabled IncludeInstances Primary PrimaryIpv6 PropagateAtLaunch RequireEncryptionInTransit \
    RequireHibernateSupport ResolveAlias ShouldDecrementDesiredCapacity";
const NUMBERS: &str = "BlockDurationMinutes CoreCount Count DesiredCapacity DeviceIndex DurationSeconds EbsCardIndex \
    EnaQueueCount HeartbeatTimeout HttpPutResponseHopLimit Iops Ipv4PrefixCount Ipv6AddressCount Ipv6PrefixCount Max \
    MaxItems MaxRecords MaxResults MaxSessionDuration MaxSpotPriceAsPercentageOfOptimalOnDemandPrice Min \
    NetworkCardIndex OnDemandMaxPricePercentageOverLowestPrice PartitionNumber PrivateIpAddressCount \
    SecondaryPrivateIpAddressCount SpotMaxPricePercentageOverLowestPrice TcpEstablishedTimeout ThreadsPerCore \
    Throughput UdpStreamTimeout UdpTimeout VolumeInitializationRate VolumeSize";

#[derive(Default)]
struct Node {
    text: String,
    fields: BTreeMap<String, Node>,
    items: BTreeMap<u32, Node>,
}

pub fn decode(service: Service, body: &[u8]) -> Result<(String, Value)> {
    let mut root = Node::default();
    for (key, text) in form_urlencoded::parse(body) {
        require!(key.split('.').count() <= MAX_DEPTH, "A parameter is nested too deeply.");
        let path = key.split('.').filter(|segment| *segment != "member");
        let leaf = path.fold(&mut root, |node, segment| match segment.parse() {
            Ok(index) => node.items.entry(index).or_default(),
            Err(_) => node.fields.entry(segment.into()).or_default(),
        });
        leaf.text = text.into();
    }
    root.fields.remove("Version");
    let action = root.fields.remove("Action").ok_or_else(|| missing_parameter("Action"))?;
    Ok((action.text, convert_object(service, "", root.fields)))
}

fn convert_object(service: Service, parent: &str, fields: BTreeMap<String, Node>) -> Value {
    let named = fields.into_iter().map(|(wire_name, node)| {
        let name = match service {
            Service::Ec2 if !node.items.is_empty() => get_ec2_list_name(parent, &wire_name),
            Service::Ec2 if wire_name == "SetDefaultVersion" => "DefaultVersion".into(),
            _ => wire_name,
        };
        let value = convert_value(service, &name, node);
        (name, value)
    });
    named.collect()
}

fn convert_value(service: Service, name: &str, node: Node) -> Value {
    if !node.items.is_empty() {
        return node.items.into_values().map(|item| convert_value(service, name, item)).collect();
    }
    if !node.fields.is_empty() {
        return convert_object(service, name, node.fields);
    }
    let is_in = |names: &str| names.split(' ').any(|known| known == name);
    match node.text.parse() {
        Ok(flag @ Value::Bool(_)) if is_in(BOOLEANS) => flag,
        Ok(number @ Value::Number(_)) if is_in(NUMBERS) => number,
        _ => node.text.into(),
    }
}

/// EC2 names most lists in the singular on the wire.
fn get_ec2_list_name(parent: &str, wire_name: &str) -> String {
    match (parent, wire_name) {
        ("NetworkInterfaces", "SecurityGroupId") => "Groups".into(),
        (_, "ResourceId") => "Resources".into(),
        (_, "LaunchTemplateVersion") => "Versions".into(),
        (_, "ExecutableBy") => "ExecutableUsers".into(),
        _ if wire_name.ends_with("es") => wire_name.into(),
        _ if wire_name.ends_with(['s', 'x']) => format!("{wire_name}es"),
        _ => format!("{wire_name}s"),
    }
}
