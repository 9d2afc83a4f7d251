//! The little that is kept of each watched Decofile.

use std::collections::HashMap;

use crate::{
    domain::{condition::observed_condition, decofile::Decofile, fingerprint, target::Target},
    k8s::watch::WatchEvent,
};

#[derive(Default)]
pub struct Known {
    decofiles: HashMap<Target, Entry>,
    listed: bool,
}

struct Entry {
    uid: u64,
    /// Changes with whatever an event may be waiting for, and not with conditions.
    stamp: u64,
    deployment_id: String,
    notified: Option<bool>,
    confirmed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Appeared,
    Changed,
    Replaced,
    Deleted,
}

impl Known {
    pub fn see(&mut self, seen: WatchEvent<(Target, Decofile)>, condition_type: &str) -> Vec<(Target, Change)> {
        match seen {
            WatchEvent::Listing => {
                self.decofiles.values_mut().for_each(|entry| entry.confirmed = false);
                Vec::new()
            }
            WatchEvent::Listed => {
                self.listed = true;
                self.decofiles
                    .extract_if(|_, entry| !entry.confirmed)
                    .map(|(target, _)| (target, Change::Deleted))
                    .collect()
            }
            WatchEvent::Gone((target, _)) => {
                self.decofiles.remove(&target);
                vec![(target, Change::Deleted)]
            }
            WatchEvent::Present((target, decofile)) => {
                let stored = format!("{} {:?} {:?}", decofile.generation, decofile.stored_commit, decofile.storage);
                let (uid, stamp) = (fingerprint([&*decofile.uid]), fingerprint([&*decofile.uid, &stored]));
                let notified = observed_condition(condition_type, &decofile.conditions).map(|it| it.notified);
                let entry = Entry { uid, stamp, deployment_id: decofile.deployment_id, notified, confirmed: true };
                let change = match self.decofiles.insert(target.clone(), entry) {
                    None => Change::Appeared,
                    Some(old) if old.uid != uid => Change::Replaced,
                    Some(old) if old.stamp != stamp => Change::Changed,
                    Some(_) => return Vec::new(),
                };
                vec![(target, change)]
            }
        }
    }

    pub fn stamp(&self, target: &Target) -> Option<u64> {
        self.decofiles.get(target).map(|entry| entry.stamp)
    }

    pub fn deployment_id(&self, target: &Target) -> Option<String> {
        self.decofiles.get(target).map(|entry| entry.deployment_id.clone())
    }

    pub fn has(&self, target: &Target, uid: &str) -> bool {
        self.decofiles.get(target).is_some_and(|entry| entry.uid == fingerprint([uid]))
    }

    /// False until the first listing is complete.
    pub fn lacks(&self, target: &Target) -> bool {
        self.listed && !self.decofiles.contains_key(target)
    }

    /// `None` until the first listing is complete.
    pub fn notified(&self) -> Option<Vec<(Target, bool)>> {
        let conditions = self.decofiles.iter().filter_map(|(target, entry)| Some((target.clone(), entry.notified?)));
        self.listed.then(|| conditions.collect())
    }
}
