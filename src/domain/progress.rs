//! One pod's progress: what it last answered, and when it is next sent the head.
//!
//! A pod that fails gets three *quick attempts* within about a second, and the event is judged after those. Then
//! come *durable retries*, with growing waits that are stored and so outlive the worker.

use super::{
    answer::Answer,
    head::Head,
    order::Rank,
    pod::Pod,
    policy::{Policy, QUICK_PAUSES},
    reason::{Cause, PodState},
    time::Millis,
};

/// A request that was never answered, and so may yet overwrite newer content on the pod.
///
/// Once the pod has confirmed other content, it is sent that content once more, a `--request-timeout` later.
#[derive(Clone, Debug, PartialEq)]
pub struct UnconfirmedSend {
    /// The content that it carried. `None` when there were several requests, with different contents.
    pub revision: Option<String>,
    /// Set once the pod has confirmed other content. A confirmed request that began after this time settles it.
    pub resend_at: Option<Millis>,
}

impl UnconfirmedSend {
    pub fn about(revision: &str) -> Self {
        Self { revision: Some(revision.into()), resend_at: None }
    }

    /// Merges `new` into `slot`. The wait for the resend starts again.
    pub fn add(slot: &mut Option<Self>, new: Self) {
        let mixed = slot.as_ref().is_some_and(|old| old.revision != new.revision);
        *slot = Some(Self { revision: if mixed { None } else { new.revision }, resend_at: None });
    }

    fn could_overwrite(&self, revision: &str) -> bool {
        self.revision.as_deref() != Some(revision)
    }
}

/// A request, as it was begun.
#[derive(Clone, Debug)]
pub struct Sent {
    pub rank: Rank,
    pub revision: String,
    pub container_start: u64,
    pub at: Millis,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attempt {
    pub rank: Rank,
    pub answer: Answer,
    /// How many attempts there have been at this rank.
    pub count: u32,
    pub retry_at: Option<Millis>,
    /// How many durable retries have been scheduled at this rank. While it is 0, a retry is a quick one.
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
    /// Counted across events.
    pub failures_in_a_row: u32,
    pub unconfirmed: Option<UnconfirmedSend>,
}

impl PodProgress {
    pub fn new(pod: &Pod) -> Self {
        Self { container_start: pod.container_start, last: None, failures_in_a_row: 0, unconfirmed: None }
    }

    /// The last attempt, if it says something about `head` on this pod as it is now.
    fn relevant_attempt(&self, pod: &Pod, head: &Head, now: Millis) -> Option<&Attempt> {
        let rank = head.event.rank;
        self.last.as_ref().filter(|last| match last.answer.cause {
            // A replay need not send again what its original delivered.
            None => last.rank.order == rank.order,
            // A pod that asked for a pause is given it, even when newer content arrives. But a replay is how ops ask
            // whether the limit has been lifted.
            Some(Cause::RateLimited) => last.rank == rank || (rank.replay == 0 && last.retry_at > Some(now)),
            Some(Cause::NotReady) => last.rank == rank && !pod.ready,
            Some(_) => last.rank == rank,
        })
    }

    /// When the pod is next to be sent `head`. A first attempt is due since the start of time.
    pub fn due_at(&self, pod: &Pod, head: &Head, now: Millis) -> Option<Millis> {
        pod.address.ok()?;
        let Some(last) = self.relevant_attempt(pod, head, now) else { return Some(Millis(0)) };
        if last.answer.cause.is_none() {
            return self.unconfirmed.as_ref()?.resend_at;
        }
        let end = if head.is_open() { head.give_up_at } else { head.give_up_at.max(head.catch_up_until) };
        last.retry_at.filter(|at| *at < end || last.awaits_quick_retry())
    }

    /// The attempt by which `head` is judged. `None` until the pod has had its quick attempts.
    pub fn deciding_attempt(&self, pod: &Pod, head: &Head, now: Millis) -> Option<&Attempt> {
        self.relevant_attempt(pod, head, now).filter(|last| !last.awaits_quick_retry())
    }

    /// A failure at an event before `head`, if it has lasted as long as the quick attempts would.
    pub fn earlier_failure(&self, head: &Head) -> Option<&Attempt> {
        self.last.as_ref().filter(|last| {
            let lasting = !last.awaits_quick_retry() || self.failures_in_a_row as usize > QUICK_PAUSES.len();
            last.rank < head.event.rank && last.answer.state() == PodState::Failed && lasting
        })
    }

    /// Notes a request that an earlier holder abandoned. What the pod confirmed may have been overwritten already.
    pub fn add_abandoned_send(&mut self, abandoned: UnconfirmedSend, head_revision: &str) {
        UnconfirmedSend::add(&mut self.unconfirmed, abandoned);
        // The merge has cancelled any resend that was waiting, so it is the merged sends that count here.
        if self.unconfirmed.as_ref().is_some_and(|merged| merged.could_overwrite(head_revision)) {
            self.last = self.last.filter(|last| last.answer.cause.is_some());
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
        let earlier = self.last.filter(|last| last.rank == sent.rank);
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
                self.confirm(sent, now + policy.request_timeout);
                None
            }
        };
        match answer.state() {
            PodState::Failed => self.failures_in_a_row = self.failures_in_a_row.saturating_add(1),
            PodState::Delivered => self.failures_in_a_row = 0,
            PodState::RateLimited | PodState::Skipped => {}
        }
        let retry_at = wait.map(|wait| now + wait);
        self.last = Some(Attempt { rank: sent.rank, answer, count, retry_at, durable_retries });
    }

    fn confirm(&mut self, sent: &Sent, resend_at: Millis) {
        let Some(unconfirmed) = &mut self.unconfirmed else { return };
        match unconfirmed.resend_at {
            Some(at) if at <= sent.at => self.unconfirmed = None,
            None if unconfirmed.could_overwrite(&sent.revision) => unconfirmed.resend_at = Some(resend_at),
            _ => {}
        }
    }
}
