//! Content shaped like a real site's, for the guard to judge and the pods to serve, and the parts to edit it with.

use serde_json::{Value, json};

/// A site app, a header, and ten pages that use it: `/`, `/sale` and `/p2` to `/p9`.
pub fn storefront(title: &str) -> Value {
    let routes = [reference("website/loaders/pages.ts"), reference("website/loaders/redirects.ts")];
    let mut blocks = json!({
        "site": { "__resolveType": "site/apps/site.ts", "routes": routes },
        "Header": { "__resolveType": "site/sections/Header.tsx", "title": title },
    });
    let paths = ["/".into(), "/sale".into()].into_iter().chain((2..10).map(|n| format!("/p{n}")));
    for (n, path) in paths.enumerate() {
        blocks[format!("pages-{n}")] = page(&path, reference("Header"));
    }
    blocks
}

pub fn without(mut blocks: Value, id: &str) -> Value {
    blocks.as_object_mut().unwrap().remove(id).unwrap();
    blocks
}

pub fn with(mut blocks: Value, id: &str, block: Value) -> Value {
    blocks[id] = block;
    blocks
}

/// With one more section at the end of the page `id`.
pub fn with_section(mut blocks: Value, id: &str, section: Value) -> Value {
    blocks[id]["sections"].as_array_mut().unwrap().push(section);
    blocks
}

/// With one field of the site app set.
pub fn with_setting(mut blocks: Value, name: &str, value: Value) -> Value {
    blocks["site"][name] = value;
    blocks
}

/// With a pattern that lacks its protocol in the site's settings. The app throws on it, and every page answers 412.
pub fn with_typo(blocks: Value) -> Value {
    with_setting(blocks, "whilelistURLs", json!(["*.deco.cx/images"]))
}

/// With a loader in the site's settings that makes each reinstall take this long.
pub fn with_slow_install(blocks: Value, millis: u64) -> Value {
    with_setting(blocks, "flags", json!({ "__resolveType": "site/loaders/settings.ts", "millis": millis }))
}

/// A use of a block or a module.
pub fn reference(name: &str) -> Value {
    json!({ "__resolveType": name })
}

pub fn page(path: &str, section: Value) -> Value {
    json!({ "__resolveType": "website/pages/Page.tsx", "path": path, "sections": [section] })
}

pub fn redirect(from: &str, to: &str) -> Value {
    let redirect = json!({ "from": from, "to": to, "type": "permanent" });
    json!({ "__resolveType": "website/loaders/redirect.ts", "redirect": redirect })
}

/// A redirect that was saved half done. The router throws on it, and every page answers 500.
pub fn redirect_without_from() -> Value {
    json!({ "__resolveType": "website/loaders/redirect.ts", "redirect": { "to": "/sale" } })
}

/// A section that throws unless `products` comes to a list.
pub fn shelf(products: Value) -> Value {
    json!({ "__resolveType": "site/sections/Shelf.tsx", "products": products })
}

/// A loader that asks the pod's [`crate::Upstream`], and throws if `collection` is empty.
pub fn products(collection: &str) -> Value {
    json!({ "__resolveType": "site/loaders/products.ts", "collection": collection })
}

/// A loader whose upstream never answers.
pub fn endless_search() -> Value {
    reference("site/loaders/search.ts")
}

/// A loader that runs the container out of memory.
pub fn whole_catalog() -> Value {
    reference("site/loaders/catalog.ts")
}

/// A section that renders to this many bytes.
pub fn long_text(bytes: usize) -> Value {
    json!({ "__resolveType": "site/sections/Text.tsx", "bytes": bytes })
}

pub fn lazy(section: Value) -> Value {
    json!({ "__resolveType": "website/sections/Rendering/Lazy.tsx", "section": section })
}

/// `section` for the visitors that `rule` matches, and the header for all others.
pub fn variant(rule: Value, section: Value) -> Value {
    let otherwise = json!({ "rule": reference("website/matchers/always.ts"), "value": reference("Header") });
    let variants = json!([{ "rule": rule, "value": section }, otherwise]);
    json!({ "__resolveType": "website/flags/multivariate/section.ts", "variants": variants })
}

pub fn on_phones() -> Value {
    json!({ "__resolveType": "website/matchers/device.ts", "mobile": true })
}

pub fn on_host(name: &str) -> Value {
    json!({ "__resolveType": "website/matchers/host.ts", "includes": name })
}

/// A loader that writes `italic: false` into its own settings, so that the pod differs by value from what it loaded.
pub fn fonts() -> Value {
    let fonts = json!([{ "family": "Inter", "variations": [{ "weight": "400" }, { "weight": "700" }] }]);
    json!({ "__resolveType": "website/loaders/fonts/googleFonts.ts", "fonts": fonts })
}

/// With a misspelt loader on the page `id`, which therefore answers 500. No finding shows that.
pub fn with_missing_loader(blocks: Value, id: &str) -> Value {
    with_section(blocks, id, shelf(reference("site/loaders/product.ts")))
}

/// A storefront whose page `/sale` is sound for as long as the pod's upstream is.
pub fn with_shelf(title: &str) -> Value {
    with_section(storefront(title), "pages-1", shelf(products("sale")))
}
