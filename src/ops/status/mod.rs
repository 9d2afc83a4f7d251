//! What became of each target's publishes, and how it stands now.

mod holds;
mod index;
mod pending;
pub mod present;

use std::{cmp::Reverse, collections::BTreeMap};

use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use self::{
    index::{Index, index},
    pending::{Unfinished, unfinished},
    present::{Present, State},
};
use super::OpsError;
use crate::{
    domain::{
        hold::Holding,
        order::{Order, Rank},
        reason::Reason,
        record::Record,
        target::Target,
        time::Millis,
    },
    nats::{
        Connection, NatsError,
        letters::{LetterFilter, Letters},
        records::Records,
        results::Results,
    },
    wire::{
        Undecodable,
        names::token,
        proto::{Hold, Outcome, ResultEvent},
    },
};

const READS_AT_ONCE: usize = 32;

pub struct Status {
    /// By target and cluster; in a history, the newest first.
    pub rows: Vec<Row>,
    /// The results that were left out, by their sequence in the result stream.
    pub unreadable: Vec<(u64, UnreadableResult)>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    /// For a site that has only a pending event, this names the site and has no outcome.
    #[serde(flatten)]
    pub result: ResultEvent,
    /// The sequence of the newest publish that was delivered there.
    pub last_delivered: Option<String>,
    /// Only the newest row of each target and cluster has this, and what follows.
    pub state: Option<State>,
    /// The order of the publish that the pods are kept on, for the newest row.
    #[serde(skip)]
    pub wanted: Option<Order>,
    /// What the record says about holds, for the newest row.
    #[serde(skip)]
    holding: Holding,
    /// Why the state is stale.
    pub trouble: Option<String>,
    /// The number of the publish's dead letter, while that is open.
    pub letter: Option<u64>,
    pub stale_pods: u32,
    /// Of the content that is wanted now.
    pub repairs: u32,
    pub repaired_at: Option<jiff::Timestamp>,
    /// A newer publish that has no result there yet.
    pub pending_sequence: Option<String>,
    pub pending_since: Option<jiff::Timestamp>,
    pub hold: Option<Hold>,
    /// This is the publish that the pods are kept on. Any row of a history may say so.
    pub live: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum UnreadableResult {
    #[error("no worker wrote it")]
    Foreign,
    #[error(transparent)]
    Undecodable(Undecodable),
}

/// By cluster and event.
type OpenLetters = BTreeMap<(String, Order), u64>;

struct Reader<'a> {
    connection: &'a Connection,
    results: Results,
    letters: OpenLetters,
    history: bool,
}

/// The newest publish of one target or of all, in each cluster. With `history`, every publish.
pub async fn status(connection: &Connection, target: Option<&Target>, history: bool) -> Result<Status, OpsError> {
    // Read in this order, an event that ends meanwhile is still found: as pending, or by its result and its letter.
    let mut pending = unfinished(connection, target).await?;
    let (results, mut status) = (Results::new(connection), Status { rows: Vec::new(), unreadable: Vec::new() });
    let indexes = index(&results, target, history, &mut status.unreadable).await?;
    let reader = Reader { connection, results, letters: open_letters(connection, target).await?, history };
    let runs = indexes.values().flat_map(|index| index.runs.keys().map(move |rank| (index, *rank)));
    let reads: Vec<_> = runs.map(|(index, rank)| reader.row(index, rank)).collect();
    let read: Vec<_> = stream::iter(reads).buffered(READS_AT_ONCE).try_collect().await?;
    for row in read.into_iter().flatten() {
        match row {
            Ok(row) => status.rows.push(row),
            Err(unreadable) => status.unreadable.push(unreadable),
        }
    }
    for row in status.rows.iter_mut().filter(|row| row.state.is_some()) {
        let place = (row.target(), row.result.cluster.clone());
        let answered =
            row.result.published_at.map(|at| Unfinished { published_at: at.into(), sequence: row.result.sequence });
        if let Some(newer) = pending.remove(&place).filter(|unfinished| Some(*unfinished) > answered) {
            row.set_pending(newer);
        }
    }
    status.rows.extend(
        pending.into_iter().map(|((target, cluster), unfinished)| Row::only_pending(&target, cluster, unfinished)),
    );
    holds::add(connection, target, &mut status.rows).await?;
    if history {
        mark_live(&mut status.rows);
        status.rows.sort_by_key(|row| (Reverse(row.result.rank()), row.result.cluster.clone()));
    } else {
        status.rows.sort_by_key(|Row { result, .. }| {
            (result.namespace.clone(), result.decofile.clone(), result.cluster.clone())
        });
    }
    Ok(status)
}

/// Of a publish and its replays, the last run is marked.
fn mark_live(rows: &mut [Row]) {
    let mut wanted: BTreeMap<String, Order> =
        rows.iter().filter_map(|row| Some((row.result.cluster.clone(), row.wanted?))).collect();
    for row in rows.iter_mut().rev() {
        row.live = wanted.get(&row.result.cluster) == Some(&row.result.rank().order)
            && wanted.remove(&row.result.cluster).is_some();
    }
}

async fn open_letters(connection: &Connection, target: Option<&Target>) -> Result<OpenLetters, NatsError> {
    let (letters, mut open) = (Letters::new(connection), OpenLetters::new());
    let mut cursor = letters.index(LetterFilter { target, ..LetterFilter::default() }).await?;
    while let Some(letter) = cursor.next().await? {
        open.extend(letter.rank().map(|rank| ((letters.address(&letter).cluster, rank.order), letter.sequence)));
    }
    Ok(open)
}

impl Row {
    pub fn target(&self) -> Target {
        Target::lossy(&format!("{}.{}", self.result.namespace, self.result.decofile))
    }

    fn without_result(target: &Target, cluster: String, state: State) -> Self {
        let (namespace, decofile) = (target.namespace().into(), target.name().into());
        let result = ResultEvent { cluster, namespace, decofile, ..ResultEvent::default() };
        Self { result, state: Some(state), ..Self::default() }
    }

    fn only_pending(target: &Target, cluster: String, unfinished: Unfinished) -> Self {
        let mut row = Self::without_result(target, cluster, State::Waiting);
        row.set_pending(unfinished);
        row
    }

    fn set_pending(&mut self, Unfinished { published_at, sequence }: Unfinished) {
        (self.pending_sequence, self.pending_since) = (Some(sequence.to_string()), Some(published_at.into()));
    }
}

impl Reader<'_> {
    /// `None` if the result has expired since it was indexed.
    async fn row(&self, index: &Index, rank: Rank) -> Result<Option<Result<Row, (u64, UnreadableResult)>>, NatsError> {
        let Some(sequence) = index.runs.get(&rank).map(|entry| entry.sequence) else { return Ok(None) };
        let Some(message) = self.results.get(sequence).await? else { return Ok(None) };
        let result = match message.result() {
            Ok(result) => result,
            Err(error) => return Ok(Some(Err((sequence, UnreadableResult::Undecodable(error))))),
        };
        let last_delivered = index.last_delivered.map(|rank| rank.order.sequence.to_string());
        let mut row = Row { result, last_delivered, ..Row::default() };
        let is_newest = index.runs.last_key_value().is_some_and(|(newest, _)| *newest == rank);
        if is_newest || !row.result.is_final() {
            let record = self.record(&row.result).await.unwrap_or_default();
            if !row.result.is_final() {
                let next = self.next_attempt(&row.result, &record).await;
                row.result.next_attempt_at = next.map(Into::into).or(row.result.next_attempt_at);
            }
            if is_newest {
                self.add_present(&mut row, &record);
            }
        }
        Ok(Some(Ok(row)))
    }

    fn add_present(&self, row: &mut Row, record: &Record) {
        let (present, order) = (Present::of(record), row.result.rank().order);
        row.letter = self.letters.get(&(row.result.cluster.clone(), order)).copied();
        row.state = Some(present.state(row.result.outcome(), order, row.letter.is_some()));
        row.holding = Holding {
            applied: record.gate.holding.applied,
            hold: record.gate.holding.hold.clone(),
            ..Holding::default()
        };
        (row.wanted, row.live) = (present.wanted, present.wanted == Some(order));
        (row.trouble, row.stale_pods) = (present.trouble, present.stale_pods);
        if let Some(head) = &record.head {
            (row.repairs, row.repaired_at) = (head.upkeep.repairs, head.upkeep.repaired_at.map(Into::into));
        }
        // A history shows each result as it was. Otherwise programs that go by the outcome must not see a past failure.
        let has_caught_up = row.state == Some(State::Live) && row.result.outcome() != Outcome::Delivered;
        if let Some((_, message)) = present.live.filter(|_| has_caught_up && !self.history) {
            let (message, reason) = (
                format!("caught up after {}: {message}", row.result.reason),
                Reason::NotificationSucceeded.to_string(),
            );
            row.result =
                ResultEvent { reason, message, pods: Vec::new(), pods_omitted: 0, ..std::mem::take(&mut row.result) };
            row.result.set_outcome(Outcome::Delivered);
            row.last_delivered = Some(order.sequence.to_string());
        }
    }

    fn records(&self, result: &ResultEvent) -> Option<Records> {
        Some(Records::new(self.connection, &token(&result.cluster).ok()?))
    }

    async fn record(&self, result: &ResultEvent) -> Option<Record> {
        self.records(result)?.read(&Target::new(&result.namespace, &result.decofile).ok()?).await.ok()?.0
    }

    /// Progress is published only when something changes, so its time may be long past. The workers' records are current.
    async fn next_attempt(&self, result: &ResultEvent, record: &Record) -> Option<Millis> {
        match self.records(result)?.read_pending(result.rank()).await.ok()?.0 {
            Some(pending) => pending.report?.next_attempt_at,
            None => record.due_at.filter(|_| record.rank() == Some(result.rank())),
        }
    }
}
