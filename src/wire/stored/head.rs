//! A record's head: its version, its event, and how far their delivery has come.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::Value;

use super::{
    Stored, Unreadable,
    details::{StoredDetails, StoredOutline},
    is_default,
    report::StoredReport,
    sync::{StoredUpkeep, StoredValue},
    versions::StoredVersion,
};
use crate::domain::{
    event::{
        AckAddress, Event, Origin,
        order::{Order, Rank},
    },
    gate::outline::Routes,
    record::{
        head::{ContentId, Head, Stage},
        sync::RevisionKey,
    },
    site::{condition::Mark, decofile::DecofileIdentity},
    time::Millis,
    versions::version::Version,
};

const ORIGIN_WORDS: [(Origin, &str); 3] = [
    (Origin::Skipped, "skipped"),
    (Origin::Held { is_stored: false }, "held"),
    (Origin::Held { is_stored: true }, "held stored"),
];

#[derive(Serialize, Deserialize)]
pub struct StoredHead {
    version: StoredVersion,
    event: Option<StoredEvent>,
    mark: StoredMark,
    source: Option<u64>,
    stage: StoredStage,
    give_up_at: i64,
    catch_up_until: i64,
    reported: Option<u64>,
    setbacks: u32,
    paused_until: Option<i64>,
    #[serde(default, skip_serializing_if = "is_default")]
    result_begun: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    upkeep: StoredUpkeep,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    outline: Option<StoredOutline>,
    #[serde(default, skip_serializing_if = "is_default")]
    routes_before: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    file_revision: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct StoredMark {
    order: (u64, u64),
    published_at: i64,
    head: (u64, u64),
    #[serde(default, skip_serializing_if = "is_default")]
    overrides: Option<(u64, u64)>,
}

#[derive(Serialize, Deserialize)]
pub enum StoredStage {
    Open,
    Condemned(Box<StoredReport>),
    Finished,
    /// Any other stage is a later release's, and must not pass for damage.
    #[serde(untagged)]
    Later(Value),
}

#[derive(Serialize, Deserialize)]
pub struct StoredEvent {
    rank: StoredRank,
    id: String,
    commit: String,
    revision: String,
    #[serde(default, skip_serializing_if = "is_default")]
    value: Option<StoredValue>,
    published_at: i64,
    traceparent: String,
    receipt: StoredAckAddress,
    letter: Option<u64>,
    met: StoredIdentity,
    #[serde(default, skip_serializing_if = "is_default")]
    overrides: Option<(u64, u64)>,
    #[serde(default, skip_serializing_if = "is_default")]
    details: StoredDetails,
    #[serde(default, skip_serializing_if = "is_default")]
    origin: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct StoredAckAddress {
    subject: String,
    consumer: i64,
}

#[derive(Serialize, Deserialize)]
pub struct StoredIdentity {
    uid: String,
    generation: Option<i64>,
}

/// Written as `<epoch>.<sequence>.<replay>`.
#[derive(PartialEq)]
pub struct StoredRank(pub Rank);

impl Serialize for StoredRank {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for StoredRank {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map(Self).map_err(D::Error::custom)
    }
}

/// Written as a rank, or as a revision's fingerprint.
#[derive(PartialEq)]
pub struct StoredContentId(pub ContentId);

impl Serialize for StoredContentId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            ContentId::Event(rank) => serializer.collect_str(&rank),
            ContentId::Revision(key) => serializer.collect_str(&key.0),
        }
    }
}

impl<'de> Deserialize<'de> for StoredContentId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let revision = text.parse().map(|key| ContentId::Revision(RevisionKey(key)));
        revision.or_else(|_| text.parse().map(ContentId::Event)).map(Self).map_err(D::Error::custom)
    }
}

impl From<Mark> for StoredMark {
    fn from(Mark { order, published_at, head, overrides }: Mark) -> Self {
        let pair = |order: Order| (order.epoch, order.sequence);
        Self { order: pair(order), published_at: published_at.0, head: pair(head), overrides: overrides.map(pair) }
    }
}

impl From<StoredMark> for Mark {
    fn from(stored: StoredMark) -> Self {
        let order = |(epoch, sequence): (u64, u64)| Order { epoch, sequence };
        Self {
            order: order(stored.order),
            published_at: Millis(stored.published_at),
            head: order(stored.head),
            overrides: stored.overrides.map(order),
        }
    }
}

impl TryFrom<StoredStage> for Stage {
    type Error = Unreadable;

    fn try_from(stored: StoredStage) -> Result<Self, Unreadable> {
        Ok(match stored {
            StoredStage::Open => Self::Open,
            StoredStage::Condemned(report) => Self::DeadLetterPending(Box::new((*report).try_into()?)),
            StoredStage::Finished => Self::Finished,
            StoredStage::Later(_) => return Err(Unreadable::LaterWord("stage")),
        })
    }
}

impl From<&Head> for StoredHead {
    fn from(head: &Head) -> Self {
        let stage = match &head.stage {
            Stage::Open => StoredStage::Open,
            Stage::DeadLetterPending(report) => StoredStage::Condemned(Box::new(report.as_ref().into())),
            Stage::Finished => StoredStage::Finished,
        };
        Self {
            version: head.version.to_format(),
            event: head.event.as_deref().map(Into::into),
            mark: head.mark.into(),
            source: head.source,
            stage,
            give_up_at: head.give_up_at.0,
            catch_up_until: head.catch_up_until.0,
            reported: head.reported,
            setbacks: head.times_blocked,
            paused_until: head.paused_until.map(|at| at.0),
            result_begun: head.result_begun,
            upkeep: (&head.upkeep).into(),
            outline: head.outline.as_deref().map(Into::into),
            routes_before: head.routes_before.map(|routes| routes.0),
            file_revision: head.file_revision.map(|key| key.0),
        }
    }
}

impl TryFrom<StoredHead> for Head {
    type Error = Unreadable;

    fn try_from(stored: StoredHead) -> Result<Self, Unreadable> {
        Ok(Self {
            version: Version::from_format(stored.version)?,
            event: stored.event.map(|event| Arc::new(event.into())),
            mark: stored.mark.into(),
            source: stored.source,
            stage: stored.stage.try_into()?,
            give_up_at: Millis(stored.give_up_at),
            catch_up_until: Millis(stored.catch_up_until),
            reported: stored.reported,
            times_blocked: stored.setbacks,
            paused_until: stored.paused_until.map(Millis),
            result_begun: stored.result_begun,
            outline: stored.outline.and_then(StoredOutline::read),
            routes_before: stored.routes_before.map(Routes),
            file_revision: stored.file_revision.map(RevisionKey),
            upkeep: stored.upkeep.into(),
        })
    }
}

impl From<&Event> for StoredEvent {
    fn from(event: &Event) -> Self {
        let AckAddress { subject, consumer } = &event.ack_address;
        Self {
            rank: StoredRank(event.rank),
            id: event.id.clone(),
            commit: event.commit.clone(),
            revision: event.revision.clone(),
            value: event.value.map(Into::into),
            published_at: event.published_at.0,
            traceparent: event.traceparent.clone(),
            receipt: StoredAckAddress { subject: subject.clone(), consumer: consumer.0 },
            letter: event.letter,
            met: (&event.decofile_identity).into(),
            overrides: event.overrides.map(|order| (order.epoch, order.sequence)),
            details: event.details.as_ref().into(),
            origin: ORIGIN_WORDS.iter().find(|(origin, _)| *origin == event.origin).map(|(_, word)| (*word).into()),
        }
    }
}

impl From<StoredEvent> for Event {
    fn from(stored: StoredEvent) -> Self {
        Self {
            rank: stored.rank.0,
            id: stored.id,
            commit: stored.commit,
            revision: stored.revision,
            value: stored.value.map(Into::into),
            published_at: Millis(stored.published_at),
            traceparent: stored.traceparent,
            ack_address: AckAddress { subject: stored.receipt.subject, consumer: Millis(stored.receipt.consumer) },
            letter: stored.letter,
            decofile_identity: stored.met.into(),
            overrides: stored.overrides.map(|(epoch, sequence)| Order { epoch, sequence }),
            details: stored.details.into(),
            origin: ORIGIN_WORDS
                .iter()
                .find(|(_, word)| Some(*word) == stored.origin.as_deref())
                .map_or(Origin::Message, |(origin, _)| *origin),
        }
    }
}

impl From<&DecofileIdentity> for StoredIdentity {
    fn from(identity: &DecofileIdentity) -> Self {
        Self { uid: identity.uid.clone(), generation: identity.generation }
    }
}

impl From<StoredIdentity> for DecofileIdentity {
    fn from(StoredIdentity { uid, generation }: StoredIdentity) -> Self {
        Self { uid, generation }
    }
}
