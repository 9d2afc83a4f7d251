//! The publishes that a cluster has not finished with. Ops may create no consumer on their stream, so each is read
//! by itself.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};

use super::READS_AT_ONCE;
use crate::{
    domain::{target::Target, time::Millis},
    nats::{Connection, NatsError, clusters::Clusters, events::Events, message::StoredMessage},
    wire::{event::Publish, names::Route},
};

/// The most recent events are all read. In a longer backlog, each target's last is read as well.
const MOST_SCANNED: u64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Unfinished {
    pub published_at: Millis,
    pub sequence: u64,
}

/// The newest publish above each cluster's acknowledged ones, by target and cluster. It may have a result already.
pub async fn unfinished(
    connection: &Connection,
    only: Option<&Target>,
) -> Result<BTreeMap<(Target, String), Unfinished>, NatsError> {
    let (events, clusters) = (Events::new(connection), Clusters::new(connection));
    let (last, mut floors) = (events.last_sequence().await?, Vec::new());
    for cluster in clusters.names().await? {
        floors.extend(clusters.consumer(&cluster).await?.map(|consumer| (cluster, consumer.finished_up_to())));
    }
    let lowest = floors.iter().map(|(_, floor)| *floor).min().unwrap_or(last);
    let scanned_after = lowest.max(last.saturating_sub(MOST_SCANNED));
    let beyond_scan = match only {
        _ if scanned_after == lowest => Vec::new(),
        Some(target) => vec![target.clone()],
        None => events.targets().await?,
    };
    let recent = stream::iter(scanned_after + 1..=last).map(|sequence| events.get(sequence)).buffered(READS_AT_ONCE);
    let older = stream::iter(&beyond_scan).map(|target| events.last_publish(target)).buffered(READS_AT_ONCE);

    let (mut found, mut messages) = (BTreeMap::new(), std::pin::pin!(older.chain(recent)));
    while let Some(message) = messages.try_next().await? {
        let Some((message, target)) = message.and_then(|message| with_target(connection, message)) else { continue };
        if only.is_some_and(|only| *only != target) {
            continue;
        }
        let publish = Publish::decode(message.header("Content-Type"), &message.payload);
        for (cluster, _) in
            floors.iter().filter(|(cluster, floor)| message.sequence > *floor && publish.concerns(cluster))
        {
            found.insert(
                (target.clone(), cluster.clone()),
                Unfinished { published_at: message.time, sequence: message.sequence },
            );
        }
    }
    Ok(found)
}

fn with_target(connection: &Connection, message: StoredMessage) -> Option<(StoredMessage, Target)> {
    let Route::Publish { target, .. } = message.route(connection.names())? else { return None };
    let target = Target::from_tokens(target).ok()?;
    Some((message, target))
}
