//! Reading the rows of one target in one cluster, from its results and its record.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};

use super::{
    Place, READS_AT_ONCE, Row,
    index::Index,
    present::{Present, State},
};
use crate::{
    domain::{
        event::{
            order::{Order, Rank},
            reason::Reason,
        },
        gate::hold::Holds,
        record::Record,
        time::Millis,
    },
    nats::{
        Connection, NatsError,
        stores::{records::Records, results::Results},
    },
    wire::{
        names::token,
        proto::{Outcome, ResultEvent},
    },
};

/// The number of each event's open letter.
pub type OpenLetters = BTreeMap<Place, BTreeMap<Order, u64>>;

pub struct Reader<'a> {
    pub connection: &'a Connection,
    pub letters: &'a OpenLetters,
    pub history: bool,
}

#[derive(Default)]
pub struct Read {
    /// The oldest first.
    pub rows: Vec<Row>,
    pub holds: Holds,
    /// Each by its sequence in the result stream, and why.
    pub unreadable: Vec<(u64, String)>,
}

impl Reader<'_> {
    pub async fn read(&self, place: &Place, index: Option<&Index>) -> Result<Read, NatsError> {
        let (target, cluster) = place;
        let records = token(cluster).ok().map(|cluster| Records::new(self.connection, &cluster));
        let record = match &records {
            Some(records) => match records.read(target).await {
                // The results still say something where the record is a later release's, or may not be read.
                Err(NatsError::Record(..) | NatsError::Refused(_)) => None,
                read => read?.0,
            },
            None => None,
        };
        let record = record.unwrap_or_default();
        let Holds { applied, hold, .. } = &record.gate.holds;
        let mut read =
            Read { holds: Holds { applied: *applied, hold: hold.clone(), ..Holds::default() }, ..Read::default() };
        let Some(index) = index else { return Ok(read) };
        let (results, sequences) = (Results::new(self.connection), index.runs.values().map(|entry| entry.sequence));
        let gets: Vec<_> = sequences.map(|sequence| results.get(sequence)).collect();
        let messages: Vec<_> = stream::iter(gets).buffered(READS_AT_ONCE).try_collect().await?;
        let last_delivered = index.last_delivered.map(|rank| rank.order.sequence.to_string());
        // A result that has expired since it was indexed is left out.
        for message in messages.into_iter().flatten() {
            let mut result = match message.result() {
                Ok(result) => result,
                Err(error) => {
                    read.unreadable.push((message.sequence, error.to_string()));
                    continue;
                }
            };
            if let Some(records) = records.as_ref().filter(|_| !result.is_final()) {
                let next = next_attempt(records, result.rank(), &record).await;
                result.next_attempt_at = next.map(Into::into).or(result.next_attempt_at);
            }
            let letter = self.letters.get(place).and_then(|letters| letters.get(&result.rank().order)).copied();
            let mut row = Row { result, last_delivered: last_delivered.clone(), ..Row::default() };
            if message.rank() == index.runs.keys().next_back().copied() {
                self.add_present(&mut row, &record, letter);
            }
            read.rows.push(row);
        }
        // Of a publish and its replays, the last run is marked.
        let wanted = Present::of(&record).wanted;
        read.rows
            .iter_mut()
            .rev()
            .filter(|row| Some(row.result.rank().order) == wanted)
            .take(1)
            .for_each(|row| row.live = true);
        read.rows.shrink_to_fit();
        Ok(read)
    }

    fn add_present(&self, row: &mut Row, record: &Record, letter: Option<u64>) {
        let (present, order) = (Present::of(record), row.result.rank().order);
        (row.letter, row.state) = (letter, Some(present.state(row.result.outcome(), order, letter.is_some())));
        (row.trouble, row.stale_pods) = (present.trouble, present.stale_pods);
        if let Some(head) = &record.head {
            (row.repairs, row.repaired_at) = (head.upkeep.repairs, head.upkeep.repaired_at.map(Into::into));
        }
        // A history shows each result as it was. Otherwise programs that go by the outcome must not see a past failure.
        let has_caught_up = row.state == Some(State::Live) && row.result.outcome() != Outcome::Delivered;
        if let Some((_, message)) = present.live.filter(|_| has_caught_up && !self.history) {
            let message = format!("caught up after {}: {message}", row.result.reason);
            let (reason, earlier) = (Reason::NotificationSucceeded.to_string(), std::mem::take(&mut row.result));
            row.result =
                ResultEvent { reason, message, pods: Vec::new(), pods_omitted: 0, dead_letter: None, ..earlier };
            row.result.set_outcome(Outcome::Delivered);
            row.last_delivered = Some(order.sequence.to_string());
        }
    }
}

/// Progress is published only when something changes, so its time may be long past. The workers' records are current.
async fn next_attempt(records: &Records, rank: Rank, record: &Record) -> Option<Millis> {
    match records.read_pending(rank).await.ok()?.0 {
        Some(pending) => pending.report?.next_attempt_at,
        None => record.due_at.filter(|_| record.head_of(rank).is_some()),
    }
}
