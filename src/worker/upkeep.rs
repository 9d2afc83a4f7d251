//! What is done every few seconds, at a cost that does not grow with the number of sites.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    Settings,
    intake::Joined,
    readiness::{Need, NotReady, Readiness},
    scheduler::Scheduler,
    storage::StorageWatch,
};
use crate::{
    domain::event::{order::Checkpoint, reason::Reason},
    nats::{
        Connection, NatsError,
        setup::{
            layout::Store,
            survey::Survey,
            topology::{self, NewStreams},
        },
        stores::letters::Letters,
        workers::{
            clock::{Clock, ServerTime},
            clusters::Clusters,
        },
    },
    telemetry::metrics::Metrics,
};

const EVERY: Duration = Duration::from_secs(5);
const CLOCK_EVERY: Duration = Duration::from_secs(60);

/// Checks and recreates the streams, adjusts the clock, moves the checkpoint, and sets the gauges that come from NATS.
pub struct NatsUpkeep {
    connection: Connection,
    cluster: String,
    new_streams: NewStreams,
    every: Duration,
    clock: Arc<Clock>,
    joined: Joined,
    metrics: Metrics,
    scheduler: Arc<Scheduler>,
    readiness: Arc<Readiness>,
    storage: StorageWatch,
    /// What was last done, so that nothing is done twice.
    last: Last,
}

struct Last {
    checkpoint: Option<Checkpoint>,
    letters: Option<(u64, u64)>,
    clock_read: Instant,
}

impl NatsUpkeep {
    pub fn new(
        connection: &Connection,
        settings: &Settings,
        clock: Arc<Clock>,
        joined: Joined,
        metrics: Metrics,
        scheduler: Arc<Scheduler>,
        readiness: Arc<Readiness>,
    ) -> Self {
        Self {
            connection: connection.clone(),
            cluster: settings.cluster.clone(),
            new_streams: settings.new_streams(),
            every: EVERY.min(settings.ack_wait / 4),
            clock,
            joined,
            storage: StorageWatch::new(connection, &settings.cluster, metrics.clone(), readiness.clone()),
            metrics,
            scheduler,
            readiness,
            last: Last { checkpoint: None, letters: None, clock_read: Instant::now() },
        }
    }

    pub async fn run(mut self) {
        loop {
            if let Err(error) = self.once().await {
                tracing::debug!(%error, "upkeep failed");
            }
            tokio::time::sleep(self.every).await;
        }
    }

    async fn once(&mut self) -> Result<(), NatsError> {
        let survey = self.check_streams().await?;
        self.storage.update(&survey).await?;
        if self.connection.missed_a_stream() {
            self.last.checkpoint = None;
        }
        if self.last.clock_read.elapsed() > CLOCK_EVERY {
            self.clock.adjust(ServerTime::new(&self.connection, &self.cluster).read().await?);
            self.last.clock_read = Instant::now();
        }
        self.scheduler.set_retention(survey.retention());
        self.follow_consumer().await?;
        self.count_letters(&survey).await
    }

    async fn check_streams(&self) -> Result<Survey, NatsError> {
        let survey = topology::ensure_streams(&self.connection, self.new_streams).await;
        // Only a lasting failure makes the worker unready here. A passing one, as in an election, is left to the intake
        // to notice.
        let lasting = survey.as_ref().err().filter(|error| error.needs_a_change());
        lasting.iter().for_each(|error| tracing::error!(%error, "the streams cannot be used"));
        self.readiness.set(Need::Streams, lasting.map(NotReady::from));
        survey
    }

    async fn follow_consumer(&mut self) -> Result<(), NatsError> {
        let (clusters, Some(membership)) = (Clusters::new(&self.connection), *self.joined.borrow()) else {
            return Ok(());
        };
        let Some(consumer) = clusters.joined(&self.cluster, membership).await? else { return Ok(()) };
        self.metrics.backlog.set(consumer.backlog.try_into().unwrap_or(i64::MAX));
        let reached = Checkpoint { epoch: membership.epoch.epoch, finished: consumer.ack_floor };
        if self.last.checkpoint != Some(reached) {
            clusters.checkpoint(&self.cluster, reached).await?;
            self.last.checkpoint = Some(reached);
        }
        Ok(())
    }

    async fn count_letters(&mut self, survey: &Survey) -> Result<(), NatsError> {
        let letters = Letters::new(&self.connection);
        // The count and the last sequence together change whenever any letter opens or closes.
        let state = survey.of(Store::Dead).map(|dead| (dead.messages, dead.last_sequence));
        if self.last.letters == state {
            return Ok(());
        }
        let open = letters.count_by_site(&self.cluster).await?;
        for reason in Reason::of_dead_letters() {
            let count: u64 = open.iter().filter(|(_, it, _)| *it == reason).map(|(.., count)| count).sum();
            self.metrics.dead_letters(reason).set(count.try_into().unwrap_or(i64::MAX));
        }
        self.metrics.site_letters.set(&open);
        self.last.letters = state;
        Ok(())
    }
}
