//! Compares the cluster details in user data with those that DescribeCluster returns.

use crate::{
    userdata::{ClusterJoin, Diagnostic, Reason, UserData, WARNING, script::Call},
    util::text::decode_base64,
};
use ipnet::IpNet;
use std::collections::BTreeSet;

/// The name under which the user data sets a value, and that value.
type Setting = Option<(&'static str, String)>;

/// The literal values that user data sets. A value that a script computes at boot is unset.
pub(super) struct ClusterDetails {
    /// The reason for a difference that prevents the node from joining.
    failure_reason: Reason,
    name: Setting,
    endpoint: Setting,
    certificate_authority: Setting,
    service_cidr: Setting,
}

/// Whether `data` may override cluster details that EKS supplies. It is a cheap test for whether to read the cluster.
pub fn may_set_cluster_details(data: &UserData) -> bool {
    let text = data.to_printable_text();
    ["cluster:", "\"cluster\"", "cluster-name", "api-server", "cluster-certificate"]
        .iter()
        .any(|key| text.contains(key))
}

impl ClusterDetails {
    /// `keys` are those of the name, the endpoint, the certificate authority and the service CIDR, in this order.
    pub fn read<'a>(
        failure_reason: Reason,
        keys: [Option<&'static str>; 4],
        get_value: impl Fn(&'static str) -> Option<&'a str>,
    ) -> Self {
        let read_setting = |key: Option<&'static str>| {
            let value = get_value(key?)?.trim();
            (!value.is_empty()).then_some((key?, value.to_owned()))
        };
        let [name, endpoint, certificate_authority, service_cidr] = keys.map(read_setting);
        Self { failure_reason, name, endpoint, certificate_authority, service_cidr }
    }

    /// Reads the arguments of AL2's bootstrap.sh.
    pub fn from_bootstrap_call(failure_reason: Reason, call: &Call) -> Self {
        const NAME_KEY: &str = "the cluster name argument";
        // On an Outpost, the token is for the cluster's ID and not for its name.
        let name_key = call.get_option("--cluster-id").is_none().then_some(NAME_KEY);
        let keys = [name_key, Some("--apiserver-endpoint"), Some("--b64-cluster-ca"), Some("--service-ipv6-cidr")];
        Self::read(failure_reason, keys, |key| if key == NAME_KEY { call.get_operand() } else { call.get_option(key) })
    }

    pub fn compare(&self, cluster: &ClusterJoin) -> Vec<Diagnostic> {
        let mut diagnostics = Vec::new();
        let mut report = |reason: Reason, key: &str, difference: String| {
            diagnostics.push(reason.with_message(format!("in the user data, {key} {difference}")));
        };
        let cluster_name = &cluster.name;
        if let Some((key, _)) = self.name.as_ref().filter(|(_, name)| name != cluster_name) {
            let difference = format!("is not {cluster_name}, so the cluster rejects the node's token: correct it");
            report(self.failure_reason, key, difference);
        }
        let expected_endpoint = normalize_endpoint(&cluster.endpoint);
        let other_endpoint = self.endpoint.as_ref().filter(|(_, url)| normalize_endpoint(url) != expected_endpoint);
        if let Some((key, _)) = other_endpoint {
            let difference = format!(
                "is not the endpoint of cluster {cluster_name}, {}: correct it, unless it is a proxy or an alias",
                cluster.endpoint
            );
            report(WARNING, key, difference);
        }
        if let Some((key, authority)) = &self.certificate_authority
            && *authority != cluster.certificate_authority
        {
            let trusted = parse_certificates(authority.as_bytes());
            let expected = parse_certificates(cluster.certificate_authority.as_bytes());
            // A proxy can have a certificate authority of its own, and a rotation has two certificates for a while.
            let is_certain = other_endpoint.is_none() && !trusted.is_empty() && trusted.is_disjoint(&expected);
            if !expected.is_subset(&trusted) {
                let difference = format!(
                    "lacks a current certificate authority of cluster {cluster_name}, which may have been rotated: \
                     copy certificateAuthority.data from `aws eks describe-cluster`"
                );
                report(if is_certain { self.failure_reason } else { WARNING }, key, difference);
            }
        }
        let expected_cidr = cluster.service_cidr.trunc();
        if let Some((key, cidr)) = &self.service_cidr
            && cidr.parse::<IpNet>().is_ok_and(|cidr| cidr.trunc() != expected_cidr)
        {
            let difference = format!(
                "is not the service CIDR of cluster {cluster_name}, {expected_cidr}, so pods may get a wrong DNS \
                 address: correct it"
            );
            report(WARNING, key, difference);
        }
        diagnostics
    }
}

fn normalize_endpoint(url: &str) -> String {
    url.to_lowercase().trim_start_matches("https://").trim_end_matches('/').trim_end_matches(":443").to_owned()
}

/// The body of each certificate in base64-encoded PEM, without whitespace.
pub fn parse_certificates(encoded: &[u8]) -> BTreeSet<String> {
    let pem = decode_base64(encoded).and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_default();
    let blocks = pem.split("-----BEGIN CERTIFICATE-----").skip(1);
    let bodies = blocks.filter_map(|block| Some(block.split_once("-----END CERTIFICATE-----")?.0));
    bodies.map(|body| body.split_whitespace().collect()).collect()
}
