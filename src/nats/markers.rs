//! Whether a worker is connected to NATS.
//!
//! Each subscribes to a push consumer of its own that no message ever matches. The server says that the consumer is
//! unbound as soon as that connection closes, and not while the worker is only slow or frozen.

use std::time::Duration;

use async_nats::{
    Subject, Subscriber,
    jetstream::{
        ErrorCode,
        consumer::{AckPolicy, DeliverPolicy, PushConsumer, push},
    },
};

use super::{Connection, NatsError, error::absent_on, stream::Stream};

#[derive(Clone)]
pub struct Markers(Stream);

/// This worker's subscription. The client renews it on each reconnection.
pub struct Binding(Subject, #[expect(dead_code, reason = "held until dropped")] Subscriber);

impl Markers {
    pub fn new(connection: &Connection) -> Self {
        Self(Stream::new(connection, connection.names().publish_stream()))
    }

    fn name(&self, worker: u64) -> String {
        self.0.connection.names().connection_marker(worker)
    }

    pub async fn subscribe(&self) -> Result<Binding, NatsError> {
        self.0.connection.reply_subject().await.map(|(subject, subscriber)| Binding(subject, subscriber))
    }

    /// The server removes it once it has been unbound for `life`.
    pub async fn create(&self, worker: u64, binding: &Binding, life: Duration) -> Result<(), NatsError> {
        let connection = &self.0.connection;
        let config = push::Config {
            name: Some(self.name(worker)),
            deliver_subject: binding.0.to_string(),
            filter_subject: connection.names().subject("replay.~none"),
            deliver_policy: DeliverPolicy::New,
            ack_policy: AckPolicy::None,
            headers_only: true,
            memory_storage: true,
            num_replicas: 1,
            inactive_threshold: life,
            ..push::Config::default()
        };
        self.0
            .api("CONSUMER.CREATE", connection.jetstream().create_consumer_on_stream(config, &self.0.name))
            .await
            .map(drop)
    }

    /// `None` if the worker has no marker, which says nothing about it.
    pub async fn is_connected(&self, worker: u64) -> Result<Option<bool>, NatsError> {
        let found = self.0.connection.jetstream().get_consumer_from_stream(self.name(worker), self.0.name.clone());
        let found: Option<PushConsumer> =
            absent_on(ErrorCode::CONSUMER_NOT_FOUND, self.0.api("CONSUMER.INFO", found).await)?;
        Ok(found.map(|consumer| consumer.cached_info().push_bound))
    }

    pub async fn delete(&self, worker: u64) -> Result<(), NatsError> {
        self.0.delete_consumer(&self.name(worker)).await
    }
}
