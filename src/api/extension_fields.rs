//! The fields and enum values that ekspool adds to CAPA's schemas. A new object that uses one is claimed.

use super::kind::Kind;
use crate::util::json;
use serde_json::Value;
use std::collections::BTreeSet;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ExtensionField {
    /// A field under `spec` that CAPA lacks.
    Field(&'static str),
    /// Enum values that CAPA lacks, for a field that it has.
    Values(&'static str, &'static [&'static str]),
    /// Enum values that CAPA lacks, for a field of a list's items.
    ItemValues(&'static str, &'static str, &'static [&'static str]),
}

const POOL: &[ExtensionField] = &[
    ExtensionField::Field("awsLaunchTemplate.id"),
    ExtensionField::Field("awsLaunchTemplate.follow"),
    ExtensionField::Field("awsLaunchTemplate.userData"),
    ExtensionField::Field("awsLaunchTemplate.placement"),
    ExtensionField::Field("awsLaunchTemplate.networkInterfaces"),
    ExtensionField::Field("instanceTypes"),
    ExtensionField::Field("eksClusterName"),
    ExtensionField::Field("region"),
    ExtensionField::Field("version"),
    ExtensionField::Field("scaling.desiredSize"),
    ExtensionField::Field("scaling.initialSize"),
    ExtensionField::Field("adopt"),
    ExtensionField::Field("deletionPolicy"),
    ExtensionField::Field("deletionProtection"),
    ExtensionField::Field("rollout"),
    ExtensionField::Field("drain"),
    ExtensionField::Field("warmPoolConfig"),
    ExtensionField::Field("updateConfig.updateStrategy"),
    ExtensionField::Field("nodeRepairConfig.maxUnhealthyNodeThresholdCount"),
    ExtensionField::Field("nodeRepairConfig.maxUnhealthyNodeThresholdPercentage"),
    ExtensionField::Field("nodeRepairConfig.maxParallelNodesRepairedCount"),
    ExtensionField::Field("nodeRepairConfig.maxParallelNodesRepairedPercentage"),
    ExtensionField::Field("nodeRepairConfig.nodeRepairConfigOverrides"),
    ExtensionField::Values("capacityType", &["capacityBlock"]),
    ExtensionField::Values(
        "amiType",
        &[
            "BOTTLEROCKET_x86_64_NVIDIA_FIPS",
            "BOTTLEROCKET_ARM_64_NVIDIA_FIPS",
            "WINDOWS_CORE_2025_x86_64",
            "WINDOWS_FULL_2025_x86_64",
        ],
    ),
    ExtensionField::ItemValues("taints", "effect", &["NoSchedule", "NoExecute", "PreferNoSchedule"]),
];

const EKS_CONFIG: &[ExtensionField] = &[ExtensionField::Field("nodeType"), ExtensionField::Field("nodeConfig")];

pub fn list_for_kind(kind: Kind) -> &'static [ExtensionField] {
    match kind {
        Kind::Pool => POOL,
        Kind::EksConfig => EKS_CONFIG,
        Kind::PoolTemplate
        | Kind::EksConfigTemplate
        | Kind::MachinePool
        | Kind::Machine
        | Kind::Cluster
        | Kind::ControlPlane
        | Kind::ControllerIdentity
        | Kind::RoleIdentity
        | Kind::StaticIdentity
        | Kind::Secret
        | Kind::Namespace
        | Kind::RolloutSequence
        | Kind::CustomResourceDefinition => &[],
    }
}

/// Like [`list_for_kind`], with one item for each enum value.
pub fn list_individually(kind: Kind) -> impl Iterator<Item = ExtensionField> {
    list_for_kind(kind).iter().flat_map(|field| match *field {
        ExtensionField::Field(_) => vec![*field],
        ExtensionField::Values(path, values) => {
            values.chunks(1).map(|value| ExtensionField::Values(path, value)).collect()
        }
        ExtensionField::ItemValues(path, name, values) => {
            values.chunks(1).map(|value| ExtensionField::ItemValues(path, name, value)).collect()
        }
    })
}

/// The extension fields and enum values that `spec` uses.
pub fn list_used(kind: Kind, spec: &Value) -> Vec<ExtensionField> {
    list_individually(kind).filter(|field| field.is_used(spec)).collect()
}

/// The paths of the extension fields that `spec` uses.
pub fn find_used(kind: Kind, spec: &Value) -> BTreeSet<&'static str> {
    list_for_kind(kind).iter().filter(|field| field.is_used(spec)).map(ExtensionField::path).collect()
}

/// The paths in `annotation` that are not in `used`. They were pruned, because an edit also updates the annotation.
pub fn find_lost<'a>(annotation: Option<&'a str>, used: &BTreeSet<&str>) -> Vec<&'a str> {
    annotation.unwrap_or_default().split(',').filter(|path| !path.is_empty() && !used.contains(path)).collect()
}

impl ExtensionField {
    pub fn path(&self) -> &'static str {
        match self {
            Self::Field(path) | Self::Values(path, _) | Self::ItemValues(path, ..) => path,
        }
    }

    fn is_used(&self, spec: &Value) -> bool {
        let value = json::get_path(spec, self.path());
        let is_one_of = |value: &Value, values: &[&str]| value.as_str().is_some_and(|value| values.contains(&value));
        match self {
            Self::Field(_) => !json::is_blank(value),
            Self::Values(_, values) => is_one_of(value, values),
            Self::ItemValues(_, field, values) => {
                value.as_array().is_some_and(|items| items.iter().any(|item| is_one_of(&item[field], values)))
            }
        }
    }

    /// [`Self::is_used`] as a CEL expression, for a webhook's match condition.
    pub fn to_cel(&self) -> String {
        let field = format!("object.?spec.?{}", self.path().replace('.', ".?"));
        match self {
            Self::Field(_) => format!("{field}.hasValue()"),
            Self::Values(_, values) => format!("{field}.orValue('') in {values:?}"),
            Self::ItemValues(_, item, values) => {
                format!("{field}.orValue([]).exists(item, item.?{item}.orValue('') in {values:?})")
            }
        }
    }
}
