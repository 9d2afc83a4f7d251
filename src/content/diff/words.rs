//! A field's values as a person reads them: escapes as their characters, and in long text the changed words marked.

use std::{
    fmt,
    time::{Duration, Instant},
};

use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};

use super::{Field, tree::around_surrogates};
use crate::{content::value::characters, domain::text::is_unprintable};

/// In shorter values, the change is seen without marks.
const SHORTEST_MARKED: usize = 48;
/// How many unchanged characters are kept on each side of a change.
const CONTEXT: usize = 40;
/// If the first change and the last are more bytes apart, all that lies between them is marked.
const LONGEST_COMPARED: usize = 256 << 10;
/// The time for comparing words in all the fields of one diff. Once that is spent, everything between a value's first
/// change and its last is marked.
const COMPARED_WITHIN: Duration = Duration::from_secs(2);

/// A stretch of a value. Print its text through [`Visible`].
#[derive(Debug, PartialEq)]
pub struct Piece {
    pub text: String,
    pub is_marked: bool,
}

/// Shows text with a name in place of each character that cannot be seen, or could steer a terminal.
pub struct Visible<'a>(pub &'a str);

/// Marks the changed words in the fields of one diff.
pub struct Marker {
    time_left: Duration,
}

impl Default for Marker {
    fn default() -> Self {
        Self { time_left: COMPARED_WITHIN }
    }
}

impl Marker {
    /// The value before and after. Long unchanged stretches are shortened, and nothing that changed is.
    pub fn sides(&mut self, field: &Field) -> [Option<Vec<Piece>>; 2] {
        match [&field.before, &field.after].map(|side| side.as_ref().map(|json| plain(json.get()))) {
            [Some(old), Some(new)] if old.len().max(new.len()) >= SHORTEST_MARKED => {
                let begun = Instant::now();
                let sides = marked(&old, &new, self.time_left);
                self.time_left = self.time_left.saturating_sub(begun.elapsed());
                sides.map(Some)
            }
            sides => sides.map(|side| side.map(|text| vec![Piece { text, is_marked: false }])),
        }
    }
}

/// JSON on one line, with the characters of its strings in place of their escapes.
pub(super) fn plain(json: &str) -> String {
    let (mut plain, mut string_start, mut is_escaped) = (String::with_capacity(json.len()), None, false);
    for (at, c) in json.char_indices() {
        match (string_start, c) {
            (None, '"') => string_start = Some(at),
            (None, ',' | ':') => plain.extend([c, ' ']),
            (None, _) if c.is_whitespace() => {}
            (None, _) => plain.push(c),
            (Some(start), '"') if !is_escaped => {
                plain.push('"');
                for (text, surrogate) in
                    around_surrogates(&characters(&json.as_bytes()[start..=at]).unwrap_or_default())
                {
                    plain += text;
                    plain.extend(surrogate.map(|lone| format!("⟨U+{lone:04X}⟩")));
                }
                plain.push('"');
                string_start = None;
            }
            (Some(_), _) => is_escaped = c == '\\' && !is_escaped,
        }
    }
    plain
}

/// A word is a run of letters and digits, or any other character by itself.
fn words(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let first = rest.chars().next()?;
        let length = rest.find(|c: char| !c.is_alphanumeric()).unwrap_or(rest.len()).max(first.len_utf8());
        let word;
        (word, rest) = rest.split_at(length);
        Some(word)
    })
}

fn marked(old: &str, new: &str, time_left: Duration) -> [Vec<Piece>; 2] {
    let head: usize = words(old).zip(words(new)).take_while(|(old, new)| old == new).map(|(word, _)| word.len()).sum();
    let (head, old, new) = (&old[..head], &old[head..], &new[head..]);
    let shared = old.chars().rev().zip(new.chars().rev()).take_while(|(old, new)| old == new);
    let tail = &old[old.len() - shared.map(|(c, _)| c.len_utf8()).sum::<usize>()..];
    // The shared end may begin inside a word that changed.
    let tail = tail.trim_start_matches(char::is_alphanumeric);
    let (old, new) = (&old[..old.len() - tail.len()], &new[..new.len() - tail.len()]);

    let mut sides = [Vec::new(), Vec::new()];
    add_unchanged(&mut sides, head, 0, CONTEXT);
    if old.len().max(new.len()) > LONGEST_COMPARED || time_left.is_zero() {
        add_changed(&mut sides, [old, new]);
    } else {
        let (old, new): (Vec<&str>, Vec<&str>) = (words(old).collect(), words(new).collect());
        let deadline = Some(Instant::now() + time_left);
        for operation in capture_diff_slices_deadline(Algorithm::Myers, &old, &new, deadline) {
            let (tag, in_old, in_new) = operation.as_tag_tuple();
            let (old, new) = (old[in_old].concat(), new[in_new].concat());
            // A space between two changed words belongs to the changed phrase.
            match tag == DiffTag::Equal && old != " " {
                true => add_unchanged(&mut sides, &old, CONTEXT, CONTEXT),
                false => add_changed(&mut sides, [&old, &new]),
            }
        }
    }
    add_unchanged(&mut sides, tail, CONTEXT, 0);
    sides
}

/// A long `text` is shortened to its first `at_start` and its last `at_end` characters.
fn add_unchanged(sides: &mut [Vec<Piece>; 2], text: &str, at_start: usize, at_end: usize) {
    let length = text.chars().count();
    let text: String = match length > at_start + at_end + CONTEXT {
        true => text.chars().take(at_start).chain(['…']).chain(text.chars().skip(length - at_end)).collect(),
        false => text.into(),
    };
    sides.iter_mut().for_each(|side| add(side, &text, false));
}

fn add_changed(sides: &mut [Vec<Piece>; 2], texts: [&str; 2]) {
    sides.iter_mut().zip(texts).for_each(|(side, text)| add(side, text, true));
}

fn add(side: &mut Vec<Piece>, text: &str, is_marked: bool) {
    match side.last_mut() {
        _ if text.is_empty() => {}
        Some(last) if last.is_marked == is_marked => last.text += text,
        _ => side.push(Piece { text: text.into(), is_marked }),
    }
}

/// Combining accents count as invisible, since `c` with a combining cedilla looks like `ç` but is different text.
fn is_invisible(c: char) -> bool {
    is_unprintable(c)
        || (c.is_whitespace() && c != ' ')
        || matches!(
            u32::from(c),
            0xad | 0x300..=0x36f | 0x61c | 0x115f..=0x1160 | 0x17b4..=0x17b5 | 0x180b..=0x180f | 0x200b..=0x200d
                | 0x2060..=0x206f | 0x2800 | 0x3164 | 0xfe00..=0xfe0f | 0xfeff | 0xffa0 | 0xfff9..=0xfffb
                | 0xe0000..=0xe0fff
        )
}

impl fmt::Display for Visible<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for part in self.0.split_inclusive(is_invisible) {
            let last = part.chars().next_back().filter(|c| is_invisible(*c));
            f.write_str(&part[..part.len() - last.map_or(0, char::len_utf8)])?;
            match last {
                None => {}
                Some('\n') => f.write_str("⟨new line⟩")?,
                Some('\t') => f.write_str("⟨tab⟩")?,
                Some('\u{a0}') => f.write_str("⟨no-break space⟩")?,
                Some('\u{200b}') => f.write_str("⟨zero-width space⟩")?,
                Some(other) => write!(f, "⟨U+{:04X}⟩", u32::from(other))?,
            }
        }
        Ok(())
    }
}
