//! Pulls events while there are free slots, and finds the consumer again whenever it is lost.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::FutureExt;
use tokio::{
    sync::{OwnedSemaphorePermit, watch},
    time::Instant,
};

use super::Worker;
use crate::nats::{
    NatsError,
    clock::ServerTime,
    clusters::Clusters,
    inbox::{Acks, BATCH_BYTES, Delivery, Inbox},
};

const LARGEST_BATCH: usize = 64;
const AFTER_FAILURE: Duration = Duration::from_secs(1);

/// Longer than an election. A consumer silent for this long is replaced, which the checkpoint makes safe.
const STALLED: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug)]
pub enum Reply {
    Done,
    Working,
    AgainIn(Duration),
}

pub async fn reply_to(bus: &crate::nats::Connection, subject: &str, reply: Reply) -> Result<(), NatsError> {
    let acks = Acks::new(bus);
    match reply {
        Reply::Done => acks.ack(subject).await,
        Reply::Working => acks.in_progress(subject).await,
        Reply::AgainIn(delay) => acks.redeliver_in(subject, delay).await,
    }
}

struct Consumer {
    worker: Arc<Worker>,
    inbox: Option<Inbox>,
    /// The last sequence received before the inbox failed. `None` until we have had one.
    failed_after: Option<u64>,
    /// The size of the events that are being taken in.
    in_hand: watch::Sender<usize>,
}

/// Ends when the worker drains.
pub async fn run(worker: Arc<Worker>) {
    let mut consumer =
        Consumer { worker: worker.clone(), inbox: None, failed_after: None, in_hand: watch::Sender::new(0) };
    let mut fine_at = Instant::now();
    let forever = async {
        loop {
            let Err(error) = consumer.consume().await;
            tracing::warn!(%error, "looking for the cluster's consumer again");
            let lost = worker.membership.lock().take().is_some();
            if let Some(inbox) = consumer.inbox.take() {
                consumer.failed_after = Some(inbox.last_received);
                worker.tasks.spawn(inbox.close());
            }
            if lost || !Clusters::new(&worker.bus).consumer_is_stalled(worker.cluster()).await {
                fine_at = Instant::now();
            } else if fine_at.elapsed() > STALLED {
                tracing::warn!("replacing the cluster's consumer, which has stopped answering");
                // A stalled consumer may not confirm its own deletion.
                let _ = Clusters::new(&worker.bus).delete_consumer(worker.cluster()).await;
                fine_at = Instant::now();
            }
            tokio::time::sleep(if lost { AFTER_FAILURE / 10 } else { AFTER_FAILURE }).await;
        }
    };
    worker.draining.run_until_cancelled(forever).await;
    if let Some(inbox) = consumer.inbox {
        inbox.close().await;
    }
}

impl Consumer {
    async fn consume(&mut self) -> Result<Infallible, NatsError> {
        let worker = &self.worker;
        let Worker { bus, settings, .. } = &**worker;
        crate::nats::topology::ensure_streams(bus, settings.replicas).await?;
        worker.clock.adjust(ServerTime::new(bus, &settings.cluster).read().await?);
        let inbox = self
            .inbox
            .insert(Inbox::open(bus, &settings.cluster, settings.ack_wait, self.failed_after.is_some()).await?);
        let membership = inbox.membership;
        *worker.membership.lock() = Some(membership);
        let heartbeat = (membership.ack_wait.min(settings.ack_wait) / 3).max(Duration::from_millis(100));
        let take = |delivery: Delivery| {
            let (size, in_hand) = (delivery.message.payload.len(), self.in_hand.clone());
            in_hand.send_modify(|bytes| *bytes += size);
            let attended = attend(worker.clone(), delivery, worker.slots.clone().try_acquire_owned().ok(), heartbeat);
            worker.tasks.spawn(attended.map(move |()| in_hand.send_modify(|bytes| *bytes -= size)));
        };
        if let Some(last) = self.failed_after {
            inbox.garbled_events(last).await?.into_iter().for_each(take);
        }
        loop {
            if !inbox.is_pulling() {
                drop(self.in_hand.subscribe().wait_for(|bytes| *bytes <= BATCH_BYTES).await);
                // Slots are not held while we wait for events: retries need them too.
                drop(worker.slots.acquire().await);
                inbox.pull(worker.slots.available_permits().clamp(1, LARGEST_BATCH)).await?;
            }
            inbox.next().await?.into_iter().for_each(take);
        }
    }
}

/// Takes one event in, telling NATS meanwhile that it is being worked on.
async fn attend(worker: Arc<Worker>, delivery: Delivery, slot: Option<OwnedSemaphorePermit>, heartbeat: Duration) {
    let (subject, sequence) = (delivery.ack_address.subject.clone(), delivery.message.sequence);
    let work = async {
        let slot = match slot {
            Some(slot) => slot,
            None => match worker.draining.run_until_cancelled(worker.slots.clone().acquire_owned()).await {
                Some(Ok(slot)) => slot,
                _ => return Ok(Some(Reply::AgainIn(Duration::ZERO))),
            },
        };
        Box::pin(worker.take_in(delivery, slot)).await
    };
    let renewals = async {
        loop {
            tokio::time::sleep(heartbeat).await;
            let _ = crate::worker::consume::reply_to(&worker.bus, &subject, Reply::Working).await;
        }
    };
    let reply = tokio::select! {
        done = work => done.unwrap_or_else(|error| {
            tracing::warn!(sequence, %error, "an event will be taken in again");
            Some(Reply::AgainIn(AFTER_FAILURE))
        }),
        () = worker.aborting.cancelled() => Some(Reply::AgainIn(Duration::ZERO)),
        () = renewals => None,
    };
    if let Some(reply) = reply {
        let _ = crate::worker::consume::reply_to(&worker.bus, &subject, reply).await;
    }
}
