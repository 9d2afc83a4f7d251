//! An event that a hold stops, or has stopped until just now. See [`crate::domain::gate::hold`].

use std::time::Duration;

use super::{Candidate, State, Transition, Waiting};
use crate::domain::{
    event::{Event, Origin, Source, order::Rank, reason::Reason, report::EventReport},
    gate::hold::{Breadth, Hold, MOST_HELD},
    machine::{
        context::{Context, Step},
        effect::{Disposition, Failure, Notice, Request, Response},
        finish::Finish,
        gate_update::GateUpdate,
        update::Update,
    },
    site::decofile::Decofile,
};

/// How often a held event is delivered again. A release has the waiting events redelivered at once, so this matters
/// only if that request is lost.
const WHILE_HELD: Duration = Duration::from_secs(60);
const SOON: Duration = Duration::from_secs(1);

pub enum Held {
    Listing(Hold),
    /// The event's message is about to expire. An older kept event is ended first, since the record keeps only one.
    EndingKept(Hold, Finish),
    FetchingContent(Hold),
    Copying(Hold),
    NotingKept(Hold),
}

impl Held {
    /// The hold that stops this event, if one does. `decofile` is `None` if it could not be read.
    pub(super) fn by(candidate: &Candidate, decofile: Option<&Decofile>, cx: &Context) -> Option<Hold> {
        let changes_nothing = candidate.record.head.as_ref().is_some_and(|head| head.is_of(&candidate.event));
        if changes_nothing || candidate.event.details.passes_hold {
            return None;
        }
        // An event from before the hold that was only in a backlog still goes through. An event that has waited for
        // anything else, such as its canary, is held.
        let first = candidate.controls.hold_request.as_ref().and_then(|request| request.repeats);
        let comes_after = |hold: &Hold| {
            let since = first.filter(|_| hold.breadth == Breadth::Site).into_iter().chain([hold.since]);
            since.into_iter().any(|since| candidate.place.is_after(since)) || candidate.pending_version.exists()
        };
        candidate.holds_in_force(decofile, cx).into_iter().find(comes_after)
    }

    pub(super) fn start(hold: Hold, candidate: &mut Candidate, cx: &mut Context) -> Transition {
        let holds = &candidate.record.gate.holds;
        let newer: Vec<Rank> = holds.newer_than(candidate.event.rank).collect();
        if let Some(newest) = newer.first().filter(|_| newer.len() >= MOST_HELD || is_expiring(candidate, cx)) {
            return candidate.reject(EventReport::superseded(newest.order), cx);
        }
        // Content that cannot be read may not be valid, so its event is not listed, and keeps no older event waiting
        // after a release.
        if candidate.event.revision.is_empty() && source(candidate) != Source::Stored {
            return defer(&hold, candidate, cx);
        }
        update(GateUpdate::Wait(candidate.shared_event(), candidate.controls.wide_holds.clone()), cx);
        Self::Listing(hold).into()
    }

    /// After a release, the newest event that waited goes first, so that the others are never sent.
    pub(super) fn gives_way(candidate: &Candidate, cx: &Context) -> Option<Transition> {
        let (rank, holds) = (candidate.event.rank, &candidate.record.gate.holds);
        let released = holds.released(candidate.controls.hold_request.as_ref(), cx.now.server);
        let gives_way = !candidate.event.details.passes_hold
            && candidate.was_held()
            && released.iter().any(|held| held.rank > rank);
        gives_way.then_some(Transition::Done(Disposition::Postpone { rank, delay: SOON, reason: Reason::Held }))
    }

    pub(super) fn resume(
        self,
        response: Result<Response, Failure>,
        candidate: &mut Candidate,
        cx: &mut Context,
    ) -> Result<Transition, Failure> {
        Ok(match (self, response) {
            (Self::Copying(hold), Err(failure)) => {
                cx.notice(Notice::NotSaved(candidate.shared_event(), failure));
                defer(&hold, candidate, cx)
            }
            (_, Err(failure)) => return Err(failure),
            (Self::Listing(hold), Ok(response)) => {
                candidate.record = response.updated()?.0;
                Self::listed(hold, candidate, cx)
            }
            (Self::EndingKept(hold, finish), Ok(response)) => match finish.resume(response, cx)? {
                Step::Next(finish) => Self::EndingKept(hold, finish).into(),
                Step::Done(()) => Self::keep(hold, candidate, cx),
            },
            (Self::FetchingContent(hold), Ok(Response::Content(Ok(content)))) => {
                cx.request(Request::SaveContent(content));
                Self::Copying(hold).into()
            }
            (Self::FetchingContent(hold), Ok(_)) | (Self::NotingKept(hold), Ok(_)) => defer(&hold, candidate, cx),
            (Self::Copying(hold), Ok(_)) => Self::note_kept(hold, false, candidate, cx),
        })
    }

    fn listed(hold: Hold, candidate: &mut Candidate, cx: &mut Context) -> Transition {
        let (holds, rank) = (&candidate.record.gate.holds, candidate.event.rank);
        // A release that has come meanwhile did not find this event on the list.
        if candidate.holds_in_force(None, cx).is_empty() {
            return Transition::Done(Disposition::Redeliver(Duration::ZERO));
        }
        match holds.kept.clone() {
            _ if !is_expiring(candidate, cx) => defer(&hold, candidate, cx),
            Some(kept) if kept.rank < rank => {
                Self::EndingKept(hold, Finish::start(kept.into(), EventReport::superseded(rank.order), None, cx)).into()
            }
            Some(kept) if kept.rank > rank => candidate.reject(EventReport::superseded(kept.rank.order), cx),
            Some(_) => defer(&hold, candidate, cx),
            None => Self::keep(hold, candidate, cx),
        }
    }

    fn keep(hold: Hold, candidate: &Candidate, cx: &mut Context) -> Transition {
        match (candidate.message.clone(), source(candidate)) {
            (None, _) | (_, Source::Stored) => Self::note_kept(hold, true, candidate, cx),
            (Some(message), source) => {
                cx.request(Request::FetchContent { message, source, decofile: None });
                Self::FetchingContent(hold).into()
            }
        }
    }

    fn note_kept(hold: Hold, is_stored: bool, candidate: &Candidate, cx: &mut Context) -> Transition {
        let event = Event { origin: Origin::Held { is_stored }, ..candidate.event.clone() };
        update(GateUpdate::Keep(Box::new(event)), cx);
        Self::NotingKept(hold).into()
    }
}

fn source(candidate: &Candidate) -> Source {
    candidate.message.as_ref().and_then(|message| message.source.clone().ok()).unwrap_or(Source::Stored)
}

fn is_expiring(candidate: &Candidate, cx: &Context) -> bool {
    candidate.keep_at.is_some_and(|at| at <= cx.now.server)
}

fn update(update: GateUpdate, cx: &mut Context) {
    cx.update_record(Update::Gate(Box::new(update)));
}

/// Sends a held event back to NATS. The event never times out, and comes back before its message expires so that it can
/// be kept.
fn defer(hold: &Hold, candidate: &mut Candidate, cx: &mut Context) -> Transition {
    let (now, next) = (cx.now.server, cx.now.server + WHILE_HELD);
    let next = candidate.keep_at.filter(|at| *at > now).map_or(next, |at| at.min(next));
    let report = EventReport { next_attempt_at: Some(next), ..EventReport::ended(Reason::Held, hold.message()) };
    Waiting::report(report, candidate, cx)
}

impl From<Held> for Transition {
    fn from(state: Held) -> Self {
        Self::To(State::Held(Box::new(state)))
    }
}

impl Candidate {
    pub(super) fn was_held(&self) -> bool {
        let is_listed = self.record.gate.holds.waiting.iter().any(|held| held.rank == self.event.rank);
        is_listed || self.pending.was_waiting_for(Reason::Held)
    }

    pub(super) fn holds_in_force(&self, decofile: Option<&Decofile>, cx: &Context) -> Vec<Hold> {
        self.record.gate.holds.in_force(&self.controls, decofile, cx.now.server)
    }
}
