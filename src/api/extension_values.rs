//! The annotation that stores the values of an object's extension fields.
//!
//! The API server erases those fields when the CRD lacks them, and when it converts the object through another API
//! version. Annotations survive both.

use super::{
    extension_fields::{self, ExtensionField},
    kind::Kind,
    names,
};
use crate::util::{
    json::{get_path, is_blank},
    text::join_items,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

/// Ends the list in [`names::EXTENSION_FIELDS`] while the values are current. Release 0.1.0 does not update the values,
/// but it ignores this empty item, and drops it from every write that it admits.
const CURRENT_MARKER: char = ',';
/// The API server's limit for the sum of all annotation keys and values of an object.
const MAX_ANNOTATION_BYTES: usize = 256 << 10;
/// Left free for the binding, and for annotations that later admission steps add.
const RESERVED_BYTES: usize = 32 << 10;

/// Every release reads this format, so it must not change.
#[derive(Deserialize, Serialize)]
struct Entry {
    /// Null if the value did not fit into the annotation.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    value: Value,
    /// Whether `metadata.managedFields` listed the field. A client's removal deletes that entry, and an erasure does not.
    #[serde(default)]
    managed: bool,
}

/// A recorded field that the spec lacks.
pub struct MissingField {
    pub path: &'static str,
    pub value: Value,
    had_manager: bool,
}

impl MissingField {
    /// Whether the managed fields of `object` show that a client removed the field.
    pub fn is_removed_in(&self, object: &Value) -> bool {
        let is_tracked = list_managed_specs(object).next().is_some();
        self.had_manager && is_tracked && !has_manager(object, self.path)
    }
}

/// How the annotation compares to the spec.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordState {
    Current,
    /// No value is recorded, as after an upgrade.
    Absent,
    /// A write that passes no webhook, such as `kubectl scale`, has changed a value.
    Outdated,
    /// The spec lacks a field whose value is recorded.
    Restorable,
}

impl RecordState {
    pub fn from_object(kind: Kind, object: &Value) -> Self {
        let entries = parse_entries(object);
        let is_outdated = |(path, value): (&str, &Value)| {
            entries.get(path).is_none_or(|entry| !entry.value.is_null() && entry.value != *value)
        };
        if entries.iter().any(|(path, entry)| find_missing_path(kind, object, path, entry).is_some()) {
            Self::Restorable
        } else if !list_values(kind, object).any(is_outdated) {
            Self::Current
        } else if entries.is_empty() {
            Self::Absent
        } else {
            Self::Outdated
        }
    }
}

/// The fields that `object` lacks although its annotations contain their current value.
pub fn find_missing(kind: Kind, object: &Value) -> Vec<MissingField> {
    let to_missing_field = |(path, entry): (String, Entry)| {
        let path = find_missing_path(kind, object, &path, &entry)?;
        Some(MissingField { path, value: entry.value, had_manager: entry.managed })
    };
    parse_entries(object).into_iter().filter_map(to_missing_field).collect()
}

/// Users can edit the annotation, so only the path of an extension field is accepted.
fn find_missing_path(kind: Kind, object: &Value, path: &str, entry: &Entry) -> Option<&'static str> {
    let path = list_erasable_paths(kind).find(|erasable| *erasable == path)?;
    (!is_blank(&entry.value) && get_path(&object["spec"], path).is_null()).then_some(path)
}

/// The paths in the annotation [`names::EXTENSION_FIELDS`].
pub fn list_recorded_paths(object: &Value) -> impl Iterator<Item = &str> {
    get_annotation(object, names::EXTENSION_FIELDS).split(',').filter(|path| !path.is_empty())
}

/// The text of [`names::EXTENSION_FIELDS`], for an object whose values are recorded in the same write.
pub fn format_paths(paths: &BTreeSet<&str>) -> Option<String> {
    (!paths.is_empty()).then(|| format!("{}{CURRENT_MARKER}", join_items(paths, ",")))
}

/// The text of [`names::EXTENSION_VALUES`]. The largest values are omitted if the annotations would exceed their limit.
pub fn format_values(kind: Kind, object: &Value) -> Option<String> {
    let to_entry = |(path, value): (&'static str, &Value)| {
        (path, Entry { value: value.clone(), managed: has_manager(object, path) })
    };
    let mut entries: BTreeMap<_, _> = list_values(kind, object).map(to_entry).collect();
    if entries.is_empty() {
        return None;
    }
    let available_bytes = compute_available_bytes(object);
    loop {
        let text = serde_json::to_string(&entries).ok()?;
        if text.len() <= available_bytes {
            return Some(text);
        }
        let stored_entries = entries.values_mut().filter(|entry| !entry.value.is_null());
        match stored_entries.max_by_key(|entry| entry.value.to_string().len()) {
            Some(largest) => largest.value = Value::Null,
            None => return Some(text),
        }
    }
}

fn compute_available_bytes(object: &Value) -> usize {
    let annotations = object["metadata"]["annotations"].as_object().into_iter().flatten();
    let excluded_names = [names::EXTENSION_VALUES, names::EXTENSION_FIELDS, names::BINDING];
    let used_bytes: usize = annotations
        .filter(|(name, _)| !excluded_names.contains(&name.as_str()))
        .map(|(name, value)| name.len() + value.as_str().map_or(0, str::len))
        .sum();
    MAX_ANNOTATION_BYTES.saturating_sub(used_bytes + RESERVED_BYTES)
}

/// Empty if the values may be outdated or cannot be parsed.
fn parse_entries(object: &Value) -> BTreeMap<String, Entry> {
    if !get_annotation(object, names::EXTENSION_FIELDS).ends_with(CURRENT_MARKER) {
        return BTreeMap::new();
    }
    let mut entries: BTreeMap<String, Entry> =
        serde_json::from_str(get_annotation(object, names::EXTENSION_VALUES)).unwrap_or_default();
    let recorded_paths: BTreeSet<_> = list_recorded_paths(object).collect();
    entries.retain(|path, _| recorded_paths.contains(path.as_str()));
    entries
}

fn get_annotation<'a>(object: &'a Value, name: &str) -> &'a str {
    object["metadata"]["annotations"][name].as_str().unwrap_or_default()
}

/// An additional enum value of one of CAPA's fields is never erased.
fn list_erasable_paths(kind: Kind) -> impl Iterator<Item = &'static str> {
    let fields = extension_fields::list_for_kind(kind).iter();
    fields.filter(|field| matches!(field, ExtensionField::Field(_))).map(ExtensionField::path)
}

fn list_values(kind: Kind, object: &Value) -> impl Iterator<Item = (&'static str, &Value)> {
    list_erasable_paths(kind).map(|path| (path, get_path(&object["spec"], path))).filter(|(_, value)| !is_blank(value))
}

/// The spec's field set of each field manager.
fn list_managed_specs(object: &Value) -> impl Iterator<Item = &Value> {
    let managers = object["metadata"]["managedFields"].as_array().into_iter().flatten();
    managers.filter_map(|manager| manager["fieldsV1"].get("f:spec"))
}

fn has_manager(object: &Value, path: &str) -> bool {
    let pointer = format!("/f:{}", path.replace('.', "/f:"));
    list_managed_specs(object).any(|fields| fields.pointer(&pointer).is_some())
}
