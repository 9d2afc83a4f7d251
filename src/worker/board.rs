//! Every target of the cluster, and when each next wants a worker. Waiting targets cost a timer, not a slot.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use crate::{
    domain::{lease::ObservedLease, order::Rank, summary::Summary, target::Target, time::earliest},
    nats::clock::Clock,
};

/// The pod watch trails the live lists by a moment, and pods tend to change in groups.
const SETTLE: Duration = Duration::from_millis(100);
const CLAIM_AGAIN: Duration = Duration::from_secs(1);

pub struct Board {
    state: Mutex<State>,
    clock: Arc<Clock>,
    sooner: Notify,
}

#[derive(Default)]
struct State {
    entries: HashMap<Target, Entry>,
    timers: BTreeSet<(Instant, Target)>,
    /// By group of pods: the sum of their marks, and the targets that they serve.
    sums: HashMap<String, u64>,
    served: HashMap<String, HashSet<Target>>,
    pods_listed: bool,
}

struct Entry {
    /// 0 while a new watch has yet to confirm the record.
    sequence: u64,
    summary: Summary,
    lease_seen: Instant,
    /// Since when the watch has seen other pods than the record, and their sum.
    late: Option<(Instant, u64)>,
    /// A sum that a live list has been checked against already.
    checked: Option<(Option<Rank>, u64)>,
    nudged: bool,
    not_before: Option<Instant>,
    timer: Option<Instant>,
}

/// Why a target wants a worker.
pub struct Call {
    pub target: Target,
    pub watched: Option<ObservedLease>,
    pub late_sum: Option<u64>,
    pub nudged: bool,
}

impl Board {
    pub fn new(clock: Arc<Clock>) -> Self {
        Self { state: Mutex::default(), clock, sooner: Notify::new() }
    }

    pub fn rank(&self, target: &Target) -> Option<Rank> {
        self.state.lock().entries.get(target)?.summary.rank
    }

    pub fn has(&self, target: &Target) -> bool {
        self.state.lock().entries.contains_key(target)
    }

    pub fn targets(&self) -> Vec<Target> {
        self.state.lock().entries.keys().cloned().collect()
    }

    pub fn notified(&self) -> Vec<(Target, bool)> {
        self.state
            .lock()
            .entries
            .iter()
            .filter_map(|(target, entry)| Some((target.clone(), entry.summary.notified?)))
            .collect()
    }

    pub fn observe(&self, target: &Target, sequence: u64, summary: Summary) {
        let mut state = self.state.lock();
        let old = state.entries.get(target);
        if old.map_or(0, |old| old.sequence) >= sequence {
            return;
        }
        let lease_seen =
            old.filter(|old| old.summary.lease == summary.lease).map_or_else(Instant::now, |old| old.lease_seen);
        let (checked, nudged) = old.map_or((None, false), |old| (old.checked, old.nudged && summary.open));
        state.remove(target);
        for group in &summary.pods.groups {
            state.served.entry(group.clone()).or_default().insert(target.clone());
        }
        let entry = Entry { sequence, summary, lease_seen, late: None, checked, nudged, not_before: None, timer: None };
        state.entries.insert(target.clone(), entry);
        self.schedule(&mut state, target);
    }

    pub fn forget(&self, target: &Target, sequence: u64) {
        let mut state = self.state.lock();
        if state.entries.get(target).is_some_and(|entry| entry.sequence <= sequence) {
            state.remove(target);
        }
    }

    /// A new watch begins. Records that it has not brought by [`Self::relisted`] are gone.
    pub fn relist(&self) {
        self.state.lock().entries.values_mut().for_each(|entry| entry.sequence = 0);
    }

    pub fn relisted(&self) {
        self.targets().iter().for_each(|target| self.forget(target, 0));
    }

    /// The Decofile has changed, which an event that still waits should hear of.
    pub fn nudge(&self, target: &Target) {
        self.change(target, |entry| entry.nudged = entry.summary.open);
    }

    /// This worker has answered `call`.
    pub fn answered(&self, call: &Call) {
        self.change(&call.target, |entry| {
            entry.checked = call.late_sum.map(|sum| (entry.summary.rank, sum)).or(entry.checked);
            entry.nudged &= !call.nudged;
        });
    }

    /// Adds to a group's sum, and gives the targets that its pods serve.
    pub fn count_pods(&self, group: &str, difference: u64) -> Vec<Target> {
        let mut state = self.state.lock();
        match state.sums.remove(group).unwrap_or(0).wrapping_add(difference) {
            0 => {}
            sum => drop(state.sums.insert(group.into(), sum)),
        }
        let targets: Vec<Target> = state.served.get(group).into_iter().flatten().cloned().collect();
        targets.iter().for_each(|target| self.schedule(&mut state, target));
        targets
    }

    pub fn pods_listed(&self) {
        self.state.lock().pods_listed = true;
        self.targets().iter().for_each(|target| self.change(target, |_| ()));
    }

    /// Waits until a target wants a worker.
    pub async fn wanted(&self) {
        loop {
            let first = self.state.lock().timers.first().map(|(at, _)| *at);
            match first {
                Some(at) if at <= Instant::now() => return,
                Some(at) => drop(tokio::time::timeout_at(at, self.sooner.notified()).await),
                None => self.sooner.notified().await,
            }
        }
    }

    /// The target that has waited longest. It is called again shortly, unless its record changes.
    pub fn call(&self) -> Option<Call> {
        let mut state = self.state.lock();
        let target = state.timers.first().filter(|(at, _)| *at <= Instant::now())?.1.clone();
        let entry = state.entries.get_mut(&target)?;
        entry.not_before = Some(Instant::now() + CLAIM_AGAIN);
        let watched =
            entry.summary.lease.map(|lease| ObservedLease { lease, unchanged_for: entry.lease_seen.elapsed() });
        let (late_sum, nudged) = (entry.late.map(|(_, sum)| sum), entry.nudged);
        self.schedule(&mut state, &target);
        Some(Call { target, watched, late_sum, nudged })
    }

    fn change(&self, target: &Target, change: impl FnOnce(&mut Entry)) {
        let mut state = self.state.lock();
        state.entries.get_mut(target).map(change);
        self.schedule(&mut state, target);
    }

    fn schedule(&self, state: &mut State, target: &Target) {
        let Some(entry) = state.entries.get_mut(target) else { return };
        let (summary, now) = (&entry.summary, Instant::now());
        let sum = summary
            .pods
            .groups
            .iter()
            .filter_map(|group| state.sums.get(group))
            .fold(0, |a: u64, b| a.wrapping_add(*b));
        let late = state.pods_listed
            && sum != summary.pods.sum
            && entry.checked != Some((summary.rank, sum))
            && summary.serves_new_pods(self.clock.now().server);
        entry.late = late.then(|| (entry.late.map_or(now, |(since, _)| since), sum));
        let at = match summary.lease {
            Some(lease) => entry.lease_seen.checked_add(lease.length()),
            None if entry.nudged => Some(now),
            None => earliest(
                summary.due_at.map(|at| self.clock.instant(self.clock.now().local_time_of(at))),
                entry.late.map(|(since, _)| since + SETTLE),
            ),
        };
        // Workers that all wake at one instant would all read the record, and all but one in vain.
        let at = at.map(|at| at.max(entry.not_before.unwrap_or(at)) + Duration::from_micros(fastrand::u64(..10_000)));
        if let Some(old) = std::mem::replace(&mut entry.timer, at) {
            state.timers.remove(&(old, target.clone()));
        }
        if let Some(at) = at {
            if state.timers.first().is_none_or(|(first, _)| at < *first) {
                self.sooner.notify_one();
            }
            state.timers.insert((at, target.clone()));
        }
    }
}

impl State {
    fn remove(&mut self, target: &Target) {
        let Some(entry) = self.entries.remove(target) else { return };
        if let Some(at) = entry.timer {
            self.timers.remove(&(at, target.clone()));
        }
        for group in &entry.summary.pods.groups {
            if self.served.get_mut(group).is_some_and(|targets| targets.remove(target) && targets.is_empty()) {
                self.served.remove(group);
            }
        }
    }
}
