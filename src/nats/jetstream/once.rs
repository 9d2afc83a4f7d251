//! Storing a message once, however often it is sent.
//!
//! A replicated stream on NATS 2.10 notes a message's id before it stores the message, and keeps the id when an
//! election or a limit then drops it (nats-server#6486). For the rest of the duplicate window it calls every repeat a
//! duplicate of sequence 0. That answer is no proof that anything is stored.

use std::time::Duration;

use async_nats::{
    HeaderMap, HeaderValue,
    header::{NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, NATS_MESSAGE_ID},
    jetstream::ErrorCode,
};
use bytes::Bytes;

use super::{
    cursor::{Cursor, Query},
    message::StoredMessage,
    stream::Stream,
};
use crate::nats::NatsError;

/// The header for the id of a message that had to be stored without `Nats-Msg-Id`.
const OWN_ID: &str = "Decocast-Id";
/// What later servers answer in place of a duplicate of sequence 0.
const ID_IN_FLIGHT: ErrorCode = ErrorCode(10158);
/// Longer than a write that is still in flight takes to be stored.
const SETTLES_WITHIN: Duration = Duration::from_secs(1);
/// The prefixes that are put before an id in turn, until the server accepts one. The TypeScript client has the same
/// list.
const SUBSTITUTES: [&str; 4] = ["", "again1:", "again2:", "again3:"];

/// Where a stream put a message.
#[derive(Clone, Copy, Debug)]
pub struct Placed {
    pub sequence: u64,
    /// True if the stream already had a message with this id. `sequence` is then that earlier message's.
    pub duplicate: bool,
}

/// A message whose `id` is not among its `headers` yet. A message with an empty id is not deduplicated.
pub(in crate::nats) struct Outgoing {
    pub subject: String,
    pub id: String,
    pub headers: HeaderMap,
    pub payload: Bytes,
}

impl StoredMessage {
    pub(in crate::nats) fn has_id(&self, id: &str) -> bool {
        ["Nats-Msg-Id", OWN_ID].iter().any(|name| self.header(name) == id)
    }
}

/// The most bytes by which storing a message with this id can lengthen its headers.
pub(in crate::nats) fn header_bytes(id: &str) -> usize {
    const LONGEST_FIXED_PART: &str = "Decocast-Id: \r\nNats-Expected-Last-Subject-Sequence: 18446744073709551615\r\n";
    if id.is_empty() { 0 } else { LONGEST_FIXED_PART.len() + id.len() }
}

impl Stream {
    /// The way for workers. If the server knows the id and names no message, this searches the subject for the message.
    /// A missing message is then stored, provided that nothing else has come on its subject meanwhile.
    pub async fn store_once(&self, message: Outgoing) -> Result<Placed, NatsError> {
        if let Some(placed) = self.store_under(&message, &message.id).await? {
            return Ok(placed);
        }
        let Outgoing { subject, id, mut headers, payload } = message;
        let last = self.last_on(&subject).await?.map_or(0, |last| last.sequence);
        if last > 0 {
            let earlier = Cursor::open(self, Query::headers(subject.clone())).await?;
            if let Some(sequence) = earlier.find_id(&id, last).await? {
                return Ok(Placed { sequence, duplicate: true });
            }
        }
        headers.insert(OWN_ID, HeaderValue::from_lossy(&id));
        headers.insert(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, last.to_string());
        let sequence = self.connection.store(&subject, headers, payload).await?.sequence;
        Ok(Placed { sequence, duplicate: false })
    }

    /// The way for publishers, who may not create the consumer that a search of the stream takes. An unusable id is
    /// replaced by a substitute, and every publisher that repeats the message comes to the same substitute.
    pub async fn store_once_unread(&self, message: Outgoing) -> Result<Placed, NatsError> {
        for start in SUBSTITUTES {
            let id = format!("{start}{}", message.id);
            if let Some(placed) = self.store_under(&message, &id).await? {
                return Ok(placed);
            }
            tokio::time::sleep(SETTLES_WITHIN).await;
            if let Some(placed) = self.store_under(&message, &id).await? {
                return Ok(placed);
            }
        }
        Err(NatsError::IdUnusable)
    }

    /// Gives `None` if the server remembers the id, but names no stored message with it.
    async fn store_under(&self, message: &Outgoing, id: &str) -> Result<Option<Placed>, NatsError> {
        let mut headers = message.headers.clone();
        if !id.is_empty() {
            headers.insert(NATS_MESSAGE_ID, HeaderValue::from_lossy(id));
        }
        match self.connection.store(&message.subject, headers, message.payload.clone()).await {
            Ok(ack) => Ok((ack.sequence != 0).then_some(Placed { sequence: ack.sequence, duplicate: ack.duplicate })),
            Err(error) if error.is(ID_IN_FLIGHT) => Ok(None),
            Err(error) => Err(error),
        }
    }
}
