//! Reading what the owner needs before it can send: the Decofile and its pods as they are now, and the head's content.

use std::{sync::Arc, time::Duration};

use super::{
    Handover,
    work::{ADDRESS_LIFE, Serving, Work},
};
use crate::domain::{
    event::{blocker::Blocker, reason::Reason, report::EventReport},
    machine::{
        context::{Context, Task},
        effect::{Failure, NoContent, Request, RequestId, Response, Trace},
        lookup::Lookup,
    },
    record::head::{Head, HeadId},
    site::{
        condition::observed_condition,
        decofile::{DELETION_GRACE, Decofile},
    },
    time::Uptime,
    versions::wanted::{Wanted, wanted},
};

const WHEN_NO_MEMORY: Duration = Duration::from_secs(2);
/// How soon changed pod groups are saved to the record. Most deliveries end sooner, and save the groups as they release
/// the lease.
const GROUPS_SAVED_WITHIN: Duration = Duration::from_secs(1);
/// How often to look for a deleted Decofile. It is short enough that the owner keeps its lease meanwhile.
const DELETION_POLL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Preparer {
    /// The one read that is under way.
    reading: Option<Reading>,
    /// Since when the Decofile has been gone.
    deleted_since: Option<Uptime>,
}

struct Reading {
    request: RequestId,
    since: Uptime,
    head: Box<Head>,
}

/// Why a head cannot be served, which the reporter must say.
pub enum Obstacle {
    /// The head can be served later. The Decofile is given if it could be read.
    Blocked(HeadId, Blocker, Option<Arc<Decofile>>),
    /// The head is to be sent, and cannot be until somebody acts: its content is gone, or its site has too many pods.
    Lasting(HeadId, Blocker, Option<Arc<Decofile>>),
    /// The head's event ends with this report.
    End(HeadId, EventReport),
}

impl Preparer {
    pub fn is_reading(&self) -> bool {
        self.reading.is_some()
    }

    pub fn awaits(&self, id: RequestId) -> bool {
        self.reading.as_ref().is_some_and(|reading| reading.request == id)
    }

    /// Uses what an admission has read for the head.
    pub fn accept(&mut self, handover: Handover, work: &mut Work, cx: &mut Context) -> Option<Obstacle> {
        let Handover { rank, content, snapshot, .. } = handover;
        let head = work.record.head_of(rank)?.clone();
        let snapshot = match &work.serving {
            Some(serving) if serving.snapshot.begun > snapshot.begun => serving.snapshot.clone(),
            _ => snapshot,
        };
        if let Some(reading) = self.reading.take() {
            cx.requests.cancel(reading.request);
        }
        work.content = Some(content);
        self.serve(head, Ok(snapshot), work, cx)
    }

    /// Starts to read what is missing: the content if pods are due, and else the pods.
    pub fn advance(&mut self, is_reporting: bool, work: &mut Work, cx: &mut Context) {
        let now = cx.now.local;
        // A slow read for an older head must not hold up the newest.
        let is_too_slow = |reading: &mut Reading| work.content.is_none() && now > reading.since + ADDRESS_LIFE;
        let overtaken = self.reading.take_if(|reading| work.is_behind() && is_too_slow(reading));
        if let Some(overtaken) = &overtaken {
            cx.requests.cancel(overtaken.request);
        }
        // With nothing to serve, the report that is under way or due says why. That report comes first.
        let reports_first = work.serving.is_none() && (is_reporting || work.has_dead_letter_pending());
        let (None, false, Some(head)) = (&self.reading, reports_first, &work.record.head) else { return };
        let (request, head) = match &work.serving {
            Some(serving) if work.content.is_none() && serving.needs_content() && overtaken.is_none() => {
                let fetch = Request::FetchVersion(serving.head.version.address(), Some(serving.decofile.clone()));
                (cx.acting_as(Task::Owner, serving.trace()).request(fetch), serving.head.clone())
            }
            _ if work.needs_lookup() => {
                work.site_changed = false;
                (cx.acting_as(Task::Owner, Trace::Head(head.event.clone())).look_up(), head.clone())
            }
            _ => return,
        };
        self.reading = Some(Reading { request, since: now, head: Box::new(head) });
    }

    pub fn resume(
        &mut self,
        response: Result<Response, Failure>,
        work: &mut Work,
        cx: &mut Context,
    ) -> Option<Obstacle> {
        let head = *self.reading.take()?.head;
        // The next plan sets this flag again if the listing is still too old.
        work.listing_is_old = false;
        let no_content = match response {
            Ok(Response::Lookup(lookup)) => return self.serve(head, lookup, work, cx),
            Ok(Response::Content(Ok(content))) => {
                if let Some(head) = work.record.head_at(head.id()) {
                    head.version.value = Some(content.value());
                }
                work.content = Some(content);
                return None;
            }
            Ok(Response::Content(Err(no_content))) => no_content,
            other => NoContent::unavailable(other.err().unwrap_or_else(Failure::wrong_response).to_string()),
        };
        let is_sent = work.serving.as_ref().is_some_and(|serving| serving.wanted == Wanted::Sent);
        let is_lasting = is_sent && matches!(no_content, NoContent::Missing(_));
        let obstacle = if is_lasting { Obstacle::Lasting } else { Obstacle::Blocked };
        let Some(blocker) = no_content.blocker() else {
            work.pause(head.id(), WHEN_NO_MEMORY, cx);
            return None;
        };
        Some(obstacle(head.id(), blocker, work.decofile()))
    }

    /// Starts to serve `head` to the pods that `lookup` found.
    fn serve(&mut self, head: Head, lookup: Lookup, work: &mut Work, cx: &mut Context) -> Option<Obstacle> {
        let (id, now) = (head.id(), cx.now.server);
        (work.serving, work.set_aside, work.listing_is_old) = (None, None, false);
        // A head that was replaced during the lookup is served only if its event is open, so that a burst of publishes
        // still reaches the pods. Whether any other is sent depends on the record, which now speaks of the newer head.
        let head = work.record.head_at(id).cloned().or(Some(head).filter(|head| !head.has_result()))?;
        work.content.take_if(|content| content.revision != head.version.revision);
        let snapshot = match lookup {
            Ok(snapshot) => snapshot,
            Err(blocker) => return Some(Obstacle::Blocked(id, blocker, None)),
        };
        self.deleted_since = snapshot.decofile.is_none().then(|| self.deleted_since.unwrap_or(cx.now.local));
        let Some(decofile) = snapshot.decofile.clone() else {
            if head.is_open() && self.deleted_since.is_some_and(|since| cx.now.local < since + DELETION_GRACE) {
                work.pause(id, DELETION_POLL, cx);
                return None;
            }
            return set_aside(&head, EventReport::moved_on(), work);
        };
        let observed = observed_condition(&cx.config.condition_type, &decofile.conditions);
        let wanted = wanted(&head, &work.record, &decofile, cx.config.rules(), now);
        work.record.notified = observed.map(|it| it.notified);
        if let Some(head) = work.record.head_at(id) {
            head.upkeep.is_outdated = wanted == Wanted::Outdated;
        }
        let site = match &snapshot.pods {
            pods if wanted == Wanted::Outdated => {
                // The checksum is noted, or every worker would claim the target to look at the same pods.
                pods.iter().for_each(|site| work.record.pods = site.checksum.clone());
                let newer = observed.and_then(|observed| observed.successor_of(&head.mark));
                return set_aside(&head, newer.map_or_else(EventReport::moved_on, EventReport::superseded), work);
            }
            Ok(site) => site,
            Err(blocker) => {
                let is_lasting = wanted == Wanted::Sent && blocker.reason == Reason::NotificationFailed;
                let obstacle = if is_lasting { Obstacle::Lasting } else { Obstacle::Blocked };
                return Some(obstacle(id, blocker.clone(), Some(decofile)));
            }
        };
        work.record.track_pods(&site.pods, &head, now);
        // The watches can tell the owner of a new pod only once the record says which groups to look at.
        if !work.record.pods.has_groups_of(&site.checksum) {
            work.lease.renew_within(GROUPS_SAVED_WITHIN, cx);
        }
        work.record.pods = site.checksum.clone();
        work.serving = Some(Serving::new(head, snapshot, decofile, wanted));
        None
    }
}

/// Stops serving `head`. If its event has no result yet, the event ends with `result`.
fn set_aside(head: &Head, result: EventReport, work: &mut Work) -> Option<Obstacle> {
    (work.content, work.record.comparisons_begun) = (None, work.record.comparisons_asked);
    work.set_aside = head.has_result().then(|| head.id());
    head.is_open().then(|| Obstacle::End(head.id(), result))
}
