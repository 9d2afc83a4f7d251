//! The state bucket. Every write is a compare-and-swap.

use async_nats::{HeaderMap, jetstream::ErrorCode};
use bytes::Bytes;

use super::{
    NatsError, absent_on,
    connection::{Connection, headers},
    cursor::{Scan, Start},
    stream::StoredMessage,
};
use crate::{
    domain::{order::Rank, record::Record, summary::Summary, target::Target},
    wire::stored::{self, Decoded, Stored, Unreadable},
};

const EXPECTED: &str = "Nats-Expected-Last-Subject-Sequence";
const SUMMARY: &str = "Decocast-Summary";

#[derive(Clone, Copy, Debug)]
pub enum Key<'a> {
    Epoch,
    Clock(&'a str),
    Checkpoint(&'a str),
    Record(&'a str, &'a Target),
    PendingEvent(&'a str, Rank),
}

/// The state of a key as it was read.
#[derive(Clone, Debug, PartialEq)]
pub struct Version {
    /// 0 for a key that is not there.
    pub sequence: u64,
    /// A wiped server hands out the same sequences again, so a version ends with its connection.
    connections: u64,
    /// What was read, if a later release had written fields in it that a rewrite must keep.
    original: Option<Bytes>,
}

/// A change to a target's record, as a watch sees it.
pub struct Change {
    pub target: Target,
    pub sequence: u64,
    /// `None` when the record was removed.
    pub summary: Option<Summary>,
}

impl Key<'_> {
    pub(super) fn subject(self, bus: &Connection) -> String {
        bus.state_subject(&match self {
            Self::Epoch => "epoch".into(),
            Self::Clock(cluster) => format!("clock.{cluster}"),
            Self::Checkpoint(cluster) => format!("cluster.{cluster}"),
            Self::Record(cluster, target) => format!("target.{cluster}.{}", target.tokens()),
            Self::PendingEvent(cluster, rank) => format!("note.{cluster}.{rank}"),
        })
    }
}

impl Connection {
    pub fn state_stream(&self) -> String {
        format!("KV_{}", self.names().state_bucket())
    }

    pub(super) fn state_subject(&self, key: &str) -> String {
        format!("$KV.{}.{key}", self.names().state_bucket())
    }

    pub fn no_version(&self) -> Version {
        Version { sequence: 0, connections: self.connections(), original: None }
    }

    pub fn still_means(&self, version: &Version) -> bool {
        version.connections == self.connections()
    }

    pub async fn read<T: Stored>(&self, key: Key<'_>) -> Result<(Option<T>, Version), NatsError> {
        let (subject, none) = (key.subject(self), self.no_version());
        let Some(message) = self.last_on(&self.state_stream(), &subject).await? else { return Ok((None, none)) };
        let version = Version { sequence: message.sequence, ..none };
        match stored::decode(&message.payload) {
            Ok(Decoded { value, original }) => Ok((Some(value), Version { original, ..version })),
            Err(_) if message.payload.is_empty() => Ok((None, version)),
            Err(Unreadable::Damaged(error)) => {
                tracing::warn!(key = subject, %error, "a record is damaged, and is taken to be absent");
                Ok((None, version))
            }
            Err(later) => Err(NatsError::Record(subject, later)),
        }
    }

    /// `None` when the key has changed since it was read.
    pub async fn write<T: Stored>(
        &self,
        key: Key<'_>,
        value: &T,
        read: &Version,
    ) -> Result<Option<Version>, NatsError> {
        self.swap(key, HeaderMap::new(), stored::encode(value, read.original.as_ref()), read).await
    }

    /// Like [`Self::write`], with a summary in a header so that watches need not carry whole records.
    pub async fn write_record(
        &self,
        key: Key<'_>,
        record: &Record,
        read: &Version,
    ) -> Result<Option<Version>, NatsError> {
        let summary = stored::encode(&Summary::of(record), None);
        self.swap(
            key,
            headers([(SUMMARY, &String::from_utf8_lossy(&summary))]),
            stored::encode(record, read.original.as_ref()),
            read,
        )
        .await
    }

    async fn swap(
        &self,
        key: Key<'_>,
        mut headers: HeaderMap,
        payload: Bytes,
        read: &Version,
    ) -> Result<Option<Version>, NatsError> {
        if !self.still_means(read) {
            return Ok(None);
        }
        headers.insert(EXPECTED, read.sequence.to_string());
        let original = read.original.as_ref().map(|_| payload.clone());
        let ack = match self.store(&key.subject(self), headers, payload).await {
            // A replicated stream's way to say the same, while the rival write is still in flight.
            Err(error) if error.is(ErrorCode(10164)) => None,
            stored => absent_on(ErrorCode::STREAM_WRONG_LAST_SEQUENCE, stored)?,
        };
        Ok(ack.map(|ack| Version { sequence: ack.seq, connections: read.connections, original }))
    }

    /// Removes a key unless it has changed since it was read. Watches are not told.
    pub async fn erase(&self, read: &Version) -> Result<(), NatsError> {
        if read.sequence == 0 || !self.still_means(read) {
            return Ok(());
        }
        self.remove(&self.state_stream(), read.sequence).await
    }

    /// Tells watches that a key is gone, unless it has changed since it was read. [`Self::erase`] removes the rest.
    pub async fn mark_deleted(&self, key: Key<'_>, read: &Version) -> Result<Option<Version>, NatsError> {
        self.swap(key, headers([("KV-Operation", "DEL")]), Bytes::new(), read).await
    }

    /// Each of a cluster's records, and then every change to them.
    pub fn record_changes(&self, cluster: &str) -> Scan {
        Scan::new(self.state_stream(), self.state_subject(&format!("target.{cluster}.>")), Start::First).headers_only()
    }

    pub fn change(&self, cluster: &str, message: &StoredMessage) -> Option<Change> {
        let tokens = message.subject.strip_prefix(&self.state_subject(&format!("target.{cluster}.")))?;
        let summary =
            stored::decode(&Bytes::copy_from_slice(message.header(SUMMARY).as_bytes())).ok().map(|it| it.value);
        Some(Change { target: Target::from_tokens(tokens).ok()?, sequence: message.sequence, summary })
    }

    pub fn notes(&self, cluster: &str) -> Scan {
        Scan::new(self.state_stream(), self.state_subject(&format!("note.{cluster}.>")), Start::First).headers_only()
    }
}
