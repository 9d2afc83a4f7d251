//! A site's versions: what it has been meant to serve, and what may make the next one.
//!
//! The newest version is what is wanted. It is in the record's [`Head`], and [`wanted`] says whether pods are sent it.
//! The earlier ones are in the store of versions, where [`stack`] finds what a rollback goes back to.
//!
//! A version is made by an event that passes the gate, or by a change of the [`stored_copy`] that no event
//! [`claims`]. What is stopped or held makes no version, and so changes nothing.

pub mod claims;
pub mod history;
pub mod inherited;
pub mod retention;
pub mod stack;
pub mod stored_copy;
pub mod version;
pub mod wanted;
pub mod withdrawal;

#[cfg(test)]
mod tests;

use self::{
    claims::{Claims, Fate},
    inherited::{EqualCopy, Inherited},
    stack::Placement,
    stored_copy::StoredCopy,
    version::{ContentAddress, Version, VersionCause},
};
use super::event::Origin;
use crate::domain::{
    event::{
        Event,
        order::{Order, Rank},
        report::EventReport,
    },
    record::head::Head,
    site::decofile::SAME_CHANGE,
    time::Millis,
    versions::stored_copy::UnreadCopy,
};

/// The most versions that may wait to be saved. Beyond that, the oldest are forgotten.
const MOST_UNSAVED: usize = 32;
/// The most rollbacks that the guard remembers.
const MOST_UNDONE: usize = 8;

/// The part of a record that decides what becomes a version. Any worker may change it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Versions {
    pub last_event: Option<LastEvent>,
    /// The date of the latest deploy, or the creation of the Decofile whose stored copy was found.
    pub deployed_at: Option<Millis>,
    /// The newest version was found. No publish has been held, sent to wait for a wave or dead-lettered since, and no
    /// deploy has been refused.
    pub has_stopped_nothing: bool,
    /// The stored copy as it was last read.
    pub stored_copy: Option<StoredCopy>,
    /// Set from a failure to read the stored copy until one has been read.
    pub unread_copy: Option<UnreadCopy>,
    /// The [`Decofile::source`] whose copy is not stored yet or cannot be read, and when the spec came to ask for it.
    ///
    /// [`Decofile::source`]: crate::domain::site::decofile::Decofile::source
    pub awaited: Option<(u64, Millis)>,
    pub claims: Claims,
    /// The rollbacks since whole content was last accepted, oldest first.
    pub undone: Vec<Undone>,
    /// When whole content was last accepted.
    pub whole_at: Option<Millis>,
    /// The versions that are not in the store of versions yet, oldest first.
    pub unsaved: Vec<Version>,
    /// Set while the newest version is an earlier release's head, and the Decofile has not been looked at since.
    pub inherited: Option<Inherited>,
    /// The publishes from before the record was migrated have yet to be saved as versions.
    pub lacks_history: bool,
    /// Set until the history has been saved, and the migrated version's content with it.
    pub equal_copy: Option<EqualCopy>,
    /// The Decofile has been deleted, so other clusters must not take this record for a sign of the site.
    pub lacks_decofile: bool,
}

/// The newest event that has passed the gate. It supersedes every older event.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LastEvent {
    pub rank: Rank,
    pub stored_at: Millis,
    /// The latest event so far whose `commit` the Decofile named when it passed. It may be this one.
    pub latest_tied: Option<Order>,
    /// False for a rollback that only dropped the waiting changes, and once the version has been withdrawn.
    pub made_version: bool,
}

/// A rollback, as the guard remembers it.
#[derive(Clone, Debug, PartialEq)]
pub struct Undone {
    pub restored: ContentAddress,
    pub undone: ContentAddress,
    pub author: String,
    pub note: String,
}

impl Versions {
    pub fn last_rank(&self) -> Option<Rank> {
        self.last_event.map(|last| last.rank)
    }

    /// The report with which `event` ends, if a later event has passed the gate or a deploy has replaced its version.
    pub fn supersede(&self, event: &Event, head: Option<&Head>) -> Option<EventReport> {
        let last = self.last_event?;
        if last.rank > event.rank {
            return Some(EventReport::superseded(last.rank.order));
        }
        let had_version = last.made_version && last.rank.order == event.rank.order;
        (had_version && !head.is_some_and(|head| head.is_of(event))).then(EventReport::deployed)
    }

    /// Whether `event`, which no commit ties to the Decofile, would undo a deploy that came after it was stored.
    pub fn is_deployed_over(&self, event: &Event, head: Option<&Head>) -> bool {
        let is_equal = head.is_some_and(|head| head.version.has_content(&event.revision, event.value));
        // A skipped event was kept for this very Decofile, so the Decofile's found version does not count as a later
        // deploy.
        let is_awaited =
            event.origin == Origin::Skipped && head.is_some_and(|it| it.version.cause == VersionCause::Found);
        self.deployed_at > Some(event.published_at + SAME_CHANGE) && !is_equal && !is_awaited
    }

    /// The rollback that took away the content on which `event` changes some blocks, unless that content is back.
    pub fn rollback_of_base(&self, event: &Event, top: Option<&Version>) -> Option<&Undone> {
        let base = &event.details.built_on;
        // A replay of the newest version brings nothing back.
        let is_back = top.is_some_and(|top| top.revision == *base || top.revision == event.revision);
        self.undone.iter().rfind(|rollback| rollback.undone.revision == *base && !is_back)
    }

    /// Gives `version` its number and its place on the stack whose top is `top`, and lists it to be saved.
    pub fn add(&mut self, version: Version, placement: Placement, top: Option<&Version>, now: Millis) -> Version {
        let number = u64::try_from(now.0).unwrap_or(0).max(top.map_or(0, |top| top.number).saturating_add(1));
        let version = Version { number, below: placement.below(&version, top), at: now, ..version };
        (self.has_stopped_nothing, self.inherited, self.lacks_decofile) = (false, None, false);
        self.list_unsaved(version.clone());
        version
    }

    /// Lists `version` to be saved, in place of any earlier form of it.
    pub fn list_unsaved(&mut self, version: Version) {
        self.unsaved.retain(|other| other.number != version.number);
        self.unsaved.insert(self.unsaved.partition_point(|other| other.number < version.number), version);
        if self.unsaved.len() > MOST_UNSAVED {
            let forgotten = self.unsaved.remove(0);
            for above in self.unsaved.iter_mut().filter(|other| other.below == Some(forgotten.number)) {
                above.below = forgotten.below;
            }
        }
    }

    fn accept_whole(&mut self, now: Millis) {
        self.undone.clear();
        self.whole_at = Some(now);
    }

    /// Notes that `event` has passed the gate, while `top` was the newest version.
    pub fn accept(&mut self, event: &Event, top: Option<&Version>, made_version: bool, now: Millis) {
        let (details, is_tied) = (&event.details, event.is_tied());
        if is_tied {
            self.claims.give_way_to_decofile(top, Some(event.rank.order));
        }
        self.claims.settle_older_than(event.rank.order, now);
        let latest_tied = if is_tied { Some(event.rank.order) } else { self.last_event.and_then(|it| it.latest_tied) };
        self.last_event =
            Some(LastEvent { rank: event.rank, stored_at: event.published_at, latest_tied, made_version });
        if details.rollback.is_some() {
            self.remember_rollback(event, top.filter(|_| made_version));
            // A rollback drops every waiting change, and that includes a deploy, unless the deploy came while the
            // rollback waited.
            if let Some(copy) = &mut self.stored_copy {
                copy.is_judged |= copy.changed_at <= event.published_at + SAME_CHANGE;
            }
        } else if details.built_on.is_empty() {
            self.accept_whole(now);
        }
        if made_version {
            // An equal copy has nothing left to bring, even if the event's claim has ended.
            if let Some(copy) = &mut self.stored_copy {
                copy.is_judged |= Some(copy.value) == event.value;
            }
            self.note(event, Fate::Settled(now), now);
        } else {
            // The Decofile may yet come to the content that the other clusters have restored, and that is a deploy.
            self.claims.withdraw(event.rank.order);
            self.settle_stored_copy();
        }
    }

    /// Notes that `event` delivers the newest version again.
    pub fn accept_replay(&mut self, event: &Event) {
        self.inherited = None;
        self.last_event = self.last_event.map(|last| LastEvent { rank: event.rank, ..last });
    }

    fn remember_rollback(&mut self, event: &Event, replaced: Option<&Version>) {
        let named = event.details.rollback.as_ref().map(|rollback| rollback.undoes.clone()).unwrap_or_default();
        let undone = match replaced.filter(|top| !top.has_content(&event.revision, event.value)) {
            Some(top) => top.address(),
            None if named.is_empty() || named == event.revision => return,
            // A cluster that never had the undone content must refuse its return as the other clusters do.
            None => ContentAddress { revision: named, event: None },
        };
        let (author, note) = (event.details.author.clone(), event.details.note.clone());
        self.undone.push(Undone { restored: event.address(), undone, author, note });
        self.undone.drain(..self.undone.len().saturating_sub(MOST_UNDONE));
    }

    /// Notes how `event` stands, so that the stored copies which it claims share its fate.
    pub fn note(&mut self, event: &Event, fate: Fate, now: Millis) {
        if let Some(copy) = &self.stored_copy {
            self.claims.renew(event, copy);
        }
        self.claims.note(event, fate, now);
        self.settle_stored_copy();
    }

    /// Notes that `event` has ended as superseded.
    pub fn note_superseded(&mut self, event: &Event, now: Millis) {
        // Where the Decofile's own order has put other content first, that order also decides what comes next.
        let order = event.rank.order;
        if self.last_event.is_some_and(|last| last.rank.order > order && last.latest_tied < Some(order)) {
            self.claims.note(event, Fate::Settled(now), now);
        } else {
            self.claims.withdraw(order);
        }
        self.settle_stored_copy();
    }
}
