//! An object's members, each with its own text, so that what is not changed keeps its bytes.

use std::{collections::HashMap, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

/// The members in the order of the text. A repeated key has its first place and its last value, as in JavaScript.
pub struct Members<'a>(pub Vec<(String, &'a RawValue)>);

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
        while let Some((key, value)) = map.next_entry::<String, &RawValue>()? {
            match *places.entry(key.clone()).or_insert(self.0.len()) {
                place if place < self.0.len() => self.0[place].1 = value,
                _ => self.0.push((key, value)),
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
    let Members(members) = serde_json::from_str(content)?;
    let mut blocks: Vec<(&str, &str)> = members.iter().map(|(id, block)| (id.as_str(), block.get())).collect();
    for id in unset {
        let place =
            blocks.iter().position(|(known, _)| known == id).ok_or_else(|| PatchError::NoSuchBlock(id.clone()))?;
        blocks.remove(place);
    }
    for (id, text) in set {
        match blocks.iter_mut().find(|(known, _)| known == id) {
            Some(block) => block.1 = text,
            None => blocks.push((id, text)),
        }
    }
    let written: Vec<String> =
        blocks.iter().map(|(id, text)| format!("{}:{text}", serde_json::Value::from(*id))).collect();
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
        assert!(matches!(patch("{}", &[], &["c".into()]), Err(PatchError::NoSuchBlock(_))));
    }
}
