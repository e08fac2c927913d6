//! Bottlerocket's TOML settings.

use toml::{Table, Value};

use super::{Diagnostic, ERROR, WARNING, data::find_line_number};

/// Parses settings. The parser's own message can quote them, so only the line number is reported.
pub(super) fn parse(text: &str) -> Result<Table, String> {
    text.parse().map_err(|error: toml::de::Error| {
        let line = find_line_number(text, error.span().map_or(0, |span| span.start));
        format!("is not valid TOML at line {line}: check for a missing quote or bracket, or a duplicate key")
    })
}

pub(super) fn has_keys_outside_settings(settings: &Table) -> bool {
    settings.keys().any(|key| key != "settings")
}

pub(super) const KEYS_OUTSIDE_SETTINGS: &str =
    "has keys outside the `settings` table, which Bottlerocket ignores: start each table's name with `settings.`";

/// Merges `overlay` into `base`, and serializes the result.
pub(super) fn merge_to_string(mut base: Table, overlay: Table) -> Result<String, Diagnostic> {
    merge(&mut base, overlay);
    toml::to_string(&base).map_err(|_| ERROR.with_message("the Bottlerocket settings cannot be written as TOML"))
}

fn merge(base: &mut Table, overlay: Table) {
    for (key, value) in overlay {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(base)), Value::Table(overlay)) => merge(base, overlay),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}

/// Warns of valid TOML that, according to the EKS documentation, cannot be merged with EKS's own settings.
pub(super) fn check_mergeable(text: &str) -> Vec<Diagnostic> {
    let warn = |(index, line): (usize, &str)| {
        let line = line.trim();
        let is_header = line.starts_with("[settings") && line.ends_with(']');
        let cause = if is_header && line.contains(['"', '\'']) {
            "a quoted key in a table header: move the key into the table"
        } else if !line.starts_with('#') && line.contains("\\\"") {
            "an escaped quote: use a single-quoted string"
        } else {
            return None;
        };
        Some(WARNING.with_message(format!("line {}: EKS may fail to merge {cause}", index + 1)))
    };
    text.lines().enumerate().filter_map(warn).collect()
}
