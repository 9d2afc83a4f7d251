//! What a cluster's workers have stored about one target. Every change to it is a compare-and-swap.
//!
//! Any worker may add a version, change the gate, ask for a comparison, or report a request that it abandoned.
//! The rest belongs to the lease owner, which works on a copy and saves that each time it renews its lease.

pub mod head;
pub mod lease;
pub mod plan;
pub mod progress;
pub mod routes;
pub mod schedule;
pub mod summary;
pub mod sync;
pub mod unconfirmed;

use std::collections::BTreeMap;

use bytes::Bytes;

use self::head::HeadId;
use super::{
    event::order::Rank,
    gate::{Gate, outline::Routes},
    record::{
        head::Head,
        lease::{Lease, ObservedLease},
        progress::PodProgress,
        sync::{KnownValues, PodSync},
        unconfirmed::UnconfirmedSend,
    },
    site::{SiteChecksum, pod::Pod},
    time::Millis,
};
use crate::domain::versions::{Versions, stack::Placement, version::Version};

/// The most pods whose failing answers a record keeps. A record must fit one message, however many pods fail.
const MOST_DETAILS: usize = 32;
/// The end of an unlimited catch-up time. The record then need not say which pods are owed the head.
const NEVER: Millis = Millis(i64::MAX);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub head: Option<Head>,
    pub versions: Versions,
    pub lease: Option<Lease>,
    /// What the owner may be sending. If it dies, any of that may still reach a pod.
    pub sending: Option<UnconfirmedSend>,
    /// What a worker may have left on its way to any of the pods. The owner moves it into each pod's progress.
    pub abandoned: Option<UnconfirmedSend>,
    /// When a worker should next take the lease, while nobody has it.
    pub due_at: Option<Millis>,
    /// Each pod's progress, by the pod's UID.
    pub progress: BTreeMap<String, PodProgress>,
    /// The pods as they were last listed.
    pub pods: SiteChecksum,
    /// Whether the condition was True when it was last seen, for the gauge while Kubernetes cannot be read.
    pub notified: Option<bool>,
    /// When a worker last set out to store a dead letter. While it is unset, a delivery has no letters to close.
    pub letter_begun_at: Option<Millis>,
    /// Any worker raises this counter to have the owner ask every pod for its revision.
    pub comparisons_asked: u64,
    /// The value of `comparisons_asked` when the owner last began to ask the pods.
    pub comparisons_begun: u64,
    pub values: KnownValues,
    pub gate: Gate,
}

/// What the owner does with its lease when it saves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LeaseAction {
    Renew,
    /// The lease no longer names its worker, and so lasts its whole length.
    RenewUnnamed,
    Release {
        due_at: Option<Millis>,
    },
}

impl Record {
    pub fn head_id(&self) -> Option<HeadId> {
        self.head.as_ref().map(Head::id)
    }

    /// The head, if it is still the one with this id.
    pub fn head_at(&mut self, id: HeadId) -> Option<&mut Head> {
        self.head.as_mut().filter(|head| head.id() == id)
    }

    /// The head, if it is the delivery of the event with this rank.
    pub fn head_of(&self, rank: Rank) -> Option<&Head> {
        self.head.as_ref().filter(|head| head.rank() == Some(rank))
    }

    pub fn newest_version(&self) -> Option<&Version> {
        self.head.as_ref().map(|head| &head.version)
    }

    /// All versions, oldest first, given the `log` of those that have been saved.
    pub fn all_versions(&self, log: Vec<Version>) -> Vec<Version> {
        let mut all: BTreeMap<u64, Version> = log.into_iter().map(|version| (version.number, version)).collect();
        for mut version in self.versions.unsaved.iter().chain(self.newest_version()).cloned() {
            // A withdrawal rewrites versions in the record first, so the record's copy wins. Only an earlier release's
            // head knows less than its entry in the log.
            all.get(&version.number).into_iter().for_each(|saved| version.learn_from(saved));
            all.insert(version.number, version);
        }
        all.into_values().collect()
    }

    /// Whether the cluster had the target's Decofile when its workers last looked.
    pub fn shows_decofile(&self) -> bool {
        !self.versions.lacks_decofile && (self.head.is_some() || !self.versions.claims.0.is_empty())
    }

    /// Notes that `saved` is in the store of versions. An earlier release's head takes its missing value from `saved`.
    pub fn note_saved(&mut self, saved: &Version) {
        // A withdrawal may have rewritten the version while it was being saved.
        let is_saved =
            |it: &Version| (it.number, it.below, &it.withdrawn) == (saved.number, saved.below, &saved.withdrawn);
        self.versions.unsaved.retain(|version| !is_saved(version));
        if let Some(head) = self.head.as_mut().filter(|head| head.version.number == saved.number) {
            head.version.learn_from(saved);
        }
    }

    pub fn stale_pods(&self) -> usize {
        let head = self.head.as_ref().map(Head::content_id);
        head.map_or(0, |head| self.progress.values().filter(|pod| pod.sync.is_stale(head)).count())
    }

    pub fn is_owned_by(&self, lease_id: u64) -> bool {
        self.lease.is_some_and(|lease| lease.id == lease_id)
    }

    /// Has a lease owner look at the gate, and compare the pods with the head.
    pub fn wake_owner(&mut self, now: Millis) {
        if self.head.is_some() {
            self.ask_for_comparison();
            self.due_at = Some(now);
        }
    }

    /// Makes a new version of `head`, or delivers the newest version again if `head` is a replay of that.
    pub fn replace_head(&mut self, mut head: Head, placement: Placement, now: Millis) {
        let is_replayed = |old: &&Head| {
            head.event.as_ref().is_some_and(|event| old.is_of(event) && old.version.revision == event.revision)
        };
        if let Some(old) = &self.head {
            head.routes_before =
                if is_replayed(&old) { old.routes_before } else { old.routes().or(Some(Routes::UNKNOWN)) };
        }
        head.version = match self.head.as_ref().filter(is_replayed) {
            Some(old) => Version { value: head.version.value, ..old.version.clone() },
            None => self.versions.add(head.version, placement, self.head.as_ref().map(|old| &old.version), now),
        };
        // The owner starts to send the head without another write.
        if self.lease.is_some() {
            UnconfirmedSend::add(&mut self.sending, UnconfirmedSend::about(&head.version.revision));
        }
        // Only the first run of a publish is sent without asking the pods first. After a deploy or a replay, a pod may
        // have the content already.
        if head.event.as_ref().is_none_or(|event| event.letter.is_some()) {
            self.ask_for_comparison();
        }
        (self.head, self.due_at, self.gate.rollouts_checked) = (Some(head), Some(now), 0);
    }

    /// Takes the lease if it is free or has expired, and gives the new owner its own copy to work on.
    pub fn take_lease(&mut self, mine: Lease, observed: Option<ObservedLease>) -> Option<Self> {
        if self.lease.is_some_and(|held| !observed.is_some_and(|observed| observed.has_expired(&held))) {
            return None;
        }
        if let Some(inherited) = self.sending.take() {
            UnconfirmedSend::add(&mut self.abandoned, inherited);
        }
        self.lease = Some(mine);
        self.sending = self.head.as_ref().map(|head| UnconfirmedSend::about(&head.version.revision));
        let copy = self.clone();
        self.keep_abandoned_for_successor();
        Some(copy)
    }

    /// Saves the owner's copy over `stored`, unless the lease is no longer its own.
    ///
    /// The lease is not released if another worker has stored something meanwhile that the owner must act on.
    pub fn save_to(&self, stored: &mut Self, lease_id: u64, action: LeaseAction) {
        let Some(lease) = stored.lease.filter(|lease| lease.id == lease_id) else { return };
        let more_to_do = stored.head_id() > self.head_id()
            || stored.gate != self.gate
            || stored.abandoned.is_some()
            || stored.comparisons_asked != self.comparisons_asked;
        let mut next = self.clone();
        next.merge_from(stored);
        let worker = lease.worker.filter(|_| action != LeaseAction::RenewUnnamed);
        next.lease = Some(Lease { renewals: lease.renewals.wrapping_add(1), worker, ..lease });
        if let LeaseAction::Release { due_at } = action
            && !more_to_do
        {
            next.release(due_at);
        }
        if next.lease.is_some() {
            next.keep_abandoned_for_successor();
        }
        *stored = next;
    }

    /// Takes into the owner's copy what other workers may have changed in `stored`, which the copy is saved over.
    pub fn merge_from(&mut self, stored: &Self) {
        self.merge_shared_from(stored);
        self.sending.clone_from(&stored.sending);
        if let Some(abandoned) = &stored.abandoned {
            UnconfirmedSend::add(&mut self.abandoned, abandoned.clone());
        }
        self.letter_begun_at = stored.letter_begun_at;
    }

    /// Takes the gate and the versions from `stored`, with a newer head or a later stage of the same head.
    pub fn merge_shared_from(&mut self, stored: &Self) {
        if stored.head_id() > self.head_id() {
            self.head.clone_from(&stored.head);
        } else if let Some(theirs) = &stored.head
            && let Some(ours) = self.head_at(theirs.id())
        {
            ours.advance(theirs.stage.clone());
            ours.result_begun |= theirs.result_begun;
            let own = std::mem::replace(&mut ours.version, theirs.version.clone());
            ours.version.learn_from(&own);
        }
        self.gate.clone_from(&stored.gate);
        self.versions.clone_from(&stored.versions);
        self.comparisons_asked = stored.comparisons_asked;
    }

    fn release(&mut self, due_at: Option<Millis>) {
        self.lease = None;
        self.sending = None;
        self.due_at = due_at;
    }

    /// Notes that an owner stopped before its work was done, or found its lease gone. `sent` is what it had sent.
    pub fn abandon(&mut self, lease_id: u64, sent: Option<UnconfirmedSend>, now: Millis) {
        let mut sending = None;
        if self.is_owned_by(lease_id) {
            sending = self.sending.take();
            self.release(None);
        }
        for unconfirmed in sending.into_iter().chain(sent) {
            UnconfirmedSend::add(&mut self.abandoned, unconfirmed);
        }
        self.due_at = self.head.as_ref().map(|_| now);
    }

    /// The owner's copy has the abandoned sends now. The stored record counts them as the owner's own, so that they
    /// are not reported to it twice, and its successor still inherits them if it dies.
    fn keep_abandoned_for_successor(&mut self) {
        if let Some(abandoned) = self.abandoned.take() {
            UnconfirmedSend::add(&mut self.sending, abandoned);
        }
    }

    /// Notes what a failing pod has said.
    pub fn set_detail(&mut self, uid: &str, detail: &str) {
        let has_room = || self.progress.values().filter(|pod| !pod.detail.is_empty()).count() < MOST_DETAILS;
        if !detail.is_empty()
            && has_room()
            && let Some(progress) = self.progress.get_mut(uid)
        {
            progress.detail = detail.into();
        }
    }

    pub fn ask_for_comparison(&mut self) {
        self.comparisons_asked = self.comparisons_asked.wrapping_add(1);
    }

    /// Whether the newest version was found, and no other content has to be kept off the pods yet. Pods load a changed
    /// stored copy by themselves, which may stand only while the event that claims it is free to pass the gate.
    pub fn is_only_watched(&self) -> bool {
        let Self { versions, gate, .. } = self;
        let has_changed = self.newest_version().and_then(|found| versions.stored_copy_differs(found)) == Some(true);
        let is_stopped = gate.holds.is_held() || versions.stored_copy.as_ref().is_some_and(|copy| copy.is_judged);
        versions.has_stopped_nothing && versions.waiting_deploy().is_none() && !(has_changed && is_stopped)
    }

    pub fn comparison_is_due(&self) -> bool {
        self.comparisons_asked != self.comparisons_begun
    }

    /// The time from which the pod with this UID is no longer retried with `head`.
    pub fn retries_end(&self, head: &Head, uid: &str) -> Millis {
        if head.is_open() {
            head.give_up_at
        } else if self.gate.is_unproven(uid) {
            // `--catch-up` must not leave a pod with content that failed its canary.
            NEVER
        } else {
            head.give_up_at.max(head.catch_up_until)
        }
    }

    /// Brings the progress in line with the pods that exist now.
    pub fn track_pods(&mut self, pods: &[Pod], head: &Head, now: Millis) {
        let serves_new_pods = (head.is_open() || now < head.catch_up_until) && !self.is_only_watched();
        let (abandoned, asks_all) = (self.abandoned.take(), self.comparison_is_due());
        self.comparisons_begun = self.comparisons_asked;
        let mut old = std::mem::take(&mut self.progress);
        let has_died = |pod: &&Pod| {
            old.get(&pod.uid)
                .is_some_and(|known| known.container_start != pod.container_start && known.has_confirmed(head))
        };
        if self.gate.open_bake_of(&head.version).is_some()
            && let Some(head) = self.head_at(head.id())
        {
            let deaths = pods.iter().filter(has_died).count().try_into().unwrap_or(u32::MAX);
            head.upkeep.deaths = head.upkeep.deaths.saturating_add(deaths);
        }
        for pod in pods {
            let mut progress = match old.remove(&pod.uid) {
                Some(known) if known.container_start == pod.container_start => known,
                // A request that is still on its way can reach the restarted container too.
                known => {
                    PodProgress { unconfirmed: known.and_then(|known| known.unconfirmed), ..PodProgress::new(pod) }
                }
            };
            if let Some(abandoned) = &abandoned {
                progress.add_abandoned_send(abandoned.clone(), &head.version.revision);
            }
            progress.sync.to_ask |= asks_all;
            let becomes_owed = serves_new_pods && head.catch_up_until != NEVER;
            progress.is_owed = (progress.is_owed || becomes_owed) && !progress.has_confirmed(head);
            if pod.address.is_err() {
                progress.sync = PodSync::default();
            }
            self.progress.insert(pod.uid.clone(), progress);
        }
    }
}

/// The state of a key in the state bucket as it was read. A write succeeds only while the key is still in that state.
#[derive(Clone, Debug, PartialEq)]
pub struct KeyState {
    /// The sequence of the key's message, or 0 for a key that is not there.
    pub sequence: u64,
    /// The NATS connection on which the key was read. A wiped server hands out the same sequences again, so a sequence
    /// means nothing on a later connection.
    pub connection: u64,
    /// The stored bytes, if a later release wrote fields in them that a rewrite must keep.
    pub original: Option<Bytes>,
}

impl KeyState {
    pub fn absent(connection: u64) -> Self {
        Self { sequence: 0, connection, original: None }
    }

    pub fn exists(&self) -> bool {
        self.sequence > 0
    }
}
