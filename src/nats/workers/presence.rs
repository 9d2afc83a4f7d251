//! Which of a cluster's workers are alive.
//!
//! Each keeps pulling from a consumer of its own that no message ever matches, and the server removes that consumer
//! soon after the pulls stop. So it takes no write to any stream, and no permission beyond those that a worker has.

use std::time::Duration;

use async_nats::{
    StatusCode,
    jetstream::consumer::{
        AckPolicy, DeliverPolicy, PullConsumer,
        pull::{self, BatchConfig},
    },
};
use futures::future::try_join_all;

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

const PULL: Duration = Duration::from_secs(3);
const IDLE_LIFE: Duration = Duration::from_secs(5);
/// Longer than a live worker takes from the end of one pull to the next.
const BETWEEN_PULLS: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Presence {
    stream: Stream,
    cluster: String,
}

/// This worker's own consumer.
pub struct Announcement {
    pub id: u64,
    stream: Stream,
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

    pub async fn announce(&self, report: &WorkerReport) -> Result<Announcement, NatsError> {
        let (id, connection) = (fastrand::u64(..), &self.stream.connection);
        let config = pull::Config {
            name: Some(self.name(id)),
            description: serde_json::to_string(report).ok(),
            // A replay request's subject goes on to name its target.
            filter_subject: connection.names().subject(&format!("replay.{}", self.cluster)),
            deliver_policy: DeliverPolicy::New,
            ack_policy: AckPolicy::None,
            headers_only: true,
            memory_storage: true,
            num_replicas: 1,
            inactive_threshold: IDLE_LIFE,
            ..pull::Config::default()
        };
        let puller = Puller::new(connection, self.stream.create_consumer(config).await?).await?;
        Ok(Announcement { id, stream: self.stream.clone(), name: self.name(id), puller })
    }

    /// The ids that are listed. A consumer on a server that is down stays listed.
    pub async fn listed(&self) -> Result<Vec<u64>, NatsError> {
        let (names, prefix) =
            (self.stream.consumer_names().await?, self.stream.connection.names().presence(&self.cluster));
        Ok(names.iter().filter_map(|name| u64::from_str_radix(name.strip_prefix(&prefix)?, 16).ok()).collect())
    }

    /// The reports of those of the workers `ids` whose consumers are being pulled from.
    pub async fn reports(&self, ids: impl IntoIterator<Item = u64>) -> Result<Vec<(u64, WorkerReport)>, NatsError> {
        let report = async |id: u64| match self.pulled_consumer(id).await {
            Ok(Some(consumer)) => {
                let description = consumer.cached_info().config.description.as_deref().unwrap_or("");
                Ok(Some((id, serde_json::from_str(description).unwrap_or_default())))
            }
            Err(refused @ NatsError::Refused(_)) => Err(refused),
            Ok(None) | Err(_) => Ok(None),
        };
        Ok(try_join_all(ids.into_iter().map(report)).await?.into_iter().flatten().collect())
    }

    /// A cluster can fail to remove an idle consumer, and then goes on describing it. Only a pull shows a live worker.
    async fn pulled_consumer(&self, id: u64) -> Result<Option<PullConsumer>, NatsError> {
        let (name, is_pulled) = (self.name(id), |consumer: &PullConsumer| consumer.cached_info().num_waiting > 0);
        let consumer = self.stream.consumer(&name).await?;
        if consumer.as_ref().is_none_or(is_pulled) {
            return Ok(consumer);
        }
        tokio::time::sleep(BETWEEN_PULLS).await;
        Ok(self.stream.consumer(&name).await?.filter(is_pulled))
    }
}

impl Announcement {
    /// Keeps the consumer alive until that fails.
    pub async fn keep_up(&mut self) -> Result<std::convert::Infallible, NatsError> {
        loop {
            self.puller.pull(BatchConfig { batch: 1, expires: Some(PULL), ..BatchConfig::default() }).await?;
            if server_status(&self.puller.receive(PULL + DEADLINE).await?) != Some(StatusCode::TIMEOUT) {
                return Err(NatsError::Interrupted(self.name.clone()));
            }
        }
    }

    /// If this fails, the server removes the consumer a moment later.
    pub async fn withdraw(self) {
        let _ = tokio::time::timeout(Duration::from_secs(1), self.stream.delete_consumer(&self.name)).await;
    }
}
