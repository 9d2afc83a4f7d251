//! Making the stored copy the head, once it has passed the guard. See [`crate::domain::follow`].

use std::{sync::Arc, time::Duration};

use super::{
    condition_write::{ConditionWrite, WriteOutcome},
    context::{Context, Step},
    effect::{Disposition, Failure, NoContent, Notice, Request, Response},
    guarding::{Guarded, Guarding},
    lookup::Snapshot,
    update::Update,
};
use crate::domain::{
    event::{Content, Event, reason::Reason},
    follow::{Follow, Successor, decide},
    gate::{Pin, hold::HoldRequest},
    record::{Record, head::Head},
    site::{
        condition::{Condition, observed_condition},
        decofile::Decofile,
    },
};

type Transition = Step<Following, Disposition>;

const AGAIN: Transition = Step::Done(Disposition::Redeliver(Duration::from_secs(1)));
const NOTHING: Transition = Step::Done(Disposition::Nothing);

pub enum Following {
    ReadingRecord,
    ReadingHoldRequest(Arc<Record>),
    LookingUp(Arc<Record>, Option<HoldRequest>),
    ReadingCopy(Seen),
    /// The copy is saved, so that it can still be the baseline once the operator has replaced it.
    Saving(Seen, Arc<Content>),
    Guarding(Seen, Box<Head>, Box<Guarding>),
    /// The guard has stopped the copy.
    WritingCondition(ConditionWrite),
    Writing(Arc<Event>),
}

pub struct Seen {
    record: Arc<Record>,
    snapshot: Arc<Snapshot>,
    decofile: Arc<Decofile>,
}

impl Following {
    pub fn start(cx: &mut Context) -> Self {
        cx.update_record(Update::Read);
        Self::ReadingRecord
    }

    pub fn resume(self, response: Result<Response, Failure>, cx: &mut Context) -> Result<Transition, Failure> {
        Ok(match (self, response) {
            (Self::Saving(seen, content), _) => {
                let head = seen.successor(cx).stored_copy(&seen.decofile, &content.revision);
                let step = Guarding::start(
                    (head.event.clone(), true),
                    &content,
                    seen.record.clone(),
                    seen.snapshot.clone(),
                    cx,
                );
                seen.after_guard_step(Box::new(head), step, cx)
            }
            (Self::Guarding(seen, head, guarding), response) => {
                seen.after_guard_step(head, guarding.resume(response, cx)?, cx)
            }
            (_, Err(failure)) => return Err(failure),
            (Self::ReadingRecord, Ok(response)) => {
                cx.request(Request::ReadLatestHold);
                Step::Next(Self::ReadingHoldRequest(response.updated()?.0))
            }
            (Self::ReadingHoldRequest(record), Ok(Response::HoldRequest(request))) => {
                cx.look_up();
                Step::Next(Self::LookingUp(record, request))
            }
            (Self::LookingUp(record, request), Ok(Response::Lookup(Ok(snapshot)))) => match snapshot.decofile.clone() {
                Some(decofile) if record.gate.holds.in_force(request.as_ref(), Some(&decofile)).is_none() => {
                    Seen { record, snapshot, decofile }.decide(cx)
                }
                _ => NOTHING,
            },
            (Self::ReadingCopy(seen), Ok(Response::Content(Ok(content)))) => {
                cx.request(Request::Copy(content.clone()));
                Step::Next(Self::Saving(seen, content))
            }
            (_, Ok(Response::Content(Err(NoContent::Invalid(flaw))))) => {
                cx.notice(Notice::NotFollowed(flaw));
                NOTHING
            }
            (_, Ok(Response::Lookup(Err(_)) | Response::Content(Err(_)))) => AGAIN,
            (Self::WritingCondition(write), Ok(response)) => after_condition_step(write.resume(response, cx)?),
            (Self::Writing(event), Ok(response)) => {
                if !response.updated()?.1.took_over {
                    return Ok(AGAIN);
                }
                cx.notice(Notice::Followed(event));
                NOTHING
            }
            _ => return Err(Failure::WrongResponse),
        })
    }
}

impl Seen {
    fn decide(self, cx: &mut Context) -> Transition {
        let gate = &self.record.gate;
        let stands = |event: &Event| Pin::before(event).lasts(&self.decofile);
        if let Some(stopped) = gate.stopped.as_ref().filter(|stopped| stands(&stopped.event)) {
            // An event writes the condition for itself.
            return if stopped.event.rank.is_followed() {
                self.report(stopped.event.clone(), &stopped.message, cx)
            } else {
                NOTHING
            };
        }
        if gate.canary.as_ref().is_some_and(|canary| !canary.event.rank.is_followed()) {
            return AGAIN;
        }
        match decide(self.record.head.as_ref(), &self.decofile) {
            Follow::Nothing => NOTHING,
            Follow::Later => AGAIN,
            Follow::Revive(event) => self.write(self.successor(cx).head(event.clone()), cx),
            Follow::StoredCopy => {
                cx.request(Request::FetchStoredCopy(self.decofile.clone()));
                Step::Next(Following::ReadingCopy(self))
            }
        }
    }

    fn after_guard_step(
        self,
        head: Box<Head>,
        step: Step<Box<Guarding>, (Event, Guarded)>,
        cx: &mut Context,
    ) -> Transition {
        match step {
            Step::Next(guarding) => Step::Next(Following::Guarding(self, head, guarding)),
            Step::Done((event, Guarded::Pass(outline))) => self.write(Head { event, outline, ..*head }, cx),
            Step::Done((event, Guarded::Stop(_, message))) => {
                cx.notice(Notice::NotFollowed(message.clone()));
                self.report(event, &message, cx)
            }
            Step::Done((_, Guarded::Later(_) | Guarded::Blocked(_))) => AGAIN,
        }
    }

    fn report(&self, copy: Event, message: &str, cx: &mut Context) -> Transition {
        let condition =
            Condition::new(Reason::NotificationFailed, format!("the stored copy is not followed: {message}"));
        after_condition_step(ConditionWrite::start(Arc::new(copy), condition, Some(self.decofile.clone()), cx))
    }

    fn successor<'a>(&'a self, cx: &'a Context) -> Successor<'a> {
        let observed = observed_condition(&cx.config.condition_type, &self.decofile.conditions);
        Successor { old: self.record.head.as_ref(), observed, now: cx.now.server, policy: &cx.config.policy }
    }

    fn write(&self, head: Head, cx: &mut Context) -> Transition {
        let event = Arc::new(head.event.clone());
        cx.update_record(Update::Follow { head: Box::new(head), replaces: self.record.rank() });
        Step::Next(Following::Writing(event))
    }
}

fn after_condition_step(step: Step<ConditionWrite, WriteOutcome>) -> Transition {
    match step {
        Step::Next(write) => Step::Next(Following::WritingCondition(write)),
        Step::Done(WriteOutcome::Blocked(_)) => AGAIN,
        Step::Done(_) => NOTHING,
    }
}
