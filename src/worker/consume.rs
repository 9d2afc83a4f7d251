//! Pulls events while there are free slots, and finds the consumer again whenever it is lost.

use std::{sync::Arc, time::Duration};

use tokio::sync::OwnedSemaphorePermit;

use super::Worker;
use crate::nats::{
    NatsError,
    inbox::{Delivery, Inbox, Reply},
};

const LARGEST_BATCH: usize = 64;
const AFTER_FAILURE: Duration = Duration::from_secs(1);

/// Ends when the worker drains.
pub async fn run(worker: Arc<Worker>) {
    let (mut was_member, mut inbox) = (false, None);
    let forever = async {
        loop {
            let Err(error) = consume(&worker, &mut was_member, &mut inbox).await;
            tracing::warn!(%error, "looking for the cluster's consumer again");
            let lost = worker.membership.lock().take().is_some();
            if let Some(inbox) = inbox.take() {
                worker.tasks.spawn(inbox.close());
            }
            tokio::time::sleep(if lost { AFTER_FAILURE / 10 } else { AFTER_FAILURE }).await;
        }
    };
    worker.draining.run_until_cancelled(forever).await;
    if let Some(inbox) = inbox {
        inbox.close().await;
    }
}

async fn consume(
    worker: &Arc<Worker>,
    was_member: &mut bool,
    inbox: &mut Option<Inbox>,
) -> Result<std::convert::Infallible, NatsError> {
    let Worker { bus, settings, .. } = &**worker;
    let connections = bus.connections();
    bus.ensure_streams(settings.replicas).await?;
    worker.clock.adjust(bus, &settings.cluster).await?;
    let membership = bus.join(&settings.cluster, settings.ack_wait, *was_member).await?;
    *was_member = true;
    let inbox = inbox.insert(Inbox::open(bus, &settings.cluster, membership, connections).await?);
    *worker.membership.lock() = Some(membership);
    let heartbeat = (membership.ack_wait.min(settings.ack_wait) / 3).max(Duration::from_millis(100));
    loop {
        if !inbox.is_waiting() {
            // Slots are not held while we wait for events: retries need them too.
            drop(worker.slots.acquire().await);
            inbox.ask(worker.slots.available_permits().clamp(1, LARGEST_BATCH)).await?;
        }
        if let Some(delivery) = inbox.next().await? {
            let slot = worker.slots.clone().try_acquire_owned().ok();
            worker.tasks.spawn(attend(worker.clone(), delivery, slot, heartbeat));
        }
    }
}

/// Takes one event in, telling NATS meanwhile that it is being worked on.
async fn attend(worker: Arc<Worker>, delivery: Delivery, slot: Option<OwnedSemaphorePermit>, heartbeat: Duration) {
    let (subject, sequence) = (delivery.receipt.subject.clone(), delivery.message.sequence);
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
    let beat = async {
        loop {
            tokio::time::sleep(heartbeat).await;
            let _ = worker.bus.reply(&subject, Reply::Working).await;
        }
    };
    let reply = tokio::select! {
        done = work => done.unwrap_or_else(|error| {
            tracing::warn!(sequence, %error, "an event will be taken in again");
            Some(Reply::AgainIn(AFTER_FAILURE))
        }),
        () = worker.aborting.cancelled() => Some(Reply::AgainIn(Duration::ZERO)),
        () = beat => None,
    };
    if let Some(reply) = reply {
        let _ = worker.bus.reply(&subject, reply).await;
    }
}
