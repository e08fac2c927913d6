//! Splits Amazon Linux user data into the sections that cloud-init and nodeadm read, and checks its MIME structure.

use super::{Image, Inspection};
use crate::userdata::{
    Family, WARNING,
    data::{MAX_GUNZIPPED_BYTES, decode_if_base64, gunzip},
    format::Format,
    mime::{self, Multipart},
    nodeadm_mime::{self, NodeConfigPart, ParseError, ParseErrorKind},
};
use std::borrow::Cow;

/// A MIME part, or all of the user data if it is not multipart.
pub(super) struct Section {
    pub name: String,
    pub content_type: String,
    pub text: String,
}

impl Section {
    pub fn is_node_config(&self) -> bool {
        self.content_type == mime::NODE_CONFIG
    }

    pub fn format_location(&self, line: usize) -> String {
        format!("{} line {line}", self.name)
    }
}

/// A part whose body may still be base64 or gzip.
struct EncodedPart<'a> {
    number: usize,
    content_type: &'a str,
    body: Cow<'a, [u8]>,
}

impl<'a> From<NodeConfigPart<'a>> for EncodedPart<'a> {
    fn from(part: NodeConfigPart<'a>) -> Self {
        Self { number: part.number, content_type: mime::NODE_CONFIG, body: part.body }
    }
}

/// Returns `None` if the sections cannot be checked.
pub(super) fn split_sections(
    inspection: &mut Inspection,
    bytes: &[u8],
    family: Option<Family>,
    image: Image,
) -> Option<Vec<Section>> {
    let text = String::from_utf8_lossy(bytes);
    let nodeadm_result = (family == Some(Family::Al2023)).then(|| nodeadm_mime::read_node_config_parts(bytes));
    let format = Format::detect(&text);
    if format == Format::Mime {
        return split_multipart(inspection, bytes, &text, nodeadm_result, image);
    }
    // nodeadm accepts some header names that cloud-init does not.
    if let Some(Ok(configs)) = nodeadm_result
        && image.is_custom()
    {
        return decode_parts(inspection, configs.into_iter().map(EncodedPart::from).collect());
    }
    let is_misplaced = format == Format::Unknown && text.to_lowercase().contains("content-type: multipart/");
    if is_misplaced || !image.is_custom() {
        let advice = if is_misplaced {
            "start it with its headers, with no blank line, indentation or byte order mark before them"
        } else {
            "EKS needs that to add its bootstrap, so make it a part of a multipart/mixed document"
        };
        inspection.report(image.get_failure_reason(), format!("the user data is not MIME multipart: {advice}"));
        return None;
    }
    // User data in an unknown format is never run, so it has no section.
    let build_section = |content_type: &str| Section {
        name: "user data".to_owned(),
        content_type: content_type.to_owned(),
        text: text.into_owned(),
    };
    Some(format.content_type().map(build_section).into_iter().collect())
}

/// `text` is `bytes` as UTF-8. `nodeadm_result` is `None` for an operating system without nodeadm.
fn split_multipart(
    inspection: &mut Inspection,
    bytes: &[u8],
    text: &str,
    nodeadm_result: Option<Result<Vec<NodeConfigPart>, ParseError>>,
    image: Image,
) -> Option<Vec<Section>> {
    let document = Multipart::parse(text)
        .map_err(|error| inspection.report(image.get_failure_reason(), format!("the user data {error}")))
        .ok()?;
    if let Some(Err(error)) = nodeadm_result {
        // With an AMI that EKS selects, nodeadm reads the merged document.
        let reaches_nodeadm = image.is_custom() || error.kind.is_inside_part();
        let has_other_config = text.contains("nodeadm init")
            || (error.kind == ParseErrorKind::DocumentHeader && text.contains("nodeadm.d"));
        let line = 1 + bytes.iter().take(error.offset).filter(|byte| **byte == b'\n').count();
        inspection.report(
            if reaches_nodeadm && !has_other_config { image.get_failure_reason() } else { WARNING },
            format!("user data line {line}: nodeadm cannot parse the MIME document, because {}", error.kind.describe()),
        );
        if reaches_nodeadm {
            return None;
        }
    } else if !document.is_closed() {
        // cloud-init tolerates this, and so does nodeadm if the document ends with a plain delimiter.
        let advice = "end it with a line of two dashes, the boundary and two dashes";
        inspection.report(WARNING, format!("the user data lacks its closing MIME boundary: {advice}"));
    }
    let mut parts: Vec<_> = (1..)
        .zip(&document.parts)
        .map(|(number, part)| EncodedPart { number, content_type: &part.content_type, body: part.decode_body() })
        .collect();
    if let Some(Ok(configs)) = nodeadm_result {
        let declared_count = parts.extract_if(.., |part| part.content_type == mime::NODE_CONFIG).count();
        if configs.len() < declared_count {
            let advice = "end every boundary line like the first one, with LF or with CRLF";
            inspection.report(WARNING, format!("the user data has a NodeConfig part that nodeadm skips: {advice}"));
        }
        parts.extend(configs.into_iter().map(EncodedPart::from));
    }
    decode_parts(inspection, parts)
}

fn decode_parts(inspection: &mut Inspection, parts: Vec<EncodedPart>) -> Option<Vec<Section>> {
    let (mut sections, mut byte_count) = (Vec::new(), 0);
    for part in parts {
        let section = decode_part(inspection, part)?;
        byte_count += section.text.len();
        if byte_count > MAX_GUNZIPPED_BYTES {
            inspection.report(WARNING, "the user data's parts are too large to check after decompression");
            return None;
        }
        sections.push(section);
    }
    Some(sections)
}

fn decode_part(inspection: &mut Inspection, part: EncodedPart) -> Option<Section> {
    let (name, mut bytes) = (format!("user data part {}", part.number), part.body);
    if let Some(decoded) = decode_if_base64(&bytes) {
        if part.content_type != mime::NODE_CONFIG {
            inspection.report(WARNING, format!("{name} is base64 that the node will not decode: provide plain text"));
        }
        bytes = decoded.into();
    }
    let text = match gunzip(&bytes) {
        Ok(plain) => String::from_utf8_lossy(&plain).into_owned(),
        Err(error) => {
            inspection.report(WARNING, format!("{name} {error}, so the user data was not checked"));
            return None;
        }
    };
    let section = Section { name, content_type: part.content_type.to_owned(), text };
    if !part.content_type.starts_with("multipart/")
        && let Some(line) = find_mismatched_delimiter(&section.text)
    {
        let advice = "starts a part with a boundary other than the declared one: make them match";
        inspection.report(WARNING, format!("{}: {advice}", section.format_location(line)));
    }
    Some(section)
}

/// The line number of a MIME delimiter and header inside a part's body.
fn find_mismatched_delimiter(text: &str) -> Option<usize> {
    let starts_part = |(line, next): (&str, &str)| {
        line.trim_start().starts_with("--") && next.trim_start().to_lowercase().starts_with("content-type:")
    };
    text.lines().zip(text.lines().skip(1)).position(starts_part).map(|index| index + 1)
}
