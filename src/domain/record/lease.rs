//! Who may send to a target's pods.
//!
//! No two clocks are compared. The owner counts from before its write, and another worker counts from after it has
//! seen that write. Each uses its own monotonic clock, and the owner stops first.
//!
//! A lease that names its worker ends sooner once NATS has lost that worker's connection. The worker may only be cut
//! off, so it begins an upload only just after a write has renewed the lease, and its successor waits that out.

use std::time::Duration;

/// How long after the start of its last successful write an owner may begin an upload, if the lease names its worker.
pub const UPLOAD_WINDOW: Duration = Duration::from_secs(1);
/// How long the lease of a worker that is gone must be seen unchanged.
pub const AFTER_DISCONNECT: Duration = Duration::from_millis(1250);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lease {
    /// Random, and new each time that a worker takes the lease.
    pub id: u64,
    /// Grows with each write by the owner.
    pub renewals: u64,
    pub millis: u64,
    /// The owner's process. `None` once the owner has taken its name off the lease.
    pub worker: Option<u64>,
}

impl Lease {
    pub fn new(id: u64, length: Duration, worker: u64) -> Self {
        Self { id, renewals: 0, millis: length.as_millis().try_into().unwrap_or(u64::MAX), worker: Some(worker) }
    }

    /// How long another worker must see the lease unchanged before taking it.
    pub fn length(&self) -> Duration {
        Duration::from_millis(self.millis)
    }

    /// Like [`Self::length`], but shorter if the lease names a worker that has lost its connection.
    pub fn expires_after(&self, worker_is_gone: bool) -> Duration {
        if worker_is_gone && self.worker.is_some() { self.length().min(AFTER_DISCONNECT) } else { self.length() }
    }

    /// How long the owner may act after it began its last successful write.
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
    pub worker_is_gone: bool,
}

impl ObservedLease {
    /// Whether `current` is still the lease that was seen, and has gone unrenewed for long enough.
    pub fn has_expired(&self, current: &Lease) -> bool {
        self.lease == *current && self.unchanged_for >= current.expires_after(self.worker_is_gone)
    }
}
