//! Writes YAML with stable output, independent of any library version: sorted keys, ASCII only, each scalar on one
//! line.

use serde_json::Value;

use super::scalar;

/// `value` in block style, indented by `indent` spaces.
pub fn write(value: &Value, indent: usize) -> String {
    let indentation = " ".repeat(indent);
    match value {
        Value::Object(entries) if !entries.is_empty() => {
            let mut entries: Vec<_> = entries.iter().collect();
            entries.sort_by_key(|(key, _)| *key);
            let entry = |(key, value): (&String, &Value)| match format_inline(value) {
                Some(inline) => format!("{indentation}{}: {inline}\n", format_string(key)),
                None => format!("{indentation}{}:\n{}", format_string(key), write(value, indent + 2)),
            };
            entries.into_iter().map(entry).collect()
        }
        Value::Array(items) if !items.is_empty() => {
            items.iter().map(|item| format!("{indentation}- {}", write(item, indent + 2).trim_start())).collect()
        }
        _ => format!("{indentation}{}\n", format_inline(value).unwrap_or_default()),
    }
}

fn format_inline(value: &Value) -> Option<String> {
    match value {
        Value::Object(entries) if !entries.is_empty() => None,
        Value::Array(items) if !items.is_empty() => None,
        Value::String(string) => Some(format_string(string)),
        _ => Some(value.to_string()),
    }
}

/// Quotes `string` unless every YAML version parses it unquoted as a string.
fn format_string(string: &str) -> String {
    let is_plain = string.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && !string.ends_with(':')
        && string.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:+=".contains(c))
        && scalar::resolve(&string.to_ascii_lowercase()).is_none();
    if is_plain {
        return string.to_owned();
    }
    let mut quoted = String::from('"');
    for character in string.chars() {
        match character {
            '"' | '\\' => quoted.extend(['\\', character]),
            '\n' => quoted.push_str("\\n"),
            ' '..='~' => quoted.push(character),
            '\0'..='\u{ffff}' => quoted.push_str(&format!("\\u{:04x}", u32::from(character))),
            _ => quoted.push_str(&format!("\\U{:08x}", u32::from(character))),
        }
    }
    quoted + "\""
}
