//! How long this worker may still act under a lease.

use std::time::Duration;

use tokio::{sync::watch, time::Instant};

use crate::domain::lease::Lease;

#[derive(Clone)]
pub struct Tenure {
    pub lease: Lease,
    /// When the last write that kept the lease was begun.
    renewed: watch::Sender<Instant>,
}

impl Tenure {
    /// Call it before the write that takes the lease.
    pub fn begin(length: Duration) -> Self {
        Self { lease: Lease::new(fastrand::u64(..), length), renewed: watch::Sender::new(Instant::now()) }
    }

    pub fn renew(&self, write_begun: Instant) {
        self.renewed.send_replace(write_begun);
    }

    pub fn renew_at(&self) -> Instant {
        *self.renewed.borrow() + self.lease.renew_every()
    }

    fn end(&self) -> Instant {
        *self.renewed.borrow() + self.lease.usable_for()
    }

    pub fn holds(&self) -> bool {
        Instant::now() < self.end()
    }

    pub async fn lapsed(&self) {
        while self.holds() {
            tokio::time::sleep_until(self.end()).await;
        }
    }
}
