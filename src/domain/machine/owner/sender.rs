//! Sending the head to the pods that are due, with at most one request in flight to each.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    Ended,
    work::{ADDRESS_LIFE, InFlight, Work},
};
use crate::domain::{
    event::{Content, Event},
    gate::outline::Routes,
    machine::{
        context::{Context, Task},
        effect::{Failure, Notice, PodResponse, Request, RequestId, Response, Trace},
    },
    record::{progress::Sent, unconfirmed::UnconfirmedSend},
    site::{
        answer::Answer,
        pod::{Pod, Token},
    },
    time::Uptime,
};

#[derive(Default)]
pub struct Sender {
    requests: BTreeMap<RequestId, PodRequest>,
}

struct PodRequest {
    pod: Pod,
    event: Option<Arc<Event>>,
    /// Set only while a probe goes first. An upload holds its content by itself, until that is written.
    content: Option<Arc<Content>>,
    sent: Sent,
    purpose: Purpose,
    /// The content's routes, and those that the pod is taken to have had. `None` under the second revision.
    routes: Option<(Routes, Option<Routes>)>,
    begun: Uptime,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Delivery,
    Repair,
    /// The pod has the content, and lacks only its second revision.
    SecondRevision,
}

impl Sender {
    pub fn awaits(&self, id: RequestId) -> bool {
        self.requests.contains_key(&id)
    }

    pub fn has_request_older_than(&self, age: Duration, now: Uptime) -> bool {
        self.requests.values().any(|request| now.since(request.begun) > age)
    }

    pub fn advance(&mut self, work: &mut Work, cx: &mut Context) {
        let (Some(serving), Some(content)) = (&mut work.serving, &work.content) else { return };
        let listed = serving.snapshot.finished;
        while work.in_flight.busy.len() < cx.config.fanout && !serving.due.is_empty() {
            if cx.now.local > listed + ADDRESS_LIFE {
                work.listing_is_old = true;
                return;
            }
            if !work.lease.open_window(cx) {
                return;
            }
            let Some(pod) = serving.due.pop_front().and_then(|index| serving.snapshot.listed_pods().get(index)) else {
                continue;
            };
            let sent = serving.sent_to(pod, cx.now.server);
            let progress = work.record.progress.get(&pod.uid);
            let purpose = match progress {
                Some(it) if it.sync.is_stale(sent.content) => Purpose::Repair,
                Some(it) if it.needs_only_second(&serving.head, cx.now.server) => Purpose::SecondRevision,
                _ => Purpose::Delivery,
            };
            // A pod that nobody has compared yet may have booted from any copy, whatever the version before was.
            let unseen_routes = serving.head.routes_before.and(Some(Routes::UNKNOWN));
            let (content, routes) = match progress.is_some_and(|it| it.gets_second(&serving.head, cx.now.server)) {
                true => (content.under_second_revision(), None),
                false => (content.clone(), Some((content.inventory.routes, unseen_routes))),
            };
            let not_after = work.lease.uploads_until().min(listed + ADDRESS_LIFE * 2);
            let (request, content) = match pod.token {
                Token::Readable(_) => (Request::Upload { pod: pod.clone(), content, not_after }, None),
                // A pod without a readable token will most likely refuse, and a two-byte probe shows that as well as an
                // upload.
                Token::Missing | Token::Unreadable => (Request::Probe { pod: pod.clone(), not_after }, Some(content)),
            };
            let (pod, event, begun) = (pod.clone(), serving.head.event.clone(), cx.now.local);
            self.send(
                PodRequest { pod, event, content, sent, purpose, routes, begun },
                request,
                &mut work.in_flight,
                cx,
            );
        }
    }

    fn send(&mut self, pod_request: PodRequest, request: Request, in_flight: &mut InFlight, cx: &mut Context) {
        let trace = if pod_request.purpose == Purpose::Repair { Trace::Repair } else { Trace::Head };
        let id = cx.acting_as(Task::Owner, trace(pod_request.event.clone())).request(request);
        UnconfirmedSend::add(&mut in_flight.all_sent, UnconfirmedSend::about(&pod_request.sent.revision));
        in_flight.begin(&pod_request.pod, cx.now.local);
        self.requests.insert(id, pod_request);
    }

    pub fn resume(
        &mut self,
        id: RequestId,
        response: Result<Response, Failure>,
        work: &mut Work,
        cx: &mut Context,
    ) -> Result<(), Ended> {
        // Without the response, the owner cannot tell what the pod has.
        let (Some(mut pod_request), Ok(Response::Pod(response))) = (self.requests.remove(&id), response) else {
            return Err(Ended::Lost);
        };
        work.in_flight.busy.remove(&pod_request.pod.uid);
        match response {
            PodResponse::NotSent => work.lease.missed_window(),
            PodResponse::Revision(_) | PodResponse::Value(_) => return Err(Ended::Lost),
            PodResponse::ProbeAccepted => {
                let (pod, content) = (pod_request.pod.clone(), pod_request.content.take().ok_or(Ended::Lost)?);
                let upload = Request::Upload { pod, content, not_after: work.lease.uploads_until() };
                self.send(pod_request, upload, &mut work.in_flight, cx);
            }
            PodResponse::Answered(answer, detail) => note_answer(pod_request, answer, detail, work, cx),
        }
        Ok(())
    }
}

fn note_answer(request: PodRequest, answer: Answer, detail: String, work: &mut Work, cx: &mut Context) {
    let (PodRequest { pod, event, sent, purpose, routes, .. }, jitter) = (request, cx.jitter());
    let (now, policy) = (cx.now.server, &cx.config.policy);
    if let Some(progress) = work.record.progress.get_mut(&pod.uid) {
        if purpose == Purpose::SecondRevision {
            return progress.record_second(&sent, answer, now, policy);
        }
        progress.record_answer(&sent, answer, now, policy, jitter);
        match routes {
            _ if answer.cause.is_some() || sent.container_start != progress.container_start => {}
            Some((routes, likely_before)) => progress.routes.swapped(routes, likely_before, now),
            None => progress.routes.second_confirmed(),
        }
    }
    work.record.set_detail(&pod.uid, &detail);
    if purpose != Purpose::Repair {
        return;
    }
    if let Some(head) =
        work.record.head.as_mut().filter(|head| head.content_id() == sent.content && answer.cause.is_none())
    {
        head.upkeep.repairs = head.upkeep.repairs.saturating_add(1);
        head.upkeep.repaired_at = Some(cx.now.server);
    }
    cx.notice(Notice::Repair { event, pod: pod.name, answer, detail });
}
