//! Seeing one delivery through: handing it to its target's machine, and answering the consumer as that decides.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::future::OptionFuture;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use super::{
    Backlog, Decoder, Postponed,
    postponed::minds_the_decofile,
    turns::{Asked, Turns},
};
use crate::{
    domain::{
        machine::{effect::Disposition, input},
        target::Target,
    },
    nats::{
        NatsError,
        workers::inbox::{Acks, Delivery},
    },
    worker::{
        controls::{QueuedUpdate, RolloutAccess},
        driver::Drivers,
        scheduler::Scheduler,
        watches::DecofileIndex,
    },
};

const AFTER_FAILURE: Duration = Duration::from_secs(1);
/// The base of the delay for an event that has lost its place in line. The delay doubles with each delivery.
const WHEN_CROWDED_OUT: Duration = Duration::from_secs(2);
const MOST_DOUBLINGS: u32 = 5;

/// About what a delivery takes in memory, with its task.
pub(super) fn size_in_hand(delivery: &Delivery) -> usize {
    delivery.message.payload.len() + (4 << 10)
}

/// The slot that a delivery has taken already, or else the means to wait for one.
pub(super) struct SlotClaim {
    pub taken: Option<OwnedSemaphorePermit>,
    pub slots: Arc<Semaphore>,
    pub draining: CancellationToken,
}

impl SlotClaim {
    /// `None` if the worker drains first.
    async fn slot(self) -> Option<OwnedSemaphorePermit> {
        match self.taken {
            Some(slot) => Some(slot),
            None => self.draining.run_until_cancelled(self.slots.acquire_owned()).await?.ok(),
        }
    }
}

pub struct Handler {
    pub drivers: Arc<Drivers>,
    pub acks: Acks,
    pub postponed: Arc<Postponed>,
    pub decofiles: Arc<DecofileIndex>,
    pub scheduler: Arc<Scheduler>,
    pub rollouts: Arc<RolloutAccess>,
    pub backlog: Backlog,
    pub turns: Arc<Turns>,
}

impl Handler {
    /// Every `heartbeat`, NATS is told that the event is being worked on.
    pub(super) async fn handle(
        &self,
        delivery: Delivery,
        queued: Option<QueuedUpdate>,
        decoder: &Decoder,
        slot: SlotClaim,
        heartbeat: Duration,
    ) {
        let subject = delivery.ack_address.subject.clone();
        let take_in = async {
            match OptionFuture::from(queued.map(QueuedUpdate::store)).await {
                Some(Err(_)) => self.acks.redeliver_in(&subject, AFTER_FAILURE).await,
                _ => self.take_in(delivery, &subject, decoder, slot).await,
            }
        };
        tokio::select! {
            // If the answer cannot be sent, the event comes again after --ack-wait.
            _ = take_in => {}
            never = self.keep_in_progress(&subject, heartbeat) => match never {},
        }
    }

    async fn keep_in_progress(&self, subject: &str, every: Duration) -> Infallible {
        loop {
            tokio::time::sleep(every).await;
            let _ = self.acks.in_progress(subject).await;
        }
    }

    async fn take_in(
        &self,
        delivery: Delivery,
        subject: &str,
        decoder: &Decoder,
        mut slot: SlotClaim,
    ) -> Result<(), NatsError> {
        if let Some(delay) = self.backlog.delay(&delivery, decoder).await {
            return self.acks.redeliver_in(subject, delay).await;
        }
        let (sequence, size, times) = (delivery.message.sequence, size_in_hand(&delivery), delivery.times_delivered);
        let Some((target, mut delivery)) = decoder.decode(delivery) else { return self.acks.ack(subject).await };
        // Ops' requests do not wait behind a site's publishes.
        let turn = match delivery.request.is_none().then(|| self.turns.ask(&target, sequence, size)) {
            None => None,
            Some(Asked::Granted(turn)) => Some(turn),
            Some(Asked::Queued(queued)) => {
                slot.taken = None;
                match slot.draining.run_until_cancelled(queued.wait()).await {
                    Some(Some(turn)) => Some(turn),
                    Some(None) => {
                        return self
                            .acks
                            .redeliver_in(subject, WHEN_CROWDED_OUT * (1 << times.min(MOST_DOUBLINGS)))
                            .await;
                    }
                    None => return self.acks.redeliver_in(subject, Duration::ZERO).await,
                }
            }
        };
        let Some(slot) = slot.slot().await else { return self.acks.redeliver_in(subject, Duration::ZERO).await };
        delivery.watched_head = self.scheduler.head(&target);
        let seems_superseded = delivery.watched_head > Some(delivery.event.rank);
        let admission = self.admit(&target, delivery, subject, slot);
        match turn {
            Some(turn) => turn.during(seems_superseded, admission).await,
            None => admission.await,
        }
    }

    async fn admit(
        &self,
        target: &Target,
        mut delivery: input::Delivery,
        subject: &str,
        slot: OwnedSemaphorePermit,
    ) -> Result<(), NatsError> {
        let sequence = delivery.event.rank.order.sequence;
        delivery.keep_at = self.scheduler.retention().map(|retention| retention.keep_at(delivery.event.published_at));
        let (decofile_before, rollouts_before) =
            (self.decofiles.fingerprint(target), self.rollouts.watched(target).sequence);
        match self.drivers.deliver(target, delivery, slot).await {
            Disposition::Nothing | Disposition::NoHead => Ok(()),
            Disposition::Ack => self.acks.ack(subject).await,
            Disposition::Redeliver(delay) => self.acks.redeliver_in(subject, delay).await,
            Disposition::Blocked(_) => self.acks.redeliver_in(subject, AFTER_FAILURE).await,
            Disposition::Failed(error) => {
                tracing::warn!(sequence, %error, "an event will be taken in again");
                self.acks.redeliver_in(subject, AFTER_FAILURE).await
            }
            Disposition::Postpone { rank, delay, reason } => {
                self.acks.redeliver_in(subject, delay).await?;
                self.postponed.add(target, rank, subject, delay, reason);
                // What the event waits for may have come during its admission, when it was not yet on the list of those
                // to wake.
                let decofile_changed =
                    minds_the_decofile(reason) && self.decofiles.fingerprint(target) != decofile_before;
                let rollouts_changed = self.rollouts.watched(target).sequence != rollouts_before;
                if decofile_changed || rollouts_changed || self.scheduler.head(target) > Some(rank) {
                    self.postponed.forget(target, rank);
                    self.acks.redeliver_in(subject, Duration::ZERO).await?;
                }
                Ok(())
            }
        }
    }
}
