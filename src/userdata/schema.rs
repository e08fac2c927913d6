//! Checks a NodeConfig, a kubelet configuration or Bottlerocket's settings against the types of their known keys.

use ipnet::IpNet;
use serde_json::Value;

use super::bottlerocket;
use crate::{api::field_path::FieldPath, util::text::decode_base64};

/// A longer key is probably misplaced content, so it is never shown.
const MAX_KEY_LENGTH: usize = 32;
const REDACTED_KEY: &str = "*";

pub(super) enum Schema {
    Text,
    Base64,
    Cidr,
    Toml,
    Flag,
    Integer,
    OneOf(&'static [&'static str]),
    ListOf(&'static Schema),
    MapOf(&'static Schema),
    /// All keys of a NodeConfig's mapping.
    Fields(&'static [(&'static str, Schema)]),
    /// Some of a mapping's keys. Another key is a violation only if it resembles one of them.
    SomeFields(&'static [(&'static str, Schema)]),
    Anything,
}
use Schema::{Anything, Base64, Cidr, Fields, Flag, Integer, ListOf, MapOf, OneOf, SomeFields, Text, Toml};

/// NodeConfig settings that are often put one level too high, with their correct paths.
const OFTEN_MISPLACED: [(&str, &str); 4] = [
    ("maxPods", "kubelet.config.maxPods"),
    ("clusterDNS", "kubelet.config.clusterDNS"),
    ("flags", "kubelet.flags"),
    ("localStorage", "instance.localStorage"),
];

/// How the node treats a violation.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effect {
    /// The node does not join the cluster.
    Fatal,
    /// A probable typo.
    Ignored,
    /// Not in the schema, but a newer nodeadm may support it.
    Unknown,
}

pub(super) struct Violation {
    pub path: KeyPath,
    pub effect: Effect,
    /// Contains nothing from the input.
    pub message: String,
    /// The label, taint or flag that is invalid. Show it only for user data that is part of a spec.
    pub item: Option<String>,
}

impl Violation {
    pub fn new(path: KeyPath, effect: Effect, message: impl Into<String>) -> Self {
        Self { path, effect, message: message.into(), item: None }
    }

    pub fn for_item(path: KeyPath, item: &str, message: &str) -> Self {
        Self { item: Some(item.to_owned()), ..Self::new(path, Effect::Fatal, message) }
    }
}

/// The path of a value in a document.
#[derive(Clone, Default)]
pub(super) struct KeyPath {
    /// Contains keys from the input. Show it only for a document that is part of a spec.
    pub literal: FieldPath,
    /// Contains only keys from the schema, so it is safe to show for a document from a Secret.
    pub redacted: FieldPath,
}

impl KeyPath {
    pub fn schema_key(&self, key: &'static str) -> Self {
        Self { literal: self.literal.child(key), redacted: self.redacted.child(key) }
    }

    fn input_key(&self, key: &str) -> Self {
        let is_identifier = key.len() <= MAX_KEY_LENGTH
            && key.chars().all(|character| character.is_ascii_alphanumeric() || "-_".contains(character));
        let literal = self.literal.child(if is_identifier { key } else { REDACTED_KEY });
        Self { literal, redacted: self.redacted.child(REDACTED_KEY) }
    }

    fn index(&self, index: usize) -> Self {
        Self { literal: self.literal.index(index), redacted: self.redacted.index(index) }
    }
}

pub(super) fn check_value(value: &Value, schema: &Schema, path: KeyPath, violations: &mut Vec<Violation>) {
    let (effect, message) = match (schema, value) {
        (Anything, _) | (_, Value::Null) | (Flag, Value::Bool(_)) | (Text, Value::String(_)) => return,
        (Integer, Value::Number(number)) if number.as_f64().is_some_and(|number| number.fract() == 0.0) => return,
        (Base64 | Cidr | Toml | OneOf(_), Value::String(text)) => match check_string(schema, text) {
            Some(violation) => violation,
            None => return,
        },
        (ListOf(schema), Value::Array(items)) => {
            for (index, item) in items.iter().enumerate() {
                check_value(item, schema, path.index(index), violations);
            }
            return;
        }
        (MapOf(schema), Value::Object(entries)) => {
            for (key, value) in entries {
                check_value(value, schema, path.input_key(key), violations);
            }
            return;
        }
        (Fields(fields) | SomeFields(fields), Value::Object(entries)) => {
            for (key, value) in entries {
                match fields.iter().find(|(name, _)| name == key) {
                    Some((name, schema)) => check_value(value, schema, path.schema_key(name), violations),
                    None if matches!(schema, Fields(_)) => violations.push(report_unknown_key(&path, key, fields)),
                    None => violations.extend(report_misspelled_key(&path, key, fields)),
                }
            }
            return;
        }
        (Flag, _) => (Effect::Fatal, "must be true or false, without quotes".to_owned()),
        (Integer, _) => (Effect::Fatal, "must be an integer, without quotes".to_owned()),
        (ListOf(_), _) => (Effect::Fatal, "must be a list".to_owned()),
        (MapOf(_) | Fields(_) | SomeFields(_), _) => (Effect::Fatal, "must be a mapping".to_owned()),
        (Text | Base64 | Cidr | Toml | OneOf(_), _) => (Effect::Fatal, "must be a string: quote it".to_owned()),
    };
    violations.push(Violation::new(path, effect, message));
}

fn check_string(schema: &Schema, text: &str) -> Option<(Effect, String)> {
    match schema {
        _ if text.is_empty() => None,
        Base64 if decode_base64(text.as_bytes()).is_none() => {
            Some((Effect::Fatal, "must be base64, as `aws eks describe-cluster` prints it".to_owned()))
        }
        Cidr if text.parse::<IpNet>().is_err() => {
            Some((Effect::Fatal, "must be the cluster's service CIDR, such as 10.100.0.0/16".to_owned()))
        }
        Toml => bottlerocket::parse(text).err().map(|message| (Effect::Fatal, message)),
        OneOf(names) if !names.contains(&text) => {
            let is_typo = find_similar_name(text, names.iter().copied()).is_some();
            let effect = if is_typo { Effect::Ignored } else { Effect::Unknown };
            Some((effect, format!("should be one of {}", names.join(", "))))
        }
        _ => None,
    }
}

fn report_unknown_key(parent: &KeyPath, key: &str, fields: &[(&'static str, Schema)]) -> Violation {
    let correct_path = OFTEN_MISPLACED.iter().find(|(name, _)| *name == key).map(|(_, path)| *path);
    let suggestion = correct_path.or_else(|| find_similar_name(key, fields.iter().map(|(name, _)| *name)));
    let (effect, advice) = match suggestion {
        Some(suggestion) => (Effect::Ignored, format!("did you mean `{suggestion}`?")),
        None => (Effect::Unknown, "remove it, unless the image has a newer nodeadm that supports it".to_owned()),
    };
    let message = format!("is not a NodeConfig key, so nodeadm ignores it: {advice}");
    Violation::new(parent.input_key(key), effect, message)
}

fn report_misspelled_key(parent: &KeyPath, key: &str, fields: &[(&'static str, Schema)]) -> Option<Violation> {
    let suggestion = find_similar_name(key, fields.iter().map(|(name, _)| *name))?;
    let message = format!("is not a known key: did you mean `{suggestion}`?");
    Some(Violation::new(parent.input_key(key), Effect::Ignored, message))
}

fn find_similar_name(word: &str, names: impl Iterator<Item = &'static str>) -> Option<&'static str> {
    if word.len() > MAX_KEY_LENGTH {
        return None;
    }
    let word = word.to_lowercase();
    names
        .map(|name| (strsim::damerau_levenshtein(&word, &name.to_lowercase()), name))
        .filter(|(distance, name)| *distance <= name.len().div_ceil(4).min(3))
        .min()
        .map(|(_, name)| name)
}
