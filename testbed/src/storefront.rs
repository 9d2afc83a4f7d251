//! Content shaped like a real site's, for the guard to judge.

use serde_json::{Value, json};

/// A site app, a header, and ten pages that use it: `/`, `/sale` and `/p2` to `/p9`.
pub fn storefront(title: &str) -> Value {
    let mut blocks = json!({
        "site": { "__resolveType": "site/apps/site.ts", "routes": [{ "__resolveType": "website/loaders/pages.ts" }] },
        "Header": { "__resolveType": "site/sections/Header.tsx", "title": title },
    });
    let paths = ["/".into(), "/sale".into()].into_iter().chain((2..10).map(|n| format!("/p{n}")));
    for (n, path) in paths.enumerate() {
        blocks[format!("pages-{n}")] = json!({
            "__resolveType": "website/pages/Page.tsx",
            "path": path,
            "sections": [{ "__resolveType": "Header" }],
        });
    }
    blocks
}

pub fn without(mut blocks: Value, id: &str) -> Value {
    blocks.as_object_mut().unwrap().remove(id).unwrap();
    blocks
}

/// With a block that makes the testbed's pods answer each path of `statuses` with its status. 0 is no answer.
pub fn answering(mut blocks: Value, statuses: Value) -> Value {
    blocks["answers"] = statuses;
    blocks
}
