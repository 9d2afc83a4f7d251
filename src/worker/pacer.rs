//! Spreading out background work, such as retries and reads of stored copies. A thousand sites can fall due together,
//! and their requests would otherwise stand in line at the API server ahead of those of a new publish.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// About how long a publish needs the API server.
const AFTER_AN_EVENT: Duration = Duration::from_millis(20);
/// The next piece of work begins after this long even if the previous one is not done. With a wait for an event before
/// each, at least 30 pieces still begin each second.
pub const LONGEST_PACED_WAIT: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Pacer {
    quiet_from: Mutex<Option<Instant>>,
    turn: tokio::sync::Mutex<()>,
}

impl Pacer {
    pub fn event_arrived(&self) {
        *self.quiet_from.lock() = Some(Instant::now() + AFTER_AN_EVENT);
    }

    /// Waits until [`AFTER_AN_EVENT`] has passed since the latest event. Events that come meanwhile do not make the
    /// wait longer.
    async fn give_way(&self) {
        let quiet_from = *self.quiet_from.lock();
        if let Some(at) = quiet_from.filter(|at| *at > Instant::now()) {
            tokio::time::sleep_until(at).await;
        }
    }

    pub async fn in_turn<T>(&self, work: impl Future<Output = T>) -> T {
        let (turn, mut work) = (self.turn.lock().await, std::pin::pin!(work));
        self.give_way().await;
        if let Ok(done) = tokio::time::timeout(LONGEST_PACED_WAIT, &mut work).await {
            return done;
        }
        drop(turn);
        work.await
    }

    /// Like [`Self::in_turn`], but the work stops waiting for its turn once `urgent` is cancelled.
    pub async fn in_turn_until<T>(&self, urgent: &CancellationToken, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        match urgent.run_until_cancelled(self.in_turn(&mut work)).await {
            Some(done) => done,
            None => work.await,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn work_gives_way_to_an_event_and_to_earlier_work_but_not_for_long() {
        let (pacer, start) = (Pacer::default(), Instant::now());
        let work = async |millis: u64| {
            let begun = start.elapsed().as_millis();
            tokio::time::sleep(Duration::from_millis(millis)).await;
            begun
        };
        pacer.event_arrived();
        assert_eq!(
            tokio::join!(biased; pacer.in_turn(work(3)), pacer.in_turn(work(900)), pacer.in_turn(work(1))),
            (20, 23, 33)
        );
    }

    #[tokio::test(start_paused = true)]
    async fn work_that_becomes_urgent_leaves_the_line() {
        let (pacer, urgent, start) = (Pacer::default(), CancellationToken::new(), Instant::now());
        let begun = async || start.elapsed().as_millis();
        let hurry = async {
            tokio::time::sleep(Duration::from_millis(5)).await;
            urgent.cancel();
        };
        pacer.event_arrived();
        let (first, second, ()) =
            tokio::join!(biased; pacer.in_turn(begun()), pacer.in_turn_until(&urgent, begun()), hurry);
        assert_eq!((first, second), (20, 5));
    }
}
