//! Finding out what pods serve: asking for their revisions, and comparing other revisions with the head by value.
//!
//! A pod that is found stale is left without a confirmation, and so is sent the head like any other.

use std::collections::BTreeMap;

use super::work::{ADDRESS_LIFE, Work};
use crate::domain::{
    event::reason::Cause,
    machine::{
        context::{Context, Task},
        effect::{Failure, Notice, PodResponse, Request, RequestId, Response, Unread},
    },
    record::{
        head::Head,
        progress::Sent,
        sync::{Named, RevisionKey, Sync},
    },
    site::pod::Pod,
};

#[derive(Default)]
pub struct Comparer {
    inspections: BTreeMap<RequestId, Inspection>,
}

/// A request that changes nothing on its pod.
struct Inspection {
    pod: Pod,
    /// Set when the request is for the content of this revision, and not for the revision.
    revision: Option<RevisionKey>,
    sent: Sent,
}

impl Comparer {
    pub fn awaits(&self, id: RequestId) -> bool {
        self.inspections.contains_key(&id)
    }

    pub fn advance(&mut self, work: &mut Work, cx: &mut Context) {
        let Some(serving) = &mut work.serving else { return };
        let (listed, in_flight) = (serving.snapshot.finished, &mut work.in_flight);
        while in_flight.busy.len() < cx.config.fanout
            && let Some(&(index, revision)) = serving.to_inspect.front()
        {
            // One pod's content stands for all that name its revision.
            let is_being_read = revision.is_some() && self.inspections.values().any(|it| it.revision == revision);
            if !is_being_read && cx.now.local > listed + ADDRESS_LIFE {
                work.listing_is_old = true;
                return;
            }
            serving.to_inspect.pop_front();
            let Some(pod) = serving.snapshot.listed_pods().get(index).filter(|_| !is_being_read).cloned() else {
                continue;
            };
            let not_after = work.lease.ends_at().min(listed + ADDRESS_LIFE * 2);
            let request = match revision {
                Some(revision) => Request::HashPodContent { pod: pod.clone(), revision, not_after },
                None => Request::AskRevision { pod: pod.clone(), not_after },
            };
            let id = cx.acting_as(Task::Owner, serving.trace()).request(request);
            in_flight.begin(&pod, cx.now.local);
            self.inspections.insert(id, Inspection { sent: serving.sent_to(&pod, cx.now.server), pod, revision });
        }
    }

    /// A publish does not wait for questions about the content before it.
    pub fn cancel_outdated(&mut self, work: &mut Work, cx: &mut Context) {
        let head = work.record.head.as_ref().map(Head::content_id);
        for (id, inspection) in self.inspections.extract_if(.., |_, inspection| Some(inspection.sent.content) != head) {
            cx.requests.cancel(id);
            work.in_flight.busy.remove(&inspection.pod.uid);
        }
    }

    pub fn resume(&mut self, id: RequestId, response: Result<Response, Failure>, work: &mut Work, cx: &mut Context) {
        let Some(Inspection { pod, revision, sent }) = self.inspections.remove(&id) else { return };
        work.in_flight.busy.remove(&pod.uid);
        let pods = work.record.progress.len();
        let head = work.record.head.as_ref().filter(|head| head.content_id() == sent.content);
        let progress = work.record.progress.get_mut(&pod.uid).filter(|it| it.container_start == sent.container_start);
        let (Some(head), Some(progress)) = (head, progress) else { return };
        let (jitter, now, policy) = (cx.jitter(), cx.now.server, &cx.config.policy);
        match (response, revision) {
            (Ok(Response::Pod(PodResponse::NotSent)), _) => {}
            (Ok(Response::Pod(PodResponse::Revision(named))), _) => {
                progress.record_revision(Named::of(named, RevisionKey::of(&sent.revision)), head, now, policy);
            }
            (Ok(Response::Pod(PodResponse::Answered(answer, _))), _) => {
                if progress.record_unanswered_question(&pod, head, now) {
                    progress.record_answer(&sent, answer, now, policy, jitter);
                }
            }
            (Ok(Response::Pod(PodResponse::Value(Ok(value)))), Some(revision)) => {
                work.record.values.insert(revision, value, pods)
            }
            (Ok(Response::Pod(PodResponse::Value(Err(Unread::ForGood)))), _) => {
                progress.conclude(Sync::Unknown, head, now, policy)
            }
            _ => {
                // So the next sweep finds something new in its revision, and the content is asked for again.
                (progress.sync.to_ask, progress.sync.named) = (false, Named::Nothing);
                progress.conclude(Sync::Unknown, head, now, policy);
            }
        }
    }
}

/// Decides on each pod whose value is known, once the head's value is.
pub fn conclude(work: &mut Work, cx: &mut Context) {
    let (Some(serving), Some(head)) = (&work.serving, &work.record.head) else { return };
    let Some(wanted) = head.version.value.filter(|_| head.id() == serving.head.id()) else { return };
    for pod in serving.snapshot.listed_pods() {
        let Some(progress) = work.record.progress.get_mut(&pod.uid) else { continue };
        let Some(value) = progress.sync.undecided(head.content_id()).and_then(|it| work.record.values.get(it)) else {
            continue;
        };
        let (before, sync) = (progress.last, if value == wanted { Sync::Current } else { Sync::Stale });
        progress.conclude(sync, head, cx.now.server, &cx.config.policy);
        if progress.last != before && progress.last.is_some_and(|last| last.answer.cause == Some(Cause::Overwritten)) {
            cx.notice(Notice::AnotherWriter { event: head.event.clone(), pod: pod.name.clone() });
        }
    }
}
