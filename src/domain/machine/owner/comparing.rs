//! Finding out what pods serve: asking for their revisions, and comparing other revisions with the head by value.
//!
//! A pod that is found stale is left without a confirmation, and so is sent the head like any other.

use std::sync::Arc;

use super::{Owner, sending::ADDRESS_LIFE};
use crate::domain::{
    event::{Event, reason::Cause},
    machine::{
        context::{Context, Task},
        effect::{Failure, Notice, PodResponse, Request, RequestId, Response, Trace, Unread},
    },
    record::{
        progress::Sent,
        sync::{Named, RevisionKey, Sync},
    },
    site::{answer::Answer, pod::Pod},
};

/// A request that changes nothing on its pod.
pub struct Inspection {
    pod: Pod,
    /// Set when it is for the content of this revision, and not for the revision.
    revision: Option<RevisionKey>,
    sent: Sent,
}

impl Owner {
    pub(super) fn inspect_due_pods(&mut self, cx: &mut Context) {
        let Some(serving) = &mut self.serving else { return };
        let (listed, in_flight) = (serving.snapshot.finished, &mut self.in_flight);
        while in_flight.busy.len() < cx.config.fanout
            && let Some(&(index, revision)) = serving.to_inspect.front()
        {
            // One pod's content stands for all that name its revision.
            let is_being_read = revision.is_some() && in_flight.inspections.values().any(|it| it.revision == revision);
            if !is_being_read && cx.now.local > listed + ADDRESS_LIFE {
                self.needs_lookup |= self.preparing.is_none();
                return;
            }
            serving.to_inspect.pop_front();
            let Some(pod) = serving.snapshot.listed_pods().get(index).filter(|_| !is_being_read).cloned() else {
                continue;
            };
            let (event, not_after) = (&serving.event, self.lease.ends_at().min(listed + ADDRESS_LIFE * 2));
            let request = match revision {
                Some(revision) => Request::HashPodContent { pod: pod.clone(), revision, not_after },
                None => Request::AskRevision { pod: pod.clone(), not_after },
            };
            let id = cx.acting_as(Task::Owner, Trace::Head(event.clone())).request(request);
            let sent = Sent {
                rank: event.rank,
                revision: event.revision.clone(),
                container_start: pod.container_start,
                at: cx.now.server,
            };
            in_flight.last_begun = Some(cx.now.local);
            in_flight.busy.insert(pod.uid.clone());
            in_flight.inspections.insert(id, Inspection { pod, revision, sent });
        }
    }

    /// A publish does not wait for questions about the content before it.
    pub(super) fn cancel_outdated_inspections(&mut self, head: &Event, cx: &mut Context) {
        let outdated = |_: &RequestId, inspection: &mut Inspection| inspection.sent.rank != head.rank;
        for (id, inspection) in self.in_flight.inspections.extract_if(.., outdated) {
            cx.requests.cancel(id);
            self.in_flight.busy.remove(&inspection.pod.uid);
        }
    }

    pub(super) fn inspected(&mut self, inspection: Inspection, response: Result<Response, Failure>, cx: &mut Context) {
        let Inspection { pod, revision, sent } = inspection;
        self.in_flight.busy.remove(&pod.uid);
        self.invalidate_plan();
        let pods = self.record.progress.len();
        let head = self.record.head.as_ref().filter(|head| head.event.rank == sent.rank);
        let progress = self.record.progress.get_mut(&pod.uid).filter(|it| it.container_start == sent.container_start);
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
                self.record.values.insert(revision, value, pods)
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

    /// Decides on each pod whose value is known, once the head's is.
    pub(super) fn conclude_comparisons(&mut self, cx: &mut Context) {
        let (Some(serving), Some(head)) = (&self.serving, &self.record.head) else { return };
        let Some(wanted) = head.value.filter(|_| head.event.rank == serving.event.rank) else { return };
        for pod in serving.snapshot.listed_pods() {
            let Some(progress) = self.record.progress.get_mut(&pod.uid) else { continue };
            let Some(value) = progress.sync.undecided(head.event.rank).and_then(|it| self.record.values.get(it)) else {
                continue;
            };
            let before = progress.last;
            progress.conclude(
                if value == wanted { Sync::Current } else { Sync::Stale },
                head,
                cx.now.server,
                &cx.config.policy,
            );
            if progress.last != before
                && progress.last.is_some_and(|last| last.answer.cause == Some(Cause::Overwritten))
            {
                cx.notice(Notice::AnotherWriter { event: serving.event.clone(), pod: pod.name.clone() });
            }
        }
    }

    pub(super) fn repair_answered(
        &mut self,
        event: Arc<Event>,
        pod: Pod,
        answer: Answer,
        detail: String,
        cx: &mut Context,
    ) {
        if let Some(head) = self.record.head_at(event.rank).filter(|_| answer.cause.is_none()) {
            (head.upkeep.repairs, head.upkeep.repaired_at) =
                (head.upkeep.repairs.saturating_add(1), Some(cx.now.server));
        }
        cx.notice(Notice::Repair { event, pod: pod.name, answer, detail });
    }
}
