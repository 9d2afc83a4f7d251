//! One site: what is wanted in each cluster, what each pod serves, and the history.

use std::collections::BTreeSet;

use axum::extract::{Path, Query};
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    layout::{Section, Visit},
    parts::{
        Tone, ago, badge, empty, facts, findings, outcome_badge, paged, publish_link, sentence, short, shown,
        site_path, trace_link, when_read, with_query,
    },
    standing::{badges, explanation},
};
use crate::{
    console::{cache::Cached, refusal::Refusal},
    domain::{target::Target, text::count},
    ops::{
        status::Row,
        wanted::{describe, lacks_the_site},
    },
    wire::proto::{CheckReply, Outcome, Sync, Verdict, WantedSource},
};

const MOST_PODS: usize = 200;
const FINDINGS_SHOWN: usize = 3;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Paging {
    page: usize,
}

pub async fn page(
    visit: Visit,
    Path((namespace, name)): Path<(String, String)>,
    Query(paging): Query<Paging>,
) -> Result<Markup, Refusal> {
    let target = Target::new(&namespace, &name)?;
    let (history, check) = tokio::join!(visit.console.history(&target), visit.console.check(&target));
    let is_own = |row: &&Row| row.result.namespace == namespace && row.result.decofile == name;
    let rows: Vec<&Row> = visit.snapshot.rows.iter().filter(is_own).collect();
    let replies: &[CheckReply] = check.iter().flatten().next().map_or(&[], |replies| replies);
    if rows.is_empty() && !replies.is_empty() && replies.iter().all(lacks_the_site) {
        return Err(Refusal::not_found(format!(
            "no cluster has the Decofile {target}, or a result for it: check the name"
        )));
    }
    let having = replies.iter().filter(|reply| !lacks_the_site(reply)).map(|reply| reply.cluster.as_str());
    let clusters: BTreeSet<&str> = rows.iter().map(|row| row.result.cluster.as_str()).chain(having).collect();
    let (hold, path) = (rows.iter().find_map(|row| row.hold.as_ref()), site_path(&target));
    let body = html! {
        p.crumbs {
            a href="/" { "Fleet" } " / " a href=(with_query("/", &[("q", &format!("{namespace}/"))])) { (namespace) }
        }
        .heading {
            h1 { (name) }
            @if visit.may_change() { .actions {
                a #rollback .button href={ (path) "/rollback" } { "Roll back…" }
                @if hold.is_some() { a #release .button.primary href={ (path) "/release" } { "Release…" } }
                @else { a #hold .button href={ (path) "/hold" } { "Hold…" } }
            } }
        }
        #held { @if let Some(hold) = hold {
            p.notice.held {
                (sentence(&hold.message())) @if let Some(since) = hold.since { " That was " (ago(since)) "." }
                " Publishes wait until it is released."
            }
        } }
        #clusters {
            @for name in &clusters {
                (cluster(&target, name, rows.iter().copied().find(|row| row.result.cluster == *name), &check))
            }
            @if clusters.is_empty() { (when_read(&check, "the pods", |_| html! {})) }
        }
        section #history .card {
            .toolbar { h2 { "History" } span.quiet { "The last 7 days" } }
            (when_read(&history, "the history", |rows| history_table(&visit, &target, rows, paging.page)))
        }
    };
    Ok(visit.live_page(&target.to_string(), Section::Fleet, body))
}

fn cluster(target: &Target, name: &str, row: Option<&Row>, check: &Cached<Vec<CheckReply>>) -> Markup {
    let pods = |replies: &Vec<CheckReply>| match replies.iter().find(|reply| reply.cluster == name) {
        Some(reply) => checked(target, reply),
        None => html! { p.quiet { "This cluster has been retired." } },
    };
    html! {
        section.card id={ "cluster-" (name) } {
            .toolbar { h2 { (shown(name)) } @if let Some(row) = row { span { (badges(row)) } } }
            @if let Some(row) = row { p { (explanation(row)) } }
            (when_read(check, "the pods", pods))
        }
    }
}

fn checked(target: &Target, reply: &CheckReply) -> Markup {
    let wanted = reply.wanted.as_ref();
    let source = html! {
        @if let Some(wanted) = wanted {
            @if wanted.source() == WantedSource::Publish {
                "publish " (publish_link(target, wanted.sequence))
            } @else { (describe(wanted)) }
            @if let Some(earlier) = wanted.restores { ", a rollback to " (publish_link(target, earlier)) }
        }
    };
    let revision =
        html! { @if let Some(wanted) = wanted.filter(|it| !it.revision.is_empty()) { (short(&wanted.revision)) } };
    let next = match reply.verdict() {
        Verdict::HotSwap => "can be swapped in",
        Verdict::FullDeploy => "needs a full deploy",
        Verdict::Unknown | Verdict::Unspecified => "unknown",
    };
    let mut pods: Vec<_> = reply.pods.iter().collect();
    pods.sort_by_key(|pod| (pod.sync() == Sync::Current, &pod.name));
    let tone = |sync: Sync| match sync {
        Sync::Current => Tone::Good,
        Sync::Stale => Tone::Warn,
        Sync::Unknown | Sync::Unspecified => Tone::Plain,
    };
    html! {
        (facts(&[("Wanted", source), ("Revision", revision), ("The next publish", html! {
            (next) ": " (shown(&reply.message))
        })]))
        @if !pods.is_empty() {
            table {
                thead { tr { th { "Pod" } th { "Sync" } th { "Serves" } th.wide { "Probe" } } }
                tbody { @for pod in pods.iter().take(MOST_PODS) { tr {
                    td.name { (shown(&pod.name)) }
                    td { (badge(tone(pod.sync()), pod.sync().words())) }
                    td.nowrap { @if !pod.revision.is_empty() { (short(&pod.revision)) } }
                    td.wide data-label="Probe" {
                        (shown(&pod.answer))
                        @if pod.answer != "Accepted" && pod.http_status > 0 { ", HTTP " (pod.http_status) }
                    }
                } } }
            }
            @if pods.len() > MOST_PODS {
                p.quiet { (pods.len() - MOST_PODS) " more pods are not listed. Those that are not current come first." }
            }
        }
    }
}

fn history_table(visit: &Visit, target: &Target, rows: &[Row], page: usize) -> Markup {
    let rows: Vec<&Row> = rows.iter().filter(|row| row.result.sequence > 0).collect();
    // One line for each publish or replay, with its outcome in every cluster.
    let runs: Vec<&[&Row]> = rows.chunk_by(|one, other| one.result.rank() == other.result.rank()).collect();
    if runs.is_empty() {
        return empty(
            "No publish has a result",
            html! { "Publish with " code { "decocast publish " (target) " .deco/blocks" } "." },
        );
    }
    let (runs, pages) = paged(&runs, page, |page| with_query(&site_path(target), &[("page", page)]));
    html! {
        table {
            thead {
                tr {
                    th { "Publish" } th { "Outcome" } th { "Author" } th.wide { "Change" }
                    th { "Trace" } @if visit.may_change() { th { span.unseen { "Actions" } } }
                }
            }
            tbody { @for run in runs { (history_line(visit, target, run)) } }
        }
        (pages)
    }
}

fn history_line(visit: &Visit, target: &Target, run: &[&Row]) -> Markup {
    let Some(Row { result, .. }) = run.iter().max_by_key(|row| row.result.findings.len()) else { return html! {} };
    let is_live = run.iter().any(|row| row.live);
    let was_delivered = run.iter().any(|row| row.result.outcome() == Outcome::Delivered);
    html! {
        tr id={ "publish-" (result.rank()) } {
            td.nowrap {
                (publish_link(target, result.sequence)) @if result.replay > 0 { " replay " (result.replay) }
                @if let Some(at) = result.published_at { " " span.quiet { (ago(at)) } }
                @if is_live { " " span.tag { "wanted" } }
            }
            td.nowrap { @for Row { result, .. } in run { .line {
                (outcome_badge(result.outcome())) " " (shown(&result.cluster))
                @if !matches!(result.outcome(), Outcome::Delivered | Outcome::Superseded) {
                    " " span.quiet { (shown(&result.reason)) }
                }
            } } }
            td.author { (shown(&result.author)) }
            td.wide {
                (shown(&result.note))
                @if let Some(blocks) = result.changed_blocks {
                    @if !result.note.is_empty() { " · " }
                    span.quiet.nowrap { (count(blocks as usize, "block")) " changed" }
                }
                (findings(result.findings.get(..FINDINGS_SHOWN).unwrap_or(&result.findings)))
                @if result.findings.len() > FINDINGS_SHOWN {
                    span.quiet { "and " (count(result.findings.len() - FINDINGS_SHOWN, "more finding")) }
                }
            }
            td.nowrap { (trace_link(&visit.console.settings, &result.trace_id)) }
            @if visit.may_change() { td.nowrap { @if was_delivered && !is_live {
                a href={ (site_path(target)) "/rollback?to=" (result.sequence) } { "Roll back to this…" }
            } } }
        }
    }
}
