//! A timer for each target that has unsaved versions. The number of records bounds the number of timers.

use std::{collections::HashMap, task::Poll, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};
use tokio_util::time::{DelayQueue, delay_queue::Key};

use crate::{
    domain::{policy::LONGEST_DELAY, target::Target},
    worker::sweep::Share,
};

/// A target in this worker's share is saved once its record has stood still for this long. The delivery is then usually
/// over, so the saver does not compete with it for memory, cores or the record.
const OWN_DELAY: Duration = Duration::from_secs(1);
/// A record that keeps changing is saved after this long, which is before other workers would step in.
const LONGEST_OWN_DELAY: Duration = Duration::from_secs(5);
/// A target in another worker's share is saved after one to two times this delay, since that worker may have died or be
/// behind.
const OTHERS_DELAY: Duration = Duration::from_secs(6);
const FIRST_RETRY: Duration = Duration::from_secs(1);
/// A record has room for only so many unsaved versions, so with this many they are saved at once.
const MANY_UNSAVED: u32 = 8;

pub struct SaveQueue {
    share: watch::Receiver<Share>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    entries: HashMap<Target, Entry>,
    /// One queue for each [`Lane`].
    timers: [DelayQueue<Target>; 3],
}

struct Entry {
    unsaved: u32,
    since: Instant,
    /// True if the record has changed since the saver took the target.
    has_changed: bool,
    /// How many times in a row saving has failed.
    failures: u32,
    /// `None` while the target is being saved.
    timer: Option<(Lane, Key)>,
}

/// Of the targets that are due, those of an earlier lane go first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lane {
    /// Targets with so many unsaved versions that waiting could lose one.
    Urgent,
    Own,
    /// Other workers' targets, and retries.
    Rest,
}

impl SaveQueue {
    pub fn new(share: watch::Receiver<Share>) -> Self {
        Self { share, state: Mutex::default() }
    }

    pub fn record_changed(&self, target: &Target, unsaved: u32) {
        let state = &mut *self.state.lock();
        let known = state.entries.get_mut(target).map(|entry| {
            entry.has_changed = true;
            let has_grown = std::mem::replace(&mut entry.unsaved, unsaved) < unsaved;
            (entry.timer.is_some(), entry.failures, has_grown)
        });
        let timer = || self.timer_for(target, unsaved);
        match known {
            None if unsaved == 0 => {}
            None => state.set_timer(target, unsaved, timer()),
            // The saver is working on the target, and the next timer is set when it is done.
            Some((false, ..)) => {}
            Some(_) if unsaved == 0 => state.forget(target),
            Some((_, 0, _)) if timer().0 == Lane::Urgent => state.set_timer(target, unsaved, timer()),
            // A version that cannot be stored must not keep a later one waiting for the whole of its backoff.
            Some((_, 1.., true)) => state.hasten(target),
            Some(_) => state.put_off(target),
        }
    }

    fn timer_for(&self, target: &Target, unsaved: u32) -> (Lane, Duration) {
        let is_own = self.share.borrow().includes(target);
        let many = if is_own { MANY_UNSAVED } else { 3 * MANY_UNSAVED };
        if unsaved >= many {
            (Lane::Urgent, Duration::ZERO)
        } else if is_own {
            (Lane::Own, OWN_DELAY)
        } else {
            (Lane::Rest, OTHERS_DELAY.mul_f32(1.0 + fastrand::f32()))
        }
    }

    /// The number of versions that no worker of this cluster has saved yet.
    pub fn unsaved(&self) -> u32 {
        self.state.lock().entries.values().map(|entry| entry.unsaved).fold(0, u32::saturating_add)
    }

    /// Waits for the next target that is due. The caller must then call [`Self::saved`] or [`Self::failed`].
    pub(super) async fn next(&self) -> (Target, Lane) {
        std::future::poll_fn(|cx| {
            let state = &mut *self.state.lock();
            for lane in [Lane::Urgent, Lane::Own, Lane::Rest] {
                // An empty queue still wakes us when a timer is added.
                if let Poll::Ready(Some(expired)) = state.timers[lane as usize].poll_expired(cx) {
                    if let Some(entry) = state.entries.get_mut(expired.get_ref()) {
                        (entry.timer, entry.has_changed) = (None, false);
                    }
                    return Poll::Ready((expired.into_inner(), lane));
                }
            }
            Poll::Pending
        })
        .await
    }

    /// Notes that the saver has saved every version that it read in the record. Later versions get a new timer.
    pub(super) fn saved(&self, target: &Target) {
        let state = &mut *self.state.lock();
        if let Some(Entry { unsaved: unsaved @ 1.., has_changed: true, .. }) = state.entries.remove(target) {
            state.set_timer(target, unsaved, self.timer_for(target, unsaved));
        }
    }

    /// Schedules a retry, and gives how many times in a row saving has now failed.
    pub(super) fn failed(&self, target: &Target) -> u32 {
        let state = &mut *self.state.lock();
        let Some(entry) = state.entries.get_mut(target) else { return 0 };
        let delay = (FIRST_RETRY * (1 << entry.failures.min(16))).min(LONGEST_DELAY);
        entry.failures = entry.failures.saturating_add(1);
        let (unsaved, failures) = (entry.unsaved, entry.failures);
        state.set_timer(target, unsaved, (Lane::Rest, delay));
        failures
    }
}

impl State {
    fn set_timer(&mut self, target: &Target, unsaved: u32, (lane, delay): (Lane, Duration)) {
        let entry = self.entries.entry(target.clone()).or_insert(Entry {
            unsaved,
            since: Instant::now(),
            has_changed: false,
            failures: 0,
            timer: None,
        });
        let key = self.timers[lane as usize].insert(target.clone(), delay);
        if let Some((lane, key)) = entry.timer.replace((lane, key)) {
            self.timers[lane as usize].remove(&key);
        }
    }

    fn put_off(&mut self, target: &Target) {
        if let Some(Entry { timer: Some((Lane::Own, key)), since, .. }) = self.entries.get(target) {
            self.timers[Lane::Own as usize].reset_at(key, (Instant::now() + OWN_DELAY).min(*since + LONGEST_OWN_DELAY));
        }
    }

    fn hasten(&mut self, target: &Target) {
        if let Some((lane, key)) = self.entries.get(target).and_then(|entry| entry.timer) {
            let timers = &mut self.timers[lane as usize];
            timers.reset_at(&key, timers.deadline(&key).min(Instant::now() + OWN_DELAY));
        }
    }

    fn forget(&mut self, target: &Target) {
        if let Some((lane, key)) = self.entries.remove(target).and_then(|entry| entry.timer) {
            self.timers[lane as usize].remove(&key);
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{sleep, timeout};

    use super::*;

    async fn next(queue: &SaveQueue) -> Option<(Lane, u64)> {
        let start = Instant::now();
        let (_, lane) = timeout(Duration::from_secs(3600), queue.next()).await.ok()?;
        Some((lane, start.elapsed().as_secs()))
    }

    #[tokio::test(start_paused = true)]
    async fn a_target_waits_a_second_unless_it_is_urgent_and_failures_back_off_until_a_new_version() {
        let (queue, target) = (SaveQueue::new(watch::channel(Share::default()).1), "sites/a".parse().unwrap());
        for (unsaved, due) in [(2, (Lane::Own, 1)), (MANY_UNSAVED, (Lane::Urgent, 0))] {
            queue.record_changed(&target, 1);
            queue.record_changed(&target, unsaved);
            assert_eq!(next(&queue).await, Some(due));
            queue.saved(&target);
        }

        queue.record_changed(&target, 1);
        next(&queue).await;
        for seconds in [1, 2, 4] {
            queue.failed(&target);
            queue.record_changed(&target, 1);
            assert_eq!(next(&queue).await, Some((Lane::Rest, seconds)));
        }
        queue.failed(&target);
        queue.record_changed(&target, 2);
        assert_eq!((next(&queue).await, queue.unsaved()), (Some((Lane::Rest, 1)), 2));
    }

    #[tokio::test(start_paused = true)]
    async fn a_record_that_keeps_changing_is_saved_once_it_stands_still_or_after_five_seconds() {
        for (changes, seconds) in [(5, 3), (40, 5)] {
            let (queue, target) = (SaveQueue::new(watch::channel(Share::default()).1), "sites/a".parse().unwrap());
            let deliver = async {
                for _ in 0..changes {
                    queue.record_changed(&target, 1);
                    sleep(OWN_DELAY / 2).await;
                }
            };

            assert_eq!(tokio::join!(deliver, next(&queue)).1, Some((Lane::Own, seconds)));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn another_workers_target_is_saved_late_and_only_if_that_worker_has_not() {
        let target: Target = "sites/a".parse().unwrap();
        let share = (1..).map(|other| Share { own: 0, others: vec![other] }).find(|it| !it.includes(&target));
        let queue = SaveQueue::new(watch::channel(share.unwrap()).1);

        queue.record_changed(&target, 1);
        queue.record_changed(&target, 0);
        assert_eq!(next(&queue).await, None);
        queue.record_changed(&target, 1);
        assert!(matches!(next(&queue).await, Some((Lane::Rest, 6..=12))));
    }
}
