//! User data as bytes, and its base64 and gzip encodings.

use crate::util::text::decode_base64;
use std::{borrow::Cow, fmt, io::Read};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::MultiGzDecoder;

use super::{Diagnostic, ERROR};

/// EC2's limit on user data, before base64.
pub const MAX_BYTES: usize = 16_384;
/// Limits decompression. Real text that compresses to [`MAX_BYTES`] is much smaller.
pub(super) const MAX_GUNZIPPED_BYTES: usize = 256 * 1024;
const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];

/// User data as the node reads it, without the base64 of the EC2 API.
#[derive(Clone, PartialEq, Eq)]
pub struct UserData(Vec<u8>);

impl UserData {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }

    pub fn from_base64(encoded: &str) -> Option<Self> {
        decode_base64(encoded.as_bytes()).map(Self)
    }

    pub fn to_base64(&self) -> String {
        encode_base64(&self.0)
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The decompressed text, with control characters escaped.
    pub fn to_printable_text(&self) -> String {
        let bytes = match gunzip(&self.0) {
            Ok(bytes) => bytes,
            Err(error) => return format!("(the user data {error})\n"),
        };
        crate::util::text::escape_control_characters(&String::from_utf8_lossy(&bytes).replace("\r\n", "\n"))
    }

    /// Fails if `text` exceeds EC2's size limit.
    pub(super) fn from_rendered(text: String) -> Result<Self, Diagnostic> {
        check_size(text.len()).map(|()| Self(text.into_bytes()))
    }
}

impl fmt::Debug for UserData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "UserData({} bytes)", self.0.len())
    }
}

pub(super) fn check_size(bytes: usize) -> Result<(), Diagnostic> {
    if bytes <= MAX_BYTES {
        return Ok(());
    }
    Err(ERROR.with_message(format!(
        "the user data is {bytes} bytes, and EC2 allows at most {MAX_BYTES}: \
         download large files at boot, or include them in the AMI"
    )))
}

pub(super) fn encode_base64(bytes: &[u8]) -> String {
    BASE64_STANDARD.encode(bytes)
}

/// Decodes `bytes` if they are base64 of text or gzip. A word like `poweroff` is valid base64, but decodes to neither.
pub(super) fn decode_if_base64(bytes: &[u8]) -> Option<Vec<u8>> {
    let is_text = |text: &str| {
        text.len() > 3 && text.chars().all(|character| !character.is_control() || character.is_ascii_whitespace())
    };
    decode_base64(bytes).filter(|decoded| is_gzip(decoded) || str::from_utf8(decoded).is_ok_and(is_text))
}

pub(super) fn is_gzip(bytes: &[u8]) -> bool {
    bytes.starts_with(GZIP_MAGIC)
}

#[derive(Debug, thiserror::Error)]
pub(super) enum GzipError {
    #[error("is corrupt gzip")]
    Corrupt,
    #[error("is gzip that expands to more than {MAX_GUNZIPPED_BYTES} bytes")]
    TooLarge,
}

/// Decompresses gzip, and returns any other input unchanged.
pub(super) fn gunzip(bytes: &[u8]) -> Result<Cow<'_, [u8]>, GzipError> {
    if !is_gzip(bytes) {
        return Ok(Cow::Borrowed(bytes));
    }
    let mut plain = Vec::new();
    match MultiGzDecoder::new(bytes).take(MAX_GUNZIPPED_BYTES as u64 + 1).read_to_end(&mut plain) {
        Err(_) => Err(GzipError::Corrupt),
        Ok(length) if length > MAX_GUNZIPPED_BYTES => Err(GzipError::TooLarge),
        Ok(_) => Ok(Cow::Owned(plain)),
    }
}

/// The number of the line that contains byte `offset`, counted from 1.
pub(super) fn find_line_number(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
}
