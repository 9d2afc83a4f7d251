//! The holds that are in force, each once, and what waits under them.

use axum::extract::Query;
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    layout::{Section, Visit},
    parts::{ago, ahead, empty, number, paged, scope_link, sentence, shown, with_query},
    search::{Words, active_filters, text_of},
};
use crate::{
    domain::{gate::hold::Breadth, scope::Scope, text::count},
    ops::hold::listing::ListedHold,
    wire::proto::Hold,
};

const REDEPLOYS_SHOWN: usize = 20;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    q: String,
    page: usize,
}

pub async fn page(visit: Visit, Query(filter): Query<Filter>) -> Markup {
    let (holds, words) = (&visit.snapshot.holds, Words::of(&filter.q));
    let matching: Vec<&ListedHold> = holds.iter().filter(|it| words.are_in(|| text_of(&line(it, false)))).collect();
    let (listed, pages) =
        paged(&matching, filter.page, |page| with_query("/holds", &[("q", &filter.q), ("page", page)]));
    let body = html! {
        .heading {
            h1 { "Holds" }
            form.search role="search" action="/holds" {
                input #search type="search" name="q" value=(filter.q) placeholder="Scope, author or note"
                    aria-label="Search";
                button { "Search" }
            }
        }
        (active_filters("/holds", &[("Search", "q", &filter.q)]))
        section #holds .card {
            @if !listed.is_empty() {
                (table(listed, visit.may_change()))
                (pages)
            } @else if !holds.is_empty() {
                (empty("No hold matches", html! { "Change the search, or " a href="/holds" { "show all holds" } "." }))
            } @else if visit.snapshot.read_at.is_some() {
                (empty("Nothing is held", html! { "A hold keeps pods on their content, and makes publishes and deploys wait." }))
            } @else {
                (empty("The holds have not been read yet", html! { "This page fills in by itself once NATS answers." }))
            }
        }
        @if visit.may_change() { section #new .card {
            .toolbar {
                form.search action="/holds/hold" {
                    input #scopes type="text" name="scopes" required placeholder="NAMESPACE or NAMESPACE/NAME"
                        aria-label="Namespaces or sites to hold";
                    button #hold { "Hold…" }
                }
                a #hold-fleet .button.grave href=(path("hold", &Scope::Fleet.to_string())) { "Hold the whole fleet…" }
            }
            p.quiet { "To hold or release several sites, tick them in " a href="/" { "the fleet" } "." }
        } }
    };
    visit.live_page("Holds", Section::Holds, body)
}

/// The address of the page that confirms a hold or a release.
pub fn path(verb: &str, scope: &str) -> String {
    with_query(&format!("/holds/{verb}"), &[("scopes", scope)])
}

pub fn table(holds: &[&ListedHold], may_change: bool) -> Markup {
    html! {
        table {
            thead { tr {
                th { "Scope" } th { "Held by" } th { "Ends" } th { "Waiting" } th.wide { "Why" }
                @if may_change { th { span.unseen { "Actions" } } }
            } }
            tbody { @for listed in holds { (line(listed, may_change)) } }
        }
    }
}

fn line(ListedHold { hold, sites, waiting, waiting_deploys, redeployed }: &ListedHold, may_change: bool) -> Markup {
    html! {
        tr id={ "hold-" (hold.scope) } {
            td.name {
                (scope_link(&hold.scope))
                @if hold.breadth() != Breadth::Site { " " .quiet { (count(*sites, "site")) } }
            }
            td.author data-label="Held by" { (shown(&hold.author)) @if let Some(since) = hold.since { " " .quiet { (ago(since)) } } }
            td.nowrap data-label="Ends" { @match hold.until { Some(until) => (ahead(until)), None => "when released" } }
            td.nowrap data-label="Waiting" {
                (number(*waiting)) (if *waiting == 1 { " publish" } else { " publishes" })
                @if *waiting_deploys > 0 { ", " (count(*waiting_deploys, "deploy")) }
            }
            td.wide {
                (shown(&hold.note))
                @if !redeployed.is_empty() { " " .quiet {
                    "Redeployed during the hold, and frozen on what it came with: "
                    @for (index, site) in redeployed.iter().take(REDEPLOYS_SHOWN).enumerate() {
                        @if index > 0 { ", " } (scope_link(site))
                    }
                    @if redeployed.len() > REDEPLOYS_SHOWN { " and " (redeployed.len() - REDEPLOYS_SHOWN) " more" }
                } }
            }
            @if may_change { td.nowrap { a.release href=(path("release", &hold.scope)) { "Release…" } } }
        }
    }
}

/// Shows a hold on a page about something else. The hold of a namespace or the fleet comes with a link to its release.
pub fn notice(visit: &Visit, hold: &Hold) -> Markup {
    let what = match hold.scope.parse() {
        Ok(scope @ (Scope::Fleet | Scope::Namespace(_))) => scope.words(),
        _ => "the site".into(),
    };
    let by = if hold.author.is_empty() { String::new() } else { format!(" by {}", hold.author) };
    let why = if hold.note.is_empty() { String::new() } else { format!(": {}", hold.note) };
    html! {
        p.notice.held {
            (sentence(&format!("{what} is held{by}{why}")))
            @if let Some(since) = hold.since { " That was " (ago(since)) "." }
            @match hold.until {
                Some(until) => { " The hold ends " (ahead(until)) "." },
                None => " Publishes wait until it is released.",
            }
            @if visit.may_change() && hold.breadth() != Breadth::Site {
                " " a.release href=(path("release", &hold.scope)) { "Release " (what) "…" }
            }
        }
    }
}
