//! Checks user data for cloud-init and nodeadm.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{
    Image, Inspection, MAX_DIAGNOSTICS, NO_BOOTSTRAP_SCRIPT,
    cluster::ClusterDetails,
    find_line_containing, report_duplicate_bootstrap, report_missing_cluster_keys,
    sections::{Section, split_sections},
};
use crate::{
    userdata::{
        Family, Reason, WARNING,
        data::MAX_BYTES,
        format::{AL2_BOOTSTRAP, Format},
        mime,
        node_config::{self, API_VERSION, KIND},
        schema::Effect,
        script::{self, Call},
    },
    util::yaml,
};

/// Limits the values that YAML aliases may copy. A real NodeConfig needs far fewer.
const MAX_ALIAS_EXPANSION: usize = 1_000;

struct Checker<'a> {
    family: Option<Family>,
    image: Image,
    inspection: &'a mut Inspection,
}

pub(super) fn check(inspection: &mut Inspection, bytes: &[u8], family: Option<Family>, image: Image) {
    let Some(sections) = split_sections(inspection, bytes, family, image) else { return };
    let mut checker = Checker { family, image, inspection };
    let (configs, code): (Vec<_>, Vec<_>) = sections.into_iter().partition(Section::is_node_config);
    code.iter().for_each(|section| checker.check_code(section));
    match family {
        Some(Family::Al2023) => checker.check_al2023(&configs, &code),
        Some(_) => checker.check_al2(&configs, &code),
        None => {}
    }
}

impl Checker<'_> {
    fn report(&mut self, reason: Reason, message: impl Into<String>) {
        self.inspection.report(reason, message);
    }

    fn check_code(&mut self, section: &Section) {
        let first_line = section.text.split('\n').next().unwrap_or_default();
        let is_script = section.content_type == mime::SHELL_SCRIPT && !section.text.trim().is_empty();
        let cause = if Format::detect(&section.text) == Format::NodeConfig {
            format!("contains a NodeConfig that nodeadm will not read: set its Content-Type to {}", mime::NODE_CONFIG)
        } else if first_line.starts_with("#!") && first_line.ends_with('\r') {
            "is a script with CRLF line endings, which Linux may not run: save it with LF".to_owned()
        } else if is_script && !first_line.starts_with("#!") && self.family == Some(Family::Al2023) {
            "is a script without a shebang, which AL2023 does not run: make #!/bin/bash its first line".to_owned()
        } else {
            return;
        };
        self.report(WARNING, format!("{} {cause}", section.name));
    }

    fn check_al2(&mut self, configs: &[Section], code: &[Section]) {
        for config in configs {
            let message = format!("{} is a NodeConfig, which AL2 ignores: remove it, or use AL2023", config.name);
            self.report(WARNING, message);
        }
        let calls = list_bootstrap_calls(code);
        if !self.image.is_custom() {
            // Editing the script before EKS runs it is common and valid.
            let duplicate = calls.first().map(|(location, _)| report_duplicate_bootstrap(location, "bootstrap.sh"));
            self.inspection.diagnostics.extend(duplicate);
        } else if let [(location, call)] = calls.as_slice() {
            let reason = self.image.get_failure_reason();
            self.inspection.check_kubelet_arguments(call, location, reason);
            self.inspection.cluster = Some(ClusterDetails::from_bootstrap_call(reason, call));
        } else if !code.iter().any(|section| find_line_containing(&section.text, "bootstrap").is_some()) {
            let message = format!("EKS adds no bootstrap to a custom image: call {AL2_BOOTSTRAP} in the user data");
            self.report(self.image.get_failure_reason_for_code(&concatenate_text(code)), message);
        }
    }

    fn check_al2023(&mut self, configs: &[Section], code: &[Section]) {
        let has_code_with = |word| code.iter().any(|section| find_line_containing(&section.text, word).is_some());
        // A script can run nodeadm again, with a config of its own.
        let failure_reason = if has_code_with("nodeadm init") { WARNING } else { self.image.get_failure_reason() };
        let clusters: Vec<_> = configs.iter().map(|config| self.check_node_config(config, failure_reason)).collect();
        // If any NodeConfig cannot be parsed, the set of missing keys is unknown.
        let clusters: Option<Vec<_>> = clusters.into_iter().collect();
        let missing = match &clusters {
            Some(clusters) if self.image.is_custom() => find_missing_cluster_keys(clusters),
            _ => Vec::new(),
        };
        if let Some(clusters) = &clusters {
            // A file in nodeadm.d, or EKS's own NodeConfig, may override the values.
            let is_final = self.image.is_custom() && !has_code_with("nodeadm.d");
            // On an Outpost, the token is for the cluster's ID and not for its name.
            let is_outpost = find_merged_value(clusters, "enableOutpost") == Some(&Value::Bool(true));
            let keys = [
                (!is_outpost).then_some("name"),
                Some("apiServerEndpoint"),
                Some("certificateAuthority"),
                Some("cidr"),
            ];
            let reason = if is_final { failure_reason } else { WARNING };
            let details = ClusterDetails::read(reason, keys, |key| find_merged_value(clusters, key)?.as_str());
            self.inspection.cluster = Some(details);
        }

        let bootstrap_use = code
            .iter()
            .find_map(|section| Some(section.format_location(script::find_use_line(&section.text, AL2_BOOTSTRAP)?)));
        if let Some(location) = bootstrap_use {
            let reason = if missing.is_empty() || has_code_with("nodeadm.d") { WARNING } else { failure_reason };
            self.report(reason, format!("{location}: {NO_BOOTSTRAP_SCRIPT}"));
        } else if !missing.is_empty() {
            let reason = self.image.get_failure_reason_for_code(&concatenate_text(code));
            let diagnostic = report_missing_cluster_keys(reason, "spec.cluster of a NodeConfig", &missing);
            self.inspection.diagnostics.push(diagnostic);
        }
    }

    /// Returns `spec.cluster`, if the NodeConfig can be parsed.
    fn check_node_config(&mut self, section: &Section, failure_reason: Reason) -> Option<Map<String, Value>> {
        let mut reader = yaml::Reader::new(&section.text, MAX_ALIAS_EXPANSION);
        let node = match reader.next_document() {
            Ok(node) => node.unwrap_or_default(),
            Err(yaml::Error { line, kind }) => {
                // A syntax error's own message can quote the text.
                let (reason, message) = match kind {
                    yaml::ErrorKind::Syntax(_) if is_valid_for_libyaml(&section.text) => {
                        (WARNING, "is not standard YAML, so it was not checked".to_owned())
                    }
                    yaml::ErrorKind::Syntax(_) => {
                        (failure_reason, "is not valid YAML: check the indentation and quotes".to_owned())
                    }
                    limit => (WARNING, format!("was not checked: {limit}")),
                };
                self.report(reason, format!("{}: the NodeConfig {message}", section.format_location(line)));
                return None;
            }
        };
        let api_version = node.value["apiVersion"].as_str().unwrap_or_default();
        if node.value["kind"] != KIND || api_version != API_VERSION {
            let advice = format!("after a blank line, start it with `apiVersion: {API_VERSION}` and `kind: {KIND}`");
            self.report(failure_reason, format!("{} is not a NodeConfig that nodeadm reads: {advice}", section.name));
            return None;
        }
        let mut violations = node_config::find_violations(&node.value);
        violations.sort_by_key(|violation| violation.effect != Effect::Fatal);
        for violation in violations.into_iter().take(MAX_DIAGNOSTICS) {
            let reason = if violation.effect == Effect::Fatal { failure_reason } else { WARNING };
            let location = section.format_location(node.outline.find_line(violation.path.literal.as_str()));
            self.report(reason, format!("{location}: {} {}", violation.path.redacted, violation.message));
        }
        if let Some(repeated) = reader.repeated_key() {
            let advice = "repeats a key, and nodeadm keeps only the last: merge the two";
            self.report(WARNING, format!("{}: {advice}", section.format_location(repeated.line)));
        }
        if let Ok(Some(next)) = reader.next_document().map(|next| next.filter(|node| !node.value.is_null())) {
            let advice = "starts a second document, which nodeadm ignores: give it a MIME part of its own";
            self.report(WARNING, format!("{}: {advice}", section.format_location(next.outline.find_line(""))));
        }
        Some(node.value["spec"]["cluster"].as_object().cloned().unwrap_or_default())
    }
}

/// nodeadm's parser is derived from libyaml, which is more lenient than `yaml::Reader`.
fn is_valid_for_libyaml(text: &str) -> bool {
    // libyaml takes quadratic time over deep nesting, so its input is limited to `MAX_BYTES`.
    text.len() <= MAX_BYTES
        && serde_yaml::Deserializer::from_str(text).next().is_some_and(|first| Value::deserialize(first).is_ok())
}

fn concatenate_text(sections: &[Section]) -> String {
    sections.iter().map(|section| section.text.as_str()).collect()
}

/// Each call of bootstrap.sh, with its location.
fn list_bootstrap_calls(sections: &[Section]) -> Vec<(String, Call)> {
    let list_calls = |section: &Section| {
        let calls = script::find_calls(&section.text, AL2_BOOTSTRAP);
        calls.into_iter().map(|call| (section.format_location(call.line), call)).collect::<Vec<_>>()
    };
    sections.iter().flat_map(list_calls).collect()
}

/// The last value of `key` that is not empty, as nodeadm merges NodeConfigs (NA-4).
fn find_merged_value<'a>(clusters: &'a [Map<String, Value>], key: &str) -> Option<&'a Value> {
    clusters.iter().rev().find_map(|cluster| cluster.get(key).filter(|value| *value != ""))
}

/// The keys of `spec.cluster` that nodeadm requires and that no NodeConfig sets.
fn find_missing_cluster_keys(clusters: &[Map<String, Value>]) -> Vec<&'static str> {
    let mut keys = vec!["name", "apiServerEndpoint", "certificateAuthority", "cidr"];
    if find_merged_value(clusters, "enableOutpost") == Some(&Value::Bool(true)) {
        keys.push("id");
    }
    keys.retain(|key| find_merged_value(clusters, key).is_none());
    keys
}
