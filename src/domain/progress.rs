//! One pod's progress: what it last answered, and when it is next sent the head.

use super::{
    answer::Answer,
    order::Rank,
    pod::Pod,
    policy::{Policy, QUICK_PAUSES},
    reason::{Cause, PodState},
    record::Head,
    time::Millis,
};

/// A request went unanswered, and may yet land on top of newer content.
#[derive(Clone, Debug, PartialEq)]
pub struct UnconfirmedSend {
    /// What it carried. `None` for several contents.
    pub revision: Option<String>,
    /// Set once other content is confirmed. A request begun after this time ends the doubt.
    pub resend_at: Option<Millis>,
}

impl UnconfirmedSend {
    pub fn about(revision: &str) -> Self {
        Self { revision: Some(revision.into()), resend_at: None }
    }

    pub fn add(slot: &mut Option<Self>, new: Self) {
        let mixed = slot.as_ref().is_some_and(|old| old.revision != new.revision);
        *slot = Some(Self { revision: new.revision.filter(|_| !mixed), resend_at: None });
    }

    fn could_overwrite(&self, revision: &str) -> bool {
        self.revision.as_deref() != Some(revision)
    }
}

/// A request as it was begun.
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
    /// Attempts at this rank.
    pub count: u32,
    pub retry_at: Option<Millis>,
    /// Durable retries scheduled at this rank. While it is 0, a retry is a quick one.
    pub durable_retries: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodProgress {
    pub container_start: u64,
    pub last: Option<Attempt>,
    /// Failures in a row, across events.
    pub failures_in_a_row: u32,
    pub unconfirmed: Option<UnconfirmedSend>,
}

impl PodProgress {
    pub fn new(pod: &Pod) -> Self {
        Self { container_start: pod.container_start, last: None, failures_in_a_row: 0, unconfirmed: None }
    }

    /// The last attempt, if it says something about `head` on this pod as it is now.
    fn current(&self, pod: &Pod, head: &Head, now: Millis) -> Option<&Attempt> {
        let rank = head.event.rank;
        self.last.as_ref().filter(|last| match last.answer.cause {
            None => last.rank.order == rank.order,
            // A pod that asked for a pause is given it, even when newer content arrives.
            Some(Cause::RateLimited) => last.rank == rank || last.retry_at > Some(now),
            Some(Cause::NotReady) => last.rank == rank && !pod.ready,
            Some(_) => last.rank == rank,
        })
    }

    /// When the pod is next to be sent `head`. The distant past stands for a first attempt.
    pub fn due(&self, pod: &Pod, head: &Head, now: Millis) -> Option<Millis> {
        pod.address.ok()?;
        let Some(last) = self.current(pod, head, now) else { return Some(Millis(0)) };
        if last.answer.cause.is_none() {
            return self.unconfirmed.as_ref()?.resend_at;
        }
        let end = if head.is_open() { head.give_up_at } else { head.give_up_at.max(head.catch_up_until) };
        last.retry_at.filter(|at| *at < end || last.is_quick())
    }

    /// What counts toward the verdict. `None` until the pod has had its quick attempts.
    pub fn settled(&self, pod: &Pod, head: &Head, now: Millis) -> Option<&Attempt> {
        self.current(pod, head, now).filter(|last| !last.is_quick())
    }

    /// A failure at an earlier event that is no mere hiccup.
    pub fn outstanding(&self, head: &Head) -> Option<&Attempt> {
        self.last.as_ref().filter(|last| {
            let lasting = !last.is_quick() || self.failures_in_a_row as usize > QUICK_PAUSES.len();
            last.rank < head.event.rank && PodState::of(last.answer.cause) == PodState::Failed && lasting
        })
    }

    /// Notes a request that somebody else abandoned. What the pod confirmed may be overwritten already.
    pub fn add_abandoned_send(&mut self, unconfirmed: UnconfirmedSend, head_revision: &str) {
        if unconfirmed.could_overwrite(head_revision) {
            self.last = self.last.filter(|last| last.answer.cause.is_some());
        }
        UnconfirmedSend::add(&mut self.unconfirmed, unconfirmed);
    }

    pub fn settle(&mut self, sent: &Sent, answer: Answer, now: Millis, policy: &Policy, jitter: f64) {
        if answer.abandoned {
            UnconfirmedSend::add(&mut self.unconfirmed, UnconfirmedSend::about(&sent.revision));
        }
        if sent.container_start != self.container_start {
            return;
        }
        let earlier = self.last.filter(|last| last.rank == sent.rank);
        let count = earlier.map_or(0, |last| last.count).saturating_add(1);
        let mut durable_retries = earlier.map_or(0, |last| last.durable_retries);
        let quick = QUICK_PAUSES.get(count as usize - 1).filter(|_| durable_retries == 0);
        let wait = match answer.cause {
            Some(Cause::RateLimited) => Some(policy.deferral(answer.retry_after)),
            Some(cause) if cause.is_transient() => Some(match quick {
                Some(pause) if cause != Cause::Timeout || answer.status != 0 => *pause,
                _ => {
                    durable_retries = durable_retries.saturating_add(1);
                    policy.backoff(durable_retries - 1, jitter)
                }
            }),
            Some(_) => None,
            None => {
                self.confirm(sent, now + policy.request_timeout);
                None
            }
        };
        match PodState::of(answer.cause) {
            PodState::Failed => self.failures_in_a_row = self.failures_in_a_row.saturating_add(1),
            PodState::Delivered => self.failures_in_a_row = 0,
            PodState::RateLimited | PodState::Skipped => {}
        }
        self.last =
            Some(Attempt { rank: sent.rank, answer, count, retry_at: wait.map(|wait| now + wait), durable_retries });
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

impl Attempt {
    fn is_quick(&self) -> bool {
        self.durable_retries == 0 && self.retry_at.is_some() && PodState::of(self.answer.cause) == PodState::Failed
    }
}
