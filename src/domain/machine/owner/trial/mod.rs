//! Running the record's canary, and giving its pod the head back when the content is not accepted. That is called the
//! *way back*.
//!
//! The pod is on record before it is sent anything. So whichever owner comes next finds it there, and restores it.
//!
//! | File | Does |
//! | --- | --- |
//! | [`choice`] | chooses the pod |
//! | [`steps`] | takes one trial through its phases |
//! | [`verdict`] | turns the pages' answers and the pod's state into a verdict |

mod choice;
mod steps;
mod verdict;

use std::time::Duration;

use self::{
    choice::{Choice, Search},
    steps::{End, Trial},
};
use super::work::{ADDRESS_LIFE, Work};
use crate::domain::{
    gate::{
        Change,
        canary::{Canary, CanaryStage, CanaryVerdict, NO_BASELINE, UnprovenPod},
        outline::Routes,
    },
    machine::{
        context::{Context, Lifecycle, Step, Task},
        effect::{Failure, Notice, Request, RequestId, Response, Trace},
        gate_update::GateUpdate,
        update::Update,
    },
    record::plan::Access,
    site::pod::Pod,
    time::Millis,
};

const AFTER_FAILURE: Duration = Duration::from_millis(250);
/// Nothing counts a deploy's tries, so its undecided canary always waits as long as an event would before its fourth
/// try.
const DEPLOY_BACKOFF_STEPS: u32 = 2;

#[derive(Default)]
pub struct Trials {
    trial: Option<Trial>,
    search: Search,
    /// The request under way that belongs to no trial: an update of the gate, or the redelivery of the canary's event.
    errand: Option<RequestId>,
    not_before: Millis,
    /// The UID of the pod that keeps accepted content, while that verdict is being written to the record.
    accepted: Option<String>,
}

impl Trials {
    pub fn awaits(&self, id: RequestId) -> bool {
        self.errand == Some(id) || self.trial.as_ref().is_some_and(|trial| trial.awaits(id))
    }

    pub fn is_running(&self) -> bool {
        self.trial.is_some() || self.errand.is_some() || self.search.preparing.is_some()
    }

    /// What the sender may do with the pod that has this UID, if the canary has a say in that.
    pub fn access(&self, uid: &str) -> Option<Access> {
        let is_in_trial = self.trial.as_ref().is_some_and(|trial| trial.keeps(uid));
        if is_in_trial || self.accepted.as_deref() == Some(uid) {
            return Some(Access::None);
        }
        (self.search.preparing.as_deref() == Some(uid)).then_some(Access::Send)
    }

    pub fn has_work(&self, work: &Work) -> bool {
        self.is_running() || work.record.gate.canary.is_some() || !work.record.gate.unproven.is_empty()
    }

    /// Starts whatever the canary needs next. Gives the time at which there is more to do.
    pub fn advance(&mut self, is_reading: bool, work: &mut Work, cx: &mut Context) -> Option<Millis> {
        let (now, is_stopping) = (cx.now.server, cx.lifecycle != Lifecycle::Running);
        let canary = work.record.gate.canary.clone();
        let open = canary.as_ref().filter(|it| !is_stopping && !matches!(it.stage, CanaryStage::Concluded(_)));
        if open.is_none() {
            self.search = Search::default();
        }
        match self.trial.take() {
            Some(trial) if open.is_some_and(|it| it.change.is_same_as(&trial.change)) => {
                let step = trial.advance(work, cx);
                self.after(step, work, cx);
            }
            Some(trial) => self.trial = trial.leave(work, cx),
            None => {}
        }
        match (&self.trial, canary) {
            (Some(trial), _) => trial.wake_at(),
            (None, _) if !self.has_work(work) || self.errand.is_some() => None,
            (None, _) if is_stopping => Some(now),
            (None, _) if self.not_before > now => Some(self.not_before),
            (None, canary) => {
                let due_at = canary.and_then(|canary| self.take_up(canary, is_reading, work, cx));
                self.note_proven_pods(work, cx);
                due_at
            }
        }
    }

    pub fn resume(&mut self, id: RequestId, response: Result<Response, Failure>, work: &mut Work, cx: &mut Context) {
        if self.errand.take_if(|errand| *errand == id).is_some() {
            self.errand_done(response, cx);
        } else if let Some(trial) = self.trial.take() {
            let step = trial.resume(response, work, cx);
            self.after(step, work, cx);
        }
    }

    fn after(&mut self, step: Step<Trial, (Trial, End)>, work: &Work, cx: &mut Context) {
        let (Trial { change, pod, .. }, end) = match step {
            Step::Next(trial) => {
                self.trial = Some(trial);
                return;
            }
            Step::Done(ended) => ended,
        };
        match end {
            End::Verdict { verdict, pod_died } => self.conclude(change, verdict, pod_died, cx),
            End::NotSent(answer) => {
                match answer {
                    Some(answer) => self.search.pass_over(&pod, answer),
                    None => self.not_before = cx.now.server + AFTER_FAILURE,
                }
                if work.record.gate.canary_for(&change).is_some_and(|it| it.stage != CanaryStage::Requested) {
                    self.update_gate(GateUpdate::CanaryNotSent { change, uid: pod.uid }, cx);
                }
            }
        }
    }

    /// Acts on a canary that this owner is not running.
    fn take_up(&mut self, canary: Canary, is_reading: bool, work: &mut Work, cx: &mut Context) -> Option<Millis> {
        let (change, until) = (canary.change.clone(), canary.until);
        let has_no_head = work.set_aside.is_some() && !work.needs_lookup();
        match &canary.stage {
            // An earlier owner was interrupted. The pod gets the head back whatever the verdict, and its routes are
            // unknown.
            CanaryStage::Sent(uid) => {
                if let Some(progress) = work.record.progress.get_mut(uid) {
                    progress.routes.last = Some(Routes::UNKNOWN);
                }
                self.conclude(change, CanaryVerdict::Interrupted, false, cx);
            }
            _ if until <= cx.now.server => self.update_gate(GateUpdate::ForgetCanary(Box::new(canary)), cx),
            CanaryStage::Concluded(_) => return Some(until),
            CanaryStage::Requested if has_no_head => {
                let verdict = verdict::untried(&change, &work.record.gate, NO_BASELINE);
                self.conclude(change, verdict, false, cx);
            }
            CanaryStage::Requested => {
                if !is_reading && !work.needs_lookup() {
                    self.find_pod(canary, work, cx);
                }
                return Some(until);
            }
        }
        None
    }

    fn find_pod(&mut self, canary: Canary, work: &mut Work, cx: &mut Context) {
        let Some(serving) = &work.serving else { return };
        match self.search.choose(serving, work, cx.now.server, cx.jitter()) {
            Choice::Wait => {}
            Choice::Try(_) if cx.now.local > serving.snapshot.finished + ADDRESS_LIFE => work.listing_is_old = true,
            Choice::Try(pod) => {
                self.search.preparing = None;
                self.trial = Some(Trial::start(canary, pod, work, cx));
            }
            Choice::Prepare(uid) => {
                // The pod is sent the baseline at once, since its earlier failure may be long over and its retry far
                // off.
                if let Some(progress) = work.record.progress.get_mut(&uid) {
                    progress.last.take_if(|last| last.answer.cause.is_some());
                }
                self.search.preparing = Some(uid);
            }
            Choice::Nobody(refusal) => {
                let verdict = verdict::without_pod(&canary.change, &work.record.gate, refusal);
                self.conclude(canary.change, verdict, false, cx);
            }
        }
    }

    fn conclude(&mut self, change: Change, verdict: CanaryVerdict, pod_died: bool, cx: &mut Context) {
        if let CanaryVerdict::Accepted { pod, .. } = &verdict {
            self.accepted.clone_from(pod);
        }
        cx.notice(Notice::CanaryConcluded(change.event().cloned(), verdict.clone()));
        let lasts = match (&change, &verdict) {
            (Change::Deploy(_), CanaryVerdict::Blocked(blocker)) => {
                let jitter = cx.jitter();
                blocker.delay(DEPLOY_BACKOFF_STEPS, &cx.config.policy, jitter)
            }
            // The verdict must last until the event comes back, even if the event's worker has died too.
            _ => cx.config.ack_wait * 3 + Duration::from_secs(10),
        };
        let until = cx.now.server + lasts;
        self.update_gate(GateUpdate::ConcludeCanary { change, verdict, until, pod_died }, cx);
    }

    fn update_gate(&mut self, update: GateUpdate, cx: &mut Context) {
        self.errand = Some(cx.acting_as(Task::Owner, Trace::None).update_record(Update::Gate(Box::new(update))));
    }

    fn errand_done(&mut self, response: Result<Response, Failure>, cx: &mut Context) {
        self.accepted = None;
        let Ok(response) = response else {
            self.not_before = cx.now.server + AFTER_FAILURE;
            return;
        };
        if let Response::Updated(updated) = response
            && let Some(canary) = &updated.record.gate.canary
            && matches!(canary.stage, CanaryStage::Concluded(_))
            && updated.before.gate.canary.as_ref() != Some(canary)
            && let Some(event) = canary.change.event()
        {
            self.errand =
                Some(cx.acting_as(Task::Owner, Trace::None).request(Request::Redeliver(event.ack_address.clone())));
        }
    }

    fn note_proven_pods(&mut self, work: &Work, cx: &mut Context) {
        let (gate, Some(head)) = (&work.record.gate, &work.record.head) else { return };
        let serving =
            work.serving.as_ref().filter(|serving| serving.head.id() == head.id() && work.record.abandoned.is_none());
        let Some(serving) = serving else { return };
        let is_proven = |unproven: &&UnprovenPod| {
            let is_there = |pod: &Pod| {
                pod.uid == unproven.uid && pod.container_start == unproven.container_start && pod.address.is_ok()
            };
            let progress = work.record.progress.get(&unproven.uid);
            let is_back = progress.is_none_or(|it| it.is_sure_to_keep(head) && it.routes.second_at.is_none());
            is_back || !serving.snapshot.listed_pods().iter().any(is_there)
        };
        let is_in_trial =
            self.is_running() || gate.canary.as_ref().is_some_and(|it| matches!(it.stage, CanaryStage::Sent(_)));
        let proven: Vec<String> = gate.unproven.iter().filter(is_proven).map(|pod| pod.uid.clone()).collect();
        if !proven.is_empty() && !is_in_trial {
            self.update_gate(GateUpdate::Proven(proven), cx);
        }
    }
}
