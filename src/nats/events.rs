//! The publish stream: storing publishes and replay requests, and reading them again.

use async_nats::HeaderMap;

use super::{
    Connection, NatsError,
    message::{StoredMessage, headers, millis},
    once::{self, Outgoing, Placed},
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

fn message_id(target: &Target, event: &PublishEvent) -> String {
    if event.id.is_empty() { String::new() } else { format!("{}:{}", target.tokens(), event.id) }
}

fn publish_headers(traceparent: &str) -> HeaderMap {
    headers([("Content-Type", Encoding::Json.content_type()), ("traceparent", traceparent)])
}

impl Events {
    pub fn new(connection: &Connection) -> Self {
        Self(Stream::new(connection, connection.names().publish_stream()))
    }

    /// The most bytes that `event` may take as JSON.
    pub fn room_for(&self, target: &Target, event: &PublishEvent, traceparent: &str) -> usize {
        let for_id = once::header_bytes(&message_id(target, event));
        self.0.connection.room_beside(&publish_headers(traceparent)).saturating_sub(for_id)
    }

    pub async fn publish(&self, target: &Target, event: &PublishEvent, traceparent: &str) -> Result<Placed, NatsError> {
        let (subject, id) = (self.0.connection.names().publish(target), message_id(target, event));
        let (headers, payload) = (publish_headers(traceparent), Encoding::Json.encode(event));
        self.0.store_once_unread(Outgoing { subject, id, headers, payload }).await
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
