//! Generated content for the rows in which it matters how well content compresses.

use serde_json::{Value, json};
use testbed::storefront::storefront;

/// A storefront, grown to `size` with so much text that gzip shrinks it about four times, as it does real sites.
pub fn catalogue(size: usize) -> Value {
    let mut random = fastrand::Rng::with_seed(1);
    let words: Vec<String> = (0..2000).map(|n| (0..3 + n % 7).map(|_| random.lowercase()).collect()).collect();
    let mut blocks = storefront("Summer sale").as_object().unwrap().clone();
    let mut length = json!(blocks).to_string().len();
    while length < size {
        let text: Vec<&str> = (0..16).map(|_| words[random.usize(..words.len())].as_str()).collect();
        let image =
            json!({ "src": format!("/assets/{:016x}/banner.webp", random.u64(..)), "width": 1440, "preload": false });
        let props = json!({ "count": 12, "sort": "price:asc", "images": [image] });
        let block = json!({ "__resolveType": "site/sections/Shelf.tsx", "title": text.join(" "), "props": props });
        length += block.to_string().len() + r#""pages-1000":,"#.len();
        blocks.insert(format!("pages-{}", blocks.len()), block);
    }
    blocks.into()
}
