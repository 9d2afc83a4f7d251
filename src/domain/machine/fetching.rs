//! Finding the head's content again, in a worker that did not admit it. It is never any other content than the head's.

use std::sync::Arc;

use crate::domain::{
    event::{Content, Origin, Source, retention::Kept},
    machine::{
        context::{Context, Step},
        effect::{Failure, NoContent, Request, RequestId, Response},
    },
    record::{head::Head, sync::ValueHash},
    site::decofile::Decofile,
};

pub struct Fetching {
    revision: String,
    value: Option<ValueHash>,
    has_result: bool,
    decofile: Option<Arc<Decofile>>,
    awaiting: Awaiting,
}

enum Awaiting {
    Message,
    /// The event's own content, or the copy that was kept of it.
    Content,
    StoredCopy,
    /// The stored copy has other bytes than the head, and may have the same value.
    StoredValue(Arc<Content>),
    /// The stored copy has been replaced, and may have been saved before.
    SavedCopy,
}

pub enum Fetched {
    Content(Arc<Content>),
    /// It will never be read again.
    Gone,
    Not(NoContent),
}

type Transition = Step<(RequestId, Fetching), Fetched>;

impl Fetching {
    pub fn start(head: &Head, decofile: Option<Arc<Decofile>>, cx: &mut Context) -> (RequestId, Self) {
        let (request, awaiting) = match (head.kept, &decofile) {
            (Some(Kept::Object), _) => (Request::FetchKept, Awaiting::Content),
            (Some(Kept::StoredCopy), Some(decofile)) => {
                (Request::FetchStoredCopy(decofile.clone()), Awaiting::StoredCopy)
            }
            _ if head.event.origin == Origin::Copy => {
                (Request::FetchCopy(head.event.revision.clone()), Awaiting::Content)
            }
            _ => (Request::FindMessage(Arc::new(head.event.clone())), Awaiting::Message),
        };
        let (revision, value, has_result) = (head.event.revision.clone(), head.value, head.has_result());
        (cx.request(request), Self { revision, value, has_result, decofile, awaiting })
    }

    pub fn resume(self, response: Response, cx: &mut Context) -> Transition {
        let fetched = match (&self.awaiting, response) {
            (Awaiting::Message, Response::Message(Some(message))) => match message.source.clone() {
                Ok(Source::Stored) => return self.read_stored_copy(cx),
                Ok(source) => {
                    return self.next(Request::FetchContent { message, source, decofile: None }, Awaiting::Content, cx);
                }
                Err(cause) => Fetched::Not(NoContent::unavailable(cause)),
            },
            (Awaiting::Message, Response::Message(None)) => {
                return self.lost("NATS no longer holds the event".into(), cx);
            }
            (_, Response::Content(Ok(content))) if content.revision == self.revision => Fetched::Content(content),
            (Awaiting::Content, Response::Content(Ok(_))) => {
                return self.lost("the object has been replaced since the event took over".into(), cx);
            }
            (Awaiting::Content, Response::Content(Err(NoContent::Missing(cause)))) => return self.lost(cause, cx),
            (Awaiting::StoredCopy, Response::Content(Ok(content))) if self.value.is_some() => {
                return self.next(Request::HashContent(content.clone()), Awaiting::StoredValue(content), cx);
            }
            (Awaiting::StoredCopy, Response::Content(Ok(_) | Err(NoContent::Outdated))) => {
                return self.read_saved_copy(cx);
            }
            (Awaiting::StoredCopy, Response::Content(Err(NoContent::Missing(_) | NoContent::Invalid(_))))
                if self.has_result =>
            {
                return self.read_saved_copy(cx);
            }
            // It goes out under the head's revision, so that pods which take it are known to be current.
            (Awaiting::StoredValue(content), Response::Value(Ok(value))) if Some(value) == self.value => {
                Fetched::Content(Arc::new(Content { revision: self.revision, ..Content::clone(content) }))
            }
            (Awaiting::StoredValue(_), Response::Value(Ok(_))) => return self.read_saved_copy(cx),
            (Awaiting::SavedCopy, Response::Content(Ok(_) | Err(NoContent::Missing(_) | NoContent::Invalid(_)))) => {
                Fetched::Gone
            }
            (_, Response::Content(Err(no_content)) | Response::Value(Err(no_content))) => Fetched::Not(no_content),
            _ => Fetched::Not(NoContent::unavailable(Failure::WrongResponse.to_string())),
        };
        Step::Done(fetched)
    }

    /// An event that is still open reports the loss. After its result, the stored copy may serve instead.
    fn lost(self, cause: String, cx: &mut Context) -> Transition {
        if self.has_result { self.read_stored_copy(cx) } else { Step::Done(Fetched::Not(NoContent::Missing(cause))) }
    }

    fn read_stored_copy(self, cx: &mut Context) -> Transition {
        match self.decofile.clone() {
            Some(decofile) => self.next(Request::FetchStoredCopy(decofile), Awaiting::StoredCopy, cx),
            None => Step::Done(Fetched::Gone),
        }
    }

    /// An event that is still open gives way to the stored copy that has replaced its own.
    fn read_saved_copy(self, cx: &mut Context) -> Transition {
        if !self.has_result {
            return Step::Done(Fetched::Gone);
        }
        let request = Request::FetchCopy(self.revision.clone());
        self.next(request, Awaiting::SavedCopy, cx)
    }

    fn next(self, request: Request, awaiting: Awaiting, cx: &mut Context) -> Transition {
        Step::Next((cx.request(request), Self { awaiting, ..self }))
    }
}
