//! The lease owner. It sends the head to the pods and reports on it: events, retries, replays, late pods
//! and repairs alike.
//!
//! It sends only while its lease is good. With nothing to do for a while it stores when the target is next due, and
//! releases the lease. If it dies, the next owner assumes that whatever it was sending may still arrive.
//!
//! The owner's parts each keep their own requests, and meet in the [`work`].
//!
//! | Part | Does |
//! | --- | --- |
//! | [`preparer`] | reads the Decofile, the pods and the content |
//! | [`sender`] | uploads the head to the pods that are due |
//! | [`comparer`] | finds out what pods serve |
//! | [`reporter`] | writes the condition, and publishes results |
//! | [`trial`] | runs a canary |
//! | [`baker`] | runs a bake |

mod baker;
mod closing_letters;
mod comparer;
mod lease;
mod preparer;
mod reporter;
mod reporting;
mod sender;
mod trial;
mod work;

use std::{sync::Arc, time::Duration};

use self::{
    baker::Baker,
    comparer::Comparer,
    lease::{OwnLease, Saved},
    preparer::Preparer,
    reporter::Reporter,
    sender::Sender,
    trial::Trials,
    work::{Serving, Work},
};
use super::{
    context::{Context, Lifecycle},
    effect::{Effect, Failure, RequestId, Response},
    lookup::Snapshot,
};
use crate::domain::{
    event::{Content, order::Rank},
    record::{LeaseAction, Record, unconfirmed::UnconfirmedSend},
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

/// How an owner's time with the lease ends.
#[derive(Debug, PartialEq)]
pub enum Ended {
    Released,
    /// The lease has run out or is no longer ours, or we can no longer tell what we sent.
    Lost,
}

pub struct Owner {
    work: Work,
    preparer: Preparer,
    sender: Sender,
    comparer: Comparer,
    reporter: Reporter,
    trials: Trials,
    baker: Baker,
    /// When there is next something to do, as of the last step.
    due_at: Option<Millis>,
}

impl Owner {
    /// `None` if the record that was leased has no lease, which cannot happen.
    pub fn new(NewLease { record, begun }: NewLease, cx: &Context) -> Option<Self> {
        Some(Self {
            work: Work::new(OwnLease::new(record.lease?, begun, cx), *record),
            preparer: Preparer::default(),
            sender: Sender::default(),
            comparer: Comparer::default(),
            reporter: Reporter::default(),
            trials: Trials::default(),
            baker: Baker::default(),
            due_at: None,
        })
    }

    pub fn lease_id(&self) -> u64 {
        self.work.lease.id()
    }

    pub fn may_act(&self, now: Uptime) -> bool {
        now < self.work.lease.ends_at()
    }

    /// All that the owner has sent. Even a request that was answered may have crossed with another owner's.
    pub fn into_sent(self) -> Option<UnconfirmedSend> {
        self.work.in_flight.all_sent
    }

    pub fn site_changed(&mut self) {
        self.work.site_changed = true;
    }

    /// Uses what an admission has read for the head.
    pub fn accept(&mut self, handover: Handover, cx: &mut Context) {
        if let Some(obstacle) = self.preparer.accept(handover, &mut self.work, cx) {
            self.reporter.meet(obstacle, &mut self.work, cx);
        }
    }

    /// Takes in the stored record, which this worker has just read or written for some other purpose.
    pub fn observe(&mut self, stored: &Record) -> Result<(), Ended> {
        let Work { lease, record, .. } = &mut self.work;
        if !stored.is_owned_by(lease.id()) {
            return Err(Ended::Lost);
        }
        record.merge_shared_from(stored);
        // Abandoned sends become this owner's only through a save, so that they stay on record meanwhile.
        if stored.abandoned.is_some() {
            lease.renew_soon();
        }
        self.work.outdate_plan();
        Ok(())
    }

    pub fn is_saving(&self, id: RequestId) -> bool {
        self.work.lease.awaits(id)
    }

    /// Takes the response to any of the owner's requests but those of its report.
    pub fn resume(
        &mut self,
        id: RequestId,
        response: Result<Response, Failure>,
        cx: &mut Context,
    ) -> Result<(), Ended> {
        let work = &mut self.work;
        work.outdate_plan();
        if work.lease.awaits(id) {
            if let Saved::Over(stored) = work.lease.saved(response, cx)? {
                work.record.merge_from(&stored);
                work.site_changed |= work.record.abandoned.is_some() && work.set_aside.is_none();
            }
        } else if self.preparer.awaits(id) {
            if let Some(obstacle) = self.preparer.resume(response, work, cx) {
                self.reporter.meet(obstacle, work, cx);
            }
        } else if self.trials.awaits(id) {
            self.trials.resume(id, response, work, cx);
        } else if self.baker.awaits(id) {
            self.baker.resume(id, response, work, cx);
        } else if self.comparer.awaits(id) {
            self.comparer.resume(id, response, work, cx);
        } else if self.sender.awaits(id) {
            self.sender.resume(id, response, work, cx)?;
        }
        Ok(())
    }

    pub fn resume_report(&mut self, response: Result<Response, Failure>, cx: &mut Context) {
        self.reporter.resume(response, &mut self.work, cx);
    }

    /// Starts whatever can start. The machine calls this at the end of every step.
    pub fn advance(&mut self, cx: &mut Context) {
        if self.work.lease.is_confirmed(cx) {
            self.advance_parts(cx);
        }
        if self.work.lease.renewal_is_due(cx) {
            self.work.lease.save(&self.work.record, LeaseAction::Renew, cx);
        }
    }

    fn advance_parts(&mut self, cx: &mut Context) {
        if self.due_at.is_some_and(|at| at <= cx.now.server) {
            self.work.outdate_plan();
        }
        let draining = cx.lifecycle != Lifecycle::Running;
        let reports_only = draining && !self.sender.has_request_older_than(SLOW_REQUEST, cx.now.local);
        self.due_at = self.start_work(reports_only, cx);
        if self.trials.has_work(&self.work) {
            // What a canary does next rests on the plan, and may change the plan.
            let trial_at = self.trials.advance(self.preparer.is_reading(), &mut self.work, cx);
            self.work.outdate_plan();
            self.due_at = earliest(self.start_work(reports_only, cx), trial_at);
        }
        self.due_at = earliest(self.due_at, self.baker.advance(&self.work, cx));
        if self.only_waits_from().is_some_and(|at| at <= cx.now.local) {
            self.wait_lightly(cx);
        }
        let is_idle =
            self.work.in_flight.busy.is_empty() && !self.is_working() && (draining || !self.waits_to_upload(cx));
        if is_idle && (draining || self.due_at.is_none_or(|at| at > cx.now.server + LONGEST_IDLE)) {
            self.work.lease.save(&self.work.record, LeaseAction::Release { due_at: self.due_at }, cx);
        }
    }

    pub fn wake_at(&self, cx: &Context) -> Uptime {
        let work = match cx.lifecycle {
            _ if !self.work.lease.is_confirmed(cx) => None,
            Lifecycle::Running => earliest(self.due_at.map(|at| cx.now.local_time_of(at)), self.only_waits_from()),
            // What is due is being held back, so the owner wakes only to see whether a request has become slow.
            _ => Some(cx.now.local + DRAIN_POLL),
        };
        work.into_iter().fold(self.work.lease.wake_at(), Uptime::min)
    }

    /// Gives the time at which there is more to do. With `reports_only`, no request to a pod or for one is started.
    fn start_work(&mut self, reports_only: bool, cx: &mut Context) -> Option<Millis> {
        let (work, now) = (&mut self.work, cx.now.server);
        let head = work.record.head.as_ref()?;
        let give_up_at = (head.is_open() && head.give_up_at > now).then_some(head.give_up_at);
        let paused_until = head.paused_until.filter(|until| *until > now);
        self.reporter.start_queued(&work.record, cx);
        self.comparer.cancel_outdated(work, cx);
        if paused_until.is_some() {
            return paused_until;
        }
        let plans = work.is_time_to_plan(cx.now.local);
        if plans {
            self.comparer.conclude(work, cx);
            work.plan(|uid| self.trials.access(uid), cx);
        }
        if plans || work.has_dead_letter_pending() {
            self.reporter.report_changes(work, cx);
        }
        if reports_only && (work.needs_lookup() || work.serving.as_ref().is_some_and(Serving::has_work_now)) {
            return Some(now);
        }
        if !reports_only {
            self.sender.advance(work, cx);
            // Pods are not asked about a head that has been replaced.
            if !work.is_behind() {
                self.comparer.advance(work, cx);
            }
            self.preparer.advance(self.reporter.is_running(), work, cx);
        }
        earliest(work.serving.as_ref().and_then(|serving| serving.wake_at(cx.now)), give_up_at)
    }

    /// Whether anything is under way but requests to pods.
    fn is_working(&self) -> bool {
        self.preparer.is_reading()
            || self.comparer.is_hashing()
            || self.reporter.is_running()
            || self.trials.is_running()
            || self.baker.is_running()
    }

    fn only_waits_from(&self) -> Option<Uptime> {
        let in_flight = &self.work.in_flight;
        Some(in_flight.last_begun.filter(|_| !in_flight.busy.is_empty() && !self.is_working())? + LONG_WAIT)
    }

    /// Gives up the slot and the content, so that hung pods do not keep other sites from them. The content is read
    /// again if it is needed.
    fn wait_lightly(&mut self, cx: &mut Context) {
        let is_needed_soon = self.due_at.is_some_and(|at| at <= cx.now.server + LONGEST_IDLE);
        if !is_needed_soon && !self.work.serving.as_ref().is_some_and(Serving::needs_content) {
            self.work.content = None;
        }
        self.work.in_flight.last_begun = None;
        cx.emit(Effect::OnlyWaiting);
    }

    /// Whether an upload is ready, and waits only for the lease to be renewed.
    fn waits_to_upload(&self, cx: &Context) -> bool {
        let Work { record, content, serving, .. } = &self.work;
        let is_paused = record.head.as_ref().is_some_and(|head| head.paused_until > Some(cx.now.server));
        !is_paused && content.is_some() && serving.as_ref().is_some_and(|serving| !serving.due.is_empty())
    }
}
