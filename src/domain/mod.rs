//! Pure decisions. Nothing here is async, reads a clock, draws a random number or holds a client.

pub mod admission;
pub mod answer;
pub mod condition;
pub mod decofile;
pub mod knative;
pub mod lease;
pub mod order;
pub mod plan;
pub mod pod;
pub mod policy;
pub mod progress;
pub mod reason;
pub mod record;
pub mod report;
#[cfg(test)]
mod simulation;
pub mod summary;
pub mod target;
pub mod text;
pub mod time;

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
