//! Clearing away what a deleted Decofile leaves behind: its dead letters and its record.
//!
//! The watch only raises the suspicion. Nothing goes before a live read has confirmed it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::Worker;
use crate::{
    domain::{record::Record, target::Target},
    k8s::KubeError,
    nats::{
        NatsError,
        letters::{LetterFilter, Letters},
        records::Records,
    },
};

const SURVEY_EVERY: Duration = Duration::from_secs(3600);
const AGAIN: Duration = Duration::from_secs(2);
/// A note is rewritten at each attempt, so one this old belongs to an event that NATS has dropped.
const NOTE_LIFE: Duration = Duration::from_secs(8 * 86_400);
const MOST_CHORES: usize = 200_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Chore {
    /// Its letters may be about an earlier Decofile of the same name.
    Replaced,
    Deleted,
}

#[derive(Default)]
pub struct Chores {
    list: Mutex<List>,
    added: Notify,
}

/// What does not fit here is found by the next survey.
#[derive(Default)]
struct List {
    letters: HashMap<Target, Chore>,
    /// Records without a Decofile, and since when.
    orphans: HashMap<Target, Instant>,
    survey: bool,
}

#[derive(Debug, thiserror::Error)]
enum Undone {
    #[error(transparent)]
    Nats(#[from] NatsError),
    #[error(transparent)]
    Kube(#[from] KubeError),
}

impl Chores {
    pub fn add(&self, target: &Target, chore: Chore) {
        let letters = &mut self.list.lock().letters;
        if letters.len() < MOST_CHORES {
            letters.entry(target.clone()).and_modify(|old| *old = chore.max(*old)).or_insert(chore);
        }
        self.added.notify_one();
    }

    pub fn orphan(&self, target: &Target) {
        let orphans = &mut self.list.lock().orphans;
        if orphans.len() < MOST_CHORES {
            orphans.entry(target.clone()).or_insert_with(Instant::now);
        }
        self.added.notify_one();
    }

    /// Looks at everything, for what happened while nobody watched.
    pub fn survey(&self) {
        self.list.lock().survey = true;
        self.added.notify_one();
    }
}

pub async fn run(worker: Arc<Worker>) {
    let chores = &worker.chores;
    loop {
        if let Err(error) = worker.do_chores().await {
            tracing::debug!(%error, "clearing up will be tried again");
            tokio::time::sleep(AGAIN).await;
            continue;
        }
        let waiting = !chores.list.lock().orphans.is_empty();
        let woken = tokio::time::timeout(if waiting { AGAIN } else { SURVEY_EVERY }, chores.added.notified()).await;
        if woken.is_err() && !waiting {
            chores.survey();
        }
    }
}

impl Worker {
    async fn do_chores(&self) -> Result<(), Undone> {
        let list = &self.chores.list;
        if std::mem::take(&mut list.lock().survey) {
            self.survey().await.inspect_err(|_| self.chores.survey())?;
        }
        let letters: Vec<(Target, Chore)> =
            list.lock().letters.iter().map(|(target, chore)| (target.clone(), *chore)).collect();
        for (target, chore) in letters {
            list.lock().letters.remove(&target);
            self.close_letters(&target, chore).await.inspect_err(|_| self.chores.add(&target, chore))?;
        }
        // An event that waits for the Decofile to come back still needs the record, to know that it is behind.
        let grace = self.policy.decofile_wait.max(self.settings.ack_wait);
        let ripe: Vec<Target> =
            list.lock().orphans.iter().filter(|(_, since)| since.elapsed() > grace).map(|it| it.0.clone()).collect();
        for target in ripe {
            self.drop_record(&target).await?;
            list.lock().orphans.remove(&target);
        }
        Ok(())
    }

    async fn survey(&self) -> Result<(), Undone> {
        for target in self.board.targets().iter().filter(|target| self.known.lock().lacks(target)) {
            self.chores.orphan(target);
        }
        let all = Letters::new(&self.bus);
        let mut letters = all.index(LetterFilter { cluster: Some(self.cluster()), ..Default::default() }).await?;
        while let Some(letter) = letters.next().await? {
            let target = all.address(&letter).target;
            if letter.letter_decofile_uid().is_some_and(|uid| !self.known.lock().has(&target, uid)) {
                self.chores.add(&target, Chore::Replaced);
            }
        }
        Ok(Records::new(&self.bus, self.cluster()).erase_old_pending(self.clock.now().server, NOTE_LIFE).await?)
    }

    async fn close_letters(&self, target: &Target, chore: Chore) -> Result<(), Undone> {
        let mut after = 0;
        while let Some(letter) = Letters::new(&self.bus).next_closable(self.cluster(), target, after).await? {
            after = letter.sequence;
            let live = self.kube.decofile(target).await?.map(|decofile| decofile.uid);
            let gone = match letter.letter_decofile_uid() {
                // It never met a Decofile, and one may yet come.
                None => chore == Chore::Deleted && live.is_none(),
                uid => live.as_deref() != uid,
            };
            if gone {
                Letters::new(&self.bus).close(&letter).await?;
                tracing::info!(target = %target, letter = after, "closed a dead letter, because its Decofile was deleted");
            }
        }
        Ok(())
    }

    /// A record that is still in use changes again, and is then looked at again.
    async fn drop_record(&self, target: &Target) -> Result<(), Undone> {
        let (record, version) = Records::new(&self.bus, self.cluster()).read(target).await?;
        let unused =
            |record: &Record| record.lease.is_none() && record.head.as_ref().is_none_or(|head| head.has_result());
        if record.as_ref().is_some_and(unused)
            && self.kube.decofile(target).await?.is_none()
            && let Some(marker) = Records::new(&self.bus, self.cluster()).delete(target, &version).await?
        {
            self.board.forget(target, marker);
        } else if record.is_none() {
            Records::new(&self.bus, self.cluster()).erase(&version).await?;
            self.board.forget(target, if version.sequence == 0 { u64::MAX } else { version.sequence });
        }
        Ok(())
    }
}
