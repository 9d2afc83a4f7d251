//! Keeping slow questions out of the way of quick ones. Each kind of question waits only behind its own kind.

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::nats::workers::checks::{Ask, CheckRequest};

/// How many requests of one lane are worked on at once.
pub const AT_ONCE: usize = 16;
/// How many requests one lane holds, waiting or not. A request takes one more place for each `PLACE_BYTES` of its
/// event.
const PLACES: u32 = 1024;
const PLACE_BYTES: usize = 32 << 10;
/// The most requests that a worker handles at once: as many as the three lanes hold, and as many again that are being
/// refused.
pub const MOST_IN_HAND: usize = 2 * 3 * PLACES as usize;

#[derive(Default)]
pub struct Lanes {
    /// For answers that come from what NATS and Kubernetes have about a site.
    lookups: Lane,
    /// For answers that may wait for the memory budget, and for a download.
    contents: Lane,
    verdicts: Lane,
}

struct Lane {
    places: Semaphore,
    turns: Semaphore,
}

/// The right to work on one request.
pub struct Turn<'a> {
    lane: &'a Lane,
    turn: Option<SemaphorePermit<'a>>,
    _places: SemaphorePermit<'a>,
}

impl Default for Lane {
    fn default() -> Self {
        Self { places: Semaphore::new(PLACES as usize), turns: Semaphore::new(AT_ONCE) }
    }
}

impl Lanes {
    /// Waits for the request's turn. `None` if its lane is full.
    pub async fn enter(&self, request: &CheckRequest) -> Option<Turn<'_>> {
        let lane = match request.ask {
            Ask::Verdict => &self.verdicts,
            Ask::Content | Ask::Stored => &self.contents,
            Ask::Wanted if request.event_bytes() > 0 => &self.contents,
            _ => &self.lookups,
        };
        let places = (1 + request.event_bytes() / PLACE_BYTES).min(PLACES as usize) as u32;
        let places = lane.places.try_acquire_many(places).ok()?;
        // Every holder of a turn has a deadline, so this wait ends too.
        Some(Turn { lane, turn: lane.turns.acquire().await.ok(), _places: places })
    }
}

impl Turn<'_> {
    /// Lets another request have the turn while this one only waits for `answers`.
    pub async fn step_aside<T>(&mut self, answers: impl Future<Output = T>) -> T {
        drop(self.turn.take());
        let answers = answers.await;
        self.turn = self.lane.turns.acquire().await.ok();
        answers
    }
}
