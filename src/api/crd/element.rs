//! The parts of a CRD version that ekspool can add or remove one at a time.

use crate::util::json::compute_digest;
use serde_json::{Value, json};

pub(super) const RULES_KEYWORD: &str = "x-kubernetes-validations";
const SCHEMA_POINTER: &str = "/schema/openAPIV3Schema";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ElementKind<'a> {
    Field { name: &'a str },
    EnumValue,
    Rule,
    PrinterColumn,
    ScaleSubresource,
}

#[derive(Clone, Debug)]
pub(super) struct Element<'a> {
    pub kind: ElementKind<'a>,
    /// JSON pointer, from the version entry, of the object that has the element's list or map.
    parent_pointer: String,
    /// Dotted path of the field that the element declares or constrains. Empty for a column or subresource.
    field_path: String,
    /// For a field, this includes the nested fields, enum values and rules.
    value: &'a Value,
}

/// Every element of a `spec.versions` entry. A field comes directly before the elements inside it.
pub(super) fn list_elements(version: &Value) -> Vec<Element<'_>> {
    let mut elements = Vec::new();
    collect_schema_elements(&version["schema"]["openAPIV3Schema"], SCHEMA_POINTER, "", &mut elements);
    let columns = list_items(&version["additionalPrinterColumns"]).map(|column| (ElementKind::PrinterColumn, column));
    let scale = version["subresources"].get("scale").map(|scale| (ElementKind::ScaleSubresource, scale));
    for (kind, value) in columns.chain(scale) {
        elements.push(Element { kind, parent_pointer: String::new(), field_path: String::new(), value });
    }
    elements
}

fn collect_schema_elements<'a>(node: &'a Value, pointer: &str, path: &str, elements: &mut Vec<Element<'a>>) {
    let enum_values = list_items(&node["enum"]).map(|value| (ElementKind::EnumValue, value));
    let rules = list_items(&node[RULES_KEYWORD]).map(|rule| (ElementKind::Rule, rule));
    for (kind, value) in enum_values.chain(rules) {
        elements.push(Element { kind, parent_pointer: pointer.to_owned(), field_path: path.to_owned(), value });
    }
    if let Some(items) = node.get("items") {
        collect_schema_elements(items, &format!("{pointer}/items"), &format!("{path}[]"), elements);
    }
    for (name, value) in node["properties"].as_object().into_iter().flatten() {
        let field_path = format!("{path}.{name}");
        let kind = ElementKind::Field { name };
        elements.push(Element { kind, parent_pointer: pointer.to_owned(), field_path: field_path.clone(), value });
        collect_schema_elements(value, &format!("{pointer}/properties/{name}"), &field_path, elements);
    }
}

fn list_items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl Element<'_> {
    /// The line that records the element in a CRD's annotation. Every release reads these, so they must not change.
    ///
    /// The digest of the description distinguishes ekspool's field from a later CAPA field of the same name.
    pub fn to_record(&self) -> String {
        let (path, value) = (&self.field_path, self.value);
        match self.kind {
            ElementKind::Field { .. } => format!("field {path} {}", compute_digest(&value["description"])),
            ElementKind::EnumValue => format!("enum {path} {value}"),
            ElementKind::Rule => format!("rule {path} {}", compute_digest(&value["rule"])),
            ElementKind::PrinterColumn => format!("column {} {}", value["name"], compute_digest(value)),
            ElementKind::ScaleSubresource => format!("subresource scale {}", compute_digest(value)),
        }
    }

    pub fn is_field(&self) -> bool {
        matches!(self.kind, ElementKind::Field { .. })
    }

    pub fn is_rule_with_expression(&self, expression: &str) -> bool {
        self.kind == ElementKind::Rule && self.value["rule"] == expression
    }

    pub fn is_described_field(&self) -> bool {
        self.is_field() && self.value["description"].is_string()
    }

    /// Whether removing the element would prune or invalidate stored objects.
    pub fn declares_data(&self) -> bool {
        self.is_field() || self.kind == ElementKind::EnumValue
    }

    pub fn is_inside(&self, ancestor: &Self) -> bool {
        let ElementKind::Field { name } = ancestor.kind else { return false };
        let suffix = self.parent_pointer.strip_prefix(&format!("{}/properties/{name}", ancestor.parent_pointer));
        suffix.is_some_and(|suffix| suffix.is_empty() || suffix.starts_with('/'))
    }

    /// Returns whether `version` changed. An element with the same identity is left as it is.
    pub fn insert_into(&self, version: &mut Value) -> bool {
        let Some(Value::Object(parent)) = version.pointer_mut(&self.parent_pointer) else { return false };
        // A node without `enum` or `properties` accepts any value, and adding the keyword would restrict it.
        if matches!(self.kind, ElementKind::Rule | ElementKind::PrinterColumn) {
            parent.entry(self.get_container_key()).or_insert_with(|| json!([]));
        }
        match (parent.get_mut(self.get_container_key()), self.get_map_key()) {
            (Some(Value::Object(map)), Some(key)) if !map.contains_key(key) => {
                map.insert(key.to_owned(), self.value.clone());
                true
            }
            (Some(Value::Array(list)), None) if !list.iter().any(|item| self.has_identity_of(item)) => {
                list.push(self.value.clone());
                true
            }
            _ => false,
        }
    }

    pub fn remove_from(&self, version: &mut Value) {
        let Some(Value::Object(parent)) = version.pointer_mut(&self.parent_pointer) else { return };
        match (parent.get_mut(self.get_container_key()), self.get_map_key()) {
            (Some(Value::Object(map)), Some(key)) => drop(map.remove(key)),
            (Some(Value::Array(list)), None) => {
                list.retain(|item| !self.has_identity_of(item));
                // The API server omits an empty list, so keeping it would look like a difference.
                if list.is_empty() {
                    parent.remove(self.get_container_key());
                }
            }
            _ => {}
        }
    }

    fn get_container_key(&self) -> &'static str {
        match self.kind {
            ElementKind::Field { .. } => "properties",
            ElementKind::EnumValue => "enum",
            ElementKind::Rule => RULES_KEYWORD,
            ElementKind::PrinterColumn => "additionalPrinterColumns",
            ElementKind::ScaleSubresource => "subresources",
        }
    }

    /// `None` for an element that is a list item.
    fn get_map_key(&self) -> Option<&str> {
        match self.kind {
            ElementKind::Field { name } => Some(name),
            ElementKind::ScaleSubresource => Some("scale"),
            ElementKind::EnumValue | ElementKind::Rule | ElementKind::PrinterColumn => None,
        }
    }

    fn has_identity_of(&self, list_item: &Value) -> bool {
        match self.kind {
            ElementKind::Rule => list_item["rule"] == self.value["rule"],
            ElementKind::PrinterColumn => list_item["name"] == self.value["name"],
            _ => list_item == self.value,
        }
    }
}
