//! Results, from verdicts.

use super::proto::{self, PodResult, ResultEvent};
use crate::domain::{
    event::Event,
    order::{Order, Rank},
    reason::{Cause, Outcome, PodState},
    report::{EventReport, PodReport},
    target::Target,
    time::Millis,
};

impl ResultEvent {
    pub fn new(cluster: &str, target: &Target, event: &Event, verdict: &EventReport, now: Millis) -> Self {
        let outcome = verdict.outcome();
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
            reason: verdict.reason.to_string(),
            message: verdict.message.clone(),
            trace_id: event.trace_id().into(),
            published_at: Some(event.published_at.into()),
            finished_at: outcome.is_final().then(|| now.into()),
            next_attempt_at: verdict.next_attempt_at.filter(|_| !outcome.is_final()).map(Into::into),
            superseded_by: verdict.superseded_by,
            pods: verdict.pods.iter().map(pod).collect(),
            pods_omitted: verdict.pods_omitted,
        }
    }

    pub fn rank(&self) -> Rank {
        Rank { order: Order { epoch: self.epoch, sequence: self.sequence }, replay: self.replay }
    }

    pub fn is_final(&self) -> bool {
        self.outcome().is_final()
    }

    /// Leaves out half of the pods, to fit a message. False when there are none left.
    pub fn shorten(&mut self) -> bool {
        let dropped = self.pods.split_off(self.pods.len() / 2).len();
        self.pods_omitted = self.pods_omitted.saturating_add(dropped.try_into().unwrap_or(u32::MAX));
        dropped > 0
    }
}

impl proto::Outcome {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Delivered | Self::Superseded | Self::DeadLettered)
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
