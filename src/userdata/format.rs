//! Detects the format of user data.

use super::{Family, UserData, mime, node_config, powershell};

pub(super) const AL2_BOOTSTRAP: &str = "/etc/eks/bootstrap.sh";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    Mime,
    Script,
    CloudConfig,
    /// Another format that cloud-init recognizes by its first line.
    CloudInitOther,
    NodeConfig,
    Toml,
    PowerShell,
    Unknown,
}

impl Format {
    pub fn detect(text: &str) -> Self {
        let start = text.trim_start();
        let starts_with_any = |prefixes: &[&str]| prefixes.iter().any(|prefix| start.starts_with(prefix));
        let has_line = |prefix| text.lines().any(|line| line.trim_start().starts_with(prefix));
        if start.starts_with("#!") {
            Self::Script
        } else if starts_with_any(&["#include", "#cloud-boothook", "#cloud-config-", "## template:", "#part-handler"]) {
            Self::CloudInitOther
        } else if start.starts_with("#cloud-config") {
            Self::CloudConfig
        } else if mime::is_multipart(text) {
            Self::Mime
        } else if start.starts_with('<') && powershell::find_body_start(text).is_some() {
            Self::PowerShell
        } else if has_line("[settings") || has_line("settings.") {
            Self::Toml
        } else if text.contains(node_config::GROUP) && !text.contains(mime::NODE_CONFIG) {
            Self::NodeConfig
        } else {
            Self::Unknown
        }
    }

    /// The content type of this format as a MIME part, if it can be one.
    pub fn content_type(self) -> Option<&'static str> {
        match self {
            Self::Script => Some(mime::SHELL_SCRIPT),
            Self::CloudConfig => Some(mime::CLOUD_CONFIG),
            // cloud-init detects the format of a text/plain part from its first line.
            Self::CloudInitOther => Some("text/plain"),
            Self::NodeConfig => Some(mime::NODE_CONFIG),
            Self::Mime | Self::Toml | Self::PowerShell | Self::Unknown => None,
        }
    }
}

/// The operating system that `text` was written for, if it can be detected.
pub(super) fn detect_family(text: &str) -> Option<Family> {
    match Format::detect(text) {
        Format::Toml => Some(Family::Bottlerocket),
        Format::PowerShell => Some(Family::Windows),
        Format::Unknown => None,
        _ if text.contains(node_config::GROUP) => Some(Family::Al2023),
        _ => text.contains(AL2_BOOTSTRAP).then_some(Family::Al2),
    }
}

/// The operating system that bootstrap data was written for, which selects the AMI if the spec does not.
pub fn infer_family(data: &UserData) -> Option<Family> {
    detect_family(&data.to_printable_text())
}
