//! What stands between new content and the versions: a hold, the guard, a canary, and the earlier waves.
//!
//! Any worker may change the gate, so the lease's owner only ever reads it from the stored record.

pub mod bake;
pub mod canary;
pub mod controls;
pub mod findings;
pub mod guard;
pub mod hold;
pub mod outline;
pub mod pages;
pub mod pattern;
pub mod rollout;
pub mod trial_plan;
pub mod wide_holds;

use std::sync::Arc;

use self::{
    canary::{Canary, Tried, UnprovenPod},
    hold::Holds,
};
use crate::domain::{
    event::{Event, order::Rank, reason::Reason},
    gate::bake::Bake,
    record::{head::ContentId, sync::RevisionKey},
    site::condition::Mark,
    versions::version::ContentAddress,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gate {
    pub holds: Holds,
    pub stopped: Option<Stopped>,
    pub canary: Option<Canary>,
    /// The contents whose trials have begun and have decided nothing yet, the latest last.
    pub tried: Vec<Tried>,
    /// Canary pods that have yet to get the newest version back.
    pub unproven: Vec<UnprovenPod>,
    /// The newest event that waits for an earlier wave.
    pub awaited_wave: Option<Rank>,
    /// The bakes, oldest first. Only the newest version's bake is run.
    pub bakes: Vec<Bake>,
    /// The [`rollout::Rollouts::checksum_for`] that the versions have been checked against since they last changed.
    pub rollouts_checked: u64,
}

/// Content that asks to become a version.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Publish(Arc<Event>),
    Deploy(Deploy),
}

/// A stored copy that no event claims.
#[derive(Clone, Debug, PartialEq)]
pub struct Deploy {
    pub commit: String,
    pub revision: String,
    /// The deploy's place among the writers of the condition.
    pub mark: Mark,
}

/// The newest change that the guard has stopped, until a later one passes.
#[derive(Clone, Debug, PartialEq)]
pub struct Stopped {
    pub change: Change,
    pub reason: Reason,
    pub message: String,
}

impl Change {
    pub fn event(&self) -> Option<&Arc<Event>> {
        match self {
            Self::Publish(event) => Some(event),
            Self::Deploy(_) => None,
        }
    }

    pub fn address(&self) -> ContentAddress {
        match self {
            Self::Publish(event) => event.address(),
            Self::Deploy(deploy) => ContentAddress { revision: deploy.revision.clone(), event: None },
        }
    }

    pub fn content_id(&self) -> ContentId {
        match self {
            Self::Publish(event) => ContentId::Event(event.rank),
            Self::Deploy(deploy) => ContentId::Revision(RevisionKey::of(&deploy.revision)),
        }
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.content_id() == other.content_id()
    }

    /// Whether both are publishes, and this is the newer. A deploy has no place of its own among the events.
    pub fn is_newer_publish_than(&self, other: &Self) -> bool {
        self.event().zip(other.event()).is_some_and(|(one, other)| one.rank > other.rank)
    }
}

impl Gate {
    pub fn is_unproven(&self, uid: &str) -> bool {
        self.unproven.iter().any(|pod| pod.uid == uid)
    }

    pub fn canary_for(&self, change: &Change) -> Option<&Canary> {
        self.canary.as_ref().filter(|canary| canary.change.is_same_as(change))
    }

    /// What the trials of `change` have shown. A replay goes on where its original's trials ended.
    pub fn tried_for(&self, change: &Change) -> Option<&Tried> {
        self.tried.iter().find(|tried| tried.content.has_content_of(change.content_id()))
    }

    pub fn stopped_deploy(&self) -> Option<(&Deploy, &str)> {
        match &self.stopped {
            Some(Stopped { change: Change::Deploy(deploy), message, .. }) => Some((deploy, message)),
            _ => None,
        }
    }

    /// Notes that `change` has passed, and forgets what the gate had about it and about older changes.
    pub fn pass(&mut self, change: &Change) {
        self.stopped.take_if(|stopped| !stopped.change.is_newer_publish_than(change));
        match change {
            Change::Publish(event) => {
                self.canary.take_if(|canary| !canary.change.is_newer_publish_than(change));
                self.tried.retain(|tried| matches!(tried.content, ContentId::Event(rank) if rank > event.rank));
                self.holds.waiting.retain(|held| held.rank > event.rank);
                self.awaited_wave.take_if(|awaited| *awaited <= event.rank);
                self.holds.forget_kept(event.rank);
            }
            Change::Deploy(_) => self.forget_deploy(),
        }
    }

    /// Forgets what the gate had about the stored copy, once that has passed or been replaced.
    pub fn forget_deploy(&mut self) {
        self.stopped.take_if(|stopped| stopped.change.event().is_none());
        self.forget_deploys_canary();
    }

    pub fn forget_deploys_canary(&mut self) {
        self.canary.take_if(|canary| canary.change.event().is_none());
        self.tried.retain(|tried| matches!(tried.content, ContentId::Event(_)));
    }
}
