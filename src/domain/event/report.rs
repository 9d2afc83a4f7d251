//! What has become of an event, and how that follows from its pods' answers.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    order::Order,
    reason::{Cause, Outcome, PodState, Reason},
};
use crate::domain::{
    fingerprint,
    record::{
        head::Head,
        progress::{Attempt, PodProgress},
    },
    site::{
        condition::Condition,
        pod::{KnativeOwner, Pod},
    },
    text::{count, first_few},
    time::{Millis, earliest},
};

/// The most pods that one result lists.
const LISTED: usize = 1000;

#[derive(Clone, Debug, PartialEq)]
pub struct PodReport {
    pub name: String,
    pub cause: Option<Cause>,
    pub status: u16,
    pub attempts: u32,
    /// What the pod answered, if it failed.
    pub detail: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct EventReport {
    pub reason: Reason,
    pub message: String,
    /// Set while the event waits; a report without it is final.
    pub next_attempt_at: Option<Millis>,
    /// The sequence of the event that took over.
    pub superseded_by: Option<u64>,
    pub pods: Vec<PodReport>,
    pub pods_omitted: u32,
    /// The Knative revisions whose pods have no reload token.
    pub redeploy: Vec<KnativeOwner>,
}

impl EventReport {
    pub fn ended(reason: Reason, message: impl Into<String>) -> Self {
        Self {
            reason,
            message: message.into(),
            next_attempt_at: None,
            superseded_by: None,
            pods: Vec::new(),
            pods_omitted: 0,
            redeploy: Vec::new(),
        }
    }

    /// The report of an event that waits until `retry_at`. From `end` on, the report is final instead.
    pub fn waiting(reason: Reason, message: impl Into<String>, retry_at: Millis, end: Millis, now: Millis) -> Self {
        Self { next_attempt_at: (now < end).then_some(retry_at.min(end)), ..Self::ended(reason, message) }
    }

    pub fn superseded(by: Order) -> Self {
        let message = format!("a newer publish, sequence {}, has taken over", by.sequence);
        Self { superseded_by: Some(by.sequence), ..Self::ended(Reason::Superseded, message) }
    }

    pub fn moved_on() -> Self {
        Self::ended(Reason::Superseded, "the Decofile has changed or been deleted since this publish")
    }

    pub fn deployed() -> Self {
        Self::ended(Reason::Superseded, "a deploy has brought other content since this publish")
    }

    pub fn outcome(&self) -> Outcome {
        self.next_attempt_at.and(self.reason.waiting()).unwrap_or(self.reason.ending())
    }

    /// What to write on the Decofile. A report that says nothing about the pods writes nothing.
    pub fn condition(&self) -> Option<Condition> {
        let reason = match self.reason {
            Reason::NotificationSucceeded | Reason::MissingReloadToken | Reason::NotificationFailed => self.reason,
            Reason::KubernetesUnavailable
            | Reason::ContentUnavailable
            | Reason::ContentRefused
            | Reason::CanaryFailed
            | Reason::CanaryUndecided
            | Reason::StoppedElsewhere => Reason::NotificationFailed,
            Reason::RateLimited
            | Reason::Superseded
            | Reason::InvalidEvent
            | Reason::DecofileNotFound
            | Reason::CommitMismatch
            | Reason::Held
            | Reason::AwaitingWave
            | Reason::NotInCluster => return None,
        };
        Some(Condition::new(reason, &self.message))
    }

    /// A hash that leaves out attempts and times, since a report that differs only in those is not worth publishing.
    pub fn fingerprint(&self) -> u64 {
        let pods = self.pods.iter().flat_map(|pod| [pod.name.as_str(), pod.cause.map_or("", Cause::as_str)]);
        fingerprint([self.outcome().label(), self.reason.as_str()].into_iter().chain(pods))
    }

    /// The text of the first failing pod's answer that had any.
    pub fn detail(&self) -> Option<&str> {
        self.pods.iter().map(|pod| pod.detail.as_str()).find(|detail| !detail.is_empty())
    }

    pub fn reached_a_pod(&self) -> bool {
        self.pods_omitted > 0 || self.pods.iter().any(|pod| pod.cause.is_none())
    }
}

/// The report on `head`, from the answers of the pods that `counts` picks. `None` until each of those pods has had its
/// quick attempts.
pub fn judge(
    head: &Head,
    pods: &[Pod],
    progress: &BTreeMap<String, PodProgress>,
    counts: impl Fn(&Pod, &PodProgress) -> bool,
    now: Millis,
) -> Option<EventReport> {
    let mut reports = Vec::new();
    let mut retry_at = None;
    for pod in pods {
        if let Err(cause) = pod.address {
            reports.push((
                pod,
                PodReport { name: pod.name.clone(), cause: Some(cause), status: 0, attempts: 0, detail: String::new() },
            ));
        } else if let Some(pod_progress) = progress.get(&pod.uid).filter(|it| counts(pod, it)) {
            let attempt = pod_progress.deciding_attempt(pod, head, now)?;
            retry_at = earliest(retry_at, attempt.retry_at);
            reports.push((pod, pod_report(pod, attempt, &pod_progress.detail)));
        }
    }
    // While another Decofile's pods have all the traffic, a pod of this Decofile that is starting may still take it
    // over, so the event waits.
    let is_starting =
        |pod: &PodReport| matches!(pod.cause, Some(Cause::NotRunning | Cause::NoAddress | Cause::NotReady));
    let has_stranger = reports.iter().any(|(_, pod)| pod.cause == Some(Cause::OtherDecofile));
    if has_stranger && reports.iter().any(|(_, pod)| is_starting(pod)) {
        retry_at = earliest(retry_at, Some(head.give_up_at));
    }
    let report = summarize(reports);
    let waits = report.reason.waiting().is_some() && now < head.give_up_at;
    Some(EventReport { next_attempt_at: retry_at.filter(|_| waits).map(|at| at.min(head.give_up_at)), ..report })
}

/// The condition for pods that failed on events which were superseded before they could be judged.
pub fn earlier_failures(head: &Head, pods: &[Pod], progress: &BTreeMap<String, PodProgress>) -> Option<Condition> {
    let serving = pods.iter().filter(|pod| pod.address.is_ok());
    let failed: Vec<_> = serving
        .filter_map(|pod| Some((pod, pod_report(pod, progress.get(&pod.uid)?.earlier_failure(head)?, ""))))
        .collect();
    if failed.is_empty() {
        return None;
    }
    let report = summarize(failed);
    let summary = format!("{}, on an earlier publish that this one took over from", report.message);
    Some(Condition::new(report.reason, summary))
}

fn pod_report(pod: &Pod, attempt: &Attempt, detail: &str) -> PodReport {
    let answer = attempt.answer;
    let detail = if answer.state() == PodState::Failed && answer.status != 0 { detail.into() } else { String::new() };
    PodReport { name: pod.name.clone(), cause: answer.cause, status: answer.status, attempts: attempt.count, detail }
}

fn summarize(mut reports: Vec<(&Pod, PodReport)>) -> EventReport {
    reports.sort_by(|(_, a), (_, b)| (PodState::of(a.cause), &a.name).cmp(&(PodState::of(b.cause), &b.name)));
    let in_state = |state: PodState| -> Vec<&PodReport> {
        reports.iter().map(|(_, report)| report).filter(|report| PodState::of(report.cause) == state).collect()
    };
    let [failed, limited, skipped, delivered] =
        [PodState::Failed, PodState::RateLimited, PodState::Skipped, PodState::Delivered].map(in_state);
    let tokenless = || reports.iter().filter(|(_, report)| report.cause == Some(Cause::MissingReloadToken));
    let redeploy: BTreeSet<KnativeOwner> = tokenless().map(|(pod, _)| pod.owner.clone()).collect();
    let redeploy: Vec<KnativeOwner> =
        redeploy.into_iter().filter(|it| *it != KnativeOwner::default()).take(64).collect();

    let strangers = reports.iter().filter(|(_, report)| report.cause == Some(Cause::OtherDecofile));
    let strangers: BTreeSet<String> = strangers.filter_map(|(pod, _)| pod.deployment_id.clone()).collect();
    let (reason, mut message) = if tokenless().next().is_some() {
        let what = first_few(redeploy.iter().map(|it| format!("Service {} (revision {})", it.service, it.revision)));
        let what = if what.is_empty() { "the site" } else { &what };
        let pods = count(tokenless().count(), "pod");
        (Reason::MissingReloadToken, format!("{pods} started without a reload token and answered 401: redeploy {what}"))
    } else if !failed.is_empty() {
        let which = first_few(failed.iter().map(|report| describe(report)));
        (Reason::NotificationFailed, format!("{} failed: {which}", count(failed.len(), "pod")))
    } else if !limited.is_empty() {
        (Reason::RateLimited, format!("{} answered 429", count(limited.len(), "pod")))
    } else if delivered.is_empty() && !strangers.is_empty() {
        (Reason::NotificationFailed, "no pod of this Decofile is serving".into())
    } else if delivered.is_empty() && skipped.iter().any(|pod| pod.cause != Some(Cause::Terminating)) {
        (Reason::NotificationSucceeded, "no pod is ready yet, and each is sent the content when it is".into())
    } else if delivered.is_empty() {
        (Reason::NotificationSucceeded, "no pods to notify: the site is scaled to zero".into())
    } else {
        (Reason::NotificationSucceeded, format!("delivered to {}", count(delivered.len(), "pod")))
    };
    if reason != Reason::NotificationSucceeded && !delivered.is_empty() {
        message += &format!("; {} delivered", delivered.len());
    }
    if !skipped.is_empty() {
        message += &format!("; {} skipped", skipped.len());
    }
    if !strangers.is_empty() {
        let ids = first_few(strangers.into_iter());
        message +=
            &format!("; traffic goes to pods of another Decofile ({ids}), which are not sent this one's content");
    }
    let pods_omitted = reports.len().saturating_sub(LISTED).try_into().unwrap_or(u32::MAX);
    let pods = reports.into_iter().take(LISTED).map(|(_, report)| report).collect();
    EventReport { pods, pods_omitted, redeploy, ..EventReport::ended(reason, message) }
}

fn describe(report: &PodReport) -> String {
    let cause = report.cause.map_or("", Cause::as_str);
    match report.status {
        _ if report.cause == Some(Cause::Overwritten) => {
            format!("{} ({cause}: another writer keeps undoing its repairs)", report.name)
        }
        0 => format!("{} ({cause})", report.name),
        status => format!("{} ({cause}, HTTP {status})", report.name),
    }
}
