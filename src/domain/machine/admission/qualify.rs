//! Whether an event may take over. This follows the table of outcomes in `docs/contract.md` as far as the pods.
//!
//! The content, the Decofile and the record are read at the same time, and what they show counts in the table's order.

use std::{sync::Arc, time::Duration};

use super::{
    AfterFollow, Candidate, Dependency, Ending, GuardStep, Held, Qualified, State, Transition, Waiting,
    skipping::Skipping,
};
use crate::domain::{
    event::{
        Content, Message, Source,
        admission::{Rejection, admit},
        reason::Reason,
    },
    machine::{
        context::Context,
        effect::{Disposition, Failure, NoContent, Request, Response},
        following::Following,
        lookup::{Lookup, Snapshot},
        update::Update,
    },
};

/// How long an event waits in NATS when there is no memory for its content.
const WHEN_NO_MEMORY: Duration = Duration::from_secs(1);

pub struct Qualify {
    message: Arc<Message>,
    source: Source,
    content: Option<Result<Arc<Content>, NoContent>>,
    lookup: Option<Lookup>,
    awaiting: Awaiting,
}

enum Awaiting {
    /// This many of the concurrent first reads are still unanswered.
    FirstReads(usize),
    FinalResult,
    /// The event has ended before, and may have left its letter open.
    LetterClosed,
    Rollouts,
    Content(Arc<Snapshot>),
}

impl Qualify {
    pub(super) fn start(candidate: &mut Candidate, cx: &mut Context) -> Transition {
        let Some(message) = candidate.message.clone() else {
            return Ending::without_event(candidate, cx);
        };
        let source = match &message.source {
            Ok(source) => source.clone(),
            Err(cause) => return candidate.reject(Rejection::invalid(cause), cx),
        };
        let mut reads = vec![cx.update_record(Update::Read)];
        // Content that an earlier try found valid is not read again until it is needed.
        if source != Source::Stored && candidate.event.value.is_none() {
            reads.push(cx.request(Request::FetchContent {
                message: message.clone(),
                source: source.clone(),
                decofile: None,
            }));
        }
        // An event that seems to be superseded already needs neither its site nor its hold.
        if candidate.watched_head <= Some(candidate.event.rank) {
            reads.extend([cx.request(Request::ReadControls), cx.look_up()]);
        }
        Transition::To(State::Qualifying(Self {
            message,
            source,
            content: None,
            lookup: None,
            awaiting: Awaiting::FirstReads(reads.len()),
        }))
    }

    /// Starts over from the record, which has just taken in the stored copy.
    pub(super) fn read_record_again(self, cx: &mut Context) -> Transition {
        cx.update_record(Update::Read);
        self.wait_for(Awaiting::FirstReads(1))
    }

    pub(super) fn resume(
        mut self,
        response: Response,
        candidate: &mut Candidate,
        cx: &mut Context,
    ) -> Result<Transition, Failure> {
        Ok(match (&self.awaiting, response) {
            (&Awaiting::FirstReads(left), response) => {
                match response {
                    Response::Content(content) => self.content = Some(content),
                    Response::Lookup(lookup) => self.lookup = Some(lookup),
                    Response::Controls(controls) => candidate.controls = controls,
                    other => candidate.record = other.updated()?.0,
                }
                if left > 1 {
                    self.wait_for(Awaiting::FirstReads(left - 1))
                } else {
                    self.check_content_and_order(candidate, cx)
                }
            }
            (Awaiting::FinalResult, Response::HasResult(false)) => self.check_decofile(candidate, cx),
            (Awaiting::FinalResult, Response::HasResult(true)) => match candidate.event.letter {
                Some(replayed) => {
                    cx.request(Request::CloseLetter(replayed));
                    self.wait_for(Awaiting::LetterClosed)
                }
                None => Transition::Done(Disposition::Ack),
            },
            (Awaiting::Rollouts, Response::Rollouts(rollouts)) => {
                candidate.controls.rollouts = rollouts;
                self.check_gate(candidate, cx)
            }
            (Awaiting::LetterClosed, Response::Done) => Transition::Done(Disposition::Ack),
            (Awaiting::Content(snapshot), Response::Content(content)) => {
                guard(content, snapshot.clone(), candidate, cx)
            }
            _ => return Err(Failure::wrong_response()),
        })
    }

    fn wait_for(self, awaiting: Awaiting) -> Transition {
        Transition::To(State::Qualifying(Self { awaiting, ..self }))
    }

    fn check_content_and_order(self, candidate: &mut Candidate, cx: &mut Context) -> Transition {
        match &self.content {
            Some(Err(NoContent::Invalid(flaw))) => return candidate.reject(invalid_content(flaw), cx),
            Some(Ok(content)) => candidate.event.identify(content),
            // Content that cannot be read matters only if nothing else stops the event.
            Some(Err(_)) | None => {}
        }
        if let Some(superseded) = candidate.record.versions.supersede(&candidate.event, candidate.record.head.as_ref())
        {
            return candidate.reject(superseded, cx);
        }
        if candidate.maybe_finished {
            cx.request(Request::FindFinalResult(candidate.shared_event()));
            return self.wait_for(Awaiting::FinalResult);
        }
        self.check_decofile(candidate, cx)
    }

    fn check_decofile(self, candidate: &mut Candidate, cx: &mut Context) -> Transition {
        if self.lookup.is_none() {
            // The watch was wrong, and the event is not superseded.
            candidate.watched_head = None;
            return Self::start(candidate, cx);
        }
        match candidate.rollout_update(cx) {
            Some(update) => {
                cx.request(Request::UpdateRollouts(Box::new(update)));
                self.wait_for(Awaiting::Rollouts)
            }
            None => self.check_gate(candidate, cx),
        }
    }

    fn check_gate(self, candidate: &mut Candidate, cx: &mut Context) -> Transition {
        let Some(lookup) = &self.lookup else {
            return Transition::Done(Disposition::Failed(Failure::wrong_response()));
        };
        candidate.snapshot = lookup.as_ref().ok().cloned();
        candidate.note_wave(cx);
        // A hold is on one Decofile, and ends with it. It does not end because Kubernetes is away.
        let decofile = lookup.as_ref().ok().and_then(|snapshot| snapshot.decofile.as_deref());
        if let Some(decofile) = decofile {
            // Tying the event to the Decofile now shows it as superseded if the Decofile moves past its commit while it
            // waits.
            if !candidate.event.is_tied()
                && !candidate.record.head.as_ref().is_some_and(|head| head.is_of(&candidate.event))
            {
                candidate.event.decofile_identity = decofile.identity(&candidate.event.commit);
            }
            if let Some(ending) = candidate.end_with_rollout(cx) {
                return ending;
            }
        }
        if (decofile.is_some() || lookup.is_err())
            && let Some(hold) = Held::by(candidate, decofile, cx)
        {
            return Held::start(hold, candidate, cx);
        }
        Held::gives_way(candidate, cx).unwrap_or_else(|| self.admit(candidate, cx))
    }

    fn admit(mut self, candidate: &mut Candidate, cx: &mut Context) -> Transition {
        // The time for which the event was held does not count towards giving up.
        if candidate.pending.was_waiting_for(Reason::Held) {
            candidate.pending.since = cx.now.server;
        }
        let snapshot = match self.lookup.take() {
            Some(Ok(snapshot)) => snapshot,
            Some(Err(blocker)) => return candidate.reject(blocker, cx),
            None => return Transition::Done(Disposition::Failed(Failure::wrong_response())),
        };

        let (stored, decofile) = (self.source == Source::Stored, snapshot.decofile.clone());
        if let Some(until) = candidate.pending.deletion_grace(&candidate.event, decofile.is_some(), cx.now.server)
            && let Some(unchanged) = candidate.pending.report.clone()
        {
            return Waiting::save(unchanged, until, candidate, cx);
        }
        let record = candidate.record.clone();
        let mismatch =
            match admit(&mut candidate.event, stored, decofile.as_deref(), &record, &cx.config.condition_type) {
                Ok(()) => None,
                Err(Rejection::Wait(missing)) if decofile.is_none() => return Skipping::start(missing, cx),
                Err(Rejection::Wait(mismatch)) => Some(mismatch),
                Err(ending) => return candidate.reject(ending, cx),
            };
        // The admin may update each cluster's Decofile only when its wave has come, so the wave is waited for first.
        if let Some(waiting) = candidate.await_wave(cx) {
            return waiting;
        }
        if let Some(mismatch) = mismatch {
            return candidate.reject(mismatch, cx);
        }
        if let Some(decofile) = decofile.clone().filter(|_| !candidate.has_followed)
            && let Some(dependency) = Dependency::of(&candidate.event, &self.source, &record, &decofile, cx)
        {
            (self.content, self.lookup) = (None, Some(Ok(snapshot)));
            return AfterFollow::after(dependency, self, Following::start_from(record, decofile, cx), candidate, cx);
        }
        if let Some(content) = self.content.take() {
            return guard(content, snapshot, candidate, cx);
        }
        cx.request(Request::FetchContent { message: self.message.clone(), source: self.source.clone(), decofile });
        self.wait_for(Awaiting::Content(snapshot))
    }
}

fn guard(
    content: Result<Arc<Content>, NoContent>,
    snapshot: Arc<Snapshot>,
    candidate: &mut Candidate,
    cx: &mut Context,
) -> Transition {
    let Some(decofile) = snapshot.decofile.clone() else {
        return Transition::Done(Disposition::Failed(Failure::wrong_response()));
    };
    match content {
        Ok(content) => {
            candidate.event.identify(&content);
            GuardStep::start(Qualified { content, snapshot, decofile }, candidate, cx)
        }
        Err(NoContent::Invalid(flaw)) => candidate.reject(invalid_content(&flaw), cx),
        Err(no_content) => match no_content.blocker() {
            Some(blocker) => candidate.reject(blocker, cx),
            None => Transition::Done(Disposition::Redeliver(WHEN_NO_MEMORY)),
        },
    }
}

fn invalid_content(flaw: &str) -> Rejection {
    Rejection::invalid(format!("the content is invalid: {flaw}"))
}
