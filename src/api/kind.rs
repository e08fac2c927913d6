//! The Kubernetes kinds that ekspool reads, and the key of an object.

use kube::core::ApiResource;
use std::fmt;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, strum::Display, strum::EnumString, strum::VariantArray,
)]
pub enum Kind {
    #[strum(serialize = "AWSManagedMachinePool")]
    Pool,
    #[strum(serialize = "AWSManagedMachinePoolTemplate")]
    PoolTemplate,
    #[strum(serialize = "EKSConfig")]
    EksConfig,
    #[strum(serialize = "EKSConfigTemplate")]
    EksConfigTemplate,
    MachinePool,
    Machine,
    Cluster,
    #[strum(serialize = "AWSManagedControlPlane")]
    ControlPlane,
    #[strum(serialize = "AWSClusterControllerIdentity")]
    ControllerIdentity,
    #[strum(serialize = "AWSClusterRoleIdentity")]
    RoleIdentity,
    #[strum(serialize = "AWSClusterStaticIdentity")]
    StaticIdentity,
    Secret,
    Namespace,
    CustomResourceDefinition,
    RolloutSequence,
}

impl Kind {
    pub fn group(self) -> &'static str {
        match self {
            Self::Pool | Self::PoolTemplate | Self::ControllerIdentity | Self::RoleIdentity | Self::StaticIdentity => {
                "infrastructure.cluster.x-k8s.io"
            }
            Self::EksConfig | Self::EksConfigTemplate => "bootstrap.cluster.x-k8s.io",
            Self::MachinePool | Self::Machine | Self::Cluster => "cluster.x-k8s.io",
            Self::ControlPlane => "controlplane.cluster.x-k8s.io",
            Self::CustomResourceDefinition => "apiextensions.k8s.io",
            Self::RolloutSequence => "ekspool.dev",
            Self::Secret | Self::Namespace => "",
        }
    }

    /// The API versions that ekspool can read, in order of preference.
    pub fn versions(self) -> &'static [&'static str] {
        match self {
            Self::MachinePool | Self::Machine | Self::Cluster => &["v1beta2", "v1beta1"],
            Self::Secret | Self::Namespace | Self::CustomResourceDefinition => &["v1"],
            Self::RolloutSequence => &["v1alpha1"],
            Self::Pool
            | Self::PoolTemplate
            | Self::EksConfig
            | Self::EksConfigTemplate
            | Self::ControlPlane
            | Self::ControllerIdentity
            | Self::RoleIdentity
            | Self::StaticIdentity => &["v1beta2"],
        }
    }

    pub fn is_namespaced(self) -> bool {
        !matches!(
            self,
            Self::ControllerIdentity
                | Self::RoleIdentity
                | Self::StaticIdentity
                | Self::Namespace
                | Self::CustomResourceDefinition
                | Self::RolloutSequence
        )
    }

    pub fn resource_at(self, version: &str) -> ApiResource {
        ApiResource::from_gvk(&kube::core::GroupVersionKind::gvk(self.group(), version, &self.to_string()))
    }

    pub fn resource(self) -> ApiResource {
        self.resource_at(self.versions()[0])
    }

    pub fn crd_name(self) -> String {
        format!("{}.{}", self.resource().plural, self.group())
    }

    /// The key of an object of this kind. `namespace` is ignored for a cluster-scoped kind.
    pub fn key(self, namespace: &str, name: &str) -> ObjectKey {
        ObjectKey {
            kind: self,
            namespace: if self.is_namespaced() { namespace.into() } else { String::new() },
            name: name.into(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ObjectKey {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
}

impl ObjectKey {
    /// The key of another object in the same namespace. References never cross namespaces.
    pub fn sibling(&self, kind: Kind, name: &str) -> ObjectKey {
        kind.key(&self.namespace, name)
    }
}

/// `<namespace>/<name>`, which for a pool is also the value of its owner tag.
impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.kind.is_namespaced() { write!(f, "{}/{}", self.namespace, self.name) } else { f.write_str(&self.name) }
    }
}
