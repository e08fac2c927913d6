//! What a change to each field of a pool's spec causes. Admission, the planner and the field reference read this table.

use crate::api::field_path::FieldPath;
use std::fmt;
use strum::VariantArray;

/// The doc comments of the variants are the legend of the field reference.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumMessage, strum::VariantArray,
)]
pub enum Impact {
    /// The change is applied without replacing nodes.
    InPlace,
    /// EKS replaces the nodes of the existing node group.
    Rollout,
    /// EKS cannot make the change to an existing node group, so it requires a new one.
    Replacement,
    /// The field cannot change for the lifetime of the pool.
    Immutable,
}

impl Impact {
    /// Whether the value is fixed when the node group is created.
    pub fn is_fixed_at_creation(self) -> bool {
        matches!(self, Self::Replacement | Self::Immutable)
    }
}

macro_rules! spec_fields {
    ($($impact:ident { $($field:ident = $path:literal,)+ })+) => {
        /// A field of `PoolSpec`. A nested field without a variant has the impact of its nearest ancestor.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::VariantArray)]
        pub enum SpecField { $($($field,)+)+ }

        impl SpecField {
            /// The absolute path, such as `spec.subnetIDs`.
            pub const fn path(self) -> &'static str {
                match self { $($(Self::$field => $path,)+)+ }
            }

            pub const fn impact(self) -> Impact {
                match self { $($(Self::$field)|+ => Impact::$impact,)+ }
            }
        }
    };
}

spec_fields! {
    InPlace {
        Scaling = "spec.scaling",
        ScalingMinSize = "spec.scaling.minSize",
        ScalingMaxSize = "spec.scaling.maxSize",
        ScalingDesiredSize = "spec.scaling.desiredSize",
        ScalingInitialSize = "spec.scaling.initialSize",
        Labels = "spec.labels",
        Taints = "spec.taints",
        AdditionalTags = "spec.additionalTags",
        UpdateConfig = "spec.updateConfig",
        NodeRepairConfig = "spec.nodeRepairConfig",
        WarmPoolConfig = "spec.warmPoolConfig",
        Rollout = "spec.rollout",
        Drain = "spec.drain",
        LifecycleHooks = "spec.lifecycleHooks",
        RolePermissionsBoundary = "spec.rolePermissionsBoundary",
        RoleAdditionalPolicies = "spec.roleAdditionalPolicies",
        Adopt = "spec.adopt",
        DeletionPolicy = "spec.deletionPolicy",
        DeletionProtection = "spec.deletionProtection",
        ProviderIdList = "spec.providerIDList",
    }
    Rollout {
        Version = "spec.version",
        AmiVersion = "spec.amiVersion",
        AwsLaunchTemplateVersionNumber = "spec.awsLaunchTemplate.versionNumber",
        AwsLaunchTemplateFollow = "spec.awsLaunchTemplate.follow",
        AwsLaunchTemplateAmi = "spec.awsLaunchTemplate.ami",
        AwsLaunchTemplateImageLookupFormat = "spec.awsLaunchTemplate.imageLookupFormat",
        AwsLaunchTemplateImageLookupOrg = "spec.awsLaunchTemplate.imageLookupOrg",
        AwsLaunchTemplateImageLookupBaseOs = "spec.awsLaunchTemplate.imageLookupBaseOS",
        AwsLaunchTemplateInstanceType = "spec.awsLaunchTemplate.instanceType",
        AwsLaunchTemplateSshKeyName = "spec.awsLaunchTemplate.sshKeyName",
        AwsLaunchTemplateRootVolume = "spec.awsLaunchTemplate.rootVolume",
        AwsLaunchTemplateNonRootVolumes = "spec.awsLaunchTemplate.nonRootVolumes",
        AwsLaunchTemplateAdditionalSecurityGroups = "spec.awsLaunchTemplate.additionalSecurityGroups",
        AwsLaunchTemplateCapacityReservationId = "spec.awsLaunchTemplate.capacityReservationId",
        AwsLaunchTemplateCapacityReservationPreference = "spec.awsLaunchTemplate.capacityReservationPreference",
        AwsLaunchTemplateInstanceMetadataOptions = "spec.awsLaunchTemplate.instanceMetadataOptions",
        AwsLaunchTemplateEnclaveOptions = "spec.awsLaunchTemplate.enclaveOptions",
        AwsLaunchTemplatePrivateDnsName = "spec.awsLaunchTemplate.privateDnsName",
        AwsLaunchTemplatePlacement = "spec.awsLaunchTemplate.placement",
        AwsLaunchTemplateNetworkInterfaces = "spec.awsLaunchTemplate.networkInterfaces",
        AwsLaunchTemplateUserData = "spec.awsLaunchTemplate.userData",
    }
    Replacement {
        InstanceType = "spec.instanceType",
        InstanceTypes = "spec.instanceTypes",
        AmiType = "spec.amiType",
        CapacityType = "spec.capacityType",
        DiskSize = "spec.diskSize",
        SubnetIds = "spec.subnetIDs",
        AvailabilityZones = "spec.availabilityZones",
        AvailabilityZoneSubnetType = "spec.availabilityZoneSubnetType",
        RemoteAccess = "spec.remoteAccess",
        RemoteAccessSshKeyName = "spec.remoteAccess.sshKeyName",
        RemoteAccessSourceSecurityGroups = "spec.remoteAccess.sourceSecurityGroups",
        RemoteAccessPublic = "spec.remoteAccess.public",
        RoleName = "spec.roleName",
        // Whether there is a template. Each of its fields has its own entry.
        AwsLaunchTemplate = "spec.awsLaunchTemplate",
        AwsLaunchTemplateId = "spec.awsLaunchTemplate.id",
        AwsLaunchTemplateName = "spec.awsLaunchTemplate.name",
        // Sets the capacity type.
        AwsLaunchTemplateMarketType = "spec.awsLaunchTemplate.marketType",
        // Sets the capacity type.
        AwsLaunchTemplateSpotMarketOptions = "spec.awsLaunchTemplate.spotMarketOptions",
    }
    Immutable {
        EksNodegroupName = "spec.eksNodegroupName",
        EksClusterName = "spec.eksClusterName",
        Region = "spec.region",
        // IAM cannot change the path of a role.
        RolePath = "spec.rolePath",
        // EKS rejects an instance profile in any template (LT-9).
        AwsLaunchTemplateIamInstanceProfile = "spec.awsLaunchTemplate.iamInstanceProfile",
    }
}

impl SpecField {
    /// The entry for `path`, or for its nearest ancestor that has one.
    pub fn find(path: &FieldPath) -> Option<Self> {
        let ancestors = Self::VARIANTS.iter().copied().filter(|field| path.is_within(field.path()));
        ancestors.max_by_key(|field| field.path().len())
    }

    /// The path without `spec.`.
    pub fn relative_path(self) -> &'static str {
        self.path().trim_start_matches("spec.")
    }
}

impl From<SpecField> for FieldPath {
    fn from(field: SpecField) -> Self {
        field.path().into()
    }
}

impl fmt::Display for SpecField {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.path())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::{crd, kind::Kind};
    use std::collections::BTreeSet;

    #[test]
    fn table_has_exactly_the_fields_of_the_crd() {
        let mut crd_paths = BTreeSet::new();
        for parent in ["spec", "spec.awsLaunchTemplate", "spec.remoteAccess", "spec.scaling"] {
            let schema = parent.split('.').fold(crd::get_schema(Kind::Pool), |node, name| &node["properties"][name]);
            crd_paths.extend(schema["properties"].as_object().unwrap().keys().map(|name| format!("{parent}.{name}")));
        }
        let table_paths: BTreeSet<_> = SpecField::VARIANTS.iter().map(ToString::to_string).collect();
        assert_eq!(table_paths, crd_paths);
    }

    #[test]
    fn nested_field_resolves_to_its_nearest_ancestor() {
        for (path, expected) in [
            ("spec.awsLaunchTemplate.rootVolume.size", Some(SpecField::AwsLaunchTemplateRootVolume)),
            ("spec.instanceTypes[0]", Some(SpecField::InstanceTypes)),
            ("spec.awsLaunchTemplate", Some(SpecField::AwsLaunchTemplate)),
            ("metadata.name", None),
        ] {
            assert_eq!(SpecField::find(&path.into()), expected, "{path}");
        }
    }
}
