//! Deciding which pods are sent the head, and keeping at most one request in flight to each.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use super::{Ended, Owner, comparing::Inspection, wanted::Wanted};
use crate::domain::{
    event::{Content, Event},
    machine::{
        context::{Context, Task},
        effect::{Failure, PodResponse, Request, RequestId, Response, Trace},
        lookup::Snapshot,
    },
    record::{head::Head, plan::plan, progress::Sent, sync::RevisionKey, unconfirmed::UnconfirmedSend},
    site::pod::{Pod, Token},
    time::{Millis, Now, Uptime, earliest},
};

/// A pod's address is trusted for this long after it was listed, because addresses are reused. A request that has to
/// wait for a socket may begin up to twice as late.
pub const ADDRESS_LIFE: Duration = Duration::from_secs(2);
/// A plan looks at every pod, so for a site larger than this one is made only every so often while answers come in.
const SMALL_SITE: usize = 16;
const PLAN_EVERY: Duration = Duration::from_millis(25);

/// A head, the pods that were listed after it took over, and the plan for them.
pub struct Serving {
    pub head: Head,
    /// The head's event, to share with requests.
    pub event: Arc<Event>,
    pub snapshot: Arc<Snapshot>,
    /// The pods that are due, by their index in the snapshot.
    due: VecDeque<usize>,
    /// See [`crate::domain::record::plan::Plan::inspect`].
    pub to_inspect: VecDeque<(usize, Option<RevisionKey>)>,
    /// A pod's value is known, and waits for the head's.
    pub needs_value: bool,
    /// The fingerprint of the last report on these pods.
    pub reported: Option<u64>,
    pub wanted: Wanted,
    next_retry: Option<Millis>,
    /// Something has happened that may change the plan or the report.
    plan_is_stale: bool,
    planned: Uptime,
}

impl Serving {
    pub fn new(head: Head, snapshot: Arc<Snapshot>, wanted: Wanted) -> Self {
        let (event, due, planned) = (Arc::new(head.event.clone()), VecDeque::new(), Uptime::default());
        Self {
            head,
            event,
            snapshot,
            due,
            to_inspect: VecDeque::new(),
            needs_value: false,
            reported: None,
            wanted,
            next_retry: None,
            plan_is_stale: true,
            planned,
        }
    }

    pub fn has_due_pods(&self) -> bool {
        !self.due.is_empty()
    }

    pub fn needs_content(&self) -> bool {
        self.has_due_pods() || self.needs_value
    }

    pub fn has_work_now(&self) -> bool {
        self.plan_is_stale || self.needs_content() || !self.to_inspect.is_empty()
    }

    pub fn wake_at(&self, now: Now) -> Option<Millis> {
        let replan_in = (self.planned + PLAN_EVERY).since(now.local) + Duration::from_millis(1);
        earliest(self.next_retry, self.plan_is_stale.then(|| now.server + replan_in))
    }
}

#[derive(Default)]
pub struct InFlight {
    requests: BTreeMap<RequestId, PodRequest>,
    pub inspections: BTreeMap<RequestId, Inspection>,
    /// The UIDs of the pods of both.
    pub busy: BTreeSet<String>,
    /// Everything that has been sent under this lease.
    pub all_sent: Option<UnconfirmedSend>,
    /// When the last request began, until the owner has said that it only waits.
    pub last_begun: Option<Uptime>,
}

struct PodRequest {
    pod: Pod,
    event: Arc<Event>,
    /// Only while a probe goes first. An upload holds its content by itself, until that is written.
    content: Option<Arc<Content>>,
    sent: Sent,
    is_repair: bool,
    begun: Uptime,
}

impl InFlight {
    pub fn is_empty(&self) -> bool {
        self.busy.is_empty()
    }

    pub fn awaits(&self, id: RequestId) -> bool {
        self.requests.contains_key(&id)
    }

    pub fn any_older_than(&self, age: Duration, now: Uptime) -> bool {
        self.requests.values().any(|request| now.since(request.begun) > age)
    }

    fn send(&mut self, pod_request: PodRequest, request: Request, cx: &mut Context) {
        let trace = if pod_request.is_repair { Trace::Repair } else { Trace::Head };
        let id = cx.acting_as(Task::Owner, trace(pod_request.event.clone())).request(request);
        UnconfirmedSend::add(&mut self.all_sent, UnconfirmedSend::about(&pod_request.sent.revision));
        self.last_begun = Some(cx.now.local);
        self.busy.insert(pod_request.pod.uid.clone());
        self.requests.insert(id, pod_request);
    }
}

impl PodRequest {
    fn upload(&self, content: Arc<Content>, not_after: Uptime) -> Request {
        Request::Upload { pod: self.pod.clone(), content, not_after }
    }
}

impl Owner {
    pub(super) fn invalidate_plan(&mut self) {
        if let Some(serving) = &mut self.serving {
            serving.plan_is_stale = true;
        }
    }

    /// Works out which pods are due, if that may have changed. Says whether it did.
    pub(super) fn replan(&mut self, cx: &mut Context) -> bool {
        let Some(serving) = self.serving.as_mut().filter(|serving| serving.plan_is_stale) else { return false };
        let busy_large_site = !self.in_flight.is_empty() && self.record.progress.len() > SMALL_SITE;
        if busy_large_site && cx.now.local < serving.planned + PLAN_EVERY {
            return false;
        }
        if let Some(head) = self.record.head_at(serving.event.rank) {
            serving.head.stage = head.stage.clone();
        }
        self.conclude_comparisons(cx);
        let Some(serving) = &mut self.serving else { return false };
        let (snapshot, gate) = (&serving.snapshot, &self.record.gate);
        let is_busy = |Pod { uid, .. }: &Pod| {
            let is_a_canary =
                self.canary.is_trying(uid) || gate.canary.as_ref().is_some_and(|canary| canary.spares(uid));
            let is_left_alone = serving.wanted == Wanted::OnUnprovenPods && !gate.is_unproven(uid);
            self.in_flight.busy.contains(uid) || is_a_canary || is_left_alone
        };
        let plan =
            plan(&serving.head, snapshot.listed_pods(), &self.record.progress, is_busy, snapshot.begun, cx.now.server);
        self.needs_lookup |= plan.needs_lookup && self.preparing.is_none();
        let is_known = |(_, revision): &(usize, Option<RevisionKey>)| {
            revision.is_some_and(|it| self.record.values.get(it).is_some())
        };
        serving.needs_value = plan.inspect.iter().any(is_known);
        serving.to_inspect = plan.inspect.into_iter().filter(|it| !is_known(it)).collect();
        (serving.due, serving.next_retry) = (plan.send.into(), plan.wake_at);
        (serving.plan_is_stale, serving.planned) = (false, cx.now.local);
        true
    }

    pub(super) fn send_to_due_pods(&mut self, cx: &mut Context) {
        let (Some(serving), Some(content)) = (&mut self.serving, &self.content) else { return };
        let listed = serving.snapshot.finished;
        while self.in_flight.busy.len() < cx.config.fanout && !serving.due.is_empty() {
            if cx.now.local > listed + ADDRESS_LIFE {
                self.needs_lookup |= self.preparing.is_none();
                return;
            }
            if !self.lease.open_window(cx) {
                return;
            }
            let Some(pod) = serving.due.pop_front().and_then(|index| serving.snapshot.listed_pods().get(index)) else {
                continue;
            };
            let (rank, revision) = (serving.event.rank, content.revision.clone());
            let mut pod_request = PodRequest {
                pod: pod.clone(),
                event: serving.event.clone(),
                content: None,
                sent: Sent { rank, revision, container_start: pod.container_start, at: cx.now.server },
                is_repair: self.record.progress.get(&pod.uid).is_some_and(|progress| progress.sync.is_stale(rank)),
                begun: cx.now.local,
            };
            let not_after = self.lease.uploads_until().min(listed + ADDRESS_LIFE * 2);
            let request = match pod.token {
                Token::Readable(_) => pod_request.upload(content.clone(), not_after),
                // It will most likely refuse us, and two bytes show that as well as megabytes.
                Token::Missing | Token::Unreadable => {
                    pod_request.content = Some(content.clone());
                    Request::Probe { pod: pod.clone(), not_after }
                }
            };
            self.in_flight.send(pod_request, request, cx);
        }
    }

    pub(super) fn pod_responded(
        &mut self,
        id: RequestId,
        response: Result<Response, Failure>,
        cx: &mut Context,
    ) -> Result<(), Ended> {
        // Without the response, we cannot tell what the pod has.
        let (Some(mut pod_request), Ok(Response::Pod(response))) = (self.in_flight.requests.remove(&id), response)
        else {
            return Err(Ended::Lost);
        };
        self.in_flight.busy.remove(&pod_request.pod.uid);
        self.invalidate_plan();
        match response {
            PodResponse::NotSent => self.lease.missed_window(),
            PodResponse::Revision(_) | PodResponse::Value(_) => return Err(Ended::Lost),
            PodResponse::ProbeAccepted => {
                let content = pod_request.content.take().ok_or(Ended::Lost)?;
                let upload = pod_request.upload(content, self.lease.uploads_until());
                self.in_flight.send(pod_request, upload, cx);
            }
            PodResponse::Answered(answer, detail) => {
                let jitter = cx.jitter();
                if let Some(progress) = self.record.progress.get_mut(&pod_request.pod.uid) {
                    progress.record_answer(&pod_request.sent, answer, cx.now.server, &cx.config.policy, jitter);
                }
                self.record.set_detail(&pod_request.pod.uid, &detail);
                if pod_request.is_repair {
                    self.repair_answered(pod_request.event, pod_request.pod, answer, detail, cx);
                }
            }
        }
        Ok(())
    }
}
