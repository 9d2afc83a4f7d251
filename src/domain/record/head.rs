//! A target's newest version, and how far its delivery has come.

use std::sync::Arc;

use super::sync::RevisionKey;
use crate::domain::{
    event::{Event, order::Rank, reason::Reason, report::EventReport},
    gate::outline::{Outline, Routes},
    policy::Policy,
    site::{condition::Mark, decofile::Decofile},
    time::Millis,
    versions::version::Version,
};

/// How far the head's event has come. A head without an event is finished from the start.
#[derive(Clone, Debug, PartialEq)]
pub enum Stage {
    /// The event has no final result yet.
    Open,
    /// The event will be dead-lettered with this report. The letter and the result are two writes, so the report is
    /// fixed first, and whichever worker comes next completes the two.
    DeadLetterPending(Box<EventReport>),
    /// The event's final result is stored. Pods are still kept on the version.
    Finished,
}

impl Stage {
    fn position(&self) -> u8 {
        match self {
            Self::Open => 0,
            Self::DeadLetterPending(_) => 1,
            Self::Finished => 2,
        }
    }
}

/// Tells a target's heads apart, and rises with each. A replay delivers the same version once more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct HeadId {
    pub version: u64,
    pub replay: u32,
}

/// Names what a pod was sent. Unlike a [`HeadId`], it is known before the content is a version, as in a canary.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ContentId {
    Event(Rank),
    Revision(RevisionKey),
}

impl ContentId {
    /// Whether the two are one publish, or replays of it, or one stored copy.
    pub fn has_content_of(self, other: Self) -> bool {
        match (self, other) {
            (Self::Event(one), Self::Event(other)) => one.order == other.order,
            _ => self == other,
        }
    }

    /// Whether this content was sent for an earlier head than `head`, and not for a later canary.
    pub fn is_before(self, head: Self) -> bool {
        match (self, head) {
            (Self::Event(one), Self::Event(head)) => one < head,
            _ => self != head,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Head {
    pub version: Version,
    /// The event that gets a result for this delivery. A deploy and a found version have none.
    pub event: Option<Arc<Event>>,
    /// The head's place among the writers of the condition.
    pub mark: Mark,
    /// The [`Decofile::source`] when the version was made. An earlier release's head has none.
    pub source: Option<u64>,
    /// What the guard compares the next content with. An earlier release's head has none.
    pub outline: Option<Arc<Outline>>,
    /// The routes of the version before this one, or `None` if the site is not known to have had any content.
    pub routes_before: Option<Routes>,
    /// The revision that a pod names after loading the version from a file. It is worked out only once a pod has named
    /// another revision than the version's.
    pub file_revision: Option<RevisionKey>,
    pub stage: Stage,
    /// The owner has set out to publish the final result, so a worker that replaces the head must not publish another.
    pub result_begun: bool,
    pub give_up_at: Millis,
    /// Until when pods that start, restart or go stale are sent the version.
    pub catch_up_until: Millis,
    /// The fingerprint of the last report that was made, so that the same report is not made again.
    pub reported: Option<u64>,
    /// How many times in a row something other than a pod has held the delivery up.
    pub times_blocked: u32,
    /// When to try again after the delivery was last held up.
    pub paused_until: Option<Millis>,
    pub upkeep: Upkeep,
}

/// What has become of a version beyond its result.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Upkeep {
    /// Every serving pod has had the version at some time.
    pub was_live: bool,
    /// The latest verdict on the pods since the result, as a reason and a message.
    pub latest: Option<(Reason, String)>,
    /// The owner has found the version outdated, and the stored copy is to be found anew.
    pub is_outdated: bool,
    pub repairs: u32,
    pub repaired_at: Option<Millis>,
    /// How many containers have restarted under the version while it baked.
    pub deaths: u32,
}

impl Head {
    /// `since` is when a worker first took the event up, so that time in a backlog is not held against the event.
    pub fn of_event(event: Event, decofile: &Decofile, since: Millis, now: Millis, policy: &Policy) -> Self {
        Self {
            stage: Stage::Open,
            give_up_at: since + policy.give_up_after,
            catch_up_until: now + policy.catch_up,
            event: Some(Arc::new(event.clone())),
            // Even a site without a version has had content, if its pods could boot from a stored copy.
            routes_before: decofile.stored_at.as_ref().map(|_| Routes::UNKNOWN),
            ..Self::of_copy(Version::of(&event), Mark::of(&event), decofile, now, policy)
        }
    }

    pub fn of_copy(version: Version, mark: Mark, decofile: &Decofile, now: Millis, policy: &Policy) -> Self {
        Self {
            version,
            event: None,
            mark,
            source: Some(decofile.source()),
            outline: None,
            routes_before: None,
            file_revision: None,
            stage: Stage::Finished,
            result_begun: false,
            give_up_at: now + policy.give_up_after,
            // Even with `--catch-up 0`, a deploy must reach the pods that exist now.
            catch_up_until: now + policy.catch_up.max(policy.request_timeout),
            reported: None,
            times_blocked: 0,
            paused_until: None,
            upkeep: Upkeep::default(),
        }
    }

    pub fn id(&self) -> HeadId {
        HeadId { version: self.version.number, replay: self.rank().map_or(0, |rank| rank.replay) }
    }

    pub fn content_id(&self) -> ContentId {
        self.rank().map_or_else(|| ContentId::Revision(RevisionKey::of(&self.version.revision)), ContentId::Event)
    }

    /// `None` for an earlier release's head.
    pub fn routes(&self) -> Option<Routes> {
        self.outline.as_ref().map(|outline| outline.routes)
    }

    pub fn changes_routes(&self) -> bool {
        self.routes().zip(self.routes_before).is_some_and(|(own, before)| own != before && own != Routes::NONE)
    }

    pub fn rank(&self) -> Option<Rank> {
        self.event.as_ref().map(|event| event.rank)
    }

    /// Whether the version was made by `event`, or by another run of the same publish.
    pub fn is_of(&self, event: &Event) -> bool {
        self.version.publish.as_ref().is_some_and(|publish| publish.order == event.rank.order)
    }

    /// A head only moves forward through the stages, so workers can merge what they know in any order.
    pub fn advance(&mut self, stage: Stage) {
        if stage.position() > self.stage.position() {
            self.stage = stage;
        }
    }

    pub fn is_open(&self) -> bool {
        self.stage == Stage::Open
    }

    pub fn has_result(&self) -> bool {
        self.stage == Stage::Finished
    }
}
