//! The publish stream: storing publishes and replay requests, and reading them again.

use async_nats::HeaderMap;

use super::{
    Connection, NatsError,
    message::{StoredMessage, headers, millis},
    stream::Stream,
};
use crate::{
    domain::{target::Target, time::Millis},
    wire::{
        Encoding,
        proto::{PublishEvent, ReplayRequest},
    },
};

#[derive(Clone)]
pub struct Events(Stream);

/// Where a stream put a message.
#[derive(Clone, Copy, Debug)]
pub struct Placed {
    pub sequence: u64,
    /// It held one with the same id already, and `sequence` is that one's.
    pub duplicate: bool,
}

impl From<async_nats::jetstream::publish::PublishAck> for Placed {
    fn from(ack: async_nats::jetstream::publish::PublishAck) -> Self {
        Self { sequence: ack.sequence, duplicate: ack.duplicate }
    }
}

fn publish_headers(target: &Target, event: &PublishEvent, traceparent: &str) -> HeaderMap {
    let id = if event.id.is_empty() { String::new() } else { format!("{}:{}", target.tokens(), event.id) };
    headers([("Content-Type", Encoding::Json.content_type()), ("Nats-Msg-Id", &id), ("traceparent", traceparent)])
}

impl Events {
    pub fn new(connection: &Connection) -> Self {
        Self(Stream::new(connection, connection.names().publish_stream()))
    }

    /// The most bytes that `event` may take as JSON.
    pub fn room_for(&self, target: &Target, event: &PublishEvent, traceparent: &str) -> usize {
        self.0.connection.room_beside(&publish_headers(target, event, traceparent))
    }

    pub async fn publish(&self, target: &Target, event: &PublishEvent, traceparent: &str) -> Result<Placed, NatsError> {
        let (connection, headers) = (&self.0.connection, publish_headers(target, event, traceparent));
        Ok(connection.store(&connection.names().publish(target), headers, Encoding::Json.encode(event)).await?.into())
    }

    pub async fn request_replay(
        &self,
        cluster: &str,
        target: &Target,
        request: &ReplayRequest,
    ) -> Result<(), NatsError> {
        let (connection, headers) = (&self.0.connection, headers([("Content-Type", Encoding::Json.content_type())]));
        connection
            .store(&connection.names().replay(cluster, target), headers, Encoding::Json.encode(request))
            .await
            .map(drop)
    }

    pub async fn get(&self, sequence: u64) -> Result<Option<StoredMessage>, NatsError> {
        self.0.get(sequence).await
    }

    pub async fn last_publish(&self, target: &Target) -> Result<Option<StoredMessage>, NatsError> {
        self.0.last_on(&self.0.connection.names().publish(target)).await
    }

    pub async fn last_sequence(&self) -> Result<u64, NatsError> {
        Ok(self.0.info().await?.state.last_sequence)
    }

    /// The targets that have a publish in the stream.
    pub async fn targets(&self) -> Result<Vec<Target>, NatsError> {
        let names = self.0.connection.names();
        let subjects = self.0.subjects(&names.subject("publish.>")).await?;
        Ok(subjects.iter().filter_map(|subject| Target::from_tokens(names.after("publish", subject)?).ok()).collect())
    }

    /// When the stream was created. Before that, its sequences meant other events.
    pub async fn created(&self) -> Result<Millis, NatsError> {
        Ok(millis(self.0.info().await?.created))
    }
}
