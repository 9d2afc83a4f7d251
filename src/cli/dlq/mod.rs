//! `decocast dlq`

mod filter;
mod replay;
mod show;

use serde_json::json;

use self::filter::Filter;
use super::{
    CommandError, CommandResult, Exit,
    activity::warn_if_unrecorded,
    arguments::Byline,
    output::{self, Output},
};
use crate::{
    domain::{text::count, time::rough},
    nats::Connection,
    ops,
    ops::{
        activity::Outcome,
        letters::{self, Detail, Letter, Selection},
    },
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
    #[command(flatten)]
    byline: Byline,
}

pub async fn run(command: Command, connection: &Connection, out: &Output) -> CommandResult {
    match command {
        Command::List(filter) => {
            let (chosen, exit) = filter.select(connection, Detail::Brief).await?;
            list(out, &chosen.letters);
            Ok(exit)
        }
        Command::Show(filter) => show::run(filter.explicit()?, connection, out).await,
        Command::Replay(args) => replay::run(args, connection, out).await,
        Command::Discard(bulk) => discard(bulk, connection, out).await,
    }
}

fn list(out: &Output, letters: &[Letter]) {
    out.json(&letters);
    let now = ops::now();
    let row = |it: &Letter| {
        [
            it.number.to_string(),
            rough(now.since(it.stored_at.into())),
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
    /// Gives the letters to `verb`, once the user has agreed. After a dry run, or with none to act on, it gives `None`.
    async fn confirmed_letters(
        &self,
        verb: &str,
        connection: &Connection,
        out: &Output,
    ) -> Result<(Option<Selection>, Exit), CommandError> {
        let (chosen, exit) = self.filter.explicit()?.select(connection, Detail::Brief).await?;
        let letters = &chosen.letters;
        let how_many = count(letters.len(), "dead letter");
        if self.dry_run || letters.is_empty() {
            list(out, letters);
            if self.dry_run {
                output::note(&format!("Dry run: this would {} {how_many}.", verb.to_lowercase()));
            }
            return Ok((None, exit));
        }
        output::confirm(&format!("{verb} {how_many}?"), self.yes || self.filter.is_one_number())?;
        Ok((Some(chosen), exit))
    }
}

async fn discard(bulk: Bulk, connection: &Connection, out: &Output) -> CommandResult {
    let (chosen, mut exit) = bulk.confirmed_letters("Discard", connection, out).await?;
    let (Some(chosen), actor) = (chosen, bulk.byline.into()) else { return Ok(exit) };
    let total = chosen.letters.len() + chosen.not_open.len();
    let bar = output::progress(total as u64, "discarding [{bar:30}] {pos} of {len}");
    let items = letters::discard(connection, &chosen, &actor, |_| bar.inc(1)).await?;
    bar.finish_and_clear();
    warn_if_unrecorded(&actor);
    let discarded: Vec<u64> = items.iter().filter(|it| it.outcome() == Outcome::Done).map(|it| it.letter()).collect();
    for item in items.iter().filter(|it| it.outcome() != Outcome::Done && !chosen.not_open.contains(&it.letter())) {
        output::note(&format!("Letter {}: {}.", item.letter(), item.message));
        exit = Exit::BadNews;
    }
    out.line(&format!("discarded {}", count(discarded.len(), "dead letter")));
    out.json(&json!({ "discarded": discarded }));
    Ok(exit)
}
