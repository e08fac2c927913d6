//! Converts the launch template settings that ekspool never sets to JSON, for preflight checks and rollout descriptions.

use super::{non_empty_text, parse_sdk_enum};
use crate::model::launch_template::UnmanagedSetting;
use aws_sdk_ec2::types as sdk;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

pub fn read_unmanaged_settings(data: &sdk::ResponseLaunchTemplateData) -> BTreeMap<UnmanagedSetting, Value> {
    let interfaces = data.network_interfaces();
    let interface_subnet = interfaces.iter().find_map(|interface| non_empty_text(interface.subnet_id.clone()));
    let interface_groups: BTreeSet<_> = interfaces.iter().flat_map(|interface| interface.groups()).cloned().collect();
    let instance_profile = data
        .iam_instance_profile()
        .and_then(|profile| non_empty_text(profile.name.clone()).or(non_empty_text(profile.arn.clone())));
    let shutdown_behavior = non_empty_text(parse_sdk_enum(data.instance_initiated_shutdown_behavior()));
    let hibernation = data.hibernation_options().filter(|options| options.configured == Some(true));
    let spot = data.instance_market_options().filter(|options| options.market_type == Some(sdk::MarketType::Spot));
    let settings = [
        (UnmanagedSetting::IamInstanceProfile, instance_profile.format_value()),
        (UnmanagedSetting::InterfaceSubnet, interface_subnet.format_value()),
        (UnmanagedSetting::InterfaceGroups, Vec::from_iter(interface_groups).format_value()),
        (UnmanagedSetting::InstanceInitiatedShutdownBehavior, shutdown_behavior.format_value()),
        (UnmanagedSetting::HibernationOptions, hibernation.and_then(FormatValue::format_value)),
        (UnmanagedSetting::SpotMarket, spot.and_then(FormatValue::format_value)),
        (UnmanagedSetting::InstanceRequirements, data.instance_requirements.format_value()),
        (UnmanagedSetting::NetworkInterfaces, data.network_interfaces.format_value()),
        (UnmanagedSetting::SecurityGroups, data.security_groups.format_value()),
        (UnmanagedSetting::EbsOptimized, data.ebs_optimized.format_value()),
        (UnmanagedSetting::Monitoring, data.monitoring.format_value()),
        (UnmanagedSetting::Placement, data.placement.format_value()),
        (UnmanagedSetting::CpuOptions, data.cpu_options.format_value()),
        (UnmanagedSetting::CreditSpecification, data.credit_specification.format_value()),
        (UnmanagedSetting::DisableApiTermination, data.disable_api_termination.format_value()),
        (UnmanagedSetting::DisableApiStop, data.disable_api_stop.format_value()),
        (UnmanagedSetting::MaintenanceOptions, data.maintenance_options.format_value()),
        (UnmanagedSetting::LicenseSpecifications, data.license_specifications.format_value()),
        (UnmanagedSetting::NetworkPerformanceOptions, data.network_performance_options.format_value()),
    ];
    settings.into_iter().filter_map(|(setting, value)| Some((setting, value?))).collect()
}

/// The SDK's types implement neither `Serialize` nor, for structures, `Display`.
trait FormatValue {
    /// `None` for an unset value or an empty list.
    fn format_value(&self) -> Option<Value>;
}

impl<T: FormatValue> FormatValue for Option<T> {
    fn format_value(&self) -> Option<Value> {
        self.as_ref()?.format_value()
    }
}

impl<T: FormatValue> FormatValue for Vec<T> {
    fn format_value(&self) -> Option<Value> {
        (!self.is_empty()).then(|| self.iter().filter_map(T::format_value).collect())
    }
}

macro_rules! format_as_scalar {
    ($($scalar:ty),*) => {$(
        impl FormatValue for $scalar {
            fn format_value(&self) -> Option<Value> {
                Some(Value::from(*self))
            }
        }
    )*};
}

macro_rules! format_with_display {
    ($($scalar:ty),* $(,)?) => {$(
        impl FormatValue for $scalar {
            fn format_value(&self) -> Option<Value> {
                Some(Value::String(self.to_string()))
            }
        }
    )*};
}

/// Formats a structure as an object, without its unset fields.
macro_rules! format_fields {
    ($($structure:ident: $($field:ident),*;)*) => {$(
        impl FormatValue for sdk::$structure {
            fn format_value(&self) -> Option<Value> {
                Some(format_structure(&[$((stringify!($field), self.$field.format_value())),*]))
            }
        }
    )*};
}

fn format_structure(fields: &[(&str, Option<Value>)]) -> Value {
    fields.iter().filter_map(|(name, value)| Some((to_pascal_case(name), value.clone()?))).collect()
}

/// The SDK's field names are in snake case, and those of the EC2 API in Pascal case.
fn to_pascal_case(name: &str) -> String {
    let capitalize = |word: &str| word[..1].to_uppercase() + &word[1..];
    name.split('_').map(capitalize).collect()
}

format_as_scalar!(bool, i32, f64);

format_with_display!(
    String,
    aws_sdk_ec2::primitives::DateTime,
    sdk::AcceleratorManufacturer,
    sdk::AcceleratorName,
    sdk::AcceleratorType,
    sdk::AmdSevSnpSpecification,
    sdk::BareMetal,
    sdk::BurstablePerformance,
    sdk::CpuManufacturer,
    sdk::InstanceBandwidthWeighting,
    sdk::InstanceGeneration,
    sdk::InstanceInterruptionBehavior,
    sdk::LaunchTemplateAutoRecoveryState,
    sdk::LocalStorage,
    sdk::LocalStorageType,
    sdk::MarketType,
    sdk::NestedVirtualizationSpecification,
    sdk::SpotInstanceType,
    sdk::Tenancy,
);

format_fields! {
    CreditSpecification: cpu_credits;
    LaunchTemplateCpuOptions: core_count, threads_per_core, amd_sev_snp, nested_virtualization;
    LaunchTemplateHibernationOptions: configured;
    LaunchTemplateInstanceMaintenanceOptions: auto_recovery;
    LaunchTemplateInstanceMarketOptions: market_type, spot_options;
    LaunchTemplateLicenseConfiguration: license_configuration_arn;
    LaunchTemplateNetworkPerformanceOptions: bandwidth_weighting;
    LaunchTemplatePlacement: availability_zone, availability_zone_id, affinity, group_name, host_id, tenancy,
        spread_domain, host_resource_group_arn, partition_number, group_id;
    LaunchTemplateSpotMarketOptions: max_price, spot_instance_type, block_duration_minutes, valid_until,
        instance_interruption_behavior;
    LaunchTemplatesMonitoring: enabled, metric_category_ids;

    LaunchTemplateInstanceNetworkInterfaceSpecification: associate_carrier_ip_address, associate_public_ip_address,
        delete_on_termination, description, device_index, groups, interface_type, ipv6_address_count, ipv6_addresses,
        network_interface_id, private_ip_address, private_ip_addresses, secondary_private_ip_address_count, subnet_id,
        network_card_index, ipv4_prefixes, ipv4_prefix_count, ipv6_prefixes, ipv6_prefix_count, primary_ipv6,
        ena_srd_specification, connection_tracking_specification, ena_queue_count;
    ConnectionTrackingSpecification: tcp_established_timeout, udp_timeout, udp_stream_timeout;
    InstanceIpv6Address: ipv6_address, is_primary_ipv6;
    Ipv4PrefixSpecificationResponse: ipv4_prefix;
    Ipv6PrefixSpecificationResponse: ipv6_prefix;
    LaunchTemplateEnaSrdSpecification: ena_srd_enabled, ena_srd_udp_specification;
    LaunchTemplateEnaSrdUdpSpecification: ena_srd_udp_enabled;
    PrivateIpAddressSpecification: primary, private_ip_address;

    InstanceRequirements: v_cpu_count, memory_mib, cpu_manufacturers, memory_gib_per_v_cpu, excluded_instance_types,
        instance_generations, spot_max_price_percentage_over_lowest_price,
        on_demand_max_price_percentage_over_lowest_price, bare_metal, burstable_performance, require_hibernate_support,
        network_interface_count, local_storage, local_storage_types, total_local_storage_gb,
        baseline_ebs_bandwidth_mbps, accelerator_types, accelerator_count, accelerator_manufacturers, accelerator_names,
        accelerator_total_memory_mib, network_bandwidth_gbps, allowed_instance_types,
        max_spot_price_as_percentage_of_optimal_on_demand_price, baseline_performance_factors,
        require_encryption_in_transit;
    AcceleratorCount: min, max;
    AcceleratorTotalMemoryMiB: min, max;
    BaselineEbsBandwidthMbps: min, max;
    BaselinePerformanceFactors: cpu;
    CpuPerformanceFactor: references;
    MemoryGiBPerVCpu: min, max;
    MemoryMiB: min, max;
    NetworkBandwidthGbps: min, max;
    NetworkInterfaceCount: min, max;
    PerformanceFactorReference: instance_family;
    TotalLocalStorageGb: min, max;
    VCpuCountRange: min, max;
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn only_set_fields_are_formatted() {
        let interface = sdk::LaunchTemplateInstanceNetworkInterfaceSpecification::builder()
            .description("eth0")
            .groups("sg-2")
            .groups("sg-1");
        let data = sdk::ResponseLaunchTemplateData::builder()
            .network_interfaces(interface.build())
            .placement(sdk::LaunchTemplatePlacement::builder().tenancy(sdk::Tenancy::Dedicated).build())
            .hibernation_options(sdk::LaunchTemplateHibernationOptions::builder().configured(false).build())
            .set_security_groups(Some(Vec::new()))
            .ebs_optimized(true);
        let expected = BTreeMap::from([
            (UnmanagedSetting::InterfaceGroups, json!(["sg-1", "sg-2"])),
            (UnmanagedSetting::NetworkInterfaces, json!([{"Description": "eth0", "Groups": ["sg-2", "sg-1"]}])),
            (UnmanagedSetting::EbsOptimized, json!(true)),
            (UnmanagedSetting::Placement, json!({"Tenancy": "dedicated"})),
        ]);
        assert_eq!(read_unmanaged_settings(&data.build()), expected);
    }
}
