//! Comparing contents by value, as a pod's JavaScript sees them. Key order, white space and the spelling of numbers
//! and escapes do not count.
//!
//! `serde_json::Value` cannot serve: it refuses lone surrogates and numbers such as `1e999`, which JavaScript reads,
//! and a tree takes many times the content's size.

use std::{borrow::Cow, fmt};

use serde::{Deserializer, de::Visitor};
use xxhash_rust::xxh3::xxh3_128;

use super::{
    strings::{Extent, extent},
    validate::DEEPEST,
};
use crate::domain::record::sync::ValueHash;

/// A hash that is equal for contents that are equal by value. The answer means something only if `json` passes
/// [`super::validate::validate_json`]. Hashes are stored, so the way they are made must never change.
pub fn hash(json: &[u8]) -> Option<ValueHash> {
    walk(json, |_| {})
}

/// Like [`hash`], for a Decofile's `spec.inline.value`, from whose keys the operator cuts `.json`.
pub fn hash_inline_source(json: &[u8]) -> Option<ValueHash> {
    Reader::new(json, |_| Some(())).value(0, b".json").map(ValueHash)
}

/// A member of an object, or an item of a list.
pub(super) struct Node<'a> {
    /// 1 for what is directly inside the whole value.
    pub depth: usize,
    /// `None` for an item of a list.
    pub key: Option<Cow<'a, [u8]>>,
    /// The node's value, as it is written.
    pub text: &'a [u8],
    /// What [`hash`] gives for `text`.
    pub hash: u128,
}

/// Hashes `json`, and shows `visit` each node inside it, after the nodes inside that node.
pub(super) fn walk<'a>(json: &'a [u8], mut visit: impl FnMut(Node<'a>)) -> Option<ValueHash> {
    let go_on = |node| {
        visit(node);
        Some(())
    };
    Reader::new(json, go_on).value(0, b"").map(ValueHash)
}

/// Like [`walk`], and ends at the first error of `visit`.
pub(super) fn try_walk<'a, E>(
    json: &'a [u8],
    mut visit: impl FnMut(Node<'a>) -> Result<(), E>,
) -> Result<Option<ValueHash>, E> {
    let mut failure = None;
    let hash = Reader::new(json, |node| visit(node).map_err(|error| failure = Some(error)).ok()).value(0, b"");
    failure.map_or(Ok(hash.map(ValueHash)), Err)
}

/// Keeps the hashes of different types apart. The numbers are part of every stored hash.
#[derive(Clone, Copy)]
enum Kind {
    String = 0,
    Number = 1,
    Word = 2,
    List = 3,
    Object = 4,
}

impl Kind {
    #[inline(always)]
    fn hash(self, bytes: &[u8]) -> u128 {
        xxh3_128(bytes) ^ self as u128
    }
}

struct Reader<'a, V> {
    rest: &'a [u8],
    /// Is shown each node, and ends the reading by giving `None`.
    visit: V,
    /// The hashes of the keys and values of every object that is still open. They share one stack, which saves an
    /// allocation for each object.
    members: Vec<[[u8; 16]; 2]>,
    /// The hashes of the items of every list that is still open.
    items: Vec<[u8; 16]>,
}

// The steps that every value takes are inlined, since passing their results through memory would slow the pass.
impl<'a, V: FnMut(Node<'a>) -> Option<()>> Reader<'a, V> {
    fn new(json: &'a [u8], visit: V) -> Self {
        Self { rest: json, visit, members: Vec::new(), items: Vec::new() }
    }

    /// Skips to the next token. The text is valid, so the separators say nothing.
    fn peek(&mut self) -> Option<u8> {
        loop {
            match self.rest.split_first()? {
                (b' ' | b'\n' | b'\r' | b'\t' | b',' | b':', rest) => self.rest = rest,
                (token, _) => return Some(*token),
            }
        }
    }

    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..length)
    }

    /// `key_suffix` is cut from the keys of this value, and not from those inside it.
    #[inline(always)]
    fn value(&mut self, depth: usize, key_suffix: &[u8]) -> Option<u128> {
        match self.peek()? {
            // This bounds the stack, whatever a caller has checked.
            b'{' | b'[' if depth > 2 * DEEPEST => None,
            b'{' => self.object(depth, key_suffix),
            b'[' => self.list(depth),
            b'"' => Some(Kind::String.hash(&self.string()?)),
            _ => self.literal(),
        }
    }

    #[inline(always)]
    fn node(&mut self, depth: usize, key: Option<Cow<'a, [u8]>>) -> Option<u128> {
        self.peek()?;
        let start = self.rest;
        let hash = self.value(depth, b"")?;
        let text = start.get(..start.len() - self.rest.len())?;
        (self.visit)(Node { depth, key, text, hash })?;
        Some(hash)
    }

    fn object(&mut self, depth: usize, key_suffix: &[u8]) -> Option<u128> {
        self.take(1)?;
        let first = self.members.len();
        while self.peek()? != b'}' {
            let key = self.string()?;
            let key_hash = Kind::String.hash(key.strip_suffix(key_suffix).unwrap_or(&key));
            let value_hash = self.node(depth + 1, Some(key))?;
            self.members.push([key_hash.to_le_bytes(), value_hash.to_le_bytes()]);
        }
        self.take(1)?;
        let hash = Kind::Object.hash(in_order_of_keys(&mut self.members[first..]).as_flattened().as_flattened());
        self.members.truncate(first);
        Some(hash)
    }

    fn list(&mut self, depth: usize) -> Option<u128> {
        self.take(1)?;
        let first = self.items.len();
        while self.peek()? != b']' {
            let item = self.node(depth + 1, None)?;
            self.items.push(item.to_le_bytes());
        }
        self.take(1)?;
        let hash = Kind::List.hash(self.items[first..].as_flattened());
        self.items.truncate(first);
        Some(hash)
    }

    #[inline(always)]
    fn string(&mut self) -> Option<Cow<'a, [u8]>> {
        let Extent { length, has_escapes } = extent(self.rest)?;
        let quoted = self.take(length)?;
        if has_escapes { characters(quoted) } else { quoted.get(1..length - 1).map(Cow::Borrowed) }
    }

    fn literal(&mut self) -> Option<u128> {
        let is_end = |byte: &u8| byte.is_ascii_whitespace() || matches!(byte, b',' | b']' | b'}');
        let word = self.take(self.rest.iter().position(is_end).unwrap_or(self.rest.len()).max(1))?;
        if matches!(word, b"true" | b"false" | b"null") {
            return Some(Kind::Word.hash(word));
        }
        // A pod gives its content back through `JSON.stringify`, which writes -0 as 0 and an overflow as null.
        let number: f64 = std::str::from_utf8(word).ok()?.parse().ok()?;
        Some(match number.is_finite() {
            true => Kind::Number.hash(&(number + 0.0).to_le_bytes()),
            false => Kind::Word.hash(b"null"),
        })
    }
}

/// Sorts an object's members by the hashes of their keys. Of two members with one key, JavaScript keeps the last.
fn in_order_of_keys(members: &mut [[[u8; 16]; 2]]) -> &[[[u8; 16]; 2]] {
    members.sort_by_key(|[key, _]| u128::from_le_bytes(*key));
    let mut kept = 0;
    for index in 0..members.len() {
        if members.get(index + 1).is_none_or(|[next_key, _]| *next_key != members[index][0]) {
            members[kept] = members[index];
            kept += 1;
        }
    }
    &members[..kept]
}

/// A string's characters, in UTF-8 that may hold lone surrogates.
pub(super) fn characters(quoted: &[u8]) -> Option<Cow<'_, [u8]>> {
    match quoted {
        [b'"', plain @ .., b'"'] if memchr::memchr(b'\\', plain).is_none() => Some(plain.into()),
        _ => serde_json::Deserializer::from_slice(quoted).deserialize_bytes(Characters).ok(),
    }
}

struct Characters;

impl<'a> Visitor<'a> for Characters {
    type Value = Cow<'a, [u8]>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_borrowed_bytes<E>(self, bytes: &'a [u8]) -> Result<Self::Value, E> {
        Ok(bytes.into())
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self::Value, E> {
        Ok(bytes.to_vec().into())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::Value;

    use super::*;
    use crate::domain::seeded;

    fn equal(a: &str, b: &str) -> bool {
        hash(a.as_bytes()).unwrap() == hash(b.as_bytes()).unwrap()
    }

    #[test]
    fn only_what_javascript_can_tell_apart_differs() {
        for (a, b) in [
            (r#"{"a":1,"b":[true,null]}"#, "{ \"b\" : [ true , null ],\r\n\"a\": 1 }"),
            ("[1.10,1e2,-0,1e999,9007199254740993]", "[1.1,100,0,null,9007199254740992]"),
            (r#"["\u00e9\/\ud83d\ude00","\uD800"]"#, r#"["é/😀","\ud800"]"#),
            (r#"{"a":1,"\u0061":2}"#, r#"{"a":2}"#),
        ] {
            assert!(equal(a, b), "{a} {b}");
        }
        for (a, b) in [
            ("[1,2]", "[2,1]"),
            (r#"["1"]"#, "[1]"),
            (r#"["null"]"#, "[null]"),
            ("[[]]", "[{}]"),
            (r#"{"a":null}"#, "{}"),
            (r#"["\ud800"]"#, r#"["\ud801"]"#),
            (r#"{"a":1,"b":2}"#, r#"{"a":2,"b":1}"#),
            (r#"["a,b"]"#, r#"["ab"]"#),
        ] {
            assert!(!equal(a, b), "{a} {b}");
        }
    }

    /// The pinned hashes were worked out by another program, with the reference implementation of XXH3.
    #[test]
    fn hashes_never_change_because_they_are_stored() {
        let long = format!(r#"["{}"]"#, "é".repeat(1000));
        for (json, pinned) in [
            ("{}", 0x99aa_06d3_0147_98d8_6001_c324_468d_497b),
            (
                r#"{"a":[1.5,-2,true,false,null],"b":{"\ud800":"é\n"},"c":[]}"#,
                0xfecf_99e8_19df_52d3_3834_6244_8d4f_5762,
            ),
            (&long, 0x242b_601f_d9f9_ab5d_82b3_cb6b_1a12_ff10),
        ] {
            assert_eq!(hash(json.as_bytes()), Some(ValueHash(pinned)), "{json}");
        }
    }

    #[test]
    fn nesting_without_end_has_no_hash() {
        assert_eq!(hash("[".repeat(1_000_000).as_bytes()), None);
    }

    #[test]
    fn an_inline_source_loses_the_suffix_of_its_block_ids_only() {
        assert_eq!(hash_inline_source(br#"{"a%20b.json":{"c.json":1}}"#), hash(br#"{"a%20b":{"c.json":1}}"#));
    }

    fn any_value() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<bool>().prop_map(Value::from),
            (0..3u8).prop_map(Value::from),
            r#"["\\,é]{0,2}"#.prop_map(Value::from)
        ];
        leaf.prop_recursive(3, 8, 2, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
                prop::collection::btree_map("[ab]", inner, 0..3).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(seeded(1024))]

        #[test]
        fn hashes_are_equal_when_the_values_are(a in any_value(), b in any_value()) {
            let spaced = format!("{a:#}");
            prop_assert!(equal(&a.to_string(), &spaced));
            prop_assert_eq!(equal(&a.to_string(), &b.to_string()), a == b);
        }
    }
}
