//! How a rollout stands, and ending the wait for one of its waves.

use std::time::Duration;

use serde::Serialize;
use tokio::time::Instant;

use super::{
    OpsError,
    activity::{Action, Actor, Item, Outcome, Recording},
};
use crate::{
    domain::{
        event::order::Order,
        gate::rollout::{Rollout, Rollouts, standing::RolloutStage},
        scope::Scope,
        target::Target,
        time::{Millis, rough},
    },
    nats::{
        Connection,
        stores::{events::Events, rollouts::RolloutStore},
    },
    wire::proto::PromoteRequest,
};

/// How long to wait for a worker to take a promotion in. The request is stored by then, so there is no need to wait for
/// workers that are away.
const TAKEN_WITHIN: Duration = Duration::from_secs(5);
const BETWEEN_READS: Duration = Duration::from_millis(50);

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RolloutView {
    pub sequence: String,
    /// The wave that is under way, counted from 1.
    pub wave: usize,
    pub waves: Vec<WaveView>,
    pub bake_seconds: f64,
    /// The rollout will go no further by itself.
    pub stopped: bool,
    /// Why a canary or a bake has failed, if one has.
    pub failure: Option<String>,
    /// Whether `promote` has a wait to end.
    pub can_be_promoted: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct WaveView {
    pub clusters: Vec<ClusterView>,
    pub promoted: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterView {
    pub name: String,
    pub state: WaveState,
    pub bakes_until: Option<jiff::Timestamp>,
    /// How the bake went, or the dead letter's reason, in words for people.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "lowercase")]
pub enum WaveState {
    /// The cluster's wave has not begun.
    Waiting,
    /// The wave has begun, and the cluster has not delivered yet.
    Pending,
    Delivered,
    Baking,
    Baked,
    Failed,
    Undecided,
    Superseded,
    #[strum(serialize = "dead-lettered")]
    DeadLettered,
    /// The cluster lacks the site.
    Skipped,
}

impl RolloutView {
    pub fn of(rollout: &Rollout) -> Self {
        let current = rollout.current_wave();
        let wave = |(index, clusters): (usize, &Vec<String>)| WaveView {
            clusters: clusters
                .iter()
                .map(|name| ClusterView::of(name, rollout.stage_of(name), index <= current))
                .collect(),
            promoted: index < rollout.promoted,
        };
        Self {
            sequence: rollout.order.sequence.to_string(),
            wave: current + 1,
            waves: rollout.waves.clusters.iter().enumerate().map(wave).collect(),
            bake_seconds: rollout.waves.bake.as_secs_f64(),
            stopped: rollout.given_up_at().is_some(),
            failure: rollout.why_failed(),
            can_be_promoted: rollout.can_be_promoted(),
        }
    }

    /// The rollout that is under way. Otherwise the newest, if it has stopped or some cluster has not finished it.
    ///
    /// Also gives the order of the newest publish that has waves, since any later publish has ended all the rollouts.
    pub fn newest(rollouts: &Rollouts) -> Option<(Order, Self)> {
        let rollout = rollouts.0.iter().rfind(|rollout| rollout.has_waves())?;
        let view = Self::of(rollouts.under_way().unwrap_or(rollout));
        let is_open =
            |it: &ClusterView| matches!(it.state, WaveState::Waiting | WaveState::Pending | WaveState::Baking);
        let is_news =
            view.stopped || view.can_be_promoted || view.waves.iter().flat_map(|it| &it.clusters).any(is_open);
        is_news.then_some((rollout.order, view))
    }

    pub fn words(&self, now: Millis) -> String {
        let wave = |wave: &WaveView| {
            let clusters: Vec<String> =
                wave.clusters.iter().map(|it| format!("{} {}", it.name, it.words(now))).collect();
            format!("{}{}", clusters.join(", "), if wave.promoted { " (promoted)" } else { "" })
        };
        let waves: Vec<String> = self.waves.iter().map(wave).collect();
        let state = if self.stopped { "has stopped in" } else { "is in" };
        format!("sequence {} {state} wave {} of {}: {}", self.sequence, self.wave, waves.len(), waves.join("; then "))
    }
}

impl ClusterView {
    fn of(name: &str, stage: Option<&RolloutStage>, has_begun: bool) -> Self {
        let (state, message) = match stage {
            None | Some(RolloutStage::Replaying) if has_begun => (WaveState::Pending, String::new()),
            None | Some(RolloutStage::Replaying) => (WaveState::Waiting, String::new()),
            Some(RolloutStage::Absent) => (WaveState::Skipped, "it lacks the site".into()),
            Some(RolloutStage::DeadLettered(reason)) => (WaveState::DeadLettered, reason.to_string()),
            Some(RolloutStage::Delivered) => (WaveState::Delivered, String::new()),
            Some(RolloutStage::Baking { .. }) => (WaveState::Baking, String::new()),
            Some(RolloutStage::Undecided) => (WaveState::Undecided, "no pod could be tried in its bake".into()),
            Some(RolloutStage::Superseded(_)) => (WaveState::Superseded, String::new()),
            Some(RolloutStage::Baked(remark)) => (WaveState::Baked, remark.clone()),
            Some(RolloutStage::Failed(failed)) => (WaveState::Failed, failed.message.clone()),
        };
        let bakes_until = if let Some(RolloutStage::Baking { until }) = stage { Some((*until).into()) } else { None };
        Self { name: name.into(), state, bakes_until, message }
    }

    pub fn words(&self, now: Millis) -> String {
        match (self.bakes_until, self.state) {
            (Some(until), _) => format!("baking for {} more", rough(Millis::from(until).since(now))),
            (None, WaveState::Baked | WaveState::DeadLettered) => format!("{} ({})", self.state, self.message),
            (None, state) => state.to_string(),
        }
    }
}

/// A promotion as it was shown to the user. It ends the wait for the first `waves` waves of this publish, and is
/// refused once another publish or a later wave is under way.
#[derive(Clone, Copy, PartialEq)]
pub struct Promotion {
    pub order: Order,
    pub waves: usize,
}

impl Promotion {
    /// Plans the promotion of the wave that is under way or, with `all_waves`, of every wave.
    pub async fn plan(
        connection: &Connection,
        target: &Target,
        all_waves: bool,
    ) -> Result<(Self, RolloutView), OpsError> {
        let (rollouts, _) = RolloutStore::new(connection).read(target).await?;
        let newest = rollouts.0.iter().rfind(|rollout| rollout.has_waves() && rollout.failure().is_none());
        // An older publish goes on when a newer one that took over its waves has been stopped.
        let Some(rollout) = rollouts.under_way().or(newest).filter(|rollout| rollout.can_be_promoted()) else {
            return Err(OpsError::NothingToPromote(target.clone()));
        };
        let waves = if all_waves { rollout.waves.last_index() } else { rollout.current_wave() + 1 };
        Ok((Self { order: rollout.order, waves }, RolloutView::of(rollout)))
    }

    /// Asks for the promotion, and says whether a worker has taken the request in.
    pub async fn ask(self, connection: &Connection, target: &Target, actor: &Actor) -> Result<bool, OpsError> {
        let detail = format!("sequence {} to wave {}", self.order.sequence, self.waves + 1);
        let recording = Recording::new(connection, actor, Action::Promote, &[Scope::Site(target.clone())]);
        let mut recording = recording.with_detail(detail).begin().await?;
        let is_taken = self.store(connection, target).await;
        if matches!(is_taken, Ok(false)) {
            recording.items.push(Self::untaken(target));
        }
        recording.end(is_taken).await
    }

    /// The activity's item for a request that no worker has taken in.
    pub fn untaken(target: &Target) -> Item {
        let item = Item { site: target.to_string(), ..Item::default() };
        item.ended(Outcome::Pending, "it is stored, and no worker has taken it in yet")
    }

    async fn store(self, connection: &Connection, target: &Target) -> Result<bool, OpsError> {
        let (store, deadline) = (RolloutStore::new(connection), Instant::now() + TAKEN_WITHIN);
        let read = async || store.read(target).await.map(|(rollouts, _)| rollouts.of(self.order).cloned());
        let (next, _) = Self::plan(connection, target, false).await?;
        if next.order != self.order || next.waves > self.waves {
            return Err(OpsError::RolloutMovedOn);
        }
        let (Order { epoch, sequence }, waves) = (self.order, self.waves.try_into().unwrap_or(u32::MAX));
        Events::new(connection).request_promotion(target, &PromoteRequest { epoch, sequence, waves }).await?;
        while Instant::now() < deadline {
            if read().await?.is_some_and(|rollout| rollout.promoted >= self.waves) {
                return Ok(true);
            }
            tokio::time::sleep(BETWEEN_READS).await;
        }
        Ok(false)
    }
}
