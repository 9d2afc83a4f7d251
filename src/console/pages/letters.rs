//! The open dead letters, by reason and by what to redeploy.

use std::cmp::Reverse;

use axum::extract::Query;
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    layout::{Section, Visit},
    parts::{Tone, ago, badge, empty, number, paged, sentence, shown, site_link, with_query},
};
use crate::{domain::text::count, ops::letters::Letter};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    pub q: String,
    pub reason: String,
    page: usize,
}

impl Filter {
    pub fn of(q: String, reason: String) -> Self {
        Self { q, reason, page: 0 }
    }

    pub fn matching<'a>(&self, visit: &'a Visit) -> Vec<&'a Letter> {
        let words: Vec<String> = self.q.split_whitespace().take(10).map(str::to_lowercase).collect();
        let has_words = |letter: &Letter| {
            let text = format!("{} {} {} {}", letter.target, letter.cluster, letter.reason, to_redeploy(letter))
                .to_lowercase();
            words.iter().all(|word| text.contains(word))
        };
        let all = visit.snapshot.letters.iter().map(|letter| &**letter);
        all.filter(|letter| (self.reason.is_empty() || letter.reason == self.reason) && has_words(letter)).collect()
    }
}

/// Empty if the letter asks for no redeploy.
pub fn to_redeploy(letter: &Letter) -> String {
    let services = letter.body.iter().flat_map(|body| &body.redeploy);
    let each =
        services.map(|it| format!("Service {}/{} (revision {})", letter.target.namespace(), it.service, it.revision));
    each.collect::<Vec<_>>().join(", ")
}

pub fn evidence(letter: &Letter) -> String {
    match (letter.result(), &letter.error) {
        (Some(result), _) => sentence(&result.message),
        (None, error) => sentence(&format!("it cannot be read: {}", error.as_deref().unwrap_or(""))),
    }
}

pub fn next_step(letter: &Letter) -> String {
    let advice = letter.advice();
    let comma = if advice.first.ends_with("hen") { "" } else { "," };
    match (advice.replay, advice.force) {
        _ if letter.error.is_some() => "Discard it.".into(),
        (true, true) => format!("{}{comma} replay it past the guard.", advice.first),
        (true, false) => format!("{}{comma} replay it.", advice.first),
        (false, _) => format!("{}{comma} discard it.", advice.first),
    }
}

pub async fn page(visit: Visit, Query(filter): Query<Filter>) -> Markup {
    let mut letters = filter.matching(&visit);
    letters.sort_by_cached_key(|letter| (letter.reason.clone(), to_redeploy(letter), Reverse(letter.number)));
    let address = |page: &str| with_query("/letters", &[("q", &filter.q), ("reason", &filter.reason), ("page", page)]);
    let (listed, pages) = paged(&letters, filter.page, address);
    let body = html! {
        .heading {
            h1 { "Dead letters" }
            form.search role="search" action="/letters" {
                input #search type="search" name="q" value=(filter.q) placeholder="Site, cluster or reason"
                    aria-label="Search";
                button { "Search" }
            }
        }
        form #letters action="/letters/replay" {
            @for group in listed.chunk_by(|one, other| one.reason == other.reason) {
                (reason(&visit, &filter, group, &letters))
            }
            @if visit.snapshot.read_at.is_none() {
                .card {
                    (empty("The letters have not been read yet", html! {
                        "This page fills in by itself once NATS answers."
                    }))
                }
            } @else if visit.snapshot.letters.is_empty() {
                .card {
                    (empty("No dead letter is open", html! {
                        "There is nothing to do. A publish that is given up appears here, with its next step."
                    }))
                }
            } @else if listed.is_empty() {
                .card {
                    (empty("No letter matches", html! {
                        "Change the search, or " a href="/letters" { "show all letters" } "."
                    }))
                }
            } @else if visit.may_change() {
                #selection .selection {
                    output data-selected { "Tick letters to act on several" }
                    button #replay .primary data-needs-selection { "Replay…" }
                    button #discard formaction="/letters/discard" data-needs-selection { "Discard…" }
                }
            }
        }
        (pages)
    };
    visit.live_page("Dead letters", Section::Letters, body)
}

/// `group` is the part of this reason's letters that is on the page.
fn reason(visit: &Visit, filter: &Filter, group: &[&Letter], all: &[&Letter]) -> Markup {
    let Some(example) = group.iter().min_by_key(|letter| letter.has_lost_its_event() || letter.error.is_some()) else {
        return html! {};
    };
    let total = all.iter().filter(|letter| letter.reason == example.reason).count();
    let (verb, label) = if example.advice().replay { ("replay", "Replay") } else { ("discard", "Discard") };
    html! {
        section.card id={ "reason-" (example.reason) } data-group {
            .toolbar {
                h2 { (badge(Tone::Bad, &example.reason)) " " span.quiet { (count(total, "letter")) } }
                @if visit.may_change() {
                    a.button href=(with_query(&format!("/letters/{verb}"),
                        &[("reason", &example.reason), ("q", &filter.q)])) {
                        (label) @if total > 1 { " all " (number(total)) } "…"
                    }
                }
            }
            p { strong { "Next step. " } (next_step(example)) }
            table {
                thead { tr {
                    @if visit.may_change() {
                        th.tick {
                            input type="checkbox" data-all
                                aria-label={ "Select the letters of " (shown(&example.reason)) };
                        }
                    }
                    th { "Letter" } th { "Site" } th { "Cluster" } th.wide { "Evidence" }
                } }
                tbody { @for same in group.chunk_by(|one, other| to_redeploy(one) == to_redeploy(other)) {
                    @if let Some(what) = same.first().map(|letter| to_redeploy(letter)).filter(|what| !what.is_empty())
                        {
                        tr.group { th colspan="5" { "Redeploy " (shown(&what)) } }
                    }
                    @for letter in same { (line(letter, visit.may_change())) }
                } }
            }
        }
    }
}

pub fn line(letter: &Letter, can_be_ticked: bool) -> Markup {
    html! {
        tr id={ "letter-" (letter.number) } {
            @if can_be_ticked {
                td.tick {
                    input type="checkbox" name="letter" value=(letter.number)
                        aria-label={ "Select letter " (letter.number) };
                }
            }
            td.nowrap {
                a href={ "/letters/" (letter.number) } { "Letter " (letter.number) }
                " " span.quiet { (ago(letter.stored_at)) }
            }
            td.name { (site_link(&letter.target)) }
            td.nowrap { (shown(&letter.cluster)) }
            td.wide { (evidence(letter)) }
        }
    }
}
