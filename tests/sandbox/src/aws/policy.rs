//! IAM policy documents, evaluated by action only.

use serde_json::Value;

use super::{
    fields::{Fields, as_slice},
    filters::matches_wildcard,
};

/// An `Allow` applies regardless of its resources and conditions. A `Deny` applies only if it has neither.
pub fn allows_action(policy: &Value, permission: &str) -> bool {
    let statements = || as_slice(&policy["Statement"]).iter().filter(|statement| matches_action(statement, permission));
    let denies = |statement: &Value| {
        statement["Effect"] == "Deny" && !statement.has_field("Condition") && as_slice(&statement["Resource"]) == ["*"]
    };
    statements().any(|statement| statement["Effect"] == "Allow") && !statements().any(denies)
}

/// Whether a role's trust policy has an `sts:ExternalId` condition that `external_id` does not meet.
pub fn requires_other_external_id(trust: &Value, external_id: Option<&str>) -> bool {
    let statements = as_slice(&trust["Statement"]).iter();
    let mut relevant = statements.filter(|statement| matches_action(statement, "sts:AssumeRole")).peekable();
    relevant.peek().is_some()
        && relevant.all(|statement| {
            let allowed_ids = as_slice(&statement["Condition"]["StringEquals"]["sts:ExternalId"]);
            !allowed_ids.is_empty() && allowed_ids.iter().all(|id| id.as_str() != external_id)
        })
}

fn matches_action(statement: &Value, permission: &str) -> bool {
    let permission = permission.to_lowercase();
    let is_listed = |field: &str| {
        let mut patterns = as_slice(&statement[field]).iter().filter_map(Value::as_str);
        patterns.any(|pattern| matches_wildcard(&pattern.to_lowercase(), &permission))
    };
    if statement.has_field("NotAction") { !is_listed("NotAction") } else { is_listed("Action") }
}
