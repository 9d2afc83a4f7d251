//! Claiming the targets that are due: for retries, for late pods, and for what other workers have left.

use std::{sync::Arc, time::Duration};

use futures::future::join;
use tokio::{sync::Semaphore, task::JoinHandle};

use super::{Lane, Scheduler};
use crate::{
    domain::{machine::effect::Disposition, record::schedule::Due, target::Target},
    worker::{
        driver::{Drivers, Slot},
        pacer::LONGEST_PACED_WAIT,
        shutdown::Shutdown,
    },
};

/// Targets that fall due together are claimed one after the other, unless a claim takes longer than this.
const SPACING: Duration = Duration::from_millis(5);

pub struct Claims {
    scheduler: Arc<Scheduler>,
    drivers: Arc<Drivers>,
    slots: Arc<Semaphore>,

    shutdown: Shutdown,
}

impl Claims {
    pub fn new(scheduler: Arc<Scheduler>, drivers: Arc<Drivers>, slots: Arc<Semaphore>, shutdown: Shutdown) -> Self {
        Self { scheduler, drivers, slots, shutdown }
    }

    pub async fn run(self) {
        self.shutdown.draining.run_until_cancelled(join(self.follow_news(), self.retry())).await;
        // The worker treats a component that returns as a fault, so this one never returns.
        std::future::pending().await
    }

    async fn follow_news(&self) -> Option<()> {
        loop {
            let (target, slot) = (self.scheduler.next_due(Lane::News).await, self.slot().await?);
            if let Some(claim) = self.start(target, slot) {
                let _ = tokio::time::timeout(SPACING, claim).await;
            }
        }
    }

    async fn retry(&self) -> Option<()> {
        loop {
            let (target, mut slot) = (self.scheduler.next_due(Lane::Retries).await, self.slot().await?);
            // This extra permit is dropped together with the slot, and so shows when the owner has given the slot up.
            let done = Arc::new(Semaphore::new(1));
            slot.extend(done.clone().try_acquire_owned());
            let attempt = async {
                self.start(target, slot);
                let _ = tokio::time::timeout(LONGEST_PACED_WAIT, done.acquire()).await;
            };
            self.drivers.pacer.in_turn(attempt).await;
        }
    }

    /// Each lane waits for one slot at a time, so new events are never behind more than two claims.
    async fn slot(&self) -> Option<Slot> {
        Some(vec![self.slots.clone().acquire_owned().await.ok()?])
    }

    fn start(&self, target: Target, slot: Slot) -> Option<JoinHandle<()>> {
        let due = self.scheduler.begin_claim(&target)?;
        Some(self.shutdown.tasks.spawn(claim(self.scheduler.clone(), self.drivers.clone(), target, due, slot)))
    }
}

async fn claim(scheduler: Arc<Scheduler>, drivers: Arc<Drivers>, target: Target, due: Due, slot: Slot) {
    let done = drivers.claim(&target, due, slot).await;
    match done.disposition {
        _ if done.took_lease => scheduler.claimed(&target, due),
        Disposition::NoHead => scheduler.record_removed(&target, u64::MAX),
        Disposition::Failed(error) => {
            tracing::debug!(%target, %error, "could not lease a target that is due");
            scheduler.claim_failed(&target, due);
        }
        _ => {}
    }
}
