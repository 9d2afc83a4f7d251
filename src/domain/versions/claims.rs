//! Which stored copies belong to which events.
//!
//! The operator stores a commit's content minutes before or after the event for it comes. Such a copy is no deploy of
//! its own: it shares the event's fate, so a refusal, a hold or a rollback is not undone when the copy arrives.

use std::time::Duration;

use super::{stored_copy::StoredCopy, version::Version};
use crate::domain::{
    event::{Event, order::Order},
    record::sync::ValueHash,
    site::{
        commit,
        decofile::{Decofile, Spec},
    },
    time::Millis,
};

/// The most claims that a record keeps, since each write carries them all. The oldest events' claims are dropped first.
const MOST_CLAIMS: usize = 32;
/// How long after its result an event claims copies that the Decofile has not reached.
const AFTER_RESULT: Duration = Duration::from_secs(86_400);

/// A target's claims, in the order of their events, oldest first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Claims(pub Vec<Claim>);

/// An event's claim on the stored copies that are under its commit, or equal to it by value.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub order: Order,
    /// Empty if the event names no commit, or a branch.
    pub commit: String,
    pub value: Option<ValueHash>,
    /// The spec under which the Decofile reached the event. The claim ends when the Decofile has left it again.
    pub reached: Option<Spec>,
    pub fate: Fate,
}

/// How an event stands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// The event has no result yet, and its copies wait with it.
    Open,
    /// The event was accepted, refused or superseded at this time. Its copies change nothing.
    Settled(Millis),
    /// The event was dead-lettered at this time without having been judged, so its copies are judged by themselves.
    GaveUp(Millis),
}

impl Claim {
    fn names(&self, commit: &str) -> bool {
        !self.commit.is_empty() && commit::same(&self.commit, commit)
    }

    fn names_another_than(&self, commit: &str) -> bool {
        commit::matches(Some(commit).filter(|commit| !commit.is_empty()), &self.commit) == Some(false)
    }

    fn covers(&self, copy: &StoredCopy) -> bool {
        self.names(&copy.commit) || self.value == Some(copy.value)
    }

    /// Empties the claim. A claim that ends before its event has settled stays in the list, or the event's next try
    /// would make it again.
    fn end(&mut self) {
        (self.commit, self.value, self.reached) = (String::new(), None, None);
    }

    fn has_ended(&self) -> bool {
        self.commit.is_empty() && self.value.is_none()
    }

    fn is_in_force(&self) -> bool {
        !matches!(self.fate, Fate::GaveUp(_))
    }

    fn is_settled(&self) -> bool {
        matches!(self.fate, Fate::Settled(_))
    }

    fn has_expired(&self, now: Millis) -> bool {
        self.reached.is_none() && self.is_old(now)
    }

    fn is_old(&self, now: Millis) -> bool {
        match self.fate {
            Fate::Open => false,
            Fate::Settled(at) | Fate::GaveUp(at) => now.since(at) > AFTER_RESULT,
        }
    }
}

impl Claims {
    pub(super) fn note(&mut self, event: &Event, fate: Fate, now: Millis) {
        let order = event.rank.order;
        let commit = Some(event.any_commit()).filter(|commit| !commit::is_branch(commit)).unwrap_or("").to_owned();
        let reached = event.decofile_identity.spec().filter(|_| event.is_tied() && !commit.is_empty());
        match self.0.binary_search_by_key(&order, |claim| claim.order).map(|index| self.0.get_mut(index)) {
            Ok(None) => {}
            Ok(Some(claim)) => {
                if !claim.has_ended() {
                    (claim.value, claim.reached) = (event.value.or(claim.value), claim.reached.or(reached));
                }
                // A replay that waits or gives up must not set free what the guard has refused.
                if !claim.is_settled() {
                    claim.fate = fate;
                }
            }
            Err(_) if commit.is_empty() && event.value.is_none() => {}
            Err(index) => self.0.insert(index, Claim { order, commit, value: event.value, reached, fate }),
        }
        self.drop_expired(now);
        self.0.drain(..self.0.len().saturating_sub(MOST_CLAIMS));
    }

    /// Lets an event claim anew if the Decofile has named its commit since `copy` was stored. The claim may have
    /// ended on equal content that came and went under other commits.
    pub(super) fn renew(&mut self, event: &Event, copy: &StoredCopy) {
        let tied_at = event.decofile_identity.spec().filter(|_| event.is_tied() && !commit::is_branch(&event.commit));
        if tied_at.is_some_and(|spec| copy.spec.is_at_or_before(spec)) {
            self.0.retain(|claim| claim.order != event.rank.order || !claim.has_ended());
        }
    }

    pub(super) fn drop_expired(&mut self, now: Millis) {
        self.0.retain(|claim| !claim.has_expired(now));
    }

    /// Narrows each old claim to what `copy` shares with it. If the copy has only the claim's commit or only its value,
    /// the other of the two expires.
    pub(super) fn narrow_to(&mut self, copy: &StoredCopy, now: Millis) {
        for claim in self.0.iter_mut().filter(|claim| claim.is_old(now) && claim.covers(copy)) {
            claim.value.take_if(|value| *value != copy.value);
            if !claim.names(&copy.commit) {
                claim.commit.clear();
            }
        }
    }

    /// Ends the claim of an event that was never judged.
    pub(super) fn withdraw(&mut self, order: Order) {
        self.0.retain(|claim| claim.order != order || claim.is_settled());
    }

    /// Ends the claims that the Decofile's own order has overtaken: that of the replaced version `top`, and those of
    /// the unsettled events before `waiting_before`. If the Decofile comes to their content after all, that is a
    /// deploy.
    pub(super) fn give_way_to_decofile(&mut self, top: Option<&Version>, waiting_before: Option<Order>) {
        let replaced = top.and_then(|top| top.publish.as_ref()).map(|publish| publish.order);
        let is_passed_over = |claim: &Claim| !claim.is_settled() && Some(claim.order) < waiting_before;
        self.0.retain(|claim| Some(claim.order) != replaced && !is_passed_over(claim));
    }

    /// Settles the claims of the events that the event with this order has superseded, which are all the older ones.
    pub(super) fn settle_older_than(&mut self, order: Order, now: Millis) {
        // Settling starts a claim's day anew, which must not bring back a claim whose day is over.
        self.drop_expired(now);
        for claim in self.0.iter_mut().filter(|claim| claim.order < order && !claim.is_settled()) {
            claim.fate = Fate::Settled(now);
        }
    }

    /// Takes in a Decofile that has just been read.
    pub(super) fn see_spec(&mut self, decofile: &Decofile) {
        let spec = decofile.spec();
        for claim in &mut self.0 {
            if claim.reached.is_some_and(|reached| reached.decofile != spec.decofile) {
                // The generations of a Decofile that was made again start anew.
                claim.reached = Some(Spec { generation: 0, ..spec });
            } else if claim.reached.is_none() && decofile.github_commit().is_some_and(|commit| claim.names(commit)) {
                claim.reached = Some(spec);
            }
        }
    }

    /// Notes which claims `copy` has reached, and ends those that it has left. `is_new` says that its value has just
    /// come.
    pub(super) fn see_copy(&mut self, copy: &StoredCopy, is_new: bool) {
        self.0.retain_mut(|claim| {
            if claim.covers(copy) {
                // A revert is equal to the copy that a trailing Decofile still has, and its own commit has yet to come.
                let is_still_to_come = !is_new && claim.names_another_than(&copy.commit);
                claim.reached = claim.reached.or((!is_still_to_come).then_some(copy.spec));
                return true;
            }
            let is_left = claim.reached.is_some_and(|reached| reached.is_at_or_before(copy.spec));
            if is_left {
                claim.end();
            }
            !(is_left && claim.is_settled())
        });
    }

    pub(super) fn cover(&self, copy: &StoredCopy) -> bool {
        self.0.iter().any(|claim| claim.is_in_force() && claim.covers(copy))
    }

    pub(super) fn have_settled(&self, copy: &StoredCopy) -> bool {
        self.0.iter().any(|claim| claim.is_settled() && claim.covers(copy))
    }

    pub(super) fn name(&self, commit: &str) -> bool {
        self.0.iter().any(|claim| claim.is_in_force() && claim.names(commit))
    }
}
