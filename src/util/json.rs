//! The JSON forms that objects are stored, compared and patched in.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};
use serde_path_to_error::Segment;
use sha2::{Digest, Sha256};
use std::borrow::Cow;

/// The JSON of `value` without nulls and empty lists, which Kubernetes treats as unset.
pub fn to_compact_json(value: &impl Serialize) -> Value {
    let mut json = serde_json::to_value(value).unwrap_or_default();
    remove_fields(&mut json, &|field| field.is_null() || field.as_array().is_some_and(Vec::is_empty));
    json
}

/// The JSON of `value` without any field that [`is_blank`], so that all representations of "unset" are equal.
pub fn to_canonical_json(value: &impl Serialize) -> Value {
    let mut json = serde_json::to_value(value).unwrap_or_default();
    remove_fields(&mut json, &is_blank);
    json.sort_all_objects();
    json
}

/// Null, `""`, `[]`, or an object that contains only such values, like the `ami: {}` that CAPA's webhook adds.
pub fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_blank),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

fn remove_fields(value: &mut Value, should_remove: &impl Fn(&Value) -> bool) {
    match value {
        Value::Object(fields) => fields.retain(|_, field| {
            remove_fields(field, should_remove);
            !should_remove(field)
        }),
        Value::Array(items) => items.iter_mut().for_each(|item| remove_fields(item, should_remove)),
        _ => {}
    }
}

/// The value at a dotted path, or null.
pub fn get_path<'a>(value: &'a Value, path: &str) -> &'a Value {
    path.split('.').fold(value, |inner, key| &inner[key])
}

pub fn compute_sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// A short digest. Digests are stored, so this function must not change. An unset field does not affect the result.
pub fn compute_digest(value: &impl Serialize) -> String {
    compute_sha256(to_canonical_json(value).to_string().as_bytes())[..12].to_owned()
}

/// The JSON merge patch that turns `old` into `new`.
pub fn create_merge_patch(old: &Value, new: &Value) -> Value {
    let (Value::Object(old), Value::Object(new)) = (old, new) else { return new.clone() };
    let removed = old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = new.iter().filter(|(key, value)| old.get(*key) != Some(value));
    let changed =
        changed.map(|(key, value)| (key.clone(), create_merge_patch(old.get(key).unwrap_or(&Value::Null), value)));
    Value::Object(removed.chain(changed).collect::<Map<_, _>>())
}

/// Deserializes `value` without the fields and list items that do not parse.
pub fn deserialize_lenient<T: DeserializeOwned + Default>(value: &Value) -> T {
    /// Each removal parses the value again. After this many, a whole top-level field is removed at a time.
    const MAX_PRECISE_REMOVALS: usize = 100;
    let mut value = Cow::Borrowed(value);
    let mut removal_count = 0;
    loop {
        let error = match serde_path_to_error::deserialize(&*value) {
            Ok(parsed) => return parsed,
            Err(error) => error,
        };
        let max_depth = if removal_count < MAX_PRECISE_REMOVALS { usize::MAX } else { 1 };
        let path: Vec<_> = error.path().iter().take(max_depth).collect();
        if !remove_path(value.to_mut(), &path) {
            return T::default();
        }
        removal_count += 1;
    }
}

/// Removes the deepest value along `path` that exists. Returns whether there was one.
fn remove_path(value: &mut Value, path: &[&Segment]) -> bool {
    match (path, value) {
        ([Segment::Map { key }, rest @ ..], Value::Object(fields)) => {
            fields.get_mut(key).is_some_and(|field| remove_path(field, rest)) || fields.remove(key).is_some()
        }
        ([Segment::Seq { index }, rest @ ..], Value::Array(items)) if *index < items.len() => {
            if !remove_path(&mut items[*index], rest) {
                items.remove(*index);
            }
            true
        }
        _ => false,
    }
}

/// The string, if it is set and not empty.
pub fn get_non_empty(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn digest_is_pinned_and_ignores_key_order_and_blank_fields() {
        let plain = compute_digest(&json!({"a": 1, "b": ["x"]}));
        assert_eq!(plain, &compute_sha256(br#"{"a":1,"b":["x"]}"#)[..12]);
        assert_eq!(plain, compute_digest(&json!({"b": ["x"], "c": {"d": null, "e": ""}, "a": 1})));
    }

    #[test]
    fn merge_patch_round_trips() {
        let (mut old, new) =
            (json!({"a": {"b": 1, "c": 2}, "d": [1], "e": 1}), json!({"a": {"b": 1}, "d": [2], "e": 1}));
        let patch = create_merge_patch(&old, &new);
        assert_eq!(patch, json!({"a": {"c": null}, "d": [2]}));
        json_patch::merge(&mut old, &patch);
        assert_eq!(old, new);
    }
}
