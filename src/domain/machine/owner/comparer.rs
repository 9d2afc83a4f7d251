//! Finding out what pods serve: asking for their revisions, and comparing other revisions with the head by value.
//!
//! A pod that has loaded the head from a file names a hash of that file, and this hash is checked first. Reading the
//! pod's own content is less reliable, since loaders write into it.
//!
//! A pod that is found stale is left without a confirmation, and so is sent the head like any other pod.

use std::collections::BTreeMap;

use super::work::{ADDRESS_LIFE, Work};
use crate::domain::{
    event::reason::Cause,
    machine::{
        context::{Context, Task},
        effect::{Failure, Notice, PodResponse, Request, RequestId, Response, Unread},
    },
    record::{
        head::{Head, HeadId},
        progress::Sent,
        sync::{Named, RevisionKey, Sync},
    },
    site::pod::Pod,
};

#[derive(Default)]
pub struct Comparer {
    inspections: BTreeMap<RequestId, Inspection>,
    /// The head whose file revision this owner has asked for, and the request until it is answered.
    hashed: Option<(HeadId, Option<RequestId>)>,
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
        self.inspections.contains_key(&id) || self.hashed.is_some_and(|(_, request)| request == Some(id))
    }

    pub fn is_hashing(&self) -> bool {
        self.hashed.is_some_and(|(_, request)| request.is_some())
    }

    /// Whether a pod's revision may yet turn out to be the file revision of `head`.
    fn lacks_file_revision(&self, head: &Head) -> bool {
        head.file_revision.is_none() && self.hashed != Some((head.id(), None))
    }

    pub fn advance(&mut self, work: &mut Work, cx: &mut Context) {
        let (Some(serving), Some(head)) = (&mut work.serving, &work.record.head) else { return };
        if self.lacks_file_revision(head) {
            serving.to_inspect.retain(|(_, revision)| revision.is_none());
            if serving.has_undecided && !self.is_hashing() {
                let request = Request::HashAsFile(head.version.address(), serving.decofile.clone());
                self.hashed = Some((head.id(), Some(cx.acting_as(Task::Owner, serving.trace()).request(request))));
            }
        }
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

    /// Cancels the inspections that were begun for an earlier head, so that a publish does not wait for them.
    pub fn cancel_outdated(&mut self, work: &mut Work, cx: &mut Context) {
        let head = work.record.head.as_ref().map(Head::content_id);
        for (id, inspection) in self.inspections.extract_if(.., |_, inspection| Some(inspection.sent.content) != head) {
            cx.requests.cancel(id);
            work.in_flight.busy.remove(&inspection.pod.uid);
        }
    }

    pub fn resume(&mut self, id: RequestId, response: Result<Response, Failure>, work: &mut Work, cx: &mut Context) {
        let Some(Inspection { pod, revision, sent }) = self.inspections.remove(&id) else {
            return self.note_file_revision(response, work);
        };
        work.in_flight.busy.remove(&pod.uid);
        let pods = work.record.progress.len();
        let head = work.record.head.as_ref().filter(|head| head.content_id() == sent.content);
        let Some(head) = head else { return };
        let retries_end = work.record.retries_end(head, &pod.uid);
        let progress = work.record.progress.get_mut(&pod.uid).filter(|it| it.container_start == sent.container_start);
        let Some(progress) = progress else { return };
        let (jitter, now, policy) = (cx.jitter(), cx.now.server, &cx.config.policy);
        match (response, revision) {
            (Ok(Response::Pod(PodResponse::NotSent)), _) => {}
            (Ok(Response::Pod(PodResponse::Revision(named))), _) => {
                progress.record_revision(Named::of(named, RevisionKey::of(&sent.revision)), head, now, policy);
            }
            (Ok(Response::Pod(PodResponse::Answered(answer, _))), _) => {
                if progress.record_unanswered_question(&pod, head, retries_end, now) {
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
                // Forgetting the pod's revision makes the next sweep find it new, so that the content is asked for
                // again.
                (progress.sync.to_ask, progress.sync.named) = (false, Named::Nothing);
                progress.conclude(Sync::Unknown, head, now, policy);
            }
        }
    }

    fn note_file_revision(&mut self, response: Result<Response, Failure>, work: &mut Work) {
        let Some((id, request)) = &mut self.hashed else { return };
        *request = None;
        if let (Some(head), Ok(Response::FileRevision(revision))) = (work.record.head_at(*id), response) {
            head.file_revision = revision;
        }
    }

    /// Decides on each pod that names the head's file revision, or whose value is known once the head's value is.
    pub fn conclude(&self, work: &mut Work, cx: &mut Context) {
        let (Some(serving), Some(head)) = (&work.serving, &work.record.head) else { return };
        for pod in serving.snapshot.listed_pods().iter().filter(|_| head.id() == serving.head.id()) {
            let Some(progress) = work.record.progress.get_mut(&pod.uid) else { continue };
            let Some(named) = progress.sync.undecided(head.content_id()) else { continue };
            let sync = match (work.record.values.get(named), head.version.value) {
                _ if head.file_revision == Some(named) => Sync::Current,
                (Some(own), Some(wanted)) if own.value == wanted => Sync::Current,
                (Some(own), Some(_)) if !self.lacks_file_revision(head) => {
                    progress.routes.see(own.routes, None, cx.now.server);
                    Sync::Stale
                }
                _ => continue,
            };
            // A pod's file watcher loads each new stored copy once, which must not count as another writer.
            if let Some(copy) = &work.record.versions.stored_copy {
                progress.sync.repairs.forget_losses_before(copy.noticed_at);
            }
            let before = progress.last;
            progress.conclude(sync, head, cx.now.server, &cx.config.policy);
            let is_overwritten = progress.last.is_some_and(|last| last.answer.cause == Some(Cause::Overwritten));
            if progress.last != before && is_overwritten {
                cx.notice(Notice::AnotherWriter { event: head.event.clone(), pod: pod.name.clone() });
            }
        }
    }
}
