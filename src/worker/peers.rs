//! Telling a worker that has died from one that is slow, so that its targets and events need not wait for `--ack-wait`.

use std::{collections::HashSet, convert::Infallible, sync::Arc, time::Duration};

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::scheduler::Scheduler;
use crate::nats::{
    NatsError,
    workers::{clusters::Clusters, presence::Presence},
};

const BETWEEN_QUESTIONS: Duration = Duration::from_millis(200);
/// A worker that is only taking events in holds no lease that could show its death. So every worker's presence is
/// checked this often while any delivered event is unacknowledged.
const BETWEEN_ROLL_CALLS: Duration = Duration::from_millis(500);

pub struct Peers {
    pub own: u64,
    pub cluster: String,
    pub clusters: Clusters,
    pub presence: Presence,
    pub scheduler: Arc<Scheduler>,
    pub draining: CancellationToken,
}

impl Peers {
    /// Ends when the worker drains.
    pub async fn run(self) {
        self.draining.run_until_cancelled(self.find_the_gone()).await;
    }

    /// A worker counts as gone only if two checks in a row find no pull waiting, since a worker that moves to another
    /// server has none for a moment.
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
                match self.presence.is_alive(worker).await {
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
                    tracing::info!("another worker shows no sign of life, so its work is taken over");
                    gone.insert(*worker);
                }
            }
        }
    }

    async fn listed_if_events_are_out(&self) -> Result<Option<Vec<u64>>, NatsError> {
        match self.clusters.consumer(&self.cluster).await? {
            Some(consumer) if consumer.backlog > consumer.undelivered => self.presence.listed().await.map(Some),
            _ => Ok(None),
        }
    }
}
