//! An event's report, as records and pending events hold it.

use serde::{Deserialize, Serialize};

use super::{Unreadable, cause::StoredCause, word};
use crate::domain::{
    event::report::{EventReport, PodReport},
    site::pod::KnativeOwner,
    time::Millis,
};

#[derive(Serialize, Deserialize)]
pub struct StoredReport {
    reason: String,
    message: String,
    next_attempt_at: Option<i64>,
    superseded_by: Option<u64>,
    pods: Vec<StoredPod>,
    pods_omitted: u32,
    redeploy: Vec<StoredOwner>,
}

#[derive(Serialize, Deserialize)]
struct StoredPod {
    name: String,
    #[serde(flatten)]
    cause: StoredCause,
    status: u16,
    attempts: u32,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    detail: String,
}

#[derive(Serialize, Deserialize)]
struct StoredOwner {
    service: String,
    revision: String,
}

impl From<&EventReport> for StoredReport {
    fn from(report: &EventReport) -> Self {
        let pod = |pod: &PodReport| StoredPod {
            name: pod.name.clone(),
            cause: pod.cause.into(),
            status: pod.status,
            attempts: pod.attempts,
            detail: pod.detail.clone(),
        };
        let owner = |it: &KnativeOwner| StoredOwner { service: it.service.clone(), revision: it.revision.clone() };
        Self {
            reason: report.reason.to_string(),
            message: report.message.clone(),
            next_attempt_at: report.next_attempt_at.map(|at| at.0),
            superseded_by: report.superseded_by,
            pods: report.pods.iter().map(pod).collect(),
            pods_omitted: report.pods_omitted,
            redeploy: report.redeploy.iter().map(owner).collect(),
        }
    }
}

impl TryFrom<StoredReport> for EventReport {
    type Error = Unreadable;

    fn try_from(stored: StoredReport) -> Result<Self, Unreadable> {
        let pod = |StoredPod { name, cause, status, attempts, detail }: StoredPod| -> Result<PodReport, Unreadable> {
            Ok(PodReport { name, cause: cause.try_into()?, status, attempts, detail })
        };
        let owner = |StoredOwner { service, revision }: StoredOwner| KnativeOwner { service, revision };
        Ok(Self {
            reason: word("reason", &stored.reason)?,
            message: stored.message,
            next_attempt_at: stored.next_attempt_at.map(Millis),
            superseded_by: stored.superseded_by,
            pods: stored.pods.into_iter().map(pod).collect::<Result<_, _>>()?,
            pods_omitted: stored.pods_omitted,
            redeploy: stored.redeploy.into_iter().map(owner).collect(),
        })
    }
}
