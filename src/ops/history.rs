//! A site's publishes, as far as their results tell. The admin may read this too.

use std::collections::BTreeMap;

use super::{OpsError, check::Site};
use crate::{
    domain::time::Millis,
    nats::stores::{events::Events, results::Results},
    wire::proto::{Outcome, ResultEvent},
};

/// One publish in one cluster.
#[derive(Default)]
pub struct Entry {
    /// Empty if its content was invalid, or never read.
    pub revision: String,
    /// It was delivered, itself or by a replay.
    pub was_delivered: bool,
    pub restores: Option<u64>,
}

/// By sequence, and then by cluster.
pub struct History(pub BTreeMap<u64, BTreeMap<String, Entry>>);

impl History {
    pub async fn read(site: Site<'_>) -> Result<Self, OpsError> {
        let (created, mut history) = (Events::new(site.connection).created().await?, Self(BTreeMap::new()));
        let results = Results::new(site.connection);
        let read = results.read_all(site.target, |message| {
            // Results of an earlier publish stream may carry the same sequences.
            let result = message.result().ok().filter(|_| message.time >= created);
            let Some(result) = result.filter(|it| site.clusters.is_empty() || site.clusters.contains(&it.cluster))
            else {
                return;
            };
            let entry = history.0.entry(result.sequence).or_default().entry(result.cluster.clone()).or_default();
            entry.was_delivered |= result.outcome() == Outcome::Delivered;
            if !result.revision.is_empty() {
                (entry.revision, entry.restores) = (result.revision, result.restores);
            }
        });
        read.await?;
        Ok(history)
    }

    /// The newest publish below `sequence` that was delivered in `cluster`, with other content than `revision`.
    pub fn delivered_before(&self, cluster: &str, sequence: u64, revision: &str) -> Option<(u64, &Entry)> {
        let earlier =
            self.0.range(..sequence).rev().filter_map(|(sequence, entries)| Some((*sequence, entries.get(cluster)?)));
        earlier.into_iter().find(|(_, entry)| entry.was_delivered && entry.revision != revision)
    }

    /// The publish that `sequence` is best compared with: the last that was delivered before it, else the last valid one.
    pub fn baseline_of(&self, sequence: u64) -> Option<u64> {
        let delivered =
            self.0.range(..sequence).rev().find(|(_, entries)| entries.values().any(|entry| entry.was_delivered));
        delivered.map(|(sequence, _)| *sequence).or_else(|| self.published_before(sequence))
    }

    /// The newest publish below `sequence` that had valid content, whatever became of it.
    pub fn published_before(&self, sequence: u64) -> Option<u64> {
        let mut earlier = self.0.range(..sequence).rev();
        earlier
            .find(|(_, entries)| entries.values().any(|entry| !entry.revision.is_empty()))
            .map(|(sequence, _)| *sequence)
    }
}

/// The most results of one publish that are kept for each cluster. The latest stay.
const LONGEST_STORY: usize = 50;

/// Every result of one publish and its replays, with the time that it was stored, by cluster and oldest first.
pub type Story = BTreeMap<String, Vec<(Millis, ResultEvent)>>;

pub async fn story(site: Site<'_>, sequence: u64) -> Result<Story, OpsError> {
    let (created, mut story) = (Events::new(site.connection).created().await?, Story::new());
    let results = Results::new(site.connection);
    let read = results.read_all(site.target, |message| {
        let is_wanted = message.time >= created && message.rank().is_some_and(|rank| rank.order.sequence == sequence);
        if is_wanted && let Ok(result) = message.result() {
            let told = story.entry(result.cluster.clone()).or_default();
            told.push((message.time, result));
            told.drain(..told.len().saturating_sub(LONGEST_STORY));
        }
    });
    read.await?;
    Ok(story)
}
