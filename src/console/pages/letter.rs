//! One dead letter, with all of its evidence.

use axum::{extract::Path, http::StatusCode};
use maud::{Markup, html};

use super::{
    changes,
    layout::{Section, Visit},
    letters::{evidence, next_step, to_redeploy},
    parts::{Tone, ago, badge, byline, facts, findings, pods, publish_link, sentence, shown, site_link, when_read},
};
use crate::{
    console::refusal::Refusal,
    domain::target::Target,
    ops::{
        activity::{Action, closer_of},
        letters::Letter,
    },
};

pub async fn page(visit: Visit, Path(number): Path<u64>) -> Result<Markup, Refusal> {
    let is_listed = visit.snapshot.letters.iter().any(|letter| letter.number == number);
    let letter = match visit.console.letter(number, is_listed).await.transpose() {
        Err(refusal) if refusal.status == StatusCode::NOT_FOUND => return closed(&visit, number).await.ok_or(refusal),
        letter => letter?,
    };
    let title = format!("Letter {number}");
    let body = html! {
        p.crumbs { a href="/letters" { "Dead letters" } }
        .heading {
            h1 { (title) }
            @if let Some(letter) = letter.as_ref().filter(|_| visit.may_change()) { .actions {
                @if letter.advice().replay && letter.error.is_none() {
                    a #replay .button.primary href={ "/letters/replay?letter=" (number) } { "Replay…" }
                }
                @if letter.advice().force { a #force .button href={ "/letters/force?letter=" (number) } { "Force…" } }
                a #discard .button href={ "/letters/discard?letter=" (number) } { "Discard…" }
            } }
        }
        (when_read(&letter.map(Ok), "the letter", |letter| contents(&visit, letter)))
    };
    Ok(visit.live_page(&title, Section::Letters, body))
}

/// The page of a letter that has closed. `None` if nothing is on record about the letter.
async fn closed(visit: &Visit, number: u64) -> Option<Markup> {
    let (title, activity) = (format!("Letter {number}"), visit.console.activity().await);
    let Some(Ok(read)) = &activity else {
        return Some(visit.live_page(&title, Section::Letters, when_read(&activity, "the letter", |_| html! {})));
    };
    let (entry, item) = closer_of(number, &read.entries, &read.closings)?;
    let (site, is_a_change) = (item.site.parse::<Target>().ok(), entry.action.parse() != Ok(Action::LetterClosed));
    let body = html! {
        p.crumbs { a href="/letters" { "Dead letters" } }
        .heading { h1 { (title) } }
        section #closed .card {
            .toolbar { h2 { (badge(Tone::Plain, "closed")) } }
            @if !item.message.is_empty() { p { (sentence(&item.message)) } }
            (facts(&[
                ("Closed by", html! { @if is_a_change { a href=(changes::path(entry)) { (shown(&changes::title(entry))) } } }),
                ("Who", changes::who(entry)),
                ("When", ago(entry.time)),
                ("Why", html! { (shown(&entry.note)) }),
                ("Site", html! { @if let Some(site) = &site { (site_link(site)) } }),
                ("Cluster", html! { (shown(&item.cluster)) }),
            ]))
        }
    };
    Some(visit.live_page(&title, Section::Letters, body))
}

fn contents(visit: &Visit, letter: &Letter) -> Markup {
    let mut about = vec![("Site", site_link(&letter.target)), ("Cluster", html! { (shown(&letter.cluster)) })];
    if let Some(result) = letter.result() {
        about.push(("Publish", publish_link(&letter.target, result.sequence)));
        about.push(("Replays", html! { @if result.replay > 0 { (result.replay) } }));
        about.extend(byline(&visit.console.settings, result));
    }
    let redeploy = to_redeploy(letter);
    html! {
        section.card {
            .toolbar { h2 { (badge(Tone::Bad, &letter.reason)) } }
            p { strong { "Next step. " } (next_step(letter)) }
            @if !redeploy.is_empty() { p { strong { "To redeploy. " } (shown(&redeploy)) } }
            (facts(&about))
        }
        section.card {
            .toolbar { h2 { "Evidence" } }
            p { (evidence(letter)) }
            @if let Some(result) = letter.result() { (findings(&result.findings)) (pods(result)) }
        }
    }
}
