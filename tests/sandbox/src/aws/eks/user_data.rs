//! Checks whether user data would make a node join the cluster.

use std::io::Read;

use base64::prelude::*;
use flate2::read::GzDecoder;
use serde_json::Value;

use crate::aws::{amis::Family, ec2::template::MAX_USER_DATA, fields::Fields};

/// UD-6: the bytes that EKS's own part needs in merged user data.
const EKS_PART_BYTES: usize = 2560;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// The reason why EKS cannot merge `user_data` with its own bootstrap data, if any.
pub fn find_merge_error(family: Family, user_data: &[u8]) -> Option<&'static str> {
    let text = String::from_utf8_lossy(user_data);
    let is_mime = parse_mime_parts(user_data).is_some();
    match family {
        _ if user_data.is_empty() => None,
        _ if user_data.len() + EKS_PART_BYTES > MAX_USER_DATA => Some("User data is limited to 16384 bytes."),
        // UD-5, UD-8: Amazon Linux user data must be MIME multipart, and not compressed.
        Family::Al2 | Family::Al2023 if !is_mime => Some("User data was not in the MIME multipart format."),
        // UD-3: Bottlerocket user data must be TOML.
        Family::Bottlerocket if is_mime || text.starts_with("#!") || !text.contains(['=', '[', '#']) => {
            Some("User data was not in the TOML format.")
        }
        _ => None,
    }
}

/// NA-13, NA-15: whether nodeadm can parse the parts' headers, and kubelet accepts the labels in its flags.
pub fn can_start_al2023_kubelet(user_data: &[u8]) -> bool {
    let has_reserved_label = |document: &str| {
        let config = serde_yaml::from_str::<Value>(document).unwrap_or_default();
        let flags = config["spec"]["kubelet"].get_strings("flags");
        flags.iter().any(|flag| flag.starts_with("--node-labels=") && flag.contains("node-role.kubernetes.io/"))
    };
    let user_data = decompress(user_data);
    let Some(parts) = parse_mime_parts(&user_data) else {
        return !has_reserved_label(&String::from_utf8_lossy(&user_data));
    };
    parts.iter().all(|part| {
        part.headers.lines().skip(1).all(is_header_line) && !(part.is_node_config() && has_reserved_label(&part.body))
    })
}

/// UD-1 to UD-4: whether `user_data` contains the complete bootstrap that a custom image of `family` needs to join
/// `cluster`, which is a DescribeCluster result.
pub fn is_complete_bootstrap(family: Option<Family>, user_data: &[u8], cluster: &Value) -> bool {
    let user_data = decompress(user_data);
    let text = String::from_utf8_lossy(&user_data);
    let parts = parse_mime_parts(&user_data);
    let mentions = |word: &str| text.contains(word) || parts.iter().flatten().any(|part| part.body.contains(word));
    match family {
        Some(Family::Al2) => mentions("/etc/eks/bootstrap.sh"),
        Some(Family::Al2023) => match &parts {
            // NA-3: nodeadm reads only the parts of type `application/node.eks.aws`.
            Some(parts) => {
                let configs = parts.iter().filter(|part| part.is_node_config());
                is_complete_node_config(configs.map(|part| part.body.as_str()), cluster)
            }
            None => is_complete_node_config([text.as_ref()].into_iter(), cluster),
        },
        Some(Family::Bottlerocket) => {
            parts.is_none() && ["cluster-name", "api-server", "cluster-certificate"].into_iter().all(mentions)
        }
        Some(Family::Windows) => mentions("Start-EKSBootstrap.ps1"),
        None => !text.trim().is_empty(),
    }
}

/// NA-1, NA-4, NA-9: every document decodes, and the merged result has the cluster's name, endpoint, CA and CIDR.
fn is_complete_node_config<'a>(documents: impl Iterator<Item = &'a str>, cluster: &Value) -> bool {
    let decode = |document| {
        let config = serde_yaml::from_str::<Value>(document).ok();
        config.filter(|config| config["apiVersion"] == "node.eks.aws/v1alpha1" && config["kind"] == "NodeConfig")
    };
    let Some(configs) = documents.map(decode).collect::<Option<Vec<_>>>() else { return false };
    let merged = |field: &str| {
        configs.iter().rev().find_map(|config| config["spec"]["cluster"].get_str(field).filter(|text| !text.is_empty()))
    };
    merged("name") == cluster.get_str("name")
        && !is_other_authority(merged("certificateAuthority"), cluster["certificateAuthority"].get_str("data"))
        && ["apiServerEndpoint", "certificateAuthority", "cidr"].into_iter().all(|field| merged(field).is_some())
}

/// NA-14: whether the base64 PEM bundle `configured` has certificates, and none of those in `actual`.
fn is_other_authority(configured: Option<&str>, actual: Option<&str>) -> bool {
    let list_certificates = |bundle: Option<&str>| -> Vec<String> {
        let pem = BASE64_STANDARD.decode(bundle.unwrap_or_default()).unwrap_or_default();
        let pem = String::from_utf8_lossy(&pem);
        pem.split("-----BEGIN CERTIFICATE-----").skip(1).map(|block| block.split_whitespace().collect()).collect()
    };
    let (configured, actual) = (list_certificates(configured), list_certificates(actual));
    !configured.is_empty() && !configured.iter().any(|certificate| actual.contains(certificate))
}

/// Returns `bytes` unchanged unless they are valid gzip.
fn decompress(bytes: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    let is_gzip = bytes.starts_with(&GZIP_MAGIC) && GzDecoder::new(bytes).read_to_end(&mut plain).is_ok();
    if is_gzip { plain } else { bytes.to_vec() }
}

struct Part {
    /// In lower case. The first line is the rest of the delimiter's line.
    headers: String,
    /// Without base64 and gzip (NA-3).
    body: String,
}

impl Part {
    fn is_node_config(&self) -> bool {
        self.headers.contains("application/node.eks.aws")
    }
}

fn is_header_line(line: &str) -> bool {
    line.starts_with([' ', '\t']) || line.contains(':')
}

/// The parts of a MIME multipart document, or `None` for anything else.
fn parse_mime_parts(document: &[u8]) -> Option<Vec<Part>> {
    // One character for each byte, so that a binary part survives the split.
    let text: String = document.iter().copied().map(char::from).collect();
    let text = if text.split('\n').next()?.ends_with('\r') { text.replace("\r\n", "\n") } else { text };
    let (headers, _) = text.split_once("\n\n")?;
    let lowered = headers.to_ascii_lowercase();
    if !lowered.contains("multipart/") || !headers.lines().all(is_header_line) {
        return None;
    }
    let boundary = headers[lowered.find("boundary=")? + "boundary=".len()..].split([';', '\n']).next()?;
    let delimiter = format!("\n--{}", boundary.trim().trim_matches('"'));
    let (parts, _) = text.split_once(&format!("{delimiter}--"))?;
    let parse = |part: &str| {
        let (headers, body) = part.split_once("\n\n").unwrap_or((part, ""));
        let raw_body = || body.chars().filter_map(|character| u8::try_from(character).ok()).collect();
        let bytes = BASE64_STANDARD.decode(body.replace('\n', "")).unwrap_or_else(|_| raw_body());
        Part { headers: headers.to_ascii_lowercase(), body: String::from_utf8_lossy(&decompress(&bytes)).into_owned() }
    };
    Some(parts.split(&delimiter).skip(1).map(parse).collect())
}
