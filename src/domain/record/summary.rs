//! The part of a record that every worker watches, in order to know when the target needs one of them.

use super::{
    Record,
    head::{Head, Stage},
    lease::Lease,
};
use crate::domain::{
    event::{order::Rank, reason::Cause},
    gate::Pin,
    site::{
        SiteChecksum,
        decofile::{Decofile, DecofileIdentity},
    },
    time::Millis,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    pub rank: Option<Rank>,
    /// The head has no final result yet.
    pub open: bool,
    pub lease: Option<Lease>,
    pub due_at: Option<Millis>,
    /// `None` when there is no head that could still be sent.
    pub catch_up_until: Option<Millis>,
    pub pods: SiteChecksum,
    pub notified: Option<bool>,
    /// `None` likewise, and in what version 0.1 has written.
    pub content: Option<ContentSummary>,
    /// The deployment id of the Decofile that a hold is on.
    pub held_on: Option<String>,
}

/// The head's content and the pods' state, as far as a sweep needs them.
#[derive(Clone, Debug, PartialEq)]
pub struct ContentSummary {
    pub revision: String,
    pub commit: String,
    pub decofile_identity: DecofileIdentity,
    /// See [`crate::domain::follow::Followed::basis`].
    pub followed: Option<u64>,
    /// See [`super::sync::Named::checksum`].
    pub named_sum: u64,
    pub stale_pods: u32,
    /// When its event was stored, while that is the only place where the content is known to be.
    pub only_in_stream_since: Option<Millis>,
    pub pins: Vec<Pin>,
}

impl Summary {
    pub fn of(record: &Record) -> Self {
        let live = record.head.as_ref().filter(|head| head.stage != Stage::Obsolete);
        // A pod that was skipped as unready is no late pod, so it is served also without a catch-up time.
        let awaits_a_pod =
            record.progress.values().any(|pod| pod.last.is_some_and(|last| last.answer.cause == Some(Cause::NotReady)));
        Self {
            rank: record.rank(),
            open: live.is_some_and(|head| !head.has_result()),
            lease: record.lease,
            due_at: record.due_at,
            catch_up_until: live
                .map(|head| if awaits_a_pod { head.catch_up_until.max(head.give_up_at) } else { head.catch_up_until }),
            pods: record.pods.clone(),
            notified: record.notified,
            content: live.map(|head| ContentSummary::of(head, record)),
            held_on: record.gate.holds.hold.as_ref().map(|hold| hold.deployment_id.clone()),
        }
    }

    /// Whether a pod that appeared now would be sent the head.
    pub fn serves_new_pods(&self, now: Millis) -> bool {
        self.open || Some(now) < self.catch_up_until
    }
}

impl ContentSummary {
    fn of(head: &Head, record: &Record) -> Self {
        let (event, pods) = (&head.event, record.progress.values());
        Self {
            revision: event.revision.clone(),
            commit: event.commit.clone(),
            decofile_identity: event.decofile_identity.clone(),
            followed: head.followed.as_ref().map(|followed| followed.basis),
            only_in_stream_since: head.kept.is_none().then_some(event.published_at),
            pins: record.gate.pins(event.rank),
            named_sum: pods.clone().map(|pod| pod.named_checksum(head)).fold(0, u64::wrapping_add),
            stale_pods: pods.filter(|pod| pod.sync.is_stale(event.rank)).count().try_into().unwrap_or(u32::MAX),
        }
    }

    /// See [`Head::is_wanted_by`].
    pub fn is_wanted_by(&self, decofile: &Decofile) -> bool {
        match self.followed {
            Some(basis) => basis == decofile.fingerprint(),
            None => !self.decofile_identity.moved_on(&self.commit, Some(decofile)),
        }
    }

    pub fn is_pinned(&self, decofile: &Decofile) -> bool {
        self.pins.iter().any(|pin| pin.lasts(decofile))
    }
}
