//! One version of a site in one cluster, and what it changed. Unlike a publish's page, this needs no result.

use axum::extract::Path;
use maud::{Markup, html};

use super::{
    history::includes,
    layout::{Section, Visit},
    parts::{
        ago, byline, facts, follows_withdrawal, publish_link, rollback_path, shown, site_path, when_read, withdrawal,
    },
    publish::what_changed,
};
use crate::{
    console::refusal::Refusal,
    domain::target::Target,
    ops::status::Row,
    wire::{names::token, proto::VersionCause},
};

pub async fn page(
    visit: Visit,
    Path((namespace, name, cluster, number)): Path<(String, String, String, u64)>,
) -> Result<Markup, Refusal> {
    let (target, cluster) = (Target::new(&namespace, &name)?, token(&cluster).map_err(Refusal::bad_request)?);
    let (history, compared) =
        tokio::join!(visit.console.history(&target), visit.console.version_diff(&target, &cluster, number));
    let is_it =
        |row: &&Row| row.result.cluster == cluster && row.version.as_ref().is_some_and(|it| it.number == number);
    let row = history.iter().flatten().find_map(|rows| rows.iter().find(is_it));
    if let (Some(Ok(_)), None, Some(Err(refusal))) = (&history, row, &compared) {
        return Err(refusal.clone());
    }
    let name = row.and_then(|row| row.name.as_deref());
    let rows = history.iter().flatten().next().zip(row);
    let includes = html! { @if let Some((rows, row)) = rows { (includes(&target, rows, row.result.sequence)) } };
    let title = name.map_or_else(|| "Version".into(), |name| format!("Version {name}"));
    let body = html! {
        p.crumbs { a href="/" { "Fleet" } " / " a href=(site_path(&target)) { (target) } }
        .heading {
            h1 { (shown(&title)) }
            @if let Some(name) = name.filter(|_| visit.may_change() && row.is_some_and(|row| !row.live && !visit.is_wanted(&target, &row.result.revision))) { .actions {
                a #rollback .button href=(rollback_path(&target, name)) { "Roll back to this…" }
            } }
        }
        #about { (when_read(&history, "the history", |_| html! { @if let Some(row) = row { (about(&visit, &target, row)) } })) }
        section #diff .card { (when_read(&compared, "the content", |compared| what_changed(&target, compared, includes))) }
    };
    Ok(visit.live_page(&format!("{title} of {target}"), Section::Fleet, body))
}

fn about(visit: &Visit, target: &Target, row: &Row) -> Markup {
    let cause = match row.version.as_ref().map(|version| version.cause()) {
        Some(VersionCause::Found) => "It was the stored copy when the site had no version.",
        Some(VersionCause::Deploy) => "A deploy made it: the stored copy changed, and no publish claimed the change.",
        _ if row.version.as_ref().is_some_and(follows_withdrawal) => {
            "The workers made it: the version before it had failed, and was withdrawn."
        }
        Some(VersionCause::Rollback) => "A rollback made it.",
        _ => "A publish made it.",
    };
    let wanted = html! { @if let Some(at) = row.time { (ago(at)) } @if row.live { " " span.tag { "wanted" } } };
    let mut all = vec![("Cluster", html! { (shown(&row.result.cluster)) }), ("Became wanted", wanted)];
    all.extend(byline(&visit.console.settings, &row.result));
    html! {
        section.card {
            p { (cause) @if row.has_result() { " See the results of " (publish_link(target, row.result.sequence)) "." } }
            (withdrawal([row].into_iter()))
            (facts(&all))
        }
    }
}
