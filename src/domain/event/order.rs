//! Which of two events is newer.

use std::{fmt, str::FromStr};

use crate::domain::time::Millis;

/// A publish's place. The epoch stands for the publish stream, and rises when that is recreated and its sequences
/// start again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Order {
    pub epoch: u64,
    pub sequence: u64,
}

/// The place of a publish, or of one replay of it. A replay ranks just above its original, and below every later event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rank {
    pub order: Order,
    pub replay: u32,
}

impl Rank {
    /// The rank of the replay that would follow this run.
    pub fn next_replay(self) -> Self {
        Self { replay: self.replay.saturating_add(1), ..self }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("not a place in the publish order")]
pub struct BadOrder;

impl fmt::Display for Order {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.epoch, self.sequence)
    }
}

impl FromStr for Order {
    type Err = BadOrder;

    fn from_str(text: &str) -> Result<Self, BadOrder> {
        let (epoch, sequence) = text.split_once('.').ok_or(BadOrder)?;
        Ok(Self { epoch: epoch.parse().map_err(|_| BadOrder)?, sequence: sequence.parse().map_err(|_| BadOrder)? })
    }
}

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.order, self.replay)
    }
}

impl FromStr for Rank {
    type Err = BadOrder;

    fn from_str(text: &str) -> Result<Self, BadOrder> {
        let (order, replay) = text.rsplit_once('.').ok_or(BadOrder)?;
        Ok(Self { order: order.parse()?, replay: replay.parse().map_err(|_| BadOrder)? })
    }
}

/// The epoch of the publish stream, with the creation time by which that stream is recognised.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Epoch {
    pub epoch: u64,
    pub created: Millis,
    pub rewound: Option<Rewind>,
}

/// The publish stream was restored to an earlier point than the results and records, so it hands out sequences that
/// they know already. A new epoch began then.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rewind {
    /// The events that were stored until this time came back with the backup, and keep `earlier_epoch`.
    pub until: Millis,
    pub earlier_epoch: u64,
}

impl Epoch {
    /// The epoch of a stream that says it was `created` then, and whose oldest message is from `oldest`.
    ///
    /// A server can report a later creation time after a restart. Messages from before that time show
    /// that the stream is the same, and a new epoch would let them outrank their successors.
    ///
    /// The replicas of a stream that two workers created at once can each report another time. A stream that was there
    /// already when `known` was stored is the same too.
    pub fn of(known: Option<Self>, stored_at: Millis, created: Millis, oldest: Option<Millis>) -> Self {
        const LONGEST_CREATION_MILLIS: u64 = 60_000;
        let was_there =
            |known: Self| created < stored_at && created.0.abs_diff(known.created.0) < LONGEST_CREATION_MILLIS;
        let by_time = u64::try_from(created.0).unwrap_or(0);
        match known {
            None => Self { epoch: by_time, created, rewound: None },
            Some(known)
                if known.created == created || was_there(known) || oldest.is_some_and(|oldest| oldest < created) =>
            {
                Self { created, ..known }
            }
            Some(known) => Self { epoch: by_time.max(known.epoch.saturating_add(1)), created, rewound: None },
        }
    }

    /// The epoch that follows a restore, which has lost events that were stored before `until`.
    pub fn after_rewind(self, until: Millis) -> Self {
        Self { epoch: self.epoch.saturating_add(1), rewound: Some(Rewind { until, earlier_epoch: self.epoch }), ..self }
    }

    /// The epoch of an event that was stored at this time.
    pub fn at(&self, stored: Millis) -> u64 {
        self.rewound.filter(|rewind| stored <= rewind.until).map_or(self.epoch, |rewind| rewind.earlier_epoch)
    }
}

/// The sequence up to which a cluster has finished every event. It outlives the cluster's consumer.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Checkpoint {
    pub epoch: u64,
    pub finished: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_recreated_stream_gets_a_new_epoch_and_it_is_always_higher() {
        let first = Epoch::of(None, Millis(0), Millis(100_000), None);
        let epoch = |created, oldest: Option<i64>| {
            Epoch::of(Some(first), Millis(101_000), Millis(created), oldest.map(Millis)).epoch
        };
        assert_eq!(epoch(100_000, Some(105_000)), 100_000);
        assert_eq!(epoch(110_000, Some(105_000)), 100_000, "after a restart");
        assert_eq!([epoch(100_400, Some(105_000)), epoch(99_600, None)], [100_000; 2], "by another replica");
        assert_eq!(epoch(101_001, Some(105_000)), 101_001);
        assert_eq!(epoch(500, None), 100_001);
    }
}
