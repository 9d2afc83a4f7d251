//! A record's gate: the event that the guard has stopped, and the canary.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Unreadable,
    head::{StoredEvent, StoredIdentity},
    hold::StoredHolds,
    word,
};
use crate::domain::{
    event::blocker::Blocker,
    gate::{
        Gate, Pin, Stopped,
        canary::{Canary, CanaryStage, CanaryVerdict, UnprovenPod},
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
    /// Each pod's UID and container start.
    unproven: Vec<(String, u64)>,
    revives_head: bool,
}

#[derive(Serialize, Deserialize)]
struct StoredStopped {
    event: StoredEvent,
    reason: String,
    message: String,
}

#[derive(Serialize, Deserialize)]
struct StoredCanary {
    event: StoredEvent,
    paths: Vec<String>,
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
pub enum StoredPin {
    Held(String),
    Before { commit: String, decofile: StoredIdentity },
}

impl From<&Gate> for StoredGate {
    fn from(gate: &Gate) -> Self {
        let stopped = |it: &Stopped| StoredStopped {
            event: (&it.event).into(),
            reason: it.reason.to_string(),
            message: it.message.clone(),
        };
        let canary = |it: &Canary| StoredCanary {
            event: (&it.event).into(),
            paths: it.paths.clone(),
            stage: it.stage.clone().into(),
            until: it.until.0,
        };
        Self {
            holds: (&gate.holds).into(),
            stopped: gate.stopped.as_ref().map(stopped),
            canary: gate.canary.as_ref().map(canary),
            unproven: gate.unproven.iter().map(|pod| (pod.uid.clone(), pod.container_start)).collect(),
            revives_head: gate.revives_head,
        }
    }
}

impl TryFrom<StoredGate> for Gate {
    type Error = Unreadable;

    fn try_from(stored: StoredGate) -> Result<Self, Unreadable> {
        let stopped = |StoredStopped { event, reason, message }: StoredStopped| {
            word("reason", &reason).map(|reason| Stopped { event: event.into(), reason, message })
        };
        let canary = |StoredCanary { event, paths, stage, until }: StoredCanary| {
            stage.try_into().map(|stage| Canary { event: event.into(), paths, stage, until: Millis(until) })
        };
        Ok(Self {
            holds: stored.holds.into(),
            stopped: stored.stopped.map(stopped).transpose()?,
            canary: stored.canary.map(canary).transpose()?,
            unproven: stored
                .unproven
                .into_iter()
                .map(|(uid, container_start)| UnprovenPod { uid, container_start })
                .collect(),
            revives_head: stored.revives_head,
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

impl From<&Pin> for StoredPin {
    fn from(pin: &Pin) -> Self {
        match pin {
            Pin::Held(deployment_id) => Self::Held(deployment_id.clone()),
            Pin::Before { commit, identity } => Self::Before { commit: commit.clone(), decofile: identity.into() },
        }
    }
}

impl From<StoredPin> for Pin {
    fn from(stored: StoredPin) -> Self {
        match stored {
            StoredPin::Held(deployment_id) => Self::Held(deployment_id),
            StoredPin::Before { commit, decofile } => Self::Before { commit, identity: decofile.into() },
        }
    }
}
