//! The `Filters` parameter of EC2 and Auto Scaling.

use serde_json::Value;

use super::{
    error::{Result, SimError},
    fields::{Fields, as_slice},
};

/// Filter names, each with the dotted path of the field that it tests.
pub type FilterDefinitions = &'static [(&'static str, &'static str)];

const TAG_FILTERS: FilterDefinitions = &[("tag-key", "Tags.Key"), ("tag-value", "Tags.Value")];

enum FilterField<'a> {
    Path(&'static str),
    Tag(&'a str),
}

pub struct Filters<'a>(Vec<(FilterField<'a>, Vec<&'a str>)>);

impl<'a> Filters<'a> {
    pub fn parse(request: &'a Value, known: FilterDefinitions) -> Result<Self> {
        let parse_one = |filter: &'a Value| {
            let name = filter.require_str("Name")?;
            let path = known.iter().chain(TAG_FILTERS).find(|(known, _)| *known == name);
            let field =
                path.map(|(_, path)| FilterField::Path(path)).or(name.strip_prefix("tag:").map(FilterField::Tag));
            let field = field.ok_or_else(|| SimError::invalid_parameter(format!("The filter '{name}' is invalid")))?;
            Ok((field, filter.get_strings("Values")))
        };
        request.get_list("Filters").iter().map(parse_one).collect::<Result<_>>().map(Self)
    }

    pub fn matches_item(&self, item: &Value) -> bool {
        self.0.iter().all(|(field, patterns)| {
            let values: Vec<&Value> = match field {
                FilterField::Tag(key) => {
                    item.get_list("Tags").iter().filter(|tag| tag["Key"] == *key).map(|tag| &tag["Value"]).collect()
                }
                FilterField::Path(path) => path.split('.').fold(vec![item], |found, name| {
                    found.into_iter().flat_map(|value| as_slice(&value[name])).collect()
                }),
            };
            values.into_iter().any(|value| {
                let text = value.as_str().map_or_else(|| value.to_string(), String::from);
                patterns.iter().any(|pattern| matches_wildcard(pattern, &text))
            })
        })
    }
}

/// `*` matches any sequence of characters, and `?` at most one, as in EC2.
pub fn matches_wildcard(pattern: &str, text: &str) -> bool {
    if !pattern.contains(['*', '?']) {
        return pattern == text;
    }
    let text = text.as_bytes();
    // `reached[n]`: the pattern so far matches the first n bytes.
    let mut reached = vec![false; text.len() + 1];
    reached[0] = true;
    for symbol in pattern.bytes() {
        match symbol {
            b'*' => (1..=text.len()).for_each(|n| reached[n] |= reached[n - 1]),
            b'?' => (1..=text.len()).rev().for_each(|n| reached[n] |= reached[n - 1]),
            _ => {
                (1..=text.len()).rev().for_each(|n| reached[n] = reached[n - 1] && text[n - 1] == symbol);
                reached[0] = false;
            }
        }
    }
    reached[text.len()]
}
