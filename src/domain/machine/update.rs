//! Every change that a worker makes to a target's record.
//!
//! An update is a value, so that it can be applied again to the newer record after a compare-and-swap has failed.

use std::{sync::Arc, time::Duration};

use super::gate_update::GateUpdate;
use crate::domain::{
    event::{Event, order::Rank, report::EventReport},
    record::{
        LeaseAction, Record,
        head::{Head, Stage},
        lease::Lease,
        schedule::Due,
        unconfirmed::UnconfirmedSend,
    },
    site::decofile::Decofile,
    time::Millis,
};

/// Workers' readings of the server's clock differ a little, so a target counts as due this much early.
const CLOCK_TOLERANCE: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub enum Update {
    /// Changes nothing. It gives the record as last known, which may be a moment old.
    Read,
    /// Makes this the head if it is newer, and takes the lease in the same write if that is free.
    TakeOver {
        head: Box<Head>,
        lease: Option<Lease>,
        /// A head whose dead letter has been completed, or will be without the record.
        letter_is_safe: Option<Rank>,
        /// The one that admitted it.
        decofile: Option<Arc<Decofile>>,
    },
    /// Makes this the head, if the head is still the one that it was meant to replace. A claim follows.
    Follow {
        head: Box<Head>,
        replaces: Option<Rank>,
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
    /// Notes that an event which is not the head is about to be dead-lettered.
    BeginLetter,
    /// Fixes the report with which the head will be dead-lettered, unless it has one already.
    BeginHeadLetter {
        rank: Rank,
        report: Box<EventReport>,
    },
    /// See [`Head::result_begun`].
    BeginResult(Rank),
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
    /// The head that it replaced, if that had no result yet.
    pub displaced: Option<Box<Event>>,
    /// It took the lease, and this is the owner's copy.
    pub leased: Option<Box<Record>>,
}

impl Update {
    pub fn apply(&self, record: &mut Record, now: Millis) -> Applied {
        let mut applied = Applied::default();
        match self {
            Self::Read => {}
            Self::TakeOver { head, lease, letter_is_safe, decofile } => {
                let displaced = match &record.head {
                    // The head's dead letter must be completed first, or it would be lost with the head.
                    Some(Head { stage: Stage::DeadLetterPending(_), event, .. })
                        if Some(event.rank) != *letter_is_safe =>
                    {
                        return applied;
                    }
                    // If that owner dies first, the event is delivered again, and finds that it is superseded.
                    Some(old) if old.result_begun && record.lease.is_some() => None,
                    Some(old) if old.is_open() => Some(Box::new(old.event.clone())),
                    _ => None,
                };
                if record.replace_head(Head::clone(head), now) {
                    record.gate.holds.hold.take_if(|hold| decofile.as_ref().is_some_and(|it| !hold.is_on(it)));
                    record.gate.pass(&head.event);
                    let leased = lease.and_then(|lease| record.take_lease(lease, None)).map(Box::new);
                    applied = Applied { took_over: true, displaced, leased };
                }
            }
            Self::Follow { head, replaces } => {
                let is_free = record.rank() == *replaces && record.gate.holds.hold.is_none();
                applied.took_over = is_free && record.replace_head(Head::clone(head), now);
                if applied.took_over {
                    record.gate.pass(&head.event);
                }
            }
            Self::Claim { lease, due } => {
                let needs_owner = record.lease.is_some()
                    || record.due_at.is_some_and(|at| at <= now + CLOCK_TOLERANCE)
                    || due.watched_pods.is_some_and(|sum| sum != record.pods.sum)
                    || due.decofile_changed
                    || due.compare
                    || (due.keep && record.head.as_ref().is_some_and(|head| head.kept.is_none()));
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
            Self::BeginLetter => record.letter_begun_at = Some(now),
            Self::BeginHeadLetter { rank, report } => {
                if let Some(head) = record.head_at(*rank).filter(|head| !head.has_result()) {
                    head.advance(Stage::DeadLetterPending(report.clone()));
                    record.letter_begun_at = Some(now);
                }
            }
            Self::BeginResult(rank) => record.head_at(*rank).into_iter().for_each(|head| head.result_begun = true),
            Self::ForgetLetters(begun_at) => drop(record.letter_begun_at.take_if(|at| at == begun_at)),
            Self::Gate(update) => update.apply(record, now),
        }
        record.revive_pinned_head(now);
        applied
    }
}
