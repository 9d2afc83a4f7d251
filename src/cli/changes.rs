//! Printing diffs and findings.

use std::io::{self, Write};

use super::output::Output;
use crate::{
    content::diff::{
        Diff, Field,
        wording::{Entry, Verb},
        words::{Marker, Piece, Visible},
    },
    wire::proto::Finding,
};

pub fn finding(finding: &Finding) -> String {
    format!("finding: {}: {}", finding.kind, finding.message)
}

pub fn diff(out: &Output, diff: &Diff) {
    if !out.is_json() {
        let mut marker = Marker::default();
        out.stream(|to| diff.entries().iter().try_for_each(|entry| write_entry(to, entry, &mut marker)));
        out.line(&diff.summary());
    }
}

fn write_entry(
    to: &mut dyn Write,
    Entry { verb, title, detail, edits }: &Entry<'_>,
    marker: &mut Marker,
) -> io::Result<()> {
    let symbol = match verb {
        Verb::Added => '+',
        Verb::Removed => '-',
        Verb::Renamed => '>',
        Verb::Rerouted => '!',
        Verb::Changed => '~',
    };
    writeln!(to, "{symbol} {title}{}{detail}", if detail.is_empty() { "" } else { ": " })?;
    edits.fields.iter().try_for_each(|field| write_field(to, field, marker))?;
    if edits.has_more { writeln!(to, "    and more fields") } else { Ok(()) }
}

fn write_field(to: &mut dyn Write, field: &Field, marker: &mut Marker) -> io::Result<()> {
    let path = Visible(if field.path.is_empty() { "the block" } else { &field.path });
    if let Some(movement) = field.movement() {
        return writeln!(to, "    > {path}: {movement}");
    }
    let (symbol, between) = match (&field.before, &field.after) {
        (Some(_), Some(_)) => ('~', " → "),
        (Some(_), None) => ('-', ""),
        (None, _) => ('+', ""),
    };
    let [before, after] = marker.sides(field).map(Option::unwrap_or_default);
    write!(to, "    {symbol} {path}: ")?;
    write_side(to, &before, ["[-", "-]"])?;
    write!(to, "{between}")?;
    write_side(to, &after, ["{+", "+}"])?;
    writeln!(to)
}

fn write_side(to: &mut dyn Write, pieces: &[Piece], [open, close]: [&str; 2]) -> io::Result<()> {
    pieces.iter().try_for_each(|Piece { text, is_marked }| match is_marked {
        true => write!(to, "{open}{}{close}", Visible(text)),
        false => write!(to, "{}", Visible(text)),
    })
}
