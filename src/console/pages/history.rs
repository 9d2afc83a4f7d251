//! A site's history: its versions, and the publishes that made none.

use std::collections::HashMap;

use maud::{Markup, html};

use super::{
    layout::Visit,
    parts::{
        Tone, ago, badge, empty, first_findings, outcome_badge, paged, publish_link, rollback_path, short, shown,
        site_path, subject_link, trace_link, with_query,
    },
};
use crate::{
    domain::{event::order::Rank, target::Target, text::count},
    ops::{
        changed_blocks::{Headlines, place_of},
        history::taken_over,
        status::Row,
    },
    wire::proto::{Outcome, ResultEvent, VersionCause},
};

const PUBLISHES_NAMED: usize = 5;

/// What a line of the history is about. Rows of different clusters with the same subject share a line.
#[derive(PartialEq, Eq, Hash)]
enum Subject<'a> {
    Run(Rank),
    /// A stored copy, by its revision.
    Copy(VersionCause, &'a str),
}

pub async fn table(visit: &Visit, target: &Target, rows: &[Row], page: usize, may_change: bool) -> Markup {
    let (lines, taken_over) = (lines(rows), taken_over(rows));
    if lines.is_empty() {
        return empty(
            "The site has no version yet",
            html! { "Publish with " code { "decocast publish " (target) " .deco/blocks" } "." },
        );
    }
    let (lines, pages) = paged(&lines, page, |page| with_query(&site_path(target), &[("page", page)]));
    let places = lines.iter().filter_map(|rows| rows.iter().copied().find_map(place_of)).collect();
    let headlines = visit.console.headlines(target, page, places).await.and_then(Result::ok).unwrap_or_default();
    html! {
        table {
            thead {
                tr {
                    th { "What" } th { "Outcome" } th { "Author" } th.wide { "Change" }
                    th { "Trace" } @if may_change { th { span.unseen { "Actions" } } }
                }
            }
            tbody { @for rows in lines { (line(visit, target, rows, &headlines, &taken_over, may_change)) } }
        }
        (pages)
    }
}

/// One line for each publish, replay or stored copy, with its row from every cluster.
fn lines(rows: &[Row]) -> Vec<Vec<&Row>> {
    let (mut lines, mut latest) = (Vec::<Vec<&Row>>::new(), HashMap::<Subject<'_>, usize>::new());
    for row in rows.iter().filter(|row| row.name.is_some()) {
        let subject = match &row.version {
            Some(version) if version.sequence.is_none() => Subject::Copy(version.cause(), &version.revision),
            _ => Subject::Run(row.result.rank()),
        };
        // The same content can be deployed twice in one cluster, and is then two lines.
        let has_room = |line: &&mut Vec<&Row>| line.iter().all(|other| other.result.cluster != row.result.cluster);
        match latest.get(&subject).and_then(|index| lines.get_mut(*index)).filter(has_room) {
            Some(line) => line.push(row),
            None => {
                latest.insert(subject, lines.len());
                lines.push(vec![row]);
            }
        }
    }
    lines.iter_mut().for_each(|line| line.sort_by(|one, other| one.result.cluster.cmp(&other.result.cluster)));
    lines
}

fn line(
    visit: &Visit,
    target: &Target,
    rows: &[&Row],
    headlines: &Headlines,
    taken_over: &HashMap<u64, Vec<&ResultEvent>>,
    may_change: bool,
) -> Markup {
    let Some(row) = rows.iter().rev().max_by_key(|row| (row.has_result(), row.result.findings.len())) else {
        return html! {};
    };
    let (result, version) = (&row.result, rows.iter().find_map(|row| row.version.as_ref()));
    let id = match version.filter(|version| version.sequence.is_none()) {
        Some(version) => format!("version-{}", version.number),
        None => format!("publish-{}", result.rank()),
    };
    let live_in: Vec<&str> = rows.iter().filter(|row| row.live).map(|row| row.result.cluster.as_str()).collect();
    // During a rollout the version before it is still wanted in the later waves, and the earlier waves must be able to
    // roll back to it.
    let (is_live, is_rolling) = (!live_in.is_empty(), visit.rollout_of(target).is_some());
    let way_back = row
        .name
        .as_ref()
        .filter(|_| (is_rolling || !is_live) && version.is_some_and(|it| !visit.is_wanted(target, &it.revision)));
    html! {
        tr id=(id) {
            td.subject {
                @if row.has_result() { (if result.rollback.is_some() { "rollback " } else { "publish " }) }
                (subject_link(target, row)) @if result.replay > 0 { " replay " (result.replay) }
                @if is_live { " " span.tag { "wanted" @if is_rolling { " in " (shown(&live_in.join(", "))) } } }
                @if let Some(at) = row.time { " " span.quiet { (ago(at)) } }
            }
            td.nowrap { @for row in rows { .line { (outcome(row)) } } }
            td.author { (shown(&result.author)) }
            td.wide {
                @let has_commit = result.note.is_empty() && !result.commit.is_empty();
                @if has_commit { "commit " (short(&result.commit)) } @else { (shown(&result.note)) }
                @if let Some(headline) = rows.iter().find_map(|row| headlines.of(row)) {
                    .quiet { "Blocks: " (headline) }
                } @else if let Some(blocks) = result.changed_blocks {
                    .quiet { (count(blocks as usize, "block")) " changed" }
                }
                @if let Some(others) = taken_over.get(&result.sequence) { .quiet { "Includes " (by_whom(target, others)) ", as far as it kept those changes" } }
                (first_findings(&result.findings))
            }
            td.nowrap { (trace_link(&visit.console.settings, &result.trace_id)) }
            @if may_change { td.nowrap { @if let Some(name) = way_back {
                a href=(rollback_path(target, name)) { "Roll back to this…" }
            } } }
        }
    }
}

/// The first few publishes, with their authors.
fn by_whom(target: &Target, publishes: &[&ResultEvent]) -> Markup {
    html! {
        @for (index, it) in publishes.iter().take(PUBLISHES_NAMED).enumerate() {
            @if index > 0 { ", " } (publish_link(target, it.sequence)) @if !it.author.is_empty() { " by " (shown(&it.author)) }
        }
        @if publishes.len() > PUBLISHES_NAMED { " and " (publishes.len() - PUBLISHES_NAMED) " more" }
    }
}

/// Warns that the diff of the publish with this sequence includes changes of publishes that it superseded. Empty if it
/// superseded none.
pub fn includes(target: &Target, rows: &[Row], sequence: u64) -> Markup {
    html! {
        @if let Some(others) = taken_over(rows).get(&sequence) {
            p #includes .notice.warn {
                "It superseded " (by_whom(target, others))
                ", so this diff includes what it kept of those changes, and may not be its author's alone."
            }
        }
    }
}

fn outcome(row: &Row) -> Markup {
    let result = &row.result;
    html! {
        @if row.is_withdrawn() { (badge(Tone::Bad, "withdrawn")) }
        @else if row.has_result() { (outcome_badge(result.outcome())) } @else { (badge(Tone::Plain, "accepted")) }
        " " (shown(&result.cluster))
        @if row.has_result() && !matches!(result.outcome(), Outcome::Delivered | Outcome::Superseded) {
            " " span.quiet { (shown(&result.reason)) }
        }
    }
}
