//! The publish stream's epoch, which rises whenever that stream hands out a sequence for the second time.

use std::time::Duration;

use async_nats::jetstream::stream::Info;

use super::state::StateBucket;
use crate::{
    domain::{event::order::Epoch, time::Millis},
    nats::{
        Connection, NatsError,
        jetstream::{message::millis, stream::Stream},
    },
};

const KEY: &str = "epoch";
/// Workers that start together race to write the same value, so a few tries are enough.
pub(in crate::nats) const WRITE_ATTEMPTS: usize = 3;
/// How many of the latest results are read. Results are not stored in the order of their events, so the very last
/// result may not name the highest sequence.
const RESULTS_SEARCHED: u64 = 8;
/// Streams can have different leaders, whose clocks differ a little.
const CLOCK_TOLERANCE: Duration = Duration::from_millis(500);

/// Reads the epoch, and first stores a new one if the stream has been recreated or rewound.
pub(in crate::nats) async fn current(events: &Stream, info: &Info) -> Result<Epoch, NatsError> {
    let state = StateBucket::new(&events.connection);
    let oldest = (info.state.messages > 0).then(|| millis(info.state.first_timestamp));
    for _ in 0..WRITE_ATTEMPTS {
        let (known, version) = state.read(KEY).await?;
        let stored_at = state.stream.get(version.sequence).await?.map(|stored| stored.time).unwrap_or_default();
        let mut epoch = Epoch::of(known, stored_at, millis(info.created), oldest);
        if let Some((sequence, answered_at)) = newest_answered(&events.connection, epoch.epoch).await?
            && is_lost_for_good(events, sequence, answered_at).await?
        {
            tracing::warn!(sequence, "the publish stream has lost an event that has a result, as after a restore");
            epoch = epoch.after_rewind(answered_at);
        }
        if known == Some(epoch) || state.write(KEY, &epoch, &version).await?.is_some() {
            return Ok(epoch);
        }
    }
    Err(NatsError::Contended("the epoch".into()))
}

/// Whether another worker has begun a later epoch.
pub(in crate::nats) async fn has_ended(connection: &Connection, epoch: Epoch) -> Result<bool, NatsError> {
    Ok(StateBucket::new(connection).read::<Epoch>(KEY).await?.0.is_some_and(|stored| stored.epoch > epoch.epoch))
}

/// The highest sequence of this epoch among the latest results, and the time of that result.
async fn newest_answered(connection: &Connection, epoch: u64) -> Result<Option<(u64, Millis)>, NatsError> {
    let results = Stream::new(connection, connection.names().result_stream());
    let last = results.info().await?.state.last_sequence;
    let reads = (last.saturating_sub(RESULTS_SEARCHED) + 1..=last).map(|sequence| results.get(sequence));
    let read = futures::future::try_join_all(reads).await?.into_iter().flatten();
    let answered = read.filter_map(|result| Some((result.rank()?.order, result.time)));
    Ok(answered.filter(|(order, _)| order.epoch == epoch).map(|(order, time)| (order.sequence, time)).max())
}

/// A leader that has only just been elected may lag for a moment, so it is asked twice.
async fn is_lost_for_good(events: &Stream, sequence: u64, answered_at: Millis) -> Result<bool, NatsError> {
    if !is_lost(events, sequence, answered_at).await? {
        return Ok(false);
    }
    tokio::time::sleep(Duration::from_secs(1)).await;
    is_lost(events, sequence, answered_at).await
}

/// Whether the stream has yet to reach `sequence`, or has a message there that is younger than its own result.
async fn is_lost(events: &Stream, sequence: u64, answered_at: Millis) -> Result<bool, NatsError> {
    Ok(match events.get(sequence).await? {
        Some(event) => event.time > answered_at + CLOCK_TOLERANCE,
        None => events.info().await?.state.last_sequence < sequence,
    })
}
