//! The structural OpenAPI schema of each kind, generated from its Rust types.

use super::{EXTENDED_KINDS, OWN_DEFINITION_MARKER};
use crate::api::{
    eksconfig_spec::EksConfigSpec,
    kind::Kind,
    pool::PoolSpec,
    sequence::{SequenceSpec, SequenceStatus},
    status::{EksConfigStatus, PoolStatus},
};
use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::{Map, Value, json};
use std::sync::LazyLock;

static SEQUENCE_SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    json!({
        "type": "object",
        "description": "Orders the rollouts of AWSManagedMachinePools in stages.",
        "required": ["spec"],
        "properties": {
            "apiVersion": {"type": "string", "description": "The API group and version."},
            "kind": {"type": "string", "description": "The kind of object."},
            "metadata": {"type": "object"},
            "spec": generate_schema::<SequenceSpec>(),
            "status": generate_schema::<SequenceStatus>(),
        },
    })
});

/// The OpenAPI schema of a whole object, without CEL rules.
pub fn get_schema(kind: Kind) -> &'static Value {
    if kind == Kind::RolloutSequence {
        return &SEQUENCE_SCHEMA;
    }
    static SCHEMAS: LazyLock<[Value; EXTENDED_KINDS.len()]> =
        LazyLock::new(|| EXTENDED_KINDS.map(generate_root_schema));
    &SCHEMAS[EXTENDED_KINDS.iter().position(|candidate| *candidate == kind).unwrap_or_default()]
}

fn generate_root_schema(kind: Kind) -> Value {
    let (summary, mut properties) = match kind {
        Kind::Pool => (
            "An EKS managed node group.",
            json!({"spec": generate_schema::<PoolSpec>(), "status": generate_schema::<PoolStatus>()}),
        ),
        Kind::EksConfig => (
            "Bootstrap data for EKS nodes.",
            json!({"spec": generate_schema::<EksConfigSpec>(), "status": generate_schema::<EksConfigStatus>()}),
        ),
        Kind::PoolTemplate => {
            let template = wrap_in_object("The pool to copy.", "spec", generate_schema::<PoolSpec>());
            ("A template for pools.", json!({"spec": wrap_in_object("The template.", "template", template)}))
        }
        _ => {
            let template = wrap_in_object("The EKSConfig to copy.", "spec", generate_schema::<EksConfigSpec>());
            ("A template for EKSConfigs.", json!({"spec": wrap_in_object("The template.", "template", template)}))
        }
    };
    properties["apiVersion"] = json!({"type": "string", "description": "The API group and version."});
    properties["kind"] = json!({"type": "string", "description": "The kind of object."});
    properties["metadata"] = json!({"type": "object"});
    json!({"type": "object", "description": format!("{summary} {OWN_DEFINITION_MARKER}"), "properties": properties})
}

fn wrap_in_object(description: &str, field_name: &str, field_schema: Value) -> Value {
    json!({"type": "object", "description": description, "properties": {field_name: field_schema}})
}

fn generate_schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    make_structural(&mut schema);
    schema
}

/// Also removes nullability and defaults: a default on an extension field would claim every CAPA pool.
fn make_structural(schema: &mut Value) {
    let Value::Object(node) = schema else { return };
    flatten_alternatives(node, "anyOf");
    flatten_alternatives(node, "oneOf");
    if let Some(constant) = node.remove("const") {
        node.insert("enum".into(), json!([constant]));
    }
    node.retain(|keyword, _| !matches!(keyword.as_str(), "$schema" | "title" | "default"));
    for (keyword, value) in node.iter_mut() {
        match (keyword.as_str(), &mut *value) {
            ("type", Value::Array(types)) => {
                *value = types.iter().find(|type_name| *type_name != "null").cloned().unwrap_or_default()
            }
            ("enum", Value::Array(values)) => values.retain(|value| !value.is_null()),
            ("description", Value::String(text)) => *text = text.replace('\n', " "),
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(make_structural),
            ("items" | "additionalProperties", inner) => make_structural(inner),
            _ => {}
        }
    }
}

/// schemars emits a list of alternatives for an optional enum, and for an enum whose variants have doc comments.
fn flatten_alternatives(node: &mut Map<String, Value>, list_keyword: &str) {
    let Some(Value::Array(mut alternatives)) = node.remove(list_keyword) else { return };
    alternatives.retain(|alternative| alternative["type"] != "null");
    alternatives.iter_mut().for_each(make_structural);
    let enum_values: Vec<_> =
        alternatives.iter().filter_map(|alternative| alternative["enum"].as_array()).flatten().collect();
    for (keyword, value) in alternatives.first().and_then(Value::as_object).into_iter().flatten() {
        node.entry(keyword).or_insert_with(|| if keyword == "enum" { json!(enum_values) } else { value.clone() });
    }
}
