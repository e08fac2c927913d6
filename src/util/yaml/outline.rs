//! The source line of each value in a document.

use serde_json::Value;

/// A tree with the same structure as the document's value.
#[derive(Clone, Debug, Default)]
pub struct Outline {
    /// The line of the key, for an entry of a mapping.
    pub(super) line: usize,
    /// `None` for the root and for the items of a list.
    pub(super) key: Option<Box<str>>,
    /// The source text of a number or boolean.
    pub(super) source_text: Option<Box<str>>,
    /// The entries of a mapping are sorted by key.
    pub(super) children: Box<[Outline]>,
}

impl Outline {
    /// The line of a field such as `spec.taints[1].effect` or `spec.labels[a.b/c]`, else of its nearest ancestor.
    pub fn find_line(&self, field: &str) -> usize {
        self.find_nearest(field).0.line
    }

    pub fn find_scalar_text(&self, field: &str) -> Option<&str> {
        let (outline, unmatched) = self.find_nearest(field);
        outline.source_text.as_deref().filter(|_| unmatched.is_empty())
    }

    /// The mappings of `value`, with only the entries that are null in the source and therefore absent from `value`.
    pub fn collect_nulls(&self, value: &Value) -> Value {
        let entry = |child: &Self| {
            let key = child.key.as_deref()?;
            match &value[key] {
                Value::Null => Some((key.to_owned(), Value::Null)),
                inner => inner.is_object().then(|| (key.to_owned(), child.collect_nulls(inner))),
            }
        };
        self.children.iter().filter_map(entry).collect()
    }

    /// The outlines of the items in the list under `key`.
    pub fn into_items(self, key: &str) -> Vec<Outline> {
        let list = self.children.into_iter().find(|child| child.key.as_deref() == Some(key));
        list.map(|list| list.children.into_vec()).unwrap_or_default()
    }

    fn find_nearest<'f>(&self, mut field: &'f str) -> (&Self, &'f str) {
        let mut outline = self;
        while let Some((child, rest)) = outline.match_child(field) {
            (outline, field) = (child, rest);
        }
        (outline, field)
    }

    /// The child that `field` starts with, and the rest of `field`.
    fn match_child<'f>(&self, field: &'f str) -> Option<(&Self, &'f str)> {
        if let Some((name, rest)) = field.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            let item = name.parse().ok().and_then(|index: usize| self.children.get(index));
            let entry = || self.find_entry(name);
            return Some((item.filter(|item| item.key.is_none()).or_else(entry)?, rest));
        }
        // Keys may contain dots, so the longest matching key is used.
        let field = field.strip_prefix('.').unwrap_or(field);
        let key_lengths = std::iter::once(field.len()).chain(field.rmatch_indices(['.', '[']).map(|(index, _)| index));
        let mut splits = key_lengths.filter(|length| *length > 0).map(|length| field.split_at(length));
        splits.find_map(|(key, rest)| Some((self.find_entry(key)?, rest)))
    }

    fn find_entry(&self, key: &str) -> Option<&Self> {
        self.children.get(self.children.binary_search_by_key(&Some(key), |child| child.key.as_deref()).ok()?)
    }
}
