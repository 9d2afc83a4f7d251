//! Keeping a pod's connection for the next upload. Editors publish in quick succession, and a new connection costs a
//! handshake and starts slowly.
//!
//! reqwest bounds idle connections for each host and not in all, so with one pool a fleet of pods would use up every
//! file. Instead, a bounded number of pods have a client of their own, and dropping that client closes its connection.

use std::{collections::HashMap, net::SocketAddr, sync::Arc, time::Duration};

use parking_lot::Mutex;
use reqwest::Client;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::Instant,
};

use super::client::{self, LONGEST_IDLE};

pub struct KeptClients {
    /// The clients that are not in use, each with the time since which it has been idle.
    idle: Mutex<HashMap<SocketAddr, (OwnClient, Instant)>>,
    places: Arc<Semaphore>,
    timeout: Duration,
}

/// A client that speaks to one pod only.
pub struct OwnClient {
    pub http: Client,
    _place: OwnedSemaphorePermit,
}

impl KeptClients {
    pub fn new(timeout: Duration, most: usize) -> Self {
        Self { idle: Mutex::default(), places: Arc::new(Semaphore::new(most)), timeout }
    }

    /// The pod's own client, or a new one. `None` if other pods have all the places.
    pub fn take(&self, pod: SocketAddr) -> Option<OwnClient> {
        let (mut idle, now) = (self.idle.lock(), Instant::now());
        if let Some((client, _)) = idle.remove(&pod) {
            return Some(client);
        }
        idle.retain(|_, (_, since)| now < *since + LONGEST_IDLE);
        drop(idle);
        let _place = self.places.clone().try_acquire_owned().ok()?;
        Some(OwnClient { http: client::build(self.timeout, 1), _place })
    }

    pub fn keep(&self, pod: SocketAddr, client: OwnClient) {
        self.idle.lock().insert(pod, (client, Instant::now()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_pod_has_its_place_until_its_client_is_dropped_or_has_long_been_idle() {
        let kept = KeptClients::new(Duration::from_secs(1), 1);
        let [first, second] = ["127.0.0.1:1", "127.0.0.1:2"].map(|address| address.parse().unwrap());

        kept.keep(first, kept.take(first).unwrap());
        assert!(kept.take(second).is_none());
        drop(kept.take(first).unwrap());
        kept.keep(second, kept.take(second).unwrap());
        assert!(kept.take(first).is_none());
        tokio::time::advance(LONGEST_IDLE).await;
        assert!(kept.take(first).is_some());
    }
}
