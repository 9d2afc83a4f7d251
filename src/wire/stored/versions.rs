//! A version, in a record and in the store's log, and the part of a record that decides on the next version.

use serde::{Deserialize, Serialize};

use super::{
    Stored, Unreadable,
    head::{StoredIdentity, StoredRank},
    is_default,
    sync::StoredValue,
    word,
};
use crate::domain::{
    event::order::Order,
    site::decofile::Spec,
    time::Millis,
    versions::{
        LastEvent, Undone, Versions,
        claims::{Claim, Claims, Fate},
        inherited::{EqualCopy, Inherited, Standing},
        stored_copy::{StoredCopy, UnreadCopy},
        version::{ContentAddress, Publication, Rollback, Version, Withdrawal},
    },
};

#[derive(Serialize, Deserialize)]
pub struct StoredVersion {
    number: u64,
    below: Option<u64>,
    cause: String,
    at: i64,
    revision: String,
    value: Option<StoredValue>,
    #[serde(default, skip_serializing_if = "is_default")]
    commit: String,
    #[serde(default, skip_serializing_if = "is_default")]
    changed_blocks: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    publish: Option<StoredPublication>,
    #[serde(default, skip_serializing_if = "is_default")]
    proven: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    withdrawn: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    withdrawal: Option<StoredWithdrawal>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct StoredWithdrawal {
    undoes: String,
    message: String,
    restored: StoredAddress,
    unproven_publish: Option<(u64, u64)>,
}

#[derive(Serialize, Deserialize)]
struct StoredPublication {
    order: (u64, u64),
    stored_at: i64,
    #[serde(default, skip_serializing_if = "is_default")]
    id: String,
    #[serde(default, skip_serializing_if = "is_default")]
    author: String,
    #[serde(default, skip_serializing_if = "is_default")]
    note: String,
    #[serde(default, skip_serializing_if = "is_default")]
    rollback: Option<StoredRollback>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct StoredRollback {
    restores: String,
    undoes: String,
    undoes_value: Option<StoredValue>,
    chosen: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredVersions {
    last_event: Option<StoredLastEvent>,
    #[serde(skip_serializing_if = "is_default")]
    deployed_at: Option<i64>,
    #[serde(skip_serializing_if = "is_default")]
    only_watched: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    stored_copy: Option<StoredStoredCopy>,
    #[serde(skip_serializing_if = "Option::is_none")]
    awaited: Option<(u64, i64)>,
    claims: Vec<StoredClaim>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    undone: Vec<StoredUndone>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unsaved: Vec<StoredVersion>,
    #[serde(skip_serializing_if = "Option::is_none")]
    inherited: Option<StoredInherited>,
    #[serde(skip_serializing_if = "is_default")]
    lacks_history: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    equal_copy: Option<(String, StoredStanding)>,
    #[serde(skip_serializing_if = "is_default")]
    whole_at: Option<i64>,
    #[serde(skip_serializing_if = "is_default")]
    lacks_decofile: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    unread_copy: Option<(u64, i64, String)>,
}

#[derive(Serialize, Deserialize)]
struct StoredLastEvent {
    rank: StoredRank,
    stored_at: i64,
    tied: bool,
    /// Set only if the event itself is not `tied`.
    #[serde(default, skip_serializing_if = "is_default")]
    earlier_tied: Option<(u64, u64)>,
    made_version: bool,
}

#[derive(Serialize, Deserialize)]
struct StoredStoredCopy {
    fingerprint: u64,
    source: u64,
    spec: (u32, i64),
    commit: String,
    revision: String,
    value: StoredValue,
    changed_at: i64,
    noticed_at: i64,
    judged: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    deployment: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    redeploy: bool,
}

/// The epoch, sequence, commit, value, reached spec and fate. A record has dozens, so the fields have no names.
#[derive(Serialize, Deserialize)]
struct StoredClaim(u64, u64, String, Option<StoredValue>, Option<(u32, i64)>, StoredFate);

#[derive(Serialize, Deserialize)]
enum StoredFate {
    Open,
    Settled(i64),
    GaveUp(i64),
}

#[derive(Serialize, Deserialize)]
struct StoredUndone {
    restored: StoredAddress,
    undone: StoredAddress,
    author: String,
    note: String,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct StoredAddress {
    revision: String,
    event: Option<(u64, i64)>,
}

#[derive(Serialize, Deserialize)]
struct StoredInherited {
    own: Option<StoredStanding>,
    kept_by: Vec<StoredStanding>,
}

#[derive(Serialize, Deserialize)]
enum StoredStanding {
    Event { commit: String, decofile: StoredIdentity },
    StoredCopy(u64),
    Held(String),
}

impl Stored for Version {
    const VERSION: u32 = 1;
    type Format = StoredVersion;

    fn to_format(&self) -> StoredVersion {
        let publication = |it: &Publication| StoredPublication {
            order: (it.order.epoch, it.order.sequence),
            stored_at: it.stored_at.0,
            id: it.id.clone(),
            author: it.author.clone(),
            note: it.note.clone(),
            rollback: it.rollback.clone().map(Into::into),
        };
        StoredVersion {
            number: self.number,
            below: self.below,
            cause: self.cause.to_string(),
            at: self.at.0,
            revision: self.revision.clone(),
            value: self.value.map(Into::into),
            commit: self.commit.clone(),
            changed_blocks: self.changed_blocks,
            publish: self.publish.as_ref().map(publication),
            proven: self.is_proven,
            withdrawn: self.withdrawn.clone(),
            withdrawal: self.withdrawal.clone().map(|it| StoredWithdrawal {
                undoes: it.undoes,
                message: it.message,
                restored: it.restored.into(),
                unproven_publish: it.unproven_publish.map(|order| (order.epoch, order.sequence)),
            }),
        }
    }

    fn from_format(stored: StoredVersion) -> Result<Self, Unreadable> {
        let publication = |it: StoredPublication| Publication {
            order: Order { epoch: it.order.0, sequence: it.order.1 },
            stored_at: Millis(it.stored_at),
            id: it.id,
            author: it.author,
            note: it.note,
            rollback: it.rollback.map(Into::into),
        };
        Ok(Self {
            number: stored.number,
            below: stored.below,
            cause: word("version's cause", &stored.cause)?,
            at: Millis(stored.at),
            revision: stored.revision,
            value: stored.value.map(Into::into),
            commit: stored.commit,
            changed_blocks: stored.changed_blocks,
            publish: stored.publish.map(publication),
            is_proven: stored.proven,
            withdrawn: stored.withdrawn,
            withdrawal: stored.withdrawal.map(|it| {
                let unproven_publish = it.unproven_publish.map(|(epoch, sequence)| Order { epoch, sequence });
                Box::new(Withdrawal {
                    undoes: it.undoes,
                    message: it.message,
                    restored: it.restored.into(),
                    unproven_publish,
                })
            }),
        })
    }
}

impl From<ContentAddress> for StoredAddress {
    fn from(ContentAddress { revision, event }: ContentAddress) -> Self {
        Self { revision, event: event.map(|(sequence, at)| (sequence, at.0)) }
    }
}

impl From<StoredAddress> for ContentAddress {
    fn from(StoredAddress { revision, event }: StoredAddress) -> Self {
        Self { revision, event: event.map(|(sequence, at)| (sequence, Millis(at))) }
    }
}

impl From<Rollback> for StoredRollback {
    fn from(Rollback { restores, undoes, undoes_value, is_chosen }: Rollback) -> Self {
        Self { restores, undoes, undoes_value: undoes_value.map(Into::into), chosen: is_chosen }
    }
}

impl From<StoredRollback> for Rollback {
    fn from(StoredRollback { restores, undoes, undoes_value, chosen }: StoredRollback) -> Self {
        Self { restores, undoes, undoes_value: undoes_value.map(Into::into), is_chosen: chosen }
    }
}

impl From<&Versions> for StoredVersions {
    fn from(versions: &Versions) -> Self {
        let spec = |spec: Spec| (spec.decofile, spec.generation);
        let last_event = |it: LastEvent| StoredLastEvent {
            rank: StoredRank(it.rank),
            stored_at: it.stored_at.0,
            tied: it.latest_tied == Some(it.rank.order),
            earlier_tied: it.latest_tied.filter(|order| *order != it.rank.order).map(|it| (it.epoch, it.sequence)),
            made_version: it.made_version,
        };
        let stored_copy = |it: &StoredCopy| StoredStoredCopy {
            fingerprint: it.fingerprint,
            source: it.source,
            spec: spec(it.spec),
            commit: it.commit.clone(),
            revision: it.revision.clone(),
            value: it.value.into(),
            changed_at: it.changed_at.0,
            noticed_at: it.noticed_at.0,
            judged: it.is_judged,
            deployment: it.deployment,
            redeploy: it.is_redeploy,
        };
        let claim = |it: &Claim| {
            let fate = match it.fate {
                Fate::Open => StoredFate::Open,
                Fate::Settled(at) => StoredFate::Settled(at.0),
                Fate::GaveUp(at) => StoredFate::GaveUp(at.0),
            };
            let Order { epoch, sequence } = it.order;
            StoredClaim(epoch, sequence, it.commit.clone(), it.value.map(Into::into), it.reached.map(spec), fate)
        };
        let undone = |it: &Undone| StoredUndone {
            restored: it.restored.clone().into(),
            undone: it.undone.clone().into(),
            author: it.author.clone(),
            note: it.note.clone(),
        };
        let standing = |it: &Standing| match it {
            Standing::Event { commit, identity } => {
                StoredStanding::Event { commit: commit.clone(), decofile: identity.into() }
            }
            Standing::StoredCopy(fingerprint) => StoredStanding::StoredCopy(*fingerprint),
            Standing::Held(deployment_id) => StoredStanding::Held(deployment_id.clone()),
        };
        let inherited = |it: &Inherited| StoredInherited {
            own: it.own.as_ref().map(standing),
            kept_by: it.kept_by.iter().map(standing).collect(),
        };
        Self {
            last_event: versions.last_event.map(last_event),
            deployed_at: versions.deployed_at.map(|at| at.0),
            only_watched: versions.has_stopped_nothing,
            stored_copy: versions.stored_copy.as_ref().map(stored_copy),
            awaited: versions.awaited.map(|(source, since)| (source, since.0)),
            claims: versions.claims.0.iter().map(claim).collect(),
            undone: versions.undone.iter().map(undone).collect(),
            unsaved: versions.unsaved.iter().map(Version::to_format).collect(),
            inherited: versions.inherited.as_ref().map(inherited),
            lacks_history: versions.lacks_history,
            whole_at: versions.whole_at.map(|at| at.0),
            lacks_decofile: versions.lacks_decofile,
            unread_copy: versions.unread_copy.as_ref().map(|it| (it.fingerprint, it.since.0, it.cause.clone())),
            equal_copy: versions.equal_copy.as_ref().map(|it| (it.revision.clone(), standing(&it.standing))),
        }
    }
}

impl TryFrom<StoredVersions> for Versions {
    type Error = Unreadable;

    fn try_from(stored: StoredVersions) -> Result<Self, Unreadable> {
        let spec = |(decofile, generation): (u32, i64)| Spec { decofile, generation };
        let last_event = |it: StoredLastEvent| LastEvent {
            rank: it.rank.0,
            stored_at: Millis(it.stored_at),
            latest_tied: it
                .earlier_tied
                .map(|(epoch, sequence)| Order { epoch, sequence })
                .or(it.tied.then_some(it.rank.0.order)),
            made_version: it.made_version,
        };
        let stored_copy = |it: StoredStoredCopy| StoredCopy {
            fingerprint: it.fingerprint,
            source: it.source,
            spec: spec(it.spec),
            commit: it.commit,
            revision: it.revision,
            value: it.value.into(),
            changed_at: Millis(it.changed_at),
            noticed_at: Millis(it.noticed_at),
            is_judged: it.judged,
            deployment: it.deployment,
            is_redeploy: it.redeploy,
        };
        let claim = |StoredClaim(epoch, sequence, commit, value, reached, fate): StoredClaim| Claim {
            order: Order { epoch, sequence },
            commit,
            value: value.map(Into::into),
            reached: reached.map(spec),
            fate: match fate {
                StoredFate::Open => Fate::Open,
                StoredFate::Settled(at) => Fate::Settled(Millis(at)),
                StoredFate::GaveUp(at) => Fate::GaveUp(Millis(at)),
            },
        };
        let undone = |it: StoredUndone| Undone {
            restored: it.restored.into(),
            undone: it.undone.into(),
            author: it.author,
            note: it.note,
        };
        let standing = |it: StoredStanding| match it {
            StoredStanding::Event { commit, decofile } => Standing::Event { commit, identity: decofile.into() },
            StoredStanding::StoredCopy(fingerprint) => Standing::StoredCopy(fingerprint),
            StoredStanding::Held(deployment_id) => Standing::Held(deployment_id),
        };
        let inherited = |it: StoredInherited| Inherited {
            own: it.own.map(standing),
            kept_by: it.kept_by.into_iter().map(standing).collect(),
        };
        Ok(Self {
            last_event: stored.last_event.map(last_event),
            deployed_at: stored.deployed_at.map(Millis),
            has_stopped_nothing: stored.only_watched,
            stored_copy: stored.stored_copy.map(stored_copy),
            awaited: stored.awaited.map(|(source, since)| (source, Millis(since))),
            claims: Claims(stored.claims.into_iter().map(claim).collect()),
            undone: stored.undone.into_iter().map(undone).collect(),
            unsaved: stored.unsaved.into_iter().map(Version::from_format).collect::<Result<_, _>>()?,
            inherited: stored.inherited.map(inherited),
            lacks_history: stored.lacks_history,
            whole_at: stored.whole_at.map(Millis),
            lacks_decofile: stored.lacks_decofile,
            unread_copy: stored.unread_copy.map(|(fingerprint, since, cause)| UnreadCopy {
                fingerprint,
                since: Millis(since),
                cause,
            }),
            equal_copy: stored.equal_copy.map(|(revision, it)| EqualCopy { revision, standing: standing(it) }),
        })
    }
}
