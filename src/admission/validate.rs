//! Validating admission: the errors that reject a request, and the warnings that `kubectl` prints.

use super::find_rules;
use crate::api::{
    diagnostic::{Diagnostic, Reason},
    extension_fields,
    field_path::FieldPath,
    kind::Kind,
    meta::Meta,
    names,
};
use serde_json::Value;
use std::collections::HashSet;

/// Returns the errors and warnings that `old` did not already have, so that a partial correction or the removal of a
/// finalizer is admitted. `old` is `None` on CREATE.
pub fn validate_object(kind: Kind, object: &Value, old: Option<&Value>) -> Vec<Diagnostic> {
    let meta = Meta::from_json(object);
    let Some(rules) = find_rules(kind) else { return Vec::new() };
    if meta.is_moving() {
        return Vec::new();
    }
    let old_meta = old.map(Meta::from_json);
    let mut diagnostics = check_claim(kind, object, &meta);
    let mut existing = old.zip(old_meta.as_ref()).map(|(old, meta)| check_claim(kind, old, meta)).unwrap_or_default();
    if meta.is_claimed() && old_meta.is_some_and(|old_meta| !old_meta.is_claimed()) {
        // CAPA admits some specs that stall a pool, and it stops scaling the pool once the pool is claimed.
        diagnostics.extend(rules.check_spec(object).iter().filter(|error| error.is_error()).map(to_stall_warning));
    }
    if meta.is_claimed() && old.is_none_or(|old| old["spec"] != object["spec"]) {
        diagnostics.extend(rules.check_spec(object));
        if let Some(old) = old {
            existing.extend(rules.check_spec(old));
            diagnostics.extend(rules.check_update(old, object));
        }
    }
    let existing: HashSet<_> = existing.into_iter().collect();
    diagnostics.retain(|diagnostic| !existing.contains(diagnostic));
    diagnostics
}

/// The warning for an `error` that admission allows and that the controller will report.
pub fn to_stall_warning(error: &Diagnostic) -> Diagnostic {
    Reason::WillStall.with_message(format!("stalled until this is fixed: {error}"))
}

/// Checks the spec of a pool or an EKSConfig, regardless of its previous version.
pub fn check_object(kind: Kind, object: &Value) -> Vec<Diagnostic> {
    find_rules(kind).map(|rules| rules.check_spec(object)).unwrap_or_default()
}

/// Checks the managed label and ekspool's annotations. Only a claimed object may use extension fields.
pub fn check_claim(kind: Kind, object: &Value, meta: &Meta) -> Vec<Diagnostic> {
    let label = names::MANAGED_LABEL;
    if meta.is_claimed() {
        return find_rules(kind).map(|rules| rules.check_metadata(object, meta)).unwrap_or_default();
    }
    if let Some(invalid_value) = meta.label(label).filter(|value| *value != "false") {
        let message = format!("{invalid_value:?} is invalid: use \"true\" or \"false\"");
        return Diagnostic::invalid_spec(FieldPath::from("metadata.labels").key(label), message).into();
    }
    let message = format!("requires ekspool, but CAPA manages this object: add the label {label}=true to hand it over");
    reject_extension_fields(kind, object, &message)
}

/// One error for each extension field that `object` uses.
pub(super) fn reject_extension_fields(kind: Kind, object: &Value, message: &str) -> Vec<Diagnostic> {
    let to_error = |path| Diagnostic::invalid_spec(FieldPath::from("spec").child(path), message);
    extension_fields::find_used(kind, &object["spec"]).into_iter().map(to_error).collect()
}
