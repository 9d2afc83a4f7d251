//! Pieces that several pages share.

use std::time::Duration;

use maud::{Markup, html};

use crate::{
    console::{Settings, cache::Cached},
    domain::{
        scope::Scope,
        target::Target,
        text::{count, printable},
        time::{Millis, rough},
    },
    ops::{self, status::Row},
    wire::proto::{Finding, Outcome, PodState, ResultEvent, Version, VersionCause},
};

pub const PAGE_SIZE: usize = 100;
const LONGEST_TEXT: usize = 2000;
const FINDINGS_IN_A_ROW: usize = 3;
const MOST_PODS: usize = 200;

/// The look of a badge. Each tone has a symbol as well as a colour.
#[derive(Clone, Copy, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Tone {
    Good,
    Bad,
    Warn,
    Busy,
    Held,
    Plain,
}

/// Makes text from events and pods safe to show, by escaping the characters that would reorder a line. The template
/// escapes markup.
pub fn shown(text: &str) -> String {
    printable(text, LONGEST_TEXT)
}

/// A message as a sentence of its own. A name at its start keeps its case.
pub fn sentence(message: &str) -> String {
    let mut text = shown(message.trim_end_matches('.'));
    let starts_with_a_word =
        text.split(' ').next().is_some_and(|word| word.bytes().all(|byte| byte.is_ascii_alphabetic()));
    if let Some(first) = text.get_mut(..1).filter(|_| starts_with_a_word) {
        first.make_ascii_uppercase();
    }
    text + "."
}

/// A message as a sentence, in which text between backticks is shown as code.
pub fn said(message: &str) -> Markup {
    let text = sentence(message);
    html! { @for (index, part) in text.split('`').enumerate() { @if index % 2 == 1 { code { (part) } } @else { (part) } } }
}

pub fn badge(tone: Tone, words: &str) -> Markup {
    html! { span class={ "badge " (<&str>::from(tone)) } { (shown(words)) } }
}

pub fn outcome_badge(outcome: Outcome) -> Markup {
    let tone = match outcome {
        Outcome::Delivered => Tone::Good,
        Outcome::DeadLettered => Tone::Bad,
        Outcome::Retrying => Tone::Warn,
        Outcome::Deferred => Tone::Busy,
        Outcome::Superseded | Outcome::Skipped | Outcome::Unspecified => Tone::Plain,
    };
    badge(tone, outcome.words())
}

/// Shows both how long ago a time was and the time itself, since a phone cannot hover for a tooltip.
pub fn ago(time: impl Into<Millis>) -> Markup {
    let time = time.into();
    moment(time, &format!("{} ago", rough(ops::now().since(time))))
}

/// Shows both how soon a time comes and the time itself. The last hour is counted down by the second.
pub fn ahead(time: impl Into<Millis>) -> Markup {
    let time = time.into();
    let words = match time.since(ops::now()).as_secs() {
        0 => "any moment now".into(),
        seconds @ 120..3600 => format!("in {}m {}s", seconds / 60, seconds % 60),
        seconds => format!("in {}", rough(Duration::from_secs(seconds))),
    };
    moment(time, &words)
}

fn moment(time: Millis, words: &str) -> Markup {
    let now = ops::now();
    let (stamp, today) = (jiff::Timestamp::from(time), jiff::Timestamp::from(now));
    let is_same = |format: &str| stamp.strftime(format).to_string() == today.strftime(format).to_string();
    let format = match (is_same("%Y"), is_same("%F")) {
        (_, true) => "%H:%M:%S",
        (true, _) => "%-d %b %H:%M",
        _ => "%-d %b %Y %H:%M",
    };
    html! {
        time datetime=(format!("{stamp:.0}")) { (words) " " small { "(" (stamp.strftime(format)) " UTC)" } }
    }
}

pub fn span(length: Duration) -> String {
    match length.as_millis() {
        millis @ ..1000 => format!("{millis} ms"),
        ..120_000 => format!("{:.1} s", length.as_secs_f64()),
        _ => rough(length),
    }
}

/// Writes a number with a comma between thousands.
pub fn number(n: impl TryInto<u64>) -> String {
    indicatif::HumanCount(n.try_into().unwrap_or(0)).to_string()
}

pub fn short(hash: &str) -> Markup {
    html! { code title=(shown(hash)) { (shown(&hash.chars().take(12).collect::<String>())) } }
}

pub fn site_path(target: &Target) -> String {
    format!("/sites/{target}")
}

pub fn site_link(target: &Target) -> Markup {
    html! { a.site href=(site_path(target)) { span.namespace { (target.namespace()) "/" } wbr; (target.name()) } }
}

/// A site links to its page, and a namespace to its sites.
pub fn scope_link(scope: &str) -> Markup {
    match scope.parse() {
        Ok(Scope::Site(target)) => site_link(&target),
        Ok(Scope::Namespace(name)) => {
            html! { a href=(with_query("/", &[("q", &format!("{name}/"))])) { span.namespace { "the namespace " } (name) } }
        }
        Ok(Scope::Fleet) => html! { "the whole fleet" },
        Err(_) => html! { (shown(scope)) },
    }
}

pub fn publish_link(target: &Target, sequence: u64) -> Markup {
    html! { a href={ (site_path(target)) "/publishes/" (sequence) } { "#" (sequence) } }
}

/// Whether the workers made the version, to take the pods back from a withdrawn one.
pub fn follows_withdrawal(version: &Version) -> bool {
    version.rollback.is_some() && version.sequence.is_none()
}

/// Why these rows' version was withdrawn, and in which clusters. It is empty if none has withdrawn it.
pub fn withdrawal<'a>(rows: impl Iterator<Item = &'a Row>) -> Markup {
    let rows: Vec<&Row> = rows.filter(|row| row.is_withdrawn()).collect();
    let clusters: Vec<&str> = rows.iter().map(|row| row.result.cluster.as_str()).collect();
    html! {
        @if let Some(version) = rows.first().and_then(|row| row.version.as_ref()) {
            p.withdrawn.notice.bad { strong { "Withdrawn in " (shown(&clusters.join(", "))) ". " } (sentence(&version.withdrawn)) }
        }
    }
}

/// A version by its cause, with the sequence or the revision that names it.
pub fn version_link(target: &Target, cluster: &str, version: &Version) -> Markup {
    html! {
        a href={ (site_path(target)) "/versions/" (cluster) "/" (version.number) } {
            (if follows_withdrawal(version) { "withdrawal, back to" } else { version.cause().words() }) " "
            @match version.sequence {
                Some(sequence) => { "#" (sequence) },
                None => code { (shown(&version.revision.chars().take(8).collect::<String>())) },
            }
        }
    }
}

/// The end of a sentence that names a version, with who made it and why.
pub fn version_by(target: &Target, version: &Version) -> Markup {
    html! {
        @match (version.sequence, version.cause()) {
            (Some(sequence), cause) => { (cause.words()) " " (publish_link(target, sequence)) },
            (None, VersionCause::Deploy) => { "the deploy of " (short(if version.commit.is_empty() { &version.revision } else { &version.commit })) },
            (None, VersionCause::Rollback) => { "the return to " (short(&version.revision)) " after a withdrawal" },
            (None, _) => { "the stored copy " (short(&version.revision)) },
        }
        @if !version.author.is_empty() { " by " strong { (shown(&version.author)) } }
        @if !version.note.is_empty() { " (" (shown(&version.note)) ")" } "."
    }
}

/// What a row is about: a publish whose results can be shown, or else a version.
pub fn subject_link(target: &Target, row: &Row) -> Markup {
    match &row.version {
        _ if row.has_result() => publish_link(target, row.result.sequence),
        Some(version) => version_link(target, &row.result.cluster, version),
        None => html! {},
    }
}

pub fn rollback_path(target: &Target, name: &str) -> String {
    with_query(&format!("{}/rollback", site_path(target)), &[("to", name)])
}

pub fn letter_link(number: u64) -> Markup {
    html! { a href={ "/letters/" (number) } { "letter " (number) } }
}

pub fn trace_link(settings: &Settings, id: &str) -> Markup {
    match settings.trace_link(id) {
        Some(url) => html! { a href=(url) rel="noreferrer" { "trace" } },
        None if id.is_empty() => html! {},
        None => short(id),
    }
}

/// An address with those of the parameters that have a value.
pub fn with_query(path: &str, parameters: &[(&str, &str)]) -> String {
    let given: Vec<_> = parameters.iter().filter(|(_, value)| !value.is_empty()).collect();
    match serde_urlencoded::to_string(given).unwrap_or_default().as_str() {
        "" => path.into(),
        query => format!("{path}{}{query}", if path.contains('?') { '&' } else { '?' }),
    }
}

/// Whether a browser that is sent to `address` stays on this host.
pub fn is_own_address(address: &str) -> bool {
    address.starts_with('/')
        && !address.starts_with("//")
        && address.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\')
}

#[derive(Default, serde::Deserialize)]
#[serde(default)]
pub struct Paging {
    pub page: usize,
}

/// Gives one page of `items`, counted from 1, and the links to its neighbours.
pub fn paged<T>(items: &[T], page: usize, address: impl Fn(&str) -> String) -> (&[T], Markup) {
    let pages = items.len().div_ceil(PAGE_SIZE).max(1);
    let page = page.clamp(1, pages);
    let shown = items.chunks(PAGE_SIZE).nth(page - 1).unwrap_or_default();
    let first = (page - 1) * PAGE_SIZE;
    let links = html! {
        @if pages > 1 {
            nav.pages aria-label="Pages" {
                span { (number(first + 1)) " to " (number(first + shown.len())) " of " (number(items.len())) }
                @if page > 1 { a #previous .button rel="prev" href=(address(&(page - 1).to_string())) { "Previous" } }
                @if page < pages { a #next .button rel="next" href=(address(&(page + 1).to_string())) { "Next" } }
            }
        }
    };
    (shown, links)
}

pub fn empty(title: &str, advice: Markup) -> Markup {
    html! { .empty { h3 { (title) } p { (advice) } } }
}

/// Renders a cached value, or says that it is still being read or cannot be. `what` completes "Reading …".
pub fn when_read<V>(cached: &Cached<V>, what: &str, render: impl FnOnce(&V) -> Markup) -> Markup {
    match cached {
        Some(Ok(value)) => render(value),
        Some(Err(refusal)) => html! { p.notice.warn { "Cannot read " (what) ". " (said(&refusal.message)) } },
        None => html! { p.notice.busy { "Reading " (what) "…" } },
    }
}

/// Lists the `facts`, without those whose value is empty.
pub fn facts(facts: &[(&str, Markup)]) -> Markup {
    html! {
        dl.facts {
            @for (name, value) in facts.iter().filter(|(_, value)| !value.0.is_empty()) {
                div { dt { (name) } dd { (value) } }
            }
        }
    }
}

/// What the publisher has said about a publish.
pub fn byline(settings: &Settings, result: &ResultEvent) -> Vec<(&'static str, Markup)> {
    let code = |text: &str| html! { @if !text.is_empty() { (short(text)) } };
    vec![
        ("Published", html! { @if let Some(at) = result.published_at { (ago(at)) } }),
        ("Author", html! { (shown(&result.author)) }),
        ("Note", html! { (shown(&result.note)) }),
        ("Commit", code(&result.commit)),
        ("Revision", code(&result.revision)),
        ("Id", html! { (shown(&result.id)) }),
        ("Trace", trace_link(settings, &result.trace_id)),
    ]
}

pub fn findings(findings: &[Finding]) -> Markup {
    html! {
        @if !findings.is_empty() {
            ul.findings {
                @for finding in findings { li { (badge(Tone::Warn, &finding.kind)) " " (shown(&finding.message)) } }
            }
        }
    }
}

/// The first few findings, for a row of a table.
pub fn first_findings(all: &[Finding]) -> Markup {
    html! {
        (findings(all.get(..FINDINGS_IN_A_ROW).unwrap_or(all)))
        @if all.len() > FINDINGS_IN_A_ROW { span.quiet { "and " (count(all.len() - FINDINGS_IN_A_ROW, "more finding")) } }
    }
}

pub fn pods(result: &ResultEvent) -> Markup {
    let unlisted = result.pods.len().saturating_sub(MOST_PODS) + result.pods_omitted as usize;
    let tone = |state: PodState| match state {
        PodState::Delivered => Tone::Good,
        PodState::Failed => Tone::Bad,
        PodState::RateLimited => Tone::Busy,
        PodState::Skipped | PodState::Unspecified => Tone::Plain,
    };
    html! {
        @if !result.pods.is_empty() {
            table {
                thead { tr { th { "Pod" } th { "State" } th { "Cause" } th { "Attempts" } th.wide { "It said" } } }
                tbody { @for pod in result.pods.iter().take(MOST_PODS) { tr {
                    td.name { (shown(&pod.name)) }
                    td { (badge(tone(pod.state()), pod.state().words())) }
                    td.nowrap {
                        @if !pod.cause.is_empty() {
                            (shown(&pod.cause)) @if pod.http_status > 0 { ", HTTP " (pod.http_status) }
                        }
                    }
                    td data-label="Attempts" { (pod.attempts) }
                    td.wide { @if let Some(detail) = &pod.detail { samp { (shown(detail)) } } }
                } } }
            }
        }
        @if unlisted > 0 { p.quiet { (number(unlisted)) " more pods are not listed. Those in trouble come first." } }
    }
}

/// The search box of the page at `path`. A search keeps the page's one other filter, given by its name and value.
pub fn search_form(path: &str, query: &str, placeholder: &str, (name, value): (&str, &str)) -> Markup {
    html! {
        form.search role="search" action=(path) {
            input #search type="search" name="q" value=(query) placeholder=(placeholder) aria-label="Search";
            @if !value.is_empty() { input type="hidden" name=(name) value=(value); }
            button { "Search" }
        }
    }
}
