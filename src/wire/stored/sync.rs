//! What comparisons and repairs add to a record. All of it is optional: without it, pods are only compared again.

use serde::{Deserialize, Serialize};

use super::{head::StoredContentId, is_default};
use crate::domain::{
    gate::outline::Routes,
    record::{
        head::Upkeep,
        sync::{Comparison, KnownValues, Named, PodContent, PodSync, RepairHistory, RevisionKey, Sync, ValueHash},
    },
    time::Millis,
};

/// A value's hash. It is stored in hex, since not every reader of JSON keeps 128 bits.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct StoredValue(#[serde(with = "hex")] [u8; 16]);

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct StoredValues(Vec<StoredPodContent>);

/// A revision's key, its value and its routes. Earlier formats have no routes.
#[derive(PartialEq, Serialize, Deserialize)]
struct StoredPodContent(u64, StoredValue, #[serde(default)] u32);

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredSync {
    #[serde(skip_serializing_if = "is_default")]
    to_ask: bool,
    #[serde(skip_serializing_if = "is_default")]
    nameless: bool,
    #[serde(skip_serializing_if = "is_default")]
    named: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    compared: Option<(StoredContentId, String)>,
    #[serde(skip_serializing_if = "is_default")]
    repaired_at: Option<i64>,
    #[serde(skip_serializing_if = "is_default")]
    undone_at: Vec<i64>,
    #[serde(skip_serializing_if = "is_default")]
    pauses: u32,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredUpkeep {
    was_live: bool,
    #[serde(skip_serializing_if = "is_default")]
    outdated: bool,
    #[serde(skip_serializing_if = "is_default")]
    latest: Option<(String, String)>,
    #[serde(skip_serializing_if = "is_default")]
    repairs: u32,
    #[serde(skip_serializing_if = "is_default")]
    deaths: u32,
    #[serde(skip_serializing_if = "is_default")]
    repaired_at: Option<i64>,
}

const SYNC_WORDS: [(Option<Sync>, &str); 4] = [
    (None, "undecided"),
    (Some(Sync::Current), "current"),
    (Some(Sync::Stale), "stale"),
    (Some(Sync::Unknown), "unknown"),
];

impl From<ValueHash> for StoredValue {
    fn from(value: ValueHash) -> Self {
        Self(value.0.to_be_bytes())
    }
}

impl From<StoredValue> for ValueHash {
    fn from(stored: StoredValue) -> Self {
        Self(u128::from_be_bytes(stored.0))
    }
}

impl From<&KnownValues> for StoredValues {
    fn from(values: &KnownValues) -> Self {
        Self(values.latest().map(|(key, it)| StoredPodContent(key.0, it.value.into(), it.routes.0)).collect())
    }
}

impl From<StoredValues> for KnownValues {
    fn from(stored: StoredValues) -> Self {
        let known = |StoredPodContent(key, value, routes): StoredPodContent| {
            (RevisionKey(key), PodContent { value: value.into(), routes: Routes(routes) })
        };
        Self(stored.0.into_iter().map(known).collect())
    }
}

impl From<&PodSync> for StoredSync {
    fn from(sync: &PodSync) -> Self {
        let compared = |it: Comparison| {
            Some((StoredContentId(it.content), SYNC_WORDS.iter().find(|word| word.0 == it.sync)?.1.into()))
        };
        Self {
            to_ask: sync.to_ask,
            nameless: sync.named == Named::Nothing,
            named: if let Named::Other(key) = sync.named { Some(key.0) } else { None },
            compared: sync.comparison.and_then(compared),
            repaired_at: sync.repairs.repaired_at.map(|at| at.0),
            undone_at: sync.repairs.undone_at.iter().map(|at| at.0).collect(),
            pauses: sync.repairs.pauses,
        }
    }
}

impl From<StoredSync> for PodSync {
    fn from(stored: StoredSync) -> Self {
        let comparison = |(content, word): (StoredContentId, String)| {
            Some(Comparison { content: content.0, sync: SYNC_WORDS.iter().find(|known| known.1 == word)?.0 })
        };
        Self {
            to_ask: stored.to_ask,
            named: match stored.named {
                Some(key) => Named::Other(RevisionKey(key)),
                None if stored.nameless => Named::Nothing,
                None => Named::Wanted,
            },
            comparison: stored.compared.and_then(comparison),
            repairs: RepairHistory {
                repaired_at: stored.repaired_at.map(Millis),
                undone_at: stored.undone_at.into_iter().map(Millis).collect(),
                pauses: stored.pauses,
            },
        }
    }
}

impl From<&Upkeep> for StoredUpkeep {
    fn from(upkeep: &Upkeep) -> Self {
        Self {
            was_live: upkeep.was_live,
            outdated: upkeep.is_outdated,
            latest: upkeep.latest.as_ref().map(|(reason, message)| (reason.to_string(), message.clone())),
            repairs: upkeep.repairs,
            deaths: upkeep.deaths,
            repaired_at: upkeep.repaired_at.map(|at| at.0),
        }
    }
}

impl From<StoredUpkeep> for Upkeep {
    fn from(stored: StoredUpkeep) -> Self {
        Self {
            was_live: stored.was_live,
            is_outdated: stored.outdated,
            latest: stored.latest.and_then(|(reason, message)| Some((reason.parse().ok()?, message))),
            repairs: stored.repairs,
            deaths: stored.deaths,
            repaired_at: stored.repaired_at.map(Millis),
        }
    }
}
