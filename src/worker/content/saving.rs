//! Putting content into the store of versions, where possible as a delta on an earlier version.

use bytes::Bytes;

use super::{Fetcher, budget::Reservation};
use crate::{
    domain::{
        event::Content, machine::effect::NoContent, site::decofile::Decofile, target::Target,
        versions::version::ContentAddress,
    },
    nats::{
        NatsError,
        stores::{
            objects::ObjectError,
            versions::contents::{Base, Packed},
        },
    },
};

/// Smaller content is stored whole, since naming a base would take about as much room as it saves.
const LEAST_FOR_A_DELTA: usize = 1024;

pub enum NotSaved {
    NoContent(NoContent),
    /// `bytes` is the size of the write that failed, or 0 if the failure came before the write.
    Nats {
        error: NatsError,
        bytes: u64,
    },
}

impl From<NatsError> for NotSaved {
    fn from(error: NatsError) -> Self {
        Self::Nats { error, bytes: 0 }
    }
}

impl Fetcher {
    /// Saves content that is in hand, because its source may be gone by the time that the saver comes to its version.
    pub async fn save_content(&self, target: &Target, content: &Content) -> Result<(), NatsError> {
        let (is_saved, previous) = tokio::try_join!(
            self.is_saved(target, &content.revision),
            self.versions.store.last_appended(&self.versions.cluster, target),
        )?;
        if is_saved {
            return Ok(());
        }
        let previous = previous.as_ref().map(|version| version.revision.as_str());
        let (packed, _memory) = self.pack(target, &content.revision, content.bytes.clone(), previous).await?;
        self.versions.store.put(target, packed).await
    }

    /// Finds a version's content and saves it. `previous` is the revision of the version before.
    pub async fn find_and_save(
        &self,
        target: &Target,
        address: &ContentAddress,
        decofile: Option<&Decofile>,
        previous: Option<&str>,
    ) -> Result<(), NotSaved> {
        if self.is_saved(target, &address.revision).await? {
            return Ok(());
        }
        let content = self.version_bytes(target, address, decofile).await.map_err(NotSaved::NoContent)?;
        let (packed, _memory) = self.pack(target, &address.revision, content, previous).await?;
        let bytes = packed.stored_bytes();
        self.versions.store.put(target, packed).await.map_err(|error| NotSaved::Nats { error, bytes })
    }

    /// Whether the store has this revision. A frame that is damaged or has lost its base is removed, so that the
    /// content can be saved again.
    async fn is_saved(&self, target: &Target, revision: &str) -> Result<bool, NatsError> {
        match self.versions.store.find(target, revision).await {
            Ok(_) => Ok(true),
            Err(ObjectError::Missing) => Ok(false),
            Err(ObjectError::Incomplete | ObjectError::Corrupt) => {
                self.versions.store.discard(target, revision).await.map(|()| false)
            }
            Err(ObjectError::Nats(error)) => Err(error),
        }
    }

    /// Compresses `content`. Also gives what the caller must hold while it has the compressed bytes: a reservation or,
    /// if the budget has no room now, one of the `packers` permits.
    async fn pack(
        &self,
        target: &Target,
        revision: &str,
        content: Bytes,
        previous: Option<&str>,
    ) -> Result<(Packed, impl Sized), NatsError> {
        let base = match previous.filter(|_| content.len() >= LEAST_FOR_A_DELTA) {
            Some(previous) => self.base_after(target, previous).await?,
            None => None,
        };
        // Every holder of a permit has a deadline, so this wait ends.
        let (place, revision) = (self.versions.packers.acquire().await, revision.to_owned());
        let packed = tokio::task::spawn_blocking(move || Packed::new(&revision, &content, base)).await;
        let packed =
            packed.map_err(std::io::Error::other).flatten().map_err(|error| NatsError::Client(error.into()))?;
        let memory: Result<Reservation, _> = self.budget.reserve_now(packed.stored_bytes()).ok_or(place);
        Ok((packed, memory))
    }

    /// The base for a delta that follows the revision `previous`, or `None` if the content is to be stored whole. That
    /// is also the answer when memory is short, since the caller holds content and so must not wait for more.
    async fn base_after(&self, target: &Target, previous: &str) -> Result<Option<(Base, Bytes)>, NatsError> {
        let read = async {
            let base = self.versions.store.find(target, previous).await?.into_base();
            let Some(base) = base.filter(|base| base.chain.largest() <= self.max_content) else { return Ok(None) };
            let Some(reservation) = self.budget.reserve_now(base.chain.memory_to_unpack()) else { return Ok(None) };
            let bytes = self.versions.store.unpack(target, &base.chain).await?;
            Ok(Some((base, reservation.hold(bytes))))
        };
        match read.await {
            Ok(base) => Ok(base),
            Err(ObjectError::Nats(error)) => Err(error),
            Err(ObjectError::Missing | ObjectError::Incomplete | ObjectError::Corrupt) => Ok(None),
        }
    }
}
