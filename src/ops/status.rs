//! What became of each target's publishes, from the result stream.

use std::{cmp::Reverse, collections::BTreeMap};

use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use super::OpsError;
use crate::{
    domain::{order::Rank, target::Target, time::Millis},
    nats::{Connection, NatsError, events::Events, records::Records, results::Results},
    wire::{
        Undecodable,
        names::token,
        proto::{Outcome, ResultEvent},
    },
};

const READS_AT_ONCE: usize = 32;

pub struct Status {
    /// By target and cluster; in a history, the newest first.
    pub rows: Vec<Row>,
    /// The results that were left out, by their sequence in the result stream.
    pub unreadable: Vec<(u64, UnreadableResult)>,
    /// The sequence of the target's newest publish, if no cluster has answered it.
    pub unanswered: Option<u64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    #[serde(flatten)]
    pub result: ResultEvent,
    /// The sequence of the newest publish that was delivered there.
    pub last_delivered: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum UnreadableResult {
    #[error("no worker wrote it")]
    Foreign,
    #[error(transparent)]
    Undecodable(Undecodable),
}

/// The results of one target in one cluster. They are stored as they happen, not in the order of their events.
#[derive(Default)]
struct Index {
    /// The result that speaks for each run: a final one if there is any, and else the latest.
    runs: BTreeMap<Rank, Entry>,
    last_delivered: Option<Rank>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    is_final: bool,
    sequence: u64,
}

/// The newest publish of one target or of all, in each cluster. With `history`, every publish.
pub async fn status(connection: &Connection, target: Option<&Target>, history: bool) -> Result<Status, OpsError> {
    let results = Results::new(connection);
    let mut status = Status { rows: Vec::new(), unreadable: Vec::new(), unanswered: None };
    let indexes = index(&results, target, history, &mut status.unreadable).await?;
    let entries =
        indexes.values().flat_map(|index| index.runs.values().map(|entry| (entry.sequence, index.last_delivered)));
    let reads: Vec<_> =
        entries.map(|(sequence, delivered)| read_row(connection, &results, sequence, delivered)).collect();
    let read: Vec<_> = stream::iter(reads).buffered(READS_AT_ONCE).try_collect().await?;
    for row in read.into_iter().flatten() {
        match row {
            Ok(row) => status.rows.push(row),
            Err(unreadable) => status.unreadable.push(unreadable),
        }
    }
    if history {
        status.rows.sort_by_key(|row| (Reverse(row.result.rank()), row.result.cluster.clone()));
    } else {
        status.rows.sort_by_key(|Row { result, .. }| {
            (result.namespace.clone(), result.decofile.clone(), result.cluster.clone())
        });
    }
    if let Some(target) = target
        && let Some(last) = Events::new(connection).last_publish(target).await?
    {
        let answers = |Row { result, .. }: &Row| {
            result.sequence == last.sequence || result.published_at.map(Millis::from) > Some(last.time)
        };
        status.unanswered = (!status.rows.iter().any(answers)).then_some(last.sequence);
    }
    Ok(status)
}

/// Sorts the results out by their headers, and gives an index for each subject.
async fn index(
    results: &Results,
    target: Option<&Target>,
    history: bool,
    unreadable: &mut Vec<(u64, UnreadableResult)>,
) -> Result<BTreeMap<String, Index>, NatsError> {
    let (mut cursor, mut indexes) = (results.index(target).await?, BTreeMap::<String, Index>::new());
    while let Some(message) = cursor.next().await? {
        let Some(rank) = message.rank() else {
            unreadable.push((message.sequence, UnreadableResult::Foreign));
            continue;
        };
        let (outcome, index) = (message.outcome(), indexes.entry(message.subject).or_default());
        let entry = index.runs.entry(rank).or_default();
        *entry = Entry { is_final: outcome.is_final(), sequence: message.sequence }.max(*entry);
        if outcome == Outcome::Delivered {
            index.last_delivered = index.last_delivered.max(Some(rank));
        }
        if !history && index.runs.len() > 1 {
            index.runs.pop_first();
        }
    }
    Ok(indexes)
}

/// `None` if the result has expired since it was indexed.
async fn read_row(
    connection: &Connection,
    results: &Results,
    sequence: u64,
    last_delivered: Option<Rank>,
) -> Result<Option<Result<Row, (u64, UnreadableResult)>>, NatsError> {
    let Some(message) = results.get(sequence).await? else { return Ok(None) };
    let mut result = match message.result() {
        Ok(result) => result,
        Err(error) => return Ok(Some(Err((sequence, UnreadableResult::Undecodable(error))))),
    };
    if !result.is_final() {
        result.next_attempt_at = next_attempt(connection, &result).await.map(Into::into).or(result.next_attempt_at);
    }
    Ok(Some(Ok(Row { result, last_delivered: last_delivered.map(|rank| rank.order.sequence.to_string()) })))
}

/// Progress is published only when something changes, so its time may be long past. The workers' records are current.
async fn next_attempt(connection: &Connection, result: &ResultEvent) -> Option<Millis> {
    let records = Records::new(connection, &token(&result.cluster).ok()?);
    if let Some(pending) = records.read_pending(result.rank()).await.ok()?.0 {
        return pending.report?.next_attempt_at;
    }
    let record = records.read(&Target::new(&result.namespace, &result.decofile).ok()?).await.ok()?.0?;
    if record.rank() == Some(result.rank()) { record.due_at } else { None }
}
