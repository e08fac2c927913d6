//! Resolves the type of an unquoted scalar as kubectl does.

use serde_json::{Number, Value};

/// `None` for a string, including `.inf` and `.nan`, which JSON has no number for.
pub(super) fn resolve(text: &str) -> Option<Value> {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Some(Value::Null),
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => Some(true.into()),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => Some(false.into()),
        _ if text.starts_with(|c: char| c.is_ascii_digit() || matches!(c, '+' | '-' | '.')) => {
            let digits = text.replace('_', "");
            parse_integer(&digits).or_else(|| parse_float(&digits)).map(Value::Number)
        }
        _ => None,
    }
}

fn parse_integer(text: &str) -> Option<Number> {
    let (radix, digits) = match text.strip_prefix(['+', '-']).unwrap_or(text) {
        unsigned if unsigned.len() > 1 && unsigned.starts_with('0') => match unsigned.as_bytes()[1] {
            b'x' | b'X' => (16, &unsigned[2..]),
            b'o' | b'O' => (8, &unsigned[2..]),
            b'b' | b'B' => (2, &unsigned[2..]),
            _ => (8, unsigned),
        },
        unsigned => (10, unsigned),
    };
    let magnitude = i128::from(u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?);
    Number::from_i128(if text.starts_with('-') { -magnitude } else { magnitude })
}

fn parse_float(text: &str) -> Option<Number> {
    let number: f64 = text.parse().ok()?;
    // kubectl converts to JSON, where `2.0` becomes `2`.
    let integer = (number.fract() == 0.0).then(|| Number::from_i128(number as i128)).flatten();
    integer.or_else(|| Number::from_f64(number))
}
