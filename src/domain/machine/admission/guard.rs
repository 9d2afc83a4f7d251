//! An event whose content is in hand goes through the guard.

use std::{sync::Arc, time::Duration};

use super::{Candidate, State, TakeOver, Transition, Waiting};
use crate::domain::{
    event::{Content, Origin, Source, report::EventReport},
    gate::{Change, guard::Guard},
    machine::{
        context::{Context, Step},
        effect::{Disposition, Failure, Notice, Request, Response},
        guarding::{self, Guarded, Guarding},
        lookup::Snapshot,
    },
    record::head::Head,
    site::decofile::Decofile,
    versions::version::Version,
};

/// An event's content, and the site as it was when the Decofile let the event through.
pub struct Qualified {
    pub content: Arc<Content>,
    pub snapshot: Arc<Snapshot>,
    pub decofile: Arc<Decofile>,
}

pub struct GuardStep {
    qualified: Qualified,
    awaiting: Awaiting,
}

enum Awaiting {
    /// Content that no message in the publish stream carries is saved first, since its source may go at any time.
    ContentSaved,
    Guard(Box<Guarding>),
    /// The event is stored as pending, so that every try stays in one trace.
    PendingSaved(Duration),
}

impl GuardStep {
    pub(super) fn start(qualified: Qualified, candidate: &mut Candidate, cx: &mut Context) -> Transition {
        let step = Self { qualified, awaiting: Awaiting::ContentSaved };
        let is_stored = candidate.message.as_ref().is_some_and(|message| message.source == Ok(Source::Stored));
        if !is_stored && candidate.event.letter.is_none() && !matches!(candidate.event.origin, Origin::Held { .. }) {
            return step.guard(candidate, cx);
        }
        cx.request(Request::SaveContent(step.qualified.content.clone()));
        Transition::To(State::Guarding(step))
    }

    pub(super) fn resume(
        mut self,
        response: Result<Response, Failure>,
        candidate: &mut Candidate,
        cx: &mut Context,
    ) -> Result<Transition, Failure> {
        Ok(match std::mem::replace(&mut self.awaiting, Awaiting::ContentSaved) {
            Awaiting::ContentSaved => {
                if let Err(failure) = response {
                    cx.notice(Notice::NotSaved(candidate.shared_event(), failure));
                }
                self.guard(candidate, cx)
            }
            Awaiting::Guard(guarding) => self.after(guarding.resume(response?, cx)?, candidate, cx),
            Awaiting::PendingSaved(delay) => response.map(|_| Transition::Done(Disposition::Redeliver(delay)))?,
        })
    }

    pub(super) fn is_writing(&self) -> bool {
        match &self.awaiting {
            Awaiting::ContentSaved => false,
            Awaiting::Guard(guarding) => guarding.is_writing(),
            Awaiting::PendingSaved(_) => true,
        }
    }

    fn guard(self, candidate: &mut Candidate, cx: &mut Context) -> Transition {
        let record = candidate.record.clone();
        if candidate.event.details.wave.is_some() {
            Arc::make_mut(&mut candidate.event.details).baseline = record.newest_version().map(Version::address);
        }
        let event = &candidate.event;
        let level = event.details.guard_level(cx.config.guard);
        // The pods have been sent a replay's content before, if its original is still the newest version.
        let is_replayed = |head: &Head| head.is_of(event) && head.version.revision == event.revision;
        let level = if record.head.as_ref().is_some_and(is_replayed) { level.min(Guard::Warn) } else { level };
        let (content, site) = (self.qualified.content.clone(), (record.clone(), self.qualified.decofile.clone()));
        let change = Change::Publish(candidate.shared_event());
        let step = Guarding::start(change, level, content, site, &candidate.controls.rollouts, cx);
        self.after(step, candidate, cx)
    }

    fn after(self, step: guarding::Transition, candidate: &mut Candidate, cx: &mut Context) -> Transition {
        let (review, outcome) = match step {
            Step::Next(guarding) => {
                return Transition::To(State::Guarding(Self { awaiting: Awaiting::Guard(guarding), ..self }));
            }
            Step::Done(done) => done,
        };
        let details = Arc::make_mut(&mut candidate.event.details);
        (details.findings, details.changed_blocks, details.remark) =
            (review.findings, review.changed_blocks, review.remark);
        match outcome {
            Guarded::Pass => TakeOver::start(self.qualified, candidate, cx),
            Guarded::Stop(reason, message) => Waiting::report(EventReport::ended(reason, message), candidate, cx),
            Guarded::Blocked(blocker) => candidate.reject(blocker, cx),
            Guarded::Later(delay) if candidate.pending_version.exists() && !candidate.has_resumed => {
                Transition::Done(Disposition::Redeliver(delay))
            }
            Guarded::Later(delay) => {
                candidate.save_pending(None, cx);
                Transition::To(State::Guarding(Self { awaiting: Awaiting::PendingSaved(delay), ..self }))
            }
        }
    }
}
