//! What is done every few seconds, at a cost that does not grow with the number of sites.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use tokio::time::Instant;

use super::Worker;
use crate::{
    domain::{order::Checkpoint, reason::Reason},
    nats::{
        NatsError,
        clock::ServerTime,
        clusters::Clusters,
        letters::{LetterFilter, Letters},
    },
};

const EVERY: Duration = Duration::from_secs(5);
const CLOCK_EVERY: Duration = Duration::from_secs(60);

/// What was last seen, so that nothing is done twice.
struct Upkeep {
    checkpoint: Option<Checkpoint>,
    letters: Option<(u64, u64)>,
    clock_read: Instant,
}

pub async fn nats(worker: Arc<Worker>) {
    let mut upkeep = Upkeep { checkpoint: None, letters: None, clock_read: Instant::now() };
    loop {
        if let Err(error) = upkeep.once(&worker).await {
            tracing::debug!(%error, "upkeep failed");
        }
        worker.parked.lock().forget_overdue();
        tokio::time::sleep(EVERY.min(worker.settings.ack_wait / 4)).await;
    }
}

impl Upkeep {
    async fn once(&mut self, worker: &Worker) -> Result<(), NatsError> {
        let (bus, cluster) = (&worker.bus, worker.cluster());
        if bus.missed_a_stream() {
            crate::nats::topology::ensure_streams(bus, worker.settings.replicas).await?;
            self.checkpoint = None;
        }
        if self.clock_read.elapsed() > CLOCK_EVERY {
            worker.clock.adjust(ServerTime::new(bus, cluster).read().await?);
            self.clock_read = Instant::now();
        }
        let membership = *worker.membership.lock();
        if let Some(membership) = membership
            && let Some(consumer) = Clusters::new(bus).joined(cluster, membership).await?
        {
            worker.metrics.backlog.set(consumer.backlog.try_into().unwrap_or(i64::MAX));
            let reached = Checkpoint { epoch: membership.epoch, finished: consumer.ack_floor };
            if self.checkpoint != Some(reached) {
                Clusters::new(bus).checkpoint(cluster, reached).await?;
                self.checkpoint = Some(reached);
            }
        }
        self.count_letters(worker).await
    }

    async fn count_letters(&mut self, worker: &Worker) -> Result<(), NatsError> {
        let letters = Letters::new(&worker.bus);
        let state = letters.state().await?;
        if self.letters == Some(state) {
            return Ok(());
        }
        for reason in Reason::of_dead_letters() {
            let open = letters
                .count(LetterFilter { cluster: Some(worker.cluster()), reason: Some(reason), target: None })
                .await?;
            worker.metrics.dead_letters(reason).set(open.try_into().unwrap_or(i64::MAX));
        }
        self.letters = Some(state);
        Ok(())
    }
}

pub async fn kubernetes(worker: Arc<Worker>) {
    loop {
        let failure = worker.kube.ping().await.err().filter(|error| !error.was_answered());
        worker.kube_answers.store(failure.is_none(), Ordering::Relaxed);
        if let Some(error) = &failure {
            tracing::warn!(%error, "waiting for Kubernetes");
        }
        tokio::time::sleep(if failure.is_some() { EVERY / 5 } else { EVERY }).await;
    }
}
