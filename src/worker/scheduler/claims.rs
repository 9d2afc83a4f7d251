//! Claiming the targets that are due: for retries, for late pods, and for what other workers have left.

use std::{sync::Arc, time::Duration};

use tokio::sync::Semaphore;

use super::Scheduler;
use crate::{
    domain::{machine::effect::Disposition, schedule::Due, target::Target},
    worker::{
        driver::{Drivers, Slot},
        shutdown::Shutdown,
    },
};

/// Targets that fall due together are claimed this far apart while new events are being served, so as not to slow those.
const SPACING: Duration = Duration::from_millis(5);

pub struct Claims {
    scheduler: Arc<Scheduler>,
    drivers: Arc<Drivers>,
    slots: Arc<Semaphore>,
    all_slots: usize,
    shutdown: Shutdown,
}

impl Claims {
    /// None of the `slots` may be in use yet.
    pub fn new(scheduler: Arc<Scheduler>, drivers: Arc<Drivers>, slots: Arc<Semaphore>, shutdown: Shutdown) -> Self {
        Self { scheduler, drivers, all_slots: slots.available_permits(), slots, shutdown }
    }

    pub async fn run(self) {
        self.shutdown.draining.run_until_cancelled(self.keep_claiming()).await;
        // The worker takes a component that ends for a fault.
        std::future::pending().await
    }

    async fn keep_claiming(&self) -> Option<()> {
        // The other half of the slots is kept for new events.
        let share = self.all_slots.div_ceil(2);
        let free_share = Arc::new(Semaphore::new(share));
        loop {
            let target = self.scheduler.next_due().await;
            let slot: Slot =
                vec![free_share.clone().acquire_owned().await.ok()?, self.slots.clone().acquire_owned().await.ok()?];
            let Some(due) = self.scheduler.begin_claim(&target) else { continue };
            let claim = claim(self.scheduler.clone(), self.drivers.clone(), target, due, slot);
            let _ = tokio::time::timeout(SPACING, self.shutdown.tasks.spawn(claim)).await;
            let (in_use, used_by_claims) =
                (self.all_slots - self.slots.available_permits(), share - free_share.available_permits());
            if in_use > used_by_claims {
                tokio::time::sleep(SPACING).await;
            }
        }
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
