//! `--follow-decofiles`: waiting to see whether an event claims a change to a Decofile, and following it if none does.

use std::{collections::HashMap, sync::Arc, task::Poll, time::Duration};

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::time::{DelayQueue, delay_queue::Key};

use super::{driver::Drivers, scheduler::Scheduler, shutdown::Shutdown};
use crate::domain::{machine::effect::Disposition, policy::LONGEST_DELAY, site::decofile::SAME_CHANGE, target::Target};

/// The first worker's head reaches the others' watches before their own timers fire, so they mostly do nothing.
const MOST_JITTER_MILLIS: u64 = 500;
const FIRST_RETRY: Duration = Duration::from_secs(1);
/// A first start follows every Decofile of the cluster, and must leave room for publishes.
const AT_ONCE: usize = 4;

/// A timer for each Decofile that has changed. There are no more of them than there are Decofiles.
#[derive(Default)]
pub struct FollowQueue(Mutex<State>);

#[derive(Default)]
struct State {
    /// Each with the number of tries so far.
    timers: DelayQueue<(Target, u32)>,
    keys: HashMap<Target, Key>,
}

impl FollowQueue {
    /// The wait starts again.
    pub fn decofile_changed(&self, target: &Target) {
        let state = &mut *self.0.lock();
        state.keys.remove(target).map(|key| state.timers.remove(&key));
        state.add(target, 0, SAME_CHANGE);
    }

    /// The target may have no head that could be wanted.
    pub fn head_gone(&self, target: &Target) {
        self.0.lock().add(target, 0, SAME_CHANGE);
    }

    fn retry(&self, target: &Target, tries: u32) {
        self.0.lock().add(target, tries.saturating_add(1), (FIRST_RETRY * (1 << tries.min(16))).min(LONGEST_DELAY));
    }

    fn due(self: Arc<Self>) -> impl stream::Stream<Item = (Target, u32)> {
        stream::poll_fn(move |cx| {
            let state = &mut *self.0.lock();
            // An empty queue still wakes us when a timer is added.
            let Poll::Ready(Some(expired)) = state.timers.poll_expired(cx) else { return Poll::Pending };
            state.keys.remove(&expired.get_ref().0);
            Poll::Ready(Some(expired.into_inner()))
        })
    }
}

impl State {
    /// A timer that is running stays as it is.
    fn add(&mut self, target: &Target, tries: u32, delay: Duration) {
        let jitter = Duration::from_millis(fastrand::u64(..MOST_JITTER_MILLIS));
        self.keys.entry(target.clone()).or_insert_with(|| self.timers.insert((target.clone(), tries), delay + jitter));
    }
}

pub struct Follower {
    pub queue: Arc<FollowQueue>,
    pub scheduler: Arc<Scheduler>,
    pub drivers: Arc<Drivers>,
    pub slots: Arc<Semaphore>,
}

impl Follower {
    pub async fn run(self: Arc<Self>, shutdown: Shutdown) {
        let work = self
            .queue
            .clone()
            .due()
            .for_each_concurrent(AT_ONCE, move |(target, tries)| self.clone().follow(target, tries));
        shutdown.draining.run_until_cancelled(work).await;
        // The worker takes a component that ends for a fault.
        std::future::pending().await
    }

    async fn follow(self: Arc<Self>, target: Target, tries: u32) {
        if self.scheduler.has_standing_head(&target) {
            return;
        }
        let Ok(slot) = self.slots.clone().acquire_owned().await else { return };
        if !matches!(self.drivers.follow(&target, slot).await, Disposition::Nothing) {
            self.queue.retry(&target, tries);
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_change_is_followed_five_seconds_after_the_last_and_retries_back_off() {
        let (queue, target) = (Arc::new(FollowQueue::default()), "sites/a".parse().unwrap());
        let mut due = queue.clone().due();
        let mut wait = async || {
            let start = Instant::now();
            (due.next().await.unwrap().1, start.elapsed().as_secs())
        };

        queue.decofile_changed(&target);
        sleep(Duration::from_secs(3)).await;
        queue.decofile_changed(&target);
        sleep(Duration::from_secs(1)).await;
        queue.head_gone(&target);
        assert_eq!(wait().await, (0, 4));

        for (tries, seconds) in [(0, 1), (3, 8), (99, 300)] {
            queue.retry(&target, tries);
            assert_eq!(wait().await, (tries + 1, seconds));
        }
    }
}
