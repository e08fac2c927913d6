//! Checks the kubelet and Bottlerocket settings in a spec.
//!
//! Rendering does not depend on these checks, so a stored spec that fails them keeps its user data. Preflight applies
//! the same rules to the rendered user data before nodes launch with it.

use super::{
    Diagnostic, ERROR, UserDataFragments, WARNING, bottlerocket, bottlerocket_schema,
    eksconfig::get_flag_name,
    kubelet,
    schema::{Effect, KeyPath, Violation},
};
use crate::api::eksconfig_spec::{EksConfigSpec, NodeConfigFragment};

pub fn check_fragment_settings(fragments: &UserDataFragments) -> Vec<Diagnostic> {
    let mut diagnostics: Vec<_> = fragments.node_config.into_iter().flat_map(check_node_config).collect();
    if let Some(Ok(table)) = fragments.settings().map(bottlerocket::parse) {
        let violations = bottlerocket_schema::find_violations(&table).into_iter();
        diagnostics.extend(violations.map(|violation| to_diagnostic(violation).with_field_prefix("bottlerocket")));
    }
    diagnostics
}

pub fn check_eksconfig_settings(spec: &EksConfigSpec) -> Vec<Diagnostic> {
    let mut diagnostics: Vec<_> = spec.node_config.iter().flat_map(check_node_config).collect();
    for (key, value) in spec.kubelet_extra_args.iter().flatten() {
        for (item, message) in kubelet::find_invalid_flags(&format!("--{}={value}", get_flag_name(key))) {
            let violation = Violation::for_item(KeyPath::default(), &item, message);
            diagnostics.push(to_diagnostic(violation).with_field(format!("kubeletExtraArgs[{key}]")));
        }
    }
    diagnostics
}

fn check_node_config(fragment: &NodeConfigFragment) -> Vec<Diagnostic> {
    let Some(settings) = fragment.0.get("kubelet") else { return Vec::new() };
    let violations = kubelet::find_violations(settings, &KeyPath::default().schema_key("nodeConfig.kubelet"));
    violations.into_iter().map(to_diagnostic).collect()
}

fn to_diagnostic(violation: Violation) -> Diagnostic {
    let reason = if violation.effect == Effect::Fatal { ERROR } else { WARNING };
    let item = violation.item.map(|item| format!(" (found {item:?})")).unwrap_or_default();
    reason.with_message(violation.message + &item).with_field(violation.path.literal)
}
