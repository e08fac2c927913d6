//! Renders and checks EC2 user data for every node operating system. Nothing here does I/O.
//!
//! A change to rendered bytes replaces the nodes of every pool that uses them, so snapshot tests pin them.

mod bottlerocket;
mod bottlerocket_schema;
mod check;
mod cloud_config;
mod data;
mod eksconfig;
mod format;
mod fragments;
mod join;
mod kubelet;
pub mod labels;
mod mime;
mod node_config;
mod node_settings;
mod nodeadm_mime;
mod powershell;
mod registration;
mod render;
mod schema;
mod script;
#[cfg(test)]
mod tests;

pub use check::{Image, check_cluster_details, check_user_data, may_set_cluster_details, parse_certificates};
pub use data::{MAX_BYTES, UserData};
pub use eksconfig::{SecretValues, check_eksconfig, list_secret_references, render_eksconfig};
pub use format::infer_family;
pub use fragments::{UserDataFragments, check_fragments};
pub use join::ClusterJoin;
pub use node_settings::{check_eksconfig_settings, check_fragment_settings};
pub use registration::{NodeRegistration, read_registration_nodegroup, read_registration_taints, rewrite_registration};
pub use render::{RenderBase, render};

use crate::api::diagnostic::{Diagnostic, Reason};

// User data can contain credentials. A diagnostic gives a part, a line or a field, and never quotes the content.
const ERROR: Reason = Reason::UserDataInvalid;
const WARNING: Reason = Reason::TemplateSuspect;

fn fail_on_errors(mut diagnostics: Vec<Diagnostic>) -> Result<(), Vec<Diagnostic>> {
    diagnostics.retain(Diagnostic::is_error);
    if diagnostics.is_empty() { Ok(()) } else { Err(diagnostics) }
}

/// A node operating system. Each has its own user data format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
pub enum Family {
    #[strum(to_string = "AL2")]
    Al2,
    #[strum(to_string = "AL2023")]
    Al2023,
    Bottlerocket,
    Windows,
}
