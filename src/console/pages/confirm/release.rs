//! Confirming a release: of one site with its diff, or of many with what goes live on each.

use std::collections::BTreeSet;

use axum::http::StatusCode;
use maud::{Markup, html};

use super::{
    Confirmation, Site, changes_on_the_site, clusters, publishes, scopes_field, scopes_in_words, scopes_to_change,
    target_to_change, way_back,
};
use crate::{
    console::{
        pages::{
            holds,
            layout::{Section, Visit},
            parts::{number, publish_link, scope_link, short, shown, site_path},
        },
        refusal::Refusal,
    },
    domain::{
        gate::hold::Breadth,
        scope::Scope,
        target::Target,
        text::{count, first_few},
    },
    ops::{
        OpsError,
        expect::Expectation,
        hold::listing::{self, ListedHold, Waiting},
        queued::{Next, Queue},
        wanted::WantedByCluster,
    },
};

const MOST_LISTED: usize = 2000;

pub async fn of_site(visit: Visit, site: Site) -> Result<Markup, Refusal> {
    page(&visit, &[Scope::Site(target_to_change(&visit, site)?)]).await
}

pub async fn of_scopes(visit: Visit) -> Result<Markup, Refusal> {
    page(&visit, &scopes_to_change(&visit)?).await
}

async fn page(visit: &Visit, scopes: &[Scope]) -> Result<Markup, Refusal> {
    let _turn = visit.console.unshared_reads.acquire().await;
    let [Scope::Site(target)] = scopes else { return many(visit, scopes).await };
    match WantedByCluster::ask(visit.console.site(target)?.briefly()).await {
        // Only the diff needs a worker, so the release can still be confirmed on the page that has no diff.
        Err(OpsError::CannotTell { .. }) => many(visit, scopes).await,
        answers => one(visit, target.clone(), answers?).await,
    }
}

async fn one(visit: &Visit, target: Target, answers: WantedByCluster) -> Result<Markup, Refusal> {
    let site = visit.console.site(&target)?;
    let (expected, queue) = (Expectation::of(site, &answers).await?, Queue::read(site).await?);
    let all = queue.next(site, &answers).await;
    let is_next = |sequence: u64| all.iter().flat_map(|next| &next.publish).any(|it| it.sequence == sequence);
    let others: Vec<_> = queue.publishes.iter().filter(|it| !is_next(it.sequence)).collect();
    let covering = visit.holds_on(&target);
    let wider = covering.iter().find(|hold| hold.breadth() != Breadth::Site);
    let effect = match all.is_empty() {
        _ if answers.hold().is_none() && answers.have_all_answered() => {
            "The site is not held, so this changes nothing."
        }
        _ if wider.is_some() && !covering.iter().any(|hold| hold.breadth() == Breadth::Site) => {
            "The site has no hold of its own, so this changes nothing. Release the wider hold instead."
        }
        _ if wider.is_some() => "This ends the site's own hold. Nothing goes live until the wider hold has ended too.",
        true => "Nothing waits, so the pods keep their content. Later publishes are delivered again.",
        false => "The newest content that waits is checked by the guard at once, and goes live if it passes.",
    };
    let mut cards = Vec::new();
    for Next { clusters, revision, publish, diff } in all {
        let changes = changes_on_the_site(diff).await;
        cards.push(html! {
            section.card {
                .toolbar { h2 { (if wider.is_some() { "What goes on waiting in " } else { "What goes live in " }) (shown(&clusters.join(", "))) } (short(&revision)) }
                @match &publish {
                    Some(publish) => (publishes(&target, [publish].into_iter())),
                    None => p { "The deploy of the Decofile's new content" },
                }
                (changes)
            }
        });
    }
    let preview = html! {
        #held { @for hold in &covering { (holds::notice(visit, hold)) } }
        @if !answers.have_all_answered() {
            p.notice.warn { "A cluster does not answer, so more may be waiting there than this page shows." }
        }
        (clusters(visit, &target, html! { (effect) }))
        #waiting { @for card in cards { (card) } }
        @if !others.is_empty() { section #others .card {
            .toolbar { h2 { "Also waiting" } }
            p { "These are superseded if newer content passes, and else have their turn, the newest first." }
            (publishes(&target, others.into_iter()))
        } }
    };
    // Under a wider hold, the page has promised that nothing goes live.
    let (action, fields) = match wider {
        Some(_) => ("release-many", fields_of_many(&[Scope::Site(target.clone())], &BTreeSet::new())),
        None => (
            "release",
            html! {
                input type="hidden" name="target" value=(target);
                input type="hidden" name="expect" value=(expected);
            },
        ),
    };
    let (title, back) = (format!("Release {target}"), site_path(&target));
    let confirmation = Confirmation { title, preview, fields, action, button: "Release", is_dangerous: false, back };
    Ok(confirmation.page(visit, Section::Fleet))
}

async fn many(visit: &Visit, asked: &[Scope]) -> Result<Markup, Refusal> {
    let status = listing::read(visit.console.connection()?, asked).await?;
    let all = listing::holds(&status);
    let scope_of = |listed: &ListedHold| listed.hold.scope.parse::<Scope>().ok();
    let (ended, others): (Vec<_>, Vec<_>) =
        all.iter().partition(|it| scope_of(it).is_some_and(|it| asked.contains(&it)));
    let scopes: Vec<Scope> = ended.iter().copied().filter_map(scope_of).collect();
    if scopes.is_empty() {
        let what = scopes_in_words(asked);
        return Err(Refusal::new(
            StatusCode::CONFLICT,
            format!("there is no hold of {what} to end. Each hold is released under its own scope: see Holds"),
        ));
    }
    let left_out: Vec<String> = asked.iter().filter(|it| !scopes.contains(it)).map(Scope::words).collect();
    let touches = |listed: &&ListedHold| scope_of(listed).is_some_and(|it| scopes.iter().any(|own| own.overlaps(&it)));
    let staying: Vec<&ListedHold> = others.into_iter().filter(touches).take(MOST_LISTED).collect();
    let (waiting, is_fleet) = (listing::set_free_by(&status, &scopes), scopes.contains(&Scope::Fleet));
    let sites = count(waiting.iter().map(|it| &it.site).collect::<BTreeSet<_>>().len(), "site");
    let preview = html! {
        @if is_fleet { section #danger .card.warning.bad role="alert" {
            h2 { "This ends the freeze of the whole fleet" }
            p { "What waits goes live at once on " (sites) ", and every site without another hold takes publishes and deploys again." }
        } }
        @if !status.unlisted.is_empty() { p #away .notice.warn {
            "No worker answers in " (shown(&status.unlisted.join(", "))) ", so more may be waiting there than this page shows."
        } }
        @if !left_out.is_empty() {
            p #left-out .notice.plain { "These have no hold of their own, and are left out: " (first_few(left_out.into_iter())) "." }
        }
        section #ended .card { .toolbar { h2 { "What ends" } } (holds::table(&ended, false)) }
        section #waiting .card {
            .toolbar { h2 { "What goes live" } }
            @if waiting.is_empty() {
                p #effect { "Nothing that waits goes live, so the pods keep their content." }
            } @else {
                p #effect { "On " (sites) ", the newest content that waits is checked by the guard at once, and goes live if it passes." }
                (table(&waiting))
            }
        }
        @if !staying.is_empty() { section #staying .card {
            .toolbar { h2 { "What stays held" } }
            (holds::table(&staying, false))
        } }
    };
    let fields = fields_of_many(&scopes, &waiting);
    let (title, back) = (format!("Release {}", scopes_in_words(&scopes)), way_back(asked));
    let button = if is_fleet { "Release the whole fleet" } else { "Release" };
    let confirmation =
        Confirmation { title, preview, fields, action: "release-many", button, is_dangerous: is_fleet, back };
    Ok(confirmation.page(visit, Section::Holds))
}

fn fields_of_many(scopes: &[Scope], waiting: &BTreeSet<Waiting>) -> Markup {
    html! { (scopes_field(scopes)) input type="hidden" name="shown" value=(listing::checksum(waiting)); }
}

fn table(waiting: &BTreeSet<Waiting>) -> Markup {
    html! {
        table {
            thead { tr { th { "Site" } th { "What" } th { "Author" } th.wide { "Note" } } }
            tbody { @for it in waiting.iter().take(MOST_LISTED) { tr {
                td.name { (scope_link(&it.site)) }
                td.nowrap { @match it.site.parse::<Target>().ok().zip(it.sequence) {
                    Some((target, sequence)) => { "publish " (publish_link(&target, sequence)) },
                    None => { "deploy " (short(if it.commit.is_empty() { &it.revision } else { &it.commit })) },
                } }
                td.author { (shown(&it.author)) }
                td.wide { (shown(&it.note)) }
            } } }
        }
        @if waiting.len() > MOST_LISTED {
            p.notice.warn { "And " (number(waiting.len() - MOST_LISTED)) " more, which the fleet lists as held." }
        }
    }
}
