//! The bootstrap that joins a custom image to its cluster, for each operating system.

use crate::util::text::decode_base64;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use serde_json::json;

use super::{Diagnostic, ERROR, NodeRegistration, mime::NewPart, node_config, powershell, registration::JoinPartKind};

/// The values from DescribeCluster that a node needs to join the cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterJoin {
    pub name: String,
    pub endpoint: String,
    /// In base64.
    pub certificate_authority: String,
    pub service_cidr: IpNet,
}

/// A cluster whose details are complete, and safe between single quotes in shell and PowerShell.
pub(super) struct Join<'a>(&'a ClusterJoin);

impl<'a> Join<'a> {
    pub fn new(cluster: &'a ClusterJoin) -> Result<Self, Diagnostic> {
        let is_shell_safe = |value: &str| {
            !value.is_empty()
                && value.chars().all(|character| character.is_ascii_alphanumeric() || "-_.:/+=[]".contains(character))
        };
        let authority = &cluster.certificate_authority;
        let invalid_field = if !is_shell_safe(&cluster.name) {
            "name"
        } else if !is_shell_safe(&cluster.endpoint) {
            "endpoint"
        } else if !is_shell_safe(authority) || decode_base64(authority.as_bytes()).is_none() {
            "certificate authority"
        } else {
            return Ok(Self(cluster));
        };
        Err(ERROR.with_message(format!(
            "the cluster's {invalid_field} is missing or malformed, so a node could not join: check that the cluster \
             is active"
        )))
    }

    pub fn render_al2023(&self, registration: &NodeRegistration) -> NewPart {
        let ClusterJoin { name, endpoint, certificate_authority, service_cidr } = self.0;
        let cluster = json!({
            "name": name,
            "apiServerEndpoint": endpoint,
            "certificateAuthority": certificate_authority,
            "cidr": service_cidr.trunc().to_string(),
        });
        JoinPartKind::NodeConfig.build_part(&node_config::render_document(json!({"cluster": cluster})), registration)
    }

    pub fn render_al2(&self, registration: &NodeRegistration) -> NewPart {
        let ClusterJoin { name, endpoint, certificate_authority, service_cidr } = self.0;
        let mut arguments = vec![
            format!("'{name}'"),
            format!("--apiserver-endpoint '{endpoint}'"),
            format!("--b64-cluster-ca '{certificate_authority}'"),
            format!("--dns-cluster-ip '{}'", self.compute_dns_address()),
        ];
        if let IpNet::V6(range) = service_cidr.trunc() {
            arguments.push(format!("--ip-family ipv6 --service-ipv6-cidr '{range}'"));
        }
        JoinPartKind::BootstrapScript
            .build_part(&format!("#!/bin/bash\ncluster=(\n  {}\n)\n", arguments.join("\n  ")), registration)
    }

    pub fn render_bottlerocket(&self) -> toml::Table {
        let ClusterJoin { name, endpoint, certificate_authority, .. } = self.0.clone();
        let dns_address = self.compute_dns_address().to_string();
        toml::toml! {
            [settings.kubernetes]
            cluster-name = name
            api-server = endpoint
            cluster-certificate = certificate_authority
            cluster-dns-ip = dns_address
        }
    }

    pub fn render_windows(&self) -> String {
        let ClusterJoin { name, endpoint, certificate_authority, service_cidr } = self.0;
        format!(
            "& \"$env:ProgramFiles\\Amazon\\EKS\\{}.ps1\" -EKSClusterName '{name}' -APIServerEndpoint '{endpoint}' \
             -Base64ClusterCA '{certificate_authority}' -DNSClusterIP '{}' -ServiceCIDR '{}'\n",
            powershell::BOOTSTRAP,
            self.compute_dns_address(),
            service_cidr.trunc(),
        )
    }

    /// EKS puts the cluster's DNS service at the tenth address of the range.
    fn compute_dns_address(&self) -> IpAddr {
        match self.0.service_cidr.network() {
            IpAddr::V4(network) => Ipv4Addr::from_bits(network.to_bits() | 10).into(),
            IpAddr::V6(network) => Ipv6Addr::from_bits(network.to_bits() | 10).into(),
        }
    }
}
