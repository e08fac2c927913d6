//! Reading the fields of a JSON request.

use std::{collections::BTreeMap, ops::RangeInclusive};

use serde_json::Value;

use super::error::{Result, SimError};

pub trait Fields {
    fn get_field(&self, name: &str) -> Option<&Value>;

    fn has_field(&self, name: &str) -> bool {
        self.get_field(name).is_some()
    }

    fn get_str(&self, name: &str) -> Option<&str> {
        self.get_field(name)?.as_str()
    }

    fn require_str(&self, name: &str) -> Result<&str> {
        self.get_str(name).ok_or_else(|| missing_parameter(name))
    }

    fn is_true(&self, name: &str) -> bool {
        self.get_field(name) == Some(&Value::Bool(true))
    }

    fn get_list(&self, name: &str) -> &[Value] {
        self.get_field(name).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    fn get_strings(&self, name: &str) -> Vec<&str> {
        self.get_list(name).iter().filter_map(Value::as_str).collect()
    }

    fn get_string_map(&self, name: &str) -> BTreeMap<String, String> {
        let entries = self.get_field(name).and_then(Value::as_object).into_iter().flatten();
        entries.map(|(key, value)| (key.clone(), value.as_str().unwrap_or_default().into())).collect()
    }

    fn get_number_in_range(&self, name: &str, range: RangeInclusive<usize>) -> Result<Option<usize>> {
        let Some(value) = self.get_field(name) else { return Ok(None) };
        let number = value.as_u64().and_then(|number| usize::try_from(number).ok());
        number.filter(|number| range.contains(number)).map(Some).ok_or_else(|| {
            SimError::invalid_parameter(format!(
                "{name} must be between {} and {}, not {value}.",
                range.start(),
                range.end()
            ))
        })
    }
}

impl Fields for Value {
    fn get_field(&self, name: &str) -> Option<&Value> {
        self.get(name).filter(|value| !value.is_null())
    }
}

pub fn missing_parameter(name: &str) -> SimError {
    SimError::invalid_parameter(format!("The request must contain the parameter {name}."))
}

/// Whether `text` has a length in `length`, and only ASCII letters, digits and the `punctuation`.
pub fn is_valid_name(text: &str, length: RangeInclusive<usize>, punctuation: &str) -> bool {
    length.contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

/// The items of a policy field, which is either one item or a list.
pub fn as_slice(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(items) => items,
        one => std::slice::from_ref(one),
    }
}
