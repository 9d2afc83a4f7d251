//! The little that is kept of each watched pod, by the groups that it is in. No token is kept.

use std::{
    collections::{HashMap, HashSet},
    net::SocketAddr,
};

use parking_lot::Mutex;

use crate::{
    domain::{
        fingerprint,
        site::{Group, SiteChecksum, pod::Pod},
    },
    k8s::{
        pods::Neighbourhood,
        watch::{PodKind, WatchEvent},
    },
};

#[derive(Default)]
pub struct PodIndex(Mutex<State>);

/// Names and UIDs are kept as fingerprints, since there are as many as there are pods.
#[derive(Default)]
struct State {
    pods: HashMap<Key, Entry>,
    groups: HashMap<u64, Vec<Key>>,
    /// How many pods each namespace has.
    namespaces: HashMap<u64, usize>,
    /// The watches whose first listing is complete.
    listed: HashSet<PodKind>,
}

/// A pod whose label changes leaves one watch and enters the other, in either order.
type Key = (PodKind, u64);

#[derive(PartialEq)]
struct Entry {
    namespace: u64,
    groups: Vec<u64>,
    is_knative: bool,
    checksum: u64,
    address: Option<SocketAddr>,
    container_start: u64,
    /// False while a new listing has yet to bring this pod again.
    confirmed: bool,
}

impl Entry {
    fn new(namespace: &str, pod: &Pod) -> Self {
        let id = pod.deployment_id.as_deref().unwrap_or("");
        let labels = [(Group::Id, id), (Group::Revision, &pod.owner.revision), (Group::Service, &pod.owner.service)];
        let labels = labels.into_iter().filter(|(_, value)| !value.is_empty());
        Self {
            namespace: fingerprint([namespace]),
            groups: labels.map(|(group, value)| group_key(&group.name(namespace, value))).collect(),
            is_knative: !pod.owner.revision.is_empty(),
            checksum: pod.checksum(),
            address: pod.address.ok(),
            container_start: pod.container_start,
            confirmed: true,
        }
    }
}

pub fn group_key(name: &str) -> u64 {
    fingerprint([name])
}

impl PodIndex {
    /// Gives the keys of the groups whose pods have changed.
    pub fn apply(&self, kind: PodKind, event: WatchEvent<(String, Pod)>) -> Vec<u64> {
        let state = &mut *self.0.lock();
        match event {
            WatchEvent::Listing => {
                state.pods.iter_mut().filter(|(key, _)| key.0 == kind).for_each(|(_, pod)| pod.confirmed = false);
                Vec::new()
            }
            WatchEvent::Listed => {
                state.listed.insert(kind);
                let gone = state.pods.iter().filter(|(key, pod)| key.0 == kind && !pod.confirmed);
                let gone: Vec<Key> = gone.map(|(key, _)| *key).collect();
                gone.into_iter().flat_map(|key| state.remove(key)).collect()
            }
            WatchEvent::Gone((_, pod)) => state.remove((kind, fingerprint([&*pod.uid]))),
            WatchEvent::Present((namespace, pod)) => {
                state.put((kind, fingerprint([&*pod.uid])), Entry::new(&namespace, &pod))
            }
        }
    }

    /// The checksum that a live lookup of the site's pods would give now. `None` until the pods have been listed.
    pub fn checksum(&self, site: &SiteChecksum) -> Option<u64> {
        let state = self.0.lock();
        let pods = || state.members(site.groups.iter().chain(&site.services));
        state.is_listed().then(|| pods().map(|pod| pod.checksum).fold(0, u64::wrapping_add))
    }

    /// The address and container start of each serving pod in these groups. `None` until the pods have been listed.
    pub fn serving(&self, groups: &[String]) -> Option<Vec<(SocketAddr, u64)>> {
        let state = self.0.lock();
        state
            .is_listed()
            .then(|| state.members(groups).filter_map(|pod| Some((pod.address?, pod.container_start))).collect())
    }

    pub fn neighbourhood(&self, namespace: &str, deployment_id: &str) -> Neighbourhood {
        let (state, group) = (self.0.lock(), Group::Id.name(namespace, deployment_id));
        let own = state.members([&group]).filter(|pod| pod.is_knative).count();
        // A namespace without pods counts as shared, since the site's first pod may turn out not to be Knative's.
        let is_alone = state.is_listed() && state.namespaces.get(&fingerprint([namespace])) == Some(&own);
        if is_alone { Neighbourhood::Alone } else { Neighbourhood::Shared }
    }
}

impl State {
    fn is_listed(&self) -> bool {
        self.listed.contains(&PodKind::Labelled) && self.listed.contains(&PodKind::UnlabelledRevision)
    }

    /// Each pod once, however many of the groups it is in.
    fn members<'a>(&self, groups: impl IntoIterator<Item = &'a String>) -> impl Iterator<Item = &Entry> {
        let keys: HashSet<&Key> =
            groups.into_iter().filter_map(|name| self.groups.get(&group_key(name))).flatten().collect();
        keys.into_iter().filter_map(|key| self.pods.get(key))
    }

    fn put(&mut self, key: Key, entry: Entry) -> Vec<u64> {
        if let Some(old) = self.pods.get_mut(&key) {
            old.confirmed = true;
            if *old == entry {
                return Vec::new();
            }
        }
        let mut changed = self.remove(key);
        for group in &entry.groups {
            self.groups.entry(*group).or_default().push(key);
            changed.push(*group);
        }
        *self.namespaces.entry(entry.namespace).or_default() += 1;
        self.pods.insert(key, entry);
        changed
    }

    fn remove(&mut self, key: Key) -> Vec<u64> {
        let Some(old) = self.pods.remove(&key) else { return Vec::new() };
        for group in &old.groups {
            let mut members = self.groups.remove(group).unwrap_or_default();
            members.retain(|member| *member != key);
            if !members.is_empty() {
                self.groups.insert(*group, members);
            }
        }
        if let Some(count @ 2..) = self.namespaces.remove(&old.namespace) {
            self.namespaces.insert(old.namespace, count - 1);
        }
        old.groups
    }
}
