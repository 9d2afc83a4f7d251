//! The table of the holds of namespaces and of the fleet, and the requests that it is folded from.

use super::state::StateBucket;
use crate::{
    domain::{
        gate::{hold::Place, wide_holds::WideHolds},
        record::KeyState,
    },
    nats::{Connection, NatsError, jetstream::stream::Stream},
    wire::stored,
};

const KEY: &str = "holds";
/// The most requests that one read folds in. A worker stores the table after each read, and so catches up.
const MOST_FOLDED: usize = 4096;

#[derive(Clone)]
pub struct WideHoldStore {
    requests: Stream,
    bucket: StateBucket,
}

/// The table with every request folded in.
pub struct Folded {
    pub table: WideHolds,
    /// The table as it is stored.
    stored: WideHolds,
    read: KeyState,
}

impl WideHoldStore {
    pub fn new(connection: &Connection) -> Self {
        let requests = Stream::new(connection, connection.names().publish_stream());
        Self { requests, bucket: StateBucket::new(connection) }
    }

    /// The place of the latest request that the stream still has.
    pub async fn latest(&self) -> Result<Option<Place>, NatsError> {
        Ok(self.requests.last_on(&self.requests.connection.names().wide_holds()).await?.map(|it| it.place()))
    }

    pub async fn read(&self) -> Result<Folded, NatsError> {
        let ((stored, read), latest) = tokio::try_join!(self.bucket.read::<WideHolds>(KEY), self.latest())?;
        let stored = stored.unwrap_or_default();
        let mut table = stored.clone();
        if latest.is_some_and(|latest| table.is_news(latest)) {
            self.fold(&mut table).await?;
        }
        Ok(Folded { table, stored, read })
    }

    async fn fold(&self, table: &mut WideHolds) -> Result<(), NatsError> {
        let (names, applied) = (self.requests.connection.names(), table.applied.unwrap_or_default());
        // If the stream has been recreated, the table's sequence belongs to another message.
        let is_same_stream = self.requests.get(applied.sequence).await?.is_some_and(|it| it.place() == applied);
        let mut after = if is_same_stream { applied.sequence } else { 0 };
        for _ in 0..MOST_FOLDED {
            let Some(message) = self.requests.next_on(&names.wide_holds(), after).await? else { break };
            after = message.sequence;
            match message.route(names).and_then(|_| message.hold_request_with_scopes()) {
                Some((request, scopes)) => table.apply(&request, &scopes),
                None if table.is_news(message.place()) => table.applied = Some(message.place()),
                None => {}
            }
        }
        Ok(())
    }

    /// False if another worker has stored the table since it was read.
    pub async fn store(&self, folded: &Folded) -> Result<bool, NatsError> {
        Ok(folded.table == folded.stored || self.bucket.write(KEY, &folded.table, &folded.read).await?.is_some())
    }

    /// Whether `table` fits one message, with room to spare for requests that come at the same time.
    pub fn has_room_for(&self, table: &WideHolds) -> bool {
        stored::encode(table, None).len() <= self.requests.connection.room_beside(&Default::default()) / 2
    }
}
