//! Reading many messages of a stream in order, through a short-lived consumer.
//!
//! A cursor never skips: when a message goes missing on the way, it fails.

use std::time::Duration;

use async_nats::{HeaderMap, StatusCode, Subscriber};
use futures::StreamExt;
use serde::Deserialize;
use serde_json::json;

use super::{
    NatsError,
    connection::{Connection, DEADLINE},
    stream::StoredMessage,
};
use crate::domain::time::Millis;

/// How long one wait for new messages lasts. A dead consumer shows by not ending it.
const WAIT: Duration = Duration::from_secs(2);
const IDLE_LIFE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
pub enum Start {
    First,
    Time(Millis),
}

#[derive(Clone, Debug)]
pub struct Scan {
    pub stream: String,
    pub filter: String,
    pub start: Start,
    pub headers_only: bool,
    /// The most messages on their way at once.
    pub batch: u64,
}

pub struct Cursor {
    bus: Connection,
    /// `<stream>.<consumer>`
    consumer: String,
    inbox: String,
    subscriber: Subscriber,
    batch: u64,
    connections: u64,
    received: u64,
    pending: u64,
    asked: u64,
}

impl Scan {
    pub fn new(stream: String, filter: String, start: Start) -> Self {
        Self { stream, filter, start, headers_only: false, batch: 32 }
    }

    pub fn headers_only(self) -> Self {
        Self { headers_only: true, batch: 1024, ..self }
    }

    pub async fn open(self, bus: &Connection) -> Result<Cursor, NatsError> {
        #[derive(Deserialize)]
        struct Created {
            num_pending: u64,
        }
        let name = format!("{:032x}", fastrand::u128(..));
        let (policy, time) = match self.start {
            Start::First => ("all", None),
            Start::Time(time) => ("by_start_time", Some(jiff::Timestamp::from(time))),
        };
        let config = json!({
            "name": name, "filter_subject": self.filter, "headers_only": self.headers_only,
            "deliver_policy": policy, "opt_start_time": time,
            "ack_policy": "none", "mem_storage": true, "num_replicas": 1,
            "inactive_threshold": IDLE_LIFE.as_nanos() as u64,
        });
        let consumer = format!("{}.{name}", self.stream);
        let connections = bus.connections();
        let (inbox, subscriber) = bus.mailbox().await?;
        let body = json!({ "stream_name": self.stream, "config": config });
        let Created { num_pending: pending } =
            bus.api(&format!("CONSUMER.CREATE.{consumer}.{}", self.filter), body).await?;
        let batch = self.batch;
        Ok(Cursor { bus: bus.clone(), consumer, inbox, subscriber, batch, connections, received: 0, pending, asked: 0 })
    }
}

impl Cursor {
    /// The next message, or `None` at the end of what the stream holds.
    pub async fn next(&mut self) -> Result<Option<StoredMessage>, NatsError> {
        while self.pending > 0 {
            if let Some(stored) = self.receive(json!({ "batch": self.batch, "no_wait": true })).await? {
                return Ok(Some(stored));
            }
        }
        Ok(None)
    }

    /// The next message, or `None` if none came for a moment.
    pub async fn follow(&mut self) -> Result<Option<StoredMessage>, NatsError> {
        self.receive(json!({ "batch": self.batch, "expires": WAIT.as_nanos() as u64 })).await
    }

    /// Whether the next call asks the server for another batch.
    pub fn between_batches(&self) -> bool {
        self.asked == 0
    }

    async fn receive(&mut self, request: serde_json::Value) -> Result<Option<StoredMessage>, NatsError> {
        let interrupted = || NatsError::Interrupted(self.consumer.split('.').next().unwrap_or("").into());
        if self.connections != self.bus.connections() {
            return Err(interrupted());
        }
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{}", self.consumer);
        let exchange = async {
            if self.asked == 0 {
                self.bus.pull(&subject, &self.inbox, request).await?;
                self.asked = self.batch;
            }
            self.subscriber.next().await.ok_or_else(interrupted)
        };
        let message = self.bus.exchange(&subject, DEADLINE, exchange).await?;
        // A stored message can carry a status line too. Only the server's own have no reply subject.
        match message.status.filter(|_| message.reply.is_none()) {
            Some(StatusCode::NOT_FOUND) => (self.asked, self.pending) = (0, 0),
            Some(StatusCode::TIMEOUT) => self.asked = 0,
            _ => {
                let next =
                    StoredMessage::delivered(message).filter(|(_, tag)| tag.consumer_sequence == self.received + 1);
                let (stored, tag) = next.ok_or_else(interrupted)?;
                (self.received, self.pending, self.asked) = (tag.consumer_sequence, tag.pending, self.asked - 1);
                return Ok(Some(stored));
            }
        }
        Ok(None)
    }
}

impl Drop for Cursor {
    /// If this is lost, the server removes the consumer once it has been idle.
    fn drop(&mut self) {
        let (bus, subject) = (self.bus.clone(), format!("$JS.API.CONSUMER.DELETE.{}", self.consumer));
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move { bus.request(&subject, HeaderMap::new(), "".into(), DEADLINE).await.is_ok() });
        }
    }
}
