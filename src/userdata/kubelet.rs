//! Finds the kubelet flags and configuration values with which kubelet fails to start or to register its node.

use serde_json::Value;

use super::{
    labels::{check_label, check_taint},
    schema::{
        KeyPath,
        Schema::{self, Flag, Integer, ListOf, MapOf, SomeFields, Text},
        Violation, check_value,
    },
    script::is_literal,
};

/// The commonly set fields of a KubeletConfiguration.
const CONFIG: Schema = SomeFields(&[
    ("allowedUnsafeSysctls", ListOf(&Text)),
    ("clusterDNS", ListOf(&Text)),
    ("containerLogMaxFiles", Integer),
    ("containerLogMaxSize", Text),
    ("cpuCFSQuota", Flag),
    ("cpuManagerPolicy", Text),
    ("evictionHard", MapOf(&Text)),
    ("evictionMaxPodGracePeriod", Integer),
    ("evictionSoft", MapOf(&Text)),
    ("evictionSoftGracePeriod", MapOf(&Text)),
    ("failSwapOn", Flag),
    ("featureGates", MapOf(&Flag)),
    ("imageGCHighThresholdPercent", Integer),
    ("imageGCLowThresholdPercent", Integer),
    ("kubeAPIBurst", Integer),
    ("kubeAPIQPS", Integer),
    ("kubeReserved", MapOf(&Text)),
    ("maxParallelImagePulls", Integer),
    ("maxPods", Integer),
    ("podPidsLimit", Integer),
    ("podsPerCore", Integer),
    ("registerWithTaints", ListOf(&SomeFields(&[("key", Text), ("value", Text), ("effect", Text)]))),
    ("registryBurst", Integer),
    ("registryPullQPS", Integer),
    ("serializeImagePulls", Flag),
    ("shutdownGracePeriod", Text),
    ("shutdownGracePeriodCriticalPods", Text),
    ("systemReserved", MapOf(&Text)),
]);

/// Checks `spec.kubelet` of a NodeConfig, which is at `path`. The NodeConfig's own schema checks its structure.
pub(super) fn find_violations(kubelet: &Value, path: &KeyPath) -> Vec<Violation> {
    let flags: Vec<_> = kubelet["flags"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
    let mut violations = Vec::new();
    // nodeadm joins the flags with spaces (NA-7), so a flag's value can be the next item.
    for (item, message) in find_invalid_flags(&flags.join(" ")) {
        violations.push(Violation::for_item(path.schema_key("flags"), &item, message));
    }
    let config = &kubelet["config"];
    if config.is_object() {
        check_value(config, &CONFIG, path.schema_key("config"), &mut violations);
    }
    for taint in config["registerWithTaints"].as_array().into_iter().flatten().filter(|taint| taint.is_object()) {
        let [key, value, effect] = ["key", "value", "effect"].map(|field| taint[field].as_str().unwrap_or_default());
        if let Some(message) = check_taint(key, value, effect) {
            let item = format!("{key}={value}:{effect}");
            violations.push(Violation::for_item(path.schema_key("config.registerWithTaints"), &item, message));
        }
    }
    violations
}

/// Each invalid label, taint or pod limit on kubelet's command line, with a message. What a shell computes is skipped.
pub(super) fn find_invalid_flags(command_line: &str) -> Vec<(String, &'static str)> {
    let unquoted = command_line.replace(['\'', '"'], "");
    let mut words = unquoted.split_whitespace().peekable();
    let mut invalid_items = Vec::new();
    while let Some(word) = words.next() {
        // An empty quoted value leaves no word, so the next word can be another flag.
        let next_value = words.peek().copied().filter(|next| !next.starts_with("--")).unwrap_or_default();
        let (flag, value) = word.split_once('=').unwrap_or((word, next_value));
        let check_item = match flag {
            "--node-labels" => check_label_item,
            "--register-with-taints" => check_taint_item,
            "--max-pods" => check_max_pods_item,
            _ => continue,
        };
        let items = value.split(',').take_while(|item| is_literal(item)).filter(|item| !item.is_empty());
        invalid_items.extend(items.filter_map(|item| Some((item.to_owned(), check_item(item)?))));
    }
    invalid_items
}

fn check_label_item(item: &str) -> Option<&'static str> {
    match item.split_once('=') {
        Some((key, value)) => check_label(key, value),
        None => Some("has a label without =, so kubelet fails to start: write key=value"),
    }
}

fn check_taint_item(item: &str) -> Option<&'static str> {
    // kubelet parses a trailing dash as the removal of a taint, and ignores it.
    if item.ends_with('-') {
        return None;
    }
    let (key_and_value, effect) = item.split_once(':').unwrap_or((item, ""));
    let (key, value) = key_and_value.split_once('=').unwrap_or((key_and_value, ""));
    check_taint(key, value, effect)
}

fn check_max_pods_item(item: &str) -> Option<&'static str> {
    item.parse::<u32>().is_err().then_some("has a --max-pods that is not an integer, so kubelet fails to start")
}
