//! A Cluster and its control plane, in the state that Cluster API and CAPA give them once they are ready.

use serde_json::{Value, json};

use super::objects::{CAPA_VERSION, CAPI, CLUSTER_LABEL, CONTROL_PLANE, CapiVersion, INFRASTRUCTURE};
use crate::aws::Network;

const CONTROL_PLANE_KIND: &str = "AWSManagedControlPlane";
const IDENTITY_KIND: &str = "AWSClusterControllerIdentity";

/// The identity for the operator's own credentials, which every namespace may use.
pub fn build_default_identity() -> Value {
    json!({
        "apiVersion": format!("{INFRASTRUCTURE}/{CAPA_VERSION}"),
        "kind": IDENTITY_KIND,
        "metadata": {"name": "default"},
        "spec": {"allowedNamespaces": {}},
    })
}

pub struct ReadyCluster<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub eks_name: &'a str,
    pub region: &'a str,
    pub network: &'a Network,
}

impl ReadyCluster<'_> {
    pub fn build_control_plane(&self) -> Value {
        let network = self.network;
        let subnets: Vec<_> = (network.subnets.iter())
            .map(|subnet| {
                json!({
                    "id": subnet.id,
                    "resourceID": subnet.id,
                    "availabilityZone": subnet.zone,
                    "isPublic": subnet.public,
                })
            })
            .collect();
        let group = |id: &str, role: &str| json!({"id": id, "name": format!("{}-{role}", self.name)});
        json!({
            "apiVersion": format!("{CONTROL_PLANE}/{CAPA_VERSION}"),
            "kind": CONTROL_PLANE_KIND,
            "metadata": {
                "namespace": self.namespace,
                "name": self.control_plane_name(),
                "labels": {CLUSTER_LABEL: self.name},
            },
            "spec": {
                "eksClusterName": self.eks_name,
                "region": self.region,
                "identityRef": {"kind": IDENTITY_KIND, "name": "default"},
                "network": {"vpc": {"id": network.vpc}, "subnets": subnets},
            },
            "status": {
                "ready": true,
                "initialized": true,
                "externalManagedControlPlane": true,
                "conditions": [
                    {"type": "EKSControlPlaneReady", "status": "True", "lastTransitionTime": jiff::Timestamp::now()},
                ],
                "networkStatus": {"securityGroups": {
                    "cluster": group(&network.cluster_security_group, "cluster"),
                    "node": group(&network.node_security_group, "node"),
                    "node-eks-additional": group(&network.additional_security_group, "node-eks-additional"),
                }},
            },
        })
    }

    pub fn build_cluster(&self, version: CapiVersion) -> Value {
        let mut reference = json!({"kind": CONTROL_PLANE_KIND, "name": self.control_plane_name()});
        let mut status = json!({"phase": "Provisioned"});
        match version {
            CapiVersion::V1beta1 => {
                reference["apiVersion"] = json!(format!("{CONTROL_PLANE}/{CAPA_VERSION}"));
                status["infrastructureReady"] = json!(true);
                status["controlPlaneReady"] = json!(true);
            }
            CapiVersion::V1beta2 => {
                reference["apiGroup"] = json!(CONTROL_PLANE);
                status["initialization"] = json!({"infrastructureProvisioned": true, "controlPlaneInitialized": true});
            }
        }
        json!({
            "apiVersion": format!("{CAPI}/{}", version.name()),
            "kind": "Cluster",
            "metadata": {"namespace": self.namespace, "name": self.name},
            "spec": {"controlPlaneRef": reference, "infrastructureRef": reference},
            "status": status,
        })
    }

    fn control_plane_name(&self) -> String {
        format!("{}-control-plane", self.name)
    }
}
