//! How full NATS is: the gauges that warn before it is, and readiness once a record no longer fits.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::readiness::{Need, NotReady, Readiness};
use crate::{
    nats::{
        Connection, NatsError,
        setup::{
            account::Account,
            layout::Store,
            survey::{StreamState, Survey},
            topology,
        },
        workers::clock::ServerTime,
    },
    telemetry::metrics::Metrics,
};

const ACCOUNT_EVERY: Duration = Duration::from_secs(30);
/// The largest write that probes for room. If this much fits, deliveries go on even if a large dead letter has to wait.
const LARGEST_PROBE: usize = 16 << 10;

pub struct StorageWatch {
    connection: Connection,
    probe: ServerTime,
    metrics: Metrics,
    readiness: Arc<Readiness>,
    account_due: Instant,
    content_bytes: Option<u64>,
}

impl StorageWatch {
    pub fn new(connection: &Connection, cluster: &str, metrics: Metrics, readiness: Arc<Readiness>) -> Self {
        let (probe, account_due) = (ServerTime::new(connection, cluster), Instant::now());
        Self { connection: connection.clone(), probe, metrics, readiness, account_due, content_bytes: None }
    }

    pub async fn update(&mut self, survey: &Survey) -> Result<(), NatsError> {
        for stream in &survey.0 {
            self.metrics.set_storage(stream.store.into(), stream.bytes, stream.used);
        }
        self.check_room(survey).await;
        if self.account_due <= Instant::now() {
            // The time moves on first, so that a read which keeps failing does not end every round of upkeep.
            self.account_due = Instant::now() + ACCOUNT_EVERY;
            let account =
                Account::read(&self.connection, survey.of(Store::Publish).map_or(1, |it| it.replicas)).await?;
            self.metrics.set_storage("account", account.storage, account.used());
            for store in Store::OPTIONAL {
                match StreamState::read(&self.connection, store).await? {
                    Some(stream) => self.metrics.set_storage(store.into(), stream.bytes, stream.used),
                    // Ops write to the activity stream and cannot create it, so it is created before a worker's first
                    // write.
                    None if store == Store::Activity => topology::offer(&self.connection, store).await,
                    None => {}
                }
            }
        }
        Ok(())
    }

    /// A probe that is refused counts as a refused write, and so is repeated until one fits.
    async fn check_room(&mut self, survey: &Survey) {
        let content_bytes = survey.of(Store::Content).map(|it| it.bytes);
        let before = std::mem::replace(&mut self.content_bytes, content_bytes);
        // An upload that fills the server leaves no event, so no write of ours would show it.
        let has_grown = before.is_some() && content_bytes > before;
        let Some(size) = self.connection.take_refused_size().or(has_grown.then_some(0)) else {
            return self.readiness.set(Need::Storage, None);
        };
        let refusal = self.probe.check_room(size.min(LARGEST_PROBE)).await.err();
        let refusal = refusal.filter(|error| matches!(error, NatsError::Full { .. }));
        refusal.iter().for_each(|error| tracing::error!(%error, "no record can be stored"));
        self.readiness.set(Need::Storage, refusal.as_ref().map(NotReady::from));
    }
}
