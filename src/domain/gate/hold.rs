//! A hold, by which ops freeze a target.
//!
//! Requests to hold and to release are messages of the publish stream. An admission reads the latest by itself, so a
//! hold stops every event behind it, whichever worker gets to which message first. The record keeps it past the
//! stream's age limit.

use std::time::Duration;

use crate::domain::{
    event::{AckAddress, Event, order::Rank},
    site::decofile::Decofile,
    time::Millis,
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
    /// Sequences start again after a restore, and times can step back when a stream changes its leader.
    pub fn is_after(self, other: Self) -> bool {
        const LONGEST_STEP_MILLIS: u64 = 2000;
        if self.at.0.abs_diff(other.at.0) > LONGEST_STEP_MILLIS {
            self.at > other.at
        } else {
            self.sequence > other.sequence
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct HoldRequest {
    pub place: Place,
    pub release: bool,
    /// An earlier request to hold, with no release since. It is looked for only when the latest request is read.
    pub repeats: Option<Place>,
    pub author: String,
    pub note: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Hold {
    pub since: Place,
    pub author: String,
    pub note: String,
    /// That of the Decofile which it is on. Empty while no worker has seen the two together.
    pub deployment_id: String,
}

/// An event with valid content that waits for a release.
#[derive(Clone, Debug, PartialEq)]
pub struct HeldEvent {
    pub rank: Rank,
    /// Release 0.2 did not store this.
    pub published_at: Option<Millis>,
    pub ack_address: AckAddress,
}

/// All that a target's record has about holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Holds {
    /// Of the latest request that has been applied.
    pub applied: Option<Place>,
    pub hold: Option<Hold>,
    /// The events that have yet to be judged after a release, oldest first.
    pub waiting: Vec<HeldEvent>,
    /// The newest of them, once its message is about to expire. The release's own delivery carries it on.
    pub kept: Option<Box<Event>>,
}

impl Hold {
    pub fn is_on(&self, decofile: &Decofile) -> bool {
        self.is_on_deployment(&decofile.deployment_id)
    }

    pub fn is_on_deployment(&self, deployment_id: &str) -> bool {
        self.deployment_id.is_empty() || self.deployment_id == deployment_id
    }

    pub fn message(&self) -> String {
        message(&self.author, &self.note)
    }
}

pub fn message(author: &str, note: &str) -> String {
    let by = if author.is_empty() { String::new() } else { format!(" by {author}") };
    let why = if note.is_empty() { String::new() } else { format!(": {note}") };
    format!("the site is held{by}{why}")
}

impl Holds {
    pub fn is_on(&self, decofile: &Decofile) -> bool {
        self.hold.as_ref().is_some_and(|hold| hold.is_on(decofile))
    }

    /// The events that a release has only just set free. They are judged from the newest down, until one passes.
    pub fn released(&self, latest: Option<&HoldRequest>, now: Millis) -> &[HeldEvent] {
        let release = latest.map(|request| request.place).or(self.applied);
        if release.is_some_and(|place| now.since(place.at) < NEWEST_FIRST_FOR) { &self.waiting } else { &[] }
    }

    pub fn is_news(&self, request: &HoldRequest) -> bool {
        self.applied.is_none_or(|applied| request.place.is_after(applied))
    }

    /// The hold that is in force, given the `latest` request in the stream. `decofile` is `None` if it cannot be read.
    pub fn in_force(&self, latest: Option<&HoldRequest>, decofile: Option<&Decofile>) -> Option<Hold> {
        let stored = self.hold.clone().filter(|hold| decofile.is_none_or(|decofile| hold.is_on(decofile)));
        let Some(request) = latest.filter(|request| self.is_news(request)) else { return stored };
        let (author, note) = (request.author.clone(), request.note.clone());
        let is_for_an_earlier = decofile.is_some_and(|it| it.created_at > Some(request.place.at + CLOCK_TOLERANCE));
        match stored {
            _ if request.release => None,
            Some(stored) => Some(Hold { author, note, ..stored }),
            None if is_for_an_earlier => None,
            None => {
                let deployment_id = decofile.map(|it| it.deployment_id.clone()).unwrap_or_default();
                Some(Hold { since: request.place, author, note, deployment_id })
            }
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
