//! Checks RolloutSequences, and the pools that are in the same manifests.

use super::find_ekspool_kind;
use crate::{
    api::{
        diagnostic::{Diagnostic, Reason},
        kind::Kind,
        meta::{ClaimState, Meta},
        object::RolloutSequence,
    },
    cli::manifest::{Document, LocatedDiagnostic},
    model::{Tags, sequence::SequencePolicy},
};
use serde_json::Value;
use std::collections::HashMap;

fn parse_policy(object: &Value) -> SequencePolicy {
    SequencePolicy::parse(RolloutSequence::from_json(Kind::RolloutSequence, object).into())
}

/// The errors for which the operator would block the sequence's rollouts.
pub fn check_sequence(object: &Value) -> Vec<Diagnostic> {
    parse_policy(object).errors
}

/// One warning for each pool that none of the sequences in `documents` selects. A `namespaceSelector` counts as
/// matching unless the pool's Namespace is among them.
pub fn check_pool_selection(documents: &[Document]) -> Vec<LocatedDiagnostic> {
    let list_of_kind = |kind| documents.iter().filter(move |document| find_ekspool_kind(document) == Some(kind));
    let sequences: Vec<_> = list_of_kind(Kind::RolloutSequence).map(|document| parse_policy(&document.value)).collect();
    if sequences.is_empty() {
        return Vec::new();
    }
    let namespaces = documents.iter().filter(|document| document.kind().parse() == Ok(Kind::Namespace));
    let labels_by_namespace: HashMap<_, _> =
        namespaces.map(|document| (document.name(), read_labels(document))).collect();
    let check_pool = |document: &Document| {
        let meta = Meta::from_json(&document.value);
        let namespace_labels = document.namespace().and_then(|namespace| labels_by_namespace.get(namespace));
        let is_selected =
            sequences.iter().any(|sequence| sequence.find_stage(&meta.labels, namespace_labels).is_some());
        if is_selected || meta.claim_state() == ClaimState::Declined {
            return None;
        }
        let message = format!("no stage selects pool {}, so its rollouts are not ordered", document.name());
        Some(LocatedDiagnostic::new(
            document,
            Reason::PoolsNotSelected.with_message(message).with_field("metadata.labels"),
        ))
    };
    list_of_kind(Kind::Pool).filter_map(check_pool).collect()
}

/// With the label that the API server adds to every namespace.
fn read_labels(namespace: &Document) -> Tags {
    let mut labels = Meta::from_json(&namespace.value).labels;
    labels.insert("kubernetes.io/metadata.name".into(), namespace.name().into());
    labels
}
