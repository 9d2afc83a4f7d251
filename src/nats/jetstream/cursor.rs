//! Reading many messages of a stream in order, through a short-lived consumer.
//!
//! A cursor never skips, and never waits past its deadline: when a message goes missing on the way, it fails. The
//! library's ordered consumers and key-value watches instead start again by themselves, for as long as it takes, and
//! so hide a server that has lost its storage.

use std::time::{Duration, SystemTime};

use async_nats::{
    Message, StatusCode, Subject, Subscriber,
    jetstream::consumer::{
        AckPolicy, DeliverPolicy, PullConsumer,
        pull::{self, BatchConfig},
    },
};
use futures::StreamExt;
use tokio::sync::broadcast;

use super::{message::StoredMessage, stream::Stream};
use crate::{
    domain::time::Millis,
    nats::{
        Connection, NatsError,
        connection::{DEADLINE, violation::Violation},
    },
};

/// How long one pull waits for new messages. A live consumer then sends a time-out status, so silence shows that the
/// consumer is dead.
const WAIT: Duration = Duration::from_secs(2);
const IDLE_LIFE: Duration = Duration::from_secs(60);

/// Which messages a cursor reads.
pub(in crate::nats) struct Query {
    pub filter: String,
    pub since: Option<Millis>,
    /// Only the messages after this sequence. If this is set, `since` is ignored.
    pub after: Option<u64>,
    pub headers_only: bool,
    /// The most messages on their way at once.
    pub batch: usize,
}

impl Query {
    pub fn messages(filter: String) -> Self {
        Self { filter, since: None, after: None, headers_only: false, batch: 32 }
    }

    pub fn headers(filter: String) -> Self {
        Self { filter, since: None, after: None, headers_only: true, batch: 1024 }
    }
}

/// Pulls from one consumer onto one reply subject.
pub(in crate::nats) struct Puller {
    connection: Connection,
    consumer: PullConsumer,
    /// The subject that pulls are sent to.
    subject: String,
    reply_subject: Subject,
    subscriber: Subscriber,
    /// The permission violations since the latest pull.
    violations: broadcast::Receiver<Violation>,
}

impl Puller {
    pub async fn new(connection: &Connection, consumer: PullConsumer) -> Result<Self, NatsError> {
        let (reply_subject, subscriber) = connection.reply_subject().await?;
        let info = consumer.cached_info();
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{}.{}", info.stream_name, info.name);
        let (connection, violations) = (connection.clone(), connection.violations());
        Ok(Self { connection, consumer, subject, reply_subject, subscriber, violations })
    }

    /// Gives how many messages were asked for. A server can cap pulls, and refuses the whole of one that asks for more.
    pub async fn pull(&mut self, mut pull: BatchConfig) -> Result<usize, NatsError> {
        if let Ok(most @ 1..) = usize::try_from(self.consumer.cached_info().config.max_batch) {
            pull.batch = pull.batch.min(most);
        }
        self.violations = self.connection.violations();
        let (asked, sent) = (pull.batch, self.consumer.request_batch(pull, self.reply_subject.clone()));
        self.connection.round_trip(&self.subject, DEADLINE, sent).await.map(|()| asked)
    }

    pub async fn receive(&mut self, deadline: Duration) -> Result<Message, NatsError> {
        let next = async { self.subscriber.next().await.ok_or("the subscription has ended") };
        self.connection.within_since(&mut self.violations, &self.subject, deadline, next).await
    }
}

/// The status, if this is the server's own message. A stored message can carry a status line too, but only the
/// server's have no reply subject.
pub(in crate::nats) fn server_status(message: &Message) -> Option<StatusCode> {
    message.status.filter(|_| message.reply.is_none())
}

pub struct Cursor {
    stream: Stream,
    consumer: String,
    puller: Puller,
    filter: String,
    /// The stream sequence after which the cursor's next message lies.
    position: u64,
    batch: usize,
    /// The [`Connection::number`] at the time when the cursor was opened.
    opened_on: u64,
    received: u64,
    pending: u64,
    /// The messages that the pulls so far can still bring.
    awaited: usize,
}

impl Cursor {
    pub(in crate::nats) async fn open(stream: &Stream, query: Query) -> Result<Self, NatsError> {
        let (name, opened_on) = (format!("{:032x}", fastrand::u128(..)), stream.connection.number());
        let from = |since: Millis| DeliverPolicy::ByStartTime {
            start_time: SystemTime::from(jiff::Timestamp::from(since)).into(),
        };
        let consumer = stream
            .create_consumer(pull::Config {
                name: Some(name.clone()),
                filter_subject: query.filter.clone(),
                headers_only: query.headers_only,
                deliver_policy: match query.after {
                    Some(after) => DeliverPolicy::ByStartSequence { start_sequence: after.saturating_add(1) },
                    None => query.since.map_or(DeliverPolicy::All, from),
                },
                ack_policy: AckPolicy::None,
                memory_storage: true,
                num_replicas: 1,
                inactive_threshold: IDLE_LIFE,
                ..pull::Config::default()
            })
            .await?;
        Ok(Self {
            stream: stream.clone(),
            consumer: name,
            pending: consumer.cached_info().num_pending,
            // The server has turned `since` into a sequence, which the leader can go on from.
            position: query.after.unwrap_or(consumer.cached_info().delivered.stream_sequence),
            puller: Puller::new(&stream.connection, consumer).await?,
            filter: query.filter,
            batch: query.batch,
            opened_on,
            received: 0,
            awaited: 0,
        })
    }

    /// The next message, or `None` at the end of what the consumer's server holds.
    pub async fn next(&mut self) -> Result<Option<StoredMessage>, NatsError> {
        while self.pending > 0 {
            if let Some(message) = self.receive(BatchConfig { no_wait: true, ..BatchConfig::default() }).await? {
                return Ok(Some(message));
            }
        }
        Ok(None)
    }

    /// Like [`Self::next`], for a caller that takes the end as proof that a message is absent. Reading ends once the
    /// sequence `last` is reached. The consumer may be on a replica that is behind, so the stream's leader is asked for
    /// whatever that replica lacks.
    pub(in crate::nats) async fn next_through(&mut self, last: u64) -> Result<Option<StoredMessage>, NatsError> {
        if self.position >= last {
            return Ok(None);
        }
        if let Some(message) = self.next().await? {
            return Ok(Some(message));
        }
        let message = self.stream.next_on(&self.filter, self.position).await?;
        self.position = message.as_ref().map_or(last, |message| message.sequence);
        Ok(message)
    }

    /// The sequence of the message with this id, among those up to the sequence `last`.
    pub(in crate::nats) async fn find_id(mut self, id: &str, last: u64) -> Result<Option<u64>, NatsError> {
        while let Some(message) = self.next_through(last).await? {
            if message.has_id(id) {
                return Ok(Some(message.sequence));
            }
        }
        Ok(None)
    }

    /// The next message, or `None` if none came for a moment.
    pub async fn follow(&mut self) -> Result<Option<StoredMessage>, NatsError> {
        self.receive(BatchConfig { expires: Some(WAIT), ..BatchConfig::default() }).await
    }

    /// Asks now for `count` messages more than are on their way, for a caller that knows them to be there.
    pub(in crate::nats) async fn ask_ahead(&mut self, mut count: usize) -> Result<(), NatsError> {
        while count > 0 && self.pending > 0 {
            let asked = self.puller.pull(BatchConfig { batch: count, no_wait: true, ..BatchConfig::default() }).await?;
            (self.awaited, count) = (self.awaited + asked, count - asked);
        }
        Ok(())
    }

    async fn receive(&mut self, pull: BatchConfig) -> Result<Option<StoredMessage>, NatsError> {
        let interrupted = || NatsError::Interrupted(self.stream.name.clone());
        if self.opened_on != self.stream.connection.number() {
            return Err(interrupted());
        }
        if self.awaited == 0 {
            self.awaited = self.puller.pull(BatchConfig { batch: self.batch, ..pull }).await?;
        }
        let message = self.puller.receive(DEADLINE).await?;
        match server_status(&message) {
            Some(StatusCode::NOT_FOUND) => (self.awaited, self.pending) = (0, 0),
            Some(StatusCode::TIMEOUT) => self.awaited = 0,
            _ => {
                let (message, info) =
                    StoredMessage::delivered(&self.stream.connection, message).ok_or_else(interrupted)?;
                if info.consumer_sequence != self.received + 1 {
                    return Err(interrupted());
                }
                (self.received, self.pending, self.awaited) = (info.consumer_sequence, info.pending, self.awaited - 1);
                self.position = message.sequence;
                return Ok(Some(message));
            }
        }
        Ok(None)
    }
}

impl Drop for Cursor {
    /// Deletes the consumer. If the request is lost, the server removes the consumer once it has been idle.
    fn drop(&mut self) {
        let (stream, consumer) = (self.stream.clone(), std::mem::take(&mut self.consumer));
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move { stream.delete_consumer(&consumer).await.is_ok() });
        }
    }
}
