//! The lease owner. It sends the head to the pods and reports on it: events, retries, replays, late pods
//! and repairs alike.
//!
//! It sends only while its lease is good. With nothing to do for a while it stores when the target is next due, and
//! releases the lease. If it dies, the next owner assumes that whatever it was sending may still arrive.

mod canary;
mod closing_letters;
mod comparing;
mod judging;
mod keeping;
mod lease;
mod preparing;
mod reporting;
mod sending;
mod wanted;

use std::{sync::Arc, time::Duration};

use self::{
    canary::CanaryWork,
    judging::Reports,
    keeping::Keeping,
    lease::{OwnLease, Saved},
    preparing::Preparing,
    sending::{InFlight, Serving},
};
use super::{
    context::{Context, Lifecycle},
    effect::{Effect, Failure, RequestId, Response},
    lookup::Snapshot,
};
use crate::domain::{
    event::{Content, order::Rank},
    record::{LeaseAction, Record, head::Stage, unconfirmed::UnconfirmedSend},
    time::{Millis, Uptime, earliest},
};

/// A wait this short is not worth giving up the lease and the content for.
const LONGEST_IDLE: Duration = Duration::from_millis(1200);
/// A draining owner starts nothing new, since it is about to hand over. But with a request this old the lease will be
/// its own for a while yet, so it goes on serving the other pods.
const SLOW_REQUEST: Duration = Duration::from_secs(2);
/// A lease owner that has only waited this long for answers gives up its slot, and the content.
const LONG_WAIT: Duration = Duration::from_millis(500);
const DRAIN_POLL: Duration = Duration::from_millis(100);

/// What an admission has read for the new head, so that the owner need not read it again.
pub struct Handover {
    pub rank: Rank,
    pub content: Arc<Content>,
    pub snapshot: Arc<Snapshot>,
    /// Set if the same write took the lease.
    pub lease: Option<NewLease>,
}

pub struct NewLease {
    /// The owner's copy of the record.
    pub record: Box<Record>,
    /// When the write that took the lease was asked for.
    pub begun: Uptime,
}

/// How a lease owner's turn ends.
#[derive(Debug, PartialEq)]
pub enum Ended {
    Released,
    /// The lease has run out or is no longer ours, or we can no longer tell what we sent.
    Lost,
}

pub struct Owner {
    lease: OwnLease,
    /// Our copy. The stored record gets it with each renewal.
    record: Record,
    /// The head that pods are being sent, and the pods. The record's head may be newer, while that one is prepared.
    serving: Option<Serving>,
    /// The content of the head that is being served, once a pod has needed it.
    content: Option<Arc<Content>>,
    preparing: Option<Preparing>,
    /// The pods must be listed again, even though the head is the same.
    needs_lookup: bool,
    /// A head that is not served for now, because the Decofile names another commit.
    set_aside: Option<Rank>,
    /// Since when the Decofile has been gone.
    deleted_since: Option<Uptime>,
    in_flight: InFlight,
    reports: Reports,
    keeping: Keeping,
    canary: CanaryWork,
    /// When there is next something to do, as of the last step.
    due_at: Option<Millis>,
}

impl Owner {
    /// `None` if the record that was leased has no lease, which cannot happen.
    pub fn new(NewLease { record, begun }: NewLease, cx: &Context) -> Option<Self> {
        Some(Self {
            lease: OwnLease::new(record.lease?, begun, cx),
            record: *record,
            serving: None,
            content: None,
            preparing: None,
            needs_lookup: false,
            set_aside: None,
            deleted_since: None,
            in_flight: InFlight::default(),
            reports: Reports::default(),
            keeping: Keeping::default(),
            canary: CanaryWork::default(),
            due_at: None,
        })
    }

    pub fn lease_id(&self) -> u64 {
        self.lease.id()
    }

    pub fn may_act(&self, now: Uptime) -> bool {
        now < self.lease.ends_at()
    }

    /// All that it has sent. Even a request that was answered may have crossed with another owner's.
    pub fn into_sent(self) -> Option<UnconfirmedSend> {
        self.in_flight.all_sent
    }

    pub fn site_changed(&mut self) {
        self.needs_lookup = true;
    }

    /// Takes in the stored record, which this worker has just read or written for some other purpose.
    pub fn observe(&mut self, stored: &Record) -> Result<(), Ended> {
        if !stored.is_owned_by(self.lease.id()) {
            return Err(Ended::Lost);
        }
        if self.record.merge_head_from(stored) {
            self.invalidate_plan();
        }
        self.record.comparisons_asked = stored.comparisons_asked;
        if self.record.gate != stored.gate {
            self.record.gate.clone_from(&stored.gate);
            self.invalidate_plan();
        }
        // Abandoned sends become ours only through a save, so that they stay on record meanwhile.
        if stored.abandoned.is_some() {
            self.lease.renew_soon();
        }
        Ok(())
    }

    pub fn is_saving(&self, id: RequestId) -> bool {
        self.lease.awaits(id)
    }

    /// Takes the response to any of its own requests but those of its report.
    pub fn resume(
        &mut self,
        id: RequestId,
        response: Result<Response, Failure>,
        cx: &mut Context,
    ) -> Result<(), Ended> {
        if self.lease.awaits(id) {
            if let Saved::Over(stored) = self.lease.saved(response, cx)? {
                self.record.merge_from(&stored);
                self.needs_lookup |= self.record.abandoned.is_some();
                self.invalidate_plan();
            }
        } else if let Some(preparing) = self.preparing.take_if(|preparing| preparing.request == id) {
            self.prepared(preparing, response, cx);
        } else if self.canary.awaits(id) {
            self.resume_canary(id, response, cx);
        } else if self.keeping.awaits(id) {
            self.resume_keeping(response, cx);
        } else if let Some(inspection) = self.in_flight.inspections.remove(&id) {
            self.inspected(inspection, response, cx);
        } else if self.in_flight.awaits(id) {
            self.pod_responded(id, response, cx)?;
        }
        Ok(())
    }

    /// Starts whatever can start. The machine calls it at the end of every step.
    pub fn advance(&mut self, cx: &mut Context) {
        if self.lease.is_confirmed(cx) {
            if self.due_at.is_some_and(|at| at <= cx.now.server) {
                self.invalidate_plan();
            }
            let draining = cx.lifecycle != Lifecycle::Running;
            let reports_only = draining && !self.in_flight.any_older_than(SLOW_REQUEST, cx.now.local);
            self.due_at = self.start_work(reports_only, cx);
            if self.has_canary_work() {
                // What the canary does next rests on the plan, and may change it.
                let canary_at = self.advance_canary(cx);
                self.due_at = earliest(self.start_work(reports_only, cx), canary_at);
            }
            if self.only_waits_from().is_some_and(|at| at <= cx.now.local) {
                self.wait_lightly(cx);
            }
            let idle = self.in_flight.is_empty() && !self.is_working() && (draining || !self.waits_to_upload(cx));
            if idle && (draining || self.due_at.is_none_or(|at| at > cx.now.server + LONGEST_IDLE)) {
                self.lease.save(&self.record, LeaseAction::Release { due_at: self.due_at }, cx);
            }
        }
        if self.lease.renewal_is_due(cx) {
            self.lease.save(&self.record, LeaseAction::Renew, cx);
        }
    }

    pub fn wake_at(&self, cx: &Context) -> Uptime {
        let work = match cx.lifecycle {
            _ if !self.lease.is_confirmed(cx) => None,
            Lifecycle::Running => earliest(self.due_at.map(|at| cx.now.local_time_of(at)), self.only_waits_from()),
            // What is due is being held back, so wake only to see whether a request has become slow.
            _ => Some(cx.now.local + DRAIN_POLL),
        };
        work.into_iter().fold(self.lease.wake_at(), Uptime::min)
    }

    /// Gives the time at which there is more to do. With `reports_only`, it starts no request to a pod or for one.
    fn start_work(&mut self, reports_only: bool, cx: &mut Context) -> Option<Millis> {
        let (now, head) = (cx.now.server, self.record.head.as_ref()?);
        if head.stage == Stage::Obsolete {
            self.record.abandoned = None;
            self.start_keeping(cx);
            return None;
        }
        let give_up_at = (head.is_open() && head.give_up_at > now).then_some(head.give_up_at);
        let paused_until = head.paused_until.filter(|until| *until > now);
        self.start_queued_report(cx);
        if paused_until.is_some() {
            return paused_until;
        }
        if self.replan(cx) || self.has_dead_letter_pending() {
            self.report_changes(cx);
        }
        if reports_only && self.has_work_now() {
            return Some(now);
        }
        if !reports_only {
            self.send_to_due_pods(cx);
            self.inspect_due_pods(cx);
            self.prepare(cx);
            self.start_keeping(cx);
        }
        earliest(self.serving.as_ref().and_then(|serving| serving.wake_at(cx.now)), give_up_at)
    }

    /// Whether anything is under way but requests to pods.
    fn is_working(&self) -> bool {
        self.preparing.is_some() || self.reports.is_running() || self.keeping.is_running() || self.canary.is_running()
    }

    fn only_waits_from(&self) -> Option<Uptime> {
        Some(self.in_flight.last_begun.filter(|_| !self.in_flight.is_empty() && !self.is_working())? + LONG_WAIT)
    }

    /// Hung pods must not keep other sites from slots and memory. The content is read again if it is needed.
    fn wait_lightly(&mut self, cx: &mut Context) {
        let is_needed_soon = self.due_at.is_some_and(|at| at <= cx.now.server + LONGEST_IDLE);
        if !is_needed_soon && !self.keeping_is_due() && !self.serving.as_ref().is_some_and(Serving::needs_content) {
            self.content = None;
        }
        self.in_flight.last_begun = None;
        cx.emit(Effect::OnlyWaiting);
    }

    /// It has all that it needs but a renewal.
    fn waits_to_upload(&self, cx: &Context) -> bool {
        let is_paused = self
            .record
            .head
            .as_ref()
            .is_some_and(|head| head.paused_until > Some(cx.now.server) || head.stage == Stage::Obsolete);
        !is_paused && self.content.is_some() && self.serving.as_ref().is_some_and(Serving::has_due_pods)
    }

    fn has_work_now(&self) -> bool {
        self.wants_lookup() || self.serving.as_ref().is_some_and(Serving::has_work_now)
    }

    fn has_dead_letter_pending(&self) -> bool {
        self.record.head.as_ref().is_some_and(|head| matches!(head.stage, Stage::DeadLetterPending(_)))
    }
}
