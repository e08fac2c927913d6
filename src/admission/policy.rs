//! Admission for an installed CRD: CAPA's native fields claim nothing, and erased extension fields count as set.

use super::{
    mutate::{ClaimScope, mutate_object},
    recovery::{self, RequestIntegrity},
    validate::validate_object,
};
use crate::api::{
    diagnostic::Diagnostic,
    extension_fields,
    field_path::FieldPath,
    kind::Kind,
    meta::Meta,
    native_fields::{NativeFields, TEMPLATE_ID},
};
use serde_json::Value;

pub struct AdmissionPolicy {
    pub kind: Kind,
    pub claim_scope: ClaimScope,
    pub native_fields: NativeFields,
}

impl AdmissionPolicy {
    /// Returns `object` as it should be stored. `old` is `None` on CREATE.
    pub fn mutate_object(&self, object: &Value, old: Option<&Value>, integrity: RequestIntegrity) -> Value {
        let object = recovery::restore_in_request(self.kind, object, old, integrity);
        let old = old.map(|old| recovery::restore_recorded_fields(self.kind, old));
        mutate_object(self.kind, &object, old.as_ref(), self.select_claim_scope(&object))
    }

    /// Returns the errors and warnings of a request that has been mutated.
    pub fn validate_object(&self, object: &Value, old: Option<&Value>) -> Vec<Diagnostic> {
        let object = recovery::restore_recorded_fields(self.kind, object);
        let old = old.map(|old| recovery::restore_recorded_fields(self.kind, old));
        let mut diagnostics = validate_object(self.kind, &object, old.as_ref());
        if !Meta::from_json(&object).is_claimed() {
            let used_fields = extension_fields::list_used(self.kind, &object["spec"]);
            for path in
                self.native_fields.list_paths().difference(&self.native_fields.find_extension_paths(&used_fields))
            {
                let field = FieldPath::from("spec").child(path);
                diagnostics.retain(|diagnostic| diagnostic.field.as_ref() != Some(&field));
            }
        }
        diagnostics
    }

    fn select_claim_scope(&self, object: &Value) -> ClaimScope {
        let used_fields = extension_fields::list_used(self.kind, &object["spec"]);
        let uses_extension = !self.native_fields.find_extension_paths(&used_fields).is_empty();
        // A pool that is created with the finalizer is one of CAPA's that is being moved or restored.
        let requests_claim_by_id = used_fields.contains(&TEMPLATE_ID) && !Meta::from_json(object).has_finalizer();
        let claims_all = self.kind == Kind::Pool && self.claim_scope == ClaimScope::Everything;
        if uses_extension || requests_claim_by_id || claims_all { self.claim_scope } else { ClaimScope::Nothing }
    }
}
