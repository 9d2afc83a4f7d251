//! The copy of a Decofile's content that the operator keeps: a ConfigMap, or a URL.

use std::{io::Write, sync::Arc, time::Duration};

use tokio::sync::{OnceCell, Semaphore};

use super::{FetchError, Fetched, Fetcher, blocking};
use crate::{
    content::{config_map::Packed, sha256, validate::validate, value},
    domain::{
        event::Content,
        machine::effect::NoContent,
        record::sync::ValueHash,
        site::decofile::{Decofile, Storage},
        target::Target,
    },
    k8s::Kube,
};

/// A guess at how many times larger content is than its brotli form in a ConfigMap.
const EXPANSION: u64 = 8;
/// Each download holds a socket.
const DOWNLOADS_AT_ONCE: usize = 16;
/// Each brotli decoder holds up to 16 MiB outside the budget.
const DECODERS_AT_ONCE: usize = 2;

pub struct StoredCopies {
    kube: Kube,
    /// The client is built on first use, since most clusters have no copy at a URL.
    http: OnceCell<reqwest::Client>,
    read_timeout: Duration,
    downloads: Semaphore,
    decoders: Semaphore,
}

impl StoredCopies {
    pub fn new(kube: Kube, read_timeout: Duration) -> Self {
        let (downloads, decoders) = (Semaphore::new(DOWNLOADS_AT_ONCE), Semaphore::new(DECODERS_AT_ONCE));
        Self { kube, http: OnceCell::new(), read_timeout, downloads, decoders }
    }
}

impl Fetcher {
    /// Reads and validates the stored copy. If the Decofile's source is inline, a copy that is not equal to that source
    /// by value is `Outdated`.
    pub async fn stored_copy(&self, target: &Target, decofile: &Decofile) -> Result<Arc<Content>, NoContent> {
        let content = self.read_valid(|least| self.read_stored(target, decofile, least)).await?;
        if decofile.is_inline {
            self.check_against_source(target, content.value()).await?;
        }
        Ok(content)
    }

    async fn check_against_source(&self, target: &Target, stored: ValueHash) -> Result<(), NoContent> {
        let source =
            self.stored.kube.inline_source(target).await.map_err(|error| NoContent::Unavailable(error.into()))?;
        let source = source.ok_or(NoContent::Outdated)?;
        let length = source.get().len();
        let hash =
            move || validate(source.get()).ok().and_then(|()| value::hash_inline_source(source.get().as_bytes()));
        if self.passes.run(length, hash).await.flatten() == Some(stored) { Ok(()) } else { Err(NoContent::Outdated) }
    }

    /// Reserves `least` bytes or more before reading.
    pub(super) async fn read_stored(
        &self,
        target: &Target,
        decofile: &Decofile,
        least: u64,
    ) -> Result<Fetched, FetchError> {
        match &decofile.storage {
            Storage::ConfigMap { name } => self.read_config_map(target.namespace(), name, least).await,
            Storage::Url { url: Some(url), sha256: Some(sha256) } => self.read_url(url, sha256, least).await,
            _ => Err(FetchError::missing("the Decofile has no status.s3URL and status.contentHash yet")),
        }
    }

    async fn read_config_map(&self, namespace: &str, name: &str, least: u64) -> Result<Fetched, FetchError> {
        let corrupt = format!("decofile.bin in the ConfigMap {name} is not brotli in base64");
        let text = self
            .stored
            .kube
            .stored_content(namespace, name)
            .await
            .map_err(|error| FetchError::NoContent(NoContent::Unavailable(error.into())))?;
        let text =
            text.ok_or_else(|| FetchError::missing(format!("there is no ConfigMap {name} with decofile.bin")))?;
        let packed = Packed::from_base64(&text).ok_or_else(|| FetchError::unavailable(&corrupt))?;
        let expected = (packed.size() * EXPANSION).max(least);
        let mut buffer = self.budget.buffer(expected, self.max_content).await?;
        let _turn = self.stored.decoders.acquire().await;
        let (buffer, decoded) = blocking(move || {
            let decoded = packed.unpack_into(&mut buffer);
            Ok((buffer, decoded))
        })
        .await?;
        decoded.map_err(|error| self.write_failed(&error, &corrupt))?;
        Ok(Fetched { bytes: buffer.finish(), digest: None })
    }

    async fn read_url(&self, url: &str, expected_hash: &str, least: u64) -> Result<Fetched, FetchError> {
        // The URL may be signed, so it is left out of messages.
        let failed = |error: reqwest::Error| {
            let cause = match error.status() {
                Some(status) => format!("it answered {status}"),
                None if error.is_timeout() => "it did not answer in time".into(),
                None => error.without_url().to_string(),
            };
            FetchError::unavailable(format!("status.s3URL cannot be read: {cause}"))
        };
        let build = async || {
            let builder =
                reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).pool_max_idle_per_host(0);
            builder.connect_timeout(Duration::from_secs(10)).read_timeout(self.stored.read_timeout).build()
        };
        let client = self.stored.http.get_or_try_init(build).await.map_err(failed)?;
        let _turn = self.stored.downloads.acquire().await;
        let mut response =
            client.get(url).send().await.and_then(reqwest::Response::error_for_status).map_err(failed)?;
        let size = response.content_length().unwrap_or(0);
        self.within_limit(size)?;
        let mut buffer = self.budget.buffer(size.max(least), self.max_content).await?;
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            buffer.write_all(&chunk).map_err(|error| self.write_failed(&error, "status.s3URL cannot be read"))?;
        }
        let bytes = buffer.finish();
        let hashed = bytes.clone();
        let digest = blocking(move || Ok(sha256(&hashed))).await?;
        if !hex::encode(digest).eq_ignore_ascii_case(expected_hash.trim_start_matches("sha256:")) {
            return Err(FetchError::unavailable("the content at status.s3URL does not match status.contentHash"));
        }
        Ok(Fetched { bytes, digest: Some(digest) })
    }
}
