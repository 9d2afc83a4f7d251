//! Confirming a hold, and a release.

use maud::{Markup, html};

use super::{Confirmation, Site, changes_on_the_site, clusters, publishes, target_to_change};
use crate::{
    console::{
        pages::{
            layout::{Section, Visit},
            parts::{sentence, short, shown, site_path},
        },
        refusal::Refusal,
    },
    domain::target::Target,
    ops::{
        expect::Expectation,
        queued::{Next, Queue, is_own},
        wanted::WantedByCluster,
    },
};

pub async fn hold(visit: Visit, site: Site) -> Result<Markup, Refusal> {
    let target = target_to_change(&visit, site)?;
    let effect = "Its pods stay on their content in every cluster. Publishes wait for a release, and rollbacks do not.";
    Ok(page(&visit, &target, "Hold", clusters(&visit, &target, html! { (effect) }), None))
}

pub async fn release(visit: Visit, site: Site) -> Result<Markup, Refusal> {
    let target = target_to_change(&visit, site)?;
    let _turn = visit.console.unshared_reads.acquire().await;
    let site = visit.console.site(&target)?;
    let answers = WantedByCluster::ask(site.briefly()).await?;
    let (expected, queue) = (Expectation::of(site, &answers).await?, Queue::read(site).await?);
    let all = queue.next(site, &answers).await;
    let is_next = |sequence: u64| all.iter().flat_map(|next| &next.publish).any(|it| it.sequence == sequence);
    let others: Vec<_> = queue.publishes.iter().filter(|it| !is_next(it.sequence)).collect();
    let wider = visit.rows_of(&target).flat_map(|row| &row.now.holds).find(|hold| !is_own(hold, &target));
    let effect = match all.is_empty() {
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
        @if let Some(hold) = wider { p #held .notice.held { (sentence(&hold.message())) } }
        @if !answers.have_all_answered() {
            p.notice.warn { "A cluster does not answer, so more may be waiting there than this page shows." }
        }
        (clusters(&visit, &target, html! { (effect) }))
        #waiting { @for card in cards { (card) } }
        @if !others.is_empty() { section #others .card {
            .toolbar { h2 { "Also waiting" } }
            p { "These are superseded if newer content passes, and else have their turn, the newest first." }
            (publishes(&target, others.into_iter()))
        } }
    };
    Ok(page(&visit, &target, "Release", preview, Some(expected)))
}

fn page(visit: &Visit, target: &Target, button: &str, preview: Markup, expected: Option<Expectation>) -> Markup {
    let fields = html! {
        input type="hidden" name="target" value=(target);
        @if let Some(expected) = expected { input type="hidden" name="expect" value=(expected); }
    };
    let (title, action, back) = (format!("{button} {target}"), &button.to_lowercase(), site_path(target));
    Confirmation { title, preview, fields, action, button, is_dangerous: false, back }.page(visit, Section::Fleet)
}
