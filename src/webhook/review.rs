//! Converts between kube's admission types and the JSON objects and diagnostics that `admission` works with.

use crate::{
    api::{diagnostic::Diagnostic, kind::Kind},
    util::text::{escape_to_one_line, join_items},
};
use axum::http::StatusCode;
use kube::{
    api::DynamicObject,
    core::{
        Status,
        admission::{AdmissionRequest, AdmissionResponse},
        response::{StatusCause, StatusDetails, reason},
    },
};
use serde_json::{Value, json};

pub struct Request {
    pub kind: Option<Kind>,
    /// The API version that the client used. The objects have been converted from it.
    pub client_version: String,
    pub namespace: String,
    /// The user that the API server authenticated.
    pub username: String,
    /// Null for a DELETE.
    pub object: Value,
    /// `None` for a CREATE.
    pub old_object: Option<Value>,
}

impl From<&AdmissionRequest<DynamicObject>> for Request {
    fn from(request: &AdmissionRequest<DynamicObject>) -> Self {
        Self {
            kind: request.kind.kind.parse().ok(),
            client_version: request.request_kind.as_ref().unwrap_or(&request.kind).version.clone(),
            namespace: request.namespace.clone().unwrap_or_default(),
            username: request.user_info.username.clone().unwrap_or_default(),
            object: json!(request.object),
            old_object: request.old_object.as_ref().map(|old_object| json!(old_object)),
        }
    }
}

/// The default admits the request unchanged.
#[derive(Default)]
pub struct Decision {
    /// Errors reject the request, and the rest are returned as warnings.
    pub diagnostics: Vec<Diagnostic>,
    pub mutated_object: Option<Value>,
}

impl Decision {
    pub fn into_response(
        self,
        request: &AdmissionRequest<DynamicObject>,
        object: &Value,
    ) -> anyhow::Result<AdmissionResponse> {
        let (errors, warnings): (Vec<_>, Vec<_>) = self.diagnostics.into_iter().partition(Diagnostic::is_error);
        let mut response = AdmissionResponse::from(request);
        response.warnings = Some(warnings.iter().map(ToString::to_string).collect());
        if !errors.is_empty() {
            response.allowed = false;
            response.result = build_invalid_status(request, &errors);
        } else if let Some(mutated) = self.mutated_object.filter(|mutated| mutated != object) {
            response = response.with_patch(json_patch::diff(object, &mutated))?;
        }
        Ok(response)
    }
}

/// The status that the API server's own validation returns, which kubectl prints with one line per field.
fn build_invalid_status(request: &AdmissionRequest<DynamicObject>, errors: &[Diagnostic]) -> Status {
    let to_cause = |error: &Diagnostic| StatusCause {
        reason: "FieldValueInvalid".into(),
        field: error.field.as_ref().map(|field| escape_to_one_line(field.as_str())).unwrap_or_default(),
        message: escape_to_one_line(&error.message),
    };
    let details = StatusDetails {
        name: request.name.clone(),
        group: String::new(),
        kind: request.kind.kind.clone(),
        uid: String::new(),
        causes: errors.iter().map(to_cause).collect(),
        retry_after_seconds: 0,
    };
    Status::failure(&join_items(errors, "; "), reason::INVALID)
        .with_code(StatusCode::UNPROCESSABLE_ENTITY.as_u16())
        .with_details(details)
}
