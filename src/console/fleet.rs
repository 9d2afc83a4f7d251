//! The one reading of the fleet that all pages share, kept current in the background.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

use super::refusal::Refusal;
use crate::{
    domain::{fingerprint, scope::Scope, target::Target},
    ops::{
        Connection, OpsError,
        hold::listing::{self, ListedHold},
        letters::{Letter, open::OpenLetters},
        status::{self, Row, Tracker},
        workers::{self, ClusterWorkers},
    },
};

const BETWEEN_UPDATES: Duration = Duration::from_millis(500);
const BETWEEN_ROLL_CALLS: Duration = Duration::from_secs(3);

#[derive(Clone, Default)]
pub struct Snapshot {
    /// The rows are sorted by target and cluster.
    pub rows: Arc<Vec<Row>>,
    /// The holds in force, the widest first.
    pub holds: Arc<Vec<ListedHold>>,
    /// The open letters, the oldest first.
    pub letters: Arc<Vec<Arc<Letter>>>,
    /// `None` until the workers have been listed, and while that fails.
    pub workers: Option<Arc<Vec<ClusterWorkers>>>,
    /// When the last update that succeeded ended.
    pub read_at: Option<Instant>,
    /// When the last finished update began or, if it failed, when it failed.
    pub tried_at: Option<Instant>,
    /// Why the last update failed. The other fields are then from an earlier update.
    pub failure: Option<String>,
}

#[derive(Default)]
pub struct Fleet {
    snapshot: watch::Sender<Snapshot>,
    /// How often each target has changed.
    versions: Mutex<HashMap<Target, u64>>,
}

impl Snapshot {
    /// The holds that a new hold of `scopes` would replace, and a checksum of them.
    pub fn holds_of(&self, scopes: &[Scope]) -> (Vec<&ListedHold>, u64) {
        let is_own = |it: &&ListedHold| it.hold.scope.parse().is_ok_and(|scope| scopes.contains(&scope));
        let own: Vec<&ListedHold> = self.holds.iter().filter(is_own).collect();
        let each = own.iter().map(|it| fingerprint([it.hold.scope.as_str(), it.hold.message().as_str()]));
        let checksum = each.fold(0, u64::wrapping_add);
        (own, checksum)
    }
}

impl Fleet {
    pub fn snapshot(&self) -> Snapshot {
        self.snapshot.borrow().clone()
    }

    /// Waits for an update that begins from now on, so that a program reads what it has just caused.
    pub async fn fresh(&self) -> Result<Snapshot, Refusal> {
        let (asked, mut updates) = (Some(Instant::now()), self.snapshot.subscribe());
        let snapshot = updates.wait_for(|it| it.tried_at >= asked).await.map_err(Refusal::unavailable)?.clone();
        snapshot.failure.clone().map_or(Ok(snapshot), |failure| Err(Refusal::unavailable(failure)))
    }

    fn count_changes<'a>(&self, targets: impl Iterator<Item = &'a Target>) {
        // Each redeploy brings a new target. Forgetting the counts costs one more read of what is cached.
        const MOST_COUNTED: usize = 200_000;
        let mut versions = self.versions.lock();
        if versions.len() > MOST_COUNTED {
            versions.clear();
        }
        targets.for_each(|target| *versions.entry(target.clone()).or_default() += 1);
    }

    pub fn version_of(&self, target: &Target) -> u64 {
        self.versions.lock().get(target).copied().unwrap_or(0)
    }

    /// Notes that the fleet cannot be read. The log gets the `error`, and the pages get the `words`.
    pub fn failed(&self, error: &dyn std::error::Error, words: String) {
        self.snapshot.send_modify(|snapshot| {
            if snapshot.failure.replace(words).is_none() {
                tracing::warn!(%error, "the fleet cannot be read");
            }
            snapshot.tried_at = Some(Instant::now());
        });
    }

    pub async fn follow(&self, connection: &Connection) -> Infallible {
        let (mut tracker, mut letters) = (Tracker::new(connection, status::Scope::default()), OpenLetters::default());
        loop {
            if let Err(error) = self.update(connection, &mut tracker, &mut letters).await {
                self.failed(&error, error.plain_words());
            }
            tokio::time::sleep(BETWEEN_UPDATES).await;
        }
    }

    async fn update(
        &self,
        connection: &Connection,
        tracker: &mut Tracker,
        letters: &mut OpenLetters,
    ) -> Result<(), OpsError> {
        let (begun, had_failed) = (Instant::now(), self.snapshot.borrow().failure.is_some());
        let changed = tracker.update().await?;
        self.count_changes(changed.iter().map(|(target, _)| target));
        let letters =
            (letters.update(connection).await? || had_failed).then(|| letters.by_number.values().cloned().collect());
        // In a fleet without sites, a hold changes no place.
        let is_news = had_failed || !changed.is_empty() || self.snapshot.borrow().rows.is_empty();
        let status = is_news.then(|| tracker.status()).map(|status| (listing::holds(&status), status.rows));
        self.snapshot.send_modify(|snapshot| {
            if let Some((holds, rows)) = status {
                (snapshot.holds, snapshot.rows) = (Arc::new(holds), Arc::new(rows));
            }
            letters.into_iter().for_each(|letters| snapshot.letters = Arc::new(letters));
            (snapshot.read_at, snapshot.tried_at, snapshot.failure) = (Some(Instant::now()), Some(begun), None);
        });
        Ok(())
    }

    pub async fn follow_workers(&self, connection: &Connection) -> Infallible {
        loop {
            let workers = workers::of_each_cluster(connection).await.ok().map(Arc::new);
            self.snapshot.send_modify(|snapshot| snapshot.workers = workers);
            tokio::time::sleep(BETWEEN_ROLL_CALLS).await;
        }
    }
}
