//! Confirming a hold of sites, namespaces or the fleet.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};

use super::{
    Confirmation, Site, clusters, scopes_field, scopes_in_words, scopes_to_change, target_to_change, way_back,
};
use crate::{
    console::{
        pages::{
            holds,
            layout::{Section, Visit},
            parts::scope_link,
        },
        refusal::Refusal,
    },
    domain::{scope::Scope, target::Target, text::count},
    ops::status::Row,
};

const EFFECT: &str = "Pods stay on their content in every cluster. Publishes and deploys wait until the hold ends, and rollbacks do not.";

pub async fn of_site(visit: Visit, site: Site) -> Result<Markup, Refusal> {
    Ok(page(&visit, &[Scope::Site(target_to_change(&visit, site)?)]))
}

pub async fn of_scopes(visit: Visit) -> Result<Markup, Refusal> {
    Ok(page(&visit, &scopes_to_change(&visit)?))
}

fn page(visit: &Visit, scopes: &[Scope]) -> Markup {
    let (replaced, checksum) = visit.snapshot.holds_of(scopes);
    let is_fleet = scopes.contains(&Scope::Fleet);
    let preview = html! {
        @if is_fleet { section #danger .card.warning.bad role="alert" {
            h2 { "This freezes every site in every cluster" }
            p { "No editor's publish goes live anywhere until the hold ends, also on sites that come later." }
        } }
        @if !replaced.is_empty() { section #replaced .card.warning.warn {
            h2 { "This replaces the author, the reason and the end of " (count(replaced.len(), "hold")) }
            (holds::table(&replaced, false))
        } }
        @match scopes {
            [Scope::Site(target)] if visit.rows_of(target).next().is_some() => (clusters(visit, target, html! { (EFFECT) })),
            _ => (table(visit, scopes)),
        }
    };
    let fields = html! {
        (scopes_field(scopes))
        input type="hidden" name="shown" value=(checksum);
        label {
            "Until " span.quiet { "(optional: a duration like 36h, or a time in UTC like 2030-11-30 08:00)" }
            input #until type="text" name="until" maxlength="64" value=[visit.parameter("until")];
        }
    };
    let (title, back) = (format!("Hold {}", scopes_in_words(scopes)), way_back(scopes));
    let button = if is_fleet { "Hold the whole fleet" } else { "Hold" };
    Confirmation { title, preview, fields, action: "hold", button, is_dangerous: is_fleet, back }
        .page(visit, Section::Holds)
}

fn table(visit: &Visit, scopes: &[Scope]) -> Markup {
    let targets: BTreeSet<Target> = visit.snapshot.rows.iter().map(Row::target).collect();
    let mut in_namespace = BTreeMap::<&str, usize>::new();
    targets.iter().for_each(|target| *in_namespace.entry(target.namespace()).or_default() += 1);
    let covers = |scope: &Scope| match scope {
        Scope::Site(target) if targets.contains(target) => "the site".into(),
        Scope::Site(_) => "nothing, since no cluster is known to have this Decofile".into(),
        Scope::Namespace(name) => match in_namespace.get(name.as_str()) {
            Some(sites) => format!("{}, and any that it gets", count(*sites, "site")),
            None => "no site so far, so check the name. Any that it gets is held".into(),
        },
        Scope::Fleet => format!("{}, and any that it gets", count(targets.len(), "site")),
    };
    html! {
        section #chosen .card {
            p #effect { (EFFECT) " No hold can stop a redeploy." }
            table {
                thead { tr { th { "Scope" } th.wide { "Covers" } } }
                tbody { @for scope in scopes { tr {
                    td.name { (scope_link(&scope.to_string())) }
                    td.wide data-label="Covers" { (covers(scope)) }
                } } }
            }
        }
    }
}
