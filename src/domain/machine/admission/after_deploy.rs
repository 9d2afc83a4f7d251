//! An event that no commit ties to its Decofile, and that has waited while a deploy came. Delivering it would undo that
//! deploy, so it takes over only if it says the same as the stored copy.
//!
//! One content is in memory at a time, so that two such events cannot wait for each other's.

use std::sync::Arc;

use super::{
    Candidate, State, Transition,
    qualify::{WHEN_NO_MEMORY, take_over},
};
use crate::domain::{
    event::{Content, Message, Source, blocker::Blocker, reason::Reason, report::EventReport},
    machine::{
        context::Context,
        effect::{Disposition, Failure, NoContent, Request, Response},
        lookup::Snapshot,
    },
    record::sync::ValueHash,
    site::decofile::Decofile,
};

pub struct AfterDeploy {
    message: Arc<Message>,
    source: Source,
    snapshot: Arc<Snapshot>,
    decofile: Arc<Decofile>,
    awaiting: Awaiting,
}

enum Awaiting {
    StoredCopy,
    /// With the stored copy's value, if there is a stored copy.
    Content(Option<ValueHash>),
    ContentValue {
        content: Arc<Content>,
        stored: ValueHash,
    },
}

impl AfterDeploy {
    pub(super) fn start(
        message: Arc<Message>,
        source: Source,
        snapshot: Arc<Snapshot>,
        cx: &mut Context,
    ) -> Transition {
        let Some(decofile) = snapshot.decofile.clone() else {
            return Transition::Done(Disposition::Failed(Failure::WrongResponse));
        };
        cx.request(Request::HashStoredCopy(decofile.clone()));
        Transition::To(State::AfterDeploy(Self { message, source, snapshot, decofile, awaiting: Awaiting::StoredCopy }))
    }

    pub(super) fn resume(
        self,
        response: Response,
        candidate: &mut Candidate,
        cx: &mut Context,
    ) -> Result<Transition, Failure> {
        Ok(match (&self.awaiting, response) {
            (Awaiting::StoredCopy, Response::Value(stored)) => self.with_stored_copy(stored, candidate, cx),
            (&Awaiting::Content(Some(stored)), Response::Content(Ok(content))) => {
                cx.request(Request::HashContent(content.clone()));
                self.wait_for(Awaiting::ContentValue { content, stored })
            }
            (Awaiting::Content(_), Response::Content(content)) => self.go_on(content, candidate, cx),
            (Awaiting::ContentValue { content, stored }, Response::Value(value)) => match value {
                Ok(value) if value != *stored => candidate.reject(superseded(), cx),
                value => self.go_on(value.map(|_| content.clone()), candidate, cx),
            },
            _ => return Err(Failure::WrongResponse),
        })
    }

    fn with_stored_copy(
        self,
        stored: Result<ValueHash, NoContent>,
        candidate: &mut Candidate,
        cx: &mut Context,
    ) -> Transition {
        // This reason leaves the condition alone, which suits an event that will most likely be superseded.
        let waiting = |why: &str| {
            Blocker::new(Reason::CommitMismatch, format!("a deploy has come since this publish, and {why}"))
        };
        let stored = match stored {
            Err(NoContent::Missing(_)) => None,
            Err(NoContent::NoMemory) => return Transition::Done(Disposition::Redeliver(WHEN_NO_MEMORY)),
            Err(NoContent::Unavailable(blocker)) if blocker.reason == Reason::RateLimited => {
                return candidate.reject(blocker, cx);
            }
            Err(NoContent::Unavailable(blocker)) => return candidate.reject(waiting(&blocker.message), cx),
            stored if matches!(stored, Err(NoContent::Outdated)) || self.decofile.stored_commit_lags() => {
                return candidate.reject(waiting("the operator has yet to store its content"), cx);
            }
            Ok(value) => Some(value),
            Err(_) => return candidate.reject(superseded(), cx),
        };
        cx.request(Request::FetchContent {
            message: self.message.clone(),
            source: self.source.clone(),
            decofile: None,
        });
        self.wait_for(Awaiting::Content(stored))
    }

    fn go_on(
        &self,
        content: Result<Arc<Content>, NoContent>,
        candidate: &mut Candidate,
        cx: &mut Context,
    ) -> Transition {
        if content.is_ok() {
            candidate.event.decofile_identity = self.decofile.identity(&candidate.event.commit);
        }
        take_over(content, self.snapshot.clone(), candidate, cx)
    }

    fn wait_for(self, awaiting: Awaiting) -> Transition {
        Transition::To(State::AfterDeploy(Self { awaiting, ..self }))
    }
}

fn superseded() -> EventReport {
    EventReport::ended(Reason::Superseded, "a deploy has brought other content since this publish")
}
