//! Telling a worker that has died from one that is slow, so that its targets need not wait for their leases to run out.

use std::{collections::HashSet, convert::Infallible, sync::Arc, time::Duration};

use tokio_util::sync::CancellationToken;

use super::scheduler::Scheduler;
use crate::nats::{NatsError, markers::Markers};

const BETWEEN_QUESTIONS: Duration = Duration::from_millis(200);
const BETWEEN_OWN_CHECKS: Duration = Duration::from_secs(5);
const AFTER_A_WRONG_MARKER: Duration = Duration::from_secs(300);
const DELETE_WITHIN: Duration = Duration::from_secs(1);

pub struct Peers {
    pub own: u64,
    pub markers: Markers,
    pub scheduler: Arc<Scheduler>,
    /// A marker is of no use for longer than a lease lasts.
    pub lease_length: Duration,
    pub draining: CancellationToken,
}

impl Peers {
    /// Ends when the worker drains. Without a marker, its leases simply last their whole length.
    pub async fn run(self) {
        tokio::select! {
            never = self.keep_own_marker() => match never {},
            never = self.find_the_gone() => match never {},
            () = self.draining.cancelled() => {}
        }
        let _ = tokio::time::timeout(DELETE_WITHIN, self.markers.delete(self.own)).await;
    }

    async fn keep_own_marker(&self) -> Infallible {
        let binding = loop {
            match self.markers.subscribe().await {
                Ok(binding) => break binding,
                Err(_) => tokio::time::sleep(BETWEEN_OWN_CHECKS).await,
            }
        };
        loop {
            let check = async {
                match self.markers.is_connected(self.own).await? {
                    Some(true) => {}
                    None => self.markers.create(self.own, &binding, self.lease_length).await?,
                    // Some layout of servers hides our subscription, and the others must not take us for dead.
                    Some(false) => {
                        self.markers.delete(self.own).await?;
                        tokio::time::sleep(AFTER_A_WRONG_MARKER).await;
                    }
                }
                Ok::<_, NatsError>(())
            };
            if let Err(error) = check.await {
                tracing::debug!(%error, "other workers cannot see whether this one is connected");
            }
            tokio::time::sleep(BETWEEN_OWN_CHECKS).await;
        }
    }

    /// A worker that moves to another server is unbound for a moment, so it takes two answers in a row.
    async fn find_the_gone(&self) -> Infallible {
        let mut suspected = HashSet::new();
        loop {
            tokio::time::sleep(BETWEEN_QUESTIONS).await;
            let before = std::mem::take(&mut suspected);
            for worker in self.scheduler.silent_holders().into_iter().filter(|worker| *worker != self.own) {
                if !matches!(self.markers.is_connected(worker).await, Ok(Some(false))) {
                    continue;
                }
                suspected.insert(worker);
                if before.contains(&worker) {
                    tracing::info!("another worker has lost its connection, so its targets are taken over");
                    self.scheduler.worker_is_gone(worker);
                }
            }
        }
    }
}
