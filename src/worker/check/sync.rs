//! Whether each pod that a check has probed has the newest version or, where there is none yet, the stored copy.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use super::wanted::Site;
use crate::{
    domain::{
        event::Content,
        record::{
            head::Head,
            sync::{RevisionKey, Sync, ValueHash},
        },
        site::pod::Pod,
    },
    reload::Reloader,
    worker::content::Fetcher,
};

/// How long all comparisons may take, since the asker is waiting. A pod that has not been compared by then is unknown.
const DEADLINE: Duration = Duration::from_secs(10);
const READS_AT_ONCE: usize = 4;
/// Enough for `check --all` on a large fleet, in about 3 MB.
const MOST_REMEMBERED: usize = 14_000;

/// The hash of some content's value, and the revision that a pod names once it has loaded that content from a file.
type Hashes = (ValueHash, Option<RevisionKey>);

pub struct Comparer {
    fetcher: Arc<Fetcher>,
    pub reloader: Arc<Reloader>,
    /// Hashes by revision. A record has these only once its owner has needed them, and a check writes no record.
    remembered: Mutex<HashMap<String, Hashes>>,
}

impl Comparer {
    pub fn new(fetcher: Arc<Fetcher>, reloader: Arc<Reloader>) -> Self {
        Self { fetcher, reloader, remembered: Mutex::default() }
    }

    /// `named` has each pod that named a revision. A revision that is missing from the answer is unknown.
    pub async fn compare(&self, site: &Site<'_>, named: &[(&Pod, RevisionKey)]) -> BTreeMap<RevisionKey, Sync> {
        let mut found = BTreeMap::new();
        if !named.is_empty() {
            let _ = timeout_at(Instant::now() + DEADLINE, self.fill(&mut found, site, named)).await;
        }
        found
    }

    async fn fill(
        &self,
        found: &mut BTreeMap<RevisionKey, Sync>,
        site: &Site<'_>,
        named: &[(&Pod, RevisionKey)],
    ) -> Option<()> {
        let mut others: BTreeMap<RevisionKey, &Pod> = named.iter().map(|(pod, revision)| (*revision, *pod)).collect();
        if let Some(revision) = site.head().map(|head| RevisionKey::of(&head.version.revision)) {
            others.remove(&revision);
            found.insert(revision, Sync::Current);
        }
        if others.is_empty() {
            return None;
        }
        let (wanted, file_revision) = self.wanted(site).await?;
        found.extend(file_revision.filter(|it| others.remove(it).is_some()).map(|it| (it, Sync::Current)));
        let reads: Vec<_> = others
            .into_iter()
            .map(|(revision, pod)| self.read(pod, revision, site.record.values.get(revision).map(|it| it.value)))
            .collect();
        let mut reads = stream::iter(reads).buffer_unordered(READS_AT_ONCE);
        while let Some(read) = reads.next().await {
            found.extend(
                read.map(|(revision, value)| (revision, if value == wanted { Sync::Current } else { Sync::Stale })),
            );
        }
        Some(())
    }

    async fn wanted(&self, site: &Site<'_>) -> Option<Hashes> {
        let Some(Head { version, file_revision, .. }) = site.head() else {
            return Some(self.hash(&*self.fetcher.stored_copy(site.target, site.decofile).await.ok()?).await);
        };
        let stored = version.value.filter(|_| file_revision.is_some()).map(|value| (value, *file_revision));
        if let Some(hashes) = stored.or_else(|| self.recall(&version.revision)) {
            return Some(hashes);
        }
        match self.fetcher.version_content(site.target, &version.address(), Some(site.decofile)).await {
            Ok(content) => Some(self.hash(&content).await),
            Err(_) => Some((version.value?, None)),
        }
    }

    fn recall(&self, revision: &str) -> Option<Hashes> {
        self.remembered.lock().get(revision).copied()
    }

    async fn hash(&self, content: &Content) -> Hashes {
        if let Some(hashes) = self.recall(&content.revision) {
            return hashes;
        }
        let hashes = (content.value(), self.fetcher.hash_as_file(content.bytes.clone()).await);
        let mut remembered = self.remembered.lock();
        if remembered.len() >= MOST_REMEMBERED {
            remembered.clear();
        }
        remembered.insert(content.revision.clone(), hashes);
        hashes
    }

    async fn read(
        &self,
        pod: &Pod,
        revision: RevisionKey,
        known: Option<ValueHash>,
    ) -> Option<(RevisionKey, ValueHash)> {
        let value = match known {
            Some(value) => value,
            None => self.fetcher.hash_pod_content(&self.reloader.client(pod).await?, revision).await.ok()?.value,
        };
        Some((revision, value))
    }
}
