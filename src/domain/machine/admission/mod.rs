//! Taking one delivery in. The event ends here, goes back to NATS to wait, or becomes the target's head.
//!
//! A crash at any point leaves the event unacknowledged, so it is delivered and taken in again.

mod after_follow;
mod ending;
mod guard;
mod held;
mod hold_request;
mod identify;
mod qualify;
mod skipping;
mod takeover;
mod waiting;
mod waves;

use std::{sync::Arc, time::Duration};

use self::{
    after_follow::{AfterFollow, Dependency},
    ending::Ending,
    guard::{GuardStep, Qualified},
    held::Held,
    hold_request::ApplyingRequest,
    identify::Identify,
    qualify::Qualify,
    skipping::Skipping,
    takeover::TakeOver,
    waiting::Waiting,
};
use super::{
    context::{Context, Lifecycle, Step},
    effect::{Disposition, Failure, Request, Response},
    gate_update::GateUpdate,
    input::{Delivery, JobId, OpsRequest},
    lookup::Snapshot,
    owner::Handover,
    update::Update,
    version_update::Standing,
};
use crate::domain::{
    event::{Event, Message, admission::Rejection, order::Rank, pending::PendingEvent, report::EventReport},
    gate::{controls::Controls, hold::Place},
    record::{KeyState, Record},
    time::Millis,
};

/// How long an event waits when another worker is taking in the same one, and has written first.
const AFTER_CONFLICT: Duration = Duration::from_secs(1);

pub struct Admission {
    candidate: Candidate,
    state: State,
}

/// An event that has not taken over, and what has been learned about it so far.
struct Candidate {
    job: JobId,
    event: Event,
    /// `None` for a replay whose letter does not hold its event.
    message: Option<Arc<Message>>,
    pending: PendingEvent,
    pending_version: KeyState,
    snapshot: Option<Arc<Snapshot>>,
    /// The event was delivered before and left no pending event, so it may have ended already.
    maybe_finished: bool,
    watched_head: Option<Rank>,
    /// The place of the message that was delivered, which for a replay is the request.
    place: Place,
    /// When the delivered message is about to expire.
    keep_at: Option<Millis>,
    /// The target's record, as it was last read.
    record: Arc<Record>,
    controls: Controls,
    /// No delivery has brought the event. The record has kept it, and must be told what comes of this try.
    carries_kept: bool,
    /// The stored copy has been looked at for this event, as far as that was possible.
    has_followed: bool,
    /// The pending event does not say yet that a planned wait is over.
    has_resumed: bool,
}

enum State {
    /// The delivery is a request to hold or release.
    ApplyingRequest(ApplyingRequest),
    /// Finding out which event this is, and whether a worker has begun on it.
    Identifying(Identify),
    /// Reading the content, the Decofile and the record, to see whether the event may take over.
    Qualifying(Qualify),
    /// Looking at the stored copy first.
    AfterFollow(Box<AfterFollow>),
    Held(Box<Held>),
    /// The Decofile is missing, and the site may belong to other clusters.
    Skipping(Skipping),
    Guarding(GuardStep),
    TakingOver(TakeOver),
    /// Reporting why the event cannot take over yet.
    Waiting(Waiting),
    /// Giving a final result to an event that has not taken over.
    Ending(Ending),
    /// Removing what was stored about the event while it waited.
    CleaningUp(Disposition),
}

/// What a step of an admission comes to.
#[expect(clippy::large_enum_variant, reason = "it is never stored, and nearly every step gives a state")]
enum Transition {
    To(State),
    /// The event has become the head. The owner can use what the admission has read.
    TookOver(Box<Handover>, Box<Transition>),
    Done(Disposition),
}

/// What the machine is to do after a step.
pub struct Stepped {
    pub handover: Option<Box<Handover>>,
    pub next: Step<Admission, Disposition>,
}

impl Admission {
    pub fn start(job: JobId, delivery: Delivery, cx: &mut Context) -> Self {
        let Delivery { event, message, request, keep_at, redelivered, traceparent, watched_head } = delivery;
        let event = Event { details: message.details.clone(), ..event };
        let candidate = Candidate {
            message: Some(message),
            maybe_finished: redelivered,
            watched_head,
            keep_at,
            ..Candidate::new(job, event, cx)
        };
        let state = match request {
            Some(OpsRequest::Hold(request)) => State::ApplyingRequest(ApplyingRequest::start(request, cx)),
            Some(OpsRequest::Replay(replay)) => {
                State::Identifying(Identify::start(&candidate, Some(replay), traceparent, cx))
            }
            None => State::Identifying(Identify::start(&candidate, None, traceparent, cx)),
        };
        Self { candidate, state }
    }

    /// Takes up the event that the record has kept.
    pub fn of_kept(job: JobId, kept: Event, cx: &mut Context) -> Self {
        let candidate = Candidate { maybe_finished: true, carries_kept: true, ..Candidate::new(job, kept, cx) };
        Self { state: State::Identifying(Identify::start_kept(&candidate, cx)), candidate }
    }

    pub fn resume(self, response: Result<Response, Failure>, cx: &mut Context) -> Stepped {
        let Self { mut candidate, state } = self;
        let stepped = match (state, response) {
            (State::TakingOver(state), response) => state.resume(response, &mut candidate, cx),
            (State::Held(state), response) => state.resume(response, &mut candidate, cx),
            (State::Guarding(state), response) => state.resume(response, &mut candidate, cx),
            (State::AfterFollow(state), response) => state.resume(response, &mut candidate, cx),
            (_, Err(failure)) => Err(failure),
            (State::ApplyingRequest(state), Ok(response)) => state.resume(response, &mut candidate, cx),
            (State::Identifying(state), Ok(response)) => state.resume(response, &mut candidate, cx),
            (State::Qualifying(state), Ok(response)) => state.resume(response, &mut candidate, cx),
            (State::Waiting(state), Ok(response)) => state.resume(response, &mut candidate, cx),
            (State::Skipping(state), Ok(response)) => state.resume(response, &mut candidate, cx),
            (State::Ending(state), Ok(response)) => state.resume(response, &mut candidate, cx),
            (State::CleaningUp(disposition), Ok(_)) => Ok(Transition::Done(disposition)),
        };
        let mut transition = stepped.unwrap_or_else(|failure| Transition::Done(Disposition::Failed(failure)));
        let mut handover = None;
        loop {
            match transition {
                Transition::TookOver(taken, then) => (handover, transition) = (Some(taken), *then),
                Transition::To(state) => return Stepped { handover, next: Step::Next(Self { candidate, state }) },
                Transition::Done(disposition) if candidate.carries_kept => {
                    candidate.carries_kept = false;
                    cx.update_record(Update::Gate(Box::new(about_kept(candidate.event.rank, &disposition, cx))));
                    transition = Transition::To(State::CleaningUp(Disposition::Nothing));
                }
                Transition::Done(disposition) => return Stepped { handover, next: Step::Done(disposition) },
            }
        }
    }

    /// Whether a worker that is stopping hands the event back. While it drains, it completes what it has begun to
    /// write.
    pub fn stops_at(&self, lifecycle: Lifecycle) -> bool {
        match lifecycle {
            Lifecycle::Running => false,
            Lifecycle::Draining => match &self.state {
                State::Guarding(step) => !step.is_writing(),
                state => matches!(state, State::Qualifying(_) | State::AfterFollow(_)),
            },
            Lifecycle::Aborting => true,
        }
    }
}

impl Candidate {
    fn new(job: JobId, event: Event, cx: &Context) -> Self {
        Self {
            job,
            place: Place { at: event.published_at, sequence: event.rank.order.sequence },
            event,
            message: None,
            pending: PendingEvent::new(cx.now.server),
            pending_version: KeyState::absent(cx.record.connection),
            snapshot: None,
            maybe_finished: false,
            watched_head: None,
            keep_at: None,
            record: Arc::default(),
            controls: Controls::default(),
            carries_kept: false,
            has_followed: false,
            has_resumed: false,
        }
    }

    fn shared_event(&self) -> Arc<Event> {
        Arc::new(self.event.clone())
    }

    fn reject(&mut self, rejection: impl Into<Rejection>, cx: &mut Context) -> Transition {
        match rejection.into() {
            Rejection::End(report) => Ending::start(*report, self, cx),
            Rejection::Wait(blocker) => Waiting::start(blocker, self, cx),
        }
    }

    /// Notes on the record how the event stands. The response is `Updated`.
    fn note(&self, standing: Standing, begins_letter: bool, cx: &mut Context) {
        cx.update_record(Update::Note { event: self.shared_event(), standing, begins_letter });
    }

    /// Stores the event as pending, with any `report` as its latest. The response is `Written`.
    fn save_pending(&mut self, report: Option<&EventReport>, cx: &mut Context) {
        let Self { event, pending, .. } = self;
        pending.remember(event, report);
        cx.request(Request::WritePending(event.rank, Box::new(pending.clone()), self.pending_version.clone()));
    }

    fn clean_up(&self, disposition: Disposition, cx: &mut Context) -> Transition {
        if !self.pending_version.exists() {
            return Transition::Done(disposition);
        }
        cx.request(Request::ErasePending(self.pending_version.clone()));
        Transition::To(State::CleaningUp(disposition))
    }
}

/// The update that applies `disposition` to the kept event with this rank. No delivery brought that event, so the
/// record takes the consumer's place.
fn about_kept(rank: Rank, disposition: &Disposition, cx: &Context) -> GateUpdate {
    let delay = match disposition {
        Disposition::Nothing | Disposition::Ack | Disposition::NoHead => return GateUpdate::ForgetKept(rank),
        Disposition::Redeliver(delay) | Disposition::Postpone { delay, .. } => *delay,
        Disposition::Blocked(_) | Disposition::Failed(_) => AFTER_CONFLICT,
    };
    GateUpdate::PostponeKept(rank, cx.now.server + delay)
}

/// What to do with another delivery of the event that is the head. Its owner acknowledges it when it ends.
fn redelivered_head(has_result: bool, cx: &Context) -> Disposition {
    if has_result { Disposition::Ack } else { Disposition::Redeliver(cx.config.ack_wait * 2) }
}
