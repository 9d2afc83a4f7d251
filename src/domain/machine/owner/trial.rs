//! Running the record's canary, and giving its pod the head back when the content is not accepted.
//!
//! The pod is on record before it is sent anything. So whichever owner comes next finds it there, and restores it.

use std::{sync::Arc, time::Duration};

use super::work::{ADDRESS_LIFE, Work};
use crate::domain::{
    event::{
        Content,
        blocker::Blocker,
        reason::{Cause, Reason},
    },
    gate::{
        Change,
        canary::{Canary, CanaryStage, CanaryVerdict, Pages, UnprovenPod},
    },
    machine::{
        context::{Context, Lifecycle, Task},
        effect::{Failure, Notice, PodResponse, Request, RequestId, Response, Trace},
        gate_update::GateUpdate,
        update::Update,
    },
    record::{progress::Sent, sync::RevisionKey, unconfirmed::UnconfirmedSend},
    site::{answer::Answer, pod::Pod},
    time::Millis,
};

const AFTER_GOOD_ANSWERS: Duration = Duration::from_millis(100);
const AFTER_A_BAD_ANSWER: Duration = Duration::from_millis(400);
const AFTER_FAILURE: Duration = Duration::from_millis(250);
/// Nothing counts a deploy's tries, so a canary that decided nothing always waits as an event's third try would.
const DEPLOY_BACKOFF_STEPS: u32 = 2;

#[derive(Default)]
pub struct Trials {
    trial: Option<Trial>,
    /// An update of the gate that no trial waits for, or the request that asks for the event.
    errand: Option<RequestId>,
    not_before: Millis,
    /// The pod of a verdict that is on its way to the record.
    accepted: Option<String>,
}

struct Trial {
    change: Change,
    pod: Pod,
    pages: Pages,
    request: Option<RequestId>,
    phase: Phase,
}

enum Phase {
    FetchingContent,
    PagesBefore(Arc<Content>, Vec<String>),
    Announcing(Arc<Content>),
    /// It waits for a listing that is recent enough to trust with the token.
    ReadyToSend(Arc<Content>),
    Uploading(Arc<Content>, Sent),
    /// With the upload's failure, if it was not confirmed.
    Settling(Millis, Option<Cause>),
    PagesAfter(Option<Cause>),
    /// The pages were good, which counts only if the pod still has the content.
    AskingRevision,
    /// A page has failed, which counts only if a listing from after this time still has the pod.
    Relisting(Millis, String),
    /// The pod is sent the head like any other, and the verdict waits for that.
    Restoring(CanaryVerdict),
}

impl Trials {
    pub fn awaits(&self, id: RequestId) -> bool {
        self.errand == Some(id) || self.trial.as_ref().is_some_and(|trial| trial.request == Some(id))
    }

    pub fn is_running(&self) -> bool {
        self.trial.is_some() || self.errand.is_some()
    }

    /// Whether repairs must leave this pod alone.
    pub fn is_trying(&self, uid: &str) -> bool {
        let is_in_trial = |trial: &Trial| trial.pod.uid == uid && !matches!(trial.phase, Phase::Restoring(_));
        self.trial.as_ref().is_some_and(is_in_trial) || self.accepted.as_deref() == Some(uid)
    }
}

impl Trial {
    fn request(mut self, request: Request, phase: Phase, cx: &mut Context) -> Option<Self> {
        self.request = Some(cx.acting_as(Task::Owner, Trace::Head(self.change.event().cloned())).request(request));
        Some(Self { phase, ..self })
    }

    fn wait(self, phase: Phase) -> Option<Self> {
        Some(Self { request: None, phase, ..self })
    }

    fn may_have_sent(&self) -> bool {
        !matches!(
            self.phase,
            Phase::FetchingContent | Phase::PagesBefore(..) | Phase::Announcing(_) | Phase::ReadyToSend(_)
        )
    }

    fn blocked(&self, reason: Reason, what: &str) -> CanaryVerdict {
        CanaryVerdict::Blocked(Blocker::new(reason, format!("the canary on {} decided nothing: {what}", self.pod.name)))
    }
}

impl Trials {
    pub fn has_work(&self, work: &Work) -> bool {
        self.is_running() || work.record.gate.canary.is_some() || !work.record.gate.unproven.is_empty()
    }

    /// Starts whatever the canary needs next. Gives the time at which there is more to do.
    pub fn advance(&mut self, is_reading: bool, work: &mut Work, cx: &mut Context) -> Option<Millis> {
        let (now, canary) = (cx.now.server, work.record.gate.canary.clone());
        if let Some(trial) = self.trial.take() {
            let own = canary
                .as_ref()
                .filter(|it| it.change.is_same_as(&trial.change) && !matches!(it.stage, CanaryStage::Concluded(_)));
            self.trial = match own {
                // An upload cannot be taken back, so its answer is waited for.
                _ if matches!(trial.phase, Phase::Uploading(..)) => Some(trial),
                Some(canary) if cx.lifecycle == Lifecycle::Running => self.continue_trial(trial, canary, work, cx),
                _ => leave(trial, work, cx),
            };
        }
        match (&self.trial, canary) {
            (Some(Trial { phase: Phase::Settling(until, _), .. }), _) => Some(*until),
            (Some(_), canary) => canary.map(|canary| canary.until).filter(|until| *until > now),
            (None, _) if !self.has_work(work) || self.errand.is_some() => None,
            (None, _) if cx.lifecycle != Lifecycle::Running => Some(now),
            (None, _) if self.not_before > now => Some(self.not_before),
            (None, canary) => {
                let due_at = canary.and_then(|canary| self.take_up(canary, is_reading, work, cx));
                self.note_proven_pods(work, cx);
                due_at
            }
        }
    }

    /// Acts on a canary that this owner is not running.
    fn take_up(&mut self, canary: Canary, is_reading: bool, work: &Work, cx: &mut Context) -> Option<Millis> {
        let (change, until) = (canary.change.clone(), canary.until);
        let has_no_head = work.set_aside.is_some() && !work.needs_lookup();
        match &canary.stage {
            // The way back does not depend on the verdict.
            CanaryStage::Sent(_) => self.conclude(change, CanaryVerdict::Interrupted, None, cx),
            _ if until <= cx.now.server => self.update_gate(GateUpdate::ForgetCanary(Box::new(canary)), cx),
            CanaryStage::Concluded(_) => return Some(until),
            CanaryStage::Requested if has_no_head => {
                self.conclude(
                    change,
                    CanaryVerdict::untried("there is no earlier content that a pod could be given back"),
                    None,
                    cx,
                );
            }
            CanaryStage::Requested => {
                if !is_reading && !work.needs_lookup() {
                    self.choose_pod(change, work, cx);
                }
                return Some(until);
            }
        }
        None
    }

    /// Takes a pod that is known to serve the head, as soon as there is one.
    fn choose_pod(&mut self, change: Change, work: &Work, cx: &mut Context) {
        let Some(serving) = &work.serving else { return };
        // An earlier canary's pod is given the head back first, as far as quick attempts can do that.
        let is_on_its_way_back = |pod: &Pod| {
            let progress = work
                .record
                .progress
                .get(&pod.uid)
                .filter(|_| pod.address.is_ok() && work.record.gate.is_unproven(&pod.uid));
            progress.is_some_and(|it| it.deciding_attempt(pod, &serving.head, cx.now.server).is_none())
        };
        if serving.snapshot.listed_pods().iter().any(is_on_its_way_back) {
            return;
        }
        let fits = |pod: &&Pod| {
            let serves_head = work.record.progress.get(&pod.uid).is_some_and(|it| it.is_known_to_serve(&serving.head));
            pod.address.is_ok()
                && pod.ready
                && serves_head
                && !work.in_flight.busy.contains(&pod.uid)
                && !work.record.gate.is_unproven(&pod.uid)
        };
        let pods: Vec<&Pod> = serving.snapshot.listed_pods().iter().filter(fits).collect();
        // At random, so that another try does not meet the same pod's trouble.
        if let Some(&pod) = pods.get((cx.jitter() * pods.len() as f64) as usize).or(pods.last()) {
            let fetch = Request::FetchVersion(change.address(), Some(serving.decofile.clone()));
            let (pod, phase) = (pod.clone(), Phase::FetchingContent);
            let trial = Trial { change, pod, pages: Pages::default(), request: None, phase };
            self.trial = trial.request(fetch, Phase::FetchingContent, cx);
        } else if !serving.has_work_now() && work.in_flight.busy.is_empty() {
            self.conclude(change, CanaryVerdict::untried("no pod is known to serve the earlier content"), None, cx);
        }
    }

    /// The steps that wait for a time or a listing, and not for a response.
    fn continue_trial(&mut self, trial: Trial, canary: &Canary, work: &mut Work, cx: &mut Context) -> Option<Trial> {
        let (now, is_late) = (cx.now, canary.until <= cx.now.server);
        let snapshot = work.serving.as_ref().map(|serving| serving.snapshot.clone());
        let listed = snapshot
            .as_ref()
            .map(|it| it.listed_pods().iter().find(|pod| pod.uid == trial.pod.uid && pod.address.is_ok()));
        let is_same_container = listed.flatten().is_some_and(|pod| pod.container_start == trial.pod.container_start);
        match &trial.phase {
            Phase::ReadyToSend(content) => match snapshot.as_ref().filter(|it| now.local <= it.finished + ADDRESS_LIFE)
            {
                Some(_) if is_same_container && !work.lease.open_window(cx) => Some(trial),
                Some(snapshot) if is_same_container => {
                    let (content, not_after) =
                        (content.clone(), work.lease.uploads_until().min(snapshot.finished + ADDRESS_LIFE * 2));
                    let revision = content.revision.clone();
                    UnconfirmedSend::add(&mut work.in_flight.all_sent, UnconfirmedSend::about(&revision));
                    let sent = Sent {
                        content: trial.change.content_id(),
                        revision,
                        container_start: trial.pod.container_start,
                        at: now.server,
                    };
                    let upload =
                        Request::Upload { pod: listed.flatten()?.clone(), content: content.clone(), not_after };
                    trial.request(upload, Phase::Uploading(content, sent), cx)
                }
                None if !is_late => {
                    work.listing_is_old = true;
                    Some(trial)
                }
                _ => self.end_unchanged(trial, CanaryVerdict::Interrupted, cx),
            },
            &Phase::Settling(until, failure) if until <= now.server => fetch_pages(trial, failure, work, cx),
            Phase::Relisting(since, failure) if is_late || snapshot.as_ref().is_some_and(|it| it.begun >= *since) => {
                // A container that has restarted, or is no longer ready, may be the content's doing.
                let verdict = match listed {
                    Some(None) => trial.blocked(Reason::NotificationFailed, "the pod has gone"),
                    _ => CanaryVerdict::Failed(format!("the canary failed on {}: {failure}", trial.pod.name)),
                };
                restore(trial, verdict, work)
            }
            Phase::Restoring(verdict) => {
                let is_tried = work.serving.as_ref().zip(work.record.progress.get(&trial.pod.uid));
                let is_tried = is_tried
                    .is_some_and(|(serving, it)| it.deciding_attempt(&trial.pod, &serving.head, now.server).is_some());
                if is_tried || is_late || (listed.is_some() && !is_same_container) {
                    self.conclude(trial.change, verdict.clone(), None, cx);
                    return None;
                }
                Some(trial)
            }
            _ => Some(trial),
        }
    }

    pub fn resume(&mut self, id: RequestId, response: Result<Response, Failure>, work: &mut Work, cx: &mut Context) {
        if self.errand.take_if(|errand| *errand == id).is_some() {
            return self.errand_done(response, cx);
        }
        let Some(mut trial) = self.trial.take() else { return };
        let phase = std::mem::replace(&mut trial.phase, Phase::AskingRevision);
        self.trial = match (phase, response) {
            (Phase::FetchingContent, Ok(Response::Content(Ok(content)))) => {
                let paths = work.record.gate.canary.as_ref().map(|canary| canary.paths.clone()).unwrap_or_default();
                let request = Request::FetchPages { pod: trial.pod.clone(), paths: paths.clone() };
                trial.request(request, Phase::PagesBefore(content, paths), cx)
            }
            (Phase::FetchingContent, Ok(_)) => {
                let verdict = trial.blocked(Reason::ContentUnavailable, "the content could not be read");
                self.end_unchanged(trial, verdict, cx)
            }
            (Phase::PagesBefore(content, paths), Ok(Response::Pages(statuses))) => {
                let pod = UnprovenPod { uid: trial.pod.uid.clone(), container_start: trial.pod.container_start };
                let update = GateUpdate::CanarySent { change: trial.change.clone(), pod, lease_id: work.lease.id() };
                let request =
                    Some(cx.acting_as(Task::Owner, Trace::None).update_record(Update::Gate(Box::new(update))));
                Some(Trial {
                    pages: Pages::new(&paths, &statuses),
                    request,
                    phase: Phase::Announcing(content),
                    ..trial
                })
            }
            (Phase::Announcing(content), Ok(_)) => {
                let stage = work.record.gate.canary_for(&trial.change).map(|canary| &canary.stage);
                if stage == Some(&CanaryStage::Sent(trial.pod.uid.clone())) {
                    trial.wait(Phase::ReadyToSend(content))
                } else {
                    None
                }
            }
            (Phase::FetchingContent | Phase::PagesBefore(..) | Phase::Announcing(_), _) => {
                self.not_before = cx.now.server + AFTER_FAILURE;
                None
            }
            (Phase::Uploading(content, _), Ok(Response::Pod(PodResponse::NotSent))) => {
                work.lease.missed_window();
                trial.wait(Phase::ReadyToSend(content))
            }
            (Phase::Uploading(_, sent), Ok(Response::Pod(PodResponse::Answered(answer, _)))) => {
                self.uploaded(trial, &sent, answer, work, cx)
            }
            (Phase::Uploading(_, sent), _) => {
                let unknown = Answer { cause: Some(Cause::ConnectionBroken), abandoned: true, ..Answer::default() };
                self.uploaded(trial, &sent, unknown, work, cx)
            }
            (Phase::PagesAfter(failure), Ok(Response::Pages(statuses))) => {
                trial.pages.record(&statuses);
                let pause = if trial.pages.had_a_bad_answer() { AFTER_A_BAD_ANSWER } else { AFTER_GOOD_ANSWERS };
                match trial.pages.undecided().is_empty() {
                    true => fetch_pages(trial, failure, work, cx),
                    false => trial.wait(Phase::Settling(cx.now.server + pause, failure)),
                }
            }
            (Phase::AskingRevision, Ok(Response::Pod(PodResponse::Revision(named))))
                if named.is_none_or(|named| named == RevisionKey::of(&trial.change.address().revision)) =>
            {
                let verdict = CanaryVerdict::Accepted {
                    remark: trial.pages.remark(&trial.pod.name),
                    pod: Some(trial.pod.uid.clone()),
                };
                self.conclude(trial.change, verdict, None, cx);
                None
            }
            _ => {
                let verdict =
                    trial.blocked(Reason::NotificationFailed, "the pod has lost the content, or does not say");
                restore(trial, verdict, work)
            }
        };
    }

    fn uploaded(
        &mut self,
        trial: Trial,
        sent: &Sent,
        answer: Answer,
        work: &mut Work,
        cx: &mut Context,
    ) -> Option<Trial> {
        let verdict = match answer.cause {
            Some(Cause::RateLimited) => {
                let blocker =
                    Blocker::new(Reason::RateLimited, format!("the canary on {} answered 429", trial.pod.name));
                CanaryVerdict::Blocked(Blocker { retry_after: answer.retry_after, ..blocker })
            }
            Some(cause @ Cause::ConnectionRefused) => trial.blocked(Reason::NotificationFailed, cause.as_str()),
            // The delivery that follows reports such a pod as it does without a canary.
            Some(cause) if !cause.is_transient() => {
                CanaryVerdict::untried(&format!("{} does not take content ({cause})", trial.pod.name))
            }
            // Content that breaks a pod may keep it from answering the upload too, so its pages still decide.
            failure => {
                let jitter = cx.jitter();
                if let Some(progress) = work.record.progress.get_mut(&trial.pod.uid) {
                    progress.record_answer(sent, answer, cx.now.server, &cx.config.policy, jitter);
                }
                return trial.wait(Phase::Settling(cx.now.server + cx.config.canary_settle, failure));
            }
        };
        self.end_unchanged(trial, verdict, cx)
    }

    /// Ends a trial whose pod has not taken the content.
    fn end_unchanged(&mut self, trial: Trial, verdict: CanaryVerdict, cx: &mut Context) -> Option<Trial> {
        self.conclude(trial.change, verdict, Some(trial.pod.uid), cx);
        None
    }

    fn conclude(&mut self, change: Change, verdict: CanaryVerdict, unchanged: Option<String>, cx: &mut Context) {
        if let CanaryVerdict::Accepted { pod, .. } = &verdict {
            self.accepted.clone_from(pod);
        }
        cx.notice(Notice::CanaryConcluded(change.event().cloned(), verdict.clone()));
        let lasts = match (&change, &verdict) {
            (Change::Deploy(_), CanaryVerdict::Blocked(blocker)) => {
                let jitter = cx.jitter();
                blocker.delay(DEPLOY_BACKOFF_STEPS, &cx.config.policy, jitter)
            }
            // Long enough for the event to come back after its worker has died too.
            _ => cx.config.ack_wait * 3 + Duration::from_secs(10),
        };
        let until = cx.now.server + lasts;
        self.update_gate(GateUpdate::ConcludeCanary { change, verdict, until, unchanged }, cx);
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
        let is_proven = |unproven: &&UnprovenPod| {
            // Nothing is left to give back.
            let Some(serving) = serving else { return work.set_aside == Some(head.id()) };
            let is_there = |pod: &Pod| {
                pod.uid == unproven.uid && pod.container_start == unproven.container_start && pod.address.is_ok()
            };
            let is_back = work.record.progress.get(&unproven.uid).is_none_or(|it| it.is_sure_to_keep(head));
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

/// Fetches the pages that have not decided yet, or goes on from what they all say.
fn fetch_pages(trial: Trial, upload_failure: Option<Cause>, work: &mut Work, cx: &mut Context) -> Option<Trial> {
    let (pod, paths) = (trial.pod.clone(), trial.pages.undecided());
    if !paths.is_empty() {
        return trial.request(Request::FetchPages { pod, paths }, Phase::PagesAfter(upload_failure), cx);
    }
    match (trial.pages.failure(), upload_failure) {
        (Some(failure), _) => {
            work.site_changed = true;
            trial.wait(Phase::Relisting(cx.now.server, failure))
        }
        (None, Some(cause)) => {
            let verdict = trial.blocked(Reason::NotificationFailed, cause.as_str());
            restore(trial, verdict, work)
        }
        (None, None) => {
            trial.request(Request::AskRevision { pod, not_after: work.lease.ends_at() }, Phase::AskingRevision, cx)
        }
    }
}

fn restore(trial: Trial, verdict: CanaryVerdict, work: &mut Work) -> Option<Trial> {
    start_way_back(&trial, work);
    trial.wait(Phase::Restoring(verdict))
}

fn start_way_back(trial: &Trial, work: &mut Work) {
    let progress =
        work.record.progress.get_mut(&trial.pod.uid).filter(|it| it.container_start == trial.pod.container_start);
    if let (Some(progress), Some(head)) = (progress, &work.record.head) {
        progress.start_way_back(head, &trial.change.address().revision);
    }
}

/// The canary has been replaced, or this worker is stopping.
fn leave(trial: Trial, work: &mut Work, cx: &mut Context) -> Option<Trial> {
    trial.request.into_iter().for_each(|id| cx.requests.cancel(id));
    if trial.may_have_sent() && !matches!(trial.phase, Phase::Restoring(_)) {
        start_way_back(&trial, work);
    }
    None
}
