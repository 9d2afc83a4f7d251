//! Which sites are held. That is known also while no worker runs, and for a site that has no result.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};

use super::{READS_AT_ONCE, Row, present::State};
use crate::{
    domain::{
        hold::{HoldRequest, Holding},
        target::Target,
    },
    nats::{Connection, NatsError, clusters::Clusters, events::Events, records::Records},
};

/// Sets `hold` in each site's newest rows, and adds a row for a held site that has none.
pub async fn add(connection: &Connection, only: Option<&Target>, rows: &mut Vec<Row>) -> Result<(), NatsError> {
    let requests = latest_requests(connection, only).await?;
    let (clusters, mut finished) = (Clusters::new(connection), BTreeMap::new());
    for cluster in clusters.names().await? {
        let consumer = clusters.consumer(&cluster).await?;
        finished.insert(cluster, consumer.map_or(0, |consumer| consumer.finished_up_to()));
    }
    // Once a cluster has dealt with a request, its record says whether that was for a Decofile which it has.
    let in_force = |holding: &Holding, cluster: &str, target: &Target| {
        let request = requests
            .get(target)
            .filter(|request| finished.get(cluster).is_some_and(|last| request.place.sequence > *last));
        holding.in_force(request, None).map(Into::into)
    };
    let mut listed = BTreeSet::new();
    for row in rows.iter_mut().filter(|row| row.state.is_some()) {
        row.hold = in_force(&row.holding, &row.result.cluster, &row.target());
        listed.insert((row.result.cluster.clone(), row.target()));
    }
    for cluster in finished.keys() {
        let records = Records::new(connection, cluster);
        let mut quiet = match only {
            Some(target) => vec![target.clone()],
            None => records.targets().await?,
        };
        quiet.retain(|target| !listed.contains(&(cluster.clone(), target.clone())));
        let reads: Vec<_> = quiet.iter().map(|target| records.read(target)).collect();
        let read: Vec<_> = stream::iter(reads)
            .buffered(READS_AT_ONCE)
            .map(|read| read.ok()?.0.map(|it| it.gate.holding))
            .collect()
            .await;
        for (target, holding) in quiet.iter().zip(read) {
            if let Some(hold) = holding.and_then(|holding| in_force(&holding, cluster, target)) {
                rows.push(Row { hold: Some(hold), ..Row::without_result(target, cluster.clone(), State::Held) });
            }
        }
    }
    Ok(())
}

async fn latest_requests(
    connection: &Connection,
    only: Option<&Target>,
) -> Result<BTreeMap<Target, HoldRequest>, NatsError> {
    let events = Events::new(connection);
    let targets = match only {
        Some(target) => vec![target.clone()],
        None => events.targets_of_hold_requests().await?,
    };
    let reads: Vec<_> = targets.iter().map(|target| events.latest_hold_request(target)).collect();
    let read: Vec<_> = stream::iter(reads).buffered(READS_AT_ONCE).try_collect().await?;
    Ok(targets.into_iter().zip(read).filter_map(|(target, request)| Some((target, request?))).collect())
}
