//! Taking events from the cluster's consumer, no more than there is room for, and answering for them.

use std::time::Duration;

use async_nats::{HeaderMap, StatusCode, Subscriber};
use futures::StreamExt;
use serde_json::json;
use tokio::time::Instant;

use super::{NatsError, clusters::Membership, connection::Connection, stream::StoredMessage};
use crate::domain::record::AckAddress;

const WAIT: Duration = Duration::from_secs(1);
/// After a longer break between pulls, the consumer may have been replaced unseen.
const UNWATCHED: Duration = Duration::from_millis(250);

/// The most that one pull can bring, unless a single event is larger.
pub const BATCH_BYTES: usize = 32 << 20;
const MOST_SEARCHED: u64 = 1024;

pub struct Delivery {
    pub message: StoredMessage,
    pub epoch: u64,
    pub ack_address: AckAddress,
    /// A worker may have begun on it before.
    pub repeated: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Reply {
    Done,
    Working,
    AgainIn(Duration),
}

/// The deliveries of one consumer. It fails when that consumer is gone, since the epoch may have changed too.
pub struct Inbox {
    bus: Connection,
    cluster: String,
    membership: Membership,
    inbox: String,
    subscriber: Subscriber,
    connections: u64,
    asked: usize,
    heard: Instant,
    consumer_sequence: u64,
    /// Of the last event received.
    pub sequence: u64,
}

impl Inbox {
    pub async fn open(
        bus: &Connection,
        cluster: &str,
        membership: Membership,
        connections: u64,
    ) -> Result<Self, NatsError> {
        let (inbox, subscriber) = bus.mailbox().await?;
        let (bus, cluster, heard) = (bus.clone(), cluster.into(), Instant::now());
        Ok(Self {
            bus,
            cluster,
            membership,
            inbox,
            subscriber,
            connections,
            asked: 0,
            heard,
            consumer_sequence: 0,
            sequence: 0,
        })
    }

    pub fn is_waiting(&self) -> bool {
        self.asked > 0
    }

    pub async fn ask(&mut self, most: usize) -> Result<(), NatsError> {
        if self.heard.elapsed() > UNWATCHED
            && !self.bus.consumer(&self.cluster).await?.is_some_and(|info| info.is(&self.membership))
        {
            return Err(self.interrupted());
        }
        // A pull cannot be told to stop at a number of bytes without blurring where it ends.
        let most = most.min(BATCH_BYTES / self.bus.client().max_payload().max(1)).max(1);
        let request = json!({ "batch": most, "expires": WAIT.as_nanos() as u64 });
        self.asked = most;
        self.bus.pull(&self.subject(), &self.inbox, request).await
    }

    /// The next of the events asked for, or `None` when the server has stopped waiting for them.
    pub async fn next(&mut self) -> Result<Option<Delivery>, NatsError> {
        let subject = self.subject();
        let received = async { Ok(self.subscriber.next().await) };
        let message = self.bus.exchange(&subject, WAIT * 4, received).await?.ok_or_else(|| self.interrupted())?;
        self.heard = Instant::now();
        // An event can carry a status line too. Only the server's own have no reply subject.
        let expired = message.status == Some(StatusCode::TIMEOUT) && message.reply.is_none();
        if expired && self.connections == self.bus.connections() {
            self.asked = 0;
            return Ok(None);
        }
        let (message, tag) = StoredMessage::delivered(message).ok_or_else(|| self.interrupted())?;
        if self.connections != self.bus.connections() || tag.consumer_sequence <= self.consumer_sequence {
            self.bus.reply(&tag.reply, Reply::AgainIn(Duration::ZERO)).await?;
            return Err(self.interrupted());
        }
        (self.asked, self.consumer_sequence) = (self.asked.saturating_sub(1), tag.consumer_sequence);
        self.sequence = message.sequence;
        let repeated = tag.deliveries > 1 || message.time <= self.membership.consumer;
        let ack_address = AckAddress { subject: tag.reply, consumer: self.membership.consumer };
        Ok(Some(Delivery { message, epoch: self.membership.epoch, ack_address, repeated }))
    }

    /// Hands back what is still on its way, so that another worker gets it at once.
    ///
    /// It sees the pull out. After an unsubscribe the server may drop an event that it counts as delivered.
    pub async fn close(mut self) {
        let hand_back = async {
            for _ in 0..self.asked {
                self.bus.reply(&self.subscriber.next().await?.reply?, Reply::AgainIn(Duration::ZERO)).await.ok()?;
            }
            Some(())
        };
        let _ = tokio::time::timeout(WAIT * 2, hand_back).await;
    }

    fn subject(&self) -> String {
        format!("$JS.API.CONSUMER.MSG.NEXT.{}", self.bus.consumer_path(&self.cluster))
    }

    fn interrupted(&self) -> NatsError {
        NatsError::Interrupted(self.bus.consumer_path(&self.cluster))
    }
}

impl Connection {
    /// Events whose headers the client cannot parse. It drops its connection on each, so they never arrive.
    ///
    /// One is likely just after the sequence `last` received, and in the end it is the oldest that is unfinished.
    pub async fn garbled_events(
        &self,
        cluster: &str,
        membership: Membership,
        last: u64,
    ) -> Result<Vec<Delivery>, NatsError> {
        let Some(info) = self.consumer(cluster).await?.filter(|info| info.is(&membership)) else {
            return Ok(Vec::new());
        };
        let (oldest, next) = (info.finished() + 1, last.max(info.finished() + 1) + 1);
        let mut found = Vec::new();
        for sequence in [oldest].into_iter().chain(next..next + MOST_SEARCHED).take_while(|it| *it <= info.handed_out())
        {
            let message = self.first_on(&self.names().publish_stream(), ">", sequence).await?;
            if let Some(message) = message.filter(|it| it.garbled && it.sequence <= info.handed_out()) {
                // The server goes by the stream's sequence alone.
                let subject = format!("$JS.ACK.{}.1.{}.1.0.0", self.consumer_path(cluster), message.sequence);
                let ack_address = AckAddress { subject, consumer: membership.consumer };
                found.push(Delivery { message, epoch: membership.epoch, ack_address, repeated: true });
            }
        }
        Ok(found)
    }

    /// Does not wait for the server: a reply that is lost only brings the event again.
    pub async fn reply(&self, subject: &str, reply: Reply) -> Result<(), NatsError> {
        let payload = match reply {
            Reply::Done => "+ACK".into(),
            Reply::Working => "+WPI".into(),
            Reply::AgainIn(Duration::ZERO) => "-NAK".into(),
            Reply::AgainIn(delay) => format!("-NAK {{\"delay\":{}}}", delay.as_nanos()).into(),
        };
        self.send(subject, HeaderMap::new(), payload).await
    }
}
