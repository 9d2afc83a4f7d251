//! Fetching and validating an event's content, within the memory budget.

mod budget;
mod messages;
mod objects;
mod passes;
mod pods;
mod restored;
mod saving;
mod stored_copy;
mod versions;

use std::{io, sync::Arc, time::Duration};

use aws_lc_rs::digest::Digest;
use bytes::Bytes;
use tracing::Instrument;

pub use self::{budget::Budget, messages::Messages, objects::ContentObjects, saving::NotSaved};
use self::{
    budget::{NoMemory, Overflow},
    passes::Passes,
    stored_copy::StoredCopies,
    versions::VersionContents,
};
use super::Settings;
use crate::{
    content::{
        inventory::{inventory, memory_of},
        sha256,
        text::decode_in_place,
        validate::{DEEPEST, Flaw, validate, validate_json},
    },
    domain::{
        event::{Content, Message, ObjectCopy, Source, reason::Reason},
        machine::effect::NoContent,
        site::decofile::Decofile,
        target::Target,
        versions::version::ContentAddress,
    },
    k8s::Kube,
    nats::Connection,
    telemetry::trace::Traced,
};

const DEADLINE: Duration = Duration::from_secs(300);
/// How long inline content waits for the budget. Such content is in memory while it waits, so its event soon goes back
/// to NATS instead.
const INLINE_WAIT: Duration = Duration::from_millis(250);
/// Content up to this size is checked on the async thread. Checking more there would hold up the thread's other tasks.
const QUICK_TO_CHECK: usize = 256 << 10;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub struct Fetcher {
    budget: Arc<Budget>,
    max_content: u64,
    messages: Messages,
    objects: ContentObjects,
    stored: StoredCopies,
    versions: VersionContents,
    passes: Passes,
}

type Validate = fn(&str) -> Result<(), Flaw>;

/// Bytes as they were fetched.
struct Fetched {
    bytes: Bytes,
    /// The SHA-256 of `bytes`, if fetching has computed it already.
    digest: Option<Digest>,
}

enum FetchError {
    NoContent(NoContent),
    /// The content grew past its reservation, and must be read again with a larger one.
    Outgrown,
}

impl FetchError {
    fn missing(message: impl Into<String>) -> Self {
        Self::NoContent(NoContent::Missing(message.into()))
    }

    fn unavailable(message: impl AsRef<str>) -> Self {
        Self::NoContent(NoContent::unavailable(message))
    }
}

impl From<NoMemory> for FetchError {
    fn from(_: NoMemory) -> Self {
        Self::NoContent(NoContent::NoMemory)
    }
}

impl From<Flaw> for FetchError {
    fn from(flaw: Flaw) -> Self {
        Self::NoContent(NoContent::Invalid(flaw.to_string()))
    }
}

impl Fetcher {
    pub fn new(connection: &Connection, kube: Kube, budget: Arc<Budget>, settings: &Settings) -> Self {
        let (objects, stored) = (ContentObjects::new(connection), StoredCopies::new(kube, settings.request_timeout));
        Self {
            budget,
            max_content: settings.max_content.0,
            messages: Messages::new(connection, &settings.cluster),
            objects,
            stored,
            versions: VersionContents::new(connection, &settings.cluster),
            passes: Passes::default(),
        }
    }

    /// `decofile` is needed for a stored copy only.
    pub async fn fetch(
        &self,
        target: &Target,
        message: &Message,
        source: &Source,
        decofile: Option<&Decofile>,
    ) -> Result<Arc<Content>, NoContent> {
        if let Some(ObjectCopy::Version(revision)) = &message.object_copy {
            return self
                .version_content(target, &ContentAddress { revision: revision.clone(), event: None }, None)
                .await;
        }
        match (source, decofile) {
            (Source::Inline(bytes), _) => self.read_valid(|_| self.hold_inline(bytes)).await,
            (Source::Object(name), _) => {
                self.read_valid(|least| self.read_object(self.objects.locate(message, name), name, least)).await
            }
            (Source::Stored, Some(decofile)) => self.stored_copy(target, decofile).await,
            (Source::Stored, None) => Err(NoContent::unavailable("there is no Decofile to read the stored copy of")),
        }
    }

    pub fn is_memory_short(&self) -> bool {
        self.budget.is_short()
    }

    async fn read_valid<F: Future<Output = Result<Fetched, FetchError>>>(
        &self,
        read: impl Fn(u64) -> F,
    ) -> Result<Arc<Content>, NoContent> {
        self.read_checked(read, validate).await
    }

    /// Like [`Self::read_valid`], but accepts any JSON. A pod that has been wiped serves `{}`, which must be read in
    /// order to find the pod stale.
    async fn read_json<F: Future<Output = Result<Fetched, FetchError>>>(
        &self,
        read: impl Fn(u64) -> F,
    ) -> Result<Arc<Content>, NoContent> {
        self.read_checked(read, |text| validate_json(text, DEEPEST)).await
    }

    /// `read` must reserve the number of bytes that it is given, or more, before it reads.
    async fn read_checked<F: Future<Output = Result<Fetched, FetchError>>>(
        &self,
        read: impl Fn(u64) -> F,
        validate: Validate,
    ) -> Result<Arc<Content>, NoContent> {
        let work = async {
            let fetched = self.read_whole(read).await?;
            let (length, json) = (fetched.bytes.len(), fetched.bytes.clone());
            let take = move || inventory(json.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&json));
            let ((bytes, revision), inventory) = if length <= QUICK_TO_CHECK {
                (check(fetched, validate)?, take())
            } else {
                // Each pass takes milliseconds that every pod waits for, so the two run side by side.
                let taking = async { self.passes.run(length, take).await.ok_or_else(not_decoded) };
                tokio::try_join!(blocking(move || check(fetched, validate)), taking)?
            };
            let inventory = inventory.map_err(Flaw::from)?;
            let bytes = self.budget.charge_beside(bytes, memory_of(&inventory));
            Ok(Arc::new(Content { bytes, revision, inventory: Arc::new(inventory) }))
        };
        let span = tracing::info_span!("fetch content");
        let done = within_deadline(work.instrument(span.clone())).await;
        match &done {
            Ok(content) => span.tag("decocast.content_bytes", content.bytes.len() as i64),
            Err(NoContent::Invalid(flaw)) => span.fail(Reason::InvalidEvent.as_str(), flaw),
            Err(NoContent::Unavailable(blocker)) => span.blocked_by(blocker),
            Err(NoContent::Missing(message)) => span.fail(Reason::ContentUnavailable.as_str(), message),
            Err(NoContent::NoMemory | NoContent::Outdated) => {}
        }
        done
    }

    /// Reads again with the largest reservation, if the content outgrows the first.
    async fn read_whole<T, F: Future<Output = Result<T, FetchError>>>(
        &self,
        read: impl Fn(u64) -> F,
    ) -> Result<T, FetchError> {
        match read(0).await {
            Err(FetchError::Outgrown) => read(self.max_content).await,
            first => first,
        }
    }

    async fn hold_inline(&self, bytes: &Bytes) -> Result<Fetched, FetchError> {
        self.within_limit(bytes.len() as u64)?;
        let reserved = tokio::time::timeout(INLINE_WAIT, self.budget.reserve(bytes.len() as u64)).await;
        Ok(Fetched { bytes: reserved.map_err(|_| NoMemory)??.hold(bytes.clone()), digest: None })
    }

    fn within_limit(&self, size: u64) -> Result<(), Flaw> {
        if size > self.max_content { Err(Flaw::TooLarge { limit: self.max_content }) } else { Ok(()) }
    }

    /// The error for a failed write to a buffer. If the write did not fail for lack of room, the input of a decoder was
    /// corrupt, and `otherwise` is the message.
    fn write_failed(&self, error: &io::Error, otherwise: &str) -> FetchError {
        match Overflow::behind(error) {
            Some(Overflow::Capacity) => Flaw::TooLarge { limit: self.max_content }.into(),
            Some(Overflow::Budget) => FetchError::Outgrown,
            None => FetchError::unavailable(otherwise),
        }
    }
}

async fn within_deadline<T>(work: impl Future<Output = Result<T, FetchError>>) -> Result<T, NoContent> {
    match tokio::time::timeout(DEADLINE, work).await {
        Ok(Ok(done)) => Ok(done),
        Ok(Err(FetchError::NoContent(why))) => Err(why),
        Ok(Err(FetchError::Outgrown)) => Err(NoContent::NoMemory),
        Err(_) => Err(NoContent::unavailable("reading the content took too long")),
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, FetchError> + Send + 'static,
) -> Result<T, FetchError> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|_| Err(not_decoded()))
}

fn not_decoded() -> FetchError {
    FetchError::unavailable("decoding the content failed")
}

/// Gives the valid content and its revision.
fn check(fetched: Fetched, validate: Validate) -> Result<(Bytes, String), FetchError> {
    let bytes = decode_in_place(&fetched.bytes, validate)?;
    // The digest of what was fetched is of no use once a byte order mark has been dropped.
    let digest = if bytes.len() == fetched.bytes.len() { fetched.digest } else { None };
    let revision = hex::encode(digest.unwrap_or_else(|| sha256(&bytes)));
    Ok((bytes, revision))
}
