//! One change, followed to its end.

use axum::extract::{Path, Query};
use maud::{Markup, html};

use super::{
    changes::{entry_badge, outcome_badge, path, scopes, title, unconfirmed, who},
    layout::{Section, Visit},
    parts::{
        Paging, ago, facts, letter_link, paged, publish_link, said, scope_link, shown, site_path, when_read, with_query,
    },
};
use crate::{
    console::{changes::Change, refusal::Refusal},
    domain::target::Target,
    ops::{
        OpsError,
        activity::{Action, Entry, Item, Outcome},
    },
};

const SCOPES_SHOWN: usize = 20;

pub async fn page(visit: Visit, Path(id): Path<String>, Query(paging): Query<Paging>) -> Result<Markup, Refusal> {
    let (own, activity) = (visit.console.changes.get(&id), visit.console.activity().await);
    let recorded = activity.iter().flatten().find_map(|activity| activity.entries.iter().find(|entry| entry.id == id));
    let is_repeat = matches!(own.as_ref().and_then(|own| own.ended.get()), Some(Err(OpsError::AlreadyMade)));
    let known_here = own.as_deref().filter(|_| !is_repeat).map(Change::entry);
    let entry = match (recorded, &known_here) {
        (Some(recorded), Some(own)) if recorded.outcome == Outcome::Unspecified && own.outcome != recorded.outcome => {
            own
        }
        (Some(entry), _) | (None, Some(entry)) => entry,
        (None, None) if is_repeat || !matches!(activity, Some(Ok(_))) => {
            return Ok(visit.live_page("Change", Section::Changes, when_read(&activity, "the change", |_| html! {})));
        }
        (None, None) => return Err(Refusal::not_found("there is no record of that change")),
    };
    let body = html! {
        p.crumbs { a href="/changes" { "Changes" } }
        .heading { h1 { (shown(&title(entry))) } }
        section.card {
            .toolbar { span #state role="status" { (entry_badge(entry)) } }
            (facts(&[
                ("Who", who(entry)),
                ("When", ago(entry.time)),
                ("Why", html! { (shown(&entry.note)) }),
                ("Sites", scopes(entry, SCOPES_SHOWN)),
            ]))
            @if !entry.message.is_empty() { p #failure .notice.bad { (said(&entry.message)) } }
            @if let Some(words) = unconfirmed(entry) {
                p #unconfirmed .notice.warn { (words) " The request is stored, and workers go by it as soon as they are back." }
            }
            @if is_repeat { p.notice.plain { (said(&OpsError::AlreadyMade.to_string())) } }
            @if own.as_ref().is_some_and(|own| own.actor.unrecorded().is_some()) {
                p #unrecorded .notice.warn {
                    "This change could not be recorded, so this page cannot follow it. "
                    code { "decocast doctor" } " says why."
                }
            }
            (items(&visit, entry, paging.page))
        }
        .actions { (way_back(entry)) }
    };
    Ok(visit.live_page(&title(entry), Section::Changes, body))
}

fn way_back(entry: &Entry) -> Markup {
    let site = entry.scopes.first().filter(|_| entry.scopes.len() == 1).and_then(|scope| scope.parse::<Target>().ok());
    match site {
        _ if !entry.letters().is_empty() => html! { a #back .button href="/letters" { "Back to the dead letters" } },
        Some(target) => html! { a #back .button href=(site_path(&target)) { "Back to the site" } },
        None if matches!(entry.action.parse(), Ok(Action::Hold | Action::Release)) => {
            html! { a #back .button href="/holds" { "Back to the holds" } }
        }
        None => html! { a #back .button href="/" { "Back to the fleet" } },
    }
}

fn items(visit: &Visit, entry: &Entry, page: usize) -> Markup {
    let mut items: Vec<&Item> = entry.items.iter().collect();
    items.sort_by_key(|item| !matches!(item.outcome(), Outcome::Failed | Outcome::TimedOut));
    let ended = items.iter().filter(|item| !matches!(item.outcome(), Outcome::Pending | Outcome::Unspecified)).count();
    let (listed, pages) = paged(&items, page, |page| with_query(&path(entry), &[("page", page)]));
    html! {
        @if items.len() > 1 {
            p.progress {
                progress max=(items.len()) value=(ended) aria-label="Progress" {} span { (ended) " of " (items.len()) }
            }
        }
        @if !items.is_empty() { table #items {
            thead { tr { th { "Outcome" } th { "Site" } th { "Cluster" } th { "What" } th.wide { "What happened" } } }
            tbody { @for item in listed { (line(visit, item)) } }
        } }
        (pages)
    }
}

fn line(visit: &Visit, item: &Item) -> Markup {
    let target = item.site.parse::<Target>().ok();
    // The activity has final results alone, and the fleet knows what an event is waiting for.
    let progress = target.as_ref().filter(|_| item.outcome() == Outcome::Pending).and_then(|target| {
        let mut results = visit.rows_of(target).map(|row| &row.result);
        results.find(|it| (&it.cluster, Some(it.sequence), it.replay) == (&item.cluster, item.sequence, item.replay))
    });
    let message = progress.filter(|result| !result.is_final()).map_or(&item.message, |result| &result.message);
    html! {
        tr {
            td.nowrap { (outcome_badge(item.outcome())) }
            td.name { (scope_link(&item.site)) }
            td.nowrap { (shown(&item.cluster)) }
            td.nowrap {
                @if let Some(number) = item.letter { (letter_link(number)) " " }
                @if let Some((target, sequence)) = target.as_ref().zip(item.sequence) { (publish_link(target, sequence)) }
            }
            td.wide { @if !message.is_empty() { (said(message)) } }
        }
    }
}
