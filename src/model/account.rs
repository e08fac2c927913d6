//! An AWS account: credentials, the resources around a node group, and error classes.

use super::{Tags, ami::Accelerator};
use crate::api::binding::NodegroupLocation;
use crate::{
    api::{
        diagnostic::{Diagnostic, Reason},
        version::KubernetesVersion,
    },
    userdata::ClusterJoin,
};
use std::fmt;

/// Credentials and a region. Clients and cached reads are shared only between equal values.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AwsAccess {
    pub region: String,
    pub credentials: Credentials,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Credentials {
    /// The SDK's default chain.
    Ambient,
    Static(StaticCredentials),
    Role(Box<AssumedRole>),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct StaticCredentials {
    pub id: String,
    pub secret: String,
    pub token: Option<String>,
}

impl fmt::Debug for StaticCredentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StaticCredentials").finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AssumedRole {
    pub arn: String,
    pub session_name: String,
    pub duration_seconds: Option<u32>,
    pub external_id: Option<String>,
    pub inline_policy: Option<String>,
    pub policy_arns: Vec<String>,
    pub source: Credentials,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CallerIdentity {
    pub account: String,
    pub partition: String,
    pub arn: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct EksCluster {
    pub name: String,
    pub state: String,
    pub version: Option<KubernetesVersion>,
    pub endpoint: Option<String>,
    pub certificate_authority: Option<String>,
    pub service_cidr: Option<String>,
    pub vpc: String,
    pub subnets: Vec<String>,
    pub security_group: Option<String>,
}

impl EksCluster {
    pub fn is_active(&self) -> bool {
        self.state == "ACTIVE"
    }

    pub fn report_not_found(location: &NodegroupLocation) -> Diagnostic {
        Reason::ClusterNotFound.with_message(format!("EKS has no cluster {} in {}", location.cluster, location.region))
    }

    /// What a node needs in order to join the cluster.
    pub fn to_cluster_join(&self) -> Result<ClusterJoin, Diagnostic> {
        let report_missing = |detail: &str| {
            Reason::WaitingForControlPlane.with_message(format!("EKS cluster {} has no {detail} yet", self.name))
        };
        let service_cidr = self.service_cidr.as_ref().and_then(|cidr| cidr.parse().ok());
        Ok(ClusterJoin {
            name: self.name.clone(),
            endpoint: self.endpoint.clone().ok_or_else(|| report_missing("endpoint"))?,
            certificate_authority: (self.certificate_authority.clone())
                .ok_or_else(|| report_missing("certificate authority"))?,
            service_cidr: service_cidr.ok_or_else(|| report_missing("service CIDR"))?,
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Subnet {
    pub id: String,
    pub zone: String,
    /// Its route table leads to an internet gateway.
    pub public: bool,
    pub maps_public_ip_on_launch: bool,
    /// `None` if its route table is not visible.
    pub has_default_route: Option<bool>,
    pub available_address_count: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct InstanceCapacity {
    pub vcpu_count: i64,
    pub memory_mib: i64,
    pub gpu_count: i64,
    pub network_card_count: Option<i32>,
    /// Zero if the type does not support EFA.
    pub max_efa_count: Option<i32>,
    pub accelerator: Option<Accelerator>,
}

/// An EC2 resource that a launch template or a node group references.
#[derive(Clone, Debug, PartialEq, Eq, Hash, strum::Display)]
pub enum Ec2Resource {
    #[strum(to_string = "key pair {0}")]
    KeyPair(String),
    #[strum(to_string = "placement group {0}")]
    PlacementGroup(String),
    #[strum(to_string = "capacity reservation {0}")]
    CapacityReservation(String),
    #[strum(to_string = "security group {0}")]
    SecurityGroup(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Role {
    pub arn: String,
    pub path: String,
    pub boundary: Option<String>,
    pub tags: Tags,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{action}: {message}")]
pub struct AwsError {
    pub class: ErrorClass,
    /// Such as `eks:CreateNodegroup`.
    pub action: String,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorClass {
    NotFound,
    Throttled,
    /// Another operation is in progress, or the resource already exists.
    Conflict,
    Denied,
    /// The request is invalid, so repeating it has no effect.
    Rejected,
    /// No response, or a server error. A mutation may have taken effect.
    Unavailable,
}

impl From<&AwsError> for Diagnostic {
    fn from(error: &AwsError) -> Self {
        let reason = match error.class {
            ErrorClass::Denied => Reason::AccessDenied,
            // A read treats NotFound as a result, so this is a mutation of something that does not exist.
            ErrorClass::Rejected | ErrorClass::NotFound => Reason::AwsRefused,
            ErrorClass::Throttled | ErrorClass::Conflict | ErrorClass::Unavailable => Reason::AwsUnavailable,
        };
        reason.with_message(error.to_string())
    }
}
