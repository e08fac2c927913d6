//! Type-checks the fields that the planner reads from a pool's MachinePool, Cluster, control plane and Secrets. Without
//! this check, a field of the wrong type would be treated as unset.

use super::schema::{METADATA_SCHEMA, SchemaValidator, build_open_object_schema};
use crate::{
    api::{diagnostic::Diagnostic, kind::Kind},
    cli::manifest::Document,
};
use serde_json::{Value, json};

/// The kinds that affect a node group but are not defined by ekspool.
pub const PARENT_KINDS: [Kind; 4] = [Kind::MachinePool, Kind::Secret, Kind::Cluster, Kind::ControlPlane];

pub fn find_parent_kind(document: &Document) -> Option<Kind> {
    let group = document.api_version().rsplit_once('/').map_or("", |(group, _)| group);
    PARENT_KINDS.into_iter().find(|kind| document.kind().parse() == Ok(*kind) && kind.group() == group)
}

pub fn check_parent_schema(kind: Kind, document: &Document) -> Vec<Diagnostic> {
    let mut object = document.value.clone();
    let mut validator = SchemaValidator::new(document);
    validator.check_top_level_field(&mut object, "metadata", &METADATA_SCHEMA);
    for (name, schema) in build_top_level_schemas(kind) {
        validator.check_top_level_field(&mut object, name, &schema);
    }
    validator.errors
}

fn build_top_level_schemas(kind: Kind) -> Vec<(&'static str, Value)> {
    let string = json!({"type": "string"});
    let string_map = json!({"type": "object", "additionalProperties": string});
    let spec_properties = match kind {
        Kind::MachinePool => {
            let bootstrap = build_open_object_schema(json!({"dataSecretName": string}));
            let machine_spec = build_open_object_schema(json!({"version": string, "bootstrap": bootstrap}));
            json!({
                "replicas": {"type": "integer", "format": "int32"},
                "failureDomains": {"type": "array", "items": string},
                "template": build_open_object_schema(json!({"spec": machine_spec})),
            })
        }
        Kind::Cluster => json!({"paused": {"type": "boolean"}}),
        Kind::ControlPlane => json!({"additionalTags": string_map, "eksClusterName": string, "imageLookupOrg": string}),
        Kind::Secret => return vec![("data", string_map.clone()), ("stringData", string_map)],
        _ => return Vec::new(),
    };
    vec![("spec", build_open_object_schema(spec_properties))]
}
