//! Leases the targets that are due: retries, late pods, and what other workers have left.

use std::{sync::Arc, time::Duration};

use tokio::sync::Semaphore;

use super::{
    Worker,
    board::Call,
    driver::{Driver, Slots},
    tenure::Tenure,
};
use crate::domain::record::Record;

/// Retries that fall due together start this far apart while new events are being served, so as not to crowd them.
const SPACING: Duration = Duration::from_millis(5);
const EARLY: Duration = Duration::from_millis(500);

pub async fn run(worker: Arc<Worker>) {
    let all = usize::from(worker.settings.concurrency);
    // The other half of the slots is kept for new events.
    let share = all.div_ceil(2);
    let background = Arc::new(Semaphore::new(share));
    loop {
        worker.board.wanted().await;
        let (Ok(part), Ok(slot)) =
            (background.clone().acquire_owned().await, worker.slots.clone().acquire_owned().await)
        else {
            return;
        };
        if worker.draining.is_cancelled() {
            drop((part, slot));
            return std::future::pending().await;
        }
        if let Some(call) = worker.board.call() {
            let claimed = worker.tasks.spawn(claim(worker.clone(), call, (slot, Some(part))));
            let _ = tokio::time::timeout(SPACING, claimed).await;
            if all - worker.slots.available_permits() > share - background.available_permits() {
                tokio::time::sleep(SPACING).await;
            }
        }
    }
}

async fn claim(worker: Arc<Worker>, call: Call, slots: Slots) {
    let (site, tenure) = (worker.sites.open(&call.target), Tenure::begin(worker.settings.ack_wait));
    let soon = worker.clock.now().server + EARLY;
    let take = |record: &mut Record| {
        let late = call.late_sum.is_some_and(|sum| sum != record.pods.sum);
        let wanted = record.lease.is_some() || record.due_at.is_some_and(|at| at <= soon) || late || call.nudged;
        let taken = if wanted && record.head.is_some() { record.take_lease(tenure.lease, call.watched) } else { None };
        (taken, record.head.is_none())
    };
    match worker.update(&site, take).await {
        Ok((Some(record), _)) => {
            worker.board.answered(&call);
            Driver::spawn(&worker, site, record, tenure, slots);
        }
        Ok((None, true)) => worker.board.forget(&call.target, u64::MAX),
        Ok((None, false)) => {}
        Err(error) => tracing::debug!(target = %call.target, %error, "could not lease a target that is due"),
    }
}
