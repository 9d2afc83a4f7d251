//! Which targets are this worker's to sweep and prune, and to follow and save before others step in. The workers that
//! are alive divide the targets without talking to each other.
//!
//! While the workers disagree on who is alive, a target may be swept twice or miss a turn, and neither does harm.

use crate::domain::{fingerprint, target::Target};

/// The ids of this worker and of the others that are alive. With no other worker known, every target is this worker's.
#[derive(Clone, Default)]
pub struct Share {
    pub own: u64,
    pub others: Vec<u64>,
}

impl Share {
    /// Targets are divided by rendezvous hashing, so that a worker which comes or goes moves only its own targets.
    pub fn includes(&self, target: &Target) -> bool {
        let score = |worker: &u64| fingerprint([&*worker.to_string(), target.namespace(), target.name()]);
        self.others.iter().map(score).all(|other| other < score(&self.own))
    }
}
