//! The revision by which a pod names content that it has loaded from a file.
//!
//! A file's revision is the MurmurHash3 of the content as `JSON.stringify` writes it, with each object's keys sorted.
//! The runtime feeds the hash UTF-16 code units in a way of its own, so no library's MurmurHash3 gives the same number.

use std::borrow::Cow;

use super::value::{characters, walk};

/// The tree takes memory outside the budget, so its size is bounded. Real sites have a tenth of this many nodes.
const MOST_NODES: usize = 500_000;

struct Tree<'a> {
    depth: usize,
    key: Option<Cow<'a, [u8]>>,
    text: &'a [u8],
    children: Vec<Tree<'a>>,
}

/// `None` for content with a lone surrogate or too many nodes. Pods that serve such content are compared by value.
pub fn file_revision(json: &[u8]) -> Option<String> {
    let (mut open, mut nodes) = (Vec::<Tree<'_>>::new(), 0);
    walk(json, |node| {
        nodes += 1;
        if nodes <= MOST_NODES {
            let children = open.split_off(open.partition_point(|earlier| earlier.depth <= node.depth));
            open.push(Tree { depth: node.depth, key: node.key, text: node.text, children });
        }
    })?;
    let mut hash = Murmur::default();
    let root = Tree { depth: 0, key: None, text: json.trim_ascii(), children: open };
    (nodes <= MOST_NODES).then(|| root.write_to(&mut hash))??;
    Some(hash.finish().to_string())
}

impl Tree<'_> {
    fn write_to(&self, hash: &mut Murmur) -> Option<()> {
        match self.text.first()? {
            b'{' => self.write_object_to(hash)?,
            b'[' => {
                hash.feed("[");
                for (index, item) in self.children.iter().enumerate() {
                    hash.feed(if index == 0 { "" } else { "," });
                    item.write_to(hash)?;
                }
                hash.feed("]");
            }
            b'"' => hash.feed_quoted(str::from_utf8(&characters(self.text)?).ok()?)?,
            b't' | b'f' | b'n' => hash.feed(str::from_utf8(self.text).ok()?),
            _ => match str::from_utf8(self.text).ok()?.parse::<f64>().ok()? {
                number if number.is_finite() => hash.feed(ryu_js::Buffer::new().format_finite(number + 0.0)),
                _ => hash.feed("null"),
            },
        }
        Some(())
    }

    fn write_object_to(&self, hash: &mut Murmur) -> Option<()> {
        let mut members = Vec::new();
        // JavaScript keeps the last of two members with one key, so the members are collected last first.
        for member in self.children.iter().rev() {
            members.push((str::from_utf8(member.key.as_deref()?).ok()?, member));
        }
        members.sort_by(|(one, _), (other, _)| one.encode_utf16().cmp(other.encode_utf16()));
        members.dedup_by_key(|(key, _)| *key);
        hash.feed("{");
        for (index, (key, value)) in members.into_iter().enumerate() {
            hash.feed(if index == 0 { "" } else { "," });
            hash.feed_quoted(key)?;
            hash.feed(":");
            value.write_to(hash)?;
        }
        hash.feed("}");
        Some(())
    }
}

#[derive(Default)]
struct Murmur {
    state: u32,
    /// The code units since the last whole word of four.
    word: u32,
    length: u32,
}

impl Murmur {
    fn feed(&mut self, text: &str) {
        for unit in text.encode_utf16().map(u32::from) {
            let place = self.length % 4;
            self.word ^= if place == 3 { (unit << 24) ^ (unit >> 8) } else { unit << (8 * place) };
            self.length = self.length.wrapping_add(1);
            if place == 3 {
                self.state = self.with_word().rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64);
                self.word = 0;
            }
        }
    }

    /// serde_json escapes the same characters as `JSON.stringify`, in the same way.
    fn feed_quoted(&mut self, text: &str) -> Option<()> {
        self.feed(&serde_json::to_string(text).ok()?);
        Some(())
    }

    fn with_word(&self) -> u32 {
        self.state ^ self.word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593)
    }

    fn finish(self) -> u32 {
        let mut hash = self.with_word() ^ self.length;
        hash = (hash ^ (hash >> 16)).wrapping_mul(0x85eb_ca6b);
        hash = (hash ^ (hash >> 13)).wrapping_mul(0xc2b2_ae35);
        hash ^ (hash >> 16)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_the_number_that_the_runtime_names() {
        for (file, named) in [
            (r#"{"a":{}}"#, "2779898405"),
            ("{ \"a\": [1], \"\\u0061\": { } }\n", "2779898405"),
            (r#"{"b":{"n":1.0,"m":1e21},"a":{"list":[null,true]}}"#, "389513742"),
            (r#"{"site":{"title":"Promoção 🎉"}}"#, "1537494211"),
            (r#"{"é":{"t":"\u2014\n"},"Z":{},"10":{},"9":{}}"#, "902178987"),
        ] {
            assert_eq!(file_revision(file.as_bytes()).as_deref(), Some(named), "{file}");
        }
    }

    #[test]
    fn content_that_it_cannot_hash_has_none() {
        let huge = format!(r#"{{"a":[{}0]}}"#, "0,".repeat(MOST_NODES));
        assert_eq!([r#"{"a":["\ud800"]}"#, &huge].map(|file| file_revision(file.as_bytes())), [None, None]);
    }
}
