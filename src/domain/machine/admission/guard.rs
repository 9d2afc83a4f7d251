//! An event whose content is in hand: the guard looks at it, and a stored copy is saved for rollbacks.

use std::{sync::Arc, time::Duration};

use super::{Candidate, State, TakeOver, Transition, Waiting};
use crate::domain::{
    event::{Content, Event, Source, report::EventReport},
    gate::findings::Outline,
    machine::{
        context::{Context, Step},
        effect::{Disposition, Failure, Notice, Request, Response},
        guarding::{Guarded, Guarding},
        lookup::Snapshot,
    },
};

pub struct GuardStep {
    content: Arc<Content>,
    snapshot: Arc<Snapshot>,
    awaiting: Awaiting,
}

enum Awaiting {
    /// The Decofile's copy will be replaced one day, so it is saved first.
    Copy,
    Guard(Box<Guarding>),
    /// The event is stored as pending, so that every try stays in one trace.
    Saved(Duration),
}

impl GuardStep {
    pub(super) fn start(
        content: Arc<Content>,
        snapshot: Arc<Snapshot>,
        candidate: &mut Candidate,
        cx: &mut Context,
    ) -> Transition {
        let step = Self { content, snapshot, awaiting: Awaiting::Copy };
        if !is_stored(candidate) {
            return step.guard(candidate, cx);
        }
        cx.request(Request::Copy(step.content.clone()));
        Transition::To(State::Guarding(step))
    }

    pub(super) fn resume(
        mut self,
        response: Result<Response, Failure>,
        candidate: &mut Candidate,
        cx: &mut Context,
    ) -> Result<Transition, Failure> {
        Ok(match std::mem::replace(&mut self.awaiting, Awaiting::Copy) {
            Awaiting::Copy => {
                // Only a later rollback to it is lost.
                response
                    .err()
                    .into_iter()
                    .for_each(|failure| cx.notice(Notice::NotCopied(candidate.shared_event(), failure)));
                self.guard(candidate, cx)
            }
            Awaiting::Guard(guarding) => self.after(guarding.resume(response, cx)?, candidate, cx),
            Awaiting::Saved(delay) => response.map(|_| Transition::Done(Disposition::Redeliver(delay)))?,
        })
    }

    pub(super) fn is_writing(&self) -> bool {
        match &self.awaiting {
            Awaiting::Copy => false,
            Awaiting::Guard(guarding) => guarding.is_writing(),
            Awaiting::Saved(_) => true,
        }
    }

    fn guard(self, candidate: &mut Candidate, cx: &mut Context) -> Transition {
        let event = (candidate.event.clone(), is_stored(candidate));
        let step = Guarding::start(event, &self.content, candidate.record.clone(), self.snapshot.clone(), cx);
        self.after(step, candidate, cx)
    }

    fn after(
        self,
        step: Step<Box<Guarding>, (Event, Guarded)>,
        candidate: &mut Candidate,
        cx: &mut Context,
    ) -> Transition {
        let outcome = match step {
            Step::Next(guarding) => {
                return Transition::To(State::Guarding(Self { awaiting: Awaiting::Guard(guarding), ..self }));
            }
            Step::Done((event, outcome)) => {
                candidate.event = event;
                outcome
            }
        };
        match outcome {
            Guarded::Pass(outline) => self.take_over(outline, candidate, cx),
            Guarded::Stop(reason, message) => Waiting::report(EventReport::ended(reason, message), candidate, cx),
            Guarded::Blocked(blocker) => candidate.reject(blocker, cx),
            Guarded::Later(delay) if candidate.pending_version.exists() => {
                Transition::Done(Disposition::Redeliver(delay))
            }
            Guarded::Later(delay) => {
                candidate.save_pending(None, cx);
                Transition::To(State::Guarding(Self { awaiting: Awaiting::Saved(delay), ..self }))
            }
        }
    }

    fn take_over(self, outline: Option<Arc<Outline>>, candidate: &Candidate, cx: &mut Context) -> Transition {
        TakeOver::start(self.content, outline, self.snapshot, candidate, cx)
    }
}

fn is_stored(candidate: &Candidate) -> bool {
    candidate.message.as_ref().is_some_and(|message| message.source == Ok(Source::Stored))
}
