//! Who may send to a target's pods.
//!
//! No two clocks are compared. The holder counts from before its write, and another worker counts from after it has
//! seen that write. Each uses its own monotonic clock, and the holder stops first.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lease {
    /// Random, and new each time that a worker takes the lease.
    pub id: u64,
    /// Grows with each write by the holder.
    pub renewals: u64,
    pub millis: u64,
}

impl Lease {
    pub fn new(id: u64, length: Duration) -> Self {
        Self { id, renewals: 0, millis: length.as_millis().try_into().unwrap_or(u64::MAX) }
    }

    /// How long another worker must see it unchanged before taking it.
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

/// A lease as a worker that does not hold it has seen it.
#[derive(Clone, Copy, Debug)]
pub struct ObservedLease {
    pub lease: Lease,
    pub unchanged_for: Duration,
}

impl ObservedLease {
    /// Whether `current` is still the lease that was seen, and has gone unrenewed for its whole length.
    pub fn has_expired(&self, current: &Lease) -> bool {
        self.lease == *current && self.unchanged_for >= current.length()
    }
}
