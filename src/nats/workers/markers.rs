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

use crate::nats::{Connection, NatsError, connection::error::absent_on, jetstream::stream::Stream};

#[derive(Clone)]
pub struct Markers {
    stream: Stream,
    name_prefix: String,
}

/// This worker's subscription. The client renews it on each reconnection.
pub struct Binding(Subject, #[expect(dead_code, reason = "held until dropped")] Subscriber);

impl Markers {
    pub fn new(connection: &Connection, cluster: &str) -> Self {
        let names = connection.names();
        Self { stream: Stream::new(connection, names.publish_stream()), name_prefix: names.connection_marker(cluster) }
    }

    fn name(&self, worker: u64) -> String {
        format!("{}{worker:016x}", self.name_prefix)
    }

    /// The cluster's workers that have a marker.
    pub async fn listed(&self) -> Result<Vec<u64>, NatsError> {
        let names = self.stream.consumer_names().await?;
        Ok(names
            .iter()
            .filter_map(|name| u64::from_str_radix(name.strip_prefix(&self.name_prefix)?, 16).ok())
            .collect())
    }

    pub async fn subscribe(&self) -> Result<Binding, NatsError> {
        self.stream.connection.reply_subject().await.map(|(subject, subscriber)| Binding(subject, subscriber))
    }

    /// The server removes it once it has been unbound for `life`.
    pub async fn create(&self, worker: u64, binding: &Binding, life: Duration) -> Result<(), NatsError> {
        let connection = &self.stream.connection;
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
        self.stream
            .api("CONSUMER.CREATE", connection.jetstream().create_consumer_on_stream(config, &self.stream.name))
            .await
            .map(drop)
    }

    /// `None` if the worker has no marker, which says nothing about it.
    pub async fn is_connected(&self, worker: u64) -> Result<Option<bool>, NatsError> {
        let found =
            self.stream.connection.jetstream().get_consumer_from_stream(self.name(worker), self.stream.name.clone());
        let found: Option<PushConsumer> =
            absent_on(ErrorCode::CONSUMER_NOT_FOUND, self.stream.api("CONSUMER.INFO", found).await)?;
        Ok(found.map(|consumer| consumer.cached_info().push_bound))
    }

    pub async fn delete(&self, worker: u64) -> Result<(), NatsError> {
        self.stream.delete_consumer(&self.name(worker)).await
    }
}
