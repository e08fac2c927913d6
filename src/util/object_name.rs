//! Kubernetes' syntax for object and namespace names.

pub const NAMESPACE_SYNTAX: &str = "must be at most 63 lowercase letters, digits and hyphens";
pub const OBJECT_NAME_SYNTAX: &str = "must be at most 253 lowercase letters, digits, hyphens and dots";

pub fn parse_namespace(name: &str) -> Result<String, String> {
    if is_valid_namespace(name) { Ok(name.to_owned()) } else { Err(NAMESPACE_SYNTAX.into()) }
}

/// An RFC 1123 label.
pub fn is_valid_namespace(name: &str) -> bool {
    name.len() <= 63 && has_label_syntax(name)
}

/// An RFC 1123 subdomain.
pub fn is_valid_object_name(name: &str) -> bool {
    name.len() <= 253 && name.split('.').all(has_label_syntax)
}

fn has_label_syntax(label: &str) -> bool {
    let has_valid_characters = label.chars().all(|character| matches!(character, 'a'..='z' | '0'..='9' | '-'));
    has_valid_characters && !label.is_empty() && !label.starts_with('-') && !label.ends_with('-')
}
