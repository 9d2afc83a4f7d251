//! What is remembered about an event that waits to be admitted. It is removed when the event takes over, or ends.

use std::sync::Arc;

use super::{Details, Event, blocker::Blocker, report::EventReport};
use crate::domain::{
    event::reason::Reason,
    policy::Policy,
    record::sync::ValueHash,
    site::decofile::{DELETION_GRACE, DecofileIdentity},
    time::Millis,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PendingEvent {
    /// When a worker first took the event up.
    pub since: Millis,
    pub decofile_identity: DecofileIdentity,
    /// Set once the content has been found valid, so that it is not read again on each try.
    pub revision: String,
    pub value: Option<ValueHash>,
    /// Keeps every try in one trace, also when the publisher began none.
    pub traceparent: String,
    /// How many times in a row the event has been held up for the same reason.
    pub times_blocked: u32,
    /// The latest report. A final report never changes, and whichever worker finds it completes the event's ending.
    pub report: Option<EventReport>,
    /// Since when the Decofile that named the event's commit has been gone.
    pub deleted_since: Option<Millis>,
    /// The event's details. They are stored only with a final report, so that the guard's findings are not lost.
    pub details: Option<Arc<Details>>,
    /// See [`Details::resumed_at`].
    pub resumed_at: Option<Millis>,
}

impl PendingEvent {
    pub fn new(since: Millis) -> Self {
        Self { since, ..Self::default() }
    }

    /// Keeps what has been learned about `event`, and any `report` as its latest.
    pub fn remember(&mut self, event: &Event, report: Option<&EventReport>) {
        self.decofile_identity = event.decofile_identity.clone();
        self.revision.clone_from(&event.revision);
        self.value = event.value;
        self.report = report.cloned().or(self.report.take());
        self.resumed_at.take_if(|_| report.is_some_and(|report| report.reason.is_planned_wait()));
        self.details = self.final_report().map(|_| event.details.clone());
        if self.traceparent.is_empty() {
            self.traceparent.clone_from(&event.traceparent);
        }
    }

    pub fn was_waiting_for(&self, reason: Reason) -> bool {
        self.report.as_ref().is_some_and(|report| report.reason == reason)
    }

    /// Notes that a planned wait may be over, and says whether that is news. [`Self::remember`] clears the note if the
    /// wait is reported again.
    pub fn resume(&mut self, now: Millis) -> bool {
        let is_news = self.resumed_at.is_none() && self.report.as_ref().is_some_and(|it| it.reason.is_planned_wait());
        self.resumed_at = self.resumed_at.or(is_news.then_some(now));
        is_news
    }

    pub fn final_report(&self) -> Option<&EventReport> {
        self.report.as_ref().filter(|report| report.outcome().is_final())
    }

    /// Notes whether the Decofile exists. If it has only just been deleted, gives the time until which the event waits
    /// for it to be created again.
    pub fn deletion_grace(&mut self, event: &Event, decofile_exists: bool, now: Millis) -> Option<Millis> {
        let could_return = !decofile_exists && event.is_tied();
        self.deleted_since = could_return.then(|| self.deleted_since.unwrap_or(now));
        self.deleted_since.map(|since| since + DELETION_GRACE).filter(|end| now < *end)
    }

    /// Counts one more try that was blocked. The report says when to try again, or that it is time to give up.
    pub fn record_failure(&mut self, blocker: Blocker, now: Millis, policy: &Policy, jitter: f64) -> EventReport {
        let same = self.report.as_ref().is_some_and(|last| last.reason == blocker.reason);
        let earlier = if same { self.times_blocked } else { 0 };
        self.times_blocked = earlier.saturating_add(1);
        let (retry_at, end) = (now + blocker.delay(earlier, policy, jitter), self.since + blocker.longest_wait(policy));
        EventReport::waiting(blocker.reason, blocker.message, retry_at, end, now)
    }
}
