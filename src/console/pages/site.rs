//! One site: what is wanted in each cluster, what each pod serves, and the history.

use std::{collections::BTreeSet, time::Duration};

use axum::extract::{Path, Query};
use maud::{Markup, html};

use super::{
    history, holds,
    layout::{Section, Visit},
    parts::{
        Paging, Tone, ago, badge, facts, publish_link, short, shown, site_path, version_link, when_read, with_query,
    },
    rollout,
    standing::{badges, explanation},
};
use crate::{
    console::{cache::Cached, reads::Probe, refusal::Refusal},
    domain::{gate::hold::Breadth, target::Target, time::Millis},
    ops::{self, check::NO_ANSWER, status::Row, wanted::lacks_the_site},
    wire::proto::{CheckReply, StoredCopy, Sync, Verdict},
};

const MOST_PODS: usize = 200;
/// An open page has the pods probed every ten seconds, so a probe older than this is shown with a warning.
const PROBE_IS_OLD_AFTER: Duration = Duration::from_secs(20);

pub async fn page(
    visit: Visit,
    Path((namespace, name)): Path<(String, String)>,
    Query(paging): Query<Paging>,
) -> Result<Markup, Refusal> {
    let target = Target::new(&namespace, &name)?;
    let (history, check) = tokio::join!(visit.console.history(&target), visit.console.check(&target));
    let rows: Vec<&Row> = visit.rows_of(&target).collect();
    let replies: Vec<&CheckReply> =
        check.iter().flatten().flat_map(|probes| probes.iter()).map(|it| &it.reply).collect();
    let is_gone = rows.is_empty() && !replies.is_empty() && replies.iter().copied().all(lacks_the_site);
    if is_gone && history.as_ref().is_some_and(|read| read.as_ref().is_ok_and(|rows| rows.is_empty())) {
        return Err(Refusal::not_found(format!(
            "no cluster has the Decofile {target}, or a version of it: check the name"
        )));
    }
    // A cluster that is away has a row if it is known to have the site.
    let may_have = |reply: &CheckReply| !lacks_the_site(reply) && (reply.reason != NO_ANSWER || rows.is_empty());
    let having = replies.iter().filter(|reply| may_have(reply)).map(|reply| reply.cluster.as_str());
    let clusters: BTreeSet<&str> = rows.iter().map(|row| row.result.cluster.as_str()).chain(having).collect();
    let (covering, path) = (visit.holds_on(&target), site_path(&target));
    let may_change = visit.may_change() && !is_gone;
    let table = match &history {
        Some(Ok(rows)) => history::table(&visit, &target, rows, paging.page, may_change).await,
        _ => when_read(&history, "the history", |_| html! {}),
    };
    let body = html! {
        p.crumbs {
            a href="/" { "Fleet" } " / " a href=(with_query("/", &[("q", &format!("{namespace}/"))])) { (namespace) }
        }
        .heading {
            h1 { (name) }
            @if may_change { .actions {
                a #rollback .button href={ (path) "/rollback" } { "Roll back…" }
                @if covering.iter().any(|hold| hold.breadth() == Breadth::Site) { a #release .button.primary href={ (path) "/release" } { "Release…" } }
                @else { a #hold .button href={ (path) "/hold" } { "Hold…" } }
            } }
        }
        #held {
            @for hold in &covering { (holds::notice(&visit, hold)) }
            @if rows.iter().any(|row| !row.now.redeployed_under.is_empty()) {
                p.notice.warn { "The site was redeployed during a hold, and is frozen on the content that it came with." }
            }
        }
        @if let Some(view) = visit.rollout_of(&target) {
            (rollout::card(&visit, &target, view, html! {
                @if may_change && view.can_be_promoted { a #promote .button href={ (path) "/promote" } { "Promote…" } }
            }))
        }
        #clusters {
            @for name in &clusters {
                (cluster(&visit, &target, name, rows.iter().copied().find(|row| row.result.cluster == *name), &check))
            }
            @if is_gone { p.notice.warn { "No cluster has this Decofile any more. Its history is kept." } }
            @if clusters.is_empty() { (when_read(&check, "the pods", |_| html! {})) }
        }
        section #history .card {
            .toolbar { h2 { "History" } span.quiet {
                "Every version, and the last 7 days' other publishes. See also "
                a #changes href=(with_query("/changes", &[("scope", &target.to_string())])) { "who has changed this site" } "."
            } }
            (table)
        }
    };
    Ok(visit.live_page(&target.to_string(), Section::Fleet, body))
}

fn cluster(visit: &Visit, target: &Target, name: &str, row: Option<&Row>, check: &Cached<Vec<Probe>>) -> Markup {
    let has_no_worker = visit.is_away(name);
    let pods = |probes: &Vec<Probe>| match probes.iter().find(|probe| probe.reply.cluster == name) {
        Some(probe) if probe.reply.reason == NO_ANSWER => html! {
            p.notice.warn { "No worker of this cluster answers, so what its pods serve is not known." }
        },
        Some(Probe { at, reply, is_unanswered }) => html! {
            @if has_no_worker || *is_unanswered || ops::now().since(*at) > PROBE_IS_OLD_AFTER {
                p.notice.warn {
                    (if has_no_worker || *is_unanswered { "No worker of this cluster answers." } else { "A new probe is on its way." })
                    " What follows is from " (ago(*at)) ", and may no longer be true."
                }
            }
            (checked(target, reply, *at))
        },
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

fn checked(target: &Target, reply: &CheckReply, at: Millis) -> Markup {
    let wanted = reply.wanted.as_ref();
    let source = html! {
        @if let Some(wanted) = wanted {
            @match &wanted.version {
                Some(version) => {
                    (version_link(target, &reply.cluster, version))
                    @if let Some(earlier) = wanted.restores { ", back to " (publish_link(target, earlier)) }
                    @if !wanted.is_sent { ". Pods are only compared with it." }
                },
                None => "no version yet",
            }
        }
    };
    let revision =
        html! { @if let Some(wanted) = wanted.filter(|it| !it.revision.is_empty()) { (short(&wanted.revision)) } };
    let stored_copy = match wanted.map(|wanted| wanted.stored_copy()) {
        Some(StoredCopy::Differs) => html! { "differs, and new pods boot from it" },
        Some(StoredCopy::Same) => html! { "the same" },
        Some(StoredCopy::Unspecified) | None => html! {},
    };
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
        (facts(&[("Wanted", source), ("Revision", revision), ("Stored copy", stored_copy), ("Probed", ago(at)), ("The next publish", html! {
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
