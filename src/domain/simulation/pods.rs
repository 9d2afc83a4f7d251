//! A model of a site's pods.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    contents::{Writer, hash_of, paths_of, revision, routes_of, value_of},
    fleet::Observation,
    model::{BREAKS_PAGES, Value},
    nats::name,
    workers::{Call, WorkerEvent},
    world::{Happening, POLICY, World, millis},
};
use crate::domain::{
    event::Event,
    gate::pages::{BrokenSections, PageAnswer, View},
    machine::effect::{PodResponse, Response, Trace, Unread},
    record::sync::{Named, PodContent, RevisionKey},
    site::{
        answer::{Answer, HttpResult},
        pod::{Pod, Token, tests},
    },
    time::{Millis, Uptime},
};

pub const PODS: usize = 3;
/// How long a pod takes to install content that it has swapped in.
const REINSTALL: u64 = 500;
const BETWEEN_QUICK_SWEEPS: u64 = 2000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Behavior {
    Healthy,
    /// Takes half of the request's time-out, and applies the content even if the sender has gone by then.
    Slow,
    /// Never answers, and applies nothing.
    Hang,
    /// Never answers, and applies the content after the time-out.
    AppliesLate,
    /// Reads the content and drops the connection, and applies the content a while later.
    BreaksThenApplies,
    /// Answers 200, and applies nothing.
    Ignores,
    Status(u16),
    Tokenless,
}

/// When an event was stored, and its sequence. Unlike its order, this keeps rising through a restore.
pub type Stamp = (Millis, u64);

pub fn stamp(event: &Event) -> Stamp {
    (event.published_at, event.rank.order.sequence)
}

pub struct SimPod {
    uid: u64,
    container_start: u64,
    pub behavior: Behavior,
    /// When the pod's behaviour or its container last changed.
    pub changed_at: u64,
    /// When the pod was created.
    pub since: u64,
    /// The revision in the pod's memory.
    pub serves: String,
    /// The pod's content came from a file, and not from a worker.
    pub loaded_file: bool,
    /// When the pod last booted or loaded a file.
    pub loaded_at: u64,
    /// When the pod last applied an upload.
    swapped_at: u64,
    /// The content whose routes the pod has cached.
    routes_from: Value,
    /// The file watcher has loaded content, and no repair has replaced it. Only a repair knows that content's routes.
    pub has_unrepaired_load: bool,
    /// A worker has asked for the content that the pod last loaded.
    is_load_read: bool,
    pub has_misbehaved: bool,
    /// The pod has been sent content that was on trial.
    pub has_had_canary: bool,
    pub newest_sent: Option<Stamp>,
    /// The number of the newest version that the pod was sent.
    pub newest_version: u64,
    /// The events that the pod has answered with a 200, or had the content of when it was asked.
    pub confirmed: BTreeSet<Stamp>,
    /// The contents that the pod has confirmed by a 200 or when asked, with or without an event.
    pub confirmed_values: BTreeSet<Value>,
    /// The newest event that the pod has refused or left unanswered since it last confirmed an event.
    pub refused: Option<Stamp>,
    /// The pod has given an answer that is not retried until its container starts again.
    pub refused_for_good: bool,
    /// Each request that may be unanswered, and whether it is an upload.
    pub in_flight: Vec<(Call, bool)>,
    uploads: BTreeMap<u64, Upload>,
}

/// Content that a pod has read and not yet applied.
struct Upload {
    call: Call,
    revision: String,
    applies_at: u64,
}

impl SimPod {
    pub fn new(uid: u64, now: u64) -> Self {
        Self {
            uid,
            container_start: uid + 1,
            behavior: Behavior::Healthy,
            changed_at: now,
            since: now,
            serves: revision(Writer::Pod, 0),
            loaded_file: true,
            loaded_at: now,
            swapped_at: 0,
            routes_from: 0,
            has_unrepaired_load: false,
            is_load_read: false,
            has_misbehaved: false,
            has_had_canary: false,
            newest_sent: None,
            newest_version: 0,
            confirmed_values: BTreeSet::new(),
            confirmed: BTreeSet::new(),
            refused: None,
            refused_for_good: false,
            in_flight: Vec::new(),
            uploads: BTreeMap::new(),
        }
    }

    pub fn value(&self) -> Value {
        value_of(&self.serves)
    }

    fn load(&mut self, content: Value, now: u64) {
        (self.serves, self.loaded_file, self.loaded_at) = (revision(Writer::Pod, content), true, now);
        (self.routes_from, self.is_load_read) = (content, false);
    }

    /// Under traffic, a swap leaves the routes from before it in the runtime's cache, until another revision comes.
    fn apply(&mut self, revision: String, now: u64) {
        if revision != self.serves && now >= self.swapped_at + REINSTALL {
            self.routes_from = self.value();
        }
        (self.serves, self.loaded_file, self.swapped_at) = (revision, false, now);
    }

    pub fn has_stale_routes(&self) -> bool {
        paths_of(self.routes_from) != paths_of(self.value())
    }

    fn page(&self, path: &str, broken_contents: &BTreeSet<Value>) -> PageAnswer {
        let status = match self.behavior {
            Behavior::Hang => return PageAnswer::Silence,
            Behavior::Status(status) => status,
            _ if self.value() == BREAKS_PAGES || broken_contents.contains(&self.value()) => 412,
            _ if paths_of(self.routes_from).contains(&path) && paths_of(self.value()).contains(&path) => 200,
            _ => 404,
        };
        PageAnswer::Response(status, BrokenSections::default())
    }

    pub fn listed(&self) -> Pod {
        Pod {
            container_start: self.container_start,
            token: match self.behavior {
                Behavior::Tokenless => Token::Missing,
                // Some pods are probed before each upload.
                _ if self.uid % 3 == 2 => Token::Unreadable,
                _ => Token::Readable(Arc::new("token".into())),
            },
            ..tests::pod(self.uid)
        }
    }

    /// The revision that the pod names. Any other refusal than a 401 comes from a proxy in front of the runtime, and
    /// names none.
    pub fn names_revision(&self) -> Option<RevisionKey> {
        (!matches!(self.behavior, Behavior::Hang | Behavior::Status(_))).then(|| RevisionKey::of(&self.serves))
    }

    pub fn swept(&self, wanted: &str) -> u64 {
        Named::of(self.names_revision(), RevisionKey::of(wanted)).checksum(self.container_start)
    }
}

fn status(status: u16) -> HttpResult {
    HttpResult::Response { status, html: false, retry_after: None }
}

fn answered(answer: Answer) -> PodResponse {
    PodResponse::Answered(answer, String::new())
}

fn event_of(trace: &Trace) -> Option<&Event> {
    match trace {
        Trace::Head(event) | Trace::Repair(event) => event.as_deref(),
        // A round of a bake asks its pod for the revision.
        Trace::None => None,
        Trace::Job(_) => unreachable!("only the owner calls pods"),
    }
}

impl World {
    pub fn set_behavior(&mut self, index: usize, behavior: Behavior) {
        self.expectations.real_failure |=
            !matches!(behavior, Behavior::Healthy | Behavior::Slow | Behavior::Status(429));
        let pod = &mut self.pods[index];
        if pod.behavior != behavior {
            (pod.has_misbehaved, self.model.has_failing_pods, self.model.has_odd_pods) = (true, true, true);
            (pod.behavior, pod.changed_at) = (behavior, self.now);
        }
    }

    /// The pod's file watcher loads this content, or else the stored copy, over whatever the pod has.
    pub fn load_file(&mut self, index: usize, content: Option<Value>) {
        // If loads happen often enough, the condition says that there is another writer.
        (self.expectations.real_failure, self.model.has_odd_pods) = (true, true);
        self.expectations.files_loaded += 1;
        self.pods[index].load(content.unwrap_or(self.kubernetes.file), self.now);
        self.pods[index].has_unrepaired_load = true;
        // The quick sweeps find nothing at any other time, so only the one after a load is played.
        self.after(BETWEEN_QUICK_SWEEPS, Happening::QuickSweep);
        if content.is_none() {
            self.expect_quick_repair(index);
        }
    }

    pub fn restart_pod(&mut self, index: usize) {
        let (container_start, pod) = (self.new_id().wrapping_mul(0x9e37_79b9_7f4a_7c15), &mut self.pods[index]);
        (pod.container_start, pod.changed_at, pod.refused_for_good) = (container_start, self.now, false);
        pod.load(self.kubernetes.file, self.now);
        self.model.has_odd_pods = true;
        self.expectations.real_failure |= self.model.has_had_canary();
        pod.uploads.clear();
        self.announce_pods();
    }

    pub fn announce_pods(&mut self) {
        let sum = self.site_pods().checksum.sum;
        self.broadcast(|| WorkerEvent::PodsSeen(sum));
    }

    pub fn replace_pod(&mut self, index: usize) {
        // Requests to the old pod are refused from now on.
        (self.expectations.real_failure, self.model.has_failing_pods) = (true, true);
        self.pods[index] = SimPod::new(self.new_id(), self.now);
        self.restart_pod(index);
    }

    pub fn index_of(&self, listed: &Pod) -> Option<usize> {
        self.pods.iter().position(|pod| pod.uid.to_string() == listed.uid)
    }

    /// Asks for the pod's revision, or for the content of `revision`.
    pub fn inspect_pod(
        &mut self,
        call: Call,
        trace: &Trace,
        listed: &Pod,
        revision: Option<RevisionKey>,
        not_after: Uptime,
    ) {
        if self.worker_time(call.worker).local >= not_after {
            return self.respond(call, 0, Ok(Response::Pod(PodResponse::NotSent)));
        }
        let (index, event) = (self.index_of(listed), event_of(trace));
        index.into_iter().for_each(|index| self.check_request(index, call, false));
        let pod = index.map(|index| &mut self.pods[index]);
        let (result, answers_in) = match pod.as_ref().map(|pod| pod.behavior) {
            None => (HttpResult::Refused, 1),
            Some(Behavior::Hang) => (HttpResult::Timeout, 5000),
            Some(Behavior::Status(refusal)) => (status(refusal), 1),
            Some(_) => (status(401), 1),
        };
        let named = pod.and_then(|pod| {
            let (named, value) = (pod.names_revision()?, pod.value());
            pod.confirmed.extend(event.filter(|event| value == value_of(&event.revision)).map(stamp));
            pod.confirmed_values.insert(value);
            pod.is_load_read |= pod.loaded_file && revision == Some(named);
            Some((named, PodContent { value: hash_of(value), routes: routes_of(value) }))
        });
        let response = match revision {
            Some(revision) => {
                PodResponse::Value(named.filter(|it| it.0 == revision).map(|it| it.1).ok_or(Unread::ForNow))
            }
            None => Answer::of_unanswered_question(result, listed)
                .map_or(PodResponse::Revision(named.map(|it| it.0)), answered),
        };
        let what = if revision.is_some() { "content" } else { "revision" };
        self.tell(|| format!("worker {} asks {} for its {what}", call.worker, listed.name));
        self.respond(call, answers_in, Ok(Response::Pod(response)));
    }

    /// A probe has no `revision`.
    pub fn call_pod(&mut self, call: Call, trace: &Trace, listed: &Pod, revision: Option<&str>, not_after: Uptime) {
        if self.worker_time(call.worker).local >= not_after {
            return self.respond(call, 0, Ok(Response::Pod(PodResponse::NotSent)));
        }
        let (index, event, timeout) = (self.index_of(listed), event_of(trace), millis(POLICY.request_timeout));
        let (result, answers_in, applies_in) = match index.map(|index| self.pods[index].behavior) {
            None => (HttpResult::Refused, 1, None),
            Some(Behavior::Tokenless) => (status(401), 1, None),
            Some(Behavior::Status(refusal)) => (status(refusal), 1, None),
            Some(_) if revision.is_none() => (status(400), 1, None),
            Some(Behavior::Healthy) => (status(200), 20, Some(19)),
            Some(Behavior::Ignores) => (status(200), 20, None),
            Some(Behavior::Slow) => (status(200), timeout / 2, Some(timeout / 2 - 1)),
            Some(Behavior::BreaksThenApplies) => (HttpResult::Broken, 5, Some(timeout / 2)),
            Some(Behavior::Hang) => (HttpResult::Timeout, timeout, None),
            Some(Behavior::AppliesLate) => (HttpResult::Timeout, timeout, Some(timeout * 3 / 2)),
        };
        self.tell(|| {
            let (what, whose) =
                (revision.unwrap_or("a probe"), event.map_or("the Decofile".into(), |it| name(it.rank)));
            format!("worker {} sends {} {what} of {whose}, to end in {result:?}", call.worker, listed.name)
        });
        let named = if applies_in.is_some() { revision } else { index.map(|index| self.pods[index].serves.as_str()) };
        let answer = match revision {
            Some(revision) => Some(Answer::of_upload(result, listed).checked_against(revision, named)),
            None => Answer::of_probe(result, listed),
        };
        if let Some(index) = index {
            self.check_request(index, call, revision.is_some());
            if let Some(revision) = revision {
                self.check_upload(index, trace, event, revision);
                self.observations.push(Observation::Upload(value_of(revision)));
            }
            let (id, pod) = (self.new_id(), &mut self.pods[index]);
            if let Some(Answer { cause, .. }) = answer {
                pod.refused = cause.and(event.map(stamp).max(pod.refused));
                pod.refused_for_good |= cause.is_some_and(|cause| !cause.is_transient());
                let has_it = result == status(200) && (applies_in.is_some() || Some(pod.serves.as_str()) == revision);
                pod.confirmed.extend(event.filter(|_| has_it).map(stamp));
                pod.confirmed_values.extend(revision.filter(|_| has_it).map(value_of));
            }
            if let (Some(revision), Some(delay)) = (revision, applies_in) {
                pod.has_unrepaired_load &= !(pod.is_load_read && matches!(trace, Trace::Repair(_)));
                pod.uploads.insert(id, Upload { call, revision: revision.into(), applies_at: self.now + delay });
                self.after(delay, Happening::PodApplies { pod: index, upload: id });
            }
        }
        self.respond(call, answers_in, Ok(Response::Pod(answer.map_or(PodResponse::ProbeAccepted, answered))));
    }

    pub fn fetch_pages(&mut self, call: Call, listed: &Pod, views: &[View]) {
        let pod = self.index_of(listed).map(|index| &self.pods[index]);
        let answers_in = if pod.is_some_and(|pod| pod.behavior == Behavior::Hang) { 5000 } else { 10 };
        let answers: Vec<PageAnswer> = views
            .iter()
            .map(|view| pod.map_or(PageAnswer::Silence, |pod| pod.page(&view.path, &self.broken_contents)))
            .collect();
        let is_sound = answers.iter().all(|answer| matches!(answer, PageAnswer::Response(200, _)));
        self.observations.extend(pod.map(|pod| Observation::Pages(pod.value(), is_sound)));
        self.tell(|| format!("worker {} fetches the pages of {}: {answers:?}", call.worker, listed.name));
        self.respond(call, answers_in, Ok(Response::Pages(answers)));
    }

    /// The guarantees cover a request that takes effect up to a time-out after it was abandoned, and no later one.
    pub fn abandon_uploads(&mut self) {
        let latest = millis(POLICY.request_timeout) - 1;
        for index in 0..PODS {
            let is_late = |upload: &Upload| upload.applies_at > self.now + latest && !self.is_awaited(upload.call);
            let late: Vec<u64> =
                self.pods[index].uploads.iter().filter(|(_, it)| is_late(it)).map(|(id, _)| *id).collect();
            late.into_iter().for_each(|upload| self.after(latest, Happening::PodApplies { pod: index, upload }));
        }
    }

    pub fn pod_applies(&mut self, index: usize, upload: u64) {
        if let Some(Upload { revision, .. }) = self.pods[index].uploads.remove(&upload) {
            let uid = self.pods[index].uid;
            self.tell(|| format!("pod-{uid} now serves {revision}"));
            self.pods[index].apply(revision, self.now);
        }
    }
}
