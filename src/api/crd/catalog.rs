//! Selects the definition of each kind that ekspool installs.

use super::{definition::build_own_crd, sequence::build_sequence_crd};
use crate::api::kind::Kind;
use serde_json::Value;

/// The CRD of `kind` for a cluster without CAPA.
pub fn build_crd(kind: Kind) -> Value {
    if kind == Kind::RolloutSequence { build_sequence_crd() } else { build_own_crd(kind) }
}
