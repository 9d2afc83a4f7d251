//! One pod's progress: what it last answered, and when it is next sent the head.
//!
//! A pod that fails gets three *quick attempts* within about a second, and the event is judged after those. Then
//! come *durable retries*, with growing waits that are stored and so outlive the worker.

use super::{
    head::{ContentId, Head},
    routes::PodRoutes,
    sync::{Comparison, Named, PodSync, RevisionKey, Sync},
    unconfirmed::UnconfirmedSend,
};
use crate::domain::{
    event::reason::{Cause, PodState},
    gate::outline::Routes,
    policy::{Policy, QUICK_PAUSES},
    site::{answer::Answer, pod::Pod},
    time::{Millis, earliest},
};

/// A request, as it was begun.
#[derive(Clone, Debug)]
pub struct Sent {
    pub content: ContentId,
    pub revision: String,
    pub container_start: u64,
    pub at: Millis,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attempt {
    pub content: ContentId,
    pub answer: Answer,
    /// How many attempts there have been with this content.
    pub count: u32,
    pub retry_at: Option<Millis>,
    /// How many durable retries have been scheduled for this content. While it is 0, a retry is a quick one.
    pub durable_retries: u32,
}

impl Attempt {
    fn awaits_quick_retry(&self) -> bool {
        self.durable_retries == 0 && self.retry_at.is_some() && self.answer.state() == PodState::Failed
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodProgress {
    /// See [`Pod::container_start`].
    pub container_start: u64,
    pub last: Option<Attempt>,
    /// What the pod said, if the last attempt failed.
    pub detail: String,
    /// The pod's failed attempts in a row, counted across events.
    pub failures_in_a_row: u32,
    pub unconfirmed: Option<UnconfirmedSend>,
    pub sync: PodSync,
    /// The pod existed within the catch-up time and had not confirmed the head when it was last listed, so it is sent
    /// the head even after that time.
    pub is_owed: bool,
    pub routes: PodRoutes,
}

/// What a pod needs next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    Content,
    /// The pod must be asked for its revision.
    Question,
    /// The revision that the pod named must be compared with the head by value.
    Comparison(RevisionKey),
}

impl PodProgress {
    pub fn new(pod: &Pod) -> Self {
        Self {
            container_start: pod.container_start,
            last: None,
            detail: String::new(),
            failures_in_a_row: 0,
            unconfirmed: None,
            sync: PodSync::default(),
            is_owed: false,
            routes: PodRoutes::default(),
        }
    }

    /// The last attempt, if it says something about `head` on this pod as it is now.
    fn relevant_attempt(&self, pod: &Pod, head: &Head, now: Millis) -> Option<&Attempt> {
        let content = head.content_id();
        self.last.as_ref().filter(|last| match last.answer.cause {
            // A replay need not send again what its original delivered.
            None => last.content.has_content_of(content),
            // A pod that asked for a pause is given it, even when newer content arrives. But a replay is how ops ask
            // whether the limit has been lifted.
            Some(Cause::RateLimited) => last.content == content || (head.id().replay == 0 && last.retry_at > Some(now)),
            Some(Cause::NotReady) => last.content == content && !pod.ready,
            Some(_) => last.content == content,
        })
    }

    pub fn has_confirmed(&self, head: &Head) -> bool {
        self.last.is_some_and(|last| last.answer.cause.is_none() && last.content.has_content_of(head.content_id()))
    }

    pub fn is_known_to_serve(&self, head: &Head) -> bool {
        self.has_confirmed(head) && !self.sync.to_ask && self.sync.undecided(head.content_id()).is_none()
    }

    /// Whether the pod has `head`, and no request is on its way that could change that.
    pub fn is_sure_to_keep(&self, head: &Head) -> bool {
        self.is_known_to_serve(head)
            && !self.unconfirmed.as_ref().is_some_and(|it| it.could_overwrite(&head.version.revision))
    }

    /// Notes that the pod has a canary's content. It is then due for `head`, without being asked first.
    pub fn start_way_back(&mut self, head: &Head, canary_revision: &str) {
        self.last = None;
        self.sync.comparison = Some(Comparison { content: head.content_id(), sync: Some(Sync::Stale) });
        (self.sync.named, self.sync.to_ask) = (Named::Other(RevisionKey::of(canary_revision)), false);
    }

    /// What the pod needs next, and from when. A need that is due at once has the time 0.
    pub fn need(&self, pod: &Pod, head: &Head, retries_end: Millis, now: Millis) -> Option<(Need, Millis)> {
        pod.address.ok()?;
        let content = head.content_id();
        if let Some(revision) = self.sync.undecided(content) {
            return Some((Need::Comparison(revision), Millis(0)));
        }
        // A publish goes out without a question first. But a pod that starts later may have booted with the content.
        let is_first_attempt = head.is_open() && self.relevant_attempt(pod, head, now).is_none();
        if self.sync.to_ask && !is_first_attempt {
            return Some((Need::Question, Millis(0)));
        }
        let may_have_it =
            head.has_result() && !self.has_confirmed(head) && self.sync.comparison_with(content).is_none();
        let due_at = earliest(self.due_at(pod, head, retries_end, now), self.second_due_at(head))?;
        Some((if may_have_it { Need::Question } else { Need::Content }, due_at))
    }

    /// When the pod is to be sent the second revision of `head`, if it has confirmed the first and is owed another.
    pub fn second_due_at(&self, head: &Head) -> Option<Millis> {
        self.routes.second_at.filter(|_| self.has_confirmed(head))
    }

    /// Whether a pod that is due for `head` has it, and lacks only its second revision.
    pub fn needs_only_second(&self, head: &Head, now: Millis) -> bool {
        self.has_confirmed(head) && self.resend_at().is_none_or(|at| at > now)
    }

    /// Whether `head` goes to the pod under its second revision. Under the first, the pod may have cached old routes.
    /// A second revision that came before its time could be cached with those routes too, and no third follows.
    pub fn gets_second(&self, head: &Head, now: Millis) -> bool {
        let is_too_soon = self.routes.awaits_second() && self.routes.second_at > Some(now);
        self.has_confirmed(head) && (self.routes.second_at.is_some() || head.changes_routes()) && !is_too_soon
    }

    /// Notes the answer to a request whose only purpose was to bring the second revision.
    pub fn record_second(&mut self, sent: &Sent, answer: Answer, now: Millis, policy: &Policy) {
        if answer.abandoned {
            UnconfirmedSend::add(&mut self.unconfirmed, UnconfirmedSend::about(&sent.revision));
            self.confirm(&sent.revision, Millis(0), now + policy.request_timeout);
        }
        match answer.cause {
            _ if sent.container_start != self.container_start => {}
            Some(_) => self.routes.second_failed(policy, now),
            None => {
                self.routes.second_confirmed();
                self.note_named_revision(answer);
            }
        }
    }

    fn note_named_revision(&mut self, answer: Answer) {
        self.sync.named = if answer.named_revision { Named::Wanted } else { Named::Nothing };
        self.sync.comparison = None;
    }

    /// When the pod is next to be sent `head`.
    fn due_at(&self, pod: &Pod, head: &Head, retries_end: Millis, now: Millis) -> Option<Millis> {
        let Some(last) = self.relevant_attempt(pod, head, now) else { return Some(Millis(0)) };
        if last.answer.cause.is_none() {
            return self.resend_at();
        }
        last.retry_at.filter(|at| *at < retries_end || last.awaits_quick_retry())
    }

    fn resend_at(&self) -> Option<Millis> {
        self.unconfirmed.as_ref()?.resend_at
    }

    /// The attempt by which `head` is judged. `None` until the pod has had its quick attempts, and while its
    /// confirmation is being checked.
    pub fn deciding_attempt(&self, pod: &Pod, head: &Head, now: Millis) -> Option<&Attempt> {
        let is_in_question = self.sync.to_ask || self.sync.undecided(head.content_id()).is_some();
        let is_settled =
            |last: &&Attempt| if last.answer.cause.is_none() { !is_in_question } else { !last.awaits_quick_retry() };
        self.relevant_attempt(pod, head, now).filter(is_settled)
    }

    /// A failure at an event before `head`, if it has lasted as long as the quick attempts would.
    pub fn earlier_failure(&self, head: &Head) -> Option<&Attempt> {
        self.last.as_ref().filter(|last| {
            let lasting = !last.awaits_quick_retry() || self.failures_in_a_row as usize > QUICK_PAUSES.len();
            last.content.is_before(head.content_id()) && last.answer.state() == PodState::Failed && lasting
        })
    }

    /// Notes a request that an earlier owner abandoned. What the pod confirmed may have been overwritten already, by
    /// content with any routes.
    pub fn add_abandoned_send(&mut self, abandoned: UnconfirmedSend, head_revision: &str) {
        UnconfirmedSend::add(&mut self.unconfirmed, abandoned);
        // The merge has cancelled any resend that was waiting, so it is the merged sends that count here.
        if self.unconfirmed.as_ref().is_some_and(|merged| merged.could_overwrite(head_revision)) {
            self.last = self.last.filter(|last| last.answer.cause.is_some());
            self.routes.last = Some(Routes::UNKNOWN);
        }
    }

    /// Notes the answer to a request, and when to try again.
    pub fn record_answer(&mut self, sent: &Sent, answer: Answer, now: Millis, policy: &Policy, jitter: f64) {
        if answer.abandoned {
            UnconfirmedSend::add(&mut self.unconfirmed, UnconfirmedSend::about(&sent.revision));
        }
        // The answer says nothing about a container that has started since.
        if sent.container_start != self.container_start {
            return;
        }
        self.record_what_it_has(sent, answer, now);
        self.detail.clear();
        let earlier = self.last.filter(|last| last.content == sent.content);
        let count = earlier.map_or(0, |last| last.count).saturating_add(1);
        let mut durable_retries = earlier.map_or(0, |last| last.durable_retries);
        // A pod that let a whole time-out pass in silence gets no quick retry.
        let timed_out = answer.cause == Some(Cause::Timeout) && answer.status == 0;
        let wait = match answer.cause {
            Some(Cause::RateLimited) => Some(policy.deferral(answer.retry_after)),
            Some(cause) if cause.is_transient() => match QUICK_PAUSES.get(count as usize - 1) {
                Some(pause) if durable_retries == 0 && !timed_out => Some(*pause),
                _ => {
                    durable_retries = durable_retries.saturating_add(1);
                    Some(policy.backoff(durable_retries - 1, jitter))
                }
            },
            Some(_) => None,
            None => {
                self.confirm(&sent.revision, sent.at, now + policy.request_timeout);
                None
            }
        };
        match answer.state() {
            PodState::Failed => self.failures_in_a_row = self.failures_in_a_row.saturating_add(1),
            PodState::Delivered => self.failures_in_a_row = 0,
            PodState::RateLimited | PodState::Skipped => {}
        }
        let retry_at = wait.map(|wait| now + wait);
        self.last = Some(Attempt { content: sent.content, answer, count, retry_at, durable_retries });
    }

    fn record_what_it_has(&mut self, sent: &Sent, answer: Answer, now: Millis) {
        let sync = &mut self.sync;
        sync.to_ask = false;
        if answer.cause.is_none() {
            sync.repairs.repaired_at = sync.is_stale(sent.content).then_some(now);
            self.note_named_revision(answer);
        } else if sync.named == Named::Wanted || sync.comparison_with(sent.content).is_none() {
            // Forgetting the pod's revision makes the next sweep compare whichever revision the pod names.
            sync.named = Named::Nothing;
        }
    }

    /// Notes that the pod gave no answer to a question, or a 429. Says whether that counts as a failed attempt, which
    /// it does only if an upload was due.
    pub fn record_unanswered_question(&mut self, pod: &Pod, head: &Head, retries_end: Millis, now: Millis) -> bool {
        (self.sync.to_ask, self.sync.named) = (false, Named::Nothing);
        !self.has_confirmed(head) && self.due_at(pod, head, retries_end, now).is_some_and(|at| at <= now)
    }

    /// Notes the revision that the pod has named.
    pub fn record_revision(&mut self, named: Named, head: &Head, now: Millis, policy: &Policy) {
        let known = self.sync.comparison_with(head.content_id()).and_then(|comparison| comparison.sync);
        let before = std::mem::replace(&mut self.sync.named, named);
        self.sync.to_ask = false;
        match (named, known) {
            (Named::Wanted, _) => self.conclude(Sync::Current, head, now, policy),
            (Named::Nothing, None) => self.conclude(Sync::Unknown, head, now, policy),
            // The publish is still on its way to this pod, so another revision does not make the pod stale.
            (Named::Other(_), None) if head.is_open() && !self.has_confirmed(head) => self.stop_skipping(),
            (Named::Other(_), _) if known.is_none() || named != before => {
                self.sync.comparison = Some(Comparison { content: head.content_id(), sync: None });
            }
            _ => {}
        }
    }

    /// Acts on a comparison with `head`. A pod that is left without an attempt is due to be sent it.
    pub fn conclude(&mut self, sync: Sync, head: &Head, now: Millis, policy: &Policy) {
        let content = head.content_id();
        self.sync.comparison = (self.sync.named != Named::Wanted).then_some(Comparison { content, sync: Some(sync) });
        if let Some(routes) = head.routes().filter(|_| sync == Sync::Current) {
            // A pod that names our revision was sent it, perhaps by an owner that died before it could note that.
            self.routes.see(routes, head.routes_before.filter(|_| self.sync.named == Named::Wanted), now);
        }
        let attempt = |cause: Option<Cause>, retry_at: Option<Millis>| Attempt {
            content,
            answer: Answer { cause, ..Answer::default() },
            count: 0,
            retry_at,
            durable_retries: 1,
        };
        match (sync, self.has_confirmed(head)) {
            (Sync::Current, false) => {
                (self.last, self.failures_in_a_row) = (Some(attempt(None, None)), 0);
                self.confirm(&head.version.revision, Millis(0), now + policy.request_timeout);
            }
            (Sync::Stale, true) => {
                let pause = self.sync.repairs.record_loss(policy.repair_window(), now);
                self.last = pause.map(|pause| attempt(Some(Cause::Overwritten), Some(now + pause)));
            }
            (_, false) => self.stop_skipping(),
            (_, true) => {}
        }
    }

    /// A pod that has answered is no longer skipped for its silence.
    fn stop_skipping(&mut self) {
        self.last.take_if(|last| last.answer.cause == Some(Cause::NotReady));
    }

    /// See [`Named::checksum`]. After the result, a revision that has not been compared must be news to the sweep.
    pub fn named_checksum(&self, head: &Head) -> u64 {
        let is_uncompared =
            matches!(self.sync.named, Named::Other(_)) && self.sync.comparison_with(head.content_id()).is_none();
        if is_uncompared && head.has_result() { Named::Nothing } else { self.sync.named }.checksum(self.container_start)
    }

    fn confirm(&mut self, revision: &str, sent_at: Millis, resend_at: Millis) {
        let Some(unconfirmed) = &mut self.unconfirmed else { return };
        match unconfirmed.resend_at {
            Some(at) if at <= sent_at => self.unconfirmed = None,
            None if unconfirmed.could_overwrite(revision) => unconfirmed.resend_at = Some(resend_at),
            _ => {}
        }
    }
}
