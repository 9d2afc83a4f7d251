//! The janitor's pending work. Work that does not fit the queue is found by the next [`Cleanup::Everything`].

use std::{
    collections::{BTreeMap, HashSet},
    task::Poll,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};
use tokio_util::time::DelayQueue;

use crate::domain::target::Target;

/// How often the janitor looks for leftovers everywhere.
const EVERYTHING_EVERY: Duration = Duration::from_secs(3600);
const MOST_TARGETS: usize = 200_000;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Cleanup {
    /// Searches all records and letters for deletions that no watch has reported.
    Everything,
    Letters(Target, Suspicion),
    Record(Target),
}

/// What seems to have happened to a target's Decofile. If both are queued, `Deleted` wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Suspicion {
    /// The target's letters may be about an earlier Decofile of the same name.
    Replaced,
    Deleted,
}

pub struct CleanupQueue {
    /// How long a record stays after its Decofile has gone.
    record_grace: Duration,
    state: Mutex<State>,
    added: Notify,
}

struct State {
    everything_at: Instant,
    letters: BTreeMap<Target, Suspicion>,
    /// Records in their grace period, and cleanups that have failed. They are taken only when `letters` is empty and
    /// `everything_at` has not come.
    timers: DelayQueue<Cleanup>,
    /// The cleanups that are in `timers`.
    timed: HashSet<Cleanup>,
}

impl CleanupQueue {
    pub fn new(record_grace: Duration) -> Self {
        let state = State {
            everything_at: Instant::now() + EVERYTHING_EVERY,
            letters: BTreeMap::new(),
            timers: DelayQueue::new(),
            timed: HashSet::new(),
        };
        Self { record_grace, state: Mutex::new(state), added: Notify::new() }
    }

    pub fn check_everything(&self) {
        self.state.lock().everything_at = Instant::now();
        self.added.notify_one();
    }

    pub fn check_letters(&self, target: &Target, suspicion: Suspicion) {
        let letters = &mut self.state.lock().letters;
        if letters.len() < MOST_TARGETS {
            letters.entry(target.clone()).and_modify(|old| *old = suspicion.max(*old)).or_insert(suspicion);
        }
        self.added.notify_one();
    }

    /// Queues a target that has a record, and seems to have no Decofile. The grace period counts from the first call.
    pub fn check_record(&self, target: &Target) {
        self.set_timer(Cleanup::Record(target.clone()), self.record_grace);
    }

    /// Queues a failed cleanup again. It goes to the back each time, so that it holds up no other cleanup.
    pub(super) fn retry(&self, cleanup: Cleanup) {
        self.set_timer(cleanup, Duration::ZERO);
    }

    fn set_timer(&self, cleanup: Cleanup, delay: Duration) {
        let state = &mut *self.state.lock();
        if state.timed.len() < MOST_TARGETS && state.timed.insert(cleanup.clone()) {
            // `DelayQueue` gives timers that are due on insertion last in, first out. The extra millisecond puts this
            // timer behind those that are due already.
            state.timers.insert(cleanup, delay + Duration::from_millis(1));
        }
    }

    pub(super) async fn next(&self) -> Cleanup {
        loop {
            let everything_at = {
                let state = &mut *self.state.lock();
                if state.everything_at <= Instant::now() {
                    state.everything_at = Instant::now() + EVERYTHING_EVERY;
                    return Cleanup::Everything;
                }
                if let Some((target, suspicion)) = state.letters.pop_first() {
                    return Cleanup::Letters(target, suspicion);
                }
                state.everything_at
            };
            tokio::select! {
                cleanup = self.next_timer() => return cleanup,
                () = self.added.notified() => {}
                () = tokio::time::sleep_until(everything_at) => {}
            }
        }
    }

    async fn next_timer(&self) -> Cleanup {
        std::future::poll_fn(|cx| {
            let state = &mut *self.state.lock();
            // An empty queue still wakes us when a timer is added.
            let Poll::Ready(Some(expired)) = state.timers.poll_expired(cx) else { return Poll::Pending };
            state.timed.remove(expired.get_ref());
            Poll::Ready(expired.into_inner())
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn letters_come_at_once_a_record_after_its_grace_and_everything_each_hour() {
        let (queue, start) = (CleanupQueue::new(Duration::from_secs(300)), Instant::now());
        let target: Target = "sites/a".parse().unwrap();
        let next = async || (queue.next().await, start.elapsed().as_secs());
        let watch = async {
            for _ in 0..2 {
                sleep(Duration::from_secs(10)).await;
                queue.check_record(&target);
            }
        };

        queue.check_letters(&target, Suspicion::Deleted);
        queue.check_letters(&target, Suspicion::Replaced);
        assert_eq!(next().await, (Cleanup::Letters(target.clone(), Suspicion::Deleted), 0));
        assert_eq!(tokio::join!(next(), watch).0, (Cleanup::Record(target.clone()), 310));
        queue.retry(Cleanup::Record(target.clone()));
        assert_eq!(next().await, (Cleanup::Record(target), 310));
        assert_eq!(next().await, (Cleanup::Everything, 3600));
        assert_eq!(next().await, (Cleanup::Everything, 7200));
    }

    #[tokio::test(start_paused = true)]
    async fn a_cleanup_that_keeps_failing_holds_up_no_other() {
        let (queue, [failing, later]) =
            (CleanupQueue::new(Duration::ZERO), ["sites/a", "sites/b"].map(|it| it.parse::<Target>().unwrap()));
        queue.check_letters(&failing, Suspicion::Deleted);
        queue.check_letters(&later, Suspicion::Deleted);
        queue.check_record(&later);

        let mut done = Vec::new();
        for _ in 0..4 {
            match queue.next().await {
                Cleanup::Letters(target, suspicion) if target == failing => {
                    sleep(Duration::from_secs(2)).await;
                    queue.retry(Cleanup::Letters(target, suspicion));
                }
                other => done.push(other),
            }
        }

        assert_eq!(done, [Cleanup::Letters(later.clone(), Suspicion::Deleted), Cleanup::Record(later)]);
    }
}
