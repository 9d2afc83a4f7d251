//! What a change will touch, shown before it is made. Each of these pages has an id of its own for the change.

use std::collections::BTreeSet;

use axum::extract::{Path, Query};
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    diff,
    layout::{Section, Visit},
    letters::{self, Filter},
    parts::{PAGE_SIZE, number, sentence, shown, site_path, subject_link},
    standing::{badges, explanation},
};
use crate::{
    console::{access, refusal::Refusal, short_diff::ShortDiff},
    domain::{target::Target, text::count},
    ops::{
        activity::Actor, expect::Expectation, letters::Letter, naming::VersionName, rollback::Rollback,
        wanted::WantedByCluster,
    },
    wire::details::LONGEST_NOTE,
};

/// Their numbers must fit the form.
const MOST_LETTERS: usize = 10_000;

type Site = Path<(String, String)>;

struct Confirmation<'a> {
    title: String,
    /// What will happen, and to what.
    preview: Markup,
    /// The form's own fields.
    fields: Markup,
    action: &'a str,
    button: String,
    back: String,
}

impl Confirmation<'_> {
    fn page(self, visit: &Visit, section: Section) -> Markup {
        let body = html! {
            .heading { h1 { (self.title) "?" } }
            (self.preview)
            form.card.confirm method="post" action="/changes" {
                input type="hidden" name="id" value=(Actor::new_id());
                input type="hidden" name="action" value=(self.action);
                (self.fields)
                label {
                    "Why " span.quiet { "(optional)" }
                    input #note type="text" name="note" maxlength=(LONGEST_NOTE) autocomplete="off";
                }
                .actions {
                    button #confirm class=(if self.action == "discard" { "danger" } else { "primary" })
                        { (self.button) }
                    a.button href=(self.back) { "Cancel" }
                    span.quiet { "It is recorded as done by " (shown(visit.user_name())) "." }
                }
            }
        };
        visit.page(&self.title, section, body)
    }
}

fn target_to_change(visit: &Visit, Path((namespace, name)): Site) -> Result<Target, Refusal> {
    if visit.may_change() { Ok(Target::new(&namespace, &name)?) } else { Err(access::read_only()) }
}

/// The site in each cluster, as it is now.
fn clusters(visit: &Visit, target: &Target, lead: Markup) -> Markup {
    let rows: Vec<_> = visit.rows_of(target).collect();
    html! {
        section.card {
            p { (lead) }
            @if !rows.is_empty() { table {
                thead { tr { th { "Cluster" } th { "Now" } th { "Latest" } th.wide { "What happened" } } }
                tbody { @for row in rows { tr {
                    td.name { (shown(&row.result.cluster)) }
                    td.nowrap { (badges(row)) }
                    td.nowrap { (subject_link(target, row)) }
                    td.wide { (explanation(row)) }
                } } }
            } }
        }
    }
}

#[derive(Deserialize)]
pub struct RollbackQuery {
    to: Option<String>,
}

pub async fn rollback(
    visit: Visit,
    site: Site,
    Query(RollbackQuery { to }): Query<RollbackQuery>,
) -> Result<Markup, Refusal> {
    let target = target_to_change(&visit, site)?;
    let to: Option<VersionName> = to.map(|to| to.parse()).transpose().map_err(Refusal::bad_request)?;
    let _turn = visit.console.unshared_reads.acquire().await;
    let plan = Rollback::plan(visit.console.site(&target)?, to.as_ref()).await?;
    let compared = plan.diff.map_err(Refusal::from);
    let lead = html! {
        "The content of " (diff::name(&target, &plan.to))
            " is published again, to every pod in every cluster. It lasts until the next publish or deploy."
        @if let Some(dropped) = &plan.dropped { " The content that waits, " code { (dropped) } ", is dropped." }
    };
    let preview = html! {
        (clusters(&visit, &target, lead))
        @if !plan.restored.is_own {
            #held { p.notice.warn { "That content is another Decofile's, so it goes through the guard." } }
        } @else if !plan.restored.is_version {
            #held { p.notice.warn { "That publish was never delivered, and a rollback does not pass the guard." } }
        }
        section #diff .card {
            .toolbar {
                h2 { "What changes on the site" } @if let Ok(diff) = &compared { span.quiet { (diff.summary()) } }
            }
            @match &compared {
                Ok(found) => (diff::render(&ShortDiff::from(found))),
                Err(refusal) => p.notice.warn { "There is no diff to show. " (sentence(&refusal.message)) },
            }
        }
    };
    let fields = html! {
        input type="hidden" name="target" value=(target);
        input type="hidden" name="to" value=(plan.to);
        input type="hidden" name="chosen" value=(to.is_some());
        @if let Some(expected) = &plan.shown { input type="hidden" name="expect" value=(expected); }
        label.choice {
            input #and-hold type="checkbox" name="hold" value="true";
                "Also hold the site, so that no publish undoes this"
        }
    };
    let title = format!("Roll {target} back to {}", plan.to.words());
    Ok(Confirmation {
        title,
        preview,
        fields,
        action: "rollback",
        button: "Roll back".into(),
        back: site_path(&target),
    }
    .page(&visit, Section::Fleet))
}

pub async fn hold(visit: Visit, site: Site) -> Result<Markup, Refusal> {
    let effect = "Its pods stay on their content in every cluster. Publishes wait for a release, and rollbacks do not.";
    Ok(about_hold(&visit, &target_to_change(&visit, site)?, "Hold", html! { (effect) }, None))
}

pub async fn release(visit: Visit, site: Site) -> Result<Markup, Refusal> {
    let target = target_to_change(&visit, site)?;
    let _turn = visit.console.unshared_reads.acquire().await;
    let site = visit.console.site(&target)?;
    let clusters = WantedByCluster::ask(site.briefly()).await?;
    let expected = Expectation::of(site, &clusters).await?;
    let effect = html! {
        @if clusters.each().iter().all(|it| it.wanted.waiting_revision.is_empty()) {
            "Nothing waits, so the pods keep their content. Later publishes are delivered again."
        } @else {
            "The newest content that waits, " code #waiting { (expected) }
                ", goes through the guard at once. If it passes, it is delivered and anything older is superseded."
        }
    };
    Ok(about_hold(&visit, &target, "Release", effect, Some(expected)))
}

fn about_hold(visit: &Visit, target: &Target, verb: &str, effect: Markup, expected: Option<Expectation>) -> Markup {
    let preview = clusters(visit, target, effect);
    let fields = html! {
        input type="hidden" name="target" value=(target);
        @if let Some(expected) = expected { input type="hidden" name="expect" value=(expected); }
    };
    let (title, action) = (format!("{verb} {target}"), &verb.to_lowercase());
    Confirmation { title, preview, fields, action, button: verb.into(), back: site_path(target) }
        .page(visit, Section::Fleet)
}

type Parameters = Query<Vec<(String, String)>>;

pub async fn replay(visit: Visit, Query(parameters): Parameters) -> Result<Markup, Refusal> {
    let letters = chosen(&visit, &parameters)?;
    let force = html! {
        @if letters.iter().any(|letter| letter.advice().force) {
            label.choice {
                input #force type="checkbox" name="force" value="true";
                    "Deliver whatever the guard finds, and without a canary. Otherwise it judges the content again."
            }
        }
    };
    let effect = "Each event is tried again in its original place in the order, so none can undo a newer publish.";
    Ok(about_letters(&visit, &letters, "Replay", effect, force))
}

pub async fn discard(visit: Visit, Query(parameters): Parameters) -> Result<Markup, Refusal> {
    let effect =
        "Each letter is closed without being delivered, and the copy of its content is deleted. This cannot be undone.";
    Ok(about_letters(&visit, &chosen(&visit, &parameters)?, "Discard", effect, html! {}))
}

/// By `letter`, which may be repeated, or else by `reason` and `q`.
fn chosen<'a>(visit: &'a Visit, parameters: &[(String, String)]) -> Result<Vec<&'a Letter>, Refusal> {
    if !visit.may_change() {
        return Err(access::read_only());
    }
    let all =
        |name: &'static str| parameters.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.clone());
    let numbers: BTreeSet<u64> = all("letter").filter_map(|number| number.parse().ok()).collect();
    let filter = Filter::of(all("q").collect(), all("reason").collect());
    if numbers.is_empty() && filter.reason.is_empty() {
        return Err(Refusal::bad_request("no letter is ticked: go back, and tick at least one"));
    }
    let mut letters = filter.matching(visit);
    letters.retain(|letter| numbers.is_empty() || numbers.contains(&letter.number));
    match letters.len() {
        0 => Err(Refusal::not_found("those letters have closed meanwhile, so there is nothing to do")),
        1..=MOST_LETTERS => Ok(letters),
        _ => Err(Refusal::bad_request(format!(
            "that is more than {MOST_LETTERS} letters: narrow the search, or use `decocast dlq`"
        ))),
    }
}

fn about_letters(visit: &Visit, letters: &[&Letter], verb: &str, effect: &str, more_fields: Markup) -> Markup {
    let sites: BTreeSet<&Target> = letters.iter().map(|letter| &letter.target).collect();
    let preview = html! {
        section.card {
            p { "This touches " (count(sites.len(), "site")) ". " (effect) }
            table {
                thead { tr { th { "Letter" } th { "Site" } th { "Cluster" } th.wide { "Evidence" } } }
                tbody { @for letter in letters.iter().take(PAGE_SIZE) { (letters::line(letter, false)) } }
            }
            @if letters.len() > PAGE_SIZE { p.quiet { "And " (number(letters.len() - PAGE_SIZE)) " more." } }
        }
    };
    // The form names each letter, so that one which opens meanwhile is not touched unseen.
    let numbers: Vec<String> = letters.iter().map(|letter| letter.number.to_string()).collect();
    let fields = html! { input type="hidden" name="letters" value=(numbers.join(" ")); (more_fields) };
    let (title, action) = (format!("{verb} {}", count(letters.len(), "dead letter")), &verb.to_lowercase());
    Confirmation { title, preview, fields, action, button: verb.into(), back: "/letters".into() }
        .page(visit, Section::Letters)
}
