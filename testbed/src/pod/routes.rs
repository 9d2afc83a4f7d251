//! Which page or redirect answers a path.

use std::{cmp::Reverse, collections::BTreeMap};

use serde_json::Value;

use super::render::{PAGE, blocks_of, kind};
use crate::text;

pub(super) enum Route {
    /// The id of the page's block.
    Page(String),
    Redirect {
        status: u16,
        to: String,
    },
}

/// Patterns and their routes, in the order in which they are tried. `None` if a loader of routes has thrown.
pub(super) struct Routes(Option<Vec<(String, Route)>>);

impl Routes {
    /// Pages and redirects are served only if the `routes` of the site app name their loader.
    pub fn of(site: &Value, blocks: &Value) -> Self {
        let loads = |loader: &str| site["routes"].as_array().into_iter().flatten().any(|route| kind(route) == loader);
        // Of two routes with one pattern, the later takes the place of the earlier.
        let mut routes: BTreeMap<String, Route> = BTreeMap::new();
        for (id, page) in blocks_of(blocks).filter(|(_, block)| kind(block) == PAGE) {
            if loads("website/loaders/pages.ts") && !text(&page["path"]).is_empty() {
                routes.insert(text(&page["path"]).trim_end().into(), Route::Page(id.clone()));
            }
        }
        for (_, block) in blocks_of(blocks).filter(|(_, block)| kind(block) == "website/loaders/redirect.ts") {
            let redirect = &block["redirect"];
            let status = if redirect["type"] == "permanent" { 301 } else { 307 };
            if loads("website/loaders/redirects.ts") {
                if redirect.is_object() && !redirect["from"].is_string() {
                    return Self(None);
                }
                let route = Route::Redirect { status, to: text(&redirect["to"]).into() };
                routes.insert(text(&redirect["from"]).into(), route);
            }
        }
        let mut routes: Vec<(String, Route)> = routes.into_iter().collect();
        // A redirect from a plain path is looked up before any pattern is tried.
        let is_plain_redirect =
            |pattern: &str, route: &Route| matches!(route, Route::Redirect { .. }) && !pattern.contains(['*', ':']);
        routes.sort_by_key(|(pattern, route)| Reverse((is_plain_redirect(pattern, route), rank(pattern))));
        Self(Some(routes))
    }

    /// The route for an address, or else the status to answer. A route with a query takes only that very query.
    pub fn find(&self, path: &str, query: &str) -> Result<&Route, u16> {
        for (pattern, route) in self.0.as_ref().ok_or(500_u16)? {
            // An invalid pattern throws when its turn comes, and so takes down every route that ranks below it.
            if pattern.contains("/+") {
                return Err(500);
            }
            let (pattern, wanted_query) = pattern.split_once('?').unwrap_or((pattern, query));
            if matches(pattern, path) && wanted_query == query {
                return Ok(route);
            }
        }
        Err(404)
    }
}

fn rank(pattern: &str) -> u32 {
    let of_segment = |segment: &str| match segment {
        "*" => 0,
        _ if segment.starts_with(':') => 1,
        _ => 3,
    };
    pattern.split('/').map(of_segment).sum()
}

fn matches(pattern: &str, path: &str) -> bool {
    let mut segments = path.split('/');
    for wanted in pattern.split('/') {
        match segments.next() {
            Some(_) if wanted == "*" => return true,
            Some(segment) if segment == wanted || (wanted.starts_with(':') && !segment.is_empty()) => {}
            _ => return false,
        }
    }
    segments.next().is_none()
}
