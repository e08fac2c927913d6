//! Validates manifests offline, against the CRD's schema and the admission rules.

mod parents;
mod relations;
mod schema;
mod sequences;

use super::{Document, LocatedDiagnostic};
use crate::{
    admission::validate as admission,
    api::{crd, diagnostic::Diagnostic, field_path::FieldPath, kind::Kind, names, object::Meta},
    cli::object_name::{NAMESPACE_SYNTAX, OBJECT_NAME_SYNTAX, is_valid_namespace, is_valid_object_name},
};
pub use parents::{PARENT_KINDS, check_parent_schema, find_parent_kind};
pub use relations::{check_relations, is_machine_pool_of_pool};
use schema::SchemaValidator;
pub use schema::format_missing_quotes;
pub use sequences::{check_pool_selection, check_sequence};
use serde_json::{Value, json};
use std::collections::BTreeSet;

/// The kind, if ekspool defines it. Case is ignored, so that a miscapitalized kind is reported and not skipped.
pub fn find_ekspool_kind(document: &Document) -> Option<Kind> {
    crd::ALL_KINDS.into_iter().find(|kind| kind.to_string().eq_ignore_ascii_case(document.kind()))
}

/// All errors and warnings of the document, ordered by line.
pub fn check_document(kind: Kind, document: &Document) -> Vec<LocatedDiagnostic> {
    let (object, schema_errors) = check_schema(kind, document);
    let mut rule_diagnostics = check_admission_rules(kind, &object);
    // A field with a schema error was replaced by a placeholder, so diagnostics about that field would be misleading.
    let invalid_fields: BTreeSet<_> =
        schema_errors.iter().filter_map(|error| Some(error.field.as_ref()?.as_str())).collect();
    let is_within_invalid_field = |field: &FieldPath| field.list_ancestors().any(|path| invalid_fields.contains(path));
    rule_diagnostics.retain(|diagnostic| !diagnostic.field.as_ref().is_some_and(is_within_invalid_field));
    let diagnostics = schema_errors.into_iter().chain(rule_diagnostics);
    let mut located: Vec<_> = diagnostics.map(|diagnostic| LocatedDiagnostic::new(document, diagnostic)).collect();
    located.sort_by_key(|entry| (entry.location.line, !entry.diagnostic.is_error()));
    located
}

/// Returns a copy of the object that conforms to the schema, so that the admission rules can deserialize it, and the
/// errors that the API server would report for the original.
pub fn check_schema(kind: Kind, document: &Document) -> (Value, Vec<Diagnostic>) {
    let mut object = document.value.clone();
    let mut validator = SchemaValidator::new(document);
    let served_version = kind.resource().api_version;
    if document.api_version() != served_version {
        let message = format!("{} is not served for {kind}: use {served_version}", document.api_version());
        validator.add_error("apiVersion", message);
    }
    if document.kind() != kind.to_string() {
        validator.add_error("kind", format!("{} has the wrong capitalization: use {kind}", document.kind()));
    }
    let properties = &crd::get_schema(kind)["properties"];
    for name in schema::list_keys(&object) {
        if properties[&name].is_null() {
            validator.add_error(name, "is not a known top-level field: settings belong under spec");
        }
    }
    validator.check_top_level_field(&mut object, "metadata", &schema::METADATA_SCHEMA);
    validator.check_top_level_field(&mut object, "spec", &properties["spec"]);
    check_names(&object["metadata"], &mut validator);
    (object, validator.errors)
}

fn check_names(metadata: &Value, validator: &mut SchemaValidator) {
    match metadata["name"].as_str() {
        None if metadata["generateName"].is_null() => validator.add_error("metadata.name", "is required"),
        Some(name) if !is_valid_object_name(name) => {
            validator.add_error("metadata.name", format!("{name:?} {OBJECT_NAME_SYNTAX}"));
        }
        _ => {}
    }
    if let Some(namespace) = metadata["namespace"].as_str()
        && !namespace.is_empty()
        && !is_valid_namespace(namespace)
    {
        validator.add_error("metadata.namespace", format!("{namespace:?} {NAMESPACE_SYNTAX}"));
    }
}

fn check_admission_rules(kind: Kind, object: &Value) -> Vec<Diagnostic> {
    if kind == Kind::RolloutSequence {
        return check_sequence(object);
    }
    if kind == Kind::EksConfigTemplate {
        let config = json!({"spec": object["spec"]["template"]["spec"]});
        let diagnostics = admission::check_object(Kind::EksConfig, &config);
        return diagnostics.into_iter().map(|diagnostic| diagnostic.with_field_prefix("spec.template")).collect();
    }
    let mut diagnostics = admission::check_object(kind, object);
    // If the managed label is absent, admission adds it at creation, so there is no claim to check yet.
    let metadata = Meta::from_json(object);
    if metadata.label(names::MANAGED_LABEL).is_some() {
        diagnostics.extend(admission::check_claim(kind, object, &metadata));
    }
    diagnostics
}
