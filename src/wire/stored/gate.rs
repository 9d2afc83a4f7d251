//! A record's gate: its holds, the change that the guard has stopped, the canary and the bakes.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Unreadable,
    head::{StoredEvent, StoredMark, StoredRank},
    hold::StoredHolds,
    is_default,
    rollout::StoredBake,
    tried::StoredTried,
    word,
};
use crate::domain::{
    event::blocker::Blocker,
    gate::{
        Change, Deploy, Gate, Stopped,
        canary::{Canary, CanaryStage, CanaryVerdict, UnprovenPod},
        trial_plan::TrialPlan,
    },
    time::Millis,
};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredGate {
    #[serde(rename = "holding")]
    holds: StoredHolds,
    stopped: Option<StoredStopped>,
    canary: Option<StoredCanary>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tried: Vec<StoredTried>,
    /// Each pod's UID and container start.
    unproven: Vec<(String, u64)>,
    #[serde(skip_serializing_if = "is_default")]
    awaited_wave: Option<StoredRank>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    bakes: Vec<StoredBake>,
    #[serde(skip_serializing_if = "is_default")]
    rollouts_checked: u64,
}

#[derive(Serialize, Deserialize)]
struct StoredStopped {
    #[serde(flatten)]
    change: StoredChange,
    reason: String,
    message: String,
}

#[derive(Serialize, Deserialize)]
struct StoredCanary {
    #[serde(flatten)]
    change: StoredChange,
    paths: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    added: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    host: String,
    #[serde(default, skip_serializing_if = "is_default")]
    untried: String,
    #[serde(default, skip_serializing_if = "is_default")]
    needs_second_revision: bool,
    stage: StoredCanaryStage,
    until: i64,
}

#[derive(Serialize, Deserialize)]
enum StoredCanaryStage {
    Requested,
    Sent(String),
    Accepted {
        remark: String,
        pod: Option<String>,
    },
    Failed(String),
    Blocked {
        reason: String,
        message: String,
        retry_after_seconds: Option<u64>,
    },
    Interrupted,
    #[serde(untagged)]
    Later(Value),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum StoredChange {
    Event(Box<StoredEvent>),
    Deploy { commit: String, revision: String, mark: StoredMark },
}

impl From<&Gate> for StoredGate {
    fn from(gate: &Gate) -> Self {
        let stopped = |it: &Stopped| StoredStopped {
            change: (&it.change).into(),
            reason: it.reason.to_string(),
            message: it.message.clone(),
        };
        let canary = |it: &Canary| {
            let TrialPlan { paths, added, host, untried, needs_second_revision } = it.plan.clone();
            let (change, stage, until) = ((&it.change).into(), it.stage.clone().into(), it.until.0);
            StoredCanary { change, paths, added, host, untried, needs_second_revision, stage, until }
        };
        Self {
            holds: (&gate.holds).into(),
            awaited_wave: gate.awaited_wave.map(StoredRank),
            bakes: gate.bakes.iter().cloned().map(Into::into).collect(),
            rollouts_checked: gate.rollouts_checked,
            stopped: gate.stopped.as_ref().map(stopped),
            canary: gate.canary.as_ref().map(canary),
            tried: gate.tried.iter().map(Into::into).collect(),
            unproven: gate.unproven.iter().map(|pod| (pod.uid.clone(), pod.container_start)).collect(),
        }
    }
}

impl TryFrom<StoredGate> for Gate {
    type Error = Unreadable;

    fn try_from(stored: StoredGate) -> Result<Self, Unreadable> {
        let stopped = |StoredStopped { change, reason, message }: StoredStopped| {
            word("reason", &reason).map(|reason| Stopped { change: change.into(), reason, message })
        };
        let canary = |stored: StoredCanary| {
            let StoredCanary { change, paths, added, host, untried, needs_second_revision, stage, until } = stored;
            let plan = TrialPlan { paths, added, host, untried, needs_second_revision };
            stage.try_into().map(|stage| Canary { change: change.into(), plan, stage, until: Millis(until) })
        };
        Ok(Self {
            holds: stored.holds.into(),
            awaited_wave: stored.awaited_wave.map(|rank| rank.0),
            bakes: stored.bakes.into_iter().map(TryInto::try_into).collect::<Result<_, _>>()?,
            rollouts_checked: stored.rollouts_checked,
            stopped: stored.stopped.map(stopped).transpose()?,
            canary: stored.canary.map(canary).transpose()?,
            tried: stored.tried.into_iter().map(Into::into).collect(),
            unproven: stored
                .unproven
                .into_iter()
                .map(|(uid, container_start)| UnprovenPod { uid, container_start })
                .collect(),
        })
    }
}

impl From<CanaryStage> for StoredCanaryStage {
    fn from(stage: CanaryStage) -> Self {
        match stage {
            CanaryStage::Requested => Self::Requested,
            CanaryStage::Sent(uid) => Self::Sent(uid),
            CanaryStage::Concluded(CanaryVerdict::Accepted { remark, pod }) => Self::Accepted { remark, pod },
            CanaryStage::Concluded(CanaryVerdict::Failed(message)) => Self::Failed(message),
            CanaryStage::Concluded(CanaryVerdict::Blocked(Blocker { reason, message, retry_after })) => Self::Blocked {
                reason: reason.to_string(),
                message,
                retry_after_seconds: retry_after.map(|it| it.as_secs()),
            },
            CanaryStage::Concluded(CanaryVerdict::Interrupted) => Self::Interrupted,
        }
    }
}

impl TryFrom<StoredCanaryStage> for CanaryStage {
    type Error = Unreadable;

    fn try_from(stored: StoredCanaryStage) -> Result<Self, Unreadable> {
        Ok(Self::Concluded(match stored {
            StoredCanaryStage::Requested => return Ok(Self::Requested),
            StoredCanaryStage::Sent(uid) => return Ok(Self::Sent(uid)),
            StoredCanaryStage::Later(_) => return Err(Unreadable::LaterWord("canary stage")),
            StoredCanaryStage::Accepted { remark, pod } => CanaryVerdict::Accepted { remark, pod },
            StoredCanaryStage::Failed(message) => CanaryVerdict::Failed(message),
            StoredCanaryStage::Blocked { reason, message, retry_after_seconds } => {
                let retry_after = retry_after_seconds.map(Duration::from_secs);
                CanaryVerdict::Blocked(Blocker { reason: word("reason", &reason)?, message, retry_after })
            }
            StoredCanaryStage::Interrupted => CanaryVerdict::Interrupted,
        }))
    }
}

impl From<&Change> for StoredChange {
    fn from(change: &Change) -> Self {
        match change.clone() {
            Change::Publish(event) => Self::Event(Box::new(event.as_ref().into())),
            Change::Deploy(Deploy { commit, revision, mark }) => Self::Deploy { commit, revision, mark: mark.into() },
        }
    }
}

impl From<StoredChange> for Change {
    fn from(stored: StoredChange) -> Self {
        match stored {
            StoredChange::Event(event) => Self::Publish(Arc::new((*event).into())),
            StoredChange::Deploy { commit, revision, mark } => {
                Self::Deploy(Deploy { commit, revision, mark: mark.into() })
            }
        }
    }
}
