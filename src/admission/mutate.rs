//! Mutating admission: claims an object, restores what `kubectl replace` dropped, and records its extension fields.

use super::{find_rules, recovery, set_annotation};
use crate::{
    api::{
        binding::Binding,
        extension_fields,
        kind::Kind,
        meta::{ClaimState, Meta},
        names,
    },
    util::json::is_blank,
};
use serde_json::{Value, json};
use std::collections::BTreeSet;

/// Which unlabelled objects admission claims.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClaimScope {
    Nothing,
    /// New objects that use an extension field.
    OnRequest,
    /// Every pool, and every EKSConfig that uses an extension field.
    Everything,
}

/// Returns `object` as it should be stored. `old` is `None` on CREATE.
pub fn mutate_object(kind: Kind, object: &Value, old: Option<&Value>, scope: ClaimScope) -> Value {
    let meta = Meta::from_json(object);
    let mut object = object.clone();
    let Some(rules) = find_rules(kind) else { return object };
    if !has_valid_structure(&object) || meta.is_moving() || completes_hand_back(&meta, old) {
        return object;
    }
    let used_fields = extension_fields::find_used(kind, &object["spec"]);
    if !meta.is_deleting() {
        if let Some(old) = old {
            restore_dropped_fields(kind, &mut object, &meta, old);
        }
        let should_claim = match scope {
            ClaimScope::Nothing => false,
            ClaimScope::OnRequest => old.is_none() && !used_fields.is_empty(),
            ClaimScope::Everything => kind == Kind::Pool || !used_fields.is_empty(),
        };
        if should_claim && object["metadata"]["labels"][names::MANAGED_LABEL].is_null() {
            object["metadata"]["labels"][names::MANAGED_LABEL] = json!("true");
        }
    }
    if Meta::from_json(&object).is_claimed() {
        record_extension_fields(kind, &mut object, &meta, old, &used_fields);
        if !meta.is_deleting() {
            rules.mutate(&mut object, old);
        }
    }
    object
}

/// Mutation runs before schema validation, which rejects an object that fails this check.
pub(super) fn has_valid_structure(object: &Value) -> bool {
    ["/spec", "/metadata", "/metadata/labels", "/metadata/annotations"]
        .iter()
        .all(|pointer| object.pointer(pointer).is_none_or(|value| value.is_object() || value.is_null()))
}

/// Whether this is the controller's update that returns the object to CAPA, whose removals must not be restored.
fn completes_hand_back(meta: &Meta, old: Option<&Value>) -> bool {
    let (Some(old), Some(timestamp)) = (old, meta.annotation(names::HANDED_BACK)) else { return false };
    meta.claim_state() == ClaimState::Declined && Meta::from_json(old).annotation(names::HANDED_BACK) != Some(timestamp)
}

/// `kubectl replace` drops everything that its manifest omits. Only an update that drops the managed label, the binding
/// or the CAPA pause annotation is treated as a replace, so an owner reference or the finalizer can still be removed.
fn restore_dropped_fields(kind: Kind, object: &mut Value, meta: &Meta, old: &Value) {
    let old_meta = Meta::from_json(old);
    let drops_annotation = |name| old_meta.annotation(name).is_some() && meta.annotation(name).is_none();
    let drops_capa_pause = kind == Kind::Pool && old_meta.is_paused_for_capa() && drops_annotation(names::PAUSED);
    let is_replace = meta.label(names::MANAGED_LABEL).is_none() || drops_annotation(names::BINDING) || drops_capa_pause;
    if !old_meta.is_claimed() || !is_replace {
        return;
    }
    let mut paths: Vec<&[&str]> = vec![
        &["metadata", "labels", names::MANAGED_LABEL],
        &["metadata", "labels", names::CLUSTER_LABEL],
        &["metadata", "annotations", names::BINDING],
        &["metadata", "annotations", names::BASELINE],
        &["metadata", "annotations", names::CAPA_LAST_APPLIED_TAGS],
        &["metadata", "ownerReferences"],
        &["spec", "roleName"],
        &["spec", "providerIDList"],
    ];
    if old_meta.is_paused_for_capa() {
        paths.push(&["metadata", "annotations", names::PAUSED]);
    }
    for path in paths {
        let old_value = path.iter().fold(old, |node, key| &node[key]);
        let new_value = path.iter().fold(&*object, |node, key| &node[key]);
        if !is_blank(old_value) && is_blank(new_value) {
            *path.iter().fold(&mut *object, |node, key| &mut node[key]) = old_value.clone();
        }
    }
    if old_meta.has_finalizer() && !meta.has_finalizer() {
        object["metadata"]["finalizers"] =
            meta.finalizers.iter().map(String::as_str).chain([names::FINALIZER]).collect();
    }
}

/// Lists the extension fields in use in an annotation. A field leaves the list only in an update whose old object still
/// had it, so a field that the API server pruned stays listed and the controller detects the loss.
fn record_extension_fields(
    kind: Kind,
    object: &mut Value,
    meta: &Meta,
    old: Option<&Value>,
    used_fields: &BTreeSet<&'static str>,
) {
    let pruned_fields = match old {
        Some(old) => {
            let recorded = old["metadata"]["annotations"][names::EXTENSION_FIELDS].as_str();
            extension_fields::find_lost(recorded, &extension_fields::find_used(kind, &old["spec"]))
        }
        // The pool was moved or restored, possibly to a CRD without the extension fields.
        None if has_own_binding(kind, meta) => {
            extension_fields::find_lost(meta.annotation(names::EXTENSION_FIELDS), used_fields)
        }
        None => Vec::new(),
    };
    let fields: BTreeSet<_> = pruned_fields.into_iter().chain(used_fields.iter().copied()).collect();
    recovery::write_record(kind, object, &fields);
}

fn has_own_binding(kind: Kind, meta: &Meta) -> bool {
    let binding = meta.annotation(names::BINDING).and_then(|text| Binding::parse(text).ok());
    binding.is_some_and(|binding| binding.pool == kind.key(&meta.namespace, &meta.name).to_string())
}

/// Stops CAPA from reconciling the object. A user's own pause annotation is kept.
pub(super) fn pause_for_capa(object: &mut Value) {
    if object["metadata"]["annotations"][names::PAUSED].is_null() {
        set_annotation(object, names::PAUSED, Some(names::CAPA_PAUSE_VALUE));
    }
}
