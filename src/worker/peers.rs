//! Telling a worker that has died from one that is slow, so that its targets and events need not wait for `--ack-wait`.

use std::{collections::HashSet, convert::Infallible, sync::Arc, time::Duration};

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::scheduler::Scheduler;
use crate::nats::{
    NatsError,
    workers::{clusters::Clusters, markers::Markers},
};

const BETWEEN_QUESTIONS: Duration = Duration::from_millis(200);
/// A worker that is only taking events in holds no lease, so all are asked this often while any event is out.
const BETWEEN_ROLL_CALLS: Duration = Duration::from_secs(1);
const BETWEEN_OWN_CHECKS: Duration = Duration::from_secs(5);
const AFTER_A_WRONG_MARKER: Duration = Duration::from_secs(300);
const DELETE_WITHIN: Duration = Duration::from_secs(1);

pub struct Peers {
    pub own: u64,
    pub cluster: String,
    pub clusters: Clusters,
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
        let (mut suspected, mut gone) = (HashSet::new(), HashSet::new());
        let mut next_roll_call = Instant::now();
        loop {
            tokio::time::sleep(BETWEEN_QUESTIONS).await;
            let (before, mut asked) = (std::mem::take(&mut suspected), self.scheduler.silent_owners());
            asked.extend(before.difference(&gone));
            if next_roll_call <= Instant::now() {
                next_roll_call = Instant::now() + BETWEEN_ROLL_CALLS;
                if let Ok(Some(listed)) = self.listed_if_events_are_out().await {
                    gone.retain(|worker| listed.contains(worker));
                    asked.extend(listed);
                }
            }
            for worker in asked.into_iter().filter(|worker| *worker != self.own) {
                match self.markers.is_connected(worker).await {
                    Ok(Some(false)) => {
                        suspected.insert(worker);
                    }
                    Ok(_) => {
                        gone.remove(&worker);
                    }
                    Err(_) => {}
                }
            }
            for worker in suspected.intersection(&before) {
                self.scheduler.worker_is_gone(*worker);
                if !gone.contains(worker) && self.clusters.recall_latest(&self.cluster).await.is_ok() {
                    tracing::info!("another worker has lost its connection, so its work is taken over");
                    gone.insert(*worker);
                }
            }
        }
    }

    async fn listed_if_events_are_out(&self) -> Result<Option<Vec<u64>>, NatsError> {
        match self.clusters.consumer(&self.cluster).await? {
            Some(consumer) if consumer.backlog > consumer.undelivered => self.markers.listed().await.map(Some),
            _ => Ok(None),
        }
    }
}
