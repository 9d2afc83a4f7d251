//! What became of one publish, as far as its results tell. The admin may read this too.

use std::collections::BTreeMap;

use super::{OpsError, check::Site};
use crate::{
    domain::time::Millis,
    nats::stores::{events::Events, results::Results},
    wire::proto::ResultEvent,
};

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
