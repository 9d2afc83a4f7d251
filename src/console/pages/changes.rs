//! Making a change that was confirmed, its progress, and the list of who has changed what.

use std::collections::BTreeSet;

use axum::{Form, extract::Path, response::Redirect};
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    layout::{Section, Visit},
    parts::{
        Tone, ago, badge, empty, letter_link, outcome_badge, publish_link, sentence, shown, site_link, site_path,
        when_read,
    },
};
use crate::{
    console::{
        changes::{Action, Change, Progress, ShownRollback},
        refusal::Refusal,
    },
    domain::{target::Target, time::Millis},
    wire::{
        details::{LONGEST_NOTE, cut},
        proto::ChangeRecord,
    },
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Confirmed {
    id: String,
    action: String,
    note: String,
    target: String,
    to: String,
    chosen: bool,
    expect: Option<String>,
    hold: bool,
    letters: String,
    force: bool,
}

pub async fn make(visit: Visit, Form(form): Form<Confirmed>) -> Result<Redirect, Refusal> {
    let malformed =
        || Refusal::bad_request("this form is not one of the console's: open the change again, and confirm it there");
    let numbers =
        || form.letters.split(' ').map(str::parse).collect::<Result<BTreeSet<u64>, _>>().map_err(|_| malformed());
    let expected = form.expect.as_deref().map(str::parse).transpose().map_err(|_| malformed())?;
    let action = match form.action.as_str() {
        _ if form.id.len() != 32 || !form.id.bytes().all(|byte| byte.is_ascii_hexdigit()) => return Err(malformed()),
        "rollback" => {
            let to = form.to.parse().map_err(|_| malformed())?;
            let shown = ShownRollback { to, is_chosen: form.chosen, expected };
            Action::Rollback { target: form.target.parse()?, shown, hold: form.hold }
        }
        "hold" => Action::Hold(form.target.parse()?),
        "release" => Action::Release { target: form.target.parse()?, expected },
        "replay" => Action::Replay { letters: numbers()?, force: form.force },
        "discard" => Action::Discard(numbers()?),
        _ => return Err(malformed()),
    };
    visit.console.start(Change::new(
        form.id.clone(),
        action,
        visit.user_name().into(),
        cut(form.note.trim(), LONGEST_NOTE),
    ))?;
    Ok(Redirect::to(&format!("/changes/{}", form.id)))
}

pub async fn page(visit: Visit, Path(id): Path<String>) -> Result<Markup, Refusal> {
    let forgotten = || {
        Refusal::not_found(
            "this console no longer follows that change. The list of changes and the fleet say what came of it",
        )
    };
    let change = visit.console.changes.get(&id).ok_or_else(forgotten)?;
    let (progress, summary) = (change.progress.lock().clone(), change.action.summary());
    let (tone, state) = match &progress.ended {
        None => (Tone::Busy, "under way".into()),
        Some(Err(_)) => (Tone::Bad, "not completed".into()),
        Some(Ok(())) if progress.failures > 0 => (Tone::Bad, format!("{} failed", progress.failures)),
        Some(Ok(())) => (Tone::Good, "done".into()),
    };
    let body = html! {
        p.crumbs { a href="/changes" { "Changes" } }
        .heading { h1 { (summary) } }
        section.card {
            .toolbar {
                span #state role="status" { (badge(tone, &state)) }
                span.quiet { "By " (shown(&change.author)) @if !change.note.is_empty() { ": " (shown(&change.note)) } }
            }
            (outcomes(&progress))
        }
        .actions {
            @match change.action.target() {
                Some(target) => a #back .button href=(site_path(target)) { "Back to the site" },
                None => a #back .button href="/letters" { "Back to the dead letters" },
            }
        }
    };
    Ok(visit.live_page(&summary, Section::Changes, body))
}

fn outcomes(Progress { steps, steps_done, results, remarks, ended, .. }: &Progress) -> Markup {
    html! {
        @if *steps > 0 {
            p.progress {
                progress max=(steps) value=(steps_done) aria-label="Progress" {} span { (steps_done) " of " (steps) }
            }
        }
        @if let Some(Err(error)) = ended { p.notice.bad { (sentence(error)) } }
        @for remark in remarks { p { (shown(remark)) } }
        @if !results.is_empty() { table {
            thead {
                tr { th { "Outcome" } th { "Site" } th { "Cluster" } th { "Publish" } th.wide { "What happened" } }
            }
            tbody { @for result in results {
                @let target = Target::lossy(&format!("{}.{}", result.namespace, result.decofile));
                tr {
                    td { (outcome_badge(result.outcome())) }
                    td.name { (site_link(&target)) }
                    td.nowrap { (shown(&result.cluster)) }
                    td.nowrap { (publish_link(&target, result.sequence)) }
                    td.wide {
                        (sentence(&result.message))
                        @if let Some(number) = result.dead_letter { " It is now " (letter_link(number)) "." }
                    }
                }
            } }
        } }
    }
}

pub async fn list(visit: Visit) -> Markup {
    let recorded = visit.console.recorded_changes().await;
    let body = html! {
        .heading { h1 { "Changes" } p { "What was asked for through the console in the last 7 days." } }
        section.card { (when_read(&recorded, "the changes", |records| table(&visit, records))) }
    };
    visit.live_page("Changes", Section::Changes, body)
}

fn table(visit: &Visit, records: &[(Millis, ChangeRecord)]) -> Markup {
    if records.is_empty() {
        return empty(
            "Nobody has changed anything",
            html! { "Rollbacks, holds, replays and discards are listed here, with who made them." },
        );
    }
    html! {
        table {
            thead { tr { th { "When" } th { "Who" } th.wide { "What" } th.wide { "Why" } } }
            tbody { @for (at, record) in records { tr id={ "change-" (record.id) } {
                td.nowrap { (ago(*at)) }
                td.author { (shown(&record.author)) }
                td.wide { @match visit.console.changes.get(&record.id) {
                    Some(change) => a href={ "/changes/" (change.id) } { (shown(&record.summary)) },
                    None => (shown(&record.summary)),
                } }
                td.wide { (shown(&record.note)) }
            } } }
        }
    }
}
