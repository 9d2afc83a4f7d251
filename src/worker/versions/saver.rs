//! Moving versions from a record into the store: first the content, then the log's entry, and then out of the record.
//!
//! Each step can be repeated, so any worker may take over from any other, or work beside it.

use std::sync::Arc;

use futures::{StreamExt, stream::FuturesUnordered};

use super::{Pruner, SaveQueue, history::History, queue::Lane};
use crate::{
    domain::{
        event::Origin,
        machine::effect::NoContent,
        record::{KeyState, Record, summary::Summary},
        site::decofile::Decofile,
        target::Target,
        versions::{
            history,
            version::{ContentAddress, Version},
        },
    },
    nats::{
        NatsError,
        connection::error::StorageLimit,
        stores::{records::Records, versions::VersionStore},
        workers::clock::Clock,
    },
    worker::{
        content::{Fetcher, NotSaved},
        driver::Drivers,
        scheduler::Scheduler,
        shutdown::Shutdown,
        watches::DecofileIndex,
    },
};

const AT_ONCE: usize = 4;
/// A write of the record may conflict several times, since a busy site's lease owner writes it too.
const WRITE_ATTEMPTS: usize = 8;
/// The first failures are usually a worker that has just started, or NATS being away for a moment.
const FAILURES_BEFORE_WARNING: u32 = 3;

pub struct Saver {
    pub cluster: String,
    pub queue: Arc<SaveQueue>,
    pub records: Records,
    pub store: VersionStore,
    pub history: History,
    pub content: Arc<Fetcher>,
    pub pruner: Arc<Pruner>,
    pub decofiles: Arc<DecofileIndex>,
    pub scheduler: Arc<Scheduler>,
    pub drivers: Arc<Drivers>,
    pub clock: Arc<Clock>,
}

#[derive(Debug, thiserror::Error)]
enum SaveError {
    #[error(transparent)]
    Nats(#[from] NatsError),
    #[error("the content cannot be read: {0}")]
    Content(String),
    #[error("{0}")]
    NotNow(&'static str),
}

/// The state of one attempt to save a target's versions.
struct Turn<'a> {
    target: &'a Target,
    decofile: Option<Decofile>,
    /// The version that was appended to the log last, on whose content the next delta is made.
    last: Option<Version>,
}

impl Saver {
    /// What is unsaved when the worker drains stays in the records, for the other workers.
    pub async fn run(self, shutdown: Shutdown) {
        shutdown.draining.run_until_cancelled(self.take_turns()).await;
        // The worker treats a component that returns as a fault, so this one never returns.
        std::future::pending().await
    }

    async fn take_turns(&self) {
        let mut turns = FuturesUnordered::new();
        loop {
            tokio::select! {
                due = self.queue.next(), if turns.len() < AT_ONCE => turns.push(self.take_turn(due)),
                Some(()) = turns.next() => {}
            }
        }
    }

    async fn take_turn(&self, (target, lane): (Target, Lane)) {
        let save = Box::pin(self.save(&target));
        let saved = match lane {
            Lane::Urgent => save.await,
            Lane::Own | Lane::Rest => self.drivers.pacer.in_turn(save).await,
        };
        self.pruner.look_at_room(0);
        let Err(error) = saved else { return self.queue.saved(&target) };
        if self.queue.failed(&target) == FAILURES_BEFORE_WARNING {
            tracing::warn!(%target, %error, "a version cannot be stored, so a rollback to it may fail");
        } else {
            tracing::debug!(%target, %error, "a version will be stored later");
        }
    }

    async fn save(&self, target: &Target) -> Result<(), SaveError> {
        let (Some(mut record), mut read) = self.records.read(target).await? else { return Ok(()) };
        if record.versions.unsaved.is_empty() {
            return Ok(());
        }
        let mut turn = self.begin(target).await?;
        if record.versions.lacks_history {
            let earlier = self.save_history(&mut turn, &record).await?;
            // The record's own versions may be equal by value to the earlier ones, which only their content shows.
            let valued = self.with_values(&turn, &record.versions.unsaved).await?;
            let link = |record: &mut Record| record.link_to_history(&earlier, &valued);
            let Some(linked) = self.update(target, (record, read), link).await? else { return Ok(()) };
            (record, read) = linked;
            // The update may have brought new versions, and the pruner's notice must be checked after they are in the
            // record.
            turn = self.begin(target).await?;
        }
        let (mut saved, mut failure) = (Vec::new(), None);
        for version in &record.versions.unsaved {
            match self.save_version(&mut turn, version).await {
                Ok(()) => saved.push(version.clone()),
                // A later version may be readable, or small enough to fit.
                Err(error @ (SaveError::Content(_) | SaveError::Nats(NatsError::Full { .. }))) => failure = Some(error),
                Err(error) => {
                    failure = Some(error);
                    break;
                }
            }
        }
        if !saved.is_empty() {
            let note = |record: &mut Record| saved.iter().for_each(|version| record.note_saved(version));
            self.update(target, (record, read), note).await?;
        }
        failure.map_or(Ok(()), Err)
    }

    /// The versions to be saved must be in the record by now: see [`crate::nats::stores::versions::pruning`].
    async fn begin<'a>(&self, target: &'a Target) -> Result<Turn<'a>, SaveError> {
        let mut listed = None;
        self.decofiles.inspect(target, |decofile| listed = Some(decofile.cloned()));
        let decofile = listed.ok_or(SaveError::NotNow("the Decofiles have not been listed yet"))?;
        let (is_being_pruned, last) = tokio::try_join!(
            self.store.is_being_pruned(target, self.clock.now().server),
            self.store.last_appended(&self.cluster, target),
        )?;
        if is_being_pruned {
            return Err(SaveError::NotNow("a worker is removing the site's old versions"));
        }
        Ok(Turn { target, decofile, last })
    }

    async fn save_version(&self, turn: &mut Turn<'_>, version: &Version) -> Result<(), SaveError> {
        if turn.last.as_ref() == Some(version) {
            return Ok(());
        }
        if !self.save_content(turn, &version.address()).await? {
            // The entry is made all the same, because the versions above it name it as the one below them.
            let (target, revision) = (turn.target, &version.revision);
            tracing::warn!(%target, revision, "a version's content is gone, so there is no rolling back to it");
        }
        self.append(turn, version).await
    }

    async fn append(&self, turn: &mut Turn<'_>, version: &Version) -> Result<(), SaveError> {
        self.store.append(&self.cluster, turn.target, version).await?;
        turn.last = Some(version.clone());
        Ok(())
    }

    /// False if the content is gone for good.
    async fn save_content(&self, turn: &Turn<'_>, address: &ContentAddress) -> Result<bool, SaveError> {
        let previous = turn.last.as_ref().map(|version| version.revision.as_str());
        match Box::pin(self.content.find_and_save(turn.target, address, turn.decofile.as_ref(), previous)).await {
            Ok(()) => Ok(true),
            Err(NotSaved::NoContent(no_content)) => unless_gone(no_content).map(|()| false),
            Err(NotSaved::Nats { error, bytes }) => {
                if matches!(error, NatsError::Full { limit: StorageLimit::Stream, .. }) {
                    self.pruner.look_at_room(bytes);
                }
                Err(error.into())
            }
        }
    }

    /// Saves what an earlier release left of the target, and gives the versions that its publishes have become.
    async fn save_history(&self, turn: &mut Turn<'_>, record: &Record) -> Result<Vec<Version>, SaveError> {
        let kept = record.gate.holds.kept.iter().filter(|event| event.origin == Origin::Held { is_stored: false });
        let own = record.versions.unsaved.first().map(Version::address);
        // The earlier publishes can be many, and the content that is wanted must not expire meanwhile.
        for address in own.into_iter().chain(kept.map(|event| event.address())) {
            self.save_content(turn, &address).await?;
        }
        let (logged, mut earlier) = (self.store.log(&self.cluster, turn.target).await?, Vec::new());
        for version in history::earlier_versions(self.history.delivered(turn.target).await?, record) {
            if let Some(logged) = logged.iter().find(|logged| logged.number == version.number) {
                earlier.push(logged.clone());
            } else if self.save_content(turn, &version.address()).await? {
                let version = self.with_value(turn, version).await?;
                let version = Version { below: history::below(&version, &earlier), ..version };
                self.append(turn, &version).await?;
                earlier.push(version);
            }
        }
        Ok(earlier)
    }

    async fn with_values(&self, turn: &Turn<'_>, versions: &[Version]) -> Result<Vec<Version>, SaveError> {
        let mut valued = Vec::new();
        for version in versions.iter().filter(|version| version.value.is_none()) {
            valued.push(self.with_value(turn, version.clone()).await?);
        }
        Ok(valued)
    }

    async fn with_value(&self, turn: &Turn<'_>, version: Version) -> Result<Version, SaveError> {
        match self.content.version_content(turn.target, &version.address(), turn.decofile.as_ref()).await {
            Ok(content) => Ok(Version { value: Some(content.value()), ..version }),
            Err(no_content) => unless_gone(no_content).map(|()| version),
        }
    }

    /// Applies `change` by compare-and-swap. Gives the record as it is then, unless it has been removed.
    async fn update(
        &self,
        target: &Target,
        (mut record, mut read): (Record, KeyState),
        change: impl Fn(&mut Record),
    ) -> Result<Option<(Record, KeyState)>, NatsError> {
        for _ in 0..WRITE_ATTEMPTS {
            let before = record.clone();
            change(&mut record);
            if record == before {
                return Ok(Some((record, read)));
            }
            if let Some(written) = self.records.write(target, &record, &read).await? {
                self.scheduler.record_changed(target, written.sequence, Summary::of(&record));
                return Ok(Some((record, written)));
            }
            let (Some(changed), state) = self.records.read(target).await? else { return Ok(None) };
            (record, read) = (changed, state);
        }
        Err(NatsError::Contended(format!("the record of {target}")))
    }
}

/// Succeeds if the content is gone for good, and fails if a later try might find it.
fn unless_gone(no_content: NoContent) -> Result<(), SaveError> {
    if matches!(no_content, NoContent::Missing(_)) {
        return Ok(());
    }
    Err(no_content.blocker().map_or(SaveError::NotNow("memory is short"), |it| SaveError::Content(it.message)))
}
