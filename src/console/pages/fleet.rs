//! The fleet: every site in every cluster, trouble first.

use std::{cmp::Reverse, collections::BTreeSet};

use axum::extract::Query;
use maud::{Markup, html};
use serde::Deserialize;
use strum::VariantArray;

use super::{
    chart::charts,
    holds,
    layout::{Section, Visit},
    parts::{Tone, ago, badge, empty, number, paged, shown, site_link, subject_link, with_query},
    rollout::{ROLLING_OUT, STOPPED},
    search::{Words, active_filters, text_of},
    standing::{Standing, badges, explanation},
};
use crate::{
    console::refusal::Refusal,
    domain::{gate::hold::Breadth, text::count, time::Millis},
    ops::{self, status::Row},
    wire::presence::WorkerReport,
};

const HOLDS_SHOWN: usize = 3;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    q: String,
    state: String,
    cluster: String,
    page: usize,
}

impl Filter {
    fn address(&self, state: &str, page: &str) -> String {
        with_query("/", &[("q", &self.q), ("cluster", &self.cluster), ("state", state), ("page", page)])
    }

    fn matching<'a>(&self, rows: &'a [Row]) -> Vec<&'a Row> {
        let words = Words::of(&self.q);
        let in_cluster = rows.iter().filter(|row| self.cluster.is_empty() || row.result.cluster == self.cluster);
        in_cluster.filter(|row| words.are_in(|| text(row))).collect()
    }
}

/// The text that a search looks in: what the row shows, and what its publish's page adds.
fn text(row: &Row) -> String {
    let (result, mut text) = (&row.result, text_of(&line(row, false)));
    let findings = result.findings.iter().flat_map(|it| [&it.kind, &it.message]);
    let more = [&result.reason, &result.author, &result.note, &result.commit, &result.id];
    let holds = row.now.holds.iter().flat_map(|it| [&it.author, &it.note]);
    more.into_iter().chain(findings).chain(holds).for_each(|it| text.extend([" ", it]));
    result
        .pods
        .iter()
        .filter(|pod| !pod.cause.is_empty())
        .for_each(|pod| text += &format!(" {} {}", pod.cause, pod.http_status));
    text
}

pub async fn page(visit: Visit, Query(filter): Query<Filter>) -> Result<Markup, Refusal> {
    let unknown = |_| Refusal::bad_request("the state is failing, stale, pending, held, live or idle");
    let state = Some(&filter.state)
        .filter(|state| !state.is_empty())
        .map(|state| state.parse::<Standing>().map_err(unknown))
        .transpose()?;
    let (rows, workers) = (&visit.snapshot.rows, visit.snapshot.workers.as_deref());
    // A cluster that has been retired can still have rows, for its open letters.
    let clusters: BTreeSet<&str> = match workers {
        Some(clusters) => clusters.iter().map(|it| it.name.as_str()).collect(),
        None => rows.iter().map(|row| row.result.cluster.as_str()).collect(),
    };
    let matching = filter.matching(rows);
    let mut listed: Vec<&Row> =
        matching.iter().copied().filter(|row| state.is_none_or(|state| state.includes(row))).collect();
    // Among sites in trouble the latest is the likeliest to matter. The other sites stay in the order of their names,
    // so that they do not move while the user reads.
    listed.sort_by_cached_key(|row| {
        let standing = Standing::of(row);
        (standing, Reverse(row.time.filter(|_| standing <= Standing::Stale).map(Millis::from)))
    });
    let (shown_rows, pages) = paged(&listed, filter.page, |page| filter.address(&filter.state, page));
    let periods = visit.console.feed.tallies.lock().last_day(ops::now());
    let body = html! {
        .heading { h1 { "Fleet" } p { (headline(&visit)) (rollouts(&visit)) } }
        #held { (wide_holds(&visit)) }
        #clusters .clusters { @for name in &clusters { (cluster(&visit, name)) } }
        #overview {
            (charts(&periods))
            section #sites .card {
                .toolbar { (tabs(&filter, state, &matching)) (search(&filter, &clusters)) }
                (active_filters("/", &[("Search", "q", &filter.q), ("Cluster", "cluster", &filter.cluster), ("State", "state", &filter.state)]))
                @if !shown_rows.is_empty() {
                    @if visit.may_change() { (selectable(shown_rows)) } @else { (table(shown_rows, false)) }
                    (pages)
                } @else if !rows.is_empty() {
                    (empty("No site matches", html! { "Change the search, or " a href="/" { "show all sites" } "." }))
                } @else if visit.snapshot.read_at.is_some() {
                    (empty("There is no Decofile", html! {
                        "A site appears here once its cluster has a Decofile for it, and a running worker."
                    }))
                } @else {
                    (empty("The fleet has not been read yet", html! {
                        "This page fills in by itself once NATS answers."
                    }))
                }
            }
        }
    };
    Ok(visit.live_page("Fleet", Section::Fleet, body))
}

/// Counts the sites that have a row to `keep`. A site counts once, however many clusters have it.
fn count_sites(visit: &Visit, keep: impl Fn(&Row) -> bool) -> usize {
    let rows = visit.snapshot.rows.iter().filter(|row| keep(row));
    let mut names: Vec<_> = rows.map(|row| (&row.result.namespace, &row.result.decofile)).collect();
    names.dedup();
    names.len()
}

fn rollouts(visit: &Visit) -> Markup {
    html! {
        @for (words, is_stopped) in [(STOPPED, true), (ROLLING_OUT, false)] {
            @let sites = count_sites(visit, |row| row.now.rollout.as_ref().is_some_and(|it| it.stopped == is_stopped));
            @if sites > 0 { " " a href=(with_query("/", &[("q", words)])) {
                @if is_stopped { (count(sites, "rollout")) " stopped" } @else { (number(sites)) " " (words) }
            } "." }
        }
    }
}

fn wide_holds(visit: &Visit) -> Markup {
    let wide: Vec<_> = visit.snapshot.holds.iter().filter(|it| it.hold.breadth() != Breadth::Site).collect();
    html! {
        @for listed in wide.iter().take(HOLDS_SHOWN) { (holds::notice(visit, &listed.hold)) }
        @if wide.len() > HOLDS_SHOWN {
            p.notice.held { a href="/holds" { "See the holds of " (count(wide.len() - HOLDS_SHOWN, "more namespace")) } "." }
        }
    }
}

fn headline(visit: &Visit) -> String {
    let sites = |keep: fn(&Row) -> bool| count_sites(visit, keep);
    match (sites(Row::is_failing), sites(|_| true)) {
        (_, 0) => String::new(),
        (0, 1) => "The one site is neither failing nor stale.".into(),
        (0, all) => format!("None of {} sites is failing or stale.", number(all)),
        (troubled, all) => format!(
            "{} of {} {} attention.",
            number(troubled),
            if all == 1 { "1 site".into() } else { format!("{} sites", number(all)) },
            if troubled == 1 { "needs" } else { "need" }
        ),
    }
}

fn cluster(visit: &Visit, name: &str) -> Markup {
    let workers: Option<&[WorkerReport]> = visit
        .snapshot
        .workers
        .as_deref()
        .map(|clusters| clusters.iter().find(|it| it.name == name).map_or(&[][..], |it| &it.workers));
    let rows: Vec<&Row> = visit.snapshot.rows.iter().filter(|row| row.result.cluster == name).collect();
    let not_ready = workers.into_iter().flatten().find_map(|worker| worker.not_ready.as_ref());
    html! {
        section.card id={ "cluster-" (name) } {
            .toolbar {
                h2 { a href=(with_query("/", &[("cluster", name)])) { (shown(name)) } }
                @match workers {
                    None => (badge(Tone::Plain, "workers unknown")),
                    Some([]) => (badge(Tone::Bad, "no worker alive")),
                    Some(alive) =>
                        (badge(if not_ready.is_some() { Tone::Warn } else { Tone::Good },
                            &format!("{} alive", count(alive.len(), "worker")))),
                }
            }
            ul.numbers { @for state in Standing::VARIANTS.iter().filter(|state| **state != Standing::Idle) {
                @let sites = rows.iter().filter(|row| state.includes(row)).count();
                li { a class=(if sites == 0 { "none" } else {
                    state.tone().into()
                }) href=(with_query("/", &[("cluster", name), ("state", state.word())])) {
                    strong { (number(sites)) } " " span { (state.word()) }
                } }
            } }
            @if not_ready.is_some() { p.notice.warn { "A worker is not ready. " code { "decocast doctor" } " says why." } }
            @if workers.is_some_and(<[_]>::is_empty) {
                p.notice.bad { "Publishes wait here. Start its workers, and run " code { "decocast doctor" } "." }
            }
        }
    }
}

fn tabs(filter: &Filter, current: Option<Standing>, matching: &[&Row]) -> Markup {
    let tab = |state: Option<Standing>| {
        let sites = matching.iter().filter(|row| state.is_none_or(|state| state.includes(row))).count();
        let word = state.map_or("all", Standing::word);
        html! {
            a id={ "tab-" (word) }
            href=(filter.address(state.map_or("", Standing::word), ""))
                aria-current=[(state == current).then_some("true")] {
                (word) " " span.quiet { (number(sites)) }
            }
        }
    };
    html! { nav.tabs aria-label="States" { (tab(None)) @for state in Standing::VARIANTS { (tab(Some(*state))) } } }
}

fn search(filter: &Filter, clusters: &BTreeSet<&str>) -> Markup {
    html! {
        form.search role="search" action="/" {
            input #search type="search" name="q" value=(filter.q) placeholder="Site, cause or author"
                aria-label="Search";
            select name="cluster" aria-label="Cluster" {
                option value="" { "All clusters" }
                @for name in clusters { option value=(name) selected[*name == filter.cluster] { (shown(name)) } }
            }
            @if !filter.state.is_empty() { input type="hidden" name="state" value=(filter.state); }
            button { "Search" }
        }
    }
}

fn selectable(rows: &[&Row]) -> Markup {
    html! {
        form #ticked action="/holds/hold" autocomplete="off" data-selects="scope" data-group {
            label.all { input type="checkbox" data-all; "Select all on this page" }
            (table(rows, true))
            #selection .selection {
                output data-selected="Tick sites to hold or release them" { "Tick sites to hold or release them" }
                button #hold data-needs-selection { "Hold…" }
                button #release formaction="/holds/release" data-needs-selection { "Release…" }
                button #clear .link type="button" data-needs-selection { "Clear" }
            }
        }
    }
}

fn table(rows: &[&Row], can_be_ticked: bool) -> Markup {
    html! {
        table {
            thead { tr { th { "State" } th { "Site" } th { "Cluster" } th { "Latest" } th.wide { "What happened" } } }
            tbody { @for row in rows { (line(row, can_be_ticked)) } }
        }
    }
}

fn line(row: &Row, can_be_ticked: bool) -> Markup {
    let (target, result) = (row.target(), &row.result);
    html! {
        tr id={ (target) "@" (result.cluster) } {
            td.state {
                @if can_be_ticked { input type="checkbox" name="scope" value=(target) aria-label={ "Select " (target) }; }
                (badges(row))
            }
            td.name { (site_link(&target)) }
            td.nowrap { (shown(&result.cluster)) }
            td.nowrap { (subject_link(&target, row)) @if let Some(at) = row.time { " " span.quiet { (ago(at)) } } }
            td.wide.quiet[Standing::of(row) >= Standing::Live] { (explanation(row)) }
        }
    }
}
