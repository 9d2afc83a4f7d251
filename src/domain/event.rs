//! An event, the message that it came in, and its content.

use bytes::Bytes;

use super::{
    decofile::DecofileIdentity,
    order::{Order, Rank},
    time::Millis,
};

/// An event without its content: all that is needed to report on it and to find it again.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Event {
    pub rank: Rank,
    /// The publisher's own id. Like `commit`, it is empty when the publisher gave none.
    pub id: String,
    pub commit: String,
    /// Empty until the content has been read.
    pub revision: String,
    pub published_at: Millis,
    pub traceparent: String,
    pub ack_address: AckAddress,
    /// The number of the dead letter that it replays.
    pub letter: Option<u64>,
    pub decofile_identity: DecofileIdentity,
    /// A higher order that the condition named when this event was admitted, and that it may write over all the same.
    pub overrides: Option<Order>,
}

impl Event {
    pub fn trace_id(&self) -> &str {
        trace_id(&self.traceparent)
    }
}

/// The trace that a `traceparent` header names, or "".
pub fn trace_id(traceparent: &str) -> &str {
    traceparent.split('-').nth(1).unwrap_or("")
}

/// How to acknowledge an event. It is stored with the head, because another worker may be the one to finish it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AckAddress {
    pub subject: String,
    /// When its consumer was created. To a later consumer of the same name, the subject means another delivery.
    pub consumer: Millis,
}

/// The message that an event was published as. A dead letter keeps it, so that the event can be replayed.
#[derive(Debug)]
pub struct Message {
    pub subject: String,
    pub content_type: String,
    pub payload: Bytes,
    /// Where it says that its content is, or why it is no valid event.
    pub source: Result<Source, String>,
    /// For a message out of a dead letter, the name of that letter's own copy of its object.
    pub object_copy: Option<String>,
}

/// Where an event's content is.
#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    Inline(Bytes),
    /// The name of an object that the publisher uploaded.
    Object(String),
    /// The copy that the operator keeps for the Decofile.
    Stored,
}

/// Valid content, shared by every request that carries it.
#[derive(Clone, Debug)]
pub struct Content {
    pub bytes: Bytes,
    pub revision: String,
}
