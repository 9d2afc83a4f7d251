//! Pulling events while there are free slots, and finding the consumer again whenever it is lost.

mod backlog;
mod decode;
mod handler;
mod postponed;
mod turns;

use std::{convert::Infallible, sync::Arc, time::Duration};

use tokio::{
    sync::{Semaphore, watch},
    time::Instant,
};

pub use self::{
    backlog::Backlog,
    handler::Handler,
    postponed::{Postponed, Wake},
    turns::Turns,
};
use self::{
    decode::Decoder,
    handler::{SlotClaim, size_in_hand},
};
use super::{
    Settings,
    readiness::{Need, Readiness},
    shutdown::Shutdown,
};
use crate::nats::{
    Connection, NatsError,
    setup::topology::{self, NewStreams},
    workers::{
        clock::{Clock, ServerTime},
        clusters::{Clusters, Membership},
        inbox::{BATCH_BYTES, Delivery, Inbox},
    },
};

const LARGEST_BATCH: usize = 64;
const AFTER_FAILURE: Duration = Duration::from_secs(1);
/// A consumer that is silent for this long is replaced, which is safe because the new one starts from the cluster's
/// checkpoint. An election among the NATS servers takes less time.
const STALLED_AFTER: Duration = Duration::from_secs(20);
const SHORTEST_HEARTBEAT: Duration = Duration::from_millis(100);

/// The consumer that this worker has joined. `None` while the worker is looking for the consumer.
pub type Joined = watch::Receiver<Option<Membership>>;

/// Tells the other components whether this worker has its consumer.
pub struct JoinStatus {
    pub joined: watch::Sender<Option<Membership>>,
    pub readiness: Arc<Readiness>,
}

impl JoinStatus {
    fn join(&self, membership: Membership) {
        self.joined.send_replace(Some(membership));
        self.readiness.set(Need::Consumer, None);
    }

    /// Says whether the worker had its consumer until now.
    fn leave(&self, error: &NatsError) -> bool {
        self.readiness.set(Need::Consumer, Some(error.into()));
        self.joined.send_replace(None).is_some()
    }
}

pub struct Intake {
    connection: Connection,
    decoder: Decoder,
    ack_wait: Duration,
    new_streams: NewStreams,
    clock: Arc<Clock>,
    slots: Arc<Semaphore>,
    status: JoinStatus,
    handler: Arc<Handler>,
    shutdown: Shutdown,
    /// The bytes of the events that are being taken in. They are outside the memory budget, so pulling pauses while
    /// they exceed [`BATCH_BYTES`].
    bytes_in_hand: watch::Sender<usize>,
}

impl Intake {
    pub fn new(
        connection: &Connection,
        settings: &Settings,
        clock: Arc<Clock>,
        slots: Arc<Semaphore>,
        status: JoinStatus,
        handler: Handler,
        shutdown: Shutdown,
    ) -> Self {
        Self {
            connection: connection.clone(),
            decoder: Decoder { names: connection.names().clone(), cluster: settings.cluster.clone() },
            ack_wait: settings.ack_wait,
            new_streams: settings.new_streams(),
            clock,
            slots,
            status,
            handler: Arc::new(handler),
            shutdown,
            bytes_in_hand: watch::Sender::new(0),
        }
    }

    /// Ends when the worker drains.
    pub async fn run(self) {
        let mut inbox = None;
        self.shutdown.draining.run_until_cancelled(self.keep_consuming(&mut inbox)).await;
        if let Some(inbox) = inbox {
            inbox.close().await;
        }
        // Postponed events are handed to the other workers, but only once none can be added: an event that is still
        // being taken in may yet be postponed. The drain ends every admission, so this wait ends too.
        drop(self.bytes_in_hand.subscribe().wait_for(|bytes| *bytes == 0).await);
        for subject in self.handler.postponed.hand_over() {
            if self.handler.acks.redeliver_in(&subject, Duration::ZERO).await.is_err() {
                break;
            }
        }
    }

    async fn keep_consuming(&self, inbox: &mut Option<Inbox>) {
        let (clusters, cluster) = (Clusters::new(&self.connection), &self.decoder.cluster);
        let (mut last_received, mut last_answered) = (None, Instant::now());
        loop {
            let Err(error) = self.consume(inbox, last_received).await;
            tracing::warn!(%error, "looking for the cluster's consumer again");
            let was_joined = self.status.leave(&error);
            if let Some(failed) = inbox.take() {
                last_received = Some(failed.last_received);
                self.shutdown.tasks.spawn(failed.close());
            }
            if was_joined || !clusters.consumer_is_stalled(cluster).await {
                last_answered = Instant::now();
            } else if last_answered.elapsed() > STALLED_AFTER {
                tracing::warn!("replacing the cluster's consumer, which has stopped answering");
                // A stalled consumer may not confirm its own deletion.
                let _ = clusters.delete_consumer(cluster).await;
                last_answered = Instant::now();
            }
            tokio::time::sleep(if was_joined { AFTER_FAILURE / 10 } else { AFTER_FAILURE }).await;
        }
    }

    /// `last_received` is the sequence of the last event that the previous inbox received, if this process has had one.
    async fn consume(&self, inbox: &mut Option<Inbox>, last_received: Option<u64>) -> Result<Infallible, NatsError> {
        let (connection, cluster) = (&self.connection, &self.decoder.cluster);
        topology::ensure_streams(connection, self.new_streams).await?;
        self.clock.adjust(ServerTime::new(connection, cluster).read().await?);
        let inbox = inbox.insert(Inbox::open(connection, cluster, self.ack_wait, last_received.is_some()).await?);
        self.status.join(inbox.membership);
        let heartbeat = (inbox.membership.ack_wait.min(self.ack_wait) / 3).max(SHORTEST_HEARTBEAT);
        if let Some(last_received) = last_received {
            for delivery in inbox.garbled_events(last_received).await? {
                self.take(delivery, heartbeat);
            }
        }
        loop {
            if !inbox.is_pulling() {
                drop(self.bytes_in_hand.subscribe().wait_for(|bytes| *bytes <= BATCH_BYTES).await);
                // No slot is held while we wait for events, because retries need them too.
                drop(self.slots.acquire().await);
                connection.check_streams()?;
                inbox.pull(self.slots.available_permits().clamp(1, LARGEST_BATCH)).await?;
            }
            if let Some(delivery) = inbox.next().await? {
                self.take(delivery, heartbeat);
            }
        }
    }

    fn take(&self, delivery: Delivery, heartbeat: Duration) {
        self.clock.catch_up_with(delivery.message.time);
        let (size, bytes_in_hand) = (size_in_hand(&delivery), self.bytes_in_hand.clone());
        bytes_in_hand.send_modify(|bytes| *bytes += size);
        // The slot is taken now if there is one, so that the next pull counts it.
        let taken = self.slots.clone().try_acquire_owned().ok();
        let slot = SlotClaim { taken, slots: self.slots.clone(), draining: self.shutdown.draining.clone() };
        let (handler, decoder) = (self.handler.clone(), self.decoder.clone());
        // The update is queued here, in the order of delivery, since the tasks below run in any order.
        let queued = decoder
            .rollout_update(&delivery)
            .map(|(target, update)| handler.rollouts.queue(target, delivery.message.sequence, update));
        self.shutdown.tasks.spawn(async move {
            handler.handle(delivery, queued, &decoder, slot, heartbeat).await;
            bytes_in_hand.send_modify(|bytes| *bytes -= size);
        });
    }
}
