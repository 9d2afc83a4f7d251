//! The first steps of an admission: which event a delivery is, and what an earlier try has left behind.

use std::sync::Arc;

use super::{Candidate, Qualify, State, Transition, redelivered_head};
use crate::domain::{
    event::{Details, Event, admission::Rejection, reason::Reason, report::EventReport},
    machine::{
        context::Context,
        effect::{Disposition, Failure, Letter, Request, Response},
        input::ReplayRequest,
        update::Update,
    },
};

pub struct Identify {
    awaiting: Awaiting,
    /// The delivery's `traceparent` header.
    traceparent: String,
    /// For a replay, the trace of the failure.
    link: Option<String>,
    /// Set when a replay request is found to have nothing to replay.
    rejection: Option<Rejection>,
}

#[derive(Clone, Copy)]
enum Awaiting {
    Letter(ReplayRequest),
    /// The message of an event that the record has kept.
    KeptMessage,
    Record,
    /// The pending event is read after the record, because a worker that displaces the event writes the two in the
    /// other order.
    Pending,
    /// The event is the head already, and may have left a pending event in the store from when it waited.
    Leftover {
        has_result: bool,
    },
    Span,
    FinalResult,
}

impl Identify {
    pub(super) fn start(
        candidate: &Candidate,
        replay: Option<ReplayRequest>,
        traceparent: String,
        cx: &mut Context,
    ) -> Self {
        let identify = Self { awaiting: Awaiting::Span, traceparent, link: None, rejection: None };
        match replay {
            Some(request) => {
                cx.request(Request::ReadLetter(request.letter));
                Self { awaiting: Awaiting::Letter(request), ..identify }
            }
            None => identify.look_for_earlier_try(candidate, cx),
        }
    }

    /// For the event that the record has kept, which no delivery brings.
    pub(super) fn start_kept(candidate: &Candidate, cx: &mut Context) -> Self {
        cx.request(Request::FindMessage(candidate.shared_event()));
        let traceparent = candidate.event.traceparent.clone();
        Self { awaiting: Awaiting::KeptMessage, traceparent, link: None, rejection: None }
    }

    pub(super) fn resume(
        mut self,
        response: Response,
        candidate: &mut Candidate,
        cx: &mut Context,
    ) -> Result<Transition, Failure> {
        let next = match (self.awaiting, response) {
            (Awaiting::Letter(request), Response::Letter(letter)) => {
                self.rejection = self.take_event_from(letter, request, candidate).err();
                self.look_for_earlier_try(candidate, cx)
            }
            (Awaiting::KeptMessage, Response::Message(message)) => {
                candidate.message = message;
                self.look_for_earlier_try(candidate, cx)
            }
            (Awaiting::Record, Response::Updated(updated)) => {
                cx.request(Request::ReadPending(candidate.event.rank));
                let head = updated.record.head_of(candidate.event.rank);
                let awaiting =
                    head.map_or(Awaiting::Pending, |head| Awaiting::Leftover { has_result: head.has_result() });
                Self { awaiting, ..self }
            }
            (Awaiting::Leftover { has_result }, Response::Pending(pending, version)) => {
                // A pending event with a final report must stay: it holds the dead letter of this head, which another
                // worker is about to displace.
                if pending.is_none_or(|pending| has_result || pending.final_report().is_none()) {
                    candidate.pending_version = version;
                }
                return Ok(candidate.clean_up(redelivered_head(has_result, cx), cx));
            }
            (Awaiting::Pending, Response::Pending(pending, version)) => {
                candidate.pending_version = version;
                if let Some(pending) = pending {
                    candidate.event.decofile_identity = pending.decofile_identity.clone();
                    candidate.event.revision.clone_from(&pending.revision);
                    candidate.event.value = pending.value;
                    pending.details.iter().for_each(|details| candidate.event.details = details.clone());
                    (candidate.pending, candidate.maybe_finished) = (*pending, false);
                    candidate.has_resumed = candidate.pending.resume(cx.now.server);
                    Arc::make_mut(&mut candidate.event.details).resumed_at = candidate.pending.resumed_at;
                }
                self.open_span(candidate, cx)
            }
            (Awaiting::Span, Response::Traceparent(traceparent)) => {
                candidate.event.traceparent = traceparent;
                if let Some(decided) = candidate.pending.final_report().cloned() {
                    return Ok(candidate.reject(decided, cx));
                }
                if self.rejection.is_none() {
                    return Ok(Qualify::start(candidate, cx));
                }
                // The letter may be closed because another request has run this very replay.
                cx.request(Request::FindFinalResult(candidate.shared_event()));
                Self { awaiting: Awaiting::FinalResult, ..self }
            }
            (Awaiting::FinalResult, Response::HasResult(has_result)) => {
                return Ok(match self.rejection.filter(|_| !has_result) {
                    Some(rejection) => candidate.reject(rejection, cx),
                    None => candidate.clean_up(Disposition::Ack, cx),
                });
            }
            _ => return Err(Failure::wrong_response()),
        };
        Ok(Transition::To(State::Identifying(next)))
    }

    /// Turns a replay request into the event that its letter holds.
    fn take_event_from(
        &mut self,
        letter: Letter,
        request: ReplayRequest,
        candidate: &mut Candidate,
    ) -> Result<(), Rejection> {
        let (number, event) = (request.letter, &mut candidate.event);
        let letter = match letter {
            Letter::Unreadable => return Err(Rejection::invalid(format!("letter {number} cannot be read"))),
            // A recreated stream hands out the same numbers again, so this may be another letter than was meant.
            Letter::Open(letter) if request.expected_rank.is_none_or(|rank| rank == letter.rank.next_replay()) => {
                letter
            }
            Letter::Open(_) | Letter::NotOpen => {
                event.rank = request.expected_rank.unwrap_or(event.rank);
                return Err(EventReport::ended(Reason::Superseded, format!("letter {number} is not open")).into());
            }
        };
        let details = letter.message.as_ref().map(|message| message.details.clone()).unwrap_or_default();
        *event = Event {
            rank: letter.rank.next_replay(),
            id: letter.id,
            commit: letter.commit,
            published_at: letter.published_at.unwrap_or(event.published_at),
            letter: Some(number),
            decofile_identity: letter.decofile_identity,
            details: Arc::new(Details { is_forced: request.force, ..Details::clone(&details) }),
            ..std::mem::take(event)
        };
        (candidate.message, self.link) = (letter.message, Some(letter.traceparent));
        Ok(())
    }

    fn look_for_earlier_try(self, candidate: &Candidate, cx: &mut Context) -> Self {
        // Two requests may ask for the same replay, so even a first delivery can be a second try.
        if candidate.maybe_finished || candidate.event.rank.replay > 0 {
            cx.update_record(Update::Read);
            return Self { awaiting: Awaiting::Record, ..self };
        }
        self.open_span(candidate, cx)
    }

    fn open_span(mut self, candidate: &Candidate, cx: &mut Context) -> Self {
        let earlier = &candidate.pending.traceparent;
        let parent = if earlier.is_empty() { std::mem::take(&mut self.traceparent) } else { earlier.clone() };
        cx.request(Request::OpenSpan {
            job: candidate.job,
            event: candidate.shared_event(),
            parent,
            link: self.link.take(),
        });
        Self { awaiting: Awaiting::Span, ..self }
    }
}
