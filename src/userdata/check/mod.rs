//! Finds user data that EKS accepts but that prevents the node from joining.
//!
//! Only a certain failure is an error, because a template that works must never be rejected.

mod cluster;
mod linux;
mod sections;

pub use cluster::{may_set_cluster_details, parse_certificates};

use super::{
    ClusterJoin, Diagnostic, ERROR, Family, Reason, UserData, WARNING, bottlerocket, bottlerocket_schema,
    data::{GzipError, MAX_BYTES, check_size, decode_if_base64, gunzip, is_gzip},
    format::{Format, detect_family},
    kubelet, powershell,
    schema::Effect,
    script::{self, Call},
};
use cluster::ClusterDetails;

pub(super) const NO_BOOTSTRAP_SCRIPT: &str =
    "uses bootstrap.sh, which always fails on AL2023: remove that, and move its arguments into a NodeConfig";
/// The approximate size of the bootstrap that EKS adds.
const EKS_BOOTSTRAP_BYTES: usize = 3 * 1024;
/// Diagnostics are joined into a condition message, whose length is limited.
const MAX_DIAGNOSTICS: usize = 20;
/// Substrings that indicate code which cannot be inspected, and which may join the node to the cluster.
const EXTERNAL_CODE_MARKERS: [&str; 17] = [
    "nodeadm",
    "kubelet.service",
    "#include",
    "http://",
    "https://",
    "curl ",
    "wget ",
    "s3",
    "ssm ",
    "secretsmanager",
    "base64",
    "b64",
    "gzip",
    "ansible",
    "chef",
    "puppet",
    "invoke-",
];

/// The AMI that will run the user data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Image {
    EksChosen(Family),
    Custom { family: Option<Family>, is_published_by_eks: bool },
}

impl Image {
    fn family(self) -> Option<Family> {
        match self {
            Self::EksChosen(family) => Some(family),
            Self::Custom { family, .. } => family,
        }
    }

    fn is_custom(self) -> bool {
        matches!(self, Self::Custom { .. })
    }

    /// The reason for a defect that is certain to fail on an EKS-optimized AMI. A user-built AMI may join the cluster
    /// in another way.
    fn get_failure_reason(self) -> Reason {
        if matches!(self, Self::Custom { is_published_by_eks: false, .. }) { WARNING } else { ERROR }
    }

    /// Like [`Self::get_failure_reason`], but only a warning if `code` may compensate for the defect.
    fn get_failure_reason_for_code(self, code: &str) -> Reason {
        let code = code.to_lowercase();
        if EXTERNAL_CODE_MARKERS.iter().any(|marker| code.contains(marker)) {
            WARNING
        } else {
            self.get_failure_reason()
        }
    }
}

/// What the checks found in user data.
#[derive(Default)]
struct Inspection {
    diagnostics: Vec<Diagnostic>,
    cluster: Option<ClusterDetails>,
}

impl Inspection {
    fn report(&mut self, reason: Reason, message: impl Into<String>) {
        self.diagnostics.push(reason.with_message(message));
    }

    /// Checks the kubelet flags that a call of the bootstrap script passes.
    fn check_kubelet_arguments(&mut self, call: &Call, location: &str, reason: Reason) {
        for (_, message) in kubelet::find_invalid_flags(&call.arguments.join(" ")) {
            self.report(reason, format!("{location}: the list of kubelet flags {message}"));
        }
    }
}

/// Checks the user data of a managed or user-provided template. Errors come first.
pub fn check_user_data(data: Option<&UserData>, image: &Image) -> Vec<Diagnostic> {
    let mut diagnostics = inspect_user_data(data.map(UserData::as_bytes).unwrap_or_default(), *image).diagnostics;
    diagnostics.sort_by_key(|diagnostic| !diagnostic.is_error());
    diagnostics.truncate(MAX_DIAGNOSTICS);
    diagnostics
}

/// Compares the cluster name, endpoint, certificate authority and service CIDR in `data` with those of `cluster`.
pub fn check_cluster_details(data: &UserData, image: &Image, cluster: &ClusterJoin) -> Vec<Diagnostic> {
    inspect_user_data(data.as_bytes(), *image).cluster.map(|details| details.compare(cluster)).unwrap_or_default()
}

fn inspect_user_data(bytes: &[u8], image: Image) -> Inspection {
    let mut inspection = Inspection::default();
    if let Err(diagnostic) = check_size(bytes.len()) {
        inspection.diagnostics.push(diagnostic);
        return inspection;
    }
    if bytes.trim_ascii().is_empty() {
        let message = "the template specifies an image and has no user data, and EKS adds no bootstrap to a custom \
                       image: add user data that joins the cluster, or remove the image";
        inspection.diagnostics.extend(image.is_custom().then(|| image.get_failure_reason().with_message(message)));
        return inspection;
    }
    if !image.is_custom() && bytes.len() > MAX_BYTES - EKS_BOOTSTRAP_BYTES {
        let message = format!(
            "the user data is {} bytes, and may exceed EC2's limit of {MAX_BYTES} once EKS adds its bootstrap: \
             shorten it",
            bytes.len()
        );
        inspection.report(WARNING, message);
    }
    let Some(bytes) = decode_bytes(bytes, image, &mut inspection.diagnostics) else { return inspection };
    let text = String::from_utf8_lossy(&bytes);
    match image.family().or_else(|| detect_family(&text)) {
        Some(family) if let Some(diagnostic) = check_family(&text, family, image) => {
            inspection.diagnostics.push(diagnostic);
        }
        Some(Family::Bottlerocket) => check_bottlerocket(&mut inspection, &text, image),
        Some(Family::Windows) => check_windows(&mut inspection, &text, image),
        family => linux::check(&mut inspection, &bytes, family, image),
    }
    inspection
}

/// Reports user data whose format belongs to another operating system than `family`.
fn check_family(text: &str, family: Family, image: Image) -> Option<Diagnostic> {
    let intended_system = match (Format::detect(text), family) {
        (Format::Unknown, _) | (Format::Toml, Family::Bottlerocket) | (Format::PowerShell, Family::Windows) => {
            return None;
        }
        // Valid TOML can start with a comment that looks like another format's first line.
        (_, Family::Bottlerocket) if bottlerocket::parse(text).is_ok() => return None,
        (Format::Toml, _) => "Bottlerocket",
        (Format::PowerShell, _) => "Windows",
        (_, Family::Al2 | Family::Al2023) => return None,
        (_, Family::Bottlerocket | Family::Windows) => "Amazon Linux",
    };
    let required_format = match family {
        Family::Al2 | Family::Al2023 => "MIME multipart",
        Family::Bottlerocket => "plain TOML, without MIME",
        Family::Windows => "a <powershell> block",
    };
    let (cause, advice) = if image.is_custom() {
        ("the template's image runs", "specify an image for")
    } else {
        ("spec.amiType, or its default, selects", "set spec.amiType to a type for")
    };
    // On Windows, EKS's own bootstrap may still run.
    let reason = if image == Image::EksChosen(Family::Windows) { WARNING } else { image.get_failure_reason() };
    Some(reason.with_message(format!(
        "the user data is written for {intended_system}, and {cause} another operating system, {family}: {advice} \
         {intended_system}, or rewrite the user data as {required_format}"
    )))
}

/// Removes any base64 and gzip encoding.
fn decode_bytes(bytes: &[u8], image: Image, diagnostics: &mut Vec<Diagnostic>) -> Option<Vec<u8>> {
    let decoded = decode_if_base64(bytes);
    if decoded.is_some() {
        // nodeadm decodes a second layer of base64 itself.
        let has_nodeadm = matches!(image, Image::Custom { family: Some(Family::Al2023) | None, .. });
        let reason = if has_nodeadm { WARNING } else { image.get_failure_reason() };
        diagnostics.push(reason.with_message("the user data is base64-encoded twice: encode it only once"));
    }
    let bytes = decoded.as_deref().unwrap_or(bytes);
    if is_gzip(bytes) && !image.is_custom() {
        diagnostics
            .push(WARNING.with_message("the user data is gzip, which EKS may be unable to merge: do not compress it"));
    }
    let failure = match gunzip(bytes) {
        Ok(plain) => return Some(plain.into_owned()),
        Err(error @ GzipError::Corrupt) => {
            image.get_failure_reason().with_message(format!("the user data {error}: compress it again"))
        }
        Err(error @ GzipError::TooLarge) => WARNING.with_message(format!("the user data {error}, and was not checked")),
    };
    diagnostics.push(failure);
    None
}

fn check_bottlerocket(inspection: &mut Inspection, text: &str, image: Image) {
    let table = match bottlerocket::parse(text) {
        Ok(table) => table,
        Err(cause) => return inspection.report(image.get_failure_reason(), format!("the user data {cause}")),
    };
    if !image.is_custom() {
        inspection.diagnostics.extend(bottlerocket::check_mergeable(text));
    }
    if bottlerocket::has_keys_outside_settings(&table) {
        inspection.report(WARNING, format!("the user data {}", bottlerocket::KEYS_OUTSIDE_SETTINGS));
    }
    for violation in bottlerocket_schema::find_violations(&table) {
        let reason = if violation.effect == Effect::Fatal { image.get_failure_reason() } else { WARNING };
        inspection.report(reason, format!("user data: {} {}", violation.path.redacted, violation.message));
    }
    let get_setting = |name| table.get("settings")?.get(name);
    let get_kubernetes_setting = |key: &str| get_setting("kubernetes")?.get(key);
    let may_be_set_at_boot = get_setting("bootstrap-containers").or(get_setting("bootstrap-commands")).is_some();
    let reason = if may_be_set_at_boot { WARNING } else { image.get_failure_reason() };
    let mut missing = vec!["cluster-name", "api-server", "cluster-certificate"];
    missing.retain(|key| get_kubernetes_setting(key).is_none());
    if image.is_custom() && !missing.is_empty() {
        inspection.diagnostics.push(report_missing_cluster_keys(reason, "[settings.kubernetes]", &missing));
    }
    let keys = [Some("cluster-name"), Some("api-server"), Some("cluster-certificate"), None];
    inspection.cluster = Some(ClusterDetails::read(reason, keys, |key| get_kubernetes_setting(key)?.as_str()));
}

fn report_missing_cluster_keys(reason: Reason, location: &str, missing: &[&str]) -> Diagnostic {
    let missing = missing.join(", ");
    reason
        .with_message(format!("EKS adds no bootstrap to a custom image: add {missing} to {location} in the user data"))
}

fn check_windows(inspection: &mut Inspection, text: &str, image: Image) {
    if powershell::find_body_start(text).is_some() && !powershell::is_closed(text) {
        return inspection.report(WARNING, "the user data's <powershell> block is not closed: add </powershell>");
    }
    let script_name = powershell::BOOTSTRAP;
    let calls = script::find_calls(text, script_name);
    if !image.is_custom() {
        let location = calls.first().map(|call| format!("user data line {}", call.line));
        inspection.diagnostics.extend(location.map(|location| report_duplicate_bootstrap(&location, script_name)));
    } else if let [call] = calls.as_slice() {
        let reason = image.get_failure_reason();
        inspection.check_kubelet_arguments(call, &format!("user data line {}", call.line), reason);
        let keys = ["-EKSClusterName", "-APIServerEndpoint", "-Base64ClusterCA", "-ServiceCIDR"].map(Some);
        inspection.cluster = Some(ClusterDetails::read(reason, keys, |option| call.get_option(option)));
    } else if find_line_containing(&text.to_lowercase(), &script_name.to_lowercase()).is_none() {
        let message = format!("EKS adds no bootstrap to a custom image: call {script_name}.ps1 in the user data");
        inspection.report(image.get_failure_reason_for_code(text), message);
    }
}

fn report_duplicate_bootstrap(location: &str, script: &str) -> Diagnostic {
    WARNING.with_message(format!(
        "{location}: runs {script}, which EKS then runs again: remove that, or use a custom image"
    ))
}

/// The number of the first line that has `word` outside a comment.
fn find_line_containing(text: &str, word: &str) -> Option<usize> {
    text.lines().position(|line| line.contains(word) && !line.trim_start().starts_with('#')).map(|index| index + 1)
}
