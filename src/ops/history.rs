//! What became of one publish, as far as its results tell. The admin's role may read the results too.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
};

use super::{OpsError, check::Site, status::Row};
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

/// For each publish in a site's history, the publishes that it superseded before they became versions, the newest
/// first. Their changes belong to no version of their own, and so show in that publish's diff. A rollback takes nothing
/// over.
pub fn taken_over(rows: &[Row]) -> HashMap<u64, Vec<&ResultEvent>> {
    let epoch = rows.iter().map(|row| row.result.epoch).max();
    let mut rows: Vec<&Row> = rows.iter().filter(|row| Some(row.result.epoch) == epoch).collect();
    rows.sort_by_key(|row| Reverse(row.result.sequence));
    let (mut heirs, mut taken) = (HashMap::new(), HashMap::<u64, Vec<&ResultEvent>>::new());
    for same in rows.chunk_by(|one, other| one.result.sequence == other.result.sequence) {
        let Some(Row { result, .. }) = same.first() else { continue };
        let superseded = same.iter().filter(|row| row.result.replay == 0).find_map(|row| row.result.superseded_by);
        match superseded.filter(|_| same.iter().all(|row| row.version.is_none())) {
            _ if result.rollback.is_some() => {}
            None => _ = heirs.insert(result.sequence, result.sequence),
            Some(successor) => {
                if let Some(&heir) = heirs.get(&successor) {
                    heirs.insert(result.sequence, heir);
                    taken.entry(heir).or_default().push(result);
                }
            }
        }
    }
    taken
}
