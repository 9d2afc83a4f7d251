//! Seeing one delivery through: handing it to its target's machine, and answering the consumer as that decides.

use std::{convert::Infallible, sync::Arc, time::Duration};

use tokio::sync::OwnedSemaphorePermit;

use super::{Decoder, Postponed};
use crate::{
    domain::machine::effect::Disposition,
    nats::{
        NatsError,
        inbox::{Acks, Delivery},
    },
    worker::{driver::Drivers, scheduler::Scheduler, watches::DecofileIndex},
};

const AFTER_FAILURE: Duration = Duration::from_secs(1);

pub struct Handler {
    pub drivers: Arc<Drivers>,
    pub acks: Acks,
    pub postponed: Arc<Postponed>,
    pub decofiles: Arc<DecofileIndex>,
    pub scheduler: Arc<Scheduler>,
}

impl Handler {
    /// `slot` gives none if the worker drains first. Every `heartbeat`, NATS is told that the event is being worked on.
    pub(super) async fn handle(
        &self,
        delivery: Delivery,
        decoder: &Decoder,
        slot: impl Future<Output = Option<OwnedSemaphorePermit>>,
        heartbeat: Duration,
    ) {
        let subject = delivery.ack_address.subject.clone();
        tokio::select! {
            // If the answer cannot be sent, the event comes again after --ack-wait.
            _ = self.take_in(delivery, &subject, decoder, slot) => {}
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
        slot: impl Future<Output = Option<OwnedSemaphorePermit>>,
    ) -> Result<(), NatsError> {
        let Some(slot) = slot.await else { return self.acks.redeliver_in(subject, Duration::ZERO).await };
        let sequence = delivery.message.sequence;
        let Some((target, mut delivery)) = decoder.decode(delivery) else { return self.acks.ack(subject).await };
        delivery.watched_head = self.scheduler.head(&target);
        delivery.keep_at = self.scheduler.retention().map(|retention| retention.keep_at(delivery.event.published_at));
        let decofile_before = self.decofiles.fingerprint(&target);
        match self.drivers.deliver(&target, delivery, slot).await {
            Disposition::Nothing | Disposition::NoHead => Ok(()),
            Disposition::Ack => self.acks.ack(subject).await,
            Disposition::Redeliver(delay) => self.acks.redeliver_in(subject, delay).await,
            Disposition::Failed(error) => {
                tracing::warn!(sequence, %error, "an event will be taken in again");
                self.acks.redeliver_in(subject, AFTER_FAILURE).await
            }
            Disposition::Postpone { rank, delay, reason } => {
                self.acks.redeliver_in(subject, delay).await?;
                self.postponed.add(&target, rank, subject, delay, reason);
                // What it waits for may have come while it was being looked at, and so before it was on the list.
                let decofile_changed =
                    reason.waits_for_decofile() && self.decofiles.fingerprint(&target) != decofile_before;
                if decofile_changed || self.scheduler.head(&target) > Some(rank) {
                    self.acks.redeliver_in(subject, Duration::ZERO).await?;
                }
                Ok(())
            }
        }
    }
}
