//! Reading what the holder needs before it can send: the pods as they are now, and the head's content.

use std::{sync::Arc, time::Duration};

use super::{
    Handover, Holder,
    sending::{ADDRESS_LIFE, Serving},
};
use crate::domain::{
    condition::observed_condition,
    event::{Event, Source},
    head::Head,
    machine::{
        context::{Context, Task},
        effect::{Failure, NoContent, Request, RequestId, Response, Trace},
        lookup::Lookup,
    },
    report::EventReport,
    time::Uptime,
};

const WHEN_NO_MEMORY: Duration = Duration::from_secs(2);
/// Most deliveries are over sooner, and save their groups as they release the lease.
const GROUPS_SAVED_WITHIN: Duration = Duration::from_secs(1);

/// The one read that is under way.
pub struct Preparing {
    pub request: RequestId,
    since: Uptime,
    reading: Reading,
}

enum Reading {
    Site(Box<Head>),
    Message(Arc<Event>),
    Content(Arc<Event>, Source),
    Value(Arc<Event>),
}

impl Holder {
    /// Uses what an admission has read for the head.
    pub fn accept(&mut self, Handover { rank, content, snapshot, .. }: Handover, cx: &mut Context) {
        let Some(head) = self.record.head_at(rank).cloned() else { return };
        let snapshot = match &self.serving {
            Some(serving) if serving.snapshot.begun > snapshot.begun => serving.snapshot.clone(),
            _ => snapshot,
        };
        if let Some(preparing) = self.preparing.take() {
            cx.requests.cancel(preparing.request);
        }
        self.serve(head, Ok(snapshot), cx);
        self.content = Some(content);
    }

    pub(super) fn wants_lookup(&self) -> bool {
        self.needs_lookup
            || self.record.comparison_is_due()
            || self.serving.as_ref().map(|serving| serving.event.rank).or(self.set_aside) != self.record.rank()
    }

    /// Starts to read what is missing: the content if pods are due, and else the pods.
    pub(super) fn prepare(&mut self, cx: &mut Context) {
        let now = cx.now.local;
        // A slow read for an older head must not hold up the newest.
        let behind = self.serving.as_ref().is_some_and(|serving| Some(serving.event.rank) < self.record.rank());
        let overtaken = self.preparing.take_if(|it| behind && self.content.is_none() && now > it.since + ADDRESS_LIFE);
        if let Some(overtaken) = &overtaken {
            cx.requests.cancel(overtaken.request);
        }
        // With nothing to serve, the report that is under way or due says why. It comes first.
        let reporting_first = self.serving.is_none() && (self.reports.is_running() || self.has_dead_letter_pending());
        if self.preparing.is_some() || reporting_first {
            return;
        }
        let (request, reading) = match (&self.serving, &self.record.head) {
            (Some(serving), _)
                if serving.needs_value
                    && let Some(content) = &self.content =>
            {
                let cx = cx.acting_as(Task::Holder, Trace::Head(serving.event.clone()));
                (cx.request(Request::HashContent(content.clone())), Reading::Value(serving.event.clone()))
            }
            (Some(serving), _) if serving.needs_content() && self.content.is_none() && overtaken.is_none() => {
                let event = serving.event.clone();
                let cx = cx.acting_as(Task::Holder, Trace::Head(event.clone()));
                (cx.request(Request::FindMessage(event.clone())), Reading::Message(event))
            }
            (_, Some(head)) if self.wants_lookup() => {
                self.needs_lookup = false;
                let cx = cx.acting_as(Task::Holder, Trace::Head(Arc::new(head.event.clone())));
                (cx.look_up(), Reading::Site(Box::new(head.clone())))
            }
            _ => return,
        };
        self.preparing = Some(Preparing { request, since: now, reading });
    }

    pub(super) fn prepared(&mut self, preparing: Preparing, response: Result<Response, Failure>, cx: &mut Context) {
        self.invalidate_plan();
        let (event, no_content) = match (preparing.reading, response) {
            (Reading::Site(head), Ok(Response::Lookup(lookup))) => return self.serve(*head, lookup, cx),
            (Reading::Message(event), Ok(Response::Message(Some(message)))) => match message.source.clone() {
                Ok(source) => {
                    let fetch = Request::FetchContent { message, source: source.clone(), decofile: self.decofile() };
                    let request = cx.acting_as(Task::Holder, Trace::Head(event.clone())).request(fetch);
                    self.preparing = Some(Preparing { request, reading: Reading::Content(event, source), ..preparing });
                    return;
                }
                Err(cause) => (event, NoContent::unavailable(cause)),
            },
            (Reading::Message(event), Ok(Response::Message(None))) => {
                (event, NoContent::unavailable("NATS no longer holds the event"))
            }
            (Reading::Content(event, source), Ok(Response::Content(content))) => match content {
                Ok(content) if content.revision == event.revision => return self.content = Some(content),
                Ok(_) | Err(NoContent::Outdated) if source == Source::Stored => {
                    return self.give_up_head(event.rank, EventReport::moved_on());
                }
                Ok(_) => (event, NoContent::unavailable("the object has been replaced since the event took over")),
                Err(no_content) => (event, no_content),
            },
            (Reading::Value(event), Ok(Response::Value(value))) => match (value, self.record.head_at(event.rank)) {
                (Ok(value), Some(head)) => return head.value = Some(value),
                (Ok(_), None) => return self.serving = None,
                (Err(no_content), _) => (event, no_content),
            },
            (reading, response) => {
                let event = match reading {
                    Reading::Site(head) => Arc::new(head.event),
                    Reading::Message(event) | Reading::Content(event, _) | Reading::Value(event) => event,
                };
                (event, NoContent::unavailable(response.err().unwrap_or(Failure::WrongResponse).to_string()))
            }
        };
        match no_content.blocker() {
            Some(blocker) => self.blocked(event.rank, blocker, self.decofile(), None, cx),
            None => self.pause(event.rank, WHEN_NO_MEMORY, cx),
        }
    }

    /// Starts to serve `head` to the pods that `lookup` found, if the Decofile still stands for it.
    fn serve(&mut self, head: Head, lookup: Lookup, cx: &mut Context) {
        let rank = head.event.rank;
        let head = self.record.head_at(rank).cloned().unwrap_or(head);
        (self.serving, self.set_aside) = (None, None);
        self.cancel_outdated_inspections(&head.event, cx);
        self.content.take_if(|content| content.revision != head.event.revision);
        let snapshot = match lookup {
            Ok(snapshot) => snapshot,
            Err(blocker) => return self.blocked(rank, blocker, None, None, cx),
        };
        let is_wanted = self.check_wanted(&head, snapshot.decofile.as_deref(), cx);
        if !is_wanted {
            self.record.comparisons_begun = self.record.comparisons_asked;
        }
        let Some(decofile) = &snapshot.decofile else { return };
        self.record.notified =
            observed_condition(&cx.config.condition_type, &decofile.conditions).map(|it| it.notified);
        if !is_wanted {
            // Otherwise every worker would claim the target to look at the same pods.
            snapshot.pods.iter().for_each(|site| self.record.pods = site.checksum.clone());
            return;
        }
        match &snapshot.pods {
            Ok(site) => {
                self.record.track_pods(&site.pods, &head, cx.now.server);
                // The watches can tell us of a new pod only once the record says which groups to look at.
                if !self.record.pods.has_groups_of(&site.checksum) {
                    self.lease.renew_within(GROUPS_SAVED_WITHIN, cx);
                }
                self.record.pods = site.checksum.clone();
                self.serving = Some(Serving::new(head, snapshot));
            }
            Err(blocker) => self.blocked(rank, blocker.clone(), Some(decofile.clone()), None, cx),
        }
    }
}
