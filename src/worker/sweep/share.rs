//! Which targets are this worker's to sweep. The workers that are alive divide them without talking to each other.
//!
//! While their views differ, a target may be swept twice or miss a turn, and neither does harm.

use std::{convert::Infallible, time::Duration};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{
    domain::{fingerprint, target::Target},
    nats::presence::Presence,
};

const AFTER_FAILURE: Duration = Duration::from_secs(2);

/// With no other worker known, every target is ours.
#[derive(Clone, Default)]
pub struct Share {
    own: u64,
    others: Vec<u64>,
}

impl Share {
    /// Rendezvous hashing, so that a worker which comes or goes moves only its own targets.
    pub fn includes(&self, target: &Target) -> bool {
        let score = |worker: &u64| fingerprint([&*worker.to_string(), target.namespace(), target.name()]);
        self.others.iter().map(score).all(|other| other < score(&self.own))
    }
}

/// Announces this worker, and keeps `share` current, until it drains.
pub async fn follow(presence: Presence, every: Duration, share: watch::Sender<Share>, draining: CancellationToken) {
    while let Some(announced) = draining.run_until_cancelled(presence.announce()).await {
        let error = match announced {
            Ok(mut announcement) => {
                let own = announcement.id;
                let error = tokio::select! {
                    Err(error) = announcement.keep_up() => Some(error),
                    never = list_others(&presence, own, every, &share) => match never {},
                    () = draining.cancelled() => None,
                };
                announcement.withdraw().await;
                error
            }
            Err(error) => Some(error),
        };
        share.send_replace(Share::default());
        error.inspect(|error| tracing::debug!(%error, "announcing this worker again"));
        draining.run_until_cancelled(tokio::time::sleep(AFTER_FAILURE)).await;
    }
}

async fn list_others(presence: &Presence, own: u64, every: Duration, share: &watch::Sender<Share>) -> Infallible {
    loop {
        share.send_replace(Share { own, others: presence.others(own).await.unwrap_or_default() });
        tokio::time::sleep(every).await;
    }
}
