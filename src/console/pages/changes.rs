//! The activity: who has changed what, and what came of it.

use std::time::Duration;

use axum::{
    extract::Query,
    response::{IntoResponse, Redirect, Response},
};
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    confirm::{Again, confirmation_of},
    layout::{Section, Visit},
    parts::{Tone, ago, badge, empty, paged, said, scope_link, search_form, shown, when_read, with_query},
    search::{Words, active_filters, text_of},
};
use crate::{
    console::{reads::Activity, refusal::Refusal},
    ops::{
        self,
        activity::{self, Action, Entry, Outcome, Scope},
    },
};

const SCOPES_SHOWN: usize = 3;
/// An entry that has no outcome after this long was cut off.
const LONGEST_REQUEST: Duration = Duration::from_secs(300);

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    q: String,
    scope: String,
    page: usize,
}

pub async fn page(visit: Visit, Query(filter): Query<Filter>) -> Result<Response, Refusal> {
    // A sign-in has come between a confirmation and its change, and has turned the form's POST into this GET.
    if let Some(confirmation) = confirmation_of(&visit) {
        return Ok(Redirect::to(&Again::SignedOut.address(&confirmation, &[])).into_response());
    }
    let scope = Some(&filter.scope).filter(|scope| !scope.is_empty()).map(|scope| scope.parse::<Scope>());
    let in_scope = activity::Filter { scope: scope.transpose().map_err(Refusal::bad_request)?, ..Default::default() };
    let activity = visit.console.activity().await;
    let body = html! {
        .heading {
            h1 { "Changes" }
            (search_form("/changes", &filter.q, "Who, site, letter or note", ("scope", &filter.scope)))
        }
        (active_filters("/changes", &[("Search", "q", &filter.q), ("Touching", "scope", &filter.scope)]))
        section.card { (when_read(&activity, "the changes", |activity| table(activity, &filter, &in_scope))) }
    };
    Ok(visit.live_page("Changes", Section::Changes, body).into_response())
}

fn table(activity: &Activity, filter: &Filter, in_scope: &activity::Filter) -> Markup {
    let words = Words::of(&filter.q);
    let matching: Vec<&Entry> =
        activity.entries.iter().filter(|entry| in_scope.includes(entry) && words.are_in(|| text(entry))).collect();
    if activity.entries.is_empty() {
        return empty(
            "Nobody has changed anything",
            html! { "Holds, releases, rollbacks, promotions, replays and discards are listed here for 90 days." },
        );
    }
    if matching.is_empty() {
        return empty("No change matches", html! { "Change the search, or " a href="/changes" { "show all" } "." });
    }
    let address = |page: &str| with_query("/changes", &[("q", &filter.q), ("scope", &filter.scope), ("page", page)]);
    let (entries, pages) = paged(&matching, filter.page, address);
    html! {
        table {
            thead { tr { th { "Outcome" } th { "What" } th { "Sites" } th { "Who" } th { "When" } th.wide { "Why" } } }
            tbody { @for entry in entries { tr id={ "change-" (entry.id) } {
                td.nowrap { (entry_badge(entry)) }
                td.name { a href=(path(entry)) { (shown(&title(entry))) } }
                td.name { (scopes(entry, SCOPES_SHOWN)) }
                td.author { (who(entry)) }
                td.nowrap { (ago(entry.time)) }
                td.wide {
                    (shown(&entry.note))
                    @let why = entry.explanation();
                    @if !why.is_empty() { .quiet { (said(&why)) } }
                    @if let Some(words) = unconfirmed(entry) { .quiet { (words) } }
                }
            } } }
        }
        (pages)
        @if activity.is_cut { p.quiet { "There is too much activity to hold, so the oldest is left out. " code { "decocast activity" } " goes further back." } }
    }
}

/// The text that a search looks in: all that the entry's row and its page show.
fn text(entry: &Entry) -> String {
    let Entry { action, author, note, source, cluster, message, .. } = entry;
    let mut text = format!("{} {action} {author} {note} {source} {cluster} {message}", title(entry));
    text.extend([" ", entry.outcome.words(), " ", &unconfirmed(entry).unwrap_or_default()]);
    text += &text_of(&scopes(entry, usize::MAX));
    for item in &entry.items {
        text.extend([" ", &item.cluster, " ", &item.message]);
        item.letter.iter().for_each(|number| text += &format!(" letter {number}"));
    }
    text
}

pub fn path(entry: &Entry) -> String {
    format!("/changes/{}", percent_encoding::utf8_percent_encode(&entry.id, percent_encoding::NON_ALPHANUMERIC))
}

pub fn title(entry: &Entry) -> String {
    let action = match entry.action.parse() {
        Ok(Action::Hold) => "Hold",
        Ok(Action::Release) => "Release",
        Ok(Action::Rollback) => "Roll back",
        Ok(Action::ThroughHold) => "Publish through a hold",
        Ok(Action::Promote) => "Promote",
        Ok(Action::Replay) => "Replay",
        Ok(Action::Force) => "Force",
        Ok(Action::Discard) => "Discard",
        Ok(Action::Withdrawal) => "Withdrawal of",
        Ok(Action::HoldEnded) => "Hold ran out",
        Ok(Action::Frozen) => "Under a hold:",
        Ok(Action::Result | Action::LetterClosed | Action::SignedOut) | Err(_) => &entry.action,
    };
    format!("{action} {}", entry.what()).trim_end().into()
}

pub fn unconfirmed(entry: &Entry) -> Option<String> {
    let clusters = Vec::from_iter(entry.unconfirmed());
    (!clusters.is_empty()).then(|| format!("Not confirmed by {}.", shown(&clusters.join(", "))))
}

pub fn who(entry: &Entry) -> Markup {
    html! {
        (shown(&entry.author)) " "
        span.quiet { (shown(&entry.source)) @if !entry.cluster.is_empty() { " in " (shown(&entry.cluster)) } }
    }
}

pub fn scopes(entry: &Entry, most: usize) -> Markup {
    html! {
        @for scope in entry.scopes.iter().take(most) { .line { (scope_link(scope)) } }
        @if entry.scopes.len() > most { .line.quiet { "and " (entry.scopes.len() - most) " more" } }
    }
}

pub fn entry_badge(entry: &Entry) -> Markup {
    match entry.outcome {
        Outcome::Unspecified if ops::now().since(entry.time.into()) < LONGEST_REQUEST => badge(Tone::Busy, "under way"),
        outcome => outcome_badge(outcome),
    }
}

pub fn outcome_badge(outcome: Outcome) -> Markup {
    let tone = match outcome {
        Outcome::Done => Tone::Good,
        Outcome::Failed => Tone::Bad,
        Outcome::Pending => Tone::Busy,
        Outcome::TimedOut => Tone::Warn,
        Outcome::NoEffect | Outcome::Unspecified => Tone::Plain,
    };
    badge(tone, outcome.words())
}
