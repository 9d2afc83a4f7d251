//! Making text from outside safe to show.

/// Escapes whatever could steer a terminal or forge a log line, and cuts the result to `most` characters.
pub fn printable(text: &str, most: usize) -> String {
    let (mut safe, mut length) = (String::new(), 0);
    for c in text.chars() {
        let escape = is_unprintable(c).then(|| c.escape_default());
        length += escape.as_ref().map_or(1, ExactSizeIterator::len);
        if length > most {
            safe.push('…');
            break;
        }
        match escape {
            Some(escape) => safe.extend(escape),
            None => safe.push(c),
        }
    }
    safe
}

/// Whether `c` is a control character, a line separator or a mark that reorders text.
pub fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// "1 pod", "2 pods".
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

/// The first few items, and how many were left out.
pub fn first_few(items: impl ExactSizeIterator<Item = String>) -> String {
    const SHOWN: usize = 5;
    let more = items.len().saturating_sub(SHOWN);
    let shown = items.take(SHOWN).collect::<Vec<_>>().join(", ");
    if more == 0 { shown } else { format!("{shown} and {more} more") }
}
