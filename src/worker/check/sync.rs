//! Whether each pod that a check has probed has the wanted content or, where nothing is wanted, the stored copy.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use tokio::time::{Instant, timeout_at};

use crate::{
    domain::{
        condition::observed_condition,
        decofile::Decofile,
        event::{Content, Source},
        head::{Head, Stage},
        pod::Pod,
        retention::Kept,
        sync::{RevisionKey, Sync, ValueHash},
        target::Target,
    },
    nats::records::Records,
    reload::Reloader,
    worker::content::{Fetcher, Messages},
};

/// The asker is waiting. What has not been compared by then is unknown.
const DEADLINE: Duration = Duration::from_secs(10);
const READS_AT_ONCE: usize = 4;

pub struct Comparer {
    pub condition_type: String,
    pub records: Records,
    pub messages: Messages,
    pub content: Arc<Fetcher>,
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
        let record = self.records.read(target).await.ok()?.0.unwrap_or_default();
        let head = record.head.as_ref().filter(|head| self.is_wanted(head, decofile));
        let mut others: BTreeMap<RevisionKey, &Pod> = named.iter().map(|(pod, revision)| (*revision, *pod)).collect();
        if let Some(revision) = head.map(|head| RevisionKey::of(&head.event.revision)) {
            others.remove(&revision);
            found.insert(revision, Sync::Current);
        }
        if others.is_empty() {
            return None;
        }
        let wanted = match head {
            Some(head) => self.value_of(target, head, decofile).await?,
            None => self.content.hash_stored_copy(target, decofile).await.ok()?,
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

    fn is_wanted(&self, head: &Head, decofile: &Decofile) -> bool {
        let observed = observed_condition(&self.condition_type, &decofile.conditions);
        head.stage != Stage::Obsolete
            && head.is_wanted_by(decofile)
            && observed.and_then(|it| it.successor_of(&head.event)).is_none()
    }

    async fn value_of(&self, target: &Target, head: &Head, decofile: &Decofile) -> Option<ValueHash> {
        match head.value {
            Some(value) => Some(value),
            None => self.content.hash(&*self.content_of(target, head, decofile).await?).await.ok(),
        }
    }

    /// Content that has been kept elsewhere has a known value, unless it is a followed copy.
    async fn content_of(&self, target: &Target, head: &Head, decofile: &Decofile) -> Option<Arc<Content>> {
        let message = match head.kept {
            Some(Kept::StoredCopy | Kept::Object) => None,
            None => self.messages.find(target, &head.event).await.ok()?,
        };
        let content = match &message {
            Some(message) => {
                self.content
                    .fetch(target, message, message.source.as_ref().unwrap_or(&Source::Stored), Some(decofile))
                    .await
            }
            None => self.content.stored_copy(target, decofile).await,
        };
        content.ok().filter(|content| content.revision == head.event.revision)
    }

    async fn read(
        &self,
        pod: &Pod,
        revision: RevisionKey,
        known: Option<ValueHash>,
    ) -> Option<(RevisionKey, ValueHash)> {
        let value = match known {
            Some(value) => value,
            None => self.content.hash_pod_content(&self.reloader.client(pod).await?, revision).await.ok()?,
        };
        Some((revision, value))
    }
}
