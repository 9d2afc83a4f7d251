//! Whether each pod that a check has probed has the newest version or, where there is none yet, the stored copy.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use tokio::time::{Instant, timeout_at};

use super::wanted::Site;
use crate::{
    domain::{
        record::sync::{RevisionKey, Sync, ValueHash},
        site::pod::Pod,
    },
    reload::Reloader,
    worker::content::Fetcher,
};

/// The asker is waiting. What has not been compared by then is unknown.
const DEADLINE: Duration = Duration::from_secs(10);
const READS_AT_ONCE: usize = 4;

pub struct Comparer {
    pub fetcher: Arc<Fetcher>,
    pub reloader: Arc<Reloader>,
}

impl Comparer {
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

    /// The value of the wanted content, and what a pod names that has loaded it from a file.
    async fn wanted(&self, site: &Site<'_>) -> Option<(ValueHash, Option<RevisionKey>)> {
        let value = site.head().and_then(|head| head.version.value);
        let content = match (site.head(), value) {
            (Some(head), Some(value)) if head.file_revision.is_some() => return Some((value, head.file_revision)),
            (Some(head), _) => {
                self.fetcher.version_content(site.target, &head.version.address(), Some(site.decofile)).await
            }
            (None, _) => self.fetcher.stored_copy(site.target, site.decofile).await,
        };
        match content {
            Ok(content) => Some((content.value(), self.fetcher.hash_as_file(content.bytes.clone()).await)),
            Err(_) => Some((value?, None)),
        }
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
