//! The state bucket. Every write is a compare-and-swap.
//!
//! The stream has the layout of a key-value bucket. The library's `kv::Store` is not used, because it cannot attach
//! headers to a write, removes no key without leaving a marker, and would read from a replica that is behind if ops
//! allowed direct gets.

use async_nats::{HeaderMap, header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE};
use bytes::Bytes;

use crate::{
    domain::record::KeyState,
    nats::{Connection, NatsError, jetstream::stream::Stream},
    wire::stored::{self, Decoded, Stored, Unreadable},
};

#[derive(Clone)]
pub(in crate::nats) struct StateBucket {
    pub stream: Stream,
}

impl StateBucket {
    pub fn new(connection: &Connection) -> Self {
        Self { stream: Stream::new(connection, format!("KV_{}", connection.names().state_bucket())) }
    }

    pub fn subject(&self, key: &str) -> String {
        format!("$KV.{}.{key}", self.stream.connection.names().state_bucket())
    }

    pub async fn read<T: Stored>(&self, key: &str) -> Result<(Option<T>, KeyState), NatsError> {
        let (subject, absent) = (self.subject(key), KeyState::absent(self.stream.connection.number()));
        let Some(message) = self.stream.last_on(&subject).await? else { return Ok((None, absent)) };
        let version = KeyState { sequence: message.sequence, ..absent };
        match stored::decode(&message.payload) {
            Ok(Decoded { value, original }) => Ok((Some(value), KeyState { original, ..version })),
            // A deletion leaves an empty message.
            Err(_) if message.payload.is_empty() => Ok((None, version)),
            Err(Unreadable::Damaged(error)) => {
                tracing::warn!(key = subject, %error, "a record is damaged, and is taken to be absent");
                Ok((None, version))
            }
            Err(later) => Err(NatsError::Record(subject, later)),
        }
    }

    /// Gives `None` when the key has changed since it was `read`.
    pub async fn write<T: Stored>(&self, key: &str, value: &T, read: &KeyState) -> Result<Option<KeyState>, NatsError> {
        self.swap(key, HeaderMap::new(), stored::encode(value, read.original.as_ref()), read).await
    }

    /// Like [`Self::write`], for a value that is encoded already.
    pub async fn swap(
        &self,
        key: &str,
        mut headers: HeaderMap,
        payload: Bytes,
        read: &KeyState,
    ) -> Result<Option<KeyState>, NatsError> {
        if read.connection != self.stream.connection.number() {
            return Ok(None);
        }
        headers.insert(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, read.sequence.to_string());
        let original = read.original.as_ref().map(|_| payload.clone());
        let ack = match self.stream.connection.store(&self.subject(key), headers, payload).await {
            Err(error) if error.is_conflict() => None,
            stored => Some(stored?),
        };
        Ok(ack.map(|ack| KeyState { sequence: ack.sequence, connection: read.connection, original }))
    }

    /// Removes a key unless it has changed since it was `read`. Watches are not told.
    pub async fn erase(&self, read: &KeyState) -> Result<(), NatsError> {
        if !read.exists() || read.connection != self.stream.connection.number() {
            return Ok(());
        }
        self.stream.remove(read.sequence).await
    }
}
