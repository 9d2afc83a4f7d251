//! Keeping the head's content readable after its event has expired, and discarding an earlier head's copy.

use std::sync::Arc;

use super::Owner;
use crate::domain::{
    event::{Content, Event, order::Rank, retention::Kept},
    machine::{
        context::{Context, Task},
        effect::{Failure, Notice, Request, RequestId, Response, Trace},
    },
};

#[derive(Default)]
pub struct Keeping {
    /// The head whose content is to be kept.
    due: Option<Rank>,
    running: Option<(RequestId, State)>,
    /// A discard is tried once in each turn.
    discarded: bool,
}

enum State {
    FindingOriginal(Rank),
    ComparingStoredCopy(Arc<Event>, Arc<Content>),
    Copying(Arc<Event>),
    Discarding,
}

impl Keeping {
    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    pub fn awaits(&self, id: RequestId) -> bool {
        self.running.as_ref().is_some_and(|(request, _)| *request == id)
    }
}

impl Owner {
    pub fn keep_content(&mut self) {
        self.keeping.due = self.record.head.as_ref().filter(|head| head.kept.is_none()).map(|head| head.event.rank);
    }

    /// A replay's event may have expired long ago, and its letter closes with the result.
    pub(super) fn keep_if_original_is_gone(&mut self, replay: &Event, cx: &mut Context) {
        if !self.keeping.is_running() {
            let request = Request::FindMessage(Arc::new(Event { letter: None, ..replay.clone() }));
            self.keeping.running =
                Some((cx.acting_as(Task::Owner, Trace::None).request(request), State::FindingOriginal(replay.rank)));
        }
    }

    pub(super) fn keeping_is_due(&self) -> bool {
        self.keeping.due.is_some() && self.keeping.due == self.record.rank()
    }

    /// It starts once the content and its value are at hand.
    pub(super) fn start_keeping(&mut self, cx: &mut Context) {
        let Some(head) = self.record.head.as_ref().filter(|_| !self.keeping.is_running()) else { return };
        let (request, state) =
            if self.record.has_kept_object && head.kept != Some(Kept::Object) && !self.keeping.discarded {
                self.keeping.discarded = true;
                (Request::DiscardKept, State::Discarding)
            } else if self.keeping_is_due()
                && head.value.is_some()
                && let (Some(serving), Some(content), Some(decofile)) = (&self.serving, &self.content, self.decofile())
                && serving.event.rank == head.event.rank
            {
                self.keeping.due = None;
                (Request::HashStoredCopy(decofile), State::ComparingStoredCopy(serving.event.clone(), content.clone()))
            } else {
                return;
            };
        self.keeping.running = Some((cx.acting_as(Task::Owner, Trace::None).request(request), state));
    }

    pub(super) fn resume_keeping(&mut self, response: Result<Response, Failure>, cx: &mut Context) {
        let Some((_, state)) = self.keeping.running.take() else { return };
        match (state, response) {
            (State::FindingOriginal(_), Ok(Response::Message(Some(_)))) => {}
            (State::FindingOriginal(rank), _) => self.keeping.due = Some(rank),
            (State::ComparingStoredCopy(event, content), response) => {
                let Some(head) = self.record.head_at(event.rank) else { return };
                if matches!(response, Ok(Response::Value(Ok(stored))) if Some(stored) == head.value) {
                    head.kept = Some(Kept::StoredCopy);
                } else {
                    let request = cx.acting_as(Task::Owner, Trace::None).request(Request::Keep(content));
                    self.keeping.running = Some((request, State::Copying(event)));
                }
            }
            (State::Copying(event), Ok(_)) => {
                self.record.has_kept_object = true;
                self.record.head_at(event.rank).into_iter().for_each(|head| head.kept = Some(Kept::Object));
            }
            (State::Copying(event), Err(failure)) => cx.notice(Notice::NotKept(event, failure)),
            (State::Discarding, response) => self.record.has_kept_object &= response.is_err(),
        }
    }
}
