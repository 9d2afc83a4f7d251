//! Each worker's timer for looking at the stored copy, kept as the real follower keeps it.

use std::time::Duration;

use super::{
    workers::WorkerEvent,
    world::{World, millis},
};
use crate::domain::{machine::effect::Disposition, policy::LONGEST_DELAY, record::summary::Summary};

pub const AFTER_A_CHANGE: u64 = 250;
const FOR_ANOTHERS_SHARE: u64 = 2000;

#[derive(Clone, Copy, Default)]
pub struct Look {
    /// How many looks in a row have failed.
    failures: u32,
    /// This worker has already waited for the worker whose share the target is.
    has_waited: bool,
}

impl World {
    /// Sets the worker's follow timer, unless it is due sooner already.
    pub fn follow_after(&mut self, index: usize, delay: u64, look: Look) {
        let delay = delay.min(millis(LONGEST_DELAY));
        if self.workers[index].look.is_none_or(|(sooner, _)| self.now + delay < sooner) {
            self.workers[index].look = Some((self.now + delay, look));
            self.tell_worker(index, delay, WorkerEvent::FollowTimer);
        }
    }

    pub fn follow_in(&self, index: usize) -> Option<u64> {
        let (decofile, now) = (self.kubernetes.decofile.as_deref()?, self.server_time());
        let delay = match &self.workers[index].schedule {
            Some((_, schedule)) => schedule.summary.follow_in(decofile, now),
            None => Summary::default().follow_in(decofile, now),
        };
        delay.map(millis)
    }

    /// Gives the look that the worker is to take now, if its timer has run out and the watches show a need.
    pub fn due_look(&mut self, index: usize) -> Option<Look> {
        let (_, look) = self.workers[index].look.take_if(|(at, _)| *at <= self.now)?;
        match self.follow_in(index).filter(|_| !self.workers[index].draining)? {
            0 if look.has_waited || self.any_running_worker() == Some(index) => return Some(look),
            0 => self.follow_after(index, FOR_ANOTHERS_SHARE, Look { has_waited: true, ..look }),
            delay => self.follow_after(index, delay, look),
        }
        None
    }

    pub fn reconcile_in(&self, index: usize) -> Option<u64> {
        let (_, schedule) = self.workers[index].schedule.as_ref().filter(|_| !self.workers[index].draining)?;
        if schedule.summary.lags_rollouts(self.nats.rollouts.checksum_for(&self.config.cluster)) {
            return Some(0);
        }
        let (decofile, now) = (self.kubernetes.decofile.as_deref(), self.server_time());
        schedule.summary.reconcile_holds_in(&self.nats.wide_holds_at(now), decofile, now).map(millis)
    }

    /// Sets the timer for a reconcile, if the watches show a need. The worker whose share the target is goes first.
    pub fn plan_reconcile(&mut self, index: usize, backoff: u64) {
        let Some(due_in) = self.reconcile_in(index) else { return };
        let delay =
            due_in.max(backoff) + if self.any_running_worker() == Some(index) { 20 } else { FOR_ANOTHERS_SHARE };
        if self.workers[index].reconcile_at.is_none_or(|sooner| self.now + delay < sooner) {
            self.workers[index].reconcile_at = Some(self.now + delay);
            self.tell_worker(index, delay, WorkerEvent::ReconcileTimer);
        }
    }

    pub fn followed(&mut self, index: usize, look: Look, disposition: Disposition) {
        let (backoff, failed) = (1000 << look.failures.min(16), Look { failures: look.failures + 1, ..look });
        match disposition {
            Disposition::Redeliver(delay) => {
                self.follow_after(index, millis(delay.max(Duration::from_millis(20))), look)
            }
            Disposition::Blocked(_) | Disposition::Failed(_) => self.follow_after(index, backoff, failed),
            _ => {}
        }
    }
}
