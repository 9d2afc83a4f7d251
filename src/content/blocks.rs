//! An object's members, each with its own text, so that what is not changed keeps its bytes.

use std::{borrow::Cow, collections::HashMap, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

use super::value::characters;

/// The members in the order of the text. A repeated key has its first place and its last value, as in JavaScript.
pub struct Members<'a>(pub Vec<Member<'a>>);

pub struct Member<'a> {
    /// The key's characters. They may include half of a surrogate pair, which no `String` can hold.
    id: Cow<'a, [u8]>,
    /// The key as it is written, with its quotes.
    key: Cow<'a, str>,
    pub value: &'a str,
}

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        let mut places = HashMap::new();
        while let Some((key, value)) = map.next_entry::<&RawValue, &RawValue>()? {
            let (id, value) = (characters(key.get().as_bytes()).unwrap_or_default(), value.get());
            match *places.entry(id.clone()).or_insert(self.0.len()) {
                place if place < self.0.len() => self.0[place].value = value,
                _ => self.0.push(Member { id, key: key.get().into(), value }),
            }
        }
        Ok(self)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum PatchError {
    #[error("there is no block \"{0}\" to remove")]
    NoSuchBlock(String),
    #[error("the blocks cannot be told apart: {0}")]
    Unreadable(#[from] serde_json::Error),
}

/// `content` with each block of `set` put in, as JSON text, and each of `unset` taken out.
pub fn patch(content: &str, set: &[(String, String)], unset: &[String]) -> Result<String, PatchError> {
    let Members(mut blocks) = serde_json::from_str(content)?;
    let place_of = |blocks: &[Member<'_>], id: &str| blocks.iter().position(|block| *block.id == *id.as_bytes());
    for id in unset {
        blocks.remove(place_of(&blocks, id).ok_or_else(|| PatchError::NoSuchBlock(id.clone()))?);
    }
    for (id, value) in set {
        match place_of(&blocks, id) {
            Some(place) => blocks[place].value = value,
            None => blocks.push(Member { id: id.as_bytes().into(), key: serde_json::to_string(id)?.into(), value }),
        }
    }
    let written: Vec<String> = blocks.iter().map(|block| format!("{}:{}", block.key, block.value)).collect();
    Ok(format!("{{{}}}", written.join(",")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_leaves_the_other_blocks_as_they_were_written() {
        let set = [("b".to_owned(), "[2]".to_owned()), ("é \"".to_owned(), "{}".to_owned())];
        let patched = patch(r#"{"z":{"x":1.10, "y":"\ud800"},"b":1,"c":0,"c":3}"#, &set, &["c".into()]);
        assert_eq!(patched.unwrap(), r#"{"z":{"x":1.10, "y":"\ud800"},"b":[2],"é \"":{}}"#);
        let odd_ids = patch(r#"{"\ud800":1,"\u0062":1,"\ud801":1}"#, &set[..1], &[]);
        assert_eq!(odd_ids.unwrap(), r#"{"\ud800":1,"\u0062":[2],"\ud801":1}"#);
        assert!(matches!(patch("{}", &[], &["c".into()]), Err(PatchError::NoSuchBlock(_))));
    }
}
