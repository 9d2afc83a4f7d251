//! JSON text that is read like a tree, without the memory that a tree takes.
//!
//! One pass notes where the larger values end, and their hashes. Later passes step over those values, so going down
//! many levels reads no byte many times.

use std::{borrow::Cow, cell::RefCell, collections::HashMap};

use xxhash_rust::xxh3::xxh3_64;

use crate::content::{
    strings::extent,
    validate::{DEEPEST, Flaw, validate_json},
    value::{self, characters},
};

/// A list or an object with more children than this is compared as a whole.
pub const MOST_CHILDREN: usize = 50_000;
/// A value is noted if reading it again would take this many bytes. So the notes are smaller than the text.
const WORTH_NOTING: usize = 128;

/// Two JSON values have the same hash if they are equal by value.
pub type Hash = u64;

pub struct Tree<'a> {
    text: &'a str,
    /// The end and the hash of each noted value, by its start.
    notes: RefCell<HashMap<usize, (usize, Hash)>>,
}

#[derive(Clone, Copy)]
pub struct Value<'a> {
    tree: &'a Tree<'a>,
    start: usize,
    end: usize,
    pub hash: Hash,
}

pub struct Member<'a> {
    /// The key in UTF-8, except that it may hold lone surrogates.
    pub key: Cow<'a, [u8]>,
    pub value: Value<'a>,
}

/// The values directly inside a list or an object, as they are written. An item has an empty key.
struct Children<'a> {
    tree: &'a Tree<'a>,
    at: usize,
    has_keys: bool,
    /// How many of the bytes so far lie in noted values.
    noted: usize,
}

pub fn mix(one: Hash, other: Hash) -> Hash {
    xxh3_64([one.to_le_bytes(), other.to_le_bytes()].as_flattened())
}

impl<'a> Tree<'a> {
    pub fn new(text: &'a str) -> Result<Self, Flaw> {
        validate_json(text, DEEPEST)?;
        Ok(Self { text, notes: RefCell::default() })
    }

    pub fn root(&'a self) -> Value<'a> {
        self.read(self.token_from(0)).0
    }

    fn rest(&self, at: usize) -> &'a [u8] {
        self.text.as_bytes().get(at..).unwrap_or_default()
    }

    /// Where the next token starts. The text is known to be valid, so commas and colons are skipped like white space.
    fn token_from(&self, at: usize) -> usize {
        at + self.rest(at).iter().take_while(|byte| matches!(byte, b' ' | b'\n' | b'\r' | b'\t' | b',' | b':')).count()
    }

    fn end_of_string(&self, start: usize) -> usize {
        extent(self.rest(start)).map_or(self.text.len(), |string| start + string.length)
    }

    /// Gives the value that begins at `start`, and how many of its bytes lie in noted values.
    fn read(&'a self, start: usize) -> (Value<'a>, usize) {
        if let Some(&(end, hash)) = self.notes.borrow().get(&start) {
            return (Value { tree: self, start, end, hash }, end - start);
        }
        let leaf = |end: usize| {
            let hash = value::hash(self.rest(start).get(..end - start).unwrap_or_default());
            (end, hash.map_or(0, |hash| hash.0 as Hash), 0)
        };
        let is_in_word = |byte: &&u8| !byte.is_ascii_whitespace() && !matches!(byte, b',' | b']' | b'}');
        let (end, hash, mut noted) = match self.rest(start).first() {
            Some(b'{' | b'[') => {
                let mut children = Children::of(self, start);
                let hash = children.hash();
                (children.at + 1, hash, children.noted)
            }
            Some(b'"') => leaf(self.end_of_string(start)),
            _ => leaf(start + self.rest(start).iter().take_while(is_in_word).count()),
        };
        if end - start - noted >= WORTH_NOTING {
            self.notes.borrow_mut().insert(start, (end, hash));
            noted = end - start;
        }
        (Value { tree: self, start, end, hash }, noted)
    }
}

impl<'a> Children<'a> {
    fn of(tree: &'a Tree<'a>, start: usize) -> Self {
        Self { tree, at: start + 1, has_keys: tree.rest(start).starts_with(b"{"), noted: 0 }
    }

    /// Hashes the list or object, and stops at its closing bracket.
    fn hash(&mut self) -> Hash {
        if !self.has_keys {
            return self.fold(b'['.into(), |hash, item| mix(hash, item.value.hash));
        }
        let mut members: Vec<(Hash, Hash)> = self.map(|member| (xxh3_64(&member.key), member.value.hash)).collect();
        // JavaScript keeps the last of the members that share a key.
        members.reverse();
        members.sort_by_key(|(key, _)| *key);
        members.dedup_by_key(|(key, _)| *key);
        members.into_iter().fold(b'{'.into(), |hash, (key, value)| mix(hash, mix(key, value)))
    }
}

impl<'a> Iterator for Children<'a> {
    type Item = Member<'a>;

    fn next(&mut self) -> Option<Member<'a>> {
        let (tree, mut key) = (self.tree, Cow::default());
        self.at = tree.token_from(self.at);
        if matches!(tree.rest(self.at).first()?, b']' | b'}') {
            return None;
        }
        if self.has_keys {
            let end = tree.end_of_string(self.at);
            key = characters(tree.text.as_bytes().get(self.at..end)?)?;
            self.at = tree.token_from(end);
        }
        let (value, noted) = tree.read(self.at);
        self.at = value.end;
        self.noted += noted;
        Some(Member { key, value })
    }
}

impl<'a> Value<'a> {
    pub fn text(self) -> &'a str {
        self.tree.text.get(self.start..self.end).unwrap_or_default()
    }

    pub fn is_object(self) -> bool {
        self.text().starts_with('{')
    }

    /// Empty unless the value begins with `bracket`.
    fn children(self, bracket: char) -> impl Iterator<Item = Member<'a>> {
        self.text().starts_with(bracket).then(|| Children::of(self.tree, self.start)).into_iter().flatten()
    }

    /// `None` for anything but a list of at most [`MOST_CHILDREN`].
    pub fn items(self) -> Option<Vec<Self>> {
        let items: Vec<Self> = self.each_item().take(MOST_CHILDREN + 1).collect();
        (self.text().starts_with('[') && items.len() <= MOST_CHILDREN).then_some(items)
    }

    /// Empty for anything but a list. An item is read only when it is asked for.
    pub fn each_item(self) -> impl Iterator<Item = Self> {
        self.children('[').map(|item| item.value)
    }

    /// The members in JavaScript's order: whole numbers first, and a repeated key with its first place and its last
    /// value. `None` for anything but an object with at most [`MOST_CHILDREN`] members.
    pub fn members(self) -> Option<Vec<Member<'a>>> {
        let (mut members, mut places) = (Vec::<Member<'a>>::new(), HashMap::new());
        for member in self.children('{') {
            let place = *places.entry(xxh3_64(&member.key)).or_insert(members.len());
            match members.get_mut(place) {
                Some(earlier) => *earlier = member,
                None if place == MOST_CHILDREN => return None,
                None => members.push(member),
            }
        }
        members.sort_by_key(|member| member.index().unwrap_or(u32::MAX));
        self.is_object().then_some(members)
    }

    /// The members with these keys.
    pub fn get<const N: usize>(self, keys: [&str; N]) -> [Option<Self>; N] {
        let mut found = [None; N];
        for member in self.children('{') {
            if let Some(place) = keys.iter().position(|key| key.as_bytes() == &*member.key) {
                found[place] = Some(member.value);
            }
        }
        found
    }

    /// `None` for anything but a string.
    pub fn string(self) -> Option<String> {
        let quoted = Some(self.text()).filter(|text| text.starts_with('"'))?;
        Some(well_formed(&characters(quoted.as_bytes())?))
    }

    /// The value's `__resolveType`. A wrapper such as `Lazy.tsx` gives the type of the section that it wraps.
    pub fn kind(self) -> Option<Self> {
        let [own, section] = self.get(["__resolveType", "section"]);
        section.and_then(|section| section.get(["__resolveType"])[0]).or(own)
    }
}

impl Member<'_> {
    pub fn id(&self) -> String {
        well_formed(&self.key)
    }

    /// The key as a number, if it is written as JavaScript writes one.
    fn index(&self) -> Option<u32> {
        let digits = matches!(&*self.key, [b'0'] | [b'1'..=b'9', ..]).then_some(&*self.key)?;
        str::from_utf8(digits).ok()?.parse().ok()
    }
}

/// The members that differ, in the order of `new` and then of `old`. A side that lacks the key is `None`.
pub fn paired<'m, 'a>(
    old: &'m [Member<'a>],
    new: &'m [Member<'a>],
) -> Vec<(Option<&'m Member<'a>>, Option<&'m Member<'a>>)> {
    let mut unpaired: HashMap<&[u8], &Member<'a>> = old.iter().map(|member| (&*member.key, member)).collect();
    let mut pairs: Vec<_> = new.iter().map(|member| (unpaired.remove(&*member.key), Some(member))).collect();
    pairs.retain(|(old, new)| old.map(|it| it.value.hash) != new.map(|it| it.value.hash));
    pairs.extend(old.iter().filter(|member| unpaired.contains_key(&*member.key)).map(|member| (Some(member), None)));
    pairs
}

/// Splits a string's characters into text, each with the lone surrogate that follows it, if one does.
pub fn around_surrogates(mut rest: &[u8]) -> impl Iterator<Item = (&str, Option<u16>)> {
    std::iter::from_fn(move || {
        let text = rest.utf8_chunks().next()?.valid();
        let (surrogate, after) = match rest.get(text.len()..)? {
            [_, high, low, after @ ..] => (Some(0xd000 | u16::from(high & 0x3f) << 6 | u16::from(low & 0x3f)), after),
            _ => (None, &[][..]),
        };
        rest = after;
        Some((text, surrogate))
    })
}

fn well_formed(characters: &[u8]) -> String {
    around_surrogates(characters).flat_map(|(text, lone)| [text, lone.map_or("", |_| "\u{fffd}")]).collect()
}
