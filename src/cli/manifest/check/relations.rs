//! The checks that concern more than one manifest.

use super::{check_parent_schema, find_ekspool_kind, find_parent_kind};
use crate::{
    api::{diagnostic::Diagnostic, kind::Kind, parents::MachineOwner},
    cli::manifest::{Document, LocatedDiagnostic},
};
use std::collections::HashMap;

/// Without a cluster the default namespace is unknown, so an unset namespace equals only another unset one.
type DocumentIndex<'a> = HashMap<(Kind, Option<&'a str>, &'a str), &'a Document>;

/// Reports objects that are defined twice, and MachinePools that do not fit their pools.
pub fn check_relations(documents: &[Document]) -> Vec<LocatedDiagnostic> {
    let mut index = DocumentIndex::new();
    let mut diagnostics = Vec::new();
    for document in documents.iter().filter(|document| !document.name().is_empty()) {
        let Some(kind) = find_ekspool_kind(document).or_else(|| find_parent_kind(document)) else { continue };
        let first = *index.entry((kind, document.namespace(), document.name())).or_insert(document);
        if !std::ptr::eq(first, document) {
            let (name, first_location) = (document.name(), first.locate_field("metadata.name"));
            let message = format!("{kind} {name} is already defined at {first_location}: remove one definition");
            diagnostics.push(LocatedDiagnostic::new(document, Diagnostic::invalid_spec("metadata.name", message)));
        }
    }
    for document in documents.iter().filter(|document| is_machine_pool_of_pool(document)) {
        let errors =
            check_parent_schema(Kind::MachinePool, document).into_iter().chain(check_replicas(document, &index));
        diagnostics.extend(errors.map(|error| LocatedDiagnostic::new(document, error)));
    }
    diagnostics
}

/// Whether the document is a MachinePool that references an AWSManagedMachinePool.
pub fn is_machine_pool_of_pool(document: &Document) -> bool {
    find_parent_kind(document) == Some(Kind::MachinePool)
        && MachineOwner::from_json(&document.value).pool_name.is_some()
}

/// An autoscaler's size is clamped to the limits, so only a fixed size is checked.
fn check_replicas(machine_pool: &Document, index: &DocumentIndex) -> Option<Diagnostic> {
    let owner = MachineOwner::from_json(&machine_pool.value);
    if owner.is_autoscaled {
        return None;
    }
    let (replicas, pool_name) = (i64::from(owner.replicas?), owner.pool_name?);
    let pool = index.get(&(Kind::Pool, machine_pool.namespace(), pool_name.as_str()))?;
    let get_limit = |field: &str| pool.value["spec"]["scaling"][field].as_i64();
    let (relation, field, limit) = match (get_limit("minSize"), get_limit("maxSize")) {
        (_, Some(max)) if replicas > max => ("above", "spec.scaling.maxSize", max),
        (Some(min), _) if replicas < min => ("below", "spec.scaling.minSize", min),
        _ => return None,
    };
    let location = pool.locate_field(field);
    let message =
        format!("{replicas} is {relation} {field} of pool {pool_name}, {limit} ({location}): change one of the two");
    Some(Diagnostic::invalid_spec("spec.replicas", message))
}
