//! The path of a field in a Kubernetes object, such as `spec.taints[1].key` or `spec.labels[team]`.

use serde::Serialize;
use std::fmt;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(transparent)]
pub struct FieldPath(String);

impl FieldPath {
    /// The path of the field `name` under this one. `name` may itself be a relative path.
    pub fn child(&self, name: impl fmt::Display) -> Self {
        Self(if self.0.is_empty() { name.to_string() } else { format!("{self}.{name}") })
    }

    /// The path of a list item.
    pub fn index(&self, index: usize) -> Self {
        Self(format!("{self}[{index}]"))
    }

    /// The path of a map entry.
    pub fn key(&self, key: &str) -> Self {
        Self(format!("{self}[{}]", key.escape_debug()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Every path that this one is within, including itself.
    pub fn list_ancestors(&self) -> impl Iterator<Item = &str> {
        self.0.match_indices(['.', '[']).map(|(index, _)| &self.0[..index]).chain([self.as_str()])
    }

    /// Whether this path is `ancestor` or a descendant of it.
    pub fn is_within(&self, ancestor: &str) -> bool {
        self.0.strip_prefix(ancestor).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
    }
}

impl From<&str> for FieldPath {
    fn from(path: &str) -> Self {
        Self(path.to_owned())
    }
}

impl From<String> for FieldPath {
    fn from(path: String) -> Self {
        Self(path)
    }
}

impl From<&FieldPath> for FieldPath {
    fn from(path: &FieldPath) -> Self {
        path.clone()
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::FieldPath;

    #[test]
    fn builders_use_kubernetes_path_syntax() {
        let spec = FieldPath::default().child("spec");
        assert_eq!(spec.child("taints").index(1).child("key").as_str(), "spec.taints[1].key");
        assert_eq!(spec.child("labels").key("a.b/c\n").as_str(), r"spec.labels[a.b/c\n]");
    }

    #[test]
    fn is_within_compares_whole_segments() {
        let path = FieldPath::from("spec.instanceTypes[0]");
        assert!(path.is_within("spec") && path.is_within("spec.instanceTypes") && path.is_within(path.as_str()));
        assert!(!path.is_within("spec.instanceType"));
        assert!(path.list_ancestors().eq(["spec", "spec.instanceTypes", "spec.instanceTypes[0]"]));
    }
}
