//! Checking a target when no event asks for that. Its stored copy is read when that may have changed or a deploy is
//! due, and its record is reconciled when a hold or a rollout has changed. Each such check is called a *look*.

use std::{collections::HashMap, sync::Arc, task::Poll, time::Duration};

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, watch},
    time::Instant,
};
use tokio_util::time::{DelayQueue, delay_queue::Key};

use super::{driver::Drivers, scheduler::Scheduler, shutdown::Shutdown, sweep::Share};
use crate::{
    domain::{machine::effect::Disposition, policy::LONGEST_DELAY, target::Target},
    worker::controls::ControlReader,
};

/// The delay before a changed Decofile is read. An event for the same change usually comes within this time, and its
/// delivery goes first.
const AFTER_A_CHANGE: Duration = Duration::from_millis(250);
/// How long a worker waits before it looks at a target in another worker's share. By then the other has usually done
/// the work.
const FOR_ANOTHERS_SHARE: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_secs(1);
/// The looks that one queue runs at once. A first start follows every Decofile of the cluster, and must leave room for
/// publishes.
const AT_ONCE: usize = 4;
/// The pause between the looks of one queue, which thus reads at most 50 Decofiles a second. A look at a stored copy
/// takes three requests to the API server.
const BETWEEN_LOOKS: Duration = Duration::from_millis(20);

/// Timers for the targets that are to be looked at, with at most one for each target.
#[derive(Default)]
pub struct Timers(Mutex<State>);

#[derive(Default)]
struct State {
    queue: DelayQueue<Look>,
    keys: HashMap<Target, (Key, Instant)>,
}

struct Look {
    target: Target,
    /// How many looks in a row have failed.
    failures: u32,
    /// True once the worker whose share includes the target has been given time to do the look.
    has_waited: bool,
}

/// Each cause of a look has a queue of its own, so that a change does not wait behind a listing of every Decofile.
#[derive(Default)]
pub struct FollowQueue {
    changed: Timers,
    listed: Timers,
    holds: Timers,
    /// The next wave, and the way back from a failure, do not wait behind the release of a whole fleet.
    rollouts: Timers,
}

#[derive(Clone, Copy)]
enum Subject {
    StoredCopy,
    Holds,
    Rollouts,
}

impl FollowQueue {
    /// The target's record is to be brought in line with the holds after `delay`.
    pub fn holds_due_in(&self, target: &Target, delay: Duration) {
        self.holds.add(Look::first(target), delay);
    }

    pub fn rollouts_changed(&self, target: &Target) {
        self.rollouts.add(Look::first(target), Duration::ZERO);
    }

    pub fn changed(&self, target: &Target) {
        self.changed.add(Look::first(target), AFTER_A_CHANGE);
    }

    /// The target's record says that a look is due after `delay`.
    pub fn due_in(&self, target: &Target, delay: Duration) {
        self.changed.add(Look::first(target), delay);
    }

    /// A listing of the Decofiles or of the records has brought the target, which may need no look at all.
    pub fn listed(&self, target: &Target) {
        self.listed.add(Look::first(target), AFTER_A_CHANGE);
    }
}

impl Look {
    fn first(target: &Target) -> Self {
        Self { target: target.clone(), failures: 0, has_waited: false }
    }
}

impl Timers {
    /// A timer of the same target that is due sooner stays as it is.
    fn add(&self, look: Look, delay: Duration) {
        let (state, at) = (&mut *self.0.lock(), Instant::now() + delay.min(LONGEST_DELAY));
        match state.keys.get(&look.target) {
            Some((_, sooner)) if *sooner <= at => return,
            Some((key, _)) => {
                state.queue.remove(key);
            }
            None => {}
        }
        state.keys.insert(look.target.clone(), (state.queue.insert_at(look, at), at));
    }

    fn due(&self) -> impl stream::Stream<Item = Look> {
        stream::poll_fn(move |cx| {
            let state = &mut *self.0.lock();
            // An empty queue still wakes us when a timer is added.
            let Poll::Ready(Some(expired)) = state.queue.poll_expired(cx) else { return Poll::Pending };
            state.keys.remove(&expired.get_ref().target);
            Poll::Ready(Some(expired.into_inner()))
        })
    }
}

pub struct DecofileFollower {
    pub queue: Arc<FollowQueue>,
    pub scheduler: Arc<Scheduler>,
    pub controls: Arc<ControlReader>,
    pub drivers: Arc<Drivers>,
    pub slots: Arc<Semaphore>,
    pub share: watch::Receiver<Share>,
}

impl DecofileFollower {
    pub async fn run(self, shutdown: Shutdown) {
        let FollowQueue { changed, listed, holds, rollouts } = &*self.queue;
        let lanes = [
            (changed, Subject::StoredCopy),
            (listed, Subject::StoredCopy),
            (holds, Subject::Holds),
            (rollouts, Subject::Rollouts),
        ];
        let work = futures::future::join_all(lanes.map(|(timers, subject)| self.work_through(timers, subject)));
        shutdown.draining.run_until_cancelled(work).await;
        // The worker treats a component that returns as a fault, so this one never returns.
        std::future::pending().await
    }

    async fn work_through(&self, timers: &Timers, subject: Subject) {
        let needed = timers.due().filter_map(|look| std::future::ready(self.needed_now(look, timers, subject)));
        let paced = needed.then(|look| async {
            tokio::time::sleep(BETWEEN_LOOKS).await;
            look
        });
        paced.for_each_concurrent(AT_ONCE, |look| self.look(look, timers, subject)).await;
    }

    /// Gives `look` back if the watches show that it is due, and is this worker's to do.
    fn needed_now(&self, look: Look, timers: &Timers, subject: Subject) -> Option<Look> {
        let target = &look.target;
        let delay = match subject {
            Subject::StoredCopy => self.scheduler.follow_in(target),
            Subject::Rollouts => self
                .scheduler
                .lags_rollouts(target, self.controls.rollouts.watched(target).checksum)
                .then_some(Duration::ZERO),
            Subject::Holds => self.scheduler.reconcile_holds_in(target, &self.controls.last_wide_holds(target)),
        }?;
        if !delay.is_zero() {
            timers.add(look, delay);
            return None;
        }
        if !look.has_waited && !self.share.borrow().includes(&look.target) {
            timers.add(Look { has_waited: true, ..look }, FOR_ANOTHERS_SHARE);
            return None;
        }
        Some(look)
    }

    async fn look(&self, look: Look, timers: &Timers, subject: Subject) {
        let Ok(slot) = self.slots.clone().acquire_owned().await else { return };
        let backoff = FIRST_RETRY * (1 << look.failures.min(16));
        let failed = |look: Look| Look { failures: look.failures.saturating_add(1), ..look };
        let (drivers, target) = (&self.drivers, &look.target);
        let (disposition, again) = match subject {
            Subject::StoredCopy => (drivers.pacer.in_turn(drivers.follow(target, slot)).await, &self.queue.changed),
            Subject::Rollouts => (drivers.reconcile(target, slot).await, timers),
            Subject::Holds => (drivers.pacer.in_turn(drivers.reconcile(target, slot)).await, timers),
        };
        match disposition {
            Disposition::Redeliver(delay) => again.add(look, delay),
            Disposition::Blocked(blocker) => {
                timers.add(failed(look), blocker.retry_after.unwrap_or_default().max(backoff))
            }
            Disposition::Failed(_) => timers.add(failed(look), backoff),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_target_has_one_timer_and_the_sooner_counts() {
        let (timers, start) = (Timers::default(), Instant::now());
        let [a, b] = ["sites/a", "sites/b"].map(|name| name.parse().unwrap());
        for (target, seconds) in [(&a, 60), (&a, 2), (&a, 9), (&b, 5000)] {
            timers.add(Look::first(target), Duration::from_secs(seconds));
        }

        let fired: Vec<_> = timers.due().map(|look| (look.target, start.elapsed().as_secs())).take(2).collect().await;

        assert_eq!(fired, [(a, 2), (b, 300)]);
    }
}
