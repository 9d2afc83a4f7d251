//! Confirming a rollback.

use axum::http::StatusCode;
use maud::{Markup, html};

use super::{Confirmation, Site, changes_on_the_site, clusters, publishes, target_to_change};
use crate::{
    console::{
        pages::{
            diff,
            layout::{Section, Visit},
            parts::{sentence, site_path, version_by},
        },
        refusal::Refusal,
    },
    content,
    ops::{naming::VersionName, queued::Queue, rollback::Rollback},
    wire::proto::Hold,
};

pub async fn page(visit: Visit, site: Site) -> Result<Markup, Refusal> {
    let target = target_to_change(&visit, site)?;
    let unknown = |_| Refusal::bad_request("that is not the name of a version: choose one in the site's history");
    let to: Option<VersionName> = visit.parameter("to").map(|to| to.parse()).transpose().map_err(unknown)?;
    let _turn = visit.console.unshared_reads.acquire().await;
    let site = visit.console.site(&target)?;
    let plan = Rollback::plan(site, to.as_ref()).await?;
    let is_wanted = plan.diff.as_ref().is_ok_and(|diff| diff.is_empty())
        && visit.is_wanted(&target, &content::revision(plan.restored.content.as_bytes()));
    if is_wanted && plan.dropped.is_none() {
        return Err(Refusal::new(StatusCode::CONFLICT, "the site has that content now, so there is nothing to undo"));
    }
    // The plan knows whether anything waits. The list only adds names, and its failure must not block a rollback.
    let waiting = Queue::read(site).await.map(|queue| queue.publishes).unwrap_or_default();
    let rows = || visit.rows_of(&target);
    let hold = rows().find_map(|row| row.now.hold.as_ref());
    let deploy_waits = rows().any(|row| row.now.pending_deploy.is_some());
    let unnamed = plan.dropped.as_ref().filter(|_| !deploy_waits && waiting.is_empty());
    let lead = html! {
        @if let Some(undone) = &plan.undone { "This undoes " (version_by(&target, undone)) " " }
        "The content of " (diff::name(&target, &plan.to))
            " is published again, to every pod in every cluster. It lasts until the next publish or deploy."
    };
    let changes = changes_on_the_site(plan.diff).await;
    let preview = html! {
        @if deploy_waits || !waiting.is_empty() || unnamed.is_some() { #dropped .notice.warn {
            p { strong { "What is waiting is dropped," } " and does not go live later:" }
            (publishes(&target, waiting.iter()))
            @if deploy_waits { ul.publishes { li { "The deploy of the Decofile's new content" } } }
            @if let Some(revision) = unnamed { ul.publishes { li { "The content " code { (revision) } } } }
        } }
        @if let Some(hold) = hold { p #held .notice.held { (sentence(&hold.message())) " That hold stays as it is." } }
        @if visit.rollout_of(&target).is_some_and(|rollout| !rollout.stopped) {
            p #no-waves .notice.warn { "A rollback takes no waves. It ends the rollout, and goes to every cluster at once." }
        }
        @if let Some(why) = &plan.withdrawn {
            p #withdrawn .notice.bad {
                strong { "That content has failed, and was withdrawn. " } (sentence(why)) " No canary tries a rollback."
            }
        }
        @if !plan.restored.is_own {
            p #unproven .notice.warn { "That content is another Decofile's, so the guard checks it first." }
        } @else if !plan.restored.is_version {
            p #unproven .notice.warn {
                "That publish never went live. The guard does not check a rollback, so nothing will stop this content."
            }
        }
        (clusters(&visit, &target, lead))
        section #diff .card { (changes) }
    };
    let fields = html! {
        input type="hidden" name="target" value=(target);
        input type="hidden" name="to" value=(plan.to);
        input type="hidden" name="chosen" value=(to.is_some());
        @if let Some(expected) = &plan.shown { input type="hidden" name="expect" value=(expected); }
        label.choice {
            input #and-hold type="checkbox" name="hold" value="true" checked[visit.parameter("hold").is_some()];
            @if hold.is_some_and(Hold::awaits_own_release) { "Hold the site again, if it is released meanwhile" }
            @else { "Also hold the site, so that no publish undoes this" }
        }
    };
    let (title, back) = (format!("Roll {target} back to {}", plan.to.words()), site_path(&target));
    let is_dangerous = plan.withdrawn.is_some();
    let confirmation =
        Confirmation { title, preview, fields, action: "rollback", button: "Roll back", is_dangerous, back };
    Ok(confirmation.page(&visit, Section::Fleet))
}
