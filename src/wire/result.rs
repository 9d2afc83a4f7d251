//! Results and dead letters, from reports.

use super::{
    names::Names,
    proto::{self, DeadLetter, PodResult, Redeploy, ResultEvent},
};
use crate::domain::{
    event::{
        Message,
        order::{Order, Rank},
        reason::{Cause, Outcome, PodState},
        report::PodReport,
    },
    gate::findings::Finding,
    machine::effect::EventResult,
    target::Target,
    time::Millis,
};

impl ResultEvent {
    pub fn new(cluster: &str, target: &Target, EventResult { event, report, at }: &EventResult) -> Self {
        let outcome = report.outcome();
        Self {
            id: event.id.clone(),
            sequence: event.rank.order.sequence,
            epoch: event.rank.order.epoch,
            replay: event.rank.replay,
            cluster: cluster.into(),
            namespace: target.namespace().into(),
            decofile: target.name().into(),
            commit: event.commit.clone(),
            revision: event.revision.clone(),
            outcome: proto::Outcome::from(outcome).into(),
            reason: report.reason.to_string(),
            message: match event.details.remark.as_str() {
                "" => report.message.clone(),
                remark => format!("{}; {remark}", report.message),
            },
            trace_id: event.trace_id().into(),
            published_at: Some(event.published_at.into()),
            finished_at: outcome.is_final().then(|| (*at).into()),
            next_attempt_at: report.next_attempt_at.filter(|_| !outcome.is_final()).map(Into::into),
            superseded_by: report.superseded_by,
            pods: report.pods.iter().map(pod).collect(),
            pods_omitted: report.pods_omitted,
            author: event.details.author.clone(),
            note: event.details.note.clone(),
            findings: event.details.findings.iter().map(Into::into).collect(),
            restores: event.details.restores,
            changed_blocks: event.details.changed_blocks,
            dead_letter: None,
            for_commit: event.details.for_commit.clone(),
            wave: event.details.wave.map_or(0, |wave| wave.number),
            waves: event.details.wave.map_or(0, |wave| wave.of),
            rollback: event.details.rollback.clone().map(|it| proto::Rollback::restoring(&event.revision, it)),
        }
    }

    pub fn rank(&self) -> Rank {
        Rank { order: Order { epoch: self.epoch, sequence: self.sequence }, replay: self.replay }
    }

    pub fn is_final(&self) -> bool {
        self.outcome().is_final()
    }

    /// Leaves out half of the pods, or else of the findings, to fit a message. False when there are none left.
    pub fn shorten(&mut self) -> bool {
        let dropped = self.pods.split_off(self.pods.len() / 2).len();
        self.pods_omitted = self.pods_omitted.saturating_add(dropped.try_into().unwrap_or(u32::MAX));
        dropped > 0 || !self.findings.split_off(self.findings.len() / 2).is_empty()
    }
}

impl DeadLetter {
    /// There is no `message` if NATS no longer holds the event.
    pub fn new(names: &Names, cluster: &str, target: &Target, result: &EventResult, message: Option<&Message>) -> Self {
        let (identity, redeploy) = (&result.event.decofile_identity, result.report.redeploy.iter());
        Self {
            result: Some(ResultEvent::new(cluster, target, result)),
            subject: message.map_or_else(|| names.publish(target), |message| message.subject.clone()),
            event: message.map(|message| message.payload.to_vec()).unwrap_or_default(),
            content_type: message.map(|message| message.content_type.clone()).unwrap_or_default(),
            redeploy: redeploy
                .map(|it| Redeploy { service: it.service.clone(), revision: it.revision.clone() })
                .collect(),
            decofile_uid: identity.uid.clone(),
            decofile_generation: identity.generation.unwrap_or(0),
            event_lost: message.is_none(),
            ..Self::default()
        }
    }
}

impl proto::Outcome {
    /// `None` for a result that names no outcome, or a later release's.
    pub fn known(self) -> Option<Outcome> {
        match self {
            Self::Delivered => Some(Outcome::Delivered),
            Self::Superseded => Some(Outcome::Superseded),
            Self::DeadLettered => Some(Outcome::DeadLettered),
            Self::Retrying => Some(Outcome::Retrying),
            Self::Deferred => Some(Outcome::Deferred),
            Self::Skipped => Some(Outcome::Skipped),
            Self::Unspecified => None,
        }
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::Delivered => "delivered",
            Self::Superseded => "superseded",
            Self::DeadLettered => "dead-lettered",
            Self::Retrying => "retrying",
            Self::Deferred => "deferred",
            Self::Skipped => "skipped",
            Self::Unspecified => "unknown",
        }
    }

    pub fn is_final(self) -> bool {
        self.known().is_some_and(Outcome::is_final)
    }
}

impl proto::PodState {
    pub fn words(self) -> &'static str {
        match self {
            Self::Delivered => "delivered",
            Self::Skipped => "skipped",
            Self::RateLimited => "rate limited",
            Self::Failed => "failed",
            Self::Unspecified => "unknown",
        }
    }
}

impl proto::Sync {
    pub fn words(self) -> &'static str {
        match self {
            Self::Current => "current",
            Self::Stale => "stale",
            Self::Unknown | Self::Unspecified => "unknown",
        }
    }
}

fn pod(report: &PodReport) -> PodResult {
    let state = match PodState::of(report.cause) {
        PodState::Delivered => proto::PodState::Delivered,
        PodState::Skipped => proto::PodState::Skipped,
        PodState::RateLimited => proto::PodState::RateLimited,
        PodState::Failed => proto::PodState::Failed,
    };
    PodResult {
        name: report.name.clone(),
        state: state.into(),
        cause: report.cause.map_or("", Cause::as_str).into(),
        http_status: report.status.into(),
        attempts: report.attempts,
        detail: Some(report.detail.clone()).filter(|detail| !detail.is_empty()),
    }
}

impl From<&Finding> for proto::Finding {
    fn from(Finding { kind, block, message }: &Finding) -> Self {
        Self { kind: kind.to_string(), block: block.clone(), message: message.clone() }
    }
}

impl From<Outcome> for proto::Outcome {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Delivered => Self::Delivered,
            Outcome::Superseded => Self::Superseded,
            Outcome::DeadLettered => Self::DeadLettered,
            Outcome::Retrying => Self::Retrying,
            Outcome::Deferred => Self::Deferred,
            Outcome::Skipped => Self::Skipped,
        }
    }
}

impl From<Millis> for pbjson_types::Timestamp {
    fn from(time: Millis) -> Self {
        Self { seconds: time.0.div_euclid(1000), nanos: time.0.rem_euclid(1000) as i32 * 1_000_000 }
    }
}

impl From<pbjson_types::Timestamp> for Millis {
    fn from(time: pbjson_types::Timestamp) -> Self {
        Self(time.seconds.saturating_mul(1000).saturating_add((time.nanos / 1_000_000).into()))
    }
}
