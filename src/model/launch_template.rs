//! A launch template and the data of its versions.

use super::Tags;
use crate::{
    api::{
        binding::{LaunchTemplateField, TemplateDefaults},
        launch_template::{MetadataOptions, NetworkInterface, Placement, PrivateDnsName},
        names,
    },
    userdata::{self, NodeRegistration, UserData},
    util::json,
};
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use strum::VariantArray;

#[derive(Clone, Debug, PartialEq)]
pub struct LaunchTemplate {
    pub id: String,
    pub name: String,
    pub default_version: i64,
    pub latest_version: i64,
    pub tags: Tags,
}

/// The ID of a template that carries a pool's ownership tags. Every mutation of a template's versions requires
/// one, and only [`LaunchTemplate::owned_by`] constructs one.
#[derive(Clone, Debug, PartialEq)]
pub struct OwnedTemplate(String);

impl OwnedTemplate {
    pub fn id(&self) -> &str {
        &self.0
    }
}

impl LaunchTemplate {
    pub fn owner(&self) -> Option<&str> {
        self.tags.get(names::OWNER_TAG).map(String::as_str)
    }

    pub fn owned_by(&self, pool: &str, eks_cluster: &str) -> Option<OwnedTemplate> {
        (self.owner() == Some(pool) && self.has_capa_tags(eks_cluster)).then(|| OwnedTemplate(self.id.clone()))
    }

    pub fn has_capa_tags(&self, eks_cluster: &str) -> bool {
        self.is_managed()
            && self.tags.get(&names::format_capa_cluster_tag(eks_cluster)).is_some_and(|value| value == "owned")
    }

    /// Whether ekspool or CAPA manages the template, for any pool.
    pub fn is_managed(&self) -> bool {
        let cluster_prefix = names::format_capa_cluster_tag("");
        let has_cluster_tag = self.tags.iter().any(|(key, value)| key.starts_with(&cluster_prefix) && value == "owned");
        self.owner().is_some()
            || (has_cluster_tag && self.tags.get(names::CAPA_ROLE_TAG).is_some_and(|role| role == "node"))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct LaunchTemplateData {
    pub image_id: Option<String>,
    pub instance_type: Option<String>,
    pub key_name: Option<String>,
    /// By device name.
    pub volumes: BTreeMap<String, Volume>,
    pub security_groups: BTreeSet<String>,
    pub reservation: Reservation,
    pub metadata: Option<MetadataOptions>,
    pub enclave: bool,
    pub dns: PrivateDnsName,
    pub user_data: Option<UserData>,
    /// Only in a version that ekspool created. In any other, this and the interfaces are in `unmanaged_settings`.
    pub placement: Option<Placement>,
    /// If there are any, `security_groups` is set on each of them instead of on the instance.
    pub network_interfaces: BTreeSet<NetworkInterface>,
    /// Tags on instances and volumes. They are included in a new version, but never cause one.
    pub instance_tags: Tags,
    pub description: Option<String>,
    /// Settings that ekspool never sets, by their name in EC2. Preflight and `plan` read them in a user's template.
    pub unmanaged_settings: BTreeMap<UnmanagedSetting, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Volume {
    pub size: Option<i32>,
    pub r#type: Option<String>,
    pub iops: Option<i32>,
    pub throughput: Option<i32>,
    pub encrypted: bool,
    pub key: Option<String>,
}

impl Volume {
    /// Encrypts a volume of the AMI that the spec does not list. In a managed template, such a mapping is not compared,
    /// so it never causes a version. A volume from a spec always has a size.
    pub const ENCRYPTION_ONLY: Self =
        Self { size: None, r#type: None, iops: None, throughput: None, encrypted: true, key: None };

    pub fn is_encryption_only(&self) -> bool {
        *self == Self::ENCRYPTION_ONLY
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Reservation {
    pub id: Option<String>,
    pub preference: Option<String>,
    pub capacity_block: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum UnmanagedSetting {
    IamInstanceProfile,
    #[strum(serialize = "NetworkInterfaces.SubnetId")]
    InterfaceSubnet,
    #[strum(serialize = "NetworkInterfaces.Groups")]
    InterfaceGroups,
    InstanceInitiatedShutdownBehavior,
    HibernationOptions,
    #[strum(serialize = "InstanceMarketOptions")]
    SpotMarket,
    InstanceRequirements,
    NetworkInterfaces,
    SecurityGroups,
    EbsOptimized,
    Monitoring,
    Placement,
    CpuOptions,
    CreditSpecification,
    DisableApiTermination,
    DisableApiStop,
    MaintenanceOptions,
    LicenseSpecifications,
    NetworkPerformanceOptions,
}

impl LaunchTemplateData {
    /// The IDs of the security groups on the instance and on its network interfaces.
    pub fn list_security_groups(&self) -> BTreeSet<&str> {
        let on_interfaces = self.unmanaged_settings.get(&UnmanagedSetting::InterfaceGroups).and_then(Value::as_array);
        let on_interfaces = on_interfaces.into_iter().flatten().filter_map(Value::as_str);
        self.security_groups.iter().map(String::as_str).chain(on_interfaces).collect()
    }

    /// A field as JSON that is safe to show. User data appears as a digest, without the node's own labels and taints.
    pub fn field_to_json(&self, field: LaunchTemplateField) -> Value {
        json::to_canonical_json(&match field {
            LaunchTemplateField::Ami => json!(self.image_id),
            LaunchTemplateField::InstanceType => json!(self.instance_type),
            LaunchTemplateField::SshKeyName => json!(self.key_name),
            LaunchTemplateField::Volumes => {
                let is_hardened = self.description.as_deref() == Some(TemplateDefaults::Hardened.description());
                let volumes = self.volumes.iter().filter(|(_, volume)| !(is_hardened && volume.is_encryption_only()));
                json!(volumes.collect::<BTreeMap<_, _>>())
            }
            LaunchTemplateField::SecurityGroups => json!(self.security_groups),
            LaunchTemplateField::CapacityReservation => json!(self.reservation),
            LaunchTemplateField::InstanceMetadataOptions => json!(self.metadata),
            LaunchTemplateField::EnclaveOptions => json!(self.enclave),
            LaunchTemplateField::PrivateDnsName => json!(self.dns),
            LaunchTemplateField::Placement => json!(self.placement),
            LaunchTemplateField::NetworkInterfaces if self.network_interfaces.is_empty() => Value::Null,
            LaunchTemplateField::NetworkInterfaces => json!(self.network_interfaces),
            LaunchTemplateField::UserData => {
                json!(self.user_data.as_ref().map(|data| format!("digest {}", compute_user_data_digest(data))))
            }
        })
    }

    pub fn copy_field(&mut self, field: LaunchTemplateField, from: &Self) {
        match field {
            LaunchTemplateField::Ami => self.image_id.clone_from(&from.image_id),
            LaunchTemplateField::InstanceType => self.instance_type.clone_from(&from.instance_type),
            LaunchTemplateField::SshKeyName => self.key_name.clone_from(&from.key_name),
            LaunchTemplateField::Volumes => self.volumes.clone_from(&from.volumes),
            LaunchTemplateField::SecurityGroups => self.security_groups.clone_from(&from.security_groups),
            LaunchTemplateField::CapacityReservation => self.reservation.clone_from(&from.reservation),
            LaunchTemplateField::InstanceMetadataOptions => self.metadata = from.metadata,
            LaunchTemplateField::EnclaveOptions => self.enclave = from.enclave,
            LaunchTemplateField::PrivateDnsName => self.dns = from.dns,
            LaunchTemplateField::Placement => self.placement.clone_from(&from.placement),
            LaunchTemplateField::NetworkInterfaces => self.network_interfaces.clone_from(&from.network_interfaces),
            LaunchTemplateField::UserData => self.user_data.clone_from(&from.user_data),
        }
    }

    pub fn find_differing_fields(&self, other: &Self) -> Vec<LaunchTemplateField> {
        LaunchTemplateField::VARIANTS
            .iter()
            .copied()
            .filter(|field| self.field_to_json(*field) != other.field_to_json(*field))
            .collect()
    }

    /// Equal for two versions that launch identical nodes.
    pub fn compute_digest(&self) -> String {
        json::compute_digest(
            &LaunchTemplateField::VARIANTS
                .iter()
                .map(|field| (field, self.field_to_json(*field)))
                .collect::<BTreeMap<_, _>>(),
        )
    }
}

/// Equal for user data that differs only in the node registration: the labels and taints that ekspool inserts.
pub fn compute_user_data_digest(data: &UserData) -> String {
    json::compute_sha256(userdata::rewrite_registration(data, &NodeRegistration::default()).as_bytes())[..12].to_owned()
}
