//! Reads MIME as nodeadm does: with Go's `net/mail`, `mime` and `mime/multipart`, which reject documents that
//! cloud-init accepts. No Rust crate has the same grammar.

use std::{borrow::Cow, collections::BTreeMap};

const NODE_CONFIG_TYPE: &str = "application/node.eks.aws";
const SPECIAL_CHARACTERS: &str = "()<>@,;:\\\"/[]?=";
/// The size of Go's read buffer, which limits the length of a line outside the parts, or in quoted-printable.
const MAX_LINE_BYTES: usize = 4096;

pub(super) struct NodeConfigPart<'a> {
    /// Counted from 1, among the parts of all types.
    pub number: usize,
    pub body: Cow<'a, [u8]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ParseError {
    pub kind: ParseErrorKind,
    /// The byte offset of the line that was rejected.
    pub offset: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ParseErrorKind {
    /// nodeadm then parses the whole document as YAML.
    DocumentHeader,
    NoBoundary,
    Unclosed,
    Delimiter,
    LongLine,
    PartHeader,
    PartContentType,
    QuotedPrintable,
}

impl ParseErrorKind {
    /// Whether the defect is inside a part. EKS copies the parts when it merges user data, and may rewrite the rest.
    pub fn is_inside_part(self) -> bool {
        matches!(self, Self::PartHeader | Self::PartContentType | Self::QuotedPrintable)
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::DocumentHeader => {
                "the document's headers are malformed: quote the boundary, and end the headers with a blank line"
            }
            Self::NoBoundary => "the Content-Type header declares no MIME boundary: add boundary=\"//\"",
            Self::Unclosed => {
                "the document lacks its closing MIME boundary: end it with a line of two dashes, the boundary and two \
                 dashes, and use LF or CRLF consistently"
            }
            Self::Delimiter => {
                "the line starts with the MIME boundary, and has other text or another line ending than the first \
                 boundary line: correct it"
            }
            Self::LongLine => "a line before the first part is longer than 4096 bytes: remove it",
            Self::PartHeader => {
                "the line is not a valid header: put a blank line between a part's headers and its body"
            }
            Self::PartContentType => {
                "the part's Content-Type is malformed: use the form type/subtype; name=\"value\", without indented \
                 lines after it"
            }
            Self::QuotedPrintable => "the part is not valid quoted-printable: remove its Content-Transfer-Encoding",
        }
    }

    fn at(self, offset: usize) -> ParseError {
        ParseError { kind: self, offset }
    }
}

/// The NodeConfig parts of a multipart document, or the first error that nodeadm would get.
pub(super) fn read_node_config_parts(data: &[u8]) -> Result<Vec<NodeConfigPart<'_>>, ParseError> {
    let mut reader = Reader { data, offset: 0, newline: b"\r\n", delimiter: Vec::new() };
    reader.delimiter = format!("--{}", reader.read_boundary()?).into_bytes();
    let mut parts = Vec::new();
    for number in 1.. {
        if !reader.read_delimiter(number == 1)? {
            break;
        }
        let header_offset = reader.offset;
        // nodeadm treats the end of the data inside a part's headers as the end of the document.
        let Some(headers) = reader.read_headers(is_valid_part_header, ParseErrorKind::PartHeader)? else { break };
        let mut is_node_config = false;
        if let Some(value) = headers.get("content-type").filter(|value| !value.is_empty()) {
            let (media_type, _) = parse_media_type(value).ok_or(ParseErrorKind::PartContentType.at(header_offset))?;
            is_node_config = media_type == NODE_CONFIG_TYPE;
        }
        let body = reader.read_body()?;
        if is_node_config {
            let body = match headers.get("content-transfer-encoding") {
                Some(encoding) if encoding.eq_ignore_ascii_case("quoted-printable") => {
                    decode_quoted_printable(body).ok_or(ParseErrorKind::QuotedPrintable.at(header_offset))?.into()
                }
                _ => body.into(),
            };
            parts.push(NodeConfigPart { number, body });
        }
    }
    Ok(parts)
}

/// The first value of each header, by its name in lower case.
type Headers = BTreeMap<String, String>;

struct Reader<'a> {
    data: &'a [u8],
    offset: usize,
    /// The line ending of the first delimiter, which every other delimiter must have.
    newline: &'static [u8],
    /// Two dashes and the boundary.
    delimiter: Vec<u8>,
}

impl<'a> Reader<'a> {
    /// The next line with its line ending. It is empty at the end of the data.
    fn read_line(&mut self) -> &'a [u8] {
        let line = self.data[self.offset..].split_inclusive(|byte| *byte == b'\n').next().unwrap_or_default();
        self.offset += line.len();
        line
    }

    fn is_at_indentation(&self) -> bool {
        matches!(self.data.get(self.offset), Some(b' ' | b'\t'))
    }

    fn read_boundary(&mut self) -> Result<String, ParseError> {
        let headers = self.read_headers(|_, _| true, ParseErrorKind::DocumentHeader)?.unwrap_or_default();
        let content_type = headers.get("content-type").and_then(|value| parse_media_type(value));
        let (_, mut parameters) = content_type
            .filter(|(media_type, _)| media_type.starts_with("multipart/"))
            .ok_or(ParseErrorKind::DocumentHeader.at(0))?;
        parameters.remove("boundary").filter(|boundary| !boundary.is_empty()).ok_or(ParseErrorKind::NoBoundary.at(0))
    }

    /// Returns `None` if the data ends before the blank line. `is_valid` gets each header's name and value.
    fn read_headers(
        &mut self,
        is_valid: fn(&[u8], &[u8]) -> bool,
        error_kind: ParseErrorKind,
    ) -> Result<Option<Headers>, ParseError> {
        if self.is_at_indentation() {
            return Err(error_kind.at(self.offset));
        }
        let mut headers = Headers::new();
        loop {
            let error = error_kind.at(self.offset);
            let first_line = match self.read_line() {
                b"" => return Ok(None),
                b"\n" | b"\r\n" => return Ok(Some(headers)),
                line => line,
            };
            // Only the document's own headers can have their colon on a continuation line.
            if error_kind.is_inside_part() && !first_line.contains(&b':') {
                return Err(error);
            }
            let mut header = trim_blanks(strip_line_ending(first_line)).to_vec();
            while self.is_at_indentation() {
                let line = self.read_line();
                if trim_blanks(line).is_empty() {
                    return Ok(None);
                }
                header.push(b' ');
                header.extend(trim_blanks(strip_line_ending(line)));
            }
            let colon_index = header.iter().position(|byte| *byte == b':').ok_or(error)?;
            let (name, value) = (&header[..colon_index], &header[colon_index + 1..]);
            if !is_valid(name, value) {
                return Err(error);
            }
            let value = String::from_utf8_lossy(value).trim_start_matches([' ', '\t']).to_owned();
            headers.entry(String::from_utf8_lossy(name).to_ascii_lowercase()).or_insert(value);
        }
    }

    /// Returns true after a delimiter that starts a part, and false after the closing delimiter.
    fn read_delimiter(&mut self, is_first: bool) -> Result<bool, ParseError> {
        loop {
            let offset = self.offset;
            let line = self.read_line();
            if line.strip_suffix(b"\n").unwrap_or(line).len() >= MAX_LINE_BYTES {
                return Err(ParseErrorKind::LongLine.at(offset));
            }
            if let Some(suffix) = line.strip_prefix(self.delimiter.as_slice()) {
                if is_first && trim_blanks(suffix) == b"\n" {
                    self.newline = b"\n";
                }
                if trim_blanks(suffix) == self.newline {
                    return Ok(true);
                }
                if suffix.strip_prefix(b"--").map(trim_blanks).is_some_and(|end| end.is_empty() || end == self.newline)
                {
                    return Ok(false);
                }
            }
            if !line.ends_with(b"\n") {
                return Err(ParseErrorKind::Unclosed.at(offset));
            }
            if !is_first && line != self.newline {
                return Err(ParseErrorKind::Delimiter.at(offset));
            }
        }
    }

    /// Stops at the line ending before the next delimiter.
    fn read_body(&mut self) -> Result<&'a [u8], ParseError> {
        let rest = &self.data[self.offset..];
        let starts_with_delimiter = |text: &[u8]| {
            let suffix = text.strip_prefix(self.delimiter.as_slice());
            matches!(suffix, Some([] | [b' ' | b'\t' | b'\r' | b'\n', ..] | [b'-', b'-', ..]))
        };
        let is_body_end = |index: &usize| rest[*index..].strip_prefix(self.newline).is_some_and(starts_with_delimiter);
        let length = if starts_with_delimiter(rest) { Some(0) } else { (0..rest.len()).find(is_body_end) };
        let length = length.ok_or(ParseErrorKind::Unclosed.at(self.data.len().saturating_sub(1)))?;
        self.offset += length;
        Ok(&rest[..length])
    }
}

fn strip_line_ending(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line)
}

fn trim_blanks(mut text: &[u8]) -> &[u8] {
    while let [b' ' | b'\t', rest @ ..] | [rest @ .., b' ' | b'\t'] = text {
        text = rest;
    }
    text
}

fn is_valid_part_header(name: &[u8], value: &[u8]) -> bool {
    let is_name_byte = |byte: &u8| byte.is_ascii_alphanumeric() || b" !#$%&'*+-.^_`|~".contains(byte);
    let is_value_byte = |byte: &u8| !byte.is_ascii_control() || *byte == b'\t';
    !name.is_empty() && name.iter().all(is_name_byte) && value.iter().all(is_value_byte)
}

/// Splits `text` after its leading token, which can be empty.
fn split_token(text: &str) -> (&str, &str) {
    let ends_token = |character: char| !character.is_ascii_graphic() || SPECIAL_CHARACTERS.contains(character);
    text.split_at(text.find(ends_token).unwrap_or(text.len()))
}

/// The media type in lower case, and its parameters.
fn parse_media_type(value: &str) -> Option<(String, BTreeMap<String, String>)> {
    let (media_type, mut rest) = value.split_at(value.find(';').unwrap_or(value.len()));
    let media_type = media_type.trim().to_lowercase();
    let is_token = |text: &str| !text.is_empty() && split_token(text).1.is_empty();
    if !media_type.splitn(2, '/').all(is_token) {
        return None;
    }
    let mut parameters = BTreeMap::new();
    while !matches!(rest.trim(), "" | ";") {
        let (name, after_name) = split_token(rest.trim_start().strip_prefix(';')?.trim_start());
        let (value, after_value) = split_parameter_value(after_name.trim_start().strip_prefix('=')?.trim_start())?;
        let previous_value = parameters.insert(name.to_lowercase(), value.clone());
        if name.is_empty() || previous_value.is_some_and(|previous_value| previous_value != value) {
            return None;
        }
        rest = after_value;
    }
    Some((media_type, parameters))
}

/// Splits `text` after a token or a quoted string.
fn split_parameter_value(text: &str) -> Option<(String, &str)> {
    let Some(quoted) = text.strip_prefix('"') else {
        let (token, rest) = split_token(text);
        return (!token.is_empty()).then(|| (token.to_owned(), rest));
    };
    let (mut value, mut characters) = (String::new(), quoted.char_indices().peekable());
    while let Some((index, character)) = characters.next() {
        match character {
            '"' => return Some((value, &quoted[index + 1..])),
            '\r' | '\n' => return None,
            '\\' => {
                let escaped = characters.next_if(|(_, next)| SPECIAL_CHARACTERS.contains(*next));
                value.push(escaped.map_or(character, |(_, escaped)| escaped));
            }
            _ => value.push(character),
        }
    }
    None
}

fn decode_quoted_printable(body: &[u8]) -> Option<Vec<u8>> {
    let parse_hex_digit = |digit: &u8| char::from(*digit).to_digit(16);
    let mut decoded = Vec::new();
    for whole_line in body.split_inclusive(|byte| *byte == b'\n') {
        if whole_line.len() > MAX_LINE_BYTES {
            return None;
        }
        let content_length = whole_line.iter().rposition(|byte| !b" \t\r\n".contains(byte)).map_or(0, |last| last + 1);
        let (content, padding) = whole_line.split_at(content_length);
        let (mut rest, line_ending) = match (content.strip_suffix(b"="), trim_blanks(padding)) {
            (Some(content), b"\n" | b"\r\n") | (Some(content @ [_, ..]), b"") => (content, b"".as_slice()),
            (Some(_), _) => return None,
            (None, _) => (content, &whole_line[strip_line_ending(whole_line).len()..]),
        };
        while let [byte, following @ ..] = rest {
            rest = following;
            match (byte, following) {
                (b'=', [high, low, following @ ..])
                    if let Some((high, low)) = parse_hex_digit(high).zip(parse_hex_digit(low)) =>
                {
                    decoded.push(u8::try_from(high * 16 + low).ok()?);
                    rest = following;
                }
                (b'=', [] | [b'\r', ..]) => return None,
                _ if byte.is_ascii_control() && !b"\t\r".contains(byte) => return None,
                _ => decoded.push(*byte),
            }
        }
        decoded.extend(line_ending);
    }
    Some(decoded)
}
