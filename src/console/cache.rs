//! Answers that many requests share.
//!
//! A library's cache makes its callers wait once an entry has expired. A page must instead go on showing the last
//! answer while a hung pod holds up the next.

use std::{collections::HashMap, hash::Hash, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, watch},
    time::Instant,
};

use super::refusal::Refusal;

const MOST_ENTRIES: usize = 64;
const LOADS_AT_ONCE: usize = 4;
const LOAD_DEADLINE: Duration = Duration::from_secs(60);
/// An answer is not read again sooner than this, however often its subject changes.
const SHORTEST_LIFE: Duration = Duration::from_millis(500);
const LIFE_OF_FAILURE: Duration = Duration::from_secs(3);
/// How long a request waits for a load that has only just begun.
const PATIENCE: Duration = Duration::from_millis(700);

/// `None` until the first load has ended.
pub type Cached<V> = Option<Result<Arc<V>, Refusal>>;

pub struct Cache<K, V> {
    life: Duration,
    entries: Mutex<HashMap<K, Entry<V>>>,
    loads: Arc<Semaphore>,
}

struct Entry<V> {
    version: u64,
    begun: Instant,
    used: Instant,
    /// The latest answer. The channel's sender lives for as long as the load runs.
    answer: watch::Receiver<Cached<V>>,
}

impl<V> Entry<V> {
    fn is_loading(&self) -> bool {
        self.answer.has_changed().is_ok()
    }
}

impl<K: Clone + Eq + Hash, V: Send + Sync + 'static> Cache<K, V> {
    pub fn new(life: Duration) -> Self {
        Self { life, entries: Mutex::default(), loads: Arc::new(Semaphore::new(LOADS_AT_ONCE)) }
    }

    /// Runs `load` if the answer is too old, or was read at another `version`.
    pub async fn get(
        &self,
        key: K,
        version: u64,
        load: impl Future<Output = Result<V, Refusal>> + Send + 'static,
    ) -> Cached<V> {
        let (mut answer, begun) = self.current_or_started(key, version, load);
        let _ = tokio::time::timeout_at(begun + PATIENCE, answer.wait_for(|_| false)).await;
        answer.borrow().clone()
    }

    /// The answer that is held, however old.
    pub fn last(&self, key: &K) -> Option<Arc<V>> {
        self.entries.lock().get(key)?.answer.borrow().clone()?.ok()
    }

    fn current_or_started(
        &self,
        key: K,
        version: u64,
        load: impl Future<Output = Result<V, Refusal>> + Send + 'static,
    ) -> (watch::Receiver<Cached<V>>, Instant) {
        let (mut entries, now) = (self.entries.lock(), Instant::now());
        let mut last = None;
        if let Some(entry) = entries.get_mut(&key) {
            (entry.used, last) = (now, entry.answer.borrow().clone());
            let life = match last {
                _ if entry.version != version => SHORTEST_LIFE,
                Some(Ok(_)) => self.life,
                _ => LIFE_OF_FAILURE,
            };
            if entry.is_loading() || now < entry.begun + life {
                return (entry.answer.clone(), entry.begun);
            }
        } else if entries.len() >= MOST_ENTRIES {
            let oldest = entries.iter().min_by_key(|(_, entry)| entry.used).map(|(key, _)| key.clone());
            oldest.map(|key| entries.remove(&key));
        }
        let ((sender, answer), loads) = (watch::channel(last), self.loads.clone());
        tokio::spawn(async move {
            let in_turn = async {
                let _turn = loads.acquire().await;
                load.await.map(Arc::new)
            };
            tokio::select! {
                loaded = tokio::time::timeout(LOAD_DEADLINE, in_turn) => {
                    let late = |_| Err(Refusal::unavailable("reading it took too long"));
                    sender.send_replace(Some(loaded.unwrap_or_else(late)));
                }
                () = sender.closed() => {}
            }
        });
        entries.insert(key, Entry { version, begun: now, used: now, answer: answer.clone() });
        (answer, now)
    }
}
