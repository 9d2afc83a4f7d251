//! Whether an event may take over its target, and how it waits when it may not yet.

use std::time::Duration;

use super::{
    condition::observed_condition,
    decofile::{Decofile, DecofileIdentity, Storage},
    policy::Policy,
    reason::Reason,
    record::Event,
    report::EventReport,
    text::printable,
    time::Millis,
};

/// Something other than a pod that holds an event up.
#[derive(Clone, Debug, PartialEq)]
pub struct Blocker {
    pub reason: Reason,
    pub message: String,
    pub retry_after: Option<Duration>,
}

impl Blocker {
    pub fn new(reason: Reason, message: impl AsRef<str>) -> Self {
        Self { reason, message: printable(message.as_ref(), 600), retry_after: None }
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
pub enum Rejection {
    End(Box<EventReport>),
    Wait(Blocker),
}

impl Rejection {
    pub fn invalid(cause: impl AsRef<str>) -> Self {
        EventReport::ended(Reason::InvalidEvent, printable(cause.as_ref(), 600)).into()
    }
}

impl From<EventReport> for Rejection {
    fn from(verdict: EventReport) -> Self {
        Self::End(Box::new(verdict))
    }
}

impl From<Blocker> for Rejection {
    fn from(blocker: Blocker) -> Self {
        Self::Wait(blocker)
    }
}

/// Checks an event against its Decofile, and notes in the event which one it met.
pub fn admit<'a>(
    event: &mut Event,
    stored: bool,
    decofile: Option<&'a Decofile>,
    condition_type: &str,
) -> Result<&'a Decofile, Rejection> {
    if decofile.is_some_and(|decofile| decofile.storage == Storage::Podless) {
        return Err(Rejection::invalid("the Decofile's target is tanstack-kv, which has no pods to notify"));
    }
    if event.decofile_identity.moved_on(&event.commit, decofile) {
        return Err(EventReport::moved_on().into());
    }
    let decofile = decofile.ok_or_else(|| Blocker::new(Reason::DecofileNotFound, "there is no such Decofile"))?;
    // The condition is a second witness of the order, should the target's record have been lost.
    let order = event.rank.order;
    let delivered =
        observed_condition(condition_type, &decofile.conditions).filter(|it| it.notified).and_then(|it| it.order);
    if let Some(newer) = delivered.filter(|other| other.epoch == order.epoch && *other > order) {
        return Err(EventReport::superseded(newer).into());
    }
    if event.decofile_identity.generation.is_none() {
        event.decofile_identity = decofile.identity(&event.commit);
    }
    let mismatch = |field: &str, named: &Option<String>| {
        format!(
            "the Decofile's {field} is {}, not {}",
            printable(named.as_deref().unwrap_or("unset"), 128),
            event.commit
        )
    };
    if decofile.names(&event.commit) == Some(false) {
        let message = mismatch("commit", &decofile.commit);
        return Err(match event.letter {
            Some(_) => EventReport::ended(Reason::Superseded, message).into(),
            None => Blocker::new(Reason::CommitMismatch, message).into(),
        });
    }
    if stored && decofile.stores_another(&event.commit) {
        return Err(Blocker::new(Reason::CommitMismatch, mismatch("stored commit", &decofile.stored_commit)).into());
    }
    Ok(decofile)
}

/// What is remembered about an event that has not taken over. It is removed when the event does, or ends.
#[derive(Clone, Debug, PartialEq)]
pub struct PendingEvent {
    pub since: Millis,
    pub decofile_identity: DecofileIdentity,
    /// Set once the content has been found valid, so that it is not read at each look.
    pub revision: String,
    /// Keeps every attempt in one trace, also when the publisher began none.
    pub traceparent: String,
    pub times_blocked: u32,
    /// The latest. Once it is final it never changes, and whoever finds it completes it.
    pub report: Option<EventReport>,
}

impl PendingEvent {
    pub fn new(since: Millis) -> Self {
        Self {
            since,
            decofile_identity: DecofileIdentity::default(),
            revision: String::new(),
            traceparent: String::new(),
            times_blocked: 0,
            report: None,
        }
    }

    pub fn final_report(&self) -> Option<&EventReport> {
        self.report.as_ref().filter(|verdict| verdict.outcome().is_final())
    }

    /// Counts a setback, and says what it comes to.
    pub fn record_failure(&mut self, blocker: Blocker, now: Millis, policy: &Policy, jitter: f64) -> EventReport {
        let same = self.report.as_ref().is_some_and(|last| last.reason == blocker.reason);
        let earlier = if same { self.times_blocked } else { 0 };
        self.times_blocked = earlier.saturating_add(1);
        let (retry_at, end) = (now + blocker.delay(earlier, policy, jitter), self.since + blocker.patience(policy));
        EventReport::waiting(blocker.reason, blocker.message, retry_at, end, now)
    }
}
