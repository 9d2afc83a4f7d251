//! What a record has about holds.

use serde::{Deserialize, Serialize};

use super::head::{StoredEvent, StoredRank};
use crate::domain::{
    event::AckAddress,
    gate::hold::{HeldEvent, Hold, Holds, Place},
    time::Millis,
};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredHolds {
    applied: Option<StoredPlace>,
    hold: Option<StoredHold>,
    waiting: Vec<StoredHeldEvent>,
    kept: Option<StoredEvent>,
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
        let place = |Place { at, sequence }: Place| StoredPlace { at: at.0, sequence };
        let hold = |Hold { since, author, note, deployment_id }: Hold| StoredHold {
            since: place(since),
            author,
            note,
            deployment_id,
        };
        let held = |it: &HeldEvent| StoredHeldEvent {
            rank: StoredRank(it.rank),
            published_at: it.published_at.map(|at| at.0),
            ack_subject: it.ack_address.subject.clone(),
            consumer: it.ack_address.consumer.0,
        };
        Self {
            applied: holds.applied.map(place),
            hold: holds.hold.clone().map(hold),
            waiting: holds.waiting.iter().map(held).collect(),
            kept: holds.kept.as_deref().map(Into::into),
        }
    }
}

impl From<StoredHolds> for Holds {
    fn from(stored: StoredHolds) -> Self {
        let place = |StoredPlace { at, sequence }: StoredPlace| Place { at: Millis(at), sequence };
        let hold = |StoredHold { since, author, note, deployment_id }: StoredHold| Hold {
            since: place(since),
            author,
            note,
            deployment_id,
        };
        let held = |it: StoredHeldEvent| HeldEvent {
            rank: it.rank.0,
            published_at: it.published_at.map(Millis),
            ack_address: AckAddress { subject: it.ack_subject, consumer: Millis(it.consumer) },
        };
        Self {
            applied: stored.applied.map(place),
            hold: stored.hold.map(hold),
            waiting: stored.waiting.into_iter().map(held).collect(),
            kept: stored.kept.map(|event| Box::new(event.into())),
        }
    }
}
