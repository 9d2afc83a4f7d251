//! Keeping this worker's presence on NATS, by which other workers, `doctor` and `status` know that it is alive.

use std::{convert::Infallible, sync::Arc, time::Duration};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{
    readiness::{NotReady, Readiness},
    sweep::Share,
};
use crate::{
    domain::text::printable,
    nats::{NatsError, workers::presence::Presence},
    wire::presence::WorkerReport,
};

const AFTER_FAILURE: Duration = Duration::from_secs(2);
/// A change of readiness is announced only once it has lasted this long. Announcing it recreates this worker's
/// consumer, which leaves the worker without a sign of life for a moment.
const SETTLES_AFTER: Duration = Duration::from_secs(2);

pub struct Announcer {
    /// The id that this worker's leases name.
    pub own: u64,
    /// How long NATS keeps this worker's consumer after the worker has died. The other workers need the consumer for as
    /// long as the dead worker's leases would last.
    pub lease_length: Duration,
    pub presence: Presence,
    pub readiness: Arc<Readiness>,
    /// Zero when this worker does not sweep.
    pub sweep: Duration,
    pub share: watch::Sender<Share>,
    pub draining: CancellationToken,
}

impl Announcer {
    /// Ends when the worker drains.
    pub async fn run(self) {
        let mut not_ready = None;
        while !self.draining.is_cancelled() {
            let ended = self.announce(not_ready.as_ref()).await;
            self.share.send_replace(Share::default());
            match ended {
                Ok(changed) => not_ready = changed,
                Err(error) => {
                    tracing::debug!(%error, "announcing this worker again");
                    self.draining.run_until_cancelled(tokio::time::sleep(AFTER_FAILURE)).await;
                }
            }
        }
    }

    /// Announces this worker until it drains, or until its readiness differs from `not_ready`. Gives the new readiness.
    async fn announce(&self, not_ready: Option<&NotReady>) -> Result<Option<NotReady>, NatsError> {
        let report = WorkerReport {
            version: env!("CARGO_PKG_VERSION").into(),
            host: printable(&std::env::var("HOSTNAME").unwrap_or_default(), 253),
            sweeps: !self.sweep.is_zero(),
            not_ready: not_ready.map(|it| it.message.clone()),
        };
        let announcing = self.presence.announce(self.own, &report, self.lease_length);
        let Some(announced) = self.draining.run_until_cancelled(announcing).await else {
            return Ok(None);
        };
        let mut announcement = announced?;

        let ended = tokio::select! {
            Err(error) = announcement.keep_up() => Err(error),
            never = self.list_others(), if report.sweeps => match never {},
            changed = self.changed_from(not_ready) => Ok(changed),
            () = self.draining.cancelled() => Ok(None),
        };
        self.presence.withdraw(self.own).await;
        ended
    }

    async fn list_others(&self) -> Infallible {
        let own = self.own;
        loop {
            let listed = self.presence.listed().await.unwrap_or_default();
            let alive = self.presence.reports(listed.into_iter().filter(|id| *id != own)).await.unwrap_or_default();
            let others = alive.into_iter().filter(|(_, report)| report.sweeps).map(|(id, _)| id).collect();
            self.share.send_replace(Share { own, others });
            tokio::time::sleep(self.sweep.clamp(Duration::from_millis(500), Duration::from_secs(5))).await;
        }
    }

    async fn changed_from(&self, announced: Option<&NotReady>) -> Option<NotReady> {
        let announced = announced.map(|it| it.reason);
        let mut before = announced;
        loop {
            tokio::time::sleep(SETTLES_AFTER).await;
            let current = self.readiness.not_ready();
            let reason = current.as_ref().map(|it| it.reason);
            if std::mem::replace(&mut before, reason) == reason && reason != announced {
                return current;
            }
        }
    }
}
