//! The waves that a publisher asks for.

use std::{collections::HashSet, time::Duration};

pub const DEFAULT_BAKE: Duration = Duration::from_secs(60);
/// The limits on a bake's length and on the number of waves ensure that the last wave begins before NATS drops the
/// event.
const LONGEST_BAKE: Duration = Duration::from_secs(12 * 3600);
const MOST_WAVES: usize = 10;
const MOST_CLUSTERS: usize = 100;

/// The clusters of each wave, and how long each wave but the last bakes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Waves {
    pub clusters: Vec<Vec<String>>,
    pub bake: Duration,
}

/// Which of a rollout's waves a cluster is in, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WaveNumber {
    pub number: u32,
    pub of: u32,
}

impl Waves {
    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.clusters.iter().flatten()
    }

    /// Says what is wrong with the waves, if anything.
    pub fn check(&self) -> Result<(), String> {
        let mut seen = HashSet::new();
        if self.clusters.len() > MOST_WAVES || self.names().count() > MOST_CLUSTERS {
            return Err(format!("there may be {MOST_WAVES} waves, with {MOST_CLUSTERS} clusters in all"));
        }
        if self.clusters.iter().any(Vec::is_empty) {
            return Err("a wave names no cluster".into());
        }
        if let Some(twice) = self.names().find(|name| !seen.insert(*name)) {
            return Err(format!("the waves name the cluster {twice} twice"));
        }
        if self.bake > LONGEST_BAKE {
            return Err(format!("a bake lasts {} at most", humantime::format_duration(LONGEST_BAKE)));
        }
        Ok(())
    }

    /// Adds a last wave of the `known` clusters that are not named.
    pub fn with_the_rest(mut self, known: &[String]) -> Self {
        let rest = known.iter().filter(|cluster| !self.names().any(|named| named == *cluster)).cloned().collect();
        self.clusters.push(rest);
        self
    }

    /// Leaves out the clusters that an event does not concern, and the waves that are empty then. An empty `concerned`
    /// means all clusters.
    pub fn narrowed_to(mut self, concerned: &[String]) -> Self {
        for wave in &mut self.clusters {
            wave.retain(|cluster| concerned.is_empty() || concerned.contains(cluster));
        }
        self.clusters.retain(|wave| !wave.is_empty());
        self
    }

    /// How long a publish to these `clusters` bakes in all.
    pub fn baking_among(&self, clusters: &[String]) -> Duration {
        let bakes = self.clone().with_the_rest(clusters).narrowed_to(clusters).last_index();
        self.bake.saturating_mul(bakes.try_into().unwrap_or(u32::MAX))
    }

    /// The wave of `cluster`, counted from 0. A cluster that has joined since the rollout began goes with the last
    /// wave.
    pub fn index_of(&self, cluster: &str) -> usize {
        self.clusters.iter().position(|wave| wave.iter().any(|it| it == cluster)).unwrap_or(self.last_index())
    }

    pub fn last_index(&self) -> usize {
        self.clusters.len().saturating_sub(1)
    }

    pub fn number_of(&self, cluster: &str) -> Option<WaveNumber> {
        let count = |index: usize| u32::try_from(index).unwrap_or(u32::MAX);
        let (number, of) = (count(self.index_of(cluster) + 1), count(self.clusters.len()));
        (of > 0).then_some(WaveNumber { number, of })
    }
}
