//! Listing the fields in which two blocks differ.

use std::{borrow::Cow, fmt::Write};

use serde_json::value::RawValue;

use super::{
    Edits, Field,
    lists::{Step, align},
    tree::{Value, around_surrogates, paired},
};

/// The most fields that are listed for one block.
const MOST_FIELDS: usize = 1000;
/// The bytes that all the fields of a diff may take beside their values. Each field counts as the length of its path
/// plus [`COST_OF_FIELD`].
const ROOM: usize = 8 << 20;
const COST_OF_FIELD: usize = 128;

/// What is left of [`ROOM`]. Without this bound, one long key would be copied into the path of every field under it.
pub struct Room(usize);

/// A child of two lists or two objects that is not the same in both.
struct Child<'a> {
    place: Place<'a>,
    before: Option<Value<'a>>,
    after: Option<Value<'a>>,
    moved_from: Option<usize>,
}

enum Place<'a> {
    Key(Cow<'a, [u8]>),
    Index(usize),
}

struct Lister<'r> {
    room: &'r mut usize,
    /// The path of the value that is being compared.
    path: String,
    edits: Edits,
}

impl Default for Room {
    fn default() -> Self {
        Self(ROOM)
    }
}

impl Room {
    pub fn edits(&mut self, before: Value<'_>, after: Value<'_>) -> Edits {
        let mut lister = Lister { room: &mut self.0, path: String::new(), edits: Edits::default() };
        lister.compare(Some(before), Some(after), false);
        lister.edits.fields.shrink_to_fit();
        lister.edits
    }
}

impl Lister<'_> {
    fn compare<'a>(&mut self, before: Option<Value<'a>>, after: Option<Value<'a>>, is_in_move: bool) {
        if self.edits.has_more || before.map(|it| it.hash) == after.map(|it| it.hash) {
            return;
        }
        let Some(children) = before.zip(after).and_then(|(before, after)| children(before, after)) else {
            return self.list(before, after, None);
        };
        for Child { place, before, after, moved_from } in children {
            let parent = self.path.len();
            place.add_to(&mut self.path);
            if moved_from.is_some() {
                // The outermost move has the values, which nested moves would otherwise repeat at each level.
                self.list(before.filter(|_| !is_in_move), after.filter(|_| !is_in_move), moved_from);
            }
            self.compare(before, after, is_in_move || moved_from.is_some());
            self.path.truncate(parent);
        }
    }

    fn list(&mut self, before: Option<Value<'_>>, after: Option<Value<'_>>, moved_from: Option<usize>) {
        let cost = self.path.len() + COST_OF_FIELD;
        self.edits.has_more |= self.edits.fields.len() == MOST_FIELDS || cost > *self.room;
        if !self.edits.has_more {
            *self.room -= cost;
            let raw = |value: Value<'_>| RawValue::from_string(value.text().into()).ok();
            let (before, after) = (before.and_then(raw), after.and_then(raw));
            self.edits.fields.push(Field { path: self.path.clone(), before, after, moved_from });
        }
    }
}

/// The children that differ, or `None` if the two values can only be compared as a whole. The list is cut just past
/// [`MOST_FIELDS`], since every level keeps its list in memory while the levels below it are compared.
fn children<'a>(before: Value<'a>, after: Value<'a>) -> Option<Vec<Child<'a>>> {
    if before.is_object() {
        let (old, new) = (before.members()?, after.members()?);
        let mut children = Vec::new();
        for (old, new) in paired(&old, &new).into_iter().take(MOST_FIELDS + 1) {
            let place = Place::Key(new.or(old)?.key.clone());
            children.push(Child {
                place,
                before: old.map(|it| it.value),
                after: new.map(|it| it.value),
                moved_from: None,
            });
        }
        return Some(children);
    }
    let (old, new) = (before.items()?, after.items()?);
    let child = |step: &Step| {
        let (index, before, after, moved_from) = match *step {
            Step::Removed(from) => (from, Some(old[from]), None, None),
            Step::Added(to) => (to, None, Some(new[to]), None),
            Step::Edited(from, to) => (to, Some(old[from]), Some(new[to]), None),
            Step::Moved(from, to) => (to, Some(old[from]), Some(new[to]), Some(from)),
        };
        Child { place: Place::Index(index), before, after, moved_from }
    };
    Some(align(&old, &new).iter().take(MOST_FIELDS + 1).map(child).collect())
}

impl Place<'_> {
    fn add_to(&self, path: &mut String) {
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'$');
        let _ = match self {
            Self::Index(index) => write!(path, "[{index}]"),
            Self::Key(key) if key.is_empty() || !key.iter().all(is_plain) => write!(path, "[\"{}\"]", escaped(key)),
            Self::Key(key) if path.is_empty() => write!(path, "{}", String::from_utf8_lossy(key)),
            Self::Key(key) => write!(path, ".{}", String::from_utf8_lossy(key)),
        };
    }
}

/// The key as `JSON.stringify` writes it, without the quotes.
fn escaped(key: &[u8]) -> String {
    let mut all = String::new();
    for (text, surrogate) in around_surrogates(key) {
        let quoted = serde_json::Value::from(text).to_string();
        all += &quoted[1..quoted.len() - 1];
        all.extend(surrogate.map(|lone| format!("\\u{lone:04x}")));
    }
    all
}
