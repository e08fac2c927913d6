//! Parses the bytes of one file into Kubernetes objects.

use super::{Document, MAX_ALIAS_EXPANSION, MAX_FILE_BYTES, ReadError};
use crate::util::yaml::{Node, Reader, RepeatedKey};
use serde::de::IgnoredAny;
use serde_json::Value;
use std::sync::Arc;

/// How to treat a YAML or JSON document that does not resemble a Kubernetes object.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NonObjectPolicy {
    Reject,
    /// For directories, which also contain Helm values, kustomizations and tool configuration.
    Skip,
}

/// Parses YAML or JSON, encoded as UTF-8, or as UTF-16 with a byte order mark.
pub fn parse_file(file: &str, bytes: &[u8], policy: NonObjectPolicy) -> Result<Vec<Document>, ReadError> {
    if bytes.len() > MAX_FILE_BYTES {
        let message = format!("the file is larger than {} MiB: split it", MAX_FILE_BYTES >> 20);
        return Err(ReadError::new(file, None, message));
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    // The YAML parser treats a NUL as the end of the input, and would ignore everything after it.
    let invalid_offset = if is_malformed { text.find(char::REPLACEMENT_CHARACTER) } else { text.find('\0') };
    if let Some(offset) = invalid_offset {
        let line = count_line_breaks(&text[..offset]) + 1;
        return Err(ReadError::new(file, Some(line), "not valid text: save the file as UTF-8"));
    }

    let file: Arc<str> = file.into();
    let mut documents = Vec::new();
    let mut line_offset = 0;
    for chunk in split_json_stream(&text).unwrap_or_else(|| vec![&text]) {
        let build_error = |line, message: String| ReadError::new(&file, Some(line_offset + line), message);
        let mut reader = Reader::new(chunk, MAX_ALIAS_EXPANSION);
        while let Some(Node { value, outline }) =
            reader.next_document().map_err(|error| build_error(error.line, error.kind.to_string()))?
        {
            if let Some(RepeatedKey { key, line, first_line }) = reader.repeated_key() {
                let first_line = line_offset + first_line;
                let message = format!("duplicate key {key:?}, first defined on line {first_line}: remove one");
                return Err(build_error(*line, message));
            }
            let is_skipped = value.is_null() || (policy == NonObjectPolicy::Skip && !is_object_candidate(&value));
            if !is_skipped {
                push_objects(Document { file: file.clone(), value, outline, line_offset }, &mut documents)?;
            }
        }
        line_offset += count_line_breaks(chunk);
    }
    Ok(documents)
}

/// Also true for an object with a missing or misspelled `kind`, so that the mistake is reported.
fn is_object_candidate(value: &Value) -> bool {
    let has_field = |field| !value[field].is_null();
    (has_field("metadata") && has_field("spec"))
        || (has_field("kind") && has_field("apiVersion"))
        || has_no_break_space_after_colon(value)
}

/// Typical of YAML copied from a web page, which then parses as one long string.
fn has_no_break_space_after_colon(value: &Value) -> bool {
    value.to_string().contains(":\u{a0}")
}

fn count_line_breaks(text: &str) -> usize {
    text.bytes().filter(|byte| *byte == b'\n').count()
}

/// Splits concatenated JSON objects, as printed by jq. They are not valid YAML.
fn split_json_stream(text: &str) -> Option<Vec<&str>> {
    if !text.trim_start().starts_with('{') {
        return None;
    }
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let (mut objects, mut start) = (Vec::new(), 0);
    while let Some(object) = stream.next() {
        object.ok()?;
        objects.push(text.get(start..stream.byte_offset())?);
        start = stream.byte_offset();
    }
    Some(objects)
}

/// Appends the document, or its items if it is a list.
fn push_objects(mut document: Document, documents: &mut Vec<Document>) -> Result<(), ReadError> {
    check_type_fields(&document)?;
    let is_list = document.value["items"].is_array() || document.kind() == "List";
    let item_kind = match document.kind().strip_suffix("List") {
        Some(item_kind) if is_list => item_kind.to_owned(),
        _ => {
            documents.push(document);
            return Ok(());
        }
    };
    let items = match document.value["items"].take() {
        Value::Array(items) => items,
        Value::Null => Vec::new(),
        _ => {
            let location = document.locate_field("items");
            return Err(ReadError { location, message: "`items` must be a list".into() });
        }
    };
    let Document { file, value: list, outline, line_offset } = document;
    for (mut value, outline) in items.into_iter().zip(outline.into_items("items")) {
        // The API server omits `kind` and `apiVersion` from the items of a typed list.
        if !item_kind.is_empty()
            && let Some(item) = value.as_object_mut()
        {
            item.entry("kind").or_insert_with(|| item_kind.as_str().into());
            item.entry("apiVersion").or_insert_with(|| list["apiVersion"].clone());
        }
        push_objects(Document { file: file.clone(), value, outline, line_offset }, documents)?;
    }
    Ok(())
}

fn check_type_fields(document: &Document) -> Result<(), ReadError> {
    for (field, value) in [("kind", document.kind()), ("apiVersion", document.api_version())] {
        if value.is_empty() {
            let mut message = format!("not a Kubernetes object: `{field}` is missing or is not a string");
            if has_no_break_space_after_colon(&document.value) {
                message += "; a colon is followed by a no-break space (U+00A0), but YAML requires an ASCII space";
            }
            return Err(ReadError { location: document.locate_field(field), message });
        }
    }
    // Otherwise a pool with a stray character in its kind would be skipped as an object of another kind.
    let kind = document.kind();
    if !kind.chars().all(|character| character.is_ascii_alphanumeric() || character == '-') {
        let message = format!("kind: {kind:?} must contain only ASCII letters, digits and hyphens");
        return Err(ReadError { location: document.locate_field("kind"), message });
    }
    Ok(())
}
