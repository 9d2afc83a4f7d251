//! The site's code: its apps, sections, loaders and matchers, and how each of them fails.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::text;

pub(super) const PAGE: &str = "website/pages/Page.tsx";
pub(super) const SETTINGS: &str = "site/loaders/settings.ts";
pub(super) const CATALOG: &str = "site/loaders/catalog.ts";
const SITE: &str = "site/apps/site.ts";
const LAZY: &str = "website/sections/Rendering/Lazy.tsx";
/// Blocks that refer to each other deeper than this are in a cycle. The runtime follows one until its container is killed.
const DEEPEST: usize = 32;

/// The commerce platform that [`crate::storefront::products`] asks.
#[derive(Clone, Copy, Debug, Default)]
pub enum Upstream {
    #[default]
    Sound,
    /// Fails one request in this many, at random. The section shows its fallback.
    FailsOneIn(u32),
    /// Refuses one request in this many, at random, with a status that becomes the whole page's.
    RefusesOneIn(u32, u16),
}

/// A request for a page.
pub(super) struct Visit {
    pub path: String,
    pub query: String,
    host: String,
    is_phone: bool,
    renders_lazy_sections: bool,
    upstream: Upstream,
}

pub(super) enum Answer {
    Page(String),
    Status(u16),
    Redirect(u16, String),
    Never,
    Crash,
}

/// Why a value could not be resolved.
enum Fault {
    /// An error with this message, which the nearest section catches.
    Thrown(String),
    /// A block or a module that does not exist. Only a lazy section catches this.
    Dangling(String),
    /// What the whole page answers instead.
    Fatal(Answer),
}

impl Visit {
    pub fn new(target: &str, headers: &HashMap<String, String>, upstream: Upstream) -> Self {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let header = |name: &str| headers.get(name).map_or(String::new(), |value| value.to_lowercase());
        let agent = header("user-agent");
        let is_bot = agent.contains("bot") || header("cf-verified-bot") == "true";
        Self {
            path: path.into(),
            query: query.into(),
            host: header("host"),
            is_phone: agent.contains("mobile"),
            renders_lazy_sections: is_bot || query.split('&').any(|pair| pair == "__decoFBT=0"),
            upstream,
        }
    }
}

pub(super) fn kind(value: &Value) -> &str {
    text(&value["__resolveType"])
}

pub(super) fn blocks_of(content: &Value) -> impl Iterator<Item = (&String, &Value)> {
    content.as_object().into_iter().flatten()
}

pub(super) fn apps(content: &Value) -> impl Iterator<Item = &Value> {
    blocks_of(content).map(|(_, block)| block).filter(|block| kind(block).contains("/apps/"))
}

/// The site app, under whatever id. `None` if there is none, or if it throws as it installs.
///
/// This stands for a site that has other apps too. A reload that leaves no app at all keeps those of before.
pub(super) fn install(blocks: &Value) -> Option<&Value> {
    let site = apps(blocks).find(|app| kind(app) == SITE)?;
    let mut patterns = site["whilelistURLs"].as_array().into_iter().flatten();
    patterns.all(|pattern| text(pattern).contains("://")).then_some(site)
}

pub(super) fn page(blocks: &Value, id: &str, visit: &Visit) -> Answer {
    match (Resolver { blocks, visit }).resolve(&json!({ "__resolveType": id }), 0) {
        Ok(html) => Answer::Page(format!("<!doctype html><html><body>{}</body></html>", with_ids(text(&html)))),
        Err(Fault::Thrown(_) | Fault::Dangling(_)) => Answer::Status(500),
        Err(Fault::Fatal(answer)) => answer,
    }
}

/// A section's id is a number for its place, and a second one that may differ from visit to visit.
fn with_ids(html: &str) -> String {
    let with_id = |(place, part): (usize, &str)| match part.ends_with("<section") {
        true => format!(r#"{part} id="{place}-{}""#, fastrand::u8(..)),
        false => part.into(),
    };
    html.split_inclusive("<section").enumerate().map(with_id).collect()
}

struct Resolver<'a> {
    blocks: &'a Value,
    visit: &'a Visit,
}

impl Resolver<'_> {
    /// Replaces every `__resolveType` in `value` with what it stands for. A page or a section comes to its HTML.
    fn resolve(&self, value: &Value, depth: usize) -> Result<Value, Fault> {
        if depth > DEEPEST {
            return Err(Fault::Fatal(Answer::Crash));
        }
        let inner = |value: &Value| self.resolve(value, depth + 1);
        match (value, kind(value)) {
            (Value::Array(items), _) => items.iter().map(inner).collect(),
            (Value::Object(fields), "") => fields.iter().map(|(key, field)| Ok((key, inner(field)?))).collect(),
            (_, "") => Ok(value.clone()),
            (_, id) if self.blocks.get(id).is_some() => inner(&self.blocks[id]),
            (_, module) => self.run(module, value, &inner),
        }
    }

    fn run(&self, module: &str, props: &Value, inner: &dyn Fn(&Value) -> Result<Value, Fault>) -> Result<Value, Fault> {
        let visit = self.visit;
        match module {
            PAGE => {
                let sections = inner(&props["sections"])?;
                Ok(sections.as_array().into_iter().flatten().map(text).collect::<String>().into())
            }
            "resolved" => Ok(props["data"].clone()),
            "website/flags/multivariate.ts" | "website/flags/multivariate/section.ts" => {
                for variant in props["variants"].as_array().into_iter().flatten() {
                    if inner(&variant["rule"])? == true {
                        return inner(&variant["value"]);
                    }
                }
                Ok(Value::Null)
            }
            "website/matchers/always.ts" => Ok(true.into()),
            "website/matchers/device.ts" => Ok(props[if visit.is_phone { "mobile" } else { "desktop" }].clone()),
            "website/matchers/host.ts" => Ok(visit.host.contains(text(&props["includes"])).into()),
            LAZY if visit.renders_lazy_sections => match inner(&props["section"]) {
                Err(Fault::Dangling(id)) => section(LAZY, Err(Fault::Thrown(format!("Dangling reference of: {id}")))),
                other => other,
            },
            LAZY => Ok(r#"<div hx-trigger="intersect once"></div>"#.into()),
            "site/sections/Header.tsx" => section(module, inner(&props["title"]).map(|title| text(&title).into())),
            "site/sections/Text.tsx" => section(module, Ok("x".repeat(props["bytes"].as_u64().unwrap_or(0) as usize))),
            "site/sections/Shelf.tsx" => section(module, inner(&props["products"]).and_then(shelf)),
            // This shelf has an `ErrorFallback` of its own, which takes the place of the runtime's.
            "site/sections/Suggestions.tsx" => match inner(&props["products"]).and_then(shelf) {
                Err(Fault::Thrown(_)) => section(module, Ok("Nothing to suggest".into())),
                other => section(module, other),
            },
            "site/loaders/products.ts" => products(text(&props["collection"]), visit.upstream),
            "site/loaders/search.ts" => Err(Fault::Fatal(Answer::Never)),
            CATALOG => Err(Fault::Fatal(Answer::Crash)),
            missing if missing.split('/').any(|segment| segment == "sections") => Ok(Value::Null),
            missing => Err(Fault::Dangling(missing.into())),
        }
    }
}

/// The error boundary around a section. In production the runtime hides its fallback from shoppers.
fn section(module: &str, body: Result<String, Fault>) -> Result<Value, Fault> {
    let body = match body {
        Ok(body) => body,
        Err(Fault::Thrown(message)) => {
            format!(r#"<div style="display: none"><p>Error happened rendering {module}: {message}</p></div>"#)
        }
        Err(fatal) => return Err(fatal),
    };
    Ok(format!(r#"<section data-manifest-key="{module}">{body}</section>"#).into())
}

fn shelf(products: Value) -> Result<String, Fault> {
    let products = products.as_array().ok_or_else(|| Fault::Thrown("products.map is not a function".into()))?;
    Ok(products.iter().map(|product| format!("<li>{}</li>", text(product))).collect())
}

fn products(collection: &str, upstream: Upstream) -> Result<Value, Fault> {
    match upstream {
        _ if collection.is_empty() => Err(Fault::Thrown("no such collection".into())),
        Upstream::FailsOneIn(n) if fastrand::u32(..n) == 0 => Err(Fault::Thrown("the upstream answered 503".into())),
        Upstream::RefusesOneIn(n, status) if fastrand::u32(..n) == 0 => Err(Fault::Fatal(Answer::Status(status))),
        _ => Ok(json!([format!("The best of {collection}")])),
    }
}
