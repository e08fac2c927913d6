//! Parses the value of `--selector`, in kubectl's syntax.

use crate::validation::{is_name, is_qualified_name};
use kube::core::{Expression, Selector};

/// An empty selector is rejected, because it is usually an unset shell variable and would select everything.
pub fn parse_selector(text: &str) -> Result<Selector, String> {
    let mut is_in_parentheses = false;
    let is_separator = |character| {
        is_in_parentheses = character == '(' || (is_in_parentheses && character != ')');
        character == ',' && !is_in_parentheses
    };
    text.split(is_separator).map(|requirement| parse_requirement(requirement.trim())).collect()
}

fn parse_requirement(text: &str) -> Result<Expression, String> {
    if let Some((head, values)) = text.strip_suffix(')').and_then(|text| text.split_once('('))
        && let [key, operator @ ("in" | "notin")] = head.split_whitespace().collect::<Vec<_>>()[..]
    {
        let (key, values) = (parse_key(key)?, values.split(',').map(parse_value).collect::<Result<_, _>>()?);
        return Ok(if operator == "in" { Expression::In(key, values) } else { Expression::NotIn(key, values) });
    }
    if let Some((key, value)) = text.split_once("!=") {
        return Ok(Expression::NotEqual(parse_key(key)?, parse_value(value)?));
    }
    if let Some((key, value)) = text.split_once("==").or(text.split_once('=')) {
        return Ok(Expression::Equal(parse_key(key)?, parse_value(value)?));
    }
    match text.strip_prefix('!') {
        Some(key) => parse_key(key).map(Expression::DoesNotExist),
        None => parse_key(text).map(Expression::Exists),
    }
}

fn parse_key(text: &str) -> Result<String, String> {
    let key = text.trim();
    if !is_qualified_name(key) {
        return Err(format!(
            "{key:?} is not a label key: use KEY=VALUE, KEY!=VALUE, KEY in (A,B), KEY notin (A,B), KEY or !KEY"
        ));
    }
    Ok(key.to_owned())
}

fn parse_value(text: &str) -> Result<String, String> {
    let value = text.trim();
    if !value.is_empty() && !is_name(value) {
        return Err(format!("{value:?} is not a label value: use at most 63 letters, digits, -, _ and ."));
    }
    Ok(value.to_owned())
}

#[cfg(test)]
mod tests {
    use super::parse_selector;

    #[test]
    fn kubectl_syntax_is_parsed() {
        for (text, expected) in [
            ("a=b", "a=b"),
            (" a == b , example.com/c!=d ", "a=b,example.com/c!=d"),
            ("a in (c, b),d notin(e),f,! g", "a in (b,c),d notin (e),f,!g"),
            ("a=", "a="),
        ] {
            assert_eq!(parse_selector(text).unwrap().to_string(), expected);
        }
    }

    #[test]
    fn error_quotes_the_invalid_part() {
        for (text, expected) in [
            ("", r#""" is not a label key"#),
            ("a=b,", r#""" is not a label key"#),
            ("a in (b,c", r#""a in (b,c" is not a label key"#),
            ("a: b", r#""a: b" is not a label key"#),
            ("a===b", r#""=b" is not a label value"#),
            ("a=b c=d", r#""b c=d" is not a label value"#),
        ] {
            assert!(parse_selector(text).unwrap_err().starts_with(expected), "{text}");
        }
    }
}
