//! Whether each pod that a check has probed has the wanted content or, where nothing is wanted, the stored copy.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use tokio::time::{Instant, timeout_at};

use super::Heads;
use crate::{
    domain::{
        record::{
            head::Head,
            sync::{RevisionKey, Sync, ValueHash},
        },
        site::{decofile::Decofile, pod::Pod},
        target::Target,
    },
    reload::Reloader,
};

/// The asker is waiting. What has not been compared by then is unknown.
const DEADLINE: Duration = Duration::from_secs(10);
const READS_AT_ONCE: usize = 4;

pub struct Comparer {
    pub heads: Arc<Heads>,
    pub reloader: Arc<Reloader>,
}

impl Comparer {
    /// `named` has each pod that named a revision. A revision that is missing from the answer is unknown.
    pub async fn compare(
        &self,
        target: &Target,
        decofile: &Decofile,
        named: &[(&Pod, RevisionKey)],
    ) -> BTreeMap<RevisionKey, Sync> {
        let mut found = BTreeMap::new();
        if !named.is_empty() {
            let _ = timeout_at(Instant::now() + DEADLINE, self.fill(&mut found, target, decofile, named)).await;
        }
        found
    }

    async fn fill(
        &self,
        found: &mut BTreeMap<RevisionKey, Sync>,
        target: &Target,
        decofile: &Decofile,
        named: &[(&Pod, RevisionKey)],
    ) -> Option<()> {
        let record = self.heads.record(target).await.ok()?;
        let head = self.heads.wanted(&record, decofile);
        let mut others: BTreeMap<RevisionKey, &Pod> = named.iter().map(|(pod, revision)| (*revision, *pod)).collect();
        if let Some(revision) = head.map(|head| RevisionKey::of(&head.version.revision)) {
            others.remove(&revision);
            found.insert(revision, Sync::Current);
        }
        if others.is_empty() {
            return None;
        }
        let wanted = match head {
            Some(head) => self.value_of(target, head, decofile).await?,
            None => self.heads.content.stored_copy(target, decofile).await.ok()?.value(),
        };
        let reads: Vec<_> =
            others.into_iter().map(|(revision, pod)| self.read(pod, revision, record.values.get(revision))).collect();
        let mut reads = stream::iter(reads).buffer_unordered(READS_AT_ONCE);
        while let Some(read) = reads.next().await {
            found.extend(
                read.map(|(revision, value)| (revision, if value == wanted { Sync::Current } else { Sync::Stale })),
            );
        }
        Some(())
    }

    async fn value_of(&self, target: &Target, head: &Head, decofile: &Decofile) -> Option<ValueHash> {
        match head.version.value {
            Some(value) => Some(value),
            None => Some(self.heads.content(target, head, decofile).await?.value()),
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
            None => self.heads.content.hash_pod_content(&self.reloader.client(pod).await?, revision).await.ok()?,
        };
        Some((revision, value))
    }
}
