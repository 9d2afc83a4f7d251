//! Finding out which clusters are away, so that a question which can do without them does not wait for them.

use std::time::Duration;

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, timeout_at};

use super::{
    OpsError,
    check::{ask, unanswered},
    clusters,
};
use crate::{
    domain::target::Target,
    nats::{
        Connection,
        workers::checks::{Checks, Question},
    },
    wire::proto::CheckReply,
};

/// How long the other clusters get once the first has answered. A worker answers at once a request that names no site,
/// so a cluster that takes longer is away.
const AFTER_THE_FIRST: Duration = Duration::from_secs(3);

pub struct Attendance {
    pub present: Vec<String>,
    /// For each cluster that has not answered, a reply that says so.
    pub away: Vec<CheckReply>,
}

impl Attendance {
    /// Asks the `asked` clusters, or all if none is named. Until some cluster has answered, each has the whole
    /// `timeout`.
    pub async fn of(connection: &Connection, asked: &[String], timeout: Duration) -> Result<Self, OpsError> {
        let chosen = clusters::choose(connection, asked).await?;
        if chosen.len() == 1 {
            return Ok(Self { present: chosen, away: Vec::new() });
        }
        let (checks, no_site) = (Checks::new(connection), Target::lossy(""));
        let mut asking: FuturesUnordered<_> =
            chosen.iter().map(|cluster| ask(&checks, cluster, &no_site, Question::default(), timeout)).collect();
        let (mut replies, mut deadline) = (Vec::new(), Instant::now() + timeout + AFTER_THE_FIRST);
        while let Ok(Some(reply)) = timeout_at(deadline, asking.next()).await {
            let reply = reply?;
            if !reply.unanswered {
                deadline = deadline.min(Instant::now() + AFTER_THE_FIRST);
            }
            replies.push(reply);
        }
        let reply_of = |cluster: &String| {
            let reply = replies.iter().find(|reply| reply.cluster == *cluster).cloned();
            reply.unwrap_or_else(|| unanswered(cluster, "no worker of this cluster answers".into()))
        };
        let (away, present): (Vec<_>, Vec<_>) = chosen.iter().map(reply_of).partition(|reply| reply.unanswered);
        Ok(Self { present: present.into_iter().map(|reply| reply.cluster).collect(), away })
    }
}
