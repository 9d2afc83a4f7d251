//! What the driver reports, and what it does when something other than a pod stands in the way.

use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::Driver;
use crate::{
    domain::{
        blocker::Blocker,
        decofile::Decofile,
        event::Event,
        head::Stage,
        order::Rank,
        policy::LONGEST_DELAY,
        reason::Reason,
        report::{EventReport, earlier_failures, judge},
        time::Millis,
    },
    telemetry::log_event,
    worker::{
        condition::Written,
        report::{Report, Reported},
    },
};

const AFTER_NATS_FAILURE: Duration = Duration::from_secs(1);

impl Report {
    fn of(event: &Event) -> Self {
        Self { event: event.clone(), condition: None, decofile: None, insist: false, verdict: None, fingerprint: None }
    }
}

impl Driver {
    pub(super) fn decofile(&self) -> Option<Decofile> {
        self.serving.as_ref()?.view.decofile.clone()
    }

    pub(super) fn judge(&mut self, now: Millis) {
        if self.reporting.is_none() && self.pending.is_none() {
            self.pending = self.news(now).map(|report| Report { decofile: self.decofile(), ..report });
            self.start_pending();
        }
    }

    /// What there is to say that has not been said.
    fn news(&self, now: Millis) -> Option<Report> {
        let head = self.record.head.as_ref()?;
        if let Stage::DeadLetterPending(verdict) = &head.stage {
            return Some(Report { verdict: Some((**verdict).clone()), ..Report::of(&head.event) });
        }
        let (serving, progress) = (self.serving.as_ref()?, &self.record.progress);
        let current = serving.head.event.rank == head.event.rank;
        let Some(verdict) = current.then(|| judge(head, serving.pods(), progress, now)).flatten() else {
            // Publishes that keep superseding each other must not hide a failing pod.
            let condition = earlier_failures(&serving.head, serving.pods(), progress)
                .filter(|_| self.record.notified != Some(false))?;
            return Some(Report { condition: Some(condition), ..Report::of(&serving.head.event) });
        };
        let fingerprint = Some(verdict.fingerprint()).filter(|new| Some(*new) != head.reported)?;
        let report = Report {
            condition: verdict.condition(&head.event),
            insist: true,
            fingerprint: Some(fingerprint),
            ..Report::of(&head.event)
        };
        if head.is_open() {
            return Some(Report { verdict: Some(verdict), ..report });
        }
        // After the result only late pods bring news. That the failed pods are gone is no delivery.
        let learned = verdict.reason != Reason::NotificationSucceeded || verdict.reached_a_pod();
        (learned && now < head.catch_up_until).then_some(report)
    }

    pub(super) fn start_pending(&mut self) {
        let Some(mut report) = self.pending.take_if(|_| self.reporting.is_none()) else { return };
        if report.verdict.is_some() && self.record.head_at(report.event.rank).is_none_or(|head| head.has_result()) {
            return;
        }
        report.decofile.take_if(|_| self.wrote_condition);
        let (worker, site, tenure, span) =
            (self.worker.clone(), self.site.clone(), self.tenure.clone(), self.span_for(&report.event));
        let task = async move {
            let reported = worker.report(&site, &report, &tenure).await;
            (report, reported)
        };
        self.reporting = Some(AbortOnDropHandle::new(tokio::spawn(task.instrument(span))));
    }

    pub(super) fn reported(&mut self, report: Report, reported: Reported) {
        let rank = report.event.rank;
        self.dirty = true;
        match reported {
            Reported::Made { written, ended } => {
                self.wrote_condition |= written == Some(Written::Yes);
                // An interim report that failed is not tried again: the head's own verdict follows.
                if let Some(condition) = report.condition.filter(|_| written.is_some() || report.fingerprint.is_none())
                {
                    self.record.notified = Some(condition.notified());
                }
                let Some(head) = self.record.head_at(rank) else { return };
                head.reported = report.fingerprint.or(head.reported);
                if report.insist {
                    head.times_blocked = 0;
                }
                ended.into_iter().for_each(|stage| head.advance(stage));
            }
            Reported::Unwritten(blocker) => self.record_failure(rank, blocker, None, report.verdict),
            Reported::MovedOn => {
                self.serving.take_if(|serving| serving.head.event.rank == rank);
                self.moved_on(rank);
            }
            Reported::Failed(error) => {
                log_event!(warn, self.site.target, report.event, %error, "a report will be made again");
                self.pause(rank, AFTER_NATS_FAILURE);
            }
        }
    }

    pub(super) fn pause(&mut self, rank: Rank, delay: Duration) {
        let until = self.worker.clock.now().server + delay;
        match self.record.head_at(rank) {
            Some(head) => head.paused_until = Some(until),
            None => self.serving = None,
        }
    }

    pub(super) fn moved_on(&mut self, rank: Rank) {
        (self.serving, self.content, self.next_due) = (None, None, None);
        self.queue.clear();
        match self.record.head_at(rank) {
            Some(head) if head.is_open() => {
                self.pending = Some(Report { verdict: Some(EventReport::moved_on()), ..Report::of(&head.event) })
            }
            Some(head) if head.has_result() => head.advance(Stage::Obsolete),
            _ => {}
        }
    }

    /// Waits out a setback. The condition says so if `decofile` could be read; `pods` is what they had answered.
    pub(super) fn record_failure(
        &mut self,
        rank: Rank,
        blocker: Blocker,
        decofile: Option<Decofile>,
        pods: Option<EventReport>,
    ) {
        let (now, policy) = (self.worker.clock.now().server, &self.worker.policy);
        (self.serving, self.next_due) = (None, None);
        self.queue.clear();
        let Some(head) = self.record.head_at(rank) else { return };
        let retry_at = now + blocker.delay(head.times_blocked, policy, fastrand::f64());
        head.times_blocked = head.times_blocked.saturating_add(1);
        head.paused_until = Some(retry_at);
        if !head.is_open() {
            // Long enough for the last resend after a doubt.
            if head.has_result()
                && now > head.give_up_at.max(head.catch_up_until) + policy.request_timeout * 2 + LONGEST_DELAY
            {
                head.advance(Stage::Obsolete);
            }
            return;
        }
        let mut verdict = EventReport::waiting(blocker.reason, blocker.message, retry_at, head.give_up_at, now);
        if let Some(judged) = pods {
            (verdict.pods, verdict.pods_omitted, verdict.redeploy) =
                (judged.pods, judged.pods_omitted, judged.redeploy);
        }
        head.paused_until = verdict.next_attempt_at.or(head.paused_until);
        let fingerprint = Some(verdict.fingerprint());
        self.pending = Some(Report {
            condition: verdict.condition(&head.event).filter(|_| decofile.is_some()),
            verdict: Some(verdict).filter(|_| fingerprint != head.reported),
            decofile,
            fingerprint,
            ..Report::of(&head.event)
        });
    }
}
