//! User data for an EKSConfig with `nodeType: al2023`.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use ipnet::Ipv6Net;
use serde_json::{Map, Value, json};

use super::{
    ClusterJoin, Diagnostic, ERROR, NodeRegistration, UserData, WARNING, cloud_config, fail_on_errors, join::Join,
    mime, node_config,
};
use crate::{
    api::eksconfig_spec::{EksConfigSpec, File, FileEncoding},
    util::{json::get_non_empty, text::decode_base64},
};

/// kubelet's own limit, which applies with `useMaxPods: false` on AL2.
const KUBELET_DEFAULT_MAX_PODS: u32 = 110;

/// The values of Secrets, by name and key.
pub type SecretValues = BTreeMap<(String, String), Vec<u8>>;

/// The name and key of each Secret value that rendering needs, sorted.
pub fn list_secret_references(spec: &EksConfigSpec) -> Vec<(String, String)> {
    let files = spec.files.iter().flatten().filter_map(|file| file.content_from.as_ref());
    let users = spec.users.iter().flatten().filter_map(|user| user.passwd_from.as_ref());
    let unique: BTreeSet<_> = files.chain(users).map(cloud_config::get_secret_id).collect();
    unique.into_iter().collect()
}

/// Later NodeConfigs take precedence, so the order is: the cluster, the config's own fields, `nodeConfig`.
pub fn render_eksconfig(
    spec: &EksConfigSpec,
    secrets: &SecretValues,
    cluster: &ClusterJoin,
    registration: &NodeRegistration,
) -> Result<UserData, Vec<Diagnostic>> {
    fail_on_errors(check_eksconfig(spec))?;
    let parts = [
        Some(Join::new(cluster)?.render_al2023(registration)),
        node_config::build_part(&build_node_config_spec(spec)),
        spec.node_config.as_ref().and_then(|fragment| node_config::build_part(&fragment.0)),
        cloud_config::build_part(spec, secrets)?,
    ];
    Ok(UserData::from_rendered(mime::write(parts.into_iter().flatten()))?)
}

/// The fields that were arguments of bootstrap.sh, as a NodeConfig's `spec`.
fn build_node_config_spec(spec: &EksConfigSpec) -> Map<String, Value> {
    let arguments = spec.kubelet_extra_args.iter().flatten();
    let flags: BTreeSet<String> = arguments.map(|(name, value)| format!("--{}={value}", get_flag_name(name))).collect();
    cloud_config::remove_unset(json!({
        "cluster": {"cidr": get_non_empty(&spec.service_ipv6_cidr)},
        "kubelet": {
            "flags": flags,
            "config": {
                "clusterDNS": list_dns_addresses(spec).collect::<Vec<_>>(),
                "maxPods": (spec.use_max_pods == Some(false)).then_some(KUBELET_DEFAULT_MAX_PODS),
            },
        },
    }))
}

pub(super) fn get_flag_name(key: &str) -> &str {
    key.trim_start_matches('-')
}

fn list_dns_addresses(spec: &EksConfigSpec) -> impl Iterator<Item = &str> {
    get_non_empty(&spec.dns_cluster_ip).into_iter().flat_map(|list| list.split(',')).map(str::trim)
}

/// Checks an EKSConfig offline. CAPA validates one without `nodeType`.
pub fn check_eksconfig(spec: &EksConfigSpec) -> Vec<Diagnostic> {
    if spec.node_type.is_none() {
        let error = ERROR.with_message("takes effect only with `nodeType: al2023`: set that, or remove `nodeConfig`");
        return spec.node_config.as_ref().map(|_| error.with_field("nodeConfig")).into_iter().collect();
    }
    let mut diagnostics = check_al2_fields(spec);
    diagnostics.extend(check_node_settings(spec));
    diagnostics.extend(spec.node_config.iter().flat_map(node_config::check_fragment));
    for (index, file) in spec.files.iter().flatten().enumerate() {
        diagnostics.extend(check_file(&format!("files[{index}]."), file));
    }
    for (index, user) in spec.users.iter().flatten().enumerate() {
        let has_both = get_non_empty(&user.passwd).is_some() && user.passwd_from.is_some();
        let rules = [
            (user.name.is_empty(), "name", "must not be empty"),
            (has_both, "passwdFrom", "cannot be set together with `passwd`: remove one of them"),
        ];
        diagnostics.extend(collect_errors(&format!("users[{index}]."), rules));
    }
    for (index, partition) in spec.disk_setup.iter().flat_map(|setup| setup.partitions.iter().flatten()).enumerate() {
        let is_unknown = !matches!(get_non_empty(&partition.table_type), None | Some("mbr" | "gpt"));
        let rules = [(is_unknown, "tableType", "must be `mbr` or `gpt`")];
        diagnostics.extend(collect_errors(&format!("diskSetup.partitions[{index}]."), rules));
    }
    diagnostics
}

/// An error for each violated rule. A rule is (is_violated, field, message).
fn collect_errors<const N: usize>(prefix: &str, rules: [(bool, &str, &str); N]) -> Vec<Diagnostic> {
    let violated = rules.into_iter().filter(|(is_violated, ..)| *is_violated);
    violated.map(|(_, field, message)| ERROR.with_message(message).with_field(format!("{prefix}{field}"))).collect()
}

fn check_al2_fields(spec: &EksConfigSpec) -> Vec<Diagnostic> {
    let rules = [
        (
            !matches!(get_non_empty(&spec.container_runtime), None | Some("containerd")),
            "containerRuntime",
            "can only be containerd on AL2023: remove it",
        ),
        (
            get_non_empty(&spec.docker_config_json).is_some(),
            "dockerConfigJson",
            "is not supported on AL2023, which has no Docker: remove it, and use nodeConfig.containerd.config",
        ),
        (
            spec.api_retry_attempts.is_some(),
            "apiRetryAttempts",
            "is not supported on AL2023, where nodeadm decides how many times to retry: remove it",
        ),
        (
            spec.pause_container.is_some(),
            "pauseContainer",
            "is not supported on AL2023, whose image contains the pause container: \
             remove it, or set another image in nodeConfig.containerd.config",
        ),
        (
            get_non_empty(&spec.bootstrap_command_override).is_some(),
            "boostrapCommandOverride",
            "is not supported on AL2023, which has no bootstrap.sh: remove it, and use preBootstrapCommands or \
             nodeConfig",
        ),
    ];
    collect_errors("", rules)
}

fn check_node_settings(spec: &EksConfigSpec) -> Vec<Diagnostic> {
    let has_invalid_address = list_dns_addresses(spec).any(|address| address.parse::<IpAddr>().is_err());
    let has_invalid_cidr =
        get_non_empty(&spec.service_ipv6_cidr).is_some_and(|range| range.parse::<Ipv6Net>().is_err());
    let rules = [
        (has_invalid_address, "dnsClusterIP", "must be an IP address: correct it, or remove it to use the cluster's"),
        (has_invalid_cidr, "serviceIPV6Cidr", "must be an IPv6 CIDR: correct it, or remove it to use the cluster's"),
    ];
    let mut diagnostics = collect_errors("", rules);
    for (key, value) in spec.kubelet_extra_args.iter().flatten() {
        let name = get_flag_name(key);
        let diagnostic = if name.is_empty()
            || !name.chars().all(|character| character.is_ascii_alphanumeric() || "-_".contains(character))
        {
            ERROR.with_message("is not a valid flag name: write `name: value`")
        } else if value.trim_end().contains(['\n', '\r']) {
            ERROR.with_message("contains a line break, which cannot be passed to kubelet: put it on one line")
        } else if value.contains(char::is_whitespace) {
            WARNING.with_message(
                "contains whitespace, at which nodeadm splits flags: remove it, or use nodeConfig.kubelet.config",
            )
        } else {
            continue;
        };
        diagnostics.push(diagnostic.with_field(format!("kubeletExtraArgs[{key}]")));
    }
    diagnostics
}

fn check_file(prefix: &str, file: &File) -> Vec<Diagnostic> {
    let is_mode = |mode: &str| u32::from_str_radix(mode.trim_start_matches("0o"), 8).is_ok_and(|mode| mode <= 0o7777);
    let content = get_non_empty(&file.content);
    let claims_base64 = matches!(file.encoding, Some(FileEncoding::Base64 | FileEncoding::GzipBase64));
    let rules = [
        (!file.path.starts_with('/'), "path", "must be an absolute path"),
        (
            !get_non_empty(&file.permissions).is_none_or(is_mode),
            "permissions",
            "must be a mode in octal, such as \"0644\"",
        ),
        (
            content.is_some() && file.content_from.is_some(),
            "contentFrom",
            "cannot be set together with `content`: remove one of them",
        ),
        (
            claims_base64 && content.is_some_and(|content| decode_base64(content.as_bytes()).is_none()),
            "content",
            "is not base64: encode it, or remove `encoding`",
        ),
        (
            content.is_some() && file.encoding == Some(FileEncoding::Gzip),
            "encoding",
            "cannot be gzip for `content`, which is text: use gzip+base64",
        ),
    ];
    collect_errors(prefix, rules)
}
