//! What `/readyz` says, and the gauges that are read at each scrape.

use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{content::Budget, intake::Joined, scheduler::Scheduler, watches::DecofileIndex};
use crate::{nats::Connection, telemetry::metrics::Readings};

pub const NO_NATS: &str = "NATS has not been reached";

pub struct Health {
    pub connection: Connection,
    pub joined: Joined,
    pub kubernetes_answers: watch::Receiver<bool>,
    pub draining: CancellationToken,
    pub decofiles: Arc<DecofileIndex>,
    pub scheduler: Arc<Scheduler>,
    pub budget: Arc<Budget>,
}

impl Health {
    /// Says what the worker still waits for, if anything.
    pub fn readiness(&self) -> Result<(), &'static str> {
        if self.draining.is_cancelled() {
            Err("draining")
        } else if !self.connection.is_connected() || self.joined.borrow().is_none() {
            Err(NO_NATS)
        } else if !*self.kubernetes_answers.borrow() {
            Err("Kubernetes has not been reached")
        } else {
            Ok(())
        }
    }

    pub fn readings(&self) -> Readings {
        Readings {
            ready: self.readiness().is_ok(),
            // Until Kubernetes has let us list the Decofiles, the records remember their conditions.
            notified: self.decofiles.notified().unwrap_or_else(|| self.scheduler.notified()),
            stale_pods: self.scheduler.stale_pods(),
            content_bytes: self.budget.in_use(),
            nats_round_trips: self.connection.round_trips(),
        }
    }
}
