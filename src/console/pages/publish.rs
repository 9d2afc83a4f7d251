//! One publish: its results in each cluster, and what it changed.

use axum::extract::Path;
use maud::{Markup, html};

use super::{
    diff, history,
    layout::{Section, Visit},
    parts::{
        ago, byline, empty, facts, findings, letter_link, outcome_badge, pods, publish_link, sentence, shown,
        site_path, span, version_by, when_read, withdrawal,
    },
    rollout,
};
use crate::{
    console::{reads::PublishDiff, refusal::Refusal},
    domain::{target::Target, time::Millis},
    ops::{history::Story, naming::RevisionPrefix, status::Row},
    wire::proto::{ResultEvent, Version},
};

pub async fn page(
    visit: Visit,
    Path((namespace, name, sequence)): Path<(String, String, u64)>,
) -> Result<Markup, Refusal> {
    let target = Target::new(&namespace, &name)?;
    let console = &visit.console;
    let (story, compared, past) =
        tokio::join!(console.story(&target, sequence), console.diff(&target, sequence), console.history(&target));
    let rows: &[Row] = past.iter().flatten().next().map_or(&[], |rows| rows);
    if let (Some(Ok(story)), Some(Err(refusal))) = (&story, &compared)
        && story.is_empty()
    {
        return Err(refusal.clone());
    }
    let results = || story.iter().flatten().flat_map(|story| story.values().flatten()).map(|(_, result)| result);
    let title = format!("Publish {sequence}");
    let body = html! {
        p.crumbs { a href="/" { "Fleet" } " / " a href=(site_path(&target)) { (target) } }
        .heading {
            h1 { (title) }
            @if visit.may_change() && results().any(|it| !it.revision.is_empty() && !visit.is_wanted(&target, &it.revision)) { .actions {
                a #rollback .button href={ (site_path(&target)) "/rollback?to=" (sequence) } { "Roll back to this…" }
            } }
        }
        #about { @if let Some(result) =
            results().max_by_key(|it| (it.replay == 0, it.findings.len(), !it.revision.is_empty())) { section.card {
            (facts(&byline(&visit.console.settings, result)))
            @if let Some(earlier) = result.restores {
                p { "It is a rollback to " (publish_link(&target, earlier)) "." }
            } @else if let Some(rollback) = &result.rollback {
                p { "It is a rollback to " code { (shown(&RevisionPrefix::of(&rollback.restores).to_string())) } "." }
            }
            @if let Some(undone) = undone_by(result, rows) { p #undoes { "It undoes " (version_by(&target, undone)) } }
            (withdrawal(rows.iter().filter(|row| row.result.rank().order == result.rank().order)))
            (findings(&result.findings))
        } } }
        @if let Some(view) = visit.rollout_of(&target).filter(|view| view.sequence == sequence.to_string()) {
            (rollout::card(&visit, &target, view, html! {}))
        }
        #story { (when_read(&story, "the results", |story| clusters(&target, story))) }
        section #diff .card { (when_read(&compared, "the content", |compared| what_changed(&target, compared, history::includes(&target, rows, sequence)))) }
    };
    Ok(visit.live_page(&format!("{title} of {target}"), Section::Fleet, body))
}

/// The version that a rollback took away.
fn undone_by<'a>(result: &ResultEvent, rows: &'a [Row]) -> Option<&'a Version> {
    let (undoes, at) = (&result.rollback.as_ref()?.undoes, Millis::from(result.published_at?));
    rows.iter().filter_map(|row| row.version.as_ref()).find(|version| version.revision == *undoes && version.at() <= at)
}

fn clusters(target: &Target, story: &Story) -> Markup {
    html! {
        @if story.is_empty() {
            .card {
                (empty("No cluster has a result for it yet", html! {
                    "If that lasts, see whether " a href="/" { "the workers are alive" } "."
                }))
            }
        }
        @for (cluster, told) in story {
            section.card id={ "cluster-" (cluster) } {
                .toolbar { h2 { (shown(cluster)) } }
                ol.story { @for (index, (at, result)) in told.iter().enumerate() { li {
                    (step(target, *at, result))
                    @if index + 1 == told.len() { (pods(result)) }
                    @else if !result.pods.is_empty() { details { summary { "Pod by pod" } (pods(result)) } }
                } } }
            }
        }
    }
}

fn step(target: &Target, at: Millis, result: &ResultEvent) -> Markup {
    html! {
        p {
            span.when { @match result.published_at.filter(|_| result.replay == 0) {
                Some(published) => { "after " (span(at.since(published.into()))) },
                None => { "replay " (result.replay) ", " (ago(at)) },
            } }
            " " (outcome_badge(result.outcome())) " " (sentence(&result.message))
            @if let Some(newer) = result.superseded_by { " See " (publish_link(target, newer)) "." }
            @if let Some(number) = result.dead_letter { " See " (letter_link(number)) "." }
        }
    }
}

pub(super) fn what_changed(target: &Target, PublishDiff { against, diff }: &PublishDiff, remark: Markup) -> Markup {
    html! {
        .toolbar {
            h2 { "What it changed" }
            span.quiet {
                @match against {
                    Some(earlier) => {
                        "Against " (diff::name(target, &earlier.name().into()))
                        @if let Ok(diff) = diff { ": " (diff.summary) }
                    },
                    None => "No earlier version is kept, so every block shows as new",
                }
            }
        }
        (remark)
        (diff::render_or_explain(diff))
    }
}
