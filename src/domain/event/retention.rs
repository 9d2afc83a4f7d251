//! Keeping wanted content readable after the streams have dropped its event.

use std::time::Duration;

use crate::domain::time::Millis;

/// Where a head's content is, once its event may be gone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kept {
    /// The Decofile's stored copy is equal to it by value.
    StoredCopy,
    /// It has been copied to the target's own object.
    Object,
}

/// How long NATS keeps an event and its object.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retention(pub Duration);

impl Retention {
    /// A day of the usual seven, so that a short outage of the workers loses nothing.
    fn margin(self) -> Duration {
        (self.0 / 7).max((self.0 / 2).min(Duration::from_secs(60)))
    }

    pub fn keep_at(self, published_at: Millis) -> Millis {
        published_at + (self.0 - self.margin())
    }

    pub fn between_tries(self) -> Duration {
        (self.margin() / 8).max(Duration::from_secs(1))
    }
}
