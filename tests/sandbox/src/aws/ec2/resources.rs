//! Key pairs, placement groups, capacity reservations and instance type offerings. Each exists until a test removes it.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::instance_types::InstanceType;
use crate::aws::{
    Scope,
    error::{Result, SimError, require},
    fields::Fields,
    region::Region,
};

#[derive(Default)]
pub struct RemovedResources {
    /// The names of key pairs and placement groups, and the IDs of capacity reservations.
    names: BTreeSet<String>,
    /// Instance type and zone.
    offerings: BTreeSet<(String, String)>,
}

impl RemovedResources {
    pub fn contains(&self, name: &str) -> bool {
        self.names.contains(name)
    }

    pub fn is_offered(&self, instance_type: &str, zone: &str) -> bool {
        !self.offerings.contains(&(instance_type.to_owned(), zone.to_owned()))
    }
}

impl Scope {
    /// Removes the key pair, placement group or capacity reservation `name`.
    pub fn remove_ec2_resource(&self, name: &str) {
        self.with_region(|region, _| region.removed_resources.names.insert(name.into()));
    }

    pub fn remove_offering(&self, instance_type: &str, zone: &str) {
        self.with_region(|region, _| region.removed_resources.offerings.insert((instance_type.into(), zone.into())));
    }
}

fn list_filter_values<'a>(request: &'a Value, name: &str) -> Result<Vec<&'a str>> {
    let filter = request.get_list("Filters").iter().find(|filter| filter["Name"] == name);
    require!(filter.is_some(), "The simulator requires the filter {name}.");
    Ok(filter.map(|filter| filter.get_strings("Values")).unwrap_or_default())
}

/// The items for the names in the request's field `{item_field}s`, each of which must exist.
fn describe_by_name(region: &Region, request: &Value, item_field: &str, not_found_code: &str) -> Result {
    let names = request.get_strings(&format!("{item_field}s"));
    require!(!names.is_empty(), "The simulator requires the parameter {item_field}.");
    if let Some(name) = names.iter().find(|name| region.removed_resources.contains(name)) {
        return Err(SimError::new(400, not_found_code, format!("'{name}' does not exist")));
    }
    Ok(names.iter().map(|name| json!({item_field: name})).collect())
}

pub fn describe_key_pairs(region: &Region, request: &Value) -> Result {
    Ok(json!({"KeyPairs": describe_by_name(region, request, "KeyName", "InvalidKeyPair.NotFound")?}))
}

pub fn describe_capacity_reservations(region: &Region, request: &Value) -> Result {
    let items = describe_by_name(region, request, "CapacityReservationId", "InvalidCapacityReservationId.NotFound")?;
    Ok(json!({"CapacityReservations": items}))
}

pub fn describe_placement_groups(region: &Region, request: &Value) -> Result {
    let mut names = list_filter_values(request, "group-name")?;
    names.retain(|name| !region.removed_resources.contains(name));
    Ok(json!({"PlacementGroups": names.iter().map(|name| json!({"GroupName": name})).collect::<Value>()}))
}

pub fn describe_offerings(region: &Region, request: &Value) -> Result {
    require!(request["LocationType"] == "availability-zone", "The simulator lists offerings only by zone.");
    let zones: BTreeSet<_> = region.vpc.network.subnets.iter().map(|subnet| &subnet.zone).collect();
    let mut offerings = Vec::new();
    for name in list_filter_values(request, "instance-type")? {
        let is_offered =
            |zone: &str| InstanceType::parse(name).is_some() && region.removed_resources.is_offered(name, zone);
        let describe = |zone| json!({"InstanceType": name, "LocationType": "availability-zone", "Location": zone});
        offerings.extend(zones.iter().filter(|zone| is_offered(zone)).map(describe));
    }
    Ok(json!({"InstanceTypeOfferings": offerings}))
}
