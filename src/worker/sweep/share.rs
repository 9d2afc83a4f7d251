//! Which targets are this worker's to sweep. The workers that are alive divide them without talking to each other.
//!
//! While their views differ, a target may be swept twice or miss a turn, and neither does harm.

use crate::domain::{fingerprint, target::Target};

/// With no other worker known, every target is ours.
#[derive(Clone, Default)]
pub struct Share {
    pub own: u64,
    pub others: Vec<u64>,
}

impl Share {
    /// Rendezvous hashing, so that a worker which comes or goes moves only its own targets.
    pub fn includes(&self, target: &Target) -> bool {
        let score = |worker: &u64| fingerprint([&*worker.to_string(), target.namespace(), target.name()]);
        self.others.iter().map(score).all(|other| other < score(&self.own))
    }
}
