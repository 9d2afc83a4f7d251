//! A cluster's log of one target's versions.
//!
//! Workers append without coordination, so a version can be in the log twice, or out of order. Readers sort by number,
//! and the later of two entries with one number counts. An empty message says that the target was gone.

use std::{collections::BTreeMap, ops::RangeInclusive};

use async_nats::HeaderMap;
use bytes::Bytes;

use super::{VersionStore, empty_if_missing};
use crate::{
    domain::{
        target::Target,
        versions::{retention::MOST_KEPT, version::Version},
    },
    nats::{
        NatsError,
        jetstream::{
            cursor::{Cursor, Query},
            message::StoredMessage,
        },
    },
    wire::stored::{self, Unreadable},
};

pub(super) const LOG: &str = "log";
const BATCH: usize = 1024;

impl VersionStore {
    /// The newest [`MOST_KEPT`] versions that `cluster` has saved, oldest first.
    pub async fn log(&self, cluster: &str, target: &Target) -> Result<Vec<Version>, NatsError> {
        let mut versions = BTreeMap::new();
        let read = async {
            let mut entries = self.read_logs(cluster, target).await?;
            while let Some(message) = entries.next_through(u64::MAX).await? {
                versions.extend(version_in(&message)?.map(|version| (version.number, version)));
                if versions.len() > MOST_KEPT {
                    versions.pop_first();
                }
            }
            Ok(())
        };
        empty_if_missing(read.await)?;
        Ok(versions.into_values().collect())
    }

    /// The sequence of the store's newest message, or 0.
    pub async fn last_sequence(&self) -> Result<u64, NatsError> {
        empty_if_missing(self.stream.info().await.map(|info| info.state.last_sequence))
    }

    /// Gives `add` each version that any cluster has saved at these sequences, with its target and its cluster.
    pub async fn read_all_logs(
        &self,
        only: Option<&Target>,
        sequences: RangeInclusive<u64>,
        mut add: impl FnMut((Target, String), Version),
    ) -> Result<(), NatsError> {
        let filter = only.map_or_else(|| format!("{}*.*.{LOG}.*", self.start), |target| self.subject(target, LOG, "*"));
        let query = Query { batch: BATCH, after: Some(sequences.start().saturating_sub(1)), ..Query::messages(filter) };
        let mut entries = Cursor::open(&self.stream, query).await?;
        while let Some(entry) = entries.next_through(*sequences.end()).await? {
            if let (Some((target, _, cluster)), Some(version)) = (self.address(&entry.subject), version_in(&entry)?) {
                add((target, cluster.into()), version);
            }
        }
        Ok(())
    }

    /// `cluster` may be `*`.
    pub(super) async fn read_logs(&self, cluster: &str, target: &Target) -> Result<Cursor, NatsError> {
        Cursor::open(&self.stream, Query { batch: BATCH, ..Query::messages(self.subject(target, LOG, cluster)) }).await
    }

    /// The version that was appended last, unless the target has been gone since.
    pub async fn last_appended(&self, cluster: &str, target: &Target) -> Result<Option<Version>, NatsError> {
        let last = empty_if_missing(self.stream.last_on(&self.subject(target, LOG, cluster)).await)?;
        last.as_ref().map_or(Ok(None), version_in)
    }

    pub async fn append(&self, cluster: &str, target: &Target, version: &Version) -> Result<(), NatsError> {
        self.write(&self.subject(target, LOG, cluster), HeaderMap::new(), stored::encode(version, None)).await
    }

    /// Notes that the cluster no longer has the target. The age of its last version counts from now.
    pub async fn note_gone(&self, cluster: &str, target: &Target) -> Result<(), NatsError> {
        self.write(&self.subject(target, LOG, cluster), HeaderMap::new(), Bytes::new()).await
    }

    /// Removes all of a cluster's logs. The other clusters' workers then remove the contents that nothing names.
    pub(in crate::nats) async fn purge_logs(&self, cluster: &str) -> Result<(), NatsError> {
        empty_if_missing(self.stream.purge(&format!("{}*.*.{LOG}.{cluster}", self.start)).await)
    }
}

/// `None` for an entry that is empty or damaged.
pub(super) fn version_in(entry: &StoredMessage) -> Result<Option<Version>, NatsError> {
    match stored::decode(&entry.payload) {
        Ok(decoded) => Ok(Some(decoded.value)),
        Err(Unreadable::Damaged(_)) => Ok(None),
        Err(later) => Err(NatsError::Record(entry.subject.clone(), later)),
    }
}
