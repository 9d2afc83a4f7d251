//! When an event that waits under a hold is about to be dropped by NATS.

use std::time::Duration;

use crate::domain::time::Millis;

/// How long NATS keeps an event and its object.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retention(pub Duration);

impl Retention {
    /// How long before its expiry an event is saved: a day of the usual seven, so that a short outage of the workers
    /// loses nothing.
    fn margin(self) -> Duration {
        (self.0 / 7).max((self.0 / 2).min(Duration::from_secs(60)))
    }

    pub fn keep_at(self, published_at: Millis) -> Millis {
        published_at + (self.0 - self.margin())
    }
}
