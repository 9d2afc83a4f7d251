//! Finding where a JSON string ends, which is the most frequent step of every pass over some content.

/// A word in which each byte is 1.
const ONES: u64 = u64::from_le_bytes([1; 8]);
/// Most strings end within this many words. For those, a call of `memchr` would cost more than the search.
const WORDS_WITHOUT_MEMCHR: usize = 8;

pub(super) struct Extent {
    /// The length of the string as it is written, with both quotes.
    pub length: usize,
    pub has_escapes: bool,
}

/// The extent of the string whose opening quote is the first byte of `text`. `None` if the string does not end.
#[inline(always)]
pub(super) fn extent(text: &[u8]) -> Option<Extent> {
    let (mut at, mut has_escapes) = (1, false);
    loop {
        at += next_quote_or_backslash(text.get(at..)?)?;
        if text.get(at) == Some(&b'"') {
            return Some(Extent { length: at + 1, has_escapes });
        }
        (at, has_escapes) = (at + 2, true);
    }
}

#[inline(always)]
fn next_quote_or_backslash(text: &[u8]) -> Option<usize> {
    let mut at = 0;
    for word in text.as_chunks::<8>().0.iter().take(WORDS_WITHOUT_MEMCHR) {
        let word = u64::from_le_bytes(*word);
        let found = mark_first(word, b'"') | mark_first(word, b'\\');
        if found != 0 {
            return Some(at + found.trailing_zeros() as usize / 8);
        }
        at += 8;
    }
    Some(at + memchr::memchr2(b'"', b'\\', text.get(at..)?)?)
}

/// A word whose lowest set bit lies in the first byte of `word` that equals `byte`, or 0 if no byte does.
fn mark_first(word: u64, byte: u8) -> u64 {
    // The bytes that match become zero, and only a zero gains its top bit when 1 is taken from it.
    let differences = word ^ (ONES * u64::from(byte));
    differences.wrapping_sub(ONES) & !differences & (ONES << 7)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_string_ends_at_its_first_plain_quote_whatever_its_length_and_bytes() {
        for filler in (0..=u8::MAX).filter(|byte| !b"\"\\".contains(byte)) {
            for (run, escape) in (0..80).flat_map(|run| [&b""[..], br#"\""#, br"\\"].map(|escape| (run, escape))) {
                let string = [b"\"", &vec![filler; run][..], escape, &vec![filler; run][..], b"\""].concat();
                for rest in [&b""[..], br#","\\next one""#] {
                    let found = extent(&[&string[..], rest].concat()).unwrap();
                    assert_eq!((found.length, found.has_escapes), (string.len(), !escape.is_empty()));
                }
                assert!(extent(&string[..string.len() - 1]).is_none());
            }
        }
    }
}
