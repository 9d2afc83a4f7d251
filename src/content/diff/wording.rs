//! A diff's blocks in an editor's terms, for the command and the console alike.

use std::collections::{HashMap, HashSet};

use percent_encoding::percent_decode_str;

use super::{Diff, Edits, Field, Label, tree::Tree, words::Visible};
use crate::domain::text::{count, first_few};

/// In bytes.
const LONGEST_NAME: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub enum Verb {
    Added,
    Removed,
    Renamed,
    Rerouted,
    Changed,
}

/// What became of one block, or of one path.
pub struct Entry<'d> {
    pub verb: Verb,
    /// A page is called by its name and path, and any other block by its id. The title and `detail` are safe to print.
    pub title: String,
    /// What an added or removed block is, or where a path leads. Empty for other changes.
    pub detail: String,
    pub edits: &'d Edits,
}

struct Labels<'d>(HashMap<&'d str, &'d Label>);

static NO_EDITS: Edits = Edits { fields: Vec::new(), has_more: false };

/// A name or a path from the content, made safe to print. A long name keeps both ends, since names often differ only at
/// the end.
pub fn name(text: &str) -> String {
    if text.len() <= LONGEST_NAME {
        return Visible(text).to_string();
    }
    let (start, end) =
        (text.floor_char_boundary(LONGEST_NAME / 2), text.ceil_char_boundary(text.len() - LONGEST_NAME / 2));
    format!("{}…{}", Visible(&text[..start]), Visible(&text[end..]))
}

impl Labels<'_> {
    fn title(&self, id: &str) -> String {
        match self.0.get(id) {
            Some(Label { name: Some(known), path: Some(path), .. }) if !known.trim().is_empty() => {
                format!("{} ({})", name(known), name(path))
            }
            Some(Label { path: Some(path), .. }) => {
                format!("{} ({})", name(&percent_decode_str(id).decode_utf8_lossy()), name(path))
            }
            _ => name(id),
        }
    }

    /// Two pages can have one name and one path, and only their ids then tell them apart.
    fn titles(&self, ids: [&str; 2]) -> [String; 2] {
        match ids.map(|id| self.title(id)) {
            [one, other] if one == other => ids.map(|id| format!("{one} [{}]", name(id))),
            titles => titles,
        }
    }

    fn what(&self, id: &str) -> String {
        match self.0.get(id) {
            Some(Label { path: Some(_), .. }) => "a page".into(),
            Some(Label { kind: Some(kind), .. }) => name(kind),
            _ => String::new(),
        }
    }
}

impl Diff {
    pub fn entries(&self) -> Vec<Entry<'_>> {
        let labels = Labels(self.labels.iter().map(|label| (label.block.as_str(), label)).collect());
        let renamed: HashSet<&String> = self.renamed.iter().flat_map(|it| [&it.from, &it.to]).collect();
        let mut entries = Vec::new();
        let mut add = |verb, title, detail, edits| entries.push(Entry { verb, title, detail, edits });
        for (verb, ids) in [(Verb::Added, &self.added), (Verb::Removed, &self.removed)] {
            for id in ids.iter().filter(|id| !renamed.contains(id)) {
                add(verb, labels.title(id), labels.what(id), &NO_EDITS);
            }
        }
        for block in &self.renamed {
            add(Verb::Renamed, labels.titles([&block.from, &block.to]).join(" → "), String::new(), &block.edits);
        }
        for route in &self.rerouted {
            let [before, after] = labels.titles([&route.before, &route.after]);
            add(
                Verb::Rerouted,
                name(&route.path),
                format!("now goes to {after}, and no longer to {before}"),
                &NO_EDITS,
            );
        }
        for block in &self.changed {
            add(Verb::Changed, labels.title(&block.block), String::new(), &block.edits);
        }
        entries
    }

    /// The first few blocks by name, for a line of a history. The text is safe to print.
    pub fn headline(&self) -> String {
        let mut entries = self.entries();
        entries.sort_by_key(|entry| entry.verb != Verb::Changed);
        let words = |Entry { verb, title, .. }: Entry<'_>| match verb {
            Verb::Changed => title,
            verb => format!("{} {title}", verb.to_string().to_lowercase()),
        };
        if entries.is_empty() { self.summary() } else { first_few(entries.into_iter().map(words)) }
    }

    pub fn summary(&self) -> String {
        let renamed = self.renamed.len();
        let (added, removed) = (count(self.added.len() - renamed, "block"), self.removed.len() - renamed);
        let mut summary = match self.is_empty() {
            true => "no block differs".into(),
            false => format!("{added} added, {removed} removed, {} changed", self.changed.len()),
        };
        if renamed > 0 {
            summary += &format!(", {renamed} renamed");
        }
        if !self.rerouted.is_empty() {
            summary += &format!("; {} rerouted", count(self.rerouted.len(), "path"));
        }
        summary
    }
}

impl Field {
    /// For a move, what was moved and from where. The text is safe to print.
    pub fn movement(&self) -> Option<String> {
        let from = self.moved_from?;
        let item = self.after.as_ref().and_then(|item| {
            let tree = Tree::new(item.get()).ok()?;
            let item = tree.root();
            Some(name(&item.kind().and_then(|kind| kind.string()).unwrap_or_else(|| super::words::plain(item.text()))))
        });
        Some(format!("{} moved here from [{from}]", item.as_deref().unwrap_or("an item")))
    }
}
