//! A record's summary, in the header of the record's message.

use serde::{Deserialize, Serialize};

use super::{
    Stored, Unreadable,
    head::StoredRank,
    is_default, migration,
    record::{StoredChecksum, StoredLease},
};
use crate::domain::{
    record::{
        head::HeadId,
        summary::{HeadSummary, Summary},
    },
    time::Millis,
};

/// Each write makes the summary anew from the record, so a field that is added here must be one that can be missing.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredSummary {
    last_event: Option<StoredRank>,
    head: Option<StoredHeadSummary>,
    lease: Option<StoredLease>,
    due_at: Option<i64>,
    census: StoredChecksum,
    notified: Option<bool>,
    #[serde(skip_serializing_if = "is_default")]
    held_on: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    hold_ends: bool,
    #[serde(skip_serializing_if = "is_default")]
    wide_holds: u64,
    #[serde(skip_serializing_if = "is_default")]
    holds_due_at: Option<i64>,
    #[serde(skip_serializing_if = "is_default")]
    awaits_decofile: bool,
    #[serde(skip_serializing_if = "is_default")]
    rollouts_checked: u64,
    #[serde(skip_serializing_if = "is_default")]
    unreported_bake: bool,
    #[serde(skip_serializing_if = "is_default")]
    copy_read_under: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    copy_differs: bool,
    #[serde(skip_serializing_if = "is_default")]
    follow_at: Option<i64>,
    #[serde(skip_serializing_if = "is_default")]
    unsaved: u32,
}

#[derive(Serialize, Deserialize)]
struct StoredHeadSummary {
    id: (u64, u32),
    open: bool,
    revision: String,
    named_sum: u64,
    stale_pods: u32,
}

impl Stored for Summary {
    const VERSION: u32 = 2;
    type Format = StoredSummary;

    fn to_format(&self) -> StoredSummary {
        let head = |it: &HeadSummary| StoredHeadSummary {
            id: (it.id.version, it.id.replay),
            open: it.is_open,
            revision: it.revision.clone(),
            named_sum: it.named_sum,
            stale_pods: it.stale_pods,
        };
        StoredSummary {
            last_event: self.last_event.map(StoredRank),
            head: self.head.as_ref().map(head),
            lease: self.lease.map(Into::into),
            due_at: self.due_at.map(|at| at.0),
            census: (&self.pods).into(),
            notified: self.notified,
            held_on: self.held_on.clone(),
            hold_ends: self.hold_ends,
            wide_holds: self.wide_holds,
            awaits_decofile: self.awaits_decofile,
            rollouts_checked: self.rollouts_checked,
            unreported_bake: self.has_unreported_bake,
            holds_due_at: self.holds_due_at.map(|at| at.0),
            copy_read_under: self.copy_read_under,
            copy_differs: self.copy_differs,
            follow_at: self.follow_at.map(|at| at.0),
            unsaved: self.unsaved,
        }
    }

    fn from_format(stored: StoredSummary) -> Result<Self, Unreadable> {
        Ok(stored.into())
    }

    fn migrate(json: &str) -> Result<Self, Unreadable> {
        migration::summary(json)
    }
}

impl From<StoredSummary> for Summary {
    fn from(stored: StoredSummary) -> Self {
        let head = |it: StoredHeadSummary| HeadSummary {
            id: HeadId { version: it.id.0, replay: it.id.1 },
            is_open: it.open,
            revision: it.revision,
            named_sum: it.named_sum,
            stale_pods: it.stale_pods,
        };
        Self {
            last_event: stored.last_event.map(|rank| rank.0),
            head: stored.head.map(head),
            lease: stored.lease.map(Into::into),
            due_at: stored.due_at.map(Millis),
            pods: stored.census.into(),
            notified: stored.notified,
            held_on: stored.held_on,
            hold_ends: stored.hold_ends,
            wide_holds: stored.wide_holds,
            awaits_decofile: stored.awaits_decofile,
            rollouts_checked: stored.rollouts_checked,
            has_unreported_bake: stored.unreported_bake,
            holds_due_at: stored.holds_due_at.map(Millis),
            copy_read_under: stored.copy_read_under,
            copy_differs: stored.copy_differs,
            follow_at: stored.follow_at.map(Millis),
            unsaved: stored.unsaved,
        }
    }
}
