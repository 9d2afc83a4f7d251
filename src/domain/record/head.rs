//! A target's newest admitted event, and how far it has come.

use std::sync::Arc;

use super::sync::ValueHash;
use crate::domain::{
    event::{Content, Event, Origin, order::Rank, reason::Reason, report::EventReport, retention::Kept},
    follow::Followed,
    gate::findings::Outline,
    policy::Policy,
    site::decofile::{Decofile, DecofileIdentity},
    time::Millis,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Stage {
    /// It has no final result yet.
    Open,
    /// It will be dead-lettered with this report. The letter and the result are two writes, so the report is fixed
    /// first, and whichever worker comes next completes it.
    DeadLetterPending(Box<EventReport>),
    /// Its final result is stored. Pods are still kept on it, for as long as it is wanted.
    Finished,
    /// It can never be wanted again.
    Obsolete,
}

impl Stage {
    fn position(&self) -> u8 {
        match self {
            Self::Open => 0,
            Self::DeadLetterPending(_) => 1,
            Self::Finished => 2,
            Self::Obsolete => 3,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Head {
    pub event: Event,
    pub stage: Stage,
    /// The owner has set out to publish its final result, so a worker that replaces it must not publish another.
    pub result_begun: bool,
    pub give_up_at: Millis,
    /// Until when pods that start, restart or go stale are sent it.
    pub catch_up_until: Millis,
    /// The fingerprint of the last report that was made, so that the same one is not made again.
    pub reported: Option<u64>,
    /// How many times in a row something other than a pod has held it up.
    pub times_blocked: u32,
    /// When to try again after the last of those.
    pub paused_until: Option<Millis>,
    /// Worked out when a pod first has to be compared with it, since most heads never need it.
    pub value: Option<ValueHash>,
    pub kept: Option<Kept>,
    /// Set if it is the stored copy, and no event.
    pub followed: Option<Followed>,
    pub upkeep: Upkeep,
    /// `None` if the guard was off for it.
    pub outline: Option<Arc<Outline>>,
}

/// What has become of a head's content beyond its result.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Upkeep {
    /// Every serving pod has had it at some time.
    pub was_live: bool,
    /// What the pods last came to, since the result.
    pub latest: Option<(Reason, String)>,
    /// The Decofile named another commit when a lease owner last looked, so the rest of this no longer matters.
    pub set_aside: bool,
    pub repairs: u32,
    pub repaired_at: Option<Millis>,
}

impl Head {
    /// `since` is when a worker first took the event up, so that time in a backlog is not held against it.
    pub fn new(event: Event, since: Millis, now: Millis, policy: &Policy) -> Self {
        Self {
            event,
            stage: Stage::Open,
            result_begun: false,
            give_up_at: since + policy.give_up_after,
            catch_up_until: now + policy.catch_up,
            reported: None,
            times_blocked: 0,
            paused_until: None,
            value: None,
            kept: None,
            followed: None,
            upkeep: Upkeep::default(),
            outline: None,
        }
    }

    /// A baseline that has been copied, to take the place of the head of rank `old`. `earlier` is the head that it was,
    /// unless it was read from a pod.
    pub fn adopted(earlier: Option<&Self>, content: &Content, old: Option<Rank>, now: Millis, policy: &Policy) -> Self {
        // No Decofile has this identity, so it is wanted only while it is pinned.
        let nobodys = Event {
            decofile_identity: DecofileIdentity { uid: String::new(), generation: Some(0) },
            ..Event::default()
        };
        let event = Event {
            rank: old.unwrap_or_default().next_followed(),
            revision: content.revision.clone(),
            published_at: now,
            letter: None,
            origin: Origin::Copy,
            ..earlier.filter(|head| head.followed.is_none()).map_or(nobodys, |head| head.event.clone())
        };
        Self { stage: Stage::Finished, ..Self::new(event, now, now, policy) }
    }

    /// The same content once more, since a stage never goes back.
    pub fn revived(&self) -> Self {
        let event = Event { rank: self.event.rank.next_followed(), letter: None, ..self.event.clone() };
        let upkeep = Upkeep { was_live: self.upkeep.was_live, ..Upkeep::default() };
        Self {
            event,
            stage: Stage::Finished,
            reported: None,
            times_blocked: 0,
            paused_until: None,
            upkeep,
            ..self.clone()
        }
    }

    /// A head only moves forward through the stages, so workers can merge what they know in any order.
    pub fn advance(&mut self, stage: Stage) {
        if stage.position() > self.stage.position() {
            self.stage = stage;
        }
    }

    /// Whether the Decofile stands for it.
    pub fn is_wanted_by(&self, decofile: &Decofile) -> bool {
        match &self.followed {
            Some(followed) => followed.basis == decofile.fingerprint(),
            None => !self.event.decofile_identity.moved_on(&self.event.commit, Some(decofile)),
        }
    }

    /// The sequence of the publish that brought its content. `None` for a stored copy, or what a pod served.
    pub fn published_as(&self) -> Option<u64> {
        (self.followed.is_none() && !self.event.decofile_identity.uid.is_empty())
            .then_some(self.event.rank.order.sequence)
    }

    pub fn is_open(&self) -> bool {
        self.stage == Stage::Open
    }

    pub fn has_result(&self) -> bool {
        matches!(self.stage, Stage::Finished | Stage::Obsolete)
    }
}
