//! What the owner reports, and what it does when something other than a pod stands in the way.

use std::{sync::Arc, time::Duration};

use super::{
    preparer::Obstacle,
    reporting::{Basis, Report, Reported, Reporting},
    work::{Serving, Work},
};
use crate::domain::{
    event::{
        blocker::Blocker,
        reason::Reason,
        report::{EventReport, earlier_failures, judge},
    },
    machine::{
        context::{Context, Step},
        effect::{Failure, Notice, Response},
    },
    record::{
        Record,
        head::{Head, HeadId, Stage},
        progress::PodProgress,
    },
    site::{
        condition::{About, Condition, observed_condition},
        decofile::Decofile,
        pod::Pod,
    },
    time::Millis,
    versions::wanted::{Unsent, Wanted},
};

const AFTER_FAILED_REPORT: Duration = Duration::from_secs(1);

/// Reports are made one at a time, so that they arrive in order.
#[derive(Default)]
pub struct Reporter {
    running: Option<Reporting>,
    queued: Option<Report>,
    /// Once this owner has written the condition, a Decofile that was read before may be out of date.
    wrote_condition: bool,
    /// The revision of the stopped deploy that this owner has written the condition for.
    stopped_deploy: Option<String>,
}

impl Reporter {
    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    /// Starts a report if there is anything new to say.
    pub fn report_changes(&mut self, work: &Work, cx: &mut Context) {
        if self.running.is_none() && self.queued.is_none() {
            self.queued = self.unreported(work, cx).map(|report| Report { decofile: work.decofile(), ..report });
            self.start_queued(&work.record, cx);
        }
    }

    fn unreported(&self, work: &Work, cx: &Context) -> Option<Report> {
        let head = work.record.head.as_ref()?;
        if let Stage::DeadLetterPending(report) = &head.stage {
            return Some(Report { result: Some(EventReport::clone(report)), ..Report::about(head, Basis::Decided) });
        }
        let serving = work.serving.as_ref()?;
        if let Some((deploy, message)) = work.record.gate.stopped_deploy()
            && self.stopped_deploy.as_ref() != Some(&deploy.revision)
        {
            let about = About { commit: deploy.commit.clone(), revision: deploy.revision.clone(), mark: deploy.mark };
            let condition =
                Condition::new(Reason::NotificationFailed, format!("the stored copy is not followed: {message}"));
            return Some(Report { about, condition: Some(condition), ..Report::about(head, Basis::StoppedDeploy) });
        }
        // A version that is only compared leaves the condition alone.
        let is_sent = matches!(serving.wanted, Wanted::Sent | Wanted::Compared(Unsent::PastCatchUp));
        is_sent.then(|| on_pods(head, serving, &work.record, &cx.config.condition_type, cx.now.server))?
    }

    pub fn start_queued(&mut self, record: &Record, cx: &mut Context) {
        let Some(mut report) = self.queued.take_if(|_| self.running.is_none()) else { return };
        // While this report waited, the event may have been superseded, or its outcome fixed.
        let stage = record.head.as_ref().filter(|head| head.id() == report.head).map(|head| &head.stage);
        let may_publish = |result: &EventReport| match stage {
            Some(Stage::Open) => true,
            Some(Stage::DeadLetterPending(fixed)) => **fixed == *result,
            Some(Stage::Finished) | None => false,
        };
        if !report.result.as_ref().is_none_or(may_publish) {
            return;
        }
        // The condition goes on saying that a deploy was stopped, until other content passes.
        if record.gate.stopped_deploy().is_some() && report.basis != Basis::StoppedDeploy {
            report.condition = None;
        }
        // After a withdrawal, the pods lack what the Decofile or its last publish asks for, so the condition is False.
        let withdrawal = record.newest_version().and_then(|top| top.withdrawal.as_ref()).filter(|_| stage.is_some());
        if let (Some(condition), Some(withdrawal)) = (report.condition.as_mut().filter(|it| it.notified()), withdrawal)
        {
            *condition = Condition::new(Reason::NotificationFailed, &withdrawal.message);
        }
        if self.wrote_condition {
            report.decofile = None;
        }
        self.running = Some(Reporting::start(report, cx));
    }

    pub fn resume(&mut self, response: Result<Response, Failure>, work: &mut Work, cx: &mut Context) {
        let (report, reported) = match self.running.take().map(|running| running.resume(response, cx)) {
            Some(Step::Done(done)) => done,
            Some(Step::Next(running)) => {
                self.running = Some(running);
                return;
            }
            None => return,
        };
        work.outdate_plan();
        match reported {
            Reported::Made { condition_holds, wrote_condition, has_ended } => {
                self.wrote_condition |= wrote_condition;
                self.made(report, condition_holds, has_ended, work);
            }
            Reported::ConditionBlocked(blocker) => self.blocked(report.head, blocker, None, report.result, work, cx),
            // The lookup that follows decides what becomes of the head.
            Reported::NoDecofile => work.serving = None,
            Reported::Failed(failure) => {
                cx.notice(Notice::ReportFailed(report.event, failure));
                work.pause(report.head, AFTER_FAILED_REPORT, cx);
            }
        }
    }

    fn made(&mut self, report: Report, condition_holds: bool, has_ended: bool, work: &mut Work) {
        // A condition about earlier failures is tried only once, since the head's own report follows.
        if let Some(condition) = &report.condition
            && (condition_holds || report.basis == Basis::EarlierFailures)
        {
            work.record.notified = Some(condition.notified());
        }
        if report.basis == Basis::StoppedDeploy {
            self.stopped_deploy = Some(report.about.revision);
        }
        let Some(head) = work.record.head_at(report.head) else { return };
        match report.basis {
            Basis::Pods { fingerprint, is_success, listed_at } => {
                (head.reported, head.times_blocked) = (Some(fingerprint), 0);
                head.upkeep.was_live |= is_success;
                head.upkeep.latest = report.after_result;
                // A lookup since the report began may have found another Decofile, which still lacks the condition.
                let is_reported = |it: &&mut Serving| it.head.id() == report.head && it.snapshot.begun == listed_at;
                if let Some(serving) = work.serving.as_mut().filter(is_reported) {
                    serving.reported = Some(fingerprint);
                }
            }
            Basis::Blocker { fingerprint } => head.reported = Some(fingerprint),
            Basis::Decided | Basis::EarlierFailures | Basis::StoppedDeploy => {}
        }
        if has_ended {
            head.advance(Stage::Finished);
        }
    }

    pub fn meet(&mut self, obstacle: Obstacle, work: &mut Work, cx: &mut Context) {
        match obstacle {
            Obstacle::Blocked(id, blocker, decofile) => self.blocked(id, blocker, decofile, None, work, cx),
            Obstacle::Lasting(id, blocker, decofile) => {
                // After the result, nothing else would say that stale pods cannot be repaired.
                if let Some(head) = work.record.head_at(id).filter(|head| head.has_result()) {
                    let condition = Condition::new(Reason::NotificationFailed, &blocker.message);
                    head.upkeep.latest = Some((blocker.reason, blocker.message.clone()));
                    self.queued = Some(Report { condition: Some(condition), ..Report::about(head, Basis::Decided) });
                }
                self.blocked(id, blocker, decofile, None, work, cx);
            }
            Obstacle::End(id, result) => {
                if let Some(head) = work.record.head_at(id) {
                    self.queued = Some(Report { result: Some(result), ..Report::about(head, Basis::Decided) });
                }
            }
        }
    }

    /// Pauses the head for a blocker, and reports that. The condition is written only if `decofile` could be read.
    /// `judged` is what the pods had answered by then.
    fn blocked(
        &mut self,
        id: HeadId,
        blocker: Blocker,
        decofile: Option<Arc<Decofile>>,
        judged: Option<EventReport>,
        work: &mut Work,
        cx: &mut Context,
    ) {
        let (jitter, now) = (cx.jitter(), cx.now.server);
        work.serving = None;
        let Some(head) = work.record.head_at(id) else { return };
        let retry_at = now + blocker.delay(head.times_blocked, &cx.config.policy, jitter);
        head.times_blocked = head.times_blocked.saturating_add(1);
        head.paused_until = Some(retry_at);
        if !head.is_open() {
            return;
        }
        let mut result = EventReport::waiting(blocker.reason, blocker.message, retry_at, head.give_up_at, now);
        if let Some(EventReport { pods, pods_omitted, redeploy, .. }) = judged {
            result = EventReport { pods, pods_omitted, redeploy, ..result };
        }
        head.paused_until = result.next_attempt_at.or(head.paused_until);
        let fingerprint = result.fingerprint();
        self.queued = Some(Report {
            condition: if decofile.is_some() { result.condition() } else { None },
            result: (head.reported != Some(fingerprint)).then_some(result),
            decofile,
            ..Report::about(head, Basis::Blocker { fingerprint })
        });
    }
}

/// The report on `head` that the pods' answers call for, unless it has been made already.
fn on_pods(head: &Head, serving: &Serving, record: &Record, condition_type: &str, now: Millis) -> Option<Report> {
    let (pods, progress) = (serving.snapshot.listed_pods(), &record.progress);
    let counts = |pod: &Pod, its: &PodProgress| serving.is_sent_to(pod, its, &record.gate) || its.has_confirmed(head);
    let judged = if serving.head.id() == head.id() { judge(head, pods, progress, counts, now) } else { None };
    let Some(judged) = judged else {
        // Publishes that keep superseding each other must not hide a failing pod.
        if record.notified == Some(false) {
            return None;
        }
        let condition = Some(earlier_failures(&serving.head, pods, progress)?);
        return Some(Report { condition, ..Report::about(&serving.head, Basis::EarlierFailures) });
    };
    let (fingerprint, is_success) = (judged.fingerprint(), judged.reason == Reason::NotificationSucceeded);
    let basis = Basis::Pods { fingerprint, is_success, listed_at: serving.snapshot.begun };
    let report = Report { condition: judged.condition(), ..Report::about(head, basis) };
    if head.is_open() {
        return (head.reported != Some(fingerprint)).then_some(Report { result: Some(judged), ..report });
    }
    // After the result, only the condition changes. It does not turn True merely because the failed pods are gone.
    let has_never_failed = head.upkeep.was_live || head.event.is_none();
    let is_news = !is_success || judged.reached_a_pod() || (has_never_failed && now < head.catch_up_until);
    // The condition goes on saying that the content is gone. Reporting a pod's earlier failure between the tries would
    // make the condition change for ever.
    let lacks_content = matches!(head.upkeep.latest, Some((Reason::ContentUnavailable, _))) && serving.needs_content();
    if serving.reported == Some(fingerprint) || !is_news || lacks_content {
        return None;
    }
    // The condition is not written again while it is True, since pods come and go all day, and each write costs the
    // operator a reconcile.
    let observed = observed_condition(condition_type, &serving.decofile.conditions);
    // A newer generation in the condition would say that pods have a commit which a hold keeps from them.
    let is_held = record.gate.holds.is_on(&serving.decofile);
    let is_true_already = is_success
        && head.upkeep.was_live
        && record.notified == Some(true)
        && observed.is_some_and(|it| is_held || it.generation == Some(serving.decofile.generation));
    let condition = if is_true_already { None } else { report.condition };
    Some(Report { condition, after_result: Some((judged.reason, judged.message)), ..report })
}
