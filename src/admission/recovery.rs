//! Records the extension fields of an object, and restores those that the API server has erased.
//!
//! Admission writes the values, and not the controller's patch: the API server attributes a webhook's changes to no
//! field manager, so the user's server-side apply can still change or remove the field.

use super::set_annotation;
use crate::{
    api::{
        extension_values::{self, MissingField},
        kind::Kind,
        meta::LAST_APPLIED,
        names,
    },
    util::json::{get_path, is_blank},
};
use serde_json::{Value, json};
use std::collections::BTreeSet;

/// Whether the API server may have erased extension fields from a request before admission.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestIntegrity {
    /// The request uses ekspool's API version, and the CRD has the extension fields.
    Intact,
    MayLackFields,
}

/// Writes both annotations. `paths` are the fields in use, and those that are lost.
pub(super) fn write_record(kind: Kind, object: &mut Value, paths: &BTreeSet<&str>) {
    let values = extension_values::format_values(kind, object);
    set_annotation(object, names::EXTENSION_VALUES, values.as_deref());
    set_annotation(object, names::EXTENSION_FIELDS, extension_values::format_paths(paths).as_deref());
    if !paths.is_empty() {
        remove_other_versions_from_managed_fields(kind, object);
    }
}

/// A server-side apply converts the object through the API version of every field manager. With a manager at another
/// version, it would erase the extension fields of its own manifest before admission sees them.
fn remove_other_versions_from_managed_fields(kind: Kind, object: &mut Value) {
    let Some(Value::Array(managers)) = object.pointer_mut("/metadata/managedFields") else { return };
    let own_version = json!(kind.resource().api_version);
    // An applier needs its entry to remove fields later. The entry of an update only causes conflicts.
    for manager in managers.iter_mut().filter(|manager| manager["operation"] == "Apply") {
        manager["apiVersion"] = own_version.clone();
    }
    managers.retain(|manager| manager.get("apiVersion").is_none_or(|version| *version == own_version));
}

/// `object` with the erased fields that its own annotations record. A field that a client removed while the webhooks
/// were not registered is dropped from the record instead.
pub fn restore_recorded_fields(kind: Kind, object: &Value) -> Value {
    let mut restored = object.clone();
    let mut paths: BTreeSet<_> = extension_values::list_recorded_paths(object).collect();
    for field in extension_values::find_missing(kind, object) {
        if field.is_removed_in(object) {
            paths.remove(field.path);
            set_annotation(&mut restored, names::EXTENSION_FIELDS, extension_values::format_paths(&paths).as_deref());
        } else {
            insert_field(&mut restored, &field);
        }
    }
    restored
}

/// The requested `object` with the fields that were erased from `old`, except those that the request sets or removes.
pub(super) fn restore_in_request(
    kind: Kind,
    object: &Value,
    old: Option<&Value>,
    integrity: RequestIntegrity,
) -> Value {
    let is_intact = integrity == RequestIntegrity::Intact;
    let erased_fields = match old {
        Some(old) => {
            let mut fields = extension_values::find_missing(kind, old);
            fields.retain(|field| !field.is_removed_in(old));
            if is_intact {
                fields.retain(|field| !is_removed_by_request(field, object, old));
            }
            fields
        }
        // The user may have removed the field from an export.
        None if is_intact => Vec::new(),
        // A backup tool reads and creates objects in the preferred API version.
        None => extension_values::find_missing(kind, object),
    };
    let mut restored = object.clone();
    erased_fields.iter().for_each(|field| insert_field(&mut restored, field));
    restored
}

/// Whether the request would have removed `field`, had `old` still contained it.
fn is_removed_by_request(field: &MissingField, object: &Value, old: &Value) -> bool {
    let is_replace = extension_values::list_recorded_paths(object).all(|path| path != field.path);
    let removes_parent = field.path.rsplit_once('.').is_some_and(|(parent, _)| {
        get_path(&old["spec"], parent).is_object() && get_path(&object["spec"], parent).is_null()
    });
    let is_removed_by_client_side_apply = was_last_applied(old, field.path) && !was_last_applied(object, field.path);
    is_replace || removes_parent || is_removed_by_client_side_apply || field.is_removed_in(object)
}

fn was_last_applied(object: &Value, path: &str) -> bool {
    let text = object["metadata"]["annotations"][LAST_APPLIED].as_str().unwrap_or_default();
    serde_json::from_str::<Value>(text).is_ok_and(|manifest| !is_blank(get_path(&manifest["spec"], path)))
}

/// Keeps a value that `object` has, and a parent of the wrong type, which schema validation then rejects.
fn insert_field(object: &mut Value, field: &MissingField) {
    let mut node = object;
    for name in ["spec"].into_iter().chain(field.path.split('.')) {
        if node.is_null() {
            *node = json!({});
        }
        let Value::Object(fields) = node else { return };
        node = fields.entry(name).or_insert(Value::Null);
    }
    if node.is_null() {
        *node = field.value.clone();
    }
}
