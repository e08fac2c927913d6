//! Validates a manifest against an OpenAPI schema. Each invalid value is reported and then coerced, removed or replaced
//! by a placeholder, so that one error does not hide another.
//!
//! Messages never quote a string from the manifest, because it could be user data.

use crate::{
    api::{
        diagnostic::Diagnostic,
        field_path::FieldPath,
        object::{VERSION_ALIAS_MESSAGE, VERSION_NUMBER, may_contain_user_data},
    },
    cli::manifest::Document,
    util::text::join_items,
};
use serde_json::{Value, json};
use std::sync::LazyLock;

const PRESERVE_UNKNOWN_FIELDS: &str = "x-kubernetes-preserve-unknown-fields";
/// The Jaro-Winkler similarity above which a known field is suggested for an unknown one.
const MIN_SUGGESTION_SIMILARITY: f64 = 0.8;

/// A CRD's schema does not describe `metadata`, which the API server validates itself.
pub static METADATA_SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    let string = json!({"type": "string"});
    let string_map = json!({"type": "object", "additionalProperties": string});
    build_open_object_schema(
        json!({"name": string, "namespace": string, "labels": string_map, "annotations": string_map}),
    )
});

/// The schema of an object that has `properties` and may have other fields.
pub fn build_open_object_schema(properties: Value) -> Value {
    json!({"type": "object", "properties": properties, PRESERVE_UNKNOWN_FIELDS: true})
}

/// The message for a string field that YAML parsed as a number or a boolean. `None` if it is of another type.
pub fn format_missing_quotes(document: &Document, field: &str) -> Option<String> {
    let source_text = document.find_scalar_text(field)?;
    let example = if may_contain_user_data(field) { String::new() } else { format!(", as in \"{source_text}\"") };
    Some(format!("must be a string, but YAML parses this value as a number or a boolean: quote it{example}"))
}

pub struct SchemaValidator<'a> {
    document: &'a Document,
    pub errors: Vec<Diagnostic>,
}

impl<'a> SchemaValidator<'a> {
    pub fn new(document: &'a Document) -> Self {
        Self { document, errors: Vec::new() }
    }

    pub fn add_error(&mut self, path: impl Into<FieldPath>, message: impl Into<String>) {
        self.errors.push(Diagnostic::invalid_spec(path, message));
    }

    pub fn check_top_level_field(&mut self, object: &mut Value, name: &str, schema: &Value) {
        self.check_field(object, name, schema, &name.into());
    }

    /// Removes the field from `parent` if its value cannot be coerced to the schema.
    fn check_field(&mut self, parent: &mut Value, name: &str, schema: &Value, path: &FieldPath) {
        if let Some(fields) = parent.as_object_mut()
            && let Some(value) = fields.get_mut(name)
            && !self.check_value(value, schema, path)
        {
            fields.remove(name);
        }
    }

    /// Returns false if the value cannot be coerced to the schema's type.
    fn check_value(&mut self, value: &mut Value, schema: &Value, path: &FieldPath) -> bool {
        if let Some(allowed) = schema["enum"].as_array()
            && !allowed.contains(value)
        {
            self.add_error(path, format_unknown_value(value, allowed));
            return false;
        }
        if !self.check_type(value, schema, path) {
            return false;
        }
        self.check_bounds(value, schema, path);
        match value {
            Value::Object(_) => self.check_properties(value, schema, path),
            Value::Array(items) => self.check_items(items, &schema["items"], path),
            _ => {}
        }
        true
    }

    /// Coerces a value whose only mistake is missing or extra quotes.
    fn check_type(&mut self, value: &mut Value, schema: &Value, path: &FieldPath) -> bool {
        let (expected, has_expected_type): (_, fn(&Value) -> bool) = match schema["type"].as_str() {
            Some("string") => ("a string", Value::is_string),
            Some("integer") if schema["format"] == "int32" => ("a 32-bit integer", is_int32),
            Some("integer") => ("an integer", Value::is_i64),
            Some("boolean") => ("true or false", Value::is_boolean),
            Some("array") => ("a list", Value::is_array),
            Some("object") => ("a mapping", Value::is_object),
            _ => return true,
        };
        if has_expected_type(value) {
            return true;
        }
        if schema["type"] == "string"
            && let Some(message) = format_missing_quotes(self.document, path.as_str())
        {
            self.add_error(path, message);
            *value = self.document.find_scalar_text(path.as_str()).into();
            return true;
        }
        if let Some(Ok(unquoted)) = value.as_str().map(str::parse::<Value>)
            && has_expected_type(&unquoted)
            && !unquoted.is_object()
        {
            self.add_error(path, format!("must be {expected}: remove the quotes"));
            *value = unquoted;
            return true;
        }
        if path.as_str() == VERSION_NUMBER {
            self.add_error(path, VERSION_ALIAS_MESSAGE);
        } else {
            self.add_error(path, format!("must be {expected}"));
        }
        false
    }

    fn check_bounds(&mut self, value: &Value, schema: &Value, path: &FieldPath) {
        let (actual, min_key, max_key, verb, unit) = match value {
            Value::Number(number) => (number.as_f64().unwrap_or_default(), "minimum", "maximum", "be", ""),
            Value::String(text) => (text.chars().count() as f64, "minLength", "maxLength", "have", " characters"),
            Value::Array(items) => (items.len() as f64, "minItems", "maxItems", "have", " items"),
            _ => return,
        };
        if let Some(min) = schema[min_key].as_f64()
            && actual < min
        {
            self.add_error(path, format!("must {verb} at least {min}{unit}, not {actual}"));
        }
        if let Some(max) = schema[max_key].as_f64()
            && actual > max
        {
            self.add_error(path, format!("must {verb} at most {max}{unit}, not {actual}"));
        }
    }

    fn check_properties(&mut self, object: &mut Value, schema: &Value, path: &FieldPath) {
        for name in list_required_fields(schema) {
            if object[name].is_null() {
                self.add_error(path.child(name), "is required");
            }
        }
        for name in list_keys(object) {
            if let Some(property_schema) = schema["properties"].get(&name) {
                self.check_field(object, &name, property_schema, &path.child(&name));
            } else if let Some(entry_schema) = schema.get("additionalProperties") {
                self.check_field(object, &name, entry_schema, &path.key(&name));
            } else if schema[PRESERVE_UNKNOWN_FIELDS] != true {
                self.add_error(path.child(&name), format_unknown_field(&name, schema));
            }
        }
        // This includes the required fields that the previous loop removed.
        for name in list_required_fields(schema) {
            if object[name].is_null() {
                object[name] = build_placeholder(&schema["properties"][name]);
            }
        }
    }

    /// An invalid item is replaced, not removed, so that the other items keep their indices.
    fn check_items(&mut self, items: &mut [Value], schema: &Value, path: &FieldPath) {
        for (index, item) in items.iter_mut().enumerate() {
            if !self.check_value(item, schema, &path.index(index)) {
                *item = build_placeholder(schema);
            }
        }
    }
}

pub fn list_keys(object: &Value) -> Vec<String> {
    object.as_object().map(|fields| fields.keys().cloned().collect()).unwrap_or_default()
}

fn is_int32(value: &Value) -> bool {
    value.as_i64().is_some_and(|number| i32::try_from(number).is_ok())
}

fn list_required_fields(schema: &Value) -> impl Iterator<Item = &str> {
    schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str)
}

/// An arbitrary value of the schema's type.
fn build_placeholder(schema: &Value) -> Value {
    if let Some(first_allowed) = schema["enum"].get(0) {
        return first_allowed.clone();
    }
    match schema["type"].as_str() {
        Some("integer") => json!(0),
        Some("boolean") => json!(false),
        Some("array") => json!([]),
        Some("object") => {
            list_required_fields(schema).map(|name| (name, build_placeholder(&schema["properties"][name]))).collect()
        }
        _ => json!(""),
    }
}

fn format_unknown_field(name: &str, parent_schema: &Value) -> String {
    let compute_similarity = |known: &str| strsim::jaro_winkler(&known.to_lowercase(), &name.to_lowercase());
    let suggestion = list_keys(&parent_schema["properties"])
        .into_iter()
        .filter(|known| compute_similarity(known) > MIN_SUGGESTION_SIMILARITY)
        .max_by(|left, right| compute_similarity(left).total_cmp(&compute_similarity(right)));
    match suggestion {
        Some(known) => format!("is not a known field: did you mean {known}?"),
        None => "is not a known field: remove it".to_owned(),
    }
}

fn format_unknown_value(value: &Value, allowed: &[Value]) -> String {
    let normalize = |text: &str| text.to_lowercase().replace(['-', '_'], "");
    let normalized_value = value.as_str().map(normalize);
    let allowed: Vec<_> = allowed.iter().filter_map(Value::as_str).collect();
    match allowed.iter().find(|candidate| Some(normalize(candidate)) == normalized_value) {
        Some(suggestion) => format!("is not a known value: did you mean {suggestion}?"),
        None => format!("must be one of {}", join_items(allowed, ", ")),
    }
}
