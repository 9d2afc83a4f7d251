//! Comparing contents by value, as a pod's JavaScript sees them. Key order, white space and the spelling of numbers
//! and escapes do not count.
//!
//! `serde_json::Value` cannot serve: it refuses lone surrogates and numbers such as `1e999`, which JavaScript reads,
//! and a tree takes many times the content's size.

use std::{borrow::Cow, fmt};

use aws_lc_rs::digest::{Context, SHA256};
use serde::{Deserializer, de::Visitor};

use crate::domain::record::sync::ValueHash;

/// Equal for contents that are equal by value. `json` must have passed [`super::validate::validate_json`], which
/// bounds its nesting.
pub fn hash(json: &[u8]) -> Option<ValueHash> {
    Reader { rest: json }.value(b"").map(ValueHash)
}

/// The same for `spec.inline.value`, from whose keys the operator cuts `.json`.
pub fn hash_inline_source(json: &[u8]) -> Option<ValueHash> {
    Reader { rest: json }.value(b".json").map(ValueHash)
}

struct Hasher(Context);

impl Hasher {
    /// `kind` keeps values of different types apart.
    fn new(kind: u8) -> Self {
        Self(Context::new(&SHA256)).add(&[kind])
    }

    fn add(mut self, bytes: &[u8]) -> Self {
        self.0.update(bytes);
        self
    }

    fn finish(self) -> u128 {
        self.0.finish().as_ref().first_chunk().map_or(0, |half| u128::from_be_bytes(*half))
    }
}

struct Reader<'a> {
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    /// Skips to the next token. The text is valid, so the separators say nothing.
    fn peek(&mut self) -> Option<u8> {
        let start = self.rest.iter().position(|byte| !byte.is_ascii_whitespace() && !b",:".contains(byte))?;
        self.take(start)?;
        self.rest.first().copied()
    }

    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..length)
    }

    /// `key_suffix` is cut from the keys of this value, and not from those inside it.
    fn value(&mut self, key_suffix: &[u8]) -> Option<u128> {
        match self.peek()? {
            b'{' => self.object(key_suffix),
            b'[' => self.array(),
            b'"' => Some(Hasher::new(b'"').add(&self.string()?).finish()),
            _ => self.literal(),
        }
    }

    fn object(&mut self, key_suffix: &[u8]) -> Option<u128> {
        self.take(1)?;
        let mut members = Vec::new();
        while self.peek()? != b'}' {
            let key = self.string()?;
            let key = Hasher::new(b'"').add(key.strip_suffix(key_suffix).unwrap_or(&key)).finish();
            members.push((key, self.value(b"")?));
        }
        self.take(1)?;
        // Of two members with one key, JavaScript keeps the last.
        members.reverse();
        members.sort_by_key(|(key, _)| *key);
        members.dedup_by_key(|(key, _)| *key);
        let add = |hasher: Hasher, (key, value): (u128, u128)| hasher.add(&key.to_be_bytes()).add(&value.to_be_bytes());
        Some(members.into_iter().fold(Hasher::new(b'{'), add).finish())
    }

    fn array(&mut self) -> Option<u128> {
        self.take(1)?;
        let mut hasher = Hasher::new(b'[');
        while self.peek()? != b']' {
            hasher = hasher.add(&self.value(b"")?.to_be_bytes());
        }
        self.take(1)?;
        Some(hasher.finish())
    }

    fn string(&mut self) -> Option<Cow<'a, [u8]>> {
        characters(self.take(string_length(self.rest)?)?)
    }

    fn literal(&mut self) -> Option<u128> {
        let is_end = |byte: &u8| byte.is_ascii_whitespace() || b",]}".contains(byte);
        let word = self.take(self.rest.iter().position(is_end).unwrap_or(self.rest.len()).max(1))?;
        // A pod gives its content back through `JSON.stringify`, which writes -0 as 0 and an overflow as null.
        let hasher = match std::str::from_utf8(word).ok()?.parse::<f64>() {
            Ok(number) if number.is_finite() => Hasher::new(b'0').add(&(number + 0.0).to_be_bytes()),
            Ok(_) => Hasher::new(b'w').add(b"null"),
            Err(_) => Hasher::new(b'w').add(word),
        };
        Some(hasher.finish())
    }
}

/// The length of the string that `json` starts with, quotes included.
pub(super) fn string_length(json: &[u8]) -> Option<usize> {
    let mut end = 1;
    loop {
        end += memchr::memchr2(b'"', b'\\', json.get(end..)?)?;
        if json.get(end) == Some(&b'"') {
            return Some(end + 1);
        }
        end += 2;
    }
}

/// A string's characters, in UTF-8 that may hold lone surrogates.
pub(super) fn characters(quoted: &[u8]) -> Option<Cow<'_, [u8]>> {
    serde_json::Deserializer::from_slice(quoted).deserialize_bytes(Characters).ok()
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
