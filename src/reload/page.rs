//! Fetching one of a site's pages for a canary, as a shopper's browser would. No request here carries the token.

use std::time::Duration;

use http::{Request, header};
use memchr::memmem;
use reqwest::{Response, Url};
use tokio::time::timeout;

use super::PodClient;
use crate::{
    domain::{
        gate::pages::{BrokenSections, Device, MOST_PLACES, PageAnswer, View},
        text::printable,
    },
    telemetry::trace::Traced,
};

const DEADLINE: Duration = Duration::from_secs(10);
/// The most bytes of a page that are read, and so judged.
const MOST_READ: usize = 8 << 20;
const MOST_REDIRECTS: usize = 5;
/// This query has the runtime render lazy sections at once, as it does for a search engine.
const RENDER_ALL: &str = "__decoFBT=0";
/// This header does what [`RENDER_ALL`] does, for an address that has a query of its own. Routes match a query exactly,
/// so adding to the query would ask for another page.
const AS_CRAWLER: (&str, &str) = ("cf-verified-bot", "true");
/// How the runtime's fallback for a section that threw begins. The section's name, a colon and the error follow.
const FALLBACK: &[u8] = b"Error happened rendering ";
const LONGEST_NAME: usize = 100;
/// How a section begins. Its id is a number for its place in the content, a dash, and a number that changes between
/// visits.
const SECTION: &[u8] = b"<section id=\"";

const DESKTOP: &str = concat!(
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36",
    " decocast/",
    env!("CARGO_PKG_VERSION")
);
const PHONE: &str = concat!(
    "Mozilla/5.0 (iPhone; CPU iPhone OS 18_0 like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko) Version/18.0",
    " Mobile/15E148 Safari/604.1 decocast/",
    env!("CARGO_PKG_VERSION")
);

impl PodClient<'_> {
    /// An empty `host` stands for the pod's address. Whatever the host, every request goes to the pod.
    pub async fn get_page(&self, view: &View, host: &str) -> PageAnswer {
        let span = tracing::info_span!(
            "request",
            otel.name = "GET page",
            otel.kind = "client",
            url.path = view.path,
            k8s.pod.name = self.pod.name
        );
        let host = if host.is_empty() { self.address.to_string() } else { host.into() };
        let answer = timeout(DEADLINE.min(self.http.timeout), self.visit(view, &host)).await.ok().flatten();
        if let Some(PageAnswer::Response(status, _)) = &answer {
            span.tag("http.response.status_code", i64::from(*status));
        }
        answer.unwrap_or(PageAnswer::Silence)
    }

    /// Redirects within the site are followed to find loops. The page that they end on is judged only if it has the
    /// path that was asked for.
    async fn visit(&self, view: &View, host: &str) -> Option<PageAnswer> {
        // Without its leading slash, a path such as `@host` would send the request to another host.
        let path = Some(&view.path).filter(|path| path.starts_with('/'))?;
        let first = Url::parse(&format!("http://{}{path}", self.address)).ok()?;
        let (mut url, mut redirected) = (first.clone(), None);
        for _ in 0..=MOST_REDIRECTS {
            let response = self.get(&url, view.device, host).await?;
            let status = response.status().as_u16();
            match (redirect_within(&response, &url, host), redirected) {
                (Some(next), _) => (url, redirected) = (next, redirected.or(Some(status))),
                (None, Some(status)) if url.path() != first.path() => {
                    return Some(PageAnswer::Response(status, BrokenSections::default()));
                }
                (None, _) => return Some(PageAnswer::Response(status, broken_sections(response).await?)),
            }
        }
        Some(PageAnswer::Loop)
    }

    async fn get(&self, url: &Url, device: Device, host: &str) -> Option<Response> {
        let query = url.query().filter(|query| !query.is_empty()).unwrap_or(RENDER_ALL);
        let browser = match device {
            Device::Desktop => DESKTOP,
            Device::Phone => PHONE,
        };
        let request = Request::get(format!("{}?{query}", url.path())).header(header::HOST, host);
        let request = request.header(header::USER_AGENT, browser).header(header::ACCEPT, "text/html");
        let request = if query == RENDER_ALL { request } else { request.header(AS_CRAWLER.0, AS_CRAWLER.1) };
        self.http.send(self.address, request, Vec::new()).await.ok()
    }
}

/// Where a redirect to the site's own `host` leads, as an address of the same pod.
fn redirect_within(response: &Response, url: &Url, host: &str) -> Option<Url> {
    let location = response.headers().get(header::LOCATION).filter(|_| response.status().is_redirection())?;
    let as_shopper = Url::parse(&format!("http://{host}{}", url.path())).ok()?;
    let target = as_shopper.join(&String::from_utf8_lossy(location.as_bytes())).ok()?;
    let mut next = url.clone();
    next.set_path(target.path());
    next.set_query(target.query());
    // A pod is behind a proxy that ends TLS, so a shopper who is sent to `https` comes back to the same page.
    (target.host() == as_shopper.host() && target.port() == as_shopper.port()).then_some(next)
}

/// `None` if a page breaks off. The body of any other response decides nothing, and is not read.
pub async fn broken_sections(mut response: Response) -> Option<BrokenSections> {
    let (mut scanner, mut read) = (Scanner::default(), 0);
    while response.status().is_success() && read < MOST_READ {
        let Some(chunk) = response.chunk().await.ok()? else { break };
        read += chunk.len();
        scanner.push(&chunk);
    }
    Some(scanner.finish())
}

/// Finds the fallbacks in a page that comes in pieces, and keeps no more of it than one fallback takes.
#[derive(Default)]
struct Scanner {
    unread: Vec<u8>,
    /// The id of the last section that began before what is unread.
    section: String,
    found: BrokenSections,
}

impl Scanner {
    fn push(&mut self, chunk: &[u8]) {
        self.unread.extend_from_slice(chunk);
        self.scan(self.unread.len().saturating_sub(FALLBACK.len() + LONGEST_NAME));
    }

    fn finish(mut self) -> BrokenSections {
        self.scan(self.unread.len());
        self.found
    }

    /// Notes the fallbacks that begin before `end`.
    fn scan(&mut self, end: usize) {
        for start in memmem::find_iter(&self.unread, FALLBACK).take_while(|start| *start < end) {
            let id = if self.found.places.len() < MOST_PLACES { self.section_at(start) } else { String::new() };
            self.found.add(id, self.word_at(start + FALLBACK.len(), b":<"));
        }
        self.section = self.section_at(end);
        self.unread.drain(..end);
    }

    /// The id of the last section that begins before `position`.
    fn section_at(&self, position: usize) -> String {
        let before = self.unread.get(..position + SECTION.len() - 1).unwrap_or(&self.unread);
        let start = memmem::rfind(before, SECTION);
        start.map_or_else(|| self.section.clone(), |start| self.word_at(start + SECTION.len(), b"-\""))
    }

    fn word_at(&self, start: usize, ends: &[u8]) -> String {
        let rest = self.unread.iter().skip(start).take(LONGEST_NAME);
        let word: Vec<u8> = rest.copied().take_while(|byte| !ends.contains(byte)).collect();
        printable(String::from_utf8_lossy(&word).trim(), LONGEST_NAME)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fallbacks_are_found_wherever_the_page_is_cut() {
        let fallback = |name: &str| format!("<p>Error happened rendering {name}: no such product</p>");
        let section = |id: &str| format!(r#"<section id="{id}-07">{}"#, "x".repeat(300));
        let shelf = || fallback("a/Shelf.tsx");
        let page = [shelf(), section("1"), section("22"), shelf(), section("3"), fallback("\u{1b}b")].concat();
        for size in [1, 7, 64, 130, page.len()] {
            let mut scanner = Scanner::default();
            page.as_bytes().chunks(size).for_each(|chunk| scanner.push(chunk));
            let names = vec!["a/Shelf.tsx".into(), "\\u{1b}b".into()];
            let places = [("", "a/Shelf.tsx"), ("22", "a/Shelf.tsx"), ("3", "\\u{1b}b")];
            let places = places.map(|(id, name)| (id.into(), name.into())).into();
            assert_eq!(scanner.finish(), BrokenSections { count: 3, names, places }, "in pieces of {size}");
        }
    }
}
