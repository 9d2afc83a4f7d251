//! Who may send to a target's pods.
//!
//! No two clocks are compared. The holder counts from before its write, a rival from after seeing that
//! write, each on its own monotonic clock, and the holder stops first.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lease {
    /// New for each acquisition.
    pub id: u64,
    /// Grows with each write by the holder.
    pub renewals: u64,
    pub millis: u64,
}

impl Lease {
    pub fn new(id: u64, length: Duration) -> Self {
        Self { id, renewals: 0, millis: length.as_millis().try_into().unwrap_or(u64::MAX) }
    }

    /// How long a rival must see the same beat before it takes over.
    pub fn length(&self) -> Duration {
        Duration::from_millis(self.millis)
    }

    /// How long the holder may act after it began its last successful write.
    pub fn usable_for(&self) -> Duration {
        self.length() / 5 * 4
    }

    pub fn renew_every(&self) -> Duration {
        self.length() / 4
    }
}

/// A lease as a rival has watched it.
#[derive(Clone, Copy, Debug)]
pub struct ObservedLease {
    pub lease: Lease,
    pub unchanged_for: Duration,
}

impl ObservedLease {
    pub fn has_expired(&self, current: &Lease) -> bool {
        self.lease == *current && self.unchanged_for >= current.length()
    }
}
