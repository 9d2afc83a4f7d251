//! Searching the rows of a page, and showing which filters are on.

use maud::{Markup, html};

use super::parts::shown;

const MOST_WORDS: usize = 10;

/// The words of a search, all of which a row must have.
pub struct Words(Vec<String>);

impl Words {
    pub fn of(query: &str) -> Self {
        Self(query.split_whitespace().take(MOST_WORDS).map(str::to_lowercase).collect())
    }

    /// Whether the text has all the words. `text` is called only if there is something to look for.
    pub fn are_in(&self, text: impl FnOnce() -> String) -> bool {
        self.0.is_empty() || {
            let text = text().to_lowercase();
            self.0.iter().all(|word| has(&text, word))
        }
    }
}

/// A number is found only whole, so that letter 12 is not also letter 120.
fn has(text: &str, word: &str) -> bool {
    match word.bytes().all(|byte| byte.is_ascii_digit()) {
        true => text.split(|c: char| !c.is_ascii_digit()).any(|number| number == word),
        false => text.contains(word),
    }
}

/// What a reader sees of a row, so that a search finds all of that. Times are left out, since their digits would match
/// numbers by chance.
pub fn text_of(row: &Markup) -> String {
    let mut text = String::new();
    // The template has escaped every other angle bracket.
    for (tag, after) in row.0.split('<').filter_map(|part| part.split_once('>')) {
        if !matches!(tag, "/span" | "wbr") {
            text.push(' ');
        }
        if !tag.starts_with("time ") && tag != "small" {
            text += after;
        }
    }
    text.replace("&lt;", "<").replace("&gt;", ">").replace("&quot;", "\"").replace("&amp;", "&")
}

/// The filters that have a value, each with a link that removes it. A filter is given as its label, parameter and
/// value.
pub fn active_filters(path: &str, filters: &[(&str, &str, &str)]) -> Markup {
    let active: Vec<_> = filters.iter().filter(|(.., value)| !value.is_empty()).collect();
    let without = |gone: &str| {
        let others = active.iter().filter(|(_, name, _)| *name != gone).map(|(_, name, value)| (*name, *value));
        super::parts::with_query(path, &others.collect::<Vec<_>>())
    };
    html! {
        @if !active.is_empty() {
            ul #filters .filters aria-label="Filters" {
                @for (label, name, value) in &active {
                    li { a href=(without(name)) title="Remove this filter" { (label) ": " strong { (shown(value)) } } }
                }
                @if active.len() > 1 { li { a.plain href=(path) { "Clear all" } } }
            }
        }
    }
}
