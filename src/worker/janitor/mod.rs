//! Removing what a deleted Decofile leaves behind: its dead letters and its record.
//!
//! A watch only says where to look. Nothing is removed before a live read has shown that the Decofile is gone.

mod queue;

use std::{sync::Arc, time::Duration};

use self::queue::Cleanup;
pub use self::queue::{CleanupQueue, Suspicion};
use super::{scheduler::Scheduler, watches::DecofileIndex};
use crate::{
    domain::{cleanup, target::Target},
    k8s::{Kube, KubeError},
    nats::{
        NatsError,
        stores::{
            activity::ActivityLog,
            letters::{LetterFilter, Letters},
            records::Records,
        },
        workers::clock::Clock,
    },
    wire::proto::ActivityRecord,
};

const AFTER_FAILURE: Duration = Duration::from_secs(2);

pub struct Janitor {
    pub cluster: String,
    pub queue: Arc<CleanupQueue>,
    pub records: Records,
    pub letters: Letters,
    pub activity: ActivityLog,
    pub kube: Kube,
    pub decofiles: Arc<DecofileIndex>,
    pub scheduler: Arc<Scheduler>,
    pub clock: Arc<Clock>,
}

#[derive(Debug, thiserror::Error)]
enum CleanupError {
    #[error(transparent)]
    Nats(#[from] NatsError),
    #[error(transparent)]
    Kubernetes(#[from] KubeError),
}

impl Janitor {
    pub async fn run(self) {
        loop {
            let cleanup = self.queue.next().await;
            let done = match &cleanup {
                Cleanup::Everything => self.find_leftovers().await,
                Cleanup::Letters(target, suspicion) => self.close_letters(target, *suspicion).await,
                Cleanup::Record(target) => self.remove_record(target).await,
            };
            if let Err(error) = done {
                tracing::debug!(%error, "a cleanup will be tried again");
                tokio::time::sleep(AFTER_FAILURE).await;
                self.queue.retry(cleanup);
            }
        }
    }

    async fn find_leftovers(&self) -> Result<(), CleanupError> {
        for target in self.scheduler.targets().iter().filter(|target| self.decofiles.lacks(target)) {
            self.queue.check_record(target);
        }
        let mut letters =
            self.letters.index(LetterFilter { cluster: Some(&self.cluster), ..LetterFilter::default() }).await?;
        while let Some(letter) = letters.next().await? {
            let target = self.letters.address(&letter).target;
            if letter.letter_decofile_uid().is_some_and(|uid| !self.decofiles.has(&target, uid)) {
                self.queue.check_letters(&target, Suspicion::Replaced);
            }
        }
        // A pending event is rewritten on each try, so an entry this old is about an event that NATS has dropped.
        Ok(self.records.erase_old_pending(self.clock.now().server, cleanup::LONGEST_EVENT_LIFE).await?)
    }

    async fn close_letters(&self, target: &Target, suspicion: Suspicion) -> Result<(), CleanupError> {
        let mut after = 0;
        while let Some(letter) = self.letters.next_closable(&self.cluster, target, after).await? {
            after = letter.sequence;
            let live = self.kube.decofile(target).await?;
            let commit = letter.letter().ok().and_then(|letter| letter.result).unwrap_or_default().commit;
            let was_deleted = suspicion == Suspicion::Deleted;
            if cleanup::is_orphaned(letter.letter_decofile_uid(), &commit, live.as_ref(), was_deleted) {
                self.letters.close(&letter).await?;
                let why = "its Decofile was deleted";
                self.activity.note(&ActivityRecord::of_closing(&self.cluster, target, (after, letter.time), why)).await;
                tracing::info!(%target, letter = after, "closed a dead letter, because its Decofile was deleted");
            }
        }
        Ok(())
    }

    /// A record that is still in use is kept. Its next change brings it back here.
    async fn remove_record(&self, target: &Target) -> Result<(), CleanupError> {
        let (record, version) = self.records.read(target).await?;
        let Some(mut record) = record else {
            self.records.erase(&version).await?;
            self.scheduler.record_removed(target, if version.exists() { version.sequence } else { u64::MAX });
            return Ok(());
        };
        let is_removable = cleanup::is_removable(&record, self.clock.now().server);
        if !(is_removable || record.shows_decofile()) || self.kube.decofile(target).await?.is_some() {
            return Ok(());
        }
        if !is_removable {
            record.versions.lacks_decofile = true;
            return Ok(self.records.write(target, &record, &version).await.map(drop)?);
        }
        if let Some(sequence) = self.records.delete(target, &version).await? {
            self.scheduler.record_removed(target, sequence);
        }
        Ok(())
    }
}
