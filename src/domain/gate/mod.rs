//! What stands between new events and the head: a hold, an event that the guard has stopped, and a canary.
//!
//! Each of them *pins* the head, which then stays wanted although the Decofile has moved on from it. Any worker may
//! change the gate, so the owner only ever reads it from the stored record.

pub mod canary;
pub mod findings;
pub mod guard;
pub mod hold;

use super::{
    event::{Event, order::Rank, reason::Reason},
    gate::{
        canary::{Canary, UnprovenPod},
        hold::Holds,
    },
    site::decofile::{Decofile, DecofileIdentity},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gate {
    pub holds: Holds,
    pub stopped: Option<Stopped>,
    pub canary: Option<Canary>,
    /// Canary pods that have yet to get the head back.
    pub unproven: Vec<UnprovenPod>,
    /// The head has been pinned. If it is or becomes obsolete, it is brought back once.
    pub revives_head: bool,
}

/// The newest event that the guard has stopped.
#[derive(Clone, Debug, PartialEq)]
pub struct Stopped {
    pub event: Event,
    pub reason: Reason,
    pub message: String,
}

/// For how long the head is pinned.
#[derive(Clone, Debug, PartialEq)]
pub enum Pin {
    /// While the Decofile has this deployment id.
    Held(String),
    /// Until the Decofile moves on from the event that was stopped, or is being tried.
    Before { commit: String, identity: DecofileIdentity },
}

impl Pin {
    pub fn before(event: &Event) -> Self {
        Self::Before { commit: event.commit.clone(), identity: event.decofile_identity.clone() }
    }

    pub fn lasts(&self, decofile: &Decofile) -> bool {
        match self {
            Self::Held(deployment_id) => *deployment_id == decofile.deployment_id,
            Self::Before { commit, identity } => !identity.moved_on(commit, Some(decofile)),
        }
    }
}

impl Gate {
    pub fn pins(&self, head: Rank) -> Vec<Pin> {
        let hold = self.holds.hold.iter().filter(|hold| hold.unwanted != Some(head));
        let events = self.stopped.iter().map(|it| &it.event).chain(self.canary.iter().map(|it| &it.event));
        hold.map(|hold| Pin::Held(hold.deployment_id.clone())).chain(events.map(Pin::before)).collect()
    }

    pub fn is_pinned(&self, head: Rank, decofile: &Decofile) -> bool {
        self.pins(head).iter().any(|pin| pin.lasts(decofile))
    }

    pub fn is_unproven(&self, uid: &str) -> bool {
        self.unproven.iter().any(|pod| pod.uid == uid)
    }

    pub fn canary_for(&self, event: &Event) -> Option<&Canary> {
        self.canary.as_ref().filter(|canary| canary.event.is_same_as(event))
    }

    /// An event has been accepted as the head, which ends what was about itself and older ones.
    pub fn pass(&mut self, head: &Event) {
        let is_over = |event: &Event| event.rank <= head.rank || event.rank.is_followed();
        self.stopped.take_if(|stopped| is_over(&stopped.event) || head.rank.is_followed());
        self.canary.take_if(|canary| is_over(&canary.event));
        self.holds.waiting.retain(|held| held.rank > head.rank);
        self.holds.kept.take_if(|kept| kept.rank == head.rank);
        self.revives_head = self.stopped.is_some() || self.canary.is_some() || self.holds.hold.is_some();
    }
}
