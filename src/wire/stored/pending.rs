//! What is stored about an event that waits, under `note.<cluster>.<rank>`.

use serde::{Deserialize, Serialize};

use super::{
    Stored, Unreadable, details::StoredDetails, head::StoredIdentity, report::StoredReport, sync::StoredValue,
};
use crate::domain::{event::pending::PendingEvent, time::Millis};

#[derive(Serialize, Deserialize)]
pub struct StoredPendingEvent {
    since: i64,
    met: StoredIdentity,
    revision: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    value: Option<StoredValue>,
    traceparent: String,
    setbacks: u32,
    verdict: Option<StoredReport>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    deleted_since: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    details: Option<StoredDetails>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    resumed_at: Option<i64>,
}

impl Stored for PendingEvent {
    const VERSION: u32 = 1;
    type Format = StoredPendingEvent;

    fn to_format(&self) -> StoredPendingEvent {
        StoredPendingEvent {
            since: self.since.0,
            met: (&self.decofile_identity).into(),
            revision: self.revision.clone(),
            value: self.value.map(Into::into),
            traceparent: self.traceparent.clone(),
            setbacks: self.times_blocked,
            verdict: self.report.as_ref().map(Into::into),
            deleted_since: self.deleted_since.map(|at| at.0),
            resumed_at: self.resumed_at.map(|at| at.0),
            details: self.details.as_deref().map(Into::into),
        }
    }

    fn from_format(stored: StoredPendingEvent) -> Result<Self, Unreadable> {
        Ok(Self {
            since: Millis(stored.since),
            decofile_identity: stored.met.into(),
            revision: stored.revision,
            value: stored.value.map(Into::into),
            traceparent: stored.traceparent,
            times_blocked: stored.setbacks,
            deleted_since: stored.deleted_since.map(Millis),
            resumed_at: stored.resumed_at.map(Millis),
            details: stored.details.map(Into::into),
            report: stored.verdict.map(TryInto::try_into).transpose()?,
        })
    }
}
