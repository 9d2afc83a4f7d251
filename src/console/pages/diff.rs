//! A diff, down to the field.

use maud::{Markup, html};

use super::parts::{publish_link, said, shown};
use crate::{
    console::{
        refusal::Refusal,
        short_diff::{ShortDiff, ShortEntry, ShortField},
    },
    content::diff::{wording::Verb, words::Piece},
    domain::target::Target,
    ops::naming::{Name, VersionName},
};

/// One side of a diff: a link if it is one of the site's publishes, and else the name that the commands take.
pub fn name(target: &Target, name: &VersionName) -> Markup {
    match name {
        VersionName { other: None, name: Name::Sequence(sequence) } => publish_link(target, *sequence),
        name => html! { code { (shown(&name.to_string())) } },
    }
}

pub fn render_or_explain(diff: &Result<ShortDiff, Refusal>) -> Markup {
    match diff {
        Ok(diff) => render(diff),
        Err(refusal) => html! { p.notice.warn { "There is no diff to show. " (said(&refusal.message)) } },
    }
}

fn render(diff: &ShortDiff) -> Markup {
    let having = |verb: Verb| diff.entries.iter().filter(move |entry| entry.verb == verb);
    let listed = |verb: Verb, class: &str| {
        html! {
            @if having(verb).next().is_some() { .block {
                h3 { (verb) }
                ul.blocks { @for entry in having(verb) { li class=(class) { (entry.title) " " span.quiet { (entry.detail) } } } }
            } }
        }
    };
    html! {
        .diff {
            (listed(Verb::Removed, "removed"))
            (listed(Verb::Rerouted, "moved"))
            @for ShortEntry { verb, title, fields, .. } in having(Verb::Renamed).chain(having(Verb::Changed)) { .block {
                h3 { span.quiet { (verb) } " " (title) }
                @for each in fields { (field(each)) }
            } }
            (listed(Verb::Added, "added"))
        }
        @if diff.is_cut {
            p.notice.warn { "More differs than a page can hold. " code { "decocast diff" } " shows the rest." }
        }
    }
}

fn field(ShortField { path, movement, sides: [before, after] }: &ShortField) -> Markup {
    let side = |pieces: &[Piece]| {
        html! { @for piece in pieces { @if piece.is_marked { mark { (piece.text) } } @else { (piece.text) } } }
    };
    html! {
        .field {
            code.path { @if path.is_empty() { "the whole block" } @else { (path) } }
            @if let Some(movement) = movement { p.moved { (movement) } }
            @if let Some(before) = before { del.removed { (side(before)) } }
            @if let Some(after) = after { ins.added { (side(after)) } }
        }
    }
}
