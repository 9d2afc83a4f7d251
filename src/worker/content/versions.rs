//! Finding the content of a version, wherever it is.

use std::sync::Arc;

use bytes::Bytes;
use futures::TryFutureExt;
use tokio::sync::Semaphore;

use super::{FetchError, Fetched, Fetcher, QUICK_TO_CHECK, blocking, check, within_deadline};
use crate::{
    domain::{
        event::{Content, Source},
        machine::effect::NoContent,
        site::decofile::Decofile,
        target::Target,
        versions::version::{ContentAddress, Version},
    },
    nats::{
        Connection, NatsError,
        stores::{objects::ObjectError, old_buckets::OldBuckets, records::Records, versions::VersionStore},
    },
};

/// Each compression holds a thread, and zstd's tables outside the budget.
const PACKERS_AT_ONCE: usize = 2;

/// The stores in which a version's content is looked for, and the limits on compressing and comparing it.
pub struct VersionContents {
    pub(super) cluster: String,
    pub(super) store: VersionStore,
    old_buckets: OldBuckets,
    records: Records,
    pub(super) packers: Semaphore,
    /// The turn to compare content with what was rolled back. Only the task that has this turn may wait for memory
    /// while it holds content.
    pub(super) comparing: Semaphore,
}

impl VersionContents {
    pub fn new(connection: &Connection, cluster: &str) -> Self {
        Self {
            cluster: cluster.into(),
            store: VersionStore::new(connection),
            old_buckets: OldBuckets::new(connection, cluster),
            records: Records::new(connection, cluster),
            packers: Semaphore::new(PACKERS_AT_ONCE),
            comparing: Semaphore::new(1),
        }
    }
}

impl From<NatsError> for FetchError {
    fn from(error: NatsError) -> Self {
        Self::unavailable(error.reported())
    }
}

/// What has come of looking in one place after another.
#[derive(Default)]
struct Search {
    /// Why a place could not be looked in. The content is then not known to be gone.
    failure: Option<NoContent>,
}

impl Search {
    fn found(&mut self, looked: Result<Option<Bytes>, FetchError>) -> Result<Option<Bytes>, FetchError> {
        match looked {
            Err(FetchError::NoContent(NoContent::Missing(_))) => Ok(None),
            // A worker with a higher --max-content may be able to read what is invalid here.
            Err(FetchError::NoContent(failure @ (NoContent::Unavailable(_) | NoContent::Invalid(_)))) => {
                self.failure.get_or_insert(failure);
                Ok(None)
            }
            other => other,
        }
    }
}

impl Fetcher {
    /// Finds and validates a version's content. If the Decofile is given, its stored copy is searched too.
    pub async fn version_content(
        &self,
        target: &Target,
        address: &ContentAddress,
        decofile: Option<&Decofile>,
    ) -> Result<Arc<Content>, NoContent> {
        let search = |least| Box::pin(self.search(target, address, decofile, least));
        let read = |least| search(least).map_ok(|bytes| Fetched { bytes, digest: None });
        let mut content = self.read_valid(read).await?;
        // The bytes may be a stand-in, which is equal by value to content that is lost. They still go out under the
        // version's revision, so that pods which take them are known to be current.
        Arc::make_mut(&mut content).revision.clone_from(&address.revision);
        Ok(content)
    }

    /// Like [`Self::version_content`], but without validation and inventory, for a caller that needs only the bytes.
    pub async fn version_bytes(
        &self,
        target: &Target,
        address: &ContentAddress,
        decofile: Option<&Decofile>,
    ) -> Result<Bytes, NoContent> {
        within_deadline(self.read_whole(|least| Box::pin(self.search(target, address, decofile, least)))).await
    }

    /// The versions that this cluster has saved for the target, oldest first.
    pub async fn version_log(&self, target: &Target) -> Result<Vec<Version>, NatsError> {
        self.versions.store.log(&self.versions.cluster, target).await
    }

    /// What one place held is dropped before the next is looked in, so the search never waits for its own memory.
    ///
    /// The future is large, so callers box it. Nested in a caller's future, it overflows a thread's stack in a debug
    /// build.
    async fn search(
        &self,
        target: &Target,
        address: &ContentAddress,
        decofile: Option<&Decofile>,
        least: u64,
    ) -> Result<Bytes, FetchError> {
        let (mut search, revision) = (Search::default(), address.revision.as_str());
        if let Some(bytes) = search.found(self.in_event(target, address, least).await)? {
            return Ok(bytes);
        }
        if let Some(bytes) = search.found(self.in_store(target, revision).await)? {
            return Ok(bytes);
        }
        for (bucket, name) in self.versions.old_buckets.places(target, revision) {
            let read = async { with_revision(self.read_object((bucket, &name), &name, least).await?, revision).await };
            if let Some(bytes) = search.found(read.await)? {
                return Ok(bytes);
            }
        }
        if let Some(decofile) = decofile
            && let Some(bytes) = search.found(self.in_stored_copy(target, revision, decofile, least).await)?
        {
            return Ok(bytes);
        }
        Err(search.failure.map_or_else(|| FetchError::missing("the content is no longer kept"), FetchError::NoContent))
    }

    async fn in_event(
        &self,
        target: &Target,
        address: &ContentAddress,
        least: u64,
    ) -> Result<Option<Bytes>, FetchError> {
        let Some((sequence, stored_at)) = address.event else { return Ok(None) };
        let Some(message) = self.messages.in_stream(target, sequence, stored_at).await? else { return Ok(None) };
        let fetched = match &message.source {
            Ok(Source::Inline(bytes)) => self.hold_inline(bytes).await?,
            Ok(Source::Object(name)) => self.read_object(self.objects.locate(&message, name), name, least).await?,
            Ok(Source::Stored) | Err(_) => return Ok(None),
        };
        with_revision(fetched, &address.revision).await
    }

    async fn in_store(&self, target: &Target, revision: &str) -> Result<Option<Bytes>, FetchError> {
        let absent = |error: ObjectError| match error {
            ObjectError::Nats(error) => Err(error.into()),
            ObjectError::Missing | ObjectError::Incomplete | ObjectError::Corrupt => Ok(None),
        };
        let chain = match self.versions.store.find(target, revision).await {
            Ok(chain) => chain,
            Err(error) => return absent(error),
        };
        self.within_limit(chain.largest())?;
        let reservation = self.budget.reserve(chain.memory_to_unpack()).await?;
        self.versions.store.unpack(target, &chain).await.map_or_else(absent, |bytes| Ok(Some(reservation.hold(bytes))))
    }

    async fn in_stored_copy(
        &self,
        target: &Target,
        revision: &str,
        decofile: &Decofile,
        least: u64,
    ) -> Result<Option<Bytes>, FetchError> {
        let (bytes, own) = identify(self.read_stored(target, decofile, least).await?).await?;
        if own == revision {
            return Ok(Some(bytes));
        }
        let (record, _) = self.versions.records.read(target).await?;
        let equal_copy = record.and_then(|record| record.versions.equal_copy);
        Ok(equal_copy.is_some_and(|copy| copy.stands_in_for(revision, decofile)).then_some(bytes))
    }
}

async fn with_revision(fetched: Fetched, revision: &str) -> Result<Option<Bytes>, FetchError> {
    let (bytes, own) = identify(fetched).await?;
    Ok((own == revision).then_some(bytes))
}

/// Gives the content and its revision. Validation is skipped, since content with a version's revision was found valid
/// when it became that version.
async fn identify(fetched: Fetched) -> Result<(Bytes, String), FetchError> {
    if fetched.bytes.len() <= QUICK_TO_CHECK {
        return check(fetched, |_| Ok(()));
    }
    blocking(move || check(fetched, |_| Ok(()))).await
}
