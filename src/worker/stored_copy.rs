//! The copy of a Decofile's content that the operator keeps: a ConfigMap, or a URL.

use std::{io::Write, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use tokio::sync::Semaphore;

use super::{
    Worker,
    content::{EXPANSION, Fetched, Unready, blocking},
};
use crate::{
    content::sha256,
    domain::{
        decofile::{Decofile, Storage},
        target::Target,
    },
};

/// Starts a brotli stream whose window may take a gigabyte. The operator never writes one.
const LARGE_WINDOW: u8 = 0x11;
/// Each download holds a socket, and each brotli decoder up to 16 MiB outside the budget.
static DOWNLOADS: Semaphore = Semaphore::const_new(16);
static DECODERS: Semaphore = Semaphore::const_new(2);

impl Worker {
    /// Reserves `least` bytes or more before reading.
    pub(super) async fn read_stored(
        &self,
        target: &Target,
        decofile: &Decofile,
        least: u64,
    ) -> Result<Fetched, Unready> {
        match &decofile.storage {
            Storage::ConfigMap { name } => self.read_config_map(target.namespace(), name, least).await,
            Storage::Url { url: Some(url), sha256: Some(sha256) } => self.read_url(url, sha256, least).await,
            _ => Err(Unready::unavailable("the Decofile has no status.s3URL and status.contentHash yet")),
        }
    }

    async fn read_config_map(&self, namespace: &str, name: &str, least: u64) -> Result<Fetched, Unready> {
        let corrupt = format!("decofile.bin in the ConfigMap {name} is not brotli in base64");
        let text =
            self.kube.stored_content(namespace, name).await.map_err(|error| Unready::Unavailable(error.into()))?;
        let text =
            text.ok_or_else(|| Unready::unavailable(format!("there is no ConfigMap {name} with decofile.bin")))?;
        let packed = STANDARD.decode(text.trim_ascii()).ok().filter(|packed| packed.first() != Some(&LARGE_WINDOW));
        let packed = packed.ok_or_else(|| Unready::unavailable(&corrupt))?;
        let expected = (packed.len() as u64 * EXPANSION).max(least);
        let mut buffer = self.budget.buffer(expected, self.settings.max_content.0).await?;
        let _turn = DECODERS.acquire().await;
        let (buffer, decoded) = blocking(move || {
            let decoded = std::io::copy(&mut brotli_decompressor::Decompressor::new(&packed[..], 1 << 16), &mut buffer);
            Ok((buffer, decoded))
        })
        .await?;
        decoded.map_err(|error| self.unwritten(&error, &corrupt))?;
        Ok(Fetched(buffer.finish(), None))
    }

    async fn read_url(&self, url: &str, expected_hash: &str, least: u64) -> Result<Fetched, Unready> {
        // The URL may be signed, so it is left out of messages.
        let failed = |error: reqwest::Error| {
            let cause = match error.status() {
                Some(status) => format!("it answered {status}"),
                None if error.is_timeout() => "it did not answer in time".into(),
                None => error.without_url().to_string(),
            };
            Unready::unavailable(format!("status.s3URL cannot be read: {cause}"))
        };
        let build = async || {
            let builder =
                reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).pool_max_idle_per_host(0);
            builder.connect_timeout(Duration::from_secs(10)).read_timeout(self.policy.request_timeout).build()
        };
        let client = self.web.get_or_try_init(build).await.map_err(failed)?;
        let _turn = DOWNLOADS.acquire().await;
        let mut response =
            client.get(url).send().await.and_then(reqwest::Response::error_for_status).map_err(failed)?;
        let size = response.content_length().unwrap_or(0);
        self.within_limit(size)?;
        let mut buffer = self.budget.buffer(size.max(least), self.settings.max_content.0).await?;
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            buffer.write_all(&chunk).map_err(|error| self.unwritten(&error, "status.s3URL cannot be read"))?;
        }
        let bytes = buffer.finish();
        let hashed = bytes.clone();
        let digest = blocking(move || Ok(sha256(&hashed))).await?;
        if !hex::encode(digest).eq_ignore_ascii_case(expected_hash.trim_start_matches("sha256:")) {
            return Err(Unready::unavailable("the content at status.s3URL does not match status.contentHash"));
        }
        Ok(Fetched(bytes, Some(digest)))
    }
}
