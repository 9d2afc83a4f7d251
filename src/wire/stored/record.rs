//! A target's record, under `target.<cluster>.<target>`.
//!
//! The field names are those of version 1. The conversions show what each means in the domain.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    Stored, Unreadable,
    gate::StoredGate,
    head::StoredHead,
    is_default, migration,
    progress::{StoredProgress, StoredUnconfirmed},
    sync::StoredValues,
    versions::StoredVersions,
};
use crate::domain::{
    gate::Gate,
    record::{Record, lease::Lease},
    site::SiteChecksum,
    time::Millis,
};

/// `Head` is a parameter because earlier format versions store the head differently.
#[derive(Serialize, Deserialize)]
pub struct StoredRecord<Head> {
    head: Option<Head>,
    #[serde(default)]
    versions: StoredVersions,
    lease: Option<StoredLease>,
    sending: Option<StoredUnconfirmed>,
    suspect: Option<StoredUnconfirmed>,
    due_at: Option<i64>,
    #[serde(default)]
    lanes: BTreeMap<String, StoredProgress>,
    #[serde(default)]
    census: StoredChecksum,
    notified: Option<bool>,
    lettered_at: Option<i64>,
    /// How many comparisons have been asked for, and how many begun.
    #[serde(default, skip_serializing_if = "is_default")]
    comparisons: (u64, u64),
    #[serde(default, skip_serializing_if = "is_default")]
    values: StoredValues,
    #[serde(skip_serializing_if = "Option::is_none")]
    gate: Option<StoredGate>,
}

#[derive(Serialize, Deserialize)]
pub struct StoredLease {
    id: u64,
    beat: u64,
    millis: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    worker: Option<u64>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct StoredChecksum {
    groups: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    services: Vec<String>,
    sum: u64,
}

impl Stored for Record {
    const VERSION: u32 = 3;
    type Format = StoredRecord<StoredHead>;

    fn to_format(&self) -> Self::Format {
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
            versions: (&self.versions).into(),
            gate: (self.gate != Gate::default()).then(|| (&self.gate).into()),
        }
    }

    fn from_format(stored: Self::Format) -> Result<Self, Unreadable> {
        let (head, record) = stored.split()?;
        Ok(Self { head: head.map(TryInto::try_into).transpose()?, ..record })
    }

    fn migrate(json: &str) -> Result<Self, Unreadable> {
        migration::record(json)
    }
}

impl<Head> StoredRecord<Head> {
    /// The head as it is stored, and the record without it.
    pub(super) fn split(self) -> Result<(Option<Head>, Record), Unreadable> {
        let progress = self.lanes.into_iter().map(|(uid, progress)| Ok((uid, progress.try_into()?)));
        let record = Record {
            head: None,
            lease: self.lease.map(Into::into),
            sending: self.sending.map(Into::into),
            abandoned: self.suspect.map(Into::into),
            due_at: self.due_at.map(Millis),
            progress: progress.collect::<Result<_, Unreadable>>()?,
            pods: self.census.into(),
            notified: self.notified,
            letter_begun_at: self.lettered_at.map(Millis),
            comparisons_asked: self.comparisons.0,
            comparisons_begun: self.comparisons.1,
            values: self.values.into(),
            versions: self.versions.try_into()?,
            gate: self.gate.unwrap_or_default().try_into()?,
        };
        Ok((self.head, record))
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
