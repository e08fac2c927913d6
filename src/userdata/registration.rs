//! The labels and taints that a node registers with.
//!
//! They are at the end of the generated MIME part, so they can be rewritten without rendering again. That allows user
//! data to be compared regardless of them. Only Amazon Linux user data contains them.

use std::ops::Range;

use super::{
    UserData,
    format::AL2_BOOTSTRAP,
    mime::{self, Multipart, NewPart},
};
use crate::util::yaml;

/// Parsed from deployed user data, so it must not change.
const MARKER: &str = "# The labels and taints that the node registers with.\n";
const TAINTS_FLAG: &str = "--register-with-taints=";
const MAX_LABEL_VALUE: usize = 63;

/// The labels and taints that kubelet registers the node with.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeRegistration {
    pub image: Option<String>,
    /// In EKS's spelling, such as `ON_DEMAND`.
    pub capacity_type: Option<String>,
    pub nodegroup: Option<String>,
    /// Each as `key=value:NoSchedule`.
    pub taints: Vec<String>,
}

impl NodeRegistration {
    /// Omits values that would prevent kubelet from starting. The remaining values need no escaping.
    fn build_kubelet_flags(&self) -> Vec<String> {
        let labels: Vec<String> =
            [("nodegroup-image", &self.image), ("capacityType", &self.capacity_type), ("nodegroup", &self.nodegroup)]
                .into_iter()
                .filter_map(|(name, value)| Some((name, value.as_deref().filter(|value| is_label_value(value))?)))
                .map(|(name, value)| format!("eks.amazonaws.com/{name}={value}"))
                .collect();
        let taints: Vec<String> = self
            .taints
            .iter()
            .filter(|taint| !taint.is_empty() && taint.chars().all(is_taint_character))
            .cloned()
            .collect();
        [("--node-labels=", labels), (TAINTS_FLAG, taints)]
            .into_iter()
            .filter(|(_, values)| !values.is_empty())
            .map(|(flag, values)| format!("{flag}{}", values.join(",")))
            .collect()
    }
}

fn is_label_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '-' | '_' | '.')
}

fn is_taint_character(character: char) -> bool {
    is_label_character(character) || matches!(character, '/' | '=' | ':')
}

fn is_label_value(value: &str) -> bool {
    let is_alphanumeric = |character: char| character.is_ascii_alphanumeric();
    value.len() <= MAX_LABEL_VALUE
        && value.starts_with(is_alphanumeric)
        && value.ends_with(is_alphanumeric)
        && value.chars().all(is_label_character)
}

/// The kinds of MIME part that contain a node registration.
#[derive(Clone, Copy)]
pub(super) enum JoinPartKind {
    /// A NodeConfig whose text ends inside `spec`.
    NodeConfig,
    /// A script that has set the array `cluster` to the arguments of bootstrap.sh.
    BootstrapScript,
}

impl JoinPartKind {
    fn content_type(self) -> &'static str {
        match self {
            Self::NodeConfig => mime::NODE_CONFIG,
            Self::BootstrapScript => mime::SHELL_SCRIPT,
        }
    }

    fn filename(self) -> &'static str {
        match self {
            Self::NodeConfig => "ekspool-join.yaml",
            Self::BootstrapScript => "ekspool-join.sh",
        }
    }

    pub fn build_part(self, prefix: &str, registration: &NodeRegistration) -> NewPart {
        let body = format!("{prefix}{MARKER}{}", self.render_flags(registration));
        NewPart { content_type: self.content_type(), filename: Some(self.filename()), body }
    }

    fn render_flags(self, registration: &NodeRegistration) -> String {
        let flags = registration.build_kubelet_flags();
        match self {
            Self::NodeConfig if flags.is_empty() => String::new(),
            Self::NodeConfig => yaml::write(&serde_json::json!({"kubelet": {"flags": flags}}), 2),
            Self::BootstrapScript => {
                format!("{AL2_BOOTSTRAP} \"${{cluster[@]}}\" --kubelet-extra-args '{}'\n", flags.join(" "))
            }
        }
    }
}

/// Rewrites the node registration in the part that ekspool generated. Other user data is returned unchanged.
pub fn rewrite_registration(data: &UserData, registration: &NodeRegistration) -> UserData {
    let Some((text, kind, range)) = find_registration(data) else { return data.clone() };
    UserData::new([&text[..range.start], &kind.render_flags(registration), &text[range.end..]].concat().into_bytes())
}

/// The taints of the node registration, or `None` if `data` has no part that ekspool generated.
pub fn read_registration_taints(data: &UserData) -> Option<Vec<String>> {
    let (text, _, range) = find_registration(data)?;
    let after_flag = text[range].split_once(TAINTS_FLAG).map_or("", |(_, rest)| rest);
    let list = after_flag.split(|character| character != ',' && !is_taint_character(character)).next()?;
    Some(list.split_terminator(',').map(str::to_owned).collect())
}

fn find_registration(data: &UserData) -> Option<(&str, JoinPartKind, Range<usize>)> {
    let text = str::from_utf8(data.as_bytes()).ok()?;
    Multipart::parse(text).ok()?.parts.iter().find_map(|part| {
        let kind = [JoinPartKind::NodeConfig, JoinPartKind::BootstrapScript].into_iter().find(|kind| {
            part.content_type == kind.content_type() && part.filename.as_deref() == Some(kind.filename())
        })?;
        let start = part.body.start + part.raw_body.find(MARKER)? + MARKER.len();
        Some((text, kind, start..part.body.end))
    })
}

/// The node group that the nodes register for, or `None` if the data names none.
pub fn read_registration_nodegroup(data: &UserData) -> Option<String> {
    let (text, _, range) = find_registration(data)?;
    let (_, value) = text[range].split_once("eks.amazonaws.com/nodegroup=")?;
    value.split(|character| !is_label_character(character)).next().map(str::to_owned)
}
