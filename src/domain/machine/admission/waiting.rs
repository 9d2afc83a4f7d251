//! Reporting on an event that cannot take over yet, and sending it back to NATS until it is due.
//!
//! While the event waits it holds nothing in any worker, and so it outlives them all.

use std::time::Duration;

use super::{AFTER_CONFLICT, Candidate, Ending, State, Transition};
use crate::domain::{
    event::{blocker::Blocker, reason::Reason, report::EventReport},
    machine::{
        condition_write::{ConditionWrite, WriteOutcome},
        context::{Context, Step},
        effect::{Disposition, Failure, Response},
        finish::publish_progress,
        version_update::Standing,
    },
    site::condition::{About, Condition},
    time::Millis,
};

pub struct Waiting {
    report: EventReport,
    awaiting: Awaiting,
}

enum Awaiting {
    Condition(ConditionWrite),
    Noted { retry_at: Millis },
    Progress { retry_at: Millis },
    Saved { retry_at: Millis },
}

impl Waiting {
    pub(super) fn start(blocker: Blocker, candidate: &mut Candidate, cx: &mut Context) -> Transition {
        let jitter = cx.jitter();
        let report = candidate.pending.record_failure(blocker, cx.now.server, &cx.config.policy, jitter);
        Self::report(report, candidate, cx)
    }

    /// Writes the condition if `report` has one. A final report then ends the event.
    pub(super) fn report(report: EventReport, candidate: &mut Candidate, cx: &mut Context) -> Transition {
        let decofile = candidate.snapshot.as_ref().and_then(|snapshot| snapshot.decofile.clone());
        let condition = report.condition().map(|condition| Condition { took_over: false, ..condition });
        let write = match condition.zip(decofile) {
            Some((condition, decofile)) => {
                ConditionWrite::start(About::event(&candidate.event), condition, Some(decofile), cx)
            }
            None => Step::Done(WriteOutcome::Unnecessary),
        };
        Self::after_condition_step(report, write, candidate, cx)
    }

    pub(super) fn resume(
        self,
        response: Response,
        candidate: &mut Candidate,
        cx: &mut Context,
    ) -> Result<Transition, Failure> {
        let Self { report, awaiting } = self;
        Ok(match (awaiting, response) {
            (Awaiting::Condition(write), response) => {
                Self::after_condition_step(report, write.resume(response, cx)?, candidate, cx)
            }
            (Awaiting::Noted { retry_at }, Response::Updated(_)) => Self::announce(report, retry_at, candidate, cx),
            (Awaiting::Progress { retry_at }, Response::Placed { .. }) => Self::save(report, retry_at, candidate, cx),
            (Awaiting::Saved { .. }, Response::Written(None)) => {
                Transition::Done(Disposition::Redeliver(AFTER_CONFLICT))
            }
            (Awaiting::Saved { retry_at }, Response::Written(Some(_))) => {
                let delay = retry_at.since(cx.now.server).max(Duration::from_millis(1));
                Transition::Done(Disposition::Postpone { rank: candidate.event.rank, delay, reason: report.reason })
            }
            _ => return Err(Failure::wrong_response()),
        })
    }

    /// The event goes on whether or not the condition could be written. Its next try writes it again.
    fn after_condition_step(
        report: EventReport,
        write: Step<ConditionWrite, WriteOutcome>,
        candidate: &mut Candidate,
        cx: &mut Context,
    ) -> Transition {
        if let Step::Next(write) = write {
            return Transition::To(State::Waiting(Self { report, awaiting: Awaiting::Condition(write) }));
        }
        let Some(retry_at) = report.next_attempt_at else { return Ending::start(report, candidate, cx) };
        let standing = match report.reason {
            Reason::AwaitingWave => Standing::AwaitsWave,
            Reason::Held => Standing::Held,
            reason if reason.waits_for_decofile() => Standing::WaitsForDecofile,
            _ => Standing::Waits,
        };
        candidate.note(standing, false, cx);
        Transition::To(State::Waiting(Self { report, awaiting: Awaiting::Noted { retry_at } }))
    }

    /// Publishes the report as progress, unless the event's last report said the same.
    fn announce(report: EventReport, retry_at: Millis, candidate: &mut Candidate, cx: &mut Context) -> Transition {
        if candidate.pending.report.as_ref().is_some_and(|last| last.fingerprint() == report.fingerprint()) {
            return Self::save(report, retry_at, candidate, cx);
        }
        publish_progress(candidate.shared_event(), report.clone(), cx);
        Transition::To(State::Waiting(Self { report, awaiting: Awaiting::Progress { retry_at } }))
    }

    pub(super) fn save(
        report: EventReport,
        retry_at: Millis,
        candidate: &mut Candidate,
        cx: &mut Context,
    ) -> Transition {
        candidate.save_pending(Some(&report), cx);
        Transition::To(State::Waiting(Self { report, awaiting: Awaiting::Saved { retry_at } }))
    }
}
