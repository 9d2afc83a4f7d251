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
        version_update::Standing,
    },
};

pub enum Ending {
    /// Noting the event's end on the record, so that the stored copies which it claims share that end, and so that a
    /// later delivery looks for its letter.
    Noting(EventReport),
    /// Storing the report, so that a worker that repeats the ending after a crash gives the same one.
    SavingReport(EventReport),
    Finishing(Finish),
}

impl Ending {
    pub(super) fn start(report: EventReport, candidate: &Candidate, cx: &mut Context) -> Transition {
        // An event that was invalid from the start has left nothing on the record, and no delivery closes its letter.
        let was_always_invalid = report.reason == Reason::InvalidEvent && !candidate.pending_version.exists();
        if was_always_invalid || candidate.pending.final_report().is_some() {
            return Self::finish(report, candidate, cx);
        }
        candidate.note(Standing::Ends(report.reason), report.outcome() == Outcome::DeadLettered, cx);
        Self::Noting(report).into()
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
        Ok(match (self, response) {
            (Self::Noting(report), response) => {
                let (record, _) = response.updated()?;
                match record.versions.supersede(&candidate.event, record.head.as_ref()) {
                    // Another worker was given the same event, and has made it the head.
                    _ if record.head_of(candidate.event.rank).is_some() => {
                        Transition::Done(Disposition::Redeliver(AFTER_CONFLICT))
                    }
                    _ if report.outcome() != Outcome::DeadLettered => Self::finish(report, candidate, cx),
                    Some(superseded) => Self::finish(superseded, candidate, cx),
                    None => {
                        candidate.save_pending(Some(&report), cx);
                        Self::SavingReport(report).into()
                    }
                }
            }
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
            _ => return Err(Failure::wrong_response()),
        })
    }

    pub(super) fn finish(report: EventReport, candidate: &Candidate, cx: &mut Context) -> Transition {
        Self::Finishing(Finish::start(candidate.shared_event(), report, candidate.message.clone(), cx)).into()
    }
}

impl From<Ending> for Transition {
    fn from(state: Ending) -> Self {
        Self::To(State::Ending(state))
    }
}
