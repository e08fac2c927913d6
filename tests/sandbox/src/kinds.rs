//! The Kubernetes kinds that the tests use, and builders of their JSON manifests.

use kube::api::ApiResource;
use serde_json::{Value, json};

use crate::kubernetes::objects::{self, BOOTSTRAP, CAPA_VERSION, CAPI, INFRASTRUCTURE};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kind {
    pub group: &'static str,
    pub version: &'static str,
    pub name: &'static str,
}

pub const POOL: Kind = Kind { group: INFRASTRUCTURE, version: CAPA_VERSION, name: "AWSManagedMachinePool" };
pub const EKS_CONFIG: Kind = Kind { group: BOOTSTRAP, version: CAPA_VERSION, name: "EKSConfig" };
pub const NODEADM_CONFIG: Kind = Kind { name: "NodeadmConfig", ..EKS_CONFIG };
pub const CLUSTER: Kind = Kind { group: CAPI, version: "v1beta2", name: "Cluster" };
pub const MACHINE_POOL: Kind = Kind { name: "MachinePool", ..CLUSTER };
pub const CONTROL_PLANE: Kind = Kind { group: "controlplane.cluster.x-k8s.io", name: "AWSManagedControlPlane", ..POOL };
pub const SEQUENCE: Kind = Kind { group: "ekspool.dev", version: "v1alpha1", name: "RolloutSequence" };
pub const SECRET: Kind = Kind { group: "", version: "v1", name: "Secret" };
pub const CRD: Kind = Kind { group: "apiextensions.k8s.io", version: "v1", name: "CustomResourceDefinition" };

impl Kind {
    pub fn to_api_resource(self) -> ApiResource {
        objects::build_api_resource(self.group, self.version, self.name)
    }

    pub fn build_object(self, name: &str, fields: Value) -> Value {
        merge_json(
            json!({"apiVersion": self.to_api_resource().api_version, "kind": self.name, "metadata": {"name": name}}),
            fields,
        )
    }

    pub fn build_namespaced_object(self, namespace: &str, name: &str, fields: Value) -> Value {
        merge_json(self.build_object(name, fields), json!({"metadata": {"namespace": namespace}}))
    }

    /// Returns a reference to the object `name`, in the form that Cluster API v1beta2 uses.
    pub fn build_reference(self, name: &str) -> Value {
        json!({"apiGroup": self.group, "kind": self.name, "name": name})
    }
}

/// Applies `patch` to `base` as a JSON merge patch: a null value removes the field.
pub fn merge_json(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}
