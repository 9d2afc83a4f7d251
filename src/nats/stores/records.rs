//! What one cluster keeps in the state bucket: a record for each target, and one for each event that waits.

use std::time::Duration;

use bytes::Bytes;

use super::state::StateBucket;
use crate::{
    domain::{
        event::{order::Rank, pending::PendingEvent},
        record::{KeyState, Record, summary::Summary},
        target::Target,
        time::Millis,
    },
    nats::{
        Connection, NatsError,
        jetstream::{
            cursor::{Cursor, Query},
            message::{StoredMessage, headers},
        },
    },
    wire::stored,
};

/// A record's summary travels in this header, so that watches need not carry whole records.
const SUMMARY: &str = "Decocast-Summary";
/// Room for the header that makes a write a compare-and-swap.
const SWAP_HEADER: usize = 128;
/// What a packed record takes: for a small site without its pods, and at worst for each pod.
const RECORD_BYTES: usize = 2048;
const BYTES_PER_POD: usize = 100;
/// How long a deletion's marker stays, so that watches see it.
const MARKER_LIFE: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub struct Records {
    bucket: StateBucket,
    cluster: String,
}

/// A change to a target's record, as a watch sees it.
pub struct RecordChange {
    pub target: Target,
    pub sequence: u64,
    /// `None` when the record was removed, or is of a format that this release cannot read.
    pub summary: Option<Summary>,
}

/// Finds the records that change, in every cluster. This polls without a consumer, since ops may not create one on this
/// bucket.
pub struct ChangedRecords {
    bucket: StateBucket,
    after: u64,
}

/// How many pods a site may have, since its record must fit one message.
pub struct PodLimit {
    pub pods: usize,
    max_payload: usize,
}

impl PodLimit {
    pub fn of(connection: &Connection) -> Self {
        let max_payload = connection.client().max_payload();
        Self { pods: max_payload.saturating_sub(RECORD_BYTES) / BYTES_PER_POD, max_payload }
    }

    pub fn words(&self) -> String {
        format!("NATS's max_payload of {} bytes allows a site {} pods", self.max_payload, self.pods)
    }
}

impl ChangedRecords {
    pub async fn from_now(connection: &Connection) -> Result<Self, NatsError> {
        let bucket = StateBucket::new(connection);
        Ok(Self { after: bucket.stream.info().await?.state.last_sequence, bucket })
    }

    /// The target and cluster of the next record that has changed. A record that is removed may be missed.
    pub async fn next(&mut self) -> Result<Option<(Target, String)>, NatsError> {
        let start = self.bucket.subject("target.");
        let Some(message) = self.bucket.stream.next_on(&format!("{start}>"), self.after).await? else {
            return Ok(None);
        };
        self.after = message.sequence;
        let (cluster, tokens) =
            message.subject.strip_prefix(&start).and_then(|key| key.split_once('.')).unwrap_or_default();
        Ok(Some((Target::lossy(tokens), cluster.into())))
    }
}

impl Records {
    pub fn new(connection: &Connection, cluster: &str) -> Self {
        Self { bucket: StateBucket::new(connection), cluster: cluster.into() }
    }

    fn target_key(&self, target: &str) -> String {
        format!("target.{}.{target}", self.cluster)
    }

    fn pending_key(&self, rank: impl std::fmt::Display) -> String {
        format!("note.{}.{rank}", self.cluster)
    }

    pub async fn read(&self, target: &Target) -> Result<(Option<Record>, KeyState), NatsError> {
        self.bucket.read(&self.target_key(&target.tokens())).await
    }

    /// Gives `None` when the record has changed since it was `read`.
    pub async fn write(
        &self,
        target: &Target,
        record: &Record,
        read: &KeyState,
    ) -> Result<Option<KeyState>, NatsError> {
        let summary = stored::encode(&Summary::of(record), None);
        let headers = headers([(SUMMARY, &String::from_utf8_lossy(&summary))]);
        let plain = stored::encode(record, read.original.as_ref());
        let fits = plain.len() + SWAP_HEADER <= self.bucket.stream.connection.room_beside(&headers);
        let payload = if fits { plain.clone() } else { stored::pack::<Record>(plain.clone()) };
        let written = self.bucket.swap(&self.target_key(&target.tokens()), headers, payload, read).await?;
        Ok(written.map(|written| KeyState { original: written.original.map(|_| plain), ..written }))
    }

    /// Deletes a record unless it has changed since it was `read`, and gives the sequence of the deletion.
    pub async fn delete(&self, target: &Target, read: &KeyState) -> Result<Option<u64>, NatsError> {
        let (key, headers) = (self.target_key(&target.tokens()), headers([("KV-Operation", "DEL")]));
        let Some(marker) = self.bucket.swap(&key, headers, Bytes::new(), read).await? else { return Ok(None) };
        tokio::time::sleep(MARKER_LIFE).await;
        self.bucket.erase(&marker).await?;
        Ok(Some(marker.sequence))
    }

    /// The targets that have a record.
    pub async fn targets(&self) -> Result<Vec<Target>, NatsError> {
        let (subjects, start) = (
            self.bucket.stream.subjects(&self.bucket.subject(&self.target_key(">"))).await?,
            self.bucket.subject(&self.target_key("")),
        );
        Ok(subjects.iter().filter_map(|subject| Target::from_tokens(subject.strip_prefix(&start)?).ok()).collect())
    }

    pub async fn read_pending(&self, rank: Rank) -> Result<(Option<PendingEvent>, KeyState), NatsError> {
        self.bucket.read(&self.pending_key(rank)).await
    }

    /// Gives `None` when another worker has written the key since it was `read`.
    pub async fn write_pending(
        &self,
        rank: Rank,
        pending: &PendingEvent,
        read: &KeyState,
    ) -> Result<Option<KeyState>, NatsError> {
        self.bucket.write(&self.pending_key(rank), pending, read).await
    }

    /// Removes the key that was `read`, unless it has changed since. Watches are not told.
    pub async fn erase(&self, read: &KeyState) -> Result<(), NatsError> {
        self.bucket.erase(read).await
    }

    /// Removes the pending events that were last written more than `age` before `now`.
    pub async fn erase_old_pending(&self, now: Millis, age: Duration) -> Result<(), NatsError> {
        let query = Query::headers(self.bucket.subject(&self.pending_key(">")));
        let mut pending = Cursor::open(&self.bucket.stream, query).await?;
        while let Some(message) = pending.next().await? {
            if now.since(message.time) > age {
                self.bucket.stream.remove(message.sequence).await?;
            }
        }
        Ok(())
    }

    /// A cursor over each target's record, and then over every change. Read its messages with [`Self::change`].
    pub async fn watch(&self) -> Result<Cursor, NatsError> {
        Cursor::open(&self.bucket.stream, Query::headers(self.bucket.subject(&self.target_key(">")))).await
    }

    pub fn change(&self, message: &StoredMessage) -> Option<RecordChange> {
        let tokens = message.subject.strip_prefix(&self.bucket.subject(&self.target_key("")))?;
        let summary = stored::decode(&Bytes::copy_from_slice(message.header(SUMMARY).as_bytes()));
        let summary = summary.ok().map(|decoded| decoded.value);
        Some(RecordChange { target: Target::from_tokens(tokens).ok()?, sequence: message.sequence, summary })
    }

    /// Removes all of the cluster's records.
    pub(in crate::nats) async fn purge(&self) -> Result<(), NatsError> {
        for key in [self.target_key(">"), self.pending_key(">")] {
            self.bucket.stream.purge(&self.bucket.subject(&key)).await?;
        }
        Ok(())
    }
}
