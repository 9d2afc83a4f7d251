//! Turning bytes into text.

use std::borrow::Cow;

use bytes::Bytes;
use encoding_rs::UTF_8;

use super::validate::{Flaw, line_at};

/// Decodes UTF-8, or UTF-16 that has a byte order mark. The mark is not part of the text.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Flaw> {
    let (text, encoding, malformed) = UTF_8.decode(bytes);
    if text.bytes().take(2).any(|byte| byte == 0) {
        return Err(Flaw::UnmarkedUtf16);
    }
    if malformed {
        let offset = text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0);
        return Err(Flaw::NotText { line: line_at(text.as_bytes(), offset), encoding: encoding.name() });
    }
    Ok(text)
}

/// Decodes what arrived in a message, where only UTF-8 is allowed, and gives the part of `bytes` that is text.
///
/// Nothing is copied, so a worker holds no content outside its memory budget. `check` sees the text.
pub fn decode_in_place(bytes: &Bytes, check: impl FnOnce(&str) -> Result<(), Flaw>) -> Result<Bytes, Flaw> {
    if let Some(offset) = Some(encoding_rs::Encoding::utf8_valid_up_to(bytes)).filter(|valid| *valid < bytes.len()) {
        return Err(Flaw::NotText { line: line_at(bytes, offset), encoding: UTF_8.name() });
    }
    let text = decode(bytes)?;
    check(&text)?;
    Ok(bytes.slice(bytes.len() - text.len()..))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_names_the_encoding_and_the_line() {
        let error = |bytes: &[u8]| decode(bytes).unwrap_err().to_string();
        assert_eq!(error(b"{\n\"promo\xe7\xe3o\""), "line 2: it is not UTF-8 text");
        assert_eq!(error(b"\xff\xfe{\0\n\0\x00\xd8"), "line 2: it is not UTF-16LE text");
        for unmarked in [&b"{\0\xe7\0}\0"[..], b"\0{\0}"] {
            assert!(error(unmarked).contains("UTF-16 without a byte order mark"));
        }
    }

    #[test]
    fn a_message_is_utf_8_with_or_without_a_mark() {
        let read = |bytes: &'static [u8]| decode_in_place(&Bytes::from_static(bytes), |_| Ok(()));
        assert_eq!(read(b"\xef\xbb\xbf{}").unwrap(), "{}");
        assert_eq!(read(b"\xff\xfe{\0}\0"), Err(Flaw::NotText { line: 1, encoding: "UTF-8" }));
    }
}
