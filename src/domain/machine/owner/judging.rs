//! What the owner reports, and what it does when something other than a pod stands in the way.

use std::{sync::Arc, time::Duration};

use super::{
    Owner,
    reporting::{Basis, Report, Reported, Reporting},
    wanted::Wanted,
};
use crate::domain::{
    event::{
        blocker::Blocker,
        order::Rank,
        reason::Reason,
        report::{EventReport, earlier_failures, judge},
    },
    machine::{
        context::{Context, Step},
        effect::{Failure, Notice, Response},
    },
    policy::LONGEST_DELAY,
    record::head::{Head, Stage},
    site::{
        condition::{Condition, observed_condition},
        decofile::Decofile,
    },
    time::Millis,
};

const AFTER_FAILED_REPORT: Duration = Duration::from_secs(1);

/// Reports are made one at a time, so that they arrive in order.
#[derive(Default)]
pub struct Reports {
    running: Option<Reporting>,
    queued: Option<Report>,
    /// Once we have written the condition, a Decofile that was read before may be out of date.
    wrote_condition: bool,
}

impl Reports {
    pub fn queue(&mut self, report: Report) {
        self.queued = Some(report);
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }
}

impl Owner {
    pub(super) fn decofile(&self) -> Option<Arc<Decofile>> {
        self.serving.as_ref()?.snapshot.decofile.clone()
    }

    pub(super) fn report_changes(&mut self, cx: &mut Context) {
        if self.reports.running.is_none() && self.reports.queued.is_none() {
            self.reports.queued = self
                .unreported(&cx.config.condition_type, cx.now.server)
                .map(|report| Report { decofile: self.decofile(), ..report });
            self.start_queued_report(cx);
        }
    }

    /// What there is to say that has not been said.
    fn unreported(&self, condition_type: &str, now: Millis) -> Option<Report> {
        let head = self.record.head.as_ref()?;
        if let Stage::DeadLetterPending(report) = &head.stage {
            return Some(Report { result: Some(EventReport::clone(report)), ..Report::about(head, Basis::Decided) });
        }
        let serving = self.serving.as_ref().filter(|serving| serving.wanted != Wanted::OnUnprovenPods)?;
        let progress = &self.record.progress;
        let pods = serving.snapshot.listed_pods();
        let judged = if serving.event.rank == head.event.rank { judge(head, pods, progress, now) } else { None };
        let Some(judged) = judged else {
            // Publishes that keep superseding each other must not hide a failing pod.
            if self.record.notified == Some(false) || serving.wanted == Wanted::Pinned {
                return None;
            }
            let condition = Some(earlier_failures(&serving.head, pods, progress)?);
            return Some(Report { condition, ..Report::about(&serving.head, Basis::EarlierFailures) });
        };
        let fingerprint = judged.fingerprint();
        let report = Report { condition: judged.condition(), ..Report::about(head, Basis::Pods { fingerprint }) };
        if head.is_open() {
            return (head.reported != Some(fingerprint)).then_some(Report { result: Some(judged), ..report });
        }
        // After the result, only the condition changes. That the failed pods are gone delivers nothing by itself.
        let is_success = judged.reason == Reason::NotificationSucceeded;
        let learned = !is_success
            || judged.reached_a_pod()
            || ((head.upkeep.was_live || head.event.rank.is_followed()) && now < head.catch_up_until);
        if serving.reported == Some(fingerprint) || !learned {
            return None;
        }
        // Pods come and go all day, and each write costs the operator a reconcile.
        let is_true_already = is_success
            && head.upkeep.was_live
            && self.record.notified == Some(true)
            && serving.snapshot.decofile.as_ref().is_some_and(|decofile| {
                observed_condition(condition_type, &decofile.conditions)
                    .is_some_and(|it| it.generation == Some(decofile.generation))
            });
        let condition = if is_true_already { None } else { report.condition };
        Some(Report { condition, after_result: Some((judged.reason, judged.message)), ..report })
    }

    pub(super) fn start_queued_report(&mut self, cx: &mut Context) {
        if self.reports.is_running() {
            return;
        }
        let Some(mut report) = self.reports.queued.take() else { return };
        // While this report waited, the event may have been superseded, or its outcome fixed.
        let may_publish = |result: &EventReport| match self.record.head_at(report.event.rank).map(|head| &head.stage) {
            Some(Stage::Open) => true,
            Some(Stage::DeadLetterPending(fixed)) => **fixed == *result,
            Some(Stage::Finished | Stage::Obsolete) | None => false,
        };
        if !report.result.as_ref().is_none_or(may_publish) {
            return;
        }
        let is_left =
            |(head, decofile): (&Head, &Decofile)| head.event.rank == report.event.rank && !head.is_wanted_by(decofile);
        // The condition is about what the Decofile names, which a head that is only pinned is not.
        if self.record.head.as_ref().zip(report.decofile.as_deref()).is_some_and(is_left) {
            report.condition = None;
        }
        if self.reports.wrote_condition {
            report.decofile = None;
        }
        self.reports.running = Some(Reporting::start(report, cx));
    }

    pub fn resume_report(&mut self, response: Result<Response, Failure>, cx: &mut Context) {
        match self.reports.running.take().map(|running| running.resume(response, cx)) {
            Some(Step::Next(running)) => self.reports.running = Some(running),
            Some(Step::Done((report, reported))) => self.reported(report, reported, cx),
            None => {}
        }
    }

    fn reported(&mut self, report: Report, reported: Reported, cx: &mut Context) {
        let rank = report.event.rank;
        self.invalidate_plan();
        match reported {
            Reported::Made { condition_holds, wrote_condition, stage } => {
                self.reports.wrote_condition |= wrote_condition;
                // A condition about earlier failures is tried only once, since the head's own report follows.
                if let Some(condition) = &report.condition
                    && (condition_holds || report.basis == Basis::EarlierFailures)
                {
                    self.record.notified = Some(condition.notified());
                }
                let Some(head) = self.record.head_at(rank) else { return };
                match report.basis {
                    Basis::Pods { fingerprint } => {
                        (head.reported, head.times_blocked) = (Some(fingerprint), 0);
                        head.upkeep.was_live |= report.condition.as_ref().is_some_and(Condition::notified)
                            || report
                                .result
                                .as_ref()
                                .is_some_and(|result| result.reason == Reason::NotificationSucceeded);
                        head.upkeep.latest = report.after_result;
                        self.serving
                            .iter_mut()
                            .filter(|it| it.event.rank == rank)
                            .for_each(|it| it.reported = Some(fingerprint));
                    }
                    Basis::Blocker { fingerprint } => head.reported = Some(fingerprint),
                    Basis::Decided | Basis::OtherCommit | Basis::EarlierFailures => {}
                }
                stage.into_iter().for_each(|stage| head.advance(stage));
            }
            Reported::ConditionBlocked(blocker) => self.blocked(rank, blocker, None, report.result, cx),
            // The lookup that follows decides what becomes of the head.
            Reported::MovedOn => self.serving = None,
            Reported::Failed(failure) => {
                cx.notice(Notice::ReportFailed(report.event, failure));
                self.pause(rank, AFTER_FAILED_REPORT, cx);
            }
        }
    }

    /// Waits without reporting anything. If a newer head has come meanwhile, it turns to that one instead.
    pub(super) fn pause(&mut self, rank: Rank, delay: Duration, cx: &Context) {
        match self.record.head_at(rank) {
            Some(head) => head.paused_until = Some(cx.now.server + delay),
            None => self.serving = None,
        }
    }

    /// Waits a blocker out, and reports it. The condition says so only if `decofile` could be read. `judged` is what the
    /// pods had answered by then.
    pub(super) fn blocked(
        &mut self,
        rank: Rank,
        blocker: Blocker,
        decofile: Option<Arc<Decofile>>,
        judged: Option<EventReport>,
        cx: &mut Context,
    ) {
        let (jitter, now, policy) = (cx.jitter(), cx.now.server, &cx.config.policy);
        self.serving = None;
        let Some(head) = self.record.head_at(rank) else { return };
        let retry_at = now + blocker.delay(head.times_blocked, policy, jitter);
        head.times_blocked = head.times_blocked.saturating_add(1);
        head.paused_until = Some(retry_at);
        if !head.is_open() {
            if head.has_result() && now > last_possible_send(head, policy.request_timeout) {
                head.advance(Stage::Obsolete);
            }
            return;
        }
        let mut result = EventReport::waiting(blocker.reason, blocker.message, retry_at, head.give_up_at, now);
        if let Some(EventReport { pods, pods_omitted, redeploy, .. }) = judged {
            result = EventReport { pods, pods_omitted, redeploy, ..result };
        }
        head.paused_until = result.next_attempt_at.or(head.paused_until);
        let fingerprint = result.fingerprint();
        self.reports.queued = Some(Report {
            condition: if decofile.is_some() { result.condition() } else { None },
            result: (head.reported != Some(fingerprint)).then_some(result),
            decofile,
            ..Report::about(head, Basis::Blocker { fingerprint })
        });
    }
}

/// After this, not even the resend that follows an unconfirmed request is still to come.
fn last_possible_send(head: &Head, request_timeout: Duration) -> Millis {
    head.give_up_at.max(head.catch_up_until) + request_timeout * 2 + LONGEST_DELAY
}
