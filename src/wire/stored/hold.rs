//! What a record has about holds, and the table of wide holds under the key `holds`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Stored, Unreadable,
    head::{StoredEvent, StoredRank},
    is_default, word,
};
use crate::domain::{
    event::AckAddress,
    gate::{
        hold::{Breadth, HeldEvent, Hold, Holds, Place},
        wide_holds::WideHolds,
    },
    time::Millis,
};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredHolds {
    applied: Option<StoredPlace>,
    hold: Option<StoredHold>,
    waiting: Vec<StoredHeldEvent>,
    kept: Option<StoredEvent>,
    #[serde(skip_serializing_if = "is_default")]
    kept_due_at: i64,
    #[serde(skip_serializing_if = "is_default")]
    kept_until: Option<i64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    wide: Vec<StoredHold>,
    #[serde(skip_serializing_if = "is_default")]
    released_at: Option<i64>,
}

#[derive(Serialize, Deserialize)]
struct StoredPlace {
    at: i64,
    sequence: u64,
}

#[derive(Serialize, Deserialize)]
struct StoredHold {
    since: StoredPlace,
    author: String,
    note: String,
    deployment_id: String,
    #[serde(default, skip_serializing_if = "is_default")]
    until: Option<i64>,
    #[serde(default, skip_serializing_if = "is_default")]
    breadth: StoredBreadth,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
enum StoredBreadth {
    #[default]
    Site,
    Namespace,
    Fleet,
}

#[derive(Serialize, Deserialize)]
pub struct StoredWideHolds {
    applied: Option<StoredPlace>,
    /// One request may hold hundreds of namespaces, which then share its author and note.
    holds: Vec<(Vec<String>, StoredHold)>,
}

#[derive(Serialize, Deserialize)]
struct StoredHeldEvent {
    rank: StoredRank,
    published_at: Option<i64>,
    ack_subject: String,
    consumer: i64,
}

impl From<&Holds> for StoredHolds {
    fn from(holds: &Holds) -> Self {
        let held = |it: &HeldEvent| StoredHeldEvent {
            rank: StoredRank(it.rank),
            published_at: it.published_at.map(|at| at.0),
            ack_subject: it.ack_address.subject.clone(),
            consumer: it.ack_address.consumer.0,
        };
        Self {
            applied: holds.applied.map(Into::into),
            hold: holds.hold.clone().map(Into::into),
            wide: holds.wide.iter().cloned().map(Into::into).collect(),
            released_at: holds.released_at.map(|at| at.0),
            kept_due_at: holds.kept_due_at.0,
            kept_until: holds.kept_until.map(|at| at.0),
            waiting: holds.waiting.iter().map(held).collect(),
            kept: holds.kept.as_deref().map(Into::into),
        }
    }
}

impl From<StoredHolds> for Holds {
    fn from(stored: StoredHolds) -> Self {
        let held = |it: StoredHeldEvent| HeldEvent {
            rank: it.rank.0,
            published_at: it.published_at.map(Millis),
            ack_address: AckAddress { subject: it.ack_subject, consumer: Millis(it.consumer) },
        };
        Self {
            applied: stored.applied.map(Into::into),
            hold: stored.hold.map(Into::into),
            wide: stored.wide.into_iter().map(Into::into).collect(),
            released_at: stored.released_at.map(Millis),
            kept_due_at: Millis(stored.kept_due_at),
            kept_until: stored.kept_until.map(Millis),
            waiting: stored.waiting.into_iter().map(held).collect(),
            kept: stored.kept.map(|event| Box::new(event.into())),
        }
    }
}

impl Stored for WideHolds {
    const VERSION: u32 = 1;
    type Format = StoredWideHolds;

    fn to_format(&self) -> StoredWideHolds {
        let mut groups: Vec<(Vec<String>, &Hold)> = Vec::new();
        for (scope, hold) in &self.holds {
            match groups.iter_mut().find(|(_, shared)| **shared == **hold) {
                Some((scopes, _)) => scopes.push(scope.to_string()),
                None => groups.push((vec![scope.to_string()], hold)),
            }
        }
        let holds = groups.into_iter().map(|(scopes, hold)| (scopes, hold.clone().into())).collect();
        StoredWideHolds { applied: self.applied.map(Into::into), holds }
    }

    fn from_format(stored: StoredWideHolds) -> Result<Self, Unreadable> {
        let mut table = Self { applied: stored.applied.map(Into::into), ..Self::default() };
        for (scopes, hold) in stored.holds {
            let hold = Arc::new(Hold::from(hold));
            for scope in scopes {
                table.holds.insert(word("hold's scope", &scope)?, hold.clone());
            }
        }
        Ok(table)
    }
}

impl From<Place> for StoredPlace {
    fn from(Place { at, sequence }: Place) -> Self {
        Self { at: at.0, sequence }
    }
}

impl From<StoredPlace> for Place {
    fn from(StoredPlace { at, sequence }: StoredPlace) -> Self {
        Self { at: Millis(at), sequence }
    }
}

impl From<Hold> for StoredHold {
    fn from(Hold { breadth, since, author, note, until, deployment_id }: Hold) -> Self {
        let breadth = match breadth {
            Breadth::Site => StoredBreadth::Site,
            Breadth::Namespace => StoredBreadth::Namespace,
            Breadth::Fleet => StoredBreadth::Fleet,
        };
        Self { breadth, since: since.into(), author, note, until: until.map(|at| at.0), deployment_id }
    }
}

impl From<StoredHold> for Hold {
    fn from(StoredHold { breadth, since, author, note, until, deployment_id }: StoredHold) -> Self {
        let breadth = match breadth {
            StoredBreadth::Site => Breadth::Site,
            StoredBreadth::Namespace => Breadth::Namespace,
            StoredBreadth::Fleet => Breadth::Fleet,
        };
        Self { breadth, since: since.into(), author, note, until: until.map(Millis), deployment_id }
    }
}
