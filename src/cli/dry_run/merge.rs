//! Computes the object that the API server would pass to admission when a manifest is applied. It does no I/O.

use crate::api::names;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value, json};

const LAST_APPLIED_ANNOTATION: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// The field managers of kubectl, Argo CD, Flux and Helm. Controllers also use server-side apply, and prune nothing.
const PRUNING_MANAGERS: [&str; 5] = ["kubectl", "argocd-controller", "kustomize-controller", "helm-controller", "helm"];
/// The API server sets these, and ignores their values in an exported manifest.
const SERVER_METADATA_FIELDS: [&str; 6] =
    ["uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp", "managedFields"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum ApplyMethod {
    /// Like kubectl apply, client-side or server-side: an omitted field is removed only if a previous apply set it
    Apply,
    /// Like kubectl replace: every omitted field is removed
    Replace,
}

/// `null_fields` is the tree of fields that the manifest explicitly sets to null.
pub fn merge_manifest(live: Option<&Value>, mut manifest: Value, null_fields: &Value, method: ApplyMethod) -> Value {
    remove_field(&mut manifest, "status");
    for name in SERVER_METADATA_FIELDS {
        remove_field(&mut manifest["metadata"], name);
    }
    encode_string_data(&mut manifest);
    let Some(live) = live else { return manifest };
    let mut object = match method {
        ApplyMethod::Replace => json!({"status": live["status"], "metadata": {}}),
        ApplyMethod::Apply => {
            let mut object = live.clone();
            let previous_applies = list_previous_applies(live);
            for previous in &previous_applies {
                remove_omitted_fields(&mut object, previous, &manifest);
            }
            if let Some(spec) = object.get_mut("spec") {
                let previous_spec = previous_applies.first().map_or(&Value::Null, |previous| &previous["spec"]);
                remove_null_fields(spec, &null_fields["spec"], previous_spec);
            }
            object
        }
    };
    json_patch::merge(&mut object, &manifest);
    for name in SERVER_METADATA_FIELDS {
        if let Some(value) = live["metadata"].get(name) {
            object["metadata"][name] = value.clone();
        }
    }
    object
}

fn remove_field(object: &mut Value, name: &str) -> Option<Value> {
    object.as_object_mut()?.remove(name)
}

/// Moves a Secret's `stringData` into `data`, as the API server does.
fn encode_string_data(secret: &mut Value) {
    let Some(Value::Object(string_data)) = remove_field(secret, "stringData") else { return };
    let encode = |(key, text): (String, Value)| Some((key, json!(BASE64_STANDARD.encode(text.as_str()?))));
    let data: Map<_, _> = string_data.into_iter().filter_map(encode).collect();
    json_patch::merge(secret, &json!({"data": data}));
}

/// Whether the object was applied from a manifest, by a tool that can prune it.
pub fn was_applied_from_manifest(live: &Value) -> bool {
    let metadata = &live["metadata"];
    let is_manifest_apply = |entry: &Value| {
        entry["operation"] == "Apply" && PRUNING_MANAGERS.iter().any(|manager| entry["manager"] == *manager)
    };
    metadata["annotations"][LAST_APPLIED_ANNOTATION].is_string()
        || metadata["managedFields"].as_array().into_iter().flatten().any(is_manifest_apply)
}

/// The field trees that previous applies set: from the client-side annotation, or else from `managedFields`.
fn list_previous_applies(live: &Value) -> Vec<Value> {
    let metadata = &live["metadata"];
    if let Some(last_applied) = metadata["annotations"][LAST_APPLIED_ANNOTATION].as_str()
        && let Ok(manifest) = last_applied.parse()
    {
        return vec![manifest];
    }
    let is_user_apply = |entry: &&Value| {
        entry["operation"] == "Apply" && entry["manager"] != names::FIELD_MANAGER && entry["subresource"].is_null()
    };
    let entries = metadata["managedFields"].as_array().into_iter().flatten();
    entries.filter(is_user_apply).map(|entry| parse_field_set(&entry["fieldsV1"])).collect()
}

/// Converts a `fieldsV1` set to a field tree. A field without named children, such as a list, becomes a leaf.
fn parse_field_set(field_set: &Value) -> Value {
    let parse_entry =
        |(key, children): (&String, &Value)| Some((key.strip_prefix("f:")?.to_owned(), parse_field_set(children)));
    let fields: Map<_, _> = field_set.as_object().into_iter().flatten().filter_map(parse_entry).collect();
    if fields.is_empty() { json!(true) } else { Value::Object(fields) }
}

/// Removes the fields that `previous` set and `manifest` omits.
fn remove_omitted_fields(object: &mut Value, previous: &Value, manifest: &Value) {
    let is_metadata = object.get("uid").is_some();
    for (name, previous_value) in previous.as_object().into_iter().flatten() {
        if name == "status" || previous_value.is_null() {
            continue;
        }
        // Labels and annotations from other writers survive even if the manifest omits the whole map.
        let is_shared_map = is_metadata && matches!(name.as_str(), "labels" | "annotations");
        if !is_shared_map && manifest[name].is_null() {
            remove_field(object, name);
        } else if let Some(value) = object.get_mut(name) {
            remove_omitted_fields(value, previous_value, &manifest[name]);
        }
    }
}

/// An explicit null removes a field regardless of who set it, but only in the apply that introduces the null.
fn remove_null_fields(object: &mut Value, null_fields: &Value, previous: &Value) {
    for (name, nested_nulls) in null_fields.as_object().into_iter().flatten() {
        if nested_nulls.is_null() {
            let was_already_null = previous.get(name) == Some(&Value::Null);
            if !was_already_null {
                remove_field(object, name);
            }
        } else if let Some(value) = object.get_mut(name) {
            remove_null_fields(value, nested_nulls, &previous[name]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merge_spec(live_metadata: Value, method: ApplyMethod) -> Value {
        let live_spec = json!({"labels": {"a": "1", "b": "2"}, "taints": [1], "roleName": "r"});
        let live = json!({"metadata": live_metadata, "spec": live_spec});
        let manifest = json!({"metadata": {}, "spec": {"labels": {"a": "3"}}});
        merge_manifest(Some(&live), manifest, &Value::Null, method)["spec"].take()
    }

    #[test]
    fn apply_removes_only_fields_that_a_previous_apply_set() {
        let last_applied = json!({"spec": {"labels": {"a": "1", "b": "2"}, "taints": [1]}}).to_string();
        let fields = json!({"f:spec": {"f:labels": {".": {}, "f:a": {}, "f:b": {}}, "f:taints": {}}});
        let client_side = json!({"annotations": {LAST_APPLIED_ANNOTATION: last_applied}});
        let server_side = json!({"managedFields": [{"operation": "Apply", "manager": "flux", "fieldsV1": fields}]});
        for metadata in [client_side, server_side] {
            assert_eq!(merge_spec(metadata, ApplyMethod::Apply), json!({"labels": {"a": "3"}, "roleName": "r"}));
        }
        let never_applied = merge_spec(json!({}), ApplyMethod::Apply);
        assert_eq!(never_applied, json!({"labels": {"a": "3", "b": "2"}, "taints": [1], "roleName": "r"}));
    }

    #[test]
    fn only_an_apply_from_a_manifest_makes_an_object_prunable() {
        let build_entry = |operation, manager| json!({"managedFields": [{"operation": operation, "manager": manager}]});
        for (metadata, expected) in [
            (json!({"annotations": {LAST_APPLIED_ANNOTATION: "{}"}}), true),
            (build_entry("Apply", "kustomize-controller"), true),
            (build_entry("Apply", "capi-topology"), false),
            (build_entry("Update", "kubectl"), false),
        ] {
            assert_eq!(was_applied_from_manifest(&json!({"metadata": metadata})), expected, "{metadata}");
        }
    }

    #[test]
    fn replace_removes_all_omitted_fields() {
        assert_eq!(merge_spec(json!({}), ApplyMethod::Replace), json!({"labels": {"a": "3"}}));
    }
}
