//! This worker's copy of the table of wide holds.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::{
    domain::{gate::wide_holds::WideHolds, time::Millis},
    nats::{
        Connection, NatsError,
        stores::{activity::ActivityLog, wide_holds::WideHoldStore},
    },
    wire::proto::ActivityRecord,
};

pub struct WideHoldCache {
    connection: Connection,
    store: WideHoldStore,
    known: Mutex<Known>,
}

#[derive(Clone, Default)]
struct Known {
    table: Arc<WideHolds>,
    /// The number of the NATS connection on which the table was read. NATS may have been wiped or restored since.
    connection: Option<u64>,
    is_stored: bool,
}

impl WideHoldCache {
    pub fn new(connection: &Connection) -> Self {
        Self { connection: connection.clone(), store: WideHoldStore::new(connection), known: Mutex::default() }
    }

    /// The table as it was last read.
    pub fn last_read(&self) -> Arc<WideHolds> {
        self.known.lock().table.clone()
    }

    /// The table with every request that is stored by now. While there is no new request, this takes one read.
    pub async fn current(&self) -> Result<Arc<WideHolds>, NatsError> {
        let (latest, known) = (self.store.latest().await?, self.known.lock().clone());
        let has_news = latest.is_some_and(|latest| known.table.is_news(latest));
        if known.connection == Some(self.connection.number()) && !has_news {
            return Ok(known.table);
        }
        let (connection, folded) = (self.connection.number(), self.store.read().await?);
        Ok(self.remember(folded.table, connection, false))
    }

    /// Stores the table if it has new requests, so that their holds outlive the messages. Holds that have run out are
    /// removed, and recorded in the activity.
    pub async fn save(&self, now: Millis) -> Result<(), NatsError> {
        let (table, is_stored) = (self.current().await?, self.known.lock().is_stored);
        if is_stored && table.in_force(now).count() == table.holds.len() {
            return Ok(());
        }
        let (connection, mut folded) = (self.connection.number(), self.store.read().await?);
        for entry in ActivityRecord::holds_ended(folded.table.take_run_out(now)) {
            ActivityLog::new(&self.connection).note(&entry).await;
        }
        let is_stored = self.store.store(&folded).await?;
        self.remember(folded.table, connection, is_stored);
        Ok(())
    }

    /// Reads can finish out of order, so `table` is ignored if it lacks a request that the cached table has.
    fn remember(&self, table: WideHolds, connection: u64, is_stored: bool) -> Arc<WideHolds> {
        let mut known = self.known.lock();
        let is_older = known.table.applied.is_some_and(|applied| table.is_news(applied));
        if known.connection != Some(connection) || !is_older {
            *known = Known { table: Arc::new(table), connection: Some(connection), is_stored };
        }
        known.table.clone()
    }
}
