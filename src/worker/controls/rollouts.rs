//! Reading and changing the rollouts for this worker's machines, and the little that is kept of those it watches.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use parking_lot::Mutex;

use crate::{
    domain::{
        gate::rollout::{Rollouts, update::RolloutUpdate},
        target::Target,
        time::Millis,
    },
    nats::{
        Connection, NatsError,
        stores::rollouts::{RolloutChange, RolloutStore},
        workers::{clock::Clock, clusters::Clusters},
    },
};

/// Every cluster writes at the same moment when a rollout begins, and each conflict means that one has succeeded.
const WRITE_ATTEMPTS: usize = 32;

pub struct RolloutAccess {
    pub store: RolloutStore,
    cluster: String,
    clusters: Clusters,
    clock: Arc<Clock>,
    /// Each target's queued updates, by the sequence of their events. There is at most one for each delivery that is
    /// being taken in.
    queued: Mutex<HashMap<Target, BTreeMap<u64, RolloutUpdate>>>,
    watched: Mutex<HashMap<Target, Watched>>,
}

#[derive(Clone, Copy, Default)]
pub struct Watched {
    pub sequence: u64,
    /// See [`Rollouts::checksum_for`].
    pub checksum: u64,
    forgotten_at: Millis,
}

/// An update that every read of the target's rollouts stores first, until this is dropped.
///
/// A site's newest event is often admitted before an older one, and must still find the older event's waves.
pub struct QueuedUpdate {
    access: Arc<RolloutAccess>,
    target: Target,
    sequence: u64,
}

impl QueuedUpdate {
    pub async fn store(self) -> Result<(), NatsError> {
        self.access.update(&self.target, None).await.map(drop)
    }
}

impl Drop for QueuedUpdate {
    fn drop(&mut self) {
        let mut queued = self.access.queued.lock();
        let updates = queued.entry(self.target.clone()).or_default();
        updates.remove(&self.sequence);
        if updates.is_empty() {
            queued.remove(&self.target);
        }
    }
}

impl RolloutAccess {
    pub fn new(connection: &Connection, cluster: &str, clock: Arc<Clock>) -> Self {
        Self {
            store: RolloutStore::new(connection),
            cluster: cluster.into(),
            clusters: Clusters::new(connection),
            clock,
            queued: Mutex::default(),
            watched: Mutex::default(),
        }
    }

    pub fn queue(self: &Arc<Self>, target: Target, sequence: u64, update: RolloutUpdate) -> QueuedUpdate {
        self.queued.lock().entry(target.clone()).or_default().insert(sequence, update);
        QueuedUpdate { access: self.clone(), target, sequence }
    }

    /// Gives the target's rollouts, once they have `update` and all that is queued.
    pub async fn update(&self, target: &Target, update: Option<RolloutUpdate>) -> Result<Arc<Rollouts>, NatsError> {
        let queued = self.queued.lock().get(target).cloned().unwrap_or_default();
        let (updates, mut known) = (queued.into_values().chain(update).collect::<Vec<_>>(), Vec::new());
        for _ in 0..WRITE_ATTEMPTS {
            let (before, read) = self.store.read(target).await?;
            if known.is_empty() && updates.iter().any(|update| update.needs_clusters(&before)) {
                known = self.clusters.names().await?;
            }
            let mut rollouts = before.clone();
            updates.iter().for_each(|update| update.apply(&mut rollouts, &known, self.clock.now().server));
            if rollouts == before || self.store.write(target, &mut rollouts, &read).await? {
                return Ok(Arc::new(rollouts));
            }
        }
        Err(NatsError::Contended(format!("the rollouts of {target}")))
    }

    pub fn watched(&self, target: &Target) -> Watched {
        self.watched.lock().get(target).copied().unwrap_or_default()
    }

    /// Called when a new watch begins, since the server may have lost the rollouts.
    pub fn forget_watched(&self) {
        self.watched.lock().clear();
    }

    pub fn see(&self, RolloutChange { target, sequence, rollouts }: &RolloutChange) {
        let (checksum, forgotten_at) = (rollouts.checksum_for(&self.cluster), rollouts.forgotten_at());
        self.watched.lock().insert(target.clone(), Watched { sequence: *sequence, checksum, forgotten_at });
    }

    /// Removes the rollouts that bear on no event any more, also those of deleted Decofiles.
    pub async fn remove_forgotten(&self) -> Result<(), NatsError> {
        let now = self.clock.now().server;
        let forgotten: Vec<_> = self.watched.lock().extract_if(|_, it| it.forgotten_at <= now).collect();
        for (target, _) in forgotten {
            let (rollouts, read) = self.store.read(&target).await?;
            if rollouts.forgotten_at() <= now {
                self.store.erase(&read).await?;
            }
        }
        Ok(())
    }
}
