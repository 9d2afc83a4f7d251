//! What a cluster remembers about one target. Every change to it is stored by compare-and-swap.
//!
//! Any worker may raise the head or report an abandoned request. The rest belongs to the lease holder.

use std::collections::BTreeMap;

use super::{
    decofile::DecofileIdentity,
    lease::{Lease, ObservedLease},
    order::Rank,
    pod::{Pod, SiteChecksum},
    policy::Policy,
    progress::{PodProgress, UnconfirmedSend},
    report::EventReport,
    time::Millis,
};

/// How to acknowledge an event, from any worker.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AckAddress {
    pub subject: String,
    /// When its consumer was created. To a later consumer the same subject means another delivery.
    pub consumer: Millis,
}

/// An event without its content: all that is needed to report on it and to find it again.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Event {
    pub rank: Rank,
    pub id: String,
    pub commit: String,
    /// Empty until the content has been read.
    pub revision: String,
    pub published_at: Millis,
    pub traceparent: String,
    pub ack_address: AckAddress,
    /// The dead letter that it replays.
    pub letter: Option<u64>,
    pub decofile_identity: DecofileIdentity,
}

impl Event {
    pub fn trace_id(&self) -> &str {
        trace_id(&self.traceparent)
    }
}

/// The trace that a `traceparent` header names, or "".
pub fn trace_id(traceparent: &str) -> &str {
    traceparent.split('-').nth(1).unwrap_or("")
}

#[derive(Clone, Debug, PartialEq)]
pub enum Stage {
    Open,
    /// It will be dead-lettered with this verdict, by whoever gets there first.
    DeadLetterPending(Box<EventReport>),
    /// Its final result is stored. Late and doubted pods are still served.
    Finished,
    /// The Decofile has moved on, so it is never sent again.
    Obsolete,
}

impl Stage {
    /// A head only ever moves forward through the stages.
    fn step(&self) -> u8 {
        match self {
            Self::Open => 0,
            Self::DeadLetterPending(_) => 1,
            Self::Finished => 2,
            Self::Obsolete => 3,
        }
    }
}

/// The newest valid event: the only content that pods are sent.
#[derive(Clone, Debug, PartialEq)]
pub struct Head {
    pub event: Event,
    pub stage: Stage,
    pub give_up_at: Millis,
    pub catch_up_until: Millis,
    /// The fingerprint of the verdict last reported.
    pub reported: Option<u64>,
    /// Failures in a row that were not a pod's, and when to try again after the last.
    pub times_blocked: u32,
    pub paused_until: Option<Millis>,
}

impl Head {
    /// `since` is when a worker first took the event up, so that time in a backlog is not held against it.
    pub fn new(event: Event, since: Millis, now: Millis, policy: &Policy) -> Self {
        Self {
            event,
            stage: Stage::Open,
            give_up_at: since + policy.give_up_after,
            catch_up_until: now + policy.catch_up,
            reported: None,
            times_blocked: 0,
            paused_until: None,
        }
    }

    pub fn advance(&mut self, stage: Stage) {
        if stage.step() > self.stage.step() {
            self.stage = stage;
        }
    }

    pub fn is_open(&self) -> bool {
        self.stage == Stage::Open
    }

    pub fn has_result(&self) -> bool {
        matches!(self.stage, Stage::Finished | Stage::Obsolete)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub head: Option<Head>,
    pub lease: Option<Lease>,
    /// What the holder may be sending, and so what a successor must doubt.
    pub sending: Option<UnconfirmedSend>,
    /// A request that may have been abandoned at any of the pods.
    pub abandoned: Option<UnconfirmedSend>,
    pub due_at: Option<Millis>,
    /// By pod UID.
    pub progress: BTreeMap<String, PodProgress>,
    pub pods: SiteChecksum,
    /// The condition as last seen, for the gauge while Kubernetes cannot be read.
    pub notified: Option<bool>,
    /// When a dead letter was last about to be stored. While unset, a delivery has none to close.
    pub letter_begun_at: Option<Millis>,
}

impl Record {
    pub fn rank(&self) -> Option<Rank> {
        self.head.as_ref().map(|head| head.event.rank)
    }

    pub fn head_at(&mut self, rank: Rank) -> Option<&mut Head> {
        self.head.as_mut().filter(|head| head.event.rank == rank)
    }

    /// Makes `head` the head if it is newer, and says whether it was.
    pub fn raise(&mut self, head: Head, now: Millis) -> bool {
        if self.rank() >= Some(head.event.rank) {
            return false;
        }
        if self.lease.is_some() {
            UnconfirmedSend::add(&mut self.sending, UnconfirmedSend::about(&head.event.revision));
        }
        self.head = Some(head);
        self.due_at = Some(now);
        true
    }

    /// Takes the lease if it is free or has run out, and gives the holder its own copy to work on.
    pub fn take(&mut self, mine: Lease, watched: Option<ObservedLease>) -> Option<Self> {
        if self.lease.is_some_and(|held| !watched.is_some_and(|watched| watched.has_expired(&held))) {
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

    /// Stores the holder's copy over `stored`, and gives its next copy. `None` if the lease is no longer its own.
    ///
    /// With `release` the lease is let go until that time, unless somebody has stored news meanwhile.
    pub fn store_in(&self, stored: &mut Self, id: u64, release: Option<Option<Millis>>) -> Option<Self> {
        let lease = stored.lease.filter(|lease| lease.id == id)?;
        let news = stored.rank() > self.rank() || stored.abandoned.is_some();
        let mut next = self.clone();
        next.absorb(std::mem::take(stored));
        next.lease = Some(Lease { renewals: lease.renewals.wrapping_add(1), ..lease });
        if let Some(due_at) = release.filter(|_| !news) {
            next.release(due_at);
        }
        stored.clone_from(&next);
        if next.lease.is_some() {
            stored.keep_abandoned_for_successor();
        }
        Some(next)
    }

    pub fn is_held_by(&self, id: u64) -> bool {
        self.lease.is_some_and(|lease| lease.id == id)
    }

    fn release(&mut self, due_at: Option<Millis>) {
        self.lease = None;
        self.sending = None;
        self.due_at = due_at;
    }

    /// What a worker leaves behind when it stops without a proper release, or finds its lease gone.
    pub fn abandon(&mut self, id: u64, in_flight: Option<UnconfirmedSend>, now: Millis) {
        let mut unsure = None;
        if self.is_held_by(id) {
            unsure = self.sending.take();
            self.release(None);
        }
        for unconfirmed in unsure.into_iter().chain(in_flight) {
            UnconfirmedSend::add(&mut self.abandoned, unconfirmed);
        }
        self.due_at = self.head.as_ref().map(|_| now);
    }

    /// The holder has the suspicion in hand. It stays on record only for a successor to inherit.
    fn keep_abandoned_for_successor(&mut self) {
        if let Some(unconfirmed) = self.abandoned.take() {
            UnconfirmedSend::add(&mut self.sending, unconfirmed);
        }
    }

    /// Takes into the holder's copy what others have stored meanwhile.
    fn absorb(&mut self, stored: Self) {
        if stored.rank() > self.rank() {
            self.head = stored.head;
        } else if let Some(theirs) = stored.head
            && let Some(ours) = self.head_at(theirs.event.rank)
        {
            ours.advance(theirs.stage);
        }
        self.sending = stored.sending;
        if let Some(unconfirmed) = stored.abandoned {
            UnconfirmedSend::add(&mut self.abandoned, unconfirmed);
        }
        self.letter_begun_at = stored.letter_begun_at;
    }

    /// Brings the lanes in line with the pods that exist now.
    pub fn track_pods(&mut self, pods: &[Pod], head: &Head, now: Millis) {
        let welcome = head.is_open() || now < head.catch_up_until;
        let abandoned = self.abandoned.take();
        let mut old = std::mem::take(&mut self.progress);
        for pod in pods {
            let known = old.remove(&pod.uid);
            let Some(mut lane) = known.or_else(|| welcome.then(|| PodProgress::new(pod))) else { continue };
            if lane.container_start != pod.container_start {
                if !welcome {
                    continue;
                }
                lane = PodProgress { unconfirmed: lane.unconfirmed, ..PodProgress::new(pod) };
            }
            if let Some(unconfirmed) = &abandoned {
                lane.add_abandoned_send(unconfirmed.clone(), &head.event.revision);
            }
            self.progress.insert(pod.uid.clone(), lane);
        }
    }
}

/// The state of a key in the state bucket as it was read. A write succeeds only while the key is still in that state.
#[derive(Clone, Debug, PartialEq)]
pub struct Version {
    /// The sequence of the key's message, or 0 for a key that is not there.
    pub sequence: u64,
    /// The NATS connection on which it was read. A wiped server hands out the same sequences again, so a version
    /// means nothing on a later connection.
    pub connection: u64,
    /// The stored bytes, if a later release wrote fields in them that a rewrite must keep.
    pub original: Option<bytes::Bytes>,
}

impl Version {
    pub fn absent(connection: u64) -> Self {
        Self { sequence: 0, connection, original: None }
    }

    pub fn exists(&self) -> bool {
        self.sequence > 0
    }
}
