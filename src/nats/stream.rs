//! Reading and removing single messages of a stream.

use std::collections::BTreeMap;

use async_nats::{
    HeaderMap, Message,
    jetstream::{ErrorCode, message::StreamMessage, stream::RawMessage},
};
use bytes::Bytes;
use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{NatsError, absent_on, connection::Connection};
use crate::domain::{order::Rank, time::Millis};

/// On results and dead letters.
pub(super) const RANK: &str = "Decocast-Rank";

/// A message that a stream holds.
#[derive(Clone, Debug)]
pub struct StoredMessage {
    pub subject: String,
    pub sequence: u64,
    pub time: Millis,
    pub headers: HeaderMap,
    pub payload: Bytes,
    /// It has headers that cannot be read, and they are left out.
    pub garbled: bool,
}

/// What a consumer says about a delivery, in its reply subject.
pub(super) struct Tag {
    pub reply: String,
    pub deliveries: u64,
    pub consumer_sequence: u64,
    pub pending: u64,
}

#[derive(Debug, Deserialize)]
pub struct StreamInfo {
    pub created: Timestamp,
    pub state: StreamState,
}

#[derive(Debug, Deserialize)]
pub struct StreamState {
    pub messages: u64,
    pub last_seq: u64,
    pub first_ts: Timestamp,
    #[serde(default)]
    subjects: BTreeMap<String, u64>,
}

impl StoredMessage {
    pub fn header(&self, name: &str) -> &str {
        super::connection::header(&self.headers, name)
    }

    pub fn rank(&self) -> Option<Rank> {
        self.header(RANK).parse().ok()
    }

    /// `None` for a consumer's status messages.
    pub(super) fn delivered(message: Message) -> Option<(Self, Tag)> {
        let reply = message.reply?.to_string();
        let tokens: Vec<&str> = reply.split('.').collect();
        // The longer form has a domain and an account before the stream's name.
        let numbers = tokens.get(if tokens.len() == 9 { 4..9 } else { 6..11 })?;
        let number = |at: usize| numbers[at].parse::<u64>().ok();
        let (deliveries, sequence, consumer_sequence, pending) = (number(0)?, number(1)?, number(2)?, number(4)?);
        let time = Millis((number(3)? / 1_000_000).try_into().ok()?);
        let headers = message.headers.unwrap_or_default();
        let stored = Self {
            subject: message.subject.to_string(),
            sequence,
            time,
            headers,
            payload: message.payload,
            garbled: false,
        };
        Some((stored, Tag { reply, deliveries, consumer_sequence, pending }))
    }
}

impl Connection {
    pub async fn stream_info(&self, stream: &str) -> Result<StreamInfo, NatsError> {
        self.api(&format!("STREAM.INFO.{stream}"), Value::Null).await
    }

    /// How many messages each subject that matches `filter` holds.
    pub async fn subject_counts(&self, stream: &str, filter: &str) -> Result<BTreeMap<String, u64>, NatsError> {
        let info: StreamInfo = self.api(&format!("STREAM.INFO.{stream}"), json!({ "subjects_filter": filter })).await?;
        Ok(info.state.subjects)
    }

    pub async fn message(&self, stream: &str, sequence: u64) -> Result<Option<StoredMessage>, NatsError> {
        if sequence == 0 { Ok(None) } else { self.get(stream, json!({ "seq": sequence })).await }
    }

    pub async fn last_on(&self, stream: &str, subject: &str) -> Result<Option<StoredMessage>, NatsError> {
        self.get(stream, json!({ "last_by_subj": subject })).await
    }

    /// The first message from `sequence` on that matches `filter`.
    pub async fn first_on(
        &self,
        stream: &str,
        filter: &str,
        sequence: u64,
    ) -> Result<Option<StoredMessage>, NatsError> {
        self.get(stream, json!({ "seq": sequence, "next_by_subj": filter })).await
    }

    /// Asks the stream's leader. A direct get could be answered by a replica that is behind.
    async fn get(&self, stream: &str, which: Value) -> Result<Option<StoredMessage>, NatsError> {
        #[derive(Deserialize)]
        struct Got {
            message: RawMessage,
        }
        let got = self.api::<Got>(&format!("STREAM.MSG.GET.{stream}"), which).await;
        let Some(got) = absent_on(ErrorCode::NO_MESSAGE_FOUND, got)? else { return Ok(None) };
        let mut raw = got.message;
        let headers = RawMessage { headers: raw.headers.take(), payload: String::new(), subject: String::new(), ..raw };
        let headers = StreamMessage::try_from(headers).map(|message| message.headers);
        let message = StreamMessage::try_from(raw).map_err(|_| NatsError::Malformed(stream.into()))?;
        Ok(Some(StoredMessage {
            subject: message.subject.to_string(),
            sequence: message.sequence,
            time: Millis((message.time.unix_timestamp_nanos() / 1_000_000) as i64),
            garbled: headers.is_err(),
            headers: headers.unwrap_or_default(),
            payload: message.payload,
        }))
    }

    /// Removing a message that is gone already is no error.
    pub async fn remove(&self, stream: &str, sequence: u64) -> Result<(), NatsError> {
        let which = json!({ "seq": sequence, "no_erase": true });
        match self.api::<IgnoredAny>(&format!("STREAM.MSG.DELETE.{stream}"), which).await {
            // Servers word that case in several ways, so look.
            Err(NatsError::Api(_)) if self.message(stream, sequence).await?.is_none() => Ok(()),
            other => other.map(drop),
        }
    }

    pub(super) async fn purge(&self, stream: &str, filter: &str) -> Result<(), NatsError> {
        self.api::<IgnoredAny>(&format!("STREAM.PURGE.{stream}"), json!({ "filter": filter })).await.map(drop)
    }
}
