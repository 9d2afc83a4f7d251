//! `decocast activity`

use super::{
    CommandResult, Exit,
    output::{self, Output},
};
use crate::{
    domain::time::Millis,
    nats::Connection,
    ops::{
        activity::{self, Actor, Entry, Filter, Scope},
        letters::since,
    },
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only what touched this site (NS/NAME) or namespace (NS)
    #[arg(value_name = "SCOPE")]
    scope: Option<Scope>,
    /// Only since this long ago (2h) or this time (2026-03-01T12:00:00Z)
    #[arg(long, value_name = "WHEN", value_parser = since)]
    since: Option<Millis>,
    /// Only this author's
    #[arg(long, value_name = "NAME")]
    author: Option<String>,
}

pub async fn run(Args { scope, since, author }: Args, connection: &Connection, out: &Output) -> CommandResult {
    let (entries, is_cut) = activity::read(connection, &Filter { scope, since, author }).await?;
    out.json(&entries);
    let row = |entry: &Entry| {
        let outcome = match entry.explanation() {
            why if why.is_empty() => entry.outcome.words().into(),
            why => format!("{}: {why}", entry.outcome.words()),
        };
        [
            format!("{:.0}", entry.time),
            entry.author.clone(),
            format!("{} {}", entry.source, entry.cluster).trim_end().into(),
            entry.action.clone(),
            entry.scopes_in_words(),
            entry.what(),
            outcome,
            entry.note.clone(),
        ]
    };
    out.table(["TIME", "AUTHOR", "FROM", "ACTION", "SCOPE", "WHAT", "OUTCOME", "NOTE"], entries.iter().map(row));
    if is_cut {
        output::note("There is too much activity to read at once, so the oldest is left out.");
    } else if entries.is_empty() {
        output::note("No activity matches.");
    }
    Ok(Exit::Fine)
}

/// Tells the user if the activity lacks what `actor` has just done.
pub fn warn_if_unrecorded(actor: &Actor) {
    if let Some(error) = actor.unrecorded() {
        output::note(&format!("warning: this is not in the activity: {error}. `decocast doctor` says more"));
    }
}
