//! A model of a site's pods.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    nats::name,
    workers::{Call, WorkerEvent},
    world::{Happening, POLICY, World, millis},
};
use crate::domain::{
    event::Event,
    machine::effect::{PodResponse, Response, Trace, Unread},
    record::sync::{Named, RevisionKey, ValueHash},
    site::{
        answer::{Answer, HttpResult},
        pod::{Pod, Token, tests},
    },
    time::{Millis, Uptime},
};

pub const PODS: usize = 3;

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

/// Contents are told apart by a number, which ends each revision that they go by.
pub fn value_of(revision: &str) -> ValueHash {
    ValueHash(revision.rsplit_once(' ').unwrap().1.parse().unwrap())
}

pub struct SimPod {
    uid: u64,
    container_start: u64,
    pub behavior: Behavior,
    /// When its behaviour or its container last changed.
    pub changed_at: u64,
    /// When it was created.
    pub since: u64,
    /// The revision in its memory.
    pub serves: String,
    /// Something other than a worker has put that there.
    pub loaded_file: bool,
    pub newest_sent: Option<Stamp>,
    /// The events that it has answered with a 200, or had the content of when it was asked.
    pub confirmed: BTreeSet<Stamp>,
    /// The newest event that it has refused or left unanswered since it last confirmed one.
    pub refused: Option<Stamp>,
    /// It has given an answer that is not retried until its container starts again.
    pub refused_for_good: bool,
    pub in_flight: Option<Call>,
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
            serves: "file 0".into(),
            loaded_file: true,
            newest_sent: None,
            confirmed: BTreeSet::new(),
            refused: None,
            refused_for_good: false,
            in_flight: None,
            uploads: BTreeMap::new(),
        }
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

    /// Any other refusal than a 401 comes from something in front of the runtime.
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

fn event_of(trace: &Trace) -> &Event {
    let (Trace::Head(event) | Trace::Repair(event)) = trace else { unreachable!("only the owner calls pods") };
    event
}

impl World {
    pub fn set_behavior(&mut self, index: usize, behavior: Behavior) {
        self.expectations.real_failure |=
            !matches!(behavior, Behavior::Healthy | Behavior::Slow | Behavior::Status(429));
        let pod = &mut self.pods[index];
        if pod.behavior != behavior {
            (pod.behavior, pod.changed_at) = (behavior, self.now);
        }
    }

    /// Its file watcher loads this content over whatever it has.
    pub fn load_file(&mut self, index: usize, content: u8) {
        // If it happens often enough, the condition says that there is another writer.
        self.expectations.real_failure = true;
        (self.pods[index].serves, self.pods[index].loaded_file) = (format!("file {content}"), true);
    }

    pub fn restart_pod(&mut self, index: usize) {
        let (container_start, pod) = (self.new_id().wrapping_mul(0x9e37_79b9_7f4a_7c15), &mut self.pods[index]);
        (pod.container_start, pod.changed_at, pod.refused_for_good) = (container_start, self.now, false);
        (pod.serves, pod.loaded_file) = (format!("file {}", self.kubernetes.stored_copy), true);
        pod.uploads.clear();
        self.announce_pods();
    }

    pub fn announce_pods(&mut self) {
        let sum = self.site_pods().checksum.sum;
        self.broadcast(|| WorkerEvent::PodsSeen(sum));
    }

    pub fn replace_pod(&mut self, index: usize) {
        // Requests to the old pod are refused from now on.
        self.expectations.real_failure = true;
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
        index.into_iter().for_each(|index| self.check_request(index, call, None));
        let pod = index.map(|index| &mut self.pods[index]);
        let (result, answers_in) = match pod.as_ref().map(|pod| pod.behavior) {
            None => (HttpResult::Refused, 1),
            Some(Behavior::Hang) => (HttpResult::Timeout, 5000),
            Some(Behavior::Status(refusal)) => (status(refusal), 1),
            Some(_) => (status(401), 1),
        };
        let named = pod.and_then(|pod| {
            let (named, value) = (pod.names_revision()?, value_of(&pod.serves));
            pod.confirmed.extend((value == value_of(&event.revision)).then(|| stamp(event)));
            Some((named, value))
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
        let what = revision.map_or("a probe".into(), |revision| format!("{revision} of {}", name(event.rank)));
        self.tell(|| format!("worker {} sends {} {what}, to end in {result:?}", call.worker, listed.name));
        let named = if applies_in.is_some() { revision } else { index.map(|index| self.pods[index].serves.as_str()) };
        let answer = match revision {
            Some(revision) => Some(Answer::of_upload(result, listed).checked_against(revision, named)),
            None => Answer::of_probe(result, listed),
        };
        if let Some(index) = index {
            self.check_request(index, call, revision.and(Some(event)));
            let (id, pod) = (self.new_id(), &mut self.pods[index]);
            if let Some(Answer { cause, .. }) = answer {
                pod.refused = cause.map(|_| stamp(event));
                pod.refused_for_good |= cause.is_some_and(|cause| !cause.is_transient());
                let has_it = result == status(200) && (applies_in.is_some() || Some(pod.serves.as_str()) == revision);
                pod.confirmed.extend(has_it.then(|| stamp(event)));
            }
            if let (Some(revision), Some(delay)) = (revision, applies_in) {
                pod.uploads.insert(id, Upload { call, revision: revision.into(), applies_at: self.now + delay });
                self.after(delay, Happening::PodApplies { pod: index, upload: id });
            }
        }
        self.respond(call, answers_in, Ok(Response::Pod(answer.map_or(PodResponse::ProbeAccepted, answered))));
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
            (self.pods[index].serves, self.pods[index].loaded_file) = (revision, false);
        }
    }
}
