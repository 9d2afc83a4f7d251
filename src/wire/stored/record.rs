//! A target's record, under `target.<cluster>.<target>`, and its summary, in that message's header.
//!
//! The field names are those of version 1. The conversions show what each means in the domain.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    Stored, Unreadable,
    gate::{StoredGate, StoredPin},
    head::{StoredHead, StoredIdentity, StoredRank},
    is_default,
    progress::{StoredProgress, StoredUnconfirmed},
    sync::StoredValues,
};
use crate::domain::{
    gate::Gate,
    record::{
        Record,
        lease::Lease,
        summary::{ContentSummary, Summary},
    },
    site::SiteChecksum,
    time::Millis,
};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredRecord {
    head: Option<StoredHead>,
    lease: Option<StoredLease>,
    sending: Option<StoredUnconfirmed>,
    suspect: Option<StoredUnconfirmed>,
    due_at: Option<i64>,
    lanes: BTreeMap<String, StoredProgress>,
    census: StoredChecksum,
    notified: Option<bool>,
    lettered_at: Option<i64>,
    /// How many have been asked for, and how many begun.
    #[serde(default, skip_serializing_if = "is_default")]
    comparisons: (u64, u64),
    #[serde(default, skip_serializing_if = "is_default")]
    values: StoredValues,
    #[serde(default, skip_serializing_if = "is_default")]
    kept_object: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    gate: Option<StoredGate>,
}

/// Each write makes it anew from the record, so a field that is added here must be one that can be missing.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredSummary {
    rank: Option<StoredRank>,
    open: bool,
    lease: Option<StoredLease>,
    due_at: Option<i64>,
    catch_up_until: Option<i64>,
    census: StoredChecksum,
    notified: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    content: Option<StoredContent>,
    #[serde(skip_serializing_if = "is_default")]
    held_on: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct StoredContent {
    revision: String,
    commit: String,
    decofile: StoredIdentity,
    followed: Option<u64>,
    named_sum: u64,
    stale_pods: u32,
    only_in_stream_since: Option<i64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pins: Vec<StoredPin>,
}

#[derive(Serialize, Deserialize)]
struct StoredLease {
    id: u64,
    beat: u64,
    millis: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    worker: Option<u64>,
}

#[derive(Default, Serialize, Deserialize)]
struct StoredChecksum {
    groups: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    services: Vec<String>,
    sum: u64,
}

impl Stored for Record {
    const VERSION: u32 = 2;
    type Format = StoredRecord;

    fn to_format(&self) -> StoredRecord {
        StoredRecord {
            head: self.head.as_ref().map(Into::into),
            lease: self.lease.map(Into::into),
            sending: self.sending.as_ref().map(Into::into),
            suspect: self.abandoned.as_ref().map(Into::into),
            due_at: self.due_at.map(|at| at.0),
            lanes: self.progress.iter().map(|(uid, progress)| (uid.clone(), progress.into())).collect(),
            census: (&self.pods).into(),
            notified: self.notified,
            lettered_at: self.letter_begun_at.map(|at| at.0),
            comparisons: (self.comparisons_asked, self.comparisons_begun),
            values: (&self.values).into(),
            kept_object: self.has_kept_object,
            gate: (self.gate != Gate::default()).then(|| (&self.gate).into()),
        }
    }

    fn from_format(stored: StoredRecord) -> Result<Self, Unreadable> {
        let progress = stored.lanes.into_iter().map(|(uid, progress)| Ok((uid, progress.try_into()?)));
        Ok(Self {
            head: stored.head.map(TryInto::try_into).transpose()?,
            lease: stored.lease.map(Into::into),
            sending: stored.sending.map(Into::into),
            abandoned: stored.suspect.map(Into::into),
            due_at: stored.due_at.map(Millis),
            progress: progress.collect::<Result<_, Unreadable>>()?,
            pods: stored.census.into(),
            notified: stored.notified,
            letter_begun_at: stored.lettered_at.map(Millis),
            comparisons_asked: stored.comparisons.0,
            comparisons_begun: stored.comparisons.1,
            values: stored.values.into(),
            has_kept_object: stored.kept_object,
            gate: stored.gate.unwrap_or_default().try_into()?,
        })
    }
}

impl Stored for Summary {
    const VERSION: u32 = 1;
    type Format = StoredSummary;

    fn to_format(&self) -> StoredSummary {
        StoredSummary {
            rank: self.rank.map(StoredRank),
            open: self.open,
            lease: self.lease.map(Into::into),
            due_at: self.due_at.map(|at| at.0),
            catch_up_until: self.catch_up_until.map(|at| at.0),
            census: (&self.pods).into(),
            notified: self.notified,
            held_on: self.held_on.clone(),
            content: self.content.as_ref().map(|content| StoredContent {
                revision: content.revision.clone(),
                commit: content.commit.clone(),
                decofile: (&content.decofile_identity).into(),
                followed: content.followed,
                only_in_stream_since: content.only_in_stream_since.map(|at| at.0),
                pins: content.pins.iter().map(Into::into).collect(),
                named_sum: content.named_sum,
                stale_pods: content.stale_pods,
            }),
        }
    }

    fn from_format(stored: StoredSummary) -> Result<Self, Unreadable> {
        Ok(Self {
            rank: stored.rank.map(|rank| rank.0),
            open: stored.open,
            lease: stored.lease.map(Into::into),
            due_at: stored.due_at.map(Millis),
            catch_up_until: stored.catch_up_until.map(Millis),
            pods: stored.census.into(),
            notified: stored.notified,
            held_on: stored.held_on,
            content: stored.content.map(|content| ContentSummary {
                revision: content.revision,
                commit: content.commit,
                decofile_identity: content.decofile.into(),
                followed: content.followed,
                only_in_stream_since: content.only_in_stream_since.map(Millis),
                pins: content.pins.into_iter().map(Into::into).collect(),
                named_sum: content.named_sum,
                stale_pods: content.stale_pods,
            }),
        })
    }
}

impl From<Lease> for StoredLease {
    fn from(Lease { id, renewals, millis, worker }: Lease) -> Self {
        Self { id, beat: renewals, millis, worker }
    }
}

impl From<StoredLease> for Lease {
    fn from(StoredLease { id, beat, millis, worker }: StoredLease) -> Self {
        Self { id, renewals: beat, millis, worker }
    }
}

impl From<&SiteChecksum> for StoredChecksum {
    fn from(checksum: &SiteChecksum) -> Self {
        Self { groups: checksum.groups.clone(), services: checksum.services.clone(), sum: checksum.sum }
    }
}

impl From<StoredChecksum> for SiteChecksum {
    fn from(StoredChecksum { groups, services, sum }: StoredChecksum) -> Self {
        Self { groups, services, sum }
    }
}
