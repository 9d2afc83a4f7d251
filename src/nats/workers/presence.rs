//! Which of a cluster's workers are alive.
//!
//! Each worker has a consumer of its own that no message ever matches, and keeps pulls waiting on it. The server drops
//! those pulls as soon as the worker's connection closes, and they expire if the worker is frozen or cut off. So a
//! worker is alive while a pull waits. That takes no write to any stream, and no further permission.

use std::{convert::Infallible, time::Duration};

use async_nats::{
    StatusCode,
    jetstream::consumer::{
        AckPolicy, DeliverPolicy, PullConsumer,
        pull::{self, BatchConfig},
    },
};
use futures::future::try_join_all;
use tokio::time::Instant;

use crate::{
    nats::{
        Connection, NatsError,
        connection::DEADLINE,
        jetstream::{
            cursor::{Puller, server_status},
            stream::Stream,
        },
    },
    wire::presence::WorkerReport,
};

/// Pulls overlap, so that a worker which is only slow always has one waiting.
const PULL_EVERY: Duration = Duration::from_secs(1);
const PULL_LIFE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Presence {
    stream: Stream,
    cluster: String,
}

/// This worker's own consumer.
pub struct Announcement {
    name: String,
    puller: Puller,
}

impl Presence {
    pub fn new(connection: &Connection, cluster: &str) -> Self {
        Self { stream: Stream::new(connection, connection.names().publish_stream()), cluster: cluster.into() }
    }

    fn name(&self, id: u64) -> String {
        format!("{}{id:016x}", self.stream.connection.names().presence(&self.cluster))
    }

    /// Creates this worker's consumer, which the server removes once no pull has waited for `kept_for`.
    pub async fn announce(
        &self,
        id: u64,
        report: &WorkerReport,
        kept_for: Duration,
    ) -> Result<Announcement, NatsError> {
        let connection = &self.stream.connection;
        let config = pull::Config {
            name: Some(self.name(id)),
            description: serde_json::to_string(report).ok(),
            // No message matches this filter, since the subject of a replay request goes on to name its target.
            filter_subject: connection.names().subject(&format!("replay.{}", self.cluster)),
            deliver_policy: DeliverPolicy::New,
            ack_policy: AckPolicy::None,
            headers_only: true,
            memory_storage: true,
            num_replicas: 1,
            inactive_threshold: kept_for.max(PULL_LIFE),
            ..pull::Config::default()
        };
        let created = self.stream.create_consumer(config).await;
        if created.is_err() {
            // The name may still belong to a consumer on a server that is down.
            self.withdraw(id).await;
        }
        let puller = Puller::new(connection, created?).await?;
        Ok(Announcement { name: self.name(id), puller })
    }

    /// Deletes the worker's consumer. If that fails, the server removes the consumer later.
    pub async fn withdraw(&self, id: u64) {
        let _ = tokio::time::timeout(Duration::from_secs(1), self.stream.delete_consumer(&self.name(id))).await;
    }

    /// The workers that have a consumer, whether or not they are alive.
    pub async fn listed(&self) -> Result<Vec<u64>, NatsError> {
        let (names, prefix) =
            (self.stream.consumer_names().await?, self.stream.connection.names().presence(&self.cluster));
        Ok(names.iter().filter_map(|name| u64::from_str_radix(name.strip_prefix(&prefix)?, 16).ok()).collect())
    }

    /// `None` if the worker has no consumer, which says nothing about the worker.
    pub async fn is_alive(&self, id: u64) -> Result<Option<bool>, NatsError> {
        Ok(self.stream.consumer(&self.name(id)).await?.as_ref().map(is_pulled))
    }

    /// The reports of the workers among `ids` that are alive.
    pub async fn reports(&self, ids: impl IntoIterator<Item = u64>) -> Result<Vec<(u64, WorkerReport)>, NatsError> {
        let report = async |id: u64| match self.stream.consumer(&self.name(id)).await {
            Ok(Some(consumer)) if is_pulled(&consumer) => {
                let description = consumer.cached_info().config.description.as_deref().unwrap_or("");
                Ok(Some((id, serde_json::from_str(description).unwrap_or_default())))
            }
            Err(refused @ NatsError::Refused(_)) => Err(refused),
            Ok(_) | Err(_) => Ok(None),
        };
        Ok(try_join_all(ids.into_iter().map(report)).await?.into_iter().flatten().collect())
    }
}

fn is_pulled(consumer: &PullConsumer) -> bool {
    consumer.cached_info().num_waiting > 0
}

impl Announcement {
    /// Keeps pulls waiting until that fails. The server answers each expired pull with a time-out, which shows that it
    /// still has the consumer.
    pub async fn keep_up(&mut self) -> Result<Infallible, NatsError> {
        let (mut next_pull, mut last_heard) = (Instant::now(), Instant::now());
        loop {
            let patience = (PULL_LIFE + DEADLINE).saturating_sub(last_heard.elapsed());
            let Ok(ended) = tokio::time::timeout_at(next_pull, self.puller.receive(patience)).await else {
                self.puller.pull(BatchConfig { batch: 1, expires: Some(PULL_LIFE), ..BatchConfig::default() }).await?;
                next_pull = Instant::now() + PULL_EVERY;
                continue;
            };
            if server_status(&ended?) != Some(StatusCode::TIMEOUT) {
                return Err(NatsError::Interrupted(self.name.clone()));
            }
            last_heard = Instant::now();
        }
    }
}
