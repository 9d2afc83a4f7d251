//! `decocast status`

mod namer;
mod tables;

use std::{collections::BTreeMap, time::Duration};

use self::{namer::Namer, tables::age};
use super::{
    CommandResult, Exit,
    output::{self, Output},
    results,
};
use crate::{
    domain::{
        gate::hold::Breadth,
        target::{Target, namespace},
        time::Millis,
    },
    nats::Connection,
    ops,
    ops::{
        changed_blocks::Headlines,
        clusters,
        doctor::{Check, obstacles},
        letters,
        status::{HistoryFilter, Row, Scope, State, Status, Tracker},
    },
    wire::{
        names::token,
        proto::{Hold, ResultEvent},
    },
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only this site
    #[arg(value_name = "NS/NAME")]
    target: Option<Target>,
    /// Every version, and the last 7 days' publishes that made none, newest first
    #[arg(long)]
    history: bool,
    /// With --history, only since this time, or this long ago
    #[arg(long, value_name = "WHEN", value_parser = letters::since, requires = "history")]
    since: Option<Millis>,
    /// With --history, only this author's
    #[arg(long, value_name = "NAME", requires = "history")]
    author: Option<String>,
    /// Only what is failing or stale; with --history, also each dead-lettered publish
    #[arg(long)]
    failing: bool,
    /// Only the sites that are held
    #[arg(long, conflicts_with = "history")]
    held: bool,
    /// Only this cluster
    #[arg(long, value_name = "NAME", value_parser = token)]
    cluster: Option<String>,
    /// Only this namespace
    #[arg(short, long, value_name = "NS", value_parser = namespace, conflicts_with = "target")]
    namespace: Option<String>,
    /// Show it again whenever it changes, until Ctrl-C; JSON comes as one line each time
    #[arg(short, long)]
    watch: bool,
}

/// Some site of a busy fleet always has a publish on its way, so only one that is this old is worth an exit status.
const LONG_PENDING: Duration = Duration::from_secs(60);

const BETWEEN_UPDATES: Duration = Duration::from_millis(500);

pub async fn run(args: Args, connection: &Connection, out: &Output) -> CommandResult {
    let (target, namespace, cluster) = (args.target.clone(), args.namespace.clone(), args.cluster.clone());
    let history = args.history.then(|| HistoryFilter { since: args.since, author: args.author.clone() });
    let mut tracker = Tracker::new(connection, Scope { target, namespace, cluster, history });
    let (updated, obstacles) = tokio::join!(tracker.update(), obstacles(connection));
    let mut status = tracker.status();
    // A cluster that was retired still has its results, which a history shows.
    if updated.is_ok() && status.rows.is_empty() && args.cluster.is_some() {
        clusters::choose(connection, args.cluster.as_slice()).await?;
    }
    args.narrow(&mut status);
    let namer = Namer::new(connection, &args, out);
    let headlines = namer.read(&status.rows).await;
    let exit = updated.map(|_| print(&args, &status, &headlines, out));
    // The warnings are printed last, where the user looks first, and also after an error, which they may explain.
    for Check { message, fix, .. } in obstacles {
        output::note(&format!("warning: {message}. {}.", fix.unwrap_or_default()));
    }
    let exit = exit?;
    Ok(if args.watch { watch(&args, tracker, status, &namer, out).await } else { exit })
}

/// Prints the status again whenever it changes. The loop ends only when the output is closed.
async fn watch(args: &Args, mut tracker: Tracker, first: Status, namer: &Namer<'_>, out: &Output) -> Exit {
    let (mut shown, mut is_away) = (first.rows, false);
    while !out.has_failed() {
        tokio::time::sleep(BETWEEN_UPDATES).await;
        match tracker.update().await {
            Err(error) if !std::mem::replace(&mut is_away, true) => {
                output::note(&format!("warning: what is shown may be out of date, because {error}. Trying again."));
            }
            Ok(changed) if is_away || !changed.is_empty() => {
                let mut status = tracker.status();
                args.narrow(&mut status);
                if std::mem::take(&mut is_away) || status.rows != shown {
                    let headlines = namer.read(&status.rows).await;
                    out.next_frame();
                    print(args, &status, &headlines, out);
                    shown = status.rows;
                }
            }
            Ok(_) | Err(_) => {}
        }
    }
    Exit::Fine
}

impl Args {
    fn narrow(&self, status: &mut Status) {
        status.rows.retain(|row| (!self.failing || row.is_failing()) && (!self.held || row.now.hold.is_some()));
    }

    fn may_hide_rows(&self) -> bool {
        self.failing || self.held || self.since.is_some() || self.author.is_some()
    }

    fn why_no_rows(&self) -> String {
        match &self.target {
            _ if self.failing => "Nothing is failing or stale.".into(),
            _ if self.held => "No site is held.".into(),
            _ if self.may_hide_rows() => "No version or publish matches.".into(),
            _ if self.history => "There is no version, and no publish in the last 7 days.".into(),
            Some(target) => {
                format!("There is no Decofile {target}. With --history, a deleted one's versions are shown.")
            }
            None => "There is no Decofile.".into(),
        }
    }
}

fn print(
    args: &Args,
    Status { rows, unreadable, unlisted, wide_holds }: &Status,
    headlines: &Headlines,
    out: &Output,
) -> Exit {
    for (sequence, cause) in unreadable {
        output::note(&format!("Result {sequence} cannot be read: {cause}."));
    }
    if args.watch {
        out.json_line(rows)
    } else {
        out.json(rows)
    }
    if args.history {
        tables::history(out, rows, headlines, args.target.is_none())
    } else {
        tables::present(out, rows)
    }
    if args.target.is_some() {
        rows.iter().for_each(|row| explain(out, row, args.history));
    }
    wide_holds.iter().for_each(|hold| out.line(&about_hold(hold.scope_name(), hold)));
    let rollouts: BTreeMap<_, _> =
        rows.iter().filter_map(|row| Some((row.target(), row.now.rollout.as_ref()?))).collect();
    rollouts.iter().for_each(|(target, rollout)| out.line(&format!("{target}: {}", rollout.words(ops::now()))));
    rows.iter().for_each(|row| remark(out, row, args.target.is_some()));
    if rows.is_empty() && (unlisted.is_empty() || args.history || args.failing) {
        output::note(&args.why_no_rows());
    }
    if !unlisted.is_empty() && !args.history {
        let clusters = unlisted.join(", ");
        output::note(&format!(
            "No worker of {clusters} has listed its Decofiles, so only the sites that NATS has a record of are shown."
        ));
    }
    exit(args, rows)
}

fn exit(args: &Args, rows: &[Row]) -> Exit {
    let is_open_question = |row: &Row| match args.target {
        Some(_) => row.now.pending_since.is_some(),
        None => row.now.pending_since.is_some_and(|since| ops::now().since(since.into()) > LONG_PENDING),
    };
    if rows.iter().any(|row| row.now.state.is_some_and(State::is_trouble)) {
        Exit::BadNews
    } else if rows.iter().any(is_open_question) || args.target.is_some() && rows.is_empty() && !args.may_hide_rows() {
        Exit::CannotTell
    } else {
        Exit::Fine
    }
}

fn about_hold(what: &str, hold: &Hold) -> String {
    format!("{what}, for {}: {}", hold.since.map(age).unwrap_or_default(), hold.message())
}

/// Prints the remarks that the table has no room for, and that a reader of the whole fleet must see too.
fn remark(out: &Output, row: &Row, is_explained: bool) {
    let place = || format!("{} in {}", row.target(), row.result.cluster);
    if let Some(hold) = row.now.hold.as_ref().filter(|hold| hold.breadth() == Breadth::Site) {
        out.line(&about_hold(&place(), hold));
    }
    if let Some(trouble) = row
        .now
        .trouble
        .as_ref()
        .filter(|_| !is_explained && (row.now.stopped_deploy.is_some() || row.follows_withdrawal()))
    {
        out.line(&format!("{}: {trouble}", place()));
    }
    if let Some(warning) = row.unsaved_warning() {
        out.line(&format!("{}: {warning}", place()));
    }
}

/// Prints the further details that the table has no room for. They are shown only when one site was asked for.
fn explain(out: &Output, row: &Row, history: bool) {
    let (cluster, now) = (&row.result.cluster, &row.now);
    if let Some(trouble) = &now.trouble {
        out.line("");
        out.line(&format!(
            "{cluster}: {}: {trouble}",
            if now.state == Some(State::Stale) { "not live" } else { "failing" }
        ));
    }
    if row.is_unsettled() && !history {
        out.line("");
        // The letter that the result names may have closed since.
        let dead_letter = now.letter.filter(|_| row.result.is_final());
        results::show(out, cluster, &ResultEvent { dead_letter, ..row.result.clone() });
    }
    if let Some(warning) = row.stored_copy_warning() {
        out.line(&format!("{cluster}: {warning}"));
    }
    if let Some(sequence) = &now.pending_sequence {
        output::note(&format!(
            "Sequence {sequence} is published and has no result yet in {cluster}. If that lasts, check its workers."
        ));
    }
}
