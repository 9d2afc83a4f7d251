//! Pulling events from the cluster's consumer, no more than there is room for, and acknowledging them.
//!
//! The library's `messages()` is not used. It pulls ahead while each event's `ack_wait` runs, never ends when the
//! consumer is gone, and takes an event whose headers have a status line for the server's own message.

use std::time::Duration;

use async_nats::{
    StatusCode,
    jetstream::{AckKind, consumer::pull::BatchConfig, message::Acker},
};
use tokio::time::Instant;

use super::clusters::{Clusters, Membership};
use crate::{
    domain::event::AckAddress,
    nats::{
        Connection, NatsError,
        connection::DEADLINE,
        jetstream::{
            cursor::{Puller, server_status},
            message::StoredMessage,
        },
        stores::epoch,
    },
};

/// How long one pull waits for events.
const WAIT: Duration = Duration::from_secs(1);
/// After a longer break between pulls, the consumer may have been replaced without our noticing.
const LONGEST_UNCHECKED_BREAK: Duration = Duration::from_millis(250);
/// How often the epoch is read. A worker that stayed in an old epoch would rank its events below those of other
/// workers.
const EPOCH_CHECK_EVERY: Duration = Duration::from_secs(5);
/// The most bytes that one pull can bring, unless a single event is larger.
pub const BATCH_BYTES: usize = 32 << 20;
/// The most events that one search for garbled headers reads.
const MOST_SEARCHED: u64 = 1024;

/// An event, as the consumer handed it to this worker.
pub struct Delivery {
    pub message: StoredMessage,
    pub epoch: u64,
    pub ack_address: AckAddress,
    /// True if some worker may have begun on this event before.
    pub redelivered: bool,
    pub times_delivered: u32,
    /// How many further messages the consumer had to deliver.
    pub behind: u64,
}

/// Sends acknowledgements. Nothing here waits for the server, since a lost acknowledgement only brings the event again.
#[derive(Clone)]
pub struct Acks(Connection);

impl Acks {
    pub fn new(connection: &Connection) -> Self {
        Self(connection.clone())
    }

    pub async fn ack(&self, subject: &str) -> Result<(), NatsError> {
        self.send(subject, AckKind::Ack).await
    }

    pub async fn in_progress(&self, subject: &str) -> Result<(), NatsError> {
        self.send(subject, AckKind::Progress).await
    }

    pub async fn redeliver_in(&self, subject: &str, delay: Duration) -> Result<(), NatsError> {
        self.send(subject, AckKind::Nak(Some(delay).filter(|delay| !delay.is_zero()))).await
    }

    async fn send(&self, subject: &str, kind: AckKind) -> Result<(), NatsError> {
        let acker = Acker::new(self.0.jetstream().clone(), Some(subject.into()));
        self.0.within(subject, DEADLINE, acker.ack_with(kind)).await
    }
}

/// The deliveries of one consumer. The inbox fails when that consumer is gone, since the epoch may have changed too.
pub struct Inbox {
    connection: Connection,
    clusters: Clusters,
    cluster: String,
    pub membership: Membership,
    puller: Puller,
    /// The [`Connection::number`] at the time when the inbox was opened.
    opened_on: u64,
    /// The events that the current pull can still bring.
    awaited: usize,
    last_heard: Instant,
    epoch_checked: Instant,
    consumer_sequence: u64,
    /// The stream sequence of the last event received.
    pub last_received: u64,
}

impl Inbox {
    /// Joins the cluster's consumer, which is created if it is missing. `rejoining` says that this process has had
    /// one before.
    pub async fn open(
        connection: &Connection,
        cluster: &str,
        ack_wait: Duration,
        rejoining: bool,
    ) -> Result<Self, NatsError> {
        let (clusters, opened_on) = (Clusters::new(connection), connection.number());
        let (membership, consumer) = clusters.join(cluster, ack_wait, rejoining).await?;
        Ok(Self {
            connection: connection.clone(),
            clusters,
            cluster: cluster.into(),
            membership,
            puller: Puller::new(connection, consumer).await?,
            opened_on,
            awaited: 0,
            last_heard: Instant::now(),
            epoch_checked: Instant::now(),
            consumer_sequence: 0,
            last_received: 0,
        })
    }

    pub fn is_pulling(&self) -> bool {
        self.awaited > 0
    }

    /// Asks for up to `most` events.
    pub async fn pull(&mut self, most: usize) -> Result<(), NatsError> {
        if self.last_heard.elapsed() > LONGEST_UNCHECKED_BREAK
            && self.clusters.joined(&self.cluster, self.membership).await?.is_none()
        {
            return Err(self.interrupted());
        }
        if self.epoch_checked.elapsed() > EPOCH_CHECK_EVERY {
            if epoch::has_ended(&self.connection, self.membership.epoch).await? {
                return Err(self.interrupted());
            }
            self.epoch_checked = Instant::now();
        }
        // With `max_bytes` we could not tell when a pull has ended, so the count keeps the size within bounds.
        let batch = most.min(BATCH_BYTES / self.connection.client().max_payload().max(1)).max(1);
        self.awaited = self.puller.pull(BatchConfig { batch, expires: Some(WAIT), ..BatchConfig::default() }).await?;
        Ok(())
    }

    /// The next of the events asked for, or `None` when the server has stopped waiting for them.
    pub async fn next(&mut self) -> Result<Option<Delivery>, NatsError> {
        let message = self.puller.receive(WAIT * 4).await?;
        self.last_heard = Instant::now();
        let reconnected = self.opened_on != self.connection.number();
        if server_status(&message) == Some(StatusCode::TIMEOUT) && !reconnected {
            self.awaited = 0;
            return Ok(None);
        }
        let (message, info) = StoredMessage::delivered(&self.connection, message).ok_or_else(|| self.interrupted())?;
        // A consumer's own sequence only grows, so a lower one comes from its replacement.
        if reconnected || info.consumer_sequence <= self.consumer_sequence {
            Acks::new(&self.connection).redeliver_in(&info.ack_subject, Duration::ZERO).await?;
            return Err(self.interrupted());
        }
        self.awaited = self.awaited.saturating_sub(1);
        (self.consumer_sequence, self.last_received) = (info.consumer_sequence, message.sequence);
        let redelivered = info.times_delivered > 1 || message.time <= self.membership.consumer;
        let times_delivered = info.times_delivered.try_into().unwrap_or(u32::MAX);
        Ok(Some(Delivery {
            times_delivered,
            behind: info.pending,
            ..self.delivery(message, info.ack_subject, redelivered)
        }))
    }

    /// Finds events whose headers the client library cannot parse. The library drops its connection on each such event,
    /// so they never arrive.
    ///
    /// Such an event is most likely just after the sequence `last_received`. One that is missed there becomes the
    /// oldest unacknowledged event in the end, so that place is searched too.
    pub async fn garbled_events(&self, last_received: u64) -> Result<Vec<Delivery>, NatsError> {
        let Some(state) = self.clusters.joined(&self.cluster, self.membership).await? else { return Ok(Vec::new()) };
        let from = last_received.max(state.ack_floor + 1);
        let searched = [state.ack_floor].into_iter().chain(from..from + MOST_SEARCHED);
        let mut found = Vec::new();
        for after in searched.take_while(|after| *after < state.last_delivered) {
            let message = self.clusters.stream.next_on(">", after).await?;
            if let Some(message) = message.filter(|it| it.garbled && it.sequence <= state.last_delivered) {
                let subject = self.clusters.ack_subject(&self.cluster, message.sequence, &state);
                found.push(self.delivery(message, subject, true));
            }
        }
        Ok(found)
    }

    /// Hands back what is still on its way, so that another worker gets it at once.
    ///
    /// This waits for the pull to end, since after an unsubscribe the server may drop an event that it counts as
    /// delivered.
    pub async fn close(mut self) {
        let acks = Acks::new(&self.connection);
        let hand_back = async {
            for _ in 0..self.awaited {
                acks.redeliver_in(&self.puller.receive(DEADLINE).await.ok()?.reply?, Duration::ZERO).await.ok()?;
            }
            Some(())
        };
        let _ = tokio::time::timeout(WAIT * 2, hand_back).await;
    }

    fn delivery(&self, message: StoredMessage, subject: String, redelivered: bool) -> Delivery {
        let Membership { epoch, consumer, .. } = self.membership;
        let (epoch, ack_address) = (epoch.at(message.time), AckAddress { subject, consumer });
        Delivery { epoch, message, ack_address, redelivered, times_delivered: 1, behind: 0 }
    }

    fn interrupted(&self) -> NatsError {
        NatsError::Interrupted(self.clusters.consumer_name(&self.cluster))
    }
}
