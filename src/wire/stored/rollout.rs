//! A target's rollouts, under `rollout.<target>`, and the bakes in its record.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Stored, Unreadable, head::StoredRank, is_default, tried::StoredCheck, versions::StoredAddress, word};
use crate::domain::{
    event::order::Order,
    gate::{
        bake::{Bake, BakeTerms},
        rollout::{
            Rollout, Rollouts,
            standing::{PagesFailed, RolloutStage, Standing},
            waves::Waves,
        },
    },
    time::Millis,
};

#[derive(Serialize, Deserialize)]
pub struct StoredRollouts {
    rollouts: Vec<StoredRollout>,
}

#[derive(Serialize, Deserialize)]
struct StoredRollout {
    order: (u64, u64),
    stored_at: i64,
    waves: StoredWaves,
    #[serde(default, skip_serializing_if = "is_default")]
    unknown_cluster: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    bakes_end: BTreeMap<String, i64>,
    #[serde(default, skip_serializing_if = "is_default")]
    promoted: usize,
    standings: BTreeMap<String, StoredStanding>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct StoredWaves {
    clusters: Vec<Vec<String>>,
    bake_millis: u64,
}

#[derive(Serialize, Deserialize)]
struct StoredStanding {
    replay: u32,
    at: i64,
    stage: StoredRolloutStage,
}

#[derive(Serialize, Deserialize)]
enum StoredRolloutStage {
    Absent,
    Replaying,
    DeadLettered(String),
    Delivered,
    Baking(i64),
    Undecided,
    Superseded(Option<u64>),
    Baked(String),
    Failed {
        bake: bool,
        message: String,
        content: StoredAddress,
        baseline: Option<StoredAddress>,
    },
    /// Any other stage is a later release's, and must not pass for damage.
    #[serde(untagged)]
    Later(Value),
}

#[derive(Serialize, Deserialize)]
pub struct StoredBake {
    rank: StoredRank,
    millis: u64,
    ends_at: Option<i64>,
    host: String,
    checks: Vec<StoredCheck>,
    remark: String,
    content: StoredAddress,
    baseline: Option<StoredAddress>,
    stage: Option<StoredRolloutStage>,
    unreported: bool,
}

fn millis(span: Duration) -> u64 {
    span.as_millis().try_into().unwrap_or(u64::MAX)
}

impl Stored for Rollouts {
    const VERSION: u32 = 1;
    type Format = StoredRollouts;

    fn to_format(&self) -> StoredRollouts {
        let standing = |(cluster, it): (String, Standing)| {
            (cluster, StoredStanding { replay: it.replay, at: it.at.0, stage: it.stage.into() })
        };
        let rollout = |it: Rollout| StoredRollout {
            order: (it.order.epoch, it.order.sequence),
            stored_at: it.stored_at.0,
            waves: it.waves.into(),
            unknown_cluster: it.unknown_cluster,
            bakes_end: it.bakes_end.into_iter().map(|(cluster, at)| (cluster, at.0)).collect(),
            promoted: it.promoted,
            standings: it.standings.into_iter().map(standing).collect(),
        };
        StoredRollouts { rollouts: self.0.iter().cloned().map(rollout).collect() }
    }

    fn from_format(stored: StoredRollouts) -> Result<Self, Unreadable> {
        let standing = |(cluster, it): (String, StoredStanding)| {
            Ok((cluster, Standing { replay: it.replay, at: Millis(it.at), stage: it.stage.try_into()? }))
        };
        let rollout = |it: StoredRollout| {
            Ok(Rollout {
                order: Order { epoch: it.order.0, sequence: it.order.1 },
                stored_at: Millis(it.stored_at),
                waves: it.waves.into(),
                unknown_cluster: it.unknown_cluster,
                bakes_end: it.bakes_end.into_iter().map(|(cluster, at)| (cluster, Millis(at))).collect(),
                promoted: it.promoted,
                standings: it.standings.into_iter().map(standing).collect::<Result<_, Unreadable>>()?,
            })
        };
        stored.rollouts.into_iter().map(rollout).collect::<Result<_, _>>().map(Self)
    }
}

impl From<Waves> for StoredWaves {
    fn from(Waves { clusters, bake }: Waves) -> Self {
        Self { clusters, bake_millis: millis(bake) }
    }
}

impl From<StoredWaves> for Waves {
    fn from(StoredWaves { clusters, bake_millis }: StoredWaves) -> Self {
        Self { clusters, bake: Duration::from_millis(bake_millis) }
    }
}

impl From<RolloutStage> for StoredRolloutStage {
    fn from(stage: RolloutStage) -> Self {
        match stage {
            RolloutStage::Absent => Self::Absent,
            RolloutStage::Replaying => Self::Replaying,
            RolloutStage::DeadLettered(reason) => Self::DeadLettered(reason.to_string()),
            RolloutStage::Delivered => Self::Delivered,
            RolloutStage::Baking { until } => Self::Baking(until.0),
            RolloutStage::Undecided => Self::Undecided,
            RolloutStage::Superseded(by) => Self::Superseded(by),
            RolloutStage::Baked(remark) => Self::Baked(remark),
            RolloutStage::Failed(failed) => {
                let PagesFailed { is_of_bake, message, content, baseline } = *failed;
                Self::Failed { bake: is_of_bake, message, content: content.into(), baseline: baseline.map(Into::into) }
            }
        }
    }
}

impl TryFrom<StoredRolloutStage> for RolloutStage {
    type Error = Unreadable;

    fn try_from(stored: StoredRolloutStage) -> Result<Self, Unreadable> {
        Ok(match stored {
            StoredRolloutStage::Absent => Self::Absent,
            StoredRolloutStage::Replaying => Self::Replaying,
            StoredRolloutStage::DeadLettered(reason) => Self::DeadLettered(word("reason", &reason)?),
            StoredRolloutStage::Delivered => Self::Delivered,
            StoredRolloutStage::Baking(until) => Self::Baking { until: Millis(until) },
            StoredRolloutStage::Undecided => Self::Undecided,
            StoredRolloutStage::Superseded(by) => Self::Superseded(by),
            StoredRolloutStage::Baked(remark) => Self::Baked(remark),
            StoredRolloutStage::Failed { bake, message, content, baseline } => {
                let (content, baseline) = (content.into(), baseline.map(Into::into));
                Self::Failed(Box::new(PagesFailed { is_of_bake: bake, message, content, baseline }))
            }
            StoredRolloutStage::Later(_) => return Err(Unreadable::LaterWord("rollout stage")),
        })
    }
}

impl From<Bake> for StoredBake {
    fn from(bake: Bake) -> Self {
        Self {
            rank: StoredRank(bake.rank),
            millis: millis(bake.terms.length),
            ends_at: bake.terms.ends_at.map(|at| at.0),
            host: bake.host,
            checks: bake.checks.into_iter().map(Into::into).collect(),
            remark: bake.remark,
            content: bake.content.into(),
            baseline: bake.baseline.map(Into::into),
            stage: bake.stage.map(Into::into),
            unreported: bake.is_unreported,
        }
    }
}

impl TryFrom<StoredBake> for Bake {
    type Error = Unreadable;

    fn try_from(stored: StoredBake) -> Result<Self, Unreadable> {
        Ok(Self {
            rank: stored.rank.0,
            terms: BakeTerms { length: Duration::from_millis(stored.millis), ends_at: stored.ends_at.map(Millis) },
            host: stored.host,
            checks: stored.checks.into_iter().map(Into::into).collect(),
            remark: stored.remark,
            content: stored.content.into(),
            baseline: stored.baseline.map(Into::into),
            stage: stored.stage.map(TryInto::try_into).transpose()?,
            is_unreported: stored.unreported,
        })
    }
}
