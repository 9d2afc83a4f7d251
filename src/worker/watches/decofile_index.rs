//! The little that is kept of each watched Decofile.

use std::collections::HashMap;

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
    /// The first listing is complete.
    listed: bool,
}

struct Entry {
    /// Without its conditions.
    decofile: Decofile,
    fingerprint: u64,
    notified: Option<bool>,
    /// False while a new listing has yet to bring it again.
    confirmed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DecofileChange {
    Appeared,
    Changed,
    /// Another Decofile has its name now.
    Replaced,
    Deleted,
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
                gone.map(|(target, _)| (target, DecofileChange::Deleted)).collect()
            }
            WatchEvent::Gone((target, _)) => {
                state.entries.remove(&target);
                vec![(target, DecofileChange::Deleted)]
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

    /// Differs from an earlier one if something has changed since that an event could be waiting for.
    pub fn fingerprint(&self, target: &Target) -> Option<u64> {
        self.state.lock().entries.get(target).map(|entry| entry.fingerprint)
    }

    pub fn uid(&self, target: &Target) -> Option<String> {
        self.state.lock().entries.get(target).map(|entry| entry.decofile.uid.clone())
    }

    pub fn deployment_id(&self, target: &Target) -> Option<String> {
        self.state.lock().entries.get(target).map(|entry| entry.decofile.deployment_id.clone())
    }

    /// Looks at a target's Decofile, unless it is too early to say that there is none.
    pub fn inspect(&self, target: &Target, look: impl FnOnce(Option<&Decofile>)) {
        let state = self.state.lock();
        match state.entries.get(target) {
            None if !state.listed => {}
            entry => look(entry.map(|entry| &entry.decofile)),
        }
    }

    /// Whether the first listing is complete.
    pub fn is_listed(&self) -> bool {
        self.state.lock().listed
    }

    pub fn targets(&self) -> Vec<Target> {
        self.state.lock().entries.keys().cloned().collect()
    }

    /// Describes the first `most` Decofiles that sort after `after`, in order. `None` until the first listing is complete.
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

    /// False until the first listing is complete.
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
