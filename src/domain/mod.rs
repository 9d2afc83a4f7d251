//! Pure decisions. Nothing here is async, reads a clock or holds a client, and random choices come from a seed.
//!
//! These words have one meaning throughout:
//!
//! | Word | Means |
//! | --- | --- |
//! | target | one Decofile, and so one site in one cluster |
//! | event | one publish, or one replay of it |
//! | rank | an event's place in the order of events |
//! | revision | the SHA-256 of some content. Knative's are always called Knative revisions. |
//! | version | content that a site has been meant to serve. The newest is *wanted*, and pods without it are *stale*. |
//! | head | the newest version, with the state of its delivery |
//! | stored copy | the content that the operator keeps for a Decofile, which new pods boot from |
//! | deploy | a change of the stored copy that no event claims |
//! | record | what a cluster's workers have stored about a target: its head, gate and lease, and each pod's progress |
//! | owner | the worker that has a target's lease, and so may send to its pods |
//! | baseline | the newest version, as the guard compares new content with it |
//! | report | what has become of an event so far, which goes out as a result and as the condition |
//! | blocker | something other than a pod that holds an event up, such as a missing Decofile |
//!
//! [`machine`] puts the rest together.

pub mod cleanup;
pub mod event;
pub mod gate;
pub mod machine;
pub mod policy;
pub mod record;
pub mod scope;
#[cfg(test)]
mod simulation;
pub mod site;
pub mod target;
pub mod text;
pub mod time;
pub mod versions;

/// A short hash that is the same in every process and release.
pub fn fingerprint<'a>(parts: impl IntoIterator<Item = &'a str>) -> u64 {
    let mut hash = aws_lc_rs::digest::Context::new(&aws_lc_rs::digest::SHA256);
    for part in parts {
        hash.update(part.as_bytes());
        hash.update(&[0]);
    }
    hash.finish().as_ref().iter().take(8).fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}

/// Property tests explore the same cases on every run.
#[cfg(test)]
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(0xdec0);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
