//! Reading what the owner needs before it can send: the pods as they are now, the head's content, and its value.

use std::{sync::Arc, time::Duration};

use super::{
    Handover, Owner,
    sending::{ADDRESS_LIFE, Serving},
};
use crate::domain::{
    event::{Event, report::EventReport},
    machine::{
        context::{Context, Step, Task},
        effect::{Failure, NoContent, Notice, Request, RequestId, Response, Trace},
        fetching::{Fetched, Fetching},
        lookup::Lookup,
    },
    record::head::Head,
    site::condition::observed_condition,
    time::Uptime,
};

const WHEN_NO_MEMORY: Duration = Duration::from_secs(2);
/// Most deliveries are over sooner, and save their groups as they release the lease.
const GROUPS_SAVED_WITHIN: Duration = Duration::from_secs(1);

/// The one read that is under way.
pub struct Preparing {
    pub request: RequestId,
    since: Uptime,
    event: Arc<Event>,
    reading: Reading,
}

enum Reading {
    Site(Box<Head>),
    Content(Fetching),
    Value,
}

impl Owner {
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
        if head.event.letter.is_some() && head.catch_up_until > head.give_up_at {
            self.keep_if_original_is_gone(&head.event, cx);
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
        let Some(head) = &self.record.head else { return };
        let is_keeping = self.keeping_is_due() && !behind;
        let (event, (request, reading)) = match (&self.serving, &self.content) {
            (Some(serving), Some(content)) if serving.needs_value || (is_keeping && head.value.is_none()) => {
                let cx = cx.acting_as(Task::Owner, Trace::Head(serving.event.clone()));
                (serving.event.clone(), (cx.request(Request::HashContent(content.clone())), Reading::Value))
            }
            (Some(serving), None) if (serving.needs_content() || is_keeping) && overtaken.is_none() => {
                let cx = cx.acting_as(Task::Owner, Trace::Head(serving.event.clone()));
                let (request, fetching) =
                    Fetching::start(if behind { &serving.head } else { head }, self.decofile(), cx);
                (serving.event.clone(), (request, Reading::Content(fetching)))
            }
            _ if self.wants_lookup() => {
                self.needs_lookup = false;
                let event = Arc::new(head.event.clone());
                let request = cx.acting_as(Task::Owner, Trace::Head(event.clone())).look_up();
                (event, (request, Reading::Site(Box::new(head.clone()))))
            }
            _ => return,
        };
        self.preparing = Some(Preparing { request, since: now, event, reading });
    }

    pub(super) fn prepared(&mut self, preparing: Preparing, response: Result<Response, Failure>, cx: &mut Context) {
        let Preparing { since, event, reading, .. } = preparing;
        self.invalidate_plan();
        let no_content = match (reading, response) {
            (Reading::Site(head), Ok(Response::Lookup(lookup))) => return self.serve(*head, lookup, cx),
            (Reading::Content(fetching), Ok(response)) => {
                match fetching.resume(response, cx.acting_as(Task::Owner, Trace::Head(event.clone()))) {
                    Step::Next((request, fetching)) => {
                        return self.preparing =
                            Some(Preparing { request, since, event, reading: Reading::Content(fetching) });
                    }
                    Step::Done(Fetched::Content(content)) => return self.content = Some(content),
                    Step::Done(Fetched::Gone) => {
                        cx.notice(Notice::ContentGone(event.clone()));
                        return self.give_up_head(event.rank, EventReport::moved_on());
                    }
                    Step::Done(Fetched::Not(no_content)) => no_content,
                }
            }
            (Reading::Value, Ok(Response::Value(value))) => match (value, self.record.head_at(event.rank)) {
                (Ok(value), Some(head)) => return head.value = Some(value),
                (Ok(_), None) => return self.serving = None,
                (Err(no_content), _) => no_content,
            },
            (_, response) => NoContent::unavailable(response.err().unwrap_or(Failure::WrongResponse).to_string()),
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
        let wanted = self.check_wanted(&head, snapshot.decofile.as_deref(), cx);
        if wanted.is_none() {
            self.record.comparisons_begun = self.record.comparisons_asked;
        }
        let Some(decofile) = &snapshot.decofile else { return };
        self.record.notified =
            observed_condition(&cx.config.condition_type, &decofile.conditions).map(|it| it.notified);
        let Some(wanted) = wanted else {
            // Otherwise every worker would claim the target to look at the same pods.
            snapshot.pods.iter().for_each(|site| self.record.pods = site.checksum.clone());
            return;
        };
        match &snapshot.pods {
            Ok(site) => {
                self.record.track_pods(&site.pods, &head, cx.now.server);
                // The watches can tell us of a new pod only once the record says which groups to look at.
                if !self.record.pods.has_groups_of(&site.checksum) {
                    self.lease.renew_within(GROUPS_SAVED_WITHIN, cx);
                }
                self.record.pods = site.checksum.clone();
                self.serving = Some(Serving::new(head, snapshot, wanted));
            }
            Err(blocker) => self.blocked(rank, blocker.clone(), Some(decofile.clone()), None, cx),
        }
    }
}
