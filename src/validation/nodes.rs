//! Rules for labels, taints and tags.

use super::{DiagnosticList, impact::SpecField, tag_limit};
use crate::{
    api::{
        diagnostic::{Diagnostic, Reason},
        field_path::FieldPath,
        object::Pool,
        pool::{AmiType, PoolSpec},
    },
    model::{Tags, nodegroup::Taint},
    userdata::labels::{NAME_RULE, is_forbidden_for_kubelet, is_name, is_qualified_name},
};

const EKS_RESERVED_PREFIXES: [&str; 3] = ["kubernetes.io/", "k8s.io/", "eks.amazonaws.com/"];
const MAX_TAINTS: usize = 50;

pub(super) fn check(pool: &Pool, diagnostics: &mut Vec<Diagnostic>) {
    let spec = &pool.spec;
    check_labels(spec, diagnostics);
    if is_bootstrapped_by_eks(pool) {
        diagnostics.extend(reject_kubelet_labels(&spec.labels));
    } else {
        let warning = Reason::NoEffect.with_message(
            "kubelet may not set this reserved key, so it works only with a custom AMI: use your own prefix",
        );
        diagnostics.extend(list_forbidden_kubelet_labels(&spec.labels).map(|field| warning.clone().with_field(field)));
    }
    check_taints(spec, diagnostics);
    check_tags(spec, diagnostics);
}

/// EKS limits keys and values to 1 to 63 characters (UC-5), and rejects reserved prefixes (UC-6).
fn check_labels(spec: &PoolSpec, diagnostics: &mut Vec<Diagnostic>) {
    for (key, value) in &spec.labels {
        let field = FieldPath::from(SpecField::Labels).key(key);
        let is_valid_key = is_qualified_name(key) && key.len() <= 63;
        diagnostics.reject_if(!is_valid_key, &field, format!("the key, including any prefix, must be {NAME_RULE}"));
        diagnostics.check_format(&field, Some(value), is_name, &format!("a valid label value: use {NAME_RULE}"));
        diagnostics.reject_if(is_reserved_by_eks(key), &field, "the key is reserved by EKS: use your own prefix");
    }
}

fn is_reserved_by_eks(key: &str) -> bool {
    EKS_RESERVED_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
}

/// Whether EKS passes `spec.labels` to kubelet, which it does not with a custom AMI. If the answer depends on a
/// user-provided template or on bootstrap data, it is false, and preflight decides before the creation.
fn is_bootstrapped_by_eks(pool: &Pool) -> bool {
    let spec = &pool.spec;
    let Some(template) = &spec.aws_launch_template else { return true };
    match pool.status.nodegroup.as_ref().and_then(|nodegroup| nodegroup.ami_type.as_ref()) {
        Some(ami_type) => ami_type.parse() != Ok(AmiType::Custom),
        None if template.specifies_image() || spec.ami_type == Some(AmiType::Custom) => false,
        // An adoption has no creation to check.
        None if spec.byo_template_id().is_some() => spec.adopt == Some(true) && pool.binding().is_none(),
        None => spec.is_standalone(),
    }
}

fn list_forbidden_kubelet_labels(labels: &Tags) -> impl Iterator<Item = FieldPath> {
    let keys = labels.keys().filter(|key| is_forbidden_for_kubelet(key) && !is_reserved_by_eks(key));
    keys.map(|key| FieldPath::from(SpecField::Labels).key(key))
}

/// For a node group whose AMI EKS selects. EKS accepts these labels, and the nodes then fail to join (UC-6).
pub(super) fn reject_kubelet_labels(labels: &Tags) -> impl Iterator<Item = Diagnostic> {
    let message = "the key is reserved, so kubelet would fail to start: use your own prefix";
    list_forbidden_kubelet_labels(labels).map(move |field| Diagnostic::invalid_spec(field, message))
}

/// EKS allows 50 taints (UC-7), and Kubernetes requires each key and effect to be unique.
fn check_taints(spec: &PoolSpec, diagnostics: &mut Vec<Diagnostic>) {
    let taint_count = spec.taints.len();
    let message = format!("has {taint_count} items, and EKS allows at most {MAX_TAINTS}");
    diagnostics.reject_if(taint_count > MAX_TAINTS, SpecField::Taints, message);
    let identities = spec.taints.iter().map(Taint::from).map(|taint| format!("{}:{}", taint.key, taint.effect));
    diagnostics.reject_duplicate(SpecField::Taints, "key and effect", identities);
    for (index, taint) in spec.taints.iter().enumerate() {
        let path = FieldPath::from(SpecField::Taints).index(index);
        diagnostics.check_format(
            path.child("key"),
            Some(&taint.key),
            is_qualified_name,
            &format!("a valid taint key: after an optional prefix, use {NAME_RULE}"),
        );
        diagnostics.check_format(
            path.child("value"),
            Some(&taint.value),
            |value| value.is_empty() || is_name(value),
            &format!("a valid taint value: use {NAME_RULE}"),
        );
    }
}

/// EKS limits keys to 128 characters and values to 256, and reserves the prefix `aws:` (ST-11).
fn check_tags(spec: &PoolSpec, diagnostics: &mut Vec<Diagnostic>) {
    let has_managed_template = spec.aws_launch_template.is_some() && spec.byo_template_id().is_none();
    diagnostics.extend(tag_limit::check_tag_count(spec.additional_tags.len(), has_managed_template));
    for (key, value) in &spec.additional_tags {
        let field = FieldPath::from(SpecField::AdditionalTags).key(key);
        let is_reserved = key.to_lowercase().starts_with("aws:") || key.starts_with("ekspool.dev/");
        diagnostics.reject_if(is_reserved, &field, "the prefixes aws: and ekspool.dev/ are reserved: use another key");
        diagnostics.reject_if(
            key.is_empty() || !is_tag_text(key, 128) || !is_tag_text(value, 256),
            &field,
            "use only letters, digits, spaces and _.:=+-@/, with 1 to 128 in the key and up to 256 in the value",
        );
    }
}

fn is_tag_text(text: &str, max_length: usize) -> bool {
    text.chars().count() <= max_length
        && text.chars().all(|character| character.is_alphanumeric() || " _.:=+-@/".contains(character))
}
