//! nodeadm's NodeConfig: renders one, and finds what nodeadm would reject or silently ignore.

use serde_json::{Map, Value, json};

use super::{
    Diagnostic, ERROR, WARNING, kubelet,
    mime::{self, NewPart},
    schema::{
        Effect, KeyPath,
        Schema::{self, Anything, Base64, Cidr, Fields, Flag, ListOf, MapOf, OneOf, Text, Toml},
        Violation, check_value,
    },
};
use crate::{api::eksconfig_spec::NodeConfigFragment, util::yaml};

pub(super) const GROUP: &str = "node.eks.aws";
pub(super) const API_VERSION: &str = "node.eks.aws/v1alpha1";
pub(super) const KIND: &str = "NodeConfig";

pub(super) fn render_document(spec: Value) -> String {
    format!("---\n{}", yaml::write(&json!({"apiVersion": API_VERSION, "kind": KIND, "spec": spec}), 0))
}

/// A MIME part with a NodeConfig for `spec`, or `None` if `spec` is empty.
pub(super) fn build_part(spec: &Map<String, Value>) -> Option<NewPart> {
    (!spec.is_empty()).then(|| NewPart::unnamed(mime::NODE_CONFIG, render_document(spec.clone().into())))
}

const CLUSTER: Schema = Fields(&[
    ("name", Text),
    ("apiServerEndpoint", Text),
    ("certificateAuthority", Base64),
    ("cidr", Cidr),
    ("enableOutpost", Flag),
    ("id", Text),
]);
const LOCAL_STORAGE: Schema = Fields(&[
    ("strategy", OneOf(&["RAID0", "RAID10", "Mount"])),
    ("mountPath", Text),
    ("disabledMounts", ListOf(&OneOf(&["Containerd", "PodLogs", "SOCI"]))),
]);
const INSTANCE: Schema = Fields(&[
    ("localStorage", LOCAL_STORAGE),
    ("environment", MapOf(&MapOf(&Text))),
    ("network", Fields(&[("nameservers", ListOf(&Text)), ("domains", ListOf(&Text))])),
]);
const SPEC: Schema = Fields(&[
    ("cluster", CLUSTER),
    ("containerd", Fields(&[("config", Toml), ("baseRuntimeSpec", MapOf(&Anything))])),
    ("featureGates", Fields(&[("InstanceIdNodeName", Flag), ("FastImagePull", Flag)])),
    ("instance", INSTANCE),
    ("kubelet", Fields(&[("config", MapOf(&Anything)), ("flags", ListOf(&Text)), ("maxPodsExpression", Text)])),
]);
const DOCUMENT: Schema =
    Fields(&[("apiVersion", Text), ("kind", Text), ("metadata", MapOf(&Anything)), ("spec", SPEC)]);

pub(super) fn find_violations(document: &Value) -> Vec<Violation> {
    let mut violations = Vec::new();
    check_value(document, &DOCUMENT, KeyPath::default(), &mut violations);
    let kubelet_path = KeyPath::default().schema_key("spec.kubelet");
    violations.extend(kubelet::find_violations(&document["spec"]["kubelet"], &kubelet_path));
    violations
}

/// Checks the `nodeConfig` field of a pool or an EKSConfig.
pub(super) fn check_fragment(fragment: &NodeConfigFragment) -> Vec<Diagnostic> {
    if ["apiVersion", "kind", "spec"].iter().any(|key| fragment.0.contains_key(*key)) {
        let message =
            "must contain only what is under a NodeConfig's `spec`: remove `apiVersion`, `kind` and the `spec` level";
        return ERROR.with_message(message).with_field("nodeConfig").into();
    }
    let mut violations = Vec::new();
    check_value(&fragment.0.clone().into(), &SPEC, KeyPath::default().schema_key("nodeConfig"), &mut violations);
    let to_diagnostic = |violation: Violation| {
        let reason = if violation.effect == Effect::Unknown { WARNING } else { ERROR };
        reason.with_message(violation.message).with_field(violation.path.literal)
    };
    violations.into_iter().map(to_diagnostic).collect()
}
