//! The model's contents and commits, as users write them.

use serde_json::{Value, json};

use super::model::{Commit, Content};

/// The ids of the blocks that a [`Content`] has the texts of.
pub const IDS: [&str; 4] = ["Header", "Banner", "Footer", "Menu"];

pub fn block(text: u8) -> Value {
    json!({ "__resolveType": "site/sections/Text.tsx", "text": text.to_string() })
}

pub fn site(content: Content) -> Value {
    let mut blocks = json!({
        "site": { "__resolveType": "site/apps/site.ts" },
        "home": { "__resolveType": "website/pages/Page.tsx", "path": "/", "sections": [{ "__resolveType": "Menu" }] },
    });
    for (id, text) in IDS.into_iter().zip(content).filter(|(_, text)| *text != 0) {
        blocks[id] = block(text);
    }
    blocks
}

/// The operator's bytes are no publisher's, so that only a comparison by value finds them equal.
pub fn stored_copy(content: Content) -> String {
    format!("{} ", site(content))
}

/// `None` if `blocks` is none of the model's contents.
pub fn content_of(blocks: &Value) -> Option<Content> {
    let content = IDS.map(|id| testbed::text(&blocks[id]["text"]).parse().unwrap_or(0));
    (site(content) == *blocks).then_some(content)
}

pub fn sha(commit: Commit) -> String {
    format!("c{commit:06}").repeat(2)
}
