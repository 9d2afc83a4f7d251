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
    record::head::{Head, Stage},
    site::{condition::Condition, decofile::Decofile},
};

pub struct Report {
    pub event: Arc<Event>,
    pub basis: Basis,
    pub condition: Option<Condition>,
    /// Saves a read before the condition is written.
    pub decofile: Option<Arc<Decofile>>,
    pub result: Option<EventReport>,
    /// See [`crate::domain::record::head::Upkeep::latest`].
    pub after_result: Option<(Reason, String)>,
}

/// What a report rests on. A fingerprint is remembered afterwards, so that the same report is not made again.
#[derive(Clone, Copy, PartialEq)]
pub enum Basis {
    /// Every pod's answer. Its result is published only once its condition stands.
    Pods {
        fingerprint: u64,
    },
    Blocker {
        fingerprint: u64,
    },
    /// Pods' failures on events that this one superseded.
    EarlierFailures,
    /// An outcome that no pod can change any more.
    Decided,
    /// The Decofile names another commit, or is gone. It may name the head's again.
    OtherCommit,
}

impl Report {
    pub fn about(head: &Head, basis: Basis) -> Self {
        Self {
            event: Arc::new(head.event.clone()),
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
        /// The stage that the result takes the head to.
        stage: Option<Stage>,
    },
    ConditionBlocked(Blocker),
    MovedOn,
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
    Finishing(Finish, Stage),
}

type Transition = Step<State, Reported>;

impl Reporting {
    pub fn start(report: Report, cx: &mut Context) -> Self {
        // A report may need no request at all. It starts in a step of its own, so that it always ends in one.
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
        let event = self.report.event.clone();
        Ok(match state {
            State::Starting => match self.report.condition.clone() {
                Some(condition) => {
                    let write = ConditionWrite::start(event, condition, self.report.decofile.clone(), cx);
                    self.after_condition_step(write, cx)
                }
                None => self.start_result(cx),
            },
            State::WritingCondition(write) => self.after_condition_step(write.resume(response, cx)?, cx),
            State::PublishingProgress => self.made(None),
            State::BeginningResult(result) => match response.updated()?.0 {
                // A newer event has taken over, and the worker that admitted it ends this one.
                record if record.rank() != Some(event.rank) => self.made(Some(Stage::Finished)),
                _ if result.outcome() == Outcome::Superseded => {
                    let stage = if self.report.basis == Basis::OtherCommit { Stage::Finished } else { Stage::Obsolete };
                    Step::Next(State::Finishing(Finish::start(event, result, None, cx), stage))
                }
                record => self.after_closing_step(ClosingLetters::start(event, record.letter_begun_at, cx), result, cx),
            },
            State::ClosingLetters(closing, result) => {
                self.after_closing_step(closing.resume(response, cx)?, result, cx)
            }
            State::BeginningLetter => match &response.updated()?.0.head {
                Some(Head { stage: Stage::DeadLetterPending(fixed), event: head, .. }) if head.rank == event.rank => {
                    Step::Next(State::Finishing(
                        Finish::start(event, EventReport::clone(fixed), None, cx),
                        Stage::Finished,
                    ))
                }
                // A newer event has taken over, and the worker that admitted it ends this one.
                _ => self.made(Some(Stage::Finished)),
            },
            State::Finishing(finish, stage) => match finish.resume(response, cx)? {
                Step::Next(finish) => Step::Next(State::Finishing(finish, stage)),
                Step::Done(()) => self.made(Some(stage)),
            },
        })
    }

    fn after_condition_step(&mut self, write: Step<ConditionWrite, WriteOutcome>, cx: &mut Context) -> Transition {
        match write {
            Step::Next(write) => Step::Next(State::WritingCondition(write)),
            Step::Done(WriteOutcome::MovedOn) => Step::Done(Reported::MovedOn),
            Step::Done(WriteOutcome::Blocked(blocker)) if matches!(self.report.basis, Basis::Pods { .. }) => {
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
    ) -> Transition {
        Step::Next(match closing {
            Step::Next(closing) => State::ClosingLetters(closing, result),
            Step::Done(()) => {
                State::Finishing(Finish::start(self.report.event.clone(), result, None, cx), Stage::Finished)
            }
        })
    }

    fn start_result(&self, cx: &mut Context) -> Transition {
        let (event, Some(result)) = (self.report.event.clone(), self.report.result.clone()) else {
            return self.made(None);
        };
        Step::Next(match result.outcome() {
            Outcome::Retrying | Outcome::Deferred => {
                publish_progress(event, result, cx);
                State::PublishingProgress
            }
            Outcome::Superseded | Outcome::Delivered => {
                cx.update_record(Update::BeginResult(event.rank));
                State::BeginningResult(result)
            }
            Outcome::DeadLettered => {
                cx.update_record(Update::BeginHeadLetter { rank: event.rank, report: Box::new(result) });
                State::BeginningLetter
            }
        })
    }

    fn made(&self, stage: Option<Stage>) -> Transition {
        let wrote_condition = matches!(self.condition, Some(WriteOutcome::Written));
        let condition_holds = wrote_condition || matches!(self.condition, Some(WriteOutcome::Unnecessary));
        Step::Done(Reported::Made { condition_holds, wrote_condition, stage })
    }
}
