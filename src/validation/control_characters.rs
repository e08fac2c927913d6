//! Rejects control characters in spec strings, which are sent to AWS and repeated in messages.

use super::impact::SpecField;
use crate::api::{diagnostic::Diagnostic, field_path::FieldPath, pool::PoolSpec};
use serde_json::{Value, json};

/// Fields that may contain line breaks, that have a stricter rule of their own, or that the operator writes.
const EXEMPT_FIELDS: [SpecField; 5] = [
    SpecField::AwsLaunchTemplateUserData,
    SpecField::Rollout,
    SpecField::Labels,
    SpecField::AdditionalTags,
    SpecField::ProviderIdList,
];
/// Auto Scaling allows tabs and line breaks in this field of a lifecycle hook.
const MULTILINE_HOOK_FIELD: &str = "notificationMetadata";

pub(super) fn check(spec: &PoolSpec, diagnostics: &mut Vec<Diagnostic>) {
    check_value(&json!(spec), &"spec".into(), diagnostics);
}

fn check_value(value: &Value, path: &FieldPath, diagnostics: &mut Vec<Diagnostic>) {
    match value {
        _ if EXEMPT_FIELDS.iter().any(|field| field.path() == path.as_str()) => {}
        Value::Object(fields) => {
            for (name, field) in fields.iter().filter(|(name, _)| *name != MULTILINE_HOOK_FIELD) {
                check_value(field, &path.child(name), diagnostics);
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                check_value(item, &path.index(index), diagnostics);
            }
        }
        Value::String(text) if text.contains(char::is_control) => {
            let has_error = diagnostics.iter().any(|other| other.is_error() && other.field.as_ref() == Some(path));
            if !has_error {
                diagnostics.push(Diagnostic::invalid_spec(path, format!("{text:?} contains a control character")));
            }
        }
        _ => {}
    }
}
