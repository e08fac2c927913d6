//! Admission rules for an EKSConfig.

use super::{KindRules, mutate::pause_for_capa, validate::reject_extension_fields};
use crate::{
    api::{
        diagnostic::Diagnostic,
        kind::Kind,
        meta::{ClaimState, Meta},
        object::EksConfig,
    },
    util::json::is_blank,
    validation,
};
use serde_json::Value;

pub(super) struct EksConfigRules;

impl KindRules for EksConfigRules {
    fn mutate(&self, object: &mut Value, _old: Option<&Value>) {
        // CAPA keeps rendering an EKSConfig without `nodeType`.
        if !is_blank(&object["spec"]["nodeType"]) {
            pause_for_capa(object);
        }
    }

    fn check_metadata(&self, object: &Value, meta: &Meta) -> Vec<Diagnostic> {
        if meta.claim_state() != ClaimState::HandingBack {
            return Vec::new();
        }
        let message = "is not supported by CAPA: remove it before you hand the EKSConfig back";
        reject_extension_fields(Kind::EksConfig, object, message)
    }

    fn check_spec(&self, object: &Value) -> Vec<Diagnostic> {
        validation::check_eksconfig_for_admission(&EksConfig::from_json(Kind::EksConfig, object))
    }
}
