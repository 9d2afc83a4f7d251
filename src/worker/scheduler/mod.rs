//! A timer for each of the cluster's targets, set to when it next needs a lease owner. A target that waits costs no slot.

mod claims;
mod pod_groups;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    task::Poll,
    time::Duration,
};

use parking_lot::Mutex;
use tokio_util::time::{DelayQueue, delay_queue::Key};

pub use self::claims::Claims;
use self::pod_groups::PodGroups;
use super::watches::{DecofileIndex, PodIndex};
use crate::{
    domain::{
        event::{order::Rank, retention::Retention},
        gate::hold::Hold,
        record::{
            head::HeadId,
            schedule::{Due, TargetSchedule},
            summary::Summary,
            sync::RevisionKey,
        },
        site::SiteChecksum,
        target::Target,
    },
    nats::workers::clock::Clock,
};

/// Timers are jittered, since workers that woke at one instant would all read the record, and all but one in vain.
const MOST_JITTER_MICROS: u64 = 2000;

pub struct Scheduler {
    state: Mutex<State>,
    decofiles: Arc<DecofileIndex>,
    pods: Arc<PodIndex>,
    clock: Arc<Clock>,
}

#[derive(Default)]
struct State {
    entries: HashMap<Target, Entry>,
    /// One queue for each [`Lane`].
    timers: [DelayQueue<Target>; 2],
    groups: PodGroups,
    /// The targets that have a lease.
    leased: HashSet<Target>,
    /// The targets whose pods' file watchers may be about to load other content than the newest version.
    swept_often: HashSet<Target>,
    /// True once the first listing of the records is complete.
    is_listed: bool,
    retention: Option<Retention>,
}

struct Entry {
    /// The record's sequence, or 0 while a new watch has yet to bring the record again.
    sequence: u64,
    schedule: TargetSchedule,
    timer: Option<(Lane, Key)>,
}

/// Retries have timers of their own, so that pacing them holds up nothing else.
#[derive(Clone, Copy, PartialEq)]
enum Lane {
    News,
    Retries,
}

/// What a sweep of one target needs: the head, its revision, and the groups of pods to ask.
pub struct SweepOrder {
    pub head: HeadId,
    pub revision: RevisionKey,
    pub groups: Vec<String>,
}

impl Scheduler {
    pub fn new(decofiles: Arc<DecofileIndex>, pods: Arc<PodIndex>, clock: Arc<Clock>) -> Self {
        Self { state: Mutex::default(), decofiles, pods, clock }
    }

    /// The rank of the target's newest event that has passed the gate.
    pub fn head(&self, target: &Target) -> Option<Rank> {
        self.state.lock().entries.get(target)?.schedule.summary.last_event
    }

    pub fn has(&self, target: &Target) -> bool {
        self.state.lock().entries.contains_key(target)
    }

    /// How soon the target's stored copy is to be read. `None` if no read is needed, or if the watches have not yet
    /// brought the Decofile and the record.
    pub fn follow_in(&self, target: &Target) -> Option<Duration> {
        let (state, now, mut delay) = (self.state.lock(), self.clock.now().server, None);
        let summary = state.entries.get(target).map(|entry| &entry.schedule.summary);
        self.decofiles.inspect(target, |decofile| {
            delay = decofile.and_then(|decofile| summary.unwrap_or(&Summary::default()).follow_in(decofile, now));
        });
        delay.filter(|_| state.is_listed || summary.is_some())
    }

    /// How soon the target's record must be brought in line with the holds. `wide` are the holds of namespaces and the
    /// fleet that cover the target now.
    pub fn reconcile_holds_in(&self, target: &Target, wide: &[Hold]) -> Option<Duration> {
        let (state, now, mut delay) = (self.state.lock(), self.clock.now().server, None);
        let summary = &state.entries.get(target)?.schedule.summary;
        self.decofiles.inspect(target, |decofile| delay = summary.reconcile_holds_in(wide, decofile, now));
        delay.or_else(|| summary.reconcile_holds_in(wide, None, now))
    }

    /// Whether the target's record must be brought in line with the rollouts that have this checksum.
    pub fn lags_rollouts(&self, target: &Target, checksum: u64) -> bool {
        self.state.lock().entries.get(target).is_some_and(|entry| entry.schedule.summary.lags_rollouts(checksum))
    }

    /// The targets that are swept every few seconds for now.
    pub fn swept_often(&self) -> Vec<Target> {
        let (State { swept_often, entries, .. }, now) = (&mut *self.state.lock(), self.clock.now().server);
        swept_often.retain(|target| entries.get(target).is_some_and(|entry| entry.schedule.is_swept_often(now)));
        swept_often.iter().cloned().collect()
    }

    pub fn targets(&self) -> Vec<Target> {
        self.state.lock().entries.keys().cloned().collect()
    }

    /// Whether each target's condition was True when a lease owner last saw it.
    pub fn notified(&self) -> Vec<(Target, bool)> {
        let notified = |(target, entry): (&Target, &Entry)| Some((target.clone(), entry.schedule.summary.notified?));
        self.state.lock().entries.iter().filter_map(notified).collect()
    }

    /// Takes in a record, from the watch or from this worker's own read or write. A record that is no newer than the
    /// known one is ignored.
    pub fn record_changed(&self, target: &Target, sequence: u64, summary: Summary) {
        let (state, now) = (&mut *self.state.lock(), self.clock.now().local);
        match state.entries.get_mut(target) {
            Some(entry) if entry.sequence < sequence => {
                state.groups.move_target(target, &entry.schedule.summary.pods, &summary.pods);
                entry.sequence = sequence;
                entry.schedule.record_changed(summary, now);
            }
            None if sequence > 0 => {
                state.groups.move_target(target, &SiteChecksum::default(), &summary.pods);
                state.entries.insert(
                    target.clone(),
                    Entry { sequence, schedule: TargetSchedule::new(summary, now), timer: None },
                );
            }
            _ => return,
        }
        self.set_timer(state, target);
    }

    /// Forgets a target, unless its record has been written after `sequence`.
    pub fn record_removed(&self, target: &Target, sequence: u64) {
        let state = &mut *self.state.lock();
        if state.entries.get(target).is_some_and(|entry| entry.sequence <= sequence)
            && let Some(entry) = state.entries.remove(target)
        {
            entry.timer.map(|(lane, key)| state.timers[lane as usize].remove(&key));
            state.leased.remove(target);
            state.groups.move_target(target, &entry.schedule.summary.pods, &SiteChecksum::default());
        }
    }

    /// Notes that a new watch of the records begins, perhaps on a server whose sequences have started again.
    pub fn records_listing(&self) {
        self.state.lock().entries.values_mut().for_each(|entry| entry.sequence = 0);
    }

    /// Notes that the new watch has listed every record, and forgets the targets that it has not brought.
    pub fn records_listed(&self) {
        self.targets().iter().for_each(|target| self.record_removed(target, 0));
        self.state.lock().is_listed = true;
    }

    pub fn decofile_changed(&self, target: &Target) {
        self.change(target, TargetSchedule::decofile_changed);
    }

    pub fn decofile_appeared(&self, target: &Target) {
        self.change(target, |_| ());
    }

    /// `None` if the target has no version or no Decofile, or if its head is under half an `interval` old.
    pub fn sweep_order(&self, target: &Target, interval: Duration) -> Option<SweepOrder> {
        let state = self.state.lock();
        let schedule = &state.entries.get(target)?.schedule;
        let head = schedule.to_sweep(interval, self.clock.now())?;
        let (revision, groups) = (RevisionKey::of(&head.revision), schedule.summary.pods.groups.clone());
        Some(SweepOrder { head: head.id, revision, groups })
    }

    pub fn swept(&self, target: &Target, head: HeadId, named_sum: u64) {
        let state = &mut *self.state.lock();
        if state.entries.get_mut(target).is_some_and(|entry| entry.schedule.swept(head, named_sum)) {
            self.set_timer(state, target);
        }
    }

    /// The number of stale pods of each target that has any.
    pub fn stale_pods(&self) -> BTreeMap<Target, u64> {
        let stale = |(target, entry): (&Target, &Entry)| {
            let count = entry.schedule.head()?.stale_pods;
            (count > 0).then(|| (target.clone(), count.into()))
        };
        self.state.lock().entries.iter().filter_map(stale).collect()
    }

    /// The targets that have a hold of their own, each with whether that hold ends by itself.
    pub fn own_holds(&self) -> HashMap<Target, bool> {
        let is_held = |(target, entry): &(&Target, &Entry)| {
            let held_on = &entry.schedule.summary.held_on;
            held_on.is_some() && self.decofiles.deployment_id(target) == *held_on
        };
        let state = self.state.lock();
        state
            .entries
            .iter()
            .filter(is_held)
            .map(|(target, it)| (target.clone(), it.schedule.summary.hold_ends))
            .collect()
    }

    /// Sets the timers of the targets that these groups of pods matter to, and gives those targets.
    pub fn pods_changed(&self, groups: &[u64]) -> HashSet<Target> {
        let state = &mut *self.state.lock();
        let targets = state.groups.targets(groups);
        targets.iter().for_each(|target| self.set_timer(state, target));
        targets
    }

    /// Whether the watch has seen other pods than the target's record has.
    pub fn has_other_pods(&self, target: &Target) -> bool {
        let state = self.state.lock();
        let recorded = state.entries.get(target).map(|entry| &entry.schedule.summary.pods);
        recorded.is_some_and(|recorded| self.pods.checksum(recorded).is_some_and(|sum| sum != recorded.sum))
    }

    /// The workers with a lease that has stood still for long enough to ask whether they are alive.
    pub fn silent_owners(&self) -> HashSet<u64> {
        let (state, now) = (self.state.lock(), self.clock.now().local);
        state.leased.iter().filter_map(|target| state.entries.get(target)?.schedule.silent_owner(now)).collect()
    }

    pub fn worker_is_gone(&self, worker: u64) {
        let leased: Vec<Target> = self.state.lock().leased.iter().cloned().collect();
        leased.iter().for_each(|target| self.change(target, |schedule| schedule.worker_is_gone(worker)));
    }

    pub fn retention(&self) -> Option<Retention> {
        self.state.lock().retention
    }

    pub fn set_retention(&self, retention: Option<Retention>) {
        self.state.lock().retention = retention;
    }

    /// Sets every timer again, after a change that concerns all targets.
    pub fn reschedule(&self) {
        self.targets().iter().for_each(|target| self.change(target, |_| ()));
    }

    /// Waits for the next timer to fire. Follow it with [`Self::begin_claim`], which sets that timer again.
    async fn next_due(&self, lane: Lane) -> Target {
        std::future::poll_fn(|cx| {
            let state = &mut *self.state.lock();
            // An empty queue still wakes us when a timer is added.
            let Poll::Ready(Some(expired)) = state.timers[lane as usize].poll_expired(cx) else { return Poll::Pending };
            if let Some(entry) = state.entries.get_mut(expired.get_ref()) {
                entry.timer = None;
            }
            Poll::Ready(expired.into_inner())
        })
        .await
    }

    /// `None` if the target is no longer due. Otherwise the timer is set to fire again shortly, in case the claim
    /// changes nothing in the record.
    fn begin_claim(&self, target: &Target) -> Option<Due> {
        let (state, now) = (&mut *self.state.lock(), self.clock.now());
        let schedule = &mut state.entries.get_mut(target)?.schedule;
        let watched_pods = self.pods.checksum(&schedule.summary.pods);
        let is_due = schedule.claim_at(watched_pods, now).is_some_and(|at| at <= now.local);
        let due = is_due.then(|| schedule.begin_claim(now));
        self.set_timer(state, target);
        due
    }

    fn claimed(&self, target: &Target, due: Due) {
        self.change(target, |schedule| schedule.claimed(due));
    }

    fn claim_failed(&self, target: &Target, due: Due) {
        self.change(target, |schedule| schedule.claim_failed(due));
    }

    fn change(&self, target: &Target, change: impl FnOnce(&mut TargetSchedule)) {
        let state = &mut *self.state.lock();
        if let Some(entry) = state.entries.get_mut(target) {
            change(&mut entry.schedule);
            self.set_timer(state, target);
        }
    }

    fn set_timer(&self, state: &mut State, target: &Target) {
        let Some(Entry { schedule, timer, .. }) = state.entries.get_mut(target) else { return };
        timer.take().map(|(lane, key)| state.timers[lane as usize].remove(&key));
        if schedule.summary.lease.is_none() {
            state.leased.remove(target);
        } else if !state.leased.contains(target) {
            state.leased.insert(target.clone());
        }
        self.decofiles.inspect(target, |decofile| schedule.see_decofile(decofile));
        if schedule.is_swept_often(self.clock.now().server) && !state.swept_often.contains(target) {
            state.swept_often.insert(target.clone());
        }
        if let Some(at) = schedule.claim_at(self.pods.checksum(&schedule.summary.pods), self.clock.now()) {
            let jitter = Duration::from_micros(fastrand::u64(..MOST_JITTER_MICROS));
            let lane = if schedule.is_only_retrying() { Lane::Retries } else { Lane::News };
            *timer =
                Some((lane, state.timers[lane as usize].insert_at(target.clone(), self.clock.instant(at) + jitter)));
        }
    }
}

#[cfg(test)]
mod tests;
