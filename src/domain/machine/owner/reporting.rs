//! Making one report on a head: the condition first, then the result.

use std::sync::Arc;

use super::closing_letters::ClosingLetters;
use crate::domain::{
    event::{
        Event,
        blocker::Blocker,
        reason::{Outcome, Reason},
        report::EventReport,
    },
    machine::{
        condition_write::{ConditionWrite, WriteOutcome},
        context::{Context, Step, Task},
        effect::{Failure, Response, Trace},
        finish::{Finish, publish_progress},
        update::Update,
    },
    record::head::{Head, HeadId, Stage},
    site::{
        condition::{About, Condition},
        decofile::Decofile,
    },
    time::Millis,
};

pub struct Report {
    pub head: HeadId,
    /// The event that gets the result, if there is one.
    pub event: Option<Arc<Event>>,
    /// What the condition names.
    pub about: About,
    pub basis: Basis,
    pub condition: Option<Condition>,
    /// The Decofile if it has been read, which saves a read before the condition is written.
    pub decofile: Option<Arc<Decofile>>,
    pub result: Option<EventReport>,
    /// See [`crate::domain::record::head::Upkeep::latest`].
    pub after_result: Option<(Reason, String)>,
}

/// What a report rests on. A fingerprint is remembered afterwards, so that the same report is not made again.
#[derive(Clone, Copy, PartialEq)]
pub enum Basis {
    /// Every pod's answer. The result is published only once the condition has been written.
    Pods {
        fingerprint: u64,
        is_success: bool,
        /// When the lookup of these pods and their Decofile began.
        listed_at: Millis,
    },
    Blocker {
        fingerprint: u64,
    },
    /// Pods' failures on events that the head superseded.
    EarlierFailures,
    /// An outcome that no pod can change any more.
    Decided,
    /// The guard has stopped the stored copy.
    StoppedDeploy,
}

impl Report {
    pub fn about(head: &Head, basis: Basis) -> Self {
        Self {
            head: head.id(),
            event: head.event.clone(),
            about: About {
                commit: head.version.commit.clone(),
                revision: head.version.revision.clone(),
                mark: head.mark,
            },
            basis,
            condition: None,
            decofile: None,
            result: None,
            after_result: None,
        }
    }
}

pub enum Reported {
    Made {
        /// The condition was written, or did not need to be.
        condition_holds: bool,
        wrote_condition: bool,
        /// The event has its final result.
        has_ended: bool,
    },
    ConditionBlocked(Blocker),
    NoDecofile,
    Failed(Failure),
}

pub struct Reporting {
    report: Report,
    /// What came of the condition, once there has been a try at it.
    condition: Option<WriteOutcome>,
    state: State,
}

enum State {
    Starting,
    WritingCondition(ConditionWrite),
    PublishingProgress,
    /// See [`Head::result_begun`].
    BeginningResult(EventReport),
    ClosingLetters(ClosingLetters, EventReport),
    /// See [`Stage::DeadLetterPending`].
    BeginningLetter,
    Finishing(Finish),
}

type Transition = Step<State, Reported>;

impl Reporting {
    pub fn start(report: Report, cx: &mut Context) -> Self {
        // A report may need no request at all. It still starts with a response, so that `resume` is the only place
        // where it ends.
        cx.acting_as(Task::Report, Trace::None).resume_at_once();
        Self { report, condition: None, state: State::Starting }
    }

    pub fn resume(mut self, response: Result<Response, Failure>, cx: &mut Context) -> Step<Self, (Report, Reported)> {
        cx.acting_as(Task::Report, Trace::Head(self.report.event.clone()));
        let state = std::mem::replace(&mut self.state, State::Starting);
        match response.and_then(|response| self.step(state, response, cx)) {
            Ok(Step::Next(state)) => Step::Next(Self { state, ..self }),
            Ok(Step::Done(reported)) => Step::Done((self.report, reported)),
            Err(failure) => Step::Done((self.report, Reported::Failed(failure))),
        }
    }

    fn step(&mut self, state: State, response: Response, cx: &mut Context) -> Result<Transition, Failure> {
        Ok(match state {
            State::Starting => match self.report.condition.clone() {
                Some(condition) => {
                    let write =
                        ConditionWrite::start(self.report.about.clone(), condition, self.report.decofile.clone(), cx);
                    self.after_condition_step(write, cx)
                }
                None => self.start_result(cx),
            },
            State::WritingCondition(write) => self.after_condition_step(write.resume(response, cx)?, cx),
            State::PublishingProgress => self.made(false),
            State::BeginningResult(result) => match response.updated()?.0 {
                // A newer version has taken over, and the worker that made it ends this event.
                record if record.head_id() != Some(self.report.head) => self.made(true),
                _ if result.outcome() == Outcome::Superseded => self.finish(result, cx)?,
                record => {
                    let closing = ClosingLetters::start(self.event()?, record.letter_begun_at, cx);
                    self.after_closing_step(closing, result, cx)?
                }
            },
            State::ClosingLetters(closing, result) => {
                self.after_closing_step(closing.resume(response, cx)?, result, cx)?
            }
            State::BeginningLetter => match &response.updated()?.0.head {
                Some(head @ Head { stage: Stage::DeadLetterPending(fixed), .. }) if head.id() == self.report.head => {
                    self.finish(EventReport::clone(fixed), cx)?
                }
                // A newer version has taken over, and the worker that made it ends this event.
                _ => self.made(true),
            },
            State::Finishing(finish) => match finish.resume(response, cx)? {
                Step::Next(finish) => Step::Next(State::Finishing(finish)),
                Step::Done(()) => self.made(true),
            },
        })
    }

    /// Only a report with an event gets as far as a result.
    fn event(&self) -> Result<Arc<Event>, Failure> {
        self.report.event.clone().ok_or_else(Failure::wrong_response)
    }

    fn finish(&self, result: EventReport, cx: &mut Context) -> Result<Transition, Failure> {
        Ok(Step::Next(State::Finishing(Finish::start(self.event()?, result, None, cx))))
    }

    fn after_condition_step(&mut self, write: Step<ConditionWrite, WriteOutcome>, cx: &mut Context) -> Transition {
        match write {
            Step::Next(write) => Step::Next(State::WritingCondition(write)),
            Step::Done(WriteOutcome::NoDecofile) => Step::Done(Reported::NoDecofile),
            Step::Done(WriteOutcome::Blocked(blocker))
                if matches!(self.report.basis, Basis::Pods { .. } | Basis::StoppedDeploy) =>
            {
                Step::Done(Reported::ConditionBlocked(blocker))
            }
            Step::Done(outcome) => {
                self.condition = Some(outcome);
                self.start_result(cx)
            }
        }
    }

    fn after_closing_step(
        &self,
        closing: Step<ClosingLetters, ()>,
        result: EventReport,
        cx: &mut Context,
    ) -> Result<Transition, Failure> {
        match closing {
            Step::Next(closing) => Ok(Step::Next(State::ClosingLetters(closing, result))),
            Step::Done(()) => self.finish(result, cx),
        }
    }

    fn start_result(&self, cx: &mut Context) -> Transition {
        let (Some(event), Some(result)) = (self.report.event.clone(), self.report.result.clone()) else {
            return self.made(false);
        };
        Step::Next(match result.outcome() {
            Outcome::Retrying | Outcome::Deferred => {
                publish_progress(event, result, cx);
                State::PublishingProgress
            }
            Outcome::Superseded | Outcome::Skipped | Outcome::Delivered => {
                cx.update_record(Update::BeginResult(self.report.head));
                State::BeginningResult(result)
            }
            Outcome::DeadLettered => {
                cx.update_record(Update::BeginHeadLetter { head: self.report.head, report: Box::new(result) });
                State::BeginningLetter
            }
        })
    }

    fn made(&self, has_ended: bool) -> Transition {
        let wrote_condition = matches!(self.condition, Some(WriteOutcome::Written));
        let condition_holds = wrote_condition || matches!(self.condition, Some(WriteOutcome::Unnecessary));
        Step::Done(Reported::Made { condition_holds, wrote_condition, has_ended })
    }
}
