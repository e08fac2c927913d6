//! `spec.awsLaunchTemplate`. The doc comments are the text of `kubectl explain`.

use super::eksconfig_spec::NodeConfigFragment;
use crate::util::json::get_non_empty;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct LaunchTemplateSpec {
    /// ID of your existing launch template, which ekspool reads and never modifies. Only versionNumber or follow can be
    /// set together with it.
    #[schemars(length(max = 64))]
    pub id: Option<String>,
    /// The version of the template in `id` to run. When neither this nor follow is set, the node group is created with
    /// the default version and keeps it.
    pub version_number: Option<i64>,
    /// Track the Default or Latest version of the template in `id`, and start a rollout whenever it changes. Cannot be
    /// set together with versionNumber.
    pub follow: Option<Follow>,
    /// Name of the managed launch template. Defaults to <control plane>-<pool>, or to <cluster>-<pool> for a standalone
    /// pool.
    pub name: Option<String>,
    /// The AMI. Without an AMI and without bootstrap data, EKS selects the AMI and bootstraps the nodes.
    pub ami: Option<AmiReference>,
    /// Name pattern for looking up the AMI. It can contain {{.BaseOS}} and {{.K8sVersion}}.
    pub image_lookup_format: Option<String>,
    /// ID of the AWS account that owns the AMI to look up.
    pub image_lookup_org: Option<String>,
    /// The value of {{.BaseOS}} in imageLookupFormat.
    #[serde(rename = "imageLookupBaseOS")]
    pub image_lookup_base_os: Option<String>,
    /// The EC2 instance type. Its value can change, but the field cannot be added or removed after the node group is
    /// created.
    pub instance_type: Option<String>,
    /// Name of the EC2 key pair for SSH.
    pub ssh_key_name: Option<String>,
    /// Not supported: EKS creates the instance profile from spec.roleName.
    pub iam_instance_profile: Option<String>,
    /// The root EBS volume. Its device name is taken from the AMI.
    pub root_volume: Option<Volume>,
    /// Additional EBS volumes. Each requires a deviceName.
    pub non_root_volumes: Vec<Volume>,
    /// Security groups to attach in addition to the cluster's.
    pub additional_security_groups: Vec<SecurityGroupReference>,
    /// Selects Spot capacity, like spec.capacityType spot.
    pub spot_market_options: Option<SpotMarketOptions>,
    /// The EC2 purchase option. An alternative to spec.capacityType.
    pub market_type: Option<MarketType>,
    /// ID of the Capacity Reservation or Capacity Block to launch instances into.
    pub capacity_reservation_id: Option<String>,
    /// Whether instances use open Capacity Reservations.
    pub capacity_reservation_preference: Option<ReservationPreference>,
    /// Instance metadata service (IMDS) settings. A template that ekspool creates defaults to IMDSv2 only, with a hop
    /// limit of 2.
    pub instance_metadata_options: Option<MetadataOptions>,
    /// AWS Nitro Enclaves settings.
    pub enclave_options: Option<EnclaveOptions>,
    /// Hostname type and DNS records of the instances.
    pub private_dns_name: Option<PrivateDnsName>,
    /// The placement group to launch instances into.
    pub placement: Option<Placement>,
    /// The instances' network interfaces, for Elastic Fabric Adapter (EFA). Each gets the node's security groups. The
    /// list must include the primary interface, whose networkCardIndex and deviceIndex are 0.
    #[schemars(length(max = 128))]
    pub network_interfaces: Vec<NetworkInterface>,
    /// Fragments to add to the generated bootstrap user data, or complete user data from a Secret.
    pub user_data: Option<UserDataSpec>,
}

impl LaunchTemplateSpec {
    pub fn ami_id(&self) -> Option<&str> {
        self.ami.as_ref().and_then(|ami| get_non_empty(&ami.id))
    }

    pub fn lookup_type(&self) -> Option<LookupType> {
        self.ami.as_ref()?.eks_lookup_type
    }

    /// Whether the spec sets an AMI ID or an AMI lookup.
    pub fn specifies_image(&self) -> bool {
        let lookup_fields = [&self.image_lookup_format, &self.image_lookup_org, &self.image_lookup_base_os];
        self.ami_id().is_some()
            || self.lookup_type().is_some()
            || lookup_fields.into_iter().any(|field| get_non_empty(field).is_some())
    }

    pub fn user_data_secret(&self) -> Option<&SecretKeyReference> {
        self.user_data.as_ref()?.secret_ref.as_ref()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Follow {
    Default,
    Latest,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AmiReference {
    /// ID of the AMI.
    pub id: Option<String>,
    /// Look up the recommended EKS-optimized AMI of this type. The result is kept until the spec or the Kubernetes
    /// version changes.
    pub eks_lookup_type: Option<LookupType>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum LookupType {
    AmazonLinux,
    #[serde(rename = "AmazonLinuxGPU")]
    AmazonLinuxGpu,
    AmazonLinux2023,
    #[serde(rename = "AmazonLinux2023GPU")]
    AmazonLinux2023Gpu,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Volume {
    /// Size in GiB.
    #[schemars(range(min = 8), extend("format" = "int64"))]
    pub size: i32,
    /// Device name, such as /dev/xvdb.
    pub device_name: Option<String>,
    /// EBS volume type, such as gp3.
    pub r#type: Option<String>,
    /// Provisioned IOPS.
    #[schemars(extend("format" = "int64"))]
    pub iops: Option<i32>,
    /// Provisioned throughput in MiB/s, for gp3.
    #[schemars(extend("format" = "int64"))]
    pub throughput: Option<i32>,
    /// Whether the volume is encrypted. Defaults to true in a template that ekspool creates.
    pub encrypted: Option<bool>,
    /// ID or ARN of the KMS key. Setting it enables encryption.
    pub encryption_key: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SecurityGroupReference {
    /// ID of the security group. Takes precedence over filters.
    pub id: Option<String>,
    /// EC2 filters that select security groups. They are evaluated when additionalSecurityGroups changes.
    pub filters: Vec<Filter>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Filter {
    /// Name of the EC2 filter, such as tag:team.
    pub name: String,
    /// Values to match. A security group matches if it has any of them.
    pub values: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SpotMarketOptions {
    /// Not supported: EKS managed node groups have no maximum Spot price.
    pub max_price: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum MarketType {
    OnDemand,
    Spot,
    CapacityBlock,
}

// Displays in EC2's spelling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum ReservationPreference {
    #[serde(rename = "")]
    Unset,
    None,
    CapacityReservationsOnly,
    Open,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MetadataOptions {
    /// Whether the metadata service is enabled. EKS-optimized AMIs require it to boot.
    pub http_endpoint: Option<Switch>,
    /// required allows only IMDSv2. optional also allows IMDSv1.
    pub http_tokens: Option<HttpTokens>,
    /// The hop limit of IMDSv2 token responses. Pods need at least 2 to use the metadata service.
    #[schemars(range(min = 1, max = 64), extend("format" = "int64"))]
    pub http_put_response_hop_limit: Option<i32>,
    /// Whether instance tags are available in the metadata service. Only disabled is supported, because EKS nodes have
    /// tag keys that contain a slash.
    pub instance_metadata_tags: Option<Switch>,
    /// Whether the metadata service has an IPv6 endpoint.
    pub http_protocol_ipv6: Option<Switch>,
}

impl MetadataOptions {
    /// EC2's value for each unset field.
    pub const EC2_DEFAULTS: Self = Self {
        http_endpoint: Some(Switch::Enabled),
        http_tokens: Some(HttpTokens::Optional),
        http_put_response_hop_limit: Some(1),
        instance_metadata_tags: Some(Switch::Disabled),
        http_protocol_ipv6: Some(Switch::Disabled),
    };
    pub const HARDENED: Self =
        Self { http_tokens: Some(HttpTokens::Required), http_put_response_hop_limit: Some(2), ..Self::EC2_DEFAULTS };

    pub fn or(self, defaults: Self) -> Self {
        Self {
            http_endpoint: self.http_endpoint.or(defaults.http_endpoint),
            http_tokens: self.http_tokens.or(defaults.http_tokens),
            http_put_response_hop_limit: self.http_put_response_hop_limit.or(defaults.http_put_response_hop_limit),
            instance_metadata_tags: self.instance_metadata_tags.or(defaults.instance_metadata_tags),
            http_protocol_ipv6: self.http_protocol_ipv6.or(defaults.http_protocol_ipv6),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display, strum::EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Switch {
    Enabled,
    Disabled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display, strum::EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum HttpTokens {
    Optional,
    Required,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct EnclaveOptions {
    /// Whether instances can run enclaves. Not available in Local Zones or Wavelength Zones.
    pub enabled: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PrivateDnsName {
    /// Respond to DNS A queries for the instance's resource name.
    #[serde(rename = "enableResourceNameDnsARecord")]
    pub a_record: Option<bool>,
    /// Respond to DNS AAAA queries for the instance's resource name.
    #[serde(rename = "enableResourceNameDnsAAAARecord")]
    pub aaaa_record: Option<bool>,
    /// Whether the hostname is based on the private IP address or on the instance ID.
    #[serde(rename = "hostnameType")]
    pub hostname_type: Option<HostnameType>,
}

impl PrivateDnsName {
    /// Maps `false` to unset, which EC2 treats the same.
    pub fn normalize(self) -> Self {
        Self {
            a_record: self.a_record.filter(|enabled| *enabled),
            aaaa_record: self.aaaa_record.filter(|enabled| *enabled),
            ..self
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display, strum::EnumString)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum HostnameType {
    IpName,
    ResourceName,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Placement {
    /// Name of an existing placement group. A group with the cluster strategy is limited to one Availability Zone.
    #[schemars(length(min = 1, max = 255))]
    pub group_name: String,
    /// The partition to launch instances into, for a group with the partition strategy.
    #[schemars(range(min = 1, max = 7))]
    pub partition_number: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NetworkInterface {
    /// Index of the network card. Defaults to 0.
    #[serde(default)]
    #[schemars(range(min = 0))]
    pub network_card_index: i32,
    /// Index of the device on its network card. Defaults to 0.
    #[serde(default)]
    #[schemars(range(min = 0))]
    pub device_index: i32,
    /// interface is a standard interface, efa adds EFA to it, and efa-only has EFA and no IP address.
    pub interface_type: InterfaceType,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum InterfaceType {
    Interface,
    Efa,
    EfaOnly,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct UserDataSpec {
    /// A shell script, or PowerShell on Windows, that runs before the node joins the cluster. Plain text, not base64.
    pub script: Option<String>,
    /// Fields to merge into the `spec` of the nodeadm NodeConfig. AL2023 only.
    pub node_config: Option<NodeConfigFragment>,
    /// Bottlerocket settings in TOML. Bottlerocket only.
    pub bottlerocket: Option<String>,
    /// A Secret in the pool's namespace that contains the complete user data, which is used unmodified. Cannot be set
    /// together with script, nodeConfig or bottlerocket.
    pub secret_ref: Option<SecretKeyReference>,
}

impl fmt::Debug for UserDataSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UserDataSpec").finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretKeyReference {
    /// Name of the Secret.
    pub name: String,
    /// Key in the Secret's data. Defaults to "value".
    pub key: Option<String>,
}
