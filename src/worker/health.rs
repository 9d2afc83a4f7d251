//! What `/readyz` says, and the gauges that are read at each scrape.

use std::sync::{Arc, OnceLock};

use strum::VariantArray;

use super::{
    content::Budget,
    readiness::{NotReady, NotReadyReason, Readiness},
    scheduler::Scheduler,
    versions::SaveQueue,
    watches::DecofileIndex,
};
use crate::{domain::target::Target, nats::Connection, telemetry::metrics::Readings, worker::controls::ControlReader};

/// Health is served from the worker's start, and also while NATS cannot be reached.
pub struct Health {
    pub readiness: Arc<Readiness>,
    pub running: OnceLock<Running>,
}

/// What exists once the worker has reached NATS.
pub struct Running {
    pub connection: Connection,
    pub decofiles: Arc<DecofileIndex>,
    pub scheduler: Arc<Scheduler>,
    pub saves: Arc<SaveQueue>,
    pub budget: Arc<Budget>,
    pub controls: Arc<ControlReader>,
}

impl Health {
    pub fn not_ready(&self) -> Option<NotReady> {
        // A lost connection shows here at once, before the readiness has learnt its cause.
        let is_disconnected = self.running.get().is_some_and(|running| !running.connection.is_connected());
        self.readiness.not_ready().or_else(|| is_disconnected.then(NotReady::disconnected))
    }

    pub fn readings(&self) -> Readings {
        let current = self.not_ready().map(|it| it.reason);
        let not_ready =
            NotReadyReason::VARIANTS.iter().map(|reason| (reason.into(), Some(*reason) == current)).collect();
        let readings = Readings { ready: current.is_none(), not_ready, ..Readings::default() };
        let Some(Running { connection, decofiles, scheduler, saves, budget, controls }) = self.running.get() else {
            return readings;
        };
        let (own_holds, wide_holds) = (scheduler.own_holds(), controls.wide_holds.last_read());
        let is_held =
            |target: &&Target| own_holds.contains_key(*target) || !controls.last_wide_holds(target).is_empty();
        let ends = own_holds.values().copied().chain(wide_holds.holds.values().map(|hold| hold.until.is_some()));
        Readings {
            // Until Kubernetes has let us list the Decofiles, the records remember their conditions.
            notified: decofiles.notified().unwrap_or_else(|| scheduler.notified()),
            stale_pods: scheduler.stale_pods(),
            held_targets: decofiles.targets().iter().filter(is_held).count(),
            open_ended_holds: ends.filter(|ends| !ends).count(),
            unsaved_versions: saves.unsaved(),
            content_bytes: budget.in_use(),
            nats_round_trips: connection.round_trips(),
            storage_refusals: connection.storage_refusals(),
            ..readings
        }
    }
}
