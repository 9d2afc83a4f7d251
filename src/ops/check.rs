//! Asking each cluster's workers about a site.

use std::time::Duration;

use futures::future::try_join_all;

use super::{OpsError, clusters};
pub use crate::nats::workers::checks::NO_ANSWER;
use crate::{
    domain::target::Target,
    nats::{
        Connection, NatsError,
        workers::checks::{Checks, Question},
    },
    wire::proto::{CheckReply, Verdict},
};

const BRIEFLY: Duration = Duration::from_secs(10);

/// One site, and the limits that go with asking about it.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub connection: &'a Connection,
    pub target: &'a Target,
    /// Empty means all.
    pub clusters: &'a [String],
    /// How long each cluster has to answer.
    pub timeout: Duration,
    pub max_content: u64,
}

impl Site<'_> {
    /// The same site, for a question that the caller can do without, so that a worker which hangs holds nothing up.
    pub fn briefly(self) -> Self {
        Self { timeout: self.timeout.min(BRIEFLY), ..self }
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
    ask_all(connection, target, asked, Question::default(), timeout).await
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
    Ok(CheckReply {
        cluster: cluster.into(),
        verdict: Verdict::Unknown.into(),
        reason: NO_ANSWER.into(),
        message,
        ..CheckReply::default()
    })
}
