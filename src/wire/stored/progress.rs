//! One pod's part of a record. Defaults are left out, because a record of thousands of pods must fit one message.

use serde::{Deserialize, Serialize};

use super::{Unreadable, cause::StoredCause, head::StoredContentId, is_default, sync::StoredSync};
use crate::domain::{
    gate::outline::Routes,
    record::{
        progress::{Attempt, PodProgress},
        routes::PodRoutes,
        unconfirmed::UnconfirmedSend,
    },
    site::answer::Answer,
    time::Millis,
};

#[derive(Serialize, Deserialize)]
pub struct StoredProgress {
    incarnation: u64,
    last: Option<StoredAttempt>,
    #[serde(default, skip_serializing_if = "is_default")]
    detail: String,
    #[serde(default, skip_serializing_if = "is_default")]
    streak: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    doubt: Option<StoredUnconfirmed>,
    #[serde(default, skip_serializing_if = "is_default")]
    sync: StoredSync,
    #[serde(default, skip_serializing_if = "is_default")]
    owed: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    routes: u32,
    /// When the second revision is due, and how often it has failed.
    #[serde(default, skip_serializing_if = "is_default")]
    second: Option<(i64, u32)>,
}

#[derive(Serialize, Deserialize)]
struct StoredAttempt {
    rank: StoredContentId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cause: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    exact_cause: Option<String>,
    status: u16,
    count: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    retry_at: Option<i64>,
    #[serde(default, skip_serializing_if = "is_default")]
    rounds: u32,
}

#[derive(Serialize, Deserialize)]
pub struct StoredUnconfirmed {
    revision: Option<String>,
    resend_at: Option<i64>,
}

impl From<&PodProgress> for StoredProgress {
    fn from(progress: &PodProgress) -> Self {
        let attempt = |attempt: Attempt| {
            let StoredCause { cause, exact_cause } = attempt.answer.cause.into();
            StoredAttempt {
                rank: StoredContentId(attempt.content),
                cause,
                exact_cause,
                status: attempt.answer.status,
                count: attempt.count,
                retry_at: attempt.retry_at.map(|at| at.0),
                rounds: attempt.durable_retries,
            }
        };
        Self {
            incarnation: progress.container_start,
            last: progress.last.map(attempt),
            detail: progress.detail.clone(),
            streak: progress.failures_in_a_row,
            doubt: progress.unconfirmed.as_ref().map(Into::into),
            sync: (&progress.sync).into(),
            owed: progress.is_owed,
            routes: progress.routes.last.unwrap_or(Routes::NONE).0,
            second: progress.routes.second_at.map(|at| (at.0, progress.routes.failures)),
        }
    }
}

impl TryFrom<StoredProgress> for PodProgress {
    type Error = Unreadable;

    fn try_from(stored: StoredProgress) -> Result<Self, Unreadable> {
        let attempt = |stored: StoredAttempt| -> Result<Attempt, Unreadable> {
            let cause = StoredCause { cause: stored.cause, exact_cause: stored.exact_cause }.try_into()?;
            Ok(Attempt {
                content: stored.rank.0,
                answer: Answer { cause, status: stored.status, ..Answer::default() },
                count: stored.count,
                retry_at: stored.retry_at.map(Millis),
                durable_retries: stored.rounds,
            })
        };
        Ok(Self {
            container_start: stored.incarnation,
            last: stored.last.map(attempt).transpose()?,
            detail: stored.detail,
            failures_in_a_row: stored.streak,
            unconfirmed: stored.doubt.map(Into::into),
            sync: stored.sync.into(),
            is_owed: stored.owed,
            routes: PodRoutes {
                last: Some(Routes(stored.routes)).filter(|routes| *routes != Routes::NONE),
                second_at: stored.second.map(|(at, _)| Millis(at)),
                failures: stored.second.map_or(0, |(_, failures)| failures),
            },
        })
    }
}

impl From<&UnconfirmedSend> for StoredUnconfirmed {
    fn from(send: &UnconfirmedSend) -> Self {
        Self { revision: send.revision.clone(), resend_at: send.resend_at.map(|at| at.0) }
    }
}

impl From<StoredUnconfirmed> for UnconfirmedSend {
    fn from(stored: StoredUnconfirmed) -> Self {
        Self { revision: stored.revision, resend_at: stored.resend_at.map(Millis) }
    }
}
