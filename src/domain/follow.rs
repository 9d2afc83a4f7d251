//! `--follow-decofiles`: when no event stands for a Decofile, its stored copy becomes the head.
//!
//! Such a head starts out finished, so it writes the condition and never a result.

use super::{
    event::{Event, retention::Kept},
    policy::Policy,
    record::head::{Head, Stage},
    site::{
        condition::ObservedCondition,
        decofile::{Decofile, Storage},
    },
    time::Millis,
};

/// What a head that is a stored copy remembers.
#[derive(Clone, Debug, PartialEq)]
pub struct Followed {
    /// The [`Decofile::fingerprint`] when the copy was read. It is wanted for as long as that stays.
    pub basis: u64,
    /// The last event that was the head, which is wanted again if the Decofile comes back to its commit.
    pub instead_of: Option<Box<Event>>,
    /// The head before it. An event for the copy's own commit is compared with that.
    pub baseline: Option<Box<Head>>,
}

#[derive(Debug, PartialEq)]
pub enum Follow<'a> {
    Nothing,
    /// The head must get its result first.
    Later,
    Revive(&'a Event),
    StoredCopy,
}

pub fn decide<'a>(head: Option<&'a Head>, decofile: &Decofile) -> Follow<'a> {
    if let Some(head) = head {
        if head.stage != Stage::Obsolete && head.is_wanted_by(decofile) {
            return Follow::Nothing;
        }
        if !head.has_result() {
            return Follow::Later;
        }
        if let Some(event) = last_event(head).filter(|event| decofile.names(&event.commit) == Some(true)) {
            return Follow::Revive(event);
        }
    }
    // The watch says when the operator has caught up.
    if decofile.storage == Storage::Podless || decofile.stored_commit_lags() {
        Follow::Nothing
    } else {
        Follow::StoredCopy
    }
}

fn last_event(head: &Head) -> Option<&Event> {
    match &head.followed {
        Some(followed) => followed.instead_of.as_deref(),
        None => (head.stage != Stage::Obsolete).then_some(&head.event),
    }
}

/// Makes the heads that take the place of `old`.
pub struct Successor<'a> {
    pub old: Option<&'a Head>,
    pub observed: Option<ObservedCondition>,
    pub now: Millis,
    pub policy: &'a Policy,
}

impl Successor<'_> {
    pub fn stored_copy(&self, decofile: &Decofile, revision: &str) -> Head {
        let commit = decofile.commit.clone().filter(|_| !decofile.is_inline).unwrap_or_default();
        // The condition goes on naming the last event's place and time, by which later events are ordered.
        let published_at = match self.observed.filter(|observed| observed.order.is_some()) {
            Some(observed) => observed.published_at.unwrap_or(self.now),
            None => self.old.map_or(self.now, |old| old.event.published_at),
        };
        let event = Event {
            decofile_identity: decofile.identity(&commit),
            commit,
            revision: revision.into(),
            published_at,
            ..Event::default()
        };
        let instead_of = self.old.and_then(last_event).cloned().map(Box::new);
        // A second copy for the same spec has the same baseline as the first.
        let baseline = match self.old.map(|old| (old, &old.followed)) {
            Some((old, Some(followed))) if old.event.decofile_identity == event.decofile_identity => {
                followed.baseline.clone()
            }
            old => old.map(|(old, _)| {
                let followed =
                    old.followed.as_ref().map(|it| Followed { basis: it.basis, instead_of: None, baseline: None });
                Box::new(Head { followed, ..old.clone() })
            }),
        };
        Head {
            followed: Some(Followed { basis: decofile.fingerprint(), instead_of, baseline }),
            kept: Some(Kept::StoredCopy),
            ..self.head(event)
        }
    }

    pub fn head(&self, event: Event) -> Head {
        let rank = self.old.map(|old| old.event.rank).unwrap_or_default().next_followed();
        let overrides = self.observed.and_then(|observed| observed.order).filter(|order| *order > rank.order);
        let head = Head::new(Event { rank, overrides, letter: None, ..event }, self.now, self.now, self.policy);
        // Even without a catch-up time, the pods that there are now must be compared.
        let catch_up_until = head.catch_up_until.max(self.now + self.policy.request_timeout);
        Head { stage: Stage::Finished, catch_up_until, ..head }
    }
}
