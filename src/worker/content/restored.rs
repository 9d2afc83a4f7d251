//! Looking for a rollback whose changes some new content brings back, for the finding `RestoresRolledBack`.

use std::time::Duration;

use bytes::Bytes;

use super::Fetcher;
use crate::{
    content::restores::Changes,
    domain::{
        event::Content,
        machine::effect::NoContent,
        target::Target,
        versions::{Undone, version::ContentAddress},
    },
};

/// The longest wait for the turn to compare. A task that waits holds content, and the task whose turn it is may need
/// that memory.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// A comparison holds the new content, the content that a rollback restored, the content that it undid, and the base of
/// a delta that is being unpacked.
const CONTENTS_AT_ONCE: u64 = 4;
const TOO_LITTLE_MEMORY: &str =
    "--memory-budget must be four times the content, to compare that with what was rolled back";

impl Fetcher {
    /// The newest of the `rollbacks` whose undone changes are all in `content`, and not all in `baseline`.
    ///
    /// A rollback whose contents are no longer kept does not count.
    pub async fn find_restored(
        &self,
        target: &Target,
        content: &Content,
        rollbacks: Vec<Undone>,
        baseline: Option<&ContentAddress>,
    ) -> Result<Option<Undone>, NoContent> {
        if content.bytes.len() as u64 * CONTENTS_AT_ONCE > self.budget.capacity() {
            return Err(NoContent::unavailable(TOO_LITTLE_MEMORY));
        }
        let turn = tokio::time::timeout(LONGEST_WAIT, self.versions.comparing.acquire()).await;
        let _turn = turn.map_err(|_| NoContent::NoMemory)?;
        for rollback in rollbacks.into_iter().rev() {
            let Some(restored) = self.unless_gone(target, &rollback.restored).await? else { continue };
            let Some(undone) = self.unless_gone(target, &rollback.undone).await? else { continue };
            let new = content.bytes.clone();
            let compare = move || Changes::between(&restored, &undone).filter(|changes| changes.are_all_in(&new));
            let Some(changes) = off_thread(compare).await? else { continue };
            let baseline = match baseline.filter(|baseline| baseline.revision != rollback.restored.revision) {
                Some(baseline) => self.unless_gone(target, baseline).await?,
                None => None,
            };
            if !off_thread(move || baseline.is_some_and(|baseline| changes.are_all_in(&baseline))).await? {
                return Ok(Some(rollback));
            }
        }
        Ok(None)
    }

    async fn unless_gone(&self, target: &Target, address: &ContentAddress) -> Result<Option<Bytes>, NoContent> {
        match self.version_bytes(target, address, None).await {
            Err(NoContent::Missing(_)) => Ok(None),
            found => found.map(Some),
        }
    }
}

async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, NoContent> {
    tokio::task::spawn_blocking(work).await.map_err(|_| NoContent::unavailable("comparing the contents failed"))
}
