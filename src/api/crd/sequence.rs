//! The RolloutSequence CRD. No other project defines this kind, so it is never merged with another definition.

use super::{
    definition::{CURRENT_RELEASE, RELEASE_ANNOTATION, build_column, build_condition_column},
    schema::get_schema,
};
use crate::api::kind::Kind;
use semver::Version;
use serde_json::{Value, json};

const KIND: Kind = Kind::RolloutSequence;

/// It lacks clusterctl's label, so `clusterctl move` leaves sequences where they are.
pub fn build_sequence_crd() -> Value {
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": KIND.crd_name(), "annotations": {RELEASE_ANNOTATION: CURRENT_RELEASE}},
        "spec": {
            "group": KIND.group(),
            "scope": "Cluster",
            "names": {
                "kind": KIND.to_string(),
                "listKind": format!("{KIND}List"),
                "plural": KIND.resource().plural,
                "singular": KIND.to_string().to_lowercase(),
                "shortNames": ["rseq"],
            },
            "versions": [{
                "name": KIND.versions()[0],
                "served": true,
                "storage": true,
                "schema": {"openAPIV3Schema": get_schema(KIND)},
                "subresources": {"status": {}},
                "additionalPrinterColumns": [
                    build_column("Stage", "string", ".status.currentStage"),
                    build_column("Phase", "string", ".status.phase"),
                    build_condition_column("Up-to-date", "UpToDate"),
                    build_condition_column("Stalled", "Stalled"),
                    build_column("Age", "date", ".metadata.creationTimestamp"),
                ],
            }],
        },
    })
}

/// The CRD that `ekspool crds install` writes over `installed`. A later release's definition is kept.
pub fn build_upgraded_sequence_crd(installed: &Value) -> Value {
    let mut upgraded = installed.clone();
    let recorded = installed["metadata"]["annotations"][RELEASE_ANNOTATION].as_str().unwrap_or_default();
    if Version::parse(recorded).ok() <= Version::parse(CURRENT_RELEASE).ok() {
        upgraded["spec"]["versions"] = build_sequence_crd()["spec"]["versions"].take();
        upgraded["metadata"]["annotations"][RELEASE_ANNOTATION] = json!(CURRENT_RELEASE);
    }
    upgraded
}
