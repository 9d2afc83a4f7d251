//! `decocast dlq`

mod replay;
mod select;
mod show;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use self::select::{Filter, Letter, Selection};
use super::{
    Outcome,
    output::{self, Output},
};
use crate::nats::letters::Letters;
use crate::{
    domain::text::count,
    nats::{NatsError, connection::Connection},
};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// List the open dead letters
    #[command(after_help = "Example:\n  decocast dlq list --reason MissingReloadToken --since 2h")]
    List(Filter),
    /// Show a letter's evidence, and what to do next
    #[command(after_help = "Example:\n  decocast dlq show 12")]
    Show(Filter),
    /// Try events again, in their original place in the order
    #[command(
        after_help = "Examples:\n  decocast dlq replay 12 --wait\n  decocast dlq replay --cluster eks --since 1h --dry-run"
    )]
    Replay(replay::Args),
    /// Close letters without delivering them
    #[command(after_help = "Example:\n  decocast dlq discard --reason InvalidEvent --yes")]
    Discard(Bulk),
}

#[derive(Debug, clap::Args)]
pub struct Bulk {
    #[command(flatten)]
    filter: Filter,
    /// List what would be affected, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
}

pub async fn run(command: Command, bus: &Connection, out: &Output) -> Outcome {
    match command {
        Command::List(filter) => {
            let selection = filter.select(bus, false).await?;
            list(out, &selection.letters);
            Ok(selection.status)
        }
        Command::Show(filter) => show::run(filter.deliberate()?, bus, out).await,
        Command::Replay(args) => replay::run(args, bus, out).await,
        Command::Discard(bulk) => discard(bulk, bus, out).await,
    }
}

fn list(out: &Output, letters: &[Letter]) {
    out.json(&letters);
    let now = output::now();
    let row = |it: &Letter| {
        [
            it.number.to_string(),
            output::rough(now.since(it.stored_at.into())),
            it.cluster.clone(),
            it.target.to_string(),
            it.reason.clone(),
        ]
    };
    out.table(["NUMBER", "AGE", "CLUSTER", "TARGET", "REASON"], letters.iter().map(row));
    if letters.is_empty() {
        output::note("No open dead letter matches.");
    }
}

impl Bulk {
    /// The letters, and whether to go on and `verb` them.
    async fn agree(&self, verb: &str, bus: &Connection, out: &Output) -> Result<(Selection, bool), super::Failure> {
        let selection = self.filter.deliberate()?.select(bus, false).await?;
        let letters = count(selection.letters.len(), "dead letter");
        if self.dry_run || selection.letters.is_empty() {
            list(out, &selection.letters);
            if self.dry_run {
                output::note(&format!("Dry run: this would {} {letters}.", verb.to_lowercase()));
            }
            return Ok((selection, false));
        }
        output::confirm(&format!("{verb} {letters}?"), self.yes || self.filter.is_one_number())?;
        Ok((selection, true))
    }
}

async fn discard(bulk: Bulk, bus: &Connection, out: &Output) -> Outcome {
    let (Selection { letters, status }, agreed) = bulk.agree("Discard", bus, out).await?;
    if !agreed {
        return Ok(status);
    }
    let bar = output::progress(letters.len() as u64, "discarding [{bar:30}] {pos} of {len}");
    let close = async |number: u64| -> Result<(), NatsError> {
        if let Some(message) = Letters::new(bus).get(number).await? {
            Letters::new(bus).close(&message).await?;
        }
        bar.inc(1);
        Ok(())
    };
    stream::iter(&letters).map(|letter| close(letter.number)).buffer_unordered(16).try_collect::<()>().await?;
    bar.finish_and_clear();
    out.line(&format!("discarded {}", count(letters.len(), "dead letter")));
    out.json(&json!({ "discarded": letters.iter().map(|letter| letter.number).collect::<Vec<_>>() }));
    Ok(status)
}
