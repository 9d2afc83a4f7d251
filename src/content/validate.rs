//! What counts as a site's content. Content is checked in place: no tree is built and no byte changes.

use serde::de::IgnoredAny;

use super::{limits::Excess, strings::extent};

/// The most levels of nesting. Real sites have about 15.
pub const DEEPEST: usize = 256;

/// Why some bytes are not valid content.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Flaw {
    #[error("it is empty, which would wipe the site")]
    Empty,
    #[error("it has no blocks, which would wipe the site")]
    NoBlocks,
    #[error("it is not a JSON object of blocks, which would wipe the site")]
    NotAnObject,
    #[error("line {line}: it is not {encoding} text")]
    NotText { line: usize, encoding: &'static str },
    #[error("it has a NUL among its first bytes, like UTF-16 without a byte order mark: save it as UTF-8")]
    UnmarkedUtf16,
    #[error("line {line}, column {column}: it is not JSON: {cause}")]
    Syntax { line: usize, column: usize, cause: String },
    #[error("line {line}: it is nested more than {DEEPEST} levels deep")]
    TooDeep { line: usize },
    #[error("it is larger than --max-content ({})", bytesize::ByteSize(*.limit))]
    TooLarge { limit: u64 },
    #[error(transparent)]
    PastALimit(#[from] Excess),
}

/// Accepts a JSON object with at least one block. Taking its inventory then checks the [limits](super::limits).
pub fn validate(content: &str) -> Result<(), Flaw> {
    validate_json(content, DEEPEST)?;
    let inside = content.trim_ascii().strip_prefix('{').ok_or(Flaw::NotAnObject)?;
    if inside.trim_ascii_start().starts_with('}') { Err(Flaw::NoBlocks) } else { Ok(()) }
}

/// Accepts any one JSON value that nests no deeper than `deepest`.
pub fn validate_json(text: &str, deepest: usize) -> Result<(), Flaw> {
    let json = text.as_bytes();
    if json.trim_ascii().is_empty() {
        return Err(Flaw::Empty);
    }
    if let Some(offset) = too_deep_at(json, deepest) {
        return Err(Flaw::TooDeep { line: line_at(json, offset) });
    }
    serde_json::from_str::<IgnoredAny>(text).map(drop).map_err(|error| syntax(text, &error))
}

pub(super) fn line_at(text: &[u8], offset: usize) -> usize {
    1 + memchr::memchr_iter(b'\n', text.get(..offset).unwrap_or(text)).count()
}

/// Where the nesting first passes `deepest`. serde_json sets no limit on a value that it skips.
fn too_deep_at(json: &[u8], deepest: usize) -> Option<usize> {
    let (mut at, mut depth) = (0, 0usize);
    while let Some(byte) = json.get(at) {
        at += 1;
        match byte {
            b'{' | b'[' if depth == deepest => return Some(at),
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            b'"' => at += extent(json.get(at - 1..)?)?.length - 1,
            _ => {}
        }
    }
    None
}

/// Names the usual mistakes of a file edited by hand, from what stands where the parser stopped.
fn syntax(text: &str, error: &serde_json::Error) -> Flaw {
    let (line, column) = (error.line(), error.column());
    let line_start: usize = text.split_inclusive('\n').take(line.saturating_sub(1)).map(str::len).sum();
    let (before, rest) = text.as_bytes().split_at((line_start + column).saturating_sub(1).min(text.len()));
    let cause = if [b"<<<<<<<", b"=======", b">>>>>>>"].iter().any(|marker| rest.starts_with(*marker)) {
        "an unresolved merge conflict".into()
    } else if rest.starts_with(b"//") || rest.starts_with(b"/*") {
        "a comment".into()
    } else if matches!(rest.first(), Some(b'}' | b']')) && before.trim_ascii_end().ends_with(b",") {
        "a trailing comma".into()
    } else {
        error.to_string().replace(&format!(" at line {line} column {column}"), "")
    };
    Flaw::Syntax { line, column, cause }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_javascript_reads_is_accepted() {
        for text in [r#"{"a":"\ud800"}"#, r#"{"\udc00":1e999}"#, " \r\n{\t\"a\": 123456789012345678901234567890 }\n"] {
            assert_eq!(validate(text), Ok(()), "{text}");
        }
    }

    #[test]
    fn brackets_inside_strings_are_not_nesting() {
        let text = format!(r#"{{"a":"\\","b":"\"{}"}}"#, "[".repeat(1000));
        assert_eq!(validate(&text), Ok(()));
        let nested = |n: usize| format!(r#"{{"a":{}{}}}"#, "[".repeat(n - 1), "]".repeat(n - 1));
        assert_eq!(validate(&nested(DEEPEST)), Ok(()));
        assert_eq!(validate(&nested(DEEPEST + 1)), Err(Flaw::TooDeep { line: 1 }));
    }

    #[test]
    fn content_cannot_break_out_of_the_request_body() {
        assert!(matches!(validate(r#"{"a":1},"decofile":{}"#), Err(Flaw::Syntax { .. })));
    }
}
