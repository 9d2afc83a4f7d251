//! Removing the versions that are past `--keep-versions`, and the oldest when the store is filling up.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, sleep_until},
};

use crate::{
    domain::{
        target::Target,
        versions::retention::{Limit, Pruning, prune},
    },
    nats::{
        Connection, NatsError,
        setup::{layout::Store, survey::StreamState},
        stores::{
            records::Records,
            versions::{VersionStore, pruning::NOTICE_LIFE},
        },
        workers::{clock::Clock, clusters::Clusters},
    },
    worker::{Settings, sweep::Share},
};

/// Room is made once the store is this full. The storage alert fires above this, so an alert means that no more
/// versions can be removed.
const FILLING: f64 = 0.75;
const EMPTY_ENOUGH: f64 = 0.65;
/// While room is made, the store is measured again each time this part of its limit has been scanned.
const STEP: f64 = 0.03;
const BETWEEN_LOOKS: Duration = Duration::from_secs(1);
const BETWEEN_TARGETS: Duration = Duration::from_millis(20);
/// The first pass comes early, so that a worker which is restarted every day still prunes.
const FIRST_PASS_WITHIN: Duration = Duration::from_secs(1800);

pub struct Pruner {
    connection: Connection,
    store: VersionStore,
    cluster: String,
    keep: Duration,
    clock: Arc<Clock>,
    share: watch::Receiver<Share>,
    written: Notify,
    /// The bytes of the largest write that the store has refused since the last look.
    refused: Mutex<u64>,
}

impl Pruner {
    pub fn new(connection: &Connection, settings: &Settings, clock: Arc<Clock>, share: watch::Receiver<Share>) -> Self {
        Self {
            connection: connection.clone(),
            store: VersionStore::new(connection),
            cluster: settings.cluster.clone(),
            keep: settings.keep_versions,
            clock,
            share,
            written: Notify::new(),
            refused: Mutex::default(),
        }
    }

    /// Has the pruner check how full the store is, after the saver has written or tried to. `refused` is the size of a
    /// write that the store had no room for, or 0.
    pub(super) fn look_at_room(&self, refused: u64) {
        let mut most = self.refused.lock();
        *most = refused.max(*most);
        self.written.notify_one();
    }

    pub async fn run(self: Arc<Self>) {
        tokio::join!(self.keep_room(), self.keep_young());
    }

    async fn keep_room(&self) {
        loop {
            self.written.notified().await;
            let begun = Instant::now();
            if let Err(error) = self.make_room().await {
                tracing::debug!(%error, "no room could be made among the versions");
            }
            // If the store is full of versions that must stay, every scan is in vain. So scans get at most a fifth of
            // the time.
            sleep(BETWEEN_LOOKS.max(begun.elapsed() * 4)).await;
        }
    }

    /// Removes the versions that are past `--keep-versions`. With the default of 90 days, this scans the store once a
    /// day.
    async fn keep_young(&self) {
        let every = (self.keep / 90).max(BETWEEN_LOOKS);
        let mut next = Instant::now() + every.min(FIRST_PASS_WITHIN).mul_f32(0.5 + fastrand::f32() / 2.0);
        loop {
            sleep_until(next).await;
            next = Instant::now() + every;
            match self.remove_old().await {
                Err(error) if !error.is_missing_stream() => {
                    tracing::debug!(%error, "old versions will be removed later");
                    next = next.min(Instant::now() + FIRST_PASS_WITHIN);
                }
                _ => {}
            }
        }
    }

    async fn remove_old(&self) -> Result<(), NatsError> {
        let (mut scan, mut targets) = (self.store.scan_after(0).await?, BTreeSet::new());
        while let Some(message) = scan.next().await? {
            targets.insert(message.target);
        }
        drop(scan);
        targets.retain(|target| self.share.borrow().includes(target));
        self.prune_each(targets, Limit::Age { cluster: &self.cluster, keep: self.keep }).await
    }

    /// Only the store's own limit counts. A server that others have filled is no reason to remove every site's history.
    async fn make_room(&self) -> Result<(), NatsError> {
        let refused = std::mem::take(&mut *self.refused.lock());
        let Some((bytes, limit)) = self.fullness().await? else { return Ok(()) };
        // Content that is larger than the whole store would push everything out, and still not fit.
        let needed = Some(refused as f64).filter(|needed| *needed < limit).unwrap_or(0.0);
        if bytes + needed <= limit * FILLING {
            return Ok(());
        }
        let mut after = 0;
        loop {
            let (mut scan, mut targets, mut passed) = (self.store.scan_after(after).await?, BTreeSet::new(), 0.0);
            let mut made_by = None;
            while passed < limit * STEP
                && let Some(message) = scan.next().await?
            {
                (after, made_by) = (message.sequence, Some(message.stored_at));
                passed += message.bytes as f64;
                targets.insert(message.target);
            }
            drop(scan);
            let Some(made_by) = made_by else { return Ok(()) };
            self.prune_each(targets, Limit::Room { made_by }).await?;
            if self.fullness().await?.is_none_or(|(bytes, limit)| bytes + needed <= limit * EMPTY_ENOUGH) {
                tracing::info!(up_to = %jiff::Timestamp::from(made_by), "removed the oldest versions to make room");
                return Ok(());
            }
        }
    }

    /// The bytes that the store holds, and its limit. `None` if it has no limit.
    async fn fullness(&self) -> Result<Option<(f64, f64)>, NatsError> {
        let state = StreamState::read(&self.connection, Store::Versions).await?;
        Ok(state.and_then(|state| Some((state.bytes as f64, state.max_bytes? as f64))))
    }

    async fn prune_each(&self, targets: BTreeSet<Target>, limit: Limit<'_>) -> Result<(), NatsError> {
        let clusters = Clusters::new(&self.connection).names().await?;
        for target in targets {
            match self.prune(&target, &clusters, limit).await {
                // A later release may need the versions that this release cannot read.
                Err(error @ NatsError::Record(..)) => tracing::debug!(%target, %error, "its versions all stay"),
                // The note that a target is gone can wait for room.
                Err(NatsError::Full { .. }) => self.look_at_room(0),
                pruned => pruned?,
            }
            sleep(BETWEEN_TARGETS).await;
        }
        Ok(())
    }

    async fn prune(&self, target: &Target, joined: &[String], limit: Limit<'_>) -> Result<(), NatsError> {
        let mut clusters: BTreeSet<String> = joined.iter().cloned().collect();
        // Most plans remove nothing, so the first is made without the notice that holds up the savers.
        let mut plan = self.plan(target, &mut clusters, limit).await?;
        if plan.is_none() {
            plan = self.plan(target, &mut clusters, limit).await?;
        }
        let Some(plan) = plan else { return Ok(()) };
        if !plan.remove.is_empty()
            && let Some(notice) = self.store.begin_pruning(target, self.clock.now().server).await?
        {
            let remove = async {
                for sequence in self.plan(target, &mut clusters, limit).await?.unwrap_or_default().remove {
                    self.store.remove(sequence).await?;
                }
                Ok::<_, NatsError>(())
            };
            // What is not removed in time is found again by the next pass.
            let removed = tokio::time::timeout(NOTICE_LIFE / 2, remove).await;
            self.store.end_pruning(&notice).await?;
            removed.unwrap_or(Ok(()))?;
        }
        if plan.notes_gone { self.store.note_gone(&self.cluster, target).await } else { Ok(()) }
    }

    /// `None` if a cluster has a log and was not among `clusters`, to which it is then added.
    ///
    /// The records are read first, so that a version which moves from a record to a log meanwhile is not missed.
    async fn plan(
        &self,
        target: &Target,
        clusters: &mut BTreeSet<String>,
        limit: Limit<'_>,
    ) -> Result<Option<Pruning>, NatsError> {
        let mut records = BTreeMap::new();
        for cluster in clusters.iter() {
            let (record, _) = Records::new(&self.connection, cluster).read(target).await?;
            records.extend(record.map(|record| (cluster.clone(), record)));
        }
        let (shelf, known) = (self.store.shelf(target).await?, clusters.len());
        clusters.extend(shelf.logs.keys().cloned());
        Ok((clusters.len() == known).then(|| prune(&shelf, &records, limit, self.clock.now().server)))
    }
}
