//! The types of Bottlerocket's common settings. Bottlerocket does not boot with a value of the wrong type.

use serde_json::Value;

use super::{
    labels::{check_label, check_taint},
    schema::{
        Effect, KeyPath,
        Schema::{self, Anything, Base64, Flag, Integer, ListOf, MapOf, SomeFields, Text},
        Violation, check_value,
    },
};

const KUBERNETES: Schema = SomeFields(&[
    ("allowed-unsafe-sysctls", ListOf(&Text)),
    ("api-server", Text),
    ("cloud-provider", Text),
    ("cluster-certificate", Base64),
    ("cluster-dns-ip", Anything),
    ("cluster-domain", Text),
    ("cluster-name", Text),
    ("container-log-max-files", Integer),
    ("container-log-max-size", Text),
    ("cpu-cfs-quota-enforced", Flag),
    ("cpu-manager-policy", Text),
    ("event-burst", Integer),
    ("event-qps", Integer),
    ("eviction-hard", MapOf(&Text)),
    ("eviction-max-pod-grace-period", Integer),
    ("eviction-soft", MapOf(&Text)),
    ("eviction-soft-grace-period", MapOf(&Text)),
    ("image-gc-high-threshold-percent", Anything),
    ("image-gc-low-threshold-percent", Anything),
    ("kube-api-burst", Integer),
    ("kube-api-qps", Integer),
    ("kube-reserved", MapOf(&Text)),
    ("log-level", Integer),
    ("max-parallel-image-pulls", Integer),
    ("max-pods", Integer),
    ("node-labels", MapOf(&Anything)),
    ("node-taints", MapOf(&Anything)),
    ("pod-pids-limit", Integer),
    ("registry-burst", Integer),
    ("registry-qps", Integer),
    ("seccomp-default", Flag),
    ("server-tls-bootstrap", Flag),
    ("shutdown-grace-period", Text),
    ("shutdown-grace-period-for-critical-pods", Text),
    ("standalone-mode", Flag),
    ("system-reserved", MapOf(&Text)),
]);
const HOST_CONTAINER: Schema =
    SomeFields(&[("enabled", Flag), ("source", Text), ("superpowered", Flag), ("user-data", Text)]);
const BOOTSTRAP_CONTAINER: Schema =
    SomeFields(&[("essential", Flag), ("mode", Text), ("source", Text), ("user-data", Text)]);
const SETTINGS: Schema = SomeFields(&[
    ("bootstrap-containers", MapOf(&BOOTSTRAP_CONTAINER)),
    ("host-containers", MapOf(&HOST_CONTAINER)),
    ("kernel", SomeFields(&[("lockdown", Text), ("sysctl", MapOf(&Text))])),
    ("kubernetes", KUBERNETES),
]);
const LABEL_SHAPE: &str = "has a label whose value is not a string: quote the value, and a key that contains a dot";
const TAINT_SHAPE: &str =
    "has a taint that is not \"value:Effect\" or a list of those: correct it, and quote a key that contains a dot";

pub(super) fn find_violations(document: &toml::Table) -> Vec<Violation> {
    let settings = serde_json::to_value(document.get("settings")).unwrap_or_default();
    let path = KeyPath::default().schema_key("settings");
    let mut violations = Vec::new();
    check_value(&settings, &SETTINGS, path.clone(), &mut violations);
    let list_entries = |name: &str| settings["kubernetes"][name].as_object().into_iter().flatten();
    for (key, value) in list_entries("node-labels") {
        let message = value.as_str().map_or(Some(LABEL_SHAPE), |value| check_label(key, value));
        violations.extend(
            message.map(|message| Violation::for_item(path.schema_key("kubernetes.node-labels"), key, message)),
        );
    }
    for (key, value) in list_entries("node-taints") {
        let taints = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        let message = taints.iter().find_map(|taint| check_taint_value(key, taint));
        violations.extend(
            message.map(|message| Violation::for_item(path.schema_key("kubernetes.node-taints"), key, message)),
        );
    }
    violations.sort_by_key(|violation| violation.effect != Effect::Fatal);
    violations
}

fn check_taint_value(key: &str, taint: &Value) -> Option<&'static str> {
    match taint.as_str().and_then(|text| text.split_once(':')) {
        Some((value, effect)) => check_taint(key, value, effect),
        None => Some(TAINT_SHAPE),
    }
}
