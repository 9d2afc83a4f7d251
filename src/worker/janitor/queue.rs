//! The janitor's pending work. Work that does not fit the queue is found by the next [`Cleanup::Everything`].

use std::{
    collections::{BTreeMap, HashSet},
    task::Poll,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::time::DelayQueue;

use crate::domain::target::Target;

/// After this long with nothing to do, the janitor looks for leftovers everywhere.
const LONGEST_IDLE: Duration = Duration::from_secs(3600);
const MOST_TARGETS: usize = 200_000;

#[derive(Debug, PartialEq)]
pub enum Cleanup {
    /// Searches all records and letters for deletions that no watch has reported.
    Everything,
    Letters(Target, Suspicion),
    Record(Target),
}

/// What seems to have happened to a target's Decofile. If both are queued, `Deleted` wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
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

#[derive(Default)]
struct State {
    everything: bool,
    letters: BTreeMap<Target, Suspicion>,
    record_timers: DelayQueue<Target>,
    /// The targets that have a timer in `record_timers`.
    records: HashSet<Target>,
}

impl CleanupQueue {
    pub fn new(record_grace: Duration) -> Self {
        Self { record_grace, state: Mutex::default(), added: Notify::new() }
    }

    pub fn check_everything(&self) {
        self.state.lock().everything = true;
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
        self.check_record_in(target.clone(), self.record_grace);
    }

    fn check_record_in(&self, target: Target, delay: Duration) {
        let state = &mut *self.state.lock();
        if state.records.len() < MOST_TARGETS && state.records.insert(target.clone()) {
            state.record_timers.insert(target, delay);
        }
    }

    pub(super) fn retry(&self, cleanup: Cleanup) {
        match cleanup {
            Cleanup::Everything => self.check_everything(),
            Cleanup::Letters(target, suspicion) => self.check_letters(&target, suspicion),
            Cleanup::Record(target) => self.check_record_in(target, Duration::ZERO),
        }
    }

    pub(super) async fn next(&self) -> Cleanup {
        loop {
            if std::mem::take(&mut self.state.lock().everything) {
                return Cleanup::Everything;
            }
            if let Some((target, suspicion)) = self.state.lock().letters.pop_first() {
                return Cleanup::Letters(target, suspicion);
            }
            tokio::select! {
                target = self.next_record() => return Cleanup::Record(target),
                () = self.added.notified() => {}
                () = tokio::time::sleep(LONGEST_IDLE) => return Cleanup::Everything,
            }
        }
    }

    async fn next_record(&self) -> Target {
        std::future::poll_fn(|cx| {
            let state = &mut *self.state.lock();
            // An empty queue still wakes us when a timer is added.
            let Poll::Ready(Some(expired)) = state.record_timers.poll_expired(cx) else { return Poll::Pending };
            state.records.remove(expired.get_ref());
            Poll::Ready(expired.into_inner())
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn letters_come_at_once_a_record_after_its_grace_and_everything_after_an_idle_hour() {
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
        assert_eq!(next().await, (Cleanup::Everything, 3910));
    }
}
