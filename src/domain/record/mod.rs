//! What a cluster's workers have stored about one target. Every change to it is a compare-and-swap.
//!
//! Any worker may replace the head with a newer one, change the gate, ask for a comparison, or report a
//! request that it abandoned.
//! The rest belongs to the lease owner, which works on a copy and saves that each time it renews its lease.

pub mod head;
pub mod lease;
pub mod plan;
pub mod progress;
pub mod schedule;
pub mod summary;
pub mod sync;
pub mod unconfirmed;

use std::collections::BTreeMap;

use bytes::Bytes;

use super::{
    event::{Event, order::Rank},
    gate::Gate,
    record::{
        head::{Head, Stage},
        lease::{Lease, ObservedLease},
        progress::PodProgress,
        sync::{KnownValues, PodSync},
        unconfirmed::UnconfirmedSend,
    },
    site::{SiteChecksum, decofile::Decofile, pod::Pod},
    time::Millis,
};

/// A record must fit one message, however many pods fail.
const MOST_DETAILS: usize = 32;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub head: Option<Head>,
    pub lease: Option<Lease>,
    /// What the owner may be sending. If it dies, any of that may still reach a pod.
    pub sending: Option<UnconfirmedSend>,
    /// What a worker may have left on its way to any of the pods. The owner moves it into each pod's progress.
    pub abandoned: Option<UnconfirmedSend>,
    /// When a worker should next take the lease, while nobody has it.
    pub due_at: Option<Millis>,
    /// By pod UID.
    pub progress: BTreeMap<String, PodProgress>,
    /// The pods as they were last listed.
    pub pods: SiteChecksum,
    /// Whether the condition was True when it was last seen, for the gauge while Kubernetes cannot be read.
    pub notified: Option<bool>,
    /// When a worker last set out to store a dead letter. While it is unset, a delivery has no letters to close.
    pub letter_begun_at: Option<Millis>,
    /// Any worker raises this to have the owner ask every pod for its revision.
    pub comparisons_asked: u64,
    /// The value of that when the owner last did so.
    pub comparisons_begun: u64,
    pub values: KnownValues,
    /// The target has an object of kept content, which may be an earlier head's.
    pub has_kept_object: bool,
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
    pub fn rank(&self) -> Option<Rank> {
        self.head.as_ref().map(|head| head.event.rank)
    }

    /// The head, if it is still the event of this rank.
    pub fn head_at(&mut self, rank: Rank) -> Option<&mut Head> {
        self.head.as_mut().filter(|head| head.event.rank == rank)
    }

    pub fn is_owned_by(&self, lease_id: u64) -> bool {
        self.lease.is_some_and(|lease| lease.id == lease_id)
    }

    /// Whether the head's content is wanted under this Decofile.
    pub fn wants_head(&self, decofile: &Decofile) -> bool {
        let head = self.head.as_ref().filter(|head| head.stage != Stage::Obsolete);
        head.is_some_and(|head| head.is_wanted_by(decofile) || self.gate.is_pinned(head.event.rank, decofile))
    }

    /// What the guard compares `event` with. A copy that was followed only ran ahead of the event for the same change.
    pub fn baseline_for(&self, event: &Event, is_stored: bool, decofile: &Decofile) -> Option<&Head> {
        let head = self.head.as_ref()?;
        let is_same_change =
            is_stored || decofile.names(&event.commit) == Some(true) || event.revision == head.event.revision;
        match &head.followed {
            Some(followed)
                if is_same_change && head.event.decofile_identity == decofile.identity(&head.event.commit) =>
            {
                followed.baseline.as_deref()
            }
            _ => Some(head),
        }
    }

    /// Has a lease owner look at the gate, and compare the pods with the head.
    pub fn wake_owner(&mut self, now: Millis) {
        if self.head.is_some() {
            self.ask_for_comparison();
            self.due_at = Some(now);
        }
    }

    /// The Decofile usually moves on just before the event that the guard then stops, so a head is often obsolete by
    /// the time that it is pinned.
    pub fn revive_pinned_head(&mut self, now: Millis) {
        let is_needed = self.gate.revives_head
            && (!self.gate.unproven.is_empty() || self.rank().is_some_and(|rank| !self.gate.pins(rank).is_empty()));
        if let Some(head) = self.head.as_ref().filter(|head| head.stage == Stage::Obsolete) {
            let revived = head.revived();
            self.gate.revives_head = false;
            if is_needed {
                self.replace_head(revived, now);
            }
        }
    }

    /// Makes `head` the head if it is newer, and says whether it was.
    pub fn replace_head(&mut self, head: Head, now: Millis) -> bool {
        if self.rank() >= Some(head.event.rank) {
            return false;
        }
        // The owner starts to send it without another write.
        if self.lease.is_some() {
            UnconfirmedSend::add(&mut self.sending, UnconfirmedSend::about(&head.event.revision));
        }
        // A replay does not send again what a pod has confirmed, so it asks whether the pod still has that.
        if head.event.letter.is_some() {
            self.ask_for_comparison();
        }
        self.head = Some(head);
        self.due_at = Some(now);
        true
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
        self.sending = self.head.as_ref().map(|head| UnconfirmedSend::about(&head.event.revision));
        let copy = self.clone();
        self.keep_abandoned_for_successor();
        Some(copy)
    }

    /// Saves the owner's copy over `stored`, unless the lease is no longer its own.
    ///
    /// The lease is not released if another worker has stored something meanwhile that the owner must act on.
    pub fn save_to(&self, stored: &mut Self, lease_id: u64, action: LeaseAction) {
        let Some(lease) = stored.lease.filter(|lease| lease.id == lease_id) else { return };
        let more_to_do = stored.rank() > self.rank()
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

    /// Takes into the owner's copy what other workers may have changed in `stored`.
    pub fn merge_from(&mut self, stored: &Self) {
        self.merge_head_from(stored);
        self.sending.clone_from(&stored.sending);
        self.gate.clone_from(&stored.gate);
        if let Some(abandoned) = &stored.abandoned {
            UnconfirmedSend::add(&mut self.abandoned, abandoned.clone());
        }
        (self.letter_begun_at, self.comparisons_asked) = (stored.letter_begun_at, stored.comparisons_asked);
    }

    /// Takes a newer head from `stored`, or a later stage of the same one. Says whether the head is another now.
    pub fn merge_head_from(&mut self, stored: &Self) -> bool {
        let is_newer = stored.rank() > self.rank();
        if is_newer {
            self.head.clone_from(&stored.head);
        } else if let Some(theirs) = &stored.head
            && let Some(ours) = self.head_at(theirs.event.rank)
        {
            ours.advance(theirs.stage.clone());
            ours.result_begun |= theirs.result_begun;
        }
        is_newer
    }

    fn release(&mut self, due_at: Option<Millis>) {
        self.lease = None;
        self.sending = None;
        self.due_at = due_at;
    }

    /// Notes that a lease owner stopped before its work was done, or found its lease gone, having `sent` this.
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

    pub fn comparison_is_due(&self) -> bool {
        self.comparisons_asked != self.comparisons_begun
    }

    /// Brings the progress in line with the pods that exist now. After `head`'s catch-up time, new ones get none.
    pub fn track_pods(&mut self, pods: &[Pod], head: &Head, now: Millis) {
        let serves_new_pods = head.is_open() || now < head.catch_up_until;
        let (abandoned, asks_all) = (self.abandoned.take(), self.comparison_is_due() && serves_new_pods);
        self.comparisons_begun = self.comparisons_asked;
        let mut old = std::mem::take(&mut self.progress);
        for pod in pods {
            let mut progress = match old.remove(&pod.uid) {
                Some(known) if known.container_start == pod.container_start => known,
                _ if !serves_new_pods => continue,
                // A request that is still on its way can reach the restarted container too.
                known => {
                    PodProgress { unconfirmed: known.and_then(|known| known.unconfirmed), ..PodProgress::new(pod) }
                }
            };
            if let Some(abandoned) = &abandoned {
                progress.add_abandoned_send(abandoned.clone(), &head.event.revision);
            }
            progress.sync.to_ask |= asks_all;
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
    /// The NATS connection on which it was read. A wiped server hands out the same sequences again, so a version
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
