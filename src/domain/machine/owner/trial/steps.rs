//! One trial on one pod: fetch its pages under the baseline, send the content, fetch the pages again, and if need be
//! send the head back.

use std::{sync::Arc, time::Duration};

use super::verdict;
use crate::domain::{
    event::{
        Content,
        blocker::Blocker,
        reason::{Cause, Reason},
    },
    gate::{
        Change,
        canary::{Canary, CanaryStage, CanaryVerdict, UnprovenPod},
        outline::Routes,
        pages::{self, Check, PageAnswer, Watch, describe},
        trial_plan::TrialPlan,
    },
    machine::{
        context::{Context, Step, Task},
        effect::{Failure, PodResponse, Request, RequestId, Response, Trace},
        gate_update::GateUpdate,
        owner::work::{ADDRESS_LIFE, Work},
        update::Update,
    },
    record::{
        progress::{PodProgress, Sent},
        sync::{Named, RevisionKey},
        unconfirmed::UnconfirmedSend,
    },
    site::{
        answer::Answer,
        pod::{Pod, Token},
    },
    time::Millis,
};

/// The longest wait for a listing or for the way back, beyond the time that one request may take.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

pub struct Trial {
    pub change: Change,
    pub pod: Pod,
    plan: TrialPlan,
    /// The content, kept from when it is read until its last upload has been answered.
    content: Option<Arc<Content>>,
    checks: Vec<Check>,
    /// The pod may have the content.
    has_sent: bool,
    /// The answer to an upload that the pod did not confirm.
    unconfirmed: Option<Answer>,
    request: Option<RequestId>,
    /// When a phase that waits for no response goes on, at the latest.
    wake_at: Millis,
    phase: Phase,
}

enum Phase {
    /// A pod without a readable token will most likely refuse, and a two-byte probe shows that as well as an upload.
    Probing,
    FetchingContent,
    Watching(Watch, Under),
    /// The pages count only if the pod still has the baseline, and its file watcher has not loaded the content.
    ConfirmingBaseline,
    Announcing,
    /// The upload waits for a listing that is recent enough to trust with the token.
    ReadyToSend(Upload),
    Uploading(Upload, Sent),
    Settling(Upload),
    /// The pages count only if the pod still has the content.
    ConfirmingContent(Watch),
    /// The pod is sent the head like any other pod. The trial waits for that, and for a listing from after this time.
    Restoring(Millis, Then),
}

/// Which content a pod's pages are watched under.
enum Under {
    Baseline,
    Content,
    BaselineAgain(Vec<pages::Failure>),
}

#[derive(Clone, Copy, PartialEq)]
enum Upload {
    First,
    SecondRevision,
}

/// What follows the way back.
enum Then {
    WatchAgain(Vec<pages::Failure>),
    End(End),
}

pub enum End {
    /// The pod does not have the content. With an answer the pod is passed over, and without one it may be chosen
    /// again.
    NotSent(Option<Answer>),
    Verdict {
        verdict: CanaryVerdict,
        pod_died: bool,
    },
}

type Transition = Step<Trial, (Trial, End)>;

impl From<CanaryVerdict> for End {
    fn from(verdict: CanaryVerdict) -> Self {
        Self::Verdict { verdict, pod_died: false }
    }
}

impl Trial {
    /// The listing that `pod` is from must be recent.
    pub fn start(Canary { change, plan, .. }: Canary, pod: Pod, work: &Work, cx: &mut Context) -> Self {
        let trial = Self {
            change,
            pod: pod.clone(),
            plan,
            content: None,
            checks: Vec::new(),
            has_sent: false,
            unconfirmed: None,
            request: None,
            wake_at: cx.now.server,
            phase: Phase::Probing,
        };
        match pod.token {
            Token::Readable(_) => trial.fetch_content(work, cx),
            Token::Missing | Token::Unreadable => {
                let not_after = work.lease.ends_at().min(cx.now.local + ADDRESS_LIFE);
                trial.ask(Request::Probe { pod, not_after }, Phase::Probing, cx)
            }
        }
    }

    pub fn awaits(&self, id: RequestId) -> bool {
        self.request == Some(id)
    }

    /// Whether repairs must leave the pod with this UID alone.
    pub fn keeps(&self, uid: &str) -> bool {
        self.pod.uid == uid && !self.is_on_way_back()
    }

    pub fn wake_at(&self) -> Option<Millis> {
        self.request.is_none().then_some(self.wake_at)
    }

    /// Ends the trial early, because the canary has been replaced or stopped, or this worker is stopping. Gives the
    /// trial back if it cannot end yet.
    pub fn leave(self, work: &mut Work, cx: &mut Context) -> Option<Self> {
        // An upload cannot be taken back, so its answer is waited for.
        if matches!(self.phase, Phase::Uploading(..)) {
            return Some(self);
        }
        self.request.into_iter().for_each(|id| cx.requests.cancel(id));
        if self.has_sent && !self.is_on_way_back() {
            self.start_way_back(work);
        }
        None
    }

    /// Takes the steps that wait for a time or a listing, and not for a response.
    pub fn advance(mut self, work: &mut Work, cx: &mut Context) -> Transition {
        // A write that is under way is waited for, whatever has become of the pod.
        let is_writing = matches!(self.phase, Phase::Announcing | Phase::Uploading(..));
        if let Some(end) = self.end_of_pod(work).filter(|_| !is_writing) {
            self.request.take().into_iter().for_each(|id| cx.requests.cancel(id));
            return self.end(end);
        }
        let is_due = self.wake_at <= cx.now.server;
        match self.phase {
            _ if self.request.is_some() => Step::Next(self),
            Phase::ReadyToSend(upload) => self.send(upload, is_due, work, cx),
            Phase::Restoring(since, _) if is_due || self.way_back_is_over(since, work, cx) => self.restored(work, cx),
            Phase::Settling(Upload::First) if is_due && self.content.is_some() => {
                self.prepare_upload(Upload::SecondRevision, work, cx)
            }
            Phase::Settling(_) if is_due => {
                let watch = Watch::new(self.checks.clone());
                self.watch(watch, Under::Content, work, cx)
            }
            Phase::Watching(..) if is_due => match self.take_phase() {
                Phase::Watching(watch, under) => self.watch(watch, under, work, cx),
                _ => self.lose_track(work, cx),
            },
            _ => Step::Next(self),
        }
    }

    pub fn resume(mut self, response: Result<Response, Failure>, work: &mut Work, cx: &mut Context) -> Transition {
        self.request = None;
        match (self.take_phase(), response) {
            (Phase::Probing, Ok(Response::Pod(PodResponse::ProbeAccepted))) => Step::Next(self.fetch_content(work, cx)),
            (Phase::Probing | Phase::ConfirmingBaseline, Ok(Response::Pod(PodResponse::Answered(answer, _)))) => {
                self.end(End::NotSent(Some(answer)))
            }
            (Phase::FetchingContent, Ok(Response::Content(Ok(content)))) => {
                self.content = Some(content);
                match work.record.gate.tried_for(&self.change) {
                    Some(tried) => Step::Next(Self { checks: tried.checks.clone(), ..self }.announce(work, cx)),
                    None => {
                        let watch = Watch::of_baseline(&self.plan);
                        self.watch(watch, Under::Baseline, work, cx)
                    }
                }
            }
            (Phase::FetchingContent, Ok(_)) => {
                let blocker = Blocker::new(Reason::ContentUnavailable, "the content could not be read for its canary");
                self.end(CanaryVerdict::Blocked(blocker).into())
            }
            (Phase::Watching(mut watch, under), Ok(Response::Pages(answers))) => {
                watch.record(answers);
                if watch.open_views().is_empty() {
                    return self.watched(watch, under, work, cx);
                }
                let pause = watch.pause(cx.config.canary_settle);
                self.wait(pause, Phase::Watching(watch, under), cx)
            }
            (Phase::ConfirmingBaseline, Ok(Response::Pod(PodResponse::Revision(named)))) => {
                self.confirm_baseline(named, work, cx)
            }
            (Phase::Announcing, Ok(_)) if self.is_on_record(work) => self.prepare_upload(Upload::First, work, cx),
            (Phase::Uploading(upload, _), Ok(Response::Pod(PodResponse::NotSent))) => {
                work.lease.missed_window();
                self.wait(longest_wait(cx), Phase::ReadyToSend(upload), cx)
            }
            (Phase::Uploading(upload, sent), response) => {
                let answer = match response {
                    Ok(Response::Pod(PodResponse::Answered(answer, _))) => answer,
                    _ => Answer { cause: Some(Cause::ConnectionBroken), abandoned: true, ..Answer::default() },
                };
                self.uploaded(upload, &sent, answer, work, cx)
            }
            (Phase::ConfirmingContent(watch), Ok(Response::Pod(response))) => self.judge(&watch, &response, work, cx),
            _ => self.lose_track(work, cx),
        }
    }

    fn fetch_content(self, work: &Work, cx: &mut Context) -> Self {
        let fetch = Request::FetchVersion(self.change.address(), work.decofile());
        self.ask(fetch, Phase::FetchingContent, cx)
    }

    /// Fetches the views that have no verdict yet.
    fn watch(self, watch: Watch, under: Under, work: &mut Work, cx: &mut Context) -> Transition {
        let (pod, host, views) = (self.pod.clone(), self.plan.host.clone(), watch.open_views());
        if views.is_empty() {
            return self.watched(watch, under, work, cx);
        }
        Step::Next(self.ask(Request::FetchPages { pod, host, views }, Phase::Watching(watch, under), cx))
    }

    fn watched(mut self, watch: Watch, under: Under, work: &Work, cx: &mut Context) -> Transition {
        let question = Request::AskRevision { pod: self.pod.clone(), not_after: work.lease.ends_at() };
        match under {
            Under::Baseline => {
                self.checks = watch.checks();
                if self.checks.is_empty() && watch.is_rate_limited() {
                    let verdict = verdict::rate_limited(&self.pod.name, Answer::default());
                    return self.end(verdict.into());
                }
                Step::Next(self.ask(question, Phase::ConfirmingBaseline, cx))
            }
            Under::Content => Step::Next(self.ask(question, Phase::ConfirmingContent(watch), cx)),
            Under::BaselineAgain(failures) => {
                let verdict = verdict::after_way_back(&self.pod, &failures, &watch);
                self.end(verdict.into())
            }
        }
    }

    fn confirm_baseline(self, named: Option<RevisionKey>, work: &mut Work, cx: &mut Context) -> Transition {
        let wanted = work.record.newest_version().map(|version| RevisionKey::of(&version.revision));
        let (Some(wanted), Some(progress)) = (wanted, self.progress(work)) else { return self.end(End::NotSent(None)) };
        match Named::of(named, wanted) {
            named @ Named::Other(_) if named != progress.sync.named => {
                progress.sync.to_ask = true;
                self.end(End::NotSent(None))
            }
            _ => Step::Next(self.announce(work, cx)),
        }
    }

    fn announce(self, work: &Work, cx: &mut Context) -> Self {
        let pod = UnprovenPod { uid: self.pod.uid.clone(), container_start: self.pod.container_start };
        let (change, checks, lease_id) = (self.change.clone(), self.checks.clone(), work.lease.id());
        let update = Update::Gate(Box::new(GateUpdate::CanarySent { change, pod, checks, lease_id }));
        let request = Some(cx.acting_as(Task::Owner, Trace::None).update_record(update));
        Self { request, phase: Phase::Announcing, ..self }
    }

    fn is_on_record(&self, work: &Work) -> bool {
        work.record.gate.canary_for(&self.change).is_some_and(|it| it.stage == CanaryStage::Sent(self.pod.uid.clone()))
    }

    fn prepare_upload(mut self, upload: Upload, work: &mut Work, cx: &mut Context) -> Transition {
        (self.wake_at, self.phase) = (cx.now.server + longest_wait(cx), Phase::ReadyToSend(upload));
        // The first upload follows a response, after which the owner checks that the canary still stands.
        if upload == Upload::First { Step::Next(self) } else { self.send(upload, false, work, cx) }
    }

    fn send(self, upload: Upload, is_late: bool, work: &mut Work, cx: &mut Context) -> Transition {
        let Some(content) = self.content.clone().filter(|_| !is_late) else { return self.lose_track(work, cx) };
        let listed =
            work.serving.as_ref().map(|it| it.snapshot.finished).filter(|at| cx.now.local <= *at + ADDRESS_LIFE);
        let Some(listed) = listed else {
            work.listing_is_old = true;
            return Step::Next(self);
        };
        if !work.lease.open_window(cx) {
            return Step::Next(self);
        }
        let (revision, container_start) = (content.revision.clone(), self.pod.container_start);
        UnconfirmedSend::add(&mut work.in_flight.all_sent, UnconfirmedSend::about(&revision));
        let sent = Sent { content: self.change.content_id(), revision, container_start, at: cx.now.server };
        let content = if upload == Upload::First { content } else { content.under_second_revision() };
        let not_after = work.lease.uploads_until().min(listed + ADDRESS_LIFE * 2);
        let request = Request::Upload { pod: self.pod.clone(), content, not_after };
        Step::Next(self.ask(request, Phase::Uploading(upload, sent), cx))
    }

    fn uploaded(
        mut self,
        upload: Upload,
        sent: &Sent,
        answer: Answer,
        work: &mut Work,
        cx: &mut Context,
    ) -> Transition {
        // Content that breaks a pod may keep it from answering the upload too, so its pages still decide.
        let may_have_it = answer.abandoned || matches!(answer.cause, None | Some(Cause::ServerError | Cause::Timeout));
        if upload == Upload::First && !may_have_it {
            return self.end(End::NotSent(Some(answer)));
        }
        let (jitter, routes) = (cx.jitter(), self.content.as_ref().map(|content| content.inventory.routes));
        if let Some(progress) = self.progress(work) {
            progress.record_answer(sent, answer, cx.now.server, &cx.config.policy, jitter);
            // The plan was made against the version of its time, and a deploy may have followed that.
            self.plan.needs_second_revision |= progress.routes.last.is_some_and(|last| Some(last) != routes);
            if answer.cause.is_none() {
                progress.routes.last = routes;
            }
        }
        (self.has_sent, self.unconfirmed) = (true, answer.cause.map(|_| answer));
        let sends_again = upload == Upload::First && self.plan.needs_second_revision && answer.cause.is_none();
        self.content.take_if(|_| !sends_again);
        // Under the second revision the pod reinstalls what it has already, so its pages need no time to settle.
        let settle = if upload == Upload::First { cx.config.canary_settle } else { Duration::ZERO };
        self.wait(settle, Phase::Settling(upload), cx)
    }

    /// Decides on the pages under the content, given what the pod has then said about its revision.
    fn judge(self, watch: &Watch, response: &PodResponse, work: &mut Work, cx: &mut Context) -> Transition {
        let (failures, own) = (watch.failures(), RevisionKey::of(&self.change.address().revision));
        let was_silent = failures.iter().any(|failure| failure.answer == PageAnswer::Silence);
        let trouble = match response {
            PodResponse::Revision(Some(named)) if *named != own && was_silent => return self.die(work, cx),
            PodResponse::Revision(Some(named)) if *named != own => {
                let verdict = verdict::undecided(&self.pod, "the pod does not have the content any more");
                return self.restore(Then::End(verdict.into()), work, cx);
            }
            PodResponse::Revision(_) => self.unconfirmed,
            PodResponse::Answered(answer, _) if answer.status == 0 => return self.die(work, cx),
            PodResponse::Answered(answer, _) => Some(*answer),
            _ => return self.lose_track(work, cx),
        };
        let verdict = match trouble.and_then(|answer| Some((answer, answer.cause?))) {
            _ if !failures.is_empty() => return self.restore(Then::WatchAgain(failures), work, cx),
            Some((answer, Cause::RateLimited)) => verdict::rate_limited(&self.pod.name, answer),
            Some((_, cause)) => {
                verdict::undecided(&self.pod, &format!("the pod did not confirm the content ({cause})"))
            }
            None if watch.is_rate_limited() => verdict::rate_limited(&self.pod.name, Answer::default()),
            None => {
                let verdict = verdict::passed(&self.pod, watch, &self.plan);
                return self.end(verdict.into());
            }
        };
        self.restore(Then::End(verdict.into()), work, cx)
    }

    /// Ends the trial for a pod that has stopped answering or has restarted, which Kubernetes may not show yet.
    fn die(self, work: &mut Work, cx: &mut Context) -> Transition {
        let verdict = verdict::died(&self.pod, &self.change, &work.record.gate);
        self.restore(Then::End(End::Verdict { verdict, pod_died: true }), work, cx)
    }

    /// How the trial ends if the listing no longer has the container that it began on.
    fn end_of_pod(&self, work: &Work) -> Option<End> {
        let listed = work.serving.as_ref()?.snapshot.listed_pods().iter().find(|pod| pod.uid == self.pod.uid);
        Some(match listed.map(|pod| (pod.address, pod.container_start)) {
            Some((Ok(_), start)) if start == self.pod.container_start => return None,
            _ if !self.has_sent => End::NotSent(None),
            Some((Err(Cause::Terminating), _)) => verdict::undecided(&self.pod, "the pod is being deleted").into(),
            _ => End::Verdict { verdict: verdict::died(&self.pod, &self.change, &work.record.gate), pod_died: true },
        })
    }

    /// Ends the trial without a decision, after a request has failed for a reason that is not the pod's.
    fn lose_track(self, work: &mut Work, cx: &mut Context) -> Transition {
        if !self.has_sent {
            return self.end(End::NotSent(None));
        }
        let verdict = verdict::undecided(&self.pod, "the worker could not go on with it in time");
        self.restore(Then::End(verdict.into()), work, cx)
    }

    fn restore(self, then: Then, work: &mut Work, cx: &mut Context) -> Transition {
        self.start_way_back(work);
        work.site_changed = true;
        self.wait(longest_wait(cx), Phase::Restoring(cx.now.server, then), cx)
    }

    fn start_way_back(&self, work: &mut Work) {
        let progress = work.record.progress.get_mut(&self.pod.uid);
        let progress = progress.filter(|it| it.container_start == self.pod.container_start);
        if let (Some(progress), Some(head)) = (progress, &work.record.head) {
            progress.start_way_back(head, &self.change.address().revision);
            // An app may bring routes of its own, so the way back from a change of one needs a second revision too.
            if self.plan.needs_second_revision {
                progress.routes.last = Some(Routes::UNKNOWN);
            }
        }
    }

    fn way_back_is_over(&self, since: Millis, work: &Work, cx: &Context) -> bool {
        let (Some(serving), Some(progress)) = (&work.serving, work.record.progress.get(&self.pod.uid)) else {
            return false;
        };
        // Pages that are fetched before the second revision may come from stale routes.
        let waits_for_routes = progress.routes.awaits_second()
            && progress.has_confirmed(&serving.head)
            && matches!(self.phase, Phase::Restoring(_, Then::WatchAgain(_)));
        let is_tried = progress.deciding_attempt(&self.pod, &serving.head, cx.now.server).is_some();
        serving.snapshot.begun >= since && is_tried && !waits_for_routes
    }

    fn restored(mut self, work: &mut Work, cx: &mut Context) -> Transition {
        let pod = work.record.head.as_ref().zip(work.record.progress.get(&self.pod.uid));
        let is_back = pod.is_some_and(|(head, progress)| progress.has_confirmed(head));
        match self.take_phase() {
            Phase::Restoring(_, Then::End(end)) => self.end(end),
            Phase::Restoring(_, Then::WatchAgain(failures)) if is_back => {
                let checks = failures.iter().filter(|it| it.can_recover()).map(|it| it.check.clone());
                self.watch(Watch::new(checks.collect()), Under::BaselineAgain(failures), work, cx)
            }
            // The pod has not taken the baseline back. The canary fails, since another try would break another pod that
            // might not take it back either.
            Phase::Restoring(_, Then::WatchAgain(failures)) => {
                let verdict = verdict::failed(&self.pod, &describe(&failures));
                self.end(verdict.into())
            }
            _ => self.lose_track(work, cx),
        }
    }

    fn is_on_way_back(&self) -> bool {
        matches!(self.phase, Phase::Restoring(..) | Phase::Watching(_, Under::BaselineAgain(_)))
    }

    fn progress<'a>(&self, work: &'a mut Work) -> Option<&'a mut PodProgress> {
        work.record.progress.get_mut(&self.pod.uid).filter(|it| it.container_start == self.pod.container_start)
    }

    fn take_phase(&mut self) -> Phase {
        std::mem::replace(&mut self.phase, Phase::Probing)
    }

    fn ask(self, request: Request, phase: Phase, cx: &mut Context) -> Self {
        let request = Some(cx.acting_as(Task::Owner, Trace::Head(self.change.event().cloned())).request(request));
        Self { request, phase, ..self }
    }

    fn wait(self, time: Duration, phase: Phase, cx: &Context) -> Transition {
        Step::Next(Self { wake_at: cx.now.server + time, phase, ..self })
    }

    fn end(self, end: End) -> Transition {
        Step::Done((self, end))
    }
}

fn longest_wait(cx: &Context) -> Duration {
    cx.config.policy.request_timeout + LONGEST_WAIT
}
