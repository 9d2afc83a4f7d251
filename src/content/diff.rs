//! What differs between two decofiles, by value and down to the field. Only what differs in its text is parsed.

use std::collections::HashMap;

use serde::Serialize;
use serde_json::value::RawValue;

use super::{blocks::Members, value};
use crate::domain::text::count;

/// The most fields that are listed for one block.
const MOST_FIELDS: usize = 1000;

#[derive(Debug, Default, Serialize)]
pub struct Diff {
    pub added: Vec<String>,
    pub removed: Vec<String>,
    pub changed: Vec<ChangedBlock>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ChangedBlock {
    pub block: String,
    pub fields: Vec<Field>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_more: bool,
}

/// A side that lacks the field is left out.
#[derive(Debug, Serialize)]
pub struct Field {
    /// Such as `sections[2].title`. It is empty for the block itself.
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Box<RawValue>>,
}

impl Field {
    /// Each side on one line of about `most` characters, which shows where the two begin to differ.
    pub fn excerpts(&self, most: usize) -> [Option<String>; 2] {
        let one_line = |side: &RawValue| side.get().lines().map(str::trim).collect::<String>();
        let [before, after] = [&self.before, &self.after].map(|side| side.as_deref().map(one_line));
        let shared = before
            .iter()
            .zip(&after)
            .flat_map(|(old, new)| old.chars().zip(new.chars()))
            .take_while(|(old, new)| old == new)
            .count();
        let skipped = if shared > most / 2 { shared - most / 4 } else { 0 };
        let excerpt = |text: String| {
            let mut rest = text.chars().skip(skipped);
            let shown: String = rest.by_ref().take(most).collect();
            format!("{}{shown}{}", if skipped > 0 { "…" } else { "" }, if rest.next().is_some() { "…" } else { "" })
        };
        [before.map(excerpt), after.map(excerpt)]
    }
}

impl Diff {
    /// Both must be valid decofiles, which bounds their nesting.
    pub fn between(before: &str, after: &str) -> Result<Self, serde_json::Error> {
        let mut diff = Self::default();
        for (id, old, new) in paired(serde_json::from_str(before)?, serde_json::from_str(after)?) {
            match (old, new) {
                (None, _) => diff.added.push(id),
                (_, None) => diff.removed.push(id),
                _ => {
                    let mut fields = Vec::new();
                    compare(String::new(), old, new, &mut fields);
                    let has_more = fields.len() > MOST_FIELDS;
                    fields.truncate(MOST_FIELDS);
                    diff.changed.extend((!fields.is_empty()).then_some(ChangedBlock { block: id, fields, has_more }));
                }
            }
        }
        Ok(diff)
    }

    pub fn summary(&self) -> String {
        if self.is_empty() {
            return "no block differs".into();
        }
        format!(
            "{} added, {} removed, {} changed",
            count(self.added.len(), "block"),
            self.removed.len(),
            self.changed.len()
        )
    }

    pub fn is_empty(&self) -> bool {
        self.added.is_empty() && self.removed.is_empty() && self.changed.is_empty()
    }
}

type Side<'a> = Option<&'a RawValue>;

/// Each key of either, in the order of `after` and then of `before`.
fn paired<'a>(Members(before): Members<'a>, Members(after): Members<'a>) -> Vec<(String, Side<'a>, Side<'a>)> {
    let mut old: HashMap<&str, &RawValue> = before.iter().map(|(key, value)| (key.as_str(), *value)).collect();
    let mut pairs: Vec<_> =
        after.into_iter().map(|(key, value)| (old.remove(key.as_str()), key, Some(value))).collect();
    pairs.extend(
        before
            .iter()
            .filter(|(key, _)| old.contains_key(key.as_str()))
            .map(|(key, value)| (Some(*value), key.clone(), None)),
    );
    pairs.into_iter().map(|(old, key, new)| (key, old, new)).collect()
}

fn are_equal(one: &RawValue, other: &RawValue) -> bool {
    one.get() == other.get() || value::hash(one.get().as_bytes()) == value::hash(other.get().as_bytes())
}

fn compare(path: String, before: Side<'_>, after: Side<'_>, fields: &mut Vec<Field>) {
    if fields.len() > MOST_FIELDS {
        return;
    }
    if let (Some(old), Some(new)) = (before, after) {
        if old.get() == new.get() {
            return;
        }
        if let (Ok(old), Ok(new)) = (serde_json::from_str(old.get()), serde_json::from_str(new.get())) {
            return paired(old, new)
                .into_iter()
                .for_each(|(key, old, new)| compare(member_path(&path, &key), old, new, fields));
        }
        if let (Ok(old), Ok(new)) =
            (serde_json::from_str::<Vec<_>>(old.get()), serde_json::from_str::<Vec<_>>(new.get()))
        {
            return compare_items(&path, &old, &new, fields);
        }
        if are_equal(old, new) {
            return;
        }
    }
    fields.push(Field { path, before: before.map(ToOwned::to_owned), after: after.map(ToOwned::to_owned) });
}

/// The items that the two share at their ends are matched up, so that an insertion is one change.
fn compare_items(path: &str, old: &[&RawValue], new: &[&RawValue], fields: &mut Vec<Field>) {
    let moved = match old.len() == new.len() {
        true => 0,
        false => old.iter().rev().zip(new.iter().rev()).take_while(|(old, new)| are_equal(old, new)).count(),
    };
    let (old, new) = (&old[..old.len() - moved], &new[..new.len() - moved]);
    for index in 0..old.len().max(new.len()) {
        compare(format!("{path}[{index}]"), old.get(index).copied(), new.get(index).copied(), fields);
    }
}

fn member_path(parent: &str, key: &str) -> String {
    match !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '$')) {
        true if parent.is_empty() => key.into(),
        true => format!("{parent}.{key}"),
        false => format!("{parent}[{}]", serde_json::Value::from(key)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn diff(before: &str, after: &str) -> serde_json::Value {
        serde_json::from_str(&serde_json::to_string(&Diff::between(before, after).unwrap()).unwrap()).unwrap()
    }

    #[test]
    fn blocks_are_added_removed_and_changed_down_to_the_field() {
        let before = r#"{"gone":{},"home":{"sections":[{"a":1},{"title":"Old","x y":null}],"list":[1,2,3]},"n":1}"#;
        let after = r#"{"new":{},"home":{"sections":[{"a":1},{"title":"New"}],"list":[1,9,2,3]},"n":[]}"#;
        let home = json!([
            { "path": "sections[1].title", "before": "Old", "after": "New" },
            { "path": "sections[1][\"x y\"]", "before": null },
            { "path": "list[1]", "after": 9 },
        ]);
        let changed = json!([{ "block": "home", "fields": home }, { "block": "n", "fields": [{ "path": "", "before": 1, "after": [] }] }]);
        assert_eq!(diff(before, after), json!({ "added": ["new"], "removed": ["gone"], "changed": changed }));
    }

    #[test]
    fn key_order_white_space_and_spelling_are_no_change() {
        let (before, after) = (
            r#"{"a":{"x":1.10,"y":["é","\ud800"]},"b":1e2}"#,
            r#"{"b":100,"a":{ "y":[ "\u00e9", "\uD800" ], "x":1.1}}"#,
        );
        assert!(Diff::between(before, after).unwrap().is_empty());
        let deep = |leaf: &str| format!(r#"{{"a":{}{leaf}{}}}"#, "[".repeat(255), "]".repeat(255));
        assert_eq!(Diff::between(&deep("1"), &deep("2")).unwrap().changed[0].fields[0].path, "[0]".repeat(255));
    }
}
