//! An event, the message that it came in, and its content.

pub mod admission;
pub mod blocker;
pub mod order;
pub mod pending;
pub mod reason;
pub mod report;
pub mod retention;

use std::sync::Arc;

use bytes::Bytes;

use super::{
    event::order::{Order, Rank},
    gate::{findings::Finding, guard::Guard, outline::Inventory},
    site::decofile::DecofileIdentity,
    time::Millis,
};
use crate::domain::{
    gate::rollout::waves::{WaveNumber, Waves},
    record::{routes::second_revision, sync::ValueHash},
    site::decofile::Decofile,
    versions::version::{ContentAddress, Rollback},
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
    /// `None` until the content has been read.
    pub value: Option<ValueHash>,
    pub published_at: Millis,
    pub traceparent: String,
    pub ack_address: AckAddress,
    /// For a replay, the number of its dead letter.
    pub letter: Option<u64>,
    pub decofile_identity: DecofileIdentity,
    /// A higher order that the condition named when this event was admitted. NATS has lost that order in a restore, so
    /// this event may overwrite the condition all the same.
    pub overrides: Option<Order>,
    pub details: Arc<Details>,
    pub origin: Origin,
}

/// What the publisher has said about an event, and what the guard has found.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Details {
    pub author: String,
    pub note: String,
    /// `None` leaves the level to the worker's `--guard`.
    pub guard: Option<Guard>,
    pub guard_paths: Vec<String>,
    pub guard_host: String,
    /// The commit that the Decofile will be given once the event is delivered.
    pub for_commit: String,
    pub rollback: Option<Rollback>,
    /// For a rollback, the sequence of the publish that first brought its content, if one did.
    pub restores: Option<u64>,
    /// For a change of some blocks, the revision that the other blocks were taken from.
    pub built_on: String,
    /// The waves as the publisher gave them. A rollback has none.
    pub waves: Option<Waves>,
    /// The event came on a subject that only ops may publish to, so no hold stops it.
    pub passes_hold: bool,
    /// The event is a replay that the guard must not stop.
    pub is_forced: bool,

    pub findings: Vec<Finding>,
    pub changed_blocks: Option<u32>,
    /// How the event's canary went, in words.
    pub remark: String,
    /// This cluster's wave, if the event has waves of its own or has taken over another's.
    pub wave: Option<WaveNumber>,
    /// For an event with a wave, the version that the guard has compared it with.
    pub baseline: Option<ContentAddress>,
    /// When the event last stopped waiting for a release or for a wave.
    pub resumed_at: Option<Millis>,
}

/// Where an event's content is found again.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Origin {
    /// The event's message says where the content is.
    #[default]
    Message,
    /// The event's message may have expired during a hold. The store of versions has the content, unless the event asks
    /// for the stored copy (`is_stored`).
    Held { is_stored: bool },
    /// The event was skipped, and the Decofile has appeared after all. The event's message says where the content is.
    Skipped,
}

impl Details {
    /// The level at which the guard looks at the event. `default` is the worker's `--guard`.
    pub fn guard_level(&self, default: Guard) -> Guard {
        let level = self.guard.unwrap_or(default);
        if self.is_forced { level.min(Guard::Warn) } else { level }
    }

    /// Whether the event's wave asks for a canary here, whatever the level.
    pub fn is_tried_by_its_wave(&self) -> bool {
        self.wave.is_some() && !self.is_forced
    }
}

impl Event {
    /// The commit that the event is for, whether or not it waits for the Decofile to name that.
    pub fn any_commit(&self) -> &str {
        if self.commit.is_empty() { &self.details.for_commit } else { &self.commit }
    }

    /// Whether the Decofile has named the event's `commit`.
    pub fn is_tied(&self) -> bool {
        !self.commit.is_empty() && self.decofile_identity.generation.is_some()
    }

    /// Whether the Decofile has named the event's `commit`, and is now gone or names another.
    pub fn has_been_left(&self, now: Option<&Decofile>) -> bool {
        self.is_tied() && now.is_none_or(|decofile| decofile.names(&self.commit) == Some(false))
    }

    pub fn address(&self) -> ContentAddress {
        ContentAddress { revision: self.revision.clone(), event: Some((self.rank.order.sequence, self.published_at)) }
    }

    /// Notes which content the event has turned out to have.
    pub fn identify(&mut self, content: &Content) {
        self.revision.clone_from(&content.revision);
        self.value = Some(content.value());
    }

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
    /// When the consumer was created. To a later consumer of the same name, the subject means another delivery.
    pub consumer: Millis,
}

/// The message that an event was published as. A dead letter keeps it, so that the event can be replayed.
#[derive(Debug)]
pub struct Message {
    pub subject: String,
    pub content_type: String,
    pub payload: Bytes,
    /// Where the message says that its content is, or why the message is no valid event.
    pub source: Result<Source, String>,
    /// A copy of the message's object, for when the original has expired or soon will.
    pub object_copy: Option<ObjectCopy>,
    /// The clusters that the event concerns. An empty list means all.
    pub clusters: Vec<String>,
    pub details: Arc<Details>,
}

#[derive(Clone, Debug)]
pub enum ObjectCopy {
    /// The copy that a dead letter keeps, by its object name.
    Letter(String),
    /// The content that was saved for a hold in the store of versions, by its revision.
    Version(String),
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
#[derive(Clone, Debug, Default)]
pub struct Content {
    pub bytes: Bytes,
    pub revision: String,
    pub inventory: Arc<Inventory>,
}

impl Content {
    pub fn value(&self) -> ValueHash {
        self.inventory.value
    }

    /// See [`crate::domain::record::routes`].
    pub fn under_second_revision(&self) -> Arc<Self> {
        Arc::new(Self { revision: second_revision(&self.revision), ..self.clone() })
    }
}
