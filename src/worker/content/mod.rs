//! Fetching and validating an event's content, within the memory budget.

mod budget;
mod messages;
mod objects;
mod stored_copy;

use std::{io, sync::Arc, time::Duration};

use aws_lc_rs::digest::Digest;
use bytes::Bytes;
use tracing::Instrument;

pub use self::{budget::Budget, messages::Messages, objects::ContentObjects};
use self::{
    budget::{NoMemory, Overflow},
    stored_copy::StoredCopies,
};
use super::Settings;
use crate::{
    content::{
        sha256,
        text::decode_in_place,
        validate::{Flaw, validate},
    },
    domain::{
        decofile::Decofile,
        event::{Content, Message, Source},
        machine::effect::NoContent,
        reason::Reason,
        target::Target,
    },
    k8s::Kube,
    nats::Connection,
    telemetry::trace::Traced,
};

const DEADLINE: Duration = Duration::from_secs(300);
/// Inline content is in memory while it waits for the budget, so it soon goes back to NATS instead.
const INLINE_WAIT: Duration = Duration::from_millis(250);
/// Checking more than this would hold up the other tasks on its thread.
const QUICK_TO_CHECK: usize = 256 << 10;

pub struct Fetcher {
    budget: Arc<Budget>,
    max_content: u64,
    objects: ContentObjects,
    stored: StoredCopies,
}

/// Bytes as they were fetched.
struct Fetched {
    bytes: Bytes,
    /// Their SHA-256, if fetching has computed it already.
    digest: Option<Digest>,
}

enum FetchError {
    NoContent(NoContent),
    /// It grew past its reservation, and must be read again with a larger one.
    Outgrown,
}

impl FetchError {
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
        Self { budget, max_content: settings.max_content.0, objects, stored }
    }

    /// `decofile` is needed for a stored copy only.
    pub async fn fetch(
        &self,
        target: &Target,
        message: &Message,
        source: &Source,
        decofile: Option<&Decofile>,
    ) -> Result<Arc<Content>, NoContent> {
        // Each reserves `least` bytes or more before it reads.
        let read = async |least: u64| match (source, decofile) {
            (Source::Inline(bytes), _) => self.hold_inline(bytes).await,
            (Source::Object(name), _) => self.read_object(message, name, least).await,
            (Source::Stored, Some(decofile)) => self.read_stored(target, decofile, least).await,
            (Source::Stored, None) => Err(FetchError::unavailable("there is no Decofile to read the stored copy of")),
        };
        let work = async {
            let fetched = match read(0).await {
                Err(FetchError::Outgrown) => read(self.max_content).await?,
                first => first?,
            };
            if fetched.bytes.len() <= QUICK_TO_CHECK { check(fetched) } else { blocking(move || check(fetched)).await }
        };
        let span = tracing::info_span!("fetch content");
        let done = match tokio::time::timeout(DEADLINE, work.instrument(span.clone())).await {
            Ok(Ok(content)) => Ok(content),
            Ok(Err(FetchError::NoContent(why))) => Err(why),
            Ok(Err(FetchError::Outgrown)) => Err(NoContent::NoMemory),
            Err(_) => Err(NoContent::unavailable("reading the content took too long")),
        };
        match &done {
            Ok(content) => span.tag("decocast.content_bytes", content.bytes.len() as i64),
            Err(NoContent::Invalid(flaw)) => span.fail(Reason::InvalidEvent.as_str(), flaw),
            Err(NoContent::Unavailable(blocker)) => span.blocked_by(blocker),
            Err(NoContent::NoMemory) => {}
        }
        done
    }

    async fn hold_inline(&self, bytes: &Bytes) -> Result<Fetched, FetchError> {
        self.within_limit(bytes.len() as u64)?;
        let reserved = tokio::time::timeout(INLINE_WAIT, self.budget.reserve(bytes.len() as u64)).await;
        Ok(Fetched { bytes: reserved.map_err(|_| NoMemory)??.hold(bytes.clone()), digest: None })
    }

    fn within_limit(&self, size: u64) -> Result<(), Flaw> {
        if size > self.max_content { Err(Flaw::TooLarge { limit: self.max_content }) } else { Ok(()) }
    }

    /// Why a write to a buffer failed: for want of room, or else as `otherwise` says, because of what was being decoded.
    fn write_failed(&self, error: &io::Error, otherwise: &str) -> FetchError {
        match Overflow::behind(error) {
            Some(Overflow::Capacity) => Flaw::TooLarge { limit: self.max_content }.into(),
            Some(Overflow::Budget) => FetchError::Outgrown,
            None => FetchError::unavailable(otherwise),
        }
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, FetchError> + Send + 'static,
) -> Result<T, FetchError> {
    tokio::task::spawn_blocking(work)
        .await
        .unwrap_or_else(|_| Err(FetchError::unavailable("decoding the content failed")))
}

fn check(fetched: Fetched) -> Result<Arc<Content>, FetchError> {
    let bytes = decode_in_place(&fetched.bytes, validate)?;
    // The digest of what was fetched is of no use once a byte order mark has been dropped.
    let digest = if bytes.len() == fetched.bytes.len() { fetched.digest } else { None };
    let revision = hex::encode(digest.unwrap_or_else(|| sha256(&bytes)));
    Ok(Arc::new(Content { bytes, revision }))
}
