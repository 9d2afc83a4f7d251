//! Whether an event may take over its target, and how it waits when it may not yet.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    condition::standing,
    decofile::{Decofile, Met, Storage},
    policy::Policy,
    reason::Reason,
    record::Event,
    text::clean,
    time::Millis,
    verdict::Verdict,
};

/// Something other than a pod that holds an event up.
#[derive(Clone, Debug, PartialEq)]
pub struct Setback {
    pub reason: Reason,
    pub message: String,
    pub retry_after: Option<Duration>,
}

impl Setback {
    pub fn new(reason: Reason, message: impl AsRef<str>) -> Self {
        Self { reason, message: clean(message.as_ref(), 600), retry_after: None }
    }

    /// How long to wait, after `earlier` setbacks in a row.
    pub fn delay(&self, earlier: u32, policy: &Policy, jitter: f64) -> Duration {
        match self.reason {
            Reason::RateLimited => policy.deferral(self.retry_after),
            _ => policy.backoff(earlier, jitter),
        }
    }

    fn patience(&self, policy: &Policy) -> Duration {
        match self.reason {
            Reason::DecofileNotFound | Reason::CommitMismatch => policy.decofile_wait.min(policy.give_up_after),
            _ => policy.give_up_after,
        }
    }
}

/// Why an event does not take over now.
#[derive(Debug)]
pub enum Refusal {
    End(Box<Verdict>),
    Wait(Setback),
}

impl Refusal {
    pub fn invalid(cause: impl AsRef<str>) -> Self {
        Verdict::ended(Reason::InvalidEvent, clean(cause.as_ref(), 600)).into()
    }
}

impl From<Verdict> for Refusal {
    fn from(verdict: Verdict) -> Self {
        Self::End(Box::new(verdict))
    }
}

impl From<Setback> for Refusal {
    fn from(setback: Setback) -> Self {
        Self::Wait(setback)
    }
}

/// Checks an event against its Decofile, and notes in the event which one it met.
pub fn admit<'a>(
    event: &mut Event,
    stored: bool,
    decofile: Option<&'a Decofile>,
    condition_type: &str,
) -> Result<&'a Decofile, Refusal> {
    if decofile.is_some_and(|decofile| decofile.storage == Storage::Podless) {
        return Err(Refusal::invalid("the Decofile's target is tanstack-kv, which has no pods to notify"));
    }
    if event.met.moved_on(&event.commit, decofile) {
        return Err(Verdict::moved_on().into());
    }
    let decofile = decofile.ok_or_else(|| Setback::new(Reason::DecofileNotFound, "there is no such Decofile"))?;
    // The condition is a second witness of the order, should the target's record have been lost.
    let order = event.rank.order;
    let delivered = standing(condition_type, &decofile.conditions).filter(|it| it.notified).and_then(|it| it.order);
    if let Some(newer) = delivered.filter(|other| other.epoch == order.epoch && *other > order) {
        return Err(Verdict::superseded(newer).into());
    }
    if event.met.generation.is_none() {
        event.met = decofile.meet(&event.commit);
    }
    let mismatch = |field: &str, named: &Option<String>| {
        format!("the Decofile's {field} is {}, not {}", clean(named.as_deref().unwrap_or("unset"), 128), event.commit)
    };
    if decofile.names(&event.commit) == Some(false) {
        let message = mismatch("commit", &decofile.commit);
        return Err(match event.letter {
            Some(_) => Verdict::ended(Reason::Superseded, message).into(),
            None => Setback::new(Reason::CommitMismatch, message).into(),
        });
    }
    if stored && decofile.stores_another(&event.commit) {
        return Err(Setback::new(Reason::CommitMismatch, mismatch("stored commit", &decofile.stored_commit)).into());
    }
    Ok(decofile)
}

/// What is remembered about an event that has not taken over. It is removed when the event does, or ends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    pub since: Millis,
    pub met: Met,
    /// Set once the content has been found valid, so that it is not read at each look.
    pub revision: String,
    /// Keeps every attempt in one trace, also when the publisher began none.
    pub traceparent: String,
    pub setbacks: u32,
    /// The latest. Once it is final it never changes, and whoever finds it completes it.
    pub verdict: Option<Verdict>,
}

impl Note {
    pub fn new(since: Millis) -> Self {
        Self {
            since,
            met: Met::default(),
            revision: String::new(),
            traceparent: String::new(),
            setbacks: 0,
            verdict: None,
        }
    }

    pub fn frozen(&self) -> Option<&Verdict> {
        self.verdict.as_ref().filter(|verdict| verdict.outcome().is_final())
    }

    /// Counts a setback, and says what it comes to.
    pub fn suffer(&mut self, setback: Setback, now: Millis, policy: &Policy, jitter: f64) -> Verdict {
        let same = self.verdict.as_ref().is_some_and(|last| last.reason == setback.reason);
        let earlier = if same { self.setbacks } else { 0 };
        self.setbacks = earlier.saturating_add(1);
        let (retry_at, end) = (now + setback.delay(earlier, policy, jitter), self.since + setback.patience(policy));
        Verdict::waiting(setback.reason, setback.message, retry_at, end, now)
    }
}
