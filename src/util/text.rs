//! Text formatting, and escaping of untrusted input.

use base64::{Engine, prelude::BASE64_STANDARD};
use std::fmt::Display;

/// Escapes control characters and bidirectional overrides, except line feeds and tabs.
pub fn escape_control_characters(text: &str) -> String {
    let mut printable = String::with_capacity(text.len());
    for character in text.chars() {
        let is_bidi_control = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if is_bidi_control || (character.is_control() && !matches!(character, '\n' | '\t')) {
            printable.extend(character.escape_default());
        } else {
            printable.push(character);
        }
    }
    printable
}

/// Also escapes line feeds and tabs, so that the text cannot forge a line of output.
pub fn escape_to_one_line(text: &str) -> String {
    escape_control_characters(text).replace('\n', "\\n").replace('\t', "\\t")
}

/// `1 node`, `2 nodes`.
pub fn format_count(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

pub fn join_items<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// Decodes base64 that may contain line breaks.
pub fn decode_base64(encoded: &[u8]) -> Option<Vec<u8>> {
    let joined: Vec<u8> = encoded.trim_ascii().iter().copied().filter(|byte| !matches!(byte, b'\r' | b'\n')).collect();
    BASE64_STANDARD.decode(joined).ok()
}
