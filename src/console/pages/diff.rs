//! A diff, down to the field.

use maud::{Markup, html};

use super::parts::{publish_link, shown};
use crate::{
    console::reads::{ShortDiff, ShortField},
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

pub fn render(diff: &ShortDiff) -> Markup {
    let blocks = |class: &str, title: &str, ids: &[String]| {
        html! {
            @if !ids.is_empty() {
                .block { h3 { (title) } ul.blocks { @for id in ids { li class=(class) { (shown(id)) } } } }
            }
        }
    };
    html! {
        .diff {
            (blocks("removed", "Removed", &diff.removed))
            @for (id, fields) in &diff.changed { .block {
                h3 { "Changed " code { (shown(id)) } }
                @for ShortField { path, sides: [before, after] } in fields { .field {
                    code.path { @if path.is_empty() { "the whole block" } @else { (shown(path)) } }
                    @if let Some(before) = before { del.removed { (shown(before)) } }
                    @if let Some(after) = after { ins.added { (shown(after)) } }
                } }
            } }
            (blocks("added", "Added", &diff.added))
        }
        @if diff.is_cut {
            p.quiet { "More differs than a page can hold. " code { "decocast diff" } " shows the rest." }
        }
    }
}
