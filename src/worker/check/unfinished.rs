//! Which of a site's publishes this cluster has yet to judge. A publisher must know, to build on the newest content.

use std::sync::Arc;

use crate::{
    domain::{
        event::{
            Event, Source,
            order::{Order, Rank},
        },
        record::Record,
        target::Target,
        time::Millis,
    },
    nats::{
        Connection, NatsError,
        jetstream::message::StoredMessage,
        stores::{events::Events, records::Records, results::Results},
        workers::clusters::Clusters,
    },
    wire::names::Names,
    worker::{content::Fetcher, intake::Joined},
};

/// Beyond this many publishes since the last one that passed the gate, only the newest is looked at.
const MOST_LOOKED_AT: usize = 32;

#[derive(Default)]
pub struct Backlog {
    /// The last message on the site's publish subject, or 0.
    pub newest_sequence: u64,
    /// The oldest publish that has neither passed the gate nor ended, or 0. A publish that is being delivered does not
    /// count: it is wanted already, however long a pod keeps it retrying.
    pub unfinished_sequence: u64,
    /// The newest publish or replay that has yet to pass the gate.
    pub waiting: Option<Unfinished>,
    /// The last message on the site's subject for publishes through a hold, or 0.
    pub last_by_ops: u64,
    pub last_by_ops_is_unfinished: bool,
    /// The newest event that had passed the gate when this was read.
    pub passed: Option<Rank>,
}

pub struct Unfinished {
    pub order: Order,
    pub stored_at: Millis,
    /// Empty if the content is invalid, or cannot be read now.
    pub revision: String,
}

pub struct BacklogReader {
    cluster: String,
    names: Names,
    events: Events,
    results: Results,
    records: Records,
    clusters: Clusters,
    joined: Joined,
    fetcher: Arc<Fetcher>,
}

impl BacklogReader {
    pub fn new(connection: &Connection, cluster: &str, joined: Joined, fetcher: Arc<Fetcher>) -> Self {
        Self {
            cluster: cluster.into(),
            names: connection.names().clone(),
            events: Events::new(connection),
            results: Results::new(connection),
            records: Records::new(connection, cluster),
            clusters: Clusters::new(connection),
            joined,
            fetcher,
        }
    }

    pub async fn read(&self, target: &Target) -> Result<Backlog, NatsError> {
        // The record is asked for first, so that it names no event which the other two answers lack.
        let (read, newest, by_ops) = tokio::try_join!(
            self.records.read(target),
            self.events.last_publish(target),
            self.events.last_publish_by_ops(target)
        )?;
        let (record, newest_sequence) = (read.0.unwrap_or_default(), newest.as_ref().map_or(0, |it| it.sequence));
        let epoch = self.joined.borrow().map(|membership| membership.epoch.epoch);
        let sequence_of = |rank: Rank| (Some(rank.order.epoch) == epoch).then_some(rank.order.sequence);
        let mut unfinished = None;
        let (mut after, mut waiting) = (record.versions.last_rank().and_then(sequence_of).unwrap_or(0), None);
        let unfinished_by_ops =
            match by_ops.as_ref().filter(|it| it.sequence > after && it.route(&self.names).is_some()) {
                Some(message) if !self.has_ended(target, message, &record).await? => Some(message.clone()),
                _ => None,
            };
        let last_by_ops_is_unfinished = unfinished_by_ops.is_some();
        for count in 0..=MOST_LOOKED_AT {
            let next = match count {
                _ if after >= newest_sequence => None,
                MOST_LOOKED_AT => newest.clone(),
                _ => self.events.next_publish(target, after).await?,
            };
            let Some(message) = next else { break };
            after = message.sequence;
            if !self.has_ended(target, &message, &record).await? {
                unfinished.get_or_insert(message.sequence);
                waiting = Some(message).filter(|it| it.publish(&self.names).source.is_ok()).or(waiting);
            }
        }
        let waiting = match waiting.into_iter().chain(unfinished_by_ops).max_by_key(|message| message.sequence) {
            Some(message) => self.identify(target, &message, &record).await?,
            None => None,
        };
        let waiting = waiting.into_iter().chain(self.at_the_gate(&record).await?).max_by_key(|it| it.order);
        let (unfinished_sequence, last_by_ops) = (unfinished.unwrap_or(0), by_ops.map_or(0, |it| it.sequence));
        Ok(Backlog {
            newest_sequence,
            unfinished_sequence,
            waiting,
            last_by_ops,
            last_by_ops_is_unfinished,
            passed: record.versions.last_rank(),
        })
    }

    /// The newest event that waits for a release or for its canary. Only the record knows of a replay, which is on
    /// none of the site's publish subjects.
    async fn at_the_gate(&self, record: &Record) -> Result<Option<Unfinished>, NatsError> {
        let held = record.gate.holds.waiting.iter().map(|held| (held.rank, held.published_at.unwrap_or_default()));
        let tried = record.gate.canary.iter().filter_map(|canary| canary.change.event());
        let newest = held.chain(tried.map(|event| (event.rank, event.published_at))).max();
        let Some((rank, stored_at)) = newest else { return Ok(None) };
        let pending = self.records.read_pending(rank).await?.0;
        let open = pending.filter(|pending| pending.final_report().is_none() && !pending.revision.is_empty());
        Ok(open.map(|pending| Unfinished { order: rank.order, stored_at, revision: pending.revision }))
    }

    /// `None` until this worker has joined its cluster.
    fn rank_of(&self, message: &StoredMessage) -> Option<Rank> {
        let epoch = (*self.joined.borrow())?.epoch.at(message.time);
        Some(Rank { order: Order { epoch, sequence: message.sequence }, replay: 0 })
    }

    async fn has_ended(&self, target: &Target, message: &StoredMessage, record: &Record) -> Result<bool, NatsError> {
        let is_held = |rank: &Rank| record.gate.holds.waiting.iter().any(|held| held.rank == *rank);
        let Some(rank) = self.rank_of(message).filter(|rank| !(is_held(rank) && record.gate.holds.is_held())) else {
            return Ok(false);
        };
        let event = Event { rank, published_at: message.time, ..Event::default() };
        if !message.publish(&self.names).concerns(&self.cluster)
            || self.results.has_final(&self.cluster, target, &event).await?
        {
            return Ok(true);
        }
        // A cluster that joined later was never given the event.
        let consumer = self.clusters.consumer(&self.cluster).await?;
        Ok(consumer.is_some_and(|consumer| consumer.finished_up_to() >= message.sequence))
    }

    async fn identify(
        &self,
        target: &Target,
        message: &StoredMessage,
        record: &Record,
    ) -> Result<Option<Unfinished>, NatsError> {
        let Some(rank) = self.rank_of(message) else { return Ok(None) };
        let known = self.records.read_pending(rank).await?.0.map(|pending| pending.revision);
        let event = message.publish(&self.names).into_message("", "", Default::default());
        let revision = match (known.filter(|revision| !revision.is_empty()), &event.source) {
            (Some(revision), _) => Some(revision),
            (None, Ok(Source::Stored)) => record.versions.stored_copy.as_ref().map(|copy| copy.revision.clone()),
            (None, Ok(source)) => {
                self.fetcher.fetch(target, &event, source, None).await.ok().map(|it| it.revision.clone())
            }
            (None, Err(_)) => None,
        };
        Ok(Some(Unfinished { order: rank.order, stored_at: message.time, revision: revision.unwrap_or_default() }))
    }
}
