//! Every change that a worker makes to a target's record.
//!
//! An update is a value, so that it can be applied again to the newer record after a compare-and-swap has failed.

use std::{sync::Arc, time::Duration};

use super::{
    gate_update::GateUpdate,
    version_update::{Standing, VersionUpdate, note_event},
};
use crate::domain::{
    event::{Event, report::EventReport},
    record::{
        LeaseAction, Record,
        head::{HeadId, Stage},
        lease::Lease,
        schedule::Due,
        unconfirmed::UnconfirmedSend,
    },
    time::Millis,
};

/// Workers' readings of the server's clock differ a little, so a target counts as due this much early.
const CLOCK_TOLERANCE: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub enum Update {
    /// Changes nothing. It gives the record as last known, which may be a moment old.
    Read,
    Version(Box<VersionUpdate>),
    /// Notes how an event that is not the head stands. With `begins_letter`, the event is about to be dead-lettered.
    Note {
        event: Arc<Event>,
        standing: Standing,
        begins_letter: bool,
    },
    /// Takes the lease if the target does need a lease owner.
    Claim {
        lease: Lease,
        due: Due,
    },
    /// Saves the owner's copy.
    Save {
        copy: Box<Record>,
        lease_id: u64,
        action: LeaseAction,
    },
    Abandon {
        lease_id: u64,
        sent: Option<UnconfirmedSend>,
    },
    /// Fixes the report with which the head will be dead-lettered, unless it has one already.
    BeginHeadLetter {
        head: HeadId,
        report: Box<EventReport>,
    },
    /// See [`crate::domain::record::head::Head::result_begun`].
    BeginResult(HeadId),
    /// Notes that the target has no open letters, unless one has been begun since this time.
    ForgetLetters(Millis),
    Gate(Box<GateUpdate>),
}

/// The record before and after an update.
#[derive(Debug)]
pub struct Updated {
    pub before: Arc<Record>,
    pub record: Arc<Record>,
    pub applied: Applied,
}

/// What an update did that cannot be told from the record afterwards.
#[derive(Debug, Default)]
pub struct Applied {
    pub took_over: bool,
    /// The event of the head that the update replaced, if that had no result yet.
    pub displaced: Option<Arc<Event>>,
    /// The update took the lease, and this is the owner's copy.
    pub leased: Option<Box<Record>>,
}

impl Update {
    pub fn apply(&self, record: &mut Record, now: Millis) -> Applied {
        let mut applied = Applied::default();
        match self {
            Self::Read => {}
            Self::Version(update) => applied = update.apply(record, now),
            Self::Note { event, standing, begins_letter } => {
                // A cluster that does not have the site needs no claims on it.
                if record.head.is_some() || !event.decofile_identity.uid.is_empty() {
                    note_event(event, *standing, record, now);
                }
                if *begins_letter {
                    record.letter_begun_at = Some(now);
                }
            }
            Self::Claim { lease, due } => {
                let needs_owner = record.lease.is_some()
                    || record.due_at.is_some_and(|at| at <= now + CLOCK_TOLERANCE)
                    || due.watched_pods.is_some_and(|sum| sum != record.pods.sum)
                    || due.decofile_changed
                    || due.compare;
                if due.compare && record.head.is_some() {
                    record.ask_for_comparison();
                }
                if needs_owner && record.head.is_some() {
                    applied.leased = record.take_lease(*lease, due.observed_lease).map(Box::new);
                }
            }
            Self::Save { copy, lease_id, action } => {
                copy.save_to(record, *lease_id, *action);
            }
            Self::Abandon { lease_id, sent } => record.abandon(*lease_id, sent.clone(), now),
            Self::BeginHeadLetter { head, report } => {
                if let Some(head) = record.head_at(*head).filter(|head| !head.has_result()) {
                    head.advance(Stage::DeadLetterPending(report.clone()));
                    record.letter_begun_at = Some(now);
                }
            }
            Self::BeginResult(head) => {
                if let Some(head) = record.head_at(*head) {
                    head.result_begun = true;
                }
            }
            Self::ForgetLetters(begun_at) => {
                record.letter_begun_at.take_if(|at| at == begun_at);
            }
            Self::Gate(update) => update.apply(record, now),
        }
        applied
    }
}
