//! The open dead letters, by reason and by what to redeploy.

use std::{cmp::Reverse, collections::BTreeMap};

use axum::extract::Query;
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    layout::{Section, Visit},
    parts::{
        Tone, ago, badge, empty, first_findings, number, paged, search_form, sentence, shown, site_link, with_query,
    },
    search::{Words, active_filters, text_of},
    selection::Selection,
};
use crate::{domain::text::count, ops::letters::Letter};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    pub q: String,
    pub reason: String,
    pub page: usize,
}

impl Filter {
    pub fn address(&self, reason: &str, page: &str) -> String {
        with_query("/letters", &[("q", &self.q), ("reason", reason), ("page", page)])
    }

    /// The letters that match the search, whatever their reason.
    fn found<'a>(&self, visit: &'a Visit) -> Vec<&'a Letter> {
        let words = Words::of(&self.q);
        let text = |letter: &Letter| {
            let mut text = format!("{} {} {}", text_of(&line(letter, false)), letter.reason, to_redeploy(letter));
            letter
                .result()
                .iter()
                .flat_map(|result| &result.findings)
                .for_each(|it| text.extend([" ", &it.kind, " ", &it.message]));
            text
        };
        visit.snapshot.letters.iter().map(|letter| &**letter).filter(|letter| words.are_in(|| text(letter))).collect()
    }

    fn has_reason_of(&self, letter: &Letter) -> bool {
        self.reason.is_empty() || letter.reason == self.reason
    }

    pub fn matching<'a>(&self, visit: &'a Visit) -> Vec<&'a Letter> {
        self.found(visit).into_iter().filter(|letter| self.has_reason_of(letter)).collect()
    }
}

/// Names the Services to redeploy. Empty if the letter asks for no redeploy.
pub fn to_redeploy(letter: &Letter) -> String {
    let services = letter.body.iter().flat_map(|body| &body.redeploy);
    let each =
        services.map(|it| format!("Service {}/{} (revision {})", letter.target.namespace(), it.service, it.revision));
    each.collect::<Vec<_>>().join(", ")
}

pub fn evidence(letter: &Letter) -> String {
    letter.result().map_or_else(|| "It cannot be read.".into(), |result| sentence(&result.message))
}

pub fn next_step(letter: &Letter) -> String {
    let advice = letter.advice();
    let comma = if advice.first.ends_with("hen") { "" } else { "," };
    match (advice.replay, advice.force) {
        _ if letter.error.is_some() => "Discard it.".into(),
        (true, true) => format!("{}{comma} force it.", advice.first),
        (true, false) => format!("{}{comma} replay it.", advice.first),
        (false, _) => format!("{}{comma} discard it.", advice.first),
    }
}

pub async fn page(visit: Visit, Query(filter): Query<Filter>) -> Markup {
    let found = filter.found(&visit);
    let mut letters: Vec<&Letter> = found.iter().copied().filter(|letter| filter.has_reason_of(letter)).collect();
    letters.sort_by_cached_key(|letter| (letter.reason.clone(), to_redeploy(letter), Reverse(letter.number)));
    let (listed, pages) = paged(&letters, filter.page, |page| filter.address(&filter.reason, page));
    let open = visit.snapshot.read_at.map(|_| Selection::of(visit.snapshot.letters.iter().map(|letter| letter.number)));
    let body = html! {
        .heading {
            h1 { "Dead letters" }
            (search_form("/letters", &filter.q, "Site, number or evidence", ("reason", &filter.reason)))
        }
        (reasons(&filter, &found))
        (active_filters("/letters", &[("Search", "q", &filter.q), ("Reason", "reason", &filter.reason)]))
        // A browser would restore ticks by their places in the form, where other letters may be by then.
        form #letters action="/letters/replay" autocomplete="off" data-selects="letter" data-open=[open] {
            @for (name, value) in visit.parameters().iter().filter(|(name, _)| ["q", "reason", "page"].contains(&name.as_str())) {
                input type="hidden" name=(name) value=(value);
            }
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
                    output data-selected="Tick letters to act on several" { "Tick letters to act on several" }
                    button #replay .primary data-needs-selection { "Replay…" }
                    button #discard formaction="/letters/discard" data-needs-selection { "Discard…" }
                    button #clear .link type="button" data-needs-selection { "Clear" }
                }
            }
        }
        (pages)
    };
    visit.live_page("Dead letters", Section::Letters, body)
}

/// A count for each reason, so that a group which fills many pages hides no other.
fn reasons(filter: &Filter, found: &[&Letter]) -> Markup {
    let mut counts = BTreeMap::<&str, usize>::new();
    found.iter().for_each(|letter| *counts.entry(&letter.reason).or_default() += 1);
    let tab = |reason: &str, words: &str, letters: usize| {
        html! {
            a href=(filter.address(reason, "")) aria-current=[(reason == filter.reason).then_some("true")] {
                (shown(words)) " " span.quiet { (number(letters)) }
            }
        }
    };
    html! {
        @if !found.is_empty() { nav #reasons .tabs.card aria-label="Reasons" {
            (tab("", "All", found.len())) @for (reason, letters) in counts { (tab(reason, reason, letters)) }
        } }
    }
}

/// The card of one reason. `group` is the part of that reason's letters which is on this page.
fn reason(visit: &Visit, filter: &Filter, group: &[&Letter], all: &[&Letter]) -> Markup {
    let Some(example) = group.iter().min_by_key(|letter| letter.has_lost_its_event() || letter.error.is_some()) else {
        return html! {};
    };
    let total = all.iter().filter(|letter| letter.reason == example.reason).count();
    let for_all = |verb: &str| {
        let parameters = [("all", "true"), ("reason", &example.reason), ("q", &filter.q)];
        html! {
            a.button href=(with_query(&format!("/letters/{}", verb.to_lowercase()), &parameters)) {
                (verb) @if total > 1 { " all " (number(total)) } "…"
            }
        }
    };
    html! {
        section.card id={ "reason-" (example.reason) } data-group {
            .toolbar {
                h2 { (badge(Tone::Bad, &example.reason)) " " span.quiet { (count(total, "letter")) } }
                @if visit.may_change() { .actions {
                    (for_all(if example.advice().replay { "Replay" } else { "Discard" }))
                    @if example.advice().force { (for_all("Force")) }
                } }
            }
            p { strong { "Next step. " } (next_step(example)) }
            @if visit.may_change() { label.all { input type="checkbox" data-all; "Select all" } }
            table {
                thead { tr {
                    @if visit.may_change() { th.tick {} }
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
            td.wide { (evidence(letter)) @if let Some(result) = letter.result() { (first_findings(&result.findings)) } }
        }
    }
}
