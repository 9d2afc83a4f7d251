//! A hold, by which ops freeze a target.
//!
//! Requests to hold and to release are messages of the publish stream. An admission reads the latest by itself, so a
//! hold stops every event behind it, whichever worker gets to which message first. The record keeps it past the
//! stream's age limit.
//!
//! A hold of a namespace or of the fleet is in [`super::wide_holds`]. A record gets a copy of such a hold only when its
//! site has work to do, so that freezing ten thousand idle sites writes nothing.

use std::time::Duration;

use super::controls::Controls;
use crate::domain::{
    event::{AckAddress, Event, Origin, order::Rank},
    fingerprint,
    scope::Scope,
    site::decofile::Decofile,
    target::Target,
    time::Millis,
    versions::{
        stored_copy::StoredCopy,
        version::{Version, VersionCause},
    },
};

/// The most events that may wait under a hold. Beyond that, the oldest are superseded.
pub const MOST_HELD: usize = 16;
/// A Decofile's creation time has whole seconds, by another server's clock.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(1);
/// How long after a release older changes give way to newer events, which may never come if NATS has dropped them.
const NEWEST_FIRST_FOR: Duration = Duration::from_secs(120);

/// Where a message is in the publish stream.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Place {
    pub at: Millis,
    pub sequence: u64,
}

impl Place {
    /// Compares by time, or by sequence if the times are close. Neither is enough alone: sequences start again after a
    /// restore, and times can step back when a stream changes its leader.
    pub fn is_after(self, other: Self) -> bool {
        const LONGEST_STEP_MILLIS: u64 = 2000;
        if self.at.0.abs_diff(other.at.0) > LONGEST_STEP_MILLIS {
            self.at > other.at
        } else {
            self.sequence > other.sequence
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HoldRequest {
    pub place: Place,
    pub release: bool,
    /// An earlier request to hold, with no release since. It is looked for only when the latest request is read.
    pub repeats: Option<Place>,
    pub author: String,
    pub note: String,
    pub until: Option<Millis>,
}

/// How much a hold covers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Breadth {
    #[default]
    Site,
    Namespace,
    Fleet,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hold {
    pub breadth: Breadth,
    pub since: Place,
    pub author: String,
    pub note: String,
    /// When the hold ends by itself.
    pub until: Option<Millis>,
    /// The deployment id of the Decofile that a site's own hold is on. Empty while no worker has seen the two together.
    pub deployment_id: String,
}

/// An event with valid content that waits for a release.
#[derive(Clone, Debug, PartialEq)]
pub struct HeldEvent {
    pub rank: Rank,
    /// Release 0.2 did not store this time.
    pub published_at: Option<Millis>,
    pub ack_address: AckAddress,
}

/// All that a target's record has about holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Holds {
    /// The place of the latest request that has been applied.
    pub applied: Option<Place>,
    /// The site's own hold.
    pub hold: Option<Hold>,
    /// The holds of the namespace and of the fleet, as they were last copied here.
    pub wide: Vec<Hold>,
    /// When the last hold ended.
    pub released_at: Option<Millis>,
    /// The events that have yet to be judged after a release, oldest first.
    pub waiting: Vec<HeldEvent>,
    /// An event that no delivery will bring again, and that the workers take up by themselves: the newest that waits,
    /// once its message is about to expire, or the newest that was skipped.
    pub kept: Option<Box<Event>>,
    /// The kept event is not taken up before this time.
    pub kept_due_at: Millis,
    /// Set if the kept event was skipped. It is taken up if its Decofile appears before this time.
    pub kept_until: Option<Millis>,
}

impl Breadth {
    pub fn of(scope: &Scope) -> Self {
        match scope {
            Scope::Site(_) => Self::Site,
            Scope::Namespace(_) => Self::Namespace,
            Scope::Fleet => Self::Fleet,
        }
    }

    /// The scope of this breadth that covers `target`.
    pub fn around(self, target: &Target) -> Scope {
        match self {
            Self::Site => Scope::Site(target.clone()),
            Self::Namespace => Scope::Namespace(target.namespace().into()),
            Self::Fleet => Scope::Fleet,
        }
    }
}

impl HoldRequest {
    /// The hold that this request leaves in force. A request to hold what is held already changes only who, why and
    /// until when.
    pub fn hold_after(&self, earlier: Option<&Hold>) -> Option<Hold> {
        let running = earlier.filter(|earlier| !earlier.has_run_out(self.place.at)).cloned();
        let hold = running.unwrap_or(Hold { since: self.place, ..Hold::default() });
        (!self.release).then(|| Hold {
            author: self.author.clone(),
            note: self.note.clone(),
            until: self.until,
            ..hold
        })
    }
}

impl Hold {
    pub fn is_on(&self, decofile: &Decofile) -> bool {
        self.is_on_deployment(&decofile.deployment_id)
    }

    pub fn is_on_deployment(&self, deployment_id: &str) -> bool {
        self.deployment_id.is_empty() || self.deployment_id == deployment_id
    }

    pub fn has_run_out(&self, now: Millis) -> bool {
        self.until.is_some_and(|until| until <= now)
    }

    /// Whether `version` came with a redeploy during this hold. `deployed_at` is [`Versions::deployed_at`].
    ///
    /// [`Versions::deployed_at`]: crate::domain::versions::Versions::deployed_at
    pub fn has_frozen_redeploy(&self, version: &Version, deployed_at: Option<Millis>) -> bool {
        matches!(version.cause, VersionCause::Found | VersionCause::Deploy)
            && self.breadth != Breadth::Site
            && version.at > self.since.at
            && deployed_at.is_some_and(|at| at + CLOCK_TOLERANCE > self.since.at)
    }

    pub fn message(&self) -> String {
        let what = match self.breadth {
            Breadth::Site => "the site",
            Breadth::Namespace => "the namespace",
            Breadth::Fleet => "the fleet",
        };
        let by = if self.author.is_empty() { String::new() } else { format!(" by {}", self.author) };
        let until = self.until.map_or_else(String::new, |at| format!(" until {:.0}", jiff::Timestamp::from(at)));
        let why = if self.note.is_empty() { String::new() } else { format!(": {}", self.note) };
        format!("{what} is held{by}{until}{why}")
    }
}

/// Tells two lists of holds apart. It is 0 for an empty list.
pub fn checksum(holds: &[Hold]) -> u64 {
    let sum = |hold: &Hold| fingerprint([format!("{} {:?}", hold.since.at.0, hold.until.map(|at| at.0)).as_str()]);
    holds.iter().map(sum).fold(0, u64::wrapping_add)
}

impl Holds {
    /// Whether the record has any hold.
    pub fn is_held(&self) -> bool {
        self.hold.is_some() || !self.wide.is_empty()
    }

    pub fn is_on(&self, decofile: &Decofile) -> bool {
        self.hold.iter().chain(&self.wide).any(|hold| hold.is_on(decofile))
    }

    /// Whether the holds stop the deploy of `copy`. No wide hold stops a redeploy, whose pods have started with its
    /// content, and a redeploy has already ended the site's own hold.
    pub fn stop_deploy(&self, copy: &StoredCopy) -> bool {
        self.hold.is_some() || (self.is_held() && !copy.is_redeploy)
    }

    /// The events that a release has only just set free. They are judged from the newest down, until one passes.
    ///
    /// The caller has found no hold in force, so a hold that the record still has is one that has only just ended.
    pub fn released(&self, latest: Option<&HoldRequest>, now: Millis) -> &[HeldEvent] {
        let released_at = latest.map(|request| request.place.at).max(self.last_changed_at());
        let is_recent = self.is_held() || released_at.is_some_and(|at| now.since(at) < NEWEST_FIRST_FOR);
        if is_recent { &self.waiting } else { &[] }
    }

    /// When a hold last ended, or the latest request about the site's own hold was stored.
    pub fn last_changed_at(&self) -> Option<Millis> {
        self.applied.map(|place| place.at).max(self.released_at)
    }

    pub fn is_news(&self, request: &HoldRequest) -> bool {
        self.applied.is_none_or(|applied| request.place.is_after(applied))
    }

    /// The site's own hold, given the `latest` request in the stream. `decofile` is `None` if it cannot be read.
    pub fn own(&self, latest: Option<&HoldRequest>, decofile: Option<&Decofile>) -> Option<Hold> {
        let stored = self.hold.as_ref().filter(|hold| decofile.is_none_or(|decofile| hold.is_on(decofile)));
        let Some(request) = latest.filter(|request| self.is_news(request)) else { return stored.cloned() };
        let hold = request.hold_after(stored)?;
        if hold.since != request.place {
            return Some(hold);
        }
        let is_for_an_earlier = decofile.is_some_and(|it| it.created_at > Some(request.place.at + CLOCK_TOLERANCE));
        let deployment_id = decofile.map(|it| it.deployment_id.clone()).unwrap_or_default();
        (!is_for_an_earlier).then_some(Hold { deployment_id, ..hold })
    }

    /// Every hold that is in force, the narrowest first.
    pub fn in_force(&self, controls: &Controls, decofile: Option<&Decofile>, now: Millis) -> Vec<Hold> {
        let own = self.own(controls.hold_request.as_ref(), decofile);
        own.into_iter().chain(controls.wide_holds.iter().cloned()).filter(|hold| !hold.has_run_out(now)).collect()
    }

    /// When a worker must act without being asked: to end a hold, or to take up the kept event.
    pub fn due_at(&self) -> Option<Millis> {
        let kept = self.kept_until.or(self.kept_is_free().then_some(self.kept_due_at));
        self.hold.iter().chain(&self.wide).filter_map(|hold| hold.until).chain(kept).min()
    }

    /// Whether no hold stops the kept event from being taken up. A skipped event is always free, since it has yet to be
    /// listed among the events that wait.
    fn kept_is_free(&self) -> bool {
        self.kept.as_ref().is_some_and(|kept| !self.is_held() || kept.origin == Origin::Skipped)
    }

    /// If the kept event is due, keeps other workers from taking it up before `until`. A skipped event whose time has
    /// run out is dropped.
    pub fn claim_kept(&mut self, until: Millis, now: Millis) {
        if self.kept_until.take().is_some_and(|end| end <= now) {
            self.kept = None;
        }
        if self.kept_is_free() && self.kept_due_at <= now {
            self.kept_due_at = until;
        }
    }

    pub fn keep(&mut self, event: &Event, until: Option<Millis>) {
        if until.is_none() || self.kept.as_ref().is_none_or(|kept| kept.rank < event.rank) {
            (self.kept, self.kept_until, self.kept_due_at) = (Some(Box::new(event.clone())), until, Millis::default());
        }
    }

    pub fn forget_kept(&mut self, rank: Rank) {
        if self.kept.take_if(|kept| kept.rank == rank).is_some() {
            (self.kept_until, self.kept_due_at) = (None, Millis::default());
        }
    }

    /// The events that wait and are newer than `rank`, the newest first.
    pub fn newer_than(&self, rank: Rank) -> impl Iterator<Item = Rank> {
        self.waiting.iter().rev().map(|held| held.rank).take_while(move |other| *other > rank)
    }

    pub fn add(&mut self, event: &Event) {
        // Any delivery's address will do for the same consumer, so a new one is not worth a write.
        let is_listed =
            |held: &HeldEvent| held.rank == event.rank && held.ack_address.consumer == event.ack_address.consumer;
        if !self.waiting.iter().any(is_listed) {
            self.waiting.retain(|held| held.rank != event.rank);
            self.waiting.push(HeldEvent {
                rank: event.rank,
                published_at: Some(event.published_at),
                ack_address: event.ack_address.clone(),
            });
            self.waiting.sort_by_key(|held| held.rank);
            self.waiting.drain(..self.waiting.len().saturating_sub(MOST_HELD));
        }
    }
}
