//! Fetching and validating an event's content, within the memory budget.

use std::{io, sync::Arc, time::Duration};

use aws_lc_rs::digest::Digest;
use bytes::Bytes;
use tracing::Instrument;

use super::{
    Worker,
    budget::{Buffer, Busy, Overflow},
    origin::Origin,
};
use crate::{
    content::{
        gzip::Unpacker,
        sha256,
        text::decode_in_place,
        validate::{Flaw, validate},
    },
    domain::{
        blocker::Blocker,
        decofile::Decofile,
        event::{Content, Source},
        reason::Reason,
        target::Target,
    },
    nats::objects::{Object, ObjectError, Objects},
    telemetry::trace::Traced,
};

const DEADLINE: Duration = Duration::from_secs(300);
/// Inline content is in memory while it waits for the budget, so it soon goes back to NATS instead.
const INLINE_WAIT: Duration = Duration::from_millis(250);
/// Checking more than this would hold up the other tasks on its thread.
const QUICK_TO_CHECK: usize = 256 << 10;
/// A guess at how well a decofile compresses.
pub const EXPANSION: u64 = 8;

/// Why there is no content.
#[derive(Debug)]
pub enum Unready {
    Invalid(Flaw),
    Unavailable(Blocker),
    Busy,
    /// It grew past its reservation, and must be read again with a larger one.
    Outgrown,
}

/// Bytes as they were fetched, and their SHA-256 if that is known already.
pub struct Fetched(pub Bytes, pub Option<Digest>);

impl Unready {
    pub fn unavailable(message: impl AsRef<str>) -> Self {
        Self::Unavailable(Blocker::new(Reason::ContentUnavailable, message))
    }
}

impl From<Busy> for Unready {
    fn from(_: Busy) -> Self {
        Self::Busy
    }
}

impl Worker {
    /// `decofile` is needed for a stored copy only.
    pub(super) async fn fetch(
        &self,
        target: &Target,
        origin: &Origin,
        source: &Source,
        decofile: Option<&Decofile>,
    ) -> Result<Arc<Content>, Unready> {
        let span = tracing::info_span!("fetch content");
        let read = async |least: u64| match (source, decofile) {
            (Source::Inline(bytes), _) => {
                self.within_limit(bytes.len() as u64)?;
                let reserved = tokio::time::timeout(INLINE_WAIT, self.budget.reserve(bytes.len() as u64)).await;
                Ok(Fetched(reserved.map_err(|_| Busy)??.hold(bytes.clone()), None))
            }
            (Source::Object(name), _) => self.read_object(origin, name, least).await,
            (Source::Stored, Some(decofile)) => self.read_stored(target, decofile, least).await,
            (Source::Stored, None) => Err(Unready::unavailable("there is no Decofile to read the stored copy of")),
        };
        let work = async {
            let fetched = match read(0).await {
                Err(Unready::Outgrown) => read(self.settings.max_content.0).await?,
                first => first?,
            };
            if fetched.0.len() <= QUICK_TO_CHECK { check(fetched) } else { blocking(move || check(fetched)).await }
        };
        let done = tokio::time::timeout(DEADLINE, work.instrument(span.clone())).await;
        let done = done.unwrap_or_else(|_| Err(Unready::unavailable("reading the content took too long")));
        match &done {
            Ok(content) => span.tag("decocast.content_bytes", content.bytes.len() as i64),
            Err(Unready::Invalid(flaw)) => span.fail(Reason::InvalidEvent.as_str(), &flaw.to_string()),
            Err(Unready::Unavailable(blocker)) => span.blocked_by(blocker),
            Err(Unready::Busy | Unready::Outgrown) => {}
        }
        done
    }

    pub(super) fn within_limit(&self, size: u64) -> Result<(), Unready> {
        let limit = self.settings.max_content.0;
        if size > limit { Err(Unready::Invalid(Flaw::TooLarge { limit })) } else { Ok(()) }
    }

    /// Why a write to `buffer` failed: for want of room, or else because of what was being decoded.
    pub(super) fn unwritten(&self, error: &io::Error, otherwise: &str) -> Unready {
        match Overflow::behind(error) {
            Some(Overflow::Capacity) => Unready::Invalid(Flaw::TooLarge { limit: self.settings.max_content.0 }),
            Some(Overflow::Budget) => Unready::Outgrown,
            None => Unready::unavailable(otherwise),
        }
    }

    async fn read_object(&self, origin: &Origin, name: &str, least: u64) -> Result<Fetched, Unready> {
        let failed = |error: ObjectError| Unready::unavailable(format!("the object {name} cannot be read: {error}"));
        let (bucket, stored_name) = origin.object(&self.bus, name);
        let object = bucket.find(&stored_name).await.map_err(failed)?;
        self.within_limit(object.size)?;
        // Reserved before the first chunk is asked for, so that none waits in memory outside the budget.
        let buffer = self.budget.buffer(object.size.max(least), self.settings.max_content.0).await?;
        self.fill(buffer, &bucket, &object, failed).await
    }

    async fn fill(
        &self,
        buffer: Buffer,
        bucket: &Objects,
        object: &Object,
        failed: impl Fn(ObjectError) -> Unready,
    ) -> Result<Fetched, Unready> {
        const CORRUPT: &str = "the object starts as gzip, and is corrupt or cut short";
        let mut download = bucket.download(object).await.map_err(|error| failed(error.into()))?;
        let mut unpacker = Unpacker::new(buffer);
        while let Some(chunk) = download.next().await.map_err(&failed)? {
            unpacker = unpacker.push(&chunk).map_err(|error| self.unwritten(&error, CORRUPT))?;
            if unpacker.is_gzip() {
                tokio::task::yield_now().await;
            }
        }
        let digest = download.verify().map_err(failed)?;
        let digest = (!unpacker.is_gzip()).then_some(digest);
        Ok(Fetched(unpacker.finish().map_err(|error| self.unwritten(&error, CORRUPT))?.finish(), digest))
    }
}

pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Unready> + Send + 'static,
) -> Result<T, Unready> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|_| Err(Unready::unavailable("decoding the content failed")))
}

fn check(Fetched(fetched, digest): Fetched) -> Result<Arc<Content>, Unready> {
    let bytes = decode_in_place(&fetched, validate).map_err(Unready::Invalid)?;
    // The digest of what was fetched is of no use once a byte order mark has been dropped.
    let digest = if bytes.len() == fetched.len() { digest } else { None };
    let revision = hex::encode(digest.unwrap_or_else(|| sha256(&bytes)));
    Ok(Arc::new(Content { bytes, revision }))
}
