//! Which letters have a replay that has been asked for, and has not ended.
//!
//! A letter has only one next replay, however often that is asked for. So a second request cannot change whether the
//! replay is forced, and a discard cannot stop a replay that is being delivered.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};

use super::Letter;
use crate::{
    domain::target::Target,
    nats::{
        Connection, NatsError,
        stores::{events::Events, records::Records},
        workers::clusters::Clusters,
    },
    wire::proto::ReplayRequest,
};

const READS_AT_ONCE: usize = 32;

/// For each letter whose replay is still to end, by its number, whether that replay is forced.
pub async fn requested(connection: &Connection, letters: &[Letter]) -> Result<BTreeMap<u64, bool>, NatsError> {
    let (clusters, events, mut floors) = (Clusters::new(connection), Events::new(connection), BTreeMap::new());
    for cluster in letters.iter().map(|letter| &letter.cluster).collect::<BTreeSet<_>>() {
        let consumer = clusters.consumer(cluster).await?;
        floors.extend(consumer.map(|consumer| (cluster, consumer.finished_up_to())));
    }
    let places: BTreeSet<(&String, &Target)> = letters.iter().map(|letter| (&letter.cluster, &letter.target)).collect();
    let reads: Vec<_> = places
        .into_iter()
        .filter_map(|(cluster, target)| Some(events.replay_requests(cluster, target, *floors.get(cluster)?)))
        .collect();
    let requests: Vec<ReplayRequest> = stream::iter(reads).buffer_unordered(READS_AT_ONCE).try_concat().await?;
    // A letter's first request decides, so that request goes into the map last.
    Ok(requests.into_iter().rev().map(|request| (request.letter, request.force)).collect())
}

/// The numbers of the letters whose replay has become the site's newest version.
pub async fn being_delivered(connection: &Connection, letters: &[Letter]) -> Result<BTreeSet<u64>, NatsError> {
    let (requested, mut found) = (requested(connection, letters).await?, BTreeSet::new());
    for letter in letters.iter().filter(|letter| requested.contains_key(&letter.number)) {
        let (record, _) = Records::new(connection, &letter.cluster).read(&letter.target).await?;
        if record
            .zip(letter.result())
            .is_some_and(|(record, result)| record.head_of(result.rank().next_replay()).is_some())
        {
            found.insert(letter.number);
        }
    }
    Ok(found)
}
