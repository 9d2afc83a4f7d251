//! A record's head: its event, and how far that has come.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::Value;

use super::{
    Unreadable,
    details::{StoredDetails, StoredOutline},
    is_default,
    report::StoredReport,
    sync::{StoredUpkeep, StoredValue},
};
use crate::domain::{
    event::{
        AckAddress, Event, Origin,
        order::{Order, Rank},
        retention::Kept,
    },
    follow::Followed,
    record::head::{Head, Stage},
    site::decofile::DecofileIdentity,
    time::Millis,
};

const KEPT_WORDS: [(Kept, &str); 2] = [(Kept::StoredCopy, "stored"), (Kept::Object, "object")];

const ORIGIN_WORDS: [(Origin, &str); 3] = [
    (Origin::Copy, "copy"),
    (Origin::Held { is_stored: false }, "held"),
    (Origin::Held { is_stored: true }, "held stored"),
];

#[derive(Serialize, Deserialize)]
pub struct StoredHead {
    event: StoredEvent,
    stage: StoredStage,
    give_up_at: i64,
    catch_up_until: i64,
    reported: Option<u64>,
    setbacks: u32,
    paused_until: Option<i64>,
    #[serde(default, skip_serializing_if = "is_default")]
    result_begun: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    value: Option<StoredValue>,
    /// A place that this release does not know counts as none.
    #[serde(default, skip_serializing_if = "is_default")]
    kept: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    followed: Option<StoredFollowed>,
    #[serde(default, skip_serializing_if = "is_default")]
    upkeep: StoredUpkeep,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    outline: Option<StoredOutline>,
}

#[derive(Serialize, Deserialize)]
struct StoredFollowed {
    basis: u64,
    instead_of: Option<StoredEvent>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    baseline: Option<Box<StoredHead>>,
}

#[derive(Serialize, Deserialize)]
enum StoredStage {
    Open,
    Condemned(Box<StoredReport>),
    Finished,
    Retired,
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

impl From<&Head> for StoredHead {
    fn from(head: &Head) -> Self {
        let stage = match &head.stage {
            Stage::Open => StoredStage::Open,
            Stage::DeadLetterPending(report) => StoredStage::Condemned(Box::new(report.as_ref().into())),
            Stage::Finished => StoredStage::Finished,
            Stage::Obsolete => StoredStage::Retired,
        };
        Self {
            event: (&head.event).into(),
            stage,
            give_up_at: head.give_up_at.0,
            catch_up_until: head.catch_up_until.0,
            reported: head.reported,
            setbacks: head.times_blocked,
            paused_until: head.paused_until.map(|at| at.0),
            result_begun: head.result_begun,
            value: head.value.map(Into::into),
            followed: head.followed.as_ref().map(|it| StoredFollowed {
                basis: it.basis,
                instead_of: it.instead_of.as_deref().map(Into::into),
                baseline: it.baseline.as_deref().map(|head| Box::new(head.into())),
            }),
            kept: KEPT_WORDS.iter().find(|(kept, _)| Some(*kept) == head.kept).map(|(_, word)| (*word).into()),
            upkeep: (&head.upkeep).into(),
            outline: head.outline.as_deref().map(Into::into),
        }
    }
}

impl TryFrom<StoredHead> for Head {
    type Error = Unreadable;

    fn try_from(stored: StoredHead) -> Result<Self, Unreadable> {
        let stage = match stored.stage {
            StoredStage::Open => Stage::Open,
            StoredStage::Condemned(report) => Stage::DeadLetterPending(Box::new((*report).try_into()?)),
            StoredStage::Finished => Stage::Finished,
            StoredStage::Retired => Stage::Obsolete,
            StoredStage::Later(_) => return Err(Unreadable::LaterWord("stage")),
        };
        let followed =
            |StoredFollowed { basis, instead_of, baseline }: StoredFollowed| -> Result<Followed, Unreadable> {
                let baseline = baseline.map(|head| Self::try_from(*head)).transpose()?.map(Box::new);
                Ok(Followed { basis, instead_of: instead_of.map(|event| Box::new(event.into())), baseline })
            };
        Ok(Self {
            event: stored.event.into(),
            stage,
            give_up_at: Millis(stored.give_up_at),
            catch_up_until: Millis(stored.catch_up_until),
            reported: stored.reported,
            times_blocked: stored.setbacks,
            paused_until: stored.paused_until.map(Millis),
            result_begun: stored.result_begun,
            value: stored.value.map(Into::into),
            followed: stored.followed.map(followed).transpose()?,
            outline: stored.outline.and_then(StoredOutline::read),
            kept: KEPT_WORDS.iter().find(|(_, word)| Some(*word) == stored.kept.as_deref()).map(|(kept, _)| *kept),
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
