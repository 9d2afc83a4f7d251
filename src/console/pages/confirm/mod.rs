//! The pages that show what a change will touch before it is made. Each showing has a new id for its change.

pub mod hold;
pub mod letters;
pub mod promote;
pub mod release;
pub mod rollback;

use std::collections::BTreeSet;

use axum::extract::Path;
use maud::{Markup, html};

use super::{
    diff,
    layout::{Section, Visit},
    parts::{ago, is_own_address, publish_link, shown, site_path, subject_link, with_query},
    standing::{badges, explanation},
};
use crate::{
    console::{access, refusal::Refusal, short_diff::ShortDiff},
    content::diff::Diff,
    domain::{scope::Scope, target::Target, text::count},
    ops::{OpsError, activity::Actor},
    wire::{details::LONGEST_NOTE, proto::ResultEvent},
};

type Site = Path<(String, String)>;

/// The parameters that belong to one showing of a confirmation, and not to its change.
const OF_ONE_SHOWING: [&str; 4] = ["again", "note", "hold", "until"];
/// The most scopes in one confirmation. Their names must fit in a URL.
const MOST_SCOPES: usize = 500;

struct Confirmation<'a> {
    title: String,
    /// What will happen, and to what.
    preview: Markup,
    /// The form's own fields.
    fields: Markup,
    action: &'a str,
    button: &'a str,
    /// The change cannot be undone, or goes past a safeguard.
    is_dangerous: bool,
    back: String,
}

/// Why a confirmation is shown a second time.
#[derive(Clone, Copy, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Again {
    Changed,
    SignedOut,
    BadEnd,
}

impl Again {
    /// The address that shows `confirmation` again for this reason. `typed` is what the user had put into the form.
    pub fn address(self, confirmation: &str, typed: &[(&str, &str)]) -> String {
        with_query(confirmation, &[&[("again", self.into())], typed].concat())
    }

    fn words(self) -> &'static str {
        match self {
            Self::Changed => "Something changed after you opened this page. Below is what would happen now.",
            Self::SignedOut => "Your session had ended. Confirm again, if you still want this.",
            Self::BadEnd => {
                "The end must be a duration of up to a year, like 36h, or a time to come, like 2030-11-30 08:00."
            }
        }
    }
}

/// The address of the confirmation whose form this request has sent. A proxy that signs the user in again keeps the
/// request's address and drops its body, so the form names the confirmation in the address.
pub fn confirmation_of(visit: &Visit) -> Option<String> {
    visit.parameter("from").filter(|from| visit.uri.path() == "/changes" && is_own_address(from))
}

impl Confirmation<'_> {
    fn page(self, visit: &Visit, section: Section) -> Markup {
        let parameters = visit.parameters();
        let own = parameters.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let own: Vec<_> = own.filter(|(name, _)| !OF_ONE_SHOWING.contains(name)).collect();
        let send_to = with_query("/changes", &[("from", &with_query(visit.uri.path(), &own))]);
        let body = html! {
            .heading { h1 { (self.title) "?" } }
            @if let Some(again) = visit.parameter("again").and_then(|again| again.parse::<Again>().ok()) {
                p #again .notice.bad role="alert" { strong { "Nothing was done. " } (again.words()) }
            }
            (self.preview)
            form.card.confirm method="post" action=(send_to) autocomplete="off" {
                input type="hidden" name="id" value=(Actor::new_id());
                input type="hidden" name="action" value=(self.action);
                (self.fields)
                label {
                    "Why " span.quiet { "(optional)" }
                    input #note type="text" name="note" maxlength=(LONGEST_NOTE) value=[visit.parameter("note")];
                }
                .actions {
                    button #confirm class=(if self.is_dangerous { "danger" } else { "primary" }) { (self.button) }
                    a #cancel .button href=(self.back) { "Cancel" }
                    span.quiet { "It is recorded as done by " (shown(visit.user_name())) "." }
                }
            }
        };
        visit.page(&self.title, section, body)
    }
}

fn check_may_change(visit: &Visit) -> Result<(), Refusal> {
    if visit.may_change() { Ok(()) } else { Err(access::read_only()) }
}

fn target_to_change(visit: &Visit, Path((namespace, name)): Site) -> Result<Target, Refusal> {
    check_may_change(visit)?;
    Ok(Target::new(&namespace, &name)?)
}

/// Reads the parameters `scopes` and `scope`. A browser without scripts sends `scope` once for each ticked box. The
/// widest scope comes first.
fn scopes_to_change(visit: &Visit) -> Result<Vec<Scope>, Refusal> {
    check_may_change(visit)?;
    let parameters = visit.parameters();
    let values = parameters.iter().filter(|(name, _)| name == "scope" || name == "scopes");
    let named = values.flat_map(|(_, value)| value.split([' ', ','])).filter(|name| !name.is_empty());
    let scopes: BTreeSet<Scope> = named.map(str::parse).collect::<Result<_, _>>().map_err(Refusal::bad_request)?;
    match scopes.len() {
        0 => Err(Refusal::bad_request("no site is ticked: go back, and tick at least one")),
        1..=MOST_SCOPES => Ok(scopes.into_iter().collect()),
        _ => Err(Refusal::bad_request(format!(
            "that is more than {MOST_SCOPES} sites: choose fewer, or their namespaces"
        ))),
    }
}

/// The form names each scope, so that nothing else is touched.
fn scopes_field(scopes: &[Scope]) -> Markup {
    let names: Vec<String> = scopes.iter().map(Scope::to_string).collect();
    html! { input type="hidden" name="scopes" value=(names.join(" ")); }
}

fn scopes_in_words(scopes: &[Scope]) -> String {
    let sites = scopes.iter().filter_map(Scope::site).count();
    match (scopes, sites, scopes.len() - sites) {
        ([Scope::Fleet, ..], ..) => "the whole fleet".into(),
        ([only], ..) => only.words(),
        (_, sites, 0) => count(sites, "site"),
        (_, 0, namespaces) => count(namespaces, "namespace"),
        (_, sites, namespaces) => format!("{} and {}", count(namespaces, "namespace"), count(sites, "site")),
    }
}

/// Where Cancel leads.
fn way_back(scopes: &[Scope]) -> String {
    match scopes {
        [Scope::Site(target)] => site_path(target),
        [Scope::Site(_), ..] => "/".into(),
        _ => "/holds".into(),
    }
}

/// A card that shows how the site stands now in each cluster.
fn clusters(visit: &Visit, target: &Target, lead: Markup) -> Markup {
    let rows: Vec<_> = visit.rows_of(target).collect();
    html! {
        section.card {
            p #effect { (lead) }
            @if !rows.is_empty() { table {
                thead { tr { th { "Cluster" } th { "Now" } th { "Latest" } th.wide { "What happened" } } }
                tbody { @for row in rows { tr {
                    td.name { (shown(&row.result.cluster)) }
                    td.state { (badges(row)) }
                    td.nowrap { (subject_link(target, row)) }
                    td.wide { (explanation(row)) }
                } } }
            } }
        }
    }
}

/// Publishes that wait, with who made each and why.
fn publishes<'a>(target: &Target, publishes: impl Iterator<Item = &'a ResultEvent>) -> Markup {
    html! {
        ul.publishes { @for it in publishes { li {
            "Publish " (publish_link(target, it.sequence))
            @if !it.author.is_empty() { " by " strong { (shown(&it.author)) } }
            @if let Some(at) = it.published_at { ", " (ago(at)) }
            @if !it.note.is_empty() { ": " (shown(&it.note)) }
        } } }
    }
}

/// The diff with its heading, for the caller to put in a card.
async fn changes_on_the_site(compared: Result<Diff, OpsError>) -> Markup {
    let short = ShortDiff::of(compared).await;
    html! {
        .toolbar { h2 { "What changes on the site" } @if let Ok(diff) = &short { span.quiet { (diff.summary) } } }
        (diff::render_or_explain(&short))
    }
}
