//! Minimal substitutes for Cluster API's and CAPA's CRDs.

use serde_json::{Map, Value, json};

use super::objects::{BOOTSTRAP, CAPA_VERSION, CAPI, CONTROL_PLANE, INFRASTRUCTURE, build_api_resource};

pub fn build_all() -> Vec<Value> {
    let notations: Value =
        serde_yaml::from_str(include_str!("minimal_schemas.yaml")).expect("minimal_schemas.yaml is valid YAML");
    let crd = |group, kind: &str, scope| build_crd(group, kind, scope, notations.get(kind).unwrap_or(&json!("any")));
    let namespaced = [
        (CAPI, "Cluster"),
        (CAPI, "Machine"),
        (CAPI, "MachinePool"),
        (CONTROL_PLANE, "AWSManagedControlPlane"),
        (INFRASTRUCTURE, "AWSManagedCluster"),
        (INFRASTRUCTURE, "AWSManagedMachinePool"),
        (BOOTSTRAP, "EKSConfig"),
        (BOOTSTRAP, "EKSConfigTemplate"),
        (BOOTSTRAP, "NodeadmConfig"),
    ];
    let identities = ["AWSClusterControllerIdentity", "AWSClusterRoleIdentity", "AWSClusterStaticIdentity"];
    (namespaced.into_iter().map(|(group, kind)| crd(group, kind, "Namespaced")))
        .chain(identities.map(|kind| crd(INFRASTRUCTURE, kind, "Cluster")))
        .collect()
}

fn build_crd(group: &str, kind: &str, scope: &str, notation: &Value) -> Value {
    let plural = build_api_resource(group, CAPA_VERSION, kind).plural;
    let mut subresources = json!({"status": {}});
    let mut short_names = Vec::new();
    match kind {
        "AWSManagedMachinePool" => short_names.push("awsmmp"),
        "EKSConfig" => short_names.push("eksc"),
        "EKSConfigTemplate" => subresources = json!({}),
        "MachinePool" => {
            short_names.push("mp");
            subresources["scale"] =
                json!({"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"});
        }
        _ => {}
    }
    let mut root = build_schema(notation);
    for (name, type_name) in [("apiVersion", "string"), ("kind", "string"), ("metadata", "object")] {
        root["properties"][name] = json!({"type": type_name});
    }
    // CAPA still lists v1beta1, but does not serve it.
    let versions = ["v1beta1", "v1beta2"].map(|version| {
        json!({
            "name": version,
            "served": version == "v1beta2" || group == CAPI,
            "storage": version == "v1beta2",
            "subresources": subresources,
            "schema": {"openAPIV3Schema": root},
        })
    });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural, "shortNames": short_names, "categories": ["cluster-api"]},
            "versions": versions,
        },
    })
}

/// Expands the notation that `minimal_schemas.yaml` describes.
fn build_schema(notation: &Value) -> Value {
    match notation {
        Value::Object(fields) => build_object_schema(fields),
        Value::Array(items) => json!({"type": "array", "items": build_schema(&items[0])}),
        Value::String(text) => match text.split_once(" = ") {
            Some((name, default)) => {
                let mut schema = build_named_schema(name);
                schema["default"] = serde_yaml::from_str(default).expect("a default is YAML");
                schema
            }
            None => build_named_schema(text),
        },
        other => panic!("{other} in minimal_schemas.yaml is not a schema notation"),
    }
}

fn build_object_schema(fields: &Map<String, Value>) -> Value {
    let properties: Map<_, _> =
        fields.iter().map(|(name, notation)| (name.trim_end_matches('*').to_owned(), build_schema(notation))).collect();
    let required: Vec<_> = fields.keys().filter_map(|name| name.strip_suffix('*')).collect();
    json!({"type": "object", "properties": properties, "required": required})
}

fn build_named_schema(name: &str) -> Value {
    match name {
        "string" | "boolean" => json!({"type": name}),
        "int32" | "int64" => json!({"type": "integer", "format": name}),
        "map" => json!({"type": "object", "additionalProperties": {"type": "string"}}),
        "any" => json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}),
        choices => json!({"type": "string", "enum": choices.split('|').map(str::trim).collect::<Vec<_>>()}),
    }
}
