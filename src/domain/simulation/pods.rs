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
    answer::{Answer, HttpResult},
    machine::effect::{PodResponse, Response, Trace},
    order::Order,
    pod::{Pod, Token, tests},
    time::Uptime,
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
    Status(u16),
    Tokenless,
}

pub struct SimPod {
    uid: u64,
    container_start: u64,
    pub behavior: Behavior,
    /// When its behaviour or its container last changed.
    pub changed_at: u64,
    /// When it was created.
    pub since: u64,
    /// The revision in its memory. `None` for what it booted from.
    pub serves: Option<String>,
    pub newest_sent: Option<Order>,
    /// The events that it has answered with a 200.
    pub confirmed: BTreeSet<Order>,
    /// The newest event that it has refused or left unanswered since it last confirmed one.
    pub refused: Option<Order>,
    pub in_flight: Option<Call>,
    uploads: BTreeMap<u64, Upload>,
}

/// Content that a pod has read and not yet applied.
struct Upload {
    call: Call,
    order: Order,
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
            serves: None,
            newest_sent: None,
            confirmed: BTreeSet::new(),
            refused: None,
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

    pub fn restart_pod(&mut self, index: usize) {
        let (container_start, pod) = (self.new_id().wrapping_mul(0x9e37_79b9_7f4a_7c15), &mut self.pods[index]);
        (pod.container_start, pod.serves, pod.changed_at) = (container_start, None, self.now);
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

    /// A probe has no `revision`.
    pub fn call_pod(&mut self, call: Call, trace: &Trace, listed: &Pod, revision: Option<&str>, not_after: Uptime) {
        let Trace::Head(event) = trace else { unreachable!("only the holder calls pods") };
        if self.worker_time(call.worker).local >= not_after {
            return self.respond(call, 0, Ok(Response::Pod(PodResponse::NotSent)));
        }
        let timeout = millis(POLICY.request_timeout);
        let status = |status: u16| HttpResult::Response { status, html: false, retry_after: None };
        let index = self.pods.iter().position(|pod| pod.uid.to_string() == listed.uid);
        let (result, answers_in, applies_in) = match index.map(|index| self.pods[index].behavior) {
            None => (HttpResult::Refused, 1, None),
            Some(Behavior::Tokenless) => (status(401), 1, None),
            Some(Behavior::Status(refusal)) => (status(refusal), 1, None),
            Some(_) if revision.is_none() => (status(400), 1, None),
            Some(Behavior::Healthy) => (status(200), 20, Some(19)),
            Some(Behavior::Slow) => (status(200), timeout / 2, Some(timeout / 2 - 1)),
            Some(Behavior::BreaksThenApplies) => (HttpResult::Broken, 5, Some(timeout / 2)),
            Some(Behavior::Hang) => (HttpResult::Timeout, timeout, None),
            Some(Behavior::AppliesLate) => (HttpResult::Timeout, timeout, Some(timeout * 3 / 2)),
        };
        let what = revision.map_or("a probe".into(), |revision| format!("{revision} of {}", name(event.rank)));
        self.tell(|| format!("worker {} sends {} {what}, to end in {result:?}", call.worker, listed.name));
        if let Some(index) = index {
            self.check_request(index, call, revision.map(|_| event.rank.order));
            if result != status(400) {
                self.pods[index].refused = (result != status(200)).then_some(event.rank.order);
            }
            if let (Some(revision), Some(delay)) = (revision, applies_in) {
                let upload =
                    Upload { call, order: event.rank.order, revision: revision.into(), applies_at: self.now + delay };
                let id = self.new_id();
                self.pods[index].uploads.insert(id, upload);
                self.after(delay, Happening::PodApplies { pod: index, upload: id });
                if result == status(200) {
                    self.pods[index].confirmed.insert(event.rank.order);
                }
            }
        }
        let response = match revision {
            Some(_) => PodResponse::Answered(Answer::of_upload(result, listed)),
            None => Answer::of_probe(result, listed).map_or(PodResponse::ProbeAccepted, PodResponse::Answered),
        };
        self.respond(call, answers_in, Ok(Response::Pod(response)));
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
        if let Some(Upload { revision, order, .. }) = self.pods[index].uploads.remove(&upload) {
            let uid = self.pods[index].uid;
            self.tell(|| format!("pod-{uid} now serves {revision}, from event {}", order.sequence));
            self.pods[index].serves = Some(revision);
        }
    }
}
