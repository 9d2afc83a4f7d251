//! Passes over a whole content, such as hashing it.
//!
//! A pass takes a thread, and working memory outside the budget. The [limits](crate::content::limits) bound that
//! memory for one pass, and this module bounds the number of passes.

use std::sync::Arc;

use tokio::sync::Semaphore;

/// Passes over larger contents have a line of their own, so that no real site waits behind them.
const LARGEST_ORDINARY: usize = 8 << 20;

pub struct Passes {
    ordinary: Arc<Semaphore>,
    large: Arc<Semaphore>,
}

impl Default for Passes {
    fn default() -> Self {
        Self { ordinary: Arc::new(Semaphore::new(2)), large: Arc::new(Semaphore::new(1)) }
    }
}

impl Passes {
    /// Runs a pass over `bytes` bytes in its turn. `None` if it has panicked.
    pub async fn run<T: Send + 'static>(&self, bytes: usize, pass: impl FnOnce() -> T + Send + 'static) -> Option<T> {
        let line = if bytes <= LARGEST_ORDINARY { &self.ordinary } else { &self.large };
        let turn = line.clone().acquire_owned().await.ok()?;
        // The thread goes on even if the caller stops waiting, so it is the thread that holds the turn.
        let in_turn = move || {
            let _turn = turn;
            pass()
        };
        tokio::task::spawn_blocking(in_turn).await.ok()
    }
}
