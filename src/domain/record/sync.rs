//! Whether a pod has the content that is wanted.
//!
//! A pod names its revision when it is asked. One that loaded a file has a revision of its own making, so any other
//! revision than the wanted one is only a reason to compare the two contents by value.

use std::{fmt, num::ParseIntError, str::FromStr, time::Duration};

use super::{head::ContentId, routes::first_revision};
use crate::domain::{fingerprint, gate::outline::Routes, time::Millis};

/// The most revisions whose values a record remembers.
const MOST_STORED: usize = 16;
/// Once this many repairs of one pod have been undone within the window, another writer is assumed.
const MOST_UNDONE: usize = 3;
const MOST_DOUBLINGS: u32 = 6;

/// A hash of some content's value, which is the same for contents that are equal by value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ValueHash(pub u128);

impl ValueHash {
    /// Stands for any content that is invalid, and so differs from every version.
    pub const INVALID: Self = Self(0);
}

impl fmt::Display for ValueHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl FromStr for ValueHash {
    type Err = ParseIntError;

    fn from_str(hex: &str) -> Result<Self, ParseIntError> {
        u128::from_str_radix(hex, 16).map(Self)
    }
}

/// The fingerprint of a revision that a pod has named.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RevisionKey(pub u64);

impl RevisionKey {
    /// A second revision has the key of its first.
    pub fn of(revision: &str) -> Self {
        Self(fingerprint([first_revision(revision)]))
    }
}

/// The revision that a pod last named.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Named {
    #[default]
    Wanted,
    Other(RevisionKey),
    Nothing,
}

impl Named {
    pub fn of(revision: Option<RevisionKey>, wanted: RevisionKey) -> Self {
        match revision {
            Some(revision) if revision == wanted => Self::Wanted,
            Some(revision) => Self::Other(revision),
            None => Self::Nothing,
        }
    }

    /// One pod's part of a sum over a site. A sweep that arrives at the record's sum has found nothing new.
    pub fn checksum(self, container_start: u64) -> u64 {
        match self {
            Self::Wanted => 0,
            Self::Other(key) => (container_start ^ key.0).wrapping_mul(0x9e37_79b9_7f4a_7c15),
            Self::Nothing => container_start,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sync {
    Current,
    Stale,
    /// The pod names no revision, or its content cannot be read.
    Unknown,
}

/// What is known about one pod's content, beyond its answers to uploads.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodSync {
    /// The pod is to be asked for its revision.
    pub to_ask: bool,
    pub named: Named,
    /// `None` before the pod has been asked, and after it has confirmed or named the wanted revision.
    pub comparison: Option<Comparison>,
    pub repairs: RepairHistory,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Comparison {
    /// What the pod was compared with.
    pub content: ContentId,
    /// `None` until both values are known.
    pub sync: Option<Sync>,
}

impl PodSync {
    pub fn comparison_with(&self, head: ContentId) -> Option<Comparison> {
        self.comparison.filter(|comparison| comparison.content.has_content_of(head))
    }

    pub fn is_stale(&self, head: ContentId) -> bool {
        self.comparison_with(head).is_some_and(|comparison| comparison.sync == Some(Sync::Stale))
    }

    /// The revision whose value must be known before the pod can be judged.
    pub fn undecided(&self, head: ContentId) -> Option<RevisionKey> {
        match (self.comparison_with(head)?.sync, self.named) {
            (None, Named::Other(key)) => Some(key),
            _ => None,
        }
    }
}

/// Enough of one container's repairs to notice that something keeps undoing them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RepairHistory {
    /// Set while the last content that the container confirmed was a repair.
    pub repaired_at: Option<Millis>,
    pub undone_at: Vec<Millis>,
    /// How many times in a row repairs have been paused.
    pub pauses: u32,
}

impl RepairHistory {
    pub fn forget_losses_before(&mut self, since: Millis) {
        self.undone_at.retain(|at| *at >= since);
    }

    /// Notes that the pod has lost the content that it had. Gives how long to leave it alone, if there is another
    /// writer.
    pub fn record_loss(&mut self, window: Duration, now: Millis) -> Option<Duration> {
        if now.since(self.repaired_at.take()?) > window {
            self.pauses = 0;
        }
        self.undone_at.retain(|at| now.since(*at) <= window);
        self.undone_at.push(now);
        if self.undone_at.len() < MOST_UNDONE && self.pauses == 0 {
            return None;
        }
        self.undone_at.clear();
        self.pauses = self.pauses.saturating_add(1);
        Some(window.saturating_mul(1 << (self.pauses - 1).min(MOST_DOUBLINGS)))
    }
}

/// What has been learned by reading a pod's content.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PodContent {
    pub value: ValueHash,
    pub routes: Routes,
}

/// The values of the revisions that a target's pods have named lately, so that each is fetched once.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct KnownValues(pub Vec<(RevisionKey, PodContent)>);

impl KnownValues {
    pub fn get(&self, revision: RevisionKey) -> Option<PodContent> {
        self.0.iter().find(|(key, _)| *key == revision).map(|(_, value)| *value)
    }

    /// Remembers `value`. There is room for each of the site's `pods` to have a revision of its own, as pods that boot
    /// from a URL may.
    pub fn insert(&mut self, revision: RevisionKey, value: PodContent, pods: usize) {
        self.0.retain(|(key, _)| *key != revision);
        self.0.insert(0, (revision, value));
        self.0.truncate(MOST_STORED + pods);
    }

    /// The newest values, which are the only ones that are stored. Each pod's own verdict is stored with its progress.
    pub fn latest(&self) -> impl Iterator<Item = &(RevisionKey, PodContent)> {
        self.0.iter().take(MOST_STORED)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_third_undone_repair_pauses_them_for_longer_each_time_until_one_lasts() {
        let mut history = RepairHistory::default();
        let mut undo = |repaired: i64, lost: i64| {
            history.repaired_at = Some(Millis(repaired));
            history.record_loss(Duration::from_millis(100), Millis(lost)).map(|pause| pause.as_millis())
        };

        assert_eq!([undo(0, 10), undo(10, 70), undo(70, 130)], [None; 3], "these are too far apart");
        assert_eq!([undo(130, 140), undo(240, 250), undo(450, 460)], [Some(100), Some(200), Some(400)]);
        assert_eq!([undo(860, 1000), undo(1000, 1010)], [None; 2]);
    }
}
