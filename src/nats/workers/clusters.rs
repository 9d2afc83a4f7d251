//! Each cluster's place in the publish stream: its consumer, the stream's epoch, and a checkpoint that outlives both.

use std::time::Duration;

use async_nats::jetstream::{
    consumer::{self, AckPolicy, DeliverPolicy, PullConsumer, pull},
    stream,
};

use super::{clock::ServerTime, inbox::Acks};
use crate::{
    domain::{
        event::order::{Checkpoint, Epoch},
        time::Millis,
    },
    nats::{
        Connection, NatsError,
        jetstream::{message::millis, stream::Stream},
        stores::{
            epoch::{self, WRITE_ATTEMPTS},
            records::Records,
            state::StateBucket,
            versions::VersionStore,
        },
    },
};

#[derive(Clone)]
pub struct Clusters {
    pub(in crate::nats) stream: Stream,
    state: StateBucket,
}

/// The consumer that a worker has joined.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Membership {
    pub epoch: Epoch,
    /// When the consumer was created, which tells it from a later one of the same name.
    pub consumer: Millis,
    pub ack_wait: Duration,
}

/// How far a cluster's consumer has come.
#[derive(Clone, Copy, Debug)]
pub struct ConsumerState {
    pub created: Millis,
    /// The events that have no final result yet.
    pub backlog: u64,
    /// The events that no worker has been given yet.
    pub undelivered: u64,
    /// The highest sequence that a worker has been given.
    pub last_delivered: u64,
    /// How many deliveries the consumer has made.
    pub deliveries: u64,
    /// Every event up to this sequence is acknowledged.
    pub ack_floor: u64,
    /// Whether the consumer has a `max_deliver`, and below whether it has a `max_ack_pending`. A worker sets neither.
    pub limits_deliveries: bool,
    pub limits_pending: bool,
}

/// The most events that [`Clusters::recall_latest`] asks for. That is several times what a worker holds at the default
/// `--concurrency`.
const MOST_RECALLED: usize = 1024;

impl ConsumerState {
    /// The sequence up to which every event is finished. The ack floor alone does not say, since a consumer that began
    /// in the middle of the stream may have no floor until its first acknowledgement.
    pub fn finished_up_to(&self) -> u64 {
        if self.backlog == self.undelivered { self.last_delivered } else { self.ack_floor }
    }
}

impl From<&consumer::Info> for ConsumerState {
    fn from(info: &consumer::Info) -> Self {
        Self {
            created: millis(info.created),
            backlog: info.num_pending.saturating_add(info.num_ack_pending as u64),
            undelivered: info.num_pending,
            last_delivered: info.delivered.stream_sequence,
            deliveries: info.delivered.consumer_sequence,
            ack_floor: info.ack_floor.stream_sequence,
            limits_deliveries: info.config.max_deliver > 0,
            limits_pending: info.config.max_ack_pending > 0,
        }
    }
}

fn checkpoint_key(cluster: &str) -> String {
    format!("cluster.{cluster}")
}

impl Clusters {
    pub fn new(connection: &Connection) -> Self {
        Self {
            stream: Stream::new(connection, connection.names().publish_stream()),
            state: StateBucket::new(connection),
        }
    }

    pub(in crate::nats) fn consumer_name(&self, cluster: &str) -> String {
        self.stream.connection.names().consumer(cluster)
    }

    /// The clusters that have a consumer, in alphabetical order.
    pub async fn names(&self) -> Result<Vec<String>, NatsError> {
        let (consumers, prefix) = (self.stream.consumer_names().await?, self.consumer_name(""));
        let mut names: Vec<String> =
            consumers.iter().filter_map(|name| name.strip_prefix(&prefix).map(str::to_owned)).collect();
        names.sort();
        Ok(names)
    }

    pub async fn consumer(&self, cluster: &str) -> Result<Option<ConsumerState>, NatsError> {
        Ok(self.stream.consumer(&self.consumer_name(cluster)).await?.map(|consumer| consumer.cached_info().into()))
    }

    /// The consumer's state, if it is still the one that was joined.
    pub async fn joined(&self, cluster: &str, membership: Membership) -> Result<Option<ConsumerState>, NatsError> {
        Ok(self.consumer(cluster).await?.filter(|state| state.created == membership.consumer))
    }

    /// Builds the ack subject for an event that was not delivered to this worker. The server goes by the stream
    /// sequence in the subject, and only checks that the delivery's number is a recent one.
    pub(in crate::nats) fn ack_subject(&self, cluster: &str, sequence: u64, state: &ConsumerState) -> String {
        format!("$JS.ACK.{}.{}.1.{sequence}.{}.0.0", self.stream.name, self.consumer_name(cluster), state.deliveries)
    }

    /// Has the consumer redeliver its latest unacknowledged events, whichever worker has them.
    pub async fn recall_latest(&self, cluster: &str) -> Result<(), NatsError> {
        let (Some(state), acks) = (self.consumer(cluster).await?, Acks::new(&self.stream.connection)) else {
            return Ok(());
        };
        for sequence in (state.finished_up_to() + 1..=state.last_delivered).rev().take(MOST_RECALLED) {
            acks.redeliver_in(&self.ack_subject(cluster, sequence, &state), Duration::ZERO).await?;
        }
        Ok(())
    }

    /// Finds the cluster's consumer, or creates it. `rejoining` says that this process has had a consumer before.
    pub(in crate::nats) async fn join(
        &self,
        cluster: &str,
        ack_wait: Duration,
        rejoining: bool,
    ) -> Result<(Membership, PullConsumer), NatsError> {
        let stream = self.stream.info().await?;
        let epoch = epoch::current(&self.stream, &stream).await?;
        let consumer = match self.stream.consumer(&self.consumer_name(cluster)).await? {
            Some(consumer) => consumer,
            None => {
                let finished = self.starting_point(cluster, epoch.epoch, &stream, rejoining).await?;
                let config = pull::Config {
                    durable_name: Some(self.consumer_name(cluster)),
                    deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: finished.saturating_add(1) },
                    ack_policy: AckPolicy::Explicit,
                    ack_wait,
                    // An event that waits is delivered again and again, and stays unacknowledged meanwhile.
                    max_deliver: -1,
                    max_ack_pending: -1,
                    ..pull::Config::default()
                };
                let consumer = self.stream.create_consumer(config).await?;
                tracing::info!(cluster, after_sequence = finished, "created the cluster's consumer");
                consumer
            }
        };
        // The epoch was worked out for the stream that was read above, and is wrong if that has been recreated since.
        if self.stream.info().await?.created != stream.created {
            return Err(NatsError::Interrupted(self.stream.name.clone()));
        }
        let info = consumer.cached_info();
        Ok((Membership { epoch, consumer: millis(info.created), ack_wait: info.config.ack_wait }, consumer))
    }

    /// The sequence after which a new consumer starts. The choice is stored first, so that all workers make the same
    /// one.
    async fn starting_point(
        &self,
        cluster: &str,
        epoch: u64,
        stream: &stream::Info,
        rejoining: bool,
    ) -> Result<u64, NatsError> {
        let key = checkpoint_key(cluster);
        for _ in 0..WRITE_ATTEMPTS {
            let (known, version) = self.state.read::<Checkpoint>(&key).await?;
            let finished = match known {
                Some(known) if known.epoch == epoch => return Ok(known.finished),
                // A cluster that joins others must not be sent their old content.
                None if !rejoining && self.names().await?.iter().any(|other| other != cluster) => {
                    stream.state.last_sequence
                }
                _ => 0,
            };
            if self.state.write(&key, &Checkpoint { epoch, finished }, &version).await?.is_some() {
                return Ok(finished);
            }
        }
        Err(NatsError::Contended("the checkpoint".into()))
    }

    /// Moves the cluster's checkpoint forward, and never back.
    pub async fn checkpoint(&self, cluster: &str, reached: Checkpoint) -> Result<(), NatsError> {
        let key = checkpoint_key(cluster);
        let (known, version) = self.state.read::<Checkpoint>(&key).await?;
        if known < Some(reached) {
            self.state.write(&key, &reached, &version).await?;
        }
        Ok(())
    }

    /// Whether the cluster's consumer gives no answer although its stream does, as when it has lost its quorum.
    pub async fn consumer_is_stalled(&self, cluster: &str) -> bool {
        matches!(self.consumer(cluster).await, Err(NatsError::Api(_) | NatsError::Timeout(_)))
            && self.stream.info().await.is_ok()
    }

    pub async fn delete_consumer(&self, cluster: &str) -> Result<(), NatsError> {
        self.stream.delete_consumer(&self.consumer_name(cluster)).await
    }

    /// Removes a cluster's consumer, state and logs of versions. Its results and dead letters stay.
    pub async fn retire(&self, cluster: &str) -> Result<(), NatsError> {
        VersionStore::new(&self.stream.connection).purge_logs(cluster).await?;
        Records::new(&self.stream.connection, cluster).purge().await?;
        ServerTime::new(&self.stream.connection, cluster).purge().await?;
        self.state.stream.purge(&self.state.subject(&checkpoint_key(cluster))).await?;
        self.delete_consumer(cluster).await
    }
}
