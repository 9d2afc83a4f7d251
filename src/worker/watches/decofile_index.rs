//! The little that is kept of each watched Decofile.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::{
    domain::{
        site::{condition::observed_condition, decofile::Decofile},
        target::Target,
    },
    k8s::watch::WatchEvent,
};

pub struct DecofileIndex {
    condition_type: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    entries: HashMap<Target, Entry>,
    /// True once the first listing is complete.
    listed: bool,
    /// When each namespace last lost a Decofile.
    last_deletions: HashMap<String, Instant>,
}

struct Entry {
    /// The Decofile without its conditions.
    decofile: Decofile,
    fingerprint: u64,
    notified: Option<bool>,
    /// False while a new listing has yet to bring this Decofile again.
    confirmed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DecofileChange {
    Appeared,
    Changed,
    /// A Decofile with another UID now has the target's name.
    Replaced,
    Deleted,
}

impl State {
    fn deleted(&mut self, target: Target) -> (Target, DecofileChange) {
        self.last_deletions.insert(target.namespace().into(), Instant::now());
        (target, DecofileChange::Deleted)
    }
}

impl DecofileIndex {
    pub fn new(condition_type: String) -> Self {
        Self { condition_type, state: Mutex::default() }
    }

    pub(super) fn apply(&self, event: WatchEvent<(Target, Decofile)>) -> Vec<(Target, DecofileChange)> {
        let state = &mut *self.state.lock();
        match event {
            WatchEvent::Listing => {
                state.entries.values_mut().for_each(|entry| entry.confirmed = false);
                Vec::new()
            }
            WatchEvent::Listed => {
                state.listed = true;
                let gone = state.entries.extract_if(|_, entry| !entry.confirmed);
                let gone: Vec<Target> = gone.map(|(target, _)| target).collect();
                gone.into_iter().map(|target| state.deleted(target)).collect()
            }
            WatchEvent::Gone((target, _)) => {
                state.entries.remove(&target);
                vec![state.deleted(target)]
            }
            WatchEvent::Present((target, decofile)) => {
                let entry = self.entry(decofile);
                let (uid, fingerprint) = (entry.decofile.uid.clone(), entry.fingerprint);
                let change = match state.entries.insert(target.clone(), entry) {
                    None => DecofileChange::Appeared,
                    Some(old) if old.decofile.uid != uid => DecofileChange::Replaced,
                    Some(old) if old.fingerprint != fingerprint => DecofileChange::Changed,
                    Some(_) => return Vec::new(),
                };
                vec![(target, change)]
            }
        }
    }

    fn entry(&self, decofile: Decofile) -> Entry {
        Entry {
            fingerprint: decofile.fingerprint(),
            notified: observed_condition(&self.condition_type, &decofile.conditions).map(|it| it.notified),
            decofile: Decofile { conditions: Vec::new(), ..decofile },
            confirmed: true,
        }
    }

    /// A checksum of the Decofile, which changes with anything that an event could be waiting for.
    pub fn fingerprint(&self, target: &Target) -> Option<u64> {
        self.state.lock().entries.get(target).map(|entry| entry.fingerprint)
    }

    pub fn uid(&self, target: &Target) -> Option<String> {
        self.state.lock().entries.get(target).map(|entry| entry.decofile.uid.clone())
    }

    pub fn deployment_id(&self, target: &Target) -> Option<String> {
        self.state.lock().entries.get(target).map(|entry| entry.decofile.deployment_id.clone())
    }

    /// Calls `look` with the target's Decofile, or with `None` if there is none. Until the first listing is complete,
    /// `look` is not called for a target that has not been seen.
    pub fn inspect(&self, target: &Target, look: impl FnOnce(Option<&Decofile>)) {
        let state = self.state.lock();
        match state.entries.get(target) {
            None if !state.listed => {}
            entry => look(entry.map(|entry| &entry.decofile)),
        }
    }

    /// Whether the namespace has a Decofile, or has had one within `span`. `None` until the first listing is complete.
    pub fn has_used(&self, namespace: &str, span: Duration) -> Option<bool> {
        let mut state = self.state.lock();
        state.last_deletions.retain(|_, at| at.elapsed() < span);
        let has_one = state.entries.keys().any(|target| target.namespace() == namespace);
        state.listed.then(|| has_one || state.last_deletions.contains_key(namespace))
    }

    /// Whether the first listing is complete.
    pub fn is_listed(&self) -> bool {
        self.state.lock().listed
    }

    pub fn targets(&self) -> Vec<Target> {
        self.state.lock().entries.keys().cloned().collect()
    }

    /// Describes the first `most` Decofiles that sort after `after`, in order. `None` until the first listing is
    /// complete.
    pub fn page_after<T>(
        &self,
        after: Option<&Target>,
        most: usize,
        describe: impl Fn(&Target, &Decofile) -> T,
    ) -> Option<Vec<T>> {
        let state = self.state.lock();
        let mut later: Vec<_> = state.entries.iter().filter(|(target, _)| Some(*target) > after).collect();
        if later.len() > most {
            later.select_nth_unstable_by_key(most, |(target, _)| *target);
            later.truncate(most);
        }
        later.sort_unstable_by_key(|(target, _)| *target);
        state.listed.then(|| later.into_iter().map(|(target, entry)| describe(target, &entry.decofile)).collect())
    }

    pub fn has(&self, target: &Target, uid: &str) -> bool {
        self.state.lock().entries.get(target).is_some_and(|entry| entry.decofile.uid == uid)
    }

    /// Whether the target is known to have no Decofile. False until the first listing is complete.
    pub fn lacks(&self, target: &Target) -> bool {
        let state = self.state.lock();
        state.listed && !state.entries.contains_key(target)
    }

    /// Whether each Decofile's condition is True. `None` until the first listing is complete.
    pub fn notified(&self) -> Option<Vec<(Target, bool)>> {
        let state = self.state.lock();
        let conditions = state.entries.iter().filter_map(|(target, entry)| Some((target.clone(), entry.notified?)));
        state.listed.then(|| conditions.collect())
    }
}
