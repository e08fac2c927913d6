//! MIME multipart documents: writes them, finds their parts, and adds parts without modifying the rest.

use crate::util::text::decode_base64;
use std::{borrow::Cow, ops::Range};

use mailparse::{MailHeaderMap, ParsedContentType};

use super::data::encode_base64;

pub(super) const NODE_CONFIG: &str = "application/node.eks.aws";
pub(super) const SHELL_SCRIPT: &str = "text/x-shellscript";
pub(super) const CLOUD_CONFIG: &str = "text/cloud-config";
const BOUNDARY: &str = "//";
/// The number of bytes that encode to one 76-column line of base64.
const BYTES_PER_ENCODED_LINE: usize = 57;

/// A part to be written.
pub(super) struct NewPart {
    pub content_type: &'static str,
    /// cloud-init runs scripts in the order of their names, and calls unnamed ones `part-001` and so on.
    pub filename: Option<&'static str>,
    pub body: String,
}

impl NewPart {
    pub fn unnamed(content_type: &'static str, body: String) -> Self {
        Self { content_type, filename: None, body }
    }

    fn write(&self, out: &mut String, boundary: &str, newline: &str) {
        let delimiter = format!("--{boundary}");
        let mut lines = vec![delimiter.clone(), format!("Content-Type: {}", self.content_type)];
        lines.extend(self.filename.map(|name| format!("Content-Disposition: attachment; filename=\"{name}\"")));
        // cloud-init's MIME parser corrupts raw UTF-8, and a line that looks like a delimiter would end the part.
        let is_plain = self.body.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\n' | b'\t'))
            && !self.body.lines().any(|line| line.starts_with(&delimiter));
        if is_plain {
            lines.extend([String::new(), self.body.clone()]);
        } else {
            lines.extend(["Content-Transfer-Encoding: base64".to_owned(), String::new()]);
            lines.extend(self.body.as_bytes().chunks(BYTES_PER_ENCODED_LINE).map(encode_base64));
        }
        for line in lines {
            out.extend([&line, newline]);
        }
    }
}

pub(super) fn write(parts: impl IntoIterator<Item = NewPart>) -> String {
    let mut out = format!("MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"{BOUNDARY}\"\n\n");
    for part in parts {
        part.write(&mut out, BOUNDARY, "\n");
    }
    out + &format!("--{BOUNDARY}--\n")
}

/// A document that has been split at its boundaries. As in nodeadm, nested multiparts are not split.
pub(super) struct Multipart<'a> {
    text: &'a str,
    boundary: String,
    first_delimiter: usize,
    closing_delimiter: Option<usize>,
    pub parts: Vec<Part<'a>>,
}

pub(super) struct Part<'a> {
    raw: &'a str,
    pub content_type: String,
    pub filename: Option<String>,
    transfer_encoding: Option<String>,
    /// The body's byte range in the document.
    pub body: Range<usize>,
    pub raw_body: &'a str,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum MimeError {
    #[error("is not a MIME multipart document")]
    NotMultipart,
    #[error("declares no MIME boundary: add boundary=\"//\" to its Content-Type header")]
    NoBoundary,
    #[error(
        "has no line that matches its MIME boundary: start each part with an unindented line \
         of two dashes and the boundary that the Content-Type header declares"
    )]
    BoundaryUnused,
}

impl<'a> Multipart<'a> {
    pub fn parse(text: &'a str) -> Result<Self, MimeError> {
        let mut content_type = parse_multipart_type(text).ok_or(MimeError::NotMultipart)?;
        let boundary = content_type
            .params
            .remove("boundary")
            .filter(|boundary| !boundary.is_empty())
            .ok_or(MimeError::NoBoundary)?;
        let (mut first_delimiter, mut closing_delimiter, mut part_start) = (None, None, None);
        let mut parts = Vec::new();
        for (offset, line) in split_lines_with_offsets(text) {
            let suffix = line.trim_ascii_end().strip_prefix("--").and_then(|rest| rest.strip_prefix(&boundary));
            let Some(suffix @ ("" | "--")) = suffix else { continue };
            parts.extend(part_start.take().map(|start| Part::parse(text, start..offset)));
            if suffix == "--" {
                closing_delimiter = Some(offset);
                break;
            }
            first_delimiter.get_or_insert(offset);
            part_start = Some(offset + line.len());
        }
        parts.extend(part_start.map(|start| Part::parse(text, start..text.len())));
        // A document may be closed without ever opening a part, as when a template renders no parts.
        let is_empty = |end: &usize| text[split_headers(text).1.min(*end)..*end].trim().is_empty();
        let first_delimiter =
            first_delimiter.or(closing_delimiter.filter(is_empty)).ok_or(MimeError::BoundaryUnused)?;
        Ok(Self { text, boundary, first_delimiter, closing_delimiter, parts })
    }

    pub fn is_closed(&self) -> bool {
        self.closing_delimiter.is_some()
    }

    /// The document with `first` prepended and `last` appended, or `None` if it has no closing delimiter.
    pub fn with_parts_added(&self, first: Option<NewPart>, last: Option<NewPart>) -> Option<String> {
        let (start, end) = (self.first_delimiter, self.closing_delimiter?);
        // nodeadm expects every delimiter to end as the first one does.
        let uses_crlf = self.text[start..].split('\n').next().is_some_and(|line| line.ends_with('\r'));
        let newline = if uses_crlf { "\r\n" } else { "\n" };
        let mut out = self.text[..start].to_owned();
        for (part, following) in [(first, &self.text[start..end]), (last, &self.text[end..])] {
            if let Some(part) = part {
                part.write(&mut out, &self.boundary, newline);
            }
            out.push_str(following);
        }
        Some(out)
    }
}

impl<'a> Part<'a> {
    fn parse(text: &'a str, range: Range<usize>) -> Self {
        let raw = &text[range.clone()];
        // The line break before a delimiter belongs to the delimiter.
        let raw = raw.strip_suffix("\r\n").or(raw.strip_suffix('\n')).unwrap_or(raw);
        let (headers, body_start) = split_headers(raw);
        let content_type = find_header(headers, "Content-Type").unwrap_or_else(|| "text/plain".to_owned());
        Self {
            raw,
            content_type: mailparse::parse_content_type(&content_type).mimetype,
            filename: find_header(headers, "Content-Disposition")
                .and_then(|value| mailparse::parse_content_disposition(&value).params.remove("filename")),
            transfer_encoding: find_header(headers, "Content-Transfer-Encoding")
                .map(|value| value.trim().to_lowercase()),
            body: range.start + body_start..range.start + raw.len(),
            raw_body: &raw[body_start..],
        }
    }

    fn is_multipart(&self) -> bool {
        self.content_type.starts_with("multipart/")
    }

    /// The body without its transfer encoding, or unchanged if it is not valid in that encoding.
    pub fn decode_body(&self) -> Cow<'a, [u8]> {
        let decoded = match self.transfer_encoding.as_deref() {
            Some("base64") => decode_base64(self.raw_body.as_bytes()),
            Some("quoted-printable") if !self.is_multipart() => {
                mailparse::parse_mail(self.raw.as_bytes()).and_then(|mail| mail.get_body_raw()).ok()
            }
            _ => None,
        };
        decoded.map_or(Cow::Borrowed(self.raw_body.as_bytes()), Cow::Owned)
    }
}

pub(super) fn is_multipart(text: &str) -> bool {
    parse_multipart_type(text).is_some()
}

fn parse_multipart_type(text: &str) -> Option<ParsedContentType> {
    let content_type = mailparse::parse_content_type(&find_header(split_headers(text).0, "Content-Type")?);
    content_type.mimetype.starts_with("multipart/").then_some(content_type)
}

fn find_header(headers: &str, name: &str) -> Option<String> {
    mailparse::parse_headers(headers.as_bytes()).ok()?.0.get_first_value(name)
}

/// The header lines and the offset of the body, which starts after a blank line or at the first non-header.
fn split_headers(text: &str) -> (&str, usize) {
    for (offset, line) in split_lines_with_offsets(text) {
        if matches!(line, "\n" | "\r\n") {
            return (&text[..offset], offset + line.len());
        }
        let continues = offset > 0 && line.starts_with([' ', '\t']);
        let is_header = line.split_once(':').is_some_and(|(name, _)| name.bytes().all(|byte| byte.is_ascii_graphic()));
        if !continues && !is_header {
            return (&text[..offset], offset);
        }
    }
    (text, text.len())
}

fn split_lines_with_offsets(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.split_inclusive('\n').scan(0, |next, line| {
        let offset = *next;
        *next += line.len();
        Some((offset, line))
    })
}
