//! What it takes to remove versions: seeing what the store has, and keeping savers away meanwhile.
//!
//! A saver relies on content that it finds in the store. So a worker that prunes a target first leaves a notice in the
//! state bucket, and only then reads the records. A saver looks for that notice only once its version is in the record.
//! Either the saver sees the notice and waits, or the pruner sees the version and spares its content.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;

use super::{
    VersionStore,
    contents::{CONTENT, FrameHeader, PART},
    log::version_in,
};
use crate::{
    domain::{
        record::KeyState,
        target::Target,
        time::Millis,
        versions::retention::{Entry, Shelf, StoredContent, StoredPart},
    },
    nats::{
        NatsError,
        jetstream::cursor::{Cursor, Query},
        stores::state::StateBucket,
    },
};

/// How long a notice counts if its worker dies. Pruning a target must end well within this time.
pub const NOTICE_LIFE: Duration = Duration::from_secs(30);

/// Goes through all of the store's messages, oldest first.
pub struct Scan {
    store: VersionStore,
    cursor: Cursor,
}

pub struct Scanned {
    pub target: Target,
    pub sequence: u64,
    pub stored_at: Millis,
    /// Roughly what the message takes on disk.
    pub bytes: u64,
}

impl Scan {
    pub async fn next(&mut self) -> Result<Option<Scanned>, NatsError> {
        while let Some(message) = self.cursor.next().await? {
            if let Some((target, ..)) = self.store.address(&message.subject) {
                let payload = message.header("Nats-Msg-Size").parse().unwrap_or(0u64);
                let bytes = payload.saturating_add(message.subject.len() as u64);
                return Ok(Some(Scanned { target, sequence: message.sequence, stored_at: message.time, bytes }));
            }
        }
        Ok(None)
    }
}

impl VersionStore {
    pub async fn scan_after(&self, sequence: u64) -> Result<Scan, NatsError> {
        let query = Query { after: Some(sequence), ..Query::headers(format!("{}>", self.start)) };
        Ok(Scan { store: self.clone(), cursor: Cursor::open(&self.stream, query).await? })
    }

    /// All that the store has of one target.
    pub async fn shelf(&self, target: &Target) -> Result<Shelf, NatsError> {
        let mut shelf = Shelf { logs: BTreeMap::new(), contents: Vec::new(), parts: Vec::new() };
        let mut logs = self.read_logs("*", target).await?;
        while let Some(message) = logs.next_through(u64::MAX).await? {
            let Some((_, _, cluster)) = self.address(&message.subject) else { continue };
            let entry = Entry { sequence: message.sequence, stored_at: message.time, version: version_in(&message)? };
            shelf.logs.entry(cluster.into()).or_default().push(entry);
        }
        let mut all = Cursor::open(&self.stream, Query::headers(self.subject(target, "*", "*"))).await?;
        while let Some(message) = all.next_through(u64::MAX).await? {
            let (sequence, stored_at) = (message.sequence, message.time);
            match self.address(&message.subject) {
                Some((_, CONTENT, revision)) => {
                    let FrameHeader { base, upload, .. } = FrameHeader::of(&message).unwrap_or_default();
                    shelf.contents.push(StoredContent { sequence, stored_at, revision: revision.into(), base, upload });
                }
                Some((_, PART, upload)) => shelf.parts.push(StoredPart { sequence, stored_at, upload: upload.into() }),
                _ => {}
            }
        }
        Ok(shelf)
    }

    pub async fn remove(&self, sequence: u64) -> Result<(), NatsError> {
        self.stream.remove(sequence).await
    }

    pub async fn is_being_pruned(&self, target: &Target, now: Millis) -> Result<bool, NatsError> {
        Ok(self.replaceable_notice(target, now).await?.is_none())
    }

    /// Stores the notice that this worker is pruning the target. `None` if another worker's notice is in force.
    pub async fn begin_pruning(&self, target: &Target, now: Millis) -> Result<Option<KeyState>, NatsError> {
        let Some(old) = self.replaceable_notice(target, now).await? else { return Ok(None) };
        self.notices().swap(&notice_key(target), Default::default(), Bytes::new(), &old).await
    }

    pub async fn end_pruning(&self, notice: &KeyState) -> Result<(), NatsError> {
        self.notices().erase(notice).await
    }

    /// The state of the target's key, unless that holds a notice which is in force.
    async fn replaceable_notice(&self, target: &Target, now: Millis) -> Result<Option<KeyState>, NatsError> {
        let (bucket, absent) = (self.notices(), KeyState::absent(self.stream.connection.number()));
        Ok(match bucket.stream.last_on(&bucket.subject(&notice_key(target))).await? {
            Some(notice) if now.since(notice.time) < NOTICE_LIFE => None,
            Some(notice) => Some(KeyState { sequence: notice.sequence, ..absent }),
            None => Some(absent),
        })
    }

    /// Notices are in the state bucket, because the store has no room for them when they are most needed.
    fn notices(&self) -> StateBucket {
        StateBucket::new(&self.stream.connection)
    }
}

fn notice_key(target: &Target) -> String {
    format!("pruning.{}", target.tokens())
}
