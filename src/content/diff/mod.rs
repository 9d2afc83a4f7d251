//! What differs between two decofiles, by value and down to the field.
//!
//! The TypeScript client has the same algorithm, and both run `tests/cases/diffs.json`. No choice may depend on the
//! value of a hash, since the two have different ones.

mod blocks;
mod fields;
mod lists;
#[cfg(test)]
mod tests;
mod tree;
pub mod wording;
pub mod words;

use serde::Serialize;
use serde_json::value::RawValue;

use self::{
    fields::Room,
    tree::{MOST_CHILDREN, Member, Tree, Value, paired},
};
use super::validate::Flaw;

/// The most values in content that [`Diff::bounded`] compares. A diff's time depends on the number of values far more
/// than on their bytes.
const MOST_PREVIEWED: usize = 1_000_000;

#[derive(Debug, Default, Serialize)]
pub struct Diff {
    /// A renamed block is also listed in `added` and `removed`, for programs that know of no renames.
    pub added: Vec<String>,
    pub removed: Vec<String>,
    pub changed: Vec<ChangedBlock>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub renamed: Vec<RenamedBlock>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rerouted: Vec<Rerouted>,
    /// A label for each added or removed block that has a name or a type, and for each page that the diff names.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<Label>,
}

#[derive(Debug, Serialize)]
pub struct ChangedBlock {
    pub block: String,
    #[serde(flatten)]
    pub edits: Edits,
}

#[derive(Debug, Serialize)]
pub struct RenamedBlock {
    pub from: String,
    pub to: String,
    #[serde(flatten)]
    pub edits: Edits,
}

/// The fields of one block that differ.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Edits {
    pub fields: Vec<Field>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_more: bool,
}

/// One field that differs. `before` or `after` is left out if that side lacks the field.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Field {
    /// Such as `sections[2].title`, and empty for the block itself. A removed item has its old index, and any other
    /// item its new one.
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Box<RawValue>>,
    /// The old index of an item that was moved. Edits inside that item are fields of their own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub moved_from: Option<usize>,
}

/// A path of the site that another page now answers. The pages are given by their ids.
#[derive(Debug, Serialize)]
pub struct Rerouted {
    pub path: String,
    pub before: String,
    pub after: String,
}

/// What an editor knows a block by.
#[derive(Debug, Serialize)]
pub struct Label {
    pub block: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Only a page has a path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum DiffError {
    #[error(transparent)]
    Invalid(#[from] Flaw),
    #[error("one has more than {MOST_CHILDREN} blocks")]
    TooManyBlocks,
    #[error("one has more than {MOST_PREVIEWED} values, which only `decocast diff` compares")]
    TooManyValues,
}

impl Diff {
    /// Like [`Self::between`], but refuses content with very many values. A preview uses this, since it must not take
    /// long.
    pub fn bounded(before: &str, after: &str) -> Result<Self, DiffError> {
        if [before, after].into_iter().any(|text| has_more_values(text, MOST_PREVIEWED)) {
            return Err(DiffError::TooManyValues);
        }
        Self::between(before, after)
    }

    pub fn between(before: &str, after: &str) -> Result<Self, DiffError> {
        let (before, after) = (Tree::new(before)?, Tree::new(after)?);
        let (old, new) = (blocks_of(before.root())?, blocks_of(after.root())?);
        let (mut diff, mut room) = (Self::default(), Room::default());
        let (mut added, mut removed) = (Vec::new(), Vec::new());
        for pair in paired(&old, &new) {
            match pair {
                (Some(old), Some(new)) => {
                    diff.changed.push(ChangedBlock { block: new.id(), edits: room.edits(old.value, new.value) });
                }
                (None, new) => added.extend(new),
                (old, None) => removed.extend(old),
            }
        }
        let renames = blocks::renames(&removed, &added);
        for (old, new) in &renames {
            diff.renamed.push(RenamedBlock { from: old.id(), to: new.id(), edits: room.edits(old.value, new.value) });
        }
        diff.added = added.iter().map(|block| block.id()).collect();
        diff.removed = removed.iter().map(|block| block.id()).collect();
        diff.rerouted = blocks::rerouted(&old, &new, &renames);
        diff.labels = blocks::labels(&diff, new.iter().chain(removed));
        Ok(diff)
    }

    /// Whether the two contents are equal by value. The order of their blocks may still have rerouted a path.
    pub fn is_empty(&self) -> bool {
        self.added.is_empty() && self.removed.is_empty() && self.changed.is_empty()
    }
}

/// Counts without parsing: each value inside a list or an object follows a comma or an opening bracket.
fn has_more_values(json: &str, most: usize) -> bool {
    let (mut is_in_string, mut is_escaped) = (false, false);
    let begins_value = |byte: &u8| {
        is_in_string ^= *byte == b'"' && !is_escaped;
        is_escaped = *byte == b'\\' && !is_escaped;
        !is_in_string && matches!(byte, b',' | b'[' | b'{')
    };
    json.len() > most && json.bytes().filter(begins_value).nth(most).is_some()
}

fn blocks_of(content: Value<'_>) -> Result<Vec<Member<'_>>, DiffError> {
    if !content.is_object() {
        return Err(Flaw::NotAnObject.into());
    }
    content.members().ok_or(DiffError::TooManyBlocks)
}
