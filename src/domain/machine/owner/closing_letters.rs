//! Closing the dead letters that a delivery has made pointless: those of the target's older events.

use std::{sync::Arc, time::Duration};

use crate::domain::{
    event::Event,
    machine::{
        context::{Context, Step},
        effect::{Failure, Request, Response},
        update::Update,
    },
    time::Millis,
};

/// A letter that was begun this long ago has been stored, or its writer has gone.
const LONGEST_LETTER_WRITE: Duration = Duration::from_secs(120);

pub struct ClosingLetters {
    delivered: Arc<Event>,
    state: State,
}

#[derive(Clone, Copy)]
enum State {
    Listing(Search),
    Closing(Search),
    Forgetting,
}

#[derive(Clone, Copy)]
struct Search {
    /// See [`crate::domain::record::Record::letter_begun_at`].
    letter_begun_at: Millis,
    /// The number of the last letter seen.
    after: u64,
    /// A newer event's letter stays open.
    some_stay: bool,
}

impl ClosingLetters {
    pub fn start(delivered: Arc<Event>, letter_begun_at: Option<Millis>, cx: &mut Context) -> Step<Self, ()> {
        let Some(letter_begun_at) = letter_begun_at else { return Step::Done(()) };
        Step::Next(Self { delivered, state: list(Search { letter_begun_at, after: 0, some_stay: false }, cx) })
    }

    pub fn resume(self, response: Response, cx: &mut Context) -> Result<Step<Self, ()>, Failure> {
        let state = match (self.state, response) {
            (State::Listing(search), Response::NextLetter(Some((number, rank)))) => {
                let search = Search { after: number, ..search };
                if self.delivered.letter == Some(number) {
                    // The letter that is being replayed closes after the result, so that a crash cannot lose it.
                    list(search, cx)
                } else if rank.is_some_and(|rank| rank <= self.delivered.rank) {
                    cx.request(Request::CloseLetter(number));
                    State::Closing(search)
                } else {
                    list(Search { some_stay: true, ..search }, cx)
                }
            }
            (State::Listing(search), Response::NextLetter(None)) => {
                if search.some_stay || cx.now.server.since(search.letter_begun_at) <= LONGEST_LETTER_WRITE {
                    return Ok(Step::Done(()));
                }
                cx.update_record(Update::ForgetLetters(search.letter_begun_at));
                State::Forgetting
            }
            (State::Closing(search), Response::Done) => list(search, cx),
            (State::Forgetting, _) => return Ok(Step::Done(())),
            _ => return Err(Failure::wrong_response()),
        };
        Ok(Step::Next(Self { state, ..self }))
    }
}

fn list(search: Search, cx: &mut Context) -> State {
    cx.request(Request::NextLetter { after: search.after });
    State::Listing(search)
}
