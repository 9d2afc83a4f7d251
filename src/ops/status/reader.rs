//! Reading the results and the record of one target in one cluster.

use futures::{StreamExt, TryStreamExt, stream};

use super::{Place, READS_AT_ONCE, index::Index, recorded::Recorded};
use crate::{
    domain::{event::order::Rank, record::Record, time::Millis},
    nats::{
        Connection, NatsError,
        stores::{records::Records, results::Results},
    },
    wire::{names::token, proto::ResultEvent},
};

#[derive(Default)]
pub struct Read {
    /// The result that stands for each run in the index, the oldest first.
    pub results: Vec<ResultEvent>,
    pub last_delivered: Option<Rank>,
    pub record: Option<Box<Recorded>>,
    /// The results that cannot be decoded, each by its sequence in the result stream and with the cause.
    pub unreadable: Vec<(u64, String)>,
}

pub async fn read(
    connection: &Connection,
    (target, cluster): &Place,
    index: Option<&Index>,
) -> Result<Read, NatsError> {
    let records = token(cluster).ok().map(|cluster| Records::new(connection, &cluster));
    let record = match &records {
        Some(records) => match records.read(target).await {
            // If the record is a later release's, or this user may not read it, the results are still worth showing.
            Err(NatsError::Record(..) | NatsError::Refused(_)) => Some(Record::default()),
            read => read?.0,
        },
        None => None,
    };
    let (results, entries) = (Results::new(connection), index.iter().flat_map(|index| index.runs.values()));
    let gets: Vec<_> = entries.map(|entry| results.get(entry.sequence)).collect();
    let mut read = Read {
        results: Vec::with_capacity(gets.len()),
        last_delivered: index.and_then(|index| index.last_delivered),
        ..Read::default()
    };
    let messages: Vec<_> = stream::iter(gets).buffered(READS_AT_ONCE).try_collect().await?;
    // A result that has expired since it was indexed is left out.
    for message in messages.into_iter().flatten() {
        match message.result() {
            Ok(mut result) => {
                if let Some(records) = records.as_ref().filter(|_| !result.is_final()) {
                    let next = next_attempt(records, result.rank(), record.as_ref()).await;
                    result.next_attempt_at = next.map(Into::into).or(result.next_attempt_at);
                }
                read.results.push(result);
            }
            Err(error) => read.unreadable.push((message.sequence, error.to_string())),
        }
    }
    Ok(Read { record: record.map(|record| Box::new(Recorded::of(record))), ..read })
}

/// When the event is next tried, according to the workers' records. The time in its last result may be long past, since
/// progress is published only when something changes.
async fn next_attempt(records: &Records, rank: Rank, record: Option<&Record>) -> Option<Millis> {
    match records.read_pending(rank).await.ok()?.0 {
        Some(pending) => pending.report?.next_attempt_at,
        None => record.filter(|record| record.head_of(rank).is_some())?.due_at,
    }
}
