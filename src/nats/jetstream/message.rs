//! A message that a stream holds, and its headers.

use std::time::SystemTime;

use async_nats::{HeaderMap, HeaderValue, Message, jetstream};
use bytes::Bytes;

use crate::{
    domain::{event::order::Rank, time::Millis},
    nats::Connection,
};

/// Results and dead letters carry their event's rank in this header, so that they can be sorted without being read.
pub(in crate::nats) const RANK: &str = "Decocast-Rank";

#[derive(Clone, Debug)]
pub struct StoredMessage {
    pub subject: String,
    pub sequence: u64,
    pub time: Millis,
    pub payload: Bytes,
    pub(in crate::nats) headers: HeaderMap,
    /// True if the message's headers cannot be parsed. `headers` is then empty.
    pub garbled: bool,
}

/// What a consumer says about one delivery of a message.
pub(in crate::nats) struct DeliveryInfo {
    pub ack_subject: String,
    pub times_delivered: i64,
    pub consumer_sequence: u64,
    /// The messages that the consumer has yet to deliver.
    pub pending: u64,
}

impl StoredMessage {
    /// A header's value, or "".
    pub fn header(&self, name: &str) -> &str {
        header(&self.headers, name)
    }

    pub fn rank(&self) -> Option<Rank> {
        self.header(RANK).parse().ok()
    }

    /// Reads what a consumer delivered. Gives `None` for the server's status messages.
    pub(in crate::nats) fn delivered(connection: &Connection, message: Message) -> Option<(Self, DeliveryInfo)> {
        let delivered = jetstream::Message { message, context: connection.jetstream().clone() };
        let info = delivered.info().ok()?;
        let (sequence, time) = (info.stream_sequence, millis(info.published));
        let info = DeliveryInfo {
            ack_subject: delivered.reply.as_ref()?.to_string(),
            times_delivered: info.delivered,
            consumer_sequence: info.consumer_sequence,
            pending: info.pending,
        };
        let Message { subject, headers, payload, .. } = delivered.message;
        let (subject, headers) = (subject.to_string(), headers.unwrap_or_default());
        Some((Self { subject, sequence, time, headers, payload, garbled: false }, info))
    }
}

/// Converts a time stamp of the server.
pub(in crate::nats) fn millis(time: impl Into<SystemTime>) -> Millis {
    jiff::Timestamp::try_from(time.into()).unwrap_or_default().into()
}

/// Headers from pairs, without the empty ones.
pub(in crate::nats) fn headers<const N: usize>(pairs: [(&'static str, &str); N]) -> HeaderMap {
    let mut map = HeaderMap::new();
    for (name, value) in pairs.into_iter().filter(|(_, value)| !value.is_empty()) {
        map.insert(name, HeaderValue::from_lossy(value));
    }
    map
}

/// A header's value, or "". Clients differ in how they capitalise names.
pub(in crate::nats) fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    let found = headers.iter().find(|(key, _)| AsRef::<str>::as_ref(key).eq_ignore_ascii_case(name));
    found.and_then(|(_, values)| values.first()).map_or("", HeaderValue::as_str)
}
