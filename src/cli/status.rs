//! `decocast status`

use std::time::Duration;

use super::{
    CommandResult, Exit,
    output::{self, Output},
    results,
};
use crate::{
    domain::{
        target::{Target, namespace},
        text::count,
        time::{Millis, rough},
    },
    nats::Connection,
    ops,
    ops::{
        clusters,
        doctor::{Check, obstacles},
        status::{Row, Scope, Status, Tracker, present::State},
    },
    wire::{
        names::token,
        proto::{Outcome, ResultEvent},
    },
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only this site
    #[arg(value_name = "NS/NAME")]
    target: Option<Target>,
    /// Every publish of the last 7 days, newest first
    #[arg(long)]
    history: bool,
    /// Only what is failing or stale; with --history, also each dead-lettered publish
    #[arg(long)]
    failing: bool,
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
    let mut tracker = Tracker::new(connection, Scope { target, namespace, cluster, history: args.history });
    let (updated, obstacles) = tokio::join!(tracker.update(), obstacles(connection));
    let mut status = tracker.status();
    // A cluster that was retired still has its results.
    if updated.is_ok() && status.rows.is_empty() && args.cluster.is_some() {
        clusters::choose(connection, args.cluster.as_slice()).await?;
    }
    args.narrow(&mut status);
    let exit = updated.map(|_| print(&args, &status, out));
    // They come last, where the eye falls, and may explain an error too.
    for Check { message, fix, .. } in obstacles {
        output::note(&format!("warning: {message}. {}.", fix.unwrap_or_default()));
    }
    let exit = exit?;
    Ok(if args.watch { watch(&args, tracker, status, out).await } else { exit })
}

/// Ends only when its output is closed.
async fn watch(args: &Args, mut tracker: Tracker, first: Status, out: &Output) -> Exit {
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
                    out.next_frame();
                    print(args, &status, out);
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
        status.rows.retain(|row| !self.failing || row.is_failing());
    }
}

fn print(args: &Args, Status { rows, unreadable }: &Status, out: &Output) -> Exit {
    for (sequence, cause) in unreadable {
        output::note(&format!("Result {sequence} cannot be read: {cause}."));
    }
    if args.watch {
        out.json_line(rows)
    } else {
        out.json(rows)
    }
    if args.history {
        print_history(out, rows, args.target.is_none())
    } else {
        print_newest(out, rows)
    }
    if args.target.is_some() {
        rows.iter().for_each(|row| explain(out, row, args.history));
    }
    for row in rows {
        if let Some(hold) = &row.hold {
            let since = hold.since.map(age).unwrap_or_default();
            out.line(&format!("{} in {}, for {since}: {}", row.target(), row.result.cluster, hold.message()));
        }
    }
    if rows.is_empty() {
        output::note(if args.failing { "Nothing is failing or stale." } else { "No results in the last 7 days." });
    }
    let is_open_question = |row: &Row| match args.target {
        Some(_) => row.pending_since.is_some(),
        None => row.pending_since.is_some_and(|since| ops::now().since(since.into()) > LONG_PENDING),
    };
    if rows.iter().any(|row| matches!(row.state, Some(State::Failing | State::Stale))) {
        Exit::BadNews
    } else if rows.iter().any(is_open_question) || args.target.is_some() && rows.is_empty() && !args.failing {
        Exit::CannotTell
    } else {
        Exit::Fine
    }
}

fn age(time: impl Into<Millis>) -> String {
    rough(ops::now().since(time.into()))
}

/// The sequence, age, outcome and reason.
fn cells(Row { result, state, letter, .. }: &Row) -> [String; 4] {
    let outcome = match (result.outcome(), state) {
        (_, Some(State::Held)) => return [String::new(), String::new(), "held".into(), String::new()],
        (Outcome::Unspecified, _) if result.sequence == 0 => return Default::default(),
        (Outcome::Delivered, Some(State::Stale)) => "stale",
        (Outcome::DeadLettered, Some(State::Stale | State::Discarded)) if letter.is_none() => "discarded",
        (outcome, _) => outcome.words(),
    };
    [
        if result.replay == 0 {
            result.sequence.to_string()
        } else {
            format!("{} replay {}", result.sequence, result.replay)
        },
        result.published_at.map(age).unwrap_or_default(),
        outcome.into(),
        if result.outcome() == Outcome::Delivered { String::new() } else { result.reason.clone() },
    ]
}

fn print_history(out: &Output, rows: &[Row], with_targets: bool) {
    let row = |row: &Row| {
        let ([sequence, age, outcome, reason], result) = (cells(row), &row.result);
        let short = |text: &str| text.chars().take(12).collect();
        [
            sequence,
            result.cluster.clone(),
            age,
            outcome,
            reason,
            short(&result.commit),
            short(&result.revision),
            result.id.clone(),
            if row.live { "live".into() } else { String::new() },
            result.changed_blocks.map(|blocks| blocks.to_string()).unwrap_or_default(),
            result.author.clone(),
            result.note.clone(),
        ]
    };
    let header = [
        "SEQUENCE", "CLUSTER", "AGE", "OUTCOME", "REASON", "COMMIT", "REVISION", "ID", "LIVE", "BLOCKS", "AUTHOR",
        "NOTE",
    ];
    let with_target = |it: &Row| with_targets.then(|| it.target().to_string()).into_iter().chain(row(it)).collect();
    let header: Vec<&str> = with_targets.then_some("TARGET").into_iter().chain(header).collect();
    out.table_of(&header, rows.iter().filter(|row| row.result.sequence != 0).map(with_target));
}

fn print_newest(out: &Output, rows: &[Row]) {
    let row = |row: &Row| {
        let ([sequence, published, outcome, reason], result) = (cells(row), &row.result);
        let next = result.next_attempt_at.map(|at| match Millis::from(at).since(ops::now()) {
            wait if wait.as_secs() == 0 => "now".into(),
            wait => format!("in {}", rough(wait)),
        });
        let pending = row
            .pending_sequence
            .as_ref()
            .zip(row.pending_since)
            .map(|(sequence, since)| format!("{sequence} for {}", age(since)));
        let repaired = row.repaired_at.map(|at| format!("{}, {} ago", count(row.repairs as usize, "repair"), age(at)));
        let pods = match row.stale_pods {
            0 if row.state == Some(State::Stale) => Some("not live".into()),
            0 => repaired,
            stale => Some(format!("{stale} stale")),
        };
        let [next, delivered, pending, pods] =
            [next, row.last_delivered.clone(), pending, pods].map(Option::unwrap_or_default);
        [
            format!("{}/{}", result.namespace, result.decofile),
            result.cluster.clone(),
            sequence,
            published,
            outcome,
            reason,
            next,
            delivered,
            pending,
            pods,
        ]
    };
    let header =
        ["TARGET", "CLUSTER", "SEQUENCE", "AGE", "OUTCOME", "REASON", "NEXT TRY", "DELIVERED", "PENDING", "PODS"];
    out.table(header, rows.iter().map(row));
}

/// For one site, what the table has no room for.
fn explain(out: &Output, row: &Row, history: bool) {
    let cluster = &row.result.cluster;
    match (row.state, &row.trouble) {
        (Some(State::Stale), Some(trouble)) => {
            out.line("");
            out.line(&format!("{cluster}: not live: {trouble}"));
        }
        (Some(State::Failing | State::Waiting | State::Superseded), _) if !history && row.result.sequence != 0 => {
            out.line("");
            // The letter that the result names may have closed since.
            results::show(out, cluster, &ResultEvent { dead_letter: row.letter, ..row.result.clone() });
        }
        _ => {}
    }
    if let Some(sequence) = &row.pending_sequence {
        output::note(&format!(
            "Sequence {sequence} is published and has no result yet in {cluster}. If that lasts, check its workers."
        ));
    }
}
