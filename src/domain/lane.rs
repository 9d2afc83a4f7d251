//! One pod's progress: what it last answered, and when it is next sent the head.

use serde::{Deserialize, Serialize};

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
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Doubt {
    /// What it carried. `None` for several contents.
    pub revision: Option<String>,
    /// Set once other content is confirmed. A request begun after this time ends the doubt.
    pub resend_at: Option<Millis>,
}

impl Doubt {
    pub fn about(revision: &str) -> Self {
        Self { revision: Some(revision.into()), resend_at: None }
    }

    pub fn add(slot: &mut Option<Self>, new: Self) {
        let mixed = slot.as_ref().is_some_and(|old| old.revision != new.revision);
        *slot = Some(Self { revision: new.revision.filter(|_| !mixed), resend_at: None });
    }

    fn threatens(&self, revision: &str) -> bool {
        self.revision.as_deref() != Some(revision)
    }
}

/// A request as it was begun.
#[derive(Clone, Debug)]
pub struct Sent {
    pub rank: Rank,
    pub revision: String,
    pub incarnation: u64,
    pub at: Millis,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub rank: Rank,
    #[serde(flatten)]
    pub answer: Answer,
    /// Attempts at this rank.
    pub count: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_at: Option<Millis>,
    /// Durable retries scheduled at this rank. While it is 0, a retry is a quick one.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub rounds: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lane {
    pub incarnation: u64,
    pub last: Option<Attempt>,
    /// Failures in a row, across events.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub streak: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub doubt: Option<Doubt>,
}

fn is_zero(n: &u32) -> bool {
    *n == 0
}

impl Lane {
    pub fn new(pod: &Pod) -> Self {
        Self { incarnation: pod.incarnation, last: None, streak: 0, doubt: None }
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
            return self.doubt.as_ref()?.resend_at;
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
            let lasting = !last.is_quick() || self.streak as usize > QUICK_PAUSES.len();
            last.rank < head.event.rank && PodState::of(last.answer.cause) == PodState::Failed && lasting
        })
    }

    /// Notes a request that somebody else abandoned. What the pod confirmed may be overwritten already.
    pub fn suspect(&mut self, doubt: Doubt, head_revision: &str) {
        if doubt.threatens(head_revision) {
            self.last = self.last.filter(|last| last.answer.cause.is_some());
        }
        Doubt::add(&mut self.doubt, doubt);
    }

    pub fn settle(&mut self, sent: &Sent, answer: Answer, now: Millis, policy: &Policy, jitter: f64) {
        if answer.abandoned {
            Doubt::add(&mut self.doubt, Doubt::about(&sent.revision));
        }
        if sent.incarnation != self.incarnation {
            return;
        }
        let earlier = self.last.filter(|last| last.rank == sent.rank);
        let count = earlier.map_or(0, |last| last.count).saturating_add(1);
        let mut rounds = earlier.map_or(0, |last| last.rounds);
        let quick = QUICK_PAUSES.get(count as usize - 1).filter(|_| rounds == 0);
        let wait = match answer.cause {
            Some(Cause::RateLimited) => Some(policy.deferral(answer.retry_after)),
            Some(cause) if cause.passes() => Some(match quick {
                Some(pause) if cause != Cause::Timeout || answer.status != 0 => *pause,
                _ => {
                    rounds = rounds.saturating_add(1);
                    policy.backoff(rounds - 1, jitter)
                }
            }),
            Some(_) => None,
            None => {
                self.confirm(sent, now + policy.request_timeout);
                None
            }
        };
        match PodState::of(answer.cause) {
            PodState::Failed => self.streak = self.streak.saturating_add(1),
            PodState::Delivered => self.streak = 0,
            PodState::RateLimited | PodState::Skipped => {}
        }
        self.last = Some(Attempt { rank: sent.rank, answer, count, retry_at: wait.map(|wait| now + wait), rounds });
    }

    fn confirm(&mut self, sent: &Sent, resend_at: Millis) {
        let Some(doubt) = &mut self.doubt else { return };
        match doubt.resend_at {
            Some(at) if at <= sent.at => self.doubt = None,
            None if doubt.threatens(&sent.revision) => doubt.resend_at = Some(resend_at),
            _ => {}
        }
    }
}

impl Attempt {
    fn is_quick(&self) -> bool {
        self.rounds == 0 && self.retry_at.is_some() && PodState::of(self.answer.cause) == PodState::Failed
    }
}
