//! The mutating webhook on CRDs. It adds the extension fields to the write that would otherwise remove them.

use crate::api::{crd, kind::Kind};
use serde_json::Value;

/// The CEL match condition of the webhook entry.
pub fn build_match_condition() -> String {
    format!("object.metadata.name in {:?}", crd::EXTENDED_KINDS.map(Kind::crd_name))
}

/// The CRD to store in place of `requested`, or `None` if ekspool does not serve its kind.
pub fn extend_crd(requested: &Value, stored: Option<&Value>) -> Option<Value> {
    let kind = crd::EXTENDED_KINDS.into_iter().find(|kind| requested["metadata"]["name"] == kind.crd_name())?;
    Some(crd::extend_on_admission(kind, requested, stored))
}
