//! Ending an event: a report to the other clusters and a dead letter if the event needs those, then its result, then
//! the acknowledgement.
//!
//! Any worker may repeat this after a crash, because the streams keep only the first letter and the first final result.

use std::sync::Arc;

use super::{
    context::{Context, Step},
    effect::{EventResult, Failure, Notice, OwnLetter, Request, Response},
};
use crate::domain::{
    event::{Event, Message, reason::Outcome, report::EventReport},
    gate::rollout::{standing::RolloutStage, update::RolloutUpdate},
};

pub struct Finish {
    result: Arc<EventResult>,
    state: State,
}

enum State {
    /// Updating the rollouts. The state keeps the event's message, if the caller had it.
    TellingClusters(Option<Arc<Message>>),
    FindingMessage,
    StoringLetter,
    PublishingResult {
        letter: Option<u64>,
    },
    /// The event had a final result already. If that was no dead letter, the letter is taken back.
    ReadingFirstOutcome {
        letter: u64,
    },
    WithdrawingLetter,
    ClosingReplayedLetter,
    Acknowledging,
}

impl Finish {
    /// `message` saves a read, where the caller has it.
    pub fn start(event: Arc<Event>, report: EventReport, message: Option<Arc<Message>>, cx: &mut Context) -> Self {
        let result = Arc::new(EventResult { event, report, at: cx.now.server });
        let (state, request) = match RolloutStage::of_final(&result.event, &result.report) {
            Some(stage) => {
                let update = RolloutUpdate::report(&result.event, &cx.config.cluster, stage);
                (State::TellingClusters(message), Request::UpdateRollouts(Box::new(update)))
            }
            None => Self::letter_or_result(result.clone(), message),
        };
        cx.request(request);
        Self { result, state }
    }

    fn letter_or_result(result: Arc<EventResult>, message: Option<Arc<Message>>) -> (State, Request) {
        match (result.report.outcome(), message) {
            (Outcome::DeadLettered, None) => (State::FindingMessage, Request::FindMessage(result.event.clone())),
            (Outcome::DeadLettered, message) => (State::StoringLetter, Request::StoreLetter { result, message }),
            _ => (State::PublishingResult { letter: None }, Request::PublishResult { result, letter: None }),
        }
    }

    /// Answers a replay that cannot be run. Its letter stays open as it is, and no other is stored.
    pub fn refuse_replay(event: Event, report: EventReport, cx: &mut Context) -> Self {
        let event = Arc::new(Event { letter: None, ..event });
        let result = Arc::new(EventResult { event, report, at: cx.now.server });
        cx.request(Request::PublishResult { result: result.clone(), letter: None });
        Self { result, state: State::PublishingResult { letter: None } }
    }

    pub fn resume(self, response: Response, cx: &mut Context) -> Result<Step<Self, ()>, Failure> {
        let result = self.result.clone();
        let (state, request) = match (&self.state, response) {
            (State::TellingClusters(message), Response::Rollouts(_)) => Self::letter_or_result(result, message.clone()),
            (State::FindingMessage, Response::Message(message)) => {
                (State::StoringLetter, Request::StoreLetter { result, message })
            }
            (State::StoringLetter, Response::Placed { sequence, duplicate }) => {
                let letter = Some(OwnLetter { number: sequence, is_earlier: duplicate });
                (State::PublishingResult { letter: Some(sequence) }, Request::PublishResult { result, letter })
            }
            (&State::PublishingResult { letter }, Response::Placed { sequence, duplicate }) => {
                let decofile_uid = &result.event.decofile_identity.uid;
                if letter.is_some() && !decofile_uid.is_empty() {
                    cx.notice(Notice::LetterStored { decofile_uid: decofile_uid.clone() });
                }
                match letter {
                    Some(letter) if duplicate => {
                        (State::ReadingFirstOutcome { letter }, Request::ReadOutcome(sequence))
                    }
                    _ => self.after_result(),
                }
            }
            (&State::ReadingFirstOutcome { letter }, Response::Outcome(first)) => match first {
                Some(Outcome::DeadLettered) | None => self.after_result(),
                Some(_) => (State::WithdrawingLetter, Request::CloseLetter(letter)),
            },
            (State::WithdrawingLetter, Response::Done) => self.after_result(),
            (State::ClosingReplayedLetter, Response::Done) => self.acknowledge(),
            (State::Acknowledging, Response::Done) => return Ok(Step::Done(())),
            _ => return Err(Failure::wrong_response()),
        };
        cx.request(request);
        Ok(Step::Next(Self { state, ..self }))
    }

    fn after_result(&self) -> (State, Request) {
        match self.result.event.letter {
            Some(replayed) => (State::ClosingReplayedLetter, Request::CloseLetter(replayed)),
            None => self.acknowledge(),
        }
    }

    fn acknowledge(&self) -> (State, Request) {
        (State::Acknowledging, Request::Ack(self.result.event.ack_address.clone()))
    }
}

/// Publishes a report that is not final. It is answered by `Placed`.
pub fn publish_progress(event: Arc<Event>, report: EventReport, cx: &mut Context) {
    let result = Arc::new(EventResult { event, report, at: cx.now.server });
    cx.request(Request::PublishResult { result, letter: None });
}
