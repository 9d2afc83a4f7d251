//! Asking each cluster's workers about a site.

use std::time::Duration;

use futures::future::try_join_all;

use super::{OpsError, attendance::Attendance, clusters};
pub use crate::nats::workers::checks::NO_ANSWER;
use crate::{
    domain::target::Target,
    nats::{
        Connection, NatsError,
        workers::checks::{Checks, Question},
    },
    ops::wanted::Silence,
    wire::proto::{CheckReply, Verdict},
};

const BRIEFLY: Duration = Duration::from_secs(10);

/// One site, and the limits that go with asking about it.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub connection: &'a Connection,
    pub target: &'a Target,
    /// The clusters to ask. Empty means all.
    pub clusters: &'a [String],
    /// How long each cluster has to answer.
    pub timeout: Duration,
    pub max_content: u64,
}

impl<'a> Site<'a> {
    /// The same site with a short time-out. It is for a question that the caller can do without, so that a hung worker
    /// does not delay the caller for long.
    pub fn briefly(self) -> Self {
        Self { timeout: self.timeout.min(BRIEFLY), ..self }
    }

    /// The same site in only the clusters that have answered. Fails if none has.
    pub fn only_in<'p>(self, attendance: &'p Attendance) -> Result<Site<'p>, OpsError>
    where
        'a: 'p,
    {
        match attendance.away.first().filter(|_| attendance.present.is_empty()) {
            Some(reply) => Err(Silence::of(reply.clone()).into()),
            None => Ok(Site { clusters: &attendance.present, ..self }),
        }
    }

    pub(super) async fn ask(self, question: Question<'_>) -> Result<Vec<CheckReply>, OpsError> {
        ask_all(self.connection, self.target, self.clusters, question, self.timeout).await
    }
}

/// Whether the site can take a hot swap, in each of the `asked` clusters or in all.
pub async fn check(
    connection: &Connection,
    target: &Target,
    asked: &[String],
    timeout: Duration,
) -> Result<Vec<CheckReply>, OpsError> {
    let Attendance { present, away: mut replies } = Attendance::of(connection, asked, timeout).await?;
    let checks = Checks::new(connection);
    replies
        .extend(try_join_all(present.iter().map(|it| ask(&checks, it, target, Question::default(), timeout))).await?);
    replies.sort_by(|one, other| one.cluster.cmp(&other.cluster));
    Ok(replies)
}

pub(super) async fn ask_all(
    connection: &Connection,
    target: &Target,
    asked: &[String],
    question: Question<'_>,
    timeout: Duration,
) -> Result<Vec<CheckReply>, OpsError> {
    let (clusters, checks) = (clusters::choose(connection, asked).await?, Checks::new(connection));
    Ok(try_join_all(clusters.iter().map(|cluster| ask(&checks, cluster, target, question, timeout))).await?)
}

pub(super) async fn ask(
    checks: &Checks,
    cluster: &str,
    target: &Target,
    question: Question<'_>,
    timeout: Duration,
) -> Result<CheckReply, NatsError> {
    let message = match checks.ask(cluster, target, question, timeout).await {
        Ok(Ok(reply)) => return Ok(CheckReply { cluster: cluster.into(), ..reply }),
        Ok(Err(error)) => format!("the answer cannot be read: {error}"),
        Err(NatsError::NoResponders(_)) => "no worker of this cluster is running".into(),
        Err(NatsError::Timeout(_)) => format!("no worker answered within {}", humantime::format_duration(timeout)),
        Err(error) => return Err(error),
    };
    Ok(unanswered(cluster, message))
}

pub(super) fn unanswered(cluster: &str, message: String) -> CheckReply {
    let (verdict, reason) = (Verdict::Unknown.into(), NO_ANSWER.into());
    CheckReply { cluster: cluster.into(), verdict, reason, message, unanswered: true, ..CheckReply::default() }
}
