//! Reading what a pod serves, in order to compare it by value.

use std::io::Write;

use bytes::Bytes;

use super::{FetchError, Fetched, Fetcher};
use crate::{
    content::file_revision::file_revision,
    domain::{
        gate::outline::Routes,
        machine::effect::{NoContent, Unread},
        record::sync::{PodContent, RevisionKey, ValueHash},
        site::decofile::Decofile,
        target::Target,
        versions::version::ContentAddress,
    },
    reload::PodClient,
};

impl Fetcher {
    /// The revision that a pod names after loading this version's content from a file.
    pub async fn file_revision(
        &self,
        target: &Target,
        address: &ContentAddress,
        decofile: &Decofile,
    ) -> Option<RevisionKey> {
        self.hash_as_file(self.version_bytes(target, address, Some(decofile)).await.ok()?).await
    }

    pub async fn hash_as_file(&self, content: Bytes) -> Option<RevisionKey> {
        let named = self.passes.run(content.len(), move || file_revision(&content)).await??;
        Some(RevisionKey::of(&named))
    }

    /// Reads and hashes the pod's content. The answer counts only if the pod still names `revision` after the read.
    pub async fn hash_pod_content(&self, pod: &PodClient<'_>, revision: RevisionKey) -> Result<PodContent, Unread> {
        let value = match self.read_json(|least| self.read_pod(pod, least)).await {
            Ok(content) => PodContent { value: content.value(), routes: content.inventory.routes },
            // A file watcher loads a stored copy even if that is past a limit.
            Err(NoContent::Invalid(_)) => PodContent { value: ValueHash::INVALID, routes: Routes::UNKNOWN },
            Err(NoContent::Missing(_)) => return Err(Unread::ForGood),
            Err(NoContent::Unavailable(_) | NoContent::Outdated | NoContent::NoMemory) => return Err(Unread::ForNow),
        };
        let is_unchanged = pod.ask_revision().await.1.is_some_and(|named| RevisionKey::of(&named) == revision);
        if is_unchanged { Ok(value) } else { Err(Unread::ForNow) }
    }

    async fn read_pod(&self, pod: &PodClient<'_>, least: u64) -> Result<Fetched, FetchError> {
        let cause = "the pod's content cannot be read";
        let mut download = pod.get_content().await.map_err(|unread| match unread {
            Unread::ForGood => FetchError::missing(cause),
            Unread::ForNow => FetchError::unavailable(cause),
        })?;
        let length = download.length().unwrap_or(0);
        self.within_limit(length)?;
        let mut buffer = self.budget.buffer(length.max(least), self.max_content).await?;
        while let Some(chunk) = download.next().await.map_err(|_| FetchError::unavailable(cause))? {
            buffer.write_all(&chunk).map_err(|error| self.write_failed(&error, cause))?;
        }
        let bytes = buffer.finish();
        // A site without the route answers with one of its pages.
        if bytes.trim_ascii_start().starts_with(b"<") {
            return Err(FetchError::missing(cause));
        }
        Ok(Fetched { bytes, digest: None })
    }
}
