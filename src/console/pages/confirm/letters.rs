//! Confirming a replay, a force or a discard of dead letters.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};

use super::{Confirmation, check_may_change};
use crate::{
    console::{
        pages::{
            layout::{Section, Visit},
            letters::{Filter, line},
            parts::{PAGE_SIZE, Tone, badge, letter_link, number, sentence, with_query},
            selection::Selection,
        },
        refusal::Refusal,
    },
    domain::{event::reason::Reason, target::Target, text::count},
    ops::letters::Letter,
};

/// The most letters in one confirmation. Their numbers must fit in the form's body.
const MOST_LETTERS: usize = 10_000;
/// The most findings that a force can show. No letter is forced with a finding unseen, so more than this is refused.
const MOST_FINDINGS: usize = 2000;

pub async fn replay(visit: Visit) -> Result<Markup, Refusal> {
    let letters = chosen(&visit)?;
    let stopped: Vec<u64> = letters.iter().filter(|letter| letter.advice().force).map(|letter| letter.number).collect();
    let force = with_query("/letters/force", &[("letters", &Selection::of(stopped.iter().copied()).to_string())]);
    let effect = "Each event is tried again in its original place in the order, so none can undo a newer publish.";
    let preview = html! {
        @if !stopped.is_empty() { p.notice.warn {
            "The guard, or a failure in another cluster, stopped " (count(stopped.len(), "letter")) " of these, and may do so again. "
            "If the content is as it should be, " a #force href=(force) { "force it instead" } "."
        } }
        (table(&letters, effect))
    };
    Ok(page(&visit, &letters, "Replay", preview))
}

pub async fn force(visit: Visit) -> Result<Markup, Refusal> {
    let letters = chosen(&visit)?;
    let mut affected = BTreeMap::<(&str, &str), BTreeSet<u64>>::new();
    for (letter, result) in letters.iter().filter_map(|letter| Some((letter, letter.result()?))) {
        let found = result.findings.iter().map(|finding| (finding.kind.as_str(), finding.message.as_str()));
        // A canary's verdict is no finding, and is in the message.
        let verdict = (result.findings.is_empty() || letter.reason != Reason::ContentRefused.as_str())
            .then_some((letter.reason.as_str(), result.message.as_str()));
        for finding in verdict.into_iter().chain(found) {
            affected.entry(finding).or_default().insert(letter.number);
        }
    }
    if affected.values().map(BTreeSet::len).sum::<usize>() > MOST_FINDINGS {
        return Err(Refusal::bad_request("those letters have more findings than a page can show: force fewer at once"));
    }
    let preview = html! {
        section #danger .card.warning.bad role="alert" {
            h2 { "This can break the site for its visitors" }
            p { "The content goes to every pod at once. Neither the guard nor a failure in another cluster stops it, and no canary tries it first. It was stopped for this:" }
            ul.findings { @for ((kind, message), numbers) in &affected { li {
                (badge(Tone::Bad, kind)) " " (sentence(message)) " In "
                @for (index, number) in numbers.iter().enumerate() { @if index > 0 { ", " } (letter_link(*number)) } "."
            } } }
        }
        (table(&letters, "Each event keeps its place in the order, so none can undo a newer publish."))
    };
    Ok(page(&visit, &letters, "Force", preview))
}

pub async fn discard(visit: Visit) -> Result<Markup, Refusal> {
    let effect =
        "Each letter is closed without being delivered, and the copy of its content is deleted. This cannot be undone.";
    let letters = chosen(&visit)?;
    Ok(page(&visit, &letters, "Discard", table(&letters, effect)))
}

fn filter(visit: &Visit) -> Filter {
    let [q, reason, page] = ["q", "reason", "page"].map(|name| visit.parameter(name).unwrap_or_default());
    Filter { q, reason, page: page.parse().unwrap_or(0) }
}

/// The letters that are selected, or with `all` those that match the filter.
fn chosen(visit: &Visit) -> Result<Vec<&Letter>, Refusal> {
    check_may_change(visit)?;
    let selection = Selection::in_parameters(&visit.parameters());
    let letters: Vec<&Letter> = match visit.parameter("all") {
        Some(_) => filter(visit).matching(visit),
        None if selection.is_empty() => {
            return Err(Refusal::bad_request("no letter is ticked: go back, and tick at least one"));
        }
        None => visit
            .snapshot
            .letters
            .iter()
            .map(|letter| &**letter)
            .filter(|letter| selection.has(letter.number))
            .collect(),
    };
    match letters.len() {
        0 => Err(Refusal::not_found("those letters have closed meanwhile, so there is nothing to do")),
        1..=MOST_LETTERS => Ok(letters),
        _ => Err(Refusal::bad_request(format!(
            "that is more than {MOST_LETTERS} letters: narrow the search, or use `decocast dlq`"
        ))),
    }
}

fn table(letters: &[&Letter], effect: &str) -> Markup {
    let sites: BTreeSet<&Target> = letters.iter().map(|letter| &letter.target).collect();
    html! {
        section #chosen .card {
            p { "This touches " (count(sites.len(), "site")) ". " (effect) }
            table {
                thead { tr { th { "Letter" } th { "Site" } th { "Cluster" } th.wide { "Evidence" } } }
                tbody { @for letter in letters.iter().take(PAGE_SIZE) { (line(letter, false)) } }
            }
            @if letters.len() > PAGE_SIZE { p.quiet { "And " (number(letters.len() - PAGE_SIZE)) " more." } }
        }
    }
}

fn page(visit: &Visit, letters: &[&Letter], button: &str, preview: Markup) -> Markup {
    // The form names each letter, so that one which opens meanwhile is not touched unseen.
    let numbers: Vec<String> = letters.iter().map(|letter| letter.number.to_string()).collect();
    let fields = html! { input type="hidden" name="letters" value=(numbers.join(" ")); };
    let (title, action) = (format!("{button} {}", count(letters.len(), "dead letter")), &button.to_lowercase());
    let (filter, is_dangerous) = (filter(visit), action != "replay");
    let back = filter.address(
        &filter.reason,
        &Some(filter.page).filter(|page| *page > 1).map(|page| page.to_string()).unwrap_or_default(),
    );
    Confirmation { title, preview, fields, action, button, is_dangerous, back }.page(visit, Section::Letters)
}
