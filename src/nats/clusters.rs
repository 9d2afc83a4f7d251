//! A cluster's place in the publish stream: its consumer, the stream's epoch, and a checkpoint that outlives both.

use std::time::Duration;

use async_nats::jetstream::ErrorCode;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{NatsError, absent_on, connection::Connection, state::Key, stream::StreamInfo};
use crate::domain::{
    order::{Checkpoint, Epoch},
    time::Millis,
};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Membership {
    pub epoch: u64,
    /// When the consumer was created, which tells it from its successors.
    pub consumer: Millis,
    pub ack_wait: Duration,
}

#[derive(Debug, Deserialize)]
pub struct ConsumerInfo {
    created: jiff::Timestamp,
    config: ConsumerConfig,
    ack_floor: Place,
    delivered: Place,
    num_pending: u64,
    num_ack_pending: u64,
}

#[derive(Debug, Deserialize)]
struct ConsumerConfig {
    #[serde(default)]
    ack_wait: u64,
}

#[derive(Debug, Deserialize)]
struct Place {
    stream_seq: u64,
}

impl ConsumerInfo {
    pub fn is(&self, membership: &Membership) -> bool {
        Millis::from(self.created) == membership.consumer
    }

    /// Events that have no final result yet.
    pub fn backlog(&self) -> u64 {
        self.num_pending.saturating_add(self.num_ack_pending)
    }

    /// Events that no worker has been given yet.
    pub fn unseen(&self) -> u64 {
        self.num_pending
    }

    pub fn handed_out(&self) -> u64 {
        self.delivered.stream_seq
    }

    pub fn finished(&self) -> u64 {
        self.ack_floor.stream_seq
    }
}

impl Connection {
    /// `<stream>.<consumer>`
    pub(super) fn consumer_path(&self, cluster: &str) -> String {
        format!("{}.{}", self.names().publish_stream(), self.names().consumer(cluster))
    }

    pub async fn consumer(&self, cluster: &str) -> Result<Option<ConsumerInfo>, NatsError> {
        let info = self.api(&format!("CONSUMER.INFO.{}", self.consumer_path(cluster)), Value::Null).await;
        absent_on(ErrorCode::CONSUMER_NOT_FOUND, info)
    }

    pub async fn clusters(&self) -> Result<Vec<String>, NatsError> {
        #[derive(Deserialize)]
        struct Listed {
            consumers: Option<Vec<String>>,
        }
        let listed: Listed = self.api(&format!("CONSUMER.NAMES.{}", self.names().publish_stream()), json!({})).await?;
        let prefix = self.names().consumer("");
        let names = listed.consumers.unwrap_or_default();
        Ok(names.iter().filter_map(|name| name.strip_prefix(&prefix).map(str::to_owned)).collect())
    }

    /// Finds the cluster's consumer, or creates it. `was_member` says that this process has had one before.
    pub async fn join(&self, cluster: &str, ack_wait: Duration, was_member: bool) -> Result<Membership, NatsError> {
        let name = self.names().publish_stream();
        let stream = self.stream_info(&name).await?;
        let epoch = self.epoch(&stream).await?;
        let info = match self.consumer(cluster).await? {
            Some(info) => info,
            None => {
                let finished = self.starting_point(cluster, epoch, &stream, was_member).await?;
                let config = json!({
                    "durable_name": self.names().consumer(cluster),
                    "deliver_policy": "by_start_sequence", "opt_start_seq": finished.saturating_add(1),
                    "ack_policy": "explicit", "ack_wait": u64::try_from(ack_wait.as_nanos()).unwrap_or(0),
                    "max_deliver": -1, "max_ack_pending": -1,
                });
                let operation = format!("CONSUMER.DURABLE.CREATE.{}", self.consumer_path(cluster));
                let info = self.api(&operation, json!({ "stream_name": name, "config": config })).await?;
                tracing::info!(cluster, after_sequence = finished, "created the cluster's consumer");
                info
            }
        };
        if self.stream_info(&name).await?.created != stream.created {
            return Err(NatsError::Interrupted(name));
        }
        Ok(Membership { epoch, consumer: info.created.into(), ack_wait: Duration::from_nanos(info.config.ack_wait) })
    }

    async fn epoch(&self, stream: &StreamInfo) -> Result<u64, NatsError> {
        let oldest = (stream.state.messages > 0).then(|| stream.state.first_ts.into());
        for _ in 0..3 {
            let (known, version) = self.read(Key::Epoch).await?;
            let epoch = Epoch::of(known, stream.created.into(), oldest);
            if known == Some(epoch) || self.write(Key::Epoch, &epoch, &version).await?.is_some() {
                return Ok(epoch.epoch);
            }
        }
        Err(NatsError::Contended("the epoch".into()))
    }

    /// The sequence after which a new consumer starts. It is stored first, so that all workers choose alike.
    async fn starting_point(
        &self,
        cluster: &str,
        epoch: u64,
        stream: &StreamInfo,
        was_member: bool,
    ) -> Result<u64, NatsError> {
        let key = Key::Checkpoint(cluster);
        for _ in 0..3 {
            let (known, version) = self.read::<Checkpoint>(key).await?;
            let finished = match known {
                Some(known) if known.epoch == epoch => return Ok(known.finished),
                None if !was_member && self.clusters().await?.iter().any(|other| other != cluster) => {
                    stream.state.last_seq
                }
                _ => 0,
            };
            if self.write(key, &Checkpoint { epoch, finished }, &version).await?.is_some() {
                return Ok(finished);
            }
        }
        Err(NatsError::Contended("the checkpoint".into()))
    }

    pub async fn checkpoint(&self, cluster: &str, reached: Checkpoint) -> Result<(), NatsError> {
        let (known, version) = self.read::<Checkpoint>(Key::Checkpoint(cluster)).await?;
        if known < Some(reached) {
            self.write(Key::Checkpoint(cluster), &reached, &version).await?;
        }
        Ok(())
    }

    /// Whether the cluster's consumer gives no answer although its stream does, as when it has lost its quorum.
    pub async fn consumer_is_stalled(&self, cluster: &str) -> bool {
        matches!(self.consumer(cluster).await, Err(NatsError::Api(_) | NatsError::Timeout(_)))
            && self.stream_info(&self.names().publish_stream()).await.is_ok()
    }

    pub async fn delete_consumer(&self, cluster: &str) -> Result<(), NatsError> {
        self.api::<IgnoredAny>(&format!("CONSUMER.DELETE.{}", self.consumer_path(cluster)), Value::Null).await.map(drop)
    }

    /// Removes a cluster's consumer and state. Its results and dead letters stay.
    pub async fn retire(&self, cluster: &str) -> Result<(), NatsError> {
        let stream = self.state_stream();
        for kind in ["target", "note"] {
            self.purge(&stream, &self.state_subject(&format!("{kind}.{cluster}.>"))).await?;
        }
        for key in [Key::Clock(cluster), Key::Checkpoint(cluster)] {
            self.purge(&stream, &key.subject(self)).await?;
        }
        self.delete_consumer(cluster).await
    }
}
