//! `decocast status`

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use super::{
    Outcome, Status,
    output::{self, Output},
};
use crate::nats::events::Events;
use crate::nats::results::Results;
use crate::{
    domain::{order::Rank, target::Target, time::Millis},
    nats::{NatsError, connection::Connection, records::Records},
    wire::proto::{self, ResultEvent},
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only this site
    #[arg(value_name = "NS/NAME")]
    target: Option<Target>,
    /// Every publish of the last 7 days, newest first
    #[arg(long, requires = "target")]
    history: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    #[serde(flatten)]
    result: ResultEvent,
    /// The sequence of the newest publish that was delivered there.
    last_delivered: Option<String>,
}

/// Results are stored as they happen, not in the order of their events, so each has to be ranked.
#[derive(Default)]
struct Subject {
    /// The result that speaks for each run: whether it is final, and its sequence.
    runs: BTreeMap<Rank, (bool, u64)>,
    delivered: Option<Rank>,
}

pub async fn run(args: Args, bus: &Connection, out: &Output) -> Outcome {
    let subjects = index(bus, &args).await?;
    let wanted =
        subjects.values().flat_map(|subject| subject.runs.values().map(|(_, sequence)| (*sequence, subject.delivered)));
    let reads: Vec<_> = wanted.map(|(sequence, delivered)| row(bus, sequence, delivered)).collect();
    let rows: Vec<Option<Row>> = stream::iter(reads).buffered(32).try_collect().await?;
    let mut rows: Vec<Row> = rows.into_iter().flatten().collect();
    match args.history {
        true => rows.sort_by_key(|row| (std::cmp::Reverse(row.result.rank()), row.result.cluster.clone())),
        false => rows.sort_by_key(|Row { result, .. }| {
            (result.namespace.clone(), result.decofile.clone(), result.cluster.clone())
        }),
    }
    out.json(&rows);
    print(out, &args, &rows);

    let newest =
        |row: &&Row| !args.history || rows.first().is_some_and(|first| first.result.rank() == row.result.rank());
    let bad = rows
        .iter()
        .filter(newest)
        .any(|row| matches!(row.result.outcome(), proto::Outcome::DeadLettered | proto::Outcome::Retrying));
    let mut status = if bad { Status::BadNews } else { Status::Fine };
    if rows.is_empty() {
        output::note("No results in the last 7 days.");
    }
    if let Some(target) = &args.target {
        let last = Events::new(bus).last_publish(target).await?;
        let published_at = |row: &Row| row.result.published_at.map(Millis::from);
        let unanswered = last.filter(|last| {
            rows.iter().all(|row| row.result.sequence != last.sequence && published_at(row) <= Some(last.time))
        });
        if let Some(last) = &unanswered {
            output::note(&format!(
                "Sequence {} is published and has no result yet. Is a worker running?",
                last.sequence
            ));
        }
        if rows.is_empty() || unanswered.is_some() {
            status = status.max(Status::CannotTell);
        }
    }
    Ok(status)
}

async fn index(bus: &Connection, args: &Args) -> Result<BTreeMap<String, Subject>, NatsError> {
    let mut cursor = Results::new(bus).index(args.target.as_ref()).await?;
    let mut subjects = BTreeMap::<String, Subject>::new();
    while let Some(message) = cursor.next().await? {
        let Some(rank) = message.rank() else {
            unreadable(message.sequence, "no worker wrote it");
            continue;
        };
        let (outcome, subject) = (message.outcome(), subjects.entry(message.subject).or_default());
        let run = subject.runs.entry(rank).or_default();
        *run = (outcome.is_final(), message.sequence).max(*run);
        subject.delivered = subject.delivered.max(Some(rank).filter(|_| outcome == proto::Outcome::Delivered));
        if !args.history && subject.runs.len() > 1 {
            subject.runs.pop_first();
        }
    }
    Ok(subjects)
}

fn unreadable(sequence: u64, cause: &str) {
    output::note(&format!("Result {sequence} cannot be read: {cause}."));
}

async fn row(bus: &Connection, sequence: u64, delivered: Option<Rank>) -> Result<Option<Row>, NatsError> {
    let Some(message) = Results::new(bus).get(sequence).await? else { return Ok(None) };
    let Ok(mut result) = message.result().inspect_err(|error| unreadable(sequence, &error.to_string())) else {
        return Ok(None);
    };
    if !result.is_final() {
        result.next_attempt_at = next_attempt(bus, &result).await.map(Into::into).or(result.next_attempt_at);
    }
    Ok(Some(Row { result, last_delivered: delivered.map(|rank| rank.order.sequence.to_string()) }))
}

/// Progress is published only when something changes, so its time may be long past. The workers' state is current.
async fn next_attempt(bus: &Connection, result: &ResultEvent) -> Option<Millis> {
    let cluster = crate::wire::names::token(&result.cluster).ok()?;
    if let Some(note) = Records::new(bus, &cluster).read_pending(result.rank()).await.ok()?.0 {
        return note.report?.next_attempt_at;
    }
    let target = Target::new(&result.namespace, &result.decofile).ok()?;
    let record = Records::new(bus, &cluster).read(&target).await.ok()?.0?;
    record.due_at.filter(|_| record.rank() == Some(result.rank()))
}

fn print(out: &Output, args: &Args, rows: &[Row]) {
    let now = output::now();
    let cells = |Row { result, last_delivered }: &Row| {
        let next = result.next_attempt_at.map(|at| match Millis::from(at).since(now) {
            wait if wait.as_secs() == 0 => "now".into(),
            wait => format!("in {}", output::rough(wait)),
        });
        [
            format!("{}/{}", result.namespace, result.decofile),
            result.cluster.clone(),
            if result.replay == 0 {
                result.sequence.to_string()
            } else {
                format!("{} replay {}", result.sequence, result.replay)
            },
            result.published_at.map(|at| output::rough(now.since(at.into()))).unwrap_or_default(),
            output::outcome(result.outcome()).into(),
            if result.outcome() == proto::Outcome::Delivered { String::new() } else { result.reason.clone() },
            next.unwrap_or_default(),
            last_delivered.clone().unwrap_or_default(),
        ]
    };
    if args.history {
        let past = |row: &Row| {
            let [_, cluster, sequence, age, outcome, reason, ..] = cells(row);
            let short = |text: &str| text.chars().take(12).collect();
            [
                sequence,
                cluster,
                age,
                outcome,
                reason,
                short(&row.result.commit),
                short(&row.result.revision),
                row.result.id.clone(),
            ]
        };
        return out.table(
            ["SEQUENCE", "CLUSTER", "AGE", "OUTCOME", "REASON", "COMMIT", "REVISION", "ID"],
            rows.iter().map(past),
        );
    }
    out.table(
        ["TARGET", "CLUSTER", "SEQUENCE", "AGE", "OUTCOME", "REASON", "NEXT TRY", "DELIVERED"],
        rows.iter().map(cells),
    );
    for Row { result, .. } in
        rows.iter().filter(|row| args.target.is_some() && row.result.outcome() != proto::Outcome::Delivered)
    {
        out.line("");
        super::follow::show(out, &result.cluster, result);
    }
}
