//! Tags, whose limits all services share (ST-11, AS-7).

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    error::{Result, require},
    fields::Fields,
};

pub type Tags = BTreeMap<String, String>;

pub const MAX_TAGS: usize = 50;

/// Reads a list of `Key` and `Value` pairs.
pub fn from_list(list: &[Value]) -> Result<Tags> {
    list.iter()
        .map(|tag| Ok((tag.require_str("Key")?.into(), tag.get_str("Value").unwrap_or_default().into())))
        .collect()
}

pub fn from_pairs(pairs: &[(&str, &str)]) -> Tags {
    pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
}

pub fn to_list(tags: &Tags) -> Value {
    tags.iter().map(|(key, value)| json!({"Key": key, "Value": value})).collect()
}

/// Adds all of `added`, or none if a limit would be exceeded.
pub fn add(tags: &mut Tags, added: Tags) -> Result<()> {
    for (key, value) in &added {
        require!((1..=128).contains(&key.chars().count()), "Tag keys must have 1 to 128 characters: '{key}'");
        require!(value.chars().count() <= 256, "The value of the tag '{key}' has more than 256 characters.");
        require!(!key.to_lowercase().starts_with("aws:"), "Tag keys starting with 'aws:' are reserved: '{key}'");
    }
    let new_keys = added.keys().filter(|key| !tags.contains_key(*key)).count();
    require!(tags.len() + new_keys <= MAX_TAGS, "A resource may have at most {MAX_TAGS} tags.");
    tags.extend(added);
    Ok(())
}

pub fn validate_tags(tags: Tags) -> Result<Tags> {
    let mut checked = Tags::new();
    add(&mut checked, tags).map(|()| checked)
}

/// Removes the tag `Key`. If `tag` has a `Value`, the stored value must equal it.
pub fn remove(tags: &mut Tags, tag: &Value) {
    tags.retain(|key, value| tag["Key"] != **key || tag.get_str("Value").is_some_and(|given| given != value));
}
