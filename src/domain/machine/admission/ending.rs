//! Giving a final result to an event that never took over.

use super::{AFTER_CONFLICT, Candidate, State, Transition};
use crate::domain::{
    event::{
        reason::{Outcome, Reason},
        report::EventReport,
    },
    machine::{
        context::{Context, Step},
        effect::{Disposition, Failure, Response},
        finish::Finish,
        update::Update,
    },
};

pub enum Ending {
    /// Noting on the record that a letter is coming, so that a later delivery looks for it.
    BeginningLetter(EventReport),
    /// Fixing the report, so that a worker that repeats this after a crash does not come to another.
    SavingReport(EventReport),
    Finishing(Finish),
}

impl Ending {
    pub(super) fn start(report: EventReport, candidate: &Candidate, cx: &mut Context) -> Transition {
        // An invalid event is invalid on every try, and no delivery closes its letter.
        let could_end_otherwise = report.reason != Reason::InvalidEvent && candidate.pending.final_report().is_none();
        if report.outcome() == Outcome::DeadLettered && could_end_otherwise {
            cx.update_record(Update::BeginLetter);
            return Self::BeginningLetter(report).into();
        }
        Self::finish(report, candidate, cx)
    }

    pub(super) fn without_event(candidate: &Candidate, cx: &mut Context) -> Transition {
        let message = "the letter cannot be replayed, because NATS no longer held its event: publish again";
        let report = EventReport::ended(Reason::ContentUnavailable, message);
        Self::Finishing(Finish::refuse_replay(candidate.event.clone(), report, cx)).into()
    }

    pub(super) fn resume(
        self,
        response: Response,
        candidate: &mut Candidate,
        cx: &mut Context,
    ) -> Result<Transition, Failure> {
        let rank = candidate.event.rank;
        Ok(match (self, response) {
            (Self::BeginningLetter(report), response) => match response.updated()?.0.rank() {
                // Another worker was given the same event, and has made it the head.
                Some(head) if head == rank => Transition::Done(Disposition::Redeliver(AFTER_CONFLICT)),
                Some(head) if head > rank => Self::finish(EventReport::superseded(head.order), candidate, cx),
                _ => {
                    candidate.save_pending(Some(&report), cx);
                    Self::SavingReport(report).into()
                }
            },
            (Self::SavingReport(_), Response::Written(None)) => {
                Transition::Done(Disposition::Redeliver(AFTER_CONFLICT))
            }
            (Self::SavingReport(report), Response::Written(Some(version))) => {
                candidate.pending_version = version;
                Self::finish(report, candidate, cx)
            }
            (Self::Finishing(finish), response) => match finish.resume(response, cx)? {
                Step::Next(finish) => Self::Finishing(finish).into(),
                Step::Done(()) => candidate.clean_up(Disposition::Nothing, cx),
            },
            _ => return Err(Failure::WrongResponse),
        })
    }

    fn finish(report: EventReport, candidate: &Candidate, cx: &mut Context) -> Transition {
        Self::Finishing(Finish::start(candidate.shared_event(), report, candidate.message.clone(), cx)).into()
    }
}

impl From<Ending> for Transition {
    fn from(state: Ending) -> Self {
        Self::To(State::Ending(state))
    }
}
